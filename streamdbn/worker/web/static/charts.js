// One entity's measures and readings over time. A chart is drawn once for each answer, and its legend for any slice.

import { BOTTOM, HEIGHT, TOP, WIDTH, drawAxes, level, stateScale, valueScale } from "./axes.js";
import { html, named, plain, quiet, svg } from "./dom.js";
import { area, dots, line, shading, whereKnown } from "./marks.js";
import { briefTimeOf, significant, worded } from "./text.js";

const FAR = 3; // standard deviations

/** Two standard deviations below a mean, and above it. */
const bandOf = (mean, sd) => [-2, 2].map((times) => mean.map((value, k) => (value === null ? null : value + times * sd[k])));

const entry = (label, value, swatch) => html("span", {}, swatch, label && [label, " "], html("b", {}, value));

function stack(chart, series, time, scale) {
  let floor = time.slices.map(() => 0);
  return series.map((values, state) => {
    const below = floor;
    floor = below.map((sum, k) => sum + values[k]);
    return area(below, floor, time, scale, { fill: chart.colours[state] });
  });
}

function measureMarks(chart, series, time, scale) {
  if (chart.kind === "stack") return stack(chart, series, time, scale);
  if (chart.kind === "band") return [area(...bandOf(...series), time, scale), line(series[0], time, scale)];
  if (chart.kind === "line") return line(series[0], time, scale);
  const [mean, low, median, high] = series;
  return [area(low, high, time, scale), line(median, time, scale, "line median"), line(mean, time, scale)];
}

export function measureChart(layout, chart, view, time) {
  const series = chart.measures.map((number) => view.series[number]);
  const { group, unit } = layout.measures[chart.measures[0]];
  const rule = layout.alerts[chart.alert];
  const drawn = chart.kind === "band" ? bandOf(...series) : series;
  const scale = valueScale(layout, unit, [...drawn.flat(), rule?.raise_at, rule?.clear_at]);
  const levels = rule && [level("clear", scale.y(rule.clear_at)), level("raise", scale.y(rule.raise_at))];
  const spells = rule && shading(view.alerts[chart.alert].spells, time);
  const legend = (index) => chart.measures.map((number, k) => {
    const { key } = layout.measures[number];
    const swatch = chart.kind === "stack" && html("i", { style: { background: chart.colours[k] } });
    return entry(key && named(key), worded(layout, series[k][index], unit), swatch);
  });
  const marks = [spells, levels, measureMarks(chart, series, time, scale)];
  return { key: `${group} ${chart.title}`, title: chart.title, note: chart.note, scale, marks, legend };
}

export function usualRange({ low, high }) {
  return low === high ? significant(low) : `${significant(low)} to ${significant(high)}`;
}

/** What a sensor read in one slice, in words. */
export function readingOf({ read, states }, index) {
  if (read[index] === null) return "nothing";
  return states ? named(states[read[index]]) : significant(read[index]);
}

/** To the digits that its spread makes worth reading. */
export function expectedOf(mean, sd) {
  if (!(sd > 0)) return significant(mean);
  const decimals = Math.min(Math.max(1 - Math.floor(Math.log10(2 * sd)), 0), 20);
  const rounded = (value) => value.toLocaleString("en", { maximumFractionDigits: decimals, signDisplay: "negative" });
  return `${rounded(mean)} ± ${rounded(2 * sd)}`;
}

function sensorLegend(sensor, index) {
  const { mean, sd, usual } = sensor;
  return [
    entry("read", readingOf(sensor, index)),
    Number.isFinite(mean?.[index]) && entry("expected", expectedOf(mean[index], sd[index])),
    usual && entry(["mean when ", named(usual.when)], usualRange(usual), html("i", { class: "usual" })),
  ];
}

/** `spells` are those of the alerts that this sensor raised. */
export function sensorChart(layout, sensor, spells, time) {
  const { name, read, mean = [], sd, states, usual } = sensor;
  const band = bandOf(mean, sd);
  const scale = states ? stateScale(states.map(plain)) : valueScale(layout, "value", [read, band, usual?.low, usual?.high].flat(2));
  const isFar = (value, k) => Number.isFinite(mean[k]) && Math.abs(value - mean[k]) > FAR * sd[k];
  const known = whereKnown(time, mean);
  const marks = [
    shading(spells, time),
    usual && [usual.low, usual.high].map((value) => level("usual", scale.y(value))),
    mean.length > 0 && [area(...band, known, scale), line(mean, known, scale, "line expected")],
    dots(read.map((value, k) => (isFar(value, k) ? null : value)), time, scale, "read"),
    dots(read.map((value, k) => (isFar(value, k) ? value : null)), time, scale, "read far"),
  ];
  const surprise = Number.isFinite(sensor.score) && `surprise ${worded(layout, sensor.score, "score")}`;
  const note = [sensor.note, sensor.stuck && "stuck", surprise].filter(Boolean).join(" · ");
  return { key: `sensor ${name} ${sensor.note ?? ""}`, title: name, note, scale, marks, legend: (index) => sensorLegend(sensor, index) };
}

/** Its legend and its cursor are left for `legendAt` and cursor.js. */
export function drawFigure(layout, chart, time) {
  const attributes = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", tabindex: 0, "aria-label": `${plain(chart.title)} over time` };
  return html("figure", { "data-key": chart.key },
    html("figcaption", {}, html("b", {}, named(chart.title)), quiet(named(chart.note))),
    svg("svg", attributes, drawAxes(layout, time, chart.scale), chart.marks, svg("line", { class: "cursor", y1: TOP, y2: BOTTOM })),
    html("div", { class: "legend" }));
}

/** It always says which slice it is of, so no value can be taken for a later one. */
export function legendAt(layout, chart, time, index) {
  return [html("time", {}, briefTimeOf(layout, time.slices[index])), chart.legend(index)];
}
