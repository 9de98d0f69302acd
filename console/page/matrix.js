// A grid with a fixed top row and left column. Only the cells in view exist, so its size costs nothing.

import { KeyedList, el, setAttributes, setBadge, setText } from "./dom.js";

/** In pixels; routing.css takes them from here. */
const SIZES = { row: 44, top: 78, left: 290, narrowest: 150, widest: 230 };
/** Rows or columns beyond each edge, which hide the delay of drawing during a scroll. */
const MARGIN = 3;

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** The items that lie within `length` pixels from `offset`, each with its `index`. */
function windowOf(items, size, offset, length) {
  const first = Math.max(0, Math.floor(offset / size) - MARGIN);
  const end = Math.ceil((offset + length) / size) + MARGIN;
  return items.slice(first, end).map((item, nth) => ({ ...item, index: first + nth }));
}

function heading(role) {
  const [label, detail, badge] = [el("span.label"), el("span.detail.label"), el("span.badge")];
  const element = setAttributes(el(`div.${role}`, label, detail, badge), { role });
  const update = (item) => {
    setText(label, item.label);
    setText(detail, item.detail);
    setBadge(badge, item.condition);
    setAttributes(element, { title: item.label });
    if (role === "columnheader") element.style.setProperty("--column", item.index);
  };
  return { element, update };
}

export class Matrix {
  top = new KeyedList(el("div.cells"), () => heading("columnheader"));
  body = new KeyedList(el("div.rows"), () => this.createRow());
  rows = [];
  columns = [];
  /** The keys of the row and the column that the keyboard is at. */
  cursor = { row: null, column: null };
  columnWidth = SIZES.narrowest;

  /**
   * Rows and columns have a `key`, `label`, `detail` and `condition`. `describe(row, column)` gives
   * a cell's `text` and `look`, and `choose(row, column, isShifted)` hears of a click or a key.
   */
  constructor({ corner, describe, choose }) {
    this.describe = describe;
    this.choose = choose;
    const top = setAttributes(el("div.top", el("div.corner", ...corner), this.top.element), { role: "row" });
    this.element = setAttributes(el("div.matrix.panel", top, this.body.element), { role: "grid", tabindex: 0 });
    for (const name of ["row", "top", "left"]) this.element.style.setProperty(`--${name}-size`, `${SIZES[name]}px`);
    this.element.addEventListener("scroll", () => this.draw());
    this.element.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  update(rows, columns) {
    this.rows = rows;
    this.columns = columns;
    this.draw();
  }

  /** The indices of the cursor's row and column. */
  position() {
    const find = (items, key) => Math.max(0, items.findIndex((item) => item.key === key));
    return [find(this.rows, this.cursor.row), find(this.columns, this.cursor.column)];
  }

  draw() {
    const { scrollTop, scrollLeft, clientWidth, clientHeight, style } = this.element;
    const share = Math.floor((clientWidth - SIZES.left) / Math.max(1, this.columns.length));
    this.columnWidth = clamp(share, SIZES.narrowest, SIZES.widest);
    style.setProperty("--column-size", `${this.columnWidth}px`);
    style.setProperty("--columns", this.columns.length);
    style.setProperty("--rows", this.rows.length);
    const columns = windowOf(this.columns, this.columnWidth, scrollLeft, clientWidth - SIZES.left);
    const rows = windowOf(this.rows, SIZES.row, scrollTop, clientHeight - SIZES.top);
    const cursor = `cell-${this.position().join("-")}`;
    this.top.update(columns);
    this.body.update(rows.map((row) => ({ key: row.key, row, columns, cursor })));
    setAttributes(this.element, {
      "aria-rowcount": this.rows.length + 1,
      "aria-colcount": this.columns.length + 1,
      "aria-activedescendant": cursor,
    });
  }

  createRow() {
    const [header, cells] = [heading("rowheader"), new KeyedList(el("div.cells"), () => this.createCell())];
    const element = setAttributes(el("div.row", header.element, cells.element), { role: "row" });
    const update = ({ row, columns, cursor }) => {
      element.style.setProperty("--row", row.index);
      setAttributes(element, { "aria-rowindex": row.index + 2 });
      header.update(row);
      cells.update(columns.map((column) => ({ key: column.key, row, column, cursor })));
    };
    return { element, update };
  }

  createCell() {
    const face = el("span");
    const element = setAttributes(el("div.cell", face), { role: "gridcell" });
    const update = ({ row, column, cursor }) => {
      const { text, look } = this.describe(row, column);
      const id = `cell-${row.index}-${column.index}`;
      setText(face, text);
      element.style.setProperty("--column", column.index);
      element.classList.toggle("cursor", id === cursor);
      const label = `${row.label} to ${column.label}${text && `: ${text}`}`;
      setAttributes(element, { id, "data-look": look, "aria-label": label, "aria-colindex": column.index + 2 });
      element.onclick = (event) => {
        this.cursor = { row: row.key, column: column.key };
        this.choose(row, column, event.shiftKey);
      };
    };
    return { element, update };
  }

  press(event) {
    if (!this.rows.length || !this.columns.length || event.ctrlKey || event.metaKey || event.altKey) return;
    let [row, column] = this.position();
    const page = Math.floor((this.element.clientHeight - SIZES.top) / SIZES.row);
    const down = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[event.key];
    const across = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const chooses = [" ", "Enter"].includes(event.key);
    if (!down && !across && !chooses) return;
    event.preventDefault();
    row = clamp(row + (down ?? 0), 0, this.rows.length - 1);
    column = clamp(column + (across ?? 0), 0, this.columns.length - 1);
    this.cursor = { row: this.rows[row].key, column: this.columns[column].key };
    const { scrollTop, scrollLeft, clientWidth, clientHeight } = this.element;
    const reveal = (offset, index, size, room) => clamp(offset, (index + 1) * size - room, index * size);
    this.element.scrollTo(
      reveal(scrollLeft, column, this.columnWidth, clientWidth - SIZES.left),
      reveal(scrollTop, row, SIZES.row, clientHeight - SIZES.top),
    );
    if (chooses) this.choose(this.rows[row], this.columns[column], event.shiftKey);
    else this.draw();
  }
}
