"""How many of an object's boxes follow from one, on simulated flights.

python -m benchmarks.accuracy_propagation                       # permway's simulator
python -m benchmarks.accuracy_propagation ../shared/flights/*   # directories with photos, labels and true_boxes.csv
"""

import csv
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from permway import Photo, Sighting, survey_assets
from permway.assets.photo_cache import PhotoCache
from permway.assets.propagation import BoxPropagator
from permway.assets.register.refitting import BoxPx
from permway.demo.flight import MAX_RANGE_M, Flight, FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.detection.boxes import compute_areas, compute_iou
from permway.survey.asset_records import GroundPoints
from permway.survey.store import Store

RTK = FlightPlan(length_m=300)
PLANS_AND_SEEDS = {
    "RTK": (RTK, 2),
    "plain GNSS, out and back": (replace(RTK, length_m=200, poses="gnss", out_and_back=True), 3),
    "no gimbal, 65° down": (replace(RTK, poses="gnss", sway_deg=8, pitch_deg=-65, height_m=45), 5),
    "straight down": (replace(RTK, height_m=50, pitch_deg=-90, yaw_offset_deg=0, left_offset_m=0), 3),
}


class View(NamedTuple):
    box_px: BoxPx  # clipped to the photo
    is_whole: bool


class TrueObject(NamedTuple):
    class_name: str
    views: dict[int, View]  # by photo id


def project_assets(flight: Flight) -> Iterator[TrueObject]:
    for asset in flight.assets:
        corners_m = flight.line.compute_corners_m(asset).reshape(-1, 3)
        pixels = flight.intrinsics.project((corners_m - flight.centres_m[:, None]) @ flight.rotations)
        boxes = np.c_[pixels.min(axis=1), pixels.max(axis=1)]
        clipped = boxes.clip(0, (flight.intrinsics.width, flight.intrinsics.height) * 2)
        is_shown = (compute_areas(clipped) > 0) & (
            np.linalg.norm(corners_m[0] - flight.centres_m, axis=1) < MAX_RANGE_M
        )
        views = {
            flight.photos[index].id: View(tuple(clipped[index].tolist()), bool((clipped == boxes)[index].all()))
            for index in np.flatnonzero(is_shown)
        }
        yield TrueObject(asset.class_name, views)


def read_true_boxes(path: Path, photos: list[Photo]) -> list[TrueObject]:
    id_by_name, views = {photo.name: photo.id for photo in photos}, defaultdict(dict)
    for row in csv.DictReader(path.read_text().splitlines()):
        box_px = tuple(float(row[edge]) for edge in ("left", "top", "right", "bottom"))
        views[row["object"], row["class"]][id_by_name[row["photo"]]] = View(box_px, float(row["visible_fraction"]) == 1)
    return [TrueObject(class_name, each) for (_, class_name), each in views.items()]


def score_propagation(propagator: BoxPropagator, objects: list[TrueObject], choice: str) -> str:
    """Recall is of the whole boxes, and precision of the propagated ones. The drawn box counts for neither."""
    rng, counts = np.random.default_rng(0), np.zeros(4)
    for class_name, views in objects:
        if not (whole := sorted(photo_id for photo_id, view in views.items() if view.is_whole)):
            continue
        largest_id = whole[compute_areas(np.array([views[photo_id].box_px for photo_id in whole])).argmax()]
        drawn_id = {"largest": largest_id, "whole": rng.choice(whole), "any": rng.choice(list(views))}[choice]
        boxes = propagator.propagate_boxes([Sighting(0, drawn_id, class_name, 1.0, *views[drawn_id].box_px)])
        correct = {
            photo_id
            for photo_id in boxes.keys() & views.keys()
            if compute_iou(np.array([boxes[photo_id]]), np.array([views[photo_id].box_px])).item() >= 0.5
        }
        counts += len(correct & set(whole)), len(set(whole) - {drawn_id}), len(correct), len(boxes)
    return f"{counts[0] / counts[1]:.2f}, {counts[2] / counts[3]:.2f}"


def print_row(name: str, directory: Path, flight: Flight | None = None) -> None:
    with TemporaryDirectory() as output_directory:
        coords = list(directory.glob("coords.txt"))
        survey = survey_assets(directory / "photos", output_directory, labels=directory / "labels", coords=coords)
        with Store.open(survey.folder) as store:
            photos, ground = store.read(Photo), store.read(GroundPoints)
    objects = list(project_assets(flight)) if flight else read_true_boxes(directory / "true_boxes.csv", photos)
    propagator, start_s = BoxPropagator(photos, ground, PhotoCache(directory / "photos")), time.process_time()
    cells = [score_propagation(propagator, objects, choice) for choice in ("largest", "whole", "any")]
    time_ms = 1000 * (time.process_time() - start_s) / len(cells) / len(objects)
    print(f"| {name} | {len(objects)} | {' | '.join(cells)} | {time_ms:.0f} |", flush=True)


def main() -> None:
    print("| Flight | Objects | The largest whole box | A random whole box | Any random box | CPU ms an object |")
    print("|---" * 6 + "|")
    for directory in map(Path, sys.argv[1:]):
        print_row(f"`{directory.name}`", directory)
    for name, (plan, seed) in () if sys.argv[1:] else PLANS_AND_SEEDS.items():
        with TemporaryDirectory() as directory_name:
            write_flight(flight := simulate_flight(plan, seed), Path(directory_name))
            print_row(name, Path(directory_name), flight)


if __name__ == "__main__":
    main()
