"""The effect of --closer-look on small parts, on simulated 20 MP photos. The argument is a working directory."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from permway.datasets import read_dataset
from permway.demo.build_model import write_flight_dataset
from permway.demo.flight import Flight, FlightPlan, simulate_flight
from permway.demo.flight_scene import SceneAsset
from permway.detection.photos import DetectorConfig, detect_in_photo
from permway.training import scoring
from permway.training.train import train_detector

PLAN = FlightPlan(length_m=400, width_px=5120, height_m=65, pitch_deg=-50, step_m=50)
SEEDS = {"train": range(10), "val": range(10, 12), "test": range(12, 18)}
WEIGHTS_SCALE = 0.5  # makes a stack 0.3 m wide and 1 m tall


def simulate_flight_with_weights(seed: int) -> Flight:
    """Half of the masts carry a stack."""
    rng = np.random.default_rng(seed)
    assets = [asset for asset in simulate_flight(PLAN, seed).assets if asset.class_name == "mast"]
    assets += [SceneAsset("weights", m.along_m - 0.6, m.offset_m, WEIGHTS_SCALE) for m in assets if rng.random() < 0.5]
    return simulate_flight(replace(PLAN, height_m=PLAN.height_m * rng.uniform(0.9, 1)), seed, assets)


def main(directory: Path) -> None:
    dataset = directory / "photos"
    if not dataset.exists():
        write_flight_dataset(
            {split: list(map(simulate_flight_with_weights, seeds)) for split, seeds in SEEDS.items()}, dataset
        )
    model = train_detector(dataset, directory, epochs=4).model_path
    photos = read_dataset(dataset).get_split("test")
    print("| Closer look | Class | Missed | False | AP50 | CPU ms a photo |\n|---|---|---|---|---|---|")
    for closer_look in False, True:
        config = DetectorConfig(model, closer_look=closer_look)
        threshold = config.detector.card.confidence
        start_s = time.process_time()
        for photo in photos:
            detect_in_photo(photo.path, config)
        cpu_ms = 1000 * (time.process_time() - start_s) / len(photos)
        config = replace(config, min_score=scoring.MIN_SCORE)
        predictions = [scoring.PhotoPredictions(photo, detect_in_photo(photo.path, config).boxes) for photo in photos]
        for name, ranking in scoring.rank_detections(predictions, config.detector.classes).items():
            true_positive_count = ranking.count_true_positives(threshold)
            missed_count = ranking.ground_truth_count - true_positive_count
            false_positive_count = ranking.count_detections(threshold) - true_positive_count
            print(
                f"| {'on' if closer_look else 'off'} | {name} | {missed_count} of {ranking.ground_truth_count} "
                f"| {false_positive_count} | {ranking.precision_curve.mean():.3f} | {cpu_ms:.0f} |"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
