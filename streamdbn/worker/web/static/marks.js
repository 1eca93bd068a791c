// What is drawn inside a chart's frame. `time` and `scale` are from axes.js.

import { BOTTOM, TOP } from "./axes.js";
import { svg } from "./dom.js";

/** The corners of the steps that the slices of one run make. */
function corners(run, values, { slices, ends, x }, { y }) {
  const point = (slice, value) => `${x(slice).toFixed(1)},${y(value).toFixed(1)}`;
  return run.flatMap((k) => [point(slices[k], values[k]), point(ends[k], values[k])]);
}

/** The same time scale, with a break at each slice that has no value. */
export function whereKnown(time, values) {
  const runs = [];
  for (const run of time.runs) {
    runs.push([]);
    for (const k of run) {
      if (values[k] === null) runs.push([]);
      else runs.at(-1).push(k);
    }
  }
  return { ...time, runs: runs.filter((run) => run.length) };
}

export function line(values, time, scale, kind = "line") {
  const pieces = time.runs.map((run) => `M${corners(run, values, time, scale).join(" ")}`);
  return svg("path", { class: kind, d: pieces.join("") });
}

export function area(low, high, time, scale, attributes = { class: "band" }) {
  const outline = (run) => [...corners(run, low, time, scale), ...corners(run, high, time, scale).reverse()];
  return svg("path", { ...attributes, d: time.runs.map((run) => `M${outline(run).join(" ")}Z`).join("") });
}

export function dots(values, { slices, x }, { y }, kind) {
  const dot = (value, k) => (value === null ? "" : `M${x(slices[k] + 0.5).toFixed(1)},${y(value).toFixed(1)}h0`);
  return svg("path", { class: kind, d: values.map(dot).join("") });
}

/** Shades the times at which an alert was firing. One whose start is not known is not guessed at. */
export function shading(spells, { end, x }) {
  const shade = ([from, to]) =>
    svg("rect", { class: "spell", x: x(from), width: Math.max(x(to ?? end) - x(from), 0), y: TOP, height: BOTTOM - TOP });
  return spells.filter(([from]) => from !== null).map(shade);
}
