import csv
import shutil
from dataclasses import replace

import pytest

from permway import InputError, survey_ballast
from permway.demo.track import RecordingSpec, simulate_track
from permway.demo.track_model import TrackSpec

TRACK_SPEC, FILLED_BAY, LOWERED_BAY = TrackSpec(seed=5, bay_count=30, low_probability=0), 9, 20


@pytest.fixture(scope="module")
def baseline_recording(tmp_path_factory):
    track_spec = replace(TRACK_SPEC, bay_conditions={FILLED_BAY: "low", LOWERED_BAY: "full"})
    return simulate_track(tmp_path_factory.mktemp("baseline"), track_spec, RecordingSpec(step_m=0.35, width_px=424))


@pytest.fixture(scope="module")
def survey(baseline_recording, tmp_path_factory):
    return survey_ballast(
        str(baseline_recording), tmp_path_factory.mktemp("out"), track="Line 9", start="12+400", falling=True
    )


def read_true_bays(recording):
    with (recording / "truth.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_python_result_holds_the_insufficient_bay_at_its_chainage(baseline_recording, survey):
    true_bay = read_true_bays(baseline_recording)[FILLED_BAY]
    (low_bay,) = (bay for bay in survey.bays if bay.verdict == "insufficient")
    assert low_bay.chainage_m == pytest.approx(12_400 - float(true_bay["position_m"]), abs=0.1)
    assert low_bay.drop_mm == pytest.approx(float(true_bay["drop_mm"]), abs=4)
    assert [(site.first_bay, site.start_chainage) for site in survey.work_sites] == [(low_bay.id, low_bay.chainage)]
    assert survey.notices == []
    assert "1 insufficient" in survey.summary[0]


def test_a_chainage_may_be_a_number(baseline_recording, tmp_path):
    bay = survey_ballast(baseline_recording, tmp_path, start=0).bays[5]
    assert bay.chainage_m == bay.position_m


def test_the_capture_date_comes_from_the_frame_names(baseline_recording, survey, tmp_path):
    recording = shutil.copytree(baseline_recording, tmp_path / "dated", ignore=shutil.ignore_patterns("0000[1-9]*"))
    for path in list(recording.glob("*/*.??g")):
        path.rename(path.with_stem(f"{1_700_000_000_000 + 100 * int(path.stem)}"))
    assert survey_ballast(recording, tmp_path).metadata.captured == "2023-11-14T22:13:20+00:00"
    assert (survey.metadata.captured, survey.metadata.track) == ("", "Line 9")


@pytest.mark.parametrize(
    ("options", "expected_parameter", "expected_file"),
    [
        ({"start": "12.4"}, "start", None),
        ({"start": "1+000", "end": "later"}, "end", None),
        ({"falling": True}, "falling", None),
        ({"centreline_start": "1+000"}, "centreline_start", None),
        ({"centreline": "missing.geojson", "crs": "EPSG:0"}, "crs", None),
        ({"method": "sonar"}, "method", None),
        ({"method": "yolo-sam2", "model": "missing.onnx"}, "model", "missing.onnx"),
        *(({name: "missing.txt"}, name, "missing.txt") for name in ("recording", "rules", "ties", "gpx")),
        ({"centreline": "missing.geojson"}, "centreline", "missing.geojson"),
    ],
)
def test_an_input_error_names_its_parameter(baseline_recording, tmp_path, options, expected_parameter, expected_file):
    with pytest.raises(InputError) as caught:
        survey_ballast(**{"recording": baseline_recording, "out": tmp_path} | options)
    error = caught.value
    assert (error.parameter, error.path and error.path.name) == (expected_parameter, expected_file)


def test_an_unknown_keyword_is_rejected(baseline_recording, tmp_path):
    with pytest.raises(TypeError, match="'centerline'"):
        survey_ballast(baseline_recording, tmp_path, centerline="line.geojson")


def test_judging_under_the_same_rules_changes_nothing(permway, survey):
    result_directory = permway("judge", survey.folder).path
    assert result_directory != survey.folder
    assert (result_directory / "bays.csv").read_bytes() == (survey.folder / "bays.csv").read_bytes()


def test_a_run_in_two_directories_gives_the_same_bays(permway, baseline_recording, survey, tmp_path):
    for path in baseline_recording.glob("*/*.??g"):
        part, number = divmod(int(path.stem), 28)
        (directory := tmp_path / str(part) / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory / f"{number}{path.suffix}")
        shutil.copy(baseline_recording / "camera_intrinsic.json", directory.parent)
    result = permway("ballast", *sorted(tmp_path.iterdir()), "-o", tmp_path / "out", "--start", "12+400", "--falling")
    assert (result.path / "bays.csv").read_bytes() == (survey.folder / "bays.csv").read_bytes()


def test_missing_and_damaged_frames_are_reported_and_skipped(permway, baseline_recording, survey, tmp_path):
    recording = shutil.copytree(baseline_recording, tmp_path / "run")
    (recording / "depth/000005.png").unlink()
    (recording / "color/000030.jpg").write_bytes(b"")
    result = permway("ballast", recording, "-o", tmp_path)
    assert "frame 5: its depth image is missing" in result.stderr and "color/000030.jpg is damaged" in result.stderr
    bays = result.read_rows("bays.csv")
    assert [float(bay["position_m"]) for bay in bays] == pytest.approx([bay.position_m for bay in survey.bays], abs=0.2)
    assert [bay["verdict"] for bay in bays].count("insufficient") == 1


def test_a_later_run_in_the_opposite_direction_shows_filled_and_worse_bays(
    permway, baseline_recording, survey, tmp_path
):
    track_spec = replace(TRACK_SPEC, bay_conditions={FILLED_BAY: "full", LOWERED_BAY: "low"})
    later_recording = simulate_track(
        tmp_path / "later", track_spec, RecordingSpec(seed=1, step_m=0.35, width_px=424, backwards=True)
    )
    later_survey = permway("ballast", later_recording, "-o", tmp_path).path
    rows = permway("changes", survey.folder, later_survey, "-o", tmp_path).read_rows("changes.csv")
    assert sum(row["change"] == "not_compared" for row in rows) <= 3
    changed = {row["change"]: float(row["old_position_m"]) for row in rows if row["change"] in ("worse", "filled")}
    true_positions_m = [float(bay["position_m"]) for bay in read_true_bays(baseline_recording)]
    assert changed == pytest.approx(
        {"filled": true_positions_m[FILLED_BAY], "worse": true_positions_m[LOWERED_BAY]}, abs=0.2
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--start", "12.4"], "could be kilometres, miles or metres"),
        (["--start", "1+000", "--end", "1+020", "--falling"], "must be lower"),
        (["--method", "yolo-sam2"], "--model"),
        (["--model", "bays.onnx"], "uses no model"),
    ],
)
def test_invalid_options_are_rejected_before_any_work(permway, baseline_recording, tmp_path, options, expected_message):
    assert expected_message in permway("ballast", baseline_recording, "-o", tmp_path / "out", *options).error_message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["office-bag", "floor-png"])
def test_real_recordings_of_a_room_hold_no_track(permway, shared, tmp_path, name):
    assert "no track found" in permway("ballast", shared / "real/realsense" / name, "-o", tmp_path).error_message
