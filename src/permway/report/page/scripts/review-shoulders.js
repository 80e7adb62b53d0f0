// An inspector's verdict on a bay's shoulders, which is apart from that on its crib.

reviewKeyHandlers.s = withViewedItem((bay) => {
  if (!data.shoulder_design) return;
  const version = pageVersion;
  /** @param {Record<string, string>} values */
  function saveVerdict({ verdict }) {
    const command = { action: "shoulders_reclassified", subject_id: bay.id, value: verdict };
    void sendCommand(`shoulders of ${formatSubject(bay)} as ${verdict}`, command, { version });
  }
  openForm("shoulders", `The shoulders of ${formatSubject(bay)}`, saveVerdict, { verdict: bay.shoulder_verdict ?? "" });
});
