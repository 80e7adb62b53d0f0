// The connection to the review's server. Each command names its subject and the version that the page showed.

const POLL_INTERVAL_MS = 1000;
const STOPPED_MESSAGE = "The review has stopped. Start permway again.";
const reviewData = /** @type {ReviewData} */ (data.review);
const NOT_SAVED_KEY = "not saved";
// Removed while the page is open, so that a reload keeps the id and a duplicated tab does not.
const clientId = sessionStorage.getItem("client") ?? crypto.randomUUID();
sessionStorage.removeItem("client");
addEventListener("pagehide", () => sessionStorage.setItem("client", clientId));

/** @type {Set<ReviewRequest>} */
const pendingRequests = new Set();
/** @type {((update: PageUpdate) => void)[]} Called before the page is redrawn. */
const updateListeners = [];
/** @type {Record<string, () => void>} By lower-case key, which a button names in `data-key`. */
const reviewKeyHandlers = {};
let pageVersion = reviewData.version;
let lastRequest = Promise.resolve(false);

/** @param {string} key Of a value that this browser keeps for this survey. Returns null if there is none. */
const readStored = (key) => JSON.parse(localStorage.getItem(`${reviewData.survey_key} ${key}`) ?? "null");

/** @type {(key: string, value: unknown) => void} */
const writeStored = (key, value) => {
  if (value === null) localStorage.removeItem(`${reviewData.survey_key} ${key}`);
  else localStorage.setItem(`${reviewData.survey_key} ${key}`, JSON.stringify(value));
};

let authorName = reviewData.author || readStored("author") || "";

/** @param {string} message */
function showReviewStatus(message, isWarning = false) {
  getElement("review-state").textContent = message;
  getElement("review-state").classList.toggle("failed", isWarning);
}

/** @type {(path: string, body?: object) => Promise<any>} */
const fetchJson = async (path, body) => {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(path, options).catch(() => null);
  if (!response || response.status === 403) throw new Error(STOPPED_MESSAGE);
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response.json();
};

/** Brings the page to the store's version. The selection stays where it is. */
async function fetchUpdate() {
  /** @type {PageUpdate} */
  const update = await fetchJson(`update/${pageVersion}`);
  if (update.version <= pageVersion) return;
  pageVersion = update.version;
  // The server's templates escape every value.
  for (const [id, html] of Object.entries(update.sections)) getElement(id).innerHTML = html;
  if (update.items) page.updateItems(toRecords(update.items), update.removed ?? []);
  if (update.sites) Object.assign(data, { sites: update.sites });
  const otherDecision = update.decisions.findLast(([client]) => client !== clientId);
  if (otherDecision) showReviewStatus(`In another tab, ${otherDecision[2]}.`, true);
  for (const listener of updateListeners) listener(update);
  page.emit("edit");
}

async function pollUpdates() {
  const isConnected = await fetchUpdate().then(
    () => true,
    () => false,
  );
  getElement("review-stopped").hidden = isConnected;
  setTimeout(pollUpdates, POLL_INTERVAL_MS);
}

/**
 * Sends `command` after those before it. One that was refused for its version, or not delivered, is listed until the
 * inspector sends it again or discards it.
 * @param {string} label Names the command and its subject.
 * @param {ReviewCommand} command
 * @returns {Promise<boolean>} Whether it was saved.
 */
function sendCommand(label, command, { version = pageVersion, isRetriable = true } = {}) {
  const request = { label, command, version, selectedId: page.selectedItem?.id };
  pendingRequests.add(request);
  renderRequests();
  lastRequest = lastRequest.then(async () => {
    const failure = await postRequest(request);
    if (failure && isRetriable && failure.cause !== 400) {
      writeStored(NOT_SAVED_KEY, [
        ...readFailedRequests(),
        { ...request, id: crypto.randomUUID(), error: failure.message },
      ]);
    }
    pendingRequests.delete(request);
    renderRequests();
    return !failure;
  });
  return lastRequest;
}

/** @param {ReviewRequest} request Returns the error, if it was not saved. */
async function postRequest({ label, command, version, selectedId }) {
  const result = await fetchJson("decisions", { author: authorName, client: clientId, version, command }).catch(
    (error) => error,
  );
  await fetchUpdate().catch(() => {}); // Polling tries again, and reports a stopped server.
  if (result instanceof Error) {
    showReviewStatus(`Not saved: ${label}. ${result.message}`, true);
    return result;
  }
  const prefix = { undone: "Undone", redone: "Redone" }[command.action] ?? "Saved";
  showReviewStatus(`${prefix}: ${result.description}.`);
  // The result is shown only if the inspector has not moved on.
  const isLatest = pendingRequests.size === 1;
  if (
    isLatest &&
    ["undone", "redone", "added"].includes(command.action) &&
    "choices" in data &&
    (page.selectedItem?.id ?? selectedId) === selectedId
  ) {
    page.selectItem(page.getItem(result.subject_id));
  }
  return null;
}

/** @returns {FailedRequest[]} */
const readFailedRequests = () => readStored(NOT_SAVED_KEY) ?? [];

/** @param {FailedRequest} request */
function createFailureRow({ id, label, command, error }) {
  function discardRequest() {
    writeStored(
      NOT_SAVED_KEY,
      readFailedRequests().filter((other) => other.id !== id),
    );
    renderRequests();
  }
  function resendRequest() {
    discardRequest();
    void sendCommand(label, command);
  }
  return createHtml(
    "li",
    {},
    createHtml("span", {}, `Not saved: ${label}. ${error}`),
    createHtml("button", { class: "control", onclick: resendRequest }, "Save it now"),
    createHtml("button", { class: "control", onclick: discardRequest }, "Discard"),
  );
}

function renderRequests() {
  const labels = [...pendingRequests].map((request) => request.label);
  getElement("review-pending").textContent = labels.length ? `Saving ${labels.length}: ${labels.join("; ")}` : "";
  getElement("review-failures").replaceChildren(...readFailedRequests().map(createFailureRow));
}

/**
 * Shows a modal form. Only its Save button, or Enter, calls `onSave`.
 * @param {string} name
 * @param {string} title
 * @param {(values: Record<string, string>) => void} onSave
 * @param {Record<string, string | number>} initialValues
 */
function openForm(name, title, onSave, initialValues = {}) {
  const dialog = queryElement(`#${name}-dialog`, HTMLDialogElement);
  const form = queryElement(`#${name}-dialog form`, HTMLFormElement);
  queryElement(`#${name}-dialog h3`, HTMLElement).textContent = title;
  form.reset();
  for (const [field, value] of Object.entries(initialValues)) form[field].value = value;
  form.onreset = () => dialog.close();
  form.onsubmit = () => onSave(readForm(form));
  dialog.showModal();
  return form;
}

/** @param {HTMLFormElement} form */
const readForm = (form) => /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));

/** @param {string} name */
function setAuthor(name) {
  authorName = name.trim() || reviewData.suggested_author;
  getElement("author").textContent = authorName;
}

function askForAuthor() {
  /** @param {Record<string, string>} values */
  function saveAuthor({ author }) {
    setAuthor(author);
    writeStored("author", authorName);
  }
  openForm("author", "Who is reviewing?", saveAuthor, { author: authorName });
  queryElement("#author-dialog input", HTMLInputElement).select();
}

/** @param {KeyboardEvent} event */
function handleReviewKey(event) {
  const target = /** @type {Element} */ (event.target);
  if (target.matches("input:not([type=checkbox], [type=range]), select, textarea") || target.closest("dialog")) return;
  if (event.repeat && target.closest("#review")) event.preventDefault(); // A held Enter would click a button repeatedly.
  const key = event.key.toLowerCase();
  const handler = (event.shiftKey && reviewKeyHandlers[`shift+${key}`]) || reviewKeyHandlers[key];
  if (!handler || event.repeat || hasModifier(event)) return;
  event.preventDefault();
  handler();
}

function initReviewClient() {
  const toolbar = getElement("review");
  reviewKeyHandlers.u = () => sendCommand("undo", { action: "undone" }, { isRetriable: false });
  reviewKeyHandlers.y = () => sendCommand("redo", { action: "redone" }, { isRetriable: false });
  document.addEventListener("keydown", handleReviewKey);
  document.addEventListener("click", ({ target, detail: clickCount }) => {
    const button = target instanceof Element && target.closest("[data-key], [data-defect-id]");
    if (!(button instanceof HTMLElement)) return;
    if (clickCount) button.blur(); // Otherwise a later Enter or Space would click it again.
    const { key = "", defectId, action = "closed", severity, isRepeatable } = button.dataset;
    if (clickCount > 1 && !isRepeatable) return;
    const command = { action: `defect_${action}`, defect_id: Number(defectId), severity };
    if (defectId) void sendCommand(`defect ${defectId} ${action}`, command);
    else reviewKeyHandlers[key]?.();
  });
  addEventListener("beforeunload", (event) => pendingRequests.size && event.preventDefault());
  addEventListener("storage", renderRequests);
  const updateHeightProperty = () => document.body.style.setProperty("--review-height", `${toolbar.offsetHeight}px`);
  new ResizeObserver(updateHeightProperty).observe(toolbar);
  getElement("author").addEventListener("click", askForAuthor);
  const isAuthorKnown = Boolean(authorName);
  setAuthor(authorName);
  if (!isAuthorKnown) askForAuthor();
  renderRequests();
  setTimeout(pollUpdates, POLL_INTERVAL_MS);
}

initReviewClient();
