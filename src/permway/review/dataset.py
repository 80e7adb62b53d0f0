"""Exports a reviewed asset survey as a data set, so that the next model is trained on the corrections."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from permway.datasets import Dataset, DatasetExport, LabelledPhoto, write_dataset
from permway.detection.boxes import Boxes
from permway.errors import InputError
from permway.report.kinds import get_kind_spec
from permway.results import SurveyPath
from permway.review.photos import PhotoFiles
from permway.survey.asset_records import COUNTED_STATUSES, Asset, Photo, PhotoDirectory, Sighting, TargetClass
from permway.survey.defects import Defect, DefectSighting
from permway.survey.directories import open_work_directory
from permway.survey.store import Store


def export_reviewed_dataset(survey: SurveyPath, out: str | Path, *, photos: str | Path | None = None) -> DatasetExport:
    """Write a YOLO data set in a new, dated directory in `out`. `photos` is the photos' directory, if it has moved.

    It has each photo that shows a confirmed or rejected asset and no doubtful one, or that has an inspector's box.
    The box of a rejected or doubtful asset is omitted, so a detector learns that region as background.
    """
    with Store.open(Path(survey)) as store:
        if get_kind_spec(store).subject_type is not Asset:
            message = f"this survey's kind is {store.metadata.kind}. Give the directory of an asset survey."
            raise InputError(message, path=Path(survey), parameter="survey")
        photo_directory = Path(photos or store.read(PhotoDirectory)[0].find_path(store.path.parent))
        dataset = _build_dataset(store, PhotoFiles(photo_directory))
    with open_work_directory(Path(out), "dataset", inputs=[store.path], settings=photo_directory) as work_directory:
        problems = write_dataset(dataset, "yolo", work_directory.path)
    return DatasetExport(work_directory.path, dataset, tuple(problems))


def _build_dataset(store: Store, photo_files: PhotoFiles) -> Dataset:
    asset_by_id = {asset.id: asset for asset in store.stream(Asset)}
    statuses_by_photo_id = defaultdict(set)
    sightings_by_photo_id = defaultdict(list)
    for sighting in store.stream(Sighting):
        if sighting.asset_id is None:
            continue
        asset = asset_by_id[sighting.asset_id]
        statuses_by_photo_id[sighting.photo_id].add(asset.status)
        if asset.status in COUNTED_STATUSES:
            sightings_by_photo_id[sighting.photo_id].append(replace(sighting, class_name=asset.class_name))

    kind_by_defect_id = {defect.id: defect.kind for defect in store.stream(Defect) if defect.status != "dismissed"}
    for box in store.stream(DefectSighting):
        if kind := kind_by_defect_id.get(box.defect_id):
            left, top, right, bottom = box.box_px
            sightings_by_photo_id[box.photo_id].append(Sighting(0, box.photo_id, kind, 1, left, top, right, bottom))

    labelled_photos = []
    for photo in store.read(Photo):
        statuses = statuses_by_photo_id[photo.id]
        is_edited = any(sighting.drawn_by for sighting in sightings_by_photo_id[photo.id])
        if is_edited or (statuses & {"confirmed", "rejected"} and "doubtful" not in statuses):
            labelled_photos.append(_label_photo(photo_files, photo, sightings_by_photo_id[photo.id]))
    if not labelled_photos:
        message = "no photo is reviewed yet. Confirm or reject the doubtful assets, and some others."
        raise InputError(message, path=store.path.parent, parameter="survey")

    target_classes = [target.name for target in store.stream(TargetClass)]
    used_classes = {label for photo in labelled_photos for label in photo.boxes.labels.tolist()}
    added_classes = sorted(used_classes.difference(target_classes))
    return Dataset((*target_classes, *added_classes), tuple(labelled_photos))


def _label_photo(photo_files: PhotoFiles, photo: Photo, sightings: Sequence[Sighting]) -> LabelledPhoto:
    boxes = Boxes.from_arrays([each.box_px for each in sightings], [each.class_name for each in sightings])
    return LabelledPhoto(photo_files.find_path(photo), photo.width_px, photo.height_px, boxes)
