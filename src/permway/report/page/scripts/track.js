// The components that the ballast report and the ballast changes report share.

/** @type {Side[]} */
const SIDES = ["left", "right"];

/** @param {TrackPosition} position */
const formatTrackPosition = ({ chainage, position_m }) => chainage || formatNumber(position_m, 1, "m");

/** @returns {TableColumn<Item>} */
const createPositionColumn = () => ({
  title: page.items[0]?.chainage ? "Chainage" : "Position",
  getText: formatTrackPosition,
  getSortKey: (bay) => bay.position_m,
});

/** @type {(band: TrackBand) => TableColumn<Item>} */
const createShoulderColumn = ({ side, getText, getSymbol, getWidthMm }) =>
  createTextColumn(convertLabel(`${side === "left" ? "Left" : "Right"} shoulder, mm`), getText, {
    getSymbol,
    getSortKey: getWidthMm,
  });

/**
 * A bay's image, turned to face along the track as its cross-section does. A click enlarges it.
 * @param {string} fileName Of an image in which position rises to the right. Empty where there is none.
 * @param {string} caption
 * @param {Node[]} overlays
 */
function createBayFigure(fileName, caption, overlays = [], isMirrored = false) {
  const figure = createImageFigure(fileName, caption);
  const image = figure.querySelector("img");
  const frame = image?.parentElement;
  if (!(image && frame)) return figure;
  frame.classList.add("along-track");
  frame.replaceChildren(createHtml("div", { style: `rotate: ${isMirrored ? 90 : -90}deg` }, image, overlays));
  image.addEventListener("load", () => {
    frame.style.aspectRatio = `${image.naturalHeight} / ${image.naturalWidth}`;
  });
  return figure;
}

/** @param {TrackOptions} options */
function initTrackPage({ symbols, getGroup, columns, keyEntries, shoulderMarker, getRowRank, ...series }) {
  const groups = Object.keys(symbols);
  /** @param {Item} bay */
  const getSymbol = (bay) => symbols[getGroup(bay)];
  /** @param {Item} bay */
  const needsAttention = (bay) => getGroup(bay) !== groups[0] || Boolean(shoulderMarker?.isMarked(bay));
  const createShoulderEntries = () =>
    shoulderMarker ? [createKeyEntry(shoulderMarker.symbol, shoulderMarker.label)] : [];
  /** @param {Item} bay */
  const isShoulderMarker = (bay) => getGroup(bay) !== groups.at(-1) && shoulderMarker?.isMarked(bay);
  /** @param {string[]} listedGroups */
  const createGroupEntries = (listedGroups) =>
    listedGroups.toReversed().map((group) => createKeyEntry(symbols[group], formatIdentifier(group)));

  initLegend(getElement("legend"), { groups: groups.toReversed(), getGroup, getSymbol: (group) => symbols[group] });
  initItemTable(columns, (bay) => needsAttention(bay) || Boolean(bay.note || bay.heaped), getRowRank);
  if (!page.items.length) return;

  const profileKey = getElement("profile-key");
  profileKey.append(...createGroupEntries(groups), ...createShoulderEntries(), ...keyEntries);
  const getStripRange = data.tiles ? initStrip(toRecords(data.tiles), getSymbol, series) : null;
  if (getStripRange) profileKey.append(createKeyEntry(createSymbol(STRIP_RANGE_COLOR, "square"), "shown below"));
  initProfile({ layers: Object.values(symbols), getSymbol, getStripRange, ...series });
  if (!data.mapped) return;
  initMap({
    route: page.items,
    routeName: "surveyed track",
    getSymbol: (bay) => (shoulderMarker && isShoulderMarker(bay) ? shoulderMarker.symbol : getSymbol(bay)),
    hasMarker: needsAttention,
    getTooltip: (bay) =>
      `${formatTrackPosition(bay)}: ${isShoulderMarker(bay) ? shoulderMarker?.label : formatIdentifier(getGroup(bay))}`,
    keyEntries: [...createGroupEntries(groups.slice(1)), ...createShoulderEntries()],
  });
}
