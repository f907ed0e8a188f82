// The address keeps the view, so that a reload returns to it.

import { ask } from "./api.js";

/** @import { State } from "./state.js" */

const SETTLE_MS = 80;

/** @param {State} state */
export function keepInAddress(state) {
  let timer = 0;
  const fields = /** @type {const} */ (["zoom", "range", "selected", "site", "search", "query"]);
  read(state);
  state.on([...fields, "tab", "scroll", "pinned", "folds"], () => {
    clearTimeout(timer);
    timer = setTimeout(() => history.replaceState(null, "", `#${encode(state)}`), SETTLE_MS);
  });
  addEventListener("hashchange", () => read(state));
}

/** @param {State} state */
function encode({ zoom, range, selected, site, search, query, tab, scroll, pinned, folds }) {
  /** @param {Span | null} span */
  const times = (span) => span && `${Math.round(span.start)}_${Math.round(span.end)}`;
  const values = [
    ["view", times(zoom)],
    ["range", times(range)],
    ["tracks", range?.tracks?.join("_")],
    ["zone", selected && `${selected.layer}_${selected.piece}_${selected.row}`],
    ["site", site?.toString()],
    ["search", search],
    ["sql", query],
    ["tab", tab !== "statistics" && tab],
    ["y", Math.round(scroll)],
    ["pin", pinned.join("_")],
    ...[...folds].map(([id, fold]) => [fold, id]),
  ];
  return new URLSearchParams(values.filter(([, value]) => value).map((pair) => pair.map(String)));
}

/** @param {State} state */
function read(state) {
  const given = new URLSearchParams(location.hash.slice(1));
  /** @param {string} name */
  const words = (name) => given.get(name)?.split("_") ?? [];
  /** @param {string} name */
  const numbers = (name) => words(name).map(Number).filter(Number.isFinite);
  /** @param {string} name */
  const span = (name) => {
    const [start, end] = numbers(name);
    return start < end ? { start, end } : null;
  };
  const range = span("range");
  const kinds = /** @type {const} */ (["open", "closed"]);
  state.set({
    zoom: span("view"),
    range: range && { ...range, tracks: given.has("tracks") ? numbers("tracks") : null },
    selected: null,
    site: numbers("site")[0] ?? null,
    search: given.get("search") ?? "",
    query: given.get("sql") ?? "",
    tab: given.get("tab") ?? "statistics",
    pinned: words("pin"),
    folds: new Map(kinds.flatMap((fold) => given.getAll(fold).map((id) => [id, fold]))),
    scroll: numbers("y")[0] ?? 0,
  });
  const [layer, piece, row] = words("zone");
  if (layer) {
    ask("details", { layer, piece: Number(piece), row: Number(row) }).then(
      (selected) => state.set({ selected }),
      () => {}, // It was a zone of another trace.
    );
  }
}
