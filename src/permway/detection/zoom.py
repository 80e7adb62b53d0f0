"""The geometry of `--closer-look`: a second pass on zoomed windows around the first pass's detections.

Small parts are attached to larger objects, so this replaces tiling the whole photo. Training cuts its zoomed crops
with the same `compute_zoom_window`.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from permway.detection.boxes import Boxes, apply_nms, compute_iou

# Heuristics that trade time for detail. Sizes are in the network's input.
ZOOM_FACTOR = 4  # relative to the overview's scale; never beyond the photo's own resolution
MIN_ZOOM_FACTOR = 1.5
_MARGIN_FRACTION = 0.25  # of a box's long side
_MIN_MARGIN_PX = 64
_EDGE_TOLERANCE_PX = 2
_BUDGET_PASS_COUNT = 3  # the windows together may cost as much as this many full inputs,
_PHOTO_PIXELS_PER_BUDGET_PIXEL = 10  # or more in a photo so large that decoding takes most of the time

_DUPLICATE_IOU = 0.5  # as for a true positive in PASCAL VOC
_MIN_MATCH_IOU = 0.25  # lower, since an object a few pixels wide in the overview has only an approximate box there


@dataclass(frozen=True)
class Window:
    """A region of a photo in its full-size pixels, and the scale at which it enters the network."""

    left: int
    top: int
    right: int
    bottom: int
    scale: float

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top

    @property
    def input_size(self) -> tuple[int, int]:
        return max(1, round(self.size[0] * self.scale)), max(1, round(self.size[1] * self.scale))

    def contains_box(self, xyxy: NDArray[np.float32]) -> bool:
        left, top, right, bottom = xyxy.tolist()
        return self.left <= left and self.top <= top and right <= self.right and bottom <= self.bottom


@dataclass(frozen=True)
class ZoomGeometry:
    """A photo's size and the network's largest input, as (width, height) in pixels."""

    photo_size: tuple[int, int]
    network_size: tuple[int, int]
    is_fixed: bool = False  # the input always has `network_size`, however small the window

    @property
    def overview_scale(self) -> float:
        return self.compute_fit_scale(self.photo_size)

    @property
    def overview_window(self) -> Window:
        return Window(0, 0, *self.photo_size, self.overview_scale)

    @property
    def zoom_scale(self) -> float:
        return min(1.0, ZOOM_FACTOR * self.overview_scale)

    @property
    def can_zoom(self) -> bool:
        return self.zoom_scale >= MIN_ZOOM_FACTOR * self.overview_scale

    def compute_fit_scale(self, size: tuple[int, int]) -> float:
        return min(self.network_size[0] / size[0], self.network_size[1] / size[1])

    def count_input_pixels(self, window: Window) -> int:
        return math.prod(self.network_size if self.is_fixed else window.input_size)


class ZoomPlan(NamedTuple):
    windows: list[Window]
    skipped: Boxes  # proposals whose window would have exceeded the budget


def compute_zoom_window(xyxy: NDArray[np.float32], geometry: ZoomGeometry) -> Window | None:
    """Return the window around a (4,) box in photo pixels, or None if the box is too large for MIN_ZOOM_FACTOR."""
    long_side_px = float((xyxy[2:] - xyxy[:2]).max())
    margin_px = max(_MARGIN_FRACTION * long_side_px, _MIN_MARGIN_PX / geometry.zoom_scale)
    padded = xyxy + margin_px * np.array([-1, -1, 1, 1])
    left, top, right, bottom = padded.clip(0, geometry.photo_size * 2).astype(int).tolist()
    if right <= left or bottom <= top:
        return None
    scale = min(geometry.zoom_scale, geometry.compute_fit_scale((right - left, bottom - top)))
    return Window(left, top, right, bottom, scale) if scale >= MIN_ZOOM_FACTOR * geometry.overview_scale else None


def plan_windows(proposals: Boxes, geometry: ZoomGeometry) -> ZoomPlan:
    """Cover the proposals with windows, by descending score, within a budget of input pixels."""
    pixel_budget = max(
        _BUDGET_PASS_COUNT * math.prod(geometry.network_size),
        math.prod(geometry.photo_size) // _PHOTO_PIXELS_PER_BUDGET_PIXEL,
    )
    proposals = proposals.sort_by_score()
    windows: list[Window] = []
    skipped_indices = []
    for index, xyxy in enumerate(proposals.xyxy):
        if window := compute_zoom_window(xyxy, geometry):
            extended = _add_window(windows, window, geometry)
            if sum(map(geometry.count_input_pixels, extended)) <= pixel_budget:
                windows = extended
            else:
                skipped_indices.append(index)
    return ZoomPlan(windows, proposals[skipped_indices])


def drop_truncated_boxes(window: Window, boxes: Boxes, geometry: ZoomGeometry) -> Boxes:
    """Drop the boxes that touch an edge of the window, unless that is also an edge of the photo."""
    edges = np.array([window.left, window.top, window.right, window.bottom])
    is_inner_edge = edges != (0, 0, *geometry.photo_size)
    touches_edge = np.abs(boxes.xyxy - edges) < _EDGE_TOLERANCE_PX / window.scale
    return boxes[~(touches_edge & is_inner_edge).any(axis=1)]


def merge_detections(overview: Boxes, zoomed: Boxes) -> Boxes:
    """Return each object once. One that both passes detect gets the zoomed box and the higher score."""
    zoomed = apply_nms(zoomed, _DUPLICATE_IOU)
    if not len(overview) or not len(zoomed):
        return Boxes.concatenate([overview, zoomed])
    iou = compute_iou(zoomed.xyxy, overview.xyxy) * (zoomed.labels[:, None] == overview.labels)
    is_matched, match_indices = iou.max(axis=1) > _MIN_MATCH_IOU, iou.argmax(axis=1)
    scores = np.where(is_matched, np.maximum(zoomed.scores, overview.scores[match_indices]), zoomed.scores)
    is_superseded = iou.max(axis=0) > _DUPLICATE_IOU
    is_superseded[match_indices[is_matched]] = True
    return Boxes.concatenate([overview[~is_superseded], replace(zoomed, scores=scores)])


def _add_window(windows: list[Window], new: Window, geometry: ZoomGeometry) -> list[Window]:
    """Merge `new` into an existing window if that loses no resolution and adds no pixels; otherwise append it."""
    for index, old in enumerate(windows):
        union = Window(
            min(old.left, new.left),
            min(old.top, new.top),
            max(old.right, new.right),
            max(old.bottom, new.bottom),
            max(old.scale, new.scale),
        )
        fits_input = geometry.compute_fit_scale(union.size) >= union.scale
        separate_pixel_count = geometry.count_input_pixels(old) + geometry.count_input_pixels(new)
        if fits_input and geometry.count_input_pixels(union) <= separate_pixel_count:
            return [*windows[:index], union, *windows[index + 1 :]]
    return [*windows, new]
