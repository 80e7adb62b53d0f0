// Notes and defects. Typed text is a draft in the browser's storage until the server has it.

const noteField = queryElement("#note", HTMLInputElement);
/** @type {Item | null} The item that the field's text belongs to. */
let notedItem = null;

/** @param {ReviewSubject} subject */
const formatSubject = ({ class_name, id }) => `${class_name ?? "bay"} ${id}`;

/** @type {(item: Item) => NoteDraft | null} */
const readNoteDraft = (item) => readStored(`note ${item.id}`);

function renderNote() {
  if (
    notedItem === page.selectedItem &&
    document.activeElement === noteField &&
    notedItem &&
    readNoteDraft(notedItem)
  ) {
    return;
  }
  if (notedItem !== page.selectedItem) noteField.blur();
  notedItem = page.selectedItem;
  const draft = notedItem && readNoteDraft(notedItem);
  noteField.disabled = !notedItem;
  noteField.value = draft?.text ?? notedItem?.note ?? "";
  noteField.placeholder = notedItem ? `Note on ${formatSubject(notedItem)} (N)` : "";
  noteField.classList.toggle("unsaved", Boolean(draft));
}

/** The draft keeps the version at its first character, so that it cannot replace a note that arrived since. */
function storeNoteDraft() {
  if (!notedItem) return;
  const version = readNoteDraft(notedItem)?.version ?? pageVersion;
  writeStored(`note ${notedItem.id}`, { text: noteField.value, version });
  writeStored("last noted", notedItem.id);
  noteField.classList.add("unsaved");
}

async function saveNote() {
  const item = notedItem;
  const draft = item && readNoteDraft(item);
  if (!item || !draft) return;
  const command = { action: "noted", subject_id: item.id, value: draft.text };
  const isSent = [...pendingRequests].some((request) => JSON.stringify(request.command) === JSON.stringify(command));
  if (isSent) return;
  const label = `note “${draft.text}” on ${formatSubject(item)}`;
  if (draft.text !== item.note) await sendCommand(label, command, { version: draft.version });
  // A note that was not saved is now in the list of failed requests.
  if (readNoteDraft(item)?.text === draft.text) writeStored(`note ${item.id}`, null);
  renderNote();
}

/** Selects the item whose note was being typed when the page closed, and returns whether there is one. */
function restoreNoteDraft() {
  const item = page.getItem(readStored("last noted"));
  if (!item || !readNoteDraft(item)) return false;
  page.selectItem(item);
  noteField.focus();
  showReviewStatus(`Your note on ${formatSubject(item)} is not saved yet. Enter saves it; Escape discards it.`, true);
  return true;
}

/** @param {Item} item */
function askForDefect(item) {
  const draftKey = `defect ${item.id}`;
  /** @param {Record<string, string>} values */
  async function saveDefect(values) {
    const label = `defect “${values.kind}” on ${formatSubject(item)}`;
    if (await sendCommand(label, { action: "defect_recorded", subject_id: item.id, ...values })) {
      writeStored(draftKey, null);
    }
  }
  const form = openForm("defect", `Defect on ${formatSubject(item)}`, saveDefect, readStored(draftKey) ?? {});
  form.oninput = () => writeStored(draftKey, readForm(form));
}

bindKeys(noteField, {
  Enter: () => noteField.blur(),
  Escape() {
    writeStored(`note ${notedItem?.id}`, null);
    noteField.blur();
    renderNote();
  },
});
noteField.maxLength = 2000;
noteField.addEventListener("input", storeNoteDraft);
// A field also loses the focus when its window does, and then keeps its draft.
noteField.addEventListener("blur", () => document.activeElement !== noteField && saveNote());
// Safari leaves the focus in a field when a button or a canvas is pressed.
document.addEventListener("pointerdown", ({ target }) => target !== noteField && noteField.blur(), { capture: true });
page.on(["select", "edit"], renderNote);
