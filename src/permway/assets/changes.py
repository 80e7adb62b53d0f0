"""What is new and what is missing, between two asset surveys or a survey and the owner's register."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from permway.arrays import FloatArray
from permway.assets.crops import MAX_CROP_SIDE_PX, Crop, Window, draw_outline, encode_crop
from permway.assets.inventory import Comparison, Inventory
from permway.assets.originals import find_original
from permway.assets.owner_register.comparison import compare_register, swap_roles
from permway.assets.owner_register.reading import read_register
from permway.assets.survey_changes import Role, compare_inventories
from permway.errors import InputError, attach_parameter
from permway.files.images import read_photo
from permway.files.manifest import STORE_NAME
from permway.geo.crs import LocalGrid
from permway.report import write_outputs
from permway.results import Survey, SurveyPath
from permway.survey.asset_records import (
    AssetChange,
    Footprint,
    Photo,
    PhotoDirectory,
    ReferenceFrame,
    Sighting,
    TrackLine,
)
from permway.survey.chronology import order_by_capture_date
from permway.survey.defects import Defect, copy_open_defects
from permway.survey.records import Fact, Notice, StoredImage
from permway.survey.runner import open_run
from permway.survey.store import Store

ABSENCE_CROP_SIDE_M = 10.0  # the ground shown where an asset is absent: about a mast's height
ABSENCE_RING_RADIUS_M = 1.0  # chosen by inspection of the report


@dataclass(frozen=True)
class SurveyInput:
    store: Store
    inventory: Inventory


def compare_assets(
    old: SurveyPath,
    new: SurveyPath,
    out: str | Path = "surveys",
    crs: str | None = None,
    *,
    class_map: str | Path | None = None,
    line: str | None = None,
) -> Survey:
    """Write a new, dated directory in `out`, with a change for each asset.

    If both surveys have capture dates, the earlier is taken as the old one, whichever order they are given in.
    Either may be an owner's register, which has no date. `crs` is its coordinate system, if it names none,
    `class_map` a table of its types and their classes, and `line` the value of its line column to compare.
    """
    paths: dict[Role, Path] = {"old": Path(old), "new": Path(new)}
    class_map_path = Path(class_map) if class_map else None
    with ExitStack() as stack:
        stores = {role: store for role, path in paths.items() if (store := _open_store(path, role, stack))}
        if not stores:
            message = "both inputs are registers. Give the directory of an asset survey for one of them."
            raise InputError(message, path=paths["new"], parameter="new")
        diagnostics = []
        if len(stores) == 2:
            chronology = order_by_capture_date(stores["old"], stores["new"])
            stores, diagnostics = {"old": chronology.old, "new": chronology.new}, chronology.diagnostics
        latest_store = stores.get("new") or stores["old"]
        photos = [photo for photo in latest_store.stream(Photo) if photo.latitude is not None]
        grid = LocalGrid.from_positions(*np.array([(photo.latitude, photo.longitude) for photo in photos], float).T)
        surveys = {role: SurveyInput(store, Inventory(store, grid)) for role, store in stores.items()}
        paths |= {role: store.path for role, store in stores.items()}
        for role, path in paths.items():
            name = path.resolve().parent.name if role in surveys else path.name
            diagnostics.append(Fact(role, role.capitalize(), name))
        diagnostics += [notice for survey in surveys.values() for notice in survey.inventory.notices]
        if register_role := next((role for role in paths if role not in surveys), None):
            (survey,) = surveys.values()
            with attach_parameter(register_role):
                register = read_register(paths[register_role], crs, grid)
                source = _read_export_source(register.path, grid) if register.is_export else None
                track = latest_store.metadata.track
                comparison = compare_register(register, survey.inventory, class_map_path, line, track, source)
            comparison = swap_roles(comparison) if register_role == "new" else comparison
            diagnostics.append(Fact("register_role", "Role of the register", register_role))
        else:
            comparison = compare_inventories(surveys["old"].inventory, surveys["new"].inventory)
        with open_run(
            Path(out), "asset-changes", inputs=[*paths.values(), class_map_path], settings=(crs, line)
        ) as run:
            metadata = latest_store.metadata
            with run.create_store(metadata.title, captured=metadata.captured, track=metadata.track) as store:
                store.write([*diagnostics, *comparison.records])
                store.write([*latest_store.read(TrackLine), *latest_store.read(ReferenceFrame)])
                _write_changes(store, comparison, surveys)
            write_outputs(run.directory)
    return Survey(run.directory)


def _open_store(path: Path, role: Role, stack: ExitStack) -> Store | None:
    """Return None if `path` is a register."""
    if path.is_file() and path.suffix != ".sqlite":
        return None
    with attach_parameter(role):
        store = stack.enter_context(Store.open(path))
    if store.metadata.kind != "assets":
        message = f"holds {store.metadata.kind}, not assets. Give the directory of an asset survey."
        raise InputError(message, path=path, parameter=role)
    return store


def _read_export_source(path: Path, grid: LocalGrid) -> Inventory | None:
    """A survey's export, left in its directory, is complete only where that survey looked."""
    if not (path.parent / STORE_NAME).is_file():
        return None
    with Store.open(path.parent) as store:
        return Inventory(store, grid) if store.metadata.kind == "assets" else None


def _write_changes(store: Store, comparison: Comparison, surveys: dict[Role, SurveyInput]) -> None:
    changes = sorted(comparison.changes, key=lambda change: change.change not in ("missing", "new"))
    for role, survey in surveys.items():
        offset_m = comparison.offset_m if role == "new" else -comparison.offset_m
        changes = list(_attach_images(store, changes, role, survey, offset_m))
    store.replace(AssetChange, changes)
    if old := surveys.get("old"):
        defective_ids = {str(defect.subject_id) for defect in old.store.stream(Defect)}
        new_images = {
            int(change.old_id): store.read_image(change.new_image_name)
            for change in changes
            if change.old_id in defective_ids
        }
        store.write(copy_open_defects(old.store, new_images))


def _attach_images(
    store: Store, changes: list[AssetChange], role: Role, survey: SurveyInput, offset_m: FloatArray
) -> Iterator[AssetChange]:
    """Store each asset's image in `survey` or, where it is absent, one of its position moved by `offset_m` (2,).

    An asset that only one side has is boxed, and its empty position is ringed.
    """
    grid = survey.inventory.grid
    sighting_by_image_name = {each.image_name: each for each in survey.store.stream(Sighting) if each.image_box_px}
    for index, change in enumerate(changes):
        name = change.old_image_name if role == "old" else change.new_image_name
        jpeg = survey.store.read_image(name) if name else None
        if jpeg and change.change != "unchanged" and (sighting := sighting_by_image_name.get(name)):
            jpeg = _draw_box(jpeg, sighting)
        if not name and change.change == ("missing" if role == "new" else "new") and change.latitude is not None:
            name = f"position-{index}.jpg"
            position_m = np.ravel(grid.to_metres(change.latitude, np.asarray(change.longitude))) + offset_m
            try:
                footprints = survey.inventory.area.find_footprints(grid, position_m)
                jpeg = _crop_ground_position(survey.store, footprints, position_m, grid) if footprints else None
            except InputError as error:
                message = f"No image of its position in the {role} survey: {error.message.partition('. ')[0]}."
                store.write([Notice("photo_missing", f"{change.class_name} {change.old_id or change.new_id}", message)])
        name = f"{role}-{name}" if jpeg else ""
        store.write([StoredImage(name, jpeg)] if jpeg else [])
        yield replace(change, old_image_name=name) if role == "old" else replace(change, new_image_name=name)


def _draw_box(jpeg: bytes, sighting: Sighting) -> bytes:
    left, top, right, bottom = sighting.box_px
    crop = Crop(jpeg, cast(Window, sighting.image_box_px))
    return draw_outline(crop, [(left, top), (right, top), (right, bottom), (left, bottom)])


def _crop_ground_position(store: Store, footprints: list[Footprint], position_m: FloatArray, grid: LocalGrid) -> bytes:
    """Return a JPEG with a ring around `position_m` (2,), from the photo in whose footprint it is most central."""
    offsets_m = np.array([[(0, 0), (0.5, 0), (0, 0.5)]], np.float32)  # half a metre east and north give the scale
    views = []
    for footprint in footprints:
        corners_m = np.column_stack(grid.to_metres(footprint.latitudes, footprint.longitudes)) - position_m
        corners_px = np.array(footprint.corners_px, np.float32).reshape(4, 2)
        homography = cv2.getPerspectiveTransform(corners_m.astype(np.float32), corners_px)
        points_px = cv2.perspectiveTransform(offsets_m, homography)[0]
        views.append((np.linalg.norm(points_px[0] - corners_px.mean(axis=0)), footprint.photo_id, points_px))
    _, photo_id, points_px = min(views)
    x, y = points_px[0].tolist()
    radius_px = ABSENCE_CROP_SIDE_M * float(np.linalg.norm(points_px[1:] - points_px[0], 2))
    photo = store.read(Photo, id=photo_id)[0]
    path = find_original(store.read(PhotoDirectory)[0].find_path(store.path.parent), photo)
    image = read_photo(path, photo.width_px * MAX_CROP_SIDE_PX / max(2 * radius_px, 1))
    crop = encode_crop(image, photo.width_px, (x - radius_px, y - radius_px, x + radius_px, y + radius_px))
    angles_rad = np.radians(np.arange(0, 360, 10))
    ring_m = ABSENCE_RING_RADIUS_M * np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
    return draw_outline(crop, points_px[0] + ring_m @ (points_px[1:] - points_px[0]) / 0.5)
