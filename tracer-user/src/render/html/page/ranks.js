// The tables of ranks and of hosts.

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => string | null} words
 * @param {(row: Row) => number | string | null} value what it sorts by
 * @returns {Column<Row>}
 */
function wordsColumn(title, words, value = words) {
  return { title, value, cell: (row) => words(row) ?? UNMEASURED };
}

/** @type {(view: View) => void} */
function showRanks(view) {
  const { ranks, summary } = view.page;
  const { rows } = ranks;
  fill(byId('differences'), listItems(ranks.sentences));
  byId('differences').classList.toggle('bad', ranks.differ);
  byId('ranks-part').hidden = byId('ranks-link').hidden = rows.length < 2;
  if (rows.length < 2) return;

  fill(byId('ranks-title'), [ranks.isByRank ? 'Ranks' : 'Recordings']);
  fill(byId('ranks-link'), [ranks.isByRank ? 'Ranks' : 'Recordings']);
  const canPick = rows.some(({ process }) => process !== null);
  /** @type {(row: Rank) => boolean} */
  const isPicked = ({ process }) => process !== null && process === view.chosen.process;
  /** @type {(row: Rank) => void} */
  const pick = (row) => view.choose({ process: isPicked(row) ? null : row.process });
  /** @type {SortedTable<Rank>} */
  const table = new SortedTable('Ranks', canPick ? { pageRows: 10, pick, isPicked } : { pageRows: 10 });
  const highest = Math.max(1, ...rows.map(({ size }) => size ?? 0));
  const estimated = () => false;
  /** @type {(Column<Rank> | false)[]} */
  const columns = [
    rows.some(({ name }) => name !== null) &&
      wordsColumn(
        'Rank',
        (/** @type {Rank} */ { name }) => name,
        ({ number }) => number,
      ),
    rows.some(({ host }) => host !== null) && wordsColumn(ranks.isByRank ? 'Host' : 'Recording', (/** @type {Rank} */ { host }) => host),
    { title: 'PID', hint: 'Of its oldest process', value: ({ pid }) => pid, cell: ({ pid }) => String(pid) },
    {
      title: rows.length === 2 ? 'Against the other' : 'Differs',
      text: true,
      value: ({ oddity }) => oddity || null,
      cell: ({ oddity, differs }) => html('span', { class: differs ? 'bad' : 'quiet' }, oddity),
    },
    { title: 'PSS', hint: 'Over time, on one scale for all', cell: (row) => rankLine(row, summary.duration, highest) },
    figureColumn('Most PSS', 'Of all its processes together', ({ size }) => size, estimated),
    figureColumn('Growth', 'Steady growth, if it has any', ({ growth }) => growth, estimated, perMinute),
    { title: 'Processes', value: ({ processes }) => processes, cell: ({ processes }) => count(processes) },
  ];
  fill(byId('ranks'), [table.show(columns, rows)]);
  fill(byId('ranks-note'), [
    rows.length > 2 ? 'Those that differ come first, then those that grow fastest.' : 'Of two, neither is the usual one.',
    canPick && ' Click a rank to narrow the page to its oldest process.',
    ranks.omitted > 0 && ` ${count(ranks.omitted)} more were compared but are not listed.`,
  ]);
  view.watch(['process'], () => table.draw());
}

/** @type {(rank: Rank, duration: number, highest: number) => SVGElement} */
function rankLine({ timeline, differs }, duration, highest) {
  const points = timeline.map(
    ([time, size]) => `${((time / Math.max(duration, 1)) * 120).toFixed(1)} ${(21 - (size / highest) * 20).toFixed(1)}`,
  );
  const style = differs ? 'line pin' : 'line rss';
  const line = points.length > 0 && svg('path', { class: style, d: `M${points.join('L')}` });
  return svg('svg', { class: 'spark', 'aria-hidden': true }, line);
}

/** @type {(page: Page) => void} */
function showHosts({ hosts }) {
  /** @type {SortedTable<Host>} */
  const table = new SortedTable('Hosts', { pageRows: 10 });
  const [estimated, exact] = [() => false, () => true];
  /** @type {Column<Host>[]} */
  const columns = [
    { title: 'Host', text: true, value: ({ name }) => name, cell: ({ name }) => name },
    { title: 'Ranks', cell: ({ ranks }) => ranks ?? UNMEASURED },
    wordsColumn('Mode', ({ modes }) => modes),
    figureColumn('Start', 'After that of the earliest recording', ({ started }) => started, exact, clock),
    figureColumn('PSS', 'At the end, or at its largest if the job has exited', ({ pss }) => pss, estimated),
    figureColumn('Growth', 'Steady growth, if it has any', ({ growth }) => growth, estimated, perMinute),
    wordsColumn('Limit', ({ limit }) => limit),
    figureColumn('Left', 'The room under that limit', ({ room }) => room),
    figureColumn('Full in', 'At its own rate of growth', ({ timeLeft }) => timeLeft, estimated, clock),
  ];
  fill(byId('hosts'), [table.show(columns, hosts)]);
}
