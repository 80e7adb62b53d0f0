import csv
import json
import re
from dataclasses import replace

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image

from permway import InputError, plan_flight
from permway.assets.register import build_register
from permway.demo.flight import FlightPlan, simulate_flight
from permway.geo.crs import LocalGrid
from permway.geo.network import read_network
from permway.report import write_outputs
from permway.survey.asset_records import Footprint, Photo, ReferenceFrame
from permway.survey.records import SurveyMetadata
from permway.survey.routes import build_route
from permway.survey.store import Store
from permway.survey.stretches import assess_flight, list_gaps

FLIGHT = simulate_flight(FlightPlan(length_m=160, width_px=400, height_m=12, left_offset_m=5, focal_mm=28), seed=3)
GRID = LocalGrid(52.0, 20.0)


@pytest.fixture
def centreline(tmp_path):
    """600 m of a curve with a radius of 300 m."""
    positions = 300 * np.exp(1j * np.linspace(0, 2, 61))
    coordinates = np.transpose(GRID.to_degrees(positions.real, positions.imag)[::-1]).tolist()
    (path := tmp_path / "line.geojson").write_text(json.dumps({"type": "LineString", "coordinates": coordinates}))
    return path


def fly_waypoints(waypoints, focal_mm=24):
    """Return the photos of a camera 5280 px wide, with the errors of a drone's position and gimbal."""
    random, photos = np.random.default_rng(0), []
    for photo_id, waypoint in enumerate(waypoints, start=1):
        latitude, longitude = random.normal((waypoint.latitude, waypoint.longitude), 4e-6)
        height_m, yaw_deg, pitch_deg = random.normal(
            (waypoint.height_m, waypoint.yaw_deg, waypoint.pitch_deg), (0.3, 1, 0.5)
        )
        pose = latitude, longitude, 100 + height_m, height_m, yaw_deg, pitch_deg, 0.0
        photos.append(Photo(photo_id, f"{photo_id}.jpg", 5280, 3956, *pose, focal_px=focal_mm * 152.5))
    return photos


def assess_photos(photos, centreline):
    footprints = [record for record in build_register(photos, []).records if isinstance(record, Footprint)]
    route = build_route(read_network(centreline), start="5+000").route
    return assess_flight(photos, footprints, {photo.id for photo in photos}, route, ""), footprints


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"from_chainage": "5+500", "to_chainage": "5+100", "overlap_percent": 65},
        {"offset_m": -15, "height_m": 30, "pitch_deg": -35, "focal_mm": 35},
        {"offset_m": 0, "pitch_deg": -90},
    ],
)
def test_a_flight_along_the_waypoints_leaves_no_gap(centreline, tmp_path, options):
    plan = plan_flight(centreline, tmp_path, start="5+000", **options)
    coverage, _ = assess_photos(fly_waypoints(plan.waypoints, options.get("focal_mm", 24)), centreline)
    assert list_gaps(coverage) == []
    [stretch] = [stretch for stretch in coverage.stretches if stretch.status == "inspected"]
    start_m, end_m = (100, 500) if "to_chainage" in options else (0, 599)
    assert stretch.start_m <= start_m and stretch.end_m >= end_m
    if options.get("pitch_deg") == -90:
        assert stretch.gsd_mm == pytest.approx(20_000 / 3660, abs=0.2)


def test_the_plan_is_written_with_the_papers_defaults_and_a_warning(permway, centreline, tmp_path):
    result = permway("plan", centreline, "-o", tmp_path, "--start", "5+000", "--from", "5+100", "--to", "5+300")
    rows = result.read_rows("waypoints.csv")
    degrees = np.array([(row["latitude"], row["longitude"]) for row in rows], float).T
    assert np.hypot(*GRID.to_metres(*degrees)) == pytest.approx(290, abs=0.1)
    assert {row["height_m"] for row in rows} == {"20.0"}
    assert "knows no obstacles" in result.stdout and "knows no obstacles" in (result.path / "waypoints.kml").read_text()
    assert pyogrio.read_info(result.path / "waypoints.kml")["features"] == len(rows) + 1


@pytest.mark.parametrize(
    ("options", "parameter"),
    [({"to_chainage": "7+000"}, "to_chainage"), ({"focal_mm": 200}, "height_m"), ({"image_size": "big"}, "image_size")],
)
def test_an_impossible_plan_is_rejected(centreline, tmp_path, options, parameter):
    with pytest.raises(InputError) as caught:
        plan_flight(centreline, tmp_path, **options)
    assert caught.value.parameter == parameter


def test_a_surveys_unflown_stretch_is_named_mapped_and_planned(centreline, tmp_path):
    waypoints = plan_flight(centreline, tmp_path).waypoints
    photos = fly_waypoints([waypoint for waypoint in waypoints if not 200 < waypoint.distance_m < 400])
    (directory := tmp_path / "survey").mkdir()
    with Store.create(
        directory, SurveyMetadata("assets", "", "2027-01-01T10:00:00+00:00", "0", "2026-05-04T10:00:00", "Line 9, Up")
    ) as store:
        store.write([*photos, *assess_photos(photos, centreline)[1], ReferenceFrame("EPSG:2180")])
        build_route(read_network(centreline), start="5+000").write(store)
    write_outputs(directory)

    rows = list(csv.DictReader((directory / "coverage.csv").read_text("utf-8-sig").splitlines()))
    [gap] = [row for row in rows if row["status"] == "not_inspected"]
    assert (gap["reason"], gap["captured"], rows[0]["captured"]) == ("not flown", "", "2026-05-04")
    assert (float(gap["start_chainage_m"]), float(gap["end_chainage_m"])) == pytest.approx((5245, 5410), abs=10)
    assert re.search(
        r"5\+2\d\d\.\d to 5\+4\d\d\.\d</b>\s+· \d+ m, not flown", (directory / "report.html").read_text("utf-8")
    )
    meta, _, lines, columns = pyogrio.raw.read(directory / "survey.gpkg", layer="coverage")
    values = dict(zip(meta["fields"], columns, strict=True))
    assert (meta["crs"], values["line"][0], values["survey"][0]) == ("EPSG:2180", "Line 9", "survey")
    assert shapely.length(shapely.from_wkb(lines)) == pytest.approx(values["length_m"], rel=0.002)
    assert values["captured"][rows.index(gap)] == ""

    added = fly_waypoints(plan_flight(directory, tmp_path).waypoints)
    assert len(added) < len(waypoints) / 2
    added = [replace(photo, id=photo.id + len(photos)) for photo in added]
    assert list_gaps(assess_photos([*photos, *added], centreline)[0]) == []


def test_check_names_a_stretch_whose_photos_are_blank(permway, flight_directory):
    for path in sorted((flight_directory / "photos").iterdir())[6:11]:
        with Image.open(path) as image:
            Image.new("RGB", image.size).save(path, exif=image.getexif(), xmp=image.info["xmp"])
    options = "--centreline", flight_directory / "centreline.geojson", "--start", "12+000", "--fixed-poses"
    result = permway("check", flight_directory / "photos", *options, "-o", flight_directory / "out")
    gaps = [row for row in result.read_rows("fly_again.csv") if float(row["start_m"]) < 100 < float(row["end_m"])]
    assert f"- {gaps[0]['start_chainage']} to {gaps[0]['end_chainage']}" in result.stdout
    assert "blank" in result.stderr and "GSD" in result.stdout
    waypoints = plan_flight(
        flight_directory / "centreline.geojson", flight_directory / "out", gaps=result.path
    ).waypoints
    assert waypoints[0].distance_m < 100 and len(waypoints) > 3
