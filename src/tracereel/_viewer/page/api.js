// Asking the server. Giving a request up also stops the server's work on it.

import { fill, notice } from "./dom.js";

class ServerGone extends Error {
  message = "The server has stopped. Run `tracereel view` again; its terminal may say why.";
}

/** @type {(failure: Error) => void} */
let onBug = () => {};

/**
 * A bug in the server must show even where the asker passes over failures, as a tooltip does.
 * @param {typeof onBug} show
 */
export function showBugsWith(show) {
  onBug = show;
}

/**
 * @param {string} route
 * @param {object} question
 * @param {AbortSignal} [signal]
 */
export async function post(route, question, signal) {
  const url = `${location.pathname.replace(/\/$/, "")}/${route}`;
  const options = { method: "POST", body: JSON.stringify(question), signal };
  const response = await fetch(url, options).catch((error) => {
    throw signal?.aborted ? error : new ServerGone();
  });
  if (response.ok) return response;
  const failure = new Error(await response.text());
  if (response.status === 500) onBug(failure);
  throw failure;
}

/**
 * @param {string} route
 * @param {object} question
 * @param {AbortSignal} [signal]
 */
export async function ask(route, question, signal) {
  return (await post(route, question, signal)).json();
}

/**
 * One question at a time, whose answer goes into an element. A new one replaces the last.
 * @template Answer
 */
export class Question {
  #pending = new AbortController();

  /**
   * @param {string} route
   * @param {HTMLElement} element shows that it is waiting, and any error
   * @param {string} waiting
   */
  constructor(route, element, waiting) {
    this.route = route;
    this.element = element;
    this.waiting = waiting;
  }

  /**
   * @param {object} question
   * @param {(answer: Answer) => void} show
   */
  async ask(question, show) {
    this.stop();
    this.#pending = new AbortController();
    const { signal } = this.#pending;
    this.element.ariaBusy = "true";
    // A quick answer replaces the last without a flash.
    const wait = () => signal.aborted || fill(this.element, notice("loading", this.waiting));
    const timer = setTimeout(wait, 150);
    try {
      const answer = await ask(this.route, question, signal);
      if (!signal.aborted) show(answer);
    } catch (error) {
      if (!signal.aborted)
        fill(this.element, notice("error", /** @type {Error} */ (error).message));
    }
    clearTimeout(timer);
    if (!signal.aborted) this.element.ariaBusy = "false";
  }

  stop() {
    this.#pending.abort();
    this.element.ariaBusy = "false";
  }
}
