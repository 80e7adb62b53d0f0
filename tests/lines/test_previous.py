import csv
from dataclasses import replace
from datetime import date
from math import nan

import cv2
import numpy as np
import pytest
from line_factory import create_asset_survey, create_ballast_survey, index_assets, list_objects

import permway as api
from permway.assets.previous import carry_asset_ids
from permway.ballast.previous import carry_bay_ids
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track
from permway.survey.sources import open_previous_survey
from permway.survey.store import Store

NEXT_YEAR, THIRD_YEAR = "2027-01-04T10:00:00", "2028-01-04T10:00:00"


def carry_ids(survey, previous):
    kind = survey.metadata.kind
    (carry_asset_ids if kind == "assets" else carry_bay_ids)(
        survey.folder, open_previous_survey(previous.folder, kind, "")
    )
    return survey


@pytest.fixture(scope="module")
def first_flight(tmp_path_factory):
    survey = create_asset_survey(tmp_path_factory.mktemp("flights") / "first", 0, 400)
    assets = index_assets(survey)
    with api.open_review(survey, author="Anna") as review:
        review.record_decision(assets[0, -5].id, "reclassified", "signal")
        review.record_decision(assets[50, -5].id, "rejected")
        review.record_decision(assets[100, -5].id, "confirmed")
        review.record_decision(assets[400, -5].id, "noted", "rusty")
        review.record_defect(assets[100, 5].id, "crack", "low")
        review.record_defect(assets[100, 5].id, "leaning", "high")
        review.close_defect(1)
    return survey


def test_assets_keep_their_ids_and_decisions_over_three_years(tmp_path, first_flight):
    before = index_assets(first_flight)
    objects = {(120, 5): "signal"} | dict(reversed(list_objects(0, 300).items()))
    del objects[200, -5]
    second = carry_ids(
        create_asset_survey(tmp_path / "b", 0, 300, objects, captured=NEXT_YEAR, error_m=4), first_flight
    )
    after = index_assets(second)
    assert {key: asset.id for key, asset in after.items()} == {
        key: before[key].id if key in before else 28 for key in objects
    }
    assert {each.asset_id for each in second.sightings if each.class_name == "signal"} == {28}
    assert after[0, 5.3].parent_id == after[0, 5].id
    assert [(after[along_m, -5].class_name, after[along_m, -5].status) for along_m in (0, 50, 100)] == [
        ("signal", "found"),
        ("mast", "rejected"),
        ("mast", "found"),
    ]
    assert after[50, -5].carried == f"rejected by Anna on {date.today()}"
    assert second.headline.reviewed_count == 0
    assert [(each.id, each.kind, each.subject_id) for each in second.defects] == [(2, "leaning", before[100, 5].id)]
    assert "Since then: 1 missing, 1 new, 19 unchanged" in second.summary
    with api.open_review(second) as review:
        assert review.queue[0] == 28
        review.record_decision(after[50, -5].id, "confirmed")
        assert (index_assets(second)[50, -5].status, index_assets(second)[50, -5].carried) == ("confirmed", "")
        review.undo_decision()
    assert index_assets(second)[50, -5] == after[50, -5]

    # The signal is gone again, and a new mast stands 3 m from where the removed one stood.
    objects = list_objects(0, 400) | {(200, -8): "mast"}
    del objects[200, -5]
    third = index_assets(carry_ids(create_asset_survey(tmp_path / "c", 0, 400, objects, captured=THIRD_YEAR), second))
    assert {key: asset.id for key, asset in third.items()} == {
        key: before[key].id if key in before else 29 for key in objects
    }
    assert (third[400, -5].note, third[50, -5].status) == ("rusty", "rejected")


def test_a_second_run_on_the_same_photos_keeps_the_review(tmp_path, first_flight):
    second = carry_ids(create_asset_survey(tmp_path / "again", 0, 400), first_flight)
    fields = ("id", "class_name", "status", "note", "review", "reviewed_at", "carried")
    assert [[getattr(asset, name) for name in fields] for asset in second.assets] == [
        [getattr(asset, name) for name in fields] for asset in first_flight.assets
    ]


def test_a_survey_of_elsewhere_carries_nothing(tmp_path, first_flight):
    second = carry_ids(create_asset_survey(tmp_path / "b", 5000, 5050), first_flight)
    assert [notice.code for notice in second.notices] == ["previous_unmatched"]
    assert (second.assets[0].id, second.defects, second.decisions) == (28, [], [])


def test_the_previous_survey_must_be_of_the_same_kind_and_track(tmp_path, first_flight, permway):
    assert "not ballast" in permway("ballast", tmp_path, "--previous", first_flight.folder).error_message
    result = permway("assets", tmp_path, "--annotate", "--previous", first_flight.folder, "--track", "Down main")
    assert "its track is 'Up main'" in result.error_message


@pytest.mark.parametrize(
    ("bay_indices", "error_m"), [(range(60), 2.0), (range(59, -1, -1), None)], ids=["same way", "opposite way"]
)
def test_bays_and_work_sites_keep_their_ids(tmp_path, bay_indices, error_m):
    first = create_ballast_survey(tmp_path / "a", range(5, 70), dict.fromkeys([10, 20, 30, 35, 40, 45, 66], 60))
    with api.open_review(first, author="Anna") as review:
        review.record_decision(31, "rejected")
        review.record_decision(41, "rejected")
        review.record_defect(62, "broken sleeper", "high")
    drops_mm = {10: 60, 20: 60, 21: 60, 35: 60, 40: nan, 45: 110, 55: 60}
    second = create_ballast_survey(
        tmp_path / "b", bay_indices, drops_mm, captured=NEXT_YEAR, chainage_error_m=error_m, stones_seed=1
    )
    bays = dict(zip(bay_indices, carry_ids(second, first).bays, strict=True))
    assert [bays[index].id for index in range(5, 60)] == list(range(1, 56))
    assert sorted(bays[index].id for index in range(5)) == list(range(66, 71))
    assert (bays[35].verdict, bays[35].review, bays[35].carried[:16]) == ("sufficient", "", "rejected by Anna")
    assert (bays[45].verdict, bays[45].since_previous, bays[45].carried) == ("insufficient", "worse", "")
    assert [defect.subject for defect in second.defects] == ["bay 62 (not in this survey)"]
    with api.open_review(second) as review:
        assert set(review.queue[:4]) == {bays[index].id for index in (21, 30, 45, 55)}
        review.record_decision(bays[10].id, "rejected")
        review.undo_decision()
        review.close_defect(1)

    judged = api.judge_survey(second)
    with (judged.folder / "work_sites.csv").open() as file:
        states = {int(row["id"]): row["state"] for row in csv.DictReader(file)}
    assert states == {1: "open", 2: "grown", 3: "filled", 5: "not_inspected", 8: "new", 9: "new"}
    assert (judged.bays, judged.work_sites) == (second.bays, second.work_sites)


def test_a_comparison_does_not_depend_on_inherited_ids(tmp_path):
    jpeg = cv2.imencode(".jpg", np.arange(192, dtype=np.uint8).reshape(8, 8, 3))[1].tobytes()
    first = create_ballast_survey(tmp_path / "a", range(50), jpeg=jpeg)
    second = create_ballast_survey(
        tmp_path / "b", range(49, -1, -1), {20: 50, 21: 70}, captured=NEXT_YEAR, stones_seed=1, jpeg=jpeg
    )

    def compare_surveys():
        result = api.compare_ballast(first, second, tmp_path)
        with (result.folder / "site_losses.csv").open() as file:
            [site] = csv.DictReader(file)
        images = [result.read_image(change.old_image_name) for change in result.changes if change.old_image_name]
        return result.summary, site, images

    expected_summary, expected_site, expected_images = expected = compare_surveys()
    assert "run opposite ways" in "".join(expected_summary)
    assert float(expected_site["change_mm"]) == pytest.approx(60, abs=1)
    assert len(expected_images) == 2
    carry_ids(second, first)
    assert compare_surveys() == expected


def test_the_ballast_command_inherits_the_track_and_the_notes(tmp_path, permway):
    first = create_ballast_survey(tmp_path / "first", range(10))
    with api.open_review(first) as review:
        review.record_decision(5, "noted", "wet bed")
    recording = simulate_track(tmp_path / "recording", TrackSpec(seed=5, bay_count=4), RecordingSpec(width_px=424))
    result = permway("ballast", recording, "-o", tmp_path, "--start", "12+002", "--previous", first.folder)
    assert [row["id"] for row in result.read_rows("bays.csv") if row["note"] == "wet bed"] == ["5"]
    assert "Track: Up main" in result.stdout
    assert "matched by chainage alone" in result.stderr


def test_accepting_all_leaves_what_an_earlier_inspector_overruled(tmp_path, first_flight):
    flight = carry_ids(create_asset_survey(tmp_path / "flight", 0, 100, captured=NEXT_YEAR), first_flight)
    first = create_ballast_survey(tmp_path / "a", range(30))
    with api.open_review(first) as review:
        review.record_decision(7, "reclassified", "insufficient")
    recording = carry_ids(create_ballast_survey(tmp_path / "b", range(30), captured=NEXT_YEAR), first)
    for survey in (flight, recording):
        with api.open_review(survey) as review:
            review.accept_subjects(review.queue)
        assert survey.headline.reviewed_count == survey.headline.subject_count - 1
    assert (index_assets(flight)[50, -5].status, index_assets(flight)[0, -5].class_name) == ("rejected", "signal")
    assert [bay.id for bay in recording.bays if bay.needs_stone] == [7]


def test_an_edit_keeps_the_chainage_of_a_missing_asset(tmp_path):
    first, objects = create_asset_survey(tmp_path / "a", 0, 200), list_objects(0, 200)
    with Store.open(first.folder, writable=True) as store:
        store.update(replace(index_assets(first)[100, -5], chainage="12+100.0"))
    del objects[100, -5]
    second = carry_ids(create_asset_survey(tmp_path / "b", 0, 200, objects, captured=NEXT_YEAR), first)
    with api.open_review(second) as review:
        review.merge_assets(2, 3)
    assert ["12+100.0" in notice.message for notice in second.notices if notice.code == "asset_missing"] == [True]
    assert "Since then: 1 missing, 13 unchanged" in second.summary
