from dataclasses import dataclass
from pathlib import Path

import pytest

from permway import survey_assets, survey_ballast
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.run import MODEL
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track


@dataclass
class SurveyJob:
    """A survey of several chunks, and the CSV that an uninterrupted run of it gives."""

    arguments: list[str]
    csv_name: str
    expected_csv: bytes
    input_path: Path

    def read_csv(self, directory):
        return (Path(directory) / self.csv_name).read_bytes()


@pytest.fixture(scope="session")
def ballast_job(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ballast")
    recording_spec = RecordingSpec(seed=1, width_px=424, step_m=0.1, rolls_back=True)
    recording = simulate_track(directory / "recording", TrackSpec(seed=1, bay_count=11), recording_spec)
    expected_csv = (survey_ballast(recording, directory).folder / "bays.csv").read_bytes()
    return SurveyJob(["ballast", str(recording)], "bays.csv", expected_csv, recording / "depth/000003.png")


@pytest.fixture(scope="session")
def assets_job(tmp_path_factory):
    directory = tmp_path_factory.mktemp("assets")
    write_flight(simulate_flight(FlightPlan(length_m=110, width_px=640), 1), directory)
    expected_csv = (survey_assets(directory / "photos", directory, model=MODEL).folder / "assets.csv").read_bytes()
    arguments = ["assets", str(directory / "photos"), "--model", str(MODEL)]
    return SurveyJob(arguments, "assets.csv", expected_csv, min((directory / "photos").iterdir()))


@pytest.fixture(scope="module", params=["ballast_job", "assets_job"])
def job(request):
    job = request.getfixturevalue(request.param)
    assert job.expected_csv.count(b"\n") > 4
    return job
