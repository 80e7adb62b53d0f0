// The map: a grid or tiles, the route, the markers, and a scale bar.

const ROUTE_COLOR = "#4f8fc0";
const RAILWAY_COLOR = "#5b5148";
const FOOTPRINT_COLOR = "#9fc3a040";
const GRID_COLOR = "#e4e8e2";
const MAX_SCALE_BAR_PX = 130;
const CULLING_MARGIN_PX = 40;
const SELECTION_MARGIN_PX = 20;
const MAX_STEP_RATIO = 5;
const SELECTION_METRES_PER_PX = 0.5;
const HIT_TOLERANCE_PX = 12;

/** @param {LatitudeLongitude[][]} shapes */
const projectShapes = (shapes = []) =>
  shapes.map((shape) => shape.map(([latitude, longitude]) => projectMercator({ latitude, longitude })));

/** @param {MapOptions} options */
function initMap({
  route = [],
  routeName = "",
  getSymbol,
  getTooltip,
  hasMarker = () => true,
  keyEntries = [],
  hasRouteDots,
}) {
  const canvas = queryElement("#map", HTMLCanvasElement);
  const northArrow = queryElement("#north svg", SVGElement);
  const viewport = new Viewport(canvas);
  const routePoints = projectLocations(route);
  const routeRanges = findUnbrokenRanges(routePoints);
  const allPoints = [...routePoints, ...projectLocations(page.items)];
  const origin = allPoints[0] ?? viewport.center;
  const railways = projectShapes(data.railways);
  const alignmentRad = computeAlignmentRad(allPoints);
  const requestRepaint = attachPainter(canvas, paintMap);
  const drawTiles = initTileLayer(requestRepaint);
  /** @type {MapLayout | null} */
  let cachedLayout = null;
  let isAutoFit = true;
  /** Whether a selection moves the map: not the page's own first, which should leave the whole survey in view. */
  let followsSelection = false;
  const drawChainageMarks = createChainageMarkPainter();
  const listFittedPoints = () => (page.range ? projectLocations(page.items.filter(isInRange)) : allPoints);
  let fittedPoints = listFittedPoints();

  /** Layout positions are in pixels from `origin`, so that panning does not invalidate them. */
  function getLayout() {
    const { worldSizePx, rotationRad } = viewport;
    if (cachedLayout?.worldSizePx === worldSizePx && cachedLayout.rotationRad === rotationRad) return cachedLayout;
    const points = page
      .getFilteredItems()
      .filter(hasCoordinates)
      .filter(hasMarker)
      .map((item) => {
        const [x, y] = viewport.toPixels(projectMercator(item), origin);
        return { item, x, y };
      });
    /** @param {Point[]} shape */
    const toPixelShape = (shape) => shape.map((point) => viewport.toPixels(point, origin));
    cachedLayout = {
      worldSizePx,
      rotationRad,
      markers: layOutMarkers(points, worldSizePx < MAX_WORLD_SIZE_PX ? MIN_CLUSTER_SIZE : Infinity),
      route: toPixelShape(routePoints),
      footprints: projectShapes(data.footprints).map(toPixelShape),
      railways: railways.map(toPixelShape),
    };
    return cachedLayout;
  }

  /**
   * @param {Context} context
   * @param {number} width
   * @param {number} height
   */
  function paintMap(context, width, height) {
    if (isAutoFit) viewport.fitPoints(fittedPoints.length ? fittedPoints : allPoints);
    followsSelection = true;
    const { rotationRad, metresPerPx } = viewport;
    const corners = [-width, width].flatMap((x) => [-height, height].map((y) => viewport.toWorld([x / 2, y / 2])));
    const [originX, originY] = viewport.toPixels(origin);
    const gridStepM = computeTickStep(MAX_SCALE_BAR_PX * metresPerPx);
    const gridStepPx = gridStepM / metresPerPx;
    const visibleMarkers = getLayout().markers.filter(
      ({ x, y }) =>
        Math.abs(x + originX) < width / 2 + CULLING_MARGIN_PX && Math.abs(y + originY) < height / 2 + CULLING_MARGIN_PX,
    );
    context.save();
    context.translate(width / 2, height / 2);
    context.rotate(rotationRad);
    drawGrid(context, rotatePoint([originX, originY], -rotationRad), gridStepPx, Math.hypot(width, height) / 2);
    drawTiles(context, viewport, corners);
    context.rotate(-rotationRad);
    context.translate(originX, originY);
    drawShapes(context, getLayout(), routeRanges);
    drawChainageMarks(context, viewport, origin);
    drawCameras(context);
    for (const marker of visibleMarkers) drawLeaderLine(context, marker);
    drawSelection(context);
    for (const marker of visibleMarkers) {
      if (marker.items.length > 1) drawCluster(context, marker, getSymbol);
      else drawSymbol(context, getSymbol(marker.items[0]), [marker.x, marker.y]);
    }
    context.restore();
    drawScaleBar(context, height, gridStepM, gridStepPx);
    northArrow.style.rotate = `${rotationRad}rad`;
  }

  /** @param {Context} context */
  function drawCameras(context) {
    for (const point of hasRouteDots ? getLayout().route : []) drawDisc(context, point, 2.5, ROUTE_COLOR, 0.7);
    if (page.cameraPosition)
      drawDisc(context, viewport.toPixels(projectMercator(page.cameraPosition), origin), 5, ROUTE_COLOR, 2);
  }

  /** @param {Context} context */
  function drawSelection(context) {
    const item = page.selectedItem;
    if (!hasCoordinates(item)) return;
    const marker = getLayout().markers.find(({ items }) => items.includes(item));
    const anchor = viewport.toPixels(projectMercator(item), origin);
    drawDisc(context, anchor, (item.uncertainty_m ?? 0) / viewport.metresPerPx, "#12304a18", 0.7);
    drawDisc(context, marker ? [marker.x, marker.y] : anchor, (marker?.radius ?? 4) + 4, "#ffe9a8", 2);
  }

  /** @param {Point} pointerPx */
  function findItemsAt([pointerX, pointerY]) {
    const [originX, originY] = viewport.toPixels(origin);
    /** @param {MapMarker} marker */
    const computeGapPx = ({ x, y, radius }) => Math.hypot(x + originX - pointerX, y + originY - pointerY) - radius;
    const candidates = getLayout().markers.filter((marker) => computeGapPx(marker) < HIT_TOLERANCE_PX);
    return candidates.sort((a, b) => computeGapPx(a) - computeGapPx(b))[0]?.items ?? [];
  }

  function handleViewChange() {
    isAutoFit = false;
    requestRepaint();
  }

  function enableAutoFit() {
    isAutoFit = true;
    requestRepaint();
  }

  /** @param {Item[]} items */
  function zoomToCluster(items) {
    const minWorldSizePx = 2 * viewport.worldSizePx;
    viewport.fitPoints(projectLocations(items));
    viewport.zoomBy(Math.max(1, minWorldSizePx / viewport.worldSizePx));
    handleViewChange();
  }

  function panToSelection() {
    const item = page.selectedItem;
    if (!(followsSelection && hasCoordinates(item))) return;
    const worldPoint = projectMercator(item);
    const isClustered = getLayout().markers.some(({ items }) => items.length > 1 && items.includes(item));
    if (isClustered && viewport.metresPerPx > SELECTION_METRES_PER_PX) {
      viewport.center = worldPoint;
      viewport.zoomBy(viewport.metresPerPx / SELECTION_METRES_PER_PX);
      isAutoFit = false;
    }
    if (isAutoFit) return;
    const [x, y] = viewport.toPixels(worldPoint).map((offsetPx) => Math.abs(offsetPx) + SELECTION_MARGIN_PX);
    if (x > canvas.clientWidth / 2 || y > canvas.clientHeight / 2) viewport.center = worldPoint;
  }

  viewport.rotationRad = alignmentRad;
  const { zoomIn, zoomOut } = viewport.bindControls(handleViewChange);
  getElement("zoom-in").addEventListener("click", zoomIn);
  getElement("zoom-out").addEventListener("click", zoomOut);
  viewport.bindPointerGestures(handleViewChange, (pointerPx) => {
    const items = findItemsAt(pointerPx);
    if (items.length > 1) zoomToCluster(items);
    else page.selectItem(items[0]);
  });
  canvas.addEventListener("mousemove", (event) => {
    const items = findItemsAt(viewport.getPointerPosition(event));
    canvas.style.cursor = items.length ? "pointer" : "";
    if (items.length > 1) canvas.title = `${items.length} here: click to zoom in`;
    else canvas.title = items.length ? getTooltip(items[0]) : "";
  });
  bindKeys(canvas, { 0: enableAutoFit });
  getElement("fit").addEventListener("click", enableAutoFit);
  getElement("north").addEventListener("click", () => {
    viewport.rotationRad = viewport.rotationRad ? 0 : alignmentRad;
    requestRepaint();
  });
  page.on(["filter", "edit"], () => {
    cachedLayout = null;
    requestRepaint();
  });
  page.on(["range"], () => {
    fittedPoints = listFittedPoints();
    enableAutoFit();
  });
  page.on(["photo"], requestRepaint);
  page.on(["select"], () => {
    panToSelection();
    requestRepaint();
  });

  populateElement(getElement("map-key"), {}, [
    railways.length > 0 && createKeyEntry(createLineStyle(RAILWAY_COLOR, "M-7-2H7M-7 2H7"), "railway"),
    routePoints.length > 0 && createKeyEntry(createLineStyle(ROUTE_COLOR), routeName),
    data.footprints?.length && createKeyEntry(createSymbol(FOOTPRINT_COLOR, "square"), "ground seen"),
    keyEntries,
  ]);
}

/**
 * @param {Context} context
 * @param {MapLayout} layout
 * @param {number[][]} routeRanges
 */
function drawShapes(context, { footprints, railways, route }, routeRanges) {
  context.beginPath();
  for (const [firstVertex, ...otherVertices] of footprints) {
    context.moveTo(...firstVertex);
    for (const vertex of otherVertices) context.lineTo(...vertex);
  }
  context.fillStyle = FOOTPRINT_COLOR;
  context.fill();
  context.lineJoin = "round";
  for (const railway of railways) {
    strokePolyline(context, railway, RAILWAY_COLOR, 4);
    strokePolyline(context, railway, "#fff", 1.6);
  }
  for (const [start, end] of routeRanges) {
    strokePolyline(context, route.slice(start, end), "#fffa", 3.5);
    strokePolyline(context, route.slice(start, end), ROUTE_COLOR, 1.5);
  }
}

/**
 * The start and end index of each part of a route. A step far longer than the median one was not surveyed.
 * @param {Point[]} points
 */
function findUnbrokenRanges(points) {
  const steps = points.slice(1).map(([x, y], index) => Math.hypot(x - points[index][0], y - points[index][1]));
  const moves = Float64Array.from(steps.filter(Boolean)).sort();
  const maxStep = MAX_STEP_RATIO * moves[moves.length >> 1];
  const starts = [0, ...steps.flatMap((step, index) => (step > maxStep ? [index + 1] : []))];
  return starts.map((start, index) => [start, starts[index + 1] ?? points.length]);
}

/**
 * @param {Context} context
 * @param {Point} center
 * @param {number} radiusPx
 * @param {string} fillStyle
 * @param {number} lineWidth
 */
function drawDisc(context, [x, y], radiusPx, fillStyle, lineWidth) {
  context.beginPath();
  context.arc(x, y, radiusPx, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle, strokeStyle: NAVY, lineWidth });
  context.fill();
  context.stroke();
}

/**
 * @param {Context} context Rotated so that north is up.
 * @param {Point} originPx
 * @param {number} stepPx
 * @param {number} radiusPx
 */
function drawGrid(context, [originX, originY], stepPx, radiusPx) {
  const maxIndex = Math.ceil(radiusPx / stepPx) + 1;
  for (let index = -maxIndex; index <= maxIndex; index++) {
    const x = (originX % stepPx) + index * stepPx;
    const y = (originY % stepPx) + index * stepPx;
    strokeSegment(context, [x, -radiusPx], [x, radiusPx], GRID_COLOR);
    strokeSegment(context, [-radiusPx, y], [radiusPx, y], GRID_COLOR);
  }
}

/**
 * @param {Context} context
 * @param {number} canvasHeight
 * @param {number} lengthM
 * @param {number} lengthPx
 */
function drawScaleBar(context, canvasHeight, lengthM, lengthPx) {
  const left = 16;
  const top = canvasHeight - 16;
  const label = lengthM < 1000 ? `${lengthM} m` : `${lengthM / 1000} km`;
  context.fillStyle = "#fffd";
  context.fillRect(left - 10, top - 19, lengthPx + 34, 30);
  Object.assign(context, { fillStyle: NAVY, strokeStyle: NAVY, lineWidth: 1 });
  context.strokeRect(left, top, lengthPx, 5);
  context.fillRect(left, top, lengthPx / 2, 5);
  drawText(context, "0", [left, top - 8], "center", TEXT_COLOR);
  drawText(context, label, [left + lengthPx, top - 8], "center", TEXT_COLOR);
}
