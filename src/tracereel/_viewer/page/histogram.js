// How long a site's calls take.

import { make } from "./dom.js";
import { counted, duration } from "./format.js";

const MOST_BARS = 48;

/** @param {Histogram} histogram */
export function histogramOf({ counts, edges }) {
  const step = Math.ceil(counts.length / MOST_BARS);
  const bars = [];
  for (let at = 0; at < counts.length; at += step) {
    const count = counts.slice(at, at + step).reduce((sum, count) => sum + count, 0);
    bars.push({ count, from: edges[at], to: edges[Math.min(at + step, counts.length)] });
  }
  const most = Math.max(...bars.map(({ count }) => count));
  const elements = bars.map(({ count, from, to }) => {
    const bar = make("div");
    bar.title = `${counted(count, "call")} of ${duration(from)} to ${duration(to)}`;
    // A square root and a least height keep one slow call visible beside a million fast ones.
    bar.style.setProperty("--height", `${count && 4 + 96 * Math.sqrt(count / most)}%`);
    return bar;
  });
  // The first bucket also has the calls that took no time.
  const [least, last] = [edges[0] > 1 ? edges[0] : 0, edges[counts.length]];
  const ticks = [least, Math.sqrt(least * last), last].map((ns) => make("span", "", duration(ns)));
  return make(
    "figure",
    "histogram",
    make("div", "bars", ...elements),
    make("div", "axis", ...ticks),
  );
}
