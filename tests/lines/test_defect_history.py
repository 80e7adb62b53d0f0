from dataclasses import replace

import pytest
from line_factory import create_asset_survey

import permway as api
from permway.assets.previous import carry_asset_ids
from permway.survey.defects import Defect
from permway.survey.sources import open_previous_survey
from permway.survey.store import Store

DETECTED = Defect(1, 1, "crack", "", "", "", "2026-05-05T09:00:00+02:00", "proposed", confidence=0.8, sighting_count=2)
REPAIRED = replace(DETECTED, status="closed", closed_by="Anna", closed_at="2026-06-01T09:00:00+02:00")


def create_flight(directory, captured, *defects):
    survey = create_asset_survey(directory, 0, 50, captured=captured)
    with Store.open(survey.folder, writable=True) as store:
        store.write(defects)
    return survey


@pytest.mark.parametrize(
    ("captured", "expected_statuses"),
    [("2026-05-20T10:00:00", ["closed"]), ("2026-11-04T10:00:00", ["closed", "proposed"])],
    ids=["flown before the repair", "flown after it"],
)
def test_a_defect_that_returns_after_its_repair_is_listed_again(tmp_path, captured, expected_statuses):
    first = create_flight(tmp_path / "a", "2026-05-04T10:00:00", REPAIRED)
    second = create_flight(tmp_path / "b", captured, replace(DETECTED, recorded_at="2026-12-01T09:00:00+01:00"))
    [combined] = api.combine_surveys([first, second], tmp_path)
    assert [defect.status for defect in combined.defects] == expected_statuses
    [combined_again] = api.combine_surveys([combined, first, second], tmp_path)
    assert [(each.id, each.status) for each in combined_again.defects] == list(enumerate(expected_statuses, start=1))


def test_two_defects_of_one_kind_on_a_merged_asset_stay_apart(tmp_path):
    defects = replace(DETECTED, status="open"), replace(DETECTED, id=2, status="dismissed")
    first = create_flight(tmp_path / "a", "2026-05-04T10:00:00", *defects)
    second = create_flight(tmp_path / "b", "2026-11-04T10:00:00")
    carry_asset_ids(second.folder, open_previous_survey(first.folder, "assets", ""))
    assert [(defect.id, defect.status) for defect in second.defects] == [(1, "open")]


def test_the_export_has_each_detected_defect_whatever_the_chainage_notation(tmp_path):
    boxed = replace(DETECTED, status="open", chainage="102.5", image_name="sighting-6.jpg")
    proposed = replace(DETECTED, id=2, subject_id=2, image_name="sighting-13.jpg")
    dismissed = replace(DETECTED, id=3, subject_id=3, status="dismissed", image_name="sighting-19.jpg")
    survey = create_flight(tmp_path / "a", "2026-05-04T10:00:00", boxed, proposed, dismissed)
    directory = api.export_survey(survey, start="100", end="105")
    assert "<dd>crack</dd>" in (directory / "work-order.html").read_text("utf-8")
    report = (directory / "report.html").read_text("utf-8")
    assert (report.count('<img src="data:image/jpeg'), report.count('<img src="report_files')) == (2, 0)
