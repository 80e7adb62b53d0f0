"""Adding, moving, merging and splitting assets on a simulated flight, from Python and in the photo pane."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import urljoin

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from permway import InputError, compare_surveys, export_reviewed_dataset, open_review, open_survey, survey_assets
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.geo.crs import WGS84


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("flight")
    write_flight(simulate_flight(FlightPlan(length_m=560, width_px=480), seed=3), directory, exact_labels=True)
    options = {"centreline": directory / "centreline.geojson", "start": "12+000", "crs": "EPSG:2180"}
    survey_assets(directory / "photos", directory / "out", labels=directory / "labels", **options)
    return directory.rename(directory.with_name("moved together"))


@pytest.fixture
def survey(original_directory, tmp_path):
    return open_survey(next(shutil.copytree(original_directory, tmp_path / "site").glob("out/assets-*")))


def compute_distance_m(first, second):
    return WGS84.inv(first.longitude, first.latitude, second.longitude, second.latitude)[2]


def get_asset(survey, asset_id):
    return next(asset for asset in survey.assets if asset.id == asset_id)


def list_masts(survey):
    return sorted((asset for asset in survey.assets if asset.class_name == "mast"), key=lambda asset: asset.distance_m)


def list_sightings(survey, asset):
    return [sighting for sighting in survey.sightings if sighting.asset_id == asset.id]


def get_best_sighting(survey, asset):
    return next(sighting for sighting in survey.sightings if sighting.image_name == asset.image_name)


def test_a_rejection_opens_a_gap_and_one_box_closes_it(survey):
    mast = list_masts(survey)[10]
    sighting = get_best_sighting(survey, mast)
    with open_review(survey, author="Anna") as review:
        review.record_decision(mast.id, "rejected")
        [before_gap] = [asset for asset in survey.assets if asset.gap_m]
        assert before_gap.distance_m < mast.distance_m < before_gap.distance_m + before_gap.gap_m
        assert "long_gap" in {notice.code for notice in survey.notices}

        added = get_asset(survey, review.add_asset(sighting.photo_id, sighting.box_px, "Mast").subject_id)
        assert (added.class_name, added.status, added.method, added.side) == (
            "mast",
            "confirmed",
            "ray to ground",
            mast.side,
        )
        assert compute_distance_m(added, mast) < added.uncertainty_m < 3
        assert (added.distance_m, added.easting_m) == pytest.approx((mast.distance_m, mast.easting_m), abs=1)
        assert not any(asset.gap_m or asset.remark for asset in list_masts(survey))
        assert "long_gap" not in {notice.code for notice in survey.notices}

        views = review.find_views(added.id)
        other = next(each for each in list_sightings(survey, mast) if each != sighting and each.image_name)
        assert views[other.photo_id] == pytest.approx(other.box_px, abs=10)
        review.draw_box(added.id, other.photo_id, other.box_px)
        assert get_asset(survey, added.id).method == "triangulated"
        assert get_asset(survey, added.id).uncertainty_m < added.uncertainty_m
    assert survey.read_image(added.image_name)
    with (survey.folder / "sightings.csv").open() as file:
        assert {row["status"] for row in csv.DictReader(file) if row["asset_id"] == str(mast.id)} == {"rejected"}


def test_parts_follow_their_carrier(survey):
    part = next(asset for asset in survey.assets if asset.parent_id)
    mast = get_asset(survey, part.parent_id)
    sighting = get_best_sighting(survey, mast)
    with open_review(survey) as review:
        review.record_decision(mast.id, "rejected")
        assert get_asset(survey, part.id).parent_id is None
        added_id = review.add_asset(sighting.photo_id, sighting.box_px, "mast").subject_id
        assert get_asset(survey, part.id).parent_id == added_id
        review.move_asset(added_id, mast.latitude + 0.0002, mast.longitude, 0.1)
        assert get_asset(survey, part.id).parent_id is None
        assert get_asset(survey, added_id).northing_m == pytest.approx(mast.northing_m + 22.2, abs=1.5)


def test_a_split_separates_what_a_merge_joined_and_every_edit_is_undone(survey):
    expected = survey.assets, survey.sightings, survey.defects
    first, second = list_masts(survey)[4:6]
    second_ids = [sighting.id for sighting in list_sightings(survey, second)]
    with open_review(survey) as review:
        review.record_defect(second.id, "leaning", "high")
        review.merge_assets(first.id, second.id)
        assert second.id not in {asset.id for asset in survey.assets}
        assert survey.defects[0].subject == f"mast {first.id}"
        review.split_asset(first.id, second_ids)
        review.remove_box(first.id, list_sightings(survey, first)[0].id)
        assert compute_distance_m(get_asset(survey, first.id), first) < 0.15
        assert compute_distance_m(survey.assets[-1], second) < 0.15
        edited = survey.assets, survey.sightings, survey.defects
        for reverse_step, state in ((review.undo_decision, expected), (review.redo_decision, edited)):
            for _ in range(4):
                reverse_step()
            assert (survey.assets, survey.sightings, survey.defects) == state


def test_an_invalid_edit_names_its_parameter_and_changes_nothing(survey):
    mast = list_masts(survey)[3]
    with open_review(survey) as review:
        for parameter, method, *arguments in [
            ("box_px", review.add_asset, 1, (-50, 0, -10, 10), "mast"),
            ("box_px", review.add_asset, 1, (0, 0, float("nan"), 10), "mast"),
            ("photo_id", review.add_asset, 999, (0, 0, 10, 10), "mast"),
            ("latitude", review.move_asset, mast.id, mast.longitude, mast.latitude, 1),
            ("other_id", review.merge_assets, mast.id, mast.id),
            ("sighting_ids", review.split_asset, mast.id, [each.id for each in list_sightings(survey, mast)]),
            ("sighting_id", review.remove_box, mast.id, 99_999),
        ]:
            with pytest.raises(InputError) as error_info:
                method(*arguments)
            assert error_info.value.parameter == parameter
        assert review.version == 0


def test_format_1_can_merge_but_not_place(tmp_path):
    survey = open_survey(shutil.copytree(Path(__file__).parents[1] / "stored/format-1/assets", tmp_path / "old"))
    expected = survey.assets
    with open_review(survey) as review:
        with pytest.raises(InputError, match="format 1"):
            review.add_asset(1, (0, 0, 10, 10), "mast")
        review.merge_assets(3, 1)
        assert get_asset(survey, 2).parent_id == 3
        review.undo_decision()
    # Replaying a format 1 decision also fills in its time.
    assert [replace(asset, reviewed_at="") for asset in survey.assets] == expected


def test_a_comparison_lists_open_defects_and_an_inspector_closes_them(open_page, serve_review, survey, tmp_path):
    with open_review(survey) as review:
        review.record_defect(1, "leaning", "high", "by 5 degrees")
        review.record_defect(2, "corrosion", "low")
        review.close_defect(2)
    comparison = compare_surveys(survey, survey, tmp_path)
    page = open_page(serve_review(comparison, author="Ben"))
    expect(page.locator("#defects li")).to_have_count(1)
    page.get_by_text("Close defect").click()
    expect(page.locator("#defects")).to_contain_text("Closed by Ben")
    [defect] = comparison.defects
    assert comparison.read_image(defect.new_image_name) == survey.read_image(survey.assets[0].image_name)


def test_boxes_drawn_in_the_photo_pane_reach_the_data_set(open_page, serve_review, survey, tmp_path):
    page = open_page(serve_review(survey, author="Anna"))
    page.keyboard.press("p")
    expect(page.locator("#photo-view")).to_contain_text(" of ")
    page.keyboard.type("0a")
    bounds = page.locator("#photo").bounding_box()
    scale = min(bounds["width"] / 480, bounds["height"] / 360)
    center = np.array([bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2])

    def drag_pointer(start_px, end_px):
        page.mouse.move(*(center + scale * np.subtract(start_px, (240, 180))).tolist())
        page.mouse.down()
        page.mouse.move(*(center + scale * np.subtract(end_px, (240, 180))).tolist(), steps=2)
        page.mouse.up()

    drag_pointer((200, 200), (220, 240))
    page.keyboard.type("balise\n")
    expect(page.locator("#photo-view")).to_contain_text("balise")
    drag_pointer((220, 240), (230, 250))
    expect(page.locator("#review-state")).to_contain_text("Saved: box of balise")
    sighting = survey.sightings[-1]
    assert sighting.box_px == pytest.approx((200, 200, 230, 250), abs=1)

    [photo] = [
        each for each in export_reviewed_dataset(survey, tmp_path).dataset.photos if "balise" in each.boxes.labels
    ]
    assert photo.boxes.xyxy[-1] == pytest.approx(sighting.box_px)
    tile = page.request.get(urljoin(page.url, f"photos/{sighting.photo_id}/1/0/0.jpg")).body()
    assert cv2.imdecode(np.frombuffer(tile, np.uint8), cv2.IMREAD_COLOR).shape == (180, 240, 3)
