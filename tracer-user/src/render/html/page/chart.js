// Drawing a timeline: stacked areas, lines, axes and marks.

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} style its class
 * @property {boolean} stacked
 * @property {(point: Point) => number | null} value
 * @property {(point: Point) => boolean} exact
 */

/** @typedef {(value: number) => number} Scale */

/** The marks' lane is the top margin. */
const MARGINS = { left: 66, right: 14, top: 26, bottom: 22 };
const MARK_SIGNS = { fork: '▲', exit: '▼', oom: '✖' };
const TIME_STEPS = [
  0.001, 0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200,
];

/**
 * A path along the readings that exist, as a line or as the area under it. A survey holds until the next, so areas
 * move in steps.
 * @type {(points: Point[], value: (point: Point) => number | null, x: Scale, y: Scale, area: boolean) => string}
 */
function pathOf(points, value, x, y, area) {
  let [path, drawing] = ['', false];
  const floor = y(0).toFixed(1);
  for (const point of points) {
    const reading = value(point);
    const [across, up] = [x(point.time).toFixed(1), y(reading ?? 0).toFixed(1)];
    if (area) path += path ? `H${across}V${up}` : `M${across} ${floor}V${up}`;
    else if (reading !== null) path += `${drawing ? 'L' : 'M'}${across} ${up}`;
    drawing = reading !== null;
  }
  return area && path ? `${path}V${floor}Z` : path;
}

/**
 * The multiples of a step between two values.
 * @type {(low: number, high: number, step: number) => number[]}
 */
function ticks(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

class Chart {
  /**
   * @param {HTMLElement} host
   * @param {number} duration
   * @param {Point[]} points
   * @param {Series[]} series
   * @param {Mark[]} marks
   */
  constructor(host, duration, points, series, marks) {
    const [width, height] = [host.clientWidth, host.clientHeight];
    this.left = MARGINS.left;
    this.right = width - MARGINS.right;
    this.bottom = height - MARGINS.bottom;
    this.duration = Math.max(duration, 1);
    this.overlay = svg('g');

    const stacked = series.filter(({ stacked }) => stacked);
    // Each layer is drawn down to the floor and the highest first, so no seam shows between them.
    const layers = stacked.map(({ style }, index) => {
      const under = stacked.slice(0, index + 1);
      return {
        style,
        stacked: true,
        // A survey may be older than a fall of RSS.
        value: (/** @type {Point} */ point) => Math.min(sum(under.map((it) => it.value(point) ?? 0)), point.carried ?? Infinity),
      };
    });
    const drawn = [...layers.reverse(), ...series.filter(({ stacked }) => !stacked)];
    const values = drawn.flatMap(({ value }) => points.map((point) => value(point) ?? 0));
    const [low, high] = [Math.min(0, ...values), Math.max(1024, ...values) * 1.04];
    /** @type {Scale} */
    const y = (size) => this.bottom - ((size - low) / (high - low)) * (this.bottom - MARGINS.top);
    const paths = drawn.map(({ style, stacked, value }) => {
      const d = pathOf(points, value, (time) => this.x(time), y, stacked);
      return svg('path', { class: `${stacked ? 'area' : 'line'} ${style}`, d });
    });
    const parts = [...this.sizeAxis(low, high, y), ...this.timeAxis(), ...paths, ...this.marks(marks), this.overlay];
    fill(host, [svg('svg', { width, height, 'aria-hidden': true }, ...parts)]);
  }

  /** @param {number} time */
  x(time) {
    return this.left + Math.min(time / this.duration, 1) * (this.right - this.left);
  }

  /** @param {number} x */
  time(x) {
    return Math.min(Math.max((x - this.left) / (this.right - this.left), 0), 1) * this.duration;
  }

  /**
   * @param {number} low
   * @param {number} high
   * @param {Scale} y
   */
  sizeAxis(low, high, y) {
    return ticks(low, high, 2 ** Math.ceil(Math.log2((high - low) / 7))).flatMap((size) => [
      svg('line', { class: 'grid', x1: this.left, x2: this.right, y1: y(size), y2: y(size) }),
      svg('text', { x: this.left - 6, y: y(size) + 4, 'text-anchor': 'end' }, bytes(size).replace(/\.0+ /, ' ')),
    ]);
  }

  timeAxis() {
    const least = this.duration / SECOND / Math.max(2, (this.right - this.left) / 70);
    const step = TIME_STEPS.find((step) => step >= least) ?? TIME_UNITS.d * Math.ceil(least / TIME_UNITS.d);
    return ticks(0, this.duration, step * SECOND).flatMap((time) => [
      svg('line', { class: 'grid', x1: this.x(time), x2: this.x(time), y1: MARGINS.top, y2: this.bottom + 4 }),
      svg('text', { x: this.x(time), y: this.bottom + 17, 'text-anchor': 'middle' }, clock(time)),
    ]);
  }

  /**
   * One sign for all the marks of a kind that would overlap.
   * @param {Mark[]} marks
   */
  marks(marks) {
    const distinct = new Map(marks.map((mark) => [`${mark.kind} ${Math.round(this.x(mark.time) / 6)}`, mark]));
    return [...distinct.values()].flatMap(({ kind, time }) => {
      const x = this.x(time);
      const sign = svg(
        'text',
        { class: `mark ${kind}`, x, y: kind === 'fork' ? 22 : 11, 'text-anchor': 'middle' },
        MARK_SIGNS[kind],
      );
      return kind === 'oom' ? [sign, this.upright('kill', time)] : [sign];
    });
  }

  /**
   * @param {string} style
   * @param {number} time
   */
  upright(style, time) {
    return svg('line', { class: style, x1: this.x(time), x2: this.x(time), y1: MARGINS.top - 12, y2: this.bottom });
  }

  /**
   * Veils what lies outside a time range, and draws the cursor.
   * @param {Span | null} range
   * @param {number | null} cursor
   */
  highlight(range, cursor) {
    /** @type {(from: number, to: number) => SVGElement} */
    const veil = (from, to) =>
      svg('rect', { class: 'veil', x: this.x(from), width: this.x(to) - this.x(from), height: this.bottom });
    const veils = range ? [veil(0, range[0]), veil(range[1], this.duration)] : [];
    const edges = (range ?? []).map((time) => this.upright('edge', time));
    fill(this.overlay, [...veils, ...edges, cursor !== null && this.upright('cursor', cursor)]);
  }
}
