"""Simulates a track and a flight, surveys both as a user would, and scores the results."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from permway.assets.survey import survey_assets
from permway.ballast.scoring import BayScore, score_bays
from permway.ballast.survey import survey_ballast
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.flight_score import AssetScore, score_assets
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track
from permway.progress import ProgressCallback, ignore_progress
from permway.results import Survey
from permway.survey.directories import open_work_directory

MODEL = Path(__file__).with_name("model.onnx")  # trained on simulated photos only
START_CHAINAGE = "12+300"
TRACK_SPEC = TrackSpec(
    seed=7,
    bay_count=60,
    low_probability=0.15,
    bay_conditions={**dict.fromkeys(range(20, 26), "low"), 33: "water", 44: "heaped"},
)
PLAN = FlightPlan(length_m=500)
FLIGHT_SEED = 3


@dataclass(frozen=True)
class DemoResult:
    directory: Path
    ballast_survey: Survey
    asset_survey: Survey
    bay_score: BayScore
    asset_score: AssetScore


def run_demo(output_directory: Path, progress: ProgressCallback = ignore_progress) -> DemoResult:
    with open_work_directory(output_directory, "demo", inputs=[], settings=None) as work_directory:
        directory = work_directory.path
        recording = simulate_track(directory / "recording", TRACK_SPEC, RecordingSpec(seed=TRACK_SPEC.seed))
        flight = simulate_flight(PLAN, FLIGHT_SEED)
        write_flight(flight, directory / "flight")
        options: dict[str, Any] = {
            "track": "Simulated line",
            "start": START_CHAINAGE,
            "centreline": directory / "flight/centreline.geojson",
            "progress": progress,
        }
        ballast_survey = survey_ballast(recording, directory, **options)
        asset_survey = survey_assets(directory / "flight/photos", directory, model=MODEL, **options)
        bay_score = score_bays((recording / "truth.csv", ballast_survey.bays))
        asset_score = score_assets((flight.ground_truth, asset_survey.assets))
    # Leaving the block renamed the directory, with both surveys in it.
    directory = work_directory.path
    return DemoResult(
        directory=directory,
        ballast_survey=Survey(directory / ballast_survey.folder.name),
        asset_survey=Survey(directory / asset_survey.folder.name),
        bay_score=bay_score,
        asset_score=asset_score,
    )
