// Boxes over a PhotoViewer: shows them, and lets a drag draw one, or move it or a corner. It knows nothing of assets.

const HANDLE_RADIUS_PX = matchMedia("(pointer: coarse)").matches ? 18 : 9;

/** @type {(a: Point, b: Point) => PixelBox} */
const spanBox = ([x0, y0], [x1, y1]) => [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];

/** @type {(box: PixelBox, from: Point, to: Point) => PixelBox} */
const shiftBox = ([left, top, right, bottom], [x0, y0], [x1, y1]) => [
  left + x1 - x0,
  top + y1 - y0,
  right + x1 - x0,
  bottom + y1 - y0,
];

/** @type {(box: PixelBox) => Point[]} Clockwise, so that corner i is opposite corner i + 2. */
const listCorners = ([left, top, right, bottom]) => [
  [left, top],
  [right, top],
  [right, bottom],
  [left, bottom],
];

class BoxEditor {
  /** @type {EditorBox[]} */
  boxes = [];
  /** Whether a drag draws a new box, instead of moving the photo. */
  isDrawing = false;
  /** @type {{ anchor: Point, start: Point, box: PixelBox, source: EditorBox | null, isMove?: boolean } | null} */
  #drag = null;

  /**
   * @param {PhotoViewer} viewer
   * @param {(box: PixelBox, source: EditorBox | null) => void} onBox `source` is the box that was corrected.
   */
  constructor(viewer, onBox) {
    this.viewer = viewer;
    const { canvas, viewport } = viewer;
    viewer.drawOverlay = (context) => this.#drawBoxes(context);
    // The capture phase runs before the viewer's own listener, which would start to pan.
    canvas.addEventListener("pointerdown", (event) => this.#startDrag(event), { capture: true });
    canvas.addEventListener("pointermove", (event) => {
      if (!this.#drag) return;
      const { anchor, source, isMove } = this.#drag;
      const point = viewport.toWorld(viewport.getPointerPosition(event));
      this.#drag.box = isMove && source ? shiftBox(source.box, anchor, point) : spanBox(anchor, point);
      viewer.requestRepaint();
    });
    canvas.addEventListener("pointerup", (event) => {
      const drag = this.#drag;
      this.cancelDrag();
      if (drag && computeDistance(drag.start, viewport.getPointerPosition(event)) >= MAX_TAP_MOVEMENT_PX / 2) {
        onBox(drag.box, drag.source);
      }
    });
    canvas.addEventListener("pointercancel", () => this.cancelDrag());
  }

  cancelDrag() {
    this.#drag = null;
    this.viewer.requestRepaint();
  }

  /** @param {Point} point In the photo's pixels. Returns the smallest box around it. */
  findBox([x, y]) {
    /** @param {EditorBox} entry */
    const getSize = ({ box }) => box[2] - box[0] + box[3] - box[1];
    const around = this.boxes.filter(({ box }) => box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3]);
    return around.sort((a, b) => getSize(a) - getSize(b)).at(0);
  }

  /** @param {PointerEvent} event */
  #startDrag(event) {
    const { viewport, canvas } = this.viewer;
    const start = viewport.getPointerPosition(event);
    const handles = this.boxes
      .filter((source) => source.isEditable)
      .flatMap((source) =>
        listCorners(source.box).map((corner, index, corners) => ({
          source,
          anchor: corners[(index + 2) % 4],
          distancePx: computeDistance(viewport.toPixels(corner), start),
        })),
      );
    const handle = handles
      .sort((a, b) => a.distancePx - b.distancePx)
      .find((each) => each.distancePx < HANDLE_RADIUS_PX);
    const anchor = viewport.toWorld(start);
    const inside = this.findBox(anchor);
    const moveGrip = inside?.isMovable ? { source: inside, anchor, isMove: true } : null;
    const grip = this.isDrawing ? { source: null, anchor } : (handle ?? moveGrip);
    this.cancelDrag();
    if (!grip || !event.isPrimary || event.button) return;
    event.stopImmediatePropagation();
    canvas.setPointerCapture(event.pointerId);
    this.#drag = { ...grip, start, box: grip.source?.box ?? spanBox(anchor, anchor) };
  }

  /** @param {Context} context */
  #drawBoxes(context) {
    const drag = this.#drag;
    for (const entry of this.boxes) if (entry !== drag?.source) this.#drawBox(context, entry);
    if (drag) this.#drawBox(context, { box: drag.box, label: "", color: "#fff", isEditable: true });
  }

  /**
   * @param {Context} context
   * @param {EditorBox} entry
   */
  #drawBox(context, { box, label, color, isEditable, isDashed }) {
    const corners = listCorners(box).map((corner) => this.viewer.viewport.toPixels(corner));
    const outline = [...corners, corners[0]];
    context.setLineDash(isDashed ? [6, 4] : []);
    strokePolyline(context, outline, NAVY, 3.5);
    strokePolyline(context, outline, color, 1.5);
    context.setLineDash([]);
    for (const corner of isEditable ? corners : []) drawDisc(context, corner, HANDLE_RADIUS_PX / 2, color, 1);
    if (!label) return;
    const [[x, top], , [, bottom]] = corners;
    // Above its box, the label would be cut off at the canvas's top edge.
    const y = top - 24 < -this.viewer.canvas.clientHeight / 2 ? bottom + 32 : top;
    context.fillStyle = color;
    context.fillRect(x, y - 24, context.measureText(label).width + 8, 16);
    drawText(context, label, [x + 4, y - 15], "left", TEXT_COLOR);
  }
}
