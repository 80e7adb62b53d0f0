// The map's projection, its view transform, and the input that changes the transform.

const EQUATOR_LENGTH_M = 40075016.686;
const TILE_SIZE_PX = 256;
const MIN_WORLD_SIZE_PX = TILE_SIZE_PX * 2;
const MAX_WORLD_SIZE_PX = TILE_SIZE_PX * 2 ** 23;
const MIN_FIT_WIDTH_M = 20;
const MIN_ANISOTROPY = 0.6; // Difference over sum of the covariance's eigenvalues: 0.6 is a 2:1 shape.
const MAX_TAP_MOVEMENT_PX = 6;
const PAN_STEP_PX = 80;

/**
 * @template {OptionalCoordinates} T
 * @param {T | null} location
 * @returns {location is T & Coordinates}
 */
function hasCoordinates(location) {
  return location?.latitude != null;
}

/**
 * Web Mercator world coordinates, from 0 to 1, with y increasing southward.
 * @param {Coordinates} coordinates
 * @returns {Point}
 */
function projectMercator({ latitude, longitude }) {
  return [longitude / 360 + 0.5, 0.5 - Math.asinh(Math.tan((latitude * Math.PI) / 180)) / (2 * Math.PI)];
}

/** @param {OptionalCoordinates[]} locations Those without coordinates are skipped. */
const projectLocations = (locations) => locations.filter(hasCoordinates).map(projectMercator);

/** @type {(point: Point, angleRad: number) => Point} */
const rotatePoint = ([x, y], angleRad) => [
  x * Math.cos(angleRad) - y * Math.sin(angleRad),
  x * Math.sin(angleRad) + y * Math.cos(angleRad),
];

/** @type {(a: Point, b: Point) => number} */
const computeDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/**
 * Returns the rotation that makes the principal axis of an elongated survey horizontal, as on a railway's plans.
 * It is 0, north up, for other shapes.
 * @param {Point[]} points
 */
function computeAlignmentRad(points) {
  const mean = [0, 1].map((axis) => computeMean(points.map((point) => point[axis])));
  /** @type {(a: number, b: number) => number} */
  const computeCovariance = (a, b) => computeMean(points.map((point) => (point[a] - mean[a]) * (point[b] - mean[b])));
  const [xx, yy, xy] = [computeCovariance(0, 0), computeCovariance(1, 1), computeCovariance(0, 1)];
  return Math.hypot(xx - yy, 2 * xy) > MIN_ANISOTROPY * (xx + yy) ? -Math.atan2(2 * xy, xx - yy) / 2 : 0;
}

/** Pixel coordinates are relative to the center of the canvas unless stated otherwise. */
class Viewport {
  /** @type {Point} */
  center = [0.5, 0.5];
  worldSizePx = TILE_SIZE_PX;
  rotationRad = 0;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {[min: number, max: number]} worldSizeRangePx
   */
  constructor(canvas, worldSizeRangePx = [MIN_WORLD_SIZE_PX, MAX_WORLD_SIZE_PX]) {
    this.worldSizeRangePx = worldSizeRangePx;
    this.canvas = canvas;
  }

  get metresPerPx() {
    return EQUATOR_LENGTH_M / Math.cosh(2 * Math.PI * (0.5 - this.center[1])) / this.worldSizePx;
  }

  /** @param {Point} worldPoint Returned in pixels from `origin`, which is in world coordinates too. */
  toPixels([x, y], origin = this.center) {
    return rotatePoint([(x - origin[0]) * this.worldSizePx, (y - origin[1]) * this.worldSizePx], this.rotationRad);
  }

  /**
   * @param {Point} pixelPoint
   * @returns {Point}
   */
  toWorld(pixelPoint) {
    const [x, y] = rotatePoint(pixelPoint, -this.rotationRad);
    return [this.center[0] + x / this.worldSizePx, this.center[1] + y / this.worldSizePx];
  }

  /**
   * @param {MouseEvent} event
   * @returns {Point}
   */
  getPointerPosition({ clientX, clientY }) {
    const bounds = this.canvas.getBoundingClientRect();
    return [clientX - bounds.left - bounds.width / 2, clientY - bounds.top - bounds.height / 2];
  }

  /** @param {Point} offsetPx */
  panBy(offsetPx) {
    this.center = this.toWorld(offsetPx);
  }

  /**
   * @param {number} factor
   * @param {Point} fixedPointPx
   */
  zoomBy(factor, [x, y] = [0, 0]) {
    this.panBy([x, y]);
    this.worldSizePx = clamp(this.worldSizePx * factor, ...this.worldSizeRangePx);
    this.panBy([-x, -y]);
  }

  /** @param {Point[]} worldPoints */
  fitPoints(worldPoints) {
    if (!worldPoints.length) return;
    const pixelPoints = worldPoints.map((point) => this.toPixels(point));
    const [left, top] = pixelPoints.reduce((a, b) => [Math.min(a[0], b[0]), Math.min(a[1], b[1])]);
    const [right, bottom] = pixelPoints.reduce((a, b) => [Math.max(a[0], b[0]), Math.max(a[1], b[1])]);
    this.panBy([(left + right) / 2, (top + bottom) / 2]);
    const minWidthPx = MIN_FIT_WIDTH_M / this.metresPerPx;
    const widthFactor = Math.max(50, this.canvas.clientWidth - 120) / Math.max(right - left, minWidthPx);
    const heightFactor = (this.canvas.clientHeight - 90) / Math.max(bottom - top, minWidthPx / 2);
    this.zoomBy(Math.min(widthFactor, heightFactor));
  }

  /**
   * Binds dragging, pinching and tapping.
   * @param {() => void} onChange
   * @param {(positionPx: Point) => void} onTap
   */
  bindPointerGestures(onChange, onTap) {
    const { canvas } = this;
    /** @type {Map<number, Point>} */
    const pointerPositions = new Map();
    let movementPx = 0;

    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      movementPx = pointerPositions.size ? Infinity : 0;
      pointerPositions.set(event.pointerId, this.getPointerPosition(event));
    });
    canvas.addEventListener("pointermove", (event) => {
      const previous = pointerPositions.get(event.pointerId);
      if (!previous) return;
      const current = this.getPointerPosition(event);
      const pivot = [...pointerPositions.values()].find((position) => position !== previous);
      if (pivot) this.zoomBy(computeDistance(current, pivot) / (computeDistance(previous, pivot) || 1), pivot);
      else this.panBy([previous[0] - current[0], previous[1] - current[1]]);
      movementPx += computeDistance(previous, current);
      pointerPositions.set(event.pointerId, current);
      onChange();
    });
    canvas.addEventListener("pointerup", (event) => {
      const wasPressed = pointerPositions.delete(event.pointerId);
      if (wasPressed && movementPx < MAX_TAP_MOVEMENT_PX) onTap(this.getPointerPosition(event));
    });
    canvas.addEventListener("pointercancel", (event) => pointerPositions.delete(event.pointerId));
  }

  /**
   * Binds the wheel, double clicks and the keys. Returns the handlers for zoom buttons.
   * With `wheelNeedsFocus`, the wheel scrolls the page while the canvas has no focus.
   * @param {() => void} onChange
   */
  bindControls(onChange, { wheelNeedsFocus = true } = {}) {
    const { canvas } = this;
    /** @type {(factor: number, event?: MouseEvent) => void} */
    const handleZoom = (factor, event) => {
      this.zoomBy(factor, event && this.getPointerPosition(event));
      onChange();
    };
    /** @type {(xSteps: number, ySteps: number) => void} */
    const handlePan = (xSteps, ySteps) => {
      this.panBy([PAN_STEP_PX * xSteps, PAN_STEP_PX * ySteps]);
      onChange();
    };
    const zoomIn = () => handleZoom(2);
    const zoomOut = () => handleZoom(0.5);

    canvas.addEventListener("wheel", (event) => {
      if (wheelNeedsFocus && document.activeElement !== canvas && !event.ctrlKey) return;
      event.preventDefault();
      handleZoom(2 ** clamp(-event.deltaY / 200, -1, 1), event);
    });
    canvas.addEventListener("dblclick", (event) => handleZoom(2, event));
    bindKeys(canvas, {
      ArrowLeft: () => handlePan(-1, 0),
      ArrowRight: () => handlePan(1, 0),
      ArrowUp: () => handlePan(0, -1),
      ArrowDown: () => handlePan(0, 1),
      "+": zoomIn,
      "=": zoomIn,
      "-": zoomOut,
    });
    return { zoomIn, zoomOut };
  }
}
