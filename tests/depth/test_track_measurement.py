"""Whole surveys of simulated track, against its ground truth."""

import csv
import gc
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace

import cv2
import numpy as np
import pytest

from permway import survey_ballast
from permway.ballast.depth import to_pixels, to_track
from permway.ballast.depth.strip import Strip
from permway.ballast.scoring import score_bays
from permway.demo.track import ComponentSpec, RecordingSpec, TrackSpec, simulate_track
from permway.demo.track_model import TEXEL_M, TrackModel, build_track
from permway.survey.ballast_records import BaySurface, FramePosition, StripTile, Track
from permway.survey.records import StoredImage
from permway.survey.store import Store

LOW_RESOLUTION = {"width_px": 424}


def read_records(survey, record_type):
    with Store.open(survey.folder) as store:
        return store.read(record_type)


def read_true_bays(recording):
    return list(csv.DictReader((recording / "truth.csv").read_text().splitlines()))


def find_nearest_bays(recording, survey):
    bays = survey.bays
    return [
        min(bays, key=lambda bay: abs(bay.position_m - float(true_bay["position_m"])))
        for true_bay in read_true_bays(recording)
    ]


def assert_meets_accuracy_targets(score, max_volume_error=0.07):
    """`max_volume_error` exceeds the published target, which applies to many bays pooled."""
    assert (score.measured_fraction, score.false_bay_count, score.false_sufficient_count, score.f1) == (1, 0, 0, 1)
    assert score.drop_error_mm < 4
    assert score.volume_error < max_volume_error
    assert score.drift < 0.01


@pytest.fixture(scope="module")
def baseline_recording(tmp_path_factory):
    track_spec = TrackSpec(seed=3, bay_count=8, bay_conditions={1: "low", 4: "one-side"})
    return simulate_track(tmp_path_factory.mktemp("baseline"), track_spec, RecordingSpec(**LOW_RESOLUTION))


@pytest.mark.parametrize(
    ("track_spec", "recording_spec"),
    [
        (TrackSpec(1, 7, "timber", 0.45, 1.676), RecordingSpec(1, 2.2, tilt_deg=-20, yaw_deg=170, hard_sun=True)),
        (
            TrackSpec(2, 7, "twin-block", 0.75, 1.0),
            RecordingSpec(2, 1.2, step_m=0.47, backwards=True, **LOW_RESOLUTION),
        ),
        (TrackSpec(3, 7, low_probability=1), RecordingSpec(3, 2.2, tilt_deg=12, yaw_deg=90, step_m=0.4)),
        (
            TrackSpec(4, 7, gauge_m=1.067, sleeper_stone_fraction=0.2),
            RecordingSpec(4, 1.4, yaw_deg=-40, rolls_back=True, **LOW_RESOLUTION),
        ),
        (TrackSpec(5, 3, low_probability=1), RecordingSpec(5, step_m=0.015, hard_sun=True, **LOW_RESOLUTION)),
        (TrackSpec(6, 8, bay_conditions={6: "low"}), RecordingSpec(6, colour=False, **LOW_RESOLUTION)),
    ],
    ids=["broad timber", "narrow twin-block, fast", "all low, sideways", "rolls back", "slow, hard sun", "depth only"],
)
def test_bays_and_gauge_are_measured_on_any_track_and_mount(tmp_path, track_spec, recording_spec):
    recording = simulate_track(tmp_path / "in", track_spec, recording_spec)
    survey = survey_ballast(recording, tmp_path)
    assert_meets_accuracy_targets(score_bays((recording / "truth.csv", survey.bays)))
    assert read_records(survey, Track)[0].gauge_mm == pytest.approx(1000 * track_spec.gauge_m, abs=25)
    photo = next(image for image in read_records(survey, StoredImage) if image.name == survey.bays[1].image_name)
    assert cv2.imdecode(np.frombuffer(photo.data, np.uint8), cv2.IMREAD_GRAYSCALE).std() > 15


@pytest.mark.parametrize("sleepers", ["timber", "twin-block"])
def test_each_sleeper_is_its_own_reference_where_the_sleeper_type_changes(tmp_path, monkeypatch, sleepers):
    track_spec = TrackSpec(5, 14)
    old, new = build_track(track_spec), build_track(replace(track_spec, sleepers=sleepers))
    join_row = round(12.5 * track_spec.spacing_m / TEXEL_M)
    grids = [np.vstack([a[:join_row], b[join_row:]]) for a, b in zip(astuple(old)[:3], astuple(new)[:3], strict=True)]
    monkeypatch.setattr("permway.demo.track.build_track", lambda *_: TrackModel(*grids, old.bays[:12] + new.bays[12:]))
    recording = simulate_track(tmp_path / "in", track_spec, RecordingSpec(step_m=0.35))
    score = score_bays((recording / "truth.csv", survey_ballast(recording, tmp_path).bays))
    assert_meets_accuracy_targets(score, max_volume_error=0.1)


@pytest.mark.parametrize(
    ("track_spec", "recording_spec"),
    [
        (
            TrackSpec(7, 6, bay_conditions={bay: "level" for bay in range(-3, 9) if bay != 2} | {2: "low"}),
            RecordingSpec(7, step_m=0.4),
        ),
        (TrackSpec(9, 6, gauge_m=1.0, sleeper_stone_fraction=0.3), RecordingSpec(9, step_m=0.4, hard_sun=True)),
        (
            TrackSpec(2, 6, "twin-block", components=ComponentSpec(block_reach_m=0.3, tie_bar_m=(0.08, 0))),
            RecordingSpec(2, step_m=0.4, edge_holes=True),
        ),
        (
            TrackSpec(3, 8, "timber", covered_sleepers=range(2, 4), bay_conditions={6: "buried", 7: "buried"}),
            RecordingSpec(3, step_m=0.4, stationary_frame_count=3, blur_m=0.02, **LOW_RESOLUTION),
        ),
        (
            TrackSpec(4, 6, bay_conditions={2: "check-rail"}),
            RecordingSpec(4, step_m=0.4, polished_rails=True, **LOW_RESOLUTION),
        ),
        (TrackSpec(4, 6), RecordingSpec(4, 1.4, exposure=0.08, colour_noise_sigma=3, **LOW_RESOLUTION)),
        (TrackSpec(4, 6), RecordingSpec(4, 1.4, exposure=5, **LOW_RESOLUTION)),
    ],
    ids=[
        "buried middles",
        "stones on sleepers",
        "short blocks, high bar",
        "covered",
        "polished rails",
        "underexposed",
        "overexposed",
    ],
)
def test_accuracy_holds_with_occluded_sleepers_or_rails(tmp_path, track_spec, recording_spec):
    recording = simulate_track(tmp_path / "in", track_spec, recording_spec)
    survey = survey_ballast(recording, tmp_path)
    assert_meets_accuracy_targets(score_bays((recording / "truth.csv", survey.bays)))
    assert read_records(survey, Track)[0].gauge_mm == pytest.approx(1000 * track_spec.gauge_m, abs=15)


def test_concrete_sleepers_with_buried_middles_are_not_classified_as_twin_block(tmp_path):
    track_spec = TrackSpec(7, 6, bay_conditions=dict.fromkeys(range(-3, 9), "level"))
    recording = simulate_track(tmp_path / "in", track_spec, RecordingSpec(step_m=0.4))
    assert score_bays((recording / "truth.csv", survey_ballast(recording, tmp_path).bays)).drop_error_mm < 5


@pytest.mark.parametrize("lighting", [{"colour": False}, {"exposure": 0.02}], ids=["no colour", "dark"])
def test_without_colour_noisy_depth_finds_the_sleepers_by_height_and_fastenings(tmp_path, lighting):
    track_spec = TrackSpec(3, 5, "timber", sleeper_stone_fraction=0.3)
    recording = simulate_track(tmp_path / "in", track_spec, RecordingSpec(height_m=2.2, step_m=0.35, **lighting))
    score = score_bays((recording / "truth.csv", survey_ballast(recording, tmp_path).bays))
    assert (score.measured_fraction, score.f1) == (1, 1)
    assert score.drop_error_mm < 7  # the strewn stone can't be told from the sleepers' tops


def test_track_whose_sleepers_are_all_buried_gives_no_verdict(tmp_path):
    track_spec = TrackSpec(3, 5, bay_conditions=dict.fromkeys(range(-3, 8), "buried"))
    recording = simulate_track(tmp_path / "in", track_spec, RecordingSpec(step_m=0.35, **LOW_RESOLUTION))
    bays = survey_ballast(recording, tmp_path).bays
    assert {(bay.verdict, bay.drop_mm) for bay in bays} == {("unknown", None)}
    assert "no sleepers made out" in bays[2].reason


def test_depth_alone_classifies_equipment_but_not_heaps_or_weeds(tmp_path):
    track_spec = TrackSpec(3, 5, low_probability=0, bay_conditions={1: "equipment", 3: "heaped"})
    recording = simulate_track(tmp_path / "in", track_spec, RecordingSpec(height_m=1.4, colour=False))
    reasons = [bay.reason for bay in find_nearest_bays(recording, survey_ballast(recording, tmp_path))]
    assert [reason.split(":")[0] for reason in reasons] == [
        "",
        "equipment between the rails",
        "",
        "heaped stone or weeds",
        "",
    ]


@pytest.mark.parametrize("omitted_directory", ["labels", "color"])
def test_recordings_from_another_simulator_meet_the_targets(shared, tmp_path, omitted_directory):
    recordings = [tmp_path / name for name in ("puddles-and-long-low-run", "timber-skewed")]
    for recording in recordings:
        recording.mkdir()
        for part in (shared / "ballast" / recording.name).iterdir():
            if part.name != omitted_directory:
                (recording / part.name).symlink_to(part)
    surveys = [(recording / "truth.csv", survey_ballast(recording, tmp_path).bays) for recording in recordings]
    score = score_bays(*surveys)
    assert_meets_accuracy_targets(score, max_volume_error=0.05)
    assert score.drift < 0.004  # twice this if the sensor's depth bias is not corrected


def test_obstacles_are_unknown_with_a_reason_and_the_survey_continues(tmp_path):
    conditions = {0: "weeds", 2: "equipment", 4: "check-rail", 5: "points", 14: "bridge", 16: "water", 18: "heaped"}
    conditions |= dict.fromkeys(range(7, 13), "crossing")
    recording = simulate_track(
        tmp_path / "in", TrackSpec(12, 21, bay_conditions=conditions), RecordingSpec(step_m=0.35, **LOW_RESOLUTION)
    )
    survey = survey_ballast(recording, tmp_path)
    assert_meets_accuracy_targets(score_bays((recording / "truth.csv", survey.bays)))
    for true_bay, bay in zip(read_true_bays(recording), find_nearest_bays(recording, survey), strict=True):
        assert bay.heaped == (true_bay["kind"] == "heaped")
        if true_bay["verdict"] == "unknown":
            assert bay.verdict == "unknown"
            assert true_bay["kind"].replace("-", " ") in bay.reason


def test_a_gap_is_listed_as_unknown_and_what_follows_is_estimated(tmp_path):
    recording = simulate_track(
        tmp_path / "in", TrackSpec(11, 14), RecordingSpec(lost_frames=range(10, 20), **LOW_RESOLUTION)
    )
    survey = survey_ballast(recording, tmp_path)
    for true_bay, bay in zip(read_true_bays(recording), find_nearest_bays(recording, survey), strict=True):
        position_m = float(true_bay["position_m"])
        assert bay.position_m == pytest.approx(position_m, abs=0.15)
        if 2.9 < position_m < 4.2:
            assert (bay.verdict, bay.reason) == ("unknown", "gap in the recording")
        elif not 2.4 < position_m < 4.8:
            assert (bay.verdict, bay.estimated) == (true_bay["verdict"], position_m > 3)
    assert any(notice.subject == "frames 9 to 20" and "estimated" in notice.message for notice in survey.notices)


def test_chunks_join_continuously_and_identically_on_any_number_of_threads(tmp_path):
    recording_spec = RecordingSpec(step_m=0.3, rolls_back=True, backwards=True, **LOW_RESOLUTION)
    recording = simulate_track(tmp_path / "in", TrackSpec(13, 36, "timber"), recording_spec)
    with ThreadPoolExecutor(1) as single_thread, ThreadPoolExecutor(3) as three_threads:
        survey, threaded_survey = (
            survey_ballast(recording, tmp_path, executor=executor) for executor in (single_thread, three_threads)
        )
    assert (survey.folder / "bays.csv").read_bytes() == (threaded_survey.folder / "bays.csv").read_bytes()
    assert_meets_accuracy_targets(score_bays((recording / "truth.csv", survey.bays)))
    first, second = read_records(survey, StripTile)
    assert first.end_m == second.start_m


@pytest.mark.parametrize("section_rows", [310, 470])
def test_sections_join_with_no_missing_or_duplicate_bay_even_without_sleepers(tmp_path, monkeypatch, section_rows):
    monkeypatch.setattr("permway.ballast.depth.sections.SECTION_ROWS", section_rows)
    track_spec = TrackSpec(13, 24, bay_conditions=dict.fromkeys(range(9, 13), "crossing"))
    recording = simulate_track(tmp_path / "in", track_spec, RecordingSpec(step_m=0.35, **LOW_RESOLUTION))
    survey = survey_ballast(recording, tmp_path)
    assert_meets_accuracy_targets(score_bays((recording / "truth.csv", survey.bays)))
    assert np.diff([bay.position_m for bay in survey.bays]) == pytest.approx(track_spec.spacing_m, abs=0.1)
    tiles = read_records(survey, StripTile)
    assert len(tiles) >= 3
    assert [tile.end_m for tile in tiles[:-1]] == [tile.start_m for tile in tiles[1:]]


def test_going_back_over_the_whole_track_lists_each_bay_once(baseline_recording, tmp_path):
    recording = shutil.copytree(baseline_recording, tmp_path / "in")
    for stream in "color", "depth":
        frames = sorted((recording / stream).iterdir())
        for number, frame in enumerate(frames[::-1], len(frames)):
            shutil.copy(frame, frame.with_stem(f"{number:06}"))
    survey = survey_ballast(recording, tmp_path)
    assert_meets_accuracy_targets(score_bays((recording / "truth.csv", survey.bays)))
    assert read_records(survey, FramePosition)[-1].position_m == pytest.approx(0, abs=0.01)


def test_left_and_right_are_relative_to_the_direction_of_travel(tmp_path):
    """The trolley runs towards the top of the image, or the bottom if the camera is turned round."""
    track_spec, sides = TrackSpec(3, 3, low_probability=0, bay_conditions={1: "one-side"}), []
    for yaw_deg, backwards in (0, False), (180, False), (0, True):
        recording_spec = RecordingSpec(yaw_deg=yaw_deg, backwards=backwards, **LOW_RESOLUTION)
        recording = simulate_track(tmp_path / f"{yaw_deg}-{backwards}", track_spec, recording_spec)
        bay = find_nearest_bays(recording, survey_ballast(recording, tmp_path))[1]
        sides.append(bay.right_drop_mm > bay.left_drop_mm)
    depth_mm = cv2.imread(str(tmp_path / "0-False/depth/000003.png"), cv2.IMREAD_UNCHANGED)[100:140]
    right_is_low = np.median(depth_mm[:, 270:320]) > np.median(depth_mm[:, 104:154])
    assert sides == [right_is_low, right_is_low, not right_is_low]


def test_a_frames_pixels_map_onto_the_bays_that_it_shows(baseline_recording, tmp_path):
    survey = survey_ballast(baseline_recording, tmp_path)
    frame_position, surfaces = read_records(survey, FramePosition)[7], read_records(survey, BaySurface)
    outlines = np.loadtxt(baseline_recording / "labels/000007.txt", ndmin=2)[:, 1:].reshape(-1, 4, 2)
    pixels = next(outline for outline in outlines if outline.min() > 0 and outline.max() < 1) * (424, 240)
    corners_m = to_track(frame_position, pixels)
    surface = next(surface for surface in surfaces if surface.start_m < corners_m[:, 0].mean() < surface.end_m)
    assert corners_m[:, 0] == pytest.approx([surface.start_m] * 2 + [surface.end_m] * 2, abs=0.025)
    assert corners_m[:, 1] == pytest.approx(np.array([-1, 1, 1, -1]) * surface.width_m / 2, abs=0.03)
    assert to_pixels(frame_position, corners_m) == pytest.approx(pixels)


def test_blank_frames_and_a_bar_of_the_trolley_in_view_change_nothing(baseline_recording, tmp_path):
    recording = shutil.copytree(baseline_recording, tmp_path / "in")
    for number, path in enumerate(sorted((recording / "depth").iterdir())):
        depth_mm = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        depth_mm[190:215] = 900
        cv2.imwrite(str(path), depth_mm * (number not in (0, 9)))
    survey = survey_ballast(recording, tmp_path)
    assert_meets_accuracy_targets(score_bays((recording / "truth.csv", survey.bays)))
    assert [notice.subject for notice in survey.notices] == ["frame 0", "frame 9"]


def test_one_frame_gives_one_bay(baseline_recording, tmp_path):
    recording = shutil.copytree(
        baseline_recording, tmp_path / "in", ignore=shutil.ignore_patterns("0000?[1-9].*", "000010.*")
    )
    (bay,) = survey_ballast(recording, tmp_path).bays
    assert bay.drop_mm == pytest.approx(float(read_true_bays(recording)[0]["drop_mm"]), abs=5)


@pytest.mark.parametrize(
    "recording_spec", [RecordingSpec(height_m=1.05, **LOW_RESOLUTION), RecordingSpec(yaw_deg=90, **LOW_RESOLUTION)]
)
def test_a_camera_too_low_for_both_rails_gets_a_sufficient_height_in_the_error(permway, tmp_path, recording_spec):
    error_message = permway(
        "ballast", simulate_track(tmp_path / "low", TrackSpec(bay_count=2), recording_spec), "-o", tmp_path
    ).error_message
    assert "no track found" in error_message
    height_m = 2.31 if recording_spec.yaw_deg else 1.38
    assert f"{height_m} m" in error_message
    raised_spec = RecordingSpec(height_m=height_m, yaw_deg=recording_spec.yaw_deg, **LOW_RESOLUTION)
    assert permway(
        "ballast", simulate_track(tmp_path / "high", TrackSpec(bay_count=2), raised_spec), "-o", tmp_path
    ).read_rows("bays.csv")


@pytest.mark.parametrize("step_m", [0.03, 0.25, 0.45])
@pytest.mark.parametrize("focal_px", [306, 215], ids=["colour's intrinsics", "depth's intrinsics"])
def test_unaligned_depth_is_rejected_unless_colour_is_removed(permway, tmp_path, step_m, focal_px):
    """As from a D435, whose depth camera sees much wider than its colour camera."""
    track_spec, recording_spec = (
        TrackSpec(3, 2 if step_m < 0.1 else 7),
        RecordingSpec(height_m=1.4, step_m=step_m, **LOW_RESOLUTION),
    )
    recording = simulate_track(tmp_path / "in", track_spec, recording_spec)
    for path in (recording / "depth").iterdir():
        scaling = cv2.getRotationMatrix2D((211.5, 119.5), 0, 215 / 306)
        cv2.imwrite(str(path), cv2.warpAffine(cv2.imread(str(path), -1), scaling, (424, 240), flags=cv2.INTER_NEAREST))

    def run_survey(focal_px):
        intrinsics = {"fx": focal_px, "fy": focal_px, "cx": 211.5, "cy": 119.5}
        (recording / "camera_intrinsic.json").write_text(json.dumps(intrinsics))
        return permway("ballast", recording, "-o", tmp_path / "out")

    assert "depth is not aligned to colour" in run_survey(focal_px).error_message
    shutil.rmtree(recording / "color")
    assert re.search(r"Gauge, as measured: 14[2-5]\d mm", run_survey(215).stdout)


@pytest.mark.parametrize("depth_mm", [0, 1500, np.random.default_rng(0).integers(0, 4000, (120, 160))])
def test_empty_flat_and_random_depth_hold_no_track(permway, tmp_path, depth_mm):
    (tmp_path / "in/depth").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "in/depth/0.png"), np.full((120, 160), depth_mm, np.uint16))
    intrinsics = {"width": 160, "height": 120, "fx": 120, "fy": 120, "cx": 80, "cy": 60}
    (tmp_path / "in/intrinsics.json").write_text(json.dumps(intrinsics))
    assert "no track found" in permway("ballast", tmp_path / "in", "-o", tmp_path / "out").error_message


@pytest.mark.parametrize("name", ["floor-png", "office-bag/single_depth_color_640x480.bag"])
def test_real_rooms_hold_no_track(permway, shared, tmp_path, name):
    assert "no track found" in permway("ballast", shared / "real/realsense" / name, "-o", tmp_path).error_message


def test_strips_are_freed_without_waiting_for_the_garbage_collector(baseline_recording, tmp_path):
    """The cyclic collector runs too rarely to bound a long survey's memory."""
    gc.collect()
    gc.disable()
    try:
        survey_ballast(baseline_recording, tmp_path)
        assert not [instance for instance in gc.get_objects() if type(instance) is Strip]
    finally:
        gc.enable()
