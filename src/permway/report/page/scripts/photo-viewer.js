// A zoomable photo. It loads only the tiles on screen, at the screen's resolution, so the photo's size does not matter.

const PHOTO_TILE_SIZE_PX = 1024; // as in review/photos.py
const CACHED_TILE_COUNT = 64; // what a 4K screen shows, and as much preloaded
const MAX_MAGNIFICATION = 16;
const BOX_CONTEXT_FACTOR = 3; // the view's size, in sizes of the box that it centers

/** The viewport's world coordinates are the photo's pixels, so its `worldSizePx` is the magnification. */
class PhotoViewer {
  /** @type {ViewedPhoto | null} */
  photo = null;
  /** @type {(context: Context) => void} Draws over the photo, in the viewport's pixels. */
  drawOverlay = () => {};
  /** @type {PhotoView | null} The view that is likely to come next. */
  #preloadedView = null;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {PhotoViewerOptions} options
   */
  constructor(canvas, { getTileUrl, onTap, onTileError }) {
    this.canvas = canvas;
    this.getTileUrl = getTileUrl;
    this.viewport = new Viewport(canvas, [0.01, MAX_MAGNIFICATION]);
    this.requestRepaint = attachPainter(canvas, (context, width, height) => this.#paintPhoto(context, width, height));
    this.getTile = createImageCache(CACHED_TILE_COUNT, this.requestRepaint, onTileError);
    this.viewport.bindPointerGestures(this.requestRepaint, (point) => onTap(this.viewport.toWorld(point)));
    this.viewport.bindControls(this.requestRepaint, { wheelNeedsFocus: false });
  }

  /**
   * @param {ViewedPhoto} photo
   * @param {PixelBox | null} box The region to center, or null for the whole photo.
   */
  showPhoto(photo, box) {
    const { scale, center } = this.#computeView(photo, box);
    this.photo = photo;
    this.#preloadedView = null;
    Object.assign(this.viewport, { worldSizePx: scale, center });
    this.requestRepaint();
  }

  /**
   * Loads the tiles that `showPhoto` would need, after those on screen: decoding 100 MP takes about a second.
   * @param {ViewedPhoto} photo
   * @param {PixelBox | null} box
   */
  preloadPhoto(photo, box) {
    this.#preloadedView = this.#computeView(photo, box);
    this.requestRepaint();
  }

  /**
   * @param {ViewedPhoto} photo
   * @param {PixelBox | null} box
   * @returns {PhotoView}
   */
  #computeView(photo, box) {
    const { clientWidth, clientHeight } = this.canvas;
    const wholeScale = Math.min(clientWidth / photo.width_px, clientHeight / photo.height_px);
    const [left, top, right, bottom] = box ?? [0, 0, photo.width_px, photo.height_px];
    const boxScale = Math.min(clientWidth / (right - left), clientHeight / (bottom - top)) / BOX_CONTEXT_FACTOR;
    const scale = clamp(boxScale, wholeScale, Math.max(wholeScale, 2));
    /** @type {(middle: number, size: number, viewSize: number) => number} */
    const keepInside = (middle, size, viewSize) => {
      const margin = Math.min(size, viewSize / scale) / 2;
      return clamp(middle, margin, size - margin);
    };
    const x = keepInside((left + right) / 2, photo.width_px, clientWidth);
    return { photo, scale, center: [x, keepInside((top + bottom) / 2, photo.height_px, clientHeight)] };
  }

  /**
   * @param {Context} context
   * @param {number} width
   * @param {number} height
   */
  #paintPhoto(context, width, height) {
    const { photo, viewport } = this;
    if (!photo) return;
    const tiles = this.#requestTiles({ photo, scale: viewport.worldSizePx, center: viewport.center });
    context.translate(width / 2, height / 2);
    for (const { image, origin, reduction } of tiles) {
      const [x, y] = viewport.toPixels(origin);
      const scale = viewport.worldSizePx * reduction;
      if (image) context.drawImage(image, x, y, image.naturalWidth * scale, image.naturalHeight * scale);
    }
    this.drawOverlay(context);
    if (this.#preloadedView && tiles.every(({ image }) => image)) this.#requestTiles(this.#preloadedView);
  }

  /**
   * Returns the overview, which is one tile and shows until the others have loaded, and then the view's own tiles.
   * @param {PhotoView} view
   */
  #requestTiles({ photo, scale, center }) {
    const longSidePx = Math.max(photo.width_px, photo.height_px);
    const overviewLevel = Math.max(0, Math.ceil(Math.log2(longSidePx / PHOTO_TILE_SIZE_PX)));
    const viewLevel = clamp(Math.round(-Math.log2(scale * devicePixelRatio) - 0.25), 0, overviewLevel);
    return [...new Set([overviewLevel, viewLevel])].flatMap((level) => {
      const spanPx = PHOTO_TILE_SIZE_PX * 2 ** level;
      /** @type {(middle: number, viewSize: number, size: number) => number[]} */
      const listIndices = (middle, viewSize, size) => {
        const first = Math.max(0, Math.floor((middle - viewSize / scale / 2) / spanPx));
        const end = Math.ceil(Math.min(size, middle + viewSize / scale / 2) / spanPx);
        return Array.from({ length: end - first }, (_, offset) => first + offset);
      };
      return listIndices(center[1], this.canvas.clientHeight, photo.height_px).flatMap((row) =>
        listIndices(center[0], this.canvas.clientWidth, photo.width_px).map((column) => ({
          image: this.getTile(this.getTileUrl(photo, level, column, row)),
          origin: /** @type {Point} */ ([column * spanPx, row * spanPx]),
          reduction: 2 ** level,
        })),
      );
    });
  }
}
