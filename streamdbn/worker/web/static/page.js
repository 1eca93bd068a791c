// Refreshes the page every two seconds, and whenever its address changes.

import { amend, currentView, go, whenNavigated } from "./address.js";
import { html, part, plain, show, whenPressed } from "./dom.js";
import { showEntity, showInstead } from "./entity.js";
import { showFleet } from "./fleet.js";
import { PAGE, chosenStart, getPage, rankAgain } from "./order.js";
import { Refused, TokenRefused, ask } from "./requests.js";
import { clockTime } from "./text.js";
import { askForToken, isLocked, whenTokenEntered } from "./token.js";

const REFRESH_MS = 2000;
const SLOW_MS = 8000; // longer than a worker waits for another
const TYPING_MS = 200;

// As in page.css. There is room for either the fleet or an entity.
const narrow = matchMedia("(max-width: 1050px)");
let refreshing; // aborts the refresh that is under way
let nextRefresh;
let typing;
let answeredAt = null;

const chosenEntity = () => currentView().get("entity") || null;

function report(notices, isStale) {
  show(part("problems"), notices.map((text) => html("li", {}, plain(text))));
  document.body.classList.toggle("stale", isStale);
}

function reportLostContact(why) {
  const age = answeredAt ? ` What is shown is from ${clockTime(answeredAt)}.` : "";
  report([why + age], true);
}

async function updateEntity(layout, signal) {
  const name = chosenEntity();
  if (name === null) return showInstead(null, "An entity's history is shown here.");
  try {
    showEntity(layout, await ask("fleet/entity", { name }, signal));
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    showInstead(name, error.message);
  }
}

async function update(signal) {
  const page = await getPage(signal);
  const { fleet } = page;
  if (chosenEntity() === null && !narrow.matches && fleet.rows.length && !fleet.problems.length) {
    amend({ entity: fleet.rows[0].entity });
  }
  showFleet(page);
  await updateEntity(fleet.layout, signal);
  answeredAt = new Date();
  show(part("updated"), [`Updated ${clockTime(answeredAt)}`]);
  report([...fleet.problems, ...fleet.ignored], false);
}

async function refresh() {
  if (isLocked()) return;
  clearTimeout(nextRefresh);
  refreshing?.abort();
  refreshing = new AbortController();
  const { signal } = refreshing;
  const slow = setTimeout(reportLostContact, SLOW_MS, "The worker does not answer.");
  try {
    if (!document.hidden) await update(signal);
  } catch (error) {
    if (error instanceof TokenRefused) return askForToken();
    if (error instanceof Refused) reportLostContact(error.message);
    else if (!signal.aborted) reportLostContact(`The worker does not answer (${error.message}).`);
  } finally {
    clearTimeout(slow);
  }
  if (!signal.aborted) nextRefresh = setTimeout(refresh, REFRESH_MS);
}

/** On a narrow screen, an entity takes the place of the fleet. The focus goes with it, and comes back to its row. */
function switchScreens() {
  const name = chosenEntity();
  const before = part("entity").dataset.name || null;
  document.body.classList.toggle("has-entity", name !== null);
  if (name === before) return;
  showInstead(name, "Loading…");
  if (!narrow.matches) return;
  if (name !== null) {
    part("entity").querySelector("h2").focus();
    scrollTo(0, 0);
  } else {
    const row = [...part("rows").rows].find((each) => each.dataset.key === before);
    row?.scrollIntoView({ block: "center" });
    if (!matchMedia("(pointer: coarse)").matches) row?.querySelector("a").focus();
  }
}

function navigated({ typed }) {
  clearTimeout(typing);
  if (!typed) part("search").value = currentView().get("search") ?? "";
  delete part("by").dataset.shown;
  switchScreens();
  refresh();
}

function turnPage(button, rows) {
  if (button.ariaDisabled !== "true") go({ start: Math.max(chosenStart() + rows, 0) });
}

function openRow(event) {
  const row = event.target.closest("tr");
  if (!row || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  // Focus holds the order. That is for the keyboard: after a click the list must go on ranking.
  if (event.detail) document.activeElement.blur();
  go({ entity: row.dataset.key });
}

function search() {
  // A search is one step for Back, however many keys it took.
  const replace = Boolean(currentView().get("search") && part("search").value);
  go({ search: part("search").value, start: 0 }, { replace });
}

part("by").addEventListener("change", () => go({ by: part("by").value, reverse: 0, start: 0 }));
part("reverse").addEventListener("click", () => go({ reverse: currentView().get("reverse") === "1" ? 0 : 1, start: 0 }));
part("previous").addEventListener("click", () => turnPage(part("previous"), -PAGE));
part("next").addEventListener("click", () => turnPage(part("next"), PAGE));
part("tiles").addEventListener("click", ({ target }) => {
  const tile = target.closest("button");
  if (tile) go({ firing: tile.value, start: 0 });
});
part("rows").addEventListener("click", openRow);
// An answer that is on its way would reorder the rows under the focus.
part("rows").addEventListener("focusin", ({ relatedTarget }) => part("rows").contains(relatedTarget) || refresh());
part("entity").addEventListener("click", (event) => {
  if (!event.target.closest("#back")) return;
  // The browser would scroll to the top, and not to the entity's row.
  event.preventDefault();
  go({ entity: null, sensors: null });
});
part("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MS);
});
whenPressed("clear-search", () => go({ search: null, start: 0 }));
whenPressed("all-sensors", () => go({ sensors: currentView().has("sensors") ? null : "all" }));
whenPressed("rank-again", () => {
  rankAgain();
  go({ start: 0 });
});
whenTokenEntered(refresh);
whenNavigated(navigated);
narrow.addEventListener("change", refresh);
document.addEventListener("visibilitychange", refresh);
navigated({ typed: false });
