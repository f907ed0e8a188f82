// The page of `tracereel report`.

import { card, keyFigures, masthead } from "./article.js";
import { embeddedData, fill, make } from "./dom.js";
import { FlameView } from "./flame-view.js";
import { counted, duration, whole } from "./format.js";
import { hotLinesCard } from "./hot-lines.js";
import { Picture } from "./picture.js";
import { State } from "./state.js";
import { StatisticsView } from "./statistics.js";
import { summaryOf } from "./summary.js";
import { Timeline } from "./timeline.js";

/**
 * @type {{outline: Outline, picture: string, statistics: Statistics, flames: Flames,
 *   part: string, lanesLeftOut: number, deepestRow: number | null,
 *   sampled: {samples: Flames, running: Flames, lines: HotLine[], lineCount: number} | null}}
 */
const { outline, picture, statistics, flames, sampled, part, lanesLeftOut, deepestRow } =
  embeddedData();
const TALLEST_TIMELINE = 560;

function timelineCard() {
  const drawn = new Picture(Uint8Array.from(atob(picture), (byte) => byte.charCodeAt(0)).buffer);
  const state = new State(outline);
  const timeline = new Timeline(state, { picture: async () => drawn, details: null });
  const fit = () => {
    const height = Math.min(Math.max(timeline.contentHeight, 60) + 62, TALLEST_TIMELINE);
    timeline.element.style.height = `${height}px`;
  };
  state.on(["folds", "pinned"], fit);
  timeline.start();
  fit();
  const notes = [
    "Coarse: “tracereel view” shows every zone. W, A, S and D zoom and pan.",
    lanesLeftOut > 0 && `It leaves out the last ${counted(lanesLeftOut, "lane")}.`,
    deepestRow && `It ends at a depth of ${deepestRow}.`,
  ];
  return card("Timeline", notes.filter(Boolean).join(" "), null, timeline.element);
}

const [table, flame] = [new StatisticsView(), new FlameView()];
table.show(statistics);
flame.show(flames);
if (sampled) {
  /** @type {Record<string, Flames>} */
  const graphs = { zones: flames, samples: sampled.samples, running: sampled.running };
  flame.onSource = () => flame.show(graphs[flame.of]);
  flame.offerSources(outline);
}
const facts = new Map(outline.facts);
const figures = keyFigures([
  ["Time span", duration(outline.duration)],
  ["Zones", whole(outline.zonesRead)],
  ["Sites", whole(statistics.count)],
  [
    "Gaps",
    outline.lossCount ? whole(outline.lossCount) : "None",
    outline.lossCount ? "danger" : "",
  ],
]);
const parts = [
  masthead(
    part ? `${outline.name}: ${part}` : outline.name,
    facts.get("Program") ?? outline.format,
  ),
  figures,
  outline.kept && make("p", "", outline.kept.text),
  timelineCard(),
  card("Flame graph", "Click a box to widen it.", flame.tools, flame.element),
  (outline.zonesRead > 0 || !sampled) && card("Statistics", null, table.tools, table.element),
  sampled && hotLinesCard(sampled.lines, sampled.lineCount),
  card("Summary", null, null, summaryOf(outline)),
];
fill(document.body, make("main", "", ...parts));
