"""Sections III-A and III-B: YOLO's boxes and SAM2's masks, computed over chunks of a recording."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from threading import Lock
from time import perf_counter
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from permway.ballast.recording.frames import ColourImage, Frame, Recording
from permway.ballast.yolo_sam2.frames import Region
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.ballast.yolo_sam2.rectangles import Mask, build_box_mask, clean_mask, to_slices
from permway.detection.boxes import Boxes
from permway.detection.model import Detector
from permway.detection.photos import DetectorConfig
from permway.errors import InputError, attach_parameter
from permway.survey.runner import Run

if TYPE_CHECKING:
    from permway.training.sam2 import Sam2

CHUNK_FRAMES = 4  # a few seconds of inference
MIN_BOX_SIDE_PX = 4  # excludes degenerate boxes
MIN_MASK_FILL_FRACTION = 0.1  # a mask that fills less of its box is one stone, not the bay

_SAM2_LOAD_LOCK = Lock()


@dataclass(frozen=True)
class FrameInference:
    frame: Frame
    regions: list[Region]
    yolo_time_s: float
    sam2_time_s: float


@dataclass(frozen=True)
class InferenceChunk:
    boxes: Boxes  # of all the chunk's frames
    box_counts: list[int]  # per frame
    compressed_masks: bytes  # zlib of a bool array (boxes, height, width)
    durations_s: list[tuple[float, float]]  # per frame: YOLO, SAM2


@dataclass(frozen=True)
class InferencePipeline:
    """Holds only the networks' names, so it can be sent to a worker. Each process loads them once."""

    model_path: Path
    parameters: Parameters
    device: str = "cpu"

    def validate_inputs(self, recording: Recording) -> None:
        """Raise InputError before any inference if the recording or either network is unusable."""
        if all(entry.colour_key is None for entry in recording.entries):
            raise InputError(
                "YOLO needs colour, and there is only depth here.", path=recording.path, parameter="recording"
            )
        parameters = self.parameters
        with attach_parameter("model"):
            classes = self._get_detector().classes
            if "CY" in parameters.enabled_criteria and not any(map(parameters.is_insufficient, classes)):
                raise InputError(
                    f"criterion CY needs a class called {parameters.insufficient_class!r}, and this model "
                    f"has {', '.join(classes[:10])}. Set insufficient_class in the rule file.",
                    path=self.model_path,
                )
        if parameters.uses_depth:
            self._get_sam2()

    def infer_frames(self, recording: Recording, run: Run, stage: str = "finding bays") -> Iterator[FrameInference]:
        """Yield every frame, in order, with the regions found in it."""
        starts = range(0, len(recording), CHUNK_FRAMES)
        chunks = [recording.slice_frames(recording.indices[start : start + CHUNK_FRAMES]) for start in starts]
        results = run.map(stage, self._infer_chunk, chunks, InferenceChunk)
        for chunk, result in zip(chunks, results, strict=True):
            flat_masks = np.frombuffer(zlib.decompress(result.compressed_masks), np.bool_)
            masks = flat_masks.reshape(-1, recording.intrinsics.height, recording.intrinsics.width)
            regions = iter(build_regions(result.boxes, masks))
            frames = chunk.read_frames(chunk.indices)
            for frame, box_count, durations_s in zip(frames, result.box_counts, result.durations_s, strict=True):
                yield FrameInference(frame, list(islice(regions, box_count)), *durations_s)

    def _infer_chunk(self, chunk: Recording) -> InferenceChunk:
        frame_boxes, masks, durations_s = [], [], []
        for frame in chunk.read_frames(chunk.indices):
            start_s = perf_counter()
            boxes = Boxes.from_arrays() if frame.colour_bgr is None else self.detect_bays(frame.colour_bgr)
            detection_end_s = perf_counter()
            if frame.colour_bgr is not None:
                masks += self.segment_bays(frame.colour_bgr, boxes)
            frame_boxes.append(boxes)
            durations_s.append((detection_end_s - start_s, perf_counter() - detection_end_s))
        box_counts = [len(boxes) for boxes in frame_boxes]
        compressed_masks = zlib.compress(np.array(masks, np.bool_).tobytes(), level=1)
        return InferenceChunk(Boxes.concatenate(frame_boxes), box_counts, compressed_masks, durations_s)

    def detect_bays(self, image_bgr: ColourImage) -> Boxes:
        boxes = self._get_detector().detect(image_bgr, self.parameters.confidence)
        return select_boxes(boxes, image_bgr.shape[1], self.parameters)

    def segment_bays(self, image_bgr: ColourImage, boxes: Boxes) -> list[Mask]:
        """Return a cleaned mask for each box. For YOLO alone, and where SAM2 finds too little, it is the box."""
        parameters = self.parameters
        box_masks = [build_box_mask(xyxy, image_bgr.shape[:2]) for xyxy in boxes.xyxy]
        if not (box_masks and parameters.uses_depth):
            return box_masks
        if parameters.prompting == "frame":
            masks = self._get_sam2().segment(image_bgr, boxes.xyxy)
        else:
            masks = [self._segment_crop(image_bgr, xyxy) for xyxy in boxes.xyxy]
        masks = [clean_mask(mask, parameters.closing_px, parameters.island_share) for mask in masks]
        return [
            mask if mask[box_mask].mean() >= MIN_MASK_FILL_FRACTION else box_mask
            for mask, box_mask in zip(masks, box_masks, strict=True)
        ]

    def _segment_crop(self, image_bgr: ColourImage, xyxy: NDArray[np.float32]) -> Mask:
        """As in the paper: SAM2 gets only the crop, with its bounds as the prompt."""
        window = to_slices(xyxy)
        crop = image_bgr[window]
        prompt_xyxy = np.array([[0, 0, crop.shape[1], crop.shape[0]]], np.float32)
        mask = np.zeros(image_bgr.shape[:2], np.bool_)
        [mask[window]] = self._get_sam2().segment(crop, prompt_xyxy)
        return mask

    def _get_detector(self) -> Detector:
        return DetectorConfig(self.model_path, self.device, full_precision=True).detector

    def _get_sam2(self) -> Sam2:
        with _SAM2_LOAD_LOCK:
            return _load_sam2(self.parameters.sam2, self.parameters.sam2_size_px)


def select_boxes(boxes: Boxes, width_px: int, parameters: Parameters) -> Boxes:
    """Keep the confident, central boxes after class-agnostic NMS, sorted from top to bottom."""
    is_central = np.abs(boxes.centres[:, 0] / width_px - 0.5) <= parameters.central_share / 2
    boxes = boxes[is_central & (boxes.sizes >= MIN_BOX_SIDE_PX).all(axis=1)]
    xywh = np.hstack([boxes.xyxy[:, :2], boxes.sizes]).tolist()
    kept_indices: Sequence[int] = cv2.dnn.NMSBoxes(
        xywh, boxes.scores.tolist(), parameters.confidence, parameters.overlap_iou
    )
    return boxes[sorted(kept_indices, key=lambda index: boxes.centres[index, 1])]


def build_regions(boxes: Boxes, masks: Iterable[Mask]) -> list[Region]:
    return list(map(Region, boxes.labels.tolist(), boxes.scores.tolist(), boxes.xyxy, masks, strict=True))


@lru_cache(maxsize=1)
def _load_sam2(name: str, size_px: int) -> Sam2:
    try:
        from permway.training.sam2 import Sam2
    except ModuleNotFoundError as error:
        raise InputError(
            f"SAM2 needs {error.name}. In permway's directory, run: pip install '.[train]'", parameter="method"
        ) from error
    return Sam2(name, size_px)
