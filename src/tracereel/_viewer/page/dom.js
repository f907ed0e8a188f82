// Making elements. Text only ever becomes text nodes, so no name can be markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} classes
 * @param {Child[]} children
 */
export function make(tag, classes = "", ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  fill(element, ...children);
  return element;
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
}

/**
 * @param {Child} content
 * @param {() => void} action
 * @param {string} title also its name, for a button that shows only an icon
 */
export function button(content, action, classes = "", title = "") {
  const element = make("button", classes, content);
  element.type = "button";
  element.addEventListener("click", action);
  if (title) element.title = element.ariaLabel = title;
  return element;
}

/**
 * A group of buttons of which one is pressed. The first one starts so.
 * @param {string[]} titles
 * @param {(position: number) => void} choose
 */
export function choice(titles, choose) {
  const buttons = titles.map((title, position) =>
    button(title, () => {
      mark(position);
      choose(position);
    }),
  );
  /** @param {number} chosen */
  const mark = (chosen) => {
    for (const [position, each] of buttons.entries())
      each.ariaPressed = String(position === chosen);
  };
  mark(0);
  return make("div", "switch", ...buttons);
}

/** @param {string} name */
export function searchBox(name) {
  return Object.assign(make("input"), {
    type: "search",
    placeholder: name,
    ariaLabel: name,
    spellcheck: false,
  });
}

const ICONS = {
  down: "M4 6l4 4 4-4",
  up: "M4 10l4-4 4 4",
  right: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  pin: "M6 2h4l-.5 4L12 9H4l2.5-3zM8 9v5",
  theme: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 2v12M8 5h5M8 8h6M8 11h5",
  help: "M5.5 6a2.5 2.5 0 113.7 2.2C8.4 8.6 8 9.1 8 10M8 12.8v.2",
  logo: "M2 3.5h12M2 8h5M10 8h4M2 12.5h2M10 12.5h1",
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.classList.add("icon", `icon-${name}`);
  svg.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

/**
 * A list of labels and values. Pairs without a value are left out.
 * @param {[string, Child][]} pairs
 */
export function factList(pairs) {
  const known = pairs.filter(([, value]) => value);
  const terms = known.flatMap(([name, value]) => [make("dt", "", name), make("dd", "", value)]);
  return make("dl", "facts", ...terms);
}

/**
 * What a panel shows in place of its content.
 * @param {"empty" | "loading" | "error"} kind
 * @param {Child[]} content
 */
export function notice(kind, ...content) {
  const element = make("div", `notice ${kind}`, ...content);
  element.role = kind === "error" ? "alert" : "status";
  return element;
}

/**
 * Follow the pointer until it is released.
 * @param {PointerEvent} down
 * @param {(event: PointerEvent) => void} move
 * @param {() => void} release
 */
export function drag(down, move, release = () => {}) {
  const ended = new AbortController();
  const options = { signal: ended.signal };
  const end = () => {
    ended.abort();
    release();
  };
  /** @type {Element} */ (down.target).setPointerCapture(down.pointerId);
  addEventListener("pointermove", move, options);
  addEventListener("pointerup", end, options);
  addEventListener("pointercancel", end, options);
}

/** The data that a report carries in itself. */
export function embeddedData() {
  return JSON.parse(document.getElementById("data")?.textContent ?? "null");
}
