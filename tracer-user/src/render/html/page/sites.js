// The part of the page about code: the choice of metric, the search, and the table of sites.

/**
 * Sites that show the same line or stack, in whatever process.
 * @typedef {Figures & {members: Weighed[], heaviest: Weighed, weight: number}} SiteRow
 */

/** @type {(view: View) => void} */
function showSites(view) {
  const { page } = view;
  const flame = new FlameGraph(view);
  /** @type {SortedTable<SiteRow>} */
  const table = new SortedTable('Sites', { pageRows: 10, detail: (row) => siteDetail(view, row) });
  const [search, imports] = [field('search'), field('imports')];
  search.addEventListener('input', () => view.choose({ search: search.value }));
  imports.addEventListener('change', () => view.choose({ imports: imports.checked }));
  byId('imports-label').hidden = !page.sites.rows.some(({ importing }) => importing);
  document.addEventListener('keydown', (event) => {
    if (event.key !== '/' || event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    search.focus();
  });

  const hasDevices = page.summary.devices.length > 0;
  view.watch(['metric'], () => {
    table.order = null;
    const offered = Object.entries(METRICS).filter(([, { family }]) => family !== 'device' || hasDevices);
    const buttons = offered.map(([metric, { title, meaning }]) => {
      const attributes = { title: meaning, 'aria-pressed': metric === view.chosen.metric, 'data-key': metric };
      return button(() => view.choose({ metric }), attributes, title);
    });
    fill(byId('metrics'), buttons);
  });

  const draw = () => {
    const { chosen } = view;
    [search.value, imports.checked] = [chosen.search, chosen.imports];
    const [all, matching] = [weighSites(view), searchStacks(page, chosen.search)];
    const isApart = (/** @type {Weighed} */ { site }) => site.importing && !chosen.imports;
    const [weighed, apart] = [all.filter((it) => !isApart(it)), all.filter(isApart)];
    const found = matching ? weighed.filter(({ site }) => matching.nodes[site.stack.node]) : weighed;
    const total = totalWeight(weighed);
    describeSites(view, apart);
    const whyEmpty = totalWeight(apart) > 0 ? "Only Python's imports have any." : METRICS[chosen.metric].none;
    flame.show(weighed, matching?.frames ?? null, whyEmpty);
    fill(byId('matches'), [matching && `Matches: ${weightText(view, found)}, ${percent(totalWeight(found), total)}`]);
    const rows = groupSites(found, field('grouping').value === 'line');
    const none = html('p', { class: 'empty' }, weighed.length > 0 ? 'No stack matches the search.' : 'There are none.');
    fill(byId('sites'), [rows.length > 0 ? table.show(siteColumns(view, total), rows) : none]);
  };
  byId('grouping').addEventListener('change', draw);
  view.watch(['process', 'recording', 'range', 'metric', 'search', 'imports'], draw);
}

/**
 * Says what the weights mean, which times they really cover, and what is set apart.
 * @type {(view: View, apart: Weighed[]) => void}
 */
function describeSites(view, apart) {
  const { range, metric } = view.chosen;
  const [{ meaning, inRange, figure }, moments] = [METRICS[metric], coveredMoments(view)];
  const times = view.page.sites.moments;
  const covered = spanText(moments ? [times[moments[0]], times[moments[1]]] : [0, view.page.summary.duration]);
  const why = figure === 'peak' ? 'Peaks are known only for the whole trace' : 'Sites are kept only at some moments';
  const differs = range !== null && covered !== spanText(range);
  fill(byId('sites-scope'), [view.subject, range && `, ${covered}`]);
  fill(byId('sites-note'), [
    (moments && inRange) || meaning,
    totalWeight(apart) > 0 && ` Python's imports, with ${weightText(view, apart)}, are left out.`,
    differs && html('b', {}, ` ${why}, so this covers ${covered}.`),
  ]);
}

/**
 * Heaviest first.
 * @type {(weighed: Weighed[], byLine: boolean) => SiteRow[]}
 */
function groupSites(weighed, byLine) {
  /** @type {Map<string, SiteRow>} */
  const rows = new Map();
  for (const member of weighed) {
    const { site, figures, weight } = member;
    const key = byLine ? `${site.stack.lead} ${site.importing}` : `${site.stack.node} ${site.source} ${site.importing}`;
    const row = rows.get(key) ?? {
      members: [],
      heaviest: member,
      weight: 0,
      exact: true,
      count: 0,
      allocated: 0,
      blocks: 0,
      live: 0,
      peak: 0,
    };
    rows.set(key, row);
    row.members.push(member);
    row.weight += weight;
    row.exact &&= figures.exact;
    if (weight > row.heaviest.weight) row.heaviest = member;
    for (const name of /** @type {const} */ (['count', 'allocated', 'blocks', 'live', 'peak']))
      row[name] += figures[name];
  }
  return [...rows.values()].sort((one, other) => other.weight - one.weight);
}

/** @type {(view: View, total: number) => (Column<SiteRow> | false)[]} */
function siteColumns(view, total) {
  const { page, chosen } = view;
  const [{ family, title }, whole] = [METRICS[chosen.metric], coveredMoments(view) === null];
  const hasBlocks = family === 'allocation' || family === 'device';
  /** @type {(title: string, hint: string, figure: Exclude<keyof Figures, 'exact'>, write?: typeof bytes) => Column<SiteRow>} */
  const column = (title, hint, figure, write) =>
    figureColumn(
      title,
      hint,
      (row) => (isUncounted(figure, row.members) ? null : row[figure]),
      (row) => row.exact,
      write,
    );
  /** @type {(row: SiteRow) => HTMLElement} */
  const place = ({ members, heaviest: { site } }) => {
    const label = leadLabel(page, site.stack);
    const sources = [...new Set(members.map(({ site }) => site.source))].join(', ');
    const tags = [sources !== 'malloc' && hasBlocks && sources, site.importing && 'import'];
    return html(
      'span',
      { title: label },
      html('code', {}, label),
      ...tags.map((tag) => tag && html('span', { class: 'tag' }, tag)),
    );
  };
  /** @type {(row: SiteRow) => number} */
  const processes = ({ members }) => new Set(members.map(({ site }) => site.process)).size;
  const figures =
    hasBlocks
      ? [
          column(whole ? 'Live' : 'Live rise', 'Bytes not freed', 'live'),
          column(whole ? 'Blocks' : 'Blocks rise', 'Blocks not freed', 'blocks', count),
          whole && column('At the peak', 'Live when its process held most', 'peak'),
          column('Allocated', 'Bytes, freed since or not', 'allocated'),
          column('Allocations', 'Their number', 'count', count),
        ]
      : [
          column(title, 'Bytes', 'allocated'),
          column(family === 'heap-growth' ? 'Steps' : 'Page faults', 'Their number', 'count', count),
        ];
  const everyProcessKnown = page.summary.unlisted === 0 && page.summary.processCount > 1 && chosen.process === null;
  return [
    { title: 'Place', text: true, value: (row) => leadLabel(page, row.heaviest.site.stack), cell: place },
    { title: 'Share', hint: title, value: (row) => row.weight, cell: (row) => shareBar(row.weight, total) },
    ...figures,
    everyProcessKnown && figureColumn('Processes', 'How many have this site', processes, () => true, count),
  ];
}

/** @type {(view: View, row: SiteRow) => HTMLElement} */
function siteDetail({ page }, { members, heaviest, exact }) {
  const sites = members.map(({ site }) => site);
  const stacks = new Set(sites.map(({ stack }) => stack.node)).size;
  const listed = [...new Set(sites.map(({ process }) => process))];
  const pids = listed.flatMap((process) => (process === null ? [] : page.processes[process].pid));
  const owners = [
    ...(pids.length > 0 ? [pidsText(pids)] : []),
    ...(listed.includes(null) ? ['unlisted processes'] : []),
  ];
  const { owners: named } = heaviest.site;
  const which = stacks > 1 ? `The heaviest of ${count(stacks)} stacks` : 'Its stack';
  const unknown = sum(sites.map(({ unknown }) => unknown));
  const { sizeBounds, lifetimeBounds } = page.summary;
  const lifetime = (/** @type {number} */ ns) => (ns < SECOND ? `${ns / 1e6} ms` : `${ns / SECOND} s`);
  const spreads = [
    talliesList(
      'Sizes',
      sites.map(({ sizes }) => sizes),
      sizeBounds.map((bound) => bytes(bound).replace(/\.0+ /, ' ')),
    ),
    talliesList(
      'Lifetimes of freed blocks',
      sites.map(({ lifetimes }) => lifetimes),
      lifetimeBounds.map(lifetime),
    ),
  ];
  return html(
    'div',
    {},
    html(
      'p',
      { class: 'quiet' },
      named ? `${which}, in ${named}` : `In ${owners.join(' and ')}. ${which}`,
      ', innermost call first:',
    ),
    stackList(page, heaviest.site.stack),
    unknown > 0 && html('p', {}, `Over the whole trace, ${marked(unknown, exact)} more is of unknown fate.`),
    html('div', { class: 'columns' }, ...spreads),
  );
}

/**
 * How some sites' blocks are spread over the ranges between bounds.
 * @type {(title: string, tallies: number[][], bounds: string[]) => HTMLElement | null}
 */
function talliesList(title, tallies, bounds) {
  const ranges = [
    ...bounds.map((bound, at) => (at ? `${bounds[at - 1]} to ${bound}` : `under ${bound}`)),
    `${bounds.at(-1)} or more`,
  ];
  const counts = ranges.map((_, range) => sum(tallies.map((tally) => tally[range])));
  const total = sum(counts);
  if (total === 0) return null;
  const cells = ranges.flatMap((range, at) =>
    counts[at] > 0 ? [html('span', {}, range), shareBar(counts[at], total)] : [],
  );
  const heading = html('h4', {}, title, html('span', { class: 'scope' }, 'of those seen, over the whole trace'));
  return html('div', {}, heading, html('div', { class: 'tallies' }, ...cells));
}
