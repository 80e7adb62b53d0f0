"""The shift between a register's chainage and a survey's, which may drift or jump along the line.

Each asset votes for the shifts at which it has a row, and the Viterbi algorithm finds the best sequence of shifts.
Scores are log-likelihood ratios, so a rare class outweighs the masts, which fit at any multiple of their span.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from permway.arrays import ArrayTable, FloatArray, IndexArray, split_by_label

MAX_SHIFT_M = 500
SHIFTS_M = np.arange(-MAX_SHIFT_M, MAX_SHIFT_M + 1.0)
# Tuned on simulated registers. For scale, a mast scores about 4, and two that face each other 6.
KERNEL_WIDTHS_M = (0.75, 1.5, 3.0, 6.0)  # a row fits fully within this distance, and not at all beyond twice it
UNLISTED_PROBABILITY = 0.15  # that an asset has no row
DRIFT_COST_PER_M = 1.0
JUMP_COST = 40.0
STATION_RADIUS_M = 3.0  # assets this near along the track are no independent evidence
PRIOR_WEIGHT, PRIOR_SCALE_M = 7.0, 20.0  # a slip by one span costs more than the two masts that it can gain at an end
MIN_MARGIN = 3.0  # over the next best shift, below which the result is ambiguous
MIN_SCORE_PER_POINT = 2.4  # another line's register scores about 1.9, and one rounded to whole chains 3
MIN_PEAK_SEPARATION_M = 25
PRIOR_COSTS = PRIOR_WEIGHT * np.log1p(np.abs(SHIFTS_M) / PRIOR_SCALE_M)


@dataclass(frozen=True, eq=False)
class TrackPoints(ArrayTable):
    """Rows or assets in track coordinates. Every array is (points,)."""

    chainages_m: FloatArray
    sides: NDArray[np.int_]  # -1 is left, 1 is right, and 0 matches either
    offsets_m: FloatArray  # unsigned; NaN if unknown
    class_names: NDArray[np.str_]  # empty matches any class


@dataclass(frozen=True, eq=False)
class ShiftFit:
    shifts_m: FloatArray  # (assets,): the survey's chainage minus the register's
    score: float = 0.0  # 0 if no asset has a row
    mean_weight: float = 1.0  # of an asset in `score`
    width_m: float = 0.0  # the best of KERNEL_WIDTHS_M
    second_best_m: float | None = None  # a constant to add to `shifts_m` that fits almost as well

    def is_significant(self, point_count: int) -> bool:
        """Return whether this fit of `point_count` points is more likely than coincidence."""
        return self.score > MIN_SCORE_PER_POINT * point_count * self.mean_weight


def fit_shift(rows: TrackPoints, assets: TrackPoints) -> ShiftFit:
    """`assets` are in ascending order of chainage."""
    distances_m, groups = _compute_row_distances_m(rows, assets)
    reachable = np.flatnonzero(distances_m.min(axis=1) < KERNEL_WIDTHS_M[-1])
    if not len(reachable):
        return ShiftFit(np.zeros(len(assets)))
    prior_costs = PRIOR_COSTS / len(reachable)
    ends = np.searchsorted(
        assets.chainages_m, assets.chainages_m[reachable, None] + (-STATION_RADIUS_M, STATION_RADIUS_M)
    )
    weights = 1 / np.sqrt(np.diff(ends))  # (reachable, 1)

    def score_shifts(width_m: float) -> FloatArray:
        return weights * _compute_scores(distances_m, groups, width_m)[reachable] - prior_costs

    total, width_m = max((_accumulate_scores(score_shifts(each))[-1].max(), each) for each in KERNEL_WIDTHS_M)
    # At twice the best width, noise costs nothing, so it cannot decide between two spans of an even row.
    scores = score_shifts(2 * width_m)
    path = _trace_path(_accumulate_scores(scores))
    shifts_m = np.interp(np.arange(len(assets)), reachable, SHIFTS_M[path])
    return ShiftFit(shifts_m, float(total), float(weights.mean()), width_m, _find_second_best_m(scores, path))


def _compute_row_distances_m(rows: TrackPoints, assets: TrackPoints) -> tuple[FloatArray, list[IndexArray]]:
    """Return the distances (assets, shifts) to the nearest possible row, and the assets of each class and side."""
    distances_m = np.empty((len(assets), len(SHIFTS_M)))
    keys, labels = np.unique_inverse(3 * np.unique_inverse(assets.class_names)[1] + assets.sides)
    groups = split_by_label(labels, len(keys))
    for members in groups:
        is_possible = np.isin(rows.class_names, ["", assets.class_names[members[0]]])
        is_possible &= rows.sides * assets.sides[members[0]] >= 0
        chainages_m = np.r_[-np.inf, np.sort(rows.chainages_m[is_possible]), np.inf]
        queries_m = assets.chainages_m[members, None] - SHIFTS_M
        following = np.searchsorted(chainages_m, queries_m)
        distances_m[members] = np.minimum(chainages_m[following] - queries_m, queries_m - chainages_m[following - 1])
    return distances_m, groups


def _compute_scores(distances_m: FloatArray, groups: list[IndexArray], width_m: float) -> FloatArray:
    """Return (assets, shifts), relative to an asset that has no row."""
    likelihoods = (2 - distances_m / width_m).clip(0, 1)
    for members in groups:
        # One chance level for a whole group. Otherwise assets beyond the register's end would weigh most.
        likelihoods[members] /= likelihoods[members].mean(axis=1).max() or 1
    return np.log1p(likelihoods * (1 / UNLISTED_PROBABILITY - 1))


def _accumulate_scores(scores: FloatArray) -> FloatArray:
    """Return the total (assets, shifts) of the best path that ends at each asset and shift."""
    totals, previous, ramp = np.empty_like(scores), np.zeros(len(SHIFTS_M)), DRIFT_COST_PER_M * SHIFTS_M
    for index, asset_scores in enumerate(scores):
        from_below = np.maximum.accumulate(previous + ramp) - ramp
        from_above = np.maximum.accumulate((previous - ramp)[::-1])[::-1] + ramp
        previous = np.maximum(np.maximum(from_below, from_above), previous.max() - JUMP_COST) + asset_scores
        totals[index] = previous
    return totals


def _trace_path(totals: FloatArray) -> IndexArray:
    """Return the indices (assets,) into SHIFTS_M."""
    path = [totals[-1].argmax()]
    for asset_totals in totals[-2::-1]:
        transition_costs = (DRIFT_COST_PER_M * np.abs(SHIFTS_M - SHIFTS_M[path[-1]])).clip(max=JUMP_COST)
        path.append((asset_totals - transition_costs).argmax())
    return np.array(path[::-1])


def _find_second_best_m(scores: FloatArray, path: IndexArray) -> float | None:
    indices = (path[:, None] + SHIFTS_M.astype(int)).clip(0, len(SHIFTS_M) - 1)
    totals = np.take_along_axis(scores, indices, axis=1).sum(axis=0)
    is_close = (totals > totals[MAX_SHIFT_M] - MIN_MARGIN) & (np.abs(SHIFTS_M) >= MIN_PEAK_SEPARATION_M)
    return float(SHIFTS_M[is_close][totals[is_close].argmax()]) if is_close.any() else None
