"""LabelMe: one JSON file per photo."""

import math
from pathlib import Path
from typing import Any

from permway.datasets.formats.shapes import (
    Point,
    Shape,
    compute_bounding_boxes,
    parse_image_size,
    parse_number,
)
from permway.datasets.records import (
    Annotation,
    ParsedLabels,
)


def can_parse(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def parse_labels(document: Any, label_path: Path) -> ParsedLabels:
    # Shapes with the same label and group are the parts of one object.
    points_by_object: dict[tuple[str, Any], list[Point]] = {}
    for index, shape in enumerate(document["shapes"]):
        if shape["label"] not in ("__ignore__", "_background_"):
            group = ("ungrouped", index) if shape.get("group_id") is None else shape["group_id"]
            points_by_object.setdefault((shape["label"], group), []).extend(_parse_outline(shape))
    boxes = compute_bounding_boxes([Shape(label, points) for (label, _), points in points_by_object.items()])
    size = parse_image_size(document.get("imageWidth"), document.get("imageHeight"))
    return ParsedLabels(
        annotations=[Annotation(label_path, str(document.get("imagePath") or label_path.stem), boxes, size)]
    )


def _parse_outline(shape: Any) -> list[Point]:
    points = [(parse_number(x), parse_number(y)) for x, y in shape["points"]]
    if shape.get("shape_type") != "circle":
        return points
    (x, y), edge_point = points
    radius = math.dist((x, y), edge_point)
    return [(x - radius, y - radius), (x + radius, y + radius)]
