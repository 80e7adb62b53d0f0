// The cross-sections of a bay: its crib, and each of its shoulders against the design profile.

const SECTION_PLOT_PX = { left: 28, right: 318, top: 4, bottom: 92 };
const SHOULDER_STEP_MM = 50; // SHOULDER_SECTION_STEP_MM in survey/ballast_records.py
const SHOULDER_PLOT_MM = { sleeper: 150, out: 1000, above: 130, below: 420 };
const STONE_COLOR = "#a9b1b8";
const MISSING_COLOR = "#fbdcb9";

/** @type {(x: number, y: number, anchor: string, text: string) => SVGElement} */
const createSvgLabel = (x, y, anchor, text) =>
  createSvg("text", { x, y, "text-anchor": anchor, fill: MUTED_COLOR }, text);

/** @type {(label: string, height: number, children: (SVGElement | SVGElement[])[]) => SVGElement} */
const createSectionSvg = (label, height, children) =>
  createSvg(
    "svg",
    { class: "cross-section", viewBox: `0 0 320 ${height}`, role: "img", "aria-label": label },
    ...children,
  );

/**
 * Plots the crib from rail to rail, with the missing ballast shaded. An unobserved cell is left blank.
 * @param {Bay} bay
 */
function createCribSection(bay) {
  const isDeepest = bay.deepest_cross_section_mm.length > 0;
  const dropsMm = isDeepest ? bay.deepest_cross_section_mm : bay.cross_section_mm;
  const observedDropsMm = dropsMm.filter((dropMm) => dropMm !== null);
  if (!observedDropsMm.length) return null;
  const { left, right, top, bottom } = SECTION_PLOT_PX;
  const axisMinMm = Math.min(-20, ...observedDropsMm);
  const axisMaxMm = Math.max(80, ...observedDropsMm) + 10;
  const cellWidth = (right - left) / dropsMm.length;
  const stepMm = computeDepthTickStepMm(axisMaxMm / 1.8);
  const ticksMm = Array.from({ length: Math.floor(axisMaxMm / stepMm) + 1 }, (_, index) => index * stepMm);

  /** @param {number} dropMm */
  const toY = (dropMm) => top + ((dropMm - axisMinMm) / (axisMaxMm - axisMinMm)) * (bottom - top);
  /** @type {(fill: string, getBaseY: (dropMm: number) => number) => SVGElement} */
  const createBars = (fill, getBaseY) => {
    const subpaths = dropsMm.map((dropMm, index) =>
      dropMm === null
        ? ""
        : `M${left + index * cellWidth} ${toY(dropMm)}h${cellWidth}V${getBaseY(dropMm)}h${-cellWidth}z`,
    );
    return createSvg("path", { d: subpaths.join(""), fill });
  };

  return createSectionSvg("Cross-section of the bay", 108, [
    createBars(STONE_COLOR, () => bottom),
    createBars(MISSING_COLOR, (dropMm) => toY(Math.min(dropMm, 0))),
    ticksMm.flatMap((tickMm) => [
      createSvg("path", { d: `M${left} ${toY(tickMm)}H${right}`, stroke: tickMm ? "#17232e22" : TEXT_COLOR }),
      createSvgLabel(left - 4, toY(tickMm) + 3.5, "end", formatInUnit(tickMm, 0, "mm")),
    ]),
    createSvgLabel(left, 105, "start", "Left"),
    createSvgLabel(
      (left + right) / 2,
      105,
      "middle",
      `${convertLabel("Drop, mm")}: ${isDeepest ? "through the deepest point" : "the bay's mean"}`,
    ),
    createSvgLabel(right, 105, "end", "Right"),
  ]);
}

/**
 * Plots both shoulders to scale, outwards from the sleeper's ends in the middle.
 * @param {Bay} bay
 * @param {ShoulderDesign} design
 */
function createShoulderSections(bay, { heap_mm, slope }) {
  const { sleeper, out, above, below } = SHOULDER_PLOT_MM;
  const pxPerMm = 156 / (sleeper + out);
  const labelY = (above + below) * pxPerMm + 13;
  const children = SIDES.flatMap((side) => {
    const sign = side === "left" ? -1 : 1;
    /** @type {(pointsMm: number[][]) => string} */
    const toPathData = (pointsMm) =>
      `M${pointsMm.map(([outMm, dropMm]) => [160 + sign * (4 + (sleeper + outMm) * pxPerMm), (above + clamp(dropMm, -above, below)) * pxPerMm]).join("L")}`;
    const dropsMm = (bay[`${side}_shoulder_section_mm`] ?? []).slice(0, out / SHOULDER_STEP_MM + 1);
    const widthMm = bay[`${side}_shoulder_mm`] ?? null;
    const designMm = bay[`${side}_shoulder_design_mm`] ?? 0;
    const surfaceMm = dropsMm.map((dropMm, index) => [index * SHOULDER_STEP_MM, dropMm]);
    /** @param {number} outMm */
    const getDesignDropMm = (outMm) => Math.max(outMm - designMm, 0) / slope - Math.min(outMm, heap_mm);
    const profileMm = surfaceMm.map(([outMm]) => [outMm, getDesignDropMm(outMm)]);
    /** @type {(pointsMm: number[][], fill: string) => SVGElement} */
    const fillBelow = (pointsMm, fill) =>
      createSvg("path", { d: toPathData([[0, below], ...pointsMm, [pointsMm.at(-1)?.[0] ?? 0, below]]), fill });
    const label = `${formatSentence(side).slice(0, -1)}: ${formatShoulderWidth(bay, side)}`;
    return [
      fillBelow(designMm ? profileMm : [], MISSING_COLOR),
      fillBelow(surfaceMm, STONE_COLOR),
      designMm && profileMm.length
        ? createSvg("path", { d: toPathData(profileMm), fill: "none", stroke: TEXT_COLOR, "stroke-dasharray": "3 2" })
        : [],
      createSvg("path", {
        d: toPathData([
          [-sleeper, 0],
          [0, 0],
          [0, 200],
          [-sleeper, 200],
        ]),
        fill: MUTED_COLOR,
      }),
      widthMm
        ? createSvg("path", {
            d: toPathData([
              [0, 50],
              [widthMm, 50],
            ]),
            stroke: NAVY,
            "stroke-width": 2,
          })
        : [],
      createSvgLabel(160 + sign * 158, labelY, sign < 0 ? "start" : "end", label),
    ];
  });
  const key = createSvgLabel(160, labelY + 13, "middle", "Shoulders, to scale. Dashed: the design profile");
  return createSectionSvg("Cross-section of the shoulders", labelY + 17, [...children, key]);
}
