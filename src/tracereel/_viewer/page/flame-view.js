// The flame graph of a trace's zones or samples, top-down or bottom-up.

import { paintOf } from "./colors.js";
import { choice, fill, make, notice } from "./dom.js";
import { Flame } from "./flame.js";
import { duration, mutedTime, percent, whole } from "./format.js";

const SOURCES = { zones: "Zones", samples: "Samples", running: "Samples that ran" };

export class FlameView {
  flame = new Flame();
  element = make("div", "panel");
  /** @type {Flames | null} */
  #flames = null;
  #isBottomUp = false;
  /** What the graph should be of: a key of SOURCES. */
  of = "zones";
  /** It is called when `of` has changed, and leads to `show`. */
  onSource = () => {};
  /** @type {(site: number) => void} */
  chooseSite = () => {};
  #hasSources = false;
  tools = make(
    "div",
    "tools",
    choice(["Top-down", "Bottom-up"], (at) => this.#turn(at === 1)),
  );

  /**
   * Offers the samples, once it is known that there are some.
   * @param {Outline} outline
   */
  offerSources({ isBuilt, samples, zonesRead }) {
    if (!isBuilt || !samples || this.#hasSources) return;
    this.#hasSources = true;
    const sources = Object.entries(SOURCES).slice(zonesRead ? 0 : 1);
    /** @param {number} at */
    const choose = (at) => {
      this.of = sources[at][0];
      this.onSource();
    };
    const titles = sources.map(([, title]) => title);
    this.tools.prepend(choice(titles, choose));
    if (!zonesRead) choose(0);
  }

  /** @param {Flames} flames */
  show(flames) {
    const { down, up, sites, places, muting } = flames;
    const muted = new Set(flames.muted);
    /** @type {(site: number, ns: number) => string} */
    const time = (site, ns) => (muted.has(site) ? mutedTime(duration(ns), muting) : duration(ns));
    const guessed = new Set(flames.guessed);
    /** @type {(site: number, count: number) => string} */
    const calls = (site, count) => {
      if (muted.has(site)) return `${whole(count)}+`;
      return guessed.has(site) ? `~${whole(count)}` : whole(count);
    };
    const isBottomUp = this.#isBottomUp;
    this.#flames = flames;
    const hasTime = down.some(([, , width]) => width > 0);
    const nothing = places ? "There are no such samples here." : "No time is spent in zones here.";
    fill(
      this.element,
      !!flames.note && make("p", "muted footnote", flames.note),
      hasTime ? this.flame.surface.element : notice("empty", nothing),
    );
    this.flame.choose = places ? () => {} : ([, site]) => this.chooseSite(site);
    this.flame.show(isBottomUp ? up : down, {
      name: ([, site]) => sites[site][0],
      paint: ([, site]) => paintOf(sites[site]),
      note: ([, site, width]) => time(site, width),
      total: duration,
      facts: ([parent, site, width, self, callsOrWaits], all) => [
        [widthName(isBottomUp, parent), `${time(site, width)} (${percent(width / all)})`],
        ["Self", !isBottomUp && `${time(site, self)} (${percent(self / all)})`],
        ["Calls", !places && calls(site, callsOrWaits)],
        ["Muted", muted.has(site) && "Only some of its calls were recorded"],
        ["Waiting", !!places && callsOrWaits > 0 && duration(callsOrWaits)],
        ["Source", places?.[site] || false],
      ],
    });
  }

  /** @param {boolean} isBottomUp */
  #turn(isBottomUp) {
    this.#isBottomUp = isBottomUp;
    if (this.#flames && this.element.ariaBusy !== "true") this.show(this.#flames);
  }
}

/**
 * @param {boolean} isBottomUp
 * @param {number} parent
 */
function widthName(isBottomUp, parent) {
  if (!isBottomUp) return "Total";
  return parent < 0 ? "Self" : "Through this caller";
}
