"""Section IV-B: the verdict "insufficient" scored box by box. `ballast.scoring` scores it bay by bay."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from permway.ballast.recording import Recording
from permway.ballast.scoring import ConfusionCounts
from permway.ballast.yolo_sam2.frames import RegionMeasurement
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.datasets import read_labels
from permway.detection.boxes import Boxes, compute_iou
from permway.errors import InputError

POSITIVE_LABEL = "insufficient"
MIN_MATCH_IOU = 0.5  # the PASCAL VOC convention


def build_verdict_boxes(measurements: Sequence[RegionMeasurement], parameters: Parameters) -> Boxes:
    xyxy = [measurement.region.xyxy for measurement in measurements]
    return Boxes.from_arrays(xyxy, [measurement.get_verdict(parameters) for measurement in measurements])


def score_boxes(ground_truth: Boxes, predictions: Boxes) -> ConfusionCounts:
    """Match the insufficient boxes one to one, greedily by IoU. The labels of both are verdicts."""
    true_xyxy = ground_truth.xyxy[ground_truth.labels == POSITIVE_LABEL]
    predicted_xyxy = predictions.xyxy[predictions.labels == POSITIVE_LABEL]
    ious = compute_iou(true_xyxy, predicted_xyxy)
    match_count = 0
    while ious.max(initial=0) >= MIN_MATCH_IOU:
        row, column = np.unravel_index(ious.argmax(), ious.shape)
        ious[row, :] = 0
        ious[:, column] = 0
        match_count += 1
    return ConfusionCounts(match_count, len(predicted_xyxy), len(true_xyxy))


def read_ground_truth_boxes(labels_path: Path, recording: Recording, parameters: Parameters) -> dict[int, Boxes]:
    """Return the boxes by frame index, for the frames with a label file. Each label is "insufficient" or empty."""
    index_by_path = {
        entry.source.path / entry.colour_key: index for index, entry in enumerate(recording.entries) if entry.colour_key
    }
    dataset = read_labels(labels_path, list(index_by_path))
    if dataset.errors:
        raise InputError(dataset.errors[0])  # the text names the label file
    if not any(map(parameters.is_insufficient, dataset.classes)):
        raise InputError(
            f"no class is called {parameters.insufficient_class!r}. "
            "Add classes.txt, or set insufficient_class in the rule file.",
            path=labels_path,
        )
    boxes_by_index = {}
    for photo in dataset.photos:
        labels = [POSITIVE_LABEL if parameters.is_insufficient(name) else "" for name in photo.boxes.labels]
        boxes_by_index[index_by_path[photo.path]] = replace(photo.boxes, labels=np.array(labels, np.str_))
    return boxes_by_index
