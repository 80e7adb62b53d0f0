"""Scores model files on labelled photos, with the same detection code as a survey. It needs no PyTorch."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from permway.datasets import Dataset, LabelledPhoto
from permway.datasets.records import SPLITS, count_boxes
from permway.datasets.split_names import parse_split_name
from permway.detection.photos import DetectorConfig, detect_in_photo
from permway.errors import InputError
from permway.progress import ProgressCallback, ignore_progress
from permway.settings import validate_keywords
from permway.survey.directories import open_work_directory
from permway.training.evaluation_page import write_evaluation_page
from permway.training.parallel import map_photos
from permway.training.results import EvaluationResult, ModelEvaluation
from permway.training.scoring import MIN_SCORE, PhotoPredictions
from permway.training.settings import EvaluationSettings
from permway.training.splits import hash_photo, read_splits

MAX_LISTED_CLASSES = 8  # in an error message

logger = logging.getLogger(__name__)


def evaluate_models(
    source: str | Path,
    out: str | Path | None = None,
    *,
    model: str | Path | Sequence[str | Path],
    split: str | Sequence[str] | None = None,
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> EvaluationResult:
    """Score one or more ONNX files on the labelled photos in `source`: on each `split`, or by default on all.

    Given `out`, it also writes evaluation.html to a new directory there. `options` are those of `permway evaluate`:
    the fields of `EvaluationSettings`.
    """
    validate_keywords(options, EvaluationSettings)
    settings = EvaluationSettings(**options)
    model_paths = list(dict.fromkeys(map(Path, [model] if isinstance(model, str | Path) else model)))
    if not model_paths:
        raise InputError("No model to evaluate. Give --model.", parameter="model")
    requested_splits = [_parse_split(name) for name in ([split] if isinstance(split, str) else split or ())]

    source = Path(source)
    dataset = read_splits(source, progress)
    splits = [name for name in SPLITS if name in (requested_splits or SPLITS) and dataset.get_split(name)]
    if not any(count_boxes(dataset.get_split(name)) for name in splits):
        scope = f" in the {' or '.join(requested_splits)} split" if requested_splits else ""
        raise InputError(
            f"no photo{scope} has a box. Check the labels with `permway dataset info`.",
            path=source,
            parameter="split" if requested_splits else "source",
        )

    configs = [DetectorConfig(path, **asdict(settings)) for path in model_paths]
    for config in configs:
        _check_classes(config, dataset)
        _warn_about_leakage(config, dataset)
    file_names = [path.name for path in model_paths]
    names = [path.name if file_names.count(path.name) == 1 else str(path) for path in model_paths]
    result = EvaluationResult(
        tuple(
            _evaluate_model(name, config, dataset, splits, progress)
            for name, config in zip(names, configs, strict=True)
        )
    )
    if out is None:
        return result
    with open_work_directory(Path(out), "evaluation", model_paths, source) as directory:
        write_evaluation_page(source.resolve().name, result, directory.path / "evaluation.html")
    return replace(result, directory=directory.path)


def predict_photos(
    stage: str,
    photos: Sequence[LabelledPhoto],
    config: DetectorConfig,
    progress: ProgressCallback,
    timeout_s: float = math.inf,
) -> list[PhotoPredictions]:
    """Detect down to MIN_SCORE, since average precision needs the boxes below the model's threshold too."""
    config = replace(config, min_score=MIN_SCORE)
    _ = config.detector  # Load it now, so that an invalid model is not reported as an unreadable photo.
    results = map_photos(stage, lambda photo: detect_in_photo(photo.path, config).boxes, photos, progress, timeout_s)
    return [PhotoPredictions(photo, detections) for photo, detections in results]


def _parse_split(name: str) -> str:
    if split := parse_split_name(name):
        return split
    raise InputError(f"--split {name}: no such split. Give train, val or test.", parameter="split")


def _evaluate_model(
    name: str, config: DetectorConfig, dataset: Dataset, splits: Sequence[str], progress: ProgressCallback
) -> ModelEvaluation:
    detector = config.detector
    start_s = time.perf_counter()
    predictions = {}
    for split in splits:
        predictions[split] = [
            # There is no ground truth for a class that the data set lacks.
            PhotoPredictions(photo, detections[np.isin(detections.labels, dataset.classes)])
            for photo, detections in predict_photos(f"Scoring {split}", dataset.get_split(split), config, progress)
        ]
    time_per_photo_s = (time.perf_counter() - start_s) / sum(len(dataset.get_split(split)) for split in splits)
    confidence = detector.card.confidence if config.confidence is None else config.confidence
    return ModelEvaluation(name, detector.metadata, confidence, dataset.classes, predictions, time_per_photo_s)


def _check_classes(config: DetectorConfig, dataset: Dataset) -> None:
    model_classes = config.detector.classes
    unknown_classes = [name for name in dataset.classes if name not in model_classes]
    if len(unknown_classes) == len(dataset.classes):
        raise InputError(
            f"it detects {', '.join(model_classes[:MAX_LISTED_CLASSES])}, but the labels are of "
            f"{', '.join(unknown_classes[:MAX_LISTED_CLASSES])}. Give a data set with the model's class names.",
            path=config.model_path,
            parameter="model",
        )
    if unknown_classes:
        logger.warning("%s does not detect %s, and scores 0 there.", config.model_path, ", ".join(unknown_classes))


def _warn_about_leakage(config: DetectorConfig, dataset: Dataset) -> None:
    training_hashes = set(config.detector.metadata.get("training_photos", "").split())
    for split in ("val", "test"):
        if count := sum(hash_photo(photo) in training_hashes for photo in dataset.get_split(split)):
            message = "%s was trained on %d of the %s photos, so its scores there are inflated."
            logger.warning(message, config.model_path, count, split)
