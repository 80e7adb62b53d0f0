"""Do reduced decoding, bfloat16 and the closer look cost accuracy? One ONNX file, run by permway and by its peers.

`make benchmark` installs SAHI.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from permway.datasets import LabelledPhoto, read_dataset
from permway.detection.boxes import Boxes
from permway.detection.photos import DetectorConfig, detect_in_photo
from permway.files.images import read_photo
from permway.training import scoring

Predictor = Callable[[Path], Boxes]


def build_permway_predictor(config: DetectorConfig) -> Predictor:
    return lambda path: detect_in_photo(path, replace(config, min_score=scoring.MIN_SCORE)).boxes


def build_ultralytics_predictor(config: DetectorConfig) -> Predictor:
    from ultralytics import YOLO

    yolo, card = YOLO(config.model_path, task="detect"), config.detector.card

    def predict(path: Path) -> Boxes:
        options = {"imgsz": [card.height, card.width], "iou": card.max_iou, "conf": scoring.MIN_SCORE}
        rows = yolo.predict(path, device="cpu", **options)[0].boxes.data.numpy()
        return Boxes.from_arrays(rows[:, :4], np.array(card.classes)[rows[:, 5].astype(int)], rows[:, 4])

    return predict


def build_sahi_predictor(config: DetectorConfig) -> Predictor:
    """Uses the model's threshold, since SAHI's merging does not suit low ones. So compare recall, not AP50."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    card = config.detector.card
    tile_px = max(card.width, card.height)
    model = AutoDetectionModel.from_pretrained(
        "ultralytics", str(config.model_path), confidence_threshold=card.confidence, image_size=tile_px, device="cpu"
    )

    def predict(path: Path) -> Boxes:
        result = get_sliced_prediction(str(path), model, slice_height=tile_px, slice_width=tile_px, verbose=0)
        predictions = result.object_prediction_list
        return Boxes.from_arrays(
            [prediction.bbox.to_xyxy() for prediction in predictions],
            [prediction.category.name for prediction in predictions],
            [prediction.score.value for prediction in predictions],
        )

    return predict


def upscale_photos(photos: list[LabelledPhoto], factor: int, directory: Path) -> Iterator[LabelledPhoto]:
    for index, photo in enumerate(photos):
        image = cv2.resize(read_photo(photo.path), None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
        cv2.imwrite(path := directory / f"{index}.jpg", image)
        yield LabelledPhoto(path, factor * photo.width, factor * photo.height, photo.boxes.scale(factor, factor))


def main(model: Path, dataset: Path, split: str, enlarge: int, with_sahi: bool) -> None:
    with TemporaryDirectory() as directory:
        os.environ.update(
            YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", ORT_DISABLE_TELEMETRY="1"
        )
        os.environ["YOLO_CONFIG_DIR"] = directory
        photos = read_dataset(dataset).get_split(split)
        photos = list(upscale_photos(photos, enlarge, Path(directory))) if enlarge > 1 else photos
        config = DetectorConfig(model, closer_look=with_sahi)
        predictors = {
            **(
                {"SAHI": build_sahi_predictor(config)}
                if with_sahi
                else {"Ultralytics": build_ultralytics_predictor(config)}
            ),
            "permway, f32": build_permway_predictor(replace(config, full_precision=True)),
            "permway, default": build_permway_predictor(config),
        }
        print("| Run by | Precision | Recall | AP50 |\n|---|---|---|---|")
        for name, predict in predictors.items():
            predictions = [scoring.PhotoPredictions(photo, predict(photo.path)) for photo in photos]
            rankings = scoring.rank_detections(predictions, config.detector.classes)
            score = scoring.score_classes(rankings, config.detector.card.confidence)["all"]
            print(f"| {name} | {score.precision:.3f} | {score.recall:.3f} | {score.ap50:.4f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--enlarge", type=int, default=1, help="enlarge small photos, to exercise reduced decoding")
    parser.add_argument("--with-sahi", action="store_true", help="compare the closer look with SAHI instead")
    main(**vars(parser.parse_args()))
