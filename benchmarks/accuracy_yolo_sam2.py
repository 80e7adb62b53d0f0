"""Make the simulated recordings and the two data sets behind the yolo-sam2 figures.

    python -m benchmarks.accuracy_yolo_sam2 DIRECTORY

DIRECTORY/test and DIRECTORY/turned hold recordings to score on. DIRECTORY/free-labels is a data set made by
`permway labels` from depth surveys of other simulated track. DIRECTORY/shared-labels holds the labelled frames of
../shared/ballast.
"""

import sys
from dataclasses import replace
from pathlib import Path

from permway import survey_ballast
from permway.ballast.recording import open_recording
from permway.ballast.yolo_sam2.labels import CLASSES, export_labels
from permway.datasets import Dataset, read_dataset, read_labels, write_dataset
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track

SHARED = Path(__file__).parents[2] / "shared" / "ballast"
CASES = [
    (TrackSpec(), RecordingSpec()),
    (TrackSpec(sleepers="timber", spacing_m=0.55), RecordingSpec(yaw_deg=10, height_m=1.7)),
    (TrackSpec(spacing_m=0.65, bay_conditions={4: "water"}), RecordingSpec(hard_sun=True, rolls_back=True)),
    (TrackSpec(sleepers="twin-block"), RecordingSpec(tilt_deg=8, height_m=1.6, backwards=True)),
    (
        TrackSpec(sleepers="timber", spacing_m=0.5, gauge_m=1.067),
        RecordingSpec(yaw_deg=-12, height_m=1.4, hard_sun=True),
    ),
    (TrackSpec(sleeper_stone_fraction=0.05), RecordingSpec(yaw_deg=-5, tilt_deg=-6, height_m=1.8)),
]


def simulate_cases(directory: Path, first_seed: int) -> list[Path]:
    return [
        simulate_track(directory / f"seed-{seed}", replace(track_spec, seed=seed), replace(recording_spec, seed=seed))
        for seed, (track_spec, recording_spec) in enumerate(CASES, first_seed)
    ]


def main(directory: Path) -> None:
    simulate_cases(directory / "test", 900)
    for seed, yaw_deg in (910, 20), (911, -30):
        simulate_track(
            directory / "turned" / f"seed-{seed}", TrackSpec(seed=seed), RecordingSpec(seed, 1.7, yaw_deg=yaw_deg)
        )
    exports = [
        export_labels(
            survey_ballast(recording, directory / "surveys").folder, open_recording(recording), directory / "exports"
        )
        for recording in simulate_cases(directory / "train", 100) + simulate_cases(directory / "train", 200)
    ]
    photos = [photo for export in exports for photo in read_dataset(export.directory).photos]
    write_dataset(Dataset(CLASSES, tuple(photos)), "yolo", directory / "free-labels")
    datasets = [
        read_labels(labels, sorted(labels.parent.glob("color/*"))) for labels in sorted(SHARED.glob("*/labels"))
    ]
    photos = [photo for dataset in datasets for photo in dataset.photos]
    write_dataset(Dataset(CLASSES, tuple(photos)), "yolo", directory / "shared-labels")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
