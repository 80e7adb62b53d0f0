// Entry script of the report that compares two asset surveys, or a survey and a register.

/** @typedef {AssetChange} Item */
/** @typedef {AssetChangesPageData} PageData */

const CHANGE_SYMBOLS = {
  missing: createSymbol(VERMILION, "cross"),
  new: createSymbol(BLUE, "plus"),
  not_covered: createSymbol(GREY, "square", { hollow: true }),
  unchanged: createSymbol(PALE_BLUE, "circle"),
};
const ONLY_IN_REGISTER = "In the register, but not found by the survey.";
const ONLY_IN_SURVEY = "Found by the survey, but not in the register.";
const registerRole = data.register_role;
const CHANGE_DESCRIPTIONS = registerRole
  ? {
      missing: registerRole === "old" ? ONLY_IN_REGISTER : ONLY_IN_SURVEY,
      new: registerRole === "old" ? ONLY_IN_SURVEY : ONLY_IN_REGISTER,
      not_covered: "Only one of the survey and the register covers it, so nothing is known of a change.",
      unchanged: "In the register, and found by the survey.",
    }
  : {
      missing: "Listed before, and not now.",
      new: "Found now, where there was none before.",
      not_covered: "Only one of the two looked here, so nothing is known of a change.",
      unchanged: "Found both times.",
    };
const ID_TITLES_BY_ROLE = { old: ["Register", "Survey"], new: ["Survey", "Register"], "": ["Before", "After"] };
const [OLD_TITLE, NEW_TITLE] = ID_TITLES_BY_ROLE[registerRole];
const ownerColumns = data.owner_columns.map(([heading, cells]) =>
  createTextColumn(heading, (asset) => cells[asset.id]),
);

/** @param {AssetChange} asset */
function createChangeGallery(asset) {
  if (!registerRole) return createComparisonGallery(asset);
  return createGallery([createImageFigure(asset.old_picture || asset.new_picture, "In the survey")]);
}

/** @param {AssetChange} asset */
const getChangeSymbol = (asset) => CHANGE_SYMBOLS[asset.change];

/** @param {AssetChange} asset */
const formatChangeTitle = (asset) => `${asset.class_name} · ${formatIdentifier(asset.change)}`;

initKeyFigures((assets) =>
  Object.keys(CHANGE_SYMBOLS).map((change) => {
    const count = assets.filter((asset) => asset.change === change).length;
    return createCountFigure(formatIdentifier(change), count, change === "missing");
  }),
);
initDetailPanel((asset) => [
  createDetailHeader(getChangeSymbol(asset), formatChangeTitle(asset), "", [
    CHANGE_DESCRIPTIONS[asset.change],
    asset.remark && formatSentence(asset.remark),
  ]),
  createPropertyList({
    Chainage: asset.chainage,
    Side: asset.side,
    "WGS 84": formatCoordinates(asset),
    [`Number, ${OLD_TITLE.toLowerCase()}`]: asset.old_id,
    [`Number, ${NEW_TITLE.toLowerCase()}`]: asset.new_id,
    Residual: formatNumber(asset.residual_m, 2, "m"),
    ...Object.fromEntries(ownerColumns.map(({ title, getText }) => [`Register: ${title}`, getText(asset)])),
  }),
  createChangeGallery(asset),
]);
initLegend(getElement("legend"), {
  groups: /** @type {AssetChange["change"][]} */ (Object.keys(CHANGE_SYMBOLS)),
  getGroup: (asset) => asset.change,
  getSymbol: (change) => CHANGE_SYMBOLS[change],
});
initLegend(getElement("statuses"), {
  groups: [...new Set(page.items.map((asset) => asset.class_name))].sort(),
  getGroup: (asset) => asset.class_name,
  formatLabel: String,
});
initItemTable([
  createTextColumn("Change", (asset) => formatIdentifier(asset.change), { getSymbol: getChangeSymbol }),
  createTextColumn("Class", (asset) => asset.class_name),
  ...omitIfEmpty(createTextColumn("Chainage", (asset) => asset.chainage, { getSortKey: (asset) => asset.chainage_m })),
  ...omitIfEmpty(createTextColumn("Side", (asset) => asset.side)),
  createTextColumn(OLD_TITLE, (asset) => asset.old_id),
  createTextColumn(NEW_TITLE, (asset) => asset.new_id),
  createCoordinatesColumn(),
  createNumberColumn("Residual, m", (asset) => asset.residual_m, 2),
  ...ownerColumns,
]);
initMap({ getSymbol: getChangeSymbol, getTooltip: formatChangeTitle });
page.selectInitialItem();
