"""Pairs two lists of assets, or two sets of points, that differ by an unknown common offset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from permway.arrays import ArrayTable, BoolArray, FloatArray, IndexArray, get_column
from permway.files.tables import normalize_text
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import Asset

MAX_OFFSET_M = 25.0  # under half the mast spacing, or each mast could be paired with the next
MAX_HYPOTHESIS_COUNT = 500  # bounds the time of the offset search
# Chosen by inspection.
INLIER_RADIUS_M = 2.0  # a shift this near to an offset hypothesis supports it
MIN_INLIER_COUNT = 3
MIN_RELATIVE_SUPPORT = 0.8  # a hypothesis with this fraction of the best support ties with the best
MIN_TOLERANCE_M, MAX_TOLERANCE_M = 2.5, 8.0
TOLERANCE_FACTOR = 4  # times the median residual
ITERATION_COUNT = 2
UNPAIRED_COST = 2.5  # above the cost of any candidate, which is under 2
COST_SCALE = 1000  # Costs are rounded to integers, since SciPy's solver can cycle on rounding errors.


@dataclass(frozen=True, eq=False)
class PointSet(ArrayTable):
    positions_m: FloatArray  # (points, 2): east, north
    class_names: NDArray[np.str_]  # (points,), like the next two
    extra_tolerances_m: FloatArray
    is_doubtful: BoolArray


@dataclass(frozen=True, eq=False)
class Candidates(ArrayTable):
    """Possible pairs. A point may be in several."""

    old_indices: IndexArray  # (candidates,), like `new_indices` and `costs`
    new_indices: IndexArray
    residuals_m: FloatArray  # (candidates, 2): the shift from old to new, minus the common offset
    costs: FloatArray  # the squared residual as a fraction of the squared tolerance, plus 1 if either is doubtful


@dataclass(frozen=True, eq=False)
class Pairing:
    old_indices: IndexArray  # (pairs,)
    new_indices: IndexArray  # (pairs,)
    offset_m: FloatArray  # (2,): east, north, from old to new
    residuals_m: FloatArray  # (pairs, 2): each pair's shift minus `offset_m`
    tolerance_m: float


def pair_assets(old: Sequence[Asset], new: Sequence[Asset], grid: LocalGrid) -> Pairing:
    """Pair the records of one object in two surveys. The result's indices are into `old` and `new`.

    Assets of one class are paired first. Of the rest, two at one position are paired if a review accounts for the
    difference: one was rejected, or its class was corrected. An asset with only the camera's position is never paired.
    """
    old_points, new_points = build_point_set(old, grid), build_point_set(new, grid)
    old_rows, new_rows = (np.flatnonzero([is_comparable(asset) for asset in assets]) for assets in (old, new))
    first = pair_points(old_points[old_rows], new_points[new_rows])
    old_indices, new_indices = old_rows[first.old_indices], new_rows[first.new_indices]

    rest = find_candidates(old_points, new_points, first.offset_m, first.tolerance_m)
    rest = rest[~np.isin(rest.old_indices, old_indices) & ~np.isin(rest.new_indices, new_indices)]
    is_same_object = [
        not _list_possible_classes(old[old_index]).isdisjoint(_list_possible_classes(new[new_index]))
        for old_index, new_index in zip(rest.old_indices, rest.new_indices, strict=True)
    ]
    second = select_pairs(rest[np.array(is_same_object, bool)])
    return Pairing(
        np.r_[old_indices, second.old_indices],
        np.r_[new_indices, second.new_indices],
        first.offset_m,
        np.r_[first.residuals_m, second.residuals_m],
        first.tolerance_m,
    )


def is_comparable(asset: Asset) -> bool:
    return asset.status != "rejected" and asset.method != "camera position"


def get_class_key(name: str) -> str:
    """Return `name` without case, accents and punctuation. Unlike in a heading, words in brackets are significant."""
    return normalize_text(name.replace("(", " ").replace("[", " "))


def build_point_set(assets: Sequence[Asset], grid: LocalGrid) -> PointSet:
    return PointSet(
        np.column_stack(grid.to_metres(get_column(assets, "latitude"), get_column(assets, "longitude"))),
        np.array([get_class_key(asset.class_name) for asset in assets], str),
        np.array([0 if asset.method == "triangulated" else asset.uncertainty_m for asset in assets], float),
        np.array([asset.status == "doubtful" for asset in assets], bool),
    )


def pair_points(old: PointSet, new: PointSet) -> Pairing:
    """Alternate between a one-to-one assignment within each class and an estimate of the offset and tolerance."""

    def select_same_class(candidates: Candidates) -> Candidates:
        return candidates[old.class_names[candidates.old_indices] == new.class_names[candidates.new_indices]]

    def get_inlier_residuals_m(pairs: Candidates) -> FloatArray:
        return pairs.residuals_m[~(old.is_doubtful[pairs.old_indices] | new.is_doubtful[pairs.new_indices])]

    shifts_m = get_inlier_residuals_m(select_same_class(find_candidates(old, new, np.zeros(2), MAX_OFFSET_M)))
    offset_m = _estimate_offset_m(shifts_m[np.linalg.norm(shifts_m, axis=1) < MAX_OFFSET_M])
    tolerance_m = MAX_TOLERANCE_M
    for _ in range(ITERATION_COUNT):
        pairs = select_pairs(select_same_class(find_candidates(old, new, offset_m, tolerance_m)))
        correction_m = np.zeros(2)
        if len(residuals_m := get_inlier_residuals_m(pairs)) > 1:
            correction_m = np.median(residuals_m, axis=0)
            median_residual_m = np.median(np.linalg.norm(residuals_m - correction_m, axis=1))
            tolerance_m = float(np.clip(TOLERANCE_FACTOR * median_residual_m, MIN_TOLERANCE_M, MAX_TOLERANCE_M))
        offset_m = offset_m + correction_m
    return Pairing(pairs.old_indices, pairs.new_indices, offset_m, pairs.residuals_m - correction_m, tolerance_m)


def find_candidates(old: PointSet, new: PointSet, offset_m: FloatArray, tolerance_m: float) -> Candidates:
    """Return the pairs, of any classes, that are within `tolerance_m` once `old` is moved by `offset_m` (2,)."""
    moved_m = old.positions_m + offset_m
    neighbours = KDTree(moved_m).sparse_distance_matrix(
        KDTree(new.positions_m), tolerance_m + MAX_TOLERANCE_M, output_type="ndarray"
    )
    neighbours.sort(order=["i", "j"])
    old_indices, new_indices = neighbours["i"], neighbours["j"]
    extra_tolerances_m = np.hypot(old.extra_tolerances_m[old_indices], new.extra_tolerances_m[new_indices])
    costs = (neighbours["v"] / (tolerance_m + extra_tolerances_m.clip(max=MAX_TOLERANCE_M))) ** 2
    is_doubtful = old.is_doubtful[old_indices] | new.is_doubtful[new_indices]
    residuals_m = new.positions_m[new_indices] - moved_m[old_indices]
    return Candidates(old_indices, new_indices, residuals_m, costs + is_doubtful)[costs < 1]


def select_pairs(candidates: Candidates) -> Candidates:
    """Return the one-to-one matching of minimum cost."""
    if not len(candidates):
        return candidates
    rows, columns = (np.unique_inverse(indices)[1] for indices in (candidates.old_indices, candidates.new_indices))
    row_count, column_count = rows.max() + 1, columns.max() + 1
    all_rows = np.arange(row_count)  # Each has a dummy column, which leaves it unpaired.
    edge_rows = np.r_[rows, all_rows].astype(np.int32)
    edge_columns = np.r_[columns, column_count + all_rows].astype(np.int32)
    costs = np.r_[candidates.costs, np.full(row_count, UNPAIRED_COST)]
    weights = np.round(COST_SCALE * (1 + costs))  # A sparse graph has no edges of weight 0.
    graph = csr_array((weights, (edge_rows, edge_columns)), shape=(row_count, column_count + row_count))
    _, matched_columns = min_weight_full_bipartite_matching(graph)
    return candidates[matched_columns[rows] == columns]


def _list_possible_classes(asset: Asset) -> set[str]:
    if asset.method == "camera position":
        return set()
    return {get_class_key(name) for name in (asset.class_name, asset.detected_class) if name}


def _estimate_offset_m(shifts_m: FloatArray) -> FloatArray:
    """Return the shortest (2,) of the best-supported `shifts_m` (candidates, 2), or zero if none has enough inliers."""
    hypotheses_m = shifts_m[:: 1 + len(shifts_m) // MAX_HYPOTHESIS_COUNT]
    inlier_counts = KDTree(shifts_m).query_ball_point(hypotheses_m, INLIER_RADIUS_M, return_length=True)
    if inlier_counts.max(initial=0) < MIN_INLIER_COUNT:
        return np.zeros(2)
    best_m = hypotheses_m[inlier_counts >= MIN_RELATIVE_SUPPORT * inlier_counts.max()]
    return best_m[np.linalg.norm(best_m, axis=1).argmin()]
