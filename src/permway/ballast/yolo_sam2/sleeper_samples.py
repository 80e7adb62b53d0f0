"""Section III-C2: depth samples from the sleepers between the boxes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from permway.ballast.yolo_sam2.rectangles import Points, Rectangle

SAMPLES_PER_LINE = 150  # a few pixels apart
MAX_GAP_BAY_HEIGHTS = 1.5  # a wider gap holds a bay that was missed, so its midline is on ballast
MIN_MAD_M = 0.001  # one depth unit


def find_sleeper_lines(rectangles: Sequence[Rectangle], fallback_offset_px: float) -> list[Points]:
    """Return lines as (2, 2) endpoints: midway between adjacent boxes, and just outside an edge with no neighbour."""
    u_axis, v_axis = rectangles[0].axes

    def get_edge(rectangle: Rectangle, direction: int, offset_px: float = 0.0) -> Points:
        # Boxes near ±90° can have opposite axes, so edges and endpoints are ordered by the first box's.
        sign = direction * np.sign(rectangle.axes[1] @ v_axis)
        v_px = rectangle.height_px / 2 + sign * (rectangle.height_px / 2 + offset_px)
        endpoints = rectangle.to_image_points([0, rectangle.width_px], v_px)
        return endpoints[np.argsort(endpoints @ u_axis)]

    ordered = sorted(rectangles, key=lambda rectangle: float(rectangle.centre @ v_axis))
    lines = [get_edge(ordered[0], -1, fallback_offset_px)]
    for above, below in pairwise(ordered):
        gap_px = np.mean((get_edge(below, -1) - get_edge(above, 1)) @ v_axis)
        if gap_px < MAX_GAP_BAY_HEIGHTS * max(above.height_px, below.height_px):
            lines.append((get_edge(above, 1) + get_edge(below, -1)) / 2)
        else:
            lines += [get_edge(above, 1, fallback_offset_px), get_edge(below, -1, fallback_offset_px)]
    return [*lines, get_edge(ordered[-1], 1, fallback_offset_px)]


def sample_depth(depth_m: NDArray[np.floating], points: Points) -> NDArray[np.float64]:
    """Return the nearest pixel's depth, shape `points.shape[:-1]`. NaN is outside the image or no reading."""
    x, y = np.moveaxis(np.rint(points).astype(np.intp), -1, 0)
    height, width = depth_m.shape
    values = depth_m[y.clip(0, height - 1), x.clip(0, width - 1)].astype(np.float64)
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return np.where(is_inside & (values > 0), values, np.nan)


def sample_lines(depth_m: NDArray[np.floating], lines: Sequence[Points]) -> NDArray[np.float64]:
    """Return shape (samples, 3): x_px, y_px and depth_m."""
    points = np.rint(np.concatenate([np.linspace(start, end, SAMPLES_PER_LINE) for start, end in lines]))
    samples = np.column_stack([points, sample_depth(depth_m, points)])
    return samples[np.isfinite(samples[:, 2])]


def apply_mad_filter(samples: NDArray[np.float64], limit: float) -> NDArray[np.float64]:
    """Equation 10, on the output of `sample_lines`. Depth is quantized, so the MAD needs a floor above zero."""
    if not len(samples):
        return samples
    deviations_m = np.abs(samples[:, 2] - np.median(samples[:, 2]))
    mad_m = max(float(np.median(deviations_m)), MIN_MAD_M)
    return samples[deviations_m < limit * mad_m]
