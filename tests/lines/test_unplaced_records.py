"""Detections at the camera's position, defects on no asset, and class names that differ only in spelling."""

import json
from dataclasses import replace

import pytest
from line_factory import create_asset_survey, get_degrees, list_objects

import permway as api
from permway import combination
from permway.assets import changes, relocation
from permway.assets.previous import carry_asset_ids
from permway.report.sheets import build_sheet, write_csv
from permway.survey.asset_records import Asset, TargetClass
from permway.survey.defects import NO_SUBJECT_ID, Defect
from permway.survey.sources import open_previous_survey
from permway.survey.store import Store

NEXT_YEAR = "2027-01-04T10:00:00"


@pytest.fixture(autouse=True)
def skip_report_files(monkeypatch):
    for module in changes, combination, relocation:
        monkeypatch.setattr(module, "write_outputs", lambda directory: None)


def carry_ids(survey, previous):
    carry_asset_ids(survey.folder, open_previous_survey(previous.folder, "assets", ""))
    return survey


def create_survey_with_camera_position(directory, along_m, **options):
    survey = create_asset_survey(directory, 0, 100, list_objects(0, 100) | {(along_m, 0): "signal"}, **options)
    with Store.open(directory, writable=True) as store:
        store.update(replace(store.read(Asset)[-1], method="camera position", uncertainty_m=150))
    return survey


def create_survey_with_unattached_defect(directory, start_m):
    survey = create_asset_survey(directory, start_m, start_m + 100)
    latitude, longitude = get_degrees(start_m + 30, 2)
    defect = Defect(1, NO_SUBJECT_ID, f"debris {start_m}", "low", "", "", "", latitude=latitude, longitude=longitude)
    with Store.open(directory, writable=True) as store:
        store.write([replace(defect, subject="no asset", confidence=0.9)])
    return survey


def test_a_detection_at_the_cameras_position_is_neither_missing_nor_new(tmp_path):
    first = create_survey_with_camera_position(tmp_path / "a", 30)
    second = create_survey_with_camera_position(tmp_path / "b", 70, captured=NEXT_YEAR)
    [combined] = api.combine_surveys([first, second], tmp_path / "out")
    assert "asset_missing" not in [notice.code for notice in combined.notices]
    write_csv(build_sheet("Assets", "assets", Asset, first.assets), tmp_path / "assets.csv")
    comparison = api.compare_assets(tmp_path / "assets.csv", second, tmp_path)
    assert [row.change for row in comparison.changes] == ["unchanged"] * 9
    assert "Since then: 1 not compared, 9 unchanged" in carry_ids(second, first).summary


def test_a_class_that_is_spelled_differently_is_the_same_class(tmp_path):
    first = create_asset_survey(tmp_path / "a", 0, 100)
    second = create_asset_survey(tmp_path / "b", 0, 100, captured=NEXT_YEAR)
    with Store.open(second.folder, writable=True) as store:
        store.replace(TargetClass, [replace(each, name=each.name.title()) for each in store.read(TargetClass)])
        for asset in store.read(Asset):
            store.update(replace(asset, class_name=asset.class_name.title(), detected_class=asset.class_name.title()))
    [combined] = api.combine_surveys([first, second], tmp_path / "out")
    with Store.open(combined.folder) as store:
        assert [each.name.lower() for each in store.read(TargetClass)] == ["mast", "signal", "weight"]
    assert "Since then: 9 unchanged" in carry_ids(second, first).summary


def test_a_defect_on_no_asset_is_carried_only_to_a_survey_of_its_stretch(tmp_path):
    near, far = (create_survey_with_unattached_defect(tmp_path / str(start_m), start_m) for start_m in (0, 5000))
    [combined] = api.combine_surveys([near, far], tmp_path / "out")
    for previous, expected_kinds in (near, ["debris 0"]), (far, []), (combined, ["debris 0"]):
        survey = create_asset_survey(tmp_path / f"after {previous.folder.name}", 0, 100, captured=NEXT_YEAR)
        assert [defect.kind for defect in carry_ids(survey, previous).defects] == expected_kinds


def test_a_defect_on_no_asset_takes_a_new_chainage(tmp_path):
    path = tmp_path / "line.geojson"
    path.write_text(json.dumps({"type": "LineString", "coordinates": [get_degrees(each)[::-1] for each in (0, 200)]}))
    located = api.judge_survey(create_survey_with_unattached_defect(tmp_path / "a", 0), centreline=path, start="3+000")
    assert located.defects[0].chainage == "3+030.0"
    assert api.judge_survey(located, replace_location=True).defects[0].chainage == ""
