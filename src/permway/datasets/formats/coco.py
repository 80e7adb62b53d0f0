"""COCO: one JSON file for many photos."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from permway.datasets.formats.shapes import (
    Point,
    Shape,
    build_rectangle,
    compute_bounding_boxes,
    parse_class_name,
    parse_image_size,
    parse_number,
    reject_unknown_angles,
    rotate_about_center,
)
from permway.datasets.records import (
    Annotation,
    LabelledPhoto,
    ParsedLabels,
    Problem,
)
from permway.datasets.split_names import find_split_name


def can_parse(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document and "categories" in document


def parse_labels(document: Any, label_path: Path) -> ParsedLabels:
    class_names = {str(category["id"]): parse_class_name(category["name"]) for category in document["categories"]}
    shapes: dict[str, list[Shape]] = {str(image["id"]): [] for image in document["images"]}
    if len(shapes) < len(document["images"]):
        raise ValueError("two images have the same id")
    labels = ParsedLabels(_list_classes(document, class_names))
    crowded_ids = set()
    for item in document["annotations"]:
        image_id, category_id = str(item["image_id"]), str(item["category_id"])
        if image_id not in shapes or category_id not in class_names:
            raise ValueError(f"an annotation's image_id {image_id} or category_id {category_id} is not listed")
        # CVAT, which alone writes `attributes`, marks every mask as a crowd.
        if item.get("iscrowd") in (1, "1") and "attributes" not in item:
            crowded_ids.add(image_id)
            labels.problems.append(Problem("Crowd regions are skipped", f"image {image_id} of {label_path.name}"))
        else:
            shapes[image_id].append(
                Shape(class_names[category_id], _parse_outline(item), parse_number(item.get("score", 1)))
            )
    labels.annotations = [
        Annotation(
            label_path,
            str(image["file_name"]),
            compute_bounding_boxes(shapes[str(image["id"])]),
            parse_image_size(image.get("width"), image.get("height")),
            split=find_split_name(label_path.stem),
        )
        for image in document["images"]
        if shapes[str(image["id"])] or str(image["id"]) not in crowded_ids  # A photo of a crowd is no negative.
    ]
    return labels


def _list_classes(document: Any, class_names: dict[str, str]) -> list[str]:
    """Roboflow lists the parent of the classes as a category too, which would shift YOLO's class ids."""
    used_ids = {str(item["category_id"]) for item in document["annotations"]}
    parent_names = {category.get("supercategory") for category in document["categories"]}
    root_ids = {
        str(category["id"])
        for category in document["categories"]
        if category["name"] in parent_names and category.get("supercategory") != category["name"]
    }
    return [name for category_id, name in class_names.items() if category_id in used_ids or category_id not in root_ids]


def serialize_labels(photos: Sequence[LabelledPhoto], classes: Sequence[str]) -> str:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, photo in enumerate(photos, 1):
        images.append({"id": image_id, "file_name": photo.path.name, "width": photo.width, "height": photo.height})
        for label, (left, top, right, bottom) in zip(photo.boxes.labels, photo.boxes.xyxy.tolist(), strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": classes.index(label) + 1,
                    "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
                    "area": round((right - left) * (bottom - top), 2),
                    "iscrowd": 0,
                }
            )
    categories = [{"id": index, "name": name} for index, name in enumerate(classes, 1)]
    return json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories})


def _parse_outline(item: Any) -> list[Point]:
    reject_unknown_angles(item.items())
    if item.get("bbox") or not item.get("segmentation"):
        if len(item["bbox"]) != 4:
            raise ValueError(f"a bbox has {len(item['bbox'])} numbers, not left, top, width and height")
        attributes = item.get("attributes")
        rotation_deg = attributes.get("rotation") if isinstance(attributes, dict) else 0
        return rotate_about_center(build_rectangle(*item["bbox"]), rotation_deg)
    if isinstance(item["segmentation"], dict):
        raise ValueError("a mask has no bbox")
    return [point for polygon in item["segmentation"] for point in zip(polygon[::2], polygon[1::2], strict=True)]
