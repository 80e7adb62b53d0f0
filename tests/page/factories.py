"""Stores of synthetic records, of any size, for the page and the review."""

import math

import cv2
import numpy as np

from permway.ballast.rules import format_rules, read_rules
from permway.ballast.work_sites import update_work_sites
from permway.geo.chainage import parse_chainage
from permway.survey.asset_records import Asset, AssetChange, Photo, PhotoDirectory, Sighting, TargetClass
from permway.survey.ballast_records import Bay, BayChange, StripTile, Track
from permway.survey.records import Fact, Notice, StoredImage, SurveyMetadata
from permway.survey.store import Store

SLEEPER_SPACING_M = 0.6
CLASS_NAMES = ("mast", "signal", "weight")
METRES_PER_DEGREE_LATITUDE = 111_270  # at 52° N
METRES_PER_DEGREE_LONGITUDE = 68_680
# By bay id modulo 40. None is a bay under water.
DROPS_MM = {10: 40.0, 11: 55.0, 12: 45.0, 30: 70.0, 20: None, 21: None}
REASON_BY_VERDICT = {"unknown": "not seen: under water", "insufficient": "low: 80 % of the crib is over 30 mm low"}


def encode_image(pixels, suffix=".jpg"):
    return cv2.imencode(suffix, np.asarray(pixels, np.uint8))[1].tobytes()


GRAY_JPEG = encode_image(np.full((60, 60, 3), 120))


def compute_position(along_m, across_m=0.0):
    """Return `latitude` and `longitude` keywords, relative to a line that runs north-east."""
    north_m = (along_m + across_m) / math.sqrt(2)
    east_m = (along_m - across_m) / math.sqrt(2)
    return {
        "latitude": 52 + north_m / METRES_PER_DEGREE_LATITUDE,
        "longitude": 19 + east_m / METRES_PER_DEGREE_LONGITUDE,
    }


def create_store(directory, kind):
    directory.mkdir(parents=True, exist_ok=True)
    metadata = SurveyMetadata(
        kind, "Test line", "2026-05-04T10:00:00+02:00", "0.1.0", captured="2026-04-28T09:15:00", track="Up main"
    )
    store = Store.create(directory, metadata)
    store.write([Fact("model", "Model", "lineside.onnx")])
    store.write([Notice("frame_unusable", "frame 7", "It could not be read.")])
    store.write([StoredImage("gray.jpg", GRAY_JPEG)])
    return store


def create_bay(bay_id, start="12+300", direction=1):
    drop_mm = DROPS_MM.get(bay_id % 40, 5.0)
    verdict = "unknown" if drop_mm is None else "insufficient" if drop_mm > 30 else "sufficient"
    litres = drop_mm and drop_mm / 2
    position_m = bay_id * SLEEPER_SPACING_M
    origin = parse_chainage(start)
    chainage_m = origin.metres + direction * position_m
    return Bay(
        id=bay_id,
        position_m=position_m,
        verdict=verdict,
        rule_verdict=verdict,
        reason=REASON_BY_VERDICT.get(verdict, ""),
        **dict.fromkeys(["drop_mm", "left_drop_mm", "centre_drop_mm", "right_drop_mm", "max_drop_mm"], drop_mm),
        cross_section_mm=(drop_mm,) * 24,
        missing_litres=litres,
        fill_litres=litres,
        visible_fraction=1.0 if drop_mm else 0.1,
        heaped=False,
        length_m=SLEEPER_SPACING_M,
        first_frame=bay_id,
        last_frame=bay_id + 5,
        chainage=origin.notation.format(chainage_m),
        chainage_m=chainage_m,
        image_name="gray.jpg",
        **compute_position(position_m),
    )


def create_bays(bay_count=39, **options):
    return [create_bay(bay_id, **options) for bay_id in range(1, bay_count + 1)]


def create_ballast_survey(directory, bays=None):
    bays = create_bays() if bays is None else bays
    tile_starts_m = range(0, math.ceil(len(bays) * SLEEPER_SPACING_M), 10)
    with create_store(directory, "ballast") as store:
        store.write([Track("Up main", 1435.0, format_rules(read_rules())), *bays])
        store.write([StoredImage("drop.png", encode_image(np.full((20, 100), 128 + 60), ".png"))])
        store.write(StripTile(start_m, start_m + 10.0, 2.0, "gray.jpg", "drop.png") for start_m in tile_starts_m)
        update_work_sites(store)
    return directory


def create_asset_survey(directory, asset_count=12, class_names=CLASS_NAMES):
    """Groups of three assets have one position and one photo, and are 50 m apart. Asset 5 is doubtful."""
    with create_store(directory, "assets") as store:
        store.write([PhotoDirectory(str(directory.parent / "photos"))])
        store.write(TargetClass(name, 2) for name in class_names)
        for photo_id in range(asset_count // 3 + 1):
            store.write([Photo(photo_id, f"{photo_id}.jpg", 400, 300, **compute_position(50 * photo_id, 15))])
        for index in range(asset_count):
            photo_id, class_index = divmod(index, 3)
            class_name = class_names[class_index]
            asset_id = index + 1
            status = "doubtful" if asset_id == 5 else "found"
            asset = Asset(
                id=asset_id,
                class_name=class_name,
                detected_class=class_name,
                status=status,
                detected_status=status,
                uncertainty_m=0.2 + index % 7 / 10,
                sighting_count=1,
                confidence=0.5 + index % 40 / 100,
                method="triangulated",
                **compute_position(50 * photo_id),
            )
            left_px = 100.0 + 50 * class_index
            box_px = (left_px, 100.0, left_px + 40, 200.0)
            crop_box_px = (left_px - 40, 90, left_px + 80, 210)
            sighting = Sighting(asset_id, photo_id, class_name, 0.8, *box_px, asset_id, "gray.jpg", crop_box_px)
            store.write([asset, sighting])
    return directory


def create_ballast_changes(directory):
    changes_by_bay_id = {3: ("worse", 10.0, 45.0), 5: ("filled", 60.0, 5.0), 8: ("not_compared", None, 5.0)}
    with create_store(directory, "ballast-changes") as store:
        for bay_id in range(1, 20):
            change, old_drop_mm, new_drop_mm = changes_by_bay_id.get(bay_id, ("unchanged", 5.0, 6.0))
            record = BayChange(
                change=change,
                position_m=bay_id * SLEEPER_SPACING_M,
                old_drop_mm=old_drop_mm,
                new_drop_mm=new_drop_mm,
                old_bay=bay_id,
                new_bay=bay_id,
                change_mm=old_drop_mm and new_drop_mm - old_drop_mm,
                reason="" if old_drop_mm else "unknown in the old survey",
                old_image_name="gray.jpg",
                new_image_name="gray.jpg",
            )
            store.write([record])
    return directory


def create_asset_changes(directory):
    with create_store(directory, "asset-changes") as store:
        for index, change in enumerate(["unchanged", "unchanged", "new", "missing", "not_covered"]):
            fields = compute_position(50 * index)
            if change != "new":
                fields |= {"old_id": f"M{index}", "old_image_name": "gray.jpg"}
            if change in ("new", "unchanged"):
                fields |= {"new_id": str(index), "new_image_name": "gray.jpg"}
            store.write([AssetChange(change, "mast", **fields)])
    return directory
