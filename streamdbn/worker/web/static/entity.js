// The view of one entity.

import { currentView, linkWith } from "./address.js";
import { alertStatus, changes, raisers, raising } from "./alerts.js";
import { timeScale } from "./axes.js";
import { drawFigure, measureChart, sensorChart } from "./charts.js";
import { follow } from "./cursor.js";
import { action, html, named, part, show } from "./dom.js";
import { GROUPS, counted, timeAndAgeOf } from "./text.js";

const FIRST_SENSORS = 8;

// The sensors' order stays as it was when the entity was opened, until one of its alerts fires or resolves.
let sensorOrder = { reason: null, names: [] };

/** Those that raised an alert which is firing come first. If there are too many to show, the oddest follow. */
function orderedSensors(layout, view) {
  const events = layout.alerts.map((_, alert) => raising(layout, view, alert)).filter(Boolean);
  const reason = JSON.stringify([view.entity, view.sensors.length, events.map((event) => event.id)]);
  if (reason !== sensorOrder.reason) {
    const drivers = events.flatMap((event) => raisers(layout, event)).map((driver) => driver.sensor);
    const oddness = (sensor) => (view.sensors.length > FIRST_SENSORS ? sensor.score ?? -1e9 : 0);
    const others = view.sensors.toSorted((a, b) => oddness(b) - oddness(a)).map((sensor) => sensor.name);
    sensorOrder = { reason, names: [...drivers, ...others] };
  }
  return view.sensors.toSorted((a, b) => sensorOrder.names.indexOf(a.name) - sensorOrder.names.indexOf(b.name));
}

/** The spells of the alerts that this sensor helped to raise. */
function spellsRaisedBy(layout, view, sensor) {
  const own = view.events.filter((event) => raisers(layout, event).some((driver) => driver.sensor === sensor.name));
  return layout.alerts.flatMap((rule, alert) =>
    view.alerts[alert].spells.filter(([from]) => own.some((event) => event.alert === rule.name && event.slice === from)));
}

const showsAllSensors = () => currentView().get("sensors") === "all";

/** By the title of their section, in the order in which they are shown. */
function listCharts(layout, view, time) {
  const lead = layout.charts[layout.lead];
  const measured = layout.charts.toSorted((a, b) => (b === lead) - (a === lead));
  const byGroup = Map.groupBy(measured, (chart) => layout.measures[chart.measures[0]].group);
  const ofGroup = (group) => [GROUPS[group], (byGroup.get(group) ?? []).map((chart) => measureChart(layout, chart, view, time))];
  const sensors = orderedSensors(layout, view).slice(0, showsAllSensors() ? Infinity : FIRST_SENSORS);
  const readings = sensors.map((sensor) => sensorChart(layout, sensor, spellsRaisedBy(layout, view, sensor), time));
  const [alerts, ...others] = Object.keys(GROUPS).map(ofGroup);
  return new Map([alerts, ["Readings", readings], ...others]);
}

/** Says how old the values are, and warns if they no longer describe the machine. */
function recency(layout, view) {
  const warning = (text) => html("p", { id: "recency", class: "warning" }, text);
  if (view.reset !== null) return warning(`No reading since its reset at ${timeAndAgeOf(layout, view.reset)}.`);
  if (!view.slices.length) return warning("It has no usable reading.");
  const newest = timeAndAgeOf(layout, view.slices.at(-1));
  const isSilent = layout.alerts.some((rule, alert) => rule.kind === "silent" && view.alerts[alert].firing);
  if (isSilent) return warning(`Silent. Its last reading, and all that is below, is from ${newest}.`);
  return html("p", { id: "recency", class: "quiet" }, `Newest slice: ${newest}`);
}

function section(title, ...parts) {
  return parts.flat().some(Boolean) && html("section", { "data-key": title }, html("h3", {}, title), parts);
}

const heading = (name) => [
  html("a", { id: "back", href: linkWith({ entity: null, sensors: null }) }, "← Fleet"),
  html("h2", { tabindex: -1 }, named(name)),
];

function sensorsButton({ sensors }) {
  const label = showsAllSensors() ? `Show only ${FIRST_SENSORS}` : `Show all ${counted(sensors.length)} sensors`;
  return sensors.length > FIRST_SENSORS && action("all-sensors", label);
}

export function showEntity(layout, view) {
  const time = view.slices.length ? timeScale(view.slices) : null;
  const charts = time ? listCharts(layout, view, time) : new Map([[GROUPS.alert, []]]);
  const firingFirst = [...layout.alerts.keys()].sort((a, b) => view.alerts[b].firing - view.alerts[a].firing);
  const sections = [...charts].map(([title, own]) => section(
    title,
    title === GROUPS.alert && firingFirst.map((alert) => alertStatus(layout, view, alert)),
    own.length > 0 && html("div", { class: "charts" }, own.map((chart) => drawFigure(layout, chart, time))),
    title === "Readings" && sensorsButton(view),
  )).filter(Boolean);
  const byKey = new Map([...charts.values()].flat().map((chart) => [chart.key, chart]));
  const figures = sections.flatMap((each) => [...each.querySelectorAll("figure")]);
  follow(time && { entity: view.entity, layout, time, charts: byKey }, figures);
  const events = changes(layout, view);
  const history = section("Last changes of alerts", events.length > 0 && html("ul", {}, events));
  const extent = time && !view.whole && html("p", { id: "extent", class: "quiet" }, `The charts have only its last ${counted(view.slices.length)} slices.`);
  show(part("entity"), [heading(view.entity), recency(layout, view), sections, history, extent]);
  part("entity").dataset.name = view.entity;
}

/** In place of an entity's charts. `name` is null if none is chosen. */
export function showInstead(name, text) {
  follow(null, []);
  show(part("entity"), [name !== null && heading(name), html("p", { class: "quiet" }, named(text))]);
  part("entity").dataset.name = name ?? "";
}
