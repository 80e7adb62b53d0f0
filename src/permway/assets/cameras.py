"""Photo records as arrays in a local metric grid, with axes east, north, up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from permway.arrays import (
    ArrayTable,
    BoolArray,
    FloatArray,
    IndexArray,
    get_column,
    interpolate_gaps,
    normalize_vectors,
    split_by_label,
)
from permway.geo.camera import CameraIntrinsics, build_rotation
from permway.geo.crs import LocalGrid, compute_grid_north_deg
from permway.survey.asset_records import Photo

GNSS_SIGMA_M = 2.0  # Per horizontal axis, of a receiver with no corrections.
DEFAULT_INTERVAL_S = 2.0  # A typical survey camera's trigger interval, for photos with no timestamp.


@dataclass(frozen=True, eq=False)
class Cameras(ArrayTable):
    """One row per photo, in flight order. An unknown angle is 0 in `rotations`."""

    centers_m: FloatArray  # (n, 3)
    rotations: FloatArray  # (n, 3, 3), camera to world
    intrinsics: NDArray[np.object_]  # (n,) of CameraIntrinsics
    position_sigma_m: FloatArray  # (n,), per horizontal axis
    time_s: FloatArray  # (n,)
    has_altitude: BoolArray  # (n,)
    has_yaw: BoolArray  # (n,)
    has_tilt: BoolArray  # (n,): pitch and roll

    @classmethod
    def from_photos(cls, photos: Sequence[Photo], grid: LocalGrid) -> Self:
        """Every photo must have a position and intrinsics."""
        latitudes, longitudes = get_column(photos, "latitude"), get_column(photos, "longitude")
        altitudes_m = get_column(photos, "altitude_m")
        if np.isnan(altitudes_m).all():
            altitudes_m = get_column(photos, "above_takeoff_m")
        yaw_deg = get_column(photos, "yaw_deg") - compute_grid_north_deg(grid.crs, latitudes, longitudes)
        pitch_deg, time_s = get_column(photos, "pitch_deg"), get_column(photos, "time_s")
        return cls(
            centers_m=np.column_stack([*grid.to_metres(latitudes, longitudes), interpolate_gaps(altitudes_m)]),
            rotations=build_rotation(*np.nan_to_num([yaw_deg, pitch_deg, get_column(photos, "roll_deg")])),
            intrinsics=np.array([photo.intrinsics for photo in photos], object),
            position_sigma_m=np.nan_to_num(get_column(photos, "position_accuracy_m"), nan=GNSS_SIGMA_M),
            time_s=DEFAULT_INTERVAL_S * get_column(photos, "id") if np.isnan(time_s).any() else time_s,
            has_altitude=np.isfinite(altitudes_m),
            has_yaw=np.isfinite(yaw_deg),
            has_tilt=np.isfinite(pitch_deg),
        )

    def to_camera(self, camera_index: IndexArray, points_m: FloatArray) -> FloatArray:
        """World points (m, 3), each in the axes of its camera."""
        return np.einsum("ni,nij->nj", points_m - self.centers_m[camera_index], self.rotations[camera_index])

    def to_world(self, camera_index: IndexArray, vectors: FloatArray) -> FloatArray:
        """Directions (m, 3) in the axes of their cameras, rotated into the world's."""
        return np.einsum("nij,nj->ni", self.rotations[camera_index], vectors)

    def unproject_pixels(self, camera_index: IndexArray, pixels: FloatArray) -> FloatArray:
        """Undistorted rays (m, ..., 3) at depth 1, in camera axes, through pixels (m, ..., 2)."""
        rays = np.empty((*pixels.shape[:-1], 3))
        for intrinsics, rows in self._group_by_intrinsics(camera_index):
            rays[rows] = intrinsics.unproject(pixels[rows])
        return rays

    def project_points(self, camera_index: IndexArray, camera_points: FloatArray) -> FloatArray:
        """Pixels (m, ..., 2) of points (m, ..., 3) in camera axes; NaN behind the camera."""
        pixels = np.empty((*camera_points.shape[:-1], 2))
        for intrinsics, rows in self._group_by_intrinsics(camera_index):
            pixels[rows] = intrinsics.project(camera_points[rows])
        return pixels

    def _group_by_intrinsics(self, camera_index: IndexArray) -> Iterator[tuple[CameraIntrinsics, IndexArray]]:
        numbers = {intrinsics: number for number, intrinsics in enumerate(dict.fromkeys(self.intrinsics))}
        group = np.array([numbers[intrinsics] for intrinsics in self.intrinsics], np.intp)[camera_index]
        return zip(numbers, split_by_label(group, len(numbers)), strict=True)


def compute_parallax_rad(rays: FloatArray, point_index: IndexArray) -> FloatArray:
    """For each point, twice the RMS angle between its world `rays` (m, 3) and their mean."""
    sums = np.column_stack([np.bincount(point_index, axis) for axis in normalize_vectors(rays).T])
    mean_length = np.linalg.norm(sums, axis=1) / np.bincount(point_index).clip(1)
    return 2 * np.arccos(mean_length.clip(max=1)) * (mean_length > 0)


def get_map_positions_m(photos: Sequence[Photo]) -> FloatArray:
    """East and north (n, 2) of the photos' mean position."""
    degrees = get_column(photos, "latitude"), get_column(photos, "longitude")
    return np.column_stack(LocalGrid.from_positions(*degrees).to_metres(*degrees))
