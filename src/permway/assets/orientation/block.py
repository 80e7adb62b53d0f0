"""The unknowns of a bundle adjustment: a photogrammetric block, and the layout of its parameter vector."""

from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from permway.arrays import FloatArray, IndexArray
from permway.assets.cameras import Cameras
from permway.geo.camera import CameraIntrinsics

MAX_ROTATION_STEP_RAD = 0.2  # Beyond these two, the linearisation no longer holds.
MAX_CALIBRATION_STEP = 0.1
SAME_LENS_LOG_FOCAL = 0.02  # Photos of one size whose focal lengths differ by less share a calibration.


class ParameterLayout:
    """The column of each parameter, in arrays shaped like the fields of Block."""

    def __init__(self, camera_count: int, lens_count: int, point_count: int) -> None:
        self.size = 0
        self.rotations = self._allocate_columns(camera_count, 3)  # Increments about the world's axes.
        self.centers = self._allocate_columns(camera_count, 3)
        self.gnss_drift = self._allocate_columns(camera_count, 3)
        self.calibration = self._allocate_columns(lens_count, 5)
        self.boresight = self._allocate_columns(3)
        self.datum_shift = self._allocate_columns(3)
        self.camera_size = self.size
        self.points = self._allocate_columns(point_count, 3)

    def _allocate_columns(self, *shape: int) -> IndexArray:
        self.size += prod(shape)
        return np.arange(self.size - prod(shape), self.size).reshape(shape)


@dataclass(frozen=True, eq=False)
class Block:
    recorded: Cameras  # As the tags and tables state them.
    cameras: Cameras  # As adjusted.
    lenses: list[CameraIntrinsics]  # As stated.
    lens_index: IndexArray  # (cameras,)
    calibration: FloatArray  # (lenses, 5): log focal scale; changes to k1, k2; principal point shift in focal lengths
    gnss_drift_m: FloatArray  # (cameras, 3)
    boresight_rad: FloatArray  # (3,): the constant error of the recorded yaw, pitch and roll
    datum_shift_m: FloatArray  # (3,): the control points' datum minus the recorded positions'
    points_m: FloatArray  # (points, 3)

    @classmethod
    def from_cameras(cls, recorded: Cameras, rotations: FloatArray, points_m: FloatArray) -> Self:
        keys = [(lens.width, lens.height, np.log(lens.focal_px) // SAME_LENS_LOG_FOCAL) for lens in recorded.intrinsics]
        _, first_use, lens_index = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        lenses = recorded.intrinsics[first_use]
        cameras = replace(recorded, rotations=rotations, intrinsics=lenses[lens_index])
        calibration, drift = np.zeros((len(lenses), 5)), np.zeros((len(recorded), 3))
        return cls(recorded, cameras, list(lenses), lens_index, calibration, drift, np.zeros(3), np.zeros(3), points_m)

    @property
    def layout(self) -> ParameterLayout:
        return ParameterLayout(len(self.cameras), len(self.lenses), len(self.points_m))

    def apply_update(self, update: FloatArray) -> Self:
        """Add `update` (layout.size,), shortened if it is too long."""
        layout = self.layout
        update = update / max(1, np.abs(update[layout.calibration]).max() / MAX_CALIBRATION_STEP)
        increments = Rotation.from_rotvec(update[layout.rotations].clip(-MAX_ROTATION_STEP_RAD, MAX_ROTATION_STEP_RAD))
        calibration = self.calibration + update[layout.calibration]
        cameras = replace(
            self.cameras,
            centers_m=self.cameras.centers_m + update[layout.centers],
            rotations=increments.as_matrix() @ self.cameras.rotations,
            intrinsics=np.array(list(map(_apply_calibration, self.lenses, calibration, strict=True)), object)[
                self.lens_index
            ],
        )
        return replace(
            self,
            cameras=cameras,
            calibration=calibration,
            gnss_drift_m=self.gnss_drift_m + update[layout.gnss_drift],
            boresight_rad=self.boresight_rad + update[layout.boresight],
            datum_shift_m=self.datum_shift_m + update[layout.datum_shift],
            points_m=self.points_m + update[layout.points],
        )


def _apply_calibration(lens: CameraIntrinsics, calibration: FloatArray) -> CameraIntrinsics:
    log_focal_scale, k1_change, k2_change, x_shift, y_shift = calibration.tolist()
    (x_px, y_px), (k1, k2, p1, p2, k3) = lens.principal_offset_px, lens.distortion
    return replace(
        lens,
        focal_px=lens.focal_px * float(np.exp(log_focal_scale)),
        principal_offset_px=(x_px + x_shift * lens.focal_px, y_px + y_shift * lens.focal_px),
        distortion=(k1 + k1_change, k2 + k2_change, p1, p2, k3),
    )
