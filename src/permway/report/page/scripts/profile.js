// The chart of drop against chainage. It also highlights the range that is visible in the strip.

const PROFILE_MARGIN_PX = { left: 34, right: 6, top: 20, bottom: 20 };
const PROFILE_VIEW_LENGTHS_M = { "1 km": 1000, "100 m": 100 };
const STRIP_RANGE_COLOR = "#fff3cd";
const DEFAULT_BAY_LENGTH_M = 0.6; // A typical sleeper spacing, for changes in format 1, which have no length_m.
const MAX_SITE_LABELS = 15;
const PROFILE_BAND_PITCH_PX = 13;

/** @param {TrackItem} bay */
const getHalfLengthM = (bay) => (bay.length_m || DEFAULT_BAY_LENGTH_M) / 2;

/**
 * Returns the index of the first bay that ends after `positionM`.
 * @param {number} positionM
 */
const findBayIndex = (positionM) =>
  findPartitionIndex(page.items, (bay) => bay.position_m + getHalfLengthM(bay) > positionM);

/** @type {(startM: number, endM: number) => Item[]} */
const getBaysInRange = (startM, endM) => page.items.slice(findBayIndex(startM), findBayIndex(endM) + 1);

/** @param {number} positionM */
function findNearestBay(positionM) {
  const nextIndex = findPartitionIndex(page.items, (bay) => bay.position_m >= positionM);
  const neighbors = page.items.slice(Math.max(0, nextIndex - 1), nextIndex + 1);
  return neighbors.sort((a, b) => Math.abs(a.position_m - positionM) - Math.abs(b.position_m - positionM))[0];
}

/**
 * Bays that start in the same pixel column merge into one bar, which spans all of their drops.
 * @param {Item[]} bays
 * @param {DropGetter} getDropMm
 * @param {(positionM: number) => number} toX
 */
function computeBars(bays, getDropMm, toX) {
  /** @type {Map<number, ProfileBar>} */
  const barsByX = new Map();
  for (const bay of bays) {
    const dropMm = getDropMm(bay) ?? 0;
    const x = Math.round(toX(bay.position_m - getHalfLengthM(bay)));
    const width = Math.max(1, Math.round(toX(bay.position_m + getHalfLengthM(bay))) - x);
    const { minDropMm = dropMm, maxDropMm = dropMm } = barsByX.get(x) ?? {};
    barsByX.set(x, { x, width, minDropMm: Math.min(minDropMm, dropMm), maxDropMm: Math.max(maxDropMm, dropMm) });
  }
  return [...barsByX.values()];
}

/** @param {ProfileOptions} options */
function initProfile(options) {
  const { getDropMm, limitMm, getStripRange } = options;
  const { getBaselineDropMm = () => null, getWorkSites = () => [], bands = [], markedLayers = [] } = options;
  const { left, right, top, bottom } = PROFILE_MARGIN_PX;
  const canvas = queryElement("#profile canvas", HTMLCanvasElement);
  const startM = page.items[0].position_m - 0.4;
  const endM = page.items[page.items.length - 1].position_m + 0.4;
  const dropsMm = page.items.flatMap((bay) => [getDropMm(bay) ?? 0, getBaselineDropMm(bay) ?? 0]);
  const axisMinMm = dropsMm.reduce((a, b) => Math.min(a, b), -5);
  const axisMaxMm = 1.05 * dropsMm.reduce((a, b) => Math.max(a, b), limitMm ?? 30);
  const requestRepaint = attachPainter(canvas, paintProfile);
  let viewStartM = startM;
  let viewLengthM = endM - startM;
  let pxPerM = 1;
  /** @type {ProfileLayout | null} */
  let cachedLayout = null;
  /** @type {{ site: WorkSite, x: number, width: number }[]} */
  let siteLabels = [];
  getElement("profile").style.setProperty("--bands-height", `${bands.length * PROFILE_BAND_PITCH_PX}px`);
  /** @param {number} bandIndex The bands lie between the bars and the axis. */
  const getBandTop = (bandIndex) => canvas.clientHeight - bottom - (bands.length - bandIndex) * PROFILE_BAND_PITCH_PX;

  const getViewEndM = () => viewStartM + viewLengthM;
  /** @param {number} positionM */
  const clampToView = (positionM) => clamp(positionM, viewStartM, getViewEndM());
  /** @param {number} positionM */
  const toX = (positionM) => left + (positionM - viewStartM) * pxPerM;

  function getLayout() {
    if (cachedLayout?.viewStartM === viewStartM && cachedLayout.pxPerM === pxPerM) return cachedLayout;
    const bays = getBaysInRange(viewStartM, getViewEndM());
    /** @type {(series: LayeredSeries) => LayerBars} */
    const computeLayerBars = (series) => {
      const baysBySymbol = Map.groupBy(bays, series.getSymbol);
      return series.layers.map((layer) => [layer, computeBars(baysBySymbol.get(layer) ?? [], getDropMm, toX)]);
    };
    const comparedBays = bays.filter((bay) => getBaselineDropMm(bay) !== null);
    cachedLayout = {
      viewStartM,
      pxPerM,
      layerBars: computeLayerBars(options),
      bandBars: bands.map(computeLayerBars),
      baselineBars: computeBars(comparedBays, getBaselineDropMm, toX),
    };
    return cachedLayout;
  }

  /**
   * @param {Context} context
   * @param {number} width
   * @param {number} height
   */
  function paintProfile(context, width, height) {
    const axisY = getBandTop(0);
    /** @param {number} dropMm */
    const toY = (dropMm) => top + ((dropMm - axisMinMm) / (axisMaxMm - axisMinMm)) * (axisY - top);
    /** @type {(dropMm: number, color: string) => void} */
    const drawHorizontalLine = (dropMm, color) =>
      strokeSegment(context, [left, toY(dropMm)], [width - right, toY(dropMm)], color);
    const stepMm = computeDepthTickStepMm((axisMaxMm - axisMinMm) / 2.5);
    pxPerM = (width - left - right) / viewLengthM;
    for (let tickMm = Math.ceil(axisMinMm / stepMm) * stepMm; tickMm <= axisMaxMm; tickMm += stepMm) {
      drawHorizontalLine(tickMm, "#e3e8ec");
      const overlapsBandLabel = bands.length > 0 && toY(tickMm) > getBandTop(0) - 4;
      if (!overlapsBandLabel) drawText(context, formatInUnit(tickMm, 0, "mm"), [left - 6, toY(tickMm)], "right");
    }
    drawChainageAxis(context, width, height - bottom);
    drawSiteLabels(context);
    drawBands(context, width);
    for (const [layer, bars] of getLayout().layerBars.filter(([symbol]) => markedLayers.includes(symbol))) {
      for (const bar of bars) drawSymbol(context, layer, [bar.x + bar.width / 2, top / 2]);
    }
    context.beginPath();
    context.rect(left, top, width - left - right, axisY - top);
    context.clip();

    drawBars(context, toY);
    drawHorizontalLine(0, MUTED_COLOR);
    drawCursor(context, axisY);
    drawStripRange(context, axisY);
    context.setLineDash([4, 3]);
    if (limitMm !== undefined) drawHorizontalLine(limitMm, TEXT_COLOR);
  }

  /**
   * @param {Context} context
   * @param {(dropMm: number) => number} toY
   */
  function drawBars(context, toY) {
    const { layerBars, baselineBars } = getLayout();
    for (const [layer, bars] of layerBars) {
      context.fillStyle = layer.hollow ? createHatchPattern(context) : layer.color;
      for (const bar of bars) {
        const rangeMm = layer.hollow
          ? [axisMinMm, axisMaxMm]
          : [Math.min(0, bar.minDropMm), Math.max(0, bar.maxDropMm)];
        const [topY, bottomY] = rangeMm.map(toY);
        context.fillRect(bar.x, topY, bar.width, bottomY - topY);
      }
    }
    context.fillStyle = TEXT_COLOR;
    for (const bar of baselineBars) context.fillRect(bar.x, toY(bar.maxDropMm) - 0.75, bar.width, 1.5);
  }

  /** @type {(context: Context, width: number) => void} */
  function drawBands(context, width) {
    for (const [bandIndex, layerBars] of getLayout().bandBars.entries()) {
      const y = getBandTop(bandIndex) + 2;
      drawText(context, bands[bandIndex].side, [left - 6, y + 5], "right");
      for (const [layer, bars] of layerBars) {
        context.fillStyle = layer.hollow ? createHatchPattern(context) : layer.color;
        for (const bar of bars) {
          const [startX, endX] = [bar.x, bar.x + bar.width].map((x) => clamp(x, left, width - right));
          context.fillRect(startX, y, endX - startX, PROFILE_BAND_PITCH_PX - 3);
        }
      }
    }
  }

  /**
   * @param {Context} context
   * @param {number} axisY
   */
  function drawCursor(context, axisY) {
    if (!page.selectedItem) return;
    const x = toX(page.selectedItem.position_m);
    strokeSegment(context, [x, top], [x, axisY], NAVY);
    for (const dx of [-4, 4]) strokeSegment(context, [x + dx, axisY], [x, axisY - 6], NAVY, 2);
  }

  /**
   * @param {Context} context
   * @param {number} axisY
   */
  function drawStripRange(context, axisY) {
    if (!getStripRange) return;
    const [startX, endX] = getStripRange().map(toX);
    context.globalCompositeOperation = "destination-over";
    context.fillStyle = STRIP_RANGE_COLOR;
    context.fillRect(startX, top, Math.max(5, endX - startX), axisY - top);
    context.globalCompositeOperation = "source-over";
  }

  /**
   * Draws the ticks whose multiple of the finest step is divisible by the stride, so that the labels are round.
   * @param {Context} context
   * @param {number} width
   * @param {number} axisY
   */
  function drawChainageAxis(context, width, axisY) {
    strokeSegment(context, [left, axisY], [width - right, axisY], GREY);
    const visibleTicks = data.ticks.filter(([positionM]) => positionM >= viewStartM && positionM <= getViewEndM());
    const stride = computeTickStep(Math.max(1, (2.5 * visibleTicks.length) / (width / 90)));
    for (const [positionM, label, stepMultiple] of visibleTicks) {
      if (stepMultiple % stride !== 0) continue;
      const x = toX(positionM);
      const halfWidth = context.measureText(label).width / 2;
      strokeSegment(context, [x, axisY], [x, axisY + 4], GREY);
      if (x > halfWidth && x + halfWidth < width) drawText(context, label, [x, axisY + 13]);
    }
  }

  /**
   * Labels the highest-ranked visible work sites, skipping a label that would overlap an earlier one.
   * @param {Context} context
   */
  function drawSiteLabels(context) {
    siteLabels = [];
    const visibleSites = getWorkSites().filter((site) => site.end_m > viewStartM && site.start_m < getViewEndM());
    for (const site of visibleSites.slice(0, MAX_SITE_LABELS)) {
      const label = String(site.id);
      const startX = toX(clampToView(site.start_m));
      const endX = toX(clampToView(site.end_m));
      const x = (startX + endX) / 2;
      const labelWidth = context.measureText(label).width + 8;
      if (siteLabels.some((other) => Math.abs(other.x - x) < labelWidth + 6)) continue;
      siteLabels.push({ site, x, width: labelWidth });
      strokeSegment(context, [startX, top - 2], [endX, top - 2], NAVY, 2);
      context.fillStyle = NAVY;
      context.fillRect(x - labelWidth / 2, top - 17, labelWidth, 15);
      drawText(context, label, [x, top - 9], "center", "#fff");
    }
  }

  /**
   * On a site's number, selects its worst bay. Otherwise the visible one: the top layer, then the largest drop.
   * @param {PointerEvent} event
   */
  function selectBayAtPointer(event) {
    if (event.type === "pointermove" && !event.buttons) return;
    const positionM = clampToView(viewStartM + (event.offsetX - left) / pxPerM);
    const isOnLabels = event.offsetY < top;
    const label = siteLabels.find(({ x, width }) => isOnLabels && Math.abs(event.offsetX - x) <= width / 2 + 3);
    if (label) return page.selectItem(page.getItem(label.site.worst_bay));
    const { layers, getSymbol } = bands[Math.floor((event.offsetY - getBandTop(0)) / PROFILE_BAND_PITCH_PX)] ?? options;
    const radiusPx = isOnLabels ? 7 : 2;
    const candidates = page.items.filter((bay) => Math.abs(bay.position_m - positionM) * pxPerM < radiusPx);
    /** @param {Item} bay */
    const getLayerIndex = (bay) => layers.indexOf(getSymbol(bay));
    candidates.sort((a, b) => getLayerIndex(b) - getLayerIndex(a) || (getDropMm(b) ?? 0) - (getDropMm(a) ?? 0));
    page.selectItem(candidates[0] ?? findNearestBay(positionM));
  }

  /** @param {number} positionM */
  function centerView(positionM) {
    viewStartM = clamp(positionM - viewLengthM / 2, startM, endM - viewLengthM);
  }

  /** @param {number} rangeStartM */
  function scrollToRange(rangeStartM, rangeEndM = rangeStartM) {
    if (rangeEndM < viewStartM - 0.5 || rangeStartM > getViewEndM() + 0.5) centerView((rangeStartM + rangeEndM) / 2);
    requestRepaint();
  }

  function addViewLengthSelect() {
    const lengths = Object.entries(PROFILE_VIEW_LENGTHS_M).filter(([, lengthM]) => 1.5 * lengthM < viewLengthM);
    if (!lengths.length) return;
    const select = createHtml(
      "select",
      { class: "control", "aria-label": "Length shown" },
      createHtml("option", { value: viewLengthM }, "All"),
      lengths.map(([label, value]) => createHtml("option", { value }, label)),
    );
    select.addEventListener("change", () => {
      viewLengthM = Number(select.value);
      centerView(page.selectedItem?.position_m ?? startM);
      requestRepaint();
    });
    getElement("profile-key").after(select);
  }

  function fitRange() {
    const bays = page.items.filter(isInRange);
    viewStartM = (bays[0] ?? page.items[0]).position_m - 0.4;
    viewLengthM = (bays.at(-1) ?? page.items[page.items.length - 1]).position_m + 0.4 - viewStartM;
    requestRepaint();
  }

  addViewLengthSelect();
  fitRange();
  page.on(["range"], fitRange);
  canvas.addEventListener("pointerdown", selectBayAtPointer);
  canvas.addEventListener("pointermove", selectBayAtPointer);
  page.on(["select"], () => page.selectedItem && scrollToRange(page.selectedItem.position_m));
  if (getStripRange) page.on(["scroll"], () => scrollToRange(...getStripRange()));
  page.on(["edit"], () => {
    cachedLayout = null;
    requestRepaint();
  });
}
