// Gets a page of the ranking. The order is held while someone pages or has a row in focus; the values stay live.

import { amend, currentView } from "./address.js";
import { part } from "./dom.js";
import { ask } from "./requests.js";

export const PAGE = 25;
const MOST = 1000;

// The order that the reader has seen: its query, its names and when it was ranked. Until `isWhole`, it has one page.
let seen = null;

export function rankAgain() {
  seen = null;
}

export const rowHasFocus = () => part("rows").contains(document.activeElement);

function chosenQuery() {
  const view = currentView();
  return ["by", "reverse", "firing", "search"].filter((key) => view.get(key)).map((key) => [key, view.get(key)]);
}

export function chosenStart() {
  const start = Math.floor(Number(currentView().get("start")));
  return start > 0 ? start : 0;
}

const namesOf = (fleet) => fleet.rows.map((row) => row.entity);
const lastPageOf = (count) => Math.max(Math.ceil(count / PAGE) - 1, 0) * PAGE;

async function livePage(query, signal) {
  const fleet = await ask("fleet", query, signal);
  seen = { query: JSON.stringify(query), names: namesOf(fleet), rankedAt: new Date(), isWhole: false };
  return { fleet, start: 0, total: Math.min(fleet.matching, fleet.most), heldSince: null };
}

/** The entities that have been seen keep their places, so that each is on exactly one page. */
async function holdWhole(query, signal) {
  const fleet = await ask("fleet", [...query, ["count", MOST]], signal);
  seen = {
    query: JSON.stringify(query),
    names: [...new Set([...(seen?.names ?? []), ...namesOf(fleet)])].slice(0, MOST),
    rankedAt: seen?.rankedAt ?? new Date(),
    isWhole: !fleet.problems.length,
  };
}

async function heldPage(query, wanted, signal) {
  const start = wanted < seen.names.length ? wanted : lastPageOf(seen.names.length);
  const names = seen.names.slice(start, start + PAGE);
  const fleet = await ask("fleet", query, signal, names);
  const found = new Map(fleet.rows.map((row) => [row.entity, row]));
  fleet.rows = names.map((entity) => found.get(entity) ?? { entity, isGone: true, slice: null, firing: [] });
  const total = seen.isWhole ? seen.names.length : Math.max(Math.min(fleet.matching, fleet.most), seen.names.length);
  return { fleet, start, total, heldSince: seen.rankedAt };
}

async function pageAt(query, start, signal) {
  if (start === 0 && !(seen && rowHasFocus())) return livePage(query, signal);
  if (start > 0 && !seen?.isWhole) await holdWhole(query, signal);
  return heldPage(query, start, signal);
}

/** Gives the worker's answer, the page's `start`, the `total` of all pages, and since when the order is held. */
export async function getPage(signal) {
  const query = chosenQuery();
  const start = chosenStart();
  if (seen?.query !== JSON.stringify(query)) rankAgain();
  let page = await pageAt(query, start, signal);
  // While entities are missing, the list has not really shrunk.
  if (page.fleet.problems.length) return page;
  if (page.heldSince && !rowHasFocus() && !page.fleet.rows.some((row) => row.matches)) {
    rankAgain();
    page = await pageAt(query, start, signal);
  }
  if (page.start !== start) amend({ start: page.start });
  return page;
}
