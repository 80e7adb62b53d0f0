"""Axis-aligned boxes, as detectors return them and label files hold them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

# Relative to the kept box's score and not to a threshold, so that voting gives the same box at any threshold.
MIN_VOTER_SCORE_RATIO = 0.5
MIN_VOTER_IOU = 0.5  # as for a true positive in PASCAL VOC


@dataclass(frozen=True, eq=False)
class Boxes:
    """Boxes in pixels, with the origin at the image's top left corner. A ground-truth box has a score of 1."""

    xyxy: NDArray[np.float32]  # (n, 4): left, top, right, bottom
    scores: NDArray[np.float32]  # (n,) from 0 to 1
    labels: NDArray[np.str_]  # (n,) class names

    @classmethod
    def from_arrays(cls, xyxy: ArrayLike = (), labels: ArrayLike = (), scores: ArrayLike | None = None) -> Self:
        """Build boxes from lists or arrays of any type; with no arguments, an empty set."""
        corners = np.asarray(xyxy, np.float32).reshape(-1, 4)
        scores = np.ones(len(corners)) if scores is None else scores
        return cls(corners, np.asarray(scores, np.float32), np.asarray(labels, np.str_))

    @classmethod
    def concatenate(cls, batches: Iterable[Self]) -> Self:
        batches = [cls.from_arrays(), *batches]
        return cls(
            np.concatenate([batch.xyxy for batch in batches]),
            np.concatenate([batch.scores for batch in batches]),
            np.concatenate([batch.labels for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: NDArray[Any] | list[int] | slice) -> Self:
        return type(self)(self.xyxy[rows], self.scores[rows], self.labels[rows])

    @property
    def sizes(self) -> NDArray[np.float32]:
        """(n, 2): width, height."""
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @property
    def centres(self) -> NDArray[np.float32]:
        """(n, 2): x, y."""
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    def sort_by_score(self) -> Self:
        """Sort in descending order, keeping the order of ties."""
        return self[np.argsort(-self.scores, kind="stable")]

    def scale(self, x: float, y: float) -> Self:
        return replace(self, xyxy=self.xyxy * np.array([x, y, x, y], np.float32))

    def shift(self, x: float, y: float) -> Self:
        return replace(self, xyxy=self.xyxy + np.array([x, y, x, y], np.float32))

    def clip(self, width: float, height: float) -> Self:
        return replace(self, xyxy=self.xyxy.clip(0, np.array([width, height, width, height], np.float32)))


def compute_areas(xyxy: NDArray[Any]) -> NDArray[Any]:
    """Return the (n,) areas of (n, 4) boxes."""
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])


def compute_intersections(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return the (n, m) intersection areas of (n, 4) boxes with (m, 4) boxes."""
    # One coordinate at a time is several times faster than an (n, m, 2) array.
    left, top, right, bottom = first.T[..., None]
    other_left, other_top, other_right, other_bottom = np.ascontiguousarray(second.T)
    widths = np.minimum(right, other_right) - np.maximum(left, other_left)
    heights = np.minimum(bottom, other_bottom) - np.maximum(top, other_top)
    return np.maximum(widths, 0) * np.maximum(heights, 0)


def compute_iou(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return the (n, m) intersection over union of (n, 4) boxes with (m, 4) boxes."""
    intersections = compute_intersections(first, second)
    return intersections / np.maximum(compute_areas(first)[:, None] + compute_areas(second) - intersections, 1e-9)


def apply_nms(boxes: Boxes, max_iou: float, limit: int | None = None) -> Boxes:
    """Apply non-maximum suppression within each class. Return at most `limit` boxes, by descending score."""
    if not len(boxes):
        return boxes
    limit = limit or len(boxes)
    xywh = np.hstack([boxes.xyxy[:, :2] - boxes.xyxy.min(), boxes.sizes]).astype(float)
    class_ids = np.unique(boxes.labels, return_inverse=True)[1].astype(np.int32)
    # NMS takes quadratic time, and the top few thousand boxes usually yield `limit`. So `top_k` grows as needed.
    top_k, kept_indices = 0, np.empty(0, int)
    while top_k < len(boxes) and len(kept_indices) < limit:
        top_k = 2 * (top_k or limit)
        kept_indices = np.asarray(cv2.dnn.NMSBoxesBatched(xywh, boxes.scores, class_ids, 0, max_iou, top_k=top_k), int)
    return boxes[kept_indices[:limit]]


def select_by_rotated_nms(boxes: Boxes, xywha: NDArray[Any], max_iou: float, limit: int) -> Boxes:
    """Like `apply_nms`, by the overlap of the oriented boxes `xywha` (n, 5): centre, size and angle in radians.

    The bounding boxes of parallel diagonal objects overlap, although the objects do not.
    """
    kept_indices = []
    for label in np.unique(boxes.labels):
        indices = np.flatnonzero(boxes.labels == label)
        rectangles = [((x, y), (w, h), math.degrees(angle)) for x, y, w, h, angle in xywha[indices].tolist()]
        kept = cv2.dnn.NMSBoxesRotated(rectangles, boxes.scores[indices], 0, max_iou, top_k=2 * limit)
        kept_indices += indices[np.asarray(kept, int)].tolist()
    return boxes[kept_indices].sort_by_score()[:limit]


def apply_box_voting(kept: Boxes, candidates: Boxes) -> Boxes:
    """Move each kept box to the score-weighted mean of the candidates that overlap it, including itself."""
    xyxy = kept.xyxy.copy()
    for label in np.unique(kept.labels):
        class_mask = kept.labels == label
        voters = candidates[candidates.labels == label]
        has_vote = compute_iou(xyxy[class_mask], voters.xyxy) > MIN_VOTER_IOU
        has_vote &= voters.scores >= MIN_VOTER_SCORE_RATIO * kept.scores[class_mask, None]
        box_indices, voter_indices = np.divmod(np.flatnonzero(has_vote), len(voters))
        weights = voters.scores[voter_indices].astype(float)
        weight_sums = np.bincount(box_indices, weights, len(has_vote))
        sums = [np.bincount(box_indices, weights * column, len(has_vote)) for column in voters.xyxy[voter_indices].T]
        xyxy[class_mask] = (sums / weight_sums.clip(1e-12)).T
    return replace(kept, xyxy=xyxy)
