// Building elements. Strings become text nodes and never markup; the page's policy would refuse markup anyway.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null>} Attributes */

/** @type {<E extends Element>(element: E, attributes: Attributes, children: Child[]) => E} */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null) element.setAttribute(name, String(value));
  }
  return fill(element, children);
}

/** @type {<E extends Element>(element: E, children: Child[]) => E} */
function fill(element, children) {
  element.replaceChildren();
  for (const child of children) {
    if (child) element.append(child);
  }
  return element;
}

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => HTMLElement} */
function html(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

/** @type {(act: () => void, attributes: Attributes, ...children: Child[]) => HTMLElement} */
function button(act, attributes, ...children) {
  const element = html('button', attributes, ...children);
  element.addEventListener('click', act);
  return element;
}

/** @type {(id: string) => HTMLElement} */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * An input or a select.
 * @type {(id: string) => HTMLInputElement}
 */
function field(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** @type {(lines: string[]) => HTMLElement[]} */
function listItems(lines) {
  return lines.map((line) => html('li', {}, line));
}

/**
 * A sentence marks its code with backticks.
 * @type {(line: string) => Child[]}
 */
function withCode(line) {
  return line.split(/`([^`]+)`/).map((part, index) => (index % 2 === 1 ? html('code', {}, part) : part));
}

/**
 * A percentage with its bar.
 * @type {(part: number, whole: number) => HTMLElement}
 */
function shareBar(part, whole) {
  const bar = html('span');
  bar.style.width = percent(part, whole);
  return html('span', {}, percent(part, whole), html('span', { class: 'share' }, bar));
}

/**
 * Redraws, and gives the focus to whatever has taken the place of the focused element: the one with its `data-key`.
 * @type {(redraw: () => void) => void}
 */
function keepingFocus(redraw) {
  const focused = document.activeElement;
  const key = focused?.getAttribute('data-key');
  redraw();
  if (key && !focused?.isConnected) {
    const successor = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
    if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
  }
}
