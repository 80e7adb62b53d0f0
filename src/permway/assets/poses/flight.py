"""A flight's photos, with their poses and intrinsics."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from permway.arrays import FloatArray
from permway.assets.poses.pose import NEAR_NADIR_PITCH_DEG, Attitude, Pose, Position
from permway.geo.camera import CameraIntrinsics, compute_yaw_pitch_roll
from permway.survey.asset_records import Photo
from permway.survey.records import Fact, Notice

QUARTER_TURNS = {3: 2, 6: 1, 8: 3}  # Clockwise, from the stored image to the upright one, by EXIF orientation.


@dataclass(frozen=True)
class SourcePhoto:
    """One input photo. Its size and intrinsics are the upright image's; its pose is the sensor's."""

    name: str  # The path relative to the directory of photos.
    path: Path
    width: int
    height: int
    intrinsics: CameraIntrinsics | None
    pose: Pose
    capture_time: datetime | None = None  # On the camera's clock.
    exif_orientation: int = 1
    airframe_yaw: float | None = None
    missing_hemispheres: str = ""  # Those of "NS" and "EW" that the GPS tags omit.
    is_thermal: bool = False  # Or one band of a multispectral camera.
    is_edited: bool = False  # Cropped, stretched or mirrored.
    digest: str = ""
    is_oriented: bool = False  # The pose and the intrinsics were adjusted to tie points.

    @property
    def upright_rotation(self) -> FloatArray | None:
        """Camera to world (3, 3) for the upright image, to which boxes refer."""
        attitude = self.pose.attitude
        return attitude.rotation @ self._get_sensor_rotation(attitude) if attitude else None

    def replace_upright_rotation(self, rotation: FloatArray) -> SourcePhoto:
        sensor_rotation = self._get_sensor_rotation(Attitude.from_rotation(rotation))
        return self.replace_pose(attitude=Attitude.from_rotation(rotation @ sensor_rotation.T))

    def replace_pose(self, **changes: Any) -> SourcePhoto:
        return replace(self, pose=replace(self.pose, **changes))

    def replace_focal_length(self, focal_px: float) -> SourcePhoto:
        intrinsics = self.intrinsics or CameraIntrinsics(self.width, self.height, focal_px)
        return replace(self, intrinsics=replace(intrinsics, focal_px=focal_px))

    def replace_intrinsics(self, parameters: Sequence[float]) -> SourcePhoto:
        focal_px, x_px, y_px, k1, k2, p1, p2, k3 = parameters
        intrinsics = CameraIntrinsics(self.width, self.height, focal_px, (x_px, y_px), (k1, k2, p1, p2, k3))
        return replace(self, intrinsics=intrinsics)

    def to_record(self, photo_id: int) -> Photo:
        pose, intrinsics, rotation = self.pose, self.intrinsics, self.upright_rotation
        yaw, pitch, roll = (None, None, None) if rotation is None else compute_yaw_pitch_roll(rotation)
        x_px, y_px = intrinsics.principal_offset_px if intrinsics else (0, 0)
        return Photo(
            id=photo_id,
            name=self.name,
            width_px=self.width,
            height_px=self.height,
            latitude=pose.position.latitude if pose.position else None,
            longitude=pose.position.longitude if pose.position else None,
            altitude_m=pose.altitude_m,
            above_takeoff_m=pose.above_takeoff_m,
            yaw_deg=yaw if pose.attitude and pose.attitude.has_yaw else None,
            pitch_deg=pitch,
            roll_deg=roll,
            focal_px=intrinsics.focal_px if intrinsics else None,
            principal_point_px=(self.width / 2 + x_px, self.height / 2 + y_px) if x_px or y_px else (),
            distortion=intrinsics.distortion if intrinsics and any(intrinsics.distortion) else (),
            position_accuracy_m=pose.accuracy_m,
            time_s=self.capture_time.replace(tzinfo=UTC).timestamp() if self.capture_time else None,
            is_oriented=self.is_oriented,
            digest=self.digest,
            angle_accuracy_deg=pose.angle_accuracy_deg,
        )

    def _get_sensor_rotation(self, attitude: Attitude) -> FloatArray:
        """From the upright image's axes to the sensor's, (3, 3)."""
        turns = QUARTER_TURNS.get(self.exif_orientation, 0)
        # Sensors are landscape, and an oblique gimbal keeps the sky on top: then the angles are the upright image's.
        is_oblique = attitude.pitch > NEAR_NADIR_PITCH_DEG and abs(math.remainder(attitude.roll, 360)) < 90
        if (turns % 2 and self.width > self.height) or (turns == 2 and is_oblique):
            turns = 0
        return np.linalg.matrix_power([[0, 1, 0], [-1, 0, 0], [0, 0, 1]], turns)


@dataclass(frozen=True)
class Flight:
    """The photos, and the diagnostics from reading them. A photo's id is its index plus 1."""

    photos: list[SourcePhoto]
    files: list[Path]  # Every photo whose header was read. One that becomes readable changes the resume key.
    notices: list[Notice] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    projected_crs: str | None = None  # Of the coordinates file.
    swapped_positions: dict[Position, Position] = field(default_factory=dict)  # Where the axis order is unconfirmed.

    def replace_photos(self, photos: list[SourcePhoto], notices: Iterable[Notice] = ()) -> Flight:
        """Return the flight with these `photos`, and with `notices` appended."""
        return replace(self, photos=photos, notices=[*self.notices, *notices])

    def to_records(self) -> list[Photo]:
        return [photo.to_record(photo_id) for photo_id, photo in enumerate(self.photos, start=1)]


def get_positions(photos: Iterable[SourcePhoto]) -> list[Position]:
    return [photo.pose.position for photo in photos if photo.pose.position]


def find_runs(flags: Iterable[object]) -> Iterator[slice]:
    """Yield a slice for each run of consecutive true `flags`."""
    for is_flagged, group in groupby(enumerate(flags), key=lambda item: bool(item[1])):
        indices = [index for index, _ in group]
        if is_flagged:
            yield slice(indices[0], indices[-1] + 1)


def format_photo_range(photos: Sequence[SourcePhoto]) -> str:
    """Return the subject of a notice about consecutive `photos`."""
    return photos[0].name if len(photos) == 1 else f"{photos[0].name} to {photos[-1].name}"
