"""Measures each sleeper's top: its edges, its skew and its profile. The thresholds were tuned on simulated data."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from permway.ballast.depth.ground import Ground, average_bands
from permway.ballast.depth.profiles import BLOCK_COLUMNS, mask_fastenings, measure_profiles

_CORE_OFFSETS = np.arange(-5, 6)  # rows that lie on any sleeper, even a narrow one that is askew
_TYPICAL_HALF_WIDTH_ROWS = 10.0
_MIN_SEAT_M, _MAX_SEAT_M = -0.28, -0.08  # a sleeper's top, from the rail tops
_MIN_VALID_FRACTION = 0.7

_MIN_VISIBLE_FRACTION = 0.3  # of the sleepers, where roughness can't separate them from stone
# The contrast in roughness between bare sleeper and stone.
_MIN_CONTRAST, _MIN_DISTINCT_RELIEF_CONTRAST = 0.55, 0.8

# The search for edges.
_SUBROWS = 4
_EDGE_OFFSETS = np.arange(3 * _SUBROWS, 19 * _SUBROWS) / _SUBROWS  # rows from the centre
_SKEWS = np.linspace(-0.06, 0.06, 17)
_EDGE_KERNEL = np.array([-1, -1, -2, -2, -3, -3, 0, 3, 3, 2, 2, 1, 1])[:, None] / 12
_MIN_TOP_LEVEL_M, _FULL_TOP_LEVEL_M = -0.028, -0.004  # from the profile
_SKEW_COST, _WIDTH_COST, _MAX_WIDTH_COST, _OFF_CENTRE_COST = 80, 0.15, 0.6, 0.02  # a clear edge scores about 1
_INDISTINCT_PRIOR_WEIGHT = 0.15
_PEAK_DEPTH = 0.15
_MAX_BARE_COVERED_FRACTION = 0.25
_MAX_REGULARIZATION_ROWS = 4  # more is an uneven spacing, as at a rail joint


@dataclass(frozen=True)
class SleeperTop:
    """The edges are in rows, at the track's centre."""

    start: float
    end: float
    skew: float = 0.0  # rows per column
    profile_m: np.ndarray | None = None  # (columns,); None if no sleeper nearby is visible
    covered_fraction: float = 0.0
    is_distinct: bool = False  # whether bare sleeper could be told from stone, cell by cell

    @property
    def centre(self) -> float:
        return (self.start + self.end) / 2

    def shift_rows(self, row_count: int) -> SleeperTop:
        return replace(self, start=self.start + row_count, end=self.end + row_count)


class _Contrasts(NamedTuple):
    """How much a sleeper stands out from its cribs, in each way that it can."""

    smoothness: float
    height_m: float
    fastening: float


_MIN_WEAK_CONTRASTS = _Contrasts(0.1, 0.015, 0.5)  # against either crib, where sleepers are known to be in view
_MIN_STRONG_CONTRASTS = _Contrasts(0.35, 0.012, 0.55)  # against both, and unlikely to arise from stone alone


class _Edges(NamedTuple):
    """Each array is (sleepers,)."""

    starts: np.ndarray
    ends: np.ndarray
    skews: np.ndarray


def measure_tops(ground: Ground, centres: np.ndarray) -> tuple[list[SleeperTop], np.ndarray]:
    """Return the sleepers, and each cell's smoothness: -1 as stone, 1 as bare sleeper, and 0 if it can't be told."""
    core_rows = _select_core_rows(centres, len(ground.valid_mask))
    crib_rows = _select_core_rows((centres[1:] + centres[:-1]) / 2, len(ground.valid_mask))
    is_visible, is_certain = _detect_visible_sleepers(ground, core_rows, crib_rows)
    is_observed = ground.valid_mask[core_rows].mean(axis=1) > _MIN_VALID_FRACTION
    trusted_mask = is_observed & is_visible[:, None]
    sleeper_roughness, stone_roughness = _measure_roughness_levels(ground, core_rows, trusted_mask, crib_rows)
    contrast = stone_roughness - sleeper_roughness
    smoothness = np.zeros_like(ground.roughness)
    if contrast > _MIN_CONTRAST:
        smoothness = np.clip((sleeper_roughness + stone_roughness - 2 * ground.roughness) / contrast, -1, 1)
    elif is_certain.sum() <= _MIN_VISIBLE_FRACTION * is_observed.any(axis=1).sum():
        return [SleeperTop(c - _TYPICAL_HALF_WIDTH_ROWS, c + _TYPICAL_HALF_WIDTH_ROWS) for c in centres], smoothness
    is_distinct = contrast > (_MIN_CONTRAST if ground.has_colour else _MIN_DISTINCT_RELIEF_CONTRAST)
    profiles = measure_profiles(ground, smoothness, core_rows, trusted_mask, is_distinct)

    # A rough cell may be a stone on the sleeper, but a low one is certainly not sleeper.
    nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, np.arange(len(smoothness)))
    above_m = ground.height_m - profiles.heights_m[nearest]
    level_scores = np.clip((above_m - _MIN_TOP_LEVEL_M) / (_FULL_TOP_LEVEL_M - _MIN_TOP_LEVEL_M), 0, 1)
    solid_mask = profiles.solid_mask[nearest] | mask_fastenings(smoothness.shape[1])
    top_scores = level_scores * (smoothness + 2) * ground.valid_mask * solid_mask
    covered_fractions = profiles.covered_fractions
    prior_weights = np.maximum(covered_fractions, 0 if is_distinct else _INDISTINCT_PRIOR_WEIGHT)
    edges = _locate_edges(top_scores, centres, prior_weights)
    is_bare = (covered_fractions < _MAX_BARE_COVERED_FRACTION) & (trusted_mask[:, BLOCK_COLUMNS].mean(axis=1) > 0.5)
    centres = _regularize_centres(centres, (edges.starts + edges.ends) / 2, is_bare)
    tops = zip(*_locate_edges(top_scores, centres, prior_weights), profiles.heights_m, covered_fractions, strict=True)
    return [SleeperTop(*top, is_distinct) for top in tops], smoothness


def _select_core_rows(centres: np.ndarray, row_count: int) -> np.ndarray:
    return np.clip(centres.astype(int)[:, None] + _CORE_OFFSETS, 0, row_count - 1)


def _detect_visible_sleepers(
    ground: Ground, core_rows: np.ndarray, crib_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return which are probably in view, and which certainly. The rest are in a crossing, on a slab or under stone."""
    block_mask = ground.valid_mask[:, BLOCK_COLUMNS]
    cues = [
        (-ground.roughness[:, BLOCK_COLUMNS], block_mask),
        (ground.height_m[:, BLOCK_COLUMNS], block_mask),
        (ground.fastening_scores, np.ones_like(ground.fastening_scores)),
    ]
    is_probable, is_certain = np.zeros((2, len(core_rows)), bool)
    for (values, mask), weak, strong in zip(cues, _MIN_WEAK_CONTRASTS, _MIN_STRONG_CONTRASTS, strict=True):
        sleepers, cribs = (_average_cores(values, mask, rows) for rows in (core_rows, crib_rows))
        contrasts = sleepers - [np.r_[np.nan, cribs], np.r_[cribs, np.nan]]  # (2, sleepers); NaN if unobserved
        is_probable |= np.fmax(*contrasts) > weak
        is_probable[1:] |= np.isnan(cribs)  # a flooded crib shows nothing against its sleepers
        is_probable[:-1] |= np.isnan(cribs)
        is_certain |= (np.fmin(*contrasts) + np.fmax(*contrasts)) / 2 > strong
    seats_m = np.median(ground.height_m[core_rows][:, :, BLOCK_COLUMNS], axis=(1, 2))
    is_seated = (seats_m > _MIN_SEAT_M) & (seats_m < _MAX_SEAT_M)
    return is_probable & is_seated, is_certain & is_seated


def _average_cores(values: np.ndarray, mask: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the mean of the masked `values` over each set of `rows`, or NaN where the mask is nearly empty."""
    coverage = mask[rows].mean(axis=(1, 2))
    return (values * mask)[rows].mean(axis=(1, 2)) / np.where(coverage > 0.1, coverage, np.nan)


def _measure_roughness_levels(
    ground: Ground, core_rows: np.ndarray, trusted_mask: np.ndarray, crib_rows: np.ndarray
) -> tuple[float, float]:
    """Return the roughness of bare sleeper and of stone; equal values if either is not in view."""
    on_sleepers = ground.roughness[core_rows].mean(axis=1)[:, BLOCK_COLUMNS][trusted_mask[:, BLOCK_COLUMNS]]
    on_stone = ground.roughness[crib_rows].mean(axis=1)[ground.valid_mask[crib_rows].min(axis=1) > 0]
    if not (len(on_sleepers) and len(on_stone)):
        return 0, 0
    return float(np.percentile(on_sleepers, 25)), float(np.percentile(on_stone, 60))


def _regularize_centres(centres: np.ndarray, edge_centres: np.ndarray, is_bare: np.ndarray) -> np.ndarray:
    """Stone that spills off a covered sleeper biases its centre, so interpolate between its bare neighbours."""
    if not is_bare.any():
        return centres
    interpolated = np.interp(np.arange(len(centres)), np.flatnonzero(is_bare), edge_centres[is_bare], np.nan, np.nan)
    corrections = np.clip(np.nan_to_num(interpolated - centres), -_MAX_REGULARIZATION_ROWS, _MAX_REGULARIZATION_ROWS)
    return np.asarray(centres + corrections)


def _locate_edges(top_scores: np.ndarray, centres: np.ndarray, prior_weights: np.ndarray) -> _Edges:
    """An edge that doesn't show is put where the other sleepers have theirs, the more so as `prior_weights` nears 1."""
    bands = average_bands(top_scores)
    bands /= np.percentile(bands.sum(axis=1), 90) * 0.67 + 1e-6  # scales a clear edge's score to about 1
    gradients = cv2.resize(
        cv2.filter2D(bands, -1, _EDGE_KERNEL), None, fx=1, fy=_SUBROWS, interpolation=cv2.INTER_CUBIC
    )
    band_indices = np.arange(bands.shape[1])
    band_columns = (band_indices - band_indices.mean()) * top_scores.shape[1] / len(band_indices)

    padded = np.pad(gradients.T, ((0, 0), (len(_EDGE_OFFSETS),) * 2), "edge")
    runs = sliding_window_view(padded, len(_EDGE_OFFSETS), axis=1)

    def sample_gradients(first_offset: float) -> np.ndarray:
        """Return the sum along each candidate edge, (sleepers, skews, offsets), for the subrows from `first_offset`."""
        rows = centres[:, None, None] + _SKEWS[:, None] * band_columns + first_offset
        starts = np.floor(rows * _SUBROWS).astype(np.intp) + len(_EDGE_OFFSETS)
        return runs[band_indices, starts.clip(0, runs.shape[1] - 1)].sum(axis=2)

    start_scores, end_scores = sample_gradients(-_EDGE_OFFSETS[-1])[..., ::-1], -sample_gradients(_EDGE_OFFSETS[0])
    skew_scores = start_scores.max(axis=2) + end_scores.max(axis=2) - _SKEW_COST * _SKEWS**2
    best_skews = np.arange(len(centres)), skew_scores.argmax(axis=1)
    start_scores, end_scores = start_scores[best_skews], end_scores[best_skews]
    clarity = skew_scores.max(axis=1) * (1 - prior_weights)
    best_widths = _EDGE_OFFSETS[start_scores.argmax(axis=1)] + _EDGE_OFFSETS[end_scores.argmax(axis=1)]
    common_width = np.median(best_widths[clarity >= np.median(clarity)])

    # The scores are now (sleepers, start offsets, end offsets).
    weights = prior_weights[:, None, None]
    width_errors = np.abs(_EDGE_OFFSETS[:, None] + _EDGE_OFFSETS - common_width)
    width_costs = np.minimum(_WIDTH_COST * width_errors, _MAX_WIDTH_COST) * (1 + 8 * weights)
    centre_costs = _OFF_CENTRE_COST * np.abs(_EDGE_OFFSETS[:, None] - _EDGE_OFFSETS) * (1 + 20 * weights)
    scores = start_scores[:, :, None] + end_scores[:, None] - width_costs - centre_costs
    # The peak's centroid is steadier than its maximum.
    peaks = np.maximum(scores - scores.max(axis=(1, 2), keepdims=True) + _PEAK_DEPTH, 0)
    before, after = (peaks.sum(axis=axis) @ _EDGE_OFFSETS / peaks.sum(axis=(1, 2)) for axis in (2, 1))
    return _Edges(centres - before, centres + after, _SKEWS[best_skews[1]])
