import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from survey_factory import DATE_S, create_survey

from permway import InputError, judge_survey, open_review, open_survey, preview_work_sites, read_rules
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.geo.crs import WGS84
from permway.survey.ballast_records import Bay, TrackLocation
from permway.survey.decisions import Decision
from permway.survey.frame_records import FrameVerdict
from permway.survey.store import Store


@pytest.fixture
def survey(tmp_path):
    """101 bays from 0 to 70 m, under frames 1 to 72."""
    return create_survey(tmp_path / "old", [25, 50, 50, *[0] * 98])


def get_latitude(northing_m):
    return WGS84.fwd(21, 52, 0, northing_m)[1]


def write_text_file(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def write_centreline(directory, length_m):
    return write_text_file(
        directory / "line.geojson",
        json.dumps({"type": "LineString", "coordinates": [[21, 52], [21, get_latitude(length_m)]]}),
    )


def write_gpx(directory, seconds, clock_offset_s=0):
    times = {second: datetime.fromtimestamp(DATE_S + second + clock_offset_s, UTC).isoformat() for second in seconds}
    points = "".join(
        f'<trkpt lat="{get_latitude(second)}" lon="21.0001"><time>{times[second]}</time></trkpt>' for second in seconds
    )
    return write_text_file(directory / "phone.gpx", f'<gpx xmlns="urn:gpx"><trk><trkseg>{points}</trkseg></trk></gpx>')


def test_new_rules_make_a_new_survey_that_keeps_locations_and_decisions(permway, survey, tmp_path):
    located = permway("judge", survey, "--start", "12+000").path
    with Store.open(located, writable=True) as store:
        store.write([Decision(3, "rejected", "sufficient", ""), Decision(3, "noted", "drain", "")])
    original_bytes = (located / "survey.sqlite").read_bytes()

    result = permway(
        "judge", located, "--rules", write_text_file(tmp_path / "rules.toml", "low_mm = 20\nallowance_percent = 0")
    )
    bays = result.read_rows("bays.csv")
    assert [bay["verdict"] for bay in bays[:4]] == ["insufficient", "insufficient", "sufficient", "sufficient"]
    assert (bays[2]["note"], bays[2]["chainage"], bays[2]["first_frame"]) == ("drain", "12+001.4", "1")
    assert "1 work site: 1.4 m, 0.04 cubic metres, 0.06 tonnes" in result.stdout
    assert (located / "survey.sqlite").read_bytes() == original_bytes
    assert permway("judge", result.path).read_rows("bays.csv") == bays


@pytest.mark.parametrize("is_format_1", [False, True])
def test_location_options_that_are_not_given_again_are_kept(permway, survey, tmp_path, is_format_1):
    centreline_path = write_centreline(tmp_path, 100)
    placed = judge_survey(survey, start="12+000", centreline=centreline_path)
    centreline_path.unlink()
    with open_review(placed) as review:
        review.record_defect(1, "wet bed", "low")
    if is_format_1:
        with Store.open(placed.folder, writable=True) as store:
            store.delete(TrackLocation)
    moved = open_survey(permway("judge", placed.folder, "--start", "13+000").path)
    assert [bay.latitude for bay in moved.bays] == [bay.latitude for bay in placed.bays]
    assert (moved.bays[0].chainage, moved.defects[0].chainage) == ("13+000.0", "13+000.0")
    assert (moved.folder / "bays.gpkg").exists()
    assert "map_positions" in {fact.code for fact in moved.facts}
    assert judge_survey(moved, start="13+000", replace_location=True).bays[0].latitude is None


def test_a_comparison_lists_the_old_surveys_open_defects(permway, survey, tmp_path):
    with open_review(survey) as review:
        review.record_defect(2, "wet bed", "low")
    [row] = permway("changes", survey, survey, "-o", tmp_path).read_rows("defects.csv")
    assert (row["subject"], row["kind"], row["status"]) == ("bay 2", "wet bed", "open")


def test_judge_survey_takes_a_survey_and_keeps_its_capture_date(tmp_path):
    source = open_survey(create_survey(tmp_path / "old", [25, 0], captured="2026-04-01T10:00:00", track="Up"))
    result = judge_survey(source, rules=str(write_text_file(tmp_path / "rules.toml", "low_mm = 20")), start="1+000")
    assert [(bay.verdict, bay.chainage_m) for bay in result.bays] == [("insufficient", 1000), ("sufficient", 1000.7)]
    assert (result.metadata.captured, result.metadata.track) == ("2026-04-01T10:00:00", "Up")


@pytest.mark.parametrize(
    ("parameter", "text"),
    [("ties", "frame,chainage\n99,1+000"), ("ties", "frame,chainage\n1,12.5"), ("rules", "\nlow_mm = 30 mm")],
)
def test_an_input_error_gives_the_path_and_line(survey, tmp_path, parameter, text):
    path = write_text_file(tmp_path / "given.txt", text)
    with pytest.raises(InputError) as caught:
        judge_survey(survey, **{parameter: path})
    assert (caught.value.parameter, caught.value.path, caught.value.line) == (parameter, path, 2)


def test_frame_votes_persist_under_new_rules(permway, survey, tmp_path):
    box_fields = True, "bay", 0.9, 0, 0, 0, 1, 1, 1, 0, 0
    with Store.open(survey, writable=True) as store:
        store.write([Parameters(), FrameVerdict("1", "insufficient", "C2", 0, *box_fields)])
        store.write([FrameVerdict("1", "sufficient", "", 0.7, *box_fields)])
    result = permway("judge", survey, "--rules", write_text_file(tmp_path / "rules.toml", "design_level_mm = 5"))
    assert [bay["verdict"] for bay in result.read_rows("bays.csv")[:2]] == ["insufficient", "sufficient"]
    assert "1 work site: 0.7 m, 0.01 cubic metres" in result.stdout


@pytest.mark.parametrize(
    ("options", "first", "last"),
    [
        (["--start", "12+990"], "12+990.0", "13+060.0"),
        (["--start", "km 12,5", "--falling"], "km 12,5000", "km 12,4300"),
        (["--start", "7m 79ch"], "7m 79.00ch", "8m 02.48ch"),
        (["--start", "1+000", "--end", "1+071.71"], "1+000.0", "1+070.7"),
        (["--start", "1+100", "--end", "1+028.29"], "1+100.0", "1+029.3"),
        (["--start", "0"], "0.0", "70.0"),
        (["--start", "ch 400"], "ch 400.0", "ch 470.0"),
        (["--end", "1+100"], "1+029.0", "1+099.0"),
    ],
)
def test_chainage_keeps_the_given_notation(permway, survey, options, first, last):
    result = permway("judge", survey, *options)
    bays = result.read_rows("bays.csv")
    assert (bays[0]["chainage"], bays[-1]["chainage"], float(bays[-1]["position_m"])) == (first, last, 70)
    assert "stretched" not in result.stderr


@pytest.mark.parametrize(
    "ties",
    [
        "frame,chainage\n8,5+007\n36,5+036\n",
        "Linia 9\r\n\r\nKlatka;KM\r\n36;5,036E+00\r\n8;5,007\r\n",
        "frame,km,m\n8,5,7\n36,5,36\n",
        "Frame;Miles;Yards\n8;3;195,7218\n36;3;227,4366\n",
        "Picture\tChainage (m)\n000008.png\t5007\n000036.png\t5036\n",
    ],
)
def test_ties_correct_drift_between_them(permway, survey, tmp_path, ties):
    bays = permway("judge", survey, "--ties", write_text_file(tmp_path / "ties.csv", ties)).read_rows("bays.csv")
    assert [float(bays[i]["chainage_m"]) for i in (0, 10, 30, 50, 100)] == [5000, 5007, 5021.5, 5036, 5071]


def test_an_end_far_from_the_measured_length_is_reported_until_corrected(permway, survey):
    mistyped = permway("judge", survey, "--start", "1+000", "--end", "1+710")
    assert "is 710.0 m, but 71.0 m was measured" in mistyped.stderr
    assert "measured" not in permway("judge", mistyped.path, "--start", "1+000", "--end", "1+071").stderr


@pytest.mark.parametrize(
    ("options", "first_m", "tenth_m"),
    [
        ([], 0, 7),
        (["--start", "3+000", "--falling"], 0, 7),
        (["--start", "3+050", "--falling", "--centreline-start", "3+000"], 50, 43),
    ],
)
def test_bays_lie_along_the_centreline_and_not_beyond_it(permway, survey, tmp_path, options, first_m, tenth_m):
    result = permway("judge", survey, "--centreline", write_centreline(tmp_path, 60), *options)
    bays = result.read_rows("bays.csv")
    expected = get_latitude(first_m), get_latitude(tenth_m)
    assert [float(bays[i]["latitude"]) for i in (0, 10)] == pytest.approx(expected, abs=2e-7)
    assert bays[-1]["latitude"] == "" and "line.geojson doesn't cover" in result.stderr


def test_gpx_locates_bays_by_time_except_during_signal_loss(permway, survey, tmp_path):
    gpx_path = write_gpx(tmp_path, [*range(-5, 20, 5), *range(60, 80, 5)], clock_offset_s=3600)
    assert "from 2026-09-21 14:13:20 to" in permway("judge", survey, "--gpx", gpx_path).error_message
    options = "judge", survey, "--gpx", gpx_path, "--clock-offset", 3600
    bays = permway(*options).read_rows("bays.csv")
    assert [float(bays[i]["latitude"]) for i in (10, 100)] == pytest.approx(
        [get_latitude(7), get_latitude(70)], abs=2e-7
    )
    assert (bays[10]["longitude"], bays[50]["latitude"]) == ("21.0001", "")
    assert (
        float(permway(*options, "--centreline", write_centreline(tmp_path, 100)).read_rows("bays.csv")[10]["longitude"])
        == 21
    )
    too_short = permway(*options, "--centreline", write_centreline(tmp_path, 20))
    assert [too_short.read_rows("bays.csv")[i]["longitude"] for i in (10, 100)] == ["21.0", "21.0001"]
    assert "keep their GPX positions" in too_short.stderr


@pytest.mark.parametrize(
    ("option", "text", "expected_message"),
    [
        ("--ties", "frame,chainage\n99,1+000", "no frame 99"),
        ("--ties", "frame,chainage\n1,1+000\n9,1+020\n20,1+010", "all rise, or all fall"),
        ("--ties", "frame,chainage\n1,12.5", "line 2: '12.5"),
        ("--ties", "frame,mileage\n1,7.56", "could be decimal miles"),
        ("--rules", "", "is empty"),
        ("--gpx", "<gpx><trk>", "can't be read as GPX"),
        ("--gpx", '<!DOCTYPE gpx [<!ENTITY a "b">]><gpx>&a;</gpx>', "can't be read as GPX"),
        ("--gpx", '<gpx><trkpt lat="1" lon="1"/></gpx>', "no track with times"),
    ],
)
def test_an_invalid_file_is_named(permway, survey, tmp_path, option, text, expected_message):
    error_message = permway("judge", survey, option, write_text_file(tmp_path / "given.txt", text)).error_message
    assert "given.txt" in error_message and expected_message in error_message


def write_posts(directory, chainage_by_northing_m):
    rows = [f"{get_latitude(northing_m)},21.00005,{chainage}" for northing_m, chainage in chainage_by_northing_m]
    return write_text_file(directory / "posts.csv", "\n".join(["latitude,longitude,chainage", *rows]))


@pytest.mark.parametrize(
    ("options", "expected_m", "last_northing_m"),
    [
        ({}, [9000, 8965, 8430], 70),
        ({"start": "9+000"}, [9000, 8965, 8430], 70),
        ({"start": "8+410"}, [8410, 8445, 8980], 20),
        ({"start": "8+990", "end": "8+419"}, [8990, 8955, 8420], 80),
        ({"gpx": None}, [9000, 8965, 8430], 70),
    ],
)
def test_posts_give_falling_chainage_across_a_jump(survey, tmp_path, options, expected_m, last_northing_m):
    posts = write_posts(tmp_path, [(0, "9+000"), (50, "8+950"), (50, "8+450"), (100, "8+400")])
    options = {"gpx": write_gpx(tmp_path, range(-5, 80, 5))} if "gpx" in options else options
    located = judge_survey(survey, centreline=write_centreline(tmp_path, 100), posts=posts, **options)
    bays = located.bays
    assert [bays[index].chainage_m for index in (0, 50, 100)] == pytest.approx(expected_m, abs=0.02)
    assert bays[-1].latitude == pytest.approx(get_latitude(last_northing_m), abs=3e-7)
    assert not located.notices
    if not options:
        posts.unlink()
        assert judge_survey(located).bays == bays


def test_left_and_right_face_rising_chainage_in_every_output_but_not_in_the_store(permway, tmp_path):
    survey = create_survey(tmp_path / "old", [[90] * 42 + [0] * 83, 0])
    result = permway("judge", survey, "--start", "1+000", "--falling")
    row, bay = result.read_rows("bays.csv")[0], open_survey(result.path).bays[0]
    assert float(row["left_drop_mm"]) == bay.left_drop_mm == bay.cross_section_mm[0] == 0
    assert min(float(row["right_drop_mm"]), bay.right_drop_mm, bay.cross_section_mm[-1]) > 80
    assert '"left_drop_mm":[0.0,' in (result.path / "report.html").read_text("utf-8").replace(" ", "")
    with Store.open(result.path) as store:
        assert store.read(Bay)[0].left_drop_mm > 80
    assert judge_survey(result.path, replace_location=True, start="1+000").bays[0].left_drop_mm > 80


def test_other_frame_parameters_can_be_previewed_and_get_a_notice_while_they_differ(survey):
    rules = read_rules()
    with Store.open(survey, writable=True) as store:
        store.write([rules.yolo_sam2])
    other_rules = replace(rules, yolo_sam2=replace(rules.yolo_sam2, criteria="CY"))
    assert preview_work_sites(survey, other_rules) == preview_work_sites(survey, rules)
    judged = judge_survey(survey, rules=other_rules)
    assert [notice.code for notice in judged.notices] == ["frame_verdicts_unchanged"]
    assert judge_survey(judged, rules=rules).notices == []
