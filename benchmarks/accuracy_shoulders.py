"""Accuracy of shoulder widths in recordings: python -m benchmarks.accuracy_shoulders [--final]

Tune on the default seeds. Those of --final are held out for the published score.
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.accuracy_ballast import SHARED, copy_without_colour
from permway import survey_ballast
from permway.ballast.scoring import MAX_MATCH_DISTANCE_M
from permway.demo.track import ComponentSpec, RecordingSpec, ShoulderSpec, TrackSpec, simulate_track
from permway.demo.track_shoulders import Lineside
from permway.survey.ballast_records import Shoulder

TUNING_SEEDS, FINAL_SEEDS = range(300, 306), range(50000, 50008)
LINESIDES: tuple[Lineside, ...] = ("cess", "second-track", "cess", "trough", "weeds", "platform", "cess", "walkway")
MIN_WIDTH_MM, MARGIN_MM = 300, 30  # the default rule, and how far from it a verdict has to be right

type Pair = tuple[float | None, Shoulder | None]  # the true width, if it has one, and the shoulder as reported


def sample_conditions(seed: int) -> tuple[TrackSpec, RecordingSpec]:
    """Sample a track with shoulders, and a D435's depth camera high enough to see them."""
    rng = np.random.default_rng(seed)
    components = ComponentSpec(
        overhang_m=rng.uniform(0.36, 0.56),
        stagger_m=0.02 if seed % 3 == 1 else 0.003,
        brightness_factor=rng.uniform(0.7, 1.2),
        stone_size_m=rng.uniform(0.03, 0.055),
    )
    shoulders = ShoulderSpec(
        right=LINESIDES[seed % len(LINESIDES)],
        crest_range_m=(rng.uniform(-0.15, 0.1), rng.uniform(0.3, 0.45)),
        wavelength_m=rng.uniform(4, 10),
        heap_m=float(rng.choice([0, 0, 0.05])),
        slope=rng.uniform(1.3, 2),
        object_offset_m=rng.uniform(0.2, 0.55),
    )
    track_spec = TrackSpec(
        seed,
        bay_count=10,
        sleepers=("concrete", "timber", "twin-block")[seed % 3],
        spacing_m=rng.uniform(0.55, 0.7),
        gauge_m=float(rng.choice([1.0, 1.435, 1.435, 1.52])),
        sleeper_stone_fraction=float(rng.choice([0.01, 0.05, 0.15])),
        fouled_fraction=float(rng.choice([0, 0, 0.3])),
        leaves_per_m2=float(rng.choice([0, 5])),
        components=components,
        shoulders=shoulders,
    )
    recording_spec = RecordingSpec(
        seed,
        height_m=rng.uniform(2.0, 2.2),
        tilt_deg=rng.uniform(-8, 8),
        yaw_deg=float(rng.choice([0, 180])) + rng.uniform(-5, 5),
        step_m=0.3,
        backwards=rng.random() < 0.5,
        hard_sun=rng.random() < 0.4,
        blur_m=rng.uniform(0, 0.02),
        width_px=640,
        focal_px=425,
        edge_holes=True,
        stereo=seed % 2 == 0,
    )
    return track_spec, recording_spec


def iter_pairs(recording: Path, work_directory: Path) -> Iterator[Pair]:
    bays = survey_ballast(recording, work_directory).bays
    with (recording / "truth.csv").open() as file:
        for row in csv.DictReader(file):
            distances_m = [abs(bay.position_m - float(row["position_m"])) for bay in bays]
            shoulders = (
                bays[np.argmin(distances_m)].shoulders if min(distances_m) < MAX_MATCH_DISTANCE_M else [None] * 2
            )
            for column, shoulder in zip(("left_shoulder_mm", "right_shoulder_mm"), shoulders, strict=True):
                yield float(row[column]) if row[column] else None, shoulder


def format_score(pairs: list[Pair]) -> str:
    widths_mm = np.array([(true_mm, shoulder and shoulder.width_mm) for true_mm, shoulder in pairs], float)
    verdicts = np.array([shoulder.verdict if shoulder else "unknown" for _, shoulder in pairs])
    true_mm, actual_mm = widths_mm.T
    has_width, errors_mm = ~np.isnan(true_mm), (actual_mm - true_mm)[~np.isnan(actual_mm - true_mm)]
    mean_error_mm, bias_mm = (np.abs(errors_mm).mean(), errors_mm.mean()) if len(errors_mm) else (np.nan, np.nan)
    return (
        f"{len(errors_mm)} of {has_width.sum()} measured, mean error {mean_error_mm:.1f} mm, bias {bias_mm:+.1f} mm, "
        f"narrow called sufficient {((true_mm < MIN_WIDTH_MM - MARGIN_MM) & (verdicts == 'sufficient')).sum()}, "
        f"wide called insufficient {((true_mm > MIN_WIDTH_MM + MARGIN_MM) & (verdicts == 'insufficient')).sum()}, "
        f"given a width {(~has_width & ~np.isnan(actual_mm)).sum()} of {(~has_width).sum()} that have none"
    )


def main() -> None:
    with TemporaryDirectory() as temporary:
        work_directory = Path(temporary)
        if (shared := SHARED / "ballast-field/shoulders").is_dir():
            for path in shared, copy_without_colour(shared, work_directory):
                print(f"{path.name}: {format_score(list(iter_pairs(path, work_directory)))}", flush=True)
        pooled: dict[str, list[Pair]] = {"with colour": [], "depth only": []}
        for seed in FINAL_SEEDS if "--final" in sys.argv else TUNING_SEEDS:
            recording = simulate_track(work_directory / str(seed), *sample_conditions(seed))
            for name, path in zip(pooled, (recording, copy_without_colour(recording, work_directory)), strict=True):
                pooled[name] += (pairs := list(iter_pairs(path, work_directory)))
                print(f"  {path.name}, {LINESIDES[seed % len(LINESIDES)]}: {format_score(pairs)}", flush=True)
        for name, pairs in pooled.items():
            print(f"simulated, {name}: {format_score(pairs)}")


if __name__ == "__main__":
    main()
