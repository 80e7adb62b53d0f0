"""Decodes each photo once, and extracts its boxes, a crop of each box, and its features."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, count
from pathlib import Path

import cv2
import numpy as np

from permway.assets.crops import encode_crop
from permway.assets.orientation.features import MIN_DECODED_SIDE_PX, Features, extract_features, shrink_to_grey
from permway.assets.poses.flight import SourcePhoto
from permway.detection.boxes import Boxes
from permway.detection.photos import DetectorConfig, detect_in_photo
from permway.errors import InputError
from permway.files.access import raise_if_inaccessible
from permway.files.images import ImageArray, read_photo
from permway.survey.asset_records import Sighting
from permway.survey.chunk_cache import ChunkCache
from permway.survey.records import Notice, StoredImage
from permway.survey.runner import Run

STAGE, FEATURE_STAGE = "reading photos", "features"
CHUNK_PIXELS = 60_000_000  # About a second's work, so that a few large photos still keep every core busy.
MAX_CHUNK_PHOTOS = 8
TARGET_BOX_PX = 96  # A labelled photo is decoded large enough for a legible crop.
MAX_DECODED_SIDE_PX = 2400  # Bounds the decoding time.
MIN_EDGE_STRENGTH = 16  # Of the Laplacian, in grey levels; a sharp photo's strongest is over 100.


@dataclass(frozen=True)
class PhotoJob:
    photo_id: int
    photo: SourcePhoto
    labels: Boxes | None  # None with a model, or if the photo has no label file.
    is_screened: bool = False  # It counts as inspected, with no boxes, if it can be decoded and is not blank.


@dataclass(frozen=True)
class PhotoResult:
    photo_id: int
    is_readable: bool = False
    boxes: Boxes | None = None  # None if the photo was not inspected.
    crop_jpegs: list[bytes] = field(default_factory=list)  # One per box; none if the photo could not be decoded.
    crop_windows_px: list[list[float]] = field(default_factory=list)  # Left, top, right, bottom in the photo.
    notices: list[Notice] = field(default_factory=list)


@dataclass(frozen=True)
class ChunkResult:
    results: list[PhotoResult]


@dataclass(frozen=True)
class Inspection:
    sightings: list[Sighting] = field(default_factory=list)
    inspected_ids: set[int] = field(default_factory=set)
    readable_ids: set[int] = field(default_factory=set)
    notices: list[Notice] = field(default_factory=list)


class PhotoReader:
    """Runs a model on a survey's photos, or takes their labels. A photo's id is its index plus 1."""

    def __init__(
        self, run: Run, photos: Sequence[SourcePhoto], source: DetectorConfig | Mapping[Path, Boxes] | None
    ) -> None:
        """With no `source`, photos are only screened."""
        self._config = source if isinstance(source, DetectorConfig) else None
        labels = {} if isinstance(source, DetectorConfig) else source or {}
        jobs = [
            PhotoJob(photo_id, photo, labels.get(photo.path), source is None)
            for photo_id, photo in enumerate(photos, start=1)
        ]
        max_pixel_count = max(photo.width * photo.height for photo in photos)
        chunk_size = min(max(CHUNK_PIXELS // max_pixel_count, 1), MAX_CHUNK_PHOTOS)
        self._chunks = list(batched(jobs, chunk_size, strict=False))
        self._run, self._photos = run, photos
        self.feature_cache = run.get_cache(FEATURE_STAGE, Features)  # By photo id.

    def inspect_photos(self) -> Inspection:
        inspection, sighting_ids = Inspection(), count(1)
        process_chunk = partial(_process_chunk, self._config, self.feature_cache)
        for chunk in self._run.map(STAGE, process_chunk, self._chunks, ChunkResult):
            for result in chunk.results:
                inspection.notices.extend(result.notices)
                if result.is_readable:
                    inspection.readable_ids.add(result.photo_id)
                if (boxes := result.boxes) is not None:
                    inspection.inspected_ids.add(result.photo_id)
                    rows = zip(boxes.labels.tolist(), boxes.scores.tolist(), boxes.xyxy.tolist(), strict=True)
                    inspection.sightings.extend(
                        Sighting(next(sighting_ids), result.photo_id, label, round(score, 4), *_round_box(box))
                        for label, score, box in rows
                    )
        return self._remove_duplicates(inspection)

    def iter_crops(self, requested: Mapping[int, Sighting]) -> Iterator[tuple[Sighting, StoredImage]]:
        """Yield the crops of the `requested` sightings, which are keyed by id, from the saved chunks."""
        first_id, cache = 1, self._run.get_cache(STAGE, ChunkResult)
        for result in (result for index in range(len(self._chunks)) for result in cache[index].results):
            crops = zip(result.crop_jpegs, result.crop_windows_px, strict=True)
            for sighting_id, (jpeg, window_px) in enumerate(crops, start=first_id):
                if sighting := requested.get(sighting_id):
                    image = StoredImage(f"sighting-{sighting_id}.jpg", jpeg)
                    yield replace(sighting, image_name=image.name, image_box_px=tuple(window_px)), image
            first_id += len(result.boxes or ())

    def _remove_duplicates(self, inspection: Inspection) -> Inspection:
        """A second copy of a photo would confirm the first one's false positives, and count as a second view."""
        boxes, originals, duplicates = defaultdict(list), dict[object, SourcePhoto](), {}
        for sighting in inspection.sightings:
            boxes[sighting.photo_id].append(replace(sighting, id=0, photo_id=0))
        for photo_id in sorted(inspection.inspected_ids):
            photo = self._photos[photo_id - 1]
            original = originals.setdefault((photo.pose, photo.capture_time, *boxes[photo_id]), photo)
            if original is not photo and photo.pose.position:
                message = f"Skipped: it has the pose and the boxes of {original.name}."
                duplicates[photo_id] = Notice("duplicate_photo", photo.name, message)
        return replace(
            inspection,
            sightings=[sighting for sighting in inspection.sightings if sighting.photo_id not in duplicates],
            inspected_ids=inspection.inspected_ids - duplicates.keys(),
            notices=[*inspection.notices, *duplicates.values()],
        )


def _process_chunk(
    config: DetectorConfig | None, feature_cache: ChunkCache[Features], jobs: Sequence[PhotoJob]
) -> ChunkResult:
    results = []
    for job in jobs:
        result, image = _detect_boxes(job, config) if config else _read_labelled_photo(job)
        photo = job.photo
        if image is not None:
            grey = shrink_to_grey(image, photo.width, photo.height)
            if job.is_screened:
                result = replace(result, boxes=Boxes.from_arrays())
            if (config or job.is_screened) and not result.boxes and _is_blank(grey):
                notice = Notice("photo_blank", photo.name, "Not inspected: it is blank, very dark or out of focus.")
                result = replace(result, boxes=None, notices=[notice])
            elif photo.pose.position and photo.intrinsics:
                feature_cache.save(job.photo_id, extract_features(grey, photo.width, photo.height))
            for box in result.boxes.xyxy.tolist() if result.boxes else ():
                jpeg, window_px = encode_crop(image, photo.width, box)
                result.crop_jpegs.append(jpeg)
                result.crop_windows_px.append(list(_round_box(window_px)))
        results.append(result)
    return ChunkResult(results)


def _round_box(box_px: Sequence[float]) -> tuple[float, float, float, float]:
    left, top, right, bottom = (round(value, 2) for value in box_px)
    return left, top, right, bottom


def _is_blank(grey: ImageArray) -> bool:
    """A photo with no sharp edge is no evidence that an asset is absent."""
    return cv2.norm(cv2.Laplacian(grey, cv2.CV_16S), cv2.NORM_INF) < MIN_EDGE_STRENGTH


def _detect_boxes(job: PhotoJob, config: DetectorConfig) -> tuple[PhotoResult, ImageArray | None]:
    try:
        detections = detect_in_photo(job.photo.path, config)
    except InputError as error:
        raise_if_inaccessible(job.photo.path, error)
        notice = Notice("photo_unreadable", job.photo.name, f"Not inspected: {error.message}")
        return PhotoResult(job.photo_id, notices=[notice]), None
    notices = [Notice("detection_limit", job.photo.name, message) for message in detections.notices]
    return PhotoResult(job.photo_id, True, detections.boxes, notices=notices), detections.image


def _read_labelled_photo(job: PhotoJob) -> tuple[PhotoResult, ImageArray | None]:
    """A photo with no labels is not inspected, but still provides tie points."""
    photo, boxes, notices = job.photo, job.labels, []
    side_px = float(MIN_DECODED_SIDE_PX)
    if boxes is not None:
        boxes = boxes.clip(photo.width, photo.height)
        has_area = boxes.sizes.min(axis=1) > 0
        if not has_area.all():
            notices.append(Notice("label_outside_photo", photo.name, "Labels with no area in the photo were skipped."))
        if boxes := boxes[has_area]:
            target_px = TARGET_BOX_PX * max(photo.width, photo.height) / np.median(boxes.sizes.max(axis=1))
            side_px = float(np.clip(target_px, side_px, MAX_DECODED_SIDE_PX))
    try:
        image = read_photo(photo.path, side_px)
    except InputError as error:
        raise_if_inaccessible(job.photo.path, error)
        image, prefix = None, "Its labels were used, without images: " if boxes is not None else ""
        notices.append(Notice("photo_undecodable", photo.name, prefix + error.message))
    is_readable = boxes is not None or image is not None
    return PhotoResult(job.photo_id, is_readable, boxes, notices=notices), image
