// The map's tile layer. No tile is requested until the user selects a background.

const OSM_TILE_TEMPLATE = "https://tile.openstreetmap.org/{z}/{x}/{y}.png";
const MAX_TILE_ZOOM = 19;
const TILE_CACHE_CAPACITY = 400;

/**
 * Converts an XYZ, TMS or WMTS URL to a template with {z}, {x}, and {y} or {-y}. Returns null for any other URL.
 * @param {string} url
 */
function parseTileTemplate(url) {
  /** @type {Partial<Record<string, string>>} */
  const replacements = { tilematrix: "{z}", tilecol: "{x}", tilerow: "{y}", z: "{z}", x: "{x}", y: "{y}", s: "a" };
  let template = url.trim().replace(/%7B/gi, "{").replace(/%7D/gi, "}");
  template = template.replace(/\{(\w+)\}/g, (placeholder, name) => replacements[name.toLowerCase()] ?? placeholder);
  if (/[?&]layer=/i.test(template) && !template.includes("{z}")) {
    // The URL of a single WMTS tile. Its zoom level may have a prefix, as in EPSG:3857:15.
    template = template
      .replace(/([?&]tilematrix=[^&]*?(?:%3A)?)\d+(?=&|$)/i, "$1{z}")
      .replace(/([?&]tilecol=)\d+/i, "$1{x}")
      .replace(/([?&]tilerow=)\d+/i, "$1{y}");
  }
  const isValid = [/^https?:\/\//i, /\{z\}/, /\{x\}/, /\{-?y\}/].every((pattern) => pattern.test(template));
  return isValid ? template : null;
}

/**
 * Binds the background controls.
 * @param {() => void} requestRepaint
 * @returns {(context: Context, viewport: Viewport, worldCorners: Point[]) => void} The function that draws the tiles.
 *   Its `context` has north up and its origin at the viewport's center.
 */
function initTileLayer(requestRepaint) {
  const sourceSelect = queryElement("#background", HTMLSelectElement);
  const urlField = queryElement("#tile-address", HTMLInputElement);
  const retryButton = getElement("tile-retry");
  const message = getElement("tile-message");
  /** @type {string | null} */
  let template = null;
  const getTileImage = createImageCache(TILE_CACHE_CAPACITY, requestRepaint, () => {
    if (template) message.textContent ||= "Some tiles did not load. Check the address and the network, or zoom out.";
  });

  function updateTemplate() {
    const isCustom = sourceSelect.value === "own";
    if (isCustom) template = parseTileTemplate(urlField.value);
    else template = sourceSelect.value === "osm" ? OSM_TILE_TEMPLATE : null;
    getTileImage.clear();
    urlField.hidden = !isCustom;
    retryButton.hidden = !template;
    getElement("attribution").hidden = template !== OSM_TILE_TEMPLATE;
    message.textContent = "";
    if (isCustom && urlField.value && !template) {
      message.textContent =
        "Give a Web Mercator address with {z}, {x} and {y}, or {TileMatrix}, {TileCol} and {TileRow}.";
    } else if (template === OSM_TILE_TEMPLATE && location.protocol === "file:") {
      message.textContent = "OpenStreetMap may refuse a page opened from disk. If so, open it with permway review.";
    }
    requestRepaint();
  }
  sourceSelect.addEventListener("change", updateTemplate);
  urlField.addEventListener("change", updateTemplate);
  retryButton.addEventListener("click", updateTemplate);

  return (context, { center, worldSizePx }, worldCorners) => {
    if (!template) return;
    const zoom = clamp(Math.round(Math.log2(worldSizePx / TILE_SIZE_PX)), 0, MAX_TILE_ZOOM);
    const tilesPerSide = 2 ** zoom;
    const drawnSizePx = worldSizePx / tilesPerSide + 0.5; // The overlap hides seams between tiles.
    const [columns, rows] = [0, 1].map((axis) => worldCorners.map((corner) => Math.floor(corner[axis] * tilesPerSide)));
    for (let row = Math.max(0, Math.min(...rows)); row <= Math.min(tilesPerSide - 1, Math.max(...rows)); row++) {
      for (let column = Math.min(...columns); column <= Math.max(...columns); column++) {
        const wrappedColumn = ((column % tilesPerSide) + tilesPerSide) % tilesPerSide;
        /** @type {Record<string, number>} */
        const values = { z: zoom, x: wrappedColumn, y: row, "-y": tilesPerSide - 1 - row };
        const image = getTileImage(template.replace(/\{(z|x|-?y)\}/g, (_, name) => String(values[name])));
        const left = (column / tilesPerSide - center[0]) * worldSizePx;
        const top = (row / tilesPerSide - center[1]) * worldSizePx;
        if (image) context.drawImage(image, left, top, drawnSizePx, drawnSizePx);
      }
    }
  };
}
