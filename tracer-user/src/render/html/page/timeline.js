// The timeline: its legend, which also reads out the figures under the cursor, and choosing a time range.

/** A press that moves fewer pixels is a click. */
const LEAST_DRAG = 4;

class Timeline {
  /** @param {View} view */
  constructor(view) {
    this.view = view;
    this.host = byId('chart');
    /** @type {Set<string>} */
    this.hidden = new Set();
    /** @type {number | null} */
    this.cursor = null;
    /** @type {number | null} where the time range that is being chosen began */
    this.anchor = null;
    this.dragging = false;
    // With many forked workers the sum of RSS would squash all else against the floor.
    const most = (/** @type {Series['value']} */ value) =>
      Math.max(...view.page.tree.map((point) => value(point) ?? 0));
    if (most(pssOf) > 0 && most(({ rss }) => rss) > 3 * most(pssOf)) this.hidden.add('RSS, summed');

    this.chart = this.draw();
    view.watch(['process'], () => this.redraw());
    view.watch(['range'], () => this.readOut());
    new ResizeObserver(() => keepingFocus(() => this.redraw())).observe(this.host);
    this.listen();
  }

  get points() {
    return this.view.process?.timeline ?? this.view.page.tree;
  }

  get marks() {
    const chosen = this.view.chosen.process;
    return this.view.page.marks.shown.filter((mark) => chosen === null || [mark.process, mark.parent].includes(chosen));
  }

  /**
   * Those that were ever measured.
   * @returns {Series[]}
   */
  get series() {
    const { kinds, processCount } = this.view.page.summary;
    const summed = this.view.process === null && processCount > 1;
    /** @type {Series[]} */
    const layers = kinds.map((name, kind) => {
      return { name, style: `kind-${kind}`, stacked: true, value: (it) => it.kinds[kind], exact: (it) => it.pssExact };
    });
    /** @type {Series['value']} */
    const rise = (it) => ((presentPss(it) ?? 0) > (pssOf(it) ?? 0) ? (presentPss(it) ?? 0) - (pssOf(it) ?? 0) : null);
    layers.push({ name: 'since the survey', style: 'unsurveyed', stacked: true, value: rise, exact: () => false });
    /** @type {Omit<Series, 'stacked'>[]} */
    const lines = [
      { name: summed ? 'RSS, summed' : 'RSS', style: 'rss', value: (it) => it.rss, exact: () => true },
      { name: 'live, since tracing', style: 'live', value: (it) => it.live, exact: (it) => it.callsExact },
      { name: 'heap top, moved', style: 'heap-top', value: (it) => it.heapTop, exact: (it) => it.heapTopExact },
    ];
    const all = [...layers, ...lines.map((line) => ({ ...line, stacked: false }))];
    return all.filter(({ value }) => this.points.some((point) => value(point) !== null));
  }

  draw() {
    const shown = this.series.filter(({ name }) => !this.hidden.has(name));
    return new Chart(this.host, this.view.page.summary.duration, this.points, shown, this.marks);
  }

  redraw() {
    fill(byId('timeline-scope'), [this.view.subject]);
    this.chart = this.draw();
    this.readOut();
  }

  /** The reading under the cursor, or else the last of the time range; if all had exited by then, the largest. */
  reading() {
    const { points, cursor, view } = this;
    if (cursor !== null)
      return cursor > (view.process?.ended ?? Infinity) ? undefined : points[indexAt(points, cursor)];
    const [from, to] = view.span;
    const inside = points.slice(Math.max(indexAt(points, from), 0), indexAt(points, to) + 1);
    const over = view.process ? (view.process.ended ?? Infinity) <= to : inside.at(-1)?.processes === 0;
    if (!over) return inside.at(-1);
    const larger = (/** @type {Point} */ one, /** @type {Point} */ other) =>
      (pssOf(one) ?? 0) - (pssOf(other) ?? 0) || (one.rss ?? 0) - (other.rss ?? 0);
    return inside.sort(larger).at(-1);
  }

  readOut() {
    const { view, cursor, anchor, series } = this;
    const dragged = this.dragging && anchor !== null && cursor !== null;
    const point = this.reading();
    this.chart.highlight(dragged ? view.rangeOf(anchor, cursor) : view.chosen.range, cursor ?? point?.time ?? null);

    /** @type {(series: Series) => HTMLElement} */
    const entry = ({ name, style, stacked, value, exact }) => {
      const toggle = () => {
        if (!this.hidden.delete(name)) this.hidden.add(name);
        keepingFocus(() => this.redraw());
      };
      const attributes = {
        class: 'plain',
        title: 'Show or hide',
        'aria-pressed': !this.hidden.has(name),
        'data-key': name,
      };
      const key = html('span', { class: `key ${style}${stacked ? '' : ' line'}` }, name);
      return button(toggle, attributes, key, html('span', {}, point ? marked(value(point), exact(point)) : UNMEASURED));
    };
    const layers = series.filter(({ stacked }) => stacked).reverse();
    const total = point ? marked(presentPss(point), point.pssExact && presentPss(point) === pssOf(point)) : UNMEASURED;
    const signs = [`${MARK_SIGNS.fork} fork`, `${MARK_SIGNS.exit} exit`, `${MARK_SIGNS.oom} OOM kill`];
    fill(byId('legend'), [
      html('h3', {}, `At ${clock(point?.time ?? cursor ?? view.span[1])}`),
      ...layers.map(entry),
      layers.length > 0 && html('p', { class: 'total' }, html('span', {}, 'total (PSS)'), html('span', {}, total)),
      ...series.filter(({ stacked }) => !stacked).map(entry),
      this.marks.length > 0 && html('p', { class: 'marks' }, ...signs.map((sign) => html('span', {}, sign))),
    ]);
    fill(byId('moment'), [this.remarks(point).join(' ')]);
  }

  /**
   * What the figures of a reading rest on, and what happened near the cursor.
   * @param {Point | undefined} point
   */
  remarks(point) {
    const { cursor, chart } = this;
    const near = this.marks.filter(({ time }) => cursor !== null && Math.abs(chart.x(time) - chart.x(cursor)) < 7);
    near.sort((one, other) => Number(other.kind === 'oom') - Number(one.kind === 'oom'));
    const remarks = near.slice(0, 3).map(({ time, text }) => `At ${clock(time)}, ${text}.`);
    if (near.length > 3) remarks.push(`${near.length - 3} more started or ended here.`);
    if (!point || point.processes === 0) return ['Nothing was read at this time.', ...remarks];

    const { time, processes, surveyed, surveyedAt, swap } = point;
    const age = clock(Math.max(0, time - (surveyedAt ?? time)));
    const survey =
      surveyed === 0
        ? `At ${clock(time)} no survey had split the memory into its kinds yet.`
        : processes === 1
          ? `At ${clock(time)} the coloured parts come from a survey ${age} old.`
          : `At ${clock(time)} the coloured parts cover ${surveyed} of ${processes} running processes, from surveys up to ${age} old.`;
    return [survey, ...(swap ? [`${bytes(swap)} more is in swap.`] : []), ...remarks];
  }

  listen() {
    const { host, view } = this;
    const timeOf = (/** @type {PointerEvent} */ event) =>
      this.chart.time(event.clientX - host.getBoundingClientRect().left);
    const rest = () => {
      [this.cursor, this.anchor, this.dragging] = [null, null, false];
      keepingFocus(() => this.readOut());
    };
    host.addEventListener('pointerdown', (event) => {
      if (event.button !== 0) return;
      host.setPointerCapture(event.pointerId);
      [this.anchor, this.dragging] = [timeOf(event), true];
    });
    host.addEventListener('pointermove', (event) => {
      this.cursor = timeOf(event);
      keepingFocus(() => this.readOut());
    });
    host.addEventListener('pointerup', (event) => {
      const [start, end] = [this.dragging ? this.anchor : null, timeOf(event)];
      [this.cursor, this.anchor, this.dragging] = [end, null, false];
      if (start === null) return;
      const moved = Math.abs(this.chart.x(start) - this.chart.x(end)) >= LEAST_DRAG;
      view.choose({ range: moved ? view.rangeOf(start, end) : null });
      this.readOut();
    });
    host.addEventListener('pointerleave', rest);
    host.addEventListener('pointercancel', rest);
    host.addEventListener('keydown', (event) => this.press(event));
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { view } = this;
    const { duration } = view.page.summary;
    const [from, step] = [this.cursor ?? view.span[1], duration / 50];
    const targets = new Map([
      ['ArrowLeft', from - step],
      ['ArrowRight', from + step],
      ['Home', 0],
      ['End', duration],
    ]);
    const target = event.altKey || event.metaKey ? undefined : targets.get(event.key);
    if (event.key === 'Escape') {
      [this.anchor, this.dragging] = [null, false];
      view.choose({ range: null });
    } else if (target !== undefined) {
      event.preventDefault();
      this.cursor = Math.min(Math.max(target, 0), duration);
      this.anchor = event.shiftKey ? (this.anchor ?? from) : null;
      if (this.anchor !== null) view.choose({ range: view.rangeOf(this.anchor, this.cursor) });
    }
    this.readOut();
  }
}
