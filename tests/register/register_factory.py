"""Asset surveys along a straight line, built from records without photos, and owners' registers of them."""

import csv
from dataclasses import replace

import numpy as np

from permway.assets.register.build import build_track_line
from permway.assets.register.derivation import RegisterLayout
from permway.demo.flight_scene import CLASSES, SceneAsset
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import Asset, Footprint, Photo, PhotoDirectory, ReferenceFrame, TargetClass
from permway.survey.records import SurveyMetadata
from permway.survey.route_records import Route
from permway.survey.store import Store

GRID = LocalGrid(52, 19)  # the line runs east from its origin
START_M = 57_000
TYPE_NAMES = {
    "mast": "OLE structure",
    "weights": "Tensioner",
    "signal": "Colour light",
    "crossing_light": "Wig-wag",
    "barrier": "LC machine",
}
HEADER = ["Structure No", "Type", "Chainage", "Side", "Offset (m)"]


def create_survey(directory, scene, length_m, direction=1, track="", has_route=True):
    """`scene` has SceneAssets, which the survey finds to 0.2 m. With `direction` -1, chainage falls eastwards."""
    rng = np.random.default_rng(0)
    ends = [tuple(values.tolist()) for values in GRID.to_degrees([0, length_m], [0, 0])]
    route = Route("line.geojson", *ends, "start", "57+000", (0.0,), (START_M,), direction)
    east_m = np.arange(0, length_m + 1, 20)
    photos = [
        Photo(index + 1, f"{index}.jpg", 800, 600, *map(float, GRID.to_degrees(x, 0))) for index, x in enumerate(east_m)
    ]
    footprints = [
        Footprint(
            photo.id,
            *(tuple(each.tolist()) for each in GRID.to_degrees(x + np.array([-30, 30, 30, -30]), [20, 20, -20, -20])),
            (0, 0, 800, 0, 800, 600, 0, 600),
        )
        for photo, x in zip(photos, east_m, strict=True)
    ]
    assets = []
    for index, each in enumerate(scene):
        degrees = map(float, GRID.to_degrees(*rng.normal((each.along_m, -each.offset_m), 0.2)))
        assets.append(
            Asset(
                index + 1,
                each.class_name,
                *degrees,
                0.3,
                4,
                "found",
                0.9,
                "triangulated",
                detected_class=each.class_name,
            )
        )
    assets = RegisterLayout(photos, ReferenceFrame(), route).derive_assets(assets)
    directory.mkdir()
    with Store.create(
        directory, SurveyMetadata("assets", "Line", "2026-09-21T16:00:00+02:00", "0", "", track)
    ) as store:
        store.write([*photos, *footprints, *assets, *(TargetClass(name, 2) for name in CLASSES)])
        store.write([PhotoDirectory(str(directory)), build_track_line(assets, route.centreline), *[route] * has_route])
    return directory


def build_even_row(count, offsets_m=(-5.2, 5.2)):
    return [SceneAsset("mast", 50.0 * (index + 1), offset_m) for index in range(count) for offset_m in offsets_m]


def list_register_rows(scene, shift_m=0.0, direction=1, noise_m=0.3):
    """Return a row under HEADER for each SceneAsset. Its id is G/ and its index, and offsets are from the rail."""
    rng, rows = np.random.default_rng(1), []
    for index, asset in enumerate(scene):
        chainage_m = round(START_M + direction * asset.along_m - shift_m + rng.normal(0, noise_m))
        side = "R" if direction * asset.offset_m > 0 else "L"
        chainage = f"{chainage_m // 1000}+{chainage_m % 1000:03}"
        rows.append(
            [
                f"G/{index}",
                TYPE_NAMES.get(asset.class_name, asset.class_name),
                chainage,
                side,
                round(abs(asset.offset_m) - 2, 1),
            ]
        )
    return rows


def move_scene(scene, distance_m):
    return [replace(asset, along_m=asset.along_m + distance_m) for asset in scene]


def write_table(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path
