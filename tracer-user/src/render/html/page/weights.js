// What each site weighs, for the chosen metric, process and time range.

/**
 * @typedef {object} Metric
 * @property {string} title
 * @property {Family} family
 * @property {'live' | 'peak' | 'allocated' | 'count'} figure
 * @property {string} meaning
 * @property {string} [inRange] its meaning there, if that differs
 * @property {string} none why nothing weighs anything
 */

/**
 * By the names that `--metric` has.
 * @type {Record<string, Metric>}
 */
const METRICS = {
  live: {
    title: 'Live bytes',
    family: 'allocation',
    figure: 'live',
    meaning: 'Allocated while traced, and not freed by the end. If the job freed much as it exited, see the peak.',
    inRange: 'By how much the live bytes of each site rose; one that shrank counts as 0.',
    none: 'No site holds more than it did at the start.',
  },
  peak: {
    title: 'At the peak',
    family: 'allocation',
    figure: 'peak',
    meaning: 'What each site held when its process held most.',
    none: 'No allocation with a stack was live at the peak.',
  },
  allocated: {
    title: 'Allocated bytes',
    family: 'allocation',
    figure: 'allocated',
    meaning: 'All that was allocated, freed since or not.',
    none: 'No allocation with a stack was seen.',
  },
  count: {
    title: 'Allocations',
    family: 'allocation',
    figure: 'count',
    meaning: 'The number of allocations, whatever their size.',
    none: 'No allocation with a stack was seen.',
  },
  'heap-growth': {
    title: 'Heap growth',
    family: 'heap-growth',
    figure: 'allocated',
    meaning: 'Calls for which malloc had to extend a heap, by how much it did. Shrinking is not taken off.',
    none: 'No heap was seen to grow.',
  },
  faults: {
    title: 'First touch',
    family: 'faults',
    figure: 'allocated',
    meaning: 'Pages that became resident when this code first touched them, given back since or not.',
    none: 'No first-touch page faults were recorded.',
  },
  cow: {
    title: 'Copy-on-write',
    family: 'cow',
    figure: 'allocated',
    meaning: 'Pages shared since a fork that were copied when this code wrote to them.',
    none: 'No copy-on-write faults were recorded.',
  },
  device: {
    title: 'On devices',
    family: 'device',
    figure: 'live',
    meaning: "Allocated on a GPU or another device while traced, and not freed by the end. It is no part of the host's memory.",
    inRange: 'By how much the bytes of each site on devices rose; one that shrank counts as 0.',
    none: 'No site holds more on a device than it did at the start.',
  },
  'device-peak': {
    title: 'On devices at the peak',
    family: 'device',
    figure: 'peak',
    meaning: 'What each site held on a device when its process had most there.',
    none: 'No block with a stack was live on a device at the peak.',
  },
};

/** @typedef {{site: Site, figures: Figures, weight: number}} Weighed */

/**
 * Over the whole trace.
 * @type {(site: Site, metric: string) => boolean}
 */
function weighs(site, metric) {
  return site.family === METRICS[metric].family && site[METRICS[metric].figure] > 0;
}

/**
 * The metric that shows the first problem, or else the first that shows anything.
 * @type {(page: Page) => string}
 */
function firstMetric({ findings, sites }) {
  const focus = findings.find(({ severity }) => severity === 'problem')?.focus;
  const wanted = [focus?.[0] ?? 'live', ...Object.keys(METRICS)];
  return wanted.find((metric) => sites.rows.some((site) => weighs(site, metric))) ?? 'live';
}

/**
 * The indices of the stored moments around the chosen time range. null means the whole trace, which is also all that
 * peaks are known for.
 * @type {(view: View) => Span | null}
 */
function coveredMoments({ page, chosen }) {
  if (chosen.range === null || METRICS[chosen.metric].figure === 'peak') return null;
  const [{ moments }, [from, to]] = [page.sites, chosen.range];
  // A time that reads like a moment's means that moment.
  const isAt = (/** @type {number} */ moment, /** @type {number} */ time) => clock(moment) === clock(time);
  const first = moments.slice(0, -1).filter((moment) => moment <= from || isAt(moment, from)).length - 1;
  const last = moments.findIndex((moment, index) => index > first && (moment >= to || isAt(moment, to)));
  return first === 0 && last === moments.length - 1 ? null : [first, last];
}

/** @type {(site: Site, moment: number) => number[]} */
function levelsAt(site, moment) {
  if (typeof site.levels === 'string') site.levels = JSON.parse(`[${site.levels}]`);
  const levels = /** @type {number[]} */ (site.levels);
  let end = 0;
  while (end < levels.length && levels[end] <= moment) end += 5;
  return end === 0 ? [0, 0, 0, 0] : levels.slice(end - 4, end);
}

/** @type {(site: Site, moments: Span) => Figures} */
function figuresBetween(site, [first, last]) {
  const [start, end] = [levelsAt(site, first), levelsAt(site, last)];
  const rises = end.map((level, index) => Math.max(0, level - start[index]));
  // Levels above 2^24 are rounded to seven digits, so a small rise in a large one may be off in the three shown.
  const blurred = rises.some((rise, index) => end[index] > 2 ** 24 && rise > 0 && rise < end[index] / 2 ** 13);
  const [count, allocated, blocks, live] = rises;
  return { exact: site.exact && !blurred, count, allocated, blocks, live, peak: 0 };
}

/**
 * The chosen sites of the metric's family that have anything to show.
 * @type {(view: View) => Weighed[]}
 */
function weighSites(view) {
  const { process, recording, metric } = view.chosen;
  const [{ family, figure }, moments] = [METRICS[metric], coveredMoments(view)];
  const weighed = [];
  for (const site of view.page.sites.rows) {
    if (site.family !== family || (process !== null && site.process !== process)) continue;
    if (recording !== null && site.recording !== recording) continue;
    const figures = moments ? figuresBetween(site, moments) : site;
    if (figures.count || figures.allocated || figures.live || figures.peak) {
      weighed.push({ site, figures, weight: figures[figure] });
    }
  }
  return weighed;
}

/**
 * Whether a figure is a count that the windows could not pin down, and so gives only shares.
 * @type {(figure: string, weighed: Weighed[]) => boolean}
 */
function isUncounted(figure, weighed) {
  return (figure === 'count' || figure === 'allocated') && weighed.some(({ site }) => site.uncounted);
}

/**
 * The sum of some weights, written out.
 * @type {(view: View, weighed: Weighed[]) => string}
 */
function weightText(view, weighed) {
  const exact = weighed.every(({ figures, weight }) => figures.exact || weight === 0);
  return marked(
    isUncounted(METRICS[view.chosen.metric].figure, weighed) ? null : totalWeight(weighed),
    exact,
    view.chosen.metric === 'count' ? (calls) => counted(calls, 'allocation') : bytes,
  );
}

/** @type {(weighed: Weighed[]) => number} */
function totalWeight(weighed) {
  return weighed.reduce((total, { weight }) => total + weight, 0);
}

/**
 * For each frame whether it matches a search, and for each node whether its stack does.
 * @type {(page: Page, search: string) => {frames: boolean[], nodes: boolean[]} | null}
 */
function searchStacks({ stacks }, search) {
  const wanted = search.trim().toLowerCase();
  if (!wanted) return null;
  // Sentences name a line as `file:line (function)`.
  const frames = stacks.frames.map(({ label, name, place }) =>
    `${label}\n${name}\n${place}\n${label.replace(/ (.*)/, ' ($1)')}`.toLowerCase().includes(wanted),
  );
  /** @type {boolean[]} */
  const nodes = [];
  for (const [caller, frame] of stacks.nodes) nodes.push(frames[frame] || (caller !== null && nodes[caller]));
  return { frames, nodes };
}
