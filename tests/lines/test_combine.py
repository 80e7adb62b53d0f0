import shutil
from math import nan

import numpy as np
import pytest
from line_factory import create_asset_survey, create_ballast_survey, index_assets, list_objects

import permway as api
from permway import combination
from permway.ballast.rules import read_rules
from permway.survey.ballast_records import StripTile
from permway.survey.store import Store

NEXT_YEAR = "2027-01-04T10:00:00"
LOW_RUN_MM = dict.fromkeys(range(5, 15), 60) | {8: np.linspace(120, 40, 124)}


@pytest.fixture
def combine(tmp_path, monkeypatch):
    """Combine one track, without the report files, which take most of the time."""
    monkeypatch.setattr(combination, "write_outputs", lambda directory: None)

    def combine_track(*surveys, **options):
        [combined] = api.combine_surveys(surveys, tmp_path / "out", **options)
        return combined

    return combine_track


def get_codes(survey):
    return [notice.code for notice in survey.notices]


@pytest.mark.parametrize(
    ("second_bays", "error_m"),
    [(range(7, 20), 2.0), (range(9, 20), -2.0), (range(19, 6, -1), 2.0), (range(19, 6, -1), None)],
    ids=["three shared", "one shared", "opposite ways", "no chainage"],
)
def test_overlapping_parts_give_the_bays_of_the_whole_run(tmp_path, combine, second_bays, error_m):
    whole = create_ballast_survey(tmp_path / "whole", range(20), LOW_RUN_MM)
    first = create_ballast_survey(tmp_path / "first", range(10), LOW_RUN_MM)
    second = create_ballast_survey(tmp_path / "second", second_bays, LOW_RUN_MM, chainage_error_m=error_m)
    combined = combine(second, first)
    for survey in [combined, *([api.judge_survey(combined)] if error_m is None else [])]:
        for name in ("position_m", "chainage_m", "left_drop_mm", "right_drop_mm", "fill_litres"):
            expected = [getattr(bay, name) for bay in whole.bays]
            assert [getattr(bay, name) for bay in survey.bays] == pytest.approx(expected, abs=0.21), name
        assert [bay.id for bay in survey.bays] == list(range(1, 21))
        assert (survey.bays[0].source_survey, survey.bays[-1].source_survey) == ("first", "second")
        [site] = survey.work_sites
        assert (site.id, site.state, site.tonnes) == (1, "open", pytest.approx(whole.work_sites[0].tonnes, rel=0.01))
    assert not combined.notices
    assert all(combined.read_image(bay.image_name) for bay in combined.bays)
    with Store.open(combined.folder) as store:
        ends_m = np.ravel([(tile.start_m, tile.end_m) for tile in store.stream(StripTile)])
    assert ends_m[1:-1:2] == pytest.approx(ends_m[2::2], abs=0.01)


def test_the_latest_judged_observation_of_each_bay_wins(tmp_path, combine):
    old = create_ballast_survey(tmp_path / "old", range(80), {10: 60, 20: 60, 30: 60, 70: 60})
    new = create_ballast_survey(
        tmp_path / "new", range(60), {20: nan, 30: 60, 31: 60}, captured=NEXT_YEAR, chainage_error_m=-3, stones_seed=1
    )
    with api.open_review(old, author="Anna") as review:
        for bay_id in 11, 31, 71:
            review.record_decision(bay_id, "rejected" if bay_id > 11 else "confirmed")
        review.record_decision(11, "noted", "wet bed")
    combined = combine(new, old)
    bays = combined.bays
    assert [bay.id for bay in bays] == list(range(1, 81))
    assert [bay.id for bay in bays if bay.source_survey == "old"] == [21, *range(61, 81)]
    assert (bays[20].captured[:4], bays[21].captured[:4]) == ("2026", "2027")
    assert (bays[10].verdict, bays[10].note, bays[10].review) == ("sufficient", "wet bed", "")
    assert (bays[30].verdict, bays[30].review, bays[30].carried[:16]) == ("sufficient", "", "rejected by Anna")
    assert (bays[70].verdict, bays[70].review, bays[70].carried) == ("sufficient", "rejected", "")
    assert [bay.id for bay in combine(new, old, as_of="2026-12-31").bays if bay.source_survey != "old"] == []
    assert len(api.compare_surveys(old, combined, tmp_path).changes) == 80


def test_relaid_track_is_joined_by_chainage_and_judged_by_the_latest_rules(tmp_path, combine):
    old = create_ballast_survey(tmp_path / "old", range(12), {1: 25})
    rules = api.Rules(**vars(read_rules()) | {"low_mm": 20})
    new = create_ballast_survey(tmp_path / "new", range(9, 20), captured=NEXT_YEAR, stones_seed=1, rules=rules)
    combined = combine(old, new)
    assert len(combined.bays) == 20
    assert (old.bays[1].verdict, combined.bays[1].verdict) == ("sufficient", "insufficient")
    assert get_codes(combined) == ["rules_replaced", "matched_by_chainage"]


def test_a_gap_between_surveys_stays_a_gap(tmp_path, combine):
    parts = [create_ballast_survey(tmp_path / str(start), range(start, start + 5)) for start in (0, 15)]
    combined = combine(*parts)
    assert [bay.chainage for bay in combined.bays] == [bay.chainage for part in parts for bay in part.bays]
    assert "no bays over 6." in combined.render_report()


def test_each_asset_is_listed_once_as_last_observed(tmp_path, combine):
    first = create_asset_survey(tmp_path / "first", 0, 300)
    second = create_asset_survey(tmp_path / "second", 200, 500, captured="2026-05-04T11:00:00", error_m=3)
    objects = list_objects(0, 150) | {(70, 5): "signal"}
    del objects[100, -5]
    third = create_asset_survey(tmp_path / "third", 0, 150, objects, captured=NEXT_YEAR, error_m=-3)
    before = index_assets(first)
    with api.open_review(first, author="Anna") as review:
        review.record_decision(before[0, -5].id, "reclassified", "signal")
        review.record_decision(before[250, -5].id, "rejected")
        review.record_defect(before[100, -5].id, "leaning", "high")

    season = combine(first, second)
    assert index_assets(season).keys() == list_objects(0, 500).keys()
    combined = combine(third, second, first, season)
    after = index_assets(combined)
    assert after.keys() == list_objects(0, 500).keys() - {(100, -5)} | {(70, 5)}
    assert all(after[key].id == asset.id for key, asset in index_assets(season).items() if key in after)
    assert after[70, 5].id == 34
    assert [after[along_m, 5].source_survey for along_m in (150, 200, 500)] == ["third", "second", "second"]
    assert (after[0, -5].class_name, after[0, -5].status, after[0, -5].review) == ("signal", "found", "")
    assert (after[250, -5].status, after[250, -5].reviewed_by) == ("rejected", "Anna")
    assert after[500, 5.3].parent_id == after[500, 5].id
    assert [notice.subject for notice in combined.notices if notice.code == "asset_missing"] == ["mast 7"]
    assert [(each.subject, each.status) for each in combined.defects] == [("mast 7 (not in this survey)", "open")]
    assert len(combined.decisions) == 3
    assert {each.asset_id for each in combined.sightings} == {asset.id for asset in combined.assets}
    assert all(combined.read_image(asset.image_name) for asset in combined.assets)
    with api.open_review(combined) as review:
        with pytest.raises(api.InputError, match="no decision to undo"):
            review.undo_decision()
        review.close_defect(1)


def test_the_command_makes_a_survey_for_each_track_and_kind(tmp_path, permway):
    create_asset_survey(tmp_path / "a", 0, 100)
    create_asset_survey(tmp_path / "crew/b", 50, 200, track="up  MAIN")
    create_asset_survey(tmp_path / "c", 0, 50, track="Down main")
    create_ballast_survey(tmp_path / "d", range(5))
    result = permway("combine", tmp_path, "-o", tmp_path / "out")
    surveys = api.find_surveys(tmp_path / "out")
    assert sorted((len(survey.assets), len(survey.bays)) for survey in surveys) == [(0, 5), (6, 0), (15, 0)]
    assert {(row["source_survey"], row["captured"]) for row in result.read_rows("bays.csv")} == {
        ("d", "2026-05-04T10:00:00")
    }
    seasons = [season for line in api.summarize_lines(api.find_surveys(tmp_path)) for season in line.seasons]
    assert [(season.year, season.survey_count, season.totals[0][:9]) for season in seasons] == [
        (2026, 1, "6 assets:"),
        (2026, 2, "15 assets"),
        (2026, 1, "5 bays ov"),
    ]


def test_invalid_input_is_rejected_before_anything_is_written(tmp_path, permway):
    first = create_ballast_survey(tmp_path / "a", range(5))
    unplaced = create_ballast_survey(tmp_path / "b", range(20, 25), chainage_error_m=None)
    (tmp_path / "empty").mkdir()
    for arguments, expected in [
        ([first.folder, unplaced.folder], "permway judge --start"),
        ([first.folder, "--as-of", "31/10/2026"], "like 2026-10-31"),
        ([first.folder, "--as-of", "2026-05-03"], "earliest survey is of 2026-05-04"),
        ([tmp_path / "empty"], "no survey.sqlite here"),
    ]:
        assert expected in permway("combine", *arguments, "-o", tmp_path / "out").error_message
    assert not (tmp_path / "out").exists()


def test_surveys_in_format_1_are_combined(tmp_path, combine, request):
    for kind in "assets", "ballast":
        stored = request.config.rootpath / "tests/stored/format-1" / kind
        original, copy = api.open_survey(stored), shutil.copytree(stored, tmp_path / kind)
        combined = combine(original, copy)
        assert [(each.id, each.status, each.note) for each in combined.assets] == [
            (each.id, each.status, each.note) for each in original.assets
        ]
        assert [(each.id, each.verdict, each.note) for each in combined.bays] == [
            (each.id, each.verdict, each.note) for each in original.bays
        ]
