"""Parses the values that all formats share, and converts outlines to axis-aligned boxes."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from permway.detection.boxes import Boxes

type Point = tuple[float, float]

_MAX_COORDINATE = 1e7  # far beyond any photo's size in pixels
_ANGLE_NAMES = ("rotation", "angle", "theta")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Shape(NamedTuple):
    label: Any  # not yet validated
    points: Sequence[Sequence[float]]  # (x, y) in pixels, or in fractions of the image size
    score: float = 1.0


def parse_number(value: Any) -> float:
    """Some tools write numbers as text, with their locale's decimal comma."""
    return float(value.replace(",", ".") if isinstance(value, str) else value)


def parse_class_name(value: Any) -> str:
    text = str(value) if isinstance(value, str | int | float) else ""
    name = " ".join(_UNPRINTABLE.sub(" ", text).split())
    if not name:
        raise ValueError("a class has no name")
    return unicodedata.normalize("NFC", name)


def parse_image_size(width: Any, height: Any) -> Point | None:
    """Return None if the tool did not know the size, and wrote nothing or zero."""
    size = parse_number(width or 0), parse_number(height or 0)
    return size if all(1 <= side < _MAX_COORDINATE for side in size) else None


def build_rectangle(left: Any, top: Any, width: Any, height: Any) -> list[Point]:
    left, top = parse_number(left), parse_number(top)
    right, bottom = left + parse_number(width), top + parse_number(height)
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def rotate_points(points: Iterable[Point], pivot: Point, clockwise_deg: float) -> list[Point]:
    cos, sin = math.cos(math.radians(clockwise_deg)), math.sin(math.radians(clockwise_deg))
    offsets = [(x - pivot[0], y - pivot[1]) for x, y in points]
    return [(pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos) for x, y in offsets]


def rotate_about_center(points: Sequence[Point], clockwise_deg: Any) -> list[Point]:
    xs, ys = zip(*points, strict=True)
    return rotate_points(points, ((min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2), parse_number(clockwise_deg or 0))


def reject_unknown_angles(fields: Iterable[tuple[str, Any]]) -> None:
    """Tools differ in an angle's unit, sense and pivot, so only those that a format's reader knows are applied."""
    for name, value in fields:
        if name.lower() in _ANGLE_NAMES and str(value or "").strip("0., \n"):
            raise ValueError(f"a box has {name} {value}, whose convention is unknown; polygons would be read")


def compute_bounding_boxes(shapes: Sequence[Shape]) -> Boxes:
    xyxy = []
    for shape in shapes:
        xs, ys = zip(*shape.points, strict=True)
        if not all(abs(value) < _MAX_COORDINATE for value in (*xs, *ys)):
            raise ValueError(f"a coordinate is NaN or exceeds {_MAX_COORDINATE:.0f}")
        if not 0 <= shape.score <= 1:
            raise ValueError(f"a confidence of {shape.score:g} is not between 0 and 1")
        xyxy.append((min(xs), min(ys), max(xs), max(ys)))
    labels = [parse_class_name(shape.label) for shape in shapes]
    return Boxes.from_arrays(xyxy, labels, [shape.score for shape in shapes])
