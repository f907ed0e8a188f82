// The panels under the timeline. The one in front follows the selected range.

import { Question } from "./api.js";
import { button, drag, fill, icon, make } from "./dom.js";
import { FlameView } from "./flame-view.js";
import { clamp, counted, duration, moment } from "./format.js";
import { Inspector } from "./inspector.js";
import { SqlView } from "./sql.js";
import { StatisticsView } from "./statistics.js";
import { summaryOf } from "./summary.js";

/** @import { State } from "./state.js" */

export const TABS = {
  statistics: "Statistics",
  flames: "Flame graph",
  sql: "SQL",
  summary: "Summary",
};

/** @param {State} state */
export function dockOf(state) {
  const inspector = new Inspector(state);
  /** @param {number} site */
  const chooseSite = (site) => inspector.chooseSite(site);
  const [statistics, flames] = [new StatisticsView(), new FlameView()];
  statistics.table.choose = ({ site }) => chooseSite(site.id);
  flames.chooseSite = chooseSite;
  followRange(state, "statistics", statistics, "Adding up the zones…");
  const source = () => ({ of: flames.of });
  flames.onSource = followRange(state, "flames", flames, "Building the flame graph…", source);
  const summary = { element: make("div", "panel scrolls"), tools: make("div", "tools") };
  /** @type {Record<string, {element: HTMLElement, tools: HTMLElement}>} */
  const views = { statistics, flames, sql: new SqlView(state, chooseSite), summary };

  const tabs = Object.entries(TABS).map(([tab, title]) =>
    Object.assign(
      button(title, () => state.set({ tab }), "tab"),
      { role: "tab", name: tab },
    ),
  );
  const scope = make("div", "scope");
  const tabList = Object.assign(make("div", "tabs", ...tabs), { role: "tablist" });
  const bar = make("div", "bar", tabList, scope, ...Object.values(views).map(({ tools }) => tools));
  const panels = make("div", "panels", bar, ...Object.values(views).map(({ element }) => element));
  const dock = make("section", "dock", panels, inspector.element);
  dock.append(grip(dock));

  const show = () => {
    for (const tab of tabs) {
      tab.ariaSelected = String(tab.name === state.tab);
      views[tab.name].element.hidden = views[tab.name].tools.hidden = tab.name !== state.tab;
    }
    dock.classList.toggle("shut", !Object.hasOwn(views, state.tab));
    scope.hidden = !["statistics", "flames"].includes(state.tab);
    flames.offerSources(state.outline);
    fill(scope, ...scopeOf(state));
    fill(summary.element, summaryOf(state.outline));
  };
  state.on(["tab", "range", "outline"], show);
  state.on(["selected"], () => {
    if (state.selected && !Object.hasOwn(views, state.tab)) state.set({ tab: "statistics" });
  });
  show();
  return dock;
}

/**
 * A panel that is not in front asks for nothing, and gives up what it was waiting for.
 * @template Answer
 * @param {State} state
 * @param {string} tab
 * @param {{element: HTMLElement, show: (answer: Answer) => void}} view
 * @param {string} waiting
 * @param {() => object} options what else the question has
 * @returns {() => void} asks again, for when those have changed
 */
function followRange(state, tab, view, waiting, options = () => ({})) {
  /** @type {Question<Answer>} */
  const question = new Question(tab, view.element, waiting);
  /** @type {Part | null | undefined} */
  let asked;
  const update = () => {
    if (state.tab === tab && asked !== state.range) {
      asked = state.range;
      question.ask({ part: asked, ...options() }, (answer) => view.show(answer));
    } else if (state.tab !== tab && view.element.ariaBusy === "true") {
      asked = undefined;
      question.stop();
    }
  };
  state.on(["tab", "range"], update);
  update();
  return () => {
    asked = undefined;
    update();
  };
}

/** @param {State} state */
function scopeOf(state) {
  if (!state.range) return [make("span", "muted", "Whole trace. Drag on the timeline for a part.")];
  const { start, end, tracks } = state.range;
  const where = tracks ? counted(tracks.length, "track") : "all tracks";
  const text = `${duration(end - start)} from ${moment(start, (end - start) / 100)}, on ${where}`;
  const clear = button(icon("close"), () => state.set({ range: null }), "plain", "Clear the range");
  return [make("span", "chip", text, clear)];
}

/** @param {HTMLElement} dock */
function grip(dock) {
  const element = make("div", "grip");
  element.addEventListener("pointerdown", (down) =>
    drag(down, ({ clientY }) => {
      dock.style.setProperty(
        "--height",
        `${clamp(innerHeight - clientY, 80, innerHeight - 160)}px`,
      );
    }),
  );
  return element;
}
