// One entity's measures over time.

import { fill, html, named, plain, timeOf, worded } from "./text.js";

const WIDTH = 320, HEIGHT = 104, LEFT = 34, RIGHT = WIDTH - 4, TOP = 6, BOTTOM = HEIGHT - 16;

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** A temperature near 60 needs no axis from 0. */
function around(values) {
  const low = Math.min(...values), high = Math.max(...values);
  const step = 10 ** Math.floor(Math.log10(high - low || Math.abs(high) || 1));
  return values.length ? [Math.floor(low / step) * step, (Math.floor(high / step) + 1) * step] : [0, 1];
}

/** A mean, two standard deviations below and above it, and any readings. */
const banded = ([mean, sd, ...read]) => [mean, ...[-2, 2].map((times) => mean.map((value, k) => value + times * sd[k])), ...read];

function scales(portrait, series, unit, rule) {
  const first = portrait.slices[0], end = portrait.slices.at(-1) + 1;
  const values = [...series.flat(), rule?.raise_at, rule?.clear_at].filter(Number.isFinite);
  const rounded = (size) => {
    const step = 10 ** Math.floor(Math.log10(size)) / 2;
    return size && Math.ceil(size / step) * step;
  };
  const fromZero = [-rounded(-Math.min(0, ...values)), rounded(Math.max(0, ...values)) || 1];
  const [low, high] = { probability: [0, 1], value: around(values) }[unit] ?? fromZero;
  const x = (slice) => LEFT + ((RIGHT - LEFT) * (Math.min(Math.max(slice, first), end) - first)) / (end - first);
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * ((value ?? high) - low)) / (high - low);
  return { first, end, low, high, x, y };
}

/** A value holds until the next slice that has one. */
function steps(slices, values, { x, y, end }) {
  const point = (slice, value) => `${x(slice).toFixed(1)},${y(value).toFixed(1)}`;
  return values.flatMap((value, k) => [point(slices[k], value), point(slices[k + 1] ?? end, value)]);
}

function marks(chart, slices, series, scale) {
  const path = (values) => steps(slices, values, scale);
  const line = (values, kind = "line") => svg("polyline", { class: kind, points: path(values).join(" ") });
  const between = (low, high) => [...path(low), ...path(high).reverse()].join(" ");
  if (chart.kind === "line") return [line(series[0])];
  if (chart.kind === "band") {
    const [mean, low, high, read = []] = banded(series);
    const mark = (value, k) => (value === null ? "" : `M${scale.x(slices[k] + 0.5).toFixed(1)},${scale.y(value).toFixed(1)}h0`);
    return [svg("polygon", { class: "band", points: between(low, high) }), line(mean), svg("path", { class: "read", d: read.map(mark).join("") })];
  }
  if (chart.kind === "life") {
    const [mean, low, median, high] = series;
    return [svg("polygon", { class: "band", points: between(low, high) }), line(median, "line median"), line(mean)];
  }
  let floor = slices.map(() => 0);
  return series.map((values, state) => {
    const below = floor;
    floor = below.map((sum, k) => sum + values[k]);
    return svg("polygon", { fill: chart.colours[state], points: between(below, floor) });
  });
}

const level = (kind, y) => svg("line", { class: kind, x1: LEFT, x2: RIGHT, y1: y, y2: y });

function axes(layout, unit, { first, end, low, high, x, y }) {
  const short = (value) => (value + 0).toLocaleString("en", { notation: "compact", maximumSignificantDigits: unit === "value" ? 4 : 3 });
  const fromZero = -low > 4 * high ? [low, low / 2, 0] : -low > high / 4 ? [low, 0, high] : [0, high / 2, high];
  const ticks = unit === "value" ? [low, (low + high) / 2, high] : fromZero;
  const heights = ticks.flatMap((value) => [
    level("grid", y(value)),
    svg("text", { x: LEFT - 4, y: y(value) + 3, "text-anchor": "end" }, unit === "probability" ? `${100 * value}%` : short(value)),
  ]);
  const middle = end - first > 8 ? [[Math.floor((first + end) / 2), "middle"]] : [];
  const times = [[first, "start"], ...middle, [end, "end"]].map(([slice, anchor]) =>
    svg("text", { x: x(slice), y: HEIGHT - 3, "text-anchor": anchor }, timeOf(layout, slice, end - first)));
  return [...heights, ...times];
}

function alertMarks(rule, standing, { first, end, x, y }) {
  const spells = standing.spells.map(([from, to]) =>
    svg("rect", { class: "spell", x: x(from ?? first), width: Math.max(x(to ?? end) - x(from ?? first), 0), y: TOP, height: BOTTOM - TOP }));
  return [...spells, level("clear", y(rule.clear_at)), level("raise", y(rule.raise_at))];
}

function legend(layout, chart, series, index) {
  return chart.measures.map((number, k) => {
    const { key, unit } = layout.measures[number];
    const swatch = chart.kind === "stack" && html("i", { style: { background: chart.colours[k] } });
    return html("span", { class: "cut" }, swatch, key ? [named(key), " "] : index === series[k].length - 1 ? "now " : "then ", html("b", {}, worded(series[k][index], unit)));
  });
}

/** Its legend has the newest values, or those under the pointer. */
export function drawChart(layout, chart, portrait) {
  const { slices } = portrait, series = chart.measures.map((number) => portrait.series[number]);
  const { unit } = layout.measures[chart.measures[0]], rule = layout.alerts[chart.alert];
  const scale = scales(portrait, chart.kind === "band" ? banded(series) : series, unit, rule);
  const cursor = svg("line", { class: "cursor", y1: TOP, y2: BOTTOM, visibility: "hidden" });
  const picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${plain(chart.title)} over time` },
    axes(layout, unit, scale), rule && alertMarks(rule, portrait.alerts[chart.alert], scale), marks(chart, slices, series, scale), cursor);
  const values = html("div", { class: "legend" }, legend(layout, chart, series, slices.length - 1));
  const note = html("span", { class: "quiet" }, named(chart.note));
  picture.addEventListener("pointermove", (event) => {
    const box = picture.getBoundingClientRect(), at = ((event.clientX - box.left) * WIDTH) / box.width;
    const index = Math.max(slices.findLastIndex((slice) => scale.x(slice) <= at), 0), x = scale.x(slices[index] + 0.5);
    fill(cursor, { x1: x, x2: x, visibility: "visible" }, []);
    note.replaceChildren(timeOf(layout, slices[index]));
    values.replaceChildren(...legend(layout, chart, series, index));
  });
  picture.addEventListener("pointerleave", () => {
    cursor.setAttribute("visibility", "hidden");
    note.replaceChildren(named(chart.note));
    values.replaceChildren(...legend(layout, chart, series, slices.length - 1));
  });
  return html("figure", {}, html("figcaption", { class: "cut" }, html("b", {}, named(chart.title)), note), picture, values);
}
