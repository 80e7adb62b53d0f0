"""The ground outside one rail, and the features that separate stone from what else lies there.

Grids have shape (rows, columns), with rows as in a `Strip` and columns running outwards on either side. The thresholds
were tuned on simulated data.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from permway.ballast.depth.ground import (
    MIN_MEAN_LEVEL,
    compute_log_grey,
    compute_yellowness,
    mask_vegetation,
    measure_colour_texture,
)
from permway.ballast.depth.strip import CELL_M, Strip, compute_column_offsets_m, compute_local_mean

FLANK_START_M = 0.24  # outside the rail head's inner face: clear of the rail, its shadow and the fastenings
_MIN_COLUMN_COUNT = 30
_NAN_IF_ZERO = np.array([np.nan, *[0] * 255], np.float32)
_RELIEF_WINDOW, _RELIEF_FLOOR_M = (1, 7), 0.0005  # along the track, so that a slope across it is no relief


@dataclass(frozen=True)
class Flank:
    """Each feature is NaN where it was not observed."""

    start_m: float  # from the track's centre to the inner edge of column 0
    height_m: np.ndarray
    relief: np.ndarray  # the logarithm of the height's local variation
    texture: np.ndarray  # the logarithm of colour's local contrast
    log_grey: np.ndarray
    yellowness: np.ndarray
    green_mask: np.ndarray


def extract_flanks(strip: Strip, gauge_m: float) -> list[Flank]:
    """Return the left and the right flank, or neither if the strip ends at the rails."""
    inner_edges_m = compute_column_offsets_m(strip.weight.shape[1]) - CELL_M / 2
    column_count = int((inner_edges_m >= gauge_m / 2 + FLANK_START_M).sum())
    if column_count < _MIN_COLUMN_COUNT:
        return []
    return [_extract_flank(strip, float(inner_edges_m[-column_count]), column_count, step) for step in (-1, 1)]


def average_observed(grid: np.ndarray, axis: int = 0, min_fraction: float = 0.3) -> np.ndarray:
    """Return the mean along `axis`, ignoring NaN. It is NaN where under `min_fraction` of the values are numbers."""
    valid_mask = ~np.isnan(grid)
    counts = valid_mask.sum(axis=axis)
    sums = np.where(valid_mask, grid, 0).sum(axis=axis)
    return np.where(counts >= max(min_fraction * grid.shape[axis], 1), sums / np.maximum(counts, 1), np.nan)


def _extract_flank(strip: Strip, start_m: float, column_count: int, step: int) -> Flank:
    def crop_grid(grid: np.ndarray, scale: int = 1) -> np.ndarray:
        return grid[:, -column_count * scale :] if step > 0 else cv2.flip(grid[:, : column_count * scale], 1)

    height_m, valid_mask = crop_grid(strip.height_m), crop_grid(strip.weight) > 0
    weight = valid_mask.astype(np.float32)
    relief_m = np.abs(height_m - compute_local_mean(height_m, weight, _RELIEF_WINDOW))
    relief = cv2.log(compute_local_mean(relief_m, weight, (3, 3)) + _RELIEF_FLOOR_M)

    image_bgr = crop_grid(strip.colour_bgr, strip.pixels_per_cell)
    colour_bgr = cv2.resize(image_bgr, valid_mask.shape[::-1])
    colour_mask = valid_mask & (crop_grid(strip.colour_weight) > 0)
    colour_mask &= cv2.mean(colour_bgr, colour_mask.view(np.uint8))[1] >= MIN_MEAN_LEVEL
    # Adding NaN is several times quicker than selecting it.
    depth_nans, colour_nans = (cv2.LUT(mask.view(np.uint8), _NAN_IF_ZERO) for mask in (valid_mask, colour_mask))
    return Flank(
        start_m=start_m,
        height_m=height_m + depth_nans,
        relief=relief + depth_nans,
        texture=measure_colour_texture(image_bgr, strip.pixels_per_cell) + colour_nans,
        log_grey=compute_log_grey(colour_bgr) + colour_nans,
        yellowness=compute_yellowness(colour_bgr) + colour_nans,
        green_mask=colour_mask & mask_vegetation(colour_bgr),
    )
