"""Trains a model on a survey's annotations, and makes a new survey that has both them and the model's detections."""

import filecmp
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from permway.assets.defect_proposals import split_sightings, withdraw_defect_assets, write_proposed_defects
from permway.assets.poses.discovery import find_photos
from permway.assets.poses.flight import SourcePhoto
from permway.assets.previous import find_known_ids, update_inherited_assets
from permway.assets.register import Register, build_register
from permway.assets.register.derivation import DERIVED_CODES, RegisterLayout, describe_assets
from permway.assets.settings import DetectionSettings
from permway.assets.sightings import PhotoReader
from permway.assets.sources import load_box_source
from permway.assets.survey import POSES_NAME, attach_crops
from permway.assets.training_data import export_training_dataset
from permway.detection.boxes import compute_iou
from permway.errors import InputError
from permway.files.atomic import write_atomically
from permway.geo.crs import WGS84
from permway.progress import Progress, ProgressCallback, ignore_progress
from permway.report import write_outputs
from permway.results import Survey, SurveyPath, open_survey
from permway.review.edits import MAX_NAME_LENGTH, allocate_id
from permway.review.photos import PhotoFiles
from permway.settings import validate_keywords
from permway.survey.asset_records import (
    Asset,
    Footprint,
    GroundPoints,
    Photo,
    PhotoDirectory,
    ReferenceFrame,
    Sighting,
    TargetClass,
    TrackLine,
)
from permway.survey.decisions import Decision, DecisionLog, apply_asset_decisions
from permway.survey.defects import Defect, locate_defect
from permway.survey.lineage import is_combined
from permway.survey.records import MODEL_HASH_CODE, Fact, Notice, StoredImage
from permway.survey.routes import read_route
from permway.survey.runner import Run, open_run
from permway.survey.store import Store
from permway.training.settings import TrainingSettings, require_libraries
from permway.training.train import train_detector

# A detection is of a reviewed asset if either holds. Both were chosen by inspection.
MIN_MATCH_IOU = 0.4  # the median over the photos with a box of both; a part's IoU with its carrier is far lower
MAX_MATCH_DISTANCE_M = 1.0  # for the same class, if their boxes overlap at all
# The codes that describe one round's boxes, and so do not carry over to the next.
_ROUND_CODES = (
    *("model", MODEL_HASH_CODE, "labels", "detected_from", "defect_classes"),
    *("label_problem", "photo_without_labels", "class_name_merged"),
    *("detection_limit", "duplicate_photo", "photo_blank", "camera_position_only", "no_triangulation"),
    *DERIVED_CODES,
)


def detect_remaining_assets(
    survey: SurveyPath,
    out: str | Path = "surveys",
    *,
    model_directory: str | Path = "models",
    model_name: str = "",
    photos: str | Path | None = None,
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> Survey:
    """Train on the survey's reviewed assets, detect in all its photos, and write a new, dated survey in `out`.

    Reviewed assets keep their ids, boxes and decisions; unreviewed ones are replaced by the new detections. The model
    is kept in `model_directory` as `model_name`.onnx. `options` are the fields of `TrainingSettings`.
    """
    validate_keywords(options, TrainingSettings)
    settings, original = TrainingSettings(**options), open_survey(survey)
    require_libraries(settings.arch)
    with Store.open(original.folder) as source:
        if is_combined(source):
            message = "this survey is combined. Detect the rest in each of its sources, and combine them again."
            raise InputError(message, path=original.folder, parameter="survey")
        if not source.count(ReferenceFrame):
            message = "this survey has no oriented photos. Give an asset survey, made with this version."
            raise InputError(message, path=original.folder, parameter="survey")
    photo_files = PhotoFiles(Path(photos or original.photo_directory or original.folder))
    source_photos = _find_source_photos(photo_files, original.photos)
    inputs = [source.path, *(photo.path for photo in source_photos)]
    with open_run(Path(out), "assets", inputs=inputs, settings=(settings, model_name), progress=progress) as run:
        trained_path = _train_model(original, photo_files, run, progress, options)
        model_path = _keep_model(trained_path, Path(model_directory), model_name or original.metadata.title)
        box_source = load_box_source(DetectionSettings(model=model_path, device=settings.device), source_photos)
        reader = PhotoReader(run, source_photos, box_source.boxes)
        inspection = reader.inspect_photos()
        progress(Progress("Placing the assets", 1.0))
        metadata = original.metadata
        with run.create_store(metadata.title, captured=metadata.captured, track=metadata.track) as store:
            with Store.open(original.folder) as source:  # only now, so that decisions made during training are kept
                store.copy_from(source)
            records = [
                replace(photo, is_inspected=photo.is_complete or photo.id in inspection.inspected_ids)
                for photo in store.stream(Photo)
            ]
            store.replace(Photo, records)
            store.replace(PhotoDirectory, [PhotoDirectory.from_paths(photo_files.directory, run.directory)])
            for code in _ROUND_CODES:
                store.delete(Fact, code=code)
                store.delete(Notice, code=code)
            store.write([*box_source.diagnostics, Fact("detected_from", "Trained on", original.folder.name)])
            stored_notices = store.read(Notice)
            store.write(notice for notice in inspection.notices if notice not in stored_notices)
            ground, frame = store.read(GroundPoints), store.read(ReferenceFrame)[0]
            sightings, defect_sightings = split_sightings(inspection.sightings, box_source.defect_classes)
            defect_sightings += withdraw_defect_assets(store, box_source.defect_classes)
            register = build_register(
                records, sightings, box_source.classes, ground, frame=frame, route=read_route(store)
            )
            _merge_register(store, register, reader, RegisterLayout.from_store(store))
            write_proposed_defects(store, defect_sightings, reader)
        if (original.folder / POSES_NAME).is_file():
            shutil.copyfile(original.folder / POSES_NAME, run.directory / POSES_NAME)
        write_outputs(run.directory)
    return Survey(run.directory)


def _find_source_photos(photo_files: PhotoFiles, photos: Sequence[Photo]) -> list[SourcePhoto]:
    """Return the files in the order of `photos`, so that each keeps its id."""
    by_name = {photo.name: photo for photo in find_photos(photo_files.directory).photos}
    for photo in photos:
        path = photo_files.find_path(photo)
        if photo.name not in by_name:
            raise InputError("the survey's photo cannot be read. Copy it again.", path=path, parameter="photos")
    return [by_name[photo.name] for photo in photos]


def _train_model(
    survey: Survey, photo_files: PhotoFiles, run: Run, progress: ProgressCallback, options: dict[str, Any]
) -> Path:
    """The data set and the model are in the run's scratch directory, where a resumed run finds them."""
    directory = run.scratch_directory / "training"
    if model_path := next(directory.glob("model-*/*.onnx"), None):
        return model_path
    if not (dataset_directory := next(directory.glob("dataset-*"), None)):
        complete_ids = [photo.id for photo in survey.photos if photo.is_complete]
        with Store.open(survey.folder) as store:
            export = export_training_dataset(store, photo_files.find_path, directory, complete_ids, progress)
        dataset_directory = export.directory
    progress(Progress("Loading the network", 0.0))
    return train_detector(dataset_directory, directory, progress=progress, **options).model_path


def _keep_model(path: Path, directory: Path, name: str) -> Path:
    """Copy the model under `name`, with a number after it if another model has that name."""
    stem = re.sub(r"[^\w ()+-]+", "-", name)[:MAX_NAME_LENGTH].strip(" -") or "model"
    directory.mkdir(parents=True, exist_ok=True)
    targets = (directory / (f"{stem} ({number}).onnx" if number > 1 else f"{stem}.onnx") for number in count(1))
    target = next(each for each in targets if not each.exists() or filecmp.cmp(path, each, shallow=False))
    if not target.exists():
        with write_atomically(target) as temporary_path:
            shutil.copyfile(path, temporary_path)
    return target


def _merge_register(store: Store, register: Register, reader: PhotoReader, layout: RegisterLayout) -> None:
    """Replace the store's unreviewed assets with those of `register` that are not reviewed ones."""
    asset_offset, sighting_offset = allocate_id(store, Asset), allocate_id(store, Sighting)
    reviewed_ids = {decision.subject_id for decision in store.stream(Decision)}
    assets = {asset.id: asset for asset in store.stream(Asset) if asset.id in reviewed_ids}
    for sighting in store.read(Sighting):
        if sighting.asset_id not in assets:
            store.delete(StoredImage, name=sighting.image_name)
    sightings = [sighting for sighting in store.stream(Sighting) if sighting.asset_id in assets]
    matches = _match_assets(register, assets, sightings)
    replaced = [asset for asset in store.stream(Asset) if asset.id not in assets]
    known_ids = find_known_ids(store, [asset for asset in register.assets if asset.id not in matches], replaced)
    new_ids = (asset.id for asset in register.assets if asset.id not in matches and asset.id not in known_ids)
    id_map = matches | known_ids | {detected_id: index for index, detected_id in enumerate(new_ids, start=asset_offset)}

    def rename_image(name: str) -> str:
        return name and f"round-{sighting_offset}-{name}"

    images = {}
    for record in attach_crops(register, reader):
        if isinstance(record, StoredImage):
            images[record.name] = replace(record, name=rename_image(record.name))
        elif isinstance(record, Sighting) and record.asset_id not in matches:
            store.write([images[record.image_name]] if record.image_name else [])
            asset_id, image_name = id_map.get(record.asset_id or 0), rename_image(record.image_name)
            sightings.append(replace(record, id=record.id + sighting_offset, asset_id=asset_id, image_name=image_name))
        elif isinstance(record, Asset):
            asset_id = id_map[record.id]
            asset = assets.get(asset_id) or replace(record, id=asset_id, image_name=rename_image(record.image_name))
            carrier_ids = [*(asset.carrier_ids if record.id in matches else ()), *map(id_map.get, record.carrier_ids)]
            carriers = tuple(each for each in dict.fromkeys(carrier_ids) if each and each != asset_id)
            assets[asset_id] = replace(asset, carrier_ids=carriers)
    decisions = DecisionLog(store.stream(Decision)).group_by_subject(known_ids.values())
    for asset_id, carried in decisions.items():
        assets[asset_id] = apply_asset_decisions(assets[asset_id], carried)
    derived = layout.derive_assets(sorted(assets.values(), key=lambda asset: asset.id))
    store.replace(Asset, derived)
    store.replace(Sighting, sightings)
    store.write(describe_assets(derived))
    store.write(each for each in register.records if isinstance(each, Notice) and each.code not in DERIVED_CODES)
    for record_type in (Footprint, TargetClass, TrackLine):
        store.replace(record_type, [record for record in register.records if isinstance(record, record_type)])
    update_inherited_assets(store, replaced)
    for defect in store.read(Defect):
        if defect.subject_id:
            store.update(locate_defect(defect, next(store.stream(Asset, id=defect.subject_id), None)))


def _match_assets(register: Register, reviewed: dict[int, Asset], sightings: Iterable[Sighting]) -> dict[int, int]:
    """Return the id of the reviewed asset that a detected one shows, by the detected one's id."""
    reviewed_by_photo_id = defaultdict[int, list[Sighting]](list)
    for sighting in sightings:
        reviewed_by_photo_id[sighting.photo_id].append(sighting)
    ious = defaultdict[tuple[int, int], list[float]](list)
    for detection in register.sightings:
        if detection.asset_id and (others := reviewed_by_photo_id[detection.photo_id]):
            row = compute_iou(np.array([detection.box_px]), np.array([other.box_px for other in others]))[0]
            for other, iou in zip(others, row.tolist(), strict=True):
                ious[detection.asset_id, other.asset_id or 0].append(iou)
    detected, matches = {asset.id: asset for asset in register.assets}, {}
    for iou, detected_id, reviewed_id in sorted((median(values), *ids) for ids, values in ious.items() if any(values)):
        first, second = detected[detected_id], reviewed[reviewed_id]
        distance_m = WGS84.inv(first.longitude, first.latitude, second.longitude, second.latitude)[2]
        if iou >= MIN_MATCH_IOU or (first.class_name == second.class_name and distance_m < MAX_MATCH_DISTANCE_M):
            matches[detected_id] = reviewed_id  # the highest IoU comes last
    return matches
