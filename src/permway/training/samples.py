"""Cuts labelled photos into samples at the scales that a survey uses: the overview and zoomed crops."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from permway.datasets import LabelledPhoto
from permway.detection.boxes import Boxes, compute_areas
from permway.detection.zoom import Window, ZoomGeometry, compute_zoom_window
from permway.files.images import read_photo, resize_image
from permway.training.augmentation import StoredSample, TrainingSample, clip_targets
from permway.training.settings import MIN_INPUT_PX

INPUT_SIZES_PX = (640, 960, 1280)  # from YOLO's default to the drone paper's
SIZE_MULTIPLE_PX = 32  # the coarsest stride
TARGET_OBJECT_PX = 16  # two cells at the finest stride
MAX_ZOOMED_SAMPLES = 8  # per photo, to bound the disk cache

# A mosaic holds nearly every object whole, and is no larger than most samples. The values are heuristics.
MIN_MOSAIC_PX = 512
MOSAIC_OBJECT_PERCENTILE = 98
MOSAIC_OBJECT_MARGIN = 1.1
MOSAIC_SAMPLE_PERCENTILE = 90


def choose_input_size(photos: Sequence[LabelledPhoto]) -> int:
    """Return the smallest size at which each class's median object has TARGET_OBJECT_PX, up to the photos' own."""
    long_sides_px = [max(photo.width, photo.height) for photo in photos]
    boxes = Boxes.concatenate(
        photo.boxes.scale(1 / side, 1 / side) for photo, side in zip(photos, long_sides_px, strict=True)
    )
    object_fractions = np.sqrt(compute_areas(boxes.xyxy))  # of the photo's long side
    min_fraction = min(np.median(object_fractions[boxes.labels == name]) for name in set(boxes.labels))
    size_px = next((size for size in INPUT_SIZES_PX if min_fraction * size >= TARGET_OBJECT_PX), INPUT_SIZES_PX[-1])
    native_size_px = SIZE_MULTIPLE_PX * math.ceil(np.median(long_sides_px) / SIZE_MULTIPLE_PX)
    return min(size_px, max(MIN_INPUT_PX, native_size_px))


def extract_samples(photo: LabelledPhoto, classes: Sequence[str], input_size_px: int) -> list[TrainingSample]:
    """Return the overview, then the zoomed crops. The photo is decoded once."""
    geometry = ZoomGeometry((photo.width, photo.height), (input_size_px, input_size_px))
    windows = [geometry.overview_window]
    if geometry.can_zoom:
        windows += _select_zoom_windows(photo.boxes, geometry)
    image = read_photo(photo.path, max(geometry.photo_size) * max(window.scale for window in windows))
    scale = image.shape[1] / photo.width
    class_ids = [classes.index(label) for label in photo.boxes.labels]
    samples = []
    for window in windows:
        left, top = int(window.left * scale), int(window.top * scale)
        crop = image[top : math.ceil(window.bottom * scale), left : math.ceil(window.right * scale)]
        width, height = window.input_size
        crop_boxes = photo.boxes.scale(scale, scale).shift(-left, -top)
        input_boxes = crop_boxes.scale(width / crop.shape[1], height / crop.shape[0])
        targets = np.column_stack([input_boxes.xyxy, class_ids]).astype(np.float32)
        rgb = cv2.cvtColor(resize_image(crop, width, height), cv2.COLOR_BGR2RGB)
        samples.append(TrainingSample(rgb, clip_targets(targets, width, height)))
    return samples


def store_samples(samples: Iterable[TrainingSample], path: Path) -> list[StoredSample]:
    """Write the samples' images to one file."""
    stored = []
    with path.open("wb") as file:
        for sample in samples:
            height, width = sample.image.shape[:2]
            stored.append(StoredSample(path, file.tell(), (width, height), sample.targets))
            file.write(sample.image.tobytes())
    return stored


def choose_mosaic_size(samples: Sequence[StoredSample]) -> tuple[int, int]:
    """Return (width, height) in pixels."""
    targets = np.concatenate([sample.targets for sample in samples])
    long_sides_px = (targets[:, 2:4] - targets[:, :2]).max(axis=1)
    large_object_px = float(np.percentile(long_sides_px, MOSAIC_OBJECT_PERCENTILE))
    max_side_px = max(MIN_MOSAIC_PX, MOSAIC_OBJECT_MARGIN * large_object_px)
    sample_size_px = np.percentile([sample.size_px for sample in samples], MOSAIC_SAMPLE_PERCENTILE, axis=0)
    column_count, row_count = sample_size_px.clip(MIN_INPUT_PX, max_side_px) / SIZE_MULTIPLE_PX
    return SIZE_MULTIPLE_PX * round(column_count), SIZE_MULTIPLE_PX * round(row_count)


def _select_zoom_windows(boxes: Boxes, geometry: ZoomGeometry) -> list[Window]:
    """Start with the largest objects, whose windows also contain their parts."""
    windows: list[Window] = []
    for xyxy in boxes.xyxy[np.argsort(-compute_areas(boxes.xyxy), kind="stable")]:
        is_covered = any(window.contains_box(xyxy) for window in windows)
        if not is_covered and (window := compute_zoom_window(xyxy, geometry)):
            windows.append(window)
    return windows[:MAX_ZOOMED_SAMPLES]
