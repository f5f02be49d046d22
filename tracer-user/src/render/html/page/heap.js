// The heap map: each arena along its addresses, the blocks that pin it, and what else an inspection found.

/** @type {(view: View) => void} */
function showHeap(view) {
  const picker = field('heap-time');
  /** @type {HeapMap[]} */
  let maps = [];
  const draw = () => {
    const map = maps[Number(picker.value)];
    const none = "No heap map was made by this time. It takes a survey of a running process that uses glibc's malloc.";
    fill(byId('heap'), map ? heapParts(view.page, map) : [html('p', { class: 'quiet' }, none)]);
  };
  picker.addEventListener('change', draw);
  const choose = () => {
    const process = view.process ?? mostWasteful(view);
    maps = process ? mapsDuring(process, view.span) : [];
    const others = view.process === null && view.page.processes.length > 1;
    fill(byId('heap-scope'), [
      process && `pid ${process.pid}`,
      process && others && ', which has most free heap in memory',
    ]);
    fill(
      picker,
      maps.map(({ time }, index) => html('option', { value: index }, clock(time))),
    );
    picker.value = String(process ? lastAtWork(process, maps) : -1);
    byId('heap-controls').hidden = maps.length === 0;
    draw();
  };
  picker.addEventListener('evidence', choose);
  view.watch(['process', 'range'], choose);
}

/**
 * The index of the last of some maps from before the process began to exit, or else of the first.
 * @type {(process: Process, maps: HeapMap[]) => number}
 */
function lastAtWork(process, maps) {
  return Math.max(indexAt(maps, process.lastAtWork ?? Infinity), 0);
}

/**
 * Those made in a time range, or else the last before it.
 * @type {(process: Process, span: Span) => HeapMap[]}
 */
function mapsDuring({ maps, ended }, [from, to]) {
  const until = (ended ?? Infinity) < from ? [] : maps.filter(({ time }) => time <= to);
  const inside = until.filter(({ time }) => time >= from);
  return inside.length > 0 ? inside : until.slice(-1);
}

/** @type {(view: View) => Process | null} */
function mostWasteful({ page, span }) {
  const mapped = page.processes.flatMap((process) => {
    const maps = mapsDuring(process, span);
    const last = maps[lastAtWork(process, maps)];
    return last ? [{ process, free: sum(last.arenas.map(({ residentFree }) => residentFree)) }] : [];
  });
  return mapped.sort((one, other) => other.free - one.free)[0]?.process ?? null;
}

/** @type {(page: Page, map: HeapMap) => Child[]} */
function heapParts(page, map) {
  const [drawn, rest] = [map.arenas.filter(({ cells }) => cells), map.arenas.filter(({ cells }) => !cells)];
  const widest = Math.max(1, ...drawn.map((arena) => arena.bytes));
  /** @type {<Row>(title: string, note: string, rows: Row[], columns: Column<Row>[], stackOf?: (row: Row) => Stack | null) => Child} */
  const listing = (title, note, rows, columns, stackOf) => {
    /** @type {(row: (typeof rows)[number]) => Child} */
    const detail = (row) => {
      const stack = stackOf?.(row);
      return stack ? stackList(page, stack) : 'No stack was seen for it.';
    };
    const table = new SortedTable(title, { pageRows: 5, detail: stackOf && detail });
    return (
      rows.length > 0 &&
      html('div', {}, html('h3', {}, title), html('p', { class: 'quiet' }, note), table.show(columns, rows))
    );
  };
  /** @type {<Row>(title: string, value: (row: Row) => string) => Column<Row>} */
  const words = (title, value) => ({
    title,
    text: true,
    value,
    cell: (row) => html('code', { title: value(row) }, value(row)),
  });
  /**
   * Past a number of pins a sample is kept, and a hole is split evenly among its pins.
   * @type {Column<Pins<unknown>>[]}
   */
  const pinColumns = [
    figureColumn(
      'Blocks',
      'How many pin a hole',
      (row) => row.blocks,
      () => false,
      count,
    ),
    figureColumn(
      'Size',
      'Of those blocks together',
      (row) => row.bytes,
      () => false,
    ),
    figureColumn(
      'Pinned',
      'The free memory under them',
      (row) => row.pinned,
      () => false,
    ),
  ];
  return [
    map.arenas.length === 0 && html('p', { class: 'quiet' }, 'Its heap could not be read at this time.'),
    ...drawn.map((arena) => arenaFigure(arena, widest)),
    rest.length > 0 && html('p', {}, html('b', {}, `${counted(rest.length, 'more arena')}: `), arenaText(rest)),
    html(
      'div',
      { class: 'columns' },
      listing(
        'Pinning blocks, by line',
        'Those whose allocation was seen.',
        pinsByLine(map),
        [words('Place', (row) => leadLabel(page, row.of)), ...pinColumns],
        (row) => row.of,
      ),
      listing('Pinning blocks, by size', "All of them, with malloc's overhead.", map.pinsBySize, [
        words('Block size', (row) => row.of),
        ...pinColumns,
      ]),
    ),
    listing(
      "Copies of other processes' data",
      'Large private blocks whose sampled content an older process holds too.',
      map.copies,
      [
        words('Place', ({ stack }) => (stack ? leadLabel(page, stack) : 'not seen')),
        figureColumn(
          'Original in pid',
          'The oldest process that holds it',
          (row) => row.originalPid,
          () => true,
          String,
        ),
        figureColumn(
          'Blocks',
          'Their number',
          (row) => row.blocks,
          () => true,
          count,
        ),
        figureColumn(
          'In memory',
          'What sharing would save',
          (row) => row.bytes,
          () => false,
        ),
      ],
      ({ stack }) => stack,
    ),
    listing(
      'Shared memory and data files',
      'Mapped outside the heap; * stands for the parts of names that differ.',
      map.mapped,
      [
        words('Name', (row) => row.name),
        {
          title: 'Kind',
          value: (row) => Number(row.sharedMemory),
          cell: (row) => (row.sharedMemory ? 'shared memory' : 'file'),
        },
        figureColumn(
          'Mappings',
          'Their number',
          (row) => row.count,
          () => true,
          count,
        ),
        figureColumn('Size', 'Address space', (row) => row.bytes),
        figureColumn('In memory', 'The resident part', (row) => row.resident),
      ],
      ({ stack }) => stack,
    ),
  ];
}

/**
 * The stack that pins most stands for its line.
 * @type {(map: HeapMap) => Pins<Stack>[]}
 */
function pinsByLine({ pinsByStack }) {
  /** @type {Map<number, Pins<Stack>>} */
  const lines = new Map();
  for (const pins of pinsByStack) {
    const line = lines.get(pins.of.lead) ?? { of: pins.of, blocks: 0, bytes: 0, pinned: 0 };
    for (const name of /** @type {const} */ (['blocks', 'bytes', 'pinned'])) line[name] += pins[name];
    lines.set(pins.of.lead, line);
  }
  return [...lines.values()].sort((one, other) => other.pinned - one.pinned);
}

/** @type {(arenas: Arena[]) => string} */
function arenaText(arenas) {
  const [size, inUse, free, pinned] = /** @type {const} */ (['bytes', 'inUse', 'residentFree', 'pinned']).map((name) =>
    sum(arenas.map((arena) => arena[name])),
  );
  const pinning = pinned > 0 ? ` (${bytes(pinned)} of it pinned)` : '';
  const returned = bytes(Math.max(0, size - inUse - free));
  return `${bytes(size)}: ${bytes(inUse)} in use, ${bytes(free)} free in memory${pinning}, ${returned} given back or never touched`;
}

/**
 * Each column is a time range of addresses, filled by its shares. Its pins hang under it.
 * @type {(arena: Arena, widest: number) => HTMLElement}
 */
function arenaFigure(arena, widest) {
  const cells = fromBase64(arena.cells);
  const [width, full, lane] = [cells.length / 3, 255, 60];
  let [inUse, resident, pins] = ['', '', ''];
  for (let x = 0; x < width; x++) {
    const [used, free, pinning] = cells.subarray(3 * x, 3 * x + 3);
    inUse += `M${x} ${full}h1v${-used}h-1z`;
    resident += `M${x} ${full}h1v${-Math.min(used + free, full)}h-1z`;
    if (pinning > 0) pins += `M${x + 0.2} ${full + 12}h0.6v${lane - 12}h-0.6z`;
  }
  const [name, text] = [arena.main ? 'Main heap' : 'Thread arena', arenaText([arena])];
  const drawing = svg(
    'svg',
    {
      viewBox: `0 0 ${width} ${full + lane}`,
      preserveAspectRatio: 'none',
      role: 'img',
      'aria-label': `${name}, ${text}`,
    },
    svg('rect', { class: 'area returned', width, height: full }),
    svg('path', { class: 'area resident-free', d: resident }),
    svg('path', { class: 'area in-use', d: inUse }),
    svg('path', { class: 'area pin', d: pins }),
  );
  // To scale, down to what can still be read.
  drawing.style.width = `${Math.max((100 * arena.bytes) / widest, 15)}%`;
  const direction =
    arena.main && html('span', { class: 'quiet' }, '. Low addresses are on the left, the top on the right.');
  return html(
    'div',
    { class: arena.main ? 'arena' : 'arena thread' },
    html('p', {}, html('b', {}, `${name}, `), text, direction),
    drawing,
  );
}
