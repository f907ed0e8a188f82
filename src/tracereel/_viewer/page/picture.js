// One screen's worth of a trace, as viewport.py packs it.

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
    for (let item = 0; item < count; ) {
      const track = this.#integers[12 * item + 4];
      const found = this.on(track);
      this.#byTrack.set(track, found);
      while (this.#integers[12 * item + 4] === track) found.push(item++);
    }
  }

  /** @param {number} track */
  on(track) {
    return this.#byTrack.get(track) ?? [];
  }

  /** @param {number} item */
  start(item) {
    return this.#times[6 * item];
  }

  /** @param {number} item */
  end(item) {
    return this.#times[6 * item + 1];
  }

  /** @param {number} item */
  depth(item) {
    return this.#integers[12 * item + 5];
  }

  /** @param {number} item */
  site(item) {
    return this.#integers[12 * item + 6];
  }

  /** @param {number} item */
  count(item) {
    return this.#integers[12 * item + 9] >>> 0;
  }

  /** @param {number} item */
  weight(item) {
    return this.#floats[12 * item + 10];
  }

  /** @param {number} item */
  isUnfinished(item) {
    return this.#integers[12 * item + 11] !== 0;
  }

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
