// Entry script of the report that compares two ballast surveys.

/** @typedef {BayChange} Item */
/** @typedef {TrackPageData} PageData */

const CHANGE_SYMBOLS = {
  unchanged: createSymbol(PALE_BLUE, "circle"),
  not_compared: createSymbol(GREY, "square", { hollow: true }),
  still_insufficient: createSymbol(PALETTE[1], "square"),
  insufficient_now: createSymbol(PALETTE[3], "diamond"),
  filled: createSymbol(BLUE, "triangle"),
  worse: createSymbol(VERMILION, "wedge"),
};
const CHANGE_GROUPS = Object.keys(CHANGE_SYMBOLS);
const hasShoulders = page.items.some((bay) => bay.shoulder_verdict !== "unknown");

/** @type {(bay: BayChange, side: Side) => string} */
function formatWidthChange(bay, side) {
  const [before, after] = [bay[`old_${side}_shoulder_mm`], bay[`new_${side}_shoulder_mm`]].map((mm) =>
    formatInUnit(mm, 0, "mm"),
  );
  return before || after ? `${before || "?"} → ${after || "?"}` : "";
}

/** @param {BayChange} bay */
const formatVerdicts = (bay) =>
  hasShoulders ? `crib ${bay.verdict}, shoulders ${bay.shoulder_verdict}` : (bay.verdict ?? "");

initKeyFigures((bays) => {
  /** @param {BayChange["group"][]} groups */
  const countBays = (...groups) => bays.filter((bay) => groups.includes(bay.group)).length;
  return [
    createCountFigure("bays worse", countBays("worse"), true),
    createCountFigure("filled", countBays("filled")),
    createCountFigure("unchanged", countBays("unchanged", "still_insufficient")),
    createCountFigure("not compared", countBays("not_compared", "insufficient_now")),
  ];
});
initDetailPanel((bay) => [
  createDetailHeader(
    CHANGE_SYMBOLS[bay.group],
    `${formatTrackPosition(bay)} · ${formatIdentifier(bay.group)}`,
    `Bay ${bay.old_bay ?? "not found"} before, ${bay.new_bay ?? "not found"} after`,
    [
      bay.reason && `Not compared: ${bay.reason}.`,
      hasShoulders && formatIdentifier(`Crib ${bay.change}; shoulders ${bay.shoulder_change}.`),
      bay.verdict && `Today: ${formatVerdicts(bay)}.`,
    ],
  ),
  createGallery([createBayFigure(bay.old_picture, "Before"), createBayFigure(bay.new_picture, "After")]),
  createPropertyList({
    "Drop before": formatNumber(bay.old_drop_mm, 0, "mm"),
    "Drop after": formatNumber(bay.new_drop_mm, 0, "mm"),
    ...(bay.change_mm !== null && {
      [bay.change_mm < 0 ? "Higher by" : "Lower by"]: formatNumber(Math.abs(bay.change_mm), 0, "mm"),
    }),
    "Loss a year": formatNumber(bay.loss_mm_per_year, 0, "mm"),
    "Stone to fill, change": formatNumber(bay.change_litres, 1, "litres"),
    [convertLabel("Left shoulder, mm")]: formatWidthChange(bay, "left"),
    [convertLabel("Right shoulder, mm")]: formatWidthChange(bay, "right"),
    "WGS 84": formatCoordinates(bay),
  }),
]);
initTrackPage({
  symbols: CHANGE_SYMBOLS,
  getGroup: (bay) => bay.group,
  getRowRank: (bay) => -CHANGE_GROUPS.indexOf(bay.group),
  getDropMm: (bay) => bay.new_drop_mm,
  getBaselineDropMm: (bay) => bay.old_drop_mm,
  markedLayers: [CHANGE_SYMBOLS.insufficient_now, CHANGE_SYMBOLS.filled, CHANGE_SYMBOLS.worse],
  shoulderMarker: null,
  keyEntries: [createKeyEntry(createLineStyle(TEXT_COLOR), "drop before")],
  columns: [
    createPositionColumn(),
    createTextColumn("Change", (bay) => formatIdentifier(bay.group), {
      getSymbol: (bay) => CHANGE_SYMBOLS[bay.group],
    }),
    createNumberColumn("Drop before, mm", (bay) => bay.old_drop_mm),
    createNumberColumn("Drop after, mm", (bay) => bay.new_drop_mm),
    createNumberColumn("Lower by, mm", (bay) => bay.change_mm),
    ...omitIfEmpty(createNumberColumn("Loss a year, mm", (bay) => bay.loss_mm_per_year)),
    ...omitIfEmpty(createTextColumn(convertLabel("Left shoulder, mm"), (bay) => formatWidthChange(bay, "left"))),
    ...omitIfEmpty(createTextColumn(convertLabel("Right shoulder, mm"), (bay) => formatWidthChange(bay, "right"))),
    ...omitIfEmpty(createTextColumn("Today", formatVerdicts)),
  ],
});
page.selectInitialItem();
