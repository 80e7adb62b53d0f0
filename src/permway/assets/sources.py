"""The source of a survey's boxes: a model, labels, or annotations that are yet to be drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from permway.assets.poses.flight import SourcePhoto, find_runs, format_photo_range
from permway.assets.settings import DetectionSettings
from permway.datasets import read_labels
from permway.datasets.records import summarize_problems
from permway.detection.boxes import Boxes
from permway.detection.card import normalize_class_name, resolve_defect_classes
from permway.detection.photos import DetectorConfig
from permway.errors import attach_parameter
from permway.survey.coverage import ANNOTATIONS_FACT
from permway.survey.records import Fact, Notice, describe_model


@dataclass(frozen=True)
class BoxSource:
    boxes: DetectorConfig | Mapping[Path, Boxes]
    classes: Sequence[str]
    diagnostics: list[Fact | Notice]
    files: Sequence[Path]  # Those that the boxes depend on.
    defect_classes: Sequence[str] = ()  # These are not in `classes`.


def load_box_source(settings: DetectionSettings, photos: list[SourcePhoto]) -> BoxSource:
    source = _load_boxes(settings, photos)
    declared = source.boxes.detector.card.defect_classes if isinstance(source.boxes, DetectorConfig) else ()
    requested = [*(name for name in declared if name in source.classes), *(settings.defect_class or ())]
    if not (defect_classes := resolve_defect_classes(requested, source.classes)):
        return source
    return replace(
        source,
        classes=[name for name in source.classes if name not in defect_classes],
        diagnostics=[*source.diagnostics, Fact("defect_classes", "Defect classes", ", ".join(defect_classes))],
        defect_classes=defect_classes,
    )


def _load_boxes(settings: DetectionSettings, photos: list[SourcePhoto]) -> BoxSource:
    if settings.annotate:
        return BoxSource({}, [], [ANNOTATIONS_FACT], [])
    if settings.labels:
        with attach_parameter("labels"):
            return _load_labels(settings.labels, photos, settings.confidence or 0)
    assert settings.model  # DetectionSettings requires one of the three.
    path = settings.model.resolve()
    config = DetectorConfig(path, settings.device, settings.confidence, settings.closer_look, settings.full_precision)
    with attach_parameter("model"):
        return BoxSource(config, config.detector.classes, [*describe_model(path)], [path])


def _load_labels(path: Path, photos: list[SourcePhoto], min_score: float) -> BoxSource:
    dataset = read_labels(path, [photo.path for photo in photos])
    # Class names that differ only in case or separators are merged into the first spelling.
    spellings: dict[str, str] = {}
    classes = {name: spellings.setdefault(normalize_class_name(name), name) for name in dataset.classes}
    boxes_by_path = {}
    for labelled_photo in dataset.photos:
        boxes = labelled_photo.boxes[labelled_photo.boxes.scores >= min_score]
        labels = [classes[name] for name in boxes.labels.tolist()]
        boxes_by_path[labelled_photo.path] = Boxes.from_arrays(boxes.xyxy, labels, boxes.scores)
    notices = [Notice("label_problem", "", line) for line in (*dataset.errors, *summarize_problems(dataset.problems))]
    for name, merged_name in classes.items():
        if name != merged_name:
            notices.append(Notice("class_name_merged", "", f"{name} was merged into {merged_name}."))
    for run in find_runs(photo.path not in boxes_by_path for photo in photos):
        message = "Not inspected: no labels were found."
        notices.append(Notice("photo_without_labels", format_photo_range(photos[run]), message))
    fact = Fact("labels", "Labels", path.resolve().name)
    return BoxSource(boxes_by_path, list(spellings.values()), [fact, *notices], dataset.files)
