"""The camera model: intrinsics and orientation.

The world's axes are east, north, up. The camera's are x right, y down, z forward. Pixels count from the top-left
corner of the upright photo, so its centre is (width / 2, height / 2). Angles are a DJI gimbal's: yaw clockwise from
true north, then pitch (0 is level, -90 straight down), then roll (clockwise, looking forward).
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from permway.arrays import FloatArray

UNDISTORT_ITERATIONS = 20
DISTORTION_DOMAIN_FACTOR = 1.2  # times the image's extent: the polynomial is evaluated no further out
GIMBAL_LOCK_TOLERANCE = 1e-7  # the sine of the angle from vertical below which yaw and roll are inseparable


@dataclass(frozen=True)
class CameraIntrinsics:
    """A pinhole with Brown's distortion, in OpenCV's order: k1, k2, p1, p2, k3."""

    width: int
    height: int
    focal_px: float
    principal_offset_px: tuple[float, float] = (0.0, 0.0)
    distortion: tuple[float, float, float, float, float] = (0.0, 0.0, 0.0, 0.0, 0.0)

    def resize(self, width: int, height: int) -> CameraIntrinsics:
        """Return the intrinsics of the photo scaled to `width` × `height`."""
        scale = width / self.width
        x, y = self.principal_offset_px
        return replace(
            self, width=width, height=height, focal_px=self.focal_px * scale, principal_offset_px=(x * scale, y * scale)
        )

    def unproject(self, pixels: ArrayLike) -> FloatArray:
        """Return the rays (..., 3) through `pixels` (..., 2), in the camera's axes with z = 1."""
        distorted = (np.asarray(pixels, float) - self._principal_point_px) / self.focal_px
        undistorted = distorted
        for _ in range(UNDISTORT_ITERATIONS if any(self.distortion) else 0):
            radial, tangential = self._compute_distortion(undistorted)
            undistorted = (distorted - tangential) / radial
        return np.concatenate([undistorted, np.ones_like(undistorted[..., :1])], axis=-1)

    def project(self, points: ArrayLike) -> FloatArray:
        """Return the pixels (..., 2) of `points` (..., 3) in the camera's axes; NaN behind the camera."""
        points = np.asarray(points, float)
        undistorted = points[..., :2] / np.where(points[..., 2:] > 0, points[..., 2:], np.nan)
        if any(self.distortion):
            # Far outside the field of view, the polynomial would map points back into the image.
            limit = DISTORTION_DOMAIN_FACTOR * np.abs(self.unproject([(0, 0), (self.width, self.height)])[:, :2]).max(
                axis=0
            )
            radial, tangential = self._compute_distortion(np.clip(undistorted, -limit, limit))
            undistorted = undistorted * radial + tangential
        return undistorted * self.focal_px + self._principal_point_px

    @property
    def _principal_point_px(self) -> FloatArray:
        return np.array([self.width, self.height]) / 2 + self.principal_offset_px

    def _compute_distortion(self, undistorted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the radial factor (..., 1) and tangential offset (..., 2) of normalized coordinates (..., 2)."""
        k1, k2, p1, p2, k3 = self.distortion
        x, y = undistorted[..., :1], undistorted[..., 1:]
        r2 = x * x + y * y
        tangential = [2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y]
        return 1 + r2 * (k1 + r2 * (k2 + r2 * k3)), np.concatenate(tangential, axis=-1)


def build_rotation(yaw: ArrayLike, pitch: ArrayLike, roll: ArrayLike) -> FloatArray:
    """Return camera-to-world rotations (..., 3, 3) for angles in degrees. Columns are right, down and forward."""
    y, p, r = np.radians(np.broadcast_arrays(yaw, pitch, roll), dtype=float)
    forward = np.stack([np.sin(y) * np.cos(p), np.cos(y) * np.cos(p), np.sin(p)], axis=-1)
    unrolled_right = np.stack([np.cos(y), -np.sin(y), np.zeros_like(y)], axis=-1)
    right = np.cos(r)[..., None] * unrolled_right + np.sin(r)[..., None] * np.cross(forward, unrolled_right)
    return np.stack([right, np.cross(forward, right), forward], axis=-1)


def compute_yaw_pitch_roll(rotation: ArrayLike) -> tuple[float, float, float]:
    """Return the angles, in degrees, of a camera-to-world rotation (3, 3). At nadir, roll is 0."""
    right, down, forward = np.asarray(rotation, float).T
    horizontal_norm = np.hypot(forward[0], forward[1])
    if horizontal_norm < GIMBAL_LOCK_TOLERANCE:
        yaw, roll = np.arctan2(-right[1], right[0]), 0.0
    else:
        yaw, roll = np.arctan2(forward[0], forward[1]), np.arctan2(-right[2], -down[2])
    return (
        float(np.degrees(yaw) % 360),
        float(np.degrees(np.arctan2(forward[2], horizontal_norm))),
        float(np.degrees(roll)),
    )


def convert_pix4d_angles(yaw: float, pitch: float, roll: float) -> FloatArray:
    """Return the camera-to-world rotation (3, 3) for airframe angles in degrees, where pitch 0 is nadir."""
    right, down, forward = build_rotation(yaw, pitch, roll).T
    return np.column_stack([right, -forward, down])


def convert_omega_phi_kappa(omega: float, phi: float, kappa: float) -> FloatArray:
    """Return the camera-to-world rotation (3, 3) for angles in degrees, relative to grid north, not true north."""
    (so, sp, sk), (co, cp, ck) = np.sin(np.radians([omega, phi, kappa])), np.cos(np.radians([omega, phi, kappa]))
    rotation_x = np.array([[1, 0, 0], [0, co, -so], [0, so, co]])
    rotation_y = np.array([[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]])
    rotation_z = np.array([[ck, -sk, 0], [sk, ck, 0], [0, 0, 1]])
    return rotation_x @ rotation_y @ rotation_z @ np.diag([1.0, -1.0, -1.0])
