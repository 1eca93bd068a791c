// Elements and wording. Nothing here parses markup, so a name can only ever be text.

export const GROUPS = { alert: "Alerts", posterior: "Posterior", forecast: "Forecasts", expected: "Expected and read", surprise: "Surprise", log_likelihood: "Fit" };
const UNSEEN = /([\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;

export function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    // The page's policy forbids a style attribute, but not the same properties.
    if (key === "style") Object.assign(node.style, value);
    else node.setAttribute(key, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child));
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

const escaped = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
export const plain = (text) => text.split(UNSEEN).map((part, k) => (k % 2 ? escaped(part) : part)).join("");

/** Characters that are invisible, or that reorder their neighbours, are spelled out. */
export function named(text) {
  const parts = text.split(UNSEEN).map((part, k) => (k % 2 ? html("span", { class: "escape" }, escaped(part)) : part));
  return html("bdi", { title: plain(text) }, parts);
}

export const counted = (number) => number.toLocaleString("en");

export function worded(value, unit) {
  if (value === null) return unit === "slices" ? "∞" : "–";
  if (unit === "value") return value.toLocaleString("en", { maximumSignificantDigits: 5 });
  if (unit === "probability") return `${(100 * value).toFixed(1)}%`;
  return value.toLocaleString("en", { maximumFractionDigits: unit === "score" ? 2 : value < 10 ? 1 : 0 });
}

/** A slice's start in UTC. Given the `span` of an axis, in slices, it is only as long as the axis needs. */
export function timeOf(layout, slice, span) {
  const date = new Date((slice * layout.slice + layout.offset) / 1000);
  if (layout.slice === null || Number.isNaN(date.getTime())) return `${span === undefined ? "slice " : ""}${slice}`;
  const end = layout.slice % 60e6 === 0 && layout.offset % 60e6 === 0 ? 16 : layout.slice % 1e6 === 0 ? 19 : 23;
  const text = date.toISOString().replace("T", " "), days = (span * layout.slice) / 86400e6;
  if (span === undefined) return `${text.slice(0, end)} UTC`;
  return days < 1 ? text.slice(11, end) : days < 7 ? text.slice(5, 16) : text.slice(0, 10);
}

/** `parts` are pairs of a share and a colour. */
export function bar(parts) {
  const piece = ([share, background]) => html("span", { style: { width: `${100 * share}%`, background } });
  return html("span", { class: "bar", "aria-hidden": true }, parts.map(piece));
}

export const chip = (text, firing) => html("span", { class: firing ? "chip firing" : "chip" }, text);

/** Replaces the children only if they differ, so that a refresh keeps the focus and any selected text. */
export function show(parent, children) {
  const old = [...parent.childNodes], focused = old.findIndex((node) => node.contains(document.activeElement));
  children.forEach((child, k) => {
    if (!old[k]) parent.append(child);
    else if (!old[k].isEqualNode(child)) {
      old[k].replaceWith(child);
      if (k === focused) (child.querySelector("a") ?? child).focus({ preventScroll: true });
    }
  });
  old.slice(children.length).forEach((node) => node.remove());
}
