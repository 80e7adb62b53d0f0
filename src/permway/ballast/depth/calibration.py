"""Estimates the `Mount` from a fixed sample of frames: pose, gauge, static masks, depth bias and shutter."""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from permway.ballast.depth.depth_bias import solve_depth_bias
from permway.ballast.depth.mount import TYPICAL_RAIL_HEIGHT_M, Mount, build_pixel_rays, compute_min_height_m
from permway.ballast.depth.odometry import FramePair, OdometryFeatures, estimate_displacement
from permway.ballast.depth.rails import (
    Rails,
    align_pose_to_origin,
    backproject_depth,
    count_top_points,
    fill_rail_heads,
    find_rails,
    fit_ground_pose,
    measure_gauge_m,
    refine_rails,
    transform_points,
)
from permway.ballast.depth.rectification import Rectifier
from permway.ballast.depth.shutter import solve_shutter
from permway.ballast.depth.static_masks import (
    compute_median_depth_m,
    mask_above_ground,
    mask_above_track,
    mask_static_colour,
)
from permway.ballast.depth.tracking import is_repeated
from permway.ballast.recording import Frame, Recording
from permway.ballast.recording.align import undistort_colour
from permway.ballast.recording.frames import MAX_GROUND_DISTANCE_M, MIN_GROUND_DISTANCE_M
from permway.ballast.recording.timestamps import compute_median_interval
from permway.errors import InputError

SAMPLE_FRAME_COUNT = 16
# Tuned on simulated data.
_SAMPLE_FOCAL_PX = 200  # the sample is subsampled to about this focal length
_MIN_CONFIRMING_FRACTION, _HYPOTHESIS_COUNT = 0.25, 3
_MAX_GAUGE_DISAGREEMENT_M = 0.04
_RAIL_TOP_BAND_M, _MIN_FILLED_HEAD_FRACTION = 0.03, 0.6
_CRIB_MARGIN_M, _SLEEPER_PERCENTILE = 0.1, 75
_PAIR_BASELINE_M, _MAX_BASELINE_GROWTH = 0.24, 8


class _DepthSample:
    """Subsampled depth images from the whole recording, and their median, in which only rails and trolley remain."""

    def __init__(self, recording: Recording, frames: list[Frame]) -> None:
        self._intrinsics = recording.intrinsics
        self._stride_px = stride_px = max(1, round(self._intrinsics.fx / _SAMPLE_FOCAL_PX))
        self.depths_m = np.array([frame.depth_m[::stride_px, ::stride_px] for frame in frames])
        self.median_m = compute_median_depth_m(self.depths_m)
        self.static_mask = np.zeros(self.median_m.shape, bool)
        self._rays = build_pixel_rays(self._intrinsics, stride_px)

    def set_depth_bias(self, depth_bias: tuple[float, ...]) -> None:
        self._rays = build_pixel_rays(self._intrinsics, self._stride_px, depth_bias)

    def build_cloud(self, depth_m: np.ndarray, *, fill_heads: bool) -> np.ndarray:
        depth_m = depth_m * ~self.static_mask
        if fill_heads:
            depth_m = fill_rail_heads(depth_m, self._intrinsics.fx / self._stride_px) * ~self.static_mask
        return backproject_depth(depth_m, self._rays)

    def transform_median(self, pose: np.ndarray) -> np.ndarray:
        """Return the median image as points, (h, w, 3), NaN where it has no reading."""
        points = transform_points(backproject_depth(self.median_m, self._rays), pose).reshape(self._rays.shape)
        return np.where(self.median_m[..., None] > 0, points, np.nan)

    def upsample_static_mask(self) -> np.ndarray:
        mask = cv2.resize(self.static_mask.view(np.uint8), None, fx=self._stride_px, fy=self._stride_px)
        return mask[: self._intrinsics.height, : self._intrinsics.width] > 0


def calibrate_mount(recording: Recording) -> Mount:
    """Raise `InputError` if the recording shows no track, or if its depth is not aligned as it claims to be."""
    frames = read_sample_frames(recording)
    sample = _DepthSample(recording, frames)
    mount = _find_mount(recording, sample)
    colour_images = [undistort_colour(frame.colour_bgr, mount.rig) for frame in frames if frame.colour_bgr is not None]
    mount = replace(mount, static_colour_mask=mask_static_colour(colour_images))
    if recording.entries[0].time_s is not None and len(recording) > 1:
        times_s = np.array([entry.time_s for entry in recording.entries], float)
        mount = replace(mount, frame_period_s=compute_median_interval(times_s) or np.inf)

    rectifier = Rectifier(mount)
    pairs = list(iter_frame_pairs(recording, frames, rectifier))
    shutter = solve_shutter(pairs, rectifier)
    if shutter is None:
        raise InputError(
            "depth is not aligned to colour: the ground moves at different speeds in the two. Give the camera's own "
            "recording, save depth aligned to colour, or remove the colour images and give the depth camera's "
            "intrinsics.",
            path=recording.path,
        )
    depth_bias = solve_depth_bias(pairs, Rectifier(replace(mount, shutter=shutter)))
    sample.set_depth_bias(depth_bias)
    return _fit_mount(replace(mount, shutter=shutter, depth_bias=depth_bias), sample)


def read_sample_frames(recording: Recording) -> list[Frame]:
    """Read frames from the whole recording. Each has a successor, unless there is only one."""
    indices = np.linspace(0, max(len(recording) - 2, 0), SAMPLE_FRAME_COUNT).astype(int)
    return list(recording.read_frames(np.unique(indices)))


def iter_frame_pairs(recording: Recording, frames: list[Frame], rectifier: Rectifier) -> Iterator[FramePair]:
    """Pair each frame with a later one that overlaps it, and is at least half of _PAIR_BASELINE_M away."""
    for frame in frames:
        if not (rectified := rectifier.rectify_frame(frame)):
            continue
        first, index_gap = OdometryFeatures(rectified, rectifier), 1
        while frame.index + index_gap < len(recording):
            later_frame = recording.read_frame(frame.index + index_gap)
            rectified = rectifier.rectify_frame(later_frame)
            if not rectified or is_repeated(later_frame.depth_m, frame.depth_m):
                break
            entries = recording.entries[frame.index + 1 : later_frame.index + 1]
            pair = FramePair(
                first, OdometryFeatures(rectified, rectifier), index_gap + sum(e.skipped_count for e in entries)
            )
            displacement = estimate_displacement(pair, rectifier)
            if not displacement or not displacement.distance_m:
                break
            if abs(displacement.distance_m) > _PAIR_BASELINE_M / 2:
                yield pair
                break
            index_gap = round(index_gap * min(_PAIR_BASELINE_M / abs(displacement.distance_m), _MAX_BASELINE_GROWTH))


def _find_mount(recording: Recording, sample: _DepthSample) -> Mount:
    ground_pose = fit_ground_pose(sample.build_cloud(sample.median_m, fill_heads=False))
    if ground_pose is not None:
        sample.static_mask = mask_above_ground(sample.transform_median(ground_pose))
    rails = _find_confirmed_rails(sample)
    if not rails:
        raise InputError(_describe_missing_track(recording, sample), path=recording.path)
    ground_m = _estimate_ground_m(
        transform_points(sample.build_cloud(sample.median_m, fill_heads=False), rails.pose), rails
    )
    sample.static_mask |= mask_above_track(sample.transform_median(rails.pose), rails, ground_m)

    measured_count, filled_count = (
        sum(
            np.count_nonzero(np.abs(transform_points(points, rails.pose)[:, 2]) < _RAIL_TOP_BAND_M)
            for points in (sample.build_cloud(depth_m, fill_heads=fill_heads) for depth_m in sample.depths_m[::3])
        )
        for fill_heads in (False, True)
    )
    is_polished = measured_count < (1 - _MIN_FILLED_HEAD_FRACTION) * filled_count
    static_mask = sample.upsample_static_mask()
    mount = Mount(recording.rig, rails, rails.gauge_m, ground_m, static_mask, has_polished_rails=bool(is_polished))
    return _fit_mount(mount, sample)


def _find_confirmed_rails(sample: _DepthSample) -> Rails | None:
    """Search the median image and single frames, since points or sway can mislead any one search.

    Of the hypotheses that enough frames confirm, the best has the most points on the top of its weaker rail.
    """
    clouds = [sample.build_cloud(depth_m, fill_heads=True) for depth_m in sample.depths_m]
    hypotheses = map(find_rails, [sample.build_cloud(sample.median_m, fill_heads=True), *clouds[1::3], *clouds[2::3]])
    scored = []
    for rails in filter(None, hypotheses):
        results = _refine_in_clouds(clouds[::2], rails)
        if len(results) >= _MIN_CONFIRMING_FRACTION * len(clouds[::2]):
            scored.append((sum(count_top_points(points, refined) for refined, points in results), rails))
        if len(scored) == _HYPOTHESIS_COUNT:
            break
    return max(scored, key=itemgetter(0))[1] if scored else None


def _refine_in_clouds(clouds: list[np.ndarray], expected: Rails) -> list[tuple[Rails, np.ndarray]]:
    """Return the refined rails and the points of each cloud that shows both rails, at the expected gauge."""
    results = ((refine_rails(points, expected), points) for points in clouds)
    return [
        (rails, points)
        for rails, points in results
        if rails and rails.has_both_faces and abs(rails.gauge_m - expected.gauge_m) < _MAX_GAUGE_DISAGREEMENT_M
    ]


def _fit_mount(mount: Mount, sample: _DepthSample) -> Mount:
    """Replace the pose, the gauge and the ground's height with their medians over the sample."""
    clouds = [sample.build_cloud(depth_m, fill_heads=mount.has_polished_rails) for depth_m in sample.depths_m]
    results = _refine_in_clouds(clouds, mount.rails) or [(mount.rails, points) for points in clouds]
    pose = np.median([rails.pose for rails, _ in results], axis=0)
    pose[:3, :3] = Rotation.from_matrix(pose[:3, :3]).as_matrix()
    mean_rails = Rails(pose, float(np.median([rails.gauge_m for rails, _ in results])))
    track_points = np.concatenate([transform_points(points, rails.pose) for rails, points in results])
    ground_m = _estimate_ground_m(track_points[::7], mean_rails)
    gauge_m = measure_gauge_m(track_points, mean_rails.gauge_m, -ground_m)
    return replace(
        mount, rails=Rails(align_pose_to_origin(pose, ground_m), mean_rails.gauge_m), gauge_m=gauge_m, ground_m=ground_m
    )


def _estimate_ground_m(track_points: np.ndarray, rails: Rails) -> float:
    x, _, z = track_points.T
    heights_m = z[(np.abs(x) < rails.gauge_m / 2 - _CRIB_MARGIN_M) & (z < 0)]
    return float(np.percentile(heights_m, _SLEEPER_PERCENTILE)) if len(heights_m) else -TYPICAL_RAIL_HEIGHT_M


def _describe_missing_track(recording: Recording, sample: _DepthSample) -> str:
    readings_m, intrinsics = sample.depths_m[sample.depths_m > 0], recording.intrinsics
    if len(readings_m) and not MIN_GROUND_DISTANCE_M < (median_m := np.median(readings_m)) < MAX_GROUND_DISTANCE_M:
        return (
            f"no track found, and the ground would be {median_m:.1f} m from the "
            "camera. If depth is not in millimetres, give its unit in metres as depth_scale, with the intrinsics."
        )
    long_side, short_side = sorted([(intrinsics.width, intrinsics.fx), (intrinsics.height, intrinsics.fy)])[::-1]
    return (
        "no track found. The camera must look down with both rail heads in view: mount it over the track's centre, at "
        f"least {compute_min_height_m(*long_side, 1.435):.2f} m above the sleepers for standard gauge "
        f"({compute_min_height_m(*long_side, 1.676):.2f} m for 1676 mm), or "
        f"{compute_min_height_m(*short_side, 1.435):.2f} m if the image's long side runs along the track."
    )
