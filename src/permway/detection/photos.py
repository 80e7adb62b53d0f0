"""Detects objects in a photo file, which is decoded once, at no more than the resolution that the network uses."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock

from permway.detection import zoom
from permway.detection.boxes import Boxes
from permway.detection.model import Detector
from permway.errors import attach_parameter
from permway.files.images import ImageArray, PhotoHeader, open_photo, read_header, resize_image
from permway.limits import MAX_MODEL_BYTES, require_file

_MIN_REDUCED_DECODING_PIXELS = 2_000_000  # below this, it saves too little time to justify differing from Ultralytics
_PROPOSAL_SCORE_RATIO = 0.4  # heuristic: boxes above this fraction of the confidence threshold get a zoom window
_LOAD_LOCK = Lock()


@dataclass(frozen=True)
class DetectorConfig:
    """A model and its options. It can be pickled to another process, which loads the model once."""

    model_path: Path
    device: str = "cpu"
    confidence: float | None = None  # None: the model's threshold
    closer_look: bool | None = None  # None: if the model was trained on zoomed crops
    full_precision: bool = False
    min_score: float | None = None  # for evaluation: keep boxes down to this score, with the same zoom windows

    @property
    def detector(self) -> Detector:
        with attach_parameter("model"):
            require_file(self.model_path, MAX_MODEL_BYTES)
        modified_ns = self.model_path.stat().st_mtime_ns
        with _LOAD_LOCK:
            return _load_detector(self.model_path.absolute(), modified_ns, self.device, self.full_precision)


@dataclass(frozen=True)
class PhotoDetections:
    boxes: Boxes  # in the pixels of the upright photo at its full size, by descending score
    header: PhotoHeader
    image: ImageArray  # the upright BGR photo as it was decoded, for crops: often smaller than `header` says
    notices: tuple[str, ...]


def detect_in_photo(path: Path, config: DetectorConfig) -> PhotoDetections:
    """Raise InputError for a photo that cannot be read."""
    detector, header = config.detector, read_header(path)
    card = detector.card
    geometry = zoom.ZoomGeometry((header.width, header.height), (card.width, card.height), card.stride is None)
    should_zoom = geometry.can_zoom and (card.closer_look if config.closer_look is None else config.closer_look)
    confidence = card.confidence if config.confidence is None else config.confidence
    min_score = confidence if config.min_score is None else config.min_score
    min_proposal_score = confidence * _PROPOSAL_SCORE_RATIO if should_zoom else confidence
    min_overview_score = min(min_proposal_score, min_score)
    is_small = header.width * header.height < _MIN_REDUCED_DECODING_PIXELS
    max_scale = geometry.zoom_scale if should_zoom else geometry.overview_scale

    notices = []
    with open_photo(path, None if is_small else max(geometry.photo_size) * max_scale) as image:
        if is_small:
            overview = detector.detect(image, min_overview_score)
        else:
            overview = _detect_in_window(geometry.overview_window, image, geometry, detector, min_overview_score)
        boxes = overview[overview.scores > min_score]
        if (overview.scores > confidence).sum() >= detector.max_boxes:
            notices.append(f"The model reached its limit of {detector.max_boxes} boxes, so objects may be missing.")
        if should_zoom:
            plan = zoom.plan_windows(overview[overview.scores > min_proposal_score], geometry)
            zoomed = []
            for window in plan.windows:
                window_boxes = _detect_in_window(window, image, geometry, detector, min_score)
                zoomed.append(zoom.drop_truncated_boxes(window, window_boxes, geometry))
            boxes = zoom.merge_detections(boxes, Boxes.concatenate(zoomed))
            if skipped_count := int((plan.skipped.scores > confidence).sum()):
                notices.append(
                    f"Too crowded for a closer look at {skipped_count} objects: their small parts may be missing."
                )
    return PhotoDetections(boxes.sort_by_score(), header, image, tuple(notices))


def _detect_in_window(
    window: zoom.Window, image: ImageArray, geometry: zoom.ZoomGeometry, detector: Detector, min_score: float
) -> Boxes:
    """Return boxes in the photo's full-size pixels. `image` is the whole photo, at any resolution."""
    x_scale, y_scale = image.shape[1] / geometry.photo_size[0], image.shape[0] / geometry.photo_size[1]
    left, top = int(window.left * x_scale), int(window.top * y_scale)
    crop = image[top : math.ceil(window.bottom * y_scale), left : math.ceil(window.right * x_scale)]
    width, height = window.input_size
    boxes = detector.detect(resize_image(crop, width, height), min_score, scale=1)
    image_boxes = boxes.scale(crop.shape[1] / width, crop.shape[0] / height).shift(left, top)
    return image_boxes.scale(1 / x_scale, 1 / y_scale).clip(*geometry.photo_size)


@lru_cache(maxsize=2)
def _load_detector(path: Path, _modified_ns: int, device: str, full_precision: bool) -> Detector:
    return Detector(path, device, full_precision=full_precision)
