"""The register's accuracy on simulated flights, from their images and a simulated detector's boxes.

python -m benchmarks.accuracy_assets           # the seeds to work with
python -m benchmarks.accuracy_assets --final   # seeds that nothing is tuned on
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from permway import Asset, survey_assets
from permway.demo.flight import Flight, FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.flight_scene import SceneAsset
from permway.demo.flight_score import score_assets

WORKING_SEEDS, FINAL_SEEDS = range(3), range(9001, 9004)
RTK = FlightPlan(length_m=600, width_px=800)
GNSS = replace(RTK, poses="gnss")
FENCE = [SceneAsset("crossing_light", along_m, 11) for along_m in range(60, 240, 3)]
PLANS = {
    "RTK": RTK,
    "RTK, out and back": replace(RTK, length_m=300, out_and_back=True),
    "RTK, a hover": replace(RTK, hover_count=20),
    "RTK, a fence": RTK,
    "RTK, 15 % misnamed and 15 % second boxes": replace(RTK, wrong_class_probability=0.15, second_box_probability=0.15),
    "RTK, focal length 4 % out": replace(RTK, focal_error=0.04),
    "RTK, 45 m up with 80 mm": replace(RTK, length_m=1200, height_m=45, focal_mm=80, step_m=22, yaw_offset_deg=8),
    "plain GNSS": GNSS,
    "plain GNSS, no angles": replace(RTK, poses="positions"),
    "plain GNSS, no gimbal": replace(GNSS, sway_deg=8, pitch_deg=-65, height_m=45),
    "plain GNSS, two batteries 6 m apart": replace(GNSS, length_m=300, out_and_back=True, gnss_jump_m=6),
}


def survey_flight(flight: Flight) -> list[Asset]:
    with TemporaryDirectory() as name:
        directory = Path(name)
        write_flight(flight, directory)
        return survey_assets(directory / "photos", directory, labels=directory / "labels").assets


def measure_receiver_errors_m(flight: Flight) -> np.ndarray:
    recorded_m = flight.grid.to_metres([p.latitude for p in flight.photos], [p.longitude for p in flight.photos])
    return np.linalg.norm(np.column_stack(recorded_m) - flight.centres_m[:, :2], axis=1)


def main() -> None:
    print(
        "| Flights | Assets | Recall | Precision | Median error | The receiver's "
        "| Within uncertainty | Median uncertainty |"
    )
    print("|---" * 8 + "|")
    for name, plan in PLANS.items():
        flights = [simulate_flight(plan, seed) for seed in (FINAL_SEEDS if "--final" in sys.argv else WORKING_SEEDS)]
        if "fence" in name:
            flights = [simulate_flight(plan, flight.seed, [*flight.assets, *FENCE]) for flight in flights]
        score = score_assets(*((flight.ground_truth, survey_flight(flight)) for flight in flights))
        receiver_m = np.median(np.concatenate(list(map(measure_receiver_errors_m, flights))))
        print(
            f"| {name} | {score.asset_count} | {score.recall:.3f} | {score.precision:.3f} "
            f"| {score.median_error_m:.2f} m | {receiver_m:.2f} m "
            f"| {score.within_uncertainty:.0%} | {score.median_uncertainty_m:.2f} m |",
            flush=True,
        )


if __name__ == "__main__":
    main()
