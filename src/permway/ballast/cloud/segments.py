"""Finds short segments of track: pairs of parallel ridges a gauge apart, by a Hough transform around each bucket.

The thresholds were tuned on simulated clouds and one real scan.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from permway.ballast.cloud.buckets import BUCKET_BITS, BUCKET_M, BucketIndex, pack_keys, unpack_keys
from permway.ballast.cloud.ridges import find_ridges
from permway.ballast.depth.rails import HEAD_WIDTH_M
from permway.ballast.depth.scale_checks import NOMINAL_GAUGES_MM
from permway.survey.runner import Run

SEGMENT_DTYPE = np.dtype(
    [
        ("centre_m", float, 3),  # east, north and up: midway between the rails' tops
        ("direction", float, 3),  # a horizontal unit vector, and the gradient
        ("curvature", float),  # per metre; positive where the track turns right
        ("cross_slope", float),  # from cant; positive where the right rail is higher
        ("spacing_m", float),  # between the rails' centres
        ("extent_m", float, 2),  # where the rails were seen, along `direction` from the centre
        ("density", float),  # points per square metre between the rails
    ]
)

_REGION_BUCKETS = 8  # the side of the square that one chunk searches
_MAX_BUCKET_POINT_COUNT = 40_000  # about 2,400 per square metre: more finds the rails no better
_MIN_REGION_POINT_COUNT = 100
_WINDOW_RADIUS_M = 4.0
_MAX_CENTRE_OFFSET_M = 2.3  # a track further from a window's centre is nearer to another window's
_MAX_VOTER_COUNT = 600

_BIN_M = 0.04
_BIN_COUNT = round(2 * _WINDOW_RADIUS_M / _BIN_M) + 1
_ANGLES = np.radians(np.arange(180))
_NORMALS = np.array([np.sin(_ANGLES), -np.cos(_ANGLES)], np.float32)  # (2, angles), to the right
_LINE_KERNEL = np.array([[-1, -1, -1, 0, 2, 2, 2, 0, -1, -1, -1]], np.float32) / 2  # a line's votes, less its flanks'
_MIN_VOTES = 7
_MIN_RELATIVE_VOTES = 0.2  # of the window's strongest line
_MAX_DIRECTION_COUNT = 2
_DIRECTION_SEPARATION_DEG = 4
_NOMINAL_SPACINGS_M = np.array(NOMINAL_GAUGES_MM) / 1000 + HEAD_WIDTH_M
_SPACING_TOLERANCE_M, _UNUSUAL_SPACING_WEIGHT = 0.05, 0.4

_SEARCH_HALF_WIDTH_M = 0.09
_FIT_TOLERANCES_M = ((0.07, 0.06), (0.06, 0.035), (0.055, 0.02), (0.055, 0.02))  # across and up, by iteration
_FIT_PRIORS = np.diag([0, 0, 2, 0, 3]) + 1e-9 * np.eye(5)  # hold curvature and twist near 0 where a segment is short
_MIN_INLIER_FRACTION = 0.5
_SLOT_M, _MIN_SLOT_COUNT = 0.5, 6  # each rail must show in this many slots along it
_MAX_GRADIENT, _MAX_CROSS_SLOPE = 0.15, 0.2  # a scan may be off level too
_BED_SAMPLES_M = np.array(list(product(np.linspace(-1.5, 1.5, 5), (-0.2, 0.2))))  # along and across


@dataclass(frozen=True)
class _Region:
    first_bucket: tuple[int, int]  # the column and row, including a margin of one bucket
    index: BucketIndex


@dataclass(frozen=True)
class RegionSegments:
    segments: np.ndarray  # of SEGMENT_DTYPE


def find_segments(index: BucketIndex, run: Run) -> np.ndarray:
    """Return the segments of every track, which overlap, in no order or direction."""
    keys, counts = index.count_points()
    columns, rows = unpack_keys(keys)
    region_keys, inverse = np.unique(
        pack_keys(columns // _REGION_BUCKETS, rows // _REGION_BUCKETS), return_inverse=True
    )
    steps = np.mgrid[: _REGION_BUCKETS + 2, : _REGION_BUCKETS + 2].reshape(2, -1)
    regions = []
    for region in np.transpose(unpack_keys(region_keys[np.bincount(inverse, counts) >= _MIN_REGION_POINT_COUNT])):
        column, row = (region * _REGION_BUCKETS - 1).tolist()
        regions.append(_Region((column, row), index.select_buckets(pack_keys(column + steps[0], row + steps[1]))))
    results = run.map("rails", _search_region, regions, RegionSegments)
    return np.concatenate([np.empty(0, SEGMENT_DTYPE), *(result.segments for result in results)])


def to_right(direction: np.ndarray) -> np.ndarray:
    """Return the horizontal unit vectors to the right of `direction`, (..., 2 or 3), with shape (..., 2)."""
    return direction[..., 1::-1] * [1, -1]


def _search_region(region: _Region) -> RegionSegments:
    keys, counts = region.index.count_points()
    buckets = np.transpose(unpack_keys(keys))
    first_bucket = buckets.min(axis=0)
    ridges = region.index.process_points(find_ridges, first_bucket << BUCKET_BITS, _MAX_BUCKET_POINT_COUNT)
    is_inner = np.isin(buckets - region.first_bucket, range(1, _REGION_BUCKETS + 1)).all(axis=1)
    segments = []
    for bucket, count in zip(buckets[is_inner], counts[is_inner], strict=True):
        centre_m = np.r_[(bucket - first_bucket + 0.5) * BUCKET_M, 0]
        points_m = ridges.points_m[np.abs(ridges.points_m[:, 0] - centre_m[0]) < _WINDOW_RADIUS_M] - centre_m
        points_m = points_m[points_m[:, 0] ** 2 + points_m[:, 1] ** 2 < _WINDOW_RADIUS_M**2]
        for direction, left_m, right_m in _iter_line_pairs(points_m):
            if (segment := _fit_segment(points_m, direction, left_m, right_m)) is None:
                continue
            segment["centre_m"] += centre_m
            axes = np.array([segment["direction"][:2], to_right(segment["direction"])])
            density = ridges.measure_density(segment["centre_m"][:2] + _BED_SAMPLES_M @ axes)
            segment["density"] = density * max(1, count / _MAX_BUCKET_POINT_COUNT)
            segment["centre_m"][:2] += first_bucket * BUCKET_M
            segments.append(segment)
    return RegionSegments(np.array(segments, SEGMENT_DTYPE))


def _iter_line_pairs(points_m: np.ndarray) -> Iterator[tuple[np.ndarray, float, float]]:
    """Yield the direction of each pair of lines, and their offsets to the right of the origin."""
    if len(points_m) < 2 * _MIN_VOTES:
        return
    voters_m = points_m[:: 1 + len(points_m) // _MAX_VOTER_COUNT, :2].astype(np.float32)
    first_bins = (np.arange(len(_ANGLES)) * _BIN_COUNT + _BIN_COUNT / 2).astype(np.float32)
    bins = (voters_m @ (_NORMALS / np.float32(_BIN_M)) + first_bins).astype(np.intp)
    counts = np.bincount(bins.ravel(), minlength=len(_ANGLES) * _BIN_COUNT).reshape(len(_ANGLES), -1)
    votes = np.maximum(cv2.filter2D(counts.astype(np.float32), -1, _LINE_KERNEL), 0)
    min_votes = max(_MIN_VOTES, _MIN_RELATIVE_VOTES * votes.max())
    energies = (votes * votes * votes).sum(axis=1)
    for _ in range(_MAX_DIRECTION_COUNT):
        angle_index = int(energies.argmax())
        energies[(angle_index + np.arange(-_DIRECTION_SEPARATION_DEG, _DIRECTION_SEPARATION_DEG + 1)) % 180] = 0
        direction = np.array([np.cos(_ANGLES[angle_index]), np.sin(_ANGLES[angle_index])])
        for left_m, right_m in _pair_peaks(votes[angle_index], min_votes):
            if abs(left_m + right_m) / 2 < _MAX_CENTRE_OFFSET_M:
                yield direction, left_m, right_m


def _pair_peaks(votes: np.ndarray, min_votes: float) -> Iterator[tuple[float, float]]:
    """Pair each line at most once. A standard gauge is preferred, and then a wider pair, as guard rails lie inside."""
    peaks = 1 + np.flatnonzero((votes[1:-1] >= min_votes) & (votes[1:-1] > votes[:-2]) & (votes[1:-1] >= votes[2:]))
    if len(peaks) < 2:
        return
    centroids = peaks + (votes[peaks + 1] - votes[peaks - 1]) / (votes[peaks - 1] + votes[peaks] + votes[peaks + 1])
    offsets_m = (centroids - _BIN_COUNT // 2) * _BIN_M
    spacings_m = offsets_m - offsets_m[:, None]
    is_nominal = np.abs(spacings_m[..., None] - _NOMINAL_SPACINGS_M).min(axis=2) < _SPACING_TOLERANCE_M
    is_possible = np.abs(spacings_m - spacings_m.clip(*_NOMINAL_SPACINGS_M[[0, -1]])) < _SPACING_TOLERANCE_M
    scores = np.sqrt(np.minimum.outer(votes[peaks], votes[peaks])) * spacings_m * is_possible
    scores *= np.where(is_nominal, 1, _UNUSUAL_SPACING_WEIGHT)
    while scores.max() > 0:
        left, right = divmod(int(scores.argmax()), len(peaks))
        yield offsets_m[left], offsets_m[right]
        scores[: right + 1, left:] = 0  # tracks don't overlap


def _fit_segment(points_m: np.ndarray, direction: np.ndarray, left_m: float, right_m: float) -> np.ndarray | None:
    """Fit parabolas to both rails, across and up, by trimmed least squares. Return None if they are no rails."""
    across_m = points_m[:, :2] @ to_right(direction)
    sides = np.sign(across_m - (left_m + right_m) / 2)
    is_near = np.abs(across_m - np.where(sides < 0, left_m, right_m)) < _SEARCH_HALF_WIDTH_M
    along_m, sides = points_m[is_near, :2] @ direction, sides[is_near]
    if min(np.count_nonzero(sides < 0), np.count_nonzero(sides > 0)) < _MIN_VOTES:
        return None
    middle_m = along_m.mean()
    along_m -= middle_m
    design = np.column_stack([np.ones_like(along_m), along_m, along_m**2, sides, sides * along_m])
    targets_m = np.column_stack([across_m[is_near], points_m[is_near, 2]])
    is_inlier = np.ones(len(along_m), bool)
    for tolerances_m in _FIT_TOLERANCES_M:
        weighted = design.T * is_inlier
        coefficients = np.linalg.solve(weighted @ design + _FIT_PRIORS, weighted @ targets_m)
        is_inlier = (np.abs(design @ coefficients - targets_m) < tolerances_m).all(axis=1)
    slots = (along_m // _SLOT_M).astype(int)
    if is_inlier.mean() < _MIN_INLIER_FRACTION or any(
        len(set(slots[is_inlier & (sides == side)].tolist())) < _MIN_SLOT_COUNT for side in (-1, 1)
    ):
        return None
    (offset_m, height_m), (slope, gradient), (half_curvature, _), (half_spacing_m, half_cant_m), _ = coefficients
    if abs(gradient) > _MAX_GRADIENT or abs(half_cant_m) > _MAX_CROSS_SLOPE * half_spacing_m:
        return None
    centre_m = [*(middle_m * direction + offset_m * to_right(direction)), height_m]
    heading = [*(direction + slope * to_right(direction)) / np.hypot(1, slope), gradient]
    spacing_m, extent_m = (
        2 * np.hypot(half_spacing_m, half_cant_m),
        np.sort(np.r_[-_SLOT_M, along_m[is_inlier], _SLOT_M])[[0, -1]],
    )
    return np.array(
        (centre_m, heading, 2 * half_curvature, half_cant_m / half_spacing_m, spacing_m, extent_m, 0), SEGMENT_DTYPE
    )
