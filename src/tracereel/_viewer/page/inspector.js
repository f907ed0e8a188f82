// The side panel: the chosen site with its histogram, and the selected zone.

import { Question } from "./api.js";
import { swatch } from "./colors.js";
import { argumentsOf, timesOf, titleOf } from "./describe.js";
import { button, factList, fill, icon, make } from "./dom.js";
import { counted, duration, shortPlace } from "./format.js";
import { histogramOf } from "./histogram.js";

/** @import { State } from "./state.js" */

export class Inspector {
  #site = make("section", "site");
  #zone = make("section", "zone");
  /** @type {Question<Histogram>} */
  #question = new Question("histogram", this.#site, "Looking at its calls…");
  element = make("aside", "inspector");

  /** @param {State} state */
  constructor(state) {
    this.state = state;
    const shut = () => state.set({ selected: null, site: null });
    fill(this.element, button(icon("close"), shut, "plain shut", "Close"), this.#site, this.#zone);
    this.element.ariaLabel = "Details";
    state.on(["selected", "site"], () => this.#showZone());
    state.on(["site", "range"], () => this.#askForSite());
    this.#showZone();
    this.#askForSite();
  }

  #jumps = false;

  /**
   * Show a site's histogram, and go to its slowest call.
   * @param {number} site
   */
  chooseSite(site) {
    this.#jumps = true;
    this.state.set({ site, selected: null });
  }

  #askForSite() {
    const { site, range } = this.state;
    const jumps = this.#jumps;
    this.#jumps = false;
    this.#site.hidden = site === null;
    if (site === null) return this.#question.stop();
    this.#question.ask({ site, part: range }, (histogram) => {
      this.#showSite(histogram);
      if (jumps && histogram.slowest) this.state.jumpTo(histogram.slowest);
    });
  }

  /** @param {Histogram} histogram */
  #showSite(histogram) {
    const { site, count, total, slowest } = histogram;
    const where = this.state.range ? " in the range" : "";
    const call = site.muted ? "recorded call" : "call";
    const jump = slowest && (() => this.state.jumpTo(slowest));
    fill(
      this.#site,
      make("h2", "", swatch(site), site.name),
      make(
        "p",
        "muted",
        count ? `${counted(count, call)}${where}, ${duration(total)} in all. ` : "",
        jump ? button("Go to the slowest", jump, "link") : `No ${call} of it ended${where}.`,
      ),
      count > 0 && histogramOf(histogram),
    );
  }

  #showZone() {
    const { state } = this;
    const { selected } = state;
    this.element.hidden = !selected && state.site === null;
    this.#zone.hidden = !selected;
    if (!selected) return;
    const { site, layer, track, text, fields, code } = selected;
    const lane = state.outline.lanes.find(({ strips }) =>
      strips.some((strip) => strip.layer === layer && strip.track === track),
    );
    const actions = make(
      "div",
      "actions",
      button("Zoom to it", () => state.jumpTo(selected)),
      site && button("Select its time", () => state.set({ range: partOf(selected) })),
      site && state.site === null && button("Histogram", () => state.set({ site: site.id })),
    );
    const facts = factList([
      ...timesOf(selected),
      ["Text", text],
      ...argumentsOf(selected),
      ["Track", lane?.name],
      ["Site", site?.name !== selected.name && site?.name],
      ["Category", site?.category],
      ["Source", site && shortPlace(site)],
    ]);
    const lines = code.map(([number, text]) =>
      make("div", number === site?.line ? "here" : "", make("i", "", String(number)), text),
    );
    fill(
      this.#zone,
      make("h2", "", site && swatch(site), titleOf(selected)),
      actions,
      facts,
      lines.length > 0 && make("pre", "code", ...lines),
      make("div", "exact", factList([...Object.entries(fields), ["file", site?.file]])),
    );
  }
}

/** @param {Details} zone */
const partOf = ({ start, end, track }) => ({
  start,
  end: Math.max(end, start + 1),
  tracks: [track],
});
