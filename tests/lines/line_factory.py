"""Synthetic stores of stretches of one line, which overlap as real surveys do."""

import io
from dataclasses import replace

import cv2
import numpy as np

from permway import Survey
from permway.ballast.judging import build_track_record, write_located_bays
from permway.ballast.locator import BayLocator
from permway.ballast.rules import read_rules
from permway.ballast.settings import LocationSettings
from permway.survey.asset_records import (
    Asset,
    Footprint,
    Photo,
    PhotoDirectory,
    ReferenceFrame,
    Sighting,
    TargetClass,
)
from permway.survey.ballast_records import BaySurface, FramePosition, StripTile
from permway.survey.records import StoredImage, SurveyMetadata
from permway.survey.store import Store

CRIB_SHAPE = (40, 124)
SLEEPER_WIDTH_M = 0.26
LINE_START_M = 12_000
MAST_SPACING_M, PHOTO_SPACING_M, FOOTPRINT_RADIUS_M = 50, 10, 24
SIGHTINGS_PER_ASSET, CROPS_PER_ASSET = 6, 3
METRES_PER_DEGREE_LATITUDE, METRES_PER_DEGREE_LONGITUDE = 111_270, 68_680  # at 52° N
SMALL_JPEG = cv2.imencode(".jpg", np.full((8, 8, 3), 120, np.uint8))[1].tobytes()


def create_store(directory, kind, captured, track):
    directory.mkdir(parents=True)
    return Store.create(
        directory, SurveyMetadata(kind, directory.name, "2026-12-01T10:00:00+01:00", "0", captured, track)
    )


def get_sleepers_m(bay_count):
    """Return the first `bay_count` + 1 sleepers of the line."""
    return np.r_[0, np.cumsum(np.random.default_rng(0).normal(0.65, 0.025, bay_count))]


def create_ballast_survey(
    directory,
    bay_indices,
    drops_mm=None,
    *,
    captured="2026-05-04T10:00:00",
    track="Up main",
    chainage_error_m=0.0,
    stones_seed=0,
    rules=None,
    jpeg=SMALL_JPEG,
    period=None,
):
    """Survey these bays of the line; a descending range runs against the chainage.

    `drops_mm` maps a bay's index to its drop, which can be a row from left to right, or NaN for water. With
    `chainage_error_m` None, there is no chainage. Another `stones_seed` is the same track after tamping. The line
    repeats every `period` bays.
    """
    direction, rules = bay_indices.step, rules or read_rules()
    sleepers_m = get_sleepers_m(max(bay_indices) + 1)
    if period:
        sleepers_m[period:] = sleepers_m[period] + sleepers_m[: len(sleepers_m) - period].copy()
    origin_m = sleepers_m[bay_indices[0] + (direction < 0)]
    with create_store(directory, "ballast", captured, track) as store:
        for bay_id, index in enumerate(bay_indices, start=1):
            stones_mm = np.random.default_rng([stones_seed, index % period if period else index]).normal(
                0, 6, CRIB_SHAPE
            )
            grid = io.BytesIO()
            np.save(grid, (stones_mm + (drops_mm or {}).get(index, 0))[::direction, ::direction].astype(np.float16))
            start_m, end_m = sorted(direction * (sleepers_m[index : index + 2] - origin_m))
            edges_m = start_m + SLEEPER_WIDTH_M / 2, end_m - SLEEPER_WIDTH_M / 2
            surface = BaySurface(bay_id, *edges_m, 1.24, 0.01, grid.getvalue(), 0, 1, image_name=f"bay-{bay_id}.jpg")
            store.write([surface, StoredImage(surface.image_name, jpeg)])
        for start_m in range(0, int(end_m) + 1, 12):
            tile = StripTile(start_m, min(start_m + 12, end_m), 2.0, f"strip-{start_m}.jpg", f"drop-{start_m}.png")
            drop_png = cv2.imencode(".png", np.full((20, 120), 128, np.uint8))[1].tobytes()
            store.write([tile, StoredImage(tile.image_name, jpeg), StoredImage(tile.drop_image_name, drop_png)])
        store.write(FramePosition(index, None, index * end_m, False, frame_number=index) for index in range(2))
        store.write([build_track_record(track, 1435, rules)])
        location = LocationSettings()
        if chainage_error_m is not None:
            kilometres, metres = divmod(LINE_START_M + origin_m + chainage_error_m, 1000)
            location = LocationSettings(start=f"{kilometres:.0f}+{metres:07.3f}", falling=direction < 0)
        write_located_bays(store, rules, BayLocator(location, [0, 1], [None, None]))
    return Survey(directory)


def get_degrees(along_m, across_m=0.0):
    """The line runs due north."""
    return 50 + along_m / METRES_PER_DEGREE_LATITUDE, 19 + across_m / METRES_PER_DEGREE_LONGITUDE


def list_objects(start_m, end_m):
    """Return the class of each object by its position along and across: a pair of masts, and a weight on one."""
    first_m = -(-start_m // MAST_SPACING_M) * MAST_SPACING_M
    return {
        (along_m, across_m): class_name
        for along_m in range(first_m, end_m + 1, MAST_SPACING_M)
        for across_m, class_name in ((-5, "mast"), (5, "mast"), (5.3, "weight"))
    }


def create_asset_survey(
    directory,
    start_m,
    end_m,
    objects=None,
    *,
    captured="2026-05-04T10:00:00",
    track="Up main",
    error_m=0.0,
    jpeg=SMALL_JPEG,
):
    """Fly from `start_m` to `end_m`, and find `objects`, with all positions `error_m` too far north."""
    objects = list_objects(start_m, end_m) if objects is None else objects
    photo_positions_m = range(start_m, end_m + 1, PHOTO_SPACING_M)
    with create_store(directory, "assets", captured, track) as store:
        store.write([PhotoDirectory(str(directory.parent / f"{directory.name} photos")), ReferenceFrame()])
        store.write(TargetClass(name, 2) for name in ("mast", "signal", "weight"))
        for photo_id, along_m in enumerate(photo_positions_m, start=1):
            corners = [
                get_degrees(along_m + error_m + north * FOOTPRINT_RADIUS_M, east * FOOTPRINT_RADIUS_M)
                for east, north in ((-1, 1), (1, 1), (1, -1), (-1, -1))
            ]
            footprint = Footprint(photo_id, *zip(*corners, strict=True), (0, 0, 400, 0, 400, 300, 0, 300))
            store.write([Photo(photo_id, f"{photo_id}.jpg", 400, 300, *get_degrees(along_m + error_m)), footprint])
        for asset_id, ((along_m, across_m), class_name) in enumerate(objects.items(), start=1):
            photo_id = min(1 + (along_m - start_m) // PHOTO_SPACING_M, len(photo_positions_m))
            for index in range(SIGHTINGS_PER_ASSET):
                sighting_id = asset_id * SIGHTINGS_PER_ASSET + index
                sighting = Sighting(sighting_id, photo_id, class_name, 0.8, 100, 100, 140, 200, asset_id)
                if index < CROPS_PER_ASSET:
                    sighting = replace(
                        sighting, image_name=f"sighting-{sighting_id}.jpg", image_box_px=(60, 90, 180, 210)
                    )
                    store.write([StoredImage(sighting.image_name, jpeg)])
                store.write([sighting])
            asset = Asset(
                asset_id,
                class_name,
                *get_degrees(along_m + error_m, across_m),
                uncertainty_m=0.2,
                sighting_count=SIGHTINGS_PER_ASSET,
                status="found",
                confidence=0.8,
                method="triangulated",
                detected_class=class_name,
                image_name=f"sighting-{asset_id * SIGHTINGS_PER_ASSET}.jpg",
                carrier_ids=(list(objects).index((along_m, 5)) + 1,) if class_name == "weight" else (),
            )
            store.write([asset])
    return Survey(directory)


def index_assets(survey):
    """Return the assets by their position along, to the nearest 10 m, and across."""
    return {
        (
            round((asset.latitude - 50) * METRES_PER_DEGREE_LATITUDE / 10) * 10,
            round((asset.longitude - 19) * METRES_PER_DEGREE_LONGITUDE, 1),
        ): asset
        for asset in survey.assets
    }
