import json
import shutil

import numpy as np
import pytest
from survey_helpers import run_survey

from permway import InputError, describe_input, judge_survey, open_review
from permway.demo.flight import FlightPlan, simulate_flight
from permway.geo.crs import find_datum_shift, get_height_unit_m

pytestmark = pytest.mark.usefixtures("memoized_orientation")

FLIGHT = simulate_flight(FlightPlan(length_m=120, width_px=400), seed=3)


def get_degrees(along_m, right_m=0.0):
    return np.transpose(FLIGHT.grid.to_degrees(*FLIGHT.line.to_world(np.array(along_m), right_m).T[:2])).tolist()


@pytest.fixture(scope="module")
def survey(module_flight_directory):
    """With no centreline."""
    survey = run_survey(module_flight_directory, fixed_poses=True)
    with open_review(survey) as review:
        review.record_defect(1, "leaning", "low")
    return survey


@pytest.fixture
def location_options(tmp_path):
    """A line with a siding on its right, and posts that fall from km 57 and stand 1 % closer than they say."""
    tracks = ({"name": "Up main"}, 0.0), ({"service": "siding"}, 4.5)
    features = [
        {
            "type": "Feature",
            "properties": properties,
            "geometry": {
                "type": "LineString",
                "coordinates": np.flip(get_degrees(range(0, 200, 10), right_m), 1).tolist(),
            },
        }
        for properties, right_m in tracks
    ]
    (tmp_path / "network.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    rows = [
        f"{lat};{lon};{km}" for (lat, lon), km in zip(get_degrees([0, 99, 198]), ("57", "56,9", "56,8"), strict=True)
    ]
    (tmp_path / "km posts.csv").write_text("\n".join(["Latitude;Longitude;Chainage", *rows]))
    return {"centreline": tmp_path / "network.geojson", "posts": tmp_path / "km posts.csv"}


def test_a_finished_survey_is_given_its_chainage_from_posts(permway, survey, location_options):
    result = permway(
        "judge", survey.folder, *(each for name, path in location_options.items() for each in (f"--{name}", path))
    )
    rows = result.read_rows("assets.csv")
    assert len(rows) == len(survey.assets) > 3
    for row in rows:
        position = float(row["latitude"]), float(row["longitude"])
        expected = min(
            FLIGHT.ground_truth, key=lambda asset: np.hypot(*np.subtract(position, (asset.latitude, asset.longitude)))
        )
        assert float(row["chainage_m"]) == pytest.approx(57_000 - expected.along_m / 0.99, abs=1.5)
        assert float(row["offset_m"]) == pytest.approx(-expected.offset_m, abs=float(row["uncertainty_m"]))
        assert row["side"] == ("left" if expected.offset_m > 0 else "right")
        assert row["nearest_track"] == ("siding (feature 2)" if expected.offset_m > 0 else "Up main")
    assert result.read_rows("defects.csv")[0]["chainage"] == rows[0]["chainage"] != ""


def test_a_later_start_replaces_the_posts_and_needs_no_file(survey, location_options):
    located = judge_survey(survey, **location_options)
    for path in location_options.values():
        path.unlink()
    asset = judge_survey(located, start="3+000").assets[0]
    assert asset.chainage_m == pytest.approx(3000 + asset.distance_m)
    assert asset.offset_m == -located.assets[0].offset_m
    assert judge_survey(located, replace_location=True).assets == survey.assets
    with pytest.raises(InputError, match="--end applies to ballast"):
        judge_survey(located, end="4+000")
    with pytest.raises(InputError, match="Add --centreline"):
        judge_survey(survey, start="3+000")


def test_a_posts_file_beside_the_photos_is_found(module_flight_directory, location_options, tmp_path):
    shutil.copy(location_options["posts"], tmp_path / "register.csv")
    options = describe_input(module_flight_directory / "photos", search_directories=[tmp_path]).options
    assert options == location_options


def test_the_accuracy_of_a_datum_transformation_is_in_the_uncertainty(survey):
    crs = "+proj=utm +zone=34 +ellps=krass"  # with no transformation to WGS 84
    located = judge_survey(survey, crs=crs)
    assert (
        min(asset.uncertainty_m for asset in located.assets) > 100 > max(each.uncertainty_m for each in survey.assets)
    )
    assert [notice.code for notice in located.notices].count("datum_shift") == 1
    assert judge_survey(located, crs=crs).assets == located.assets


@pytest.mark.parametrize(
    ("crs", "position", "accuracy_m", "grid_name"),
    [
        ("EPSG:27700", (52, -1), 2, "uk_os_OSTN15_NTv2_OSGBtoETRS.tif"),
        ("EPSG:31467", (50, 9), 3, "de_adv_BETA2007.tif"),
        ("EPSG:2263", (40.8, -73.2), 4, "us_noaa_nyhpgn.tif"),
        ("EPSG:2180", (52, 20), None, None),
        ("EPSG:7856", (-33, 151), None, None),
        ("+proj=utm +zone=34 +ellps=GRS80", (52, 20), None, None),
    ],
)
def test_a_missing_grid_file_is_named(crs, position, accuracy_m, grid_name):
    shift = find_datum_shift(crs, *position)
    assert (shift and shift.accuracy_m) == accuracy_m
    assert not shift or any(url.endswith(grid_name) for url in shift.missing_grid_urls)


@pytest.mark.parametrize(
    ("crs", "unit_m"),
    [
        ("EPSG:2263", 1200 / 3937),
        ("EPSG:2263+5703", 1),
        ("EPSG:26918+8228", 0.3048),
        ("EPSG:4326", 1),
        ("EPSG:4979", 1),
    ],
)
def test_heights_are_in_the_unit_of_the_coordinate_system(crs, unit_m):
    assert get_height_unit_m(crs) == pytest.approx(unit_m)
