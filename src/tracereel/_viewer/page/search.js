// The search box, with next and previous.

import { ask } from "./api.js";
import { button, icon, make, searchBox } from "./dom.js";
import { whole } from "./format.js";

/** @import { State } from "./state.js" */

export class Search {
  input = searchBox("Search zones and messages");
  #count = make("output", "muted");
  element = make(
    "div",
    "search",
    this.input,
    this.#count,
    button(icon("up"), () => this.step(true), "plain", "Previous match"),
    button(icon("down"), () => this.step(false), "plain", "Next match"),
  );
  /** @type {string[] | null} */
  #cursor = null;
  #pending = new AbortController();
  #steps = Promise.resolve();

  /** @param {State} state */
  constructor(state) {
    this.state = state;
    this.input.value = state.search;
    this.input.addEventListener("input", () => state.set({ search: this.input.value }));
    this.input.addEventListener("keydown", ({ key, shiftKey }) => {
      if (key === "Enter") this.step(shiftKey);
      if (key !== "Escape") return;
      state.set({ search: "" });
      this.input.blur();
    });
    state.on(["search"], () => {
      this.#pending.abort();
      this.#pending = new AbortController();
      this.#cursor = null;
      this.#count.value = "";
      if (this.input.value !== state.search) this.input.value = state.search;
    });
  }

  /**
   * Each step waits for the one before, so that none is lost.
   * @param {boolean} backwards
   */
  step(backwards) {
    const { signal } = this.#pending;
    if (this.state.search) this.#steps = this.#steps.then(() => this.#find(backwards, signal));
  }

  /**
   * @param {boolean} backwards
   * @param {AbortSignal} signal
   */
  async #find(backwards, signal) {
    const { state } = this;
    if (signal.aborted) return;
    const edge = backwards ? state.view.end + 1 : state.view.start;
    const fromView = [String(BigInt(state.outline.origin) + BigInt(Math.floor(edge))), "-1", "0"];
    const question = { text: state.search, cursor: this.#cursor ?? fromView, backwards };
    this.#count.value ||= "Searching…";
    try {
      /** @type {SearchStep} */
      const { total, position = 0, cursor, found } = await ask("search", question, signal);
      this.#cursor = cursor ?? null;
      this.#count.value = total ? `${whole(position)} of ${whole(total)}` : "No match";
      if (found) state.jumpTo(found);
    } catch (error) {
      if (!signal.aborted) state.set({ failure: /** @type {Error} */ (error) });
    }
  }
}
