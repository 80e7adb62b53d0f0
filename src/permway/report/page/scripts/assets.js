// Entry script of the asset report.

/** @typedef {Asset} Item */
/** @typedef {AssetPageData} PageData */

const STATUS_DESCRIPTIONS = {
  found: "",
  doubtful: "Doubtful, and not counted.",
  confirmed: "",
  rejected: "Not counted.",
};
const REJECTED_SYMBOL = createSymbol(GREY, "cross", { hollow: true });
const photos = toRecords(data.photos);
const sightingsByAssetId = Map.groupBy(toRecords(data.sightings), (sighting) => sighting.asset_id);
/** @type {Map<string, MarkerSymbol>} */
const classSymbolCache = new Map();

/** @param {Asset} asset */
const isCounted = (asset) => asset.status === "found" || asset.status === "confirmed";

/** @param {Asset} asset */
const formatAssetName = (asset) => `${asset.class_name} ${asset.id}`;

/** @param {string} className */
function getClassSymbol(className) {
  const symbol = classSymbolCache.get(className) ?? createClassSymbol(data.choices.indexOf(className));
  classSymbolCache.set(className, symbol);
  return symbol;
}

/** @param {Asset} asset */
const getAssetSymbol = (asset) =>
  asset.status === "rejected" ? REJECTED_SYMBOL : { ...getClassSymbol(asset.class_name), hollow: !isCounted(asset) };

/** @param {PixelBox} box */
const toRectangle = ([left, top, right, bottom]) => ({ x: left, y: top, width: right - left, height: bottom - top });

/** @param {PixelBox} box */
const toViewBox = (box) => Object.values(toRectangle(box)).join(" ");

/** @type {(box: PixelBox, stroke: string, strokeWidth: number) => SVGElement} */
const createBoxOutline = (box, stroke, strokeWidth) =>
  createSvg("rect", {
    ...toRectangle(box),
    fill: "none",
    stroke,
    "stroke-width": strokeWidth,
    "vector-effect": "non-scaling-stroke",
  });

/**
 * The crop with its bounding box, and a thumbnail that locates the box in the whole photo.
 * @param {Sighting} sighting
 */
function createSightingFigure({ photo: photoIndex, box, picture: fileName, window: cropBox, confidence, drawn_by }) {
  const photo = photos[photoIndex];
  /** @type {PixelBox} */
  const photoBox = [0, 0, photo.width_px, photo.height_px];
  const createBackground = () => createSvg("rect", { ...toRectangle(photoBox), fill: BORDER_COLOR });
  const viewBox = toViewBox(fileName ? cropBox : photoBox);
  const onerror = () => crop.replaceWith(createHtml("div", { class: "crop" }, MISSING_IMAGE_MESSAGE));
  /** @type {SVGElement} */
  const crop = createSvg(
    "svg",
    { class: "crop", viewBox, role: "img", "aria-label": `The box in ${photo.name}` },
    fileName
      ? createSvg("image", {
          href: getImageUrl(fileName),
          ...toRectangle(cropBox),
          preserveAspectRatio: "none",
          onerror,
        })
      : createBackground(),
    createBoxOutline(box, NAVY, 3.5),
    createBoxOutline(box, "#f0e442", 1.5),
  );
  const locatorAttributes = { class: "locator", viewBox: toViewBox(photoBox), "aria-hidden": true };
  const locator = fileName && createSvg("svg", locatorAttributes, createBackground(), createBoxOutline(box, NAVY, 2));
  const caption = createHtml(
    "span",
    {},
    photo.name,
    createHtml("br"),
    drawn_by ? `drawn by ${drawn_by}` : `confidence ${formatNumber(confidence, 2)}`,
  );
  return createHtml("figure", { "data-photo": photoIndex }, crop, createHtml("figcaption", {}, locator, caption));
}

/** @param {Asset} asset A page that carries its own images has at most the asset's best. */
const listShownSightings = (asset) =>
  (sightingsByAssetId.get(asset.id) ?? []).filter(({ picture }) => !data.image_urls || picture === asset.picture);

/** @param {Asset} asset */
const createAssetLink = (asset) =>
  createHtml("button", { class: "link", onclick: () => page.selectItem(asset) }, formatAssetName(asset));

/** The list of defects is rendered by the server, and replaced after each decision. */
function groupCurrentDefects() {
  const elements = getElement("defects").querySelectorAll("li.open, li.proposed");
  return Map.groupBy(elements, (element) => Number(element.getAttribute("data-subject-id")));
}

let defectsByAssetId = groupCurrentDefects();
page.on(["edit"], () => {
  defectsByAssetId = groupCurrentDefects();
});

/** @param {Asset} asset */
const formatDefects = (asset) =>
  (defectsByAssetId.get(asset.id) ?? [])
    .map((element) => `${element.getAttribute("data-kind")}${element.matches(".proposed") ? " (proposed)" : ""}`)
    .join("; ");

/** @param {Asset} asset */
function createProposalLists(asset) {
  const proposals = (defectsByAssetId.get(asset.id) ?? []).filter((element) => element.matches(".proposed"));
  const items = proposals.map((element) => element.cloneNode(true));
  return items.length ? [createHtml("ul", { class: "defect-list" }, items)] : [];
}

/** @param {Asset} asset */
function renderAssetDetail(asset) {
  const parentAsset = page.getItem(asset.part_of);
  const parts = page.items.filter((other) => other.part_of === asset.id);
  const partLinks = parts.flatMap((part) => [", ", createAssetLink(part)]).slice(1);
  return [
    createDetailHeader(getAssetSymbol(asset), formatAssetName(asset), asset.chainage, [
      `Within ${formatNumber(asset.uncertainty_m, 2, "m")} of here, 95 times in 100.`,
      asset.review && formatSentence(formatReviewAction(asset) + formatReviewer(asset)),
      [STATUS_DESCRIPTIONS[asset.status], asset.remark && formatSentence(asset.remark)].join(" ").trim(),
      asset.class_name !== asset.detected_class && `Detected as ${asset.detected_class}.`,
      formatDefects(asset) && `Defects: ${formatDefects(asset)}.`,
      asset.note && `Note: ${asset.note}`,
    ]),
    ...createProposalLists(asset),
    createPropertyList({
      "WGS 84": formatCoordinates(asset),
      "Easting, northing":
        asset.easting_m !== null && `${formatNumber(asset.easting_m, 2)}, ${formatNumber(asset.northing_m, 2)}`,
      "From the line": asset.offset_m !== null && `${formatNumber(Math.abs(asset.offset_m), 1, "m")} ${asset.side}`,
      "Along the line": !asset.chainage && formatNumber(asset.distance_m, 1, "m"),
      "Nearest track": asset.nearest_track,
      Height: formatNumber(asset.height_m, 1, "m"),
      "Placed by": asset.method,
      Sightings: String(asset.sightings),
      Confidence: formatNumber(asset.confidence, 2),
      "Runner-up class": asset.runner_up_class,
      "Part of": parentAsset && createAssetLink(parentAsset),
      Carries: parts.length > 0 && createHtml("span", {}, partLinks),
    }),
    createGallery(listShownSightings(asset).map(createSightingFigure)),
  ];
}

/** @param {Asset[]} assets */
function listAssetFigures(assets) {
  const uncertaintiesM = Float64Array.from(assets.filter(isCounted), (asset) => asset.uncertainty_m).sort();
  const count = uncertaintiesM.length;
  const medianM = (uncertaintiesM[(count - 1) >> 1] + uncertaintiesM[count >> 1]) / 2;
  return [
    { label: "counted", value: formatTotal(count), unit: pluralize(count, "asset") },
    createCountFigure("doubtful, not counted", assets.filter((asset) => asset.status === "doubtful").length, true),
    { label: "median uncertainty", value: count ? formatTotal(medianM, 2) : "–", unit: "m" },
    createCountFigure("reviewed", assets.filter((asset) => asset.review).length),
  ];
}

initKeyFigures(listAssetFigures);
initDetailPanel(renderAssetDetail);
initLegend(getElement("legend"), {
  groups: data.choices,
  getGroup: (asset) => asset.class_name,
  getSymbol: getClassSymbol,
  formatLabel: String,
  isCounted,
  listsEmptyGroups: true,
});
initLegend(getElement("statuses"), { groups: Object.keys(STATUS_DESCRIPTIONS), getGroup: (asset) => asset.status });
initItemTable([
  createNumberColumn("No.", (asset) => asset.id),
  createTextColumn("Class", (asset) => asset.class_name, { getSymbol: getAssetSymbol }),
  ...omitIfEmpty({
    title: page.items[0]?.chainage ? "Chainage" : "Along",
    getText: (asset) => asset.chainage || formatNumber(asset.distance_m, 1, "m"),
    getSortKey: (asset) => asset.chainage_m ?? asset.distance_m,
  }),
  ...omitIfEmpty(createTextColumn("Side", (asset) => asset.side)),
  ...omitIfEmpty(createTextColumn("Defects", formatDefects)),
  createCoordinatesColumn(),
  createNumberColumn("± m", (asset) => asset.uncertainty_m, 2),
  createNumberColumn("Seen", (asset) => asset.sightings),
  {
    title: "Status",
    getText: (asset) => (asset.note ? `${asset.status}: ${asset.note}` : asset.status),
    getSortKey: (asset) => asset.status,
  },
]);
initMap({
  route: photos,
  routeName: "flight path",
  getSymbol: getAssetSymbol,
  getTooltip: formatAssetName,
  keyEntries: [createKeyEntry(createSymbol(MUTED_COLOR, "circle", { hollow: true }), "hollow: not counted")],
});
page.selectInitialItem();
