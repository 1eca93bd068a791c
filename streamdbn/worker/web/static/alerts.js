// How an entity's alerts stand, and what raised them.

import { expectedOf, readingOf, usualRange } from "./charts.js";
import { chip, html, named, quiet } from "./dom.js";
import { briefTimeOf, duration, roughly, significant, timeAndAgeOf, timeOf, worded } from "./text.js";

const CAUSES = {
  reset: "by a reset",
  delete: "by a delete",
  afresh: "by a fresh start",
  rebuild: "by a rebuild",
  silence: "as nothing was heard",
  heard: "as it was heard again",
};
const SLIGHT_LOG_ODDS = Math.log(1.1);
// Of the leading driver's effect. Even a sound sensor has some surprise.
const SLIGHT_SHARES = { life: 0.2, value: 0.2, surprise: 0.5 };

const ruleOf = (layout, event) => layout.alerts.find(({ name }) => name === event.alert);
const valueOf = (layout, rule, value) => worded(layout, value, layout.measures[rule.measure].unit);

/** The drivers that did something to raise the alert, strongest first. An effect without bound is null. */
export function raisers(layout, event) {
  const rule = ruleOf(layout, event);
  const push = ({ effect }) => (effect === null ? Infinity : rule.falling ? -effect : effect);
  const strongest = Math.max(0, ...event.drivers.map(push).filter(Number.isFinite));
  const least = rule.kind === "probability" ? SLIGHT_LOG_ODDS : SLIGHT_SHARES[rule.kind] * strongest;
  return event.drivers.filter((driver) => push(driver) > least);
}

/** The event that raised an alert which is still firing, if that is stored. */
export function raising(layout, view, alert) {
  const last = view.events.findLast((event) => event.alert === layout.alerts[alert].name);
  return view.alerts[alert].firing && last?.state === "firing" ? last : undefined;
}

function effectOf(layout, rule, effect) {
  if (effect === null) return "decisive";
  if (rule.kind === "surprise") return `surprise ${valueOf(layout, rule, effect)}`;
  if (rule.kind !== "probability") return `${effect < 0 ? "−" : "+"}${valueOf(layout, rule, Math.abs(effect))}`;
  const factor = Math.exp(effect);
  return factor < 1e6 ? `odds × ${roughly(factor)}` : "odds × over a million";
}

/** From the sensor's chart while that reaches back to the event, and otherwise from the event itself. */
function readingAt(view, event, driver) {
  const sensor = view.sensors.find(({ name }) => name === driver.sensor);
  const index = view.slices.indexOf(event.slice);
  const usual = sensor?.usual && [", expected ", usualRange(sensor.usual), " when ", named(sensor.usual.when)];
  const stuck = driver.stuck ? "stuck: " : "";
  if (sensor && index >= 0 && sensor.read[index] !== null) {
    const expected = Number.isFinite(sensor.mean?.[index]) && `, expected ${expectedOf(sensor.mean[index], sensor.sd[index])}`;
    return [stuck, "read ", readingOf(sensor, index), usual || expected];
  }
  if (!Number.isFinite(driver.expected?.read)) return driver.stuck && "stuck";
  const { read, mean, sd } = driver.expected;
  return `${stuck}read ${significant(read)}, expected ${expectedOf(mean, sd)}`;
}

function explanation(layout, view, rule, event) {
  const raised = `Raised at ${valueOf(layout, rule, event.value)}`;
  const drivers = raisers(layout, event).map((driver) =>
    html("li", { class: "driver" },
      html("b", {}, named(driver.sensor)), " ", readingAt(view, event, driver), " ", quiet(effectOf(layout, rule, driver.effect))));
  if (!drivers.length) return html("p", {}, `${raised}, by no one sensor: they agreed, or time alone did it.`);
  return [html("p", {}, `${raised}, by`), html("ul", {}, drivers)];
}

/** What would change the alert. */
function levelOf(layout, rule, firing) {
  if (rule.kind === "silent") return firing ? "Clears with its next record" : `Fires after ${duration(rule.after)} without a record`;
  const [worse, better] = rule.falling ? ["below", "above"] : ["above", "below"];
  const hold = rule.hold > 1 ? ` for ${rule.hold} slices in a row` : "";
  const clear = valueOf(layout, rule, rule.clear_at);
  if (!firing) return `Fires at ${valueOf(layout, rule, rule.raise_at)} or ${worse}${hold}`;
  return rule.clear_at === rule.raise_at ? `Clears ${better} ${clear}${hold}` : `Clears at ${clear} or ${better}${hold}`;
}

function newestValue(layout, view, rule) {
  if (rule.measure === null || !view.slices.length) return null;
  const value = valueOf(layout, rule, view.series[rule.measure].at(-1));
  return [html("b", { class: "newest" }, value), ` at ${briefTimeOf(layout, view.slices.at(-1))}. `];
}

export function alertStatus(layout, view, alert) {
  const rule = layout.alerts[alert];
  const { firing } = view.alerts[alert];
  const event = raising(layout, view, alert);
  const since = firing && (event ? `since ${timeAndAgeOf(layout, event.slice)}` : "since a time that was not stored");
  return html("div", { class: "status", "data-key": rule.name },
    html("p", {}, html("b", { class: "title" }, named(rule.name)), chip(firing ? "firing" : "clear", firing), since && html("span", { class: "since" }, since)),
    html("p", { class: "quiet" }, newestValue(layout, view, rule), `${levelOf(layout, rule, firing)}.`),
    event?.cause === "level" && explanation(layout, view, rule, event));
}

function change(layout, event) {
  const rule = ruleOf(layout, event);
  const hasValue = event.cause === "level" && rule.measure !== null;
  const why = hasValue ? `at ${valueOf(layout, rule, event.value)}` : CAUSES[event.cause] ?? "";
  const [leader] = raisers(layout, event);
  return html("li", { class: "event" },
    quiet(timeOf(layout, event.slice)), chip(event.state, event.state === "firing"), html("b", {}, named(event.alert)), ` ${why}`,
    leader && [", led by ", named(leader.sensor)]);
}

export const changes = (layout, view) => view.events.map((event) => change(layout, event)).reverse();
