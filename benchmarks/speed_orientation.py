"""The cost of orienting and registering, by the length of a flight and by the boxes in a photo.

python -m benchmarks.speed_orientation [PHOTO_COUNT...]
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from permway import Sighting, read_poses, survey_assets
from permway.assets.register import build_register
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight

REAL_FLIGHT = Path(__file__).parents[2] / "shared/real/flights/seneca/photos"
BOX_COUNTS = (10, 100, 1000)
MARKER_RADIUS_M = 0.15


def time_real_flight() -> float:
    """CPU-seconds for each photo, decoding included."""
    start_s = time.process_time()
    photo_count = len(read_poses(REAL_FLIGHT).photos)
    return (time.process_time() - start_s) / photo_count


def time_survey(directory: Path) -> tuple[float, int, float]:
    """CPU-seconds, the photos that were oriented, and the process's peak memory in GB."""
    start_s = time.process_time()
    survey = survey_assets(directory / "photos", directory, labels=directory / "labels")
    cpu_s, peak_gb = time.process_time() - start_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return cpu_s, sum(photo.is_oriented for photo in survey.photos), peak_gb


def time_dense_register(box_count: int) -> tuple[int, float]:
    """The boxes and CPU-seconds for 20 nadir photos, each of which shows about `box_count` markers."""
    plan = FlightPlan(length_m=200, poses="adjusted", width_px=4000, height_m=40, pitch_deg=-90, left_offset_m=0)
    flight, rng = simulate_flight(plan, 0), np.random.default_rng(0)
    marker_count = round(box_count * 300 * 100 / (plan.height_m * 43.9 / plan.focal_mm) ** 2 / 0.75)
    markers_m = flight.line.to_world(rng.uniform(-50, 250, marker_count), rng.uniform(-50, 50, marker_count))
    sightings, half_px = [], MARKER_RADIUS_M * flight.intrinsics.focal_px / plan.height_m
    for photo, centre_m, rotation in zip(flight.photos, flight.centres_m, flight.rotations, strict=True):
        pixels = flight.intrinsics.project((markers_m - centre_m) @ rotation)
        for x, y in pixels[((pixels > half_px) & (pixels < (photo.width_px, photo.height_px))).all(axis=1)].tolist():
            sightings.append(
                Sighting(len(sightings), photo.id, "marker", 0.9, x - half_px, y - half_px, x + half_px, y + half_px)
            )
    start_s = time.process_time()
    build_register(flight.photos, sightings)
    return len(sightings), time.process_time() - start_s


def main(photo_counts: tuple[int, ...] = (250, 1000)) -> None:
    if REAL_FLIGHT.is_dir():
        print(f"Orienting the real flight: {time_real_flight():.3f} CPU-seconds a photo")
    for photo_count in photo_counts:
        with TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as process:
            write_flight(simulate_flight(FlightPlan(length_m=10 * photo_count, width_px=480), 0), Path(name))
            cpu_s, oriented_count, peak_gb = process.submit(time_survey, Path(name)).result()
        print(
            f"{oriented_count} of {photo_count} photos oriented: {cpu_s / photo_count:.3f} CPU-s each, {peak_gb:.2f} GB"
        )
    for box_count in BOX_COUNTS:
        total, cpu_s = time_dense_register(box_count)
        print(f"About {box_count} boxes a photo: {1000 * cpu_s / total:.2f} CPU-milliseconds a box")


if __name__ == "__main__":
    main(tuple(map(int, sys.argv[1:])) or (250, 1000))
