// Makes and updates elements. Nothing here parses markup, so a name can only ever be text.

const UNSEEN = /([\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;

export const part = (id) => document.getElementById(id);

/** Lists may be nested, and what is false or empty is left out. */
const present = (children) => children.flat(Infinity).filter((child) => child);

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    // The page's policy forbids a style attribute, but not the same properties.
    if (key === "style") Object.assign(node.style, value);
    else node.setAttribute(key, value);
  }
  node.append(...present(children));
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const escaped = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;

export const plain = (text) => text.split(UNSEEN).map((piece, k) => (k % 2 ? escaped(piece) : piece)).join("");

/** Characters that are invisible, or that reorder their neighbours, are spelled out. */
export function named(text) {
  const pieces = text.split(UNSEEN).map((piece, k) => (k % 2 ? html("span", { class: "escape" }, escaped(piece)) : piece));
  return html("bdi", { title: plain(text) }, pieces);
}

export const quiet = (...children) => html("span", { class: "quiet" }, children);

/** `parts` are pairs of a share and a colour. */
export function bar(parts) {
  const piece = ([share, background]) => html("span", { style: { width: `${100 * share}%`, background } });
  return html("span", { class: "bar", "aria-hidden": true }, parts.map(piece));
}

export const chip = (text, firing) => html("span", { class: firing ? "chip firing" : "chip" }, text);

/** A button that `whenPressed` serves. It can be made anew at each refresh, since it has no listener of its own. */
export const action = (name, ...children) =>
  html("button", { type: "button", "data-action": name, "data-key": name }, children);

export function whenPressed(name, respond) {
  document.addEventListener("click", ({ target }) => target.closest(`[data-action="${name}"]`) && respond());
}

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else old.setAttribute(name, value);
  }
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return;
  }
  copyAttributes(old, fresh);
  show(old, [...fresh.childNodes]);
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/**
 * Changes the parent's children in place, so that a refresh keeps the focus, a touch and any selected text.
 * An element with a `data-key` is only ever changed into one with the same key.
 */
export function show(parent, children) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = present(children).map((child) => {
    const fresh = typeof child === "string" ? new Text(child) : child;
    const old = spare.get(identity(fresh))?.shift();
    if (old) update(old, fresh);
    return old ?? fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  wanted.forEach((node, k) => {
    if (parent.childNodes[k] !== node) parent.insertBefore(node, parent.childNodes[k] ?? null);
  });
  // An element that is moved loses the focus.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}
