"""The entry point of training. Importing it does not import PyTorch."""

import time
from pathlib import Path
from typing import Any

from permway.datasets.records import count_boxes
from permway.detection.card import resolve_defect_classes
from permway.errors import InputError
from permway.progress import ProgressCallback, ignore_progress
from permway.settings import validate_keywords
from permway.training.results import TrainingResult
from permway.training.settings import TrainingSettings, require_libraries
from permway.training.splits import read_splits


def train_detector(
    source: str | Path, out: str | Path = "models", *, progress: ProgressCallback = ignore_progress, **options: Any
) -> TrainingResult:
    """Train a detector on the labelled photos in `source`, and write it to a new directory in `out`.

    `options` are those of `permway train`: the fields of `TrainingSettings`. The same call resumes an interrupted run.
    """
    start_s = time.monotonic()  # The time limit includes importing PyTorch.
    validate_keywords(options, TrainingSettings)
    settings = TrainingSettings(**options)
    require_libraries(settings.arch)
    source = Path(source)
    dataset = read_splits(source, progress)
    if not count_boxes(dataset.get_split("train")):
        raise InputError(
            "no training photo has a box. Check the labels with `permway dataset info`.",
            path=source,
            parameter="source",
        )
    resolve_defect_classes(settings.defect_class or (), dataset.classes)  # fails now, not after the training

    from permway.training.pipeline import run_training

    return run_training(source, dataset, Path(out), settings, start_s, progress)
