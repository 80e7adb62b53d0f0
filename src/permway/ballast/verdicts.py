"""From a bay's measured surface to its depths, volumes and verdict.

Grids have shape (rows along the track, columns from left to right). Drops are in millimetres, positive downwards.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from permway.ballast.depth import load_drop_grid
from permway.ballast.rules import Rules
from permway.ballast.shoulder_verdicts import judge_shoulders
from permway.survey.ballast_records import Bay, BaySurface, Verdict

SLEEPER_MARGIN_M = 0.02  # between a sleeper's top edge and the crib, by the crib's definition in docs/ballast.md
MAX_SLEEPER_WIDTH_M = 0.45  # the closest sleeper spacing: a wider gap between surfaces is not one sleeper
CROSS_SECTION_POINTS = 24  # about 50 mm apart on standard gauge
MIN_VISIBLE_FRACTION = 0.5  # below this, an unknown bay gets no depths or volumes


def judge_bays(surfaces: Iterable[BaySurface], rules: Rules) -> Iterator[Bay]:
    """`surfaces` are in order along the track. A bay's length includes half of the sleeper on each side."""
    previous_width_m = math.inf
    for surface, next_surface in pairwise(chain(surfaces, [None])):
        assert surface
        next_width_m = next_surface.start_m - surface.end_m if next_surface else math.inf
        widths_m = [width_m for width_m in (previous_width_m, next_width_m) if width_m < MAX_SLEEPER_WIDTH_M]
        sleeper_width_m = sum(widths_m) / max(len(widths_m), 1)
        bay = _judge_bay(surface, surface.end_m - surface.start_m + sleeper_width_m, rules)
        yield judge_shoulders(bay, surface, rules)
        previous_width_m = next_width_m


def _judge_bay(surface: BaySurface, length_m: float, rules: Rules) -> Bay:
    drop_mm = load_drop_grid(surface)
    valid_mask = np.isfinite(drop_mm)
    visible_fraction = float(valid_mask.mean()) if valid_mask.size else 0.0
    bay = Bay(
        id=surface.id,
        position_m=round((surface.start_m + surface.end_m) / 2, 3),
        verdict="unknown",
        drop_mm=None,
        missing_litres=None,
        fill_litres=None,
        left_drop_mm=None,
        centre_drop_mm=None,
        right_drop_mm=None,
        max_drop_mm=None,
        visible_fraction=round(visible_fraction, 3),
        reason=surface.unknown_reason or "not seen: no depth reading",
        heaped=surface.heaped,
        length_m=round(length_m, 4),
        first_frame=surface.first_frame,
        last_frame=surface.last_frame,
        estimated=surface.estimated,
        image_name=surface.image_name,
        radius_m=surface.radius_m and round(abs(surface.radius_m)),
    )
    if surface.unknown_reason or not visible_fraction:
        return bay

    crib_size_m = surface.end_m - surface.start_m - 2 * SLEEPER_MARGIN_M, surface.width_m
    area_m2 = crib_size_m[0] * crib_size_m[1]
    drop_mm = np.where(valid_mask, drop_mm, np.float32(0))
    smoothed_mm = _smooth_surface(drop_mm, valid_mask, crib_size_m, rules.smoothing_mm)
    below_design_mm = smoothed_mm - rules.design_level_mm
    verdict, reason = _apply_rules(below_design_mm, valid_mask, area_m2, rules)
    if verdict == "unknown" and visible_fraction < MIN_VISIBLE_FRACTION:
        return replace(bay, reason=reason)

    # The visible cells are extrapolated to the whole crib. A millimetre over a square metre is a litre.
    sums_mm = drop_mm.sum(axis=0, dtype=float)
    counts = valid_mask.sum(axis=0)
    mean_mm = float(sums_mm.sum() / counts.sum())
    missing_litres = max(0.0, mean_mm - rules.design_level_mm) * area_m2
    fill_litres = float(np.maximum(smoothed_mm[valid_mask] - rules.design_level_mm, 0).mean()) * area_m2
    # A deeper surface can only make a bay insufficient, and a shallower one can only clear it.
    error_mm = (surface.drop_uncertainty_mm or 0) * (-1 if verdict == "insufficient" else 1)
    alternative_verdict, _ = _apply_rules(below_design_mm + error_mm, valid_mask, area_m2, rules)
    left_mm, centre_mm, right_mm = _average_column_groups(sums_mm, counts, 3)
    return replace(
        bay,
        verdict=verdict,
        reason=reason,
        drop_mm=round(mean_mm, 1),
        drop_uncertainty_mm=surface.drop_uncertainty_mm,
        borderline=verdict not in ("unknown", alternative_verdict),
        missing_litres=round(missing_litres, 1),
        fill_litres=round(max(fill_litres, missing_litres), 1),
        left_drop_mm=left_mm,
        centre_drop_mm=centre_mm,
        right_drop_mm=right_mm,
        max_drop_mm=round(float(smoothed_mm[valid_mask].max()), 1),
        cross_section_mm=_average_column_groups(sums_mm, counts, CROSS_SECTION_POINTS),
        deepest_cross_section_mm=_cut_deepest_section(smoothed_mm, valid_mask) if verdict == "insufficient" else (),
    )


def _cut_deepest_section(smoothed_mm: NDArray[np.float32], valid_mask: NDArray[np.bool_]) -> tuple[float | None, ...]:
    """Return the row that has the deepest cell, as the maximum of equal groups of columns; None where unobserved."""
    observed_mm = np.where(valid_mask, smoothed_mm, -np.inf)
    groups_mm = np.array_split(observed_mm[observed_mm.argmax() // observed_mm.shape[1]], CROSS_SECTION_POINTS)
    maxima_mm = (float(group_mm.max(initial=-np.inf)) for group_mm in groups_mm)
    return tuple(round(drop_mm) if math.isfinite(drop_mm) else None for drop_mm in maxima_mm)


def _smooth_surface(
    drop_mm: NDArray[np.float32], valid_mask: NDArray[np.bool_], crib_size_m: tuple[float, float], window_mm: float
) -> NDArray[np.float32]:
    """Return the mean of the valid cells in a square of side `window_mm` around each cell."""
    rows, columns = (
        max(1, round(window_mm / 1000 * cell_count / size_m))
        for cell_count, size_m in zip(valid_mask.shape, crib_size_m, strict=True)
    )
    sums, counts = (
        cv2.boxFilter(grid, -1, (columns, rows), normalize=False, borderType=cv2.BORDER_REFLECT)
        for grid in (drop_mm, valid_mask.astype(np.float32))
    )
    return sums / np.maximum(counts, 1)


def _apply_rules(
    drop_mm: NDArray[np.float32], valid_mask: NDArray[np.bool_], area_m2: float, rules: Rules
) -> tuple[Verdict, str]:
    """Return the verdict and its reason. `drop_mm` is measured from the design level."""
    cell_cm2 = area_m2 * 10_000 / valid_mask.size
    visible_percent = 100 * np.count_nonzero(valid_mask) / valid_mask.size
    hidden_cm2 = _count_largest_component(~valid_mask) * cell_cm2
    is_visible_enough = visible_percent >= rules.seen_percent and hidden_cm2 <= rules.unseen_patch_cm2
    # A bay that was partly hidden is insufficient only if it would be whatever lies hidden.
    cell_count = valid_mask.sum() if is_visible_enough else valid_mask.size
    low_percent = 100 * np.count_nonzero(valid_mask & (drop_mm > rules.low_mm)) / cell_count
    hollow_cm2 = _count_largest_component(valid_mask & (drop_mm > rules.hollow_mm)) * cell_cm2

    reasons = []
    if low_percent > rules.low_percent:
        reasons.append(f"low: {low_percent:.0f} % of the crib is over {rules.low_mm:g} mm low")
    if hollow_cm2 > rules.hollow_cm2:
        reasons.append(f"hollow: {hollow_cm2:.0f} cm² is over {rules.hollow_mm:g} mm deep")
    if reasons:
        return "insufficient", "; ".join(reasons)
    if is_visible_enough:
        return "sufficient", ""
    if visible_percent < rules.seen_percent:
        return "unknown", f"not seen: {100 - visible_percent:.0f} % of the crib has no depth reading, as under water"
    return "unknown", f"not seen: a patch of {hidden_cm2:.0f} cm² has no depth reading, as under water"


def _count_largest_component(mask: NDArray[np.bool_]) -> int:
    """Return the number of cells in the largest 4-connected component."""
    if not mask.any():
        return 0
    _, labels = cv2.connectedComponents(np.ascontiguousarray(mask).view(np.uint8), connectivity=4)
    return int(np.bincount(labels[mask]).max())


def _average_column_groups(
    sums_mm: NDArray[np.float64], counts: NDArray[np.int_], group_count: int
) -> tuple[float | None, ...]:
    """Return the mean drop in equal groups of columns, None where empty. Both arrays have shape (columns,)."""
    group_indices = ((np.arange(len(counts)) + 0.5) * group_count / len(counts)).astype(int)
    group_sums_mm = np.bincount(group_indices, sums_mm, group_count).tolist()
    group_counts = np.bincount(group_indices, counts, group_count).tolist()
    return tuple(
        round(sum_mm / count, 1) if count else None for sum_mm, count in zip(group_sums_mm, group_counts, strict=True)
    )
