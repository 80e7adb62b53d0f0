"""Shoulders, measured in strips that are made straight from a simulated track's maps."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from permway import survey_ballast
from permway.ballast.depth.bays import iter_windows
from permway.ballast.depth.sections import encode_bay
from permway.ballast.depth.strip import CELL_M, Strip, fuse_strips
from permway.ballast.rules import read_rules
from permway.ballast.verdicts import judge_bays
from permway.demo.track import ComponentSpec, RecordingSpec, ShoulderSpec, TrackSpec, simulate_track
from permway.demo.track_model import build_track
from permway.survey.ballast_records import BaySurface

GAUGE_M = 1.435
WIDE = (0.5, 0.5)  # a crest_range_m


@cache
def build_model(shoulders, sleepers="concrete", overhang_m=0.45):
    components = ComponentSpec(overhang_m=overhang_m)
    return build_track(TrackSpec(seed=3, bay_count=4, sleepers=sleepers, components=components, shoulders=shoulders))


def build_strip(model):
    height_m = cv2.resize(model.height_m[: len(model.height_m) // 2 * 2], None, None, 0.5, 0.5, cv2.INTER_AREA)
    height_m += np.random.default_rng(0).normal(0, 0.002, height_m.shape).astype(np.float32)
    weight = np.ones_like(height_m)
    return Strip(0, height_m, weight, model.colour_bgr[: 2 * len(weight)], weight)


def limit_view(strip, half_width_m):
    offsets_m = (np.arange(strip.weight.shape[1]) - strip.weight.shape[1] / 2) * CELL_M
    return replace(strip, weight=strip.weight * (np.abs(offsets_m) < half_width_m).astype(np.float32))


def survey_strip(strip, model):
    """Return each inner bay with its true widths in millimetres."""
    [window] = iter_windows(
        lambda rows: fuse_strips([strip], rows, strip.weight.shape[1]), strip.rows, GAUGE_M, None, None
    )
    results = [encode_bay(bay, window.strip) for bay in window.bays]
    surfaces = [
        BaySurface(
            *(0, result.start_m, result.end_m, GAUGE_M - 0.2, CELL_M, result.drop_npy, 0, 0, result.unknown_reason),
            sleeper_ends_m=result.shoulders.ends_m,
            shoulder_profiles=result.shoulders.profiles_npy,
        )
        for result in results
    ]
    bays = list(judge_bays(surfaces, read_rules()))
    return [
        (
            min(bays, key=lambda bay: abs(bay.position_m - true_bay.corners_m[:, 1].mean())),
            [width_m and 1000 * width_m for width_m in true_bay.shoulder_widths_m],
        )
        for true_bay in model.bays[1:-1]
    ]


@pytest.mark.parametrize(
    ("sleepers", "overhang_m", "heap_m", "has_colour"),
    [("concrete", 0.45, 0.0, True), ("timber", 0.6, 0.1, True), ("twin-block", 0.35, 0.0, False)],
)
def test_widths_match_ground_truth(sleepers, overhang_m, heap_m, has_colour):
    model = build_model(ShoulderSpec(heap_m=heap_m, wavelength_m=5), sleepers, overhang_m)
    strip = build_strip(model)
    pairs = survey_strip(replace(strip, colour_weight=strip.weight * has_colour), model)
    actual_mm = [(bay.left_shoulder_mm, bay.right_shoulder_mm) for bay, _ in pairs]
    assert np.array(actual_mm) == pytest.approx(np.array([widths_mm for _, widths_mm in pairs]), abs=30)
    assert {bay.shoulder_verdict for bay, widths_mm in pairs if min(widths_mm) < 270} == {"insufficient"}


def test_trough_ends_shoulder_and_second_track_has_no_width():
    model = build_model(ShoulderSpec("trough", "second-track", WIDE, object_offset_m=0.2))
    for bay, _ in survey_strip(build_strip(model), model):
        assert bay.left_shoulder_mm == pytest.approx(200, abs=30)
        assert (bay.left_shoulder_verdict, bay.right_shoulder_verdict) == ("insufficient", "sufficient")
        assert "trough" in bay.left_shoulder_remark
        assert bay.right_shoulder_mm is None
        assert "between two tracks" in bay.right_shoulder_remark


def test_ballast_that_falls_before_a_trough_ends_where_it_falls():
    model = build_model(ShoulderSpec("trough", crest_range_m=(0.18, 0.18), object_offset_m=0.32))
    strip = build_strip(model)
    for bay, (left_mm, _) in survey_strip(replace(strip, height_m=cv2.blur(strip.height_m, (7, 1))), model):
        assert bay.left_shoulder_mm == pytest.approx(left_mm, abs=30)


@pytest.mark.parametrize("hole_columns", [0, 4])
def test_a_flush_walkway_is_unknown_where_noise_hides_its_smoothness(hole_columns):
    model = build_model(ShoulderSpec(right="walkway", crest_range_m=(0.35, 0.35), object_offset_m=0.2), "timber", 0.45)
    strip = build_strip(model)
    noise_m = np.random.default_rng(0).normal(0, 0.01, strip.height_m.shape).astype(np.float32)
    noisy = replace(strip, height_m=strip.height_m + noise_m, colour_weight=0 * strip.weight)
    noisy.weight[:, noisy.weight.shape[1] // 2 + 150 :][:, :hole_columns] = 0  # 0.3 m beyond the sleepers' ends
    for bay, _ in survey_strip(noisy, model):
        assert (bay.left_shoulder_verdict, bay.right_shoulder_verdict) == ("sufficient", "unknown")
        assert "may be paving" in bay.right_shoulder_remark


def test_platform_and_weeds_are_not_ballast():
    model = build_model(ShoulderSpec("platform", "weeds", WIDE, object_offset_m=0.2))
    for bay, _ in survey_strip(build_strip(model), model):
        assert (bay.left_shoulder_mm, bay.right_shoulder_mm, bay.shoulder_litres) == (None, None, None)
        assert (bay.left_shoulder_verdict, bay.right_shoulder_verdict) == ("unknown", "unknown")
        assert "platform" in bay.left_shoulder_remark
        assert "weeds" in bay.right_shoulder_remark


def test_shoulder_that_runs_out_of_view_is_unknown():
    model = build_model(ShoulderSpec(heap_m=0.0, wavelength_m=5), "concrete", 0.45)
    pairs = survey_strip(limit_view(build_strip(model), 1.2 + 0.35), model)
    for bay, (left_mm, _) in pairs:
        if left_mm > 350:
            assert (bay.left_shoulder_verdict, bay.left_shoulder_mm) == ("unknown", None)
    assert {bay.left_shoulder_verdict for bay, _ in pairs} == {"unknown", "insufficient"}


def test_a_wide_camera_beside_a_platform_measures_the_other_shoulder(tmp_path):
    shoulders = ShoulderSpec(right="platform", crest_range_m=(0.1, 0.1), object_offset_m=0.2)
    track_spec = TrackSpec(seed=1, bay_count=3, gauge_m=1.0, shoulders=shoulders)
    recording_spec = RecordingSpec(height_m=2.2, focal_px=425, width_px=530, step_m=0.35, edge_holes=True)
    bays = survey_ballast(simulate_track(tmp_path / "in", track_spec, recording_spec), tmp_path).bays
    assert [bay.left_shoulder_mm for bay in bays[1:4]] == pytest.approx([175] * 3, abs=40)
    assert {(bay.right_shoulder_mm, bay.right_shoulder_verdict) for bay in bays} == {(None, "unknown")}
