"""From one box on each object of a simulated flight to all its boxes, and from annotations to a training data set."""

import shutil
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

from permway import InputError, open_review, propagate_labels, read_dataset, survey_assets
from permway.assets.photo_cache import PhotoCache
from permway.assets.propagation import BoxPropagator
from permway.assets.training_data import export_training_dataset
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.detection.boxes import compute_iou
from permway.detection.model import PADDING_COLOR
from permway.files.images import read_photo
from permway.review.session import PRELOADED_PHOTO_COUNT
from permway.survey.asset_records import Asset, GroundPoints, Photo, Sighting
from permway.survey.store import Store

pytestmark = pytest.mark.usefixtures("memoized_orientation")

FLIGHT = simulate_flight(FlightPlan(length_m=170, width_px=640), seed=2)


@pytest.fixture(scope="module")
def flight_directory(tmp_path_factory):
    write_flight(FLIGHT, directory := tmp_path_factory.mktemp("flight"), exact_labels=True)
    return directory


@pytest.fixture(scope="module")
def survey(flight_directory):
    return survey_assets(flight_directory / "photos", flight_directory / "out", labels=flight_directory / "labels")


def count_matches(actual, expected):
    is_match = (compute_iou(actual.xyxy, expected.xyxy) >= 0.5) & (actual.labels[:, None] == expected.labels)
    return min(is_match.any(axis=0).sum(), is_match.any(axis=1).sum())


def create_propagator(survey, photo_directory):
    with Store.open(survey.folder) as store:
        return BoxPropagator(store.read(Photo), store.read(GroundPoints), PhotoCache(photo_directory))


def get_sightings(survey, class_name):
    """Those of the first asset of the class, in flight order."""
    asset = next(asset for asset in survey.assets if asset.class_name == class_name)
    with Store.open(survey.folder) as store:
        return store.read(Sighting, asset_id=asset.id)


def compute_min_iou(boxes_by_photo_id, sightings):
    return min(
        compute_iou(np.array([boxes_by_photo_id[each.photo_id]]), np.array([each.box_px])).item() for each in sightings
    )


def test_labels_of_every_third_photo_give_each_box_once(permway, flight_directory, tmp_path):
    shutil.copytree(flight_directory / "labels", tmp_path / "labels")
    for photo in FLIGHT.photos:
        if photo.id % 3:
            (tmp_path / "labels" / photo.name).with_suffix(".txt").unlink()
    result = permway(
        "dataset", "propagate", flight_directory / "photos", "--labels", tmp_path / "labels", "-o", tmp_path / "out"
    )
    actual = {photo.path.name: photo.boxes for photo in read_dataset(result.path).photos}
    expected = {photo.name: boxes for photo, boxes in zip(FLIGHT.photos, FLIGHT.labels, strict=True)}
    match_count = sum(count_matches(boxes, expected[name]) for name, boxes in actual.items())
    assert match_count >= 0.9 * sum(map(len, expected.values()))
    assert match_count >= 0.9 * sum(map(len, actual.values()))
    assert "Not inspected" not in result.stderr


def test_one_box_places_a_part_above_the_ground(survey, flight_directory):
    first, second, drawn, *others = get_sightings(survey, "weights")
    boxes = create_propagator(survey, flight_directory / "photos").propagate_boxes([drawn])
    assert drawn.photo_id not in boxes
    assert compute_min_iou(boxes, [first, second, *others[:-1]]) > 0.6


@pytest.mark.parametrize(("class_name", "drawn_indices"), [("mast", [2]), ("weights", [1, 3])])
def test_without_photos_the_ground_or_a_second_box_gives_the_depth(survey, tmp_path, class_name, drawn_indices):
    sightings = get_sightings(survey, class_name)
    drawn = [sightings[index] for index in drawn_indices]
    boxes = create_propagator(survey, tmp_path).propagate_boxes(drawn)
    assert compute_min_iou(boxes, [each for each in sightings[:-1] if each not in drawn]) > 0.5


def test_a_box_in_a_viewed_photo_waits_for_no_decoding(survey, flight_directory, tmp_path, monkeypatch):
    drawn = get_sightings(survey, "mast")[2]
    annotations = survey_assets(flight_directory / "photos", tmp_path, annotate=True)
    decodings, decode = threading.Semaphore(0), cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda data, flags: (decode(data, flags), decodings.release())[0])
    with open_review(annotations) as review:
        review.preload_neighbours(drawn.photo_id)
        assert all(decodings.acquire(timeout=60) for _ in range(PRELOADED_PHOTO_COUNT))
        review.read_tile(drawn.photo_id, 0, 0, 0)
        asset_id = review.add_asset(drawn.photo_id, drawn.box_px, "mast").subject_id
        assert not decodings.acquire(blocking=False)
    with Store.open(annotations.folder) as store:
        assert store.count(Sighting, asset_id=asset_id) > 3


def test_an_unknown_format_is_rejected_before_any_work(tmp_path):
    with pytest.raises(InputError, match="no such format"):
        propagate_labels(tmp_path, tmp_path, labels=tmp_path, to="csv")


def test_training_data_hide_what_is_not_annotated(survey, flight_directory, tmp_path):
    def export_dataset(complete_photo_ids):
        export = export_training_dataset(
            store, lambda photo: flight_directory / "photos" / photo.name, tmp_path / "out", complete_photo_ids
        )
        return {int(photo.path.stem[-4:]): photo for photo in export.dataset.photos}

    def is_masked(photo, box_px):
        left, top, right, bottom = map(round, box_px)
        return np.abs(np.subtract(read_photo(photo.path)[top:bottom, left:right], PADDING_COLOR)).mean() < 5

    annotated = get_sightings(survey, "mast")
    with Store.open(shutil.copytree(survey.folder, tmp_path / "survey"), writable=True) as store:
        with pytest.raises(InputError, match="no asset is annotated"):
            export_dataset([])
        store.update(replace(store.read(Asset, id=annotated[0].asset_id)[0], status="confirmed"))
        complete_id = FLIGHT.photos[10].id
        photos = export_dataset([complete_id])
        unreviewed = [each for each in store.read(Sighting, photo_id=annotated[2].photo_id) if each != annotated[2]]

    assert photos.keys() == {complete_id, *(each.photo_id for each in annotated)}
    assert {photo.split for photo in photos.values()} == {"train", "val"}
    assert count_matches(photos[complete_id].boxes, FLIGHT.labels[10]) == len(FLIGHT.labels[10]) > 0
    assert not is_masked(photos[complete_id], (0, 400, 50, 450))
    photo = photos[annotated[2].photo_id]
    assert (photo.width, photo.height) == (640, 480)
    assert photo.boxes.xyxy.tolist() == [pytest.approx(annotated[2].box_px, abs=0.01)]
    assert not is_masked(photo, annotated[2].box_px)
    assert is_masked(photo, (0, 400, 50, 450))
    assert {is_masked(photo, each.box_px) for each in unreviewed if each.class_name == "mast"} == {True}
