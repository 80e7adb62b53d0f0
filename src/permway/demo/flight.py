"""A simulated drone flight: its true poses, the poses that it recorded, and a simulated detector's boxes."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from permway.arrays import FloatArray
from permway.demo.flight_scene import (
    CLASSES,
    ORIGIN_ALTITUDE_M,
    Alignment,
    SceneAsset,
    generate_alignment,
    generate_assets,
)
from permway.detection.boxes import Boxes, compute_areas
from permway.geo.camera import CameraIntrinsics, build_rotation
from permway.geo.crs import LocalGrid, compute_grid_north_deg
from permway.survey.asset_records import Photo, Sighting

PoseSource = Literal["adjusted", "rtk", "gnss", "positions"]

# All of these were chosen by inspection; none was measured on a real drone or detector.
SENSOR_WIDTH_MM = 43.9
PHOTO_INTERVAL_S = 2.0
MAX_RANGE_M = 160.0  # nothing further from the camera is drawn or labelled
PATH_SIGMA_M = 0.35  # about the planned position
ATTITUDE_SIGMAS_DEG = (1.0, 0.3, 0.2)  # about the planned yaw, pitch and roll
DRIFT_SCALE_RANGE = (20, 60)  # photos per radian of the GNSS drift
GNSS_BIAS_FACTOR = 0.7  # the constant error's sigma, as a multiple of drift_m
GNSS_JUMP_FACTORS = (0.6, 0.8, 2.0)  # east, north and up, as multiples of gnss_jump_m
MIN_VISIBLE_FRACTION = 0.35  # of a box's area, for it to be labelled
WEIGHTS_MISS_FACTOR = 3  # times miss_rate, since they are small
TRUE_SCORE_RANGE, FALSE_SCORE_RANGE = (0.45, 0.95), (0.3, 0.6)
SECOND_BOX_SCORE_FACTOR = 0.7
FALSE_POSITIVES_PER_PHOTO = 0.12
FALSE_CORNER_RANGE = (0, 0.9)  # the top left, as a fraction of the photo
FALSE_SIZE_RANGE = ((0.01, 0.03), (0.04, 0.1))  # minimum and maximum (width, height), in photo widths


@dataclass(frozen=True)
class PoseErrors:
    position_sigma_m: float
    drift_m: float  # amplitude
    yaw_bias_deg: float  # the compass's error, with a random sign
    pitch_bias_sigma_deg: float  # the gimbal's error, sampled once per flight
    yaw_sigma_deg: float
    tilt_sigma_deg: float  # of pitch and of roll


POSE_ERRORS: dict[PoseSource, PoseErrors] = {
    "adjusted": PoseErrors(0.02, 0, 0, 0, 0.02, 0.02),
    "rtk": PoseErrors(0.03, 0, 1.5, 0.5, 0.3, 0.15),
    "gnss": PoseErrors(0.15, 1.0, 4, 0.7, 0.6, 0.25),
    "positions": PoseErrors(0.15, 1.0, 0, 0, 0, 0),
}


@dataclass(frozen=True)
class FlightPlan:
    length_m: float = 400.0
    poses: PoseSource = "rtk"
    width_px: int = 1024  # photos are 4:3
    focal_mm: float = 35.0
    height_m: float = 25.0
    step_m: float = 10.0
    pitch_deg: float = -40.0
    left_offset_m: float = 10.0  # from the centreline
    yaw_offset_deg: float = 20.0  # clockwise from the direction of travel
    out_and_back: bool = False
    gradient: float = 0.005  # the maximum
    size_sigma: float = 0.03  # of the logarithm of an asset's scale
    miss_rate: float = 0.12
    box_error: float = 0.025  # the sigma of each edge, as a fraction of the box's size
    wrong_class_probability: float = 0.0  # that a box gets a random other class
    second_box_probability: float = 0.0  # that the upper half of an object gets a box of its own
    hover_count: int = 0  # extra photos from one position, midway
    sway_deg: float = 0.0  # the attitude sigma of an airframe with no gimbal; its tags have half of it as error
    gnss_jump_m: float = 0.0  # horizontal, between two batteries, midway
    focal_error: float = 0.0  # of the stated focal length, as a fraction
    latitude: float = 52.0
    longitude: float = 19.0
    captured: datetime = datetime(2025, 6, 3, 10)  # the time of the first photo

    @property
    def grid(self) -> LocalGrid:
        return LocalGrid(self.latitude, self.longitude)

    @property
    def intrinsics(self) -> CameraIntrinsics:
        return CameraIntrinsics(self.width_px, self.width_px * 3 // 4, self.width_px * self.focal_mm / SENSOR_WIDTH_MM)


@dataclass(frozen=True)
class TrueAsset:
    class_name: str
    latitude: float
    longitude: float
    along_m: float
    offset_m: float
    height_m: float
    sighting_count: int


@dataclass(frozen=True, eq=False)
class Flight:
    plan: FlightPlan
    seed: int
    line: Alignment
    assets: list[SceneAsset]
    along_m: FloatArray  # (photos,): true, like the next two
    centres_m: FloatArray  # (photos, 3): east, north, up in `grid`
    rotations: FloatArray  # (photos, 3, 3): camera to world
    photos: list[Photo]  # with the recorded poses
    labels: list[Boxes]  # exact
    detections: list[Boxes]  # with false negatives, false positives and edge noise
    ground_truth: list[TrueAsset]

    @property
    def grid(self) -> LocalGrid:
        return self.plan.grid

    @property
    def intrinsics(self) -> CameraIntrinsics:
        return self.plan.intrinsics

    @property
    def sightings(self) -> list[Sighting]:
        sightings: list[Sighting] = []
        for photo, boxes in zip(self.photos, self.detections, strict=True):
            for label, score, box in zip(boxes.labels, boxes.scores, boxes.xyxy.tolist(), strict=True):
                sightings.append(Sighting(len(sightings) + 1, photo.id, str(label), float(score), *box))
        return sightings


class _Trajectory(NamedTuple):
    along_m: FloatArray  # (photos,)
    centres_m: FloatArray  # (photos, 3)
    angles_deg: FloatArray  # (photos, 3): yaw from grid north, pitch, roll


def simulate_flight(plan: FlightPlan, seed: int, assets: list[SceneAsset] | None = None) -> Flight:
    """To simulate the same line after changes, give the same `seed` and the changed `assets`."""
    rng = np.random.default_rng(seed)
    line = generate_alignment(plan.length_m, plan.gradient, rng)
    if assets is None:
        assets = generate_assets(plan.length_m, plan.size_sigma, rng)
    intrinsics = plan.intrinsics
    trajectory = _generate_trajectory(plan, line, rng)
    along_m, centres_m, angles_deg = trajectory
    rotations = build_rotation(*angles_deg.T)
    corners_m = [line.compute_corners_m(asset).reshape(-1, 3) for asset in assets]
    bases_m = line.to_world([asset.along_m for asset in assets], [asset.offset_m for asset in assets])
    class_names = np.array([asset.class_name for asset in assets])
    miss_rates = plan.miss_rate * np.where(class_names == "weights", WEIGHTS_MISS_FACTOR, 1)

    labels, detections = [], []
    sighting_counts = np.zeros(len(assets), int)
    indices_in_range = KDTree(bases_m).query_ball_point(centres_m, MAX_RANGE_M)
    for centre_m, rotation, indices in zip(centres_m, rotations, indices_in_range, strict=True):
        corners_px = [intrinsics.project((corners_m[index] - centre_m) @ rotation) for index in indices]
        xyxy = [(*points_px.min(axis=0), *points_px.max(axis=0)) for points_px in corners_px]
        full_boxes = Boxes.from_arrays(xyxy, class_names[indices])
        boxes = full_boxes.clip(intrinsics.width, intrinsics.height)
        is_visible = compute_areas(boxes.xyxy) >= MIN_VISIBLE_FRACTION * compute_areas(full_boxes.xyxy)
        is_detected = is_visible & (rng.random(len(indices)) >= miss_rates[indices])
        sighting_counts[indices] += is_detected
        labels.append(boxes[is_visible])
        detections.append(_simulate_detections(boxes[is_detected], plan, rng))

    latitudes, longitudes = plan.grid.to_degrees(*bases_m.T[:2])
    ground_truth = [
        TrueAsset(
            asset.class_name,
            latitudes[index],
            longitudes[index],
            asset.along_m,
            asset.offset_m,
            height_m=float(np.ptp(corners_m[index][:, 2])),
            sighting_count=int(sighting_counts[index]),
        )
        for index, asset in enumerate(assets)
    ]
    photos = _simulate_recorded_poses(plan, trajectory, rng)
    return Flight(plan, seed, line, assets, along_m, centres_m, rotations, photos, labels, detections, ground_truth)


def _generate_trajectory(plan: FlightPlan, line: Alignment, rng: np.random.Generator) -> _Trajectory:
    along_m = np.arange(0, plan.length_m, plan.step_m)
    hover_along_m = np.full(plan.hover_count, along_m[len(along_m) // 2])
    along_m = np.sort(np.r_[along_m, hover_along_m])
    directions = np.ones_like(along_m)
    if plan.out_and_back:
        along_m = np.r_[along_m, along_m[::-1] + plan.step_m / 2]
        directions = np.r_[directions, -directions]
    centres_m = line.to_world(along_m, -directions * plan.left_offset_m, plan.height_m)
    centres_m += rng.normal(0, PATH_SIGMA_M, centres_m.shape)
    headings_deg = np.degrees(line.interpolate_bearing_rad(along_m)) + np.where(directions < 0, 180, 0)
    angles_deg = np.column_stack(np.broadcast_arrays(headings_deg + plan.yaw_offset_deg, plan.pitch_deg, 0))
    angles_deg += rng.normal(0, np.hypot(ATTITUDE_SIGMAS_DEG, plan.sway_deg), angles_deg.shape)
    return _Trajectory(along_m, centres_m, angles_deg)


def _simulate_recorded_poses(plan: FlightPlan, trajectory: _Trajectory, rng: np.random.Generator) -> list[Photo]:
    errors, intrinsics = POSE_ERRORS[plan.poses], plan.intrinsics
    photo_count = len(trajectory.along_m)
    drift_phases = np.arange(photo_count)[:, None] / rng.uniform(*DRIFT_SCALE_RANGE, 3) + rng.uniform(0, 2 * np.pi, 3)
    positions_m = trajectory.centres_m + rng.normal(0, errors.position_sigma_m, (photo_count, 3))
    positions_m += errors.drift_m * (rng.normal(0, GNSS_BIAS_FACTOR, 3) + np.sin(drift_phases))
    positions_m[photo_count // 2 :] += plan.gnss_jump_m * np.array(GNSS_JUMP_FACTORS)
    latitudes, longitudes = plan.grid.to_degrees(*positions_m.T[:2])

    sigmas_deg = np.hypot((errors.yaw_sigma_deg, errors.tilt_sigma_deg, errors.tilt_sigma_deg), plan.sway_deg / 2)
    angles_deg = trajectory.angles_deg + rng.normal(0, sigmas_deg, (photo_count, 3))
    grid_north_deg = compute_grid_north_deg(plan.grid.crs, latitudes, longitudes)
    angles_deg[:, 0] += rng.choice([-1, 1]) * errors.yaw_bias_deg + grid_north_deg
    angles_deg[:, 1] += rng.normal(0, errors.pitch_bias_sigma_deg)
    has_angles = plan.poses != "positions"
    return [
        Photo(
            id=index + 1,
            name=f"DJI_{index + 1:04}.JPG",
            width_px=intrinsics.width,
            height_px=intrinsics.height,
            latitude=float(latitudes[index]),
            longitude=float(longitudes[index]),
            altitude_m=float(positions_m[index, 2]),
            above_takeoff_m=float(positions_m[index, 2] - ORIGIN_ALTITUDE_M) if has_angles else None,
            yaw_deg=(yaw_deg + 180) % 360 - 180 if has_angles else None,
            pitch_deg=pitch_deg if has_angles else None,
            roll_deg=roll_deg if has_angles else None,
            focal_px=intrinsics.focal_px * (1 + plan.focal_error),
            position_accuracy_m=None if errors.drift_m else errors.position_sigma_m,
            time_s=PHOTO_INTERVAL_S * index,
        )
        for index, (yaw_deg, pitch_deg, roll_deg) in enumerate(angles_deg.tolist())
    ]


def _simulate_detections(boxes: Boxes, plan: FlightPlan, rng: np.random.Generator) -> Boxes:
    """Add edge noise, scores and false positives to the exact `boxes` of one photo."""
    width, height = plan.intrinsics.width, plan.intrinsics.height
    noisy_xyxy = boxes.xyxy + rng.normal(0, plan.box_error, boxes.xyxy.shape) * np.tile(boxes.sizes, 2)
    false_count = rng.poisson(FALSE_POSITIVES_PER_PHOTO)
    corners_px = rng.uniform(*FALSE_CORNER_RANGE, (false_count, 2)) * (width, height)
    sizes_px = rng.uniform(*FALSE_SIZE_RANGE, (false_count, 2)) * width
    true_positives = Boxes.from_arrays(noisy_xyxy, boxes.labels, rng.uniform(*TRUE_SCORE_RANGE, len(boxes)))
    if plan.wrong_class_probability or plan.second_box_probability:
        true_positives = _add_detector_faults(true_positives, plan, rng)
    false_labels = rng.choice(CLASSES, false_count)
    false_scores = rng.uniform(*FALSE_SCORE_RANGE, false_count)
    false_positives = Boxes.from_arrays(np.c_[corners_px, corners_px + sizes_px], false_labels, false_scores)
    return Boxes.concatenate([true_positives, false_positives]).clip(width, height)


def _add_detector_faults(boxes: Boxes, plan: FlightPlan, rng: np.random.Generator) -> Boxes:
    labels = boxes.labels.tolist()
    for index, label in enumerate(labels):
        if rng.random() < plan.wrong_class_probability:
            labels[index] = rng.choice([name for name in CLASSES if name != label])
    duplicates = boxes[rng.random(len(boxes)) < plan.second_box_probability]
    upper_xyxy = np.c_[duplicates.xyxy[:, :3], duplicates.centres[:, 1]]
    second_boxes = Boxes.from_arrays(upper_xyxy, duplicates.labels, SECOND_BOX_SCORE_FACTOR * duplicates.scores)
    return Boxes.concatenate([Boxes.from_arrays(boxes.xyxy, labels, boxes.scores), second_boxes])
