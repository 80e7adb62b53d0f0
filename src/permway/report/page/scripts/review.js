// Decisions on bays and assets. A key or a tap decides only the item that the detail panel has been showing.

const MAX_CHOICE_KEYS = 9; // the digits 1 to 9
const MIN_VIEWING_MS = 400; // longer than a double tap, and shorter than it takes to judge an image
const NOTE_FOLLOW_UP_MS = 1500; // N this soon after a decision belongs to that decision; chosen by inspection
const queueIndexById = new Map(reviewData.queue.map((id, index) => [id, index]));
/** When the page last changed the detail panel by itself. A click on an item needs no viewing time. */
let shownAtMs = -Infinity;
/** A decision on an item that another tab has changed since it was selected is refused, even if the page followed. */
let selectedAtVersion = pageVersion;
/** @type {{ item: Item, timeMs: number } | null} */
let lastDecision = null;

/** @param {Item} item */
const isDecided = (item) =>
  Boolean(item.review) ||
  [...pendingRequests].some(({ command }) => command.subject_id === item.id && command.action !== "noted");

/** @param {Item} item An added asset comes last. */
const getQueueIndex = (item) => queueIndexById.get(item.id) ?? queueIndexById.size + item.id;

const listQueuedItems = () => page.getFilteredItems().sort((a, b) => getQueueIndex(a) - getQueueIndex(b));

/** @param {Item | undefined} item */
function showItem(item) {
  page.selectItem(item);
  shownAtMs = performance.now();
}

/** Returns the selected item if the inspector can have seen it. Otherwise says why not, and returns null. */
function getViewedItem({ needsViewingTime = true } = {}) {
  const item = page.selectedItem;
  if (!item || !page.isShown(item) || !getElement("detail").checkVisibility()) {
    showReviewStatus("Nothing was changed: no item is shown. Choose one, or clear the filters.", true);
    return null;
  }
  if (needsViewingTime && performance.now() - shownAtMs < MIN_VIEWING_MS) {
    showReviewStatus(`Nothing was decided on ${formatSubject(item)}: it had only just appeared.`, true);
    return null;
  }
  return item;
}

/** @param {(item: Item) => void} action Returned as a key handler, for a form that names the item before it saves. */
const withViewedItem = (action) => () => {
  const item = getViewedItem({ needsViewingTime: false });
  if (item) action(item);
};

/** @param {Item | null} current */
function showNextUndecided(current) {
  const undecided = listQueuedItems().filter((item) => !isDecided(item));
  showItem(undecided.find((item) => !current || getQueueIndex(item) > getQueueIndex(current)) ?? undecided[0]);
}

/**
 * Sends a decision, and moves on at once. If it is refused, returns to its item.
 * @param {Item | null} item
 * @param {string} action
 */
async function decideItem(item, action, value = "") {
  if (!item) return;
  const label = `${formatSubject(item)} ${value ? `as ${value}` : action}`;
  const isSaved = sendCommand(label, { action, subject_id: item.id, value }, { version: selectedAtVersion });
  showNextUndecided(item);
  const decision = { item, timeMs: performance.now() };
  lastDecision = decision;
  renderProgress();
  const nextItem = page.selectedItem;
  const isIdle = () => lastDecision === decision && page.selectedItem === nextItem && !noteField.matches(":focus");
  if (!(await isSaved) && isIdle()) showItem(item);
}

/** @param {number} offset */
function moveInQueue(offset) {
  const items = listQueuedItems();
  const index = page.selectedItem ? items.indexOf(page.selectedItem) : -1;
  showItem(items[index < 0 ? 0 : index + offset]);
}

function noteLastDecision() {
  page.selectItem(lastDecision ? page.getItem(lastDecision.item.id) : undefined);
  noteField.focus();
}

/** @param {ReviewSubject} subject Accepting it in bulk would reverse a carried decision. */
const isOverruled = ({ status, verdict, rule_verdict }) => status === "rejected" || verdict !== rule_verdict;

function askToAcceptAll() {
  const items = page.getFilteredItems().filter((item) => !(isDecided(item) || isOverruled(item)));
  const version = pageVersion;
  if (!items.length) {
    showReviewStatus("Every item that the filters show is reviewed already.", true);
    return;
  }
  const groups = Map.groupBy(/** @type {ReviewSubject[]} */ (items), (item) => item.status ?? item.verdict);
  getElement("accept-counts").textContent = [...groups].map(([name, { length }]) => `${length} ${name}`).join(", ");
  const command = { action: "accepted", subject_ids: items.map((item) => item.id) };
  const title = `Accept the ${items.length.toLocaleString("en")} unreviewed that the filters show?`;
  openForm("accept", title, () => sendCommand(`accept ${items.length}`, command, { version }));
}

/** Appends a button for each entry of `data.choices` that has none yet. The first nine have digit keys. */
function addChoiceButtons() {
  const container = getElement("choices");
  for (let index = container.children.length; index < data.choices.length; index++) {
    const choice = data.choices[index];
    const key = String(index + 1);
    reviewKeyHandlers[key] = () => decideItem(getViewedItem(), "reclassified", choice);
    const keyLabel = index < MAX_CHOICE_KEYS && createHtml("kbd", {}, key);
    container.append(createHtml("button", { class: "control", "data-key": key }, keyLabel, choice));
  }
}

function renderProgress() {
  const reviewedCount = page.items.filter((item) => item.review).length;
  getElement("review-progress").textContent = `${reviewedCount} of ${page.items.length} reviewed`;
  getElement("note-last").hidden = !lastDecision || lastDecision.item === page.selectedItem;
  getElement("note-last").textContent = lastDecision && `Add a note to ${formatSubject(lastDecision.item)}`;
  getElement("detail").classList.toggle("filtered-out", !page.selectedItem || !page.isShown(page.selectedItem));
  /** @type {ReviewSubject | null} */
  const subject = page.selectedItem;
  const verdict =
    subject?.review === "confirmed" || subject?.review === "accepted" ? subject.verdict : subject?.rule_verdict;
  getElement("confirmed-verdict").textContent = verdict ?? "";
}

function initReview() {
  Object.assign(reviewKeyHandlers, {
    c: () => decideItem(getViewedItem(), "confirmed"),
    r: () => decideItem(getViewedItem(), "rejected"),
    d: withViewedItem(askForDefect),
    j: () => moveInQueue(1),
    k: () => moveInQueue(-1),
    n() {
      if (lastDecision && performance.now() - lastDecision.timeMs < NOTE_FOLLOW_UP_MS) noteLastDecision();
      else withViewedItem(() => noteField.focus())();
    },
    "shift+n": noteLastDecision,
    "shift+a": askToAcceptAll,
  });
  updateListeners.push(({ choices = [] }) => {
    data.choices.push(...choices.slice(data.choices.length));
    addChoiceButtons();
  });
  page.on(["select"], () => {
    shownAtMs = -Infinity;
    selectedAtVersion = pageVersion;
    if (lastDecision) lastDecision.timeMs = -Infinity; // N now belongs to the chosen item.
  });
  page.on(["filter"], () => {
    if (page.selectedItem && !page.isShown(page.selectedItem)) showNextUndecided(null);
  });
  page.on(["select", "edit", "filter"], renderProgress);
  addChoiceButtons();
  showReviewStatus(
    page.items.some((item) => "since_previous" in item && item.since_previous)
      ? "New and changed come first."
      : "Doubtful and worst come first.",
  );
  if (!restoreNoteDraft()) page.selectItem(listQueuedItems().find((item) => !item.review) ?? listQueuedItems()[0]);
  renderProgress();
}

initReview();
