"""An evaluation as one HTML page: score tables, precision-recall curves, confusion matrices and the worst errors."""

import base64
from collections import Counter
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
from jinja2 import Environment, StrictUndefined

from permway.files.images import read_photo, resize_image
from permway.training.results import EvaluationResult, ModelEvaluation
from permway.training.scoring import Outcome, build_confusion_matrix, list_outcomes

MAX_THUMBNAILS = 12  # of false positives, and as many of false negatives
THUMBNAIL_PX = 220
THUMBNAIL_JPEG_QUALITY = 85
CROP_MARGIN_FACTOR = 1.6  # the crop's side, relative to the box's long side
MIN_CROP_PX = 96
FALSE_NEGATIVE_BGR, FALSE_POSITIVE_BGR = (255, 190, 0), (0, 110, 255)


@dataclass(frozen=True)
class _ModelSection:
    evaluation: ModelEvaluation
    confusion_matrices: dict[str, Counter[tuple[str | None, str | None]]]  # by split
    gallery_split: str
    error_count: int  # in `gallery_split`
    gallery: list[tuple[Outcome, str]]  # with a base64 JPEG


def write_evaluation_page(title: str, result: EvaluationResult, path: Path) -> None:
    source = (files("permway.training") / "evaluation.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    page = template.render(title=title, tables=result.build_tables(), sections=map(_build_section, result.evaluations))
    path.write_text(page, encoding="utf-8")


def _build_section(evaluation: ModelEvaluation) -> _ModelSection:
    outcomes = {
        split: list_outcomes(evaluation.predictions[split], evaluation.confidence) for split in evaluation.scores
    }
    # Prefer the validation split: a user who acts on errors in the test split biases its scores.
    gallery_split = "val" if "val" in outcomes else list(outcomes)[-1]
    errors = [outcome for outcome in outcomes[gallery_split] if outcome.true_class != outcome.predicted_class]
    errors.sort(key=lambda outcome: -outcome.severity)
    false_positives = [outcome for outcome in errors if outcome.predicted_class]
    false_negatives = [outcome for outcome in errors if not outcome.predicted_class]
    worst_errors = false_positives[:MAX_THUMBNAILS] + false_negatives[:MAX_THUMBNAILS]
    return _ModelSection(
        evaluation,
        confusion_matrices={split: build_confusion_matrix(outcomes[split]) for split in outcomes},
        gallery_split=gallery_split,
        error_count=len(errors),
        gallery=[(outcome, _render_thumbnail(outcome)) for outcome in worst_errors],
    )


def _render_thumbnail(outcome: Outcome) -> str:
    """Return a base64 JPEG of the outcome's box and its surroundings."""
    photo, corners = outcome.photo, outcome.xyxy.reshape(2, 2)
    crop_side_px = max(CROP_MARGIN_FACTOR * float((corners[1] - corners[0]).max()), MIN_CROP_PX)
    image = read_photo(photo.path, max(photo.width, photo.height) * THUMBNAIL_PX / crop_side_px)
    decoded_scale = image.shape[1] / photo.width
    corners, crop_side_px = corners * decoded_scale, crop_side_px * decoded_scale
    left, top = (corners.mean(axis=0) - crop_side_px / 2).clip(0).astype(int)
    crop = image[top : top + round(crop_side_px), left : left + round(crop_side_px)]
    scale = THUMBNAIL_PX / max(crop.shape[:2])
    height, width = (max(1, round(side * scale)) for side in crop.shape[:2])
    thumbnail = np.array(resize_image(crop, width, height))
    top_left, bottom_right = ((corners - (left, top)) * scale).astype(int).tolist()
    color = FALSE_POSITIVE_BGR if outcome.predicted_class else FALSE_NEGATIVE_BGR
    cv2.rectangle(thumbnail, top_left, bottom_right, color, thickness=2)
    _, jpeg = cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, THUMBNAIL_JPEG_QUALITY])
    return base64.b64encode(jpeg).decode()
