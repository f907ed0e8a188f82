// The bar above the timeline: what is open, how far it has been read, and what went wrong.

import { button, fill, icon, make, notice } from "./dom.js";
import { counted, duration, whole } from "./format.js";
import { themeButton } from "./theme.js";

/** @import { State } from "./state.js" */

/**
 * @param {State} state
 * @param {HTMLElement} search
 * @param {() => void} showHelp
 */
export function topBar(state, search, showHelp) {
  const about = make("div", "about");
  const help = button(icon("help"), showHelp, "plain", "Keyboard help");
  const show = () => {
    const { name, format, zones, lossCount, kept, isBuilt } = state.outline;
    const facts = [format, duration(state.outline.duration), zones && counted(zones, "zone")];
    const showSummary = () => state.set({ tab: "summary" });
    document.title = `${name} · tracereel`;
    fill(
      about,
      make("h1", "", name),
      make("span", "muted", facts.filter(Boolean).join(" · ")),
      lossCount > 0 && button(counted(lossCount, "gap"), showSummary, "chip danger"),
      kept && button("Only some detail was kept", showSummary, "chip note"),
      !isBuilt && notice("loading", progressOf(state.outline)),
    );
  };
  state.on(["outline"], show);
  show();
  return make("header", "top", icon("logo"), about, search, themeButton(), help);
}

/** @param {Outline} outline */
function progressOf({ zones, zonesRead }) {
  if (zones === zonesRead) return "Reading the other tables…";
  if (zones === null) return `Reading: ${whole(zonesRead)} zones so far`;
  return `Reading: ${Math.floor((100 * zonesRead) / zones)}%. Striped parts lack their short zones.`;
}

/** @param {State} state */
export function failureBanner(state) {
  const banner = Object.assign(make("div", "banner"), { role: "alert", hidden: true });
  const dismiss = button(icon("close"), () => state.set({ failure: null }), "plain", "Dismiss");
  state.on(["failure"], () => {
    banner.hidden = !state.failure;
    fill(banner, state.failure?.message, dismiss);
  });
  return banner;
}
