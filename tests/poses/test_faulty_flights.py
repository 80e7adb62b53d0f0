"""Faults in a flight's positions, angles and photos: the survey matches the ground truth, or reports the cause."""

import csv
import json
import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from model_factory import write_constant_model
from PIL import Image, ImageFilter
from survey_helpers import assert_matches_ground_truth, run_survey

from permway import InputError, survey_assets
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.survey.asset_records import Photo
from permway.survey.store import Store

pytestmark = pytest.mark.usefixtures("memoized_orientation")

FLIGHT = simulate_flight(FlightPlan(length_m=300, width_px=400), seed=3)
PHOTOS = FLIGHT.photos


@pytest.fixture
def survey_with_tags(flight_directory, monkeypatch):
    """Surveys the flight with the tags of these records."""

    def write_and_survey(photos):
        monkeypatch.setattr("permway.demo.flight_files.draw_photo", lambda _, index: images[index][..., ::-1])
        write_flight(replace(FLIGHT, photos=photos), flight_directory, exact_labels=True)
        return run_survey(flight_directory)

    images = [np.array(Image.open(flight_directory / "photos" / photo.name)) for photo in PHOTOS]
    return write_and_survey


def mutate_photos(indices, get_changes):
    return [replace(photo, **get_changes(photo)) if index in indices else photo for index, photo in enumerate(PHOTOS)]


@pytest.mark.parametrize(
    ("indices", "get_changes", "expected_notice"),
    [
        ([12], lambda photo: {"latitude": photo.latitude + 0.01}, "position error of 1113 m"),
        (
            [11, 12, 13],
            lambda _: {"latitude": PHOTOS[10].latitude, "longitude": PHOTOS[10].longitude},
            "It was corrected",
        ),
        (range(14, 99), lambda photo: {"altitude_m": photo.altitude_m + 34}, None),
        (range(99), lambda _: {"yaw_deg": 0, "pitch_deg": 0, "roll_deg": 0}, "stuck at zero"),
        (range(99), lambda photo: {"time_s": photo.id * 7 % 11}, None),
    ],
    ids=["a spike", "a stale fix", "another datum", "a stuck gimbal", "a faulty clock"],
)
def test_faulty_tags(survey_with_tags, indices, get_changes, expected_notice):
    assert_matches_ground_truth(survey_with_tags(mutate_photos(indices, get_changes)), FLIGHT, expected_notice)


def test_two_photos_per_waypoint_keep_their_positions(flight_directory):
    for photo in PHOTOS:
        for path in (
            flight_directory / "photos" / photo.name,
            (flight_directory / "labels" / photo.name).with_suffix(".txt"),
        ):
            if photo.id in (12, 13):  # A longer step.
                path.unlink()
            else:
                shutil.copy(path, path.with_stem(f"{path.stem}_Z"))
    with Store.open(run_survey(flight_directory).folder) as store:
        assert [photo.name for photo in store.read(Photo) if photo.latitude is None] == []


@pytest.mark.parametrize("focal_scale", [0.6, 1.5])
def test_a_large_focal_length_error_is_corrected(flight_directory, focal_scale):
    assert_matches_ground_truth(run_survey(flight_directory, focal_px=focal_scale * FLIGHT.intrinsics.focal_px), FLIGHT)


def test_duplicate_photos_count_once(flight_directory):
    for directory in ("photos", "labels"):
        for path in sorted((flight_directory / directory).glob("DJI*"))[::2]:
            shutil.copy(path, path.with_stem(f"{path.stem} (1)"))
    result = run_survey(flight_directory)
    assert_matches_ground_truth(result, FLIGHT, "has the pose and the boxes of")
    assert sum(asset.sighting_count for asset in result.assets) == sum(map(len, FLIGHT.labels))


def test_a_dangling_link_is_reported(flight_directory):
    (flight_directory / "photos/missing.JPG").symlink_to(flight_directory / "other card/missing.JPG")
    assert "missing.JPG" in {notice.subject for notice in run_survey(flight_directory).notices}


def test_two_spellings_of_a_class_are_merged(flight_directory):
    names = (flight_directory / "labels/classes.txt").read_text().split()
    (flight_directory / "labels/classes.txt").write_text("\n".join([*names, *map(str.upper, names)]))
    for path in sorted((flight_directory / "labels").glob("DJI*"))[1::2]:
        rows = [line.split(maxsplit=1) for line in path.read_text().splitlines()]
        path.write_text("".join(f"{int(number) + len(names)} {box}\n" for number, box in rows))
    assert_matches_ground_truth(run_survey(flight_directory), FLIGHT, "MAST was merged into mast")


@pytest.mark.parametrize(
    "degrade_image",
    [lambda image: image.point(lambda v: v // 50), lambda image: image.filter(ImageFilter.GaussianBlur(12))],
)
def test_a_dark_or_blurred_photo_is_not_inspected(flight_directory, degrade_image):
    with Image.open(path := flight_directory / "photos" / PHOTOS[4].name) as image:
        degrade_image(image).save(path, exif=image.getexif(), xmp=image.info["xmp"])
    model = write_constant_model(flight_directory / "model.onnx", [[0] * 6] * 2)
    with Store.open(survey_assets(flight_directory / "photos", flight_directory / "out", model=model).folder) as store:
        assert [photo.name for photo in store.read(Photo) if not photo.is_inspected] == [path.name]


def test_inputs_that_contradict_the_photos(flight_directory):
    line = json.loads((flight_directory / "centreline.geojson").read_text())
    line["coordinates"] = [[longitude, latitude + 0.1] for longitude, latitude in line["coordinates"]]
    (flight_directory / "other.geojson").write_text(json.dumps(line))
    with (flight_directory / "offset.csv").open("w", newline="") as file:
        rows = [(photo.name, next_photo.latitude, next_photo.longitude) for photo, next_photo in pairwise(PHOTOS)]
        csv.writer(file).writerows([("photo", "lat", "lon"), *rows])
    for options, cause in [
        ({"centreline": flight_directory / "other.geojson"}, "no nearer than 1"),
        ({"crs": "EPSG:27700"}, "does not cover the photos"),
        ({"focal_px": 24}, "It is in pixels"),
        ({"coords": flight_directory / "offset.csv"}, "the photo 1 after its own"),
    ]:
        with pytest.raises(InputError, match=cause) as error:
            run_survey(flight_directory, **options)
        assert error.value.parameter in options
