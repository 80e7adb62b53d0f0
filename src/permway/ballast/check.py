"""Checks a recording's set-up from a sample of its frames, quickly enough to be run at the lineside."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from permway.ballast.cloud.file_names import is_point_cloud
from permway.ballast.depth.calibration import calibrate_mount, read_sample_frames
from permway.ballast.depth.mount import Mount
from permway.ballast.depth.quality import Quality, measure_quality
from permway.ballast.depth.rails import HEAD_WIDTH_M
from permway.ballast.depth.rectification import MAX_REACH_M, Rectifier
from permway.ballast.depth.scale_checks import check_gauge
from permway.ballast.recording import Frame, Recording, open_recording
from permway.ballast.settings import LocationSettings
from permway.errors import InputError

# The limits are those of docs/recording.md, which were found on simulated data.
_MIN_RAIL_FRACTION = 0.7
_MAX_TILT_DEG = 20
_SHOULDER_REACH_M = 1.1  # from a rail's inner face: its head, 0.5 m of sleeper and 0.5 m of shoulder
_MAX_STATIC_FRACTION = 0.3
_MAX_NOISE_MM, _MIN_VALID_FRACTION = 15, 0.8
_MAX_BLUR_MM = 25
_MIN_MEASURABLE_BLUR_MM = 8
_MAX_STEP_M, _MAX_STEP_FRACTION = 0.25, 0.3  # the fraction is of the length of track in view
_MIN_TRACKED_FRACTION = 0.9
_MIN_MOVING_STEP_M = 0.01
_ASSUMED_FRAME_RATE = 30
_KMH_PER_M_S = 3.6
_PANEL_HEIGHT_PX, _CAPTION_HEIGHT_PX = 480, 36
_NEAR_RANGE_M, _FAR_RANGE_M = 0.25, 0.15  # of the depth colour map, from the median
_WHITE, _MAGENTA = (255, 255, 255), (255, 0, 255)


class Finding(NamedTuple):
    subject: str
    observation: str
    advice: str = ""  # what to change; empty if nothing


@dataclass(frozen=True)
class RecordingCheck:
    findings: list[Finding]
    image_png: bytes  # one frame's colour and depth, with the rails and the static mask


def check_recording(paths: Sequence[Path], camera: str, location: LocationSettings) -> RecordingCheck:
    """No track in a recording is a finding; an unreadable one raises `InputError`. `location` is for a cloud."""
    if is_point_cloud(paths):
        from permway.ballast.cloud.check import check_cloud

        return check_cloud(paths, location)
    recording = open_recording(paths, camera)
    frames = read_sample_frames(recording)
    typical_frame = sorted(frames, key=lambda frame: np.count_nonzero(frame.depth_m))[len(frames) // 2]
    try:
        mount = calibrate_mount(recording)
    except InputError as error:
        finding = Finding("Track", "this recording can't be surveyed", error.message[0].upper() + error.message[1:])
        return RecordingCheck([finding], _draw_frame(typical_frame, None))
    quality = measure_quality(recording, frames, Rectifier(mount))
    findings = [*_check_view(mount, quality), *_check_images(quality), *_check_speed(recording, mount, quality)]
    return RecordingCheck(findings, _draw_frame(typical_frame, mount))


def _check_view(mount: Mount, quality: Quality) -> Iterator[Finding]:
    left_m, right_m = quality.lateral_reach_m
    rail_fraction = quality.rail_fraction
    yield Finding(
        "Rails",
        f"both in view in {100 * rail_fraction:.0f} % of frames",
        "Centre the camera over the track, or raise it." if rail_fraction < _MIN_RAIL_FRACTION else "",
    )
    advice = "This is no standard gauge. Check the intrinsics and the depth unit." if check_gauge(mount.gauge_m) else ""
    yield Finding("Gauge", f"{1000 * mount.gauge_m:.0f} mm", advice)
    tilt_deg = np.degrees(np.arccos(min(-mount.rails.pose[2, 2], 1)))
    yield Finding(
        "Camera",
        f"{mount.height_m:.2f} m above the sleepers, {tilt_deg:.0f}° from straight down",
        "Point it straight down: sleepers hide the hollows beside them." if tilt_deg > _MAX_TILT_DEG else "",
    )
    required_m = mount.gauge_m / 2 + _SHOULDER_REACH_M
    shoulder_count = (left_m >= required_m) + (right_m >= required_m)
    observation = f"{('neither', 'one', 'both')[shoulder_count]} in view"
    if shoulder_count < 2:
        intrinsics = mount.rig.depth.intrinsics
        height_m = required_m * 2 * intrinsics.fx / max(intrinsics.width, intrinsics.height)
        observation += f"; they need a height of {height_m:.1f} m, with the image's long side across the track"
    yield Finding("Shoulders", observation)
    static_fraction = mount.static_depth_mask.mean()
    yield Finding(
        "Trolley",
        f"covers {100 * static_fraction:.0f} % of the depth image, which is excluded",
        "Move the camera further from the trolley." if static_fraction > _MAX_STATIC_FRACTION else "",
    )


def _check_images(quality: Quality) -> Iterator[Finding]:
    noise = "not measured" if quality.noise_mm is None else f"{quality.noise_mm:.0f} mm"
    is_poor = (quality.noise_mm or 0) > _MAX_NOISE_MM or quality.valid_fraction < _MIN_VALID_FRACTION
    yield Finding(
        "Depth",
        f"noise {noise}; readings over {100 * quality.valid_fraction:.0f} % of the crib",
        "Lower the camera, clean its lenses and turn its projector to full power." if is_poor else "",
    )
    if quality.blur_mm is None:
        advice = "Record colour, and light the track or correct the exposure. Without it, weeds are not recognised."
        yield Finding("Colour", "absent, dark or overexposed", advice)
    elif quality.blur_mm < _MIN_MEASURABLE_BLUR_MM:
        yield Finding("Colour", f"motion blur under {_MIN_MEASURABLE_BLUR_MM} mm")
    else:
        advice = "Shorten the colour exposure, or slow down." if quality.blur_mm > _MAX_BLUR_MM else ""
        yield Finding("Colour", f"motion blur about {quality.blur_mm:.0f} mm", advice)


def _check_speed(recording: Recording, mount: Mount, quality: Quality) -> Iterator[Finding]:
    has_times = np.isfinite(mount.frame_period_s)
    frame_rate = 1 / mount.frame_period_s if has_times else _ASSUMED_FRAME_RATE
    rate = f"at {frame_rate:.0f} frames a second" + ("" if has_times else ", assumed since the frames have no times")
    max_step_m = min(_MAX_STEP_M, _MAX_STEP_FRACTION * quality.view_length_m)
    is_moving = quality.step_m >= _MIN_MOVING_STEP_M
    if is_moving and quality.blur_mm and quality.blur_mm >= _MIN_MEASURABLE_BLUR_MM:
        max_step_m = min(max_step_m, quality.step_m * _MAX_BLUR_MM / quality.blur_mm)
    speed_kmh, max_speed_kmh = (round(step_m * frame_rate * _KMH_PER_M_S) for step_m in (quality.step_m, max_step_m))

    advice = ""
    if len(recording) > 1 and quality.tracked_fraction < _MIN_TRACKED_FRACTION:
        advice = (
            f"Distance was lost in {100 * (1 - quality.tracked_fraction):.0f} % of frames. Slow down, or add light."
        )
    elif not is_moving:
        advice = "Record a few metres at working speed, to check blur and distance."
    elif speed_kmh > max_speed_kmh:
        advice = f"Slow down to {max_speed_kmh} km/h."
    yield Finding("Speed", f"{speed_kmh} km/h, {quality.step_m:.2f} m a frame, {rate}", advice)
    yield Finding("Speed limit", f"{max_speed_kmh} km/h with this set-up")


def _draw_frame(frame: Frame, mount: Mount | None) -> bytes:
    valid_mask = frame.depth_m > 0
    median_m = float(np.median(frame.depth_m[valid_mask])) if valid_mask.any() else 0
    levels = np.interp(frame.depth_m, [median_m - _NEAR_RANGE_M, median_m + _FAR_RANGE_M], [255, 0])
    depth_bgr = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_VIRIDIS) * valid_mask[..., None]
    caption = "Depth. Black: no reading"
    if mount:
        caption += ". White: rails. Magenta: excluded"
        depth_bgr[mount.static_depth_mask] = _MAGENTA
        pose = (Rectifier(mount).rectify_frame(frame) or mount.rails).pose
        for side in -1, 1:
            x_m = side * (mount.gauge_m + HEAD_WIDTH_M) / 2
            ends_m = np.array([[[x_m, -MAX_REACH_M, 0], [x_m, MAX_REACH_M, 0]]])
            ends_px = cv2.perspectiveTransform(ends_m, mount.build_depth_projection(pose))
            cv2.polylines(depth_bgr, ends_px.astype(np.int32), False, _WHITE, 2, cv2.LINE_AA)
    panels = [] if frame.colour_bgr is None else [_draw_panel(frame.colour_bgr, "Colour")]
    return cv2.imencode(".png", np.hstack([*panels, _draw_panel(depth_bgr, caption)]))[1].tobytes()


def _draw_panel(image_bgr: np.ndarray, caption: str) -> np.ndarray:
    scale = _PANEL_HEIGHT_PX / len(image_bgr)
    panel = cv2.resize(image_bgr, (round(scale * image_bgr.shape[1]), _PANEL_HEIGHT_PX), interpolation=cv2.INTER_AREA)
    panel = cv2.copyMakeBorder(panel, _CAPTION_HEIGHT_PX, 0, 0, 0, cv2.BORDER_CONSTANT)
    return cv2.putText(
        panel, caption, (8, _CAPTION_HEIGHT_PX - 12), cv2.FONT_HERSHEY_SIMPLEX, 0.6, _WHITE, 1, cv2.LINE_AA
    )
