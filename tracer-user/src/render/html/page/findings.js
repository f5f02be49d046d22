// The head of the page, and the findings with their evidence.

/** @type {(page: Page) => void} */
function showSummary({ summary, sites, marks }) {
  document.title = `${summary.command} · alloctop`;
  for (const id of /** @type {const} */ (['command', 'traced', 'outlook'])) fill(byId(id), [summary[id]]);
  fill(byId('verdict'), withCode(summary.verdict));
  fill(byId('devices'), listItems(summary.devices));
  fill(byId('warnings'), listItems(summary.warnings));
  fill(byId('caveats'), listItems(summary.caveats));
  const limits = [
    sites.merged > 0 && `To keep the page quick, the ${count(sites.merged)} smallest sites are merged.`,
    marks.omitted > 0 && `The timeline leaves out ${count(marks.omitted)} marks of starts and exits.`,
  ];
  fill(byId('about'), listItems([...summary.about, ...limits.flatMap((limit) => limit || [])]));
}

/** @type {(view: View) => void} */
function showFindings(view) {
  const { findings } = view.page;
  const cards = findings.map((finding, index) => findingCard(view, finding, index));
  fill(byId('findings'), cards.length > 0 ? cards : [html('p', { class: 'quiet' }, 'There are none.')]);
  // They fade and do not go, since the timeline below must not move under the pointer.
  view.watch(['process', 'range'], () => {
    const [process, [from, to]] = [view.process, view.span];
    findings.forEach(({ pids, during }, index) => {
      const aside = (process !== null && !pids.includes(process.pid)) || during[1] < from || during[0] > to;
      cards[index].classList.toggle('aside', aside);
      cards[index].title = aside ? 'This concerns another process or time than the chosen one.' : '';
    });
  });
}

/** @type {(view: View, finding: Finding, index: number) => HTMLElement} */
function findingCard(view, finding, index) {
  const { page } = view;
  const { title, severity, summary, evidence, advice, doubt, stack, related } = finding;
  /** @type {(heading: string, ...content: Child[]) => HTMLElement} */
  const part = (heading, ...content) => html('div', {}, html('h4', {}, heading), ...content);
  // The table of ranks refers to findings by their numbers.
  const number = page.ranks.differ && `${index + 1}. `;
  const places = [
    ...(stack ? [stackDetails(page, stack)] : []),
    ...related.map(([role, stack]) => stackDetails(page, stack, role)),
  ];
  return html(
    'details',
    { class: `finding ${severity}`, open: severity === 'problem' ? '' : null },
    html('summary', {}, number, html('b', {}, severity === 'problem' ? `${title}. ` : `Note: ${title}. `), ...withCode(summary)),
    html(
      'div',
      { class: 'columns' },
      part(
        'Evidence',
        html('ul', {}, ...evidence.map((line) => html('li', {}, ...withCode(line)))),
        doubt && html('p', {}, html('b', {}, 'In doubt: '), doubt),
      ),
      advice.length > 0 &&
        part('What to try', html('ul', {}, ...advice.map((line) => html('li', {}, ...withCode(line))))),
    ),
    places.length > 0 && part('Where', ...places),
    evidenceLinks(view, finding),
  );
}

/** @type {(view: View, finding: Finding) => HTMLElement} */
function evidenceLinks(view, { who, pids, processes, during, grows, focus, holder, isInspected }) {
  const [first, only] = [processes[0] ?? null, pids.length === 1 ? (processes[0] ?? null) : null];
  /** @type {(label: string, part: string, field: string, choices: Partial<Choices>) => HTMLElement} */
  const link = (label, part, field, choices) => {
    const follow = () => {
      view.choose({ recording: null, search: '', holder: '', ...choices });
      byId(field).focus({ preventScroll: true });
      byId(field).dispatchEvent(new Event('evidence'));
      byId(part).scrollIntoView();
    };
    return button(follow, {}, label);
  };
  const [metric, stack] = focus ?? [];
  const sites = view.page.sites.rows.filter((site) => metric && site.stack.lead === stack?.lead && weighs(site, metric));
  const shown = stack && { metric, imports: sites.every((site) => site.importing), search: leadLabel(view.page, stack) };
  // A finding's growth is taken between the checkpoints at or before the ends of its time range.
  const { moments, checkpoints } = view.page.sites;
  const [from, to] = during.map((time) => moments.filter((_, index) => (checkpoints[index] ?? Infinity) <= time).at(-1) ?? 0);
  const range = grows && !view.isOfMany ? view.rangeOf(from, to) : null;
  return html(
    'div',
    { class: 'controls' },
    holder !== null && link('Show the holders', 'holders-part', 'holders-search', { process: first, holder }),
    !view.isOfMany &&
      link('Show in the timeline', 'timeline-part', 'chart', { process: only, range: view.rangeOf(...during) }),
    shown && link('Show in the flame graph', 'sites-part', 'flame', { ...shown, process: only, range }),
    !view.isOfMany &&
      isInspected &&
      link('Show in the heap map', 'heap-part', 'heap-time', { process: first, range: null }),
    html('span', { class: 'quiet' }, `${who}, ${spanText(during)}`),
  );
}
