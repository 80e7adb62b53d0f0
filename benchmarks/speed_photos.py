"""Photos to boxes and to a finished register, beside what a user would pick instead, on all cores.

    python -m benchmarks.speed_photos real PHOTOS [COUNT...]  # such as github.com/OpenDroneMap/odm_data_seneca
    python -m benchmarks.speed_photos large [COUNT]           # an enlarged, simulated flight of 100 MP photos

Every implementation runs the same YOLOv8n. Its weights are random, with a threshold that gives a few boxes per photo,
so its speed is that of a trained one. Each runs in its own process, and imports are not timed.
"""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from PIL import Image

from benchmarks.speed_ballast import Timing
from permway import open_review, survey_assets
from permway.datasets import read_labels
from permway.demo.flight import FlightPlan, simulate_flight
from permway.demo.flight_files import write_flight
from permway.detection.engines import has_bfloat16, ov, read_network
from permway.detection.photos import DetectorConfig, detect_in_photo
from permway.files.images import is_photo, open_with_pillow, read_photo
from permway.survey.runner import CPU_COUNT, THREAD_COUNT

BOXES_PER_PHOTO = 6
REAL_INPUT_PX, LARGE_INPUT_PX = 640, 1280
COLMAP_SIDE_PX = 1000
LARGE_SIZE_PX, ENLARGEMENT = (11664, 8748), 8
DRAWING_TIME_S = 5  # between seeing a photo and saving a box in it
NOISE_SIGMA, LARGE_JPEG_QUALITY = 7, 95  # together they give half a byte per pixel, as survey cameras write


def measure_time(function: Callable[[], object]) -> Timing:
    start = Timing.read_clocks()
    function()
    return Timing.read_clocks().subtract(start)


def run_in_subprocess(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def export_model(photos: Sequence[Path], input_px: int, directory: Path) -> DetectorConfig:
    """Write the model as ONNX and in OpenVINO's format."""
    import torch
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    yolo = YOLO("yolov8n.yaml")
    yolo.model = network = DetectionModel("yolov8n.yaml", nc=6, verbose=False)
    network.args, network.task, yolo.ckpt = {}, "detect", {}
    # An untrained network gives every anchor the same score and a huge box. This makes both depend on the image.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.data.fill_(0.3)
            layer.bias.data.fill_(1.5)  # where the activation is nearly linear, so that outputs stay bounded
    for box_branch, class_branch in zip(network.model[-1].cv2, network.model[-1].cv3, strict=True):
        box_branch[-1].bias.data[:] = -0.3 * torch.arange(16).repeat(4)
        class_branch[-1].bias.data.fill_(-4)
        class_branch[-1].weight.data *= 4
    images = [cv2.resize(read_photo(path, input_px), (640, 480)) for path in photos[:4]]
    network.train()(torch.from_numpy(np.stack(images)).flip(3).permute(0, 3, 1, 2) / 255)
    yolo.save(directory / "model.pt")
    YOLO(directory / "model.pt").export(format="onnx", imgsz=input_px, dynamic=True, simplify=False)
    # Ultralytics' own OpenVINO export needs torch.jit.trace, which PyTorch has removed.
    static_network = read_network(directory / "model.onnx")
    static_network.reshape([1, 3, input_px * 3 // 4, input_px])
    ov.save_model(static_network, directory / "model_openvino_model" / "model.xml", compress_to_fp16=False)
    config = DetectorConfig(directory / "model.onnx", confidence=0.01, full_precision=True)
    scores = np.concatenate([detect_in_photo(path, config).boxes.scores for path in photos])
    return DetectorConfig(config.model_path, confidence=float(np.sort(scores)[-BOXES_PER_PHOTO * len(photos)]))


def time_survey(photos: Sequence[Path], config: DetectorConfig) -> tuple[Timing, int]:
    """Return the time, model loading included, and the number of oriented photos."""
    with TemporaryDirectory() as name:
        (directory := Path(name, "photos")).mkdir()
        for path in photos:
            (directory / path.name).symlink_to(path.absolute())
        options = {"confidence": config.confidence, "full_precision": config.full_precision}
        surveys = []
        timing = measure_time(
            lambda: surveys.append(survey_assets(directory, name, model=config.model_path, **options))
        )
        return timing, sum(photo.is_oriented for photo in surveys[0].photos)


def time_in_threads(function: Callable[[Path], object], photos: Sequence[Path]) -> float:
    function(photos[0])
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return measure_time(lambda: list(executor.map(lambda path: function(path) is None, photos))).wall_s


def time_ultralytics(photos: Sequence[Path], config: DetectorConfig) -> float:
    from ultralytics import YOLO

    yolo = YOLO(config.model_path.with_name("model_openvino_model"), task="detect")
    predict = partial(yolo.predict, imgsz=(REAL_INPUT_PX * 3 // 4, REAL_INPUT_PX), conf=config.confidence)
    predict(photos[0])
    cv2.setNumThreads(CPU_COUNT)  # By default, Ultralytics leaves cores unused.
    return measure_time(lambda: [len(predict(path)) for path in photos]).wall_s


def time_colmap(photos: Sequence[Path]) -> tuple[float, int]:
    """Return the seconds for features, matching by position and mapping, and the size of the largest model."""
    import pycolmap

    pycolmap.logging.minloglevel = pycolmap.logging.FATAL
    with TemporaryDirectory() as name:
        images, database, models = Path(name, "images"), Path(name, "colmap.db"), {}
        images.mkdir()
        for path in photos:
            with open_with_pillow(path) as image:
                image.thumbnail((COLMAP_SIDE_PX, COLMAP_SIDE_PX))
                image.save(images / path.name, quality=95, exif=image.getexif())

        def reconstruct() -> None:
            pycolmap.extract_features(database, images)
            pycolmap.match_spatial(database, pairing_options=pycolmap.SpatialPairingOptions(max_num_neighbors=12))
            models.update(pycolmap.incremental_mapping(database, images, name))

        return measure_time(reconstruct).wall_s, max((model.num_reg_images() for model in models.values()), default=0)


def write_large_flight(photo_count: int, directory: Path) -> list[Path]:
    width, height = LARGE_SIZE_PX
    write_flight(simulate_flight(FlightPlan(length_m=10 * photo_count, width_px=width // ENLARGEMENT), 0), directory)
    noise = np.random.default_rng(0).standard_normal((height, width, 1), np.float32) * NOISE_SIGMA
    noise, photos = noise.astype(np.int8).repeat(3, axis=2), sorted((directory / "photos").iterdir())
    for path in photos:
        with Image.open(path) as image:
            pixels, tags = np.asarray(image), {"exif": image.getexif(), "xmp": image.info["xmp"]}
        enlarged = cv2.add(cv2.resize(pixels, LARGE_SIZE_PX), noise, dtype=cv2.CV_8U)
        Image.fromarray(enlarged).save(path, quality=LARGE_JPEG_QUALITY, **tags)
    return photos


def time_annotation(photo_directory: Path) -> dict[str, float]:
    """Return the median seconds of each request that the app's page makes, for a box in every third photo."""
    labels = read_labels(photo_directory.with_name("labels"), sorted(photo_directory.iterdir())).photos
    durations_s = defaultdict(list)

    def time_request(name: str, function: Callable[..., object], *arguments: object) -> None:
        durations_s[name].append(measure_time(partial(function, *arguments)).wall_s)

    with TemporaryDirectory() as name, open_review(survey_assets(photo_directory, name, annotate=True)) as review:
        for photo_id, photo in list(enumerate(labels, start=1))[5:-5:3]:
            time_request("a photo that was not preloaded", review.read_tile, len(labels) + 1 - photo_id, 2, 0, 0)
            review.preload_neighbours(photo_id)
            time.sleep(DRAWING_TIME_S)
            time_request("the next photo", review.read_tile, photo_id + 1, 3, 0, 0)
            review.read_tile(photo_id, 3, 0, 0)
            index = photo.boxes.sizes.prod(axis=1).argmax()
            box_px, class_name = photo.boxes.xyxy[index].tolist(), str(photo.boxes.labels[index])
            time_request("a new box", review.add_asset, photo_id, box_px, class_name)
            time_request("a decision", review.record_decision, review.queue[0], "rejected")
    return {name: median(each) for name, each in durations_s.items()}


def list_precisions(config: DetectorConfig) -> dict[str, DetectorConfig]:
    return {"float32": replace(config, full_precision=True)} | ({"bfloat16": config} if has_bfloat16() else {})


def compare_real_photos(source: Path, photo_counts: Sequence[int], directory: Path) -> None:
    all_photos = sorted(filter(is_photo, source.iterdir()))
    config = run_in_subprocess(export_model, all_photos[::8], REAL_INPUT_PX, directory)
    for photos in (all_photos[:count] for count in photo_counts or [len(all_photos)]):
        ultralytics_s = run_in_subprocess(time_ultralytics, photos, config)
        colmap_s, registered_count = run_in_subprocess(time_colmap, photos)
        print(
            f"{len(photos)} photos: Ultralytics on OpenVINO {ultralytics_s:.1f} s, "
            f"pycolmap {colmap_s:.1f} s with {registered_count} in its largest model"
        )
        for precision, variant in list_precisions(config).items():
            boxes_s = run_in_subprocess(time_in_threads, partial(detect_in_photo, config=variant), photos)
            timing, oriented_count = run_in_subprocess(time_survey, photos, variant)
            print(
                f"  {precision}: boxes {boxes_s:.1f} s, {ultralytics_s / boxes_s:.1f} times as fast; register "
                f"{timing.wall_s:.1f} s, {(ultralytics_s + colmap_s) / timing.wall_s:.1f} times as fast, "
                f"{oriented_count} oriented, {timing.serial_fraction:.0%} serial",
                flush=True,
            )


def compare_large_photos(photo_count: int, directory: Path) -> None:
    photos = write_large_flight(photo_count, directory)
    config = run_in_subprocess(export_model, photos[::4], LARGE_INPUT_PX, directory)
    decoding_s = run_in_subprocess(time_in_threads, partial(read_photo, min_long_side=LARGE_INPUT_PX), photos)
    print(f"{len(photos)} photos of {photos[0].stat().st_size / 1e6:.0f} MB: decoding alone {decoding_s:.1f} s")
    for precision, variant in list_precisions(config).items():
        timing, oriented_count = run_in_subprocess(time_survey, photos, variant)
        print(
            f"  {precision}: register {timing.wall_s:.1f} s, {timing.wall_s / decoding_s:.2f} times decoding, "
            f"{oriented_count} oriented, {timing.serial_fraction:.0%} serial"
        )
    for request, duration_s in run_in_subprocess(time_annotation, photos[0].parent).items():
        print(f"  the app, {request}: {duration_s:.2f} s")


def main(source: Path | None = None, photo_counts: Sequence[int] = ()) -> None:
    """Time the real photos in `source`, or else the large ones."""
    with TemporaryDirectory() as name:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=name)
        os.environ["OMP_NUM_THREADS"] = str(CPU_COUNT)
        if source:
            compare_real_photos(source, photo_counts, Path(name))
        else:
            compare_large_photos(next(iter(photo_counts), 20 * CPU_COUNT), Path(name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cases = parser.add_subparsers(required=True)
    real, large = cases.add_parser("real"), cases.add_parser("large")
    real.add_argument("source", type=Path)
    for case in (real, large):
        case.add_argument("photo_counts", type=int, nargs="*")
    main(**vars(parser.parse_args()))
