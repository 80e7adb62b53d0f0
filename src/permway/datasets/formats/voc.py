"""Pascal VOC: one XML file per photo.

The 2007 kit counted pixels from 1, but today's tools write the same numbers here as in any other format,
so nothing is shifted.
"""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from permway.datasets.formats.shapes import (
    Point,
    Shape,
    build_rectangle,
    compute_bounding_boxes,
    parse_image_size,
    parse_number,
    reject_unknown_angles,
    rotate_about_center,
)
from permway.datasets.records import (
    Annotation,
    LabelledPhoto,
    ParsedLabels,
)

_COORDINATE_TAGS = ("xmin", "ymin", "xmax", "ymax")


def can_parse(root: Element) -> bool:
    return root.tag == "annotation"


def parse_labels(root: Element, label_path: Path) -> ParsedLabels:
    # Direct children only: a person's <part>s are not objects.
    shapes = [Shape(_get_required_text(item, "name"), _parse_outline(item)) for item in root.findall("object")]
    annotation = Annotation(
        label_path,
        root.findtext("filename", "").strip() or label_path.stem,
        compute_bounding_boxes(shapes),
        parse_image_size(root.findtext("size/width", "").strip(), root.findtext("size/height", "").strip()),
        ignores_orientation="-PascalVOC-export" in root.findtext("path", ""),  # written by VoTT
    )
    return ParsedLabels(annotations=[annotation])


def serialize_labels(photo: LabelledPhoto) -> str:
    root = Element("annotation")
    _append_children(root, folder="JPEGImages", filename=photo.path.name)
    _append_children(SubElement(root, "size"), width=photo.width, height=photo.height, depth=3)
    for label, xyxy in zip(photo.boxes.labels.tolist(), photo.boxes.xyxy.tolist(), strict=True):
        item = SubElement(root, "object")
        _append_children(item, name=label, pose="Unspecified", truncated=0, difficult=0)
        # Integer coordinates, since most readers of this format fail on anything else.
        left, top, right, bottom = map(round, xyxy)
        left, top = min(left, photo.width - 1), min(top, photo.height - 1)
        _append_children(
            SubElement(item, "bndbox"), xmin=left, ymin=top, xmax=max(right, left + 1), ymax=max(bottom, top + 1)
        )
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _parse_outline(item: Element) -> list[Point]:
    def parse_numbers(parent: str, *tags: str) -> list[float]:
        return [parse_number(_get_required_text(item, f"{parent}/{tag}")) for tag in tags]

    if item.find("robndbox") is not None:  # roLabelImg
        x, y, width, height, angle_rad = parse_numbers("robndbox", "cx", "cy", "w", "h", "angle")
        return rotate_about_center(
            build_rectangle(x - width / 2, y - height / 2, width, height), math.degrees(angle_rad)
        )
    if item.find("bndbox") is None and (
        corners := [tag.tag[1:] for tag in item.findall("polygon/*") if tag.tag[0] == "x"]
    ):
        return [(x, y) for x, y in (parse_numbers("polygon", f"x{number}", f"y{number}") for number in corners)]
    reject_unknown_angles((child.tag, child.text) for child in (*item, *item.findall("bndbox/*")))
    left, top, right, bottom = parse_numbers("bndbox", *_COORDINATE_TAGS)
    rotation_deg = item.findtext("attributes/attribute[name='rotation']/value")  # CVAT
    return rotate_about_center(build_rectangle(left, top, right - left, bottom - top), rotation_deg)


def _get_required_text(element: Element, path: str) -> str:
    text = element.findtext(path, "").strip()
    if not text:
        raise KeyError(path)
    return text


def _append_children(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)
