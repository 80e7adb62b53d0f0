// Annotating: the stretches that the inspector calls complete, and the first steps in a survey with no asset yet.

const COMPLETE_COLOR = "#009e73";
let completePhotoIds = new Set(reviewData.complete_photo_ids);

/** @param {Photo} photo */
const isComplete = (photo) => completePhotoIds.has(photo.id);

function renderCompleteStretches() {
  const stops = photos.flatMap((photo, index) => {
    if (index && isComplete(photo) === isComplete(photos[index - 1])) return [];
    const colors = [COMPLETE_COLOR, BORDER_COLOR];
    const [before, after] = isComplete(photo) ? colors.reverse() : colors;
    return [`${before} ${(100 * index) / photos.length}%`, `${after} 0`];
  });
  getElement("complete-bar").style.background = `linear-gradient(to right, ${stops.join(", ")})`;
  getElement("complete-count").textContent = `${completePhotoIds.size} of ${photos.length} photos complete`;
}

/** Proposes the photos from the end of the previous stretch up to the one on screen. */
function askForStretch() {
  const lastIndex = photoSlider.valueAsNumber;
  const isCurrentComplete = isComplete(photos[lastIndex]);
  const firstIndex = 1 + photos.slice(0, lastIndex).findLastIndex((photo) => isComplete(photo) !== isCurrentComplete);
  /** @param {Record<string, string>} values */
  function saveStretch({ first, last, action }) {
    const [start, end] = [first, last].map(Number).sort((a, b) => a - b);
    const photo_ids = photos.slice(start - 1, end).map((photo) => photo.id);
    void sendCommand(`photos ${start} to ${end} ${action}`, { action, photo_ids });
  }
  const proposal = isCurrentComplete ? "reopened" : "completed";
  openForm("stretch", "Is this stretch complete?", saveStretch, {
    first: firstIndex + 1,
    last: lastIndex + 1,
    action: proposal,
  });
}

function initAnnotation() {
  reviewKeyHandlers.e = () => (photoPane.hidden ? openPhotoPane() : askForStretch());
  updateListeners.push(({ complete_photo_ids, footprints }) => {
    if (!complete_photo_ids || !footprints) return;
    completePhotoIds = new Set(complete_photo_ids);
    data.footprints = footprints;
    renderCompleteStretches();
  });
  renderCompleteStretches();
  if (!reviewData.has_only_annotations) return;
  showReviewStatus("Box each asset once. It then appears in the other photos, and on the map.");
  // After the toolbar has been measured, so that the first photo fits the pane.
  requestAnimationFrame(() =>
    requestAnimationFrame(() => {
      openPhotoPane(
        Math.max(
          0,
          photos.findIndex((photo) => !isComplete(photo)),
        ),
      );
      if (!page.items.length) toggleTool("add");
    }),
  );
}

if (reviewData.is_editable) initAnnotation();
