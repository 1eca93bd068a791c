// The view of one entity.

import { drawChart } from "./charts.js";
import { GROUPS, bar, chip, html, named, timeOf, worded } from "./text.js";

const CAUSES = { reset: "by a reset", delete: "by a delete", silence: "nothing was heard", heard: "heard again" };

/** An effect on a probability is in log odds. */
function effectOf(rule, effect) {
  if (rule.kind === "surprise") return `score ${worded(effect, "score")}`;
  if (effect === null) return "unbounded";
  if (rule.kind === "value") return `${effect < 0 ? "−" : "+"}${worded(Math.abs(effect), "value")}`;
  if (rule.kind === "life") return `${effect < 0 ? "−" : "+"}${worded(Math.abs(effect), "slices")} slices`;
  const factor = Math.exp(Math.abs(effect));
  return `odds ${effect < 0 ? "÷" : "×"} ${factor < 1e6 ? factor.toLocaleString("en", { maximumSignificantDigits: 3 }) : "10⁶+"}`;
}

function reading({ stuck, expected }) {
  if (stuck) return "stuck";
  return Number.isFinite(expected?.read) && `read ${worded(expected.read, "value")}, expected ${worded(expected.mean, "value")}`;
}

function drivers(rule, { drivers: list, firing }) {
  const largest = Math.max(...list.map(({ effect }) => Math.abs(effect))) || 1;
  return html("ul", {}, list.map((driver) => {
    const { sensor, effect } = driver, detail = reading(driver);
    const worse = rule.falling ? effect <= 0 : effect >= 0;
    const size = bar([[effect === null ? 1 : Math.abs(effect) / largest, !worse ? "#6cbf9b" : firing ? "#d64545" : "#97a3b6"]]);
    const own = html("li", { class: "driver" }, html("span", { class: "cut" }, named(sensor)), size, html("span", { class: "cut" }, effectOf(rule, effect)));
    return [own, detail && html("li", { class: "quiet cut" }, detail)];
  }));
}

function standing(layout, portrait, rule, number) {
  const own = portrait.alerts[number], since = own.firing ? own.spells.at(-1)?.[0] : null;
  const unit = layout.measures[rule.measure]?.unit;
  const value = unit && portrait.latest && `${worded(portrait.latest[rule.measure], unit)} now; fires at ${worded(rule.raise_at, unit)}`;
  const summary = html("div", {},
    html("p", { class: "cut" }, html("b", {}, named(rule.name)), chip(own.firing ? "firing" : "clear", own.firing)),
    value && html("p", { class: "quiet cut" }, value),
    Number.isFinite(since) && html("p", { class: "quiet cut" }, `since ${timeOf(layout, since)}`));
  const heading = own.drivers.length && html("p", { class: "quiet" }, "Drivers now");
  return html("div", { class: "standing" }, summary, html("div", {}, heading, drivers(rule, own)));
}

function change(layout, event) {
  const rule = layout.alerts.find(({ name }) => name === event.alert), [driver] = event.drivers;
  const why = CAUSES[event.cause] ?? `at ${worded(event.value, layout.measures[rule.measure]?.unit)}`;
  return html("li", { class: "event cut" }, html("span", { class: "quiet" }, timeOf(layout, event.slice)),
    chip(event.state, event.state === "firing"), html("b", {}, named(event.alert)), ` ${why}`,
    driver && [", led by ", named(driver.sensor), ` (${reading(driver) || effectOf(rule, driver.effect)})`]);
}

function charts(layout, portrait, group) {
  const own = layout.charts.filter((chart) => layout.measures[chart.measures[0]].group === group);
  own.sort((a, b) => (b === layout.charts[layout.lead]) - (a === layout.charts[layout.lead]));
  return own.length && portrait.slices.length ? html("div", { class: "charts" }, own.map((chart) => drawChart(layout, chart, portrait))) : null;
}

export function entityView(layout, portrait) {
  const section = (title, ...parts) => (parts.some(Boolean) ? [html("h3", {}, title), ...parts.filter(Boolean)] : []);
  const standings = layout.alerts.map((rule, number) => standing(layout, portrait, rule, number));
  const events = portrait.events.map((event) => change(layout, event)).reverse();
  const newest = portrait.latest ? `Newest slice: ${timeOf(layout, portrait.slices.at(-1))}` : "No reading since its reset.";
  return [
    html("h2", {}, named(portrait.entity)),
    html("p", { class: "quiet" }, newest),
    ...Object.entries(GROUPS).flatMap(([group, title]) =>
      section(title, ...(group === "alert" ? standings : []), charts(layout, portrait, group))),
    ...section("Changes of alerts", events.length && html("ul", {}, events)),
    html("p", { class: "quiet" }, "This history is kept in memory. It starts again with the worker, or when the entity moves to another."),
  ];
}
