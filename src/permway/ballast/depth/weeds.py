"""Recognises dead weeds, which fill a low crib without being green.

Stone may be brown too, so colour and relief are compared with the stone around. The thresholds were tuned on simulated
data, and checked against false alarms on one real scan.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from permway.ballast.depth.ground import Ground
from permway.ballast.depth.tops import SleeperTop

# Differences in `Ground.yellowness`. Dirt exceeds stone by up to 0.17, and straw by 0.3 to 0.4.
MIN_STRAW_YELLOWNESS, _MIN_BROWN_YELLOWNESS = 0.23, 0.1
_MAX_STONE_YELLOWNESS = 0.15  # over the sleepers'
MAX_WEED_DROP_MM = 50  # what lies lower hides no lack of stone
_MIN_RAISED_MM, _MIN_STANDING_MM = 10, 15  # above the sleepers
_MIN_STANDING_RELIEF_RATIO, _MIN_POROUS_RELIEF_RATIO = 1.3, 2
_MIN_POROUS_RELIEF_M = 0.012
_PATCH_CELLS = (11, 11)  # over twice the area of a fallen leaf, and wider than a cable or a hollow's side
MIN_WEED_FRACTION, _MIN_STANDING_FRACTION = 0.1, 0.25  # of the crib


class StoneReference(NamedTuple):
    """The medians over a window's cribs; NaN if unobserved."""

    yellowness: float
    relief_m: float


def measure_stone(ground: Ground, tops: Sequence[SleeperTop]) -> StoneReference:
    """Where weeds fill most cribs, the sleepers still show the colour of the light."""
    last_row = len(ground.valid_mask) - 1
    crib_rows = np.clip([(before.end + after.start) / 2 for before, after in pairwise(tops)], 0, last_row).astype(int)
    sleeper_rows = np.clip([top.centre for top in tops], 0, last_row).astype(int)
    crib, sleeper = (
        _compute_median(ground.yellowness[rows][ground.colour_mask[rows]]) for rows in (crib_rows, sleeper_rows)
    )
    relief_m = _compute_median(ground.relief_m[crib_rows][ground.valid_mask[crib_rows] > 0])
    return StoneReference(min(crib, sleeper + _MAX_STONE_YELLOWNESS), relief_m)


def detect_dead_weeds(ground: Ground, stone: StoneReference, rows: np.ndarray, drop_mm: np.ndarray) -> bool:
    """`rows` has each cell's row in `ground`. Both it and `drop_mm` are a crib's grids."""
    cells = rows, np.arange(rows.shape[1])
    yellowness = (ground.yellowness[cells] - stone.yellowness) * ground.colour_mask[cells]
    relief_m, is_shallow = ground.relief_m[cells], drop_mm < MAX_WEED_DROP_MM
    straw_mask = yellowness > MIN_STRAW_YELLOWNESS
    # Dirt is brown too, but smoother than stone.
    brown_mask = (yellowness > _MIN_BROWN_YELLOWNESS) & (drop_mm < -_MIN_RAISED_MM) & (relief_m > stone.relief_m)
    # A scanner sees between the stems. A camera's depth blurs them into a surface a little rougher than a heap's.
    porous_mask = relief_m > max(_MIN_POROUS_RELIEF_RATIO * stone.relief_m, _MIN_POROUS_RELIEF_M)
    standing_mask = (drop_mm < -_MIN_STANDING_MM) & (relief_m > _MIN_STANDING_RELIEF_RATIO * stone.relief_m)
    return (
        _measure_patch_fraction((straw_mask | brown_mask | porous_mask) & is_shallow) > MIN_WEED_FRACTION
        or _measure_patch_fraction(standing_mask) > _MIN_STANDING_FRACTION
    )


def _measure_patch_fraction(mask: np.ndarray) -> float:
    """Return the fraction of the cells around which `mask` is mostly set."""
    return float((cv2.blur(mask.astype(np.float32), _PATCH_CELLS) > 0.5).mean())


def _compute_median(values: np.ndarray) -> float:
    return float(np.median(values)) if len(values) else np.nan
