// Editing assets: the forms for a class, a merge and a position, and the tools of the photo pane.

const MERGE_CANDIDATE_COUNT = 6;
const SELECTED_BOX_COLOR = "#f0e442";
const MARKED_BOX_COLOR = "#ff9ad5";
/** @type {Record<PhotoTool, string>} */
const TOOL_HINTS = {
  select: reviewData.is_editable ? "Drag a corner to correct a box. Click a box to choose its asset." : "",
  add: "Drag a box around an asset that has none. Scroll to zoom; [ and ] change the photo.",
  draw: "Drag this asset's box.",
  foot: "Click the ground at the asset's foot.",
  split: "In each photo, click the boxes that show another object. Then press Save split.",
};
if (reviewData.is_annotated)
  TOOL_HINTS.select = "Press A to box another asset. To correct a box, click it, then drag it or a corner.";
const photoPane = getElement("photo-pane");
const photoSlider = queryElement("#photo-slider", HTMLInputElement);
const photoById = new Map(photos.map((photo) => [photo.id, photo]));
/** @type {PhotoTool} */
let activeTool = "select";
/** @type {Map<number, PixelBox | null>} By photo id: where the selected asset is, or is expected. */
let assetViews = new Map();
/** @type {PhotoSighting[]} */
let photoSightings = [];
/** @type {Set<number>} */
const markedSightingIds = new Set();
let requestedPhotoId = -1;
let latestLoad = 0;
let lastAddedClass = "";
let pendingAdditionCount = 0;

const photoViewer = new PhotoViewer(queryElement("#photo", HTMLCanvasElement), {
  getTileUrl: (photo, level, column, row) => `photos/${photo.id}/${level}/${column}/${row}.jpg`,
  onTap: handlePhotoTap,
  // An image element hides the server's message, which names the cause.
  onTileError: () => fetchJson(`photos/${photoViewer.photo?.id}/3/0/0.jpg`).catch(showPhotoError),
});
const boxEditor = new BoxEditor(photoViewer, handleDrawnBox);

/** @param {Error} error */
function showPhotoError(error) {
  getElement("photo-hint").textContent = error.message;
}

const findOwnSightings = () => photoSightings.filter((sighting) => sighting.asset_id === page.selectedItem?.id);

/** @param {PhotoSighting} sighting */
function createEditorBox({ id, asset_id, box, is_propagated }) {
  const asset = page.getItem(asset_id);
  const isSelected = asset === page.selectedItem;
  const color = isSelected ? SELECTED_BOX_COLOR : "#fff";
  const isEditable = isSelected && activeTool === "select" && reviewData.is_editable;
  return {
    id,
    box,
    label: asset ? `${formatAssetName(asset)}${isCounted(asset) ? "" : `, ${asset.status}`}` : "",
    color: markedSightingIds.has(id) ? MARKED_BOX_COLOR : color,
    isEditable,
    isMovable: isEditable && reviewData.is_annotated,
    isDashed: is_propagated,
  };
}

function renderPhotoPane() {
  const { photo } = photoViewer;
  if (!photo) return;
  const expectedBox = !reviewData.has_only_annotations && !findOwnSightings().length && assetViews.get(photo.id);
  boxEditor.boxes = photoSightings.map(createEditorBox);
  if (expectedBox)
    boxEditor.boxes.push({ box: expectedBox, label: "expected", color: SELECTED_BOX_COLOR, isDashed: true });
  boxEditor.isDrawing = activeTool === "add" || activeTool === "draw";
  const viewNumber = [...assetViews.keys()].indexOf(photo.id) + 1;
  const name = page.selectedItem ? formatAssetName(page.selectedItem) : "";
  getElement("photo-name").textContent = `${photos.findIndex(({ id }) => id === photo.id) + 1}: ${photo.name}`;
  getElement("photo-view").textContent = viewNumber
    ? `${name}: ${viewNumber} of ${assetViews.size}`
    : name && `${name} is not here`;
  getElement("photo-hint").textContent = TOOL_HINTS[activeTool];
  getElement("save-split").hidden = activeTool !== "split";
  photoPane.dataset.tool = activeTool;
  for (const button of photoPane.querySelectorAll("button[data-tool]")) {
    button.setAttribute("aria-pressed", String(button.getAttribute("data-tool") === activeTool));
  }
  photoViewer.requestRepaint();
}

/** Reads the selected asset's views and the boxes of a photo, then shows both at once. */
async function loadPhoto(photoId = requestedPhotoId) {
  const load = ++latestLoad;
  const photo = photoById.get(photoId);
  if (photoPane.hidden || !photo) return;
  requestedPhotoId = photoId;
  photoSlider.value = String(photos.indexOf(photo));
  try {
    const [views, sightings] = await Promise.all([
      page.selectedItem ? fetchJson(`assets/${page.selectedItem.id}/views`) : [],
      fetchJson(`photos/${photoId}/boxes`),
    ]);
    if (load !== latestLoad) return;
    assetViews = new Map(views);
    photoSightings = sightings;
    if (photo !== photoViewer.photo) photoViewer.showPhoto(photo, assetViews.get(photoId) ?? null);
    renderPhotoPane();
    page.cameraPosition = hasCoordinates(photo) ? photo : null;
    page.emit("photo");
  } catch (error) {
    showPhotoError(/** @type {Error} */ (error));
  }
}

/** Returns those that the detail panel shows, best first. */
const listSelectedSightings = () => sightingsByAssetId.get(page.selectedItem?.id ?? -1) ?? [];

function openPhotoPane(photoIndex = listSelectedSightings()[0]?.photo ?? 0) {
  photoPane.hidden = false;
  photoViewer.photo = null;
  photoViewer.requestRepaint();
  photoViewer.canvas.focus();
  void loadPhoto(photos[photoIndex].id).then(() => preloadAdjacentPhoto(1));
}

/** @param {number} offset */
function findAdjacentViewId(offset) {
  const photoIds = [...assetViews.keys()];
  return photoIds.at((photoIds.indexOf(requestedPhotoId) + offset) % photoIds.length) ?? requestedPhotoId;
}

/** @param {number} offset */
async function stepView(offset) {
  await loadPhoto(findAdjacentViewId(offset));
  const nextPhoto = photoById.get(findAdjacentViewId(offset));
  if (nextPhoto) photoViewer.preloadPhoto(nextPhoto, assetViews.get(nextPhoto.id) ?? null);
}

/**
 * Shows the whole photo at once. Its boxes follow, since they wait for any decision that is being saved.
 * @param {number} offset
 */
function stepFlight(offset) {
  if (photoPane.hidden) return;
  photoSlider.stepUp(offset);
  const photo = photos[photoSlider.valueAsNumber];
  if (photo !== photoViewer.photo) {
    photoSightings = [];
    photoViewer.showPhoto(photo, null);
    renderPhotoPane();
  }
  void loadPhoto(photo.id);
  preloadAdjacentPhoto(offset || 1);
}

/** @param {number} offset */
function preloadAdjacentPhoto(offset) {
  const photo = photos[photoSlider.valueAsNumber + offset];
  if (photo) photoViewer.preloadPhoto(photo, null);
}

/** @param {PhotoTool} tool Choosing the active tool again returns to "select". */
function toggleTool(tool) {
  activeTool = tool === activeTool ? "select" : tool;
  markedSightingIds.clear();
  boxEditor.cancelDrag();
  if (photoPane.hidden) openPhotoPane();
  renderPhotoPane();
}

/** @type {(label: string, command: ReviewCommand) => void} */
const editSelectedAsset = (label, command) => {
  const asset = page.selectedItem;
  if (asset) void sendCommand(`${label} ${formatAssetName(asset)}`, { ...command, subject_id: asset.id });
  toggleTool("select");
};

/** @param {Point} point */
function handlePhotoTap(point) {
  const sighting = photoSightings.find(({ id }) => id === boxEditor.findBox(point)?.id);
  if (activeTool === "foot") {
    editSelectedAsset("move", { action: "moved", photo_id: photoViewer.photo?.id, point });
  } else if (activeTool === "split" && sighting && findOwnSightings().includes(sighting)) {
    if (!markedSightingIds.delete(sighting.id)) markedSightingIds.add(sighting.id);
    renderPhotoPane();
  } else if (activeTool === "select" && sighting) {
    page.selectItem(page.getItem(sighting.asset_id));
  }
}

/**
 * @param {PixelBox} box
 * @param {EditorBox | null} source
 */
function handleDrawnBox(box, source) {
  const photo_id = photoViewer.photo?.id;
  if (photo_id === undefined) return;
  if (activeTool === "add") {
    toggleTool("select");
    askForClass(
      "Class of the new asset",
      (value) => {
        lastAddedClass = value;
        pendingAdditionCount++;
        void sendCommand(`add ${value}`, { action: "added", photo_id, box, value }).then(() => pendingAdditionCount--);
      },
      lastAddedClass,
    );
  } else {
    const sighting_id = (source ?? findOwnSightings()[0])?.id;
    editSelectedAsset("box of", { action: "box_drawn", photo_id, box, sighting_id });
  }
  boxEditor.boxes = [
    ...boxEditor.boxes.filter(({ id }) => !source || id !== source.id),
    { box, label: "", color: "#fff" },
  ];
}

function removeOwnBox() {
  const sighting = !photoPane.hidden && findOwnSightings().at(-1);
  if (sighting) editSelectedAsset("remove a box of", { action: "box_removed", sighting_id: sighting.id });
}

/** @type {(title: string, onSave: (className: string) => void, initialName?: string) => void} */
const askForClass = (title, onSave, initialName = "") => {
  getElement("class-names").replaceChildren(...data.choices.map((value) => createHtml("option", { value })));
  openForm("class", title, ({ class_name }) => onSave(class_name), { class_name: initialName });
  queryElement("#class-dialog input", HTMLInputElement).select();
};

/** @param {Asset} asset */
function askForMerge(asset) {
  const version = pageVersion;
  const viewport = new Viewport(photoViewer.canvas);
  viewport.center = projectMercator(asset);
  const neighbors = page.items
    .filter((other) => other !== asset)
    .map((other) => ({
      other,
      distanceM: Math.hypot(...viewport.toPixels(projectMercator(other))) * viewport.metresPerPx,
    }))
    .sort((a, b) => a.distanceM - b.distanceM);
  const options = neighbors.slice(0, MERGE_CANDIDATE_COUNT).map(({ other, distanceM }) => {
    const radio = createHtml("input", { type: "radio", name: "other_id", value: other.id, required: true });
    const caption = `${formatAssetName(other)}, ${formatNumber(distanceM, 1, "m")} away, ${other.status}`;
    return createHtml("label", {}, radio, createImageFigure(other.picture, caption));
  });
  getElement("merge-options").replaceChildren(...options);
  openForm("merge", `Which row is also ${formatAssetName(asset)}?`, ({ other_id }) => {
    const command = { action: "merged", subject_id: asset.id, other_id: Number(other_id) };
    void sendCommand(`merge no. ${other_id} into ${formatAssetName(asset)}`, command, { version });
  });
}

/** @param {Asset} asset */
function askForPosition(asset) {
  const version = pageVersion;
  const { latitude, longitude, uncertainty_m } = asset;
  /** @param {Record<string, string>} values */
  function savePosition(values) {
    const position = [values.latitude, values.longitude, values.uncertainty_m].map(Number);
    void sendCommand(
      `move ${formatAssetName(asset)}`,
      { action: "moved", subject_id: asset.id, position },
      { version },
    );
  }
  openForm("position", `Position of ${formatAssetName(asset)}`, savePosition, { latitude, longitude, uncertainty_m });
}

function initAssetReview() {
  Object.assign(reviewKeyHandlers, {
    o: withViewedItem((asset) => {
      askForClass(`Class of ${formatAssetName(asset)}`, (name) => decideItem(asset, "reclassified", name));
    }),
    m: withViewedItem(askForMerge),
    p: () => (photoPane.hidden ? openPhotoPane() : photoPane.toggleAttribute("hidden")),
    escape: () => (activeTool === "select" ? photoPane.toggleAttribute("hidden", true) : toggleTool("select")),
    0: () => photoViewer.photo && photoViewer.showPhoto(photoViewer.photo, null),
    ",": () => stepView(-1),
    ".": () => stepView(1),
    "[": () => stepFlight(-1),
    "]": () => stepFlight(1),
  });
  if (reviewData.is_editable) {
    Object.assign(reviewKeyHandlers, {
      a: () => toggleTool("add"),
      b: () => toggleTool("draw"),
      f: () => toggleTool("foot"),
      s: () => toggleTool("split"),
      delete: removeOwnBox,
      position: withViewedItem(askForPosition),
      "save-split": () => editSelectedAsset("split", { action: "split", sighting_ids: [...markedSightingIds] }),
    });
  }
  updateListeners.push(({ items, sightings }) => {
    for (const id of items?.id ?? []) sightingsByAssetId.delete(id);
    const groups = Map.groupBy(sightings ? toRecords(sightings) : [], (sighting) => sighting.asset_id);
    for (const [id, group] of groups) sightingsByAssetId.set(id, group);
    void loadPhoto();
  });
  page.on(["select"], () => {
    if (photoPane.hidden) return;
    assetViews = new Map(); // They are the previous asset's, until the photo has loaded.
    // An added asset is selected only once it is saved, when the inspector may be drawing the next.
    if (pendingAdditionCount) {
      void loadPhoto();
      return;
    }
    const isInPhoto =
      findOwnSightings().length > 0 ||
      listSelectedSightings().some(({ photo }) => photos[photo].id === requestedPhotoId);
    toggleTool("select");
    if (isInPhoto) void loadPhoto();
    else openPhotoPane();
  });
  getElement("detail").addEventListener("click", ({ target }) => {
    const photoIndex = target instanceof Element && target.closest("[data-photo]")?.getAttribute("data-photo");
    if (photoIndex) openPhotoPane(Number(photoIndex));
  });
  // A box whose class was not given must not stay on screen.
  getElement("class-dialog").addEventListener("close", () => pendingRequests.size || renderPhotoPane());
  photoSlider.max = String(photos.length - 1);
  photoSlider.addEventListener("change", () => stepFlight(0));
}

initAssetReview();
