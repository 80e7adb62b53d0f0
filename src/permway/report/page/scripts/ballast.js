// Entry script of the ballast report.

/** @typedef {Bay} Item */
/** @typedef {BallastPageData} PageData */

const VERDICT_SYMBOLS = {
  sufficient: createSymbol(PALE_BLUE, "circle"),
  unknown: createSymbol(GREY, "square", { hollow: true }),
  insufficient: createSymbol(VERMILION, "wedge"),
};
const NARROW_SYMBOL = createSymbol(PALETTE[3], "diamond");
const SHOULDER_SYMBOLS = { ...VERDICT_SYMBOLS, insufficient: NARROW_SYMBOL };
const stripTiles = data.tiles ? toRecords(data.tiles) : [];
const hasShoulders = data.shoulder_design !== null;

let workSites = toRecords(data.sites);
const getWorkSites = () => workSites;
// A review replaces data.sites. This listener is added first, so that the others read the new sites.
page.on(["edit"], () => {
  workSites = toRecords(data.sites);
});

/** @type {(site: WorkSite, bay: Bay | null) => boolean} */
const containsBay = (site, bay) => bay !== null && site.start_m < bay.position_m && bay.position_m < site.end_m;

/** @param {Bay} bay */
const isNarrow = (bay) => bay.shoulder_verdict === "insufficient";

/** @type {(bay: Bay, side: Side) => Verdict} */
const getShoulderVerdict = (bay, side) => bay[`${side}_shoulder_verdict`] ?? "unknown";

/** @type {(bay: Bay, side: Side, unit?: string) => string} */
function formatShoulderWidth(bay, side, unit = "mm") {
  const widthMm = bay[`${side}_shoulder_mm`] ?? null;
  if (widthMm !== null) return unit ? formatNumber(widthMm, 0, unit) : formatInUnit(widthMm, 0, "mm");
  return bay[`${side}_shoulder_rule_verdict`] === "sufficient" ? "level" : "?";
}

/** @type {(bay: Bay, side: Side) => string} */
function describeShoulder(bay, side) {
  const verdict = getShoulderVerdict(bay, side);
  const ruleVerdict = bay[`${side}_shoulder_rule_verdict`];
  const remark = bay[`${side}_shoulder_remark`];
  const review = verdict === ruleVerdict ? "" : ` by review; by the rules ${ruleVerdict}`;
  return review || remark ? `${side} shoulder ${verdict}${review}${remark && `: ${remark}`}` : "";
}

/** @type {(bay: Bay, name: "height_mm" | "litres", unit: string) => string} */
function formatBothShoulders(bay, name, unit) {
  const values = SIDES.map((side) => formatInUnit(bay[`${side}_shoulder_${name}`] ?? null, 0, unit));
  return values.some(Boolean) ? `left ${values[0] || "?"}, right ${values[1] || "?"} ${getDisplayUnit(unit).name}` : "";
}

/**
 * Returns the parts of the strip's depth overlay that cover a bay's image. 100cqw is the strip's width.
 * @param {Bay} bay
 */
const createBayOverlays = ({ position_m }) =>
  stripTiles
    .filter((tile) => tile.start_m < position_m + 1 && tile.end_m > position_m - 1)
    .map(({ start_m, end_m, width_m, drop_picture }) => {
      const [left, width] = [start_m - position_m, end_m - start_m].map((lengthM) => (100 * lengthM) / width_m);
      const style = `left: calc(50% + ${left}cqw); width: ${width}cqw; background-image: url("${getImageUrl(drop_picture)}")`;
      return createHtml("span", { class: "overlay", style });
    });

/** @param {Bay} bay */
function createBayHeader(bay) {
  const site = workSites.find((candidate) => containsBay(candidate, bay));
  const verdicts = hasShoulders ? `crib ${bay.verdict}, shoulders ${bay.shoulder_verdict}` : bay.verdict;
  const symbol = bay.verdict !== "insufficient" && isNarrow(bay) ? NARROW_SYMBOL : VERDICT_SYMBOLS[bay.verdict];
  const subtitle = site ? `Bay ${bay.id}, in work site ${site.id}` : `Bay ${bay.id}`;
  const reasons = [bay.reason, ...shoulderBands.map(({ side }) => describeShoulder(bay, side))].filter(Boolean);
  return createDetailHeader(symbol, `${formatTrackPosition(bay)} · ${verdicts}`, subtitle, [
    ...(reasons.length ? reasons : ["no rule fired"]).map(formatSentence),
    bay.review &&
      `Verdict given: ${bay.verdict}, ${formatReviewAction(bay)}${formatReviewer(bay)}. By the rules it is ${bay.rule_verdict}.`,
    bay.note && `Note: ${bay.note}`,
    bay.heaped && "Stone is heaped over sleepers or fastenings.",
    bay.estimated && "Its distance along the track is estimated: the notices say why.",
    bay.borderline && "Borderline: the verdict could differ within the drop's uncertainty.",
  ]);
}

/** @param {Bay} bay */
function renderBayDetail(bay) {
  const frames = bay.last_frame ? `; frames ${bay.first_frame} to ${bay.last_frame}` : "";
  const imageCaption = `Facing ${bay.chainage ? "rising chainage" : "along the survey"}${frames}`;
  const zoneDrops = [bay.left_drop_mm, bay.centre_drop_mm, bay.right_drop_mm].map(
    (mm) => formatInUnit(mm, 0, "mm") || "?",
  );
  return [
    createBayHeader(bay),
    createGallery([createBayFigure(bay.picture, imageCaption, createBayOverlays(bay), data.is_mirrored)]),
    createHtml(
      "div",
      {},
      createCribSection(bay),
      data.shoulder_design && createShoulderSections(bay, data.shoulder_design),
      createPropertyList({
        "Mean drop": formatNumber(bay.drop_mm, 0, "mm"),
        Uncertainty: bay.drop_uncertainty_mm !== null && `± ${formatNumber(bay.drop_uncertainty_mm, 0, "mm")}`,
        "Left, centre, right": bay.drop_mm !== null && `${zoneDrops.join(", ")} ${getDisplayUnit("mm").name}`,
        "Deepest hollow": formatNumber(bay.deepest_mm, 0, "mm"),
        "Stone to fill": formatNumber(bay.fill_litres, 1, "litres"),
        "Crib seen": formatNumber(100 * bay.seen_share, 0, "%"),
        "Against the ends": formatBothShoulders(bay, "height_mm", "mm"),
        "Shoulders lack": formatBothShoulders(bay, "litres", "litres"),
        "Curve radius": formatNumber(bay.radius_m ?? null, 0, "m"),
        "WGS 84": formatCoordinates(bay),
      }),
    ),
  ];
}

/** @type {(title: string, boundary: "start" | "end") => TableColumn<WorkSite>} */
const createBoundaryColumn = (title, boundary) => ({
  title,
  getText: (site) => formatTrackPosition({ chainage: site[`${boundary}_chainage`], position_m: site[`${boundary}_m`] }),
  getSortKey: (site) => site[`${boundary}_m`],
});

/** @type {(title: string, name: keyof WorkSite & `${string}tonnes`) => TableColumn<WorkSite>} */
const createTonnesColumn = (title, name) => createNumberColumn(title, (site) => site[name], 2);

/** @type {TableColumn<WorkSite>[]} */
const workSiteColumns = [
  createNumberColumn("Site", (site) => site.id),
  createNumberColumn("Rank", (site) => site.rank),
  ...(workSites.some((site) => site.state !== "open")
    ? [createTextColumn("State", (/** @type {WorkSite} */ site) => site.state)]
    : []),
  createBoundaryColumn("From", "start"),
  createBoundaryColumn("To", "end"),
  createNumberColumn("Length, m", (site) => site.length_m, 1),
  createTonnesColumn("Stone, t", "tonnes"),
  createNumberColumn("Low bays", (site) => site.low_bays),
  createNumberColumn("Deepest, mm", (site) => site.deepest_mm),
  ...(hasShoulders
    ? [
        createNumberColumn("Narrowest, mm", (/** @type {WorkSite} */ site) => site.narrowest_mm),
        createTonnesColumn("Crib, t", "crib_tonnes"),
        createTonnesColumn("Left shoulder, t", "left_shoulder_tonnes"),
        createTonnesColumn("Right shoulder, t", "right_shoulder_tonnes"),
      ]
    : [createNumberColumn("Volume, m³", (/** @type {WorkSite} */ site) => site.cubic_metres, 2)]),
  createTextColumn("Not counted", (site) =>
    site.unknown_bays ? `${site.unknown_bays} unknown: about ${formatNumber(site.unknown_tonnes, 2, "t")}` : "",
  ),
];

/** @type {TrackBand[]} */
const shoulderBands = (hasShoulders ? SIDES : []).map((side) => ({
  side,
  layers: Object.values(SHOULDER_SYMBOLS),
  getSymbol: (bay) => SHOULDER_SYMBOLS[getShoulderVerdict(bay, side)],
  getText: (bay) => formatShoulderWidth(bay, side, ""),
  getWidthMm: (bay) => bay[`${side}_shoulder_mm`] ?? null,
}));

/** A site that the range cuts counts whole, as in the work order. */
const listSitesInRange = () =>
  workSites.filter((site) => getBaysInRange(site.start_m + 0.1, site.end_m - 0.1).some(isInRange));

/** @type {(sites: WorkSite[], name: (keyof WorkSite & `${string}tonnes`) | "length_m" | "unknown_bays") => number} */
const sumSites = (sites, name) => sumPrecisely(sites.map((site) => site[name]));

/** @type {(sites: WorkSite[], isSplit: boolean) => KeyFigure} */
function createStoneFigure(sites, isSplit) {
  const { name: unit, size } = getDisplayUnit("t");
  const [value, cribs, shoulders, unknown] = /** @type {const} */ ([
    "tonnes",
    "crib_tonnes",
    "shoulder_tonnes",
    "unknown_tonnes",
  ]).map((name) => formatTotal(sumSites(sites, name) / size, sumSites(sites, name) < 10 ? 2 : 1));
  const unknownCount = sumSites(sites, "unknown_bays");
  let label = "of stone to order";
  if (isSplit) label += `: ${cribs} ${unit} for cribs, ${shoulders} ${unit} for shoulders`;
  if (unknownCount) label += `, and about ${unknown} ${unit} more for ${formatCount(unknownCount, "unknown bay")}`;
  return { label, value, unit };
}

/** @type {(verdicts: Verdict[]) => VerdictCounts} */
const countVerdicts = (verdicts) =>
  Object.fromEntries([...Map.groupBy(verdicts, String)].map(([verdict, group]) => [verdict, group.length]));

/** @param {Bay[]} bays */
function listBallastFigures(bays) {
  const sites = listSitesInRange();
  const wholeCounts = page.range ? null : data.whole_counts;
  const cribs = wholeCounts?.cribs ?? countVerdicts(bays.map((bay) => bay.verdict));
  const shoulders =
    wholeCounts?.shoulders ?? countVerdicts(SIDES.flatMap((side) => bays.map((bay) => getShoulderVerdict(bay, side))));
  const bayCount = sumPrecisely(Object.values(cribs));
  const seenCount = 2 * bayCount - (shoulders.unknown ?? 0);
  const unknownCount = cribs.unknown ?? 0;
  const prefix = data.whole_counts && page.range ? "listed " : "";
  const allCribs = formatCount(bayCount, prefix + (seenCount ? "crib" : "bay"));
  const figures = [
    createCountFigure(`of ${allCribs} insufficient`, cribs.insufficient ?? 0, true),
    createStoneFigure(sites, seenCount > 0 || sumSites(sites, "shoulder_tonnes") > 0),
    {
      label: `in ${formatCount(sites.length, "work site")}`,
      value: formatTotal(sumSites(sites, "length_m"), 1),
      unit: "m",
    },
    { label: "unknown, not judged", value: formatTotal(unknownCount), unit: pluralize(unknownCount, "bay") },
  ];
  if (!seenCount) return figures;
  return [
    ...figures,
    createCountFigure(
      `of ${formatCount(2 * bayCount, `${prefix}shoulder`)} insufficient`,
      shoulders.insufficient ?? 0,
      true,
    ),
    // Rounded down, so that 100 means all.
    { label: "of shoulders seen", value: String(Math.floor((50 * seenCount) / bayCount)), unit: "%" },
  ];
}

initKeyFigures(listBallastFigures);
initDetailPanel(renderBayDetail);
initTable(getElement("sites"), {
  getRows: listSitesInRange,
  emptyMessage: "No work sites: no measured bay here is low.",
  isSelected: (site) => containsBay(site, page.selectedItem),
  onSelect: (site) => page.selectItem(page.getItem(site.worst_bay)),
  columns: workSiteColumns,
});
if (hasShoulders) {
  initLegend(getElement("statuses"), {
    groups: /** @type {Verdict[]} */ (["insufficient", "unknown", "sufficient"]),
    getGroup: (bay) => bay.shoulder_verdict ?? "unknown",
    getSymbol: (verdict) => SHOULDER_SYMBOLS[verdict],
    formatLabel: (verdict) => `shoulders ${verdict}`,
  });
}
initTrackPage({
  symbols: VERDICT_SYMBOLS,
  getGroup: (bay) => bay.verdict,
  getDropMm: (bay) => bay.drop_mm,
  getWorkSites,
  bands: shoulderBands,
  shoulderMarker: hasShoulders ? { symbol: NARROW_SYMBOL, label: "narrow shoulder", isMarked: isNarrow } : null,
  limitMm: data.low_mm,
  keyEntries: [
    createKeyEntry(createLineStyle(TEXT_COLOR, "M-7 0h5m4 0h5"), `low from ${formatNumber(data.low_mm, 0, "mm")}`),
  ],
  columns: [
    createNumberColumn("Bay", (bay) => bay.id),
    createPositionColumn(),
    createTextColumn(hasShoulders ? "Crib" : "Verdict", (bay) => bay.verdict, {
      getSymbol: (bay) => VERDICT_SYMBOLS[bay.verdict],
    }),
    createNumberColumn("Drop, mm", (bay) => bay.drop_mm),
    createNumberColumn("Deepest, mm", (bay) => bay.deepest_mm),
    createNumberColumn("Fill, litres", (bay) => bay.fill_litres, 1),
    createNumberColumn("Seen, %", (bay) => 100 * bay.seen_share),
    ...shoulderBands.map(createShoulderColumn),
    createTextColumn("Remarks", (bay) =>
      [
        bay.review,
        bay.note,
        bay.heaped && "heaped",
        bay.reason,
        ...shoulderBands.map(({ side }) => describeShoulder(bay, side)),
      ]
        .filter(Boolean)
        .join("; "),
    ),
  ],
});
page.selectInitialItem();
