// The slice that every chart's legend is of: the newest, unless the mouse, a tap or the arrow keys choose another.

import { WIDTH } from "./axes.js";
import { legendAt } from "./charts.js";
import { part, show } from "./dom.js";

let drawn = null; // the entity, the layout, the time scale, and the charts by key
let chosen = null; // a slice
let mouse = null; // how far across a chart it rests

/** The last slice that begins at or before that place. */
const sliceAt = (across) => drawn.time.slices.findLast((slice) => drawn.time.x(slice) <= across) ?? drawn.time.first;

function chosenIndex() {
  const { slices } = drawn.time;
  const slice = mouse === null ? chosen : sliceAt(mouse);
  return slice === null ? null : Math.max(slices.findLastIndex((each) => each <= slice), 0);
}

/** Fills in the legends and cursors of these figures. */
function point(figures = part("entity").querySelectorAll("figure")) {
  if (!drawn) return;
  const { layout, time, charts } = drawn;
  const index = chosenIndex();
  const x = time.x(time.slices.at(index ?? -1) + 0.5);
  for (const figure of figures) {
    const cursor = figure.querySelector(".cursor");
    cursor.setAttribute("x1", x);
    cursor.setAttribute("x2", x);
    figure.classList.toggle("pointed", index !== null);
    show(figure.querySelector(".legend"), legendAt(layout, charts.get(figure.dataset.key), time, index ?? time.slices.length - 1));
  }
}

/** Takes over freshly drawn figures. The choice lasts for as long as they are of the same entity. */
export function follow(fresh, figures) {
  if (fresh?.entity !== drawn?.entity) {
    chosen = null;
    mouse = null;
  }
  drawn = fresh;
  point(figures);
}

const pictureOf = (event) => event.target.closest("figure svg");

function across(event) {
  const box = pictureOf(event).getBoundingClientRect();
  return ((event.clientX - box.left) * WIDTH) / box.width;
}

function choose(slice, restingAt = null) {
  if (slice === chosen && restingAt === mouse) return;
  chosen = slice;
  mouse = restingAt;
  point();
}

function pointed(event) {
  if (event.pointerType === "mouse") {
    if (pictureOf(event)) choose(null, across(event));
    else if (mouse !== null) choose(null);
  } else if (pictureOf(event)) {
    choose(sliceAt(across(event)));
  } else if (event.type === "pointerdown") {
    choose(null);
  }
}

function pressed(event) {
  if (!pictureOf(event) || event.altKey || event.ctrlKey || event.metaKey) return;
  const { slices } = drawn.time;
  const last = slices.length - 1;
  const index = chosenIndex() ?? last;
  const moves = { ArrowLeft: slices[Math.max(index - 1, 0)], ArrowRight: slices[Math.min(index + 1, last)], Home: slices[0], End: null, Escape: null };
  if (event.key in moves) {
    event.preventDefault();
    choose(moves[event.key]);
  }
}

document.addEventListener("pointerdown", pointed);
document.addEventListener("pointermove", pointed);
// The touch has become a scroll, or the mouse has left the window.
document.addEventListener("pointercancel", () => choose(null));
document.documentElement.addEventListener("mouseleave", () => mouse !== null && choose(null));
document.addEventListener("keydown", pressed);
