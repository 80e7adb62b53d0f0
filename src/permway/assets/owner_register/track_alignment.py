"""Candidate pairs of rows and assets by chainage, side and offset."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial import KDTree

from permway.arrays import BoolArray, FloatArray
from permway.assets.owner_register.shift import ShiftFit, TrackPoints, fit_shift
from permway.assets.pairing import MAX_TOLERANCE_M, MIN_INLIER_COUNT, Candidates, select_pairs

# Tuned on simulated registers.
MIN_TOLERANCE_M = 5.0  # along and across the track
MAX_ALONG_TOLERANCE_M = 20.0  # a chain, to which a mileage is rounded
TOLERANCE_FACTOR = 7  # times the median residual
WIDTH_FACTOR = 2.5  # times the fit's width, since the first residuals understate the noise
SMOOTHING_PAIRS_PER_M = 15  # of the fit's width: the noisier the chainages, the more pairs give each shift
SIDE_SWAP_COST = 12.0  # in the units of ShiftFit.score: about three pairs
NO_SIDES_FACTOR = 0.8  # of the score, since more rows fit by chance when sides are ignored


@dataclass(frozen=True, eq=False)
class TrackAlignment:
    """A register's track coordinates relative to a survey's."""

    assets: TrackPoints  # in ascending order of chainage
    extra_tolerances_m: FloatArray  # (assets,)
    fit: ShiftFit
    side_factor: int = 1  # -1 if the register's sides are the opposite of the survey's, and 0 if they are unrelated
    offset_shifts_m: tuple[float, float, float] = (0, 0, 0)  # survey minus register: left, either side, right
    along_tolerance_m: float = MAX_ALONG_TOLERANCE_M
    across_tolerance_m: float = np.inf
    pair_count: int = 0

    @property
    def register_chainages_m(self) -> FloatArray:
        """The chainages (assets,) that the register would give the assets."""
        return self.assets.chainages_m - self.fit.shifts_m

    def find_candidates(self, rows: TrackPoints) -> Candidates:
        """Return the candidates of any classes, with residuals along the track and away from it."""
        neighbours = KDTree(rows.chainages_m[:, None]).sparse_distance_matrix(
            KDTree(self.register_chainages_m[:, None]), self.along_tolerance_m + MAX_TOLERANCE_M, output_type="ndarray"
        )
        neighbours.sort(order=["i", "j"])
        row_indices, asset_indices = neighbours["i"], neighbours["j"]
        rows, assets = rows[row_indices], self.assets[asset_indices]
        along_m = self.register_chainages_m[asset_indices] - rows.chainages_m
        across_m = assets.offsets_m - rows.offsets_m - np.take(self.offset_shifts_m, assets.sides + 1)
        residuals_m = np.column_stack([along_m, across_m])
        extra_m = self.extra_tolerances_m[asset_indices, None].clip(max=MAX_TOLERANCE_M)
        costs = np.nansum(
            (residuals_m / np.add(extra_m, (self.along_tolerance_m, self.across_tolerance_m))) ** 2, axis=1
        )
        is_possible = (costs < 1) & (self.side_factor * rows.sides * assets.sides >= 0)
        return Candidates(row_indices, asset_indices, residuals_m, costs)[is_possible]

    def pair_rows(self, rows: TrackPoints, is_available: BoolArray | None = None) -> Candidates:
        """Pair `rows` within their classes. `is_available` (assets,) selects the assets, and defaults to all."""
        candidates = self.find_candidates(rows)
        row_classes = rows.class_names[candidates.old_indices]
        is_allowed = (row_classes == "") | (row_classes == self.assets.class_names[candidates.new_indices])
        if is_available is not None:
            is_allowed &= is_available[candidates.new_indices]
        return select_pairs(candidates[is_allowed])

    def select_in_range(self, rows: TrackPoints) -> BoolArray:
        """Return which of `rows` lie between the first and the last asset."""
        chainages_m, margin_m = self.register_chainages_m, self.along_tolerance_m
        return (rows.chainages_m > chainages_m.min() - margin_m) & (rows.chainages_m < chainages_m.max() + margin_m)

    def to_survey(self, rows: TrackPoints) -> TrackPoints:
        """Return `rows` in the survey's coordinates. An unknown offset becomes the median of the assets' offsets."""
        order = np.argsort(self.register_chainages_m)
        shifts_m = np.interp(rows.chainages_m, self.register_chainages_m[order], self.fit.shifts_m[order])
        sides = self.side_factor * rows.sides
        offsets_m = rows.offsets_m + np.take(self.offset_shifts_m, sides + 1)
        is_unknown = np.isnan(offsets_m) | (self.across_tolerance_m > MAX_ALONG_TOLERANCE_M)
        for class_name, side in set(zip(rows.class_names[is_unknown], sides[is_unknown], strict=True)):
            is_similar = (self.assets.class_names == class_name) & (self.assets.sides * side >= 0)
            median_m = np.median(self.assets.offsets_m[is_similar] if is_similar.any() else self.assets.offsets_m)
            offsets_m[is_unknown & (rows.class_names == class_name) & (sides == side)] = median_m
        return TrackPoints(rows.chainages_m + shifts_m, sides, offsets_m, rows.class_names)


def align_rows(
    rows: TrackPoints, assets: TrackPoints, extra_tolerances_m: FloatArray, *, are_sides_named: bool
) -> TrackAlignment:
    """`assets` are in ascending order of chainage. Unless `are_sides_named`, `rows.sides` have arbitrary signs."""
    fits = {1: fit_shift(rows, assets)}
    scores = {1: fits[1].score}
    if rows.sides.any():
        fits[-1] = fit_shift(replace(rows, sides=-rows.sides), assets)
        scores[-1] = fits[-1].score - SIDE_SWAP_COST * are_sides_named
    if rows.sides.any() and not are_sides_named:
        fits[0] = fit_shift(replace(rows, sides=0 * rows.sides), assets)
        scores[0] = NO_SIDES_FACTOR * fits[0].score
    side_factor = max(scores, key=scores.__getitem__)
    alignment = TrackAlignment(assets, extra_tolerances_m, fits[side_factor], side_factor)
    for _ in range(2):  # The second pass has the tolerances that the first one measured.
        pairs = alignment.pair_rows(rows)
        if len(pairs) < MIN_INLIER_COUNT:
            fit = ShiftFit(np.zeros(len(assets)), fits[1].score, fits[1].mean_weight)
            return TrackAlignment(
                assets, extra_tolerances_m, fit, int(are_sides_named), along_tolerance_m=MAX_TOLERANCE_M
            )
        alignment = _refine_alignment(alignment, pairs[np.argsort(pairs.new_indices)])
    return alignment


def _refine_alignment(alignment: TrackAlignment, pairs: Candidates) -> TrackAlignment:
    """`pairs` are in the order of the assets."""
    assets, (along_m, across_m) = alignment.assets, pairs.residuals_m.T
    pair_shifts_m = alignment.fit.shifts_m[pairs.new_indices] + along_m
    window = min(round(SMOOTHING_PAIRS_PER_M * max(alignment.fit.width_m, 1)), len(pairs))
    smoothed_m = median_filter(pair_shifts_m, window, mode="reflect")
    shifts_m = np.interp(assets.chainages_m, assets.chainages_m[pairs.new_indices], smoothed_m)
    median_residual_m = _compute_median(np.abs(pair_shifts_m - smoothed_m))
    along_tolerance_m = max(TOLERANCE_FACTOR * median_residual_m, WIDTH_FACTOR * alignment.fit.width_m)

    # An owner may measure offsets from the nearest rail or track, which differs between the two sides.
    sides, across_m = assets.sides[pairs.new_indices][np.isfinite(across_m)], across_m[np.isfinite(across_m)]
    corrections_m = np.array([_compute_median(across_m[sides * side >= 0]) for side in (-1, 0, 1)])
    across_tolerance_m = TOLERANCE_FACTOR * _compute_median(np.abs(across_m - corrections_m[sides + 1]))
    return replace(
        alignment,
        fit=replace(alignment.fit, shifts_m=shifts_m),
        offset_shifts_m=tuple(alignment.offset_shifts_m + corrections_m),
        along_tolerance_m=float(np.clip(along_tolerance_m, MIN_TOLERANCE_M, MAX_ALONG_TOLERANCE_M)),
        across_tolerance_m=max(across_tolerance_m, MIN_TOLERANCE_M),
        pair_count=len(pairs),
    )


def _compute_median(values: FloatArray) -> float:
    return float(np.median(values)) if len(values) else 0.0
