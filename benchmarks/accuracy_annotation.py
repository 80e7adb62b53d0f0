"""From 30 drawn boxes to the register of a whole simulated flight: propagate, train and survey.

python -m benchmarks.accuracy_annotation DIRECTORY [SEED]
"""

import sys
from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.accuracy_propagation import project_assets
from permway import Asset, Sighting, survey_assets, train_detector
from permway.assets.photo_cache import PhotoCache
from permway.assets.propagation import BoxPropagator
from permway.assets.register.candidates import place_at_camera
from permway.assets.training_data import export_training_dataset
from permway.demo.flight import Flight, FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.demo.flight_score import score_assets
from permway.survey.asset_records import GroundPoints
from permway.survey.store import Store

PLAN = FlightPlan(length_m=1200, miss_rate=0)
MAX_BOXES, MAX_BOXES_PER_CLASS = 30, 14
TRAINING_MINUTES = 5


def draw_boxes(flight: Flight) -> list[Sighting]:
    """One box on each of the first objects along the line, in a random photo that shows it whole."""
    rng, class_counts, drawn = np.random.default_rng(flight.seed), Counter[str](), []
    for class_name, views in project_assets(flight):
        whole = [photo_id for photo_id, view in views.items() if view.is_whole]
        if whole and class_counts[class_name] < MAX_BOXES_PER_CLASS:
            class_counts[class_name] += 1
            photo_id = int(rng.choice(whole))
            drawn.append(Sighting(0, photo_id, class_name, 1.0, *views[photo_id].box_px, drawn_by="benchmark"))
    return drawn[:MAX_BOXES]


def export_annotations(drawn: list[Sighting], directory: Path) -> Path:
    """Replace a survey's assets with the annotations. No photo is complete."""
    survey = survey_assets(directory / "photos", directory / "oriented", labels=directory / "labels")
    photos, sighting_ids = {photo.id: photo for photo in survey.photos}, count(1)
    with Store.open(survey.folder, writable=True) as store:
        propagator = BoxPropagator(photos.values(), store.read(GroundPoints), PhotoCache(directory / "photos"))
        store.delete(Asset)
        store.delete(Sighting)
        for asset_id, sighting in enumerate(drawn, start=1):
            store.write([replace(place_at_camera(sighting, photos[sighting.photo_id]).asset, id=asset_id)])
            store.write([replace(sighting, id=next(sighting_ids), asset_id=asset_id)])
            store.write(
                Sighting(next(sighting_ids), photo_id, sighting.class_name, 1.0, *box_px, asset_id)
                for photo_id, box_px in propagator.propagate_boxes([sighting]).items()
            )
        return export_training_dataset(store, lambda p: directory / "photos" / p.name, directory).directory


def main(directory: Path, seed: int) -> None:
    flight = simulate_flight(PLAN, seed)
    write_flight(flight, directory)
    drawn = draw_boxes(flight)
    print("Drawn:", dict(Counter(sighting.class_name for sighting in drawn)), flush=True)
    result = train_detector(export_annotations(drawn, directory), directory, minutes=TRAINING_MINUTES)
    survey = survey_assets(directory / "photos", directory, model=result.model_path)
    print(score_assets((flight.ground_truth, survey.assets)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0)
