// A chart's frame: where a slice and a value go, and the ticks that say so.

import { svg } from "./dom.js";
import { tickOf, unitFor } from "./text.js";

export const WIDTH = 320;
export const HEIGHT = 104;
export const LEFT = 44;
export const RIGHT = WIDTH - 4;
export const TOP = 6;
export const BOTTOM = HEIGHT - 16;
const GAP = 4; // times the usual distance between slices

const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 6, signDisplay: "negative" }).format;

/** Each slice's value holds until the next, but not across a gap. `runs` list the indices between gaps. */
export function timeScale(slices) {
  const first = slices[0];
  const end = slices.at(-1) + 1;
  const distances = slices.slice(1).map((slice, k) => slice - slices[k]);
  const usual = distances.toSorted((a, b) => a - b)[Math.floor(distances.length / 2)];
  const runs = [[]];
  const ends = [];
  slices.forEach((slice, k) => {
    const isLast = k === slices.length - 1;
    const endsRun = isLast || distances[k] > GAP * usual;
    runs.at(-1).push(k);
    ends.push(endsRun ? slice + 1 : slices[k + 1]);
    if (endsRun && !isLast) runs.push([]);
  });
  const x = (slice) => LEFT + ((RIGHT - LEFT) * (Math.min(Math.max(slice, first), end) - first)) / (end - first);
  return { slices, first, end, ends, runs, x };
}

/** Round numbers that cover the range, in about so many steps or fewer. */
function roundTicks(low, high, steps) {
  const least = (high - low || 1) / steps;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= least);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1);
  return Array.from({ length: count + 1 }, (_, k) => (first + k) * step);
}

function lifeTicks(layout, high) {
  const [unit, size] = layout.slice === null ? ["", 1] : unitFor(Math.max(high, 2) * layout.slice);
  const slices = size / (layout.slice ?? 1);
  return roundTicks(0, high / slices, 3).map((tick) => [tick * slices, `${brief(tick)} ${unit}`.trim()]);
}

/** Pairs of a value and its label, lowest first. The first and the last are the ends of the axis. */
function ticksFor(layout, unit, values) {
  if (unit === "probability") return [[0, "0%"], [0.5, "50%"], [1, "100%"]];
  const known = values.filter(Number.isFinite);
  // A temperature near 60 needs no axis from 0.
  if (unit !== "value" || !known.length) known.push(0);
  const low = Math.min(...known);
  const high = Math.max(...known);
  if (unit === "slices") return lifeTicks(layout, high);
  // The values fill the chart, and only the ticks among them are labelled.
  const margin = (high - low || Math.abs(high) || 1) / 25;
  const within = roundTicks(low - margin, high + margin, 5).filter((tick) => tick >= low - margin && tick <= high + margin);
  return [[low - margin, null], ...within.map((tick) => [tick, brief(tick)]), [high + margin, null]];
}

function scaleOf(ticks) {
  const [low] = ticks[0];
  const [high] = ticks.at(-1);
  // An endless life is null, and is drawn at the top.
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * ((value ?? high) - low)) / (high - low);
  return { ticks: ticks.filter(([, label]) => label !== null), y };
}

export const valueScale = (layout, unit, values) => scaleOf(ticksFor(layout, unit, values));

/** A lane for each state. They are named if there is room. */
export function stateScale(states) {
  const short = (state) => (state.length > 7 ? `${state.slice(0, 6)}…` : state);
  const lanes = states.length <= 6 ? states.map((state, k) => [k, short(state)]) : [];
  return scaleOf([[-0.5, null], ...lanes, [states.length - 0.5, null]]);
}

export const level = (kind, y) => svg("line", { class: kind, x1: LEFT, x2: RIGHT, y1: y, y2: y });

export function drawAxes(layout, { first, end, x }, { ticks, y }) {
  const heights = ticks.map(([value, label]) => [
    level("grid", y(value)),
    svg("text", { x: LEFT - 4, y: y(value) + 3, "text-anchor": "end" }, label),
  ]);
  const middle = end - first > 8 ? [[Math.floor((first + end) / 2), "middle"]] : [];
  const times = [[first, "start"], ...middle, [end, "end"]].map(([slice, anchor]) =>
    svg("text", { x: x(slice), y: HEIGHT - 3, "text-anchor": anchor }, tickOf(layout, slice, end - first)));
  return [heights, times];
}
