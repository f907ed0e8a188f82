// One screen's worth of a trace, as pictures.py packs it.

const ITEM_BYTES = 48;
const STEP_BYTES = 32;

/** A layer's items. Each is a zone, or all the short zones in about a pixel of one row. */
export class Items {
  /** @type {Map<number, number[]>} */
  #byTrack = new Map();
  #times;
  #integers;
  #floats;

  /**
   * @param {ArrayBuffer} buffer
   * @param {number} offset
   * @param {{name: string, count: number, labels: Record<number, Label>}} layer
   */
  constructor(buffer, offset, { name, count, labels }) {
    this.layer = name;
    this.labels = labels;
    this.#times = new Float64Array(buffer, offset, count * 6);
    this.#integers = new Int32Array(buffer, offset, count * 12);
    this.#floats = new Float32Array(buffer, offset, count * 12);
    for (let item = 0; item < count; item++) {
      const track = this.#integers[12 * item + 4];
      if (!this.#byTrack.get(track)?.push(item)) this.#byTrack.set(track, [item]);
    }
  }

  on = (/** @type {number} */ track) => this.#byTrack.get(track) ?? [];
  start = (/** @type {number} */ item) => this.#times[6 * item];
  end = (/** @type {number} */ item) => this.#times[6 * item + 1];
  depth = (/** @type {number} */ item) => this.#integers[12 * item + 5];
  site = (/** @type {number} */ item) => this.#integers[12 * item + 6];
  count = (/** @type {number} */ item) => this.#integers[12 * item + 9] >>> 0;
  weight = (/** @type {number} */ item) => this.#floats[12 * item + 10];
  isUnfinished = (/** @type {number} */ item) => this.#integers[12 * item + 11] !== 0;

  /**
   * @param {number} item
   * @returns {Address}
   */
  address(item) {
    const [piece, row] = this.#integers.subarray(12 * item + 7);
    return { layer: this.layer, piece, row };
  }
}

export class Picture {
  /** @type {Map<string, Items>} */
  layers = new Map();
  /** @type {Map<number, Float64Array>} For each step: its time, least, most and last value. */
  plots = new Map();

  /** @param {ArrayBuffer} buffer */
  constructor(buffer) {
    const length = new DataView(buffer).getUint32(0, true);
    const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, length)));
    let offset = 8 + length;
    for (const layer of header.layers) {
      this.layers.set(layer.name, new Items(buffer, offset, layer));
      offset += layer.count * ITEM_BYTES;
    }
    for (const { number, count } of header.plots) {
      this.plots.set(number, new Float64Array(buffer, offset, count * 4));
      offset += count * STEP_BYTES;
    }
    /** @type {Record<number, Look>} */
    this.sites = header.sites;
    /** @type {Arrow[]} */
    this.arrows = header.arrows;
    /** @type {[number, number][]} Where zones are yet to be read. */
    this.unread = header.unread;
  }

  /**
   * @param {Items} items
   * @param {number} item
   */
  zoneName(items, item) {
    return items.labels[item]?.[0] ?? this.sites[items.site(item)][0];
  }
}

/** @param {string} layer */
export const holdsZones = (layer) => layer === "zones" || layer === "spread";
