// What the server sends. Times are nanoseconds from the trace's start.

interface Strip {
  layer: string;
  track: number;
  rows: number;
}

interface PlotScale {
  number: number;
  unit: string | null;
  least: number;
  most: number;
}

interface Lane {
  id: string;
  group: string;
  isUngrouped: boolean;
  name: string;
  kind: string;
  detail: string;
  track: number | null;
  strips: Strip[];
  plot: PlotScale | null;
}

interface Loss {
  track: number | null;
  start: number | null;
  end: number | null;
  count: number | null;
  why: string;
}

interface Outline {
  name: string;
  format: string;
  facts: [string, string][];
  /** The trace's start on its own clock, which may not fit a number. */
  origin: string;
  duration: number;
  isBuilt: boolean;
  zones: number | null;
  zonesRead: number;
  samples: number;
  arrows: number;
  lanes: Lane[];
  losses: Loss[];
  lossCount: number;
  /** For a recording of `--keep-slow`. `gaps` are the times without detail. */
  kept: { text: string; gaps: Span[] } | null;
  activity: number[];
}

interface Site {
  id: number;
  name: string | null;
  file: string | null;
  line: number | null;
  color: number | null;
  category: string | null;
  /** Whether a budget recorded only some of its calls. Its name then says so. */
  muted?: boolean;
}

/** Totals have it if a budget muted any function. */
interface Muting {
  note: string;
  hasEstimates: boolean;
}

type Look = [name: string, color: number | null];
type Label = [name: string | null, text: string | null];
type Arrow = [fromTrack: number, fromTime: number, toTrack: number, toTime: number];

/** Names one zone or mark. */
interface Address {
  layer: string;
  piece: number;
  row: number;
}

interface Details extends Address {
  track: number;
  depth: number;
  start: number;
  end: number;
  self: number | null;
  finished: boolean;
  began_earlier: boolean;
  returned: boolean;
  name: string | null;
  text: string | null;
  args: string | null;
  fields: Record<string, string>;
  site: Site | null;
  code: [line: number, text: string][];
  arrows: Arrow[];
}

interface Span {
  start: number;
  end: number;
}

interface Part extends Span {
  tracks: number[] | null;
}

interface PictureRequest extends Span {
  width: number;
  strips: Record<string, [track: number, firstRow: number, endRow: number][]>;
  plots: number[];
}

interface Statistics {
  columns: string[];
  rows: { site: Site; values: number[]; muted?: boolean }[];
  count: number;
  muting?: Muting;
}

type Box = [parent: number, site: number, width: number, ...numbers: number[]];

interface Flames {
  down: Box[];
  up: Box[];
  sites: Record<number, Look>;
  /** Only those of samples have it. Their boxes name functions, which are no sites. */
  places?: Record<number, string>;
  muted?: number[];
  /** The sites that a muted function calls, whose counts by caller are estimates. */
  guessed?: number[];
  /** What the graph lacks. */
  note?: string;
  muting?: Muting;
}

interface HotLine {
  site: Site;
  running: number;
  waiting: number;
  reason: string | null;
}

interface Histogram {
  site: Site;
  count: number;
  total: number;
  counts: number[];
  edges: number[];
  slowest: Details | null;
}

interface SearchStep {
  total: number;
  position?: number;
  cursor?: string[];
  found?: Details | null;
}

interface SqlResult {
  columns: string[];
  numeric: boolean[];
  rows: (string | null)[][];
  isCut: boolean;
}
