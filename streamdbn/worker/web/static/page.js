// Asks the worker every two seconds. What is chosen lives in the address, so any view can be linked to.

import { entityView } from "./entity.js";
import { PAGE, showFleet } from "./fleet.js";
import { html, named, show } from "./text.js";
import { askForToken, credentials, isLocked, whenTokenEntered } from "./token.js";

const REFRESH_MS = 2000, PATIENCE_MS = 20000, TYPING_MS = 200;

const part = (id) => document.getElementById(id);
const currentView = () => new URLSearchParams(location.hash.slice(1));
let timer, typing, asking, firstRanked;

function linkWith(changes) {
  const view = currentView();
  for (const [key, value] of Object.entries(changes)) {
    if (value) view.set(key, value);
    else view.delete(key);
  }
  return `#${view}`;
}

const go = (changes) => location.assign(linkWith({ start: 0, ...changes }));

class TokenRefused extends Error {}

async function get(path, query, signal) {
  const patient = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
  const response = await fetch(`${path}?${query}`, { signal: patient, headers: credentials(), cache: "no-store" });
  if (response.status === 401) throw new TokenRefused();
  return response.json();
}

async function showEntity(layout, name, signal) {
  if (name === undefined) return show(part("entity"), [html("p", { class: "quiet" }, "An entity's history is shown here.")]);
  const portrait = await get("fleet/entity", new URLSearchParams({ name }), signal);
  // A chart that is being read is not redrawn under the pointer.
  if (part("entity").dataset.name === name && document.querySelector("figure svg:hover")) return;
  part("entity").dataset.name = name;
  show(part("entity"), portrait.error ? [html("h2", {}, named(name)), html("p", {}, named(portrait.error))] : entityView(layout, portrait));
}

function report(problems, stale) {
  show(part("problems"), problems.map((text) => html("li", {}, text)));
  document.body.classList.toggle("stale", stale);
  if (!stale) part("updated").textContent = `Updated ${new Date().toISOString().slice(11, 19)} UTC`;
}

async function update(signal) {
  const view = currentView(), query = currentView();
  query.delete("entity");
  query.set("count", PAGE);
  const fleet = await get("fleet", query, signal);
  if (fleet.error) return report([fleet.error], true);
  firstRanked ??= fleet.rows[0]?.entity;
  const chosen = view.get("entity") ?? firstRanked;
  showFleet(fleet, view, chosen, (entity) => linkWith({ entity }));
  report(fleet.problems, false);
  await showEntity(fleet.layout, chosen, signal);
}

async function refresh() {
  if (isLocked()) return;
  clearTimeout(timer);
  asking?.abort();
  const { signal } = (asking = new AbortController());
  try {
    if (!document.hidden) await update(signal);
  } catch (error) {
    if (error instanceof TokenRefused) return askForToken();
    if (!signal.aborted) report([`The worker does not answer, so this may be out of date (${error.message}).`], true);
  }
  if (!signal.aborted) timer = setTimeout(refresh, REFRESH_MS);
}

function navigated() {
  if (document.activeElement !== part("search")) part("search").value = currentView().get("search") ?? "";
  refresh();
}

const turnPage = (rows) => go({ start: Math.max(Number(currentView().get("start")) + rows, 0) });

part("by").addEventListener("change", () => go({ by: part("by").value, reverse: 0 }));
part("reverse").addEventListener("click", () => go({ reverse: currentView().has("reverse") ? 0 : 1 }));
part("previous").addEventListener("click", () => turnPage(-PAGE));
part("next").addEventListener("click", () => turnPage(PAGE));
part("tiles").addEventListener("click", ({ target }) => target.closest("button") && go({ firing: target.closest("button").value }));
part("rows").addEventListener("click", ({ target }) => {
  if (!target.closest("a")) target.closest("tr")?.querySelector("a").click();
  // On a narrow screen the entity is below the ranking.
  else if (part("entity").offsetTop > part("fleet").offsetTop) part("entity").scrollIntoView();
});
part("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => location.replace(linkWith({ start: 0, search: part("search").value })), TYPING_MS);
});
whenTokenEntered(refresh);
addEventListener("hashchange", navigated);
document.addEventListener("visibilitychange", refresh);
navigated();
