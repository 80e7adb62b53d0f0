"""An ONNX detector's metadata. Values are Python literals, as in Ultralytics' exports."""

import ast
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from permway.errors import InputError

MAX_INPUT_PX = 4096
MAX_BATCH_SIZE = 64
_MAX_LITERAL_LENGTH = 200_000
DEFAULT_CONFIDENCE = 0.25  # Ultralytics' value
_ULTRALYTICS_DEFAULTS = {"imgsz": 640, "stride": 32, "batch": 1, "confidence": DEFAULT_CONFIDENCE, "max_iou": 0.7}


@dataclass(frozen=True)
class ModelCard:
    classes: tuple[str, ...]
    width: int  # of the input in pixels, like `height`
    height: int
    stride: int | None  # the input's sides are multiples of it; None if the input size is fixed
    confidence: float  # the default score threshold
    max_iou: float  # for non-maximum suppression
    box_voting: bool  # a box is the mean of those that it suppresses
    task: str
    is_end_to_end: bool  # the network outputs final boxes, one per row, which need no suppression
    max_batch_size: int | None  # an export with NMS fills only this many images, even if its input is dynamic
    closer_look: bool  # it was trained on zoomed crops as well as whole photos
    defect_classes: tuple[str, ...] = ()  # those of `classes` that are faults, not assets


def parse_card(path: Path, metadata: dict[str, str], input_shapes: list[list[int | None]]) -> ModelCard:
    """Validate the model at `path`. In `input_shapes`, None is a dynamic dimension."""

    def create_error(message: str) -> InputError:
        return InputError(message, path=path, parameter="model")

    def parse_value(key: str) -> Any:
        return ast.literal_eval(metadata[key][:_MAX_LITERAL_LENGTH]) if key in metadata else _ULTRALYTICS_DEFAULTS[key]

    if len(input_shapes) != 1 or len(input_shapes[0]) != 4 or input_shapes[0][1] not in (3, None):
        raise create_error("this model's input is not one RGB image. Give an object detector.")
    task = metadata.get("task", "detect")
    if task not in ("detect", "segment", "pose", "obb") or "detr" in metadata.get("head", "").lower():
        model_type = task if task != "detect" else "DETR"
        raise create_error(f"a {model_type} model, which is not supported. Give a permway or YOLO detector.")
    if "names" not in metadata:
        raise create_error("the model does not name its classes. Export it with permway or Ultralytics.")

    batch_size, _, fixed_height, fixed_width = input_shapes[0]
    try:
        names, size = parse_value("names"), parse_value("imgsz")
        if isinstance(names, dict):
            names = [names[key] for key in sorted(names, key=int)]
        if not isinstance(names, list | tuple) or not names:
            raise ValueError(names)
        height, width = (size, size) if isinstance(size, int) else size
        has_nms = "'nms': True" in metadata.get("args", "")
        card = ModelCard(
            classes=tuple(unicodedata.normalize("NFC", str(name)) for name in names),
            width=fixed_width or int(width),
            height=fixed_height or int(height),
            stride=None if fixed_width or fixed_height else int(parse_value("stride")),
            confidence=float(parse_value("confidence")),
            max_iou=float(parse_value("max_iou")),
            box_voting=metadata.get("box_voting") == "True",
            task=task,
            is_end_to_end=metadata.get("end2end") == "True" or has_nms,
            max_batch_size=max(1, int(parse_value("batch"))) if has_nms else None,
            closer_look=metadata.get("closer_look") == "True",
            defect_classes=tuple(map(str, parse_value("defect_classes"))) if "defect_classes" in metadata else (),
        )
    except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError) as error:
        raise create_error("the model's metadata are invalid. Export it again.") from error
    sizes_px = (card.width, card.height, 1 if card.stride is None else card.stride)
    if not all(0 < size <= MAX_INPUT_PX for size in sizes_px) or (batch_size or 1) > MAX_BATCH_SIZE:
        raise create_error(
            f"its input exceeds the limit of {MAX_INPUT_PX} px or {MAX_BATCH_SIZE} images. Export it smaller."
        )
    return card


def normalize_class_name(name: str) -> str:
    """Return the form in which class names that differ only in case or separators are equal."""
    return re.sub(r"[ _-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def resolve_defect_classes(requested: Iterable[str], classes: Sequence[str]) -> tuple[str, ...]:
    """Return those of `classes` that `requested` names, whatever the case and separators."""
    known = set(map(normalize_class_name, classes))
    requested_by_key = {normalize_class_name(name): name for name in requested}
    if unknown := [name for key, name in requested_by_key.items() if key not in known]:
        message = f"--defect-class {unknown[0]!r} is none of the classes. Choose from: {', '.join(classes)}."
        raise InputError(message, parameter="defect_class")
    return tuple(name for name in classes if normalize_class_name(name) in requested_by_key)
