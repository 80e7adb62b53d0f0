"""Aligning a depth image to the colour camera, pixel for pixel."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from permway.ballast.recording.frames import Camera, ColourImage, DepthImage, FrameSource, Recording, Rig

_MEDIAN_STRIDE_PX = 8  # the median is only an initial estimate, so a sparse sample is enough


@dataclass(frozen=True)
class _AlignmentMap:
    """The arrays have the colour image's shape, (height, width)."""

    x_px: NDArray[np.float32]  # where the depth camera sees each colour pixel at infinite distance
    y_px: NDArray[np.float32]
    parallax_px_m: tuple[float, float]  # divided by the distance, this is added to x_px and y_px
    depth_scale: NDArray[np.float32]  # metres along the colour camera's axis per metre along the depth camera's
    depth_offset_m: float


@dataclass(frozen=True)
class _AlignedSource:
    source: FrameSource
    rig: Rig

    @property
    def path(self) -> Path:
        return self.source.path

    def read_depth(self, key: Any) -> DepthImage:
        return align_depth(self.source.read_depth(key), self.rig)

    def read_colour(self, key: Any) -> ColourImage:
        return undistort_colour(self.source.read_colour(key), self.rig)


def align_recording(recording: Recording) -> Recording:
    """Return a recording whose depth and colour are both in the pixels of the undistorted colour camera."""
    rig = recording.rig
    if rig.colour is None or (rig.is_aligned and not any(rig.colour.distortion)):
        return recording
    sources = {source: _AlignedSource(source, rig) for source in {entry.source for entry in recording.entries}}
    entries = tuple(entry._replace(source=sources[entry.source]) for entry in recording.entries)
    pinhole = Camera(rig.colour.intrinsics)
    return replace(recording, rig=Rig(pinhole, pinhole), entries=entries)


def align_depth(raw_depth_m: DepthImage, rig: Rig) -> DepthImage:
    """Resample `raw_depth_m` to the undistorted colour camera.

    Backward mapping leaves no holes and is much faster than projecting 3-D points. The source pixel depends on the
    unknown depth, so a first lookup at the median depth supplies the parallax for the second.
    """
    if rig.colour is None:
        return raw_depth_m
    if rig.is_aligned:
        return _undistort_image(raw_depth_m, rig.depth, cv2.INTER_NEAREST)
    alignment = _build_alignment_map(rig)
    sample = raw_depth_m[::_MEDIAN_STRIDE_PX, ::_MEDIAN_STRIDE_PX]
    median_depth = float(np.median(sample[sample > 0])) if sample.any() else 1.0
    x_parallax, y_parallax = alignment.parallax_px_m

    shift = np.array([[1, 0, -x_parallax / median_depth], [0, 1, -y_parallax / median_depth]])
    initial_depth = cv2.warpAffine(raw_depth_m, shift, raw_depth_m.shape[::-1], flags=cv2.INTER_NEAREST)
    initial_depth[initial_depth == 0] = median_depth
    inverse_depth = np.reciprocal(initial_depth, out=initial_depth)
    inverse_depth = cv2.remap(inverse_depth, alignment.x_px, alignment.y_px, cv2.INTER_NEAREST)
    x_px = cv2.scaleAdd(inverse_depth, x_parallax, alignment.x_px)
    y_px = cv2.scaleAdd(inverse_depth, y_parallax, alignment.y_px)
    resampled = cv2.remap(raw_depth_m, x_px, y_px, cv2.INTER_NEAREST)

    depth_m = cv2.multiply(resampled, alignment.depth_scale)
    return np.add(depth_m, alignment.depth_offset_m, out=depth_m, where=resampled > 0)


def undistort_colour(colour_bgr: ColourImage, rig: Rig) -> ColourImage:
    """Resample to the pinhole camera that `align_depth` resamples to."""
    return _undistort_image(colour_bgr, rig.colour or rig.depth, cv2.INTER_LINEAR)


def _undistort_image(image: NDArray[Any], camera: Camera, interpolation: int) -> NDArray[Any]:
    if not any(camera.distortion):
        return image
    return cv2.remap(image, *_build_undistortion_maps(camera), interpolation, borderMode=cv2.BORDER_REPLICATE)


@lru_cache(maxsize=2)
def _build_undistortion_maps(camera: Camera) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    matrix = camera.intrinsics.matrix
    size = camera.intrinsics.width, camera.intrinsics.height
    return cv2.initUndistortRectifyMap(matrix, np.array(camera.distortion), None, matrix, size, cv2.CV_32FC1)


@lru_cache(maxsize=2)
def _build_alignment_map(rig: Rig) -> _AlignmentMap:
    depth, colour = rig.depth, rig.colour or rig.depth
    transform = np.linalg.inv(rig.depth_to_colour)
    colour_to_depth, colour_origin_m = transform[:3, :3], transform[:3, 3]
    homography = depth.intrinsics.matrix @ colour_to_depth @ np.linalg.inv(colour.intrinsics.matrix)
    columns = np.arange(colour.intrinsics.width, dtype=np.float32)
    rows = np.arange(colour.intrinsics.height, dtype=np.float32)[:, None]
    x, y, z = (a * columns + b * rows + c for a, b, c in homography.astype(np.float32))
    parallax_px_m = float(depth.intrinsics.fx * colour_origin_m[0]), float(depth.intrinsics.fy * colour_origin_m[1])
    return _AlignmentMap(x / z, y / z, parallax_px_m, 1 / z, -float(colour_origin_m[2]))
