"""Measures the surface between two sleepers, and whether it is ballast at all.

Grids have shape (rows, columns), resampled so that their first and last rows follow the sleepers' edges. The
thresholds were tuned on simulated data.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from permway.ballast.depth.ground import FASTENING_COLUMNS, NEAR_RAIL_TOP_M, Ground
from permway.ballast.depth.strip import CELL_M
from permway.ballast.depth.tops import SleeperTop
from permway.ballast.depth.weeds import MIN_WEED_FRACTION, StoneReference, detect_dead_weeds

EDGE_MARGIN_M = 0.02
_MIN_CRIB_ROWS = 5
_OCCLUDED_VOIDS_MM = 1.5  # a sensor sees the tops of stones more than the voids between them
_MIN_HEAP_MM, _MIN_COVERING_HEAP_MM = 30, 15
# What is not ballast. Fractions are of the crib.
_MIN_CROSSING_FRACTION = 0.6
_MIN_RAIL_RISE_M, _MAX_RAIL_COLUMNS, _MIN_RAIL_ROW_FRACTION = 0.08, 25, 0.7
_MIN_OPEN_DECK_MM, _MIN_OPEN_DECK_FRACTION = 320, 0.3  # well below the underside of any sleeper
_MIN_COLOUR_FRACTION = 0.5
_MIN_FLAT_SMOOTHNESS, _MIN_FLAT_FRACTION = 0.3, 0.9
_MAX_SLAB_TEXTURE = math.log(0.045)
_MIN_OBJECT_HEIGHT_MM, _MIN_OBJECT_CELLS = 25, 300
_MIN_STEEP_STEP_MM, _MIN_STEEP_CELLS = 55, 40  # loose stone can't stand at more than about 45°
# The terms of the uncertainty, which add in quadrature.
_BASE_UNCERTAINTY_MM = 4.0
_RELATIVE_UNCERTAINTY = 0.07  # of the drop
_COVERED_UNCERTAINTY_MM = 10.0  # where both sleepers are wholly covered
_INDISTINCT_UNCERTAINTY_MM = 4.0
_UNOBSERVED_UNCERTAINTY_MM = 40.0  # times the unobserved fraction
_WEEDS, _DEAD_WEEDS, _EQUIPMENT = "weeds", "dead weeds or litter", "equipment between the rails"
_HEAP_OR_WEEDS = "heaped stone or weeds: no usable colour to tell which"


@dataclass(frozen=True)
class Crib:
    source_rows: np.ndarray  # each cell's row in the `Ground`
    drop_mm: np.ndarray  # NaN where unobserved
    observed_fraction: float  # of its cells, whether or not there are sleepers to measure them from
    unknown_reason: str
    is_heaped: bool = False
    uncertainty_mm: float = math.nan  # holds the true mean drop 9 times in 10

    @property
    def is_plain_line(self) -> bool:
        """Whether the bay is ballasted plain line, even if something lies in its crib."""
        return self.unknown_reason in ("", _WEEDS, _DEAD_WEEDS, _EQUIPMENT, _HEAP_OR_WEEDS)


def measure_crib(
    ground: Ground, smoothness: np.ndarray, stone: StoneReference, before: SleeperTop, after: SleeperTop
) -> Crib:
    margin_rows, columns = EDGE_MARGIN_M / CELL_M, np.arange(ground.valid_mask.shape[1])
    first_rows = before.end + margin_rows + before.skew * (columns - columns.mean())
    last_rows = after.start - margin_rows + after.skew * (columns - columns.mean())
    row_count = max(1, round(after.start - before.end - 2 * margin_rows))
    fractions = ((np.arange(row_count) + 0.5) / row_count)[:, None]
    rows = np.clip((first_rows + fractions * (last_rows - first_rows)).astype(np.intp), 0, len(ground.valid_mask) - 1)
    cells = rows, columns
    height_m = np.where(ground.valid_mask[cells] > 0, ground.height_m[cells], np.nan)
    if row_count >= _MIN_CRIB_ROWS:  # the sensor blurs each sleeper into the row beside it
        height_m[[0, -1]] = np.where(np.isnan(height_m[[0, -1]]), np.nan, height_m[[1, -2]])
    reason = _classify_structure(height_m, ground.flangeway_m[rows[:, [0, -1]], [0, 1]])
    if row_count < _MIN_CRIB_ROWS:
        reason = reason or "the sleepers lie too close together to see between"
    observed_fraction = float(np.isfinite(height_m).mean())
    if before.profile_m is None or after.profile_m is None:
        cause = "slab track, a deck, or buried" + ("" if ground.has_colour else "; no usable colour")
        return Crib(rows, height_m * np.nan, observed_fraction, reason or f"no sleepers made out: {cause}")

    # The crib spans about the middle half of the distance between the sleepers' centres.
    drop_mm = 1000 * (before.profile_m + (0.25 + fractions / 2) * (after.profile_m - before.profile_m) - height_m)
    drop_mm += _OCCLUDED_VOIDS_MM
    flat_mask = cv2.blur(smoothness[cells], (7, 7)) > _MIN_FLAT_SMOOTHNESS
    if ground.has_colour and not before.is_distinct:
        flat_mask = cv2.blur(ground.roughness[cells], (7, 7)) < _MAX_SLAB_TEXTURE
    reason = reason or _classify_cover(drop_mm, flat_mask & ~np.isnan(drop_mm), ground.green_mask[cells])
    reason = reason or (_DEAD_WEEDS if detect_dead_weeds(ground, stone, rows, drop_mm) else "")
    is_heaped = not reason and _is_heaped(drop_mm, max(before.covered_fraction, after.covered_fraction))
    if is_heaped and ground.colour_mask[cells].mean() < _MIN_COLOUR_FRACTION:
        reason = _HEAP_OR_WEEDS
    return Crib(rows, drop_mm, observed_fraction, reason, is_heaped, _estimate_uncertainty_mm(drop_mm, before, after))


def _estimate_uncertainty_mm(drop_mm: np.ndarray, before: SleeperTop, after: SleeperTop) -> float:
    valid_mask = ~np.isnan(drop_mm)
    return math.hypot(
        _BASE_UNCERTAINTY_MM,
        _RELATIVE_UNCERTAINTY * float(drop_mm[valid_mask].sum()) / max(valid_mask.sum(), 1),
        _COVERED_UNCERTAINTY_MM * (before.covered_fraction + after.covered_fraction) / 2,
        _INDISTINCT_UNCERTAINTY_MM * (not before.is_distinct),
        _UNOBSERVED_UNCERTAINTY_MM * (1 - valid_mask.mean()),
    )


def _is_heaped(drop_mm: np.ndarray, covered_fraction: float) -> bool:
    """Whether stone covers the fastenings on one side, covers a sleeper, or stands high over much of the crib."""
    high_mask = drop_mm < -_MIN_HEAP_MM
    covers_fastenings = max(high_mask[:, :FASTENING_COLUMNS].mean(), high_mask[:, -FASTENING_COLUMNS:].mean()) > 0.5
    covers_sleeper = covered_fraction > 0.5 and (drop_mm < -_MIN_COVERING_HEAP_MM).mean() > 0.3
    return bool(covers_fastenings or covers_sleeper or high_mask.mean() > 0.25)


def _classify_structure(height_m: np.ndarray, flangeway_m: np.ndarray) -> str:
    """Name what stands as high as the rails. `flangeway_m` is (rows, 2)."""
    high_mask = height_m > NEAR_RAIL_TOP_M
    if high_mask.mean() > _MIN_CROSSING_FRACTION:
        return "level crossing, or something else as high as the rails"
    # A rail runs through the whole bay, perhaps at a slant, and has a steep side.
    filled_m = np.nan_to_num(height_m, nan=-0.2).astype(np.float32)
    rise_m = cv2.morphologyEx(filled_m, cv2.MORPH_TOPHAT, np.ones((1, _MAX_RAIL_COLUMNS)), borderValue=-0.2)
    ridge_fraction = ((high_mask & (rise_m > _MIN_RAIL_RISE_M)).sum(axis=1) >= 2).mean()
    flangeway_fraction = (flangeway_m > NEAR_RAIL_TOP_M).mean(axis=0).max()
    return "points or a check rail" if max(ridge_fraction, flangeway_fraction) > _MIN_RAIL_ROW_FRACTION else ""


def _classify_cover(drop_mm: np.ndarray, flat_mask: np.ndarray, green_mask: np.ndarray) -> str:
    """Name what lies in the crib in place of stone."""
    if (drop_mm > _MIN_OPEN_DECK_MM).mean() > _MIN_OPEN_DECK_FRACTION:
        return "open bridge deck or pit"
    if green_mask.mean() > MIN_WEED_FRACTION:
        return _WEEDS
    if flat_mask.mean() > _MIN_FLAT_FRACTION:
        return "no stone in view: a bridge deck, slab or mud"
    above_mm = np.clip(-np.nan_to_num(drop_mm), 0, None).astype(np.float32)
    steps_mm = cv2.morphologyEx(cv2.medianBlur(above_mm, 5), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    steps_mm = steps_mm[2:-2, FASTENING_COLUMNS:-FASTENING_COLUMNS]  # depth is noisiest beside the rails
    is_smooth_object = (flat_mask & (above_mm > _MIN_OBJECT_HEIGHT_MM)).sum() > _MIN_OBJECT_CELLS
    is_steep_object = (steps_mm > _MIN_STEEP_STEP_MM).sum() > _MIN_STEEP_CELLS
    return _EQUIPMENT if is_smooth_object or is_steep_object else ""
