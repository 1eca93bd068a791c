// Numbers, durations and times in words.

export const GROUPS = {
  alert: "Alerts",
  posterior: "Posterior",
  forecast: "Forecasts",
  surprise: "Surprise",
  log_likelihood: "Fit",
};

// In microseconds. fleet/charts.py has the same.
const TIME_UNITS = [["d", 86400e6], ["h", 3600e6], ["min", 60e6], ["s", 1e6], ["ms", 1e3], ["µs", 1]];
const DAY = 86400e6;

const formatter = (options) => new Intl.NumberFormat("en", options).format;
export const counted = formatter({});
export const significant = formatter({ maximumSignificantDigits: 5 });
export const roughly = formatter({ maximumSignificantDigits: 3 });
const score = formatter({ maximumFractionDigits: 2, signDisplay: "negative" });
const tenths = formatter({ maximumFractionDigits: 1 });
const amount = (value) => (value < 10 ? tenths(value) : counted(Math.round(value)));

export const entities = (count) => `${counted(count)} ${count === 1 ? "entity" : "entities"}`;

/** The largest unit that there are two of, and its length. */
export const unitFor = (microseconds) => TIME_UNITS.find(([, size]) => microseconds >= 2 * size) ?? TIME_UNITS.at(-1);

export function duration(microseconds) {
  const [unit, size] = unitFor(microseconds);
  return `${amount(microseconds / size)} ${unit}`;
}

/** A number of slices, in no finer a unit than a slice is measured in. */
function lifetime(layout, slices) {
  if (layout.slice === null) return `${amount(slices)} ${amount(slices) === "1" ? "slice" : "slices"}`;
  const finest = TIME_UNITS.find(([, size]) => layout.slice >= size);
  const [unit, size] = slices * layout.slice >= 2 * finest[1] ? unitFor(slices * layout.slice) : finest;
  return `${amount((slices * layout.slice) / size)} ${unit}`;
}

export function worded(layout, value, unit) {
  if (value === null) return unit === "slices" ? "∞" : "–";
  if (unit === "probability") return `${(100 * value).toFixed(1)}%`;
  if (unit === "slices") return lifetime(layout, value);
  return unit === "score" ? score(value) : significant(value);
}

/** When a slice begins, or null if slices are only counted. */
function startOf(layout, slice) {
  const date = new Date((slice * layout.slice + layout.offset) / 1000);
  return layout.slice === null || Number.isNaN(date.getTime()) ? null : date;
}

/** The day and the time on the reader's own clock, as ["2026-01-01", "10:00:12.000"]. */
function local(date) {
  const shifted = new Date(date.getTime() - 60e3 * date.getTimezoneOffset());
  return shifted.toISOString().slice(0, -1).split("T");
}

/** Without the seconds, or their fraction, if every slice begins on a whole one. */
function trimmed(layout, time) {
  const divides = (length) => layout.slice % length === 0 && layout.offset % length === 0;
  if (divides(60e6)) return time.slice(0, 5);
  return divides(1e6) ? time.slice(0, 8) : time;
}

export function timeOf(layout, slice) {
  const date = startOf(layout, slice);
  if (date === null) return `slice ${slice}`;
  const [day, time] = local(date);
  return `${day} ${trimmed(layout, time)}`;
}

/** Today's date goes without saying. */
export function briefTimeOf(layout, slice) {
  return timeOf(layout, slice).replace(`${local(new Date())[0]} `, "");
}

/** Only as long as an axis of so many slices needs. */
export function tickOf(layout, slice, span) {
  const date = startOf(layout, slice);
  if (date === null) return `${slice}`;
  const [day, time] = local(date);
  if (span * layout.slice < DAY) return trimmed(layout, time);
  return span * layout.slice < 7 * DAY ? `${day.slice(5)} ${time.slice(0, 5)}` : day;
}

/** Such as "2026-01-01 10:00 (3 min ago)". A slice that has not long begun has no age worth saying. */
export function timeAndAgeOf(layout, slice) {
  const date = startOf(layout, slice);
  const age = date && 1000 * (Date.now() - date.getTime());
  const isOld = date && age >= Math.max(2 * layout.slice, 10e6);
  return timeOf(layout, slice) + (isOld ? ` (${duration(age)} ago)` : "");
}

const zoneNames = new Intl.DateTimeFormat("en", { timeZoneName: "short" });

export function clockTime(date) {
  const zone = zoneNames.formatToParts(date).find(({ type }) => type === "timeZoneName").value;
  return `${local(date)[1].slice(0, 8)} ${zone}`;
}
