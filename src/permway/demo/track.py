"""Move a simulated depth camera along a simulated track, and write the recording with its ground truth."""

import csv
import json
from dataclasses import replace
from itertools import compress
from pathlib import Path

import cv2
import numpy as np

from permway.demo.track_camera import DepthCamera, RecordingSpec
from permway.demo.track_model import (
    LEAD_BAYS,
    RAIL_SEAT_M,
    TEXEL_M,
    ComponentSpec,
    SimulatedBay,
    TrackSpec,
    build_track,
)
from permway.demo.track_shoulders import ShoulderSpec
from permway.demo.track_weeds import WeedSpec

__all__ = ["ComponentSpec", "RecordingSpec", "ShoulderSpec", "TrackSpec", "WeedSpec", "simulate_track"]

CLASSES = ("sufficient", "insufficient")
_LEAD_IN_M = 0.1  # before the first bay's centre, and after the last's
_ROLL_BACK_SPEEDS = [0.5, 0, 0, 0, -0.4, -0.8, -0.8, -0.4, 0, 0.5]  # per frame, as multiples of step_m
_MIN_LABEL_DEPTH_M = 0.5  # excludes bays behind the camera
_MAX_LABEL_DISTANCE_M = 3.5  # along the track; the camera renders no further
_MIN_LABEL_VISIBLE_FRACTION = 0.3


def simulate_track(directory: Path, track_spec: TrackSpec, recording_spec: RecordingSpec) -> Path:
    """Write `color`, `depth`, YOLO oriented-box `labels`, the intrinsics and `truth.csv` into `directory`."""
    rng = np.random.default_rng([track_spec.seed, recording_spec.seed])
    model = build_track(track_spec, recording_spec.hard_sun)
    blur_texels = 1 + 2 * round(recording_spec.blur_m / TEXEL_M / 2)
    model = replace(model, colour_bgr=cv2.blur(model.colour_bgr, (1, blur_texels)))
    camera = DepthCamera(recording_spec, rng)
    direction = -1 if recording_spec.backwards else 1
    bays = model.bays[LEAD_BAYS:-LEAD_BAYS][::direction]
    start_m, end_m = (float(bay.corners_m[:, 1].mean()) for bay in (bays[0], bays[-1]))
    start_m -= direction * _LEAD_IN_M
    for name in ["depth", "labels", *["color"] * recording_spec.colour]:
        (directory / name).mkdir(parents=True, exist_ok=True)
    distances_m = _sample_distances_m(abs(end_m - start_m) + _LEAD_IN_M, recording_spec, rng)
    speeds = direction * np.gradient([*distances_m, distances_m[-1] + recording_spec.step_m])
    bay_centres_m = np.array([bay.corners_m[:, 1].mean() for bay in model.bays])
    for number, travelled_m in enumerate(distances_m):
        if number in recording_spec.lost_frames:
            continue
        sway_m = 0.04 * np.sin(0.7 * travelled_m + recording_spec.seed)
        pose = camera.sample_pose(start_m + direction * travelled_m, sway_m)
        colour_bgr, depth_mm = camera.render_frame(model, pose, float(speeds[number]))
        # On Windows, cv2.imwrite silently fails on a path with non-ASCII characters.
        _, png = cv2.imencode(".png", depth_mm)
        (directory / f"depth/{number:06}.png").write_bytes(png.tobytes())
        if recording_spec.colour:
            _, jpeg = cv2.imencode(".jpg", colour_bgr, [cv2.IMWRITE_JPEG_QUALITY, 88])
            (directory / f"color/{number:06}.jpg").write_bytes(jpeg.tobytes())
        near_bays = compress(model.bays, np.abs(bay_centres_m - pose[1, 3]) < _MAX_LABEL_DISTANCE_M)
        (directory / f"labels/{number:06}.txt").write_text(
            "".join(_format_label(camera, bay, pose) for bay in near_bays)
        )

    (directory / "classes.txt").write_text("\n".join(CLASSES) + "\n")
    intrinsics = {
        "width": camera.size[0],
        "height": camera.size[1],
        "intrinsic_matrix": camera.matrix.T.ravel().tolist(),
    }
    (directory / "camera_intrinsic.json").write_text(json.dumps(intrinsics))
    write_ground_truth(directory / "truth.csv", bays, start_m, direction)
    return directory


def write_ground_truth(path: Path, bays: list[SimulatedBay], start_m: float, direction: int) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        shoulder_columns = ["left_shoulder_mm", "right_shoulder_mm"] if bays[0].shoulder_widths_m else []
        writer.writerow(["position_m", "verdict", "kind", "drop_mm", "missing_litres", *shoulder_columns])
        for bay in bays:
            position_m = direction * (bay.corners_m[:, 1].mean() - start_m)
            crib = [bay.verdict, bay.condition, f"{bay.drop_mm:.1f}", f"{bay.missing_litres:.1f}"]
            widths_mm = [width_m and round(1000 * width_m) for width_m in bay.shoulder_widths_m[::direction]]
            writer.writerow([f"{position_m:.3f}", *crib, *widths_mm])


def _sample_distances_m(length_m: float, spec: RecordingSpec, rng: np.random.Generator) -> list[float]:
    distances_m = [0.0] * (1 + spec.stationary_frame_count)
    pending_stop_speeds = [0] * spec.stationary_frame_count + _ROLL_BACK_SPEEDS * spec.rolls_back
    while distances_m[-1] < length_m:
        is_stopping = pending_stop_speeds and max(distances_m) > length_m / 2
        relative_speed = pending_stop_speeds.pop(0) if is_stopping else rng.uniform(0.88, 1.08)
        distances_m.append(distances_m[-1] + relative_speed * spec.step_m)
    return distances_m


def _format_label(camera: DepthCamera, bay: SimulatedBay, pose: np.ndarray) -> str:
    """Return the bay's outline, clipped to the image, as a line of a label file; empty if too little is visible."""
    projected = np.c_[bay.corners_m, [RAIL_SEAT_M] * 4, [1] * 4] @ (camera.matrix @ np.linalg.inv(pose)[:3]).T
    corners = (projected[:, :2] / projected[:, 2:] / camera.size).astype(np.float32)
    visible_corners = np.clip(corners, 0, 1)
    if (
        bay.verdict not in CLASSES
        or projected[:, 2].min() < _MIN_LABEL_DEPTH_M
        or cv2.contourArea(visible_corners) < _MIN_LABEL_VISIBLE_FRACTION * cv2.contourArea(corners)
    ):
        return ""
    return f"{CLASSES.index(bay.verdict)} {' '.join(f'{value:.4f}' for value in visible_corners.ravel())}\n"
