// What holds the memory: a tree of holders to fold and search, and the live objects by type.

/** @type {(view: View) => void} */
function showHolders(view) {
  const { answers, none } = view.page.holders;
  const [choice, search] = [field('holders-of'), field('holders-search')];
  byId('holders-controls').hidden = answers.length === 0;
  if (answers.length === 0) {
    fill(byId('holders'), [html('p', { class: 'quiet' }, ...withCode(none))]);
    return;
  }
  fill(
    choice,
    answers.map(({ heading }, index) => html('option', { value: index }, heading)),
  );
  byId('holders-of-label').hidden = answers.length === 1;
  /** @type {Map<HolderRow, boolean>} */
  const unfolded = new Map();
  const draw = () => {
    const [answer, words] = [answers[Number(choice.value)], view.chosen.holder.trim().toLowerCase()];
    const toggle = (/** @type {HolderRow} */ row, /** @type {boolean} */ open) => {
      unfolded.set(row, open);
      keepingFocus(draw);
    };
    fill(byId('holders'), [
      html('p', {}, answer.heading),
      html('ul', {}, ...listItems(answer.unreachable)),
      holderTree(answer, words, unfolded, toggle),
      html('h3', { class: 'controls' }, 'Live objects by type'),
      typeTable(answer, words),
    ]);
  };
  choice.addEventListener('change', draw);
  search.addEventListener('input', () => view.choose({ holder: search.value }));
  view.watch(['process'], () => {
    const index = answers.findIndex(({ processes }) => processes.some((it) => it === view.chosen.process));
    choice.value = String(Math.max(index, 0));
    draw();
  });
  view.watch(['holder'], () => {
    search.value = view.chosen.holder;
    unfolded.clear();
    draw();
  });
}

/**
 * A search shows what it finds, with the holders around and inside that.
 * @param {Answer} answer
 * @param {string} words
 * @param {Map<HolderRow, boolean>} unfolded
 * @param {(row: HolderRow, open: boolean) => void} toggle
 */
function holderTree({ holders, bytes: all }, words, unfolded, toggle) {
  /** @type {(row: HolderRow) => boolean} */
  const matches = ({ path, what, details }) => `${path} ${what} ${details}`.toLowerCase().includes(words);
  const lines = [];
  for (let index = 0; index < holders.length; index++) {
    const row = holders[index];
    const end = holders.findIndex(({ depth }, later) => later > index && depth <= row.depth);
    const inside = holders.slice(index + 1, end < 0 ? undefined : end);
    const open = unfolded.get(row) ?? (words !== '' || row.counted >= all / 10 || (row.growth ?? 0) > 0);
    const isFound = matches(row) || inside.some(matches);
    if (isFound) lines.push(holderLine(row, all, inside.length > 0 ? open : null, () => toggle(row, !open)));
    if (!isFound || !open) index += inside.length;
  }
  if (lines.length === 0) return html('p', { class: 'empty' }, 'No holder matches.');
  const titles = [
    html('th', { scope: 'col', class: 'text' }, 'Holder'),
    html('th', { scope: 'col', title: 'What would be freed with it' }, 'Retained'),
    html('th', { scope: 'col' }, 'Share'),
    html('th', { scope: 'col', title: 'What it holds together with others' }, 'Shared'),
    html('th', { scope: 'col' }, 'Growth'),
  ];
  const table = html('table', { 'aria-label': 'Holders' }, html('thead', {}, html('tr', {}, ...titles)));
  table.append(html('tbody', {}, ...lines));
  return html('div', { class: 'scroller holders' }, table);
}

/** @type {(row: HolderRow, all: number, open: boolean | null, toggle: () => void) => HTMLElement} */
function holderLine({ path, depth, what, details, bytes: size, shared, exact, growth }, all, open, toggle) {
  const name = [html('code', {}, path), ' ', html('span', { class: 'quiet' }, what)];
  const attributes = { class: 'plain', 'aria-expanded': open, 'data-key': `holder ${path}` };
  const head = open === null ? html('div', { class: 'leaf' }, ...name) : button(toggle, attributes, ...name);
  const cell = html('td', { class: 'text' }, head, html('div', { class: 'quiet leaf' }, ...withCode(details)));
  cell.style.paddingLeft = `${0.55 + 1.2 * Math.min(depth, 8)}rem`;
  return html(
    'tr',
    {},
    cell,
    html('td', {}, marked(size, exact)),
    html('td', {}, shareBar(size, all)),
    html('td', {}, shared > 0 && marked(shared, exact)),
    html('td', { class: 'bad' }, !!growth && marked(growth, false, perMinute)),
  );
}

/** @type {(answer: Answer, words: string) => HTMLElement} */
function typeTable({ types, exact }, words) {
  /** @type {SortedTable<TypeRow>} */
  const table = new SortedTable('Types', { pageRows: 10 });
  const [isExact, estimated] = [() => exact, () => false];
  /** @type {Column<TypeRow>[]} */
  const columns = [
    { title: 'Type', text: true, value: ({ name }) => name, cell: ({ name }) => name },
    figureColumn('Objects', 'That a root leads to', (row) => row.count, isExact, count),
    figureColumn('Size', 'With the native blocks that they own', (row) => row.bytes, isExact),
    figureColumn('Growth', 'Lasting growth, if it has any', ({ growth }) => growth || null, estimated, perMinute),
  ];
  return table.show(
    columns,
    types.filter(({ name }) => name.toLowerCase().includes(words)),
  );
}
