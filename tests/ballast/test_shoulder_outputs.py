"""Shoulders from the store onwards: rules, work sites, totals, review and changes."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from openpyxl import load_workbook
from survey_factory import create_shoulders, create_survey

from permway import compare_ballast, judge_survey, open_review, open_survey, read_survey_rules
from permway.errors import InputError

TONNES_PER_LITRE = 1.6 * 1.1 / 1000
# Between two parallel slopes 500 mm deep and 300 mm apart, along a bay of 0.7 m.
NARROW_LITRES = 0.3 * 0.5 * 0.7 * 1000


@pytest.fixture
def survey(tmp_path):
    """Bays 2 and 3 have a narrow left shoulder, bay 3 a low crib, and bay 8 an unseen right shoulder."""
    crests_mm = [(500, 500), (100, 500), (100, 500), *[(500, 500)] * 4, (500, None)]
    fields = [create_shoulders(*crests) for crests in crests_mm]
    return create_survey(tmp_path / "survey", [0, 0, 50, 0, 0, 0, 0, 0], surface_fields=fields)


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_work_sites_and_totals_keep_crib_and_shoulder_tonnes_apart(survey):
    judged = judge_survey(survey)
    [site] = judged.work_sites
    assert (site.first_bay, site.last_bay, site.low_bay_count, site.narrow_bay_count) == (2, 3, 1, 2)
    assert site.narrowest_mm == pytest.approx(175, abs=1)
    assert site.crib_tonnes == pytest.approx(25 * TONNES_PER_LITRE, abs=0.001)
    assert site.left_shoulder_tonnes == site.shoulder_tonnes
    assert site.shoulder_tonnes == pytest.approx(2 * NARROW_LITRES * TONNES_PER_LITRE, rel=0.01)
    assert site.tonnes == pytest.approx(site.crib_tonnes + site.shoulder_tonnes, abs=0.002)
    assert "(0.04 for cribs, 0.37 for shoulders)" in judged.summary[1]
    assert "93 % of the shoulders were seen" in judged.summary[2]
    totals = {row[0]: row[1] for row in load_workbook(judged.folder / "survey.xlsx")["Summary"].values}
    assert (totals["Stone between the rails (t)"], totals["Stone for the shoulders (t)"]) == (0.04, 0.37)
    rows = read_rows(judged.folder / "bays.csv")
    assert [rows[1][name] for name in ("verdict", "shoulder_verdict")] == ["sufficient", "insufficient"]
    assert [rows[7][name] for name in ("right_shoulder_mm", "shoulder_verdict")] == ["", "unknown"]


def test_sides_face_rising_chainage(survey):
    judged = judge_survey(survey, start="12+400", falling=True)
    bay, [site] = read_rows(judged.folder / "bays.csv")[1], read_rows(judged.folder / "work_sites.csv")
    assert (bay["left_shoulder_verdict"], bay["right_shoulder_verdict"]) == ("sufficient", "insufficient")
    assert (float(bay["left_shoulder_mm"]), float(bay["right_shoulder_mm"])) == (575, 175)
    assert (float(site["left_shoulder_tonnes"]), site["right_shoulder_tonnes"]) == (0, site["shoulder_tonnes"])
    assert judged.work_sites[0].left_shoulder_tonnes == 0


def test_new_rules_apply_from_the_store(survey):
    rules = replace(read_survey_rules(survey), shoulder_min_mm=150, shoulder_heap_mm=100)
    bays = judge_survey(survey, rules=rules).bays
    assert bays[1].shoulder_verdict == "sufficient"
    # The heap adds a trapezium above the sleepers, and moves the side below them out by 150 mm.
    heap_litres = ((0.3 + 0.55) / 2 * 0.1 + 0.15 * 0.5) * 0.7 * 1000
    assert bays[1].left_shoulder_litres == pytest.approx(NARROW_LITRES + heap_litres, rel=0.02)


def write_curve(directory, radius_m):
    """A positive radius turns right."""
    angles_rad = np.arange(0, 200, 10) / radius_m
    points = np.c_[19 + radius_m * (1 - np.cos(angles_rad)) / 68_680, 52 + radius_m * np.sin(angles_rad) / 111_270]
    (directory / "line.geojson").write_text(json.dumps({"type": "LineString", "coordinates": points.tolist()}))
    return directory / "line.geojson"


@pytest.mark.parametrize(("radius_m", "expected"), [(300, [True, False]), (-300, [False, True]), (2000, [False] * 2)])
def test_outer_shoulder_of_a_curve_has_to_be_wider(tmp_path, radius_m, expected):
    survey = create_survey(tmp_path / "survey", [0, 0], surface_fields=[create_shoulders(300, 300)] * 2)
    rules = replace(read_survey_rules(survey), curve_min_mm=450)
    bay = judge_survey(survey, rules=rules, centreline=write_curve(tmp_path, radius_m)).bays[0]
    assert [side.verdict == "insufficient" for side in bay.shoulders] == expected
    assert [bay.left_shoulder_design_mm == 500, bay.right_shoulder_design_mm == 500] == expected


@pytest.mark.parametrize("side", [-1, 1], ids=["turning left", "turning right"])
def test_radius_of_a_recording_comes_from_its_centreline(survey, tmp_path, side):
    curved = judge_survey(survey, centreline=write_curve(tmp_path, side * 300))
    assert curved.bays[0].radius_m == pytest.approx(300, rel=0.02)
    assert (curved.bays[0].left_shoulder_design_mm, curved.bays[0].right_shoulder_design_mm) == (500, 400)[::side]
    assert judge_survey(curved, replace_location=True).bays[0].radius_m is None


def test_review_decides_shoulders_apart_from_the_crib(survey):
    with open_review(survey) as review:
        review.record_decision(3, "shoulders_reclassified", "sufficient")
        review.record_decision(8, "shoulders_reclassified", "sufficient")
        review.record_decision(2, "shoulders_reclassified", "unknown")
        review.undo_decision()
    for result in open_survey(survey), judge_survey(survey):
        assert (result.bays[2].verdict, result.bays[2].shoulder_verdict) == ("insufficient", "sufficient")
        assert (result.bays[1].shoulder_verdict, result.bays[7].shoulder_verdict) == ("insufficient", "unknown")
        assert result.work_sites[0].narrow_bay_count == 1


def test_unseen_shoulders_cannot_be_called_sufficient(tmp_path):
    with open_review(create_survey(tmp_path / "survey", [0])) as review, pytest.raises(InputError, match="shoulder"):
        review.record_decision(1, "shoulders_reclassified", "sufficient")


def test_changes_compare_each_side_when_the_surveys_run_opposite_ways(tmp_path):
    sleepers_m = np.cumsum(np.random.default_rng(0).normal(0.7, 0.015, 61))
    old_fields = [create_shoulders(500, 100)] * 60
    new_fields = [create_shoulders(100, 200 if index == 20 else 500) for index in range(60)]
    old = create_survey(tmp_path / "old", [0] * 60, sleepers_m, surface_fields=old_fields)
    new = create_survey(tmp_path / "new", [0] * 60, sleepers_m[-1] - sleepers_m[::-1], surface_fields=new_fields)
    rows = read_rows(compare_ballast(old, new, tmp_path).folder / "changes.csv")
    assert [index for index, row in enumerate(rows) if row["shoulder_change"] == "worse"] == [20]
    assert {row["shoulder_change"] for row in rows[21:50]} == {"unchanged"}
    assert [float(rows[20][f"{age}_right_shoulder_mm"]) for age in ("old", "new")] == [575, 275]
    assert (rows[20]["change"], rows[20]["shoulder_verdict"]) == ("unchanged", "insufficient")


def test_unknown_bays_inside_a_work_site_are_estimated_apart(tmp_path):
    judged = judge_survey(create_survey(tmp_path / "survey", [50, np.nan, 70, np.nan, 0]))
    [site] = judged.work_sites
    assert site.tonnes == pytest.approx(60 * TONNES_PER_LITRE, abs=0.001)
    assert (site.unknown_bay_count, site.unknown_tonnes) == (1, pytest.approx(site.tonnes / 2, abs=0.001))
    assert "leaves out 1 unknown bay inside the work sites: about 0.05 tonnes more" in judged.summary[1]
