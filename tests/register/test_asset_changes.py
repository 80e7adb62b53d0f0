import json
import shutil
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import cv2
import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis.strategies import lists, one_of, sampled_from, text
from register_factory import write_table

from permway import compare_assets, open_survey, survey_assets
from permway.assets.owner_register.reading import read_register
from permway.assets.pairing import PointSet, pair_assets, pair_points
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.flight_scene import SceneAsset
from permway.errors import InputError
from permway.geo.crs import LocalGrid, to_grid
from permway.survey.asset_records import Asset, AssetChange, PhotoDirectory
from permway.survey.records import SurveyMetadata
from permway.survey.store import Store

OLD_PLAN = FlightPlan(length_m=400, width_px=480)
NEW_PLAN = replace(OLD_PLAN, poses="gnss", captured=datetime(2026, 5, 12, 9, 30))
OLD_FLIGHT = simulate_flight(OLD_PLAN, seed=3)
REMOVED_ASSET = next(asset for asset in OLD_FLIGHT.assets if asset.class_name == "mast" and 140 < asset.along_m < 200)
ADDED_ASSET = SceneAsset("signal", 130, 7)
EXPECTED_CHANGES = [("missing", "mast"), ("new", "signal")]
REVERSED_CHANGES = [("missing", "signal"), ("new", "mast")]
METRES_PER_DEGREE = 111_270  # of latitude, at 52° N


def update_metadata(survey_directory, **fields):
    with Store.open(survey_directory, writable=True) as store:
        store.replace(SurveyMetadata, [replace(store.metadata, **fields)])


def create_survey(flight, directory, track):
    write_flight(flight, directory)
    survey_directory = survey_assets(directory / "photos", directory / "out", labels=directory / "labels").folder
    update_metadata(survey_directory, captured=flight.plan.captured.isoformat(), track=track)
    return survey_directory


@pytest.fixture(scope="module")
def old_survey(tmp_path_factory):
    return create_survey(OLD_FLIGHT, tmp_path_factory.mktemp("old"), track="Up")


@pytest.fixture(scope="module")
def new_survey(tmp_path_factory):
    """Two thirds of the line, flown without RTK after two changes."""
    assets = [*(asset for asset in OLD_FLIGHT.assets if asset != REMOVED_ASSET), ADDED_ASSET]
    flight = simulate_flight(NEW_PLAN, 3, assets)
    return create_survey(replace(flight, photos=flight.photos[:26]), tmp_path_factory.mktemp("new"), track="Up main")


def list_changes(result):
    rows = result.read_rows("changes.csv")
    return sorted((row["change"], row["class"]) for row in rows if row["change"] in ("new", "missing"))


def get_notice_codes(survey):
    return {notice.code for notice in survey.notices}


def test_two_surveys_give_each_change_with_both_images(permway, old_survey, new_survey, tmp_path):
    result = permway("changes", old_survey, new_survey, "-o", tmp_path)
    assert list_changes(result) == EXPECTED_CHANGES
    assert {row["change"] for row in result.read_rows("changes.csv")} == {"missing", "new", "unchanged", "not_covered"}
    assert "Common offset" in result.stdout and (result.path / "report.html").exists()
    with Store.open(result.path) as store:
        for row in store.read(AssetChange)[:2]:
            for name in (row.old_image_name, row.new_image_name):
                image = cv2.imdecode(np.frombuffer(store.read_image(name), np.uint8), cv2.IMREAD_COLOR)
                assert image.std() > 5
                # The yellow box or ring surrounds the middle.
                rows, columns = np.nonzero(image[..., 1:].min(axis=2).astype(int) - image[..., 0] > 60)
                assert rows.min() < image.shape[0] / 2 < rows.max()
                assert columns.min() < image.shape[1] / 2 < columns.max()


def test_the_earlier_survey_is_the_old_one_in_either_order(permway, old_survey, new_survey, tmp_path):
    in_order = compare_assets(open_survey(old_survey), str(new_survey), tmp_path)
    result = permway("changes", new_survey, old_survey, "-o", tmp_path)
    swapped = open_survey(result.path)
    assert list_changes(result) == EXPECTED_CHANGES
    assert (swapped.changes, swapped.facts) == (in_order.changes, in_order.facts)
    assert (get_notice_codes(in_order), get_notice_codes(swapped)) == (set(), {"surveys_swapped"})
    assert (swapped.metadata.captured, swapped.metadata.track) == (NEW_PLAN.captured.isoformat(), "Up main")
    assert result.stdout.index("2025-06-03") < result.stdout.index("2026-05-12")


def test_with_an_unknown_capture_date_the_given_order_is_kept(permway, old_survey, new_survey, tmp_path):
    undated_survey = shutil.copytree(new_survey, tmp_path / "undated")
    update_metadata(undated_survey, captured="")
    result = permway("changes", undated_survey, old_survey, "-o", tmp_path)
    assert list_changes(result) == REVERSED_CHANGES
    assert get_notice_codes(open_survey(result.path)) == {"capture_date_unknown"}


def test_a_register_keeps_its_given_role(permway, old_survey, new_survey, tmp_path):
    result = permway("changes", new_survey, old_survey / "assets.csv", "-o", tmp_path)
    assert list_changes(result) == REVERSED_CHANGES
    assert open_survey(result.path).metadata.captured == NEW_PLAN.captured.isoformat()


def test_an_exported_csv_covers_only_the_footprints_of_its_survey(permway, old_survey, new_survey, tmp_path):
    assert list_changes(permway("changes", old_survey, new_survey / "assets.csv", "-o", tmp_path)) == EXPECTED_CHANGES


def test_a_rejected_asset_is_not_compared(permway, old_survey, new_survey, tmp_path):
    reviewed_survey = shutil.copytree(new_survey, tmp_path / "reviewed")
    (added,) = (row for row in compare_assets(old_survey, new_survey, tmp_path).changes if row.change == "new")
    with Store.open(reviewed_survey, writable=True) as store:
        store.update(replace(store.read(Asset, id=int(added.new_id))[0], status="rejected"))
    assert list_changes(permway("changes", old_survey, reviewed_survey, "-o", tmp_path)) == [("missing", "mast")]


def test_a_missing_photo_directory_gives_a_notice_and_the_same_changes(permway, old_survey, new_survey, tmp_path):
    moved_survey = shutil.copytree(new_survey, tmp_path / "moved")
    with Store.open(moved_survey, writable=True) as store:
        store.replace(PhotoDirectory, [PhotoDirectory(str(tmp_path / "missing"))])
    result = permway("changes", old_survey, moved_survey, "-o", tmp_path)
    assert list_changes(result) == EXPECTED_CHANGES
    assert "notice" in result.stdout
    assert get_notice_codes(open_survey(result.path)) == {"photo_missing"}


def write_csv_register(path, rows):
    write_table(path, [["Line 3"], [], ["Asset ID", "Type", "Lat", "Lon"], *rows, ["B2", "Mast", "", ""]])


def write_polish_register(path, rows):
    """In EPSG:2180, with decimal commas. X is the northing."""
    cells = []
    for asset_id, class_name, latitude, longitude in rows:
        easting_m, northing_m = (f"{value:.2f}".replace(".", ",") for value in to_grid("2180", latitude, longitude))
        cells.append((asset_id, class_name, northing_m, easting_m))
    write_table(path, [["Nr", "Rodzaj", "X", "Y"], *cells], delimiter=";")


def write_workbook_register(path, rows):
    workbook = openpyxl.Workbook()
    workbook.active.append(("Prepared by", "J. Kowalska"))
    for sheet_rows in (rows[::2], rows[1::2]):
        sheet = workbook.create_sheet()
        for row in [("id", "class", "latitude", "longitude"), *sheet_rows]:
            sheet.append(row)
    workbook.save(path)


def write_geojson_register(path, rows):
    features = [
        {
            "type": "Feature",
            "properties": {"ID": asset_id, "Class": class_name},
            "geometry": {"type": "Point", "coordinates": [longitude, latitude]},
        }
        for asset_id, class_name, latitude, longitude in rows
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


@pytest.mark.parametrize(
    ("file_name", "write_register", "options"),
    [
        ("register.csv", write_csv_register, ()),
        ("register.csv", write_polish_register, ("--crs", "EPSG:2180")),
        ("register.xlsx", write_workbook_register, ()),
        ("register.geojson", write_geojson_register, ()),
    ],
)
def test_a_register_is_compared_in_each_format(permway, new_survey, tmp_path, file_name, write_register, options):
    rows = [
        (f"A{index}", asset.class_name.replace("_", " ").title(), asset.latitude, asset.longitude)
        for index, asset in enumerate(OLD_FLIGHT.ground_truth)
    ]
    write_register(tmp_path / file_name, [*rows, ("B1", "Milepost", *rows[3][2:])])
    result = permway("changes", tmp_path / file_name, new_survey, "-o", tmp_path, *options)
    assert list_changes(result) == EXPECTED_CHANGES
    assert [row["change"] for row in result.read_rows("changes.csv") if row["old_id"] == "B1"] == ["not_covered"]


def test_check_points_give_the_offset_and_residuals(permway, old_survey, tmp_path):
    masts = [asset for asset in OLD_FLIGHT.ground_truth if asset.class_name == "mast"][::3]
    points = [(mast.latitude - 3 / METRES_PER_DEGREE, mast.longitude) for mast in masts]
    path = write_table(tmp_path / "points.csv", [("lat", "lon"), *points])
    result = permway("changes", path, old_survey, "-o", tmp_path)
    paired_rows = [row for row in result.read_rows("changes.csv") if row["change"] == "unchanged"]
    assert [row["class"] for row in paired_rows] == ["mast"] * len(masts) and list_changes(result) == []
    assert max(float(row["residual_m"]) for row in paired_rows) < 0.6
    assert float(result.stdout.split("Common offset: ")[1].split()[0]) == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(
    ("rows", "cause", "line", "parameter"),
    [
        ([("class", "height"), ("mast", 9)], "no columns for latitude", None, "old"),
        ([("class", "lat", "lon")], "holds no positions", None, "old"),
        ([("class", "lat", "lon"), ("mast", 40, 3)], "no entry is within 20 km", None, "old"),
        ([("class", "lat", "lon"), ("mast", "north", 19)], "line 2", 2, "old"),
        ([("class", "chainage"), ("mast", "12+300")], "permway judge", None, "old"),
        ([("class", "x", "y"), ("mast", 459_000, 500_000)], "--crs", None, "crs"),
    ],
)
def test_an_invalid_register_is_located_in_the_error(permway, old_survey, tmp_path, rows, cause, line, parameter):
    path = write_table(tmp_path / "register.csv", rows)
    assert cause in permway("changes", path, old_survey, "-o", tmp_path).error_message
    with pytest.raises(InputError) as error:
        compare_assets(path, old_survey, tmp_path)
    assert (error.value.path, error.value.line, error.value.parameter) == (path, line, parameter)


def test_an_input_that_is_not_an_asset_survey_is_located_in_the_error(old_survey, tmp_path):
    register = old_survey / "assets.csv"
    comparison = compare_assets(old_survey, old_survey, tmp_path).folder
    for path, cause in (register, "both inputs are registers"), (comparison, "not assets"), (tmp_path, "no survey"):
        with pytest.raises(InputError, match=cause) as error:
            compare_assets(register, path, tmp_path)
        assert (error.value.path, error.value.parameter) == (path, "new")


def build_mast_points(positions_m):
    count = len(positions_m)
    return PointSet(positions_m, np.full(count, "mast"), np.zeros(count), np.zeros(count, bool))


@pytest.mark.parametrize("offset_m", [(0, 0), (4, 0), (0, 10.4), (-15, 12)])
def test_an_offset_equal_to_the_distance_between_adjacent_masts_is_estimated(offset_m):
    rng = np.random.default_rng(0)
    single_masts_m = [(x, y) for x in range(0, 900, 55) for y in (0, 10.4)]
    old_m = np.array([(x + shift_m, y) for x, y in single_masts_m for shift_m in ((0, 4) if x % 2 else (0,))])
    new_m = old_m[1:] + offset_m + rng.normal(0, 0.4, old_m[1:].shape)
    pairing = pair_points(build_mast_points(old_m), build_mast_points(new_m))
    assert pairing.offset_m == pytest.approx(offset_m, abs=0.3)
    assert list(pairing.old_indices) == list(pairing.new_indices + 1) == list(range(1, len(old_m)))


CELLS = one_of(sampled_from(["52", "19", "0", "", "mast", "1e308", "-91", "5790000", "rejected"]), text(max_size=4))


@given(
    sampled_from(["class,lat,lon", "x,y,status", "easting,northing,id"]), lists(lists(CELLS, max_size=3), max_size=4)
)
def test_any_register_is_read_or_raises_input_error(tmp_path_factory, header, rows):
    path = write_table(tmp_path_factory.getbasetemp() / "fuzzed.csv", [header.split(","), *rows])
    with suppress(InputError):
        register = read_register(path, "EPSG:2180", LocalGrid(52, 19))
        assert register.rows and not (np.abs(register.degrees) > (90, 180)).any()


def test_a_rejected_or_reclassified_asset_is_paired_with_its_next_detection():
    grid = LocalGrid(52, 19)
    latitudes, longitudes = grid.to_degrees(50 * np.arange(6), np.zeros(6))
    new = [
        Asset(index, "mast", latitude, longitude, 0.2, 3, "found", 0.9, "triangulated", detected_class="mast")
        for index, (latitude, longitude) in enumerate(zip(latitudes, longitudes, strict=True))
    ]
    old = [
        replace(new[0], status="rejected"),
        replace(new[1], class_name="signal", status="confirmed"),
        replace(new[2], class_name="signal", detected_class="signal"),
        replace(new[3], method="camera position"),
        *new[4:],
    ]
    pairing = pair_assets(old, new, grid)
    assert list(pairing.old_indices) == list(pairing.new_indices) == [4, 5, 0, 1]
    assert len(pair_assets([], new, grid).old_indices) == len(pair_assets(old, [], grid).old_indices) == 0
