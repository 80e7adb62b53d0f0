"""Measures a recording's coverage, depth noise, motion blur and speed on a sample of frames."""

from dataclasses import dataclass

import cv2
import numpy as np

from permway.arrays import MAD_TO_SIGMA
from permway.ballast.depth.mount import Mount, build_pixel_rays
from permway.ballast.depth.odometry import CRIB_COLUMNS, FramePair, OdometryFeatures, estimate_displacement
from permway.ballast.depth.rails import HEAD_WIDTH_M, backproject_depth, transform_points
from permway.ballast.depth.rectification import RectifiedFrame, Rectifier
from permway.ballast.depth.strip import CELL_M, PIXELS_PER_CELL, upsample_grid
from permway.ballast.depth.tracking import is_repeated
from permway.ballast.recording import Frame, Recording

# Chosen by inspection, on simulated data.
_STRIDE_PX = 4
_REACH_PERCENTILE = 99.5
_MAX_REACH_HEIGHT_M = 1.0
_RAIL_TOP_BAND_M, _MIN_RAIL_POINTS = 0.03, 20
_MIN_ROW_VALID_FRACTION = 0.5
_BLUR_LENGTHS_PX = np.arange(1, 22, 2)
_BLUR_PATCH_PX = 16


@dataclass(frozen=True)
class Quality:
    rail_fraction: float  # of the frames that show both rails
    lateral_reach_m: tuple[float, float]  # of the depth readings, to each side of the track's centre
    view_length_m: float  # along the track, less what the trolley covers
    valid_fraction: float  # of the crib within that length
    noise_mm: float | None  # the standard deviation of one cell in one frame; None if no two frames matched
    blur_mm: float | None  # None without usable colour
    step_m: float  # the median distance per frame
    tracked_fraction: float  # of consecutive frames whose distance was measured


def measure_quality(recording: Recording, frames: list[Frame], rectifier: Rectifier) -> Quality:
    mount = rectifier.mount
    row_fractions, noises_m, blurs_m, steps_m, rail_flags, reaches_m = [], [], [], [], [], []
    for frame in frames:
        if not (rectified := rectifier.rectify_frame(frame)):
            continue
        row_fractions.append(rectified.valid_mask[CRIB_COLUMNS].mean(axis=1))
        x_m, _, z_m = _backproject_to_track(frame, rectified.pose, mount).T
        rail_flags.append(_has_both_rails(x_m, z_m, mount))
        reaches_m.append([np.percentile(side * x_m, _REACH_PERCENTILE) for side in (-1, 1)])
        speed = 0.0
        pair = _pair_with_next(recording, frame, rectified, rectifier)
        if pair and (displacement := estimate_displacement(pair, rectifier)):
            speed = displacement.distance_m / pair.period_count
            steps_m.append(abs(speed))
            noises_m.append(_measure_noise_m(pair, displacement.distance_m))
        if rectified.colour_bgr is not None:
            blurs_m.append(_measure_blur_m(rectified, speed, rectifier))
    valid_fractions = np.mean(row_fractions or [np.zeros(1)], axis=0)
    is_in_view = valid_fractions >= _MIN_ROW_VALID_FRACTION * valid_fractions.max()
    left_m, right_m = np.median(reaches_m or [[0, 0]], axis=0).tolist()
    return Quality(
        rail_fraction=sum(rail_flags) / len(frames),
        lateral_reach_m=(left_m, right_m),
        view_length_m=float(is_in_view.sum() * CELL_M),
        valid_fraction=float(np.median(valid_fractions[is_in_view])),
        noise_mm=1000 * float(np.median(noises_m)) if noises_m else None,
        blur_mm=1000 * float(np.median(blurs_m)) if 2 * len(blurs_m) >= len(frames) else None,
        step_m=float(np.median(steps_m or [0])),
        tracked_fraction=len(steps_m) / len(frames),
    )


def _backproject_to_track(frame: Frame, pose: np.ndarray, mount: Mount) -> np.ndarray:
    """Return a subsample of the frame's points near track level, (n, 3)."""
    depth_m = (frame.depth_m * ~mount.static_depth_mask)[::_STRIDE_PX, ::_STRIDE_PX]
    points = transform_points(
        backproject_depth(depth_m, build_pixel_rays(mount.rig.depth.intrinsics, _STRIDE_PX)), pose
    )
    return points[(depth_m.ravel() > 0) & (np.abs(points[:, 2]) < _MAX_REACH_HEIGHT_M)]


def _has_both_rails(x_m: np.ndarray, z_m: np.ndarray, mount: Mount) -> bool:
    is_head = (np.abs(np.abs(x_m) - mount.gauge_m / 2) < HEAD_WIDTH_M) & (np.abs(z_m) < _RAIL_TOP_BAND_M)
    return bool(min((is_head & (x_m < 0)).sum(), (is_head & (x_m > 0)).sum()) >= _MIN_RAIL_POINTS)


def _pair_with_next(
    recording: Recording, frame: Frame, rectified: RectifiedFrame, rectifier: Rectifier
) -> FramePair | None:
    if frame.index + 1 == len(recording):
        return None
    next_frame = recording.read_frame(frame.index + 1)
    if is_repeated(next_frame.depth_m, frame.depth_m) or not (second := rectifier.rectify_frame(next_frame)):
        return None
    period_count = 1 + recording.get_entry(next_frame.index).skipped_count
    return FramePair(OdometryFeatures(rectified, rectifier), OdometryFeatures(second, rectifier), period_count)


def _measure_noise_m(pair: FramePair, distance_m: float) -> float:
    """The difference between two views of one cell has √2 times the noise of each."""
    differences_m, valid_mask = pair.subtract_heights(distance_m)
    differences_m = differences_m[valid_mask]
    return float(MAD_TO_SIGMA * np.median(np.abs(differences_m - np.median(differences_m))) / np.sqrt(2))


def _measure_blur_m(frame: RectifiedFrame, speed: float, rectifier: Rectifier) -> float:
    """Stones are isotropic, so find the blur across the track that leaves gradients as weak as those along it."""
    strip = rectifier.build_strip(frame, rectifier.map_colour(frame, speed, rectifier.mount.shutter), 0)
    grey = cv2.cvtColor(strip.colour_bgr, cv2.COLOR_BGR2GRAY).astype(np.float32)
    is_visible = np.zeros(strip.weight.shape, np.float32)
    is_visible[CRIB_COLUMNS] = (strip.colour_weight > strip.weight / 2)[CRIB_COLUMNS] * frame.valid_mask[CRIB_COLUMNS]
    patch = _BLUR_PATCH_PX, _BLUR_PATCH_PX
    mask = cv2.blur(upsample_grid(is_visible), patch) > 0.8
    if not mask.any():
        return 0.0

    def measure_energy(image: np.ndarray, dx: int, dy: int) -> np.ndarray:
        return cv2.blur(cv2.Sobel(image, -1, dx, dy) ** 2, patch)[mask] + 1

    along = measure_energy(grey, 0, 1)
    across = np.array([measure_energy(cv2.blur(grey, (int(length), 1)), 1, 0) for length in _BLUR_LENGTHS_PX])
    is_stone = across[0] >= np.percentile(across[0], 60)  # sleepers are smooth across the track
    ratios = np.median((along / across)[:, is_stone], axis=1)
    return float(np.interp(1, ratios, _BLUR_LENGTHS_PX) * CELL_M / PIXELS_PER_CELL)
