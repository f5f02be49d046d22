// Reading and showing stacks.

/**
 * The frames of a stack, innermost first.
 * @type {(page: Page, node: number) => number[]}
 */
function framesOf(page, node) {
  const frames = [];
  for (let next = /** @type {number | null} */ (node); next !== null; next = page.stacks.nodes[next][0]) {
    frames.push(page.stacks.nodes[next][1]);
  }
  return frames;
}

/**
 * The frames that a level of detail keeps, innermost first. The frame to blame stays, as do those that a search finds.
 * @type {(page: Page, stack: Stack, detail: string, matching: boolean[] | null) => number[]}
 */
function foldedFrames(page, { node, lead }, detail, matching) {
  const frames = framesOf(page, node);
  /** @type {(frame: number) => Frame['kind']} */
  const kindOf = (frame) => page.stacks.frames[frame].kind;
  const innermost = frames.findIndex((frame) => kindOf(frame) === 'user' || kindOf(frame) === 'python');
  if (detail === 'all' || (detail === 'python' && innermost < 0)) return frames;
  return frames.filter((frame, depth) => {
    if (frame === lead || matching?.[frame] || kindOf(frame) === 'user' || kindOf(frame) === 'cut') return true;
    // The call into a native library says what kind of work it was.
    return detail === 'python' && (kindOf(frame) === 'python' || depth === innermost - 1);
  });
}

/**
 * The line to blame.
 * @type {(page: Page, stack: Stack) => string}
 */
function leadLabel(page, stack) {
  return page.stacks.frames[stack.lead].label;
}

/**
 * A stack as a list, innermost first. Long runs of library frames start folded, since they would push the reader's own
 * lines out of sight.
 * @type {(page: Page, stack: Stack) => HTMLElement}
 */
function stackList(page, stack) {
  const ids = framesOf(page, stack.node);
  const frames = ids.map((id) => page.stacks.frames[id]);
  const leadDepth = ids.indexOf(stack.lead);
  /** @type {(depth: number) => HTMLElement} */
  const item = (depth) => {
    const { name, place, kind } = frames[depth];
    const attributes = { class: depth === leadDepth ? `${kind} lead` : kind, title: `${name}\n${place}` };
    return html('li', attributes, html('span', {}, name), html('span', { class: 'place' }, place));
  };
  /** @type {(depth: number) => boolean} */
  const folds = (depth) =>
    ['native', 'python'].includes(frames[depth]?.kind) && depth >= 3 && depth !== leadDepth && depth !== leadDepth - 1;

  const list = html('ol', { class: 'frames', tabindex: 0, 'aria-label': 'Stack, innermost call first' });
  for (let depth = 0; depth < frames.length;) {
    /** @type {number[]} */
    const run = [depth++];
    while (folds(run[0]) && folds(depth)) run.push(depth++);
    if (run.length < 4) {
      list.append(...run.map(item));
      continue;
    }
    const unfold = () => {
      run.forEach((depth) => gap.before(item(depth)));
      gap.remove();
      list.focus();
    };
    const gap = html('li', {}, button(unfold, { class: 'plain' }, `… show ${run.length} library frames`));
    list.append(gap);
  }
  return list;
}

/**
 * A line that opens into its stack.
 * @type {(page: Page, stack: Stack, ...words: Child[]) => HTMLElement}
 */
function stackDetails(page, stack, ...words) {
  const summary = html('summary', {}, html('code', {}, html('b', {}, leadLabel(page, stack))), ' ', ...words);
  return html('details', {}, summary, stackList(page, stack));
}
