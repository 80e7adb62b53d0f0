"""The survey of a point cloud beside laspy's reading of it: python -m benchmarks.speed_clouds [MILLIONS [DENSITY ...]]

The cloud is one LAZ file of a single track, with nothing beside it, so every point counts towards the bays.
"""

import sys
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy

from benchmarks.speed_ballast import Timing, read_peak_memory_gb, time_function
from permway import survey_ballast
from permway.demo.cloud import CloudSpec, simulate_cloud
from permway.demo.track import ShoulderSpec, TrackSpec

TRACK_SPEC = TrackSpec(seed=4001, bay_count=24, shoulders=ShoulderSpec())
LAP_AREA_M2 = 30 * 0.6 * 5.4 * 0.93  # less the shadows of the rails
DENSITIES = (20_000, 5000)  # points per square metre: the same points cover four times the track
READ_CHUNK_POINT_COUNT = 1_000_000


def read_cloud(directory: Path) -> None:
    with laspy.open(directory / "cloud/tile-1.laz") as reader:
        deque(reader.chunk_iterator(READ_CHUNK_POINT_COUNT), maxlen=0)


def time_survey(directory: Path) -> tuple[Timing, int, float]:
    """Return also the number of bays, and the peak memory in gigabytes."""
    start = Timing.read_clocks()
    survey = survey_ballast(directory / "cloud", directory / "surveys", centreline=directory / "centreline.geojson")
    return Timing.read_clocks().subtract(start), len(survey.bays), read_peak_memory_gb()


def print_timing(millions: float, density: float) -> None:
    lap_count = round(millions * 1e6 / (density * LAP_AREA_M2))
    spec = CloudSpec(density=density, curvature=1 / 5000, cross_slope=-0.02, gradient=0.005, lap_count=lap_count)
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        directory = simulate_cloud(Path(scratch), TRACK_SPEC, spec)
        with laspy.open(directory / "cloud/tile-1.laz") as reader:
            point_count = reader.header.point_count
        reading = processes.submit(time_function, read_cloud, directory).result()
        survey, bay_count, memory_gb = processes.submit(time_survey, directory).result()
    print(
        f"| {point_count:,} | {density:,.0f} | {bay_count:,} | {reading.wall_s:.1f} s | {survey.wall_s:.1f} s "
        f"| {survey.format_ratios(reading)} | {memory_gb:.2f} GB |",
        flush=True,
    )


def main(millions: float = 50, *densities: float) -> None:
    print("\n| Points | A square metre | Bays | laspy | Survey | Ratio | Ratio of CPU time | Serial | Peak memory |")
    print("|---" * 9 + "|")
    for density in densities or DENSITIES:
        print_timing(millions, density)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
