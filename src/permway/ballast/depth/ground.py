"""The ground between the rails, and the features that separate sleepers from stone.

A sleeper may be lighter or darker than stone, or level with it. It is smoother, or higher, or carries fastenings.
The thresholds were tuned on simulated data.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from permway.ballast.depth.strip import PIXELS_PER_CELL, Strip, compute_column_offsets_m, compute_local_mean

RAIL_MARGIN_M = 0.1  # the crib ends this far from each rail head's inner face
NEAR_RAIL_TOP_M = -0.06
FASTENING_COLUMNS = 7  # fastenings reach about this far into the crib's width
_BAND_COUNT = 10
_RELIEF_FLOOR_M, _TEXTURE_FLOOR = 0.0003, 0.01
MIN_MEAN_LEVEL = 18  # of 255: a dimmer image shows less than the relief does
_FASTENING_FEATURE_WEIGHT = 2  # without colour
_MIN_COLOUR_FRACTION = 0.4  # of the observed cells
_MIN_COLUMN_COLOUR_FRACTION = 0.8  # of the best column's cells
_STONE_PERCENTILE, _SLEEPER_PERCENTILE, _FASTENING_PERCENTILE = 65, 70, 60
_EMPTY_HEIGHT_M, _HEIGHT_SCALE_M, _FASTENING_SCALE_M = -0.3, 0.08, 0.02
_MIN_GREEN_BY_RED, _MIN_GREEN_BY_BLUE = (np.outer([1.12, 1.3], np.arange(256)) + 6).clip(max=255).astype(np.uint8)
_LOG_GREY = np.log(np.arange(256, dtype=np.float32) + 8)


@dataclass(frozen=True)
class Ground:
    """Grids of (rows, columns) as in a `Strip`, but only as wide as the crib."""

    height_m: np.ndarray
    valid_mask: np.ndarray  # float32, 1 or 0
    roughness: np.ndarray  # the logarithm of colour's local contrast if `has_colour`, otherwise of the relief
    relief_m: np.ndarray  # the height's mean deviation from its neighbours across the track
    yellowness: np.ndarray  # from `compute_yellowness`
    green_mask: np.ndarray
    flangeway_m: np.ndarray  # (rows, 2): the height beside each rail, where a check rail would stand
    has_colour: bool
    colour_mask: np.ndarray  # the cells that have usable colour
    fastening_scores: np.ndarray  # (rows, 2): about 1 on a fastening and 0 between them
    features: np.ndarray  # (rows, k), for `find_sleepers`


def extract_ground(strip: Strip, gauge_m: float) -> Ground:
    inside_m = gauge_m / 2 - np.abs(compute_column_offsets_m(strip.weight.shape[1]))
    first, last = np.flatnonzero(inside_m > RAIL_MARGIN_M)[[0, -1]]
    crib = np.s_[:, first : last + 1]
    height_m, valid_mask = strip.height_m[crib], (strip.weight[crib] > 0).astype(np.float32)
    low_mask = valid_mask * (height_m < NEAR_RAIL_TOP_M)  # a road's surface says nothing of the sleepers under it

    relief_m = np.abs(height_m - compute_local_mean(height_m, valid_mask, (7, 1)))
    relief_m = compute_local_mean(relief_m, valid_mask, (7, 3), prior_weight=1e-4)
    roughness = cv2.log(relief_m + _RELIEF_FLOOR_M)
    features = [-_average_centred_bands(roughness, low_mask)]
    has_colour = False
    scale = strip.pixels_per_cell
    image_bgr = strip.colour_bgr[:, (first - 1) * scale : (last + 2) * scale]  # a cell more, for the gradient
    colour_bgr = cv2.resize(image_bgr[:, scale:-scale], valid_mask.shape[::-1])
    colour_mask = strip.colour_weight[crib] > 0
    if np.count_nonzero(colour_mask[::3]) > _MIN_COLOUR_FRACTION * valid_mask[::3].sum():
        texture = _fill_texture(measure_colour_texture(image_bgr, scale)[:, 1:-1], colour_mask)
        features.append(-_average_centred_bands(texture, low_mask))
        has_colour = bool(colour_bgr[::3, :, 1][colour_mask[::3]].mean() >= MIN_MEAN_LEVEL)
        roughness = texture if has_colour else roughness

    # Where stone is low, the sleepers stand out by height.
    levels_m = average_bands(np.where(low_mask > 0, height_m, np.float32(_EMPTY_HEIGHT_M)))
    features.append(
        np.clip((levels_m - np.percentile(levels_m, _SLEEPER_PERCENTILE, axis=0)) / _HEIGHT_SCALE_M, -0.7, 0)
    )
    fastening_scores = np.hstack([_score_fastenings(strip, column) for column in (first - 2, last + 2)])

    flangeways = np.s_[:, [first - 2, last + 2]]
    return Ground(
        height_m=height_m,
        valid_mask=valid_mask,
        roughness=roughness,
        relief_m=relief_m,
        yellowness=compute_yellowness(colour_bgr),
        green_mask=mask_vegetation(colour_bgr),
        flangeway_m=np.where(strip.weight[flangeways] > 0, strip.height_m[flangeways], np.nan),
        has_colour=has_colour,
        colour_mask=colour_mask & has_colour,
        fastening_scores=fastening_scores,
        features=np.hstack([*features, fastening_scores * (1 if has_colour else _FASTENING_FEATURE_WEIGHT)]),
    )


def average_bands(grid: np.ndarray, band_count: int = _BAND_COUNT) -> np.ndarray:
    """Return the means over bands of columns, (rows, band_count)."""
    return cv2.resize(grid, (band_count, len(grid)), interpolation=cv2.INTER_AREA)


def mask_vegetation(colour_bgr: np.ndarray) -> np.ndarray:
    blue, green, red = cv2.split(colour_bgr)
    return np.asarray(green > cv2.max(cv2.LUT(red, _MIN_GREEN_BY_RED), cv2.LUT(blue, _MIN_GREEN_BY_BLUE)))


def compute_yellowness(colour_bgr: np.ndarray) -> np.ndarray:
    """Return the logarithm of green over blue, which shade leaves alone. Rust raises it far less than straw does."""
    blue, green, _ = cv2.split(cv2.blur(colour_bgr, (3, 3)))
    return cv2.LUT(green, _LOG_GREY) - cv2.LUT(blue, _LOG_GREY)


def compute_log_grey(image_bgr: np.ndarray) -> np.ndarray:
    return cv2.LUT(cv2.cvtColor(image_bgr, cv2.COLOR_BGR2GRAY), _LOG_GREY)


def measure_colour_texture(image_bgr: np.ndarray, pixels_per_cell: int) -> np.ndarray:
    """Return each cell's log contrast across the track, which ignores shade, timber's grain and motion blur."""
    gradient = cv2.Sobel(compute_log_grey(image_bgr), -1, 1, 0, ksize=1, scale=pixels_per_cell / PIXELS_PER_CELL)
    contrast = cv2.resize(np.abs(gradient), None, None, 1 / pixels_per_cell, 1 / pixels_per_cell, cv2.INTER_AREA)
    return cv2.log(cv2.blur(contrast, (3, 1)) + _TEXTURE_FLOOR)


def _fill_texture(texture: np.ndarray, colour_mask: np.ndarray) -> np.ndarray:
    """Columns outside a narrow colour camera's view repeat the nearest in it. Other cells without colour are stone."""
    texture[~colour_mask] = np.percentile(texture[::3][colour_mask[::3]], _STONE_PERCENTILE)
    counts = colour_mask.sum(axis=0)
    first, last = np.flatnonzero(counts >= _MIN_COLUMN_COLOUR_FRACTION * counts.max())[[0, -1]]
    return texture.take(np.clip(np.arange(len(counts)), first, last), axis=1)


def _score_fastenings(strip: Strip, column: int) -> np.ndarray:
    """Fastenings stand above the sleeper, and show where it is even when stone covers the rest. Return (rows, 1)."""
    cells = np.s_[:, column - 2 : column + 3]
    valid_mask = ((strip.weight[cells] > 0) & (strip.height_m[cells] < NEAR_RAIL_TOP_M)).astype(np.float32)
    rise_m = _average_centred_bands(strip.height_m[cells], valid_mask, 1, _FASTENING_PERCENTILE)
    return np.clip(rise_m / _FASTENING_SCALE_M, -0.5, 1.5)


def _average_centred_bands(
    grid: np.ndarray, valid_mask: np.ndarray, band_count: int = _BAND_COUNT, percentile: float = _STONE_PERCENTILE
) -> np.ndarray:
    """Subtract the value of stone, and average in bands. Invalid cells, such as water, count as stone."""
    samples = grid[::3][valid_mask[::3] > 0]
    stone_value = np.percentile(samples, percentile) if len(samples) else 0
    return average_bands((grid - np.float32(stone_value)) * valid_mask, band_count)
