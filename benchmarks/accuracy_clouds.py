"""Accuracy on point clouds: python -m benchmarks.accuracy_clouds [--final]

Tune on the default seeds. Those of --final are held out for the published score.
"""

import csv
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.accuracy_ballast import SHARED, sample_conditions
from permway import survey_ballast
from permway.ballast.scoring import BayScore, score_bays
from permway.demo.cloud import CloudSpec, simulate_cloud
from permway.demo.track import ShoulderSpec, TrackSpec

TUNING_SEEDS, FINAL_SEEDS = range(300, 327), range(50000, 50027)
SENSORS = ("mobile", "tripod", "photogrammetry")
MAX_REFERENCE_DISTANCE_M = 0.2


def sample_cloud_conditions(seed: int) -> tuple[TrackSpec, CloudSpec]:
    """Sample a track and a scan from the whole stated range. Every 27 seeds cross sleepers, sensors and images."""
    rng = np.random.default_rng(seed)
    curvature = float(rng.choice([0, 1 / 150, 1 / 150, 1 / 300, 1 / 1000]) * rng.choice([-1, 1]))
    track_spec = TrackSpec(
        seed,
        bay_count=24,
        sleepers=("concrete", "timber", "twin-block")[seed % 3],
        spacing_m=float(rng.uniform(0.52, 0.72)),
        gauge_m=float(rng.choice([1.0, 1.067, 1.435, 1.435, 1.52, 1.668])),
        sleeper_stone_fraction=float(rng.choice([0.01, 0.05, 0.15])),
        components=sample_conditions(seed)[0].components,
        shoulders=ShoulderSpec(wavelength_m=rng.uniform(6, 14), heap_m=float(rng.choice([0, 0, 0.08]))),
    )
    sensor = SENSORS[seed // 3 % 3]
    return track_spec, CloudSpec(
        seed,
        sensor,
        density=float(rng.choice([500, 500, 1000, 2000, 5000])),
        noise_m=rng.uniform(0.003, 0.007) if sensor == "photogrammetry" else rng.uniform(0.001, 0.005),
        image=("colour", "intensity", "none")[seed // 9 % 3],
        curvature=curvature,
        cross_slope=-np.sign(curvature) * rng.uniform(0, 0.1),
        gradient=rng.uniform(-0.04, 0.04),
        heading_deg=rng.uniform(0, 360),
        second_track_m=float(rng.choice([-1, 1]) * rng.uniform(4.4, 5)) if rng.random() < 0.3 else None,
        centreline_offset_m=rng.uniform(-1, 1),
        tile_count=int(rng.integers(1, 4)),
    )


def survey_directory(directory: Path, output_directory: str) -> tuple[Path, list]:
    survey = survey_ballast(directory / "cloud", output_directory, centreline=directory / "centreline.geojson")
    return directory / "truth.csv", survey.bays


def print_score(name: str, score: BayScore) -> None:
    print(
        f"| {name} | {score.bay_count} | {score.measured_fraction:.1%} | {score.f1:.3f} | {score.drop_error_mm:.1f} mm "
        f"| {score.shoulder_measured_fraction:.1%} | {score.shoulder_error_mm:.0f} mm |",
        flush=True,
    )


def score_real_scan(directory: Path, output_directory: str) -> list[float]:
    """Return the error in the drop, in millimetres, for each reference bay that has one."""
    bays = survey_ballast(directory / "scan.laz", output_directory).bays
    errors_mm = []
    for row in csv.DictReader((directory / "reference.csv").read_text().splitlines()):
        distances_m = [np.hypot(bay.easting_m - float(row["x"]), bay.northing_m - float(row["y"])) for bay in bays]
        bay = bays[np.argmin(distances_m)]
        if min(distances_m) < MAX_REFERENCE_DISTANCE_M and bay.drop_mm is not None:
            errors_mm.append(bay.drop_mm - float(row["drop_mm"]))
    return errors_mm


def main(seeds: range) -> None:
    print("| Clouds | Bays | Measured | F1 | Drop error | Shoulders measured | Shoulder error |\n" + "|---" * 7 + "|")
    with TemporaryDirectory() as scratch:
        groups: dict[str, list] = {}
        for seed in seeds:
            track_spec, spec = sample_cloud_conditions(seed)
            result = survey_directory(simulate_cloud(Path(scratch, str(seed)), track_spec, spec), scratch)
            density = "500 a square metre" if spec.density == 500 else "1,000 to 5,000 a square metre"
            for name in "all", spec.sensor, f"image: {spec.image}", track_spec.sleepers, density:
                groups.setdefault(name, []).append(result)
        for name, results in sorted(groups.items()):
            print_score(name, score_bays(*results))
        if SHARED.is_dir():
            samples = [survey_directory(directory, scratch) for directory in sorted((SHARED / "clouds").iterdir())]
            print_score("samples", score_bays(*samples))
            errors_mm = score_real_scan(SHARED / "real/track-scan", scratch)
            print(f"Real scan: {len(errors_mm)} of 18 reference bays, mean error {np.abs(errors_mm).mean():.1f} mm")


if __name__ == "__main__":
    main(FINAL_SEEDS if "--final" in sys.argv else TUNING_SEEDS)
