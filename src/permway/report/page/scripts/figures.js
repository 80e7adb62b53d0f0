// The key figures at the top of the page. They count what lies in the chainage range.

/**
 * Compensated summation, as Python's `sum` does, so that a total such as 9.625 t is shown as in the other files.
 * @param {number[]} values
 */
function sumPrecisely(values) {
  let [sum, error] = [0, 0];
  for (const value of values) {
    const next = sum + value;
    error += Math.abs(sum) >= Math.abs(value) ? sum - next + value : value - next + sum;
    sum = next;
  }
  return sum + error;
}

/**
 * With thousands separators. An exact tie rounds to even, as in Python.
 * @param {number} value
 */
function formatTotal(value, decimals = 0) {
  const isTie = Math.abs(value * 2 ** (decimals + 1)) % 2 === 1;
  const rounded = isTie ? (2 * Math.round((value * 10 ** decimals) / 2)) / 10 ** decimals : value;
  return Number(rounded.toFixed(decimals)).toLocaleString("en", { minimumFractionDigits: decimals });
}

/** @type {(count: number, noun: string) => string} */
const pluralize = (count, noun) => (count === 1 ? noun : `${noun}s`);

/** @type {(count: number, noun: string) => string} */
const formatCount = (count, noun) => `${formatTotal(count)} ${pluralize(count, noun)}`;

/** @type {(label: string, count: number, isAlertIfAny?: boolean) => KeyFigure} */
const createCountFigure = (label, count, isAlertIfAny = false) => ({
  label,
  value: formatTotal(count),
  isAlert: isAlertIfAny && count > 0,
});

/** @param {KeyFigure} figure */
const createFigureElement = ({ label, value, unit, isAlert }) =>
  createHtml(
    "div",
    { class: isAlert ? "alert" : null },
    createHtml("dt", {}, label),
    createHtml("dd", {}, value, unit && [" ", createHtml("small", {}, unit)]),
  );

/** @param {(items: Item[]) => KeyFigure[]} listFigures Receives the items in the range. */
function initKeyFigures(listFigures) {
  function renderFigures() {
    const figures = listFigures(page.items.filter(isInRange));
    queryElement(".figures", HTMLElement).replaceChildren(...figures.map(createFigureElement));
    getElement("overview").classList.toggle("limited", page.range !== null);
  }
  page.on(["range", "edit"], renderFigures);
  renderFigures();
}
