"""Finds what in a data set would degrade training or inflate its scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from permway.datasets.records import SPLITS, Dataset, LabelledPhoto, Problem, count_boxes
from permway.datasets.similarity import IndexPair, compute_descriptors, find_duplicates
from permway.detection.boxes import compute_iou
from permway.detection.zoom import ZOOM_FACTOR
from permway.files.tables import normalize_text

# Rules of thumb. They only raise warnings.
MIN_BOXES_PER_CLASS = 20
MAX_IMBALANCE_RATIO = 20
MIN_BOX_SIDE_PX = 4  # in the network's input: half of the finest stride
MAX_OVERHANG_FRACTION = 0.01  # of the photo's size: more than rounding explains
DUPLICATE_BOX_IOU = 0.95

NETWORK_INPUT_PX = 1280  # the largest size that training chooses by default
MAX_COMPARED_BOXES = 2_000  # per photo, since the IoU matrix takes quadratic memory


def find_problems(dataset: Dataset) -> list[Problem]:
    problems = [Problem("Unreadable", message) for message in dataset.errors]
    problems += [*dataset.problems, *_find_class_problems(dataset), *find_missing_classes(dataset)]
    problems += [problem for photo in dataset.photos for problem in _find_box_problems(photo)]
    descriptors = compute_descriptors([photo.path for photo in dataset.photos])
    problems += [Problem("Unreadable", str(descriptor.error)) for descriptor in descriptors if descriptor.error]
    return [*problems, *describe_duplicates(dataset, find_duplicates(descriptors))]


def describe_duplicates(dataset: Dataset, pairs: Iterable[IndexPair]) -> Iterator[Problem]:
    for pair in pairs:
        first, second = (dataset.photos[index] for index in pair)
        description = "Near-duplicate photos" + (" in different splits" if first.split != second.split else "")
        yield Problem(description, f"{first.path.name} = {second.path.name}")


def find_missing_classes(dataset: Dataset) -> Iterator[Problem]:
    """Yield a problem for each class that has boxes, but none in one of the splits."""
    labelled_classes = count_boxes(dataset.photos).keys()
    for split in SPLITS:
        if photos := dataset.get_split(split):
            for name in sorted(labelled_classes - count_boxes(photos).keys()):
                yield Problem(f"Classes with no boxes in {split}", name)


def _find_class_problems(dataset: Dataset) -> Iterator[Problem]:
    box_counts = count_boxes(dataset.items)
    spellings = defaultdict(list)
    for name in dataset.classes:
        spellings[normalize_text(name).removesuffix("s")].append(name)
        location = f"{name} ({box_counts[name]})"
        if not box_counts[name]:
            yield Problem("Classes with no boxes", name)
        elif box_counts[name] < MIN_BOXES_PER_CLASS:
            yield Problem(f"Classes with too few boxes to train on (under {MIN_BOXES_PER_CLASS})", location)
        elif box_counts[name] * MAX_IMBALANCE_RATIO < max(box_counts.values()):
            yield Problem(f"Classes over {MAX_IMBALANCE_RATIO} times rarer than the most frequent", location)
    for names in spellings.values():
        if len(names) > 1:
            yield Problem("Class names that differ only in case or spelling", " / ".join(names))


def _find_box_problems(photo: LabelledPhoto) -> Iterator[Problem]:
    xyxy, photo_size = photo.boxes.xyxy, np.array([photo.width, photo.height])
    short_sides_px = photo.boxes.sizes.min(axis=1)
    zoom_scale = min(1, ZOOM_FACTOR * NETWORK_INPUT_PX / photo_size.max())
    if (short_sides_px <= 0).any():
        yield Problem("Boxes with no area", photo.path.name)
    if ((short_sides_px > 0) & (short_sides_px * zoom_scale < MIN_BOX_SIDE_PX)).any():
        yield Problem(f"Boxes under {MIN_BOX_SIDE_PX} px even with --closer-look", photo.path.name)
    starts_outside = xyxy[:, :2] < -MAX_OVERHANG_FRACTION * photo_size
    ends_outside = xyxy[:, 2:] > (1 + MAX_OVERHANG_FRACTION) * photo_size
    if (starts_outside | ends_outside).any():
        yield Problem("Boxes that extend outside the photo", photo.path.name)
    iou = compute_iou(xyxy[:MAX_COMPARED_BOXES], xyxy[:MAX_COMPARED_BOXES])
    if np.triu(iou > DUPLICATE_BOX_IOU, 1).any():
        yield Problem("Duplicate boxes on one object", photo.path.name)
