"""Runs an ONNX detector, permway's or Ultralytics', on an image."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from permway.detection.boxes import MIN_VOTER_SCORE_RATIO, Boxes, apply_box_voting, apply_nms, select_by_rotated_nms
from permway.detection.card import ModelCard, parse_card
from permway.detection.engines import CpuEngine, CudaEngine, NetworkOutput, get_metadata, read_network
from permway.errors import InputError
from permway.files.images import ImageArray

MAX_BOXES = 1_000  # per image
PADDING_COLOR = (114, 114, 114)  # Ultralytics' value
_MAX_NMS_CANDIDATES = 10_000
_MAX_VOTED_BOXES = 2 * MAX_BOXES
_PIXELS_PER_ANCHOR = 1 / (8**-2 + 16**-2 + 32**-2)  # for YOLO's three strides
_PROBE_SIZE_PX = 320  # of the blank image that reveals the output's layout


class _Letterbox(NamedTuple):
    rgb: ImageArray
    left_padding_px: int
    top_padding_px: int


class Detector:
    """Thread-safe. It computes in bfloat16 on a CPU that supports it, unless `full_precision` is set."""

    def __init__(self, path: Path, device: str = "cpu", *, full_precision: bool = False) -> None:
        self.path = Path(path)
        network = read_network(self.path)
        self.metadata = get_metadata(network)
        input_shapes = [
            [size.get_length() if size.is_static else None for size in shape] if shape.rank.is_static else []
            for shape in (port.partial_shape for port in network.inputs)
        ]
        self.card = parse_card(self.path, self.metadata, input_shapes)
        self.classes = self.card.classes
        probe_size = min(self.card.width, _PROBE_SIZE_PX), min(self.card.height, _PROBE_SIZE_PX)
        probe = _apply_letterbox(np.zeros((1, 1, 3), np.uint8), *probe_size, self.card)
        try:
            self._engine = (
                CudaEngine(network, self.path, self.card.max_batch_size)
                if device == "cuda"
                else CpuEngine(network, self.card.width * self.card.height, full_precision)
            )
            output = self._engine(probe.rgb)
        except RuntimeError as error:
            raise InputError("the model fails to run. Export it again.", path=self.path, parameter="model") from error
        self._is_end_to_end = self._is_end_to_end_output(output)
        self.max_boxes = min(len(output), MAX_BOXES) if self._is_end_to_end and len(output) else MAX_BOXES
        # The network's TopK fails on an input with fewer anchors than output rows.
        self._min_input_pixels = len(output) * _PIXELS_PER_ANCHOR if self._is_end_to_end else 0.0

    def detect(self, image: ImageArray, confidence: float | None = None, *, scale: float | None = None) -> Boxes:
        """Return up to `max_boxes` boxes, in the pixels of a (height, width, 3) BGR `image`.

        The image is resized by `scale`, or by default to fit the network's input.
        """
        height, width = image.shape[:2]
        scale = scale or min(self.card.width / width, self.card.height / height)
        input_width, input_height = max(1, round(width * scale)), max(1, round(height * scale))
        letterbox = _apply_letterbox(image, input_width, input_height, self.card, self._min_input_pixels)
        confidence = self.card.confidence if confidence is None else confidence
        decode_output = self._decode_rows if self._is_end_to_end else self._decode_anchors
        boxes = decode_output(self._engine(letterbox.rgb), confidence)
        boxes = boxes.shift(-letterbox.left_padding_px, -letterbox.top_padding_px)
        boxes = boxes.scale(width / input_width, height / input_height).clip(width, height)
        return boxes[boxes.sizes.min(axis=1) > 0]

    def _is_end_to_end_output(self, output: NetworkOutput) -> bool:
        """Distinguish (boxes, 6) from (4 + classes, anchors). With two classes both have a 6, so its axis decides."""
        channel_count = 4 + len(self.classes)
        has_extra_channels = self.card.task != "detect"  # mask coefficients, keypoints or an angle
        if output.ndim == 2:
            row_count, column_count = output.shape
            fits_anchors = row_count > channel_count if has_extra_channels else row_count == channel_count
            if fits_anchors and not self.card.is_end_to_end:
                return False
            fits_rows = column_count > 6 if has_extra_channels else column_count == 6
            if fits_rows and np.isin(output[:, 5], np.arange(len(self.classes))).all():
                return True
        raise InputError(
            f"its output shape {output.shape} is not that of a detector of {len(self.classes)} classes. "
            "Give a model from permway, or from Ultralytics (YOLOv8 or later).",
            path=self.path,
            parameter="model",
        )

    def _decode_anchors(self, output: NetworkOutput, confidence: float) -> Boxes:
        """`output` is (4 + classes + extra, anchors): center x, center y, width, height, then the class scores."""
        class_scores = output[4 : 4 + len(self.classes)]
        scores = class_scores.max(axis=0)
        min_score = (
            confidence * MIN_VOTER_SCORE_RATIO if self.card.box_voting and self.card.task != "obb" else confidence
        )
        indices = _select_top_k(scores, output[:4].T, min_score, _MAX_NMS_CANDIDATES)
        labels = np.array(self.classes)[class_scores[:, indices].argmax(axis=0)]
        candidates = Boxes.from_arrays(self._convert_to_xyxy(output[:, indices].T), labels, scores[indices])
        if self.card.task == "obb":
            return select_by_rotated_nms(
                candidates, output[[0, 1, 2, 3, -1]][:, indices].T, self.card.max_iou, self.max_boxes
            )
        kept = candidates[candidates.scores > confidence]
        if self.card.box_voting:
            # Voting moves two boxes of one object towards each other, so NMS must also follow it.
            kept = apply_box_voting(apply_nms(kept, self.card.max_iou, _MAX_VOTED_BOXES), candidates)
        return apply_nms(kept, self.card.max_iou, self.max_boxes)

    def _decode_rows(self, output: NetworkOutput, confidence: float) -> Boxes:
        """`output` is (boxes, 6 + extra): four coordinates, the score and the class id."""
        rows = output[_select_top_k(output[:, 4], output, confidence, self.max_boxes)]
        labels = np.array(self.classes).take(rows[:, 5].astype(int), mode="clip")
        boxes = Boxes.from_arrays(rows[:, :4], labels, rows[:, 4])
        return replace(boxes, xyxy=self._convert_to_xyxy(rows)) if self.card.task == "obb" else boxes

    def _convert_to_xyxy(self, rows: NetworkOutput) -> NetworkOutput:
        """Return (n, 4) bounds for rows that start with center and size. An oriented box's row ends in its angle."""
        centers, half_sizes = rows[:, :2], rows[:, 2:4] / 2
        if self.card.task == "obb":
            angles_rad = rows[:, -1:]
            half_sizes = half_sizes * np.abs(np.cos(angles_rad)) + half_sizes[:, ::-1] * np.abs(np.sin(angles_rad))
        return np.hstack([centers - half_sizes, centers + half_sizes])


def _apply_letterbox(image: ImageArray, width: int, height: int, card: ModelCard, min_pixels: float = 0) -> _Letterbox:
    """Resize a BGR `image` and pad it to a valid input size. The pixels are identical to Ultralytics'."""
    if card.stride:
        padding_x, padding_y = -width % card.stride, -height % card.stride
        while (width + padding_x) * (height + padding_y) < min_pixels:
            padding_x, padding_y = padding_x + card.stride, padding_y + card.stride
    else:
        padding_x, padding_y = card.width - width, card.height - height
    if (height, width) != image.shape[:2]:
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    left, top = padding_x // 2, padding_y // 2
    right, bottom = padding_x - left, padding_y - top
    padded = cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=PADDING_COLOR)
    return _Letterbox(cv2.cvtColor(padded, cv2.COLOR_BGR2RGB, dst=padded), left, top)


def _select_top_k(scores: NetworkOutput, rows: NetworkOutput, min_score: float, k: int) -> NDArray[np.intp]:
    """Return the indices of the `k` highest (n,) `scores` above `min_score` whose (n, m) `rows` are finite."""
    indices = np.flatnonzero(scores > min_score)
    indices = indices[np.isfinite(rows[indices]).all(axis=1) & np.isfinite(scores[indices])]
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]
