"""Recordings with a real camera's physics: stereo depth, a rolling shutter, and the trolley in view."""

import json
import re
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from permway import survey_ballast
from permway.ballast.depth.calibration import calibrate_mount
from permway.ballast.recording import open_recording
from permway.ballast.scoring import score_bays
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track
from permway.demo.track_camera import FIXED_PARTS
from permway.survey.ballast_records import Track
from permway.survey.store import Store

TRACK_SPEC = TrackSpec(21, 7, "timber", bay_conditions={1: "low"}, fouled_fraction=0.3, leaves_per_m2=10, cable=True)
RECORDING_SPEC = RecordingSpec(
    21, step_m=0.23, blur_m=0.04, width_px=424, readout=0.9, colour_delay=0.3, stereo=True, fixed_parts=(*FIXED_PARTS,)
)


@pytest.fixture(scope="module")
def field_recording(tmp_path_factory):
    return simulate_track(tmp_path_factory.mktemp("field"), TRACK_SPEC, RECORDING_SPEC)


def assert_meets_field_targets(survey, ground_truth_path):
    score = score_bays((ground_truth_path, survey.bays))
    assert (score.f1, score.measured_fraction, score.false_bay_count) == (1, 1, 0)
    assert score.drop_error_mm <= 5
    assert score.volume_error <= 0.1
    assert score.drift <= 0.01
    assert score.within_uncertainty_fraction >= 0.7  # of under a dozen bays
    with Store.open(survey.folder) as store:
        assert store.read(Track)[0].gauge_mm == pytest.approx(1435, abs=15)


@pytest.mark.parametrize("omitted_directory", ["labels", "color"])
def test_a_field_recording_meets_the_targets_with_or_without_colour(field_recording, tmp_path, omitted_directory):
    recording = shutil.copytree(field_recording, tmp_path / "in", ignore=shutil.ignore_patterns(omitted_directory))
    assert_meets_field_targets(survey_ballast(recording, tmp_path), recording / "truth.csv")


@pytest.mark.parametrize("name", ["old-branch-line", "trolley-at-speed", "realsense/pass.db3"])
def test_field_recordings_from_another_simulator_meet_the_targets(shared, tmp_path, name):
    survey = survey_ballast(shared / "ballast-field" / name, tmp_path)
    assert_meets_field_targets(survey, shared / "ballast-field" / name.removesuffix("pass.db3") / "truth.csv")
    assert not survey.notices


def test_calibration_finds_the_shutter_and_masks_the_trolley(field_recording):
    mount = calibrate_mount(open_recording(field_recording))
    assert (mount.shutter.readout, mount.shutter.delay) == pytest.approx((0.9, 0.3), abs=0.1)
    expected_mask = np.zeros((240, 424), bool)
    for part in (part for parts in FIXED_PARTS.values() for part in parts if part.height_m is not None):
        left, top, right, bottom = np.multiply(part.box, (424, 240) * 2).astype(int)
        expected_mask[top:bottom, left:right] = True
    assert mount.static_depth_mask[expected_mask].mean() > 0.98
    assert mount.static_depth_mask[~expected_mask].mean() < 0.15


def test_a_shutter_whose_rows_run_along_the_track_is_solved_from_its_shear(tmp_path):
    recording_spec = RecordingSpec(height_m=1.9, yaw_deg=90, width_px=424, readout=0.8)
    recording = simulate_track(tmp_path, TrackSpec(2, 4, gauge_m=1.0), recording_spec)
    assert calibrate_mount(open_recording(recording)).shutter.readout == pytest.approx(0.8, abs=0.1)


def test_a_colour_camera_that_sees_no_rail_is_enough_beside_wide_depth(tmp_path, monkeypatch):
    """As from a low D435 in its default 640 × 480 colour mode."""
    spec = RecordingSpec(height_m=1.15, step_m=0.2, width_px=424, readout=0.9)
    wide, narrow = (
        open_recording(simulate_track(tmp_path / str(focal_px), TRACK_SPEC, replace(spec, focal_px=focal_px)))
        for focal_px in (425, 612)
    )
    for entry in narrow.entries:
        cropped_bgr = cv2.imread(str(narrow.path / entry.colour_key))[:, 52:-52]
        cv2.imwrite(str(wide.path / entry.colour_key), cropped_bgr)
    colour_camera = replace(narrow.rig.depth, intrinsics=replace(narrow.intrinsics, width=320, cx=159.5))
    monkeypatch.setattr(type(wide.entries[0].source), "read_colour", lambda self, key: cv2.imread(str(self.path / key)))
    recording = replace(wide, rig=replace(wide.rig, colour=colour_camera))
    monkeypatch.setattr("permway.ballast.survey.open_recording", lambda *_: recording)
    assert_meets_field_targets(survey_ballast(wide.path, tmp_path), wide.path / "truth.csv")
    assert calibrate_mount(recording).shutter.readout == pytest.approx(0.9, abs=0.1)


def test_a_wrong_scale_is_reported_by_the_gauge_and_every_bay_is_estimated(field_recording, tmp_path):
    recording = shutil.copytree(field_recording, tmp_path / "in")
    intrinsics = {"fx": 306, "fy": 306, "cx": 211.5, "cy": 119.5, "depth_scale": 0.0009}
    (recording / "camera_intrinsic.json").write_text(json.dumps(intrinsics))
    survey = survey_ballast(recording, tmp_path)
    assert ("distance_uncertain", "gauge") in [(notice.code, notice.subject) for notice in survey.notices]
    assert all(bay.estimated for bay in survey.bays)


def test_check_measures_the_set_up_and_says_what_to_change(permway, field_recording, tmp_path):
    stdout = permway("check", field_recording, "-o", tmp_path).stdout
    assert "Rails: both in view in 100 % of frames" in stdout
    assert "Shoulders: neither in view" in stdout
    assert int(re.search(r"Speed: (\d+) km/h", stdout)[1]) == pytest.approx(0.23 * 30 * 3.6, abs=2)
    assert int(re.search(r"blur about (\d+) mm", stdout)[1]) == pytest.approx(45, abs=15)
    assert "- Colour: Shorten the colour exposure" in stdout
    assert "- Speed: Slow down" in stdout
    assert cv2.imread(stdout.splitlines()[-1]).std() > 20


def test_check_shows_what_a_camera_that_is_too_low_saw(permway, tmp_path):
    recording = simulate_track(tmp_path / "in", TrackSpec(bay_count=1), RecordingSpec(height_m=1.05, width_px=212))
    stdout = permway("check", recording, "-o", tmp_path).stdout
    assert "at least 1.38 m above the sleepers" in stdout
    assert cv2.imread(stdout.splitlines()[-1]).std() > 20
