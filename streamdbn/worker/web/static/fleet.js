// Draws the counts, the ranking and its controls.

import { currentView, linkWith } from "./address.js";
import { action, bar, chip, html, named, part, plain, quiet, show } from "./dom.js";
import { PAGE } from "./order.js";
import { GROUPS, briefTimeOf, clockTime, counted, entities, worded } from "./text.js";

/** While entities are missing a count is only a least, and a count of none says nothing. */
function countOf(fleet, count) {
  if (!fleet.problems.length) return counted(count);
  return count ? `${counted(count)}+` : "?";
}

function tile(fleet, alert) {
  const name = fleet.layout.alerts[alert].name;
  const count = fleet.firing[alert];
  const attributes = { type: "button", value: name, "aria-pressed": alert === fleet.filter, class: count ? "alarmed" : "" };
  return html("button", attributes,
    html("strong", {}, countOf(fleet, count)), quiet(" firing"), html("span", { class: "quiet cut" }, named(name)));
}

function tiles(fleet) {
  const everything = html("button", { type: "button", value: "", "aria-pressed": fleet.filter === null },
    html("strong", {}, countOf(fleet, fleet.entities)),
    html("span", { class: "quiet cut" }, fleet.entities === 1 ? "entity" : "entities"));
  return [everything, fleet.layout.alerts.map((_, alert) => tile(fleet, alert))];
}

function choices({ measures }) {
  const groups = Map.groupBy(measures, (measure) => measure.group);
  const option = ({ label }) => html("option", { value: label }, plain(label));
  return [...groups].map(([group, own]) => html("optgroup", { label: GROUPS[group] }, own.map(option)));
}

function valueCell({ layout, by }, row) {
  const { unit } = layout.measures[by];
  const gauge = unit === "probability" && bar([[row.value, "var(--accent)"]]);
  return html("span", { class: "gauge" }, html("span", { class: "number" }, worded(layout, row.value, unit)), gauge);
}

function stateCell(layout, chart, { shares }) {
  const likeliest = layout.measures[chart.measures[shares.indexOf(Math.max(...shares))]];
  const stripes = shares.map((share, k) => [share, chart.colours[k]]);
  return html("span", { class: "gauge" }, bar(stripes), html("span", { class: "cut" }, named(likeliest.key)));
}

/** The column that says what is behind the value: a sensor for surprise, and otherwise a state. */
function detailColumn({ layout, by }) {
  const lead = layout.charts[layout.lead];
  const hasScores = layout.measures.some(({ group }) => group === "surprise");
  if (hasScores && (!lead || layout.measures[by].unit === "score")) {
    return { heading: "Oddest sensor", cell: (row) => row.sensor !== null && named(row.sensor) };
  }
  return lead && { heading: named(lead.title), cell: (row) => stateCell(layout, lead, row) };
}

function line(fleet, row, rank, detail) {
  const { layout } = fleet;
  const isKnown = row.slice !== null;
  const isSilent = row.firing.some((alert) => layout.alerts[alert].kind === "silent");
  const absence = row.isGone ? "not found" : "no reading";
  const chips = row.firing.map((alert) => chip(named(layout.alerts[alert].name), true));
  const cell = (kind, ...children) => html("td", { class: kind }, children);
  const classes = [row.entity === currentView().get("entity") && "chosen", (isSilent || !row.matches) && "old"];
  return html("tr", { "data-key": row.entity, class: classes.filter(Boolean).join(" ") },
    cell("rank", counted(rank)),
    cell("name", html("a", { href: linkWith({ entity: row.entity }) }, named(row.entity))),
    cell("value", isKnown ? valueCell(fleet, row) : absence),
    detail && cell("detail", isKnown && detail.cell(row)),
    layout.alerts.length > 0 && cell("alerts", chips, !row.matches && !row.isGone && chip("resolved")),
    cell("time", isKnown && briefTimeOf(layout, row.slice)));
}

function headings({ layout, by }, detail) {
  const heading = (kind, text) => html("th", { class: kind }, text);
  return [
    heading("rank", "#"),
    heading("name", "Entity"),
    heading("value", named(layout.measures[by].label)),
    detail && heading("detail", detail.heading),
    layout.alerts.length > 0 && heading("alerts", "Firing"),
    heading("time", "As of"),
  ];
}

function range({ fleet, start, total }) {
  if (fleet.rows.length) {
    const end = start + fleet.rows.length;
    const isCut = total === fleet.most && fleet.matching > total;
    const advice = isCut && end === total ? ". Search or filter to see the rest." : "";
    return `${counted(start + 1)}–${counted(end)} of ${counted(isCut ? fleet.matching : total)}${advice}`;
  }
  if (fleet.problems.length) return "Nothing to list yet: entities are missing.";
  if (!fleet.entities) return "No entity has sent a record yet.";
  return currentView().get("search") ? "No entity matches." : "This alert is not firing on any entity.";
}

function searchNote(fleet) {
  const alert = fleet.filter === null ? "an alert" : named(fleet.layout.alerts[fleet.filter].name);
  const text = html("span", {}, `The search hides ${entities(fleet.hidden)} on which `, alert, " is firing.");
  return fleet.hidden > 0 && [text, action("clear-search", "Clear the search")];
}

function holdNote({ fleet, total, heldSince }) {
  if (!heldSince) return [];
  const hasChanged = Math.min(fleet.matching, fleet.most) !== total && !fleet.problems.length;
  const count = hasChanged ? ` The list would now have ${entities(fleet.matching)}.` : "";
  return [quiet(`Values are live, in the order of ${clockTime(heldSince)}.${count}`), action("rank-again", "Rank again")];
}

function showControls({ layout, by }) {
  const { label, falling } = layout.measures[by];
  show(part("by"), choices(layout));
  // It is set only when the choice has changed, so as not to disturb someone who is choosing.
  if (part("by").dataset.shown !== label) part("by").value = label;
  part("by").dataset.shown = label;
  const isReversed = currentView().get("reverse") === "1";
  show(part("reverse"), [falling !== isReversed ? "Lowest first" : "Highest first"]);
}

export function showFleet(page) {
  const { fleet, start, total } = page;
  const { layout } = fleet;
  const workers = `${fleet.workers} worker${fleet.workers > 1 ? "s" : ""}`;
  const omitted = layout.left_out ? ` · ${counted(layout.left_out)} more numbers are not shown` : "";
  const detail = detailColumn(fleet);
  show(part("about"), [`${plain(layout.model)} · ${workers}${omitted}`]);
  show(part("tiles"), tiles(fleet));
  showControls(fleet);
  show(part("hidden"), [searchNote(fleet)]);
  show(part("headings"), headings(fleet, detail));
  show(part("rows"), fleet.rows.map((row, k) => line(fleet, row, start + k + 1, detail)));
  show(part("range"), [range(page)]);
  show(part("held"), holdNote(page));
  // A button that is truly disabled would drop the keyboard's focus.
  part("previous").ariaDisabled = start === 0;
  part("next").ariaDisabled = start + PAGE >= total;
}
