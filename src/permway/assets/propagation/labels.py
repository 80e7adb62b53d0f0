"""Propagates the boxes of any labelling tool through a flight, and writes them as a data set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from permway.assets.photo_cache import PhotoCache
from permway.assets.propagation.propagator import BoxPropagator
from permway.assets.register.refitting import BoxPx
from permway.assets.settings import PoseSettings
from permway.assets.survey import survey_assets
from permway.datasets import Dataset, DatasetExport, LabelledPhoto, write_dataset
from permway.datasets.export import validate_format
from permway.datasets.records import Problem
from permway.datasets.writing import DatasetFormat
from permway.detection.boxes import Boxes, compute_iou
from permway.errors import InputError
from permway.progress import Progress, ProgressCallback, ignore_progress
from permway.settings import validate_keywords
from permway.survey.asset_records import GroundPoints, Photo, PhotoDirectory, Sighting
from permway.survey.directories import open_work_directory
from permway.survey.store import Store

MIN_SAME_OBJECT_IOU = 0.5  # Between a drawn box and a propagated one, as for a true positive in PASCAL VOC.


def propagate_labels(
    photos: str | Path,
    out: str | Path = "datasets",
    *,
    labels: str | Path,
    to: DatasetFormat = "yolo",
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> DatasetExport:
    """Give each object of `labels` a box in every photo that shows it, in a new, dated directory in `out`.

    `options` are the fields of `PoseSettings`. Bad input raises `InputError`.
    """
    validate_keywords(options, PoseSettings)
    validate_format(to)
    settings = PoseSettings(**options)
    identity = Path(photos).resolve(), Path(labels).resolve(), settings, to
    with open_work_directory(Path(out), f"dataset-{to}", [], identity) as directory:
        # The survey reads the labels and orients the photos, and resumes if its own inputs are unchanged.
        survey = survey_assets(
            photos, directory.scratch_directory, labels=Path(labels), progress=progress, **asdict(settings)
        )
        with Store.open(survey.folder) as store:
            records, drawn, ground = store.read(Photo), store.read(Sighting), store.read(GroundPoints)
            photo_directory = store.read(PhotoDirectory)[0].find_path(survey.folder)
        if not drawn:
            raise InputError("no photo has a box. Draw one on each object.", path=Path(labels), parameter="labels")
        propagator = BoxPropagator(records, ground, PhotoCache(photo_directory))
        propagated = _propagate_sightings(propagator, records, drawn, progress)
        dataset = _build_dataset(records, [*drawn, *propagated], photo_directory)
        write_problems = write_dataset(dataset, to, directory.path, progress)
        problems = [
            Problem(notice.message.rstrip("."), notice.subject or "the flight")
            for notice in survey.notices
            if notice.code not in ("photo_without_labels", "no_triangulation", "long_gap")  # Normal with few boxes.
        ]
    return DatasetExport(directory.path, dataset, (*problems, *write_problems))


def _propagate_sightings(
    propagator: BoxPropagator, photos: Sequence[Photo], drawn: Sequence[Sighting], progress: ProgressCallback
) -> Iterator[Sighting]:
    """Yield the new boxes. An object that was drawn in several photos is propagated once, from all of them."""
    photo_by_id = {photo.id: photo for photo in photos}
    unclaimed = defaultdict[tuple[int, str], list[Sighting]](list)  # By photo id and class.
    for sighting in drawn:
        unclaimed[sighting.photo_id, sighting.class_name].append(sighting)
    # A truncated box does not give its object's size, so it comes last. Flight order reuses the decoded photos.
    ordered = sorted(drawn, key=lambda each: (_is_truncated(each, photo_by_id[each.photo_id]), each.photo_id))
    for index, sighting in enumerate(ordered, start=1):
        if sighting not in unclaimed[sighting.photo_id, sighting.class_name]:
            continue
        unclaimed[sighting.photo_id, sighting.class_name].remove(sighting)
        group = [sighting]
        boxes = propagator.propagate_boxes(group)
        while new_members := [
            match
            for photo_id, box_px in boxes.items()
            if (match := _pop_match(unclaimed[photo_id, sighting.class_name], box_px))
        ]:
            group += new_members
            boxes = propagator.propagate_boxes(group)
        for photo_id, (left, top, right, bottom) in boxes.items():
            yield replace(sighting, photo_id=photo_id, left_px=left, top_px=top, right_px=right, bottom_px=bottom)
        progress(Progress("Propagating boxes", index / len(ordered)))


def _is_truncated(sighting: Sighting, photo: Photo) -> bool:
    return min(*sighting.box_px[:2], photo.width_px - sighting.right_px, photo.height_px - sighting.bottom_px) < 1


def _pop_match(sightings: list[Sighting], box_px: BoxPx) -> Sighting | None:
    """Remove and return the one of `sightings` that is the same object as `box_px`."""
    iou = compute_iou(np.array([box_px]), np.reshape([each.box_px for each in sightings], (-1, 4)))[0]
    return sightings.pop(int(iou.argmax())) if iou.max(initial=0) >= MIN_SAME_OBJECT_IOU else None


def _build_dataset(photos: Sequence[Photo], sightings: Sequence[Sighting], photo_directory: Path) -> Dataset:
    """It has each photo with a box or a label file."""
    boxes_by_photo_id = defaultdict(list)
    for sighting in sightings:
        boxes_by_photo_id[sighting.photo_id].append(Boxes.from_arrays(sighting.box_px, [sighting.class_name]))
    labelled_photos = (
        LabelledPhoto(
            photo_directory / photo.name,
            photo.width_px,
            photo.height_px,
            Boxes.concatenate(boxes_by_photo_id[photo.id]),
        )
        for photo in photos
        if photo.is_inspected or photo.id in boxes_by_photo_id
    )
    return Dataset(tuple(sorted({sighting.class_name for sighting in sightings})), tuple(labelled_photos))
