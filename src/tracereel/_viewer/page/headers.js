// The column of names beside the lanes.

import { button, icon, make } from "./dom.js";
import { amount, counted } from "./format.js";

/** @import { Entry } from "./layout.js" */
/** @import { State } from "./state.js" */

/**
 * @param {State} state
 * @param {Entry} entry
 */
export function header(state, entry) {
  const { id, lane, name, isClosed } = entry;
  const canFold = !lane || lane.plot || entry.bands.some((band) => band.rows > 1);
  const toggle = () => state.fold(id, isClosed ? "open" : "closed");
  const action = `${isClosed ? "Expand" : "Collapse"} ${name}`;
  const title = make(
    "div",
    "title",
    canFold ? button(icon(isClosed ? "right" : "down"), toggle, "plain", action) : make("i"),
    make("span", "name", name),
    make(
      "span",
      "detail",
      lane ? detailOf(lane) : isClosed && counted(entry.members.length, "lane"),
    ),
    lane && pin(state, lane),
  );
  title.title = [name, lane?.kind, lane?.detail, lane?.group].filter(Boolean).join(" · ");
  title.addEventListener(
    "dblclick",
    (event) => event.target instanceof HTMLSpanElement && toggle(),
  );
  const element = make("div", lane ? "header" : "header group", make("div", "", title));
  if (!isClosed) element.firstElementChild?.append(note(state, entry));
  element.style.height = `${entry.bottom - entry.top}px`;
  return element;
}

/** @param {Lane} lane */
function detailOf({ name, kind, detail }) {
  if (kind === "thread" && name.includes(detail)) return "";
  return ["thread", "counter"].includes(kind) ? detail : kind;
}

/**
 * @param {State} state
 * @param {Lane} lane
 */
function pin(state, { id, name }) {
  const isPinned = state.pinned.includes(id);
  const pinned = isPinned ? state.pinned.filter((other) => other !== id) : [...state.pinned, id];
  const action = `${isPinned ? "Unpin" : "Pin"} ${name}`;
  return button(icon("pin"), () => state.set({ pinned }), "plain pin", action);
}

/**
 * @param {State} state
 * @param {Entry} entry
 */
function note(state, { id, lane, bands }) {
  if (lane?.plot) {
    const { least, most, unit } = lane.plot;
    const isScaled = ["ns", "bytes", "B"].includes(unit ?? "");
    const range = least === most ? "" : `${amount(least, isScaled ? unit : null)} to `;
    return make("div", "note", range + amount(most, unit));
  }
  const squeezed = bands.find((band) => band.full < band.rows);
  const open = () => state.fold(id, "open");
  return squeezed ? button(`Show all ${counted(squeezed.rows, "row")}`, open, "note link") : "";
}
