"""Recordings whose colour or depth is frozen, out of sync, or missing at either end."""

import shutil
from unittest.mock import create_autospec

import cv2
import numpy as np
import pytest

from permway import survey_ballast
from permway.ballast.depth.calibration import SAMPLE_FRAME_COUNT
from permway.ballast.depth.rectification import Rectifier
from permway.ballast.scoring import score_bays
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track
from permway.survey.ballast_records import FramePosition
from permway.survey.store import Store


@pytest.fixture(scope="module")
def valid_recording(tmp_path_factory):
    """Two chunks of frames."""
    return simulate_track(
        tmp_path_factory.mktemp("valid"), TrackSpec(seed=3, bay_count=32), RecordingSpec(width_px=424)
    )


@pytest.fixture
def recording(valid_recording, tmp_path):
    return shutil.copytree(valid_recording, tmp_path / "in")


def list_frames(recording, stream):
    return sorted((recording / stream).iterdir())


def freeze_streams(recording, streams, first, stop):
    for paths in (list_frames(recording, stream) for stream in streams):
        for path in paths[first:stop]:
            shutil.copy(paths[first - 1], path)


def renumber_frames(paths):
    contents = [path.read_bytes() for path in paths]
    shutil.rmtree(paths[0].parent)
    paths[0].parent.mkdir()
    for number, content in enumerate(contents):
        paths[0].with_stem(f"{number:06}").write_bytes(content)


def run_and_score_survey(recording, **options):
    survey = survey_ballast(recording, recording.parent, **options)
    score = score_bays((recording / "truth.csv", survey.bays))
    assert (score.precision, score.false_bay_count) == (1, 0)
    assert score.drop_error_mm < 4
    assert score.drift < 0.012
    return survey, score, [str(notice) for notice in survey.notices]


@pytest.mark.parametrize("streams", [["depth"], ["depth", "color"]])
@pytest.mark.parametrize("first", [20, 58], ids=["inside a chunk", "across two"])
def test_track_covered_while_depth_was_frozen_is_unknown(recording, streams, first):
    freeze_streams(recording, streams, first, first + 12)
    survey, _, notices = run_and_score_survey(recording)
    assert notices[0].startswith(f"frames {first} to {first + 11}: The depth image repeats")
    unobserved_bays = [bay for bay in survey.bays if first + 2 < bay.position_m / 0.245 < first + 9]
    assert [bay.verdict for bay in unobserved_bays] == ["unknown"] * max(len(unobserved_bays), 2)


def test_frames_repeated_at_a_standstill_add_no_distance_even_across_chunks(recording):
    for paths in (list_frames(recording, stream) for stream in ("color", "depth")):
        renumber_frames([*paths[:50], *[paths[49]] * 90, *paths[50:]])
    survey, score, _ = run_and_score_survey(recording)
    assert score.measured_fraction == 1
    assert not any(bay.estimated for bay in survey.bays)


@pytest.mark.parametrize("fault", ["frozen", "black"])
def test_unusable_colour_is_reported_and_loses_no_track(recording, fault):
    if fault == "black":
        cv2.imwrite(str(list_frames(recording, "color")[9]), np.zeros((240, 424), np.uint8))
    freeze_streams(recording, ["color"], 10, 14)
    _, score, notices = run_and_score_survey(recording)
    assert score.measured_fraction == 1
    assert f"frames {9 if fault == 'black' else 10} to 13: The colour image is dark" in notices[0]


@pytest.mark.parametrize(("stream", "missing_index"), [("color", 0), ("color", 30), ("depth", 30)])
def test_an_image_missing_from_a_stream_with_its_own_counter_moves_no_bay(recording, stream, missing_index):
    paths = list_frames(recording, stream)
    renumber_frames(paths[:missing_index] + paths[missing_index + 1 :])
    survey, score, notices = run_and_score_survey(recording)
    assert score.f1 == 1
    assert any(
        notice.startswith(f"frames {missing_index} to") and "matched by their stones" in notice for notice in notices
    )
    # Votes and exported labels would land beside their bays.
    with Store.open(survey.folder) as store:
        mapped_indices = {frame.frame_index for frame in store.stream(FramePosition) if frame.homography}
    assert mapped_indices >= set(range(missing_index - 3))  # those within a stride are excluded too
    assert mapped_indices.isdisjoint(range(missing_index, len(paths) - 1))  # the last frame may have no colour


def test_track_lost_at_either_end_is_unknown_and_moves_no_chainage(valid_recording, recording, tmp_path):
    reference_bays = survey_ballast(valid_recording, tmp_path, start="12+400", end="12+418.8").bays
    for path in list_frames(recording, "depth")[:8] + list_frames(recording, "depth")[-8:]:
        path.write_bytes(b"")
    bays = survey_ballast(recording, tmp_path, start="12+400", end="12+418.8").bays
    assert len(bays) == pytest.approx(len(reference_bays), abs=1)
    assert {(bay.verdict, bay.reason) for bay in bays[:2] + bays[-2:]} == {("unknown", "gap in the recording")}
    for bay in bays:
        reference_bay = min(reference_bays, key=lambda other: abs(other.position_m - bay.position_m))
        assert bay.chainage_m == pytest.approx(reference_bay.chainage_m, abs=0.3)
        assert bay.estimated


def test_depth_in_another_unit_is_rejected(permway, recording, tmp_path):
    for path in list_frames(recording, "depth"):
        cv2.imwrite(str(path), 10 * cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
    assert "depth_scale" in permway("ballast", recording, "-o", tmp_path).error_message


def test_frames_at_walking_pace_keep_their_positions_and_faults_despite_a_jump(tmp_path, monkeypatch):
    recording = simulate_track(tmp_path / "in", TrackSpec(3, 6), RecordingSpec(step_m=0.04, width_px=320))
    for paths in (list_frames(recording, stream) for stream in ("color", "depth")):
        renumber_frames(paths[:30] + paths[30:50:5] + paths[50:])  # five times the speed, for four frames
    list_frames(recording, "depth")[13].write_bytes(b"")
    cv2.imwrite(str(list_frames(recording, "color")[21]), np.zeros((182, 320), np.uint8))
    rectify_frame = create_autospec(Rectifier.rectify_frame, side_effect=Rectifier.rectify_frame)
    monkeypatch.setattr(Rectifier, "rectify_frame", rectify_frame)
    survey, score, _ = run_and_score_survey(recording)
    with Store.open(survey.folder) as store:
        frames = store.read(FramePosition)
    expected_steps_m = np.where(np.isin(range(len(frames) - 1), range(30, 34)), 0.196, 0.039)
    assert np.diff([frame.position_m for frame in frames]) == pytest.approx(expected_steps_m, abs=0.025)
    assert [frame.frame_index for frame in frames if not frame.homography] == [13]
    assert [notice.subject for notice in survey.notices] == ["frame 13", "frame 21"]
    assert score.measured_fraction == 1
    assert rectify_frame.call_count < len(frames) + 2 * SAMPLE_FRAME_COUNT
