"""Section III-B: cleaning a mask, and the upright and rotated boxes around it."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Points = NDArray[np.float64]  # (..., 2): x and y in pixels
Mask = NDArray[np.bool_]  # (height, width)


@dataclass(frozen=True)
class Rectangle:
    """Equation 6. Its u axis runs along the sleepers, and its v axis from one sleeper to the next."""

    x_px: float
    y_px: float
    angle_rad: float
    width_px: float
    height_px: float

    @property
    def centre(self) -> Points:
        return np.array([self.x_px, self.y_px])

    @property
    def axes(self) -> Points:
        """Shape (2, 2): the unit vectors of u and v, as rows."""
        cos, sin = np.cos(self.angle_rad), np.sin(self.angle_rad)
        return np.array([[cos, sin], [-sin, cos]])

    @property
    def corners(self) -> Points:
        return self.to_image_points([0, self.width_px, self.width_px, 0], [0, 0, self.height_px, self.height_px])

    def to_image_points(self, u_px: ArrayLike, v_px: ArrayLike) -> Points:
        """Map (u, v), measured from the first corner, to image coordinates. The two arrays broadcast."""
        u_axis, v_axis = self.axes
        origin = self.centre - u_axis * self.width_px / 2 - v_axis * self.height_px / 2
        return origin + np.multiply.outer(u_px, u_axis) + np.multiply.outer(v_px, v_axis)


def to_slices(xyxy: NDArray[np.float32]) -> tuple[slice, slice]:
    """Return the rows and columns of an image that a box, shape (4,) in pixels, covers."""
    left, top, right, bottom = np.rint(xyxy).astype(int)
    return np.s_[top:bottom, left:right]


def build_box_mask(xyxy: NDArray[np.float32], shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(shape, np.bool_)
    mask[to_slices(xyxy)] = True
    return mask


def clean_mask(mask: Mask, closing_px: int, min_area_fraction: float) -> Mask:
    """Close narrow gaps, then remove components below `min_area_fraction` of the largest."""
    kernel = np.ones((closing_px | 1,) * 2, np.uint8)  # an even kernel would shift the mask
    closed = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    _, component_labels, statistics, _ = cv2.connectedComponentsWithStats(closed)
    areas = statistics[1:, cv2.CC_STAT_AREA]
    is_kept = np.append(False, areas >= min_area_fraction * areas.max(initial=0))  # label 0 is the background
    return is_kept[component_labels]


def compute_convex_hull(mask: Mask) -> Points:
    """Return the vertices, shape (vertices, 2). Both kinds of rectangle depend only on these."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.convexHull(np.concatenate(contours)).reshape(-1, 2).astype(np.float64)


def fit_upright_rectangle(hull: Points) -> Rectangle:
    minimum, maximum = hull.min(axis=0), hull.max(axis=0)
    x, y = (minimum + maximum) / 2
    width, height = maximum - minimum
    return _build_rectangle(x, y, 0.0, width, height)


def fit_rotated_rectangle(hull: Points) -> Rectangle:
    (x, y), (width, height), angle_deg = cv2.minAreaRect(hull.astype(np.float32))
    return _build_rectangle(x, y, np.radians(angle_deg), width, height)


def _build_rectangle(x: float, y: float, angle_rad: float, width: float, height: float) -> Rectangle:
    """Make the long side the width: OpenCV swaps the sides at 45°, but a bay is longest along its sleepers."""
    if height > width:
        angle_rad, width, height = angle_rad + np.pi / 2, height, width
    return Rectangle(x, y, (angle_rad + np.pi / 2) % np.pi - np.pi / 2, width, height)
