"""Samples the image of a cylinder on a fixed grid, so that its views in different photos can be compared."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from permway.arrays import BoolArray, FloatArray, normalize_vectors
from permway.assets.cameras import Cameras
from permway.assets.register.detections import HEIGHT, RADIUS, get_centers_m
from permway.files.images import ImageArray

# These were tuned on simulated flights.
PATCH_SHAPE = (24, 10)  # Samples along and across the object.
MARGIN_RADII = 1.0  # A patch includes this much background, since a plain object has only its outline to match.
CONTRAST_WEIGHT = 0.5
MIN_VALID_FRACTION = 0.4

_ALONG, _ACROSS = (grid.ravel() for grid in np.meshgrid(*(np.linspace(-1, 1, count) for count in PATCH_SHAPE)))
_CORNER_SIGNS = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])
_CORNER_WEIGHTS = ((1 + _CORNER_SIGNS[:, :1] * _ALONG) * (1 + _CORNER_SIGNS[:, 1:] * _ACROSS) / 4).astype(np.float32)


class Patches(NamedTuple):
    colors: NDArray[np.float32]  # (..., 3, samples)
    is_valid: BoolArray  # (..., samples): inside the photo


class PatchGeometry(NamedTuple):
    corners_m: FloatArray  # (n, 4, 3)
    is_interior: BoolArray  # (n, samples): on the object, not in the margin


def build_patch_geometry(states: FloatArray, origin_m: FloatArray) -> PatchGeometry:
    """For each cylinder (n, 6), a rectangle through its near bottom edge and far top edge, as seen from `origin_m`.

    It is upright for a mast and level for a slab, and covers the cylinder's outline.
    """
    centers_m, radius_m = get_centers_m(states), states[:, RADIUS, None]
    bearing_rad = np.arctan2(*(centers_m - origin_m).T[1::-1])
    forward = np.c_[np.cos(bearing_rad), np.sin(bearing_rad), np.zeros(len(states))]
    half_diagonal_m = radius_m * forward + np.outer(states[:, HEIGHT], (0, 0, 0.5))
    along_m = half_diagonal_m + MARGIN_RADII * radius_m * normalize_vectors(half_diagonal_m)
    across_m = (1 + MARGIN_RADII) * radius_m * np.cross(forward, (0, 0, 1))
    length_fraction = np.linalg.norm(half_diagonal_m, axis=1) / np.linalg.norm(along_m, axis=1)
    return PatchGeometry(
        corners_m=centers_m[:, None] + _CORNER_SIGNS @ np.stack([along_m, across_m], axis=1),
        is_interior=(np.abs(_ALONG) < length_fraction[:, None]) & (np.abs(_ACROSS) < 1 / (1 + MARGIN_RADII)),
    )


def sample_patches(cameras: Cameras, camera_index: int, image: ImageArray, corners_m: FloatArray) -> Patches:
    """Sample one photo, decoded at any resolution, in the rectangles `corners_m` (n, m, 4, 3)."""
    height, width = image.shape[:2]
    points_m = (corners_m - cameras.centers_m[camera_index]) @ cameras.rotations[camera_index]
    # OpenCV's coordinates refer to a pixel's centre. A corner behind the camera moves far outside the photo.
    corners_px = np.nan_to_num(cameras.intrinsics[camera_index].resize(width, height).project(points_m) - 0.5, nan=-1e6)
    homogeneous = np.stack([corners_px[..., 0], corners_px[..., 1], np.ones(points_m.shape[:-1])])
    x, y, depth_m = (homogeneous * np.abs(points_m[..., 2])).astype(np.float32).reshape(3, -1, 4) @ _CORNER_WEIGHTS
    x, y = x / depth_m, y / depth_m
    colors = cv2.remap(image, x, y, cv2.INTER_LINEAR).mT.astype(np.float32, order="C")
    is_valid = (x > 0) & (y > 0) & (x < width - 1) & (y < height - 1)
    return Patches(colors.reshape(*corners_m.shape[:2], 3, -1), is_valid.reshape(*corners_m.shape[:2], -1))


def score_patches(templates: Patches, patches: Patches, is_interior: BoolArray) -> FloatArray:
    """Compare (n, m) `patches` with (n, 1) `templates`. The score (n, m) is NaN where too little is in the photo.

    It is their normalized cross-correlation, plus a patch's correlation with `is_interior` (n, samples). The second
    term favours a rectangle that the object fills over one that matches the ground behind it.
    """
    weights = (patches.is_valid & templates.is_valid).astype(np.float32)
    counts = weights.sum(axis=2).clip(1)
    centered = (patches.colors - patches.colors @ (weights / counts[..., None])[..., None]) * weights[:, :, None]
    flattened = centered.reshape(*counts.shape, -1)
    squares = np.vecdot(flattened, flattened) + counts  # A variance of 1 is added, for uniform patches.

    template = templates.colors[:, 0]
    template_squares = np.matvec(weights, (template**2).sum(axis=1)) + counts
    template_squares -= ((weights @ template.mT) ** 2).sum(axis=2) / counts
    correlation = np.matvec(flattened, template.reshape(len(template), -1)) / np.sqrt(squares * template_squares)

    interior = is_interior.astype(np.float32)
    interior_counts = np.matvec(weights, interior)
    interior_squares = (interior_counts * (1 - interior_counts / counts)).clip(1)
    contrast = np.linalg.norm(np.matvec(centered, interior[:, None]), axis=2) / np.sqrt(squares * interior_squares)
    is_scored = counts > MIN_VALID_FRACTION * templates.is_valid.sum(axis=2)
    return np.where(is_scored, correlation + CONTRAST_WEIGHT * contrast, np.nan)
