// Symbols and legends. Colors are Okabe and Ito's color-blind-safe palette, and shape or hatching always repeats them.

const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#f0e442", "#000000"];
const BLUE = PALETTE[0];
const VERMILION = PALETTE[4];
const PALE_BLUE = "#8db9d6";
const SHAPE_PATHS = {
  circle: "M-5.5 0a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0",
  square: "M-5-5h10v10h-10z",
  triangle: "M0-6.5 6.5 5h-13z",
  diamond: "M0-7 7 0 0 7-7 0z",
  wedge: "M0 6.5 6.5-5h-13z",
  plus: "M-2-6.5h4v4.5h4.5v4h-4.5v4.5h-4v-4.5h-4.5v-4h4.5z",
  cross: "M0-3 3.5-6.5 6.5-3.5 3 0 6.5 3.5 3.5 6.5 0 3-3.5 6.5-6.5 3.5-3 0-6.5-3.5-3.5-6.5z",
};

/**
 * @param {string} color
 * @param {keyof typeof SHAPE_PATHS} shape
 * @returns {MarkerSymbol}
 */
function createSymbol(color, shape, { hollow = false } = {}) {
  return { color, hollow, pathData: SHAPE_PATHS[shape], path: new Path2D(SHAPE_PATHS[shape]) };
}

/** @type {(color: string, pathData?: string) => IconStyle} */
const createLineStyle = (color, pathData = "M-7 0H7") => ({ color, hollow: true, pathData });

/**
 * Cycles through 8 colors and 7 shapes together, which gives 56 distinct symbols.
 * @param {number} classIndex
 */
function createClassSymbol(classIndex) {
  const shapes = /** @type {(keyof typeof SHAPE_PATHS)[]} */ (Object.keys(SHAPE_PATHS));
  return createSymbol(PALETTE[classIndex % PALETTE.length], shapes[classIndex % shapes.length]);
}

/** @param {IconStyle} style */
function createIcon({ color, hollow, pathData }) {
  const paint = hollow ? { fill: "#fff", stroke: color, "stroke-width": 2 } : { fill: color, stroke: "#0006" };
  const path = createSvg("path", { d: pathData, ...paint });
  return createSvg("svg", { class: "symbol", viewBox: "-7 -7 14 14", "aria-hidden": true }, path);
}

/** @type {(style: IconStyle, label: string) => HTMLElement} */
const createKeyEntry = (style, label) => createHtml("span", {}, createIcon(style), label);

/**
 * @param {Context} context
 * @param {MarkerSymbol} symbol
 * @param {Point} position
 */
function drawSymbol(context, { color, hollow, path }, [x, y]) {
  context.translate(x, y);
  context.fillStyle = hollow ? "#fff" : color;
  context.strokeStyle = hollow ? color : "#0009";
  context.lineWidth = hollow ? 2 : 1;
  context.fill(path);
  context.stroke(path);
  context.translate(-x, -y);
}

/**
 * The fill for track that was not observed.
 * @param {Context} context
 */
function createHatchPattern(context) {
  const tile = createHtml("canvas", { width: 6, height: 6 });
  const tileContext = getContext(tile);
  tileContext.fillStyle = "#eef1f3";
  tileContext.fillRect(0, 0, 6, 6);
  strokeSegment(tileContext, [0, 6], [6, 0], GREY, 1.2);
  return /** @type {CanvasPattern} */ (context.createPattern(tile, "repeat"));
}

/**
 * Renders a toggle button for each group, which counts its items within the range and filters them.
 * @template {string} Group
 * @param {HTMLElement} container
 * @param {LegendOptions<Group> & { listsEmptyGroups?: boolean }} options
 */
function initLegend(container, options) {
  const { groups, getGroup, getSymbol, formatLabel = formatIdentifier, isCounted = () => true } = options;
  const addressName = `hide-${container.id}`;
  const linkedGroups = page.address.get(addressName)?.split("\n") ?? [];
  let hiddenGroups = groups.filter((group) => linkedGroups.includes(group));
  /** @type {Map<Group, HTMLElement>} */
  const buttons = new Map();
  page.filters.push((item) => !hiddenGroups.includes(getGroup(item)));

  /** @param {Group[]} newHiddenGroups */
  function hideGroups(newHiddenGroups) {
    hiddenGroups = newHiddenGroups;
    for (const [group, button] of buttons) button.setAttribute("aria-pressed", String(!hiddenGroups.includes(group)));
    const shownLabels = [...buttons.keys()].filter((group) => !hiddenGroups.includes(group)).map(formatLabel);
    page.saveFilter(addressName, hiddenGroups.join("\n"), `only ${shownLabels.join(", ") || "nothing"}`);
  }

  /** @type {(group: Group, items: Item[]) => HTMLElement} */
  const createControls = (group, items) => {
    /** @param {() => Group[]} listHiddenGroups Returned as a click handler. */
    const withFilter = (listHiddenGroups) => (/** @type {Event} */ event) => {
      event.preventDefault();
      hideGroups(listHiddenGroups());
      page.emit("filter");
    };
    const toggleGroup = withFilter(() => groups.filter((each) => hiddenGroups.includes(each) !== (each === group)));
    const isAlone = () => groups.every((each) => hiddenGroups.includes(each) === (each !== group));
    const showAlone = withFilter(() => (isAlone() ? [] : groups.filter((each) => each !== group)));
    const count = createHtml("b", {}, items.filter(isCounted).filter(isInRange).length.toLocaleString("en"));
    const icon = getSymbol && createIcon(getSymbol(group));
    const button = createHtml(
      "button",
      { class: "control", onclick: toggleGroup },
      icon,
      formatLabel(group),
      " ",
      count,
    );
    buttons.set(group, button);
    const attributes = { href: "#", "aria-label": `Show only ${formatLabel(group)}, or all again`, onclick: showAlone };
    return createHtml("span", {}, button, createHtml("a", attributes, "only"));
  };

  function renderButtons() {
    const itemsByGroup = Map.groupBy(page.items, getGroup);
    buttons.clear();
    const listedGroups = groups.filter((group) => options.listsEmptyGroups || itemsByGroup.has(group));
    container.replaceChildren(...listedGroups.map((group) => createControls(group, itemsByGroup.get(group) ?? [])));
    hideGroups(hiddenGroups);
  }

  page.on(["edit", "range"], renderButtons);
  renderButtons();
}
