"""CVAT for images: one XML file for a task."""

from pathlib import Path
from xml.etree.ElementTree import Element

from permway.datasets.formats.shapes import (
    Point,
    Shape,
    build_rectangle,
    compute_bounding_boxes,
    parse_class_name,
    parse_image_size,
    parse_number,
    rotate_about_center,
    rotate_points,
)
from permway.datasets.records import (
    UNSUPPORTED_SHAPES,
    Annotation,
    ParsedLabels,
    Problem,
)
from permway.datasets.split_names import parse_split_name

_SHAPE_TYPES = ("box", "polygon", "polyline", "points", "ellipse", "mask")
_ELLIPSE_STEP_DEG = 5  # between sampled points, which shrinks a box by 0.1 % at most


def can_parse(root: Element) -> bool:
    return root.tag == "annotations"


def parse_labels(root: Element, label_path: Path) -> ParsedLabels:
    if root.find("track") is not None:
        raise ValueError('the format is "CVAT for video", but "CVAT for images" is required')
    labels = ParsedLabels([parse_class_name(name.text) for name in root.findall("meta/*/labels/label/name")])
    for image in root.findall("image"):
        name = image.attrib["name"]
        shapes = [Shape(item.attrib["label"], _parse_outline(item)) for item in image if item.tag in _SHAPE_TYPES]
        size = parse_image_size(image.get("width"), image.get("height"))
        labels.annotations.append(
            Annotation(
                label_path, name, compute_bounding_boxes(shapes), size, split=parse_split_name(image.get("subset", ""))
            )
        )
        labels.problems += [
            Problem(UNSUPPORTED_SHAPES, f"{item.tag} in {name}")
            for item in image
            if item.tag not in (*_SHAPE_TYPES, "tag")
        ]
    return labels


def _parse_outline(item: Element) -> list[Point]:
    def parse_attributes(*names: str) -> list[float]:
        return [parse_number(item.attrib[name]) for name in names]

    rotation_deg = parse_number(item.get("rotation", 0))
    if item.tag == "box":
        left, top, right, bottom = parse_attributes("xtl", "ytl", "xbr", "ybr")
        return rotate_about_center(build_rectangle(left, top, right - left, bottom - top), rotation_deg)
    if item.tag == "ellipse":
        x, y, radius_x, radius_y = parse_attributes("cx", "cy", "rx", "ry")
        unit_circle = [rotate_points([(1, 0)], (0, 0), angle)[0] for angle in range(0, 360, _ELLIPSE_STEP_DEG)]
        return rotate_points([(x + radius_x * u, y + radius_y * v) for u, v in unit_circle], (x, y), rotation_deg)
    if item.tag == "mask":
        return build_rectangle(*parse_attributes("left", "top", "width", "height"))
    pairs = (pair.split(",") for pair in item.attrib["points"].split(";"))
    return [(float(x), float(y)) for x, y in pairs]
