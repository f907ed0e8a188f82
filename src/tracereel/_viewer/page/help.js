// The keyboard help.

import { button, icon, make } from "./dom.js";

const SECTIONS = {
  Moving: [
    ["W|S", "Zoom in and out at the pointer"],
    ["A|D", "Pan left and right"],
    ["Ctrl + wheel", "Zoom. On the ruler, the wheel alone does."],
    ["Shift + wheel|Shift + drag", "Pan"],
    ["F|Double click", "Fit the zone or the range"],
    ["0", "Show the whole trace"],
  ],
  Selecting: [
    ["Click", "Select a zone or a mark"],
    ["Drag", "Select a range on those tracks; on the ruler, on all"],
    ["Esc", "Clear the selection, the range and the search"],
    ["/", "Search"],
    ["Enter|Shift + Enter", "Next and previous match"],
  ],
  Showing: [
    ["1|2|3|4", "Statistics, flame graph, SQL, summary"],
    ["Q", "Hide or show the panels"],
    ["L", "Hide or show the arrows of flows"],
    ["T", "Light or dark"],
    ["?", "This help"],
  ],
};

export function helpDialog() {
  const dialog = make("dialog", "help");
  const shut = button(icon("close"), () => dialog.close(), "plain shut", "Close the help");
  dialog.ariaLabel = "Keyboard and mouse";
  dialog.append(shut, make("h2", "", "Keyboard and mouse"));
  for (const [title, lines] of Object.entries(SECTIONS)) {
    const terms = lines.flatMap(([keys, meaning]) => [
      make("dt", "", ...keys.split("|").map((key) => make("kbd", "", key))),
      make("dd", "", meaning),
    ]);
    dialog.append(make("h3", "", title), make("dl", "", ...terms));
  }
  dialog.addEventListener("click", ({ target, offsetX, offsetY }) => {
    const isInside = 0 <= Math.min(offsetX, offsetY) && offsetX < dialog.clientWidth;
    if (target === dialog && !(isInside && offsetY < dialog.clientHeight)) dialog.close();
  });
  return dialog;
}
