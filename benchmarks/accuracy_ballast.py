"""Accuracy of the depth method: python -m benchmarks.accuracy_ballast [--final]

Tune on the default seeds. Those of --final are held out for the published score.
"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from permway import survey_ballast
from permway.ballast.depth.ground import extract_ground
from permway.ballast.depth.mount import compute_min_height_m
from permway.ballast.depth.sleepers import find_sleepers
from permway.ballast.depth.strip import PIXELS_PER_CELL, Strip
from permway.ballast.scoring import BayScore, score_bays
from permway.demo.track import ComponentSpec, RecordingSpec, TrackSpec, simulate_track
from permway.demo.track_camera import FIXED_PARTS
from permway.demo.track_model import OBSTACLES, WET_CONDITIONS
from permway.survey.ballast_records import Track
from permway.survey.store import Store

SHARED = Path(__file__).parents[2] / "shared"
TUNING_SEEDS, FINAL_SEEDS = range(100, 145), range(30000, 30045)
FIELD_TUNING_SEEDS, FIELD_FINAL_SEEDS = range(200, 212), range(40000, 40012)
PHOTO_CELLS = 168  # the width of a standard-gauge strip


def sample_conditions(seed: int) -> tuple[TrackSpec, RecordingSpec]:
    """Sample a track and a recording from the whole stated range, with the camera high enough to see both rails."""
    rng = np.random.default_rng(seed)
    min_height_m = np.inf
    while min_height_m > 2.2:
        gauge_m = float(rng.choice([1.0, 1.067, 1.435, 1.435, 1.52, 1.676]))
        yaw_deg = float(rng.choice([0, 90, 180, rng.uniform(-180, 180)]))
        across_px = max(848 * abs(np.cos(np.radians(yaw_deg))), 480)
        min_height_m = compute_min_height_m(across_px, 612, gauge_m - 0.1)  # with no room to sway
    inclination_deg, azimuth_rad = min(rng.uniform(0, 26), 20), np.radians(rng.choice([0, 180, rng.uniform(0, 360)]))
    track_spec = TrackSpec(
        seed,
        bay_count=12,
        sleepers=("concrete", "timber", "twin-block")[seed % 3],
        spacing_m=float(np.clip(rng.uniform(0.4, 0.8), 0.45, 0.75)),
        gauge_m=gauge_m,
        low_probability=float(rng.choice([0, 0.4, 0.4, 0.4, 1])),
        sleeper_stone_fraction=float(rng.choice([0.01, 0.05, 0.15, 0.3])),
        components=_sample_components(rng),
    )
    recording_spec = RecordingSpec(
        seed,
        height_m=float(np.clip(rng.uniform(min_height_m - 0.3, 2.4), max(1.2, min_height_m), 2.2)),
        tilt_deg=inclination_deg * np.cos(azimuth_rad),
        roll_deg=inclination_deg * np.sin(azimuth_rad),
        yaw_deg=yaw_deg,
        step_m=float(rng.choice([0.15, 0.25, 0.35, 0.47])),
        backwards=rng.random() < 0.5,
        rolls_back=rng.random() < 0.25,
        stationary_frame_count=int(rng.choice([0, 0, 0, 0, 4, 20])),
        hard_sun=rng.random() < 0.5,
        exposure=rng.uniform(0.5, 1.4),
        colour_noise_sigma=rng.uniform(0, 3),
        blur_m=float(rng.choice([0, 0.01, 0.02])),
        depth_noise_scale_px=rng.uniform(5, 14),
        edge_holes=rng.random() < 0.3,
        polished_rails=rng.random() < 0.1,
    )
    return _add_hard_case(track_spec, rng), recording_spec


def sample_field_conditions(seed: int) -> tuple[TrackSpec, RecordingSpec]:
    """Sample a run with a real camera's physics: stereo depth, a rolling shutter, shake, dirt and the trolley."""
    rng = np.random.default_rng(seed)
    gauge_m = float(rng.choice([1.0, 1.435, 1.435, 1.435, 1.52]))
    yaw_deg = float(rng.choice([0, 180, 90 if gauge_m < 1.1 else 0]) + rng.uniform(-8, 8))
    min_height_m = compute_min_height_m(480 if 45 < yaw_deg < 135 else 848, 612, gauge_m)
    track_spec = TrackSpec(
        seed,
        bay_count=10,
        sleepers=("concrete", "timber", "twin-block")[seed % 3],
        spacing_m=rng.uniform(0.55, 0.7),
        gauge_m=gauge_m,
        sleeper_stone_fraction=float(rng.choice([0.01, 0.05])),
        components=_sample_components(rng),
        graded=seed % 2 == 0,
        fouled_fraction=float(rng.choice([0, 0, 0.3, 0.6])),
        leaves_per_m2=float(rng.choice([0, 0, 10, 25])),
        cable=rng.random() < 0.3,
    )
    step_m = rng.uniform(0.08, 0.24)
    recording_spec = RecordingSpec(
        seed,
        height_m=max(min_height_m, 1.25) + rng.uniform(0.02, 0.4),
        tilt_deg=rng.uniform(-12, 12),
        roll_deg=rng.uniform(-3, 3),
        yaw_deg=yaw_deg,
        step_m=step_m,
        backwards=rng.random() < 0.5,
        stationary_frame_count=5 * (rng.random() < 0.15),
        hard_sun=rng.random() < 0.3,
        colour_noise_sigma=rng.uniform(0, 3),
        blur_m=step_m * rng.uniform(0, 0.12),
        shake_deg=rng.uniform(0.2, 0.6),
        readout=rng.uniform(0.5, 0.95),
        colour_delay=float(rng.choice([0, rng.uniform(-0.4, 0.4)])),
        stereo=True,
        width_px=424,
        fixed_parts=tuple(name for name in FIXED_PARTS if rng.random() < 0.4),
    )
    return track_spec, recording_spec


def _sample_components(rng: np.random.Generator) -> ComponentSpec:
    return ComponentSpec(
        rail_height_m=rng.uniform(0.14, 0.2),
        head_width_m=rng.uniform(0.06, 0.075),
        clip_m=(rng.uniform(0.11, 0.2), rng.uniform(0.06, 0.16), rng.uniform(0.015, 0.055)),
        extra_width_m=rng.uniform(-0.03, 0.03),
        waist_m=float(rng.choice([0, 0, 0.03])),
        side_slope=rng.uniform(4, 20),
        skew_factor=rng.uniform(0.5, 1.7),
        brightness_factor=rng.uniform(0.7, 1.4),
        speckle_factor=rng.uniform(1, 3),
        dip_m=rng.uniform(0.025, 0.05),
        block_reach_m=rng.uniform(0.28, 0.44),
        tie_bar_m=(rng.uniform(0.04, 0.08), rng.uniform(0, 0.08)),
        stone_size_m=rng.uniform(0.03, 0.055),
        void_depth_m=rng.uniform(0, 0.035),
    )


def _add_hard_case(track_spec: TrackSpec, rng: np.random.Generator) -> TrackSpec:
    """Add one of: unusual bays, much water, obstacles, a run of covered sleepers, or stone over nearly every middle."""
    condition_sets = [("water", "heaped", "buried", "full"), WET_CONDITIONS, OBSTACLES]
    case_index, first_bay = rng.choice(5, p=[0.3, 0.2, 0.15, 0.25, 0.1]), int(rng.integers(1, 7))
    if case_index == 3:
        return replace(track_spec, covered_sleepers=range(first_bay, first_bay + int(rng.integers(1, 6))))
    if case_index == 4:
        return replace(
            track_spec, bay_conditions={bay: "level" for bay in range(-3, track_spec.bay_count + 3) if bay != first_bay}
        )
    bays = rng.choice(track_spec.bay_count, 6 if case_index == 1 else 3)
    return replace(track_spec, bay_conditions={int(bay): str(rng.choice(condition_sets[case_index])) for bay in bays})


def report_scores(name: str, recordings: list[Path], work_directory: Path) -> None:
    """Score each recording and then all together; and the same without colour, where they are directories."""
    depth_only = [copy_without_colour(path, work_directory) for path in recordings if path.is_dir()]
    for title, paths in (name, recordings), (f"{name}, depth only", depth_only):
        print(f"\n{title}")
        surveys = []
        for path in paths:
            survey = survey_ballast(path, work_directory)
            surveys.append(((path if path.is_dir() else path.parent) / "truth.csv", survey.bays))
            with Store.open(survey.folder) as store:
                gauge_mm = store.read(Track)[0].gauge_mm
            print(f"  {path.name}: {format_score(score_bays(surveys[-1]))}, gauge {gauge_mm:.0f} mm")
        print(f"  pooled: {format_score(score_bays(*surveys))}", flush=True)


def format_score(score: BayScore) -> str:
    return (
        f"{score.bay_count} bays, F1 {score.f1:.3f}, recall {score.recall:.3f}, "
        f"measured {score.measured_fraction:.1%}, invented {score.false_bay_count}, "
        f"drop error {score.drop_error_mm:.1f} mm, volume error "
        f"{score.volume_error:.1%}, drift {score.drift:.2%}, unseen called sufficient {score.false_sufficient_count}, "
        f"within uncertainty {score.within_uncertainty_fraction:.0%}"
    )


def copy_without_colour(recording: Path, work_directory: Path) -> Path:
    copy = work_directory / f"{recording.name}-depth"
    (copy / "depth").mkdir(parents=True)
    for path in [*recording.glob("*.*"), *recording.glob("depth/*")]:
        shutil.copyfile(path, copy / path.relative_to(recording))
    return copy


def find_sleepers_in_photo(path: Path) -> np.ndarray:
    """Run the survey's finder on a top-down photo, as a strip with level ground. Return fractions of its height.

    The photos have no scale, so the spacing is only bounded by their showing two to six sleepers.
    """
    colour_bgr = cv2.resize(cv2.imread(str(path)), (PIXELS_PER_CELL * PHOTO_CELLS,) * 2, interpolation=cv2.INTER_AREA)
    ones = np.ones((PHOTO_CELLS, PHOTO_CELLS), np.float32)
    ground = extract_ground(Strip(0, -0.17 * ones, ones, colour_bgr, ones), gauge_m=1.435)
    return find_sleepers(ground.features, (PHOTO_CELLS / 6, PHOTO_CELLS / 1.8))[0] / PHOTO_CELLS


def score_real_sleepers(directory: Path) -> None:
    """A true positive is a centre inside a labelled box. Sleepers truncated by the image's edge are ignored."""
    actual_positives = true_positives = false_positives = 0
    for path in sorted(directory.glob("images/*.jpg")):
        centres = find_sleepers_in_photo(path)[:, None]
        class_ids, _, box_centres, _, box_heights = np.loadtxt(directory / "labels" / f"{path.stem}.txt", ndmin=2).T
        is_inside = (np.abs(centres - box_centres) < box_heights / 2) & (class_ids == 1)
        is_complete = (class_ids == 1) & (np.abs(box_centres - 0.5) + box_heights / 2 < 0.49)
        actual_positives += is_complete.sum()
        true_positives += is_inside.any(axis=0)[is_complete].sum()
        false_positives += (~is_inside.any(axis=1)).sum()
    print(f"real images: {true_positives} of {actual_positives} sleepers found, {false_positives} false")


def main() -> None:
    is_final = "--final" in sys.argv
    with TemporaryDirectory() as temporary:
        work_directory = Path(temporary)
        if SHARED.is_dir():
            score_real_sleepers(SHARED / "real/sleepers")
            for name in "ballast", "ballast-field":
                directories = sorted(depth.parent for depth in (SHARED / name).glob("*/depth"))
                files = sorted(path for path in (SHARED / name).glob("realsense/*") if path.suffix != ".csv")
                report_scores(f"another simulator: {name}", [*directories, *files], work_directory)
        for name, sample_specs, seeds in (
            ("ideal", sample_conditions, FINAL_SEEDS if is_final else TUNING_SEEDS),
            ("field", sample_field_conditions, FIELD_FINAL_SEEDS if is_final else FIELD_TUNING_SEEDS),
        ):
            recordings = []
            for seed in seeds:
                track_spec, recording_spec = sample_specs(seed)
                directory = work_directory / f"{seed}-{1000 * track_spec.gauge_m:.0f}mm"
                recordings.append(simulate_track(directory, track_spec, recording_spec))
            report_scores(f"simulated: {name}", recordings, work_directory)


if __name__ == "__main__":
    main()
