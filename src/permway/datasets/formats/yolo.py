"""YOLO text: one line per object (a box, an oriented box, a polygon or a pose).

A prediction's line may end in a confidence, and then a track id.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import batched, product
from pathlib import Path
from typing import Any

from permway.datasets.formats.shapes import (
    Shape,
    build_rectangle,
    compute_bounding_boxes,
    parse_class_name,
)
from permway.datasets.records import (
    Annotation,
    LabelledPhoto,
    ParsedLabels,
)
from permway.errors import InputError
from permway.files.numbers import is_number, parse_number

_MAX_NORMALIZED_COORDINATE = 2  # a box may extend past the image, but a larger value must be in pixels
# To tell keypoints from a polygon's vertices; chosen by inspection.
_KEYPOINT_TOLERANCE = 0.1  # of the box's size, by which a keypoint may lie outside it, and the box outside the image
_MIN_POSE_FRACTION, _MIN_OUTLIER_FRACTION = 0.9, 0.3  # of the rows
_INTEGER = re.compile(r"\d+(\.0*)?")
_ROW = re.compile(r"\s*\d+([.,]0*)?([ \t;,]+[-+.\d][-+.\deE]*){4}")


def can_parse(text: str) -> bool:
    return _ROW.match(text) is not None


def parse_labels(
    text: str, label_path: Path, names: dict[int, str] | None, keypoint_value_count: int | None = None
) -> ParsedLabels:
    """`keypoint_value_count` is the product of `kpt_shape`, if that is known."""
    rows = _split_rows(text)
    for fields in rows.values():
        del fields[5 : 5 + _count_keypoint_values(fields[5:], keypoint_value_count)]
    has_track_ids = _has_track_ids(list(rows.values()))
    shapes = []
    for line_number, fields in rows.items():
        try:
            shapes.append(_parse_fields(fields[:-1] if has_track_ids else fields, names))
        except ValueError as error:
            message = f"{error}. Correct the line, or export the labels again."
            raise InputError(message, path=label_path, line=line_number) from error
    return ParsedLabels(
        annotations=[Annotation(label_path, label_path.stem, compute_bounding_boxes(shapes), is_normalized=True)]
    )


def infer_keypoint_value_count(texts: Iterable[str]) -> int | None:
    """Return the product of the `kpt_shape` that label files lack, or None if they are not poses.

    Poses have rows of one length, and keypoints in their box. Read as a polygon, the box's size would be a vertex far
    from all the others.
    """
    rows: list[list[float]] = []
    for text in texts:
        for fields in _split_rows(text).values():
            if len(fields) < 7 or (rows and len(fields) != len(rows[0]) + 1) or not all(map(is_number, fields)):
                return None
            rows.append([parse_number(field) or 0.0 for field in fields[1:]])
    outlier_count = sum(any(rest) and (x > 2 * width or y > 2 * height) for x, y, width, height, *rest in rows)
    if not rows or outlier_count < _MIN_OUTLIER_FRACTION * len(rows):
        return None
    for trailing_count, dimension_count in product(range(3), (3, 2)):  # a confidence and a track id may trail
        value_count = len(rows[0]) - 4 - trailing_count
        if value_count and not value_count % dimension_count and (trailing_count < 2 or rows[0][-1] >= 1):
            pose_count = sum(_is_pose(row[: 4 + value_count], dimension_count) for row in rows)
            if pose_count >= _MIN_POSE_FRACTION * len(rows):
                return value_count
    return None


def parse_class_names(names: Sequence[Any] | dict[Any, Any]) -> dict[int, str]:
    """Return names by class id, from `names` of a data.yaml, which is a list or a mapping, or a class list's lines."""
    entries = names.items() if isinstance(names, dict) else enumerate(names)
    return dict(sorted((int(class_id), parse_class_name(name)) for class_id, name in entries))


def serialize_labels(photo: LabelledPhoto, classes: Sequence[str]) -> str:
    boxes = photo.boxes.scale(1 / photo.width, 1 / photo.height)
    rows = zip(boxes.labels.tolist(), boxes.centres.tolist(), boxes.sizes.tolist(), strict=True)
    return "".join(f"{classes.index(name)} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for name, (x, y), (w, h) in rows)


def _split_rows(text: str) -> dict[int, list[str]]:
    """Return the fields of each row, by line number."""
    lines = enumerate(text.splitlines(), start=1)
    return {number: fields for number, line in lines if not line.startswith("#") and (fields := _split_line(line))}


def _split_line(line: str) -> list[str]:
    fields = line.replace(";", " ").split()
    is_comma_separated = "." in line or len(fields) < 5
    return " ".join(fields).replace(",", " " if is_comma_separated else ".").split()


def _is_pose(values: list[float], dimension_count: int) -> bool:
    """`values` are a box and then keypoints. One at 0, 0 or with a visibility of 0 is not labelled."""
    points = [(x, y) for x, y, *flag in batched(values[4:], dimension_count, strict=True) if (x or y) and flag != [0]]
    for axis in range(2):
        centre, size = values[axis], values[axis + 2]
        is_in_image = size > 0 and min(centre, 1 - centre) >= (0.5 - _KEYPOINT_TOLERANCE) * size
        if not is_in_image or any(abs(point[axis] - centre) > (0.5 + _KEYPOINT_TOLERANCE) * size for point in points):
            return False
    return True


def _count_keypoint_values(fields: list[str], declared_count: int | None) -> int:
    """`fields` follow the box. In a single row, only a visibility of 2 tells keypoints from a polygon."""
    if declared_count and 0 <= len(fields) - declared_count <= 2:
        return declared_count
    flags = [field.split(".")[0] if _INTEGER.fullmatch(field) else "" for field in fields[2::3]]
    return len(fields) if len(fields) % 3 == 0 and "2" in flags and set(flags) <= {"0", "1", "2"} else 0


def _has_track_ids(rows: list[list[str]]) -> bool:
    """A polygon too may end in 1, at the photo's edge, but no tool draws only triangles there."""
    if not all(len(fields) > 6 and fields[-1].isdecimal() and fields[-1].strip("0") for fields in rows):
        return False
    return any(fields[-1] != "1" for fields in rows) or all(len(fields) <= 7 for fields in rows)


def _parse_fields(fields: list[str], names: dict[int, str] | None) -> Shape:
    if len(fields) < 5:
        raise ValueError("expected a class id and at least four coordinates")
    class_id, *values = map(float, fields)
    if not class_id.is_integer() or class_id < 0:
        raise ValueError(f"{fields[0]} is not a class id")
    if names is not None and class_id not in names:
        raise ValueError(f"class {class_id:.0f} is not among the {len(names)} of the class list")
    score = values.pop() if len(values) % 2 else 1.0
    if score > 1 and len(values) == 4:
        raise ValueError(f"a confidence of {score:g} is over 1; a track id is read only after a confidence")
    if max(values) > _MAX_NORMALIZED_COORDINATE:
        raise ValueError("coordinates must be fractions of the photo, not pixels")
    if len(values) == 4:
        x, y, width, height = values
        if min(width, height) < 0:
            raise ValueError("a box has a negative size")
        points = build_rectangle(x - width / 2, y - height / 2, width, height)
    else:
        points = list(zip(values[::2], values[1::2], strict=True))
    return Shape(names[int(class_id)] if names else int(class_id), points, score)
