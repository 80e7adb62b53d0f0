// Entry script of the app's pages: the file picker, live previews, progress and the map of a flight.

/** @typedef {BaseItem & { name: string }} Item */
/** @typedef {BasePageData} PageData */

const PROGRESS_INTERVAL_MS = 500;
const PREVIEW_DELAY_MS = 250; // a pause in typing
const picker = queryElement("#picker", HTMLDialogElement);
const pickerPath = queryElement("#picker-path", HTMLInputElement);
/** @type {(path: string) => void} */
let onPick = () => {};

/**
 * Returns null, and says so on the page, if the app has stopped.
 * @param {string | undefined} url
 * @param {FormData | URLSearchParams} [body]
 */
async function requestUrl(url = "", body = undefined) {
  const response = await fetch(url, body && { method: "POST", body }).catch(() => null);
  const isStopped = !response || response.status === 403;
  getElement("app-stopped").hidden = !isStopped;
  return isStopped ? null : response;
}

/** @param {string} path Of a directory, or of a file in it. Returns whether it could be listed. */
async function listDirectory(path) {
  const listing = await (await requestUrl(picker.dataset.url, new URLSearchParams({ path })))?.json();
  getElement("picker-error").textContent = listing?.error ?? "";
  if (!listing?.html) return false;
  pickerPath.value = listing.path;
  getElement("picker-entries").innerHTML = listing.html; // The server's templates escape every value.
  return true;
}

/** @param {HTMLElement} button Its `data-pick` names the input that receives the path. */
async function openPicker(button) {
  const input = queryElement(`#${button.dataset.pick}`, HTMLInputElement);
  onPick = (path) => {
    picker.close();
    input.value = path;
    input.dispatchEvent(new Event("input", { bubbles: true }));
    if (button.dataset.submit) input.form?.submit();
  };
  const initialPath = input.value || new URLSearchParams(location.search).get("path") || pickerPath.value;
  if ((await listDirectory(initialPath)) || (await listDirectory(""))) picker.showModal();
}

function initPicker() {
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLElement)) return;
    const { pick, directory, file } = target.dataset;
    if (pick) void openPicker(target);
    else if (directory) void listDirectory(directory);
    else if (file) onPick(file);
  });
  getElement("picker-form").addEventListener("submit", (event) => {
    event.preventDefault();
    void listDirectory(pickerPath.value);
  });
  getElement("picker-cancel").addEventListener("click", () => picker.close());
  getElement("picker-choose").addEventListener("click", async () => {
    const path = pickerPath.value;
    if (await listDirectory(path)) onPick(path);
  });
}

/** @param {HTMLFormElement} form */
function initPreview(form) {
  let latestEdit = 0;
  form.addEventListener("input", async () => {
    const edit = ++latestEdit;
    await new Promise((resolve) => setTimeout(resolve, PREVIEW_DELAY_MS));
    if (edit !== latestEdit) return;
    const response = await requestUrl(form.dataset.previewUrl, new FormData(form));
    const html = response?.ok && (await response.text());
    if (html && edit === latestEdit) getElement("preview").innerHTML = html;
  });
}

/** @param {HTMLElement} element When its job stops, the page is loaded again, and so shows the outcome. */
async function pollProgress(element) {
  const response = await requestUrl(element.dataset.progressUrl);
  const progress = response?.ok && (await response.json());
  if (response && !progress.is_active && !picker.open) {
    location.reload();
    return;
  }
  if (progress) element.innerHTML = progress.html;
  setTimeout(() => pollProgress(element), PROGRESS_INTERVAL_MS);
}

/** @param {HTMLElement} element */
async function loadFragment(element) {
  const response = await requestUrl(element.dataset.fragmentUrl);
  element.innerHTML = response?.ok ? await response.text() : "";
  element.hidden = !element.children.length;
}

initPicker();
for (const element of document.querySelectorAll("div")) if (element.dataset.fragmentUrl) void loadFragment(element);
for (const form of document.forms) if (form.dataset.previewUrl) initPreview(form);
for (const element of document.querySelectorAll("div")) if (element.dataset.progressUrl) void pollProgress(element);
if (page.items.length) {
  const symbol = createSymbol(ROUTE_COLOR, "circle");
  const keyEntries = [createKeyEntry(symbol, "photo")];
  const getTooltip = (/** @type {Item} */ photo) => photo.name;
  initMap({
    route: page.items,
    routeName: "flight path",
    hasRouteDots: true,
    hasMarker: () => false,
    getSymbol: () => symbol,
    getTooltip,
    keyEntries,
  });
}
