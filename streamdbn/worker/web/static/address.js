// What is chosen lives in the address, by name, so any view can be linked to and Back returns to the one before.

const KEYS = ["entity", "by", "reverse", "firing", "search", "start", "sensors"];
let respond;

export const currentView = () => new URLSearchParams(location.hash.slice(1));

/** A change to something false or empty takes that key out. */
export function linkWith(changes) {
  const view = currentView();
  const chosen = KEYS.map((key) => [key, key in changes ? changes[key] : view.get(key)]);
  return `#${new URLSearchParams(chosen.filter(([, value]) => value))}`;
}

/** Corrects the address. It makes no step for Back, and asks for no refresh. */
export function amend(changes) {
  history.replaceState(null, "", linkWith(changes));
}

export function go(changes, { replace = false } = {}) {
  if (replace || linkWith(changes) === linkWith({})) amend(changes);
  else history.pushState(null, "", linkWith(changes));
  respond({ typed: "search" in changes && Boolean(changes.search) });
}

export function whenNavigated(listener) {
  respond = listener;
  addEventListener("popstate", () => respond({ typed: false }));
}
