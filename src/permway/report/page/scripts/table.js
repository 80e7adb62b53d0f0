// A sortable, virtualized table: only the rows near the viewport are in the DOM.

const ROW_HEIGHT_PX = matchMedia("(pointer: coarse)").matches ? 40 : 30;
const RENDERED_ROW_COUNT = 34;
const OVERSCAN_ROW_COUNT = 3;
const ROW_BLOCK_SIZE = 10; // The rendered range moves in blocks, so that most key presses create no rows.
const MAX_PRINTED_ROWS = 1000;
const FIRST_ARIA_ROW_INDEX = 2; // aria-rowindex starts at 1, which is the header.
const compareNatural = new Intl.Collator("en", { numeric: true }).compare;

/**
 * @template [Row=Item]
 * @param {string} title
 * @param {(row: Row) => string} getText
 * @param {Partial<TableColumn<Row>>} overrides
 * @returns {TableColumn<Row>}
 */
function createTextColumn(title, getText, overrides = {}) {
  return { title, getText, getSortKey: getText, ...overrides };
}

/**
 * @template [Row=Item]
 * @param {string} title
 * @param {(row: Row) => number | null} getValue
 * @returns {TableColumn<Row>}
 */
function createNumberColumn(title, getValue, decimals = 0) {
  const unit = getLabelUnit(title);
  return {
    title: convertLabel(title),
    getSortKey: getValue,
    getText: (row) => formatInUnit(getValue(row), decimals, unit),
    className: "number",
  };
}

/** @returns {TableColumn<Item>} */
const createCoordinatesColumn = () => createTextColumn("WGS 84", formatCoordinates, { className: "print-only" });

/** @param {TableColumn<Item>} column Returned in an array, which is empty if no item has text in the column. */
const omitIfEmpty = (column) => (page.items.some(column.getText) ? [column] : []);

/**
 * Empty cells sort last in both directions.
 * @template Row
 * @param {Row[]} rows
 * @param {TableColumn<Row>} column
 * @param {number} direction 1 for ascending, -1 for descending.
 */
function sortRows(rows, column, direction) {
  const entries = rows.map((row) => ({ row, key: column.getSortKey(row) ?? "" }));
  entries.sort(({ key: a }, { key: b }) => {
    if (a === "" || b === "") return Number(a === "") - Number(b === "");
    return direction * (typeof a === "number" && typeof b === "number" ? a - b : compareNatural(`${a}`, `${b}`));
  });
  return entries.map(({ row }) => row);
}

/**
 * @template Row
 * @param {HTMLElement} container
 * @param {TableOptions<Row>} options
 */
function initTable(container, { columns, getRows, isSelected, onSelect, emptyMessage, isPrinted, totalRowCount }) {
  const headers = columns.map((column) => {
    const button = createHtml("button", { onclick: () => sortByColumn(column) }, column.title);
    return createHtml("th", { class: column.className, scope: "col" }, button);
  });
  const caption = createHtml("caption");
  const head = createHtml("thead", {}, createHtml("tr", {}, headers));
  const body = createHtml("tbody");
  const table = createHtml("table", { role: "grid" }, caption, head, body);
  /** @type {Row[]} */
  let rows = [];
  /** @type {{ column: TableColumn<Row>, direction: number } | null} */
  let sortOrder = null;
  let renderedStartIndex = 0;

  /** @param {TableColumn<Row>} column */
  function sortByColumn(column) {
    sortOrder = { column, direction: sortOrder?.column === column ? -sortOrder.direction : 1 };
    for (const header of headers) header.removeAttribute("aria-sort");
    headers[columns.indexOf(column)].setAttribute("aria-sort", sortOrder.direction > 0 ? "ascending" : "descending");
    container.scrollTop = 0;
    reloadRows();
  }

  function reloadRows() {
    rows = sortOrder ? sortRows(getRows(), sortOrder.column, sortOrder.direction) : getRows();
    table.setAttribute("aria-rowcount", String(rows.length + 1));
    renderRows();
  }

  /** @type {(row: Row, index: number) => HTMLElement} */
  const createRowElement = (row, index) => {
    const cells = columns.map(({ className, getSymbol, getText }) =>
      createHtml("td", { class: className }, getSymbol && createIcon(getSymbol(row)), getText(row)),
    );
    const attributes = { "aria-rowindex": index + FIRST_ARIA_ROW_INDEX, "aria-selected": isSelected(row) };
    return createHtml("tr", { ...attributes, onclick: () => onSelect(row) }, cells);
  };

  /** @param {number} rowCount */
  const createSpacer = (rowCount) =>
    createHtml("tr", { style: `height: ${rowCount * ROW_HEIGHT_PX}px`, "aria-hidden": true });

  function computeStartIndex() {
    const blockStartIndex = ROW_BLOCK_SIZE * Math.floor(container.scrollTop / ROW_HEIGHT_PX / ROW_BLOCK_SIZE);
    return clamp(blockStartIndex - OVERSCAN_ROW_COUNT, 0, Math.max(0, rows.length - RENDERED_ROW_COUNT));
  }

  function renderScreenRows() {
    renderedStartIndex = computeStartIndex();
    const rowElements = rows
      .slice(renderedStartIndex, renderedStartIndex + RENDERED_ROW_COUNT)
      .map((row, offset) => createRowElement(row, renderedStartIndex + offset));
    const remainingRowCount = rows.length - renderedStartIndex - rowElements.length;
    body.replaceChildren(createSpacer(renderedStartIndex), ...rowElements, createSpacer(remainingRowCount));
    caption.textContent = rows.length ? "" : emptyMessage;
  }

  function renderPrintRows() {
    const printedRows = (isPrinted ? rows.filter(isPrinted) : rows).slice(0, MAX_PRINTED_ROWS);
    body.replaceChildren(...printedRows.map(createRowElement));
    const rowCount = totalRowCount ?? rows.length;
    if (printedRows.length < rowCount) {
      caption.textContent = `${printedRows.length} of ${rowCount} rows. All are in survey.xlsx.`;
    }
  }

  const renderRows = () => (isPrintLayout() ? renderPrintRows() : renderScreenRows());

  /** Scrolls by the minimum distance to an adjacent row, and centers a distant one. */
  function scrollToSelection() {
    const rowTopPx = rows.findIndex(isSelected) * ROW_HEIGHT_PX;
    if (rowTopPx < 0) return;
    const maxOffsetPx = container.clientHeight - head.offsetHeight - ROW_HEIGHT_PX;
    const nearestScrollTop = clamp(container.scrollTop, rowTopPx - maxOffsetPx, rowTopPx);
    const centeredScrollTop = rowTopPx - Math.floor(maxOffsetPx / ROW_HEIGHT_PX / 2) * ROW_HEIGHT_PX;
    const isDistant = Math.abs(nearestScrollTop - container.scrollTop) > 1.5 * ROW_HEIGHT_PX;
    container.scrollTop = isDistant ? centeredScrollTop : nearestScrollTop;
  }

  function updateRenderedRange() {
    if (computeStartIndex() !== renderedStartIndex) renderRows();
  }

  function updateSelection() {
    scrollToSelection();
    updateRenderedRange();
    for (const rowElement of body.querySelectorAll("[aria-rowindex]")) {
      const row = rows[Number(rowElement.getAttribute("aria-rowindex")) - FIRST_ARIA_ROW_INDEX];
      rowElement.setAttribute("aria-selected", String(isSelected(row)));
    }
  }

  /** @param {number} offset */
  function moveSelection(offset) {
    if (rows.length) onSelect(rows[clamp(rows.findIndex(isSelected) + offset, 0, rows.length - 1)]);
  }

  bindKeys(container, {
    ArrowDown: () => moveSelection(1),
    ArrowUp: () => moveSelection(-1),
    PageDown: () => moveSelection(10),
    PageUp: () => moveSelection(-10),
    End: () => moveSelection(Infinity),
    Home: () => moveSelection(-Infinity),
  });
  populateElement(container, { tabindex: 0, role: "group", style: `--row-height: ${ROW_HEIGHT_PX}px` }, [table]);
  container.addEventListener("scroll", updateRenderedRange);
  page.on(["filter", "edit"], reloadRows);
  page.on(["select"], updateSelection);
  page.on(["layout"], renderRows);
  reloadRows();
}

/**
 * The table of all items, with the search field that filters both it and the map.
 * @param {TableColumn<Item>[]} columns
 * @param {(item: Item) => boolean} isPrinted
 * @param {(item: Item) => number} getRank Orders the rows until a column is sorted.
 */
function initItemTable(columns, isPrinted = () => true, getRank = () => 0) {
  const searchedColumns = columns.filter((column) => column.className !== "print-only");
  initSearch((item) => searchedColumns.map((column) => column.getText(item)).join(" "));
  initTable(getElement("table"), {
    columns,
    getRows: () => page.getFilteredItems().sort((a, b) => getRank(a) - getRank(b)),
    isSelected: (item) => item === page.selectedItem,
    onSelect: (item) => page.selectItem(item),
    emptyMessage: "Nothing to show.",
    isPrinted,
    totalRowCount: page.items.length,
  });
}
