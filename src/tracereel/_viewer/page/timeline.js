// The timeline: an overview, a ruler, the pinned lanes and the rest, and fetching their picture.

import { make, notice } from "./dom.js";
import { clamp, duration } from "./format.js";
import { followDrags, followWheel } from "./gestures.js";
import { followHover } from "./hover.js";
import { followKeys } from "./keys.js";
import { groupId, layOut, ROW } from "./layout.js";
import { Overview } from "./overview.js";
import { Pane } from "./pane.js";
import { holdsZones } from "./picture.js";
import { Ruler } from "./ruler.js";

/** @import { DetailsOf } from "./hover.js" */
/** @import { Picture } from "./picture.js" */
/** @import { State } from "./state.js" */

/**
 * A report has one picture and no details, and its wheel scrolls the page.
 * @typedef {object} Backend
 * @property {(request: PictureRequest) => Promise<Picture>} picture
 * @property {DetailsOf | null} details
 */

/** The share of the view that is also fetched on each side, so that a pan shows no blank edge. */
const MARGIN = 0.0625;
/** Only if the new picture takes longer than this is the old one stretched in its place. */
const STOPGAP_MS = 70;

export class Timeline {
  #isFetching = false;
  #fetched = "";
  #anchor = 0.5;
  #stopgap = 0;
  #length = make("div", "corner");
  #empty = notice("empty", "This trace has nothing to draw: no zones, marks or counters.");

  /**
   * @param {State} state
   * @param {Backend} backend
   */
  constructor(state, backend) {
    this.state = state;
    this.backend = backend;
    this.panes = [new Pane(state), new Pane(state)];
    const [pinned, main] = this.panes.map((pane) => pane.surface.element);
    const [overview, ruler] = [new Overview(state), new Ruler(state)];
    const parts = [overview.surface.element, ruler.surface.element, pinned, main];
    this.element = make("section", "timeline", ...parts, this.#length, this.#empty);
    this.element.ariaLabel = "Timeline";
    pinned.classList.add("pinned");
    main.classList.add("lanes");
    this.#listen(ruler);
    state.on(["outline", "folds", "pinned"], () => this.#layOut());
    const redraw = () => {
      for (const pane of this.panes) pane.surface.redraw();
    };
    state.on(["zoom"], () => {
      this.#stopgap ||= setTimeout(() => {
        this.#stopgap = 0;
        redraw();
      }, STOPGAP_MS);
      this.#update();
    });
    state.on(["range", "draft", "selected", "search", "showsArrows"], redraw);
    state.on(["revealed"], () => this.#reveal());
    state.on(["scroll"], () => main.scrollTo(0, state.scroll));
  }

  /** Lay the lanes out and draw them. Call it once the element is in the document. */
  start() {
    this.#layOut();
  }

  get contentHeight() {
    return this.panes.reduce((sum, pane) => sum + (pane.entries.at(-1)?.bottom ?? 0), 0);
  }

  /** @param {Ruler} ruler */
  #listen(ruler) {
    const { state } = this;
    const isLive = this.backend.details !== null;
    followWheel(state, ruler, () => true);
    followDrags(state, ruler, isLive ? () => null : null, () => state.set({ range: null }));
    for (const pane of this.panes) {
      const { element } = pane.surface;
      followWheel(state, pane, () => isLive && element.scrollHeight <= element.clientHeight);
      followDrags(state, pane, isLive ? tracksIn(pane) : null, (event) => this.#click(pane, event));
      followHover(pane, this.backend.details);
      pane.surface.canvas.addEventListener("dblclick", (event) => {
        const hit = pane.itemAt(pane.surface.pointOf(event));
        if (hit) state.focus({ start: hit.items.start(hit.item), end: hit.items.end(hit.item) });
      });
      element.addEventListener("scroll", () => this.#update());
      new ResizeObserver(() => this.#update()).observe(element);
    }
    const main = this.panes[1].surface;
    main.element.addEventListener("scroll", () => {
      // While lanes are still being found, the list may be too short to scroll as the URL says.
      if (state.outline.isBuilt || main.top < main.element.scrollHeight - main.bottom + main.top) {
        state.set({ scroll: main.element.scrollTop });
      }
    });
    this.element.addEventListener("pointermove", (event) => {
      this.#anchor = clamp(main.pointOf(event).x / main.width, 0, 1);
    });
    this.element.addEventListener("pointerleave", () => {
      this.#anchor = 0.5;
    });
    followKeys(state, () => this.#anchor);
  }

  #layOut() {
    const { outline, pinned, folds, scroll } = this.state;
    const [top, main] = this.panes;
    const kept = pinned.flatMap((id) => outline.lanes.filter((lane) => lane.id === id));
    const rest = outline.lanes.filter((lane) => !pinned.includes(lane.id));
    const hasGroups = outline.lanes.some((lane) => !lane.isUngrouped);
    top.setEntries(layOut(kept, folds, false));
    main.setEntries(layOut(rest, folds, hasGroups));
    top.surface.element.hidden = !kept.length;
    main.surface.element.scrollTop = scroll;
    this.#empty.hidden = !outline.isBuilt || outline.lanes.length > 0;
    this.#update();
  }

  /** One request at a time, always for the newest view. */
  async #update() {
    const { start, end } = this.state.view;
    this.#length.textContent = `${duration(end - start)} in view`;
    if (this.#isFetching || !this.element.isConnected) return;
    this.#isFetching = true;
    try {
      for (let next = this.#request(); next.key !== this.#fetched; next = this.#request()) {
        this.element.ariaBusy = "true";
        const picture = await this.backend.picture(next.request);
        this.#fetched = next.key;
        clearTimeout(this.#stopgap);
        this.#stopgap = 0;
        for (const pane of this.panes) {
          pane.picture = picture;
          pane.surface.drawNow();
        }
        this.element.dataset.zones = String(this.panes[0].zonesDrawn + this.panes[1].zonesDrawn);
      }
    } catch (error) {
      this.state.set({ failure: /** @type {Error} */ (error) });
    }
    this.#isFetching = false;
    this.element.ariaBusy = "false";
  }

  #request() {
    const { view, outline } = this.state;
    const margin = MARGIN * (view.end - view.start);
    const width = Math.round(this.panes[1].surface.width * (1 + 2 * MARGIN));
    /** @type {PictureRequest} */
    const request = {
      start: view.start - margin,
      end: view.end + margin,
      width,
      strips: {},
      plots: [],
    };
    for (const pane of this.panes) pane.addNeeds(request);
    return { request, key: JSON.stringify([request, outline.zonesRead, outline.isBuilt]) };
  }

  /**
   * @param {Pane} pane
   * @param {PointerEvent} event
   */
  async #click(pane, event) {
    const hit = pane.itemAt(pane.surface.pointOf(event));
    try {
      const selected = hit && (await this.backend.details?.(hit.items.address(hit.item)));
      this.state.set({ selected: selected ?? null, site: null, ...(hit ? {} : { range: null }) });
    } catch (error) {
      this.state.set({ failure: /** @type {Error} */ (error) });
    }
  }

  /** Unfold and scroll until the revealed zone is in view. */
  #reveal() {
    const { state } = this;
    if (!state.revealed) return;
    const { layer, track, depth } = state.revealed;
    /** @param {{layer: string, track: number}} strip */
    const holdsIt = (strip) => strip.layer === layer && strip.track === track;
    const lane = state.outline.lanes.find(({ strips }) => strips.some(holdsIt));
    if (!lane) return;
    const pane = this.panes[state.pinned.includes(lane.id) ? 0 : 1];
    const band = () => pane.entries.flatMap(({ bands }) => bands).find(holdsIt);
    if (!band()) state.fold(groupId(lane), "open");
    if (depth >= (band()?.full ?? 0)) state.fold(lane.id, "open");
    const y = band()?.topOf(depth) ?? 0;
    const { top, bottom, element } = pane.surface;
    if (y < top || y + 2 * ROW > bottom) element.scrollTop = y - (bottom - top) / 2;
    if (pane === this.panes[1]) state.set({ scroll: element.scrollTop });
    this.#update();
  }
}

/**
 * A drag that covers no track with zones selects them all.
 * @param {Pane} pane
 * @returns {(top: number, bottom: number) => number[] | null}
 */
function tracksIn(pane) {
  return (top, bottom) => {
    const lanes = pane.between(top, bottom).flatMap((e) => e.lane ?? (e.isClosed ? e.members : []));
    const tracks = lanes.flatMap((lane) => lane.track ?? []);
    const hasZones = lanes.some(({ strips }) => strips.some(({ layer }) => holdsZones(layer)));
    return hasZones ? tracks : null;
  };
}
