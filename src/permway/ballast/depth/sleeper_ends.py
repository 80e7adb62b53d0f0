"""Finds the sleepers' ends, from which a shoulder is measured.

A sleeper differs from the cribs beside it as far as its end, and no further. Stone is often level with it, and one end
may show little, so the sleepers of a window are taken together. Each may then differ from the rest as far as its own
evidence goes. The thresholds were tuned on simulated data.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from permway.ballast.depth.flanks import Flank, average_observed
from permway.ballast.depth.tops import SleeperTop

_CORE_OFFSETS = np.arange(-5, 6)  # rows from a sleeper's centre line
_CRIB_OFFSETS = np.arange(-8, 9)  # rows from a crib's
_STEP_COLUMNS = 12  # on each side of a candidate end
_MIN_END_COLUMN, _MAX_END_COLUMN = 7, 55  # about 0.28 to 0.75 m from the rail's centre
_TEXTURE_LAG_COLUMNS = 2  # a sleeper's end is an edge in the image, so its texture looks rough this far short of it
_MIN_SLEEPER_COUNT = 4
_MIN_END_SCORE = 20.0  # the sum of the features' squared z-scores; stone alone seldom exceeds 15
_ASYMMETRY_COST, _MAX_ASYMMETRY_COST = 4.0, 25.0  # per column between the two sides' ends, and in all
_DEVIATION_COST = 2.5  # per column between one sleeper's end and the common end
_MAX_DEVIATION_COLUMNS = 10
_TOP_COLUMNS, _EDGE_COLUMNS = 12, 2  # over which an end's top is measured, and the blurred edge that is left out
_TOP_PERCENTILE = 40  # of the sleepers' ends: stone on them can only raise a reading
_MAX_TOP_DEVIATION_M, _MAX_RISE_M = 0.012, 0.015  # from the other ends, and above the sleeper's seat


@dataclass(frozen=True)
class SleeperEnds:
    """One side's. The arrays are (sleepers,)."""

    columns: np.ndarray  # of the `Flank`, fractional
    tops_m: np.ndarray
    centre_rows: np.ndarray  # of each sleeper near its end, which differs from the track's centre if it is askew


def find_sleeper_ends(
    flanks: Sequence[Flank], tops: Sequence[SleeperTop], skew_columns: float
) -> list[SleeperEnds | None]:
    """Return the left and right ends, or None where they don't show. `skew_columns` is from the centre to the ends."""
    centres, skews = np.array([(top.centre, top.skew) for top in tops]).T
    is_visible = np.array([top.profile_m is not None for top in tops])
    if is_visible.sum() < _MIN_SLEEPER_COUNT:
        return [None, None]
    rows = [centres + sign * skew_columns * skews for sign in (-1, 1)]
    seats_m = np.median([top.profile_m[[0, -1]] for top in tops if top.profile_m is not None], axis=0)
    steps = [_measure_steps(*side) for side in zip(flanks, rows, strict=True)]
    z_scores = [_compute_z_scores(side_steps[:, is_visible]) for side_steps in steps]
    scores = [(np.maximum(side_z_scores, 0) ** 2).sum(axis=0) for side_z_scores in z_scores]

    # Sleepers are symmetrical about the track's centre, so one side can stand in for the other.
    candidates = np.arange(len(scores[0]))
    costs = np.minimum(_ASYMMETRY_COST * np.abs(candidates[:, None] - candidates), _MAX_ASYMMETRY_COST)
    totals = scores[0][:, None] + scores[1] - costs
    if totals.max() < _MIN_END_SCORE:
        return [None, None]
    ends: list[SleeperEnds | None] = []
    for side, index in enumerate(np.unravel_index(totals.argmax(), totals.shape)):
        columns = _MIN_END_COLUMN + _locate_each_end(steps[side], int(index))
        tops_m = _measure_tops_m(flanks[side], rows[side], columns, seats_m[side])
        ends.append(None if tops_m is None else SleeperEnds(columns, tops_m, rows[side]))
    return ends


def sample_cores(grid: np.ndarray, centre_rows: np.ndarray) -> np.ndarray:
    """Return the mean of `grid` along each sleeper's centre line, (sleepers, columns)."""
    return average_observed(_select_rows(grid, centre_rows, _CORE_OFFSETS), axis=1)


def sample_cribs(grid: np.ndarray, centre_rows: np.ndarray) -> np.ndarray:
    """Return the mean of `grid` over the cribs on both sides of each sleeper, (sleepers, columns)."""
    cribs = average_observed(_select_rows(grid, (centre_rows[1:] + centre_rows[:-1]) / 2, _CRIB_OFFSETS), axis=1)
    cribs = np.pad(cribs, ((1, 1), (0, 0)), constant_values=np.nan)
    return average_observed(np.array([cribs[:-1], cribs[1:]]))


def _select_rows(grid: np.ndarray, centre_rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return grid[np.clip(centre_rows.astype(int)[:, None] + offsets, 0, len(grid) - 1)]


def _measure_steps(flank: Flank, centre_rows: np.ndarray) -> np.ndarray:
    """Return how much each feature falls along the sleepers at each candidate end.

    The result is (features, sleepers, candidates), in standard deviations of one sleeper, and NaN where unobserved.
    """
    near = np.s_[:, : _MAX_END_COLUMN + _STEP_COLUMNS]
    height_m = flank.height_m[near]
    texture = np.pad(flank.texture, ((0, 0), (_TEXTURE_LAG_COLUMNS, 0)), "edge")[:, : height_m.shape[1]]
    features = flank.log_grey[near], -texture, -flank.relief[near], height_m
    cores, cribs = (
        np.array([sample(grid, centre_rows) for grid in features]) for sample in (sample_cores, sample_cribs)
    )
    # A step that the cribs share is the shoulder's slope or a shadow. One in the cribs alone is a low crib's side.
    signs = np.ones((len(features), 1, 1))
    signs[0] = np.sign(np.nansum((cores - cribs)[0, :, :_MIN_END_COLUMN]))  # sleepers are lighter or darker than stone
    crib_steps = average_observed(_compute_steps(signs * cribs), axis=1, min_fraction=0)
    steps = _compute_steps(signs * cores) - np.maximum(crib_steps, 0)[:, None]
    deviations = steps - average_observed(steps, axis=1, min_fraction=0)[:, None]
    variances = average_observed(deviations.reshape(len(steps), -1) ** 2, axis=1, min_fraction=0)
    return np.asarray(steps / np.sqrt(variances + 1e-9)[:, None, None])


def _compute_steps(values: np.ndarray) -> np.ndarray:
    """Return the mean before each candidate end less the mean after it. `values` is (features, sleepers, columns)."""
    values = np.pad(values, ((0, 0), (0, 0), (_STEP_COLUMNS - _MIN_END_COLUMN, 0)), constant_values=np.nan)
    means = average_observed(sliding_window_view(values, _STEP_COLUMNS, axis=2), axis=3)
    return np.asarray(means[..., :-_STEP_COLUMNS] - means[..., _STEP_COLUMNS:])


def _compute_z_scores(steps: np.ndarray) -> np.ndarray:
    """Return the significance of the sleepers' mean step, (features, candidates)."""
    counts = (~np.isnan(steps)).sum(axis=1)
    return np.where(counts >= _MIN_SLEEPER_COUNT, np.nansum(steps, axis=1) / np.sqrt(np.maximum(counts, 1)), 0)


def _locate_each_end(steps: np.ndarray, common_index: int) -> np.ndarray:
    """Return each sleeper's most probable candidate, as a fractional index, given how the common end looks."""
    weights = np.fmax(average_observed(steps[..., common_index], axis=1, min_fraction=0), 0)
    candidates = np.arange(steps.shape[2])
    distances = np.abs(candidates - common_index)
    log_odds = np.tensordot(weights, np.nan_to_num(steps), 1) - _DEVIATION_COST / 2 * distances
    log_odds[:, distances > _MAX_DEVIATION_COLUMNS] = -np.inf
    probabilities = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
    return np.asarray(probabilities @ candidates / probabilities.sum(axis=1))


def _measure_tops_m(flank: Flank, centre_rows: np.ndarray, columns: np.ndarray, seat_m: float) -> np.ndarray | None:
    """An end that is covered or unobserved has the height of the others. Return None if none was observed."""
    tops_m = np.full(len(columns), np.nan)
    cores_m = _select_rows(flank.height_m, centre_rows, _CORE_OFFSETS)
    for index, stop in enumerate(columns.astype(int) - _EDGE_COLUMNS):
        heights_m = cores_m[index, :, max(stop - _TOP_COLUMNS, 0) : stop]
        if len(heights_m := heights_m[~np.isnan(heights_m)]):
            tops_m[index] = np.median(heights_m)
    if np.isnan(tops_m).all():
        return None
    common_m = np.nanpercentile(tops_m, _TOP_PERCENTILE)
    if common_m > seat_m + _MAX_RISE_M:
        return np.full(len(columns), seat_m)
    return np.where(np.abs(tops_m - common_m) < _MAX_TOP_DEVIATION_M, tops_m, common_m)
