// The panel that shows the selected bay, asset or change.

const MISSING_IMAGE_MESSAGE = data.image_urls ? "Not in this file" : "Not in report_files";

/** @param {(item: Item) => Element[]} renderItem */
function initDetailPanel(renderItem) {
  const panel = getElement("detail");
  panel.hidden = !page.items.length;
  // On a small screen the panel lies over the page. There it stays closed until the reader chooses something.
  const closePanel = () => panel.classList.add("closed");
  let isInitial = !page.address.has("item");
  page.on(["select"], () => {
    panel.classList.toggle("closed", isInitial);
    isInitial = false;
  });
  page.on(["select", "edit"], () => {
    panel.hidden = !page.items.length;
    if (!page.selectedItem) return;
    const closeButton = createHtml("button", { class: "control close", onclick: closePanel }, "Close");
    const [header, ...others] = renderItem(page.selectedItem);
    header.prepend(closeButton);
    header.append(...describeHistory(page.selectedItem), createMapsLink(page.selectedItem) ?? "");
    panel.replaceChildren(header, ...others);
  });
  queryElement("main", HTMLElement).addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLElement && target.dataset.itemId)) return;
    page.selectItem(page.getItem(Number(target.dataset.itemId)));
    panel.scrollIntoView({ block: "nearest" });
  });
}

/** @param {OptionalCoordinates} location Returns a link that a phone opens in its own maps. */
function createMapsLink(location) {
  if (!hasCoordinates(location)) return null;
  const { latitude, longitude } = location;
  const point = `${latitude},${longitude}`;
  let href = `https://www.openstreetmap.org/?mlat=${latitude}&mlon=${longitude}&zoom=19`;
  if (/Android/.test(navigator.userAgent)) href = `geo:${point}?q=${point}`;
  else if (/iPhone|iPad|Macintosh/.test(navigator.userAgent)) href = `https://maps.apple.com/?q=${point}`;
  return createHtml("a", { class: "maps-link", href, target: "_blank", rel: "noreferrer" }, "Open in maps");
}

/**
 * @param {IconStyle} symbol
 * @param {string} title
 * @param {string} subtitle
 * @param {Child[]} findings
 */
function createDetailHeader(symbol, title, subtitle, findings) {
  const attributes = { class: "finding", style: `--symbol-color: ${symbol.color}` };
  return createHtml(
    "div",
    {},
    createHtml("h3", {}, createIcon(symbol), title),
    createHtml("p", { class: "muted" }, subtitle),
    findings.map((finding) => finding && createHtml("p", attributes, finding)),
  );
}

/**
 * What a bay or an asset has from other surveys: its source, its change, and the decisions that were carried.
 * @param {{ id: number, source_survey?: string, captured?: string, since_previous?: string, carried?: string }} item
 */
function describeHistory({ source_survey, captured, since_previous, carried }) {
  const lines = [
    source_survey && `From ${source_survey}${captured ? `, captured ${captured.slice(0, "YYYY-MM-DD".length)}` : ""}.`,
    since_previous && `Since the previous survey: ${formatIdentifier(since_previous)}.`,
    carried && `Carried from an earlier inspection: ${carried}.`,
  ];
  return lines.flatMap((line) => (line ? [createHtml("p", {}, line)] : []));
}

/** @param {ReviewedItem} item Returns, for example, " by Anna on 2026-05-04", as far as that is known. */
const formatReviewer = ({ reviewed_by, reviewed_at }) =>
  ` by ${reviewed_by || "an inspector"}${reviewed_at && ` on ${reviewed_at.slice(0, "YYYY-MM-DD".length)}`}`;

/** @param {ReviewedItem} item */
const formatReviewAction = ({ review }) => (review === "accepted" ? "accepted in bulk" : review);

/** @param {Record<string, Child>} properties Those with a falsy value are omitted. */
function createPropertyList(properties) {
  const children = Object.entries(properties).flatMap(([name, value]) =>
    value ? [createHtml("dt", {}, name), createHtml("dd", {}, value)] : [],
  );
  return createHtml("dl", { class: "properties" }, children);
}

/** @param {OptionalCoordinates} location */
const formatCoordinates = (location) =>
  hasCoordinates(location) ? `${location.latitude.toFixed(7)}, ${location.longitude.toFixed(7)}` : "";

/** @param {Node[]} figures */
const createGallery = (figures) => createHtml("div", { class: "gallery" }, figures);

/**
 * @param {string} fileName Empty where there is no image.
 * @param {string} caption
 */
function createImageFigure(fileName, caption) {
  const frame = createHtml("div", { class: "image-frame" });
  /** @param {string} message */
  const showPlaceholder = (message) => frame.replaceChildren(createHtml("span", {}, message));
  const onerror = () => showPlaceholder(MISSING_IMAGE_MESSAGE);
  if (fileName) frame.append(createHtml("img", { src: getImageUrl(fileName), alt: caption, onerror }));
  else showPlaceholder("No picture");
  const button = fileName && createHtml("button", { class: "link", onclick: () => enlargeFigure(figure) }, "Enlarge");
  const figure = createHtml("figure", {}, frame, createHtml("figcaption", {}, createHtml("span", {}, caption), button));
  if (fileName) frame.addEventListener("click", () => enlargeFigure(figure));
  return figure;
}

/** @param {HTMLElement} figure Shown with the other figures of its gallery, so that they can be compared. */
function enlargeFigure(figure) {
  const closeButton = createHtml("button", { class: "control" }, "Close");
  const attributes = { class: "enlarged", onclick: () => dialog.close(), onclose: () => dialog.remove() };
  const dialog = createHtml("dialog", attributes, (figure.parentElement ?? figure).cloneNode(true), closeButton);
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {ImagePair} change */
const createComparisonGallery = (change) =>
  createGallery([createImageFigure(change.old_picture, "Before"), createImageFigure(change.new_picture, "After")]);
