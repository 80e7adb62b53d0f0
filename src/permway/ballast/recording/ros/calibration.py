"""Cameras and their poses from ROS messages. A pose is a (4, 4) rigid transform in metres."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from permway.ballast.recording.frames import Camera, Intrinsics
from permway.errors import InputError

Pose = NDArray[np.float64]

_MAX_TRANSLATION_M = 10  # far above any real baseline
_MAX_DISTORTION = 1000  # far above any real coefficient
_DISTORTION_LENGTHS = (4, 5, 8)  # OpenCV's models
_ROTATION_TOLERANCE = 0.01  # allows for rounding in the saved values


def parse_camera_info(message: Any) -> Camera:
    """`message` is a sensor_msgs/CameraInfo, whose matrices are named in capitals in ROS 1."""
    matrix, distortion = (message.K, message.D) if hasattr(message, "K") else (message.k, message.d)
    fx, _, cx, _, fy, cy, *_ = matrix.tolist()
    camera = Camera(Intrinsics(message.width, message.height, fx, fy, cx, cy))
    return replace(camera, distortion=tuple(distortion.tolist())) if len(distortion) else camera


def parse_transform(message: Any) -> Pose:
    """`message` is a geometry_msgs/Transform."""
    quaternion, translation = message.rotation, message.translation
    # Damaged values must not overflow.
    x, y, z, w = np.clip([quaternion.x, quaternion.y, quaternion.z, quaternion.w], -2, 2)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return _build_pose(np.eye(3) + 2 * w * cross + 2 * cross @ cross, [translation.x, translation.y, translation.z])


def parse_extrinsics(rotation: ArrayLike, translation_m: ArrayLike) -> Pose:
    """`rotation` is 9 numbers, column-major, as RealSense stores them."""
    return _build_pose(np.reshape(rotation, (3, 3), order="F"), translation_m)


def build_camera(path: Path, camera: Camera | None, pose: Pose | None = None) -> Camera:
    """Return `camera` at `pose`, which maps the rig's frame to the camera's. Raise InputError if it is implausible."""
    pose = np.eye(4) if pose is None else pose
    rotation, translation_m = pose[:3, :3], pose[:3, 3]
    if (
        camera
        and camera.intrinsics.is_plausible()
        and len(camera.distortion) in _DISTORTION_LENGTHS
        and np.abs(camera.distortion).max() < _MAX_DISTORTION
        and np.abs(pose).max() < _MAX_TRANSLATION_M
        and np.allclose(rotation @ rotation.T, np.eye(3), atol=_ROTATION_TOLERANCE)
    ):
        return replace(camera, rotation=tuple(rotation.ravel().tolist()), translation_m=tuple(translation_m.tolist()))
    raise InputError("the camera's calibration is missing or damaged. Copy the file again.", path=path)


def _build_pose(rotation: ArrayLike, translation_m: ArrayLike) -> Pose:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, translation_m
    return pose
