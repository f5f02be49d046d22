// The table of processes, over the whole trace or a time range.

/**
 * @typedef {object} ProcessRow
 * @property {Process} process
 * @property {number} index
 * @property {Point | undefined} start its reading when the time range began, if it is older than that
 * @property {Point[]} points from `start` to the end of the time range
 * @property {Point | undefined} end its last before it began to exit
 * @property {Point | undefined} present its reading at the moment that all sizes are of, if it ran then
 */

/** @type {(view: View) => void} */
function showProcesses(view) {
  const { processes, summary } = view.page;
  /** @type {SortedTable<ProcessRow>} */
  const table = new SortedTable('Processes', {
    pageRows: 20,
    pick: ({ index }) => view.choose({ process: index === view.chosen.process ? null : index }),
    isPicked: ({ index }) => index === view.chosen.process,
  });
  view.watch(['range'], () => {
    const { range } = view.chosen;
    const [from, to] = view.span;
    const moment = range ? to : summary.moment;
    const rows = processes.flatMap((process, index) => {
      if (range && (process.started > to || (process.ended ?? Infinity) < from)) return [];
      const first = from > 0 ? indexAt(process.timeline, from) : -1;
      const points = process.timeline.slice(Math.max(first, 0), range ? indexAt(process.timeline, to) + 1 : undefined);
      const atWork = Math.min(process.lastAtWork ?? Infinity, range ? to : Infinity);
      const [end, present] = [atWork, Math.min(atWork, moment)].map((time) => points[indexAt(points, time)]);
      const ran = process.started <= moment && (process.ended ?? Infinity) >= moment;
      return [{ process, index, start: process.timeline[first], points, end, present: ran ? present : undefined }];
    });
    fill(byId('processes'), [table.show(processColumns(view, rows, table), rows)]);
    fill(byId('processes-scope'), [range && spanText(range)]);
    fill(byId('processes-note'), [
      `PSS, RSS and the free heap are those at ${clock(moment)}. The other figures end before a process begins to exit.`,
      summary.processCount > 1 && ' Click a process to narrow the page to it.',
      summary.unlisted > 0 &&
        ` ${counted(summary.unlisted, 'smaller process')} count in the totals but are not listed.`,
    ]);
  });
  view.watch(['process'], () => table.draw());
}

/** @type {(view: View, rows: ProcessRow[], table: SortedTable<ProcessRow>) => (Column<ProcessRow> | false)[]} */
function processColumns(view, rows, table) {
  const whole = view.chosen.range === null;
  /** @typedef {(point: Point) => number | null} Reading */
  /** @type {(read: Reading) => (row: ProcessRow) => number | null} */
  const last =
    (read) =>
    ({ present }) =>
      present ? read(present) : null;
  /**
   * Of a figure that counts from 0.
   * @type {(read: Reading) => (row: ProcessRow) => number | null}
   */
  const rise =
    (read) =>
    ({ start, end }) => {
      const [value, before] = [end ? read(end) : null, start ? read(start) : 0];
      // A process without call figures had counted none by then. One with only a range had some.
      return value === null || (before === null && start?.live !== null) ? null : value - (before ?? 0);
    };
  /**
   * Between its first and last survey.
   * @type {(row: ProcessRow) => number | null}
   */
  const pssChange = ({ points, end: final }) => {
    const first = points.find((point) => point.surveyed > 0);
    return first && final && first.surveyedAt !== final.surveyedAt ? (pssOf(final) ?? 0) - (pssOf(first) ?? 0) : null;
  };
  /** @type {(row: ProcessRow) => boolean} */
  const pssExact = ({ end }) => end?.pssExact ?? true;
  /** @type {(row: ProcessRow) => boolean} */
  const callsExact = ({ end }) => end?.callsExact ?? true;
  const probed = rows.some(({ process }) => process.peak !== null);

  /** @type {(row: ProcessRow) => number | null} */
  const topRss = ({ points }) =>
    points.some(({ rss }) => rss !== null) ? Math.max(...points.map(({ rss }) => rss ?? 0)) : null;
  const highest = Math.max(1, ...rows.map((row) => topRss(row) ?? 0));
  const live = rise((it) => it.live);
  return [
    { title: 'PID', value: ({ process }) => process.pid, cell: ({ process }) => String(process.pid) },
    {
      title: 'Command',
      text: true,
      value: ({ process }) => process.command,
      cell: ({ process }) => commandCell(process, table.order === null && whole, view.span[1]),
    },
    {
      title: 'RSS and PSS',
      hint: 'The line is RSS and the area PSS, on one scale for all',
      cell: (row) => sparkline(row, view.span, highest),
    },
    figureColumn('PSS', 'Its own pages, and its part of shared ones', last(presentPss), ({ present }) => !present || (present.pssExact && presentPss(present) === pssOf(present))),
    figureColumn(
      'PSS change',
      'From its first survey to its last',
      pssChange,
      ({ points }) => points.every((it) => it.pssExact),
      signedBytes,
    ),
    whole &&
      rows.some(({ process }) => process.growth !== null) &&
      figureColumn(
        'Growth',
        'Steady growth, if it has any',
        ({ process }) => process.growth,
        () => false,
        perMinute,
      ),
    figureColumn(
      'RSS',
      'All its pages in memory',
      last((it) => it.rss),
    ),
    figureColumn('Max RSS', 'The highest reading', topRss),
    figureColumn(
      'Heap free',
      'Free inside the heap but still in memory, by PSS',
      last((it) => it.kinds[1]),
      pssExact,
    ),
    probed &&
      figureColumn(
        whole ? 'Live' : 'Live change',
        'From malloc while traced, and not freed',
        live,
        callsExact,
        whole ? bytes : signedBytes,
      ),
    probed && whole && figureColumn('Peak', 'The most that was live', ({ process }) => process.peak, callsExact),
    probed &&
      figureColumn(
        'Allocations',
        'Calls of malloc and its kin',
        rise((it) => it.allocations),
        callsExact,
        (calls) => count(Math.max(calls, 0)),
      ),
  ];
}

/** @type {(process: Process, indented: boolean, until: number) => HTMLElement} */
function commandCell({ command, rank, allocators, heaps, depth, exit, ended, oomKilled, coverage }, indented, until) {
  const twig = indented && depth > 0 && `${'\u2003'.repeat(Math.min(depth, 8) - 1)}└ `;
  const allocator = allocators !== null && html('span', { class: 'tag', title: heaps.join('\n') }, allocators);
  const fate = ended !== null && ended <= until && html('span', { class: oomKilled ? 'bad' : 'quiet' }, `[${exit}] `);
  return html(
    'span',
    { title: `${command}\nIts calls were probed ${percent(coverage, 1)} of the time.` },
    twig,
    fate,
    rank && html('b', {}, `${rank} `),
    briefCommand(command),
    allocator,
  );
}

/** @type {(row: ProcessRow, span: Span, highest: number) => SVGElement} */
function sparkline({ points }, [from, to], highest) {
  const [width, height] = [120, 22];
  /** @type {Scale} */
  const x = (time) => (Math.max(time - from, 0) / Math.max(to - from, 1)) * width;
  /** @type {Scale} */
  const y = (size) => height - (size / highest) * (height - 1);
  return svg(
    'svg',
    { class: 'spark', 'aria-hidden': true },
    svg('path', { class: 'area kind-0', d: pathOf(points, presentPss, x, y, true) }),
    svg('path', { class: 'line rss', d: pathOf(points, ({ rss }) => rss, x, y, false) }),
  );
}
