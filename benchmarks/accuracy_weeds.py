"""Low cribs under simulated dead weeds: python -m benchmarks.accuracy_weeds

The thresholds were tuned on these kinds of weed, with seeds 21 and 22.
"""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

from permway import survey_ballast
from permway.demo.cloud import CloudSpec, simulate_cloud
from permway.demo.track import RecordingSpec, TrackSpec, WeedSpec, simulate_track

BROWN_BGR, DULL_BGR, GREY_BGR = (70, 105, 135), (105, 130, 150), (125, 132, 138)
WEEDS = {
    "straw, standing": WeedSpec(),
    "straw, level": WeedSpec(top_m=0, thickness_m=0.03),
    "straw, a 0.3 m strip": WeedSpec(half_width_m=0.15),
    "brown, standing": WeedSpec(BROWN_BGR),
    "brown, level": WeedSpec(BROWN_BGR, 0.005, 0.05, 4),
    "dull, standing": WeedSpec(DULL_BGR, 0.06, 0.1),
    "dull, level": WeedSpec(DULL_BGR, 0.01, 0.08),
    "grey, standing": WeedSpec(GREY_BGR, 0.08, 0.15),
    "grey, level": WeedSpec(GREY_BGR, 0.02, 0.1),
}
SENSORS = {
    "depth camera": RecordingSpec(step_m=0.3, width_px=424, stereo=True, hard_sun=True),
    "photogrammetry": CloudSpec(sensor="photogrammetry", image="colour", density=1500),
    "scanner, no colour": CloudSpec(density=1500),
}


def report_sensor(directory: Path, sensor: RecordingSpec | CloudSpec, seed: int) -> None:
    """Every other bay has weeds, and one of the rest is heaped."""
    weeds = {2 * index + 1: spec for index, spec in enumerate(WEEDS.values())}
    conditions = dict.fromkeys(weeds, "low") | {6: "heaped"}
    track_spec = TrackSpec(seed, 2 * len(weeds) + 1, bay_conditions=conditions, dead_weeds=weeds)
    if isinstance(sensor, CloudSpec):
        source = simulate_cloud(directory, track_spec, sensor) / "cloud"
    else:
        source = simulate_track(directory, track_spec, sensor)
    bays = survey_ballast(source, directory / "surveys").bays
    verdicts = [
        min(bays, key=lambda bay: abs(bay.position_m - float(row["position_m"]))).verdict
        for row in csv.DictReader((directory / "truth.csv").read_text().splitlines())
    ]
    for name, verdict in zip(WEEDS, verdicts[1::2], strict=True):
        print(f"  {name}: {verdict}")
    print(f"  without weeds: {verdicts[::2].count('unknown')} of {len(verdicts[::2])} unknown", flush=True)


def main() -> None:
    for seed, (name, sensor) in enumerate(SENSORS.items(), start=50_000):
        print(name)
        with TemporaryDirectory() as temporary:
            report_sensor(Path(temporary), sensor, seed)


if __name__ == "__main__":
    main()
