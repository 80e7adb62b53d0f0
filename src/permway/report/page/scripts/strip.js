// The scrollable mosaic of the track. One sticky canvas draws the range that corresponds to the scroll position.

const STRIP_LABEL_HEIGHT_PX = 46;
const STRIP_CACHE_CAPACITY = 24;
const MAX_NARROW_STRIP_M = 2.5; // A wider strip includes the shoulders.
const STRIP_BAND_HEIGHT_PX = 15;
const POSITION_LABEL_WIDTH_PX = 90;
const MAX_SCROLL_WIDTH_PX = 8e6; // Browsers limit the width of an element to little more than this.

/**
 * @param {StripTile[]} tiles
 * @param {(bay: Item) => MarkerSymbol} getSymbol
 * @param {ProfileSeries} series
 * @returns {RangeGetter} The function that returns the visible range.
 */
function initStrip(tiles, getSymbol, { getDropMm, bands = [] }) {
  const container = getElement("strip");
  const canvas = queryElement("#strip canvas", HTMLCanvasElement);
  const spacer = queryElement("#strip div", HTMLElement);
  const overlayCheckbox = queryElement("#overlay", HTMLInputElement);
  const startM = tiles[0].start_m;
  const endM = tiles[tiles.length - 1].end_m;
  container.classList.toggle("wide", tiles[0].width_m > MAX_NARROW_STRIP_M);
  const imageHeight = canvas.clientHeight - STRIP_LABEL_HEIGHT_PX;
  const pxPerM = imageHeight / tiles[0].width_m;
  const requestRepaint = attachPainter(canvas, paintStrip);
  const getImage = createImageCache(STRIP_CACHE_CAPACITY, requestRepaint);
  const labelStride = Math.max(2, Math.ceil(POSITION_LABEL_WIDTH_PX / pxPerM / DEFAULT_BAY_LENGTH_M));
  const topSide = data.is_mirrored ? "right" : "left";
  let viewStartM = startM;

  const getViewLengthM = () => canvas.clientWidth / pxPerM;
  const getScrollPxPerM = () =>
    (container.scrollWidth - container.clientWidth) / (endM - startM - getViewLengthM()) || pxPerM;
  /** @param {number} positionM */
  const toX = (positionM) => (positionM - viewStartM) * pxPerM;

  /**
   * @param {Context} context
   * @param {number} width
   */
  function paintStrip(context, width) {
    const viewEndM = viewStartM + getViewLengthM();
    context.fillStyle = createHatchPattern(context);
    context.fillRect(0, 0, Math.min(width, toX(endM)), imageHeight);
    for (const tile of tiles.filter(({ start_m, end_m }) => end_m > viewStartM && start_m < viewEndM)) {
      drawTile(context, tile, width);
    }
    const firstBayIndex = findBayIndex(viewStartM);
    for (const [offset, bay] of getBaysInRange(viewStartM, viewEndM).entries()) {
      drawBay(context, bay, firstBayIndex + offset);
    }
    for (const band of bands) drawBand(context, band, getBaysInRange(viewStartM, viewEndM));
  }

  /** @type {(context: Context, tile: StripTile, width: number) => void} */
  function drawTile(context, tile, width) {
    const [left, right] = [tile.start_m, tile.end_m].map((positionM) => Math.round(toX(positionM)));
    // A missing image leaves a plain background, since hatching means track that was not judged.
    context.fillStyle = "#fff";
    context.fillRect(left, 0, right - left, imageHeight);
    const centerX = (Math.max(left, 0) + Math.min(right, width)) / 2;
    if (!getImage(getImageUrl(tile.picture))) drawText(context, "Image not loaded from report_files", [centerX, 40]);
    for (const fileName of [tile.picture, overlayCheckbox.checked && tile.drop_picture]) {
      const image = fileName && getImage(getImageUrl(fileName));
      if (image) context.drawImage(image, left, 0, right - left, imageHeight);
    }
  }

  /** @type {(context: Context, band: TrackBand, bays: Item[]) => void} */
  function drawBand(context, band, bays) {
    const height = STRIP_BAND_HEIGHT_PX;
    const [top, labelTop] = band.side === topSide ? [0, height] : [imageHeight - height, imageHeight - 2 * height];
    for (const bay of bays) {
      const { hollow, color } = band.getSymbol(bay);
      const width = 2 * getHalfLengthM(bay) * pxPerM;
      context.fillStyle = hollow ? createHatchPattern(context) : color;
      context.fillRect(toX(bay.position_m) - width / 2, top, width - 1, height);
      drawText(context, band.getText(bay), [toX(bay.position_m), top + height / 2 + 0.5], "center", TEXT_COLOR);
    }
    const label = convertLabel(`${band.side} shoulder, mm`);
    context.fillStyle = "#fffd";
    context.fillRect(0, labelTop, context.measureText(label).width + 8, height);
    drawText(context, label, [4, labelTop + height / 2], "left", TEXT_COLOR);
  }

  /**
   * @param {Context} context
   * @param {Item} bay
   * @param {number} bayIndex
   */
  function drawBay(context, bay, bayIndex) {
    const symbol = getSymbol(bay);
    const x = toX(bay.position_m);
    const y = imageHeight + 16;
    const width = 2 * getHalfLengthM(bay) * pxPerM;
    const left = x - width / 2;
    context.fillStyle = symbol.hollow ? createHatchPattern(context) : symbol.color;
    context.fillRect(left, imageHeight + 2, width, 4);
    if (symbol.hollow && overlayCheckbox.checked) {
      // Without hatching, an unmeasured bay would look like level ballast.
      context.globalAlpha = 0.55;
      context.fillRect(left, 0, width, imageHeight);
      context.globalAlpha = 1;
    }
    drawSymbol(context, symbol, [x - 12, y]);
    const dropLabel = symbol.hollow ? "?" : formatInUnit(getDropMm(bay), 0, "mm");
    drawText(context, dropLabel, [x - 2, y + 0.5], "left", TEXT_COLOR);
    const hasPositionLabel = bayIndex % labelStride === 0 && x > 30 && x < canvas.clientWidth - 30;
    if (hasPositionLabel) drawText(context, formatTrackPosition(bay), [x, y + 19]);
    if (bay !== page.selectedItem) return;
    for (const style of [
      { strokeStyle: NAVY, lineWidth: 5 },
      { strokeStyle: "#fff", lineWidth: 2 },
    ]) {
      Object.assign(context, style);
      context.strokeRect(left, 2.5, width, imageHeight - 5);
    }
  }

  function scrollToSelection() {
    if (!page.selectedItem) return;
    const positionM = page.selectedItem.position_m;
    const viewLengthM = getViewLengthM();
    const offsetM = positionM - viewStartM;
    if (offsetM < 0.5 || offsetM > viewLengthM - 0.5) {
      viewStartM = clamp(positionM - viewLengthM / 2, startM, Math.max(startM, endM - viewLengthM));
      container.scrollLeft = (viewStartM - startM) * getScrollPxPerM();
    }
    requestRepaint();
  }

  /** @param {number} offset */
  function moveSelection(offset) {
    const selectedIndex = page.selectedItem ? page.items.indexOf(page.selectedItem) : -1;
    page.selectItem(page.items[clamp(selectedIndex + offset, 0, page.items.length - 1)]);
  }

  bindKeys(container, {
    ArrowRight: () => moveSelection(1),
    ArrowLeft: () => moveSelection(-1),
    End: () => moveSelection(Infinity),
    Home: () => moveSelection(-Infinity),
  });
  spacer.style.width = `${Math.min(MAX_SCROLL_WIDTH_PX, (endM - startM) * pxPerM)}px`;
  container.addEventListener("scroll", () => {
    viewStartM = startM + container.scrollLeft / getScrollPxPerM();
    page.emit("scroll");
  });
  canvas.addEventListener("click", ({ offsetX }) => page.selectItem(findNearestBay(viewStartM + offsetX / pxPerM)));
  overlayCheckbox.addEventListener("change", requestRepaint);
  page.on(["edit", "scroll"], requestRepaint);
  page.on(["select", "layout"], scrollToSelection);
  return () => [viewStartM, viewStartM + getViewLengthM()];
}
