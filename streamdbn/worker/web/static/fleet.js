// The ranking, and its controls.

import { GROUPS, bar, chip, counted, html, named, plain, show, timeOf, worded } from "./text.js";

export const PAGE = 25;

const part = (id) => document.getElementById(id);

function tiles(fleet, firing) {
  const tile = (value, count, ...label) =>
    html("button", { type: "button", value, "aria-pressed": value === firing, class: value && count ? "alarmed" : "" },
      html("strong", {}, counted(count)), value && html("span", { class: "quiet" }, " firing"), html("span", { class: "quiet cut" }, label));
  const alerts = fleet.layout.alerts.map(({ name }, k) => tile(`${k}`, fleet.firing[k], named(name)));
  return [tile("", fleet.entities, fleet.entities === 1 ? "entity" : "entities"), ...alerts];
}

function choices({ measures }) {
  const options = (group) => measures.flatMap((each, value) => (each.group === group ? html("option", { value }, plain(each.label)) : []));
  return Object.entries(GROUPS).map(([group, label]) => html("optgroup", { label }, options(group))).filter((group) => group.firstChild);
}

function valueCell({ layout, by }, row) {
  const { unit } = layout.measures[by], value = row.values[by];
  const gauge = unit === "probability" && bar([[value, "var(--accent)"]]);
  return html("span", { class: "gauge" }, html("span", { class: "number" }, worded(value, unit)), gauge);
}

function stateCell(layout, chart, row) {
  const shares = chart.measures.map((number) => row.values[number]);
  const { key } = layout.measures[chart.measures[shares.indexOf(Math.max(...shares))]];
  return html("span", { class: "gauge" }, bar(shares.map((share, k) => [share, chart.colours[k]])), html("span", { class: "cut" }, named(key)));
}

function line(fleet, row, rank, link, chosen) {
  const { layout } = fleet, lead = layout.charts[layout.lead], known = row.slice !== null;
  const cells = [counted(rank), html("a", { href: link }, named(row.entity)), known ? valueCell(fleet, row) : "no reading"];
  if (lead) cells.push(known && stateCell(layout, lead, row));
  cells.push(layout.alerts.length ? row.firing.map((k) => chip(named(layout.alerts[k].name), true)) : known && timeOf(layout, row.slice));
  return html("tr", { class: chosen ? "chosen" : "" }, cells.map((cell) => html("td", {}, cell)));
}

function range(fleet, start) {
  if (!fleet.rows.length) return fleet.entities ? "No entity matches." : "No entity has sent a record yet.";
  const end = start + fleet.rows.length, cut = end === fleet.most && fleet.matching > end;
  return `${counted(start + 1)}–${counted(end)} of ${counted(fleet.matching)}${cut ? ". Search or filter to see the rest." : ""}`;
}

export function showFleet(fleet, view, chosen, linkTo) {
  const { layout } = fleet, start = Number(view.get("start")), lead = layout.charts[layout.lead];
  const { label, falling } = layout.measures[fleet.by];
  const headings = ["#", "Entity", named(label), lead && named(lead.title), layout.alerts.length ? "Firing" : "Newest slice"];
  const workers = `${fleet.workers} worker${fleet.workers > 1 ? "s" : ""}`;
  const omitted = layout.left_out ? ` · ${counted(layout.left_out)} more numbers are not shown` : "";
  part("about").textContent = `${plain(layout.model)} · ${workers}${omitted}`;
  show(part("tiles"), tiles(fleet, view.get("firing") ?? ""));
  show(part("by"), choices(layout));
  if (document.activeElement !== part("by")) part("by").value = fleet.by;
  part("reverse").textContent = falling !== view.has("reverse") ? "Lowest first" : "Highest first";
  const wide = { style: { width: "25%" } };
  show(part("headings"), headings.filter(Boolean).map((text, k, all) => html("th", k === all.length - 1 ? wide : {}, text)));
  show(part("rows"), fleet.rows.map((row, k) => line(fleet, row, start + k + 1, linkTo(row.entity), row.entity === chosen)));
  part("range").textContent = range(fleet, start);
  part("previous").disabled = !start;
  part("next").disabled = start + PAGE >= Math.min(fleet.matching, fleet.most);
}
