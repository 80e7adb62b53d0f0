"""Writes a survey's annotations as a training data set, in which objects that are not annotated yet do not appear."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from permway.datasets import Dataset, DatasetExport, LabelledPhoto, read_dataset, write_dataset
from permway.datasets.writing import JPEG_QUALITY
from permway.detection.boxes import Boxes
from permway.detection.model import PADDING_COLOR
from permway.detection.zoom import ZOOM_FACTOR
from permway.errors import InputError
from permway.files.images import ImageArray, read_photo
from permway.progress import Progress, ProgressCallback, ignore_progress
from permway.survey.asset_records import COUNTED_STATUSES, Asset, Photo, Sighting
from permway.survey.directories import open_work_directory
from permway.survey.store import Store
from permway.training.samples import INPUT_SIZES_PX

CONTEXT_FRACTION = 0.06  # Of a photo's long side, kept around each annotation: about a training tile's margin.
VALIDATION_INTERVAL = 8  # One photo in this many sets the threshold. A split by position would omit rare classes.
MIN_DECODED_SIDE_PX = ZOOM_FACTOR * INPUT_SIZES_PX[-1]  # Training uses no more detail than this.


@dataclass
class _PhotoLabels:
    positives: list[Sighting] = field(default_factory=list)
    negatives: list[Sighting] = field(default_factory=list)  # Of rejected assets.
    unreviewed: list[Sighting] = field(default_factory=list)


def export_training_dataset(
    store: Store,
    find_path: Callable[[Photo], Path],
    out: str | Path,
    complete_photo_ids: Collection[int] = (),
    progress: ProgressCallback = ignore_progress,
) -> DatasetExport:
    """Write a YOLO data set in a new, dated directory in `out`.

    In the photos of `complete_photo_ids` every object has a box. The others are masked, except around the boxes of
    confirmed, drawn and rejected assets. Photos are not cropped, so objects have the scale that a survey sees.
    """
    complete_ids = frozenset(complete_photo_ids)
    labels_by_photo_id = _collect_labels(store, complete_ids)
    classes = sorted({each.class_name for labels in labels_by_photo_id.values() for each in labels.positives})
    if not classes:
        message = "no asset is annotated yet. Draw a box on one, or confirm one."
        raise InputError(message, path=store.path.parent, parameter="survey")
    photos = [
        (photo, labels)
        for photo in store.read(Photo)
        if (labels := labels_by_photo_id[photo.id]).positives or labels.negatives or photo.id in complete_ids
    ]
    with open_work_directory(Path(out), "dataset", [store.path], sorted(complete_ids)) as directory:
        labelled_photos = []
        for index, (photo, labels) in enumerate(photos, start=1):
            path, boxes = find_path(photo), _to_boxes(labels.positives)
            labelled = LabelledPhoto(path, photo.width_px, photo.height_px, boxes)
            if labels.unreviewed or photo.id not in complete_ids:
                masked_path = directory.scratch_directory / str(photo.id) / f"{path.stem}.jpg"
                labelled = _write_masked_photo(labelled, labels, photo.id in complete_ids, masked_path)
            labelled_photos.append(labelled)
            progress(Progress("Masking photos", index / len(photos)))
        dataset = Dataset(tuple(classes), _assign_splits(labelled_photos))
        problems = write_dataset(dataset, "yolo", directory.path, progress)
    return DatasetExport(directory.path, read_dataset(directory.path), tuple(problems))


def _collect_labels(store: Store, complete_ids: Collection[int]) -> defaultdict[int, _PhotoLabels]:
    asset_by_id = {asset.id: asset for asset in store.stream(Asset)}
    sightings = store.read(Sighting)
    drawn_asset_ids = {sighting.asset_id for sighting in sightings if sighting.drawn_by}
    labels_by_photo_id = defaultdict[int, _PhotoLabels](_PhotoLabels)
    for sighting in sightings:
        labels, asset = labels_by_photo_id[sighting.photo_id], asset_by_id.get(sighting.asset_id or 0)
        if asset and asset.status == "rejected":
            labels.negatives.append(sighting)
        elif (
            asset
            and asset.status in COUNTED_STATUSES
            and (asset.status == "confirmed" or asset.id in drawn_asset_ids or sighting.photo_id in complete_ids)
        ):
            labels.positives.append(replace(sighting, class_name=asset.class_name))
        else:
            labels.unreviewed.append(sighting)
    return labels_by_photo_id


def _to_boxes(sightings: Sequence[Sighting]) -> Boxes:
    return Boxes.from_arrays([each.box_px for each in sightings], [each.class_name for each in sightings])


def _write_masked_photo(photo: LabelledPhoto, labels: _PhotoLabels, is_complete: bool, path: Path) -> LabelledPhoto:
    image = read_photo(photo.path, MIN_DECODED_SIDE_PX)
    height, width = image.shape[:2]
    scale = width / photo.width
    reviewed = _to_boxes([*labels.positives, *labels.negatives]).scale(scale, scale)
    mask = np.full((height, width), is_complete, np.uint8)
    _fill_boxes(mask, reviewed, 1, margin_px=CONTEXT_FRACTION * max(width, height))
    _fill_boxes(mask, _to_boxes(labels.unreviewed).scale(scale, scale), 0)
    _fill_boxes(mask, reviewed, 1)
    image[mask == 0] = PADDING_COLOR
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes())
    return LabelledPhoto(path, width, height, photo.boxes.scale(scale, scale))


def _fill_boxes(mask: ImageArray, boxes: Boxes, value: int, margin_px: float = 0) -> None:
    padded = boxes.xyxy + margin_px * np.array([-1, -1, 1, 1])
    for left, top, right, bottom in padded.round().clip(0).astype(int).tolist():
        mask[top:bottom, left:right] = value


def _assign_splits(photos: Sequence[LabelledPhoto]) -> tuple[LabelledPhoto, ...]:
    """A photo is held out only if each of its classes is already in a training photo."""
    trained_classes, assigned = set[str](), []
    for index, photo in enumerate(photos):
        classes = set(photo.boxes.labels.tolist())
        is_held_out = index % VALIDATION_INTERVAL == 2 and classes <= trained_classes
        trained_classes |= classes
        assigned.append(replace(photo, split="val" if is_held_out else "train"))
    return tuple(assigned)
