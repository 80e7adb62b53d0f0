// Utilities and page state. The scripts are concatenated into one module, since a page on disk can't import.

const TEXT_COLOR = "#17232e";
const MUTED_COLOR = "#52616e";
const BORDER_COLOR = "#d5dce2";
const NAVY = "#12304a";
const GREY = "#8a959f";
const FONT_FAMILY = getComputedStyle(document.documentElement).fontFamily;
const PRINT_PIXEL_RATIO = 3;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} elementType
 */
function queryElement(selector, elementType) {
  const element = document.querySelector(selector);
  if (element instanceof elementType) return element;
  throw new TypeError(`Selector ${selector} matches no ${elementType.name}.`);
}

/** @param {string} id */
const getElement = (id) => queryElement(`#${id}`, HTMLElement);

/** @type {PageData & { image_urls?: Record<string, string> }} The URLs are in a page that carries its own images. */
const data = JSON.parse(getElement("data").textContent);

/** @type {(value: number, min: number, max: number) => number} */
const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

/** @param {number[]} values */
const computeMean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** @param {string} identifier */
const formatIdentifier = (identifier) => identifier.replaceAll("_", " ");

/** @param {string} text */
const formatSentence = (text) => text[0].toUpperCase() + text.slice(1).replace(/\.?$/, ".");

/** @param {string} fileName */
const getImageUrl = (fileName) => data.image_urls?.[fileName] ?? `report_files/${encodeURIComponent(fileName)}`;

/**
 * Converts columnar data, which halves the size of the page, to one object for each row.
 * @template Row
 * @param {Columns<Row>} columns
 */
function toRecords(columns) {
  const fields = /** @type {(keyof Row)[]} */ (Object.keys(columns));
  return columns[fields[0]].map((_, rowIndex) => {
    const record = /** @type {Row} */ ({});
    for (const field of fields) record[field] = columns[field][rowIndex];
    return record;
  });
}

/** @type {(metricUnit: string) => DisplayUnit} The unit that the rule file shows in its place, or the same. */
const getDisplayUnit = (metricUnit) => data.units?.[metricUnit] ?? { name: metricUnit, size: 1, extra_decimals: 0 };

/** @param {string} label Such as "Drop, mm". */
const getLabelUnit = (label) => label.split(", ").slice(1).at(-1) ?? "";

/** @param {string} label Returned with the displayed unit. */
const convertLabel = (label) =>
  label.slice(0, label.length - getLabelUnit(label).length) + getDisplayUnit(getLabelUnit(label)).name;

/** @type {(value: number | null, decimals: number, metricUnit: string) => string} Without the unit's name. */
function formatInUnit(value, decimals, metricUnit) {
  const { size, extra_decimals } = getDisplayUnit(metricUnit);
  return value === null ? "" : formatNumber(value / size, decimals + extra_decimals);
}

/** @param {number | null} value In the metric `unit`. */
function formatNumber(value, decimals = 0, unit = "") {
  if (value === null) return "";
  if (unit) return `${formatInUnit(value, decimals, unit)} ${getDisplayUnit(unit).name}`;
  return value
    .toFixed(decimals)
    .replace(/^-(?=[0.]+$)/, "")
    .replace("-", "−");
}

/** @param {number} maxStepMm Returns a step, in millimetres, that is round in the displayed unit. */
const computeDepthTickStepMm = (maxStepMm) =>
  getDisplayUnit("mm").size * computeTickStep(maxStepMm / getDisplayUnit("mm").size);

/**
 * Returns the largest of 1, 2 or 5 times a power of ten that does not exceed `maxStep`.
 * @param {number} maxStep
 */
function computeTickStep(maxStep) {
  const power = 10 ** Math.floor(Math.log10(maxStep));
  return power * ([5, 2].find((factor) => factor * power <= maxStep * 1.000001) ?? 1);
}

/**
 * Binary search for the first index at which `predicate` is true. It must be true for all later items too.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => boolean} predicate
 */
function findPartitionIndex(items, predicate) {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (predicate(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

/**
 * String children become text nodes, never markup.
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function populateElement(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value != null) element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) {
    if (child) element.append(child);
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
function createHtml(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
function createSvg(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {KeyboardEvent} event */
const hasModifier = (event) => event.ctrlKey || event.metaKey || event.altKey;

/**
 * Calls `handlers[event.key]` for a key pressed without a modifier.
 * @param {HTMLElement} element
 * @param {Record<string, () => void>} handlers
 */
function bindKeys(element, handlers) {
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(handlers, event.key) || hasModifier(event)) return;
    event.preventDefault();
    handlers[event.key]();
  });
}

/** The bays, assets or changes on the page, with the selection, the filters and their events. */
class PageState {
  /** @type {Item | null} */
  selectedItem = null;
  /** @type {Coordinates | null} Where the photo on screen was taken. */
  cameraPosition = null;
  /** @type {((item: Item) => boolean)[]} */
  filters = [];
  /** @type {Stretch | null} The chainages that the page is limited to. */
  range = null;
  /** The selection and the filters, which the address keeps through a reload. */
  address = new URLSearchParams(location.hash.slice(1));
  /** @type {Map<string, string>} */
  #filterDescriptions = new Map();
  #events = new EventTarget();
  /** @type {Map<number | null, Item>} */
  #itemsById;

  /** @param {Item[]} items */
  constructor(items) {
    this.items = items;
    this.#itemsById = new Map(items.map((item) => [item.id, item]));
  }

  /** @param {number | null} id */
  getItem(id) {
    return this.#itemsById.get(id);
  }

  /** @param {Item} item */
  isShown(item) {
    return this.filters.every((predicate) => predicate(item));
  }

  getFilteredItems() {
    return this.items.filter((item) => this.isShown(item));
  }

  /**
   * @param {Item[]} items Each is added, or updates the item with its id in place.
   * @param {number[]} removedIds
   */
  updateItems(items, removedIds) {
    for (const item of items) this.#itemsById.set(item.id, Object.assign(this.getItem(item.id) ?? item, item));
    for (const id of removedIds) this.#itemsById.delete(id);
    /** @param {{ id: number, position_m?: number }} item A bay's id can be inherited, and so be out of order. */
    const getSortKey = (item) => item.position_m ?? item.id;
    this.items = [...this.#itemsById.values()].sort((a, b) => getSortKey(a) - getSortKey(b));
    this.selectedItem = this.getItem(this.selectedItem?.id ?? null) ?? null;
  }

  /**
   * @param {(PageEvent | FilterEvent)[]} eventTypes
   * @param {() => void} listener
   */
  on(eventTypes, listener) {
    for (const eventType of eventTypes) this.#events.addEventListener(eventType, () => listener());
  }

  /** @param {PageEvent | FilterEvent} eventType */
  emit(eventType) {
    this.#events.dispatchEvent(new Event(eventType));
  }

  /** @param {Item | undefined} item Undefined leaves the selection unchanged. */
  selectItem(item) {
    if (!item) return;
    this.selectedItem = item;
    this.#saveAddress("item", String(item.id));
    this.emit("select");
  }

  /**
   * Keeps a filter in the address, and names it on each printed page.
   * @param {string} name
   * @param {string} value Empty where the filter is off.
   * @param {string} description
   */
  saveFilter(name, value, description) {
    this.#saveAddress(name, value);
    this.#filterDescriptions.set(name, value && description);
    const filters = [...this.#filterDescriptions.values()].filter(Boolean).join("; ") || "no filter";
    const heading = `${getElement("print-heading").textContent} · ${filters}`.replace(/\s+/g, " ");
    document.documentElement.style.setProperty("--print-heading", JSON.stringify(heading));
    getElement("print-filters").textContent = `Filters: ${filters}.`;
  }

  /** @type {(name: string, value: string) => void} */
  #saveAddress = (name, value) => {
    if ((this.address.get(name) ?? "") === value) return;
    if (value) this.address.set(name, value);
    else this.address.delete(name);
    history.replaceState(null, "", `#${this.address}`);
  };

  selectInitialItem() {
    const linkedItem = this.address.has("item") ? this.getItem(Number(this.address.get("item"))) : undefined;
    const candidates = [this.getItem(data.first), ...this.items];
    this.selectItem(linkedItem ?? candidates.find((item) => item && this.isShown(item)));
  }
}

const page = new PageState(toRecords(data.items));
// A link to another selection in an open page. Anchors such as #notices only scroll.
addEventListener("hashchange", () => location.hash.includes("=") && location.reload());

// Tables need their rows at "beforeprint", before pagination. Canvases get their printed width only at the media change.
const printMedia = matchMedia("print");
let isPrinting = false;
const isPrintLayout = () => isPrinting || printMedia.matches;
printMedia.addEventListener("change", () => page.emit("layout"));
for (const eventType of ["beforeprint", "afterprint"]) {
  addEventListener(eventType, () => {
    isPrinting = eventType === "beforeprint";
    page.emit("layout");
  });
}

/** @param {HTMLCanvasElement} canvas */
const getContext = (canvas) => /** @type {Context} */ (canvas.getContext("2d"));

/**
 * Paints `canvas` at device resolution whenever its size changes.
 * @param {HTMLCanvasElement} canvas
 * @param {(context: Context, width: number, height: number) => void} paint
 * @returns A function that requests one repaint at the next animation frame.
 */
function attachPainter(canvas, paint) {
  let isPending = false;
  function paintCanvas() {
    isPending = false;
    const { clientWidth: width, clientHeight: height } = canvas;
    const pixelRatio = isPrintLayout() ? PRINT_PIXEL_RATIO : devicePixelRatio;
    canvas.width = Math.round(width * pixelRatio);
    canvas.height = Math.round(height * pixelRatio);
    const context = getContext(canvas);
    context.scale(pixelRatio, pixelRatio);
    context.font = `11px ${FONT_FAMILY}`;
    context.textBaseline = "middle";
    if (width) paint(context, width, height);
  }
  new ResizeObserver(paintCanvas).observe(canvas);
  page.on(["layout"], paintCanvas);
  return () => {
    if (!isPending) requestAnimationFrame(paintCanvas);
    isPending = true;
  };
}

/** @type {(context: Context, points: Point[], color: string, lineWidth?: number) => void} */
const strokePolyline = (context, points, color, lineWidth = 1) => {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  context.strokeStyle = color;
  context.lineWidth = lineWidth;
  context.stroke();
};

/** @type {(context: Context, start: Point, end: Point, color: string, lineWidth?: number) => void} */
const strokeSegment = (context, start, end, color, lineWidth) =>
  strokePolyline(context, [start, end], color, lineWidth);

/**
 * @param {Context} context
 * @param {string} text
 * @param {Point} position
 * @param {CanvasTextAlign} align
 */
function drawText(context, text, [x, y], align = "center", color = MUTED_COLOR) {
  context.textAlign = align;
  context.fillStyle = color;
  context.fillText(text, x, y);
}

/**
 * A least-recently-used cache that loads each image at its first request.
 * @param {number} capacity
 * @param {() => void} onLoad
 * @param {() => void} [onError]
 * @returns The lookup, which returns null until the image has loaded. Its `clear` also cancels what is still loading.
 */
function createImageCache(capacity, onLoad, onError) {
  /** @type {Map<string, HTMLImageElement>} */
  const images = new Map();
  function clear() {
    for (const image of images.values()) image.removeAttribute("src");
    images.clear();
  }
  /** @param {string} url */
  function getImage(url) {
    const image = images.get(url) ?? createHtml("img", { onload: onLoad, onerror: onError, src: url });
    images.delete(url);
    images.set(url, image);
    const [oldestUrl] = images.keys();
    if (images.size > capacity) images.delete(oldestUrl);
    return image.complete && image.naturalWidth ? image : null;
  }
  return Object.assign(getImage, { clear });
}
