"""Each sleeper's height across the track, which is the reference for its bays.

A sleeper's core is the few rows along its centre line. Arrays are (sleepers, core rows, columns) or (sleepers,
columns). The thresholds were tuned on simulated data.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from permway.ballast.depth.ground import FASTENING_COLUMNS, Ground
from permway.ballast.depth.strip import compute_local_mean

_BLOCK_WIDTH = 10  # the columns inside each fastening that twin blocks have too
BLOCK_COLUMNS = np.r_[:_BLOCK_WIDTH, -_BLOCK_WIDTH:0] + np.repeat([1, -1], _BLOCK_WIDTH) * FASTENING_COLUMNS
_SEAT_COLUMNS = BLOCK_COLUMNS[np.r_[:7, -7:0]]
_DIP_COLUMNS = (10, 35)  # from the crib's side: where a concrete sleeper's dip typically starts, and is complete
_MAX_DIP_M = 0.065  # a middle lower than this is a tie bar or stone
_TYPICAL_DIP_M = 0.04
_MAX_FLAT_FALL_M = 0.004  # the apparent fall of a flat top across BLOCK_COLUMNS
_TIE_BAR_ROWS = 9  # wider than any tie bar, and narrower than any sleeper
_TOP_SIGMA_M = 0.007  # of the readings on a bare top
_MIN_BARE_SMOOTHNESS, _MIN_BARE_FRACTION = 0.3, 0.45
_ROUGH_WEIGHT, _UNCLASSIFIED_WEIGHT = 0.02, 0.3  # of a cell that is not known to be bare, relative to one that is
_INITIAL_QUANTILE = 0.35
_MIN_COVER_M = 0.01
_VOTE_DECAY = 0.65  # per sleeper


@dataclass(frozen=True)
class Profiles:
    heights_m: np.ndarray  # (sleepers, columns)
    solid_mask: np.ndarray  # where each has a top to measure: not under fastenings, nor between twin blocks
    covered_fractions: np.ndarray  # (sleepers,)


def measure_profiles(
    ground: Ground, smoothness: np.ndarray, core_rows: np.ndarray, trusted_mask: np.ndarray, is_distinct: bool
) -> Profiles:
    """Return the sleepers' common shape, which stands in wherever one is covered, plus each one's offset from it.

    `core_rows` is (sleepers, core rows). Unless `smoothness` is distinct enough to classify single cells, the
    majority decides, and each sleeper's own readings count for little.
    """
    heights_m, observed_mask = ground.height_m[core_rows], ground.valid_mask[core_rows] > 0
    valid_mask = observed_mask & trusted_mask[:, None]
    bare_mask = valid_mask & (cv2.blur(smoothness, (3, 3))[core_rows] > _MIN_BARE_SMOOTHNESS)
    weights = (bare_mask + (_ROUGH_WEIGHT if is_distinct else _UNCLASSIFIED_WEIGHT) * valid_mask).astype(np.float32)
    wide_mask = (bare_mask[:, :-_TIE_BAR_ROWS] & bare_mask[:, _TIE_BAR_ROWS:]).any(axis=1) & is_distinct
    columns = np.arange(wide_mask.shape[1])
    is_middle = np.abs(columns - columns.mean()) < max(5, (len(columns) - 90) / 2)  # between the longest twin blocks
    min_wide_fraction = np.clip(wide_mask[:, BLOCK_COLUMNS].mean(), 0.1, 0.3)  # lower where stone is strewn
    is_monoblock = wide_mask[:, is_middle].mean(axis=1) > min_wide_fraction

    seats_m = _estimate_mode_m(heights_m[..., _SEAT_COLUMNS], weights[..., _SEAT_COLUMNS]).reshape(2, -1).mean(axis=1)
    chord_m = np.interp(columns, columns[_SEAT_COLUMNS].reshape(2, -1).mean(axis=1), seats_m)
    is_unclassified = ~is_monoblock | is_monoblock.all()
    fall_m = _measure_fall_m(heights_m[is_unclassified], weights[is_unclassified])
    dips_m = _measure_dips_m(ground, core_rows, chord_m, is_middle)
    is_twin = _classify_twin_blocks(is_monoblock, dips_m, fall_m, trusted_mask, is_distinct)

    groups = [group for group in (is_monoblock & ~is_twin, ~is_twin | is_twin.all()) if group.any()]
    common_m = np.min([_estimate_mode_m(heights_m[group], weights[group]) for group in groups], axis=0)
    is_dip_hidden = (chord_m - common_m)[is_middle].mean() < _TYPICAL_DIP_M / 3
    if is_distinct and is_dip_hidden and not is_monoblock.any():
        common_m = chord_m - np.interp(np.minimum(columns, columns[::-1]), _DIP_COLUMNS, [0, _TYPICAL_DIP_M])
    shapes_m = np.where(is_twin[:, None], chord_m, common_m).astype(np.float32)
    wide_counts = wide_mask[is_twin].sum(axis=0)
    is_block = wide_counts > 0.6 * wide_counts[BLOCK_COLUMNS].mean()
    is_block[BLOCK_COLUMNS] = True
    solid_mask = ~mask_fastenings(len(columns)) & (~is_twin[:, None] | (is_block & ~is_middle))

    residuals_m = heights_m - shapes_m[:, None]
    is_mostly_bare = cv2.blur(bare_mask.mean(axis=1), (7, 1)) > _MIN_BARE_FRACTION
    is_exposed = solid_mask & is_mostly_bare & (bare_mask.sum(axis=1) > 2)
    initial_m = median_filter(_compute_core_median(residuals_m, bare_mask) * is_exposed, (1, 7)) * is_distinct
    offsets_m = _refine_offsets_m(residuals_m, weights * solid_mask[:, None], initial_m)
    profiles_m = [
        np.interp(columns, columns[is_solid], profile_m[is_solid])
        for profile_m, is_solid in zip(shapes_m + offsets_m, solid_mask, strict=True)
    ]
    is_raised = _compute_core_median(residuals_m, observed_mask) > offsets_m + _MIN_COVER_M
    covered_counts = (solid_mask & is_raised & ~is_exposed).sum(axis=1)
    return Profiles(np.array(profiles_m, np.float32), solid_mask, covered_counts / solid_mask.sum(axis=1))


def mask_fastenings(column_count: int) -> np.ndarray:
    columns = np.arange(column_count)
    return np.minimum(columns, columns[::-1]) < FASTENING_COLUMNS


def _measure_fall_m(heights_m: np.ndarray, weights: np.ndarray) -> float:
    """Return the tops' fall inwards over 7 columns. A dip starts there, and shows even where stone hides the rest.

    It comes from the median slope, which ignores the steps at a fastening and at the end of a block.
    """
    blocks_m = _estimate_mode_m(heights_m[..., BLOCK_COLUMNS], weights[..., BLOCK_COLUMNS])
    inwards_m = np.array([blocks_m[:_BLOCK_WIDTH], blocks_m[_BLOCK_WIDTH:][::-1]]).mean(axis=0)
    return 7 * float(np.median(inwards_m[:-2] - inwards_m[2:])) / 2


def _measure_dips_m(ground: Ground, core_rows: np.ndarray, chord_m: np.ndarray, is_middle: np.ndarray) -> np.ndarray:
    """Return how far below its seats lies the highest surface in each sleeper's middle, ignoring tie bars."""
    below_m = np.median(((chord_m - ground.height_m) * ground.valid_mask)[:, is_middle], axis=1)
    return np.asarray(maximum_filter1d(below_m, _TIE_BAR_ROWS)[core_rows[:, 3:-3]].min(axis=1))


def _classify_twin_blocks(
    is_monoblock: np.ndarray, dips_m: np.ndarray, fall_m: float, trusted_mask: np.ndarray, is_distinct: bool
) -> np.ndarray:
    """Take a vote among neighbours: 1 for a monoblock, -1 against. Flat timber measures the same as either."""
    is_stone = fall_m < -2 * _MAX_FLAT_FALL_M  # no top rises inwards
    weak_votes = np.clip((fall_m - _MAX_FLAT_FALL_M) / 0.005, -0.7, 0.7) * (not is_stone)
    if not is_distinct:
        weak_votes = 0.4 * weak_votes + np.clip((dips_m - _TYPICAL_DIP_M / 2) / 0.03, -0.5, 0.5)
    votes = np.select([is_monoblock, dips_m > _MAX_DIP_M], [1, -1], weak_votes)
    indices = np.arange(len(votes))
    kernel = _VOTE_DECAY ** np.abs(indices[:, None] - indices)
    return np.asarray(kernel @ (votes * trusted_mask[:, BLOCK_COLUMNS].mean(axis=1)) <= 0)


def _estimate_mode_m(heights_m: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each column's mode, by mean shift. A mean or a median would rise with the stones on the tops."""
    heights_m, weights = (grid.reshape(-1, grid.shape[2]) for grid in (heights_m, weights))
    order, columns = heights_m.argsort(axis=0, kind="stable"), np.arange(heights_m.shape[1])
    cumulative = (weights[order, columns] + 1e-6).cumsum(axis=0)
    mode_m = heights_m[order[(cumulative >= _INITIAL_QUANTILE * cumulative[-1]).argmax(axis=0), columns], columns]
    for _ in range(3):
        kernel = weights * _evaluate_kernel(heights_m - mode_m) + 1e-9
        mode_m = mode_m + (kernel * (heights_m - mode_m)).sum(axis=0) / (kernel.sum(axis=0) + 0.01)
    return np.asarray(mode_m)


def _refine_offsets_m(residuals_m: np.ndarray, weights: np.ndarray, offsets_m: np.ndarray) -> np.ndarray:
    """Return how far each top lies above the common shape, smoothed across the track, by mean shift."""
    for _ in range(2):
        kernel = weights * _evaluate_kernel(residuals_m - offsets_m[:, None])
        support = kernel.mean(axis=1)
        means_m = (kernel * residuals_m).mean(axis=1) / (support + 1e-9)
        offsets_m = compute_local_mean(means_m, support, (25, 1), prior_weight=0.03)
    return offsets_m


def _evaluate_kernel(residuals_m: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.minimum((residuals_m / _TOP_SIGMA_M) ** 2, 50))


def _compute_core_median(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the median over each core's rows: of the values in `mask`, or of all where it has none."""
    mask = mask | ~mask.any(axis=1, keepdims=True)
    ranked, counts = np.sort(np.where(mask, values, np.inf), axis=1), mask.sum(axis=1, keepdims=True)
    return np.take_along_axis(ranked, np.concatenate([counts - 1, counts], axis=1) // 2, 1).mean(axis=1)
