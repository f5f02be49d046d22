// The flame graph. Only boxes wide enough to see are ever worked out, so its cost does not grow with the tree.

const FLAME_ROW = 20;
const MOST_BOXES = 3000;
const NARROW_CALLS = '[calls too narrow to draw]';
/** As shares of the width: narrower boxes are merged, and those under the second get no label. */
const [NARROWEST_BOX, NARROWEST_LABEL] = [0.002, 0.02];

/** @typedef {Weighed & {path: number[]}} Strand a site, with its frames in the order in which they are drawn */

/**
 * @typedef {object} Box
 * @property {number | null} frame null for the root, and for the children of a box that are too narrow to draw
 * @property {Box | null} parent
 * @property {Box[]} children those that are drawn
 * @property {number} depth
 * @property {number} start the weight to its left
 * @property {number} weight
 * @property {Strand[]} strands
 */

class FlameGraph {
  /** @param {View} view */
  constructor(view) {
    this.view = view;
    this.host = byId('flame');
    /** @type {Weighed[]} */
    this.weighed = [];
    /** @type {boolean[] | null} */
    this.matching = null;
    /** @type {number[]} the frames down to the box that fills the width */
    this.zoom = [];
    /** @type {Map<number, number[]>} */
    this.paths = new Map();
    /** @type {Map<EventTarget | null, Box>} */
    this.boxes = new Map();
    this.total = 0;
    this.whyEmpty = '';
    this.detail = field('detail');
    this.inverted = field('inverted');

    for (const control of [this.detail, this.inverted]) {
      control.addEventListener('change', () => {
        this.paths.clear();
        this.zoom = [];
        this.draw();
      });
    }
    this.host.addEventListener('evidence', () => {
      this.zoom = [];
      this.draw();
      this.elementOf([...this.boxes.values()][0])?.focus({ preventScroll: true });
    });
    this.host.addEventListener('click', ({ target }) => this.zoomTo(this.boxes.get(target)));
    this.host.addEventListener('pointerover', ({ target }) => this.readOut(this.boxes.get(target)));
    this.host.addEventListener('focusin', ({ target }) => this.readOut(this.boxes.get(target)));
    this.host.addEventListener('keydown', (event) => this.press(event));
  }

  /**
   * @param {Weighed[]} weighed
   * @param {boolean[] | null} matching for each frame, whether the search finds it
   * @param {string} whyEmpty
   */
  show(weighed, matching, whyEmpty) {
    this.whyEmpty = whyEmpty;
    if (matching || this.matching) this.paths.clear();
    [this.weighed, this.matching] = [weighed.filter(({ weight }) => weight > 0), matching];
    this.draw();
  }

  /** @param {Stack} stack */
  pathOf(stack) {
    let path = this.paths.get(stack.node);
    if (!path) {
      path = foldedFrames(this.view.page, stack, this.detail.value, this.matching);
      this.paths.set(stack.node, this.inverted.checked ? path : path.reverse());
    }
    return path;
  }

  /**
   * Heaviest first.
   * @param {Box} parent
   */
  split(parent) {
    /** @type {Map<number, Box>} */
    const children = new Map();
    for (const strand of parent.strands) {
      const frame = strand.path[parent.depth];
      if (frame === undefined) continue;
      const child = children.get(frame) ?? {
        frame,
        parent,
        children: [],
        depth: parent.depth + 1,
        start: 0,
        weight: 0,
        strands: [],
      };
      children.set(frame, child);
      child.weight += strand.weight;
      child.strands.push(strand);
    }
    return [...children.values()].sort((one, other) => other.weight - one.weight);
  }

  /**
   * The narrow ones become one box, since a gap would read as the parent's own weight.
   * @param {Box} parent
   * @param {number} least
   */
  visibleChildren(parent, least) {
    if (parent.frame === null && parent.parent) return [];
    const children = this.split(parent);
    const narrow = children.filter(({ weight }) => weight < least);
    const strands = narrow.flatMap((child) => child.strands);
    const rest = narrow.slice(0, 1).map((first) => ({ ...first, frame: null, strands, weight: totalWeight(strands) }));
    return [...children, ...rest].filter(({ weight }) => weight >= least);
  }

  /** The boxes down to the zoomed one, and those under it, row by row. */
  layOut() {
    const strands = this.weighed.map(({ site, figures, weight }) => ({
      site,
      figures,
      weight,
      path: this.pathOf(site.stack),
    }));
    /** @type {Box} */
    let zoomed = { frame: null, parent: null, children: [], depth: 0, start: 0, weight: this.total, strands };
    const above = [];
    for (const frame of this.zoom) {
      const child = this.split(zoomed).find((box) => box.frame === frame);
      if (!child) break;
      zoomed.children = [child];
      above.push(zoomed);
      zoomed = child;
    }
    let under = [zoomed];
    for (let narrowest = NARROWEST_BOX; narrowest < 1; narrowest *= 2) {
      under = [zoomed];
      for (let next = 0; next < under.length && under.length <= MOST_BOXES; next++) {
        const box = under[next];
        box.children = this.visibleChildren(box, narrowest * zoomed.weight);
        box.children.reduce((start, child) => (child.start = start) + child.weight, box.start);
        under.push(...box.children);
      }
      if (under.length <= MOST_BOXES) break;
    }
    return { above, zoomed, under };
  }

  draw() {
    this.total = totalWeight(this.weighed);
    this.boxes.clear();
    if (this.total === 0) {
      this.host.style.height = byId('flame-view').style.height = '';
      fill(this.host, [html('p', { class: 'empty' }, this.whyEmpty)]);
      fill(byId('flame-readout'), []);
      return;
    }
    const { above, zoomed, under } = this.layOut();
    const elements = [...above, ...under].map((box) => this.element(box, zoomed));
    this.host.style.height = `${(under[under.length - 1].depth + 1) * FLAME_ROW}px`;
    // Deep slivers are left to scrolling, or they would hold open a window that looks empty.
    const deepestLabelled = under.filter(({ weight }) => weight >= NARROWEST_LABEL * zoomed.weight).at(-1) ?? zoomed;
    byId('flame-view').style.height = `${Math.max(deepestLabelled.depth + 2, 6) * FLAME_ROW}px`;
    fill(this.host, elements);
    this.readOut(zoomed);
  }

  /**
   * @param {Box} box
   * @param {Box} zoomed
   */
  element(box, zoomed) {
    const share = Math.min(box.weight / zoomed.weight, 1);
    const frame = box.frame === null ? null : this.view.page.stacks.frames[box.frame];
    const label = frame?.label ?? (box.parent ? NARROW_CALLS : `all: ${weightText(this.view, box.strands)}`);
    const attributes = { class: frame?.kind ?? (box.parent ? 'narrow' : 'root'), tabindex: box === zoomed ? 0 : -1 };
    const element =
      share < NARROWEST_LABEL
        ? html('button', { ...attributes, 'aria-label': label })
        : html('button', attributes, label);
    element.classList.toggle('above', box.depth < zoomed.depth);
    element.classList.toggle('match', box.frame !== null && this.matching?.[box.frame] === true);
    element.style.left = `${(100 * box.start) / zoomed.weight}%`;
    element.style.width = `${100 * share}%`;
    element.style.top = `${box.depth * FLAME_ROW}px`;
    this.boxes.set(element, box);
    return element;
  }

  /** @param {Box | undefined} box */
  readOut(box) {
    if (!box) return;
    const frame = box.frame === null ? null : this.view.page.stacks.frames[box.frame];
    const figures = `${weightText(this.view, box.strands)}, ${percent(box.weight, this.total)}`;
    const name = frame ? `${frame.name}  ${frame.place}` : box.parent ? NARROW_CALLS : 'all';
    fill(byId('flame-readout'), [html('b', {}, figures), ' in ', html('code', {}, name)]);
    this.elementOf(box)?.setAttribute('title', `${figures} in ${name}`);
  }

  /** @param {Box | null | undefined} box */
  elementOf(box) {
    const [element] = [...this.boxes].find(([, drawn]) => drawn === box) ?? [];
    return element instanceof HTMLElement ? element : null;
  }

  /** @param {Box | undefined} box */
  zoomTo(box) {
    if (!box) return;
    this.zoom = [];
    for (let at = box; at.parent; at = at.parent) {
      if (at.frame !== null) this.zoom.unshift(at.frame);
    }
    this.draw();
    /** @type {HTMLElement} */ (this.host.querySelector('[tabindex="0"]')).focus();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const box = this.boxes.get(event.target);
    if (!box || event.altKey || event.metaKey) return;
    const all = [...this.boxes.values()];
    if (event.key === 'Escape') return this.zoomTo(all[0]);
    const row = all.filter(({ depth }) => depth === box.depth);
    const moves = new Map([
      ['ArrowUp', box.parent],
      ['ArrowDown', box.children[0]],
      ['ArrowLeft', row[row.indexOf(box) - 1]],
      ['ArrowRight', row[row.indexOf(box) + 1]],
    ]);
    if (!moves.has(event.key)) return;
    event.preventDefault();
    const target = this.elementOf(moves.get(event.key));
    if (!target) return;
    // The graph is one stop for the Tab key.
    this.host.querySelector('[tabindex="0"]')?.setAttribute('tabindex', '-1');
    target.tabIndex = 0;
    target.focus();
  }
}
