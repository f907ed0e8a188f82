// The page of `tracereel view`.

import { keepInAddress } from "./address.js";
import { ask, post, showBugsWith } from "./api.js";
import { dockOf, TABS } from "./dock.js";
import { fill, notice } from "./dom.js";
import { helpDialog } from "./help.js";
import { onKeys } from "./keys.js";
import { Picture } from "./picture.js";
import { Search } from "./search.js";
import { State } from "./state.js";
import { Timeline } from "./timeline.js";
import { failureBanner, topBar } from "./top-bar.js";

/** Seconds between pictures of a trace that is being read. Drawing them slows the reading. */
const PATIENCE = 0.8;

/** @param {State} state */
function build(state) {
  const timeline = new Timeline(state, {
    picture: async (request) => new Picture(await (await post("picture", request)).arrayBuffer()),
    details: (address) => ask("details", address),
  });
  const [search, help] = [new Search(state), helpDialog()];
  const bar = topBar(state, search.element, () => help.showModal());
  fill(document.body, bar, failureBanner(state), timeline.element, dockOf(state), help);
  timeline.start();

  /** @type {Record<string, () => void>} */
  const actions = {
    "/": () => search.input.select(),
    "?": () => help.showModal(),
    q: () => state.set({ tab: state.tab in TABS ? "none" : "statistics" }),
    Escape: () => state.set({ selected: null, site: null, range: null, search: "" }),
  };
  Object.keys(TABS).forEach((tab, at) => {
    actions[at + 1] = () => state.set({ tab });
  });
  onKeys(({ key, shiftKey, target }) =>
    key === "Enter" && target === document.body ? () => search.step(shiftKey) : actions[key],
  );
}

/** @param {State} state */
async function followReading(state) {
  while (!state.outline.isBuilt) {
    const patience = state.outline.lanes.length ? PATIENCE : 0.1;
    state.set({ outline: await ask("outline", { patience }) });
  }
}

fill(document.body, notice("loading", "Opening the trace…"));
try {
  const state = new State(await ask("outline", {}));
  showBugsWith((failure) => state.set({ failure }));
  keepInAddress(state);
  build(state);
  followReading(state).catch((failure) => state.set({ failure }));
} catch (error) {
  fill(document.body, notice("error", /** @type {Error} */ (error).message));
}
