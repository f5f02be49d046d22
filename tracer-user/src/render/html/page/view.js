// What the reader has chosen. Each part of the page draws itself again when a choice that it depends on changes.

/**
 * @typedef {object} Choices
 * @property {number | null} process null for all of them
 * @property {number | null} recording null for all of them
 * @property {Span | null} range null for the whole trace
 * @property {string} metric a key of METRICS
 * @property {string} search
 * @property {string} holder what is searched for among the holders
 * @property {boolean} imports whether what Python allocated while importing is shown
 */

class View {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    /** @type {Choices} */
    this.chosen = { process: null, recording: null, range: null, metric: firstMetric(page), search: '', holder: '', imports: false };
    // The history's entry outlasts a reload, and the file may have been written anew by then.
    this.edition = `${page.summary.traced} ${page.summary.duration}`;
    if (history.state?.edition === this.edition) this.chosen = history.state.chosen;
    addEventListener('beforeunload', () => this.remember());
    /** @type {{keys: (keyof Choices)[], draw: () => void}[]} */
    this.watchers = [];
  }

  /**
   * Draws now, and whenever one of these choices changes.
   * @param {(keyof Choices)[]} keys
   * @param {() => void} draw
   */
  watch(keys, draw) {
    this.watchers.push({ keys, draw });
    draw();
  }

  remember() {
    history.replaceState({ edition: this.edition, chosen: this.chosen }, '');
  }

  /** @param {Partial<Choices>} changes */
  choose(changes) {
    const before = this.chosen;
    this.chosen = { ...before, ...changes };
    const due = this.watchers.filter(({ keys }) => keys.some((key) => before[key] !== this.chosen[key]));
    keepingFocus(() => due.forEach(({ draw }) => draw()));
  }

  /**
   * Two times in any order as a time range; null if they leave nothing, or everything, of the trace.
   * @param {number} one
   * @param {number} other
   * @returns {Span | null}
   */
  rangeOf(one, other) {
    const { duration } = this.page.summary;
    const [from, to] = [Math.max(0, Math.min(one, other)), Math.min(duration, Math.max(one, other))];
    return from >= to || (from === 0 && to === duration) ? null : [from, to];
  }

  /** @returns {Span} */
  get span() {
    return this.chosen.range ?? [0, this.page.summary.duration];
  }

  /** Whether the page is of many recordings, and so has no processes or times to choose. */
  get isOfMany() {
    return this.page.hosts.length > 0;
  }

  get process() {
    return this.chosen.process === null ? null : this.page.processes[this.chosen.process];
  }

  /** Names the chosen processes. */
  get subject() {
    const { processes, summary } = this.page;
    const only = this.process ?? (summary.processCount === 1 ? processes[0] : null);
    if (this.chosen.recording !== null) return summary.recordings[this.chosen.recording];
    if (!only) return `all ${counted(summary.processCount, 'process')}`;
    return only.rank ? `pid ${only.pid} (${only.rank})` : `pid ${only.pid}`;
  }
}

/**
 * The index of the last item at or before a time; -1 if there is none.
 * @type {(items: {time: number}[], time: number) => number}
 */
function indexAt(items, time) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (items[middle].time <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** @type {(point: Point) => number | null} */
function pssOf(point) {
  return point.surveyed > 0 ? sum(point.kinds.map((size) => size ?? 0)) : null;
}

/**
 * A survey may be older than a rise or a fall of RSS.
 * @type {(point: Point) => number | null}
 */
function presentPss(point) {
  return point.surveyed > 0 ? (point.carried ?? pssOf(point)) : null;
}
