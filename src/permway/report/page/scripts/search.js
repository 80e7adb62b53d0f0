// The search field and the chainage range, which filter the table, the map, the counts and the printed page together.

const MILE_M = 1609.344;
/** @type {[RegExp, number][]} */
const UNIT_LENGTHS_M = [
  [/^(m|metres|meters)?$/, 1],
  [/^(km|pk)$/, 1000],
  [/^(mp|mi|miles?)$/, MILE_M],
  [/^(ch?|chains?)$/, MILE_M / 80],
  [/^(y|yds?|yards?)$/, MILE_M / 1760],
  [/^ft$/, MILE_M / 5280],
];
// As in geo/chainage.py. The last part may be absent, as in "12+", which stands for that whole kilometre.
const CHAINAGE_PATTERN =
  /^(?<prefix>km|mp|pk|ch)?\.? ?(?<sign>-)?(?:(?<whole>\d+) ?(?:\+|(?:km|miles?|mi|m) ?\+?(?= ?\d)) ?)?(?<number>\d+(?:[.,]\d+)?)? ?(?<suffix>[a-z]*)$/;
const RANGE_SEPARATOR = / to |(?<=[\d+a-z]) ?(?:-|–|\.\.+) ?(?=\w)/;
const NEARBY_M = 25; // about half the spacing of masts
/** @type {Record<string, string>} The letters that Unicode does not decompose. */
const PLAIN_LETTERS = { ł: "l", ø: "o", đ: "d", ð: "d", ı: "i", ß: "ss", æ: "ae", œ: "oe", þ: "th" };

/** @param {string} text Returned in lower case and without diacritics. */
const normalizeText = (text) =>
  formatIdentifier(text)
    .toLowerCase()
    .normalize("NFD")
    .replace(/\p{M}/gu, "")
    .replace(/[^ -~]/g, (letter) => PLAIN_LETTERS[letter] ?? letter)
    .replace(/\s+/g, " ")
    .trim();

/** @param {string} unit Returns undefined for a word that is no unit. */
const getUnitLengthM = (unit) => UNIT_LENGTHS_M.find(([pattern]) => pattern.test(unit))?.[1];

/**
 * Returns the stretch that a chainage names: a point, or a whole kilometre or mile. Null if `text` is no chainage.
 * @param {string} text
 * @returns {Stretch | null}
 */
function parseChainage(text) {
  const { prefix = "", sign, whole, number, suffix } = CHAINAGE_PATTERN.exec(normalizeText(text))?.groups ?? {};
  const unitM = getUnitLengthM(suffix || (whole || prefix === "ch" ? "" : prefix));
  if (!((whole || number) && unitM)) return null;
  const wholeM = unitM === 1 ? 1000 : MILE_M;
  const startM = (sign ? -1 : 1) * (Number(whole ?? 0) * wholeM + Number(number?.replace(",", ".") ?? 0) * unitM);
  if (!number) return [startM, startM + wholeM];
  return [startM, unitM >= 1000 && /^\d+$/.test(number) ? startM + unitM : startM];
}

/** @type {WeakMap<Item, [chainage: string, metres: number | null]>} */
const chainageCache = new WeakMap();

/** @param {Item} item Without a chainage, its distance along the survey or the line stands in. */
function getChainageM(item) {
  const { chainage, position_m, distance_m } = /** @type {SearchedItem} */ (item);
  if (!chainage) return position_m ?? distance_m ?? null;
  if (chainageCache.get(item)?.[0] !== chainage)
    chainageCache.set(item, [chainage, parseChainage(chainage)?.[0] ?? null]);
  return chainageCache.get(item)?.[1] ?? null;
}

/** @type {(item: Item, stretch: Stretch) => number} Infinite for an item with no chainage. */
function getDistanceM(item, [startM, endM]) {
  const chainageM = getChainageM(item);
  return chainageM === null ? Infinity : Math.max(startM - chainageM, chainageM - endM, 0);
}

/**
 * Parses a chainage or a range of two. A bare number is none, since it may be an id or a figure.
 * @param {string} text
 * @returns {Stretch | null}
 */
function parseStretch(text) {
  const parts = text.split(RANGE_SEPARATOR);
  const ends = parts.map(parseChainage);
  if (/^[-\d.,]+$/.test(text) || parts.length > 2 || ends.includes(null)) return null;
  // "km 2 to km 4" ends at that post, whereas "km 4" alone is the whole kilometre.
  const boundsM = parts.length === 1 ? ends.flat() : ends.map((end) => end?.[0]);
  return [Math.min(...boundsM.map(Number)), Math.max(...boundsM.map(Number))];
}

/**
 * Splits a query into the longest run of words that is a stretch, and the other words.
 * @param {string} query
 */
function parseQuery(query) {
  const words = query.split(" ").filter(Boolean);
  for (let length = Math.min(words.length, 9); length > 0; length--) {
    for (let start = 0; start + length <= words.length; start++) {
      const stretch = parseStretch(words.slice(start, start + length).join(" "));
      if (stretch) return { stretch, terms: words.toSpliced(start, length) };
    }
  }
  return { stretch: null, terms: words };
}

/** @param {Item} item Returns, for example, "mast 5". The id of a change is only its row. */
function listItemNames(item) {
  const { class_name = "bay", id, change, old_id, new_id, new_bay } = /** @type {SearchedItem} */ (item);
  return (change ? [old_id, new_id, new_bay] : [id]).map((number) => normalizeText(`${class_name} ${number}`));
}

/**
 * Returns the items that match a query, and the one to select. A point with nothing nearby finds the nearest.
 * @param {string} query
 * @param {(item: Item) => string} getSearchText
 */
function findMatches(query, getSearchText) {
  const namedItems = /\d/.test(query) ? page.items.filter((item) => listItemNames(item).includes(query)) : [];
  if (namedItems.length) return { matches: namedItems, bestMatch: namedItems[0] };
  const { stretch, terms } = parseQuery(query);
  const items = page.items.filter((item) => terms.every((term) => getSearchText(item).includes(term)));
  if (!stretch) return { matches: items };
  if (stretch[0] < stretch[1]) return { matches: items.filter((item) => getDistanceM(item, stretch) === 0) };
  const [bestMatch] = items.toSorted((a, b) => getDistanceM(a, stretch) - getDistanceM(b, stretch));
  const radiusM = bestMatch ? Math.max(NEARBY_M, getDistanceM(bestMatch, stretch)) : Infinity;
  if (radiusM === Infinity) return { matches: [] };
  return { matches: items.filter((item) => getDistanceM(item, stretch) <= radiusM), bestMatch };
}

/** @param {(item: Item) => string} getText The text of an item's row. */
function initSearch(getText) {
  const field = queryElement("#search", HTMLInputElement);
  /** @type {Map<Item, string>} */
  const textCache = new Map();
  /** @type {Set<Item> | null} */
  let matchingItems = null;

  /** @param {Item} item */
  function getSearchText(item) {
    const text = textCache.get(item) ?? normalizeText(getText(item));
    textCache.set(item, text);
    return text;
  }

  function updateMatches() {
    const query = normalizeText(field.value);
    const result = query ? findMatches(query, getSearchText) : null;
    matchingItems = result && new Set(result.matches);
    page.saveFilter("search", field.value, `matching “${field.value}”`);
    return result?.bestMatch;
  }

  field.value = page.address.get("search") ?? "";
  updateMatches();
  page.filters.push((item) => matchingItems?.has(item) ?? true);
  page.on(["edit"], () => {
    textCache.clear();
    updateMatches();
  });
  field.addEventListener("input", () => {
    const bestMatch = updateMatches();
    page.emit("filter");
    page.selectItem(bestMatch);
  });
}

function initRange() {
  const fields = ["from", "to"].map((name) => queryElement(`#range-${name}`, HTMLInputElement));
  getElement("range").hidden = !page.items.some((item) => getChainageM(item) !== null);

  function updateRange() {
    const [startM, endM] = fields.map((field) => {
      const chainageM = parseChainage(field.value)?.[0];
      field.setAttribute("aria-invalid", String(field.value.trim() !== "" && chainageM === undefined));
      page.saveFilter(field.name, chainageM === undefined ? "" : field.value, `${field.name} ${field.value}`);
      return chainageM;
    });
    const boundsM = [startM ?? -Infinity, endM ?? Infinity];
    page.range = (startM ?? endM) === undefined ? null : [Math.min(...boundsM), Math.max(...boundsM)];
  }

  for (const field of fields) {
    field.value = page.address.get(field.name) ?? "";
    field.addEventListener("input", () => {
      updateRange();
      page.emit("range");
      page.emit("filter");
    });
  }
  updateRange();
  page.filters.push(isInRange);
}

/** @param {Item} item */
function isInRange(item) {
  return !page.range || getDistanceM(item, page.range) === 0;
}

/** A defect with no chainage is in every range, as in the work order. */
function filterDefects() {
  const [startM, endM] = page.range ?? [-Infinity, Infinity];
  for (const element of getElement("defects").querySelectorAll("li")) {
    const chainageM = parseChainage(element.dataset.chainage ?? "")?.[0];
    element.hidden = chainageM !== undefined && (chainageM < startM || chainageM > endM);
  }
}

initRange();
filterDefects();
page.on(["range", "edit"], filterDefects);
