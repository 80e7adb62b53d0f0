"""Finds the rail heads in a depth image, and from them the camera's pose and the gauge.

Track coordinates are metres: x across from the track's centre, y along, z up from the plane of the rail tops.
A pose is the (4, 4) transform from camera to track coordinates. Points have shape (n, 3). The thresholds were tuned
on simulated data.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import correlate1d, gaussian_filter1d
from scipy.spatial.transform import Rotation

HEAD_WIDTH_M = 0.07
MIN_GAUGE_M, MAX_GAUGE_M = 0.90, 1.75
MAX_TILT_DEG = 40
_NO_READING_M = 99  # further than any depth reading
_MIN_CLOUD_POINTS = 1000
_GROUND_SIGMA_M = 0.05
_GROUND_RADIUS_M = 1.2  # from the optical axis: further out, a platform or a shoulder's slope would tilt the plane

# The search for ridges.
_SEARCH_POINTS = 8000
_SEARCH_RADIUS_M, _SEARCH_HEIGHT_M = 2.5, 0.5
_SEARCH_STEP_DEG = 1.5
_MAX_GROUND_SLOPE_DEG = 12  # from the plane of the rail tops, where a full bay meets an empty one
_RIDGE_BIN_M = 0.02
_RIDGE_FLANK_BINS = 8  # from a ridge to the ground that it is compared with
_RIDGE_BIN_COUNT = round(2 * _SEARCH_RADIUS_M / _RIDGE_BIN_M) + 4 * _RIDGE_FLANK_BINS
_MIN_RIDGE_POINTS, _MIN_RIDGE_LENGTH_M, _MIN_RIDGE_HEIGHT_M = 15, 0.3, 0.07
_ONE_FLANK_FACTOR = 0.5

# The refinement of a pose.
_MAX_BOUNCE_M = 0.07
_SWAY_BIN_M, _MAX_SWAY_BINS = 0.01, 15
_MIN_HEAD_POINTS = 40
_MAX_BACKGROUND_RATIO = 0.6  # of the point density at rail level, beside the heads to on them
_TOP_HALF_WIDTH_M, _TOP_SIGMA_M = 0.04, 0.006
_HEAD_HALF_WIDTH_M, _HEAD_HALF_HEIGHT_M = 0.07, 0.015  # hold a head that stereo matching has widened
_SLICE_M, _SLICE_COUNT = 0.04, 100
_MIN_FACE_SLICES, _FACE_SIGMA_M = 8, 0.005
_GAUGE_TERM_SCALE = 0.1  # with one rail out of view, a displaced face means sway and not a change of gauge
_HEAD_EDGE_DENSITY = 0.3  # of the peak density of points across a head
_RAIL_HEIGHTS_M, _HEAD_WIDTHS_M = (0.13, 0.175), (0.06, 0.068)  # a lighter rail has a narrower head
_MIN_WIDENED_HEAD_M = 0.078
_INWARD_WIDENING_M = 0.002  # the inner side, whose face the camera sees, is widened slightly more
_PLANE_PENALTY, _LINE_PENALTY = 2.0, 0.01  # with one rail out of view, the first keeps the expected roll


@dataclass(frozen=True)
class Rails:
    pose: np.ndarray
    gauge_m: float
    has_both_faces: bool = True  # with one rail out of view, `gauge_m` is only the expected one


class _RidgePair(NamedTuple):
    strength: float  # of the weaker ridge
    yaw_rad: float
    left_m: float
    right_m: float


def backproject_depth(depth_m: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """`depth_m` is (h, w) and `rays` (h, w, 3). A pixel with no reading gives the camera's own position."""
    return cv2.multiply(rays, cv2.cvtColor(depth_m, cv2.COLOR_GRAY2BGR)).reshape(-1, 3)


def transform_points(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    return cv2.transform(points[None], pose[:3])[0]


def fill_rail_heads(depth_m: np.ndarray, focal_px: float) -> np.ndarray:
    """A polished head gives no reading, but its side does: fill each hole with the smallest depth around it."""
    valid_mask = depth_m > 0
    radius_px = round(HEAD_WIDTH_M * focal_px / max(cv2.mean(depth_m, valid_mask.view(np.uint8))[0], 0.5))
    nearest_m = cv2.erode(np.where(valid_mask, depth_m, np.float32(_NO_READING_M)), np.ones((2 * radius_px + 1,) * 2))
    return np.where(valid_mask | (nearest_m == _NO_READING_M), depth_m, nearest_m)


def fit_ground_pose(points: np.ndarray) -> np.ndarray | None:
    """Return a pose whose plane z = 0 is the ground, or None if no plane faces the camera."""
    points = points[(points[:, 2] > 0) & (np.hypot(points[:, 0], points[:, 1]) < _GROUND_RADIUS_M)]
    if len(points) < _MIN_CLOUD_POINTS:
        return None
    x, y, z = points[:: 1 + 2 * len(points) // _SEARCH_POINTS].T.astype(float)
    median_m = np.median(z)
    offset_m, *slope = _fit_plane(x, y, z - median_m, _GROUND_SIGMA_M, iteration_count=12)
    normal = np.array([*slope, -1]) / np.hypot(np.hypot(*slope), 1)
    if -normal[2] < np.cos(np.radians(MAX_TILT_DEG)):
        return None
    pose = np.eye(4)
    pose[:3, :3] = Rotation.align_vectors([[0, 0, 1]], [normal])[0].as_matrix()
    pose[:3, 3] = -pose[:3, 2] * (median_m + offset_m)
    return pose


def find_rails(points: np.ndarray) -> Rails | None:
    """Search for the track under a camera of any yaw."""
    ground_pose = fit_ground_pose(points)
    if ground_pose is None or not (pair := _find_ridge_pair(transform_points(points, ground_pose))):
        return None
    centre_m, spacing_m = (pair.left_m + pair.right_m) / 2, pair.right_m - pair.left_m
    pose = _build_transform((0, 0, -pair.yaw_rad), (-centre_m, 0, 0)) @ ground_pose

    # A ridge peaks on the outside of its head, where no lower points dilute it. Level and centre on the tops.
    x, y, z = transform_points(points, pose).T
    outward_m = np.abs(x) - spacing_m / 2
    is_head = (outward_m > -1.5 * HEAD_WIDTH_M) & (outward_m < HEAD_WIDTH_M / 3) & (z < _SEARCH_HEIGHT_M)
    heads = [np.flatnonzero(is_head & is_side & (z > _MIN_RIDGE_HEIGHT_M)) for is_side in (x < 0, x > 0)]
    if min(map(len, heads)) < _MIN_RIDGE_POINTS:
        return None
    left, right = (head[z[head] >= np.median(z[head])] for head in heads)
    top = np.r_[left, right]
    median_m = np.median(z[top])
    rise_m, roll, pitch = _fit_plane(x[top], y[top], z[top] - median_m, _HEAD_HALF_HEIGHT_M, iteration_count=8)
    left_m, right_m = float(np.median(x[left])), float(np.median(x[right]))
    centring = _build_transform((0, 0, 0), (-(left_m + right_m) / 2, 0, -median_m - rise_m))
    pose = _build_transform((-pitch, roll, 0), (0, 0, 0)) @ centring @ pose
    rails: Rails | None = Rails(pose, right_m - left_m - HEAD_WIDTH_M)
    for _ in range(3):
        rails = rails and refine_rails(points, rails)
    is_parallel = rails and rails.pose[2, :3] @ ground_pose[2, :3] > np.cos(np.radians(_MAX_GROUND_SLOPE_DEG))
    return rails if is_parallel else None


def refine_rails(points: np.ndarray, expected: Rails) -> Rails | None:
    """Correct a pose for sway and bounce. Return None where the heads are not distinct, as in a level crossing.

    The result's `gauge_m` is between the apparent inner faces, which is narrower than `measure_gauge_m`.
    """
    track_points = transform_points(points, expected.pose)
    x, y, z = track_points[np.flatnonzero(np.abs(track_points[:, 2]) < _MAX_BOUNCE_M)].T
    side = np.sign(x)
    offset_m = x - side * (expected.gauge_m + HEAD_WIDTH_M) / 2
    sway_m = _estimate_sway_m(offset_m)
    if sway_m is None:
        return None
    outward_m = side * (offset_m - np.float32(sway_m))
    top = np.flatnonzero(np.abs(outward_m) < _TOP_HALF_WIDTH_M)
    rise_m, roll, pitch = _fit_plane(x[top], y[top], z[top], _TOP_SIGMA_M, iteration_count=6)

    # The inner faces give the line, since the image's edge may crop the outer ones.
    is_level = np.abs(z - rise_m - roll * x - pitch * y) < _HEAD_HALF_HEIGHT_M
    slice_position = y / _SLICE_M + _SLICE_COUNT / 2
    is_in_range = (slice_position >= 0) & (slice_position < _SLICE_COUNT)
    head = np.flatnonzero(is_level & is_in_range & (np.abs(outward_m) < _HEAD_HALF_WIDTH_M))
    faces_m = np.full((_SLICE_COUNT, 2), np.inf, np.float32)
    np.minimum.at(faces_m.ravel(), 2 * slice_position[head].astype(np.intp) + (side[head] > 0), outward_m[head])
    slices, is_right = np.nonzero(faces_m < 0)
    if len(slices) < _MIN_FACE_SLICES:
        return None
    face_side, face_y_m = 2.0 * is_right - 1, (slices + 0.5 - _SLICE_COUNT / 2) * _SLICE_M
    terms = np.array([np.ones(len(slices)), face_y_m, _GAUGE_TERM_SCALE * face_side])
    residuals_m = face_side * (faces_m[slices, is_right] + HEAD_WIDTH_M / 2)
    shift_m, yaw, widening_m = _fit_robust(terms, residuals_m, _FACE_SIGMA_M, _LINE_PENALTY, iteration_count=4)
    pose = _build_transform((-pitch, roll, yaw), (-sway_m - shift_m, 0, -rise_m)) @ expected.pose
    is_inlier = np.abs(residuals_m - [shift_m, yaw, widening_m] @ terms) < 2 * _FACE_SIGMA_M
    has_both_faces = np.bincount(is_right[is_inlier], minlength=2).min() >= _MIN_FACE_SLICES // 2
    return Rails(pose, expected.gauge_m + 2 * _GAUGE_TERM_SCALE * widening_m, bool(has_both_faces))


def count_top_points(points: np.ndarray, rails: Rails) -> int:
    """Count the points on the top of the head that has fewer."""
    x, _, z = transform_points(points, rails.pose).T
    outward_m = np.abs(x) - rails.gauge_m / 2
    top_x_m = x[(np.abs(z) < _HEAD_HALF_HEIGHT_M) & (outward_m > 0) & (outward_m < HEAD_WIDTH_M)]
    return int(min((top_x_m < 0).sum(), (top_x_m > 0).sum()))


def align_pose_to_origin(pose: np.ndarray, ground_m: float) -> np.ndarray:
    """Shift a pose along the track, which the rails leave free, so that its optical axis meets the ground at y = 0."""
    centred = pose.copy()
    centred[1, 3] = pose[1, 2] * (pose[2, 3] - ground_m) / pose[2, 2]
    return centred


def measure_gauge_m(track_points: np.ndarray, apparent_gauge_m: float, rail_height_m: float) -> float:
    """Return the distance between the inner faces, from the points of several frames in track coordinates.

    Stereo matching widens a head on both sides, and leaves its centre in place. Smoothing or the image's edge
    narrows it from the outside only, and leaves its inner face in place. Each makes the other estimate too small.
    """
    x, _, z = track_points.T
    head_width_m = np.interp(rail_height_m, _RAIL_HEIGHTS_M, _HEAD_WIDTHS_M)
    gauge_m, bins_m = 0.0, np.arange(-HEAD_WIDTH_M, 2 * HEAD_WIDTH_M, 0.001)
    for side in -1, 1:
        outward_m = side * x - apparent_gauge_m / 2
        face_m = outward_m[(np.abs(outward_m) < HEAD_WIDTH_M / 3) & (z < -_HEAD_HALF_HEIGHT_M) & (z > -_MAX_BOUNCE_M)]
        density = gaussian_filter1d(np.histogram(outward_m[np.abs(z) < _HEAD_HALF_HEIGHT_M], bins_m)[0] + 1e-9, 3)
        top_m = bins_m[np.flatnonzero(density > _HEAD_EDGE_DENSITY * density.max())]
        by_centre_m = (top_m[0] + top_m[-1] - head_width_m) / 2
        is_widened = top_m[-1] - top_m[0] > _MIN_WIDENED_HEAD_M
        by_centre_m += _INWARD_WIDENING_M * is_widened
        by_face_m = np.median(face_m) if len(face_m) and not is_widened else -np.inf
        gauge_m += apparent_gauge_m / 2 + max(by_centre_m, by_face_m)
    return float(gauge_m)


def _estimate_sway_m(offset_m: np.ndarray) -> float | None:
    """Return the mode of `offset_m`, each point's lateral distance from the expected centre of its head."""
    centre_bin = 2 * _MAX_SWAY_BINS
    bins = np.clip(offset_m / _SWAY_BIN_M + (centre_bin + 0.5), 0, 2 * centre_bin).astype(np.intp)
    counts = np.convolve(np.bincount(bins, minlength=2 * centre_bin + 1), np.ones(7), "same")
    counts = counts[_MAX_SWAY_BINS:-_MAX_SWAY_BINS]
    if counts.max() < _MIN_HEAD_POINTS or np.median(counts) > _MAX_BACKGROUND_RATIO * counts.max():
        return None
    return float(counts.argmax() - _MAX_SWAY_BINS) * _SWAY_BIN_M


def _find_ridge_pair(ground_points: np.ndarray) -> _RidgePair | None:
    """Return the strongest parallel ridges a gauge apart. Bare sleepers are ridges too, but lie under the rails."""
    x, y, z = ground_points[:: 1 + len(ground_points) // _SEARCH_POINTS].T
    is_near = (np.abs(z) < _SEARCH_HEIGHT_M) & (np.hypot(x, y) < _SEARCH_RADIUS_M)
    x, y, z = (values[is_near].astype(float) for values in (x, y, z))
    yaws_rad = np.radians(np.arange(0, 180, _SEARCH_STEP_DEG))
    all_strengths, all_have_flanks = _measure_ridges(np.array([_sum_bins(x, y, z, yaw_rad) for yaw_rad in yaws_rad]))
    pairs = []
    for index in np.flatnonzero(np.count_nonzero(all_strengths, axis=1) > 1):
        peaks = np.flatnonzero(all_strengths[index])
        strengths, has_flanks = all_strengths[index, peaks], all_have_flanks[index, peaks]
        positions_m = (peaks + 0.5 - _RIDGE_BIN_COUNT / 2) * _RIDGE_BIN_M
        gauges_m = positions_m[None] - positions_m[:, None] - HEAD_WIDTH_M
        if (is_pair := (gauges_m > MIN_GAUGE_M) & (gauges_m < MAX_GAUGE_M)).any():
            pair_strengths = np.where(is_pair, np.minimum.outer(strengths, strengths), -np.inf)
            # A platform's wall, whose top is masked, is a ridge with one flank.
            scores = pair_strengths * np.where(np.outer(has_flanks, has_flanks), 1, _ONE_FLANK_FACTOR)
            left, right = np.unravel_index(scores.argmax(), scores.shape)
            strength = pair_strengths[left, right]
            pairs.append(_RidgePair(strength, yaws_rad[index], positions_m[left], positions_m[right]))
    return max(pairs, default=None)


def _sum_bins(x: np.ndarray, y: np.ndarray, z: np.ndarray, yaw_rad: float) -> list[np.ndarray]:
    """Bin the points across a track of this yaw. Return the counts, and the sums of height, position and its square."""
    cosine, sine = np.cos(yaw_rad), np.sin(yaw_rad)
    bins = (x * (cosine / _RIDGE_BIN_M) + y * (sine / _RIDGE_BIN_M) + _RIDGE_BIN_COUNT / 2).astype(np.intp)
    along_m = y * cosine - x * sine
    return [np.bincount(bins, values, _RIDGE_BIN_COUNT) for values in (None, z, along_m, along_m**2)]


def _measure_ridges(bin_sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the strength of each narrow, long ridge, or 0, and whether both its flanks show, as (yaws, bins).

    `bin_sums` is (yaws, 4, bins), from `_sum_bins`. Strength grows with height and with length, so that a piece of the
    trolley in a corner does not outrank a rail.
    """
    counts, *sums = correlate1d(bin_sums.astype(float), np.ones(3), mode="constant").swapaxes(0, 1)
    height_m, mean_m, mean_square_m2 = sums / np.maximum(counts, 1)
    is_short = 12 * (mean_square_m2 - mean_m**2) < _MIN_RIDGE_LENGTH_M**2  # a uniform's variance is length² / 12
    height_m[(counts < _MIN_RIDGE_POINTS) | is_short] = np.nan
    # The outer flank may be occluded or out of view.
    flanks_m = np.array([np.roll(height_m, shift, axis=1) for shift in (_RIDGE_FLANK_BINS, -_RIDGE_FLANK_BINS)])
    local_max_m = np.fmax.reduce([np.roll(height_m, shift, axis=1) for shift in range(-2, 3)])
    is_ridge = (height_m - np.fmax(*flanks_m) > _MIN_RIDGE_HEIGHT_M) & (height_m == local_max_m)
    return np.where(is_ridge, height_m * np.sqrt(counts), 0), ~np.isnan(flanks_m).any(axis=0)


def _build_transform(rotation_vector: tuple[float, float, float], shift_m: tuple[float, float, float]) -> np.ndarray:
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = cv2.Rodrigues(np.array(rotation_vector, float))[0], shift_m
    return transform


def _fit_plane(x: np.ndarray, y: np.ndarray, z: np.ndarray, sigma_m: float, iteration_count: int) -> np.ndarray:
    """Return (a, b, c) of z = a + b x + c y."""
    return _fit_robust(np.array([np.ones_like(x), x, y]), z, sigma_m, _PLANE_PENALTY, iteration_count)


def _fit_robust(
    terms: np.ndarray, values: np.ndarray, sigma: float, penalty: float, iteration_count: int
) -> np.ndarray:
    """Ridge regression with Cauchy weights. `terms` is (k, n) and `values` (n,)."""
    rows = weighted_rows = np.vstack([terms, values])
    ridge = penalty * np.eye(len(terms), dtype=rows.dtype)
    factors = np.full(len(rows), -1, rows.dtype)  # the coefficients and -1, whose product with `rows` is the residual
    for _ in range(iteration_count):
        moments = weighted_rows[:-1] @ rows.T
        factors[:-1] = cv2.solve(moments[:, :-1] + ridge, moments[:, -1:])[1][:, 0]
        weighted_rows = rows / (1 + np.square(factors / sigma @ rows))
    return factors[:-1].astype(float)
