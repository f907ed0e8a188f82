// The page of `tracereel diff --html`.

import { card, keyFigures, masthead } from "./article.js";
import { changePaint } from "./colors.js";
import { choice, embeddedData, fill, make, searchBox } from "./dom.js";
import { Flame } from "./flame.js";
import { counted, duration, whole } from "./format.js";
import { NAME_COLUMN, PLACE_COLUMN, passing } from "./statistics.js";
import { Table } from "./table.js";

/** @import { Column } from "./table.js" */
/** @typedef {{site: Site, change: string, regression: boolean} & Record<string, any>} Row */

/**
 * @type {{runs: string[], times: number[], floor: number, failAbove: number | null,
 *   failed: boolean, regressions: number, changes: Record<string, number>, rows: Row[],
 *   pace: number, incomplete: string, boxes: Box[], names: string[], verdict: string}}
 */
const data = embeddedData();
/** @type {Record<string, string>} */
const TONES = { slower: "danger", new: "danger", faster: "better", gone: "better", same: "muted" };

/**
 * @param {number} old
 * @param {number} now
 */
function changeOf(old, now) {
  if (old === now) return "";
  if (!old || !now) return old ? "gone" : "new";
  return `${now > old ? "+" : "−"}${Math.abs((100 * (now - old)) / old).toFixed(1)}%`;
}

/**
 * @param {number} old
 * @param {number} now
 */
const fromTo = (old, now) => `${duration(old)} → ${duration(now)}  ${changeOf(old, now)}`;

function figures() {
  const [old, now] = data.times;
  const { slower = 0, faster = 0, gone = 0, new: added = 0 } = data.changes;
  const tone = Math.abs(now - old) <= data.floor ? "" : now > old ? "danger" : "better";
  /** @type {[string, string, string?][]} */
  const tiles = [
    [`Time in all zones, from ${duration(old)}`, `${duration(now)} ${changeOf(old, now)}`, tone],
    ["Slower · faster", `${whole(slower)} · ${whole(faster)}`],
    ["New · gone", `${whole(added)} · ${whole(gone)}`],
    ["Noise floor", duration(data.floor)],
  ];
  if (data.pace !== 1) tiles.push(["New times divided by", data.pace.toFixed(2)]);
  if (data.incomplete) tiles.push([data.incomplete, "Incomplete", "danger"]);
  if (data.failAbove !== null) {
    const label = `Above ${data.failAbove}%: ${counted(data.regressions, "regression")}`;
    tiles.unshift(data.failed ? [label, "Failed", "danger"] : [label, "Passed", "better"]);
  }
  return keyFigures(tiles);
}

function flameCard() {
  const flame = new Flame();
  /** @param {number} side 0 for the larger of the two, 1 for the old and 2 for the new */
  const show = (side) => {
    /** @type {Box[]} */
    const boxes = data.boxes.map((box) => [box[0], box[1], box[2 + side], ...box.slice(3)]);
    flame.show(boxes, {
      name: ([, name]) => data.names[name],
      note: ([, , , old, now]) => changeOf(old, now),
      paint: ([, , , old, now]) =>
        changePaint(Math.abs(now - old) <= data.floor ? 0 : (now - old) / Math.max(old, now)),
      facts: ([, , , old, now, oldSelf, newSelf]) => [
        ["Total", fromTo(old, now)],
        ["Self", fromTo(oldSelf, newSelf)],
      ],
      total: side ? duration : () => "",
    });
  };
  const widths = choice(["Larger", "Old", "New"], show);
  const tools = make("div", "tools", make("span", "muted", "Width"), widths);
  const legend = "Red became slower, blue faster, and grey is under the noise floor.";
  show(0);
  return card("Flame graph", legend, tools, make("div", "panel", flame.surface.element));
}

/**
 * @param {string} title
 * @param {string} name
 * @param {(value: number) => string} text
 * @returns {Column<Row>[]}
 */
function measure(title, name, text) {
  /** @param {Row} row */
  const sides = (row) => [row[`old_${name}`], row[`new_${name}`]];
  return [
    {
      title,
      kind: "number",
      value: (row) => sides(row)[1],
      show: (row) => [...new Set(sides(row))].map(text).join(" → "),
    },
    {
      title: `Δ ${title}`,
      kind: "number",
      hint: "Sorts by the size of the change, not by its percentage",
      value: (row) => sides(row)[1] - sides(row)[0],
      show: (row) => changeOf(sides(row)[0], sides(row)[1]),
    },
  ];
}

function tableCard() {
  /** @type {Column<Row>[]} */
  const columns = [
    {
      title: "Change",
      kind: "text",
      value: (row) => row.change,
      show: ({ change, regression }) =>
        make(
          regression ? "strong" : "span",
          TONES[change],
          regression ? `${change}: regression` : change,
        ),
    },
    NAME_COLUMN,
    ...measure("Self", "self_ns", duration),
    ...measure("Total", "total_ns", duration),
    ...measure("Calls", "count", whole),
    PLACE_COLUMN,
  ];
  /** @type {Table<Row>} */
  const table = new Table(null);
  const filter = searchBox("Filter rows");
  const show = () => table.show(columns, data.rows.filter(passing(filter)));
  filter.addEventListener("input", show);
  show();
  const all = Object.values(data.changes).reduce((sum, count) => sum + count, 0);
  const part = data.rows.length < all ? `The first ${whole(data.rows.length)} of ` : "";
  const note = `${part}${counted(all, "site")}, with the largest changes first.`;
  return card("Sites", note, make("div", "tools", filter), make("div", "panel", table.element));
}

const title = masthead("Comparison", data.runs.join(" → "));
const verdict = data.verdict && make("p", data.failed ? "danger" : "", data.verdict);
fill(document.body, make("main", "", title, figures(), verdict, flameCard(), tableCard()));
