// A table that sorts by any column and shows its rows a page at a time.

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {(row: Row) => number | string | null} [value] what it sorts by
 * @property {string} [hint]
 * @property {boolean} [text] it is words, and takes the spare width
 */

/**
 * @template Row
 * @typedef {object} Behaviour
 * @property {number} [pageRows]
 * @property {(row: Row) => void} [pick] what a click on a row does
 * @property {(row: Row) => boolean} [isPicked]
 * @property {(row: Row) => Child} [detail] what a click on a row opens under it
 */

/** @template Row */
class SortedTable {
  /**
   * @param {string} name
   * @param {Behaviour<Row>} behaviour
   */
  constructor(name, behaviour = {}) {
    this.name = name;
    this.behaviour = behaviour;
    this.element = html('div');
    /** @type {{title: string, descending: boolean} | null} null keeps the rows in the order given */
    this.order = null;
    /** @type {Column<Row>[]} */
    this.columns = [];
    /** @type {Row[]} */
    this.rows = [];
    /** @type {Set<Row>} */
    this.opened = new Set();
    this.shownRows = behaviour.pageRows ?? 15;
  }

  /**
   * @param {(Column<Row> | false)[]} columns
   * @param {Row[]} rows
   */
  show(columns, rows) {
    this.columns = columns.flatMap((column) => (column ? [column] : []));
    this.rows = rows;
    this.opened.clear();
    if (!this.columns.some(({ title }) => title === this.order?.title)) this.order = null;
    this.draw();
    return this.element;
  }

  draw() {
    const rows = this.sorted().slice(0, this.shownRows);
    const head = html('thead', {}, html('tr', {}, ...this.columns.map((column) => this.heading(column))));
    const body = fill(
      html('tbody'),
      rows.flatMap((row, index) => this.lines(row, index)),
    );
    const left = this.rows.length - rows.length;
    const more = () => this.change(() => (this.shownRows += 100));
    fill(this.element, [
      html('div', { class: 'scroller' }, html('table', { 'aria-label': this.name, class: this.columns.length > 9 ? 'widest' : this.columns.length > 5 ? 'wide' : null }, head, body)),
      left > 0 && button(more, { class: 'more', 'data-key': `${this.name} more` }, `Show more (${count(left)} left)`),
    ]);
  }

  /** @param {() => void} act */
  change(act) {
    act();
    keepingFocus(() => this.draw());
  }

  /** What was not measured comes last either way. */
  sorted() {
    const value = this.columns.find(({ title }) => title === this.order?.title)?.value;
    if (!value) return this.rows;
    const sign = this.order?.descending ? -1 : 1;
    const keyed = this.rows.map((row) => ({ row, key: value(row) }));
    keyed.sort(({ key: one }, { key: other }) => {
      if (one === null || other === null) return Number(one === null) - Number(other === null);
      return sign * (Number(one > other) - Number(one < other));
    });
    return keyed.map(({ row }) => row);
  }

  /** @param {Column<Row>} column */
  heading({ title, hint, text, value }) {
    const order = this.order?.title === title ? this.order : null;
    const sort = () => this.change(() => (this.order = { title, descending: order ? !order.descending : !text }));
    const attributes = {
      scope: 'col',
      class: text ? 'text' : null,
      title: hint ?? null,
      'aria-sort': order && (order.descending ? 'descending' : 'ascending'),
    };
    const label = value ? button(sort, { class: 'plain', 'data-key': `${this.name} ${title}` }, title) : title;
    return html('th', attributes, label);
  }

  /**
   * @param {Row} row
   * @param {number} index
   */
  lines(row, index) {
    const { pick, isPicked, detail } = this.behaviour;
    const [opened, picked] = [this.opened.has(row), isPicked?.(row) ?? false];
    const cells = this.columns.map(({ title, cell, text }) => html('td', { class: text ? 'text' : null, 'data-title': title }, cell(row)));
    const line = html('tr', {}, ...cells);
    line.classList.toggle('chosen', picked);
    if (pick || detail) {
      // The first cell is a button for the keyboard's sake; its click reaches the row.
      const state = detail ? 'aria-expanded' : 'aria-pressed';
      const attributes = { class: 'plain', 'data-key': `${this.name} row ${index}`, [state]: opened || picked };
      cells[0].append(html('button', attributes, ...cells[0].childNodes));
      const toggle = () => this.change(() => this.opened.delete(row) || this.opened.add(row));
      line.addEventListener('click', pick ? () => pick(row) : toggle);
      line.classList.add('pickable');
    }
    const under = opened && detail && html('td', { colspan: cells.length }, detail(row));
    return under ? [line, html('tr', { class: 'opened' }, under)] : [line];
  }
}

/**
 * A column of figures. `exact` is false for an estimate.
 * @template Row
 * @param {string} title
 * @param {string} hint
 * @param {(row: Row) => number | null} value
 * @param {(row: Row) => boolean} exact
 * @param {(value: number) => string} write
 * @returns {Column<Row>}
 */
function figureColumn(title, hint, value, exact = () => true, write = bytes) {
  return { title, hint, value, cell: (row) => marked(value(row), exact(row), write) };
}
