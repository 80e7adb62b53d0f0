// The map's kilometre or mile marks, interpolated between the items' own chainages.

const MIN_MARK_SPACING_PX = 220; // The rounded step may be less than half of this.

/** @returns {(context: Context, viewport: Viewport, origin: Point) => void} The function that draws the visible marks. */
function createChainageMarkPainter() {
  const items = page.items.filter((item) => /** @type {SearchedItem} */ (item).chainage).filter(hasCoordinates);
  const isImperial = /mi|mp|\d ?(c|y|ft)/i.test(/** @type {SearchedItem | undefined} */ (items[0])?.chainage ?? "");
  const samples = items
    .map((item) => ({ chainageM: getChainageM(item) ?? 0, point: projectMercator(item) }))
    .sort((a, b) => a.chainageM - b.chainageM);

  /** @param {number} chainageM */
  function formatMark(chainageM) {
    const [sign, distanceM] = [chainageM < 0 ? "-" : "", Math.abs(chainageM)];
    const [wholeM, partCount] = isImperial ? [MILE_M, 80] : [1000, 1000];
    const parts = Math.round((distanceM / wholeM) * partCount);
    const [whole, part] = [Math.floor(parts / partCount), parts % partCount];
    return isImperial ? `${sign}${whole}m ${part}ch` : `${sign}${whole}+${String(part).padStart(3, "0")}`;
  }

  /**
   * @param {number} chainageM
   * @returns {Point}
   */
  function interpolatePoint(chainageM) {
    const index = clamp(
      findPartitionIndex(samples, (sample) => sample.chainageM >= chainageM),
      1,
      samples.length - 1,
    );
    const [before, after] = [samples[index - 1], samples[index]];
    const fraction = (chainageM - before.chainageM) / (after.chainageM - before.chainageM || 1);
    const [x, y] = before.point.map((value, axis) => value + fraction * (after.point[axis] - value));
    return [x, y];
  }

  return (context, viewport, origin) => {
    if (samples.length < 2) return;
    const maxStepM = MIN_MARK_SPACING_PX * viewport.metresPerPx;
    const unitM = isImperial ? MILE_M / (maxStepM < MILE_M ? 80 : 1) : 1;
    const stepM = unitM * computeTickStep(Math.max(maxStepM / unitM, isImperial ? 1 : 5));
    const { clientWidth, clientHeight } = viewport.canvas;
    const lastIndex = samples[samples.length - 1].chainageM / stepM;
    for (let index = Math.ceil(samples[0].chainageM / stepM); index <= lastIndex; index++) {
      const point = interpolatePoint(index * stepM);
      const [viewX, viewY] = viewport.toPixels(point);
      if (Math.abs(viewX) > clientWidth / 2 || Math.abs(viewY) > clientHeight / 2) continue;
      const [x, y] = viewport.toPixels(point, origin);
      strokeSegment(context, [x, y], [x, y + 42], GREY);
      drawText(context, formatMark(index * stepM), [x, y + 50], "center", TEXT_COLOR);
    }
  };
}
