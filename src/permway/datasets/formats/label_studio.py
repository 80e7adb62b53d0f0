"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with coordinates in per cent of the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from permway.datasets.formats.shapes import (
    Point,
    Shape,
    build_rectangle,
    compute_bounding_boxes,
    parse_image_size,
    parse_number,
    rotate_points,
)
from permway.datasets.records import (
    UNLABELLED_PHOTOS,
    UNSUPPORTED_SHAPES,
    Annotation,
    ParsedLabels,
    Problem,
)

_SHAPE_TYPES = ("rectangle", "polygon", "ellipse", "keypoint")


@dataclass
class _Region:
    outline: list[Point] | None = None
    class_names: Sequence[Any] = ()
    image_size: Point | None = None


def can_parse(document: Any) -> bool:
    task = document[0] if isinstance(document, list) and document else document
    return isinstance(task, dict) and (_is_full_task(task) or {"annotation_id", "annotator"} <= task.keys())


def _is_full_task(task: Any) -> bool:
    return "data" in task and ("annotations" in task or "completions" in task)


def _expand_minimal_task(task: Any) -> Any:
    """JSON-MIN has each region's values in a list under its control's name, beside the task's data."""
    results = [
        {**region, "id": (key, index), "type": result_type, "value": region}
        for key, regions in task.items()
        if isinstance(regions, list)
        for index, region in enumerate(regions)
        if isinstance(region, dict) and "original_width" in region
        for result_type in [next((name for name in region if name.endswith("labels")), "rectangle")]
    ]
    data = {key: value for key, value in task.items() if isinstance(value, str)}
    return {"data": data, "annotations": [{"result": results}] if task.get("annotation_id") else []}


def parse_labels(document: Any, label_path: Path) -> ParsedLabels:
    labels = ParsedLabels()
    for entry in document if isinstance(document, list) else [document]:
        task = entry if _is_full_task(entry) else _expand_minimal_task(entry)
        name = str(task["data"].get("image") or next(iter(task["data"].values()), ""))
        annotations = task.get("annotations", task.get("completions"))
        completed = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
        if not completed:
            labels.problems.append(Problem(UNLABELLED_PHOTOS, name))
            continue
        if len(completed) > 1:
            labels.problems.append(Problem("Labelled more than once, and every version is counted", name))
        shapes, size = [], None
        for annotation in completed:
            for region in _merge_results(annotation["result"]):
                if region.outline is None or not region.class_names:
                    labels.problems.append(Problem(UNSUPPORTED_SHAPES, f"a region in {name}"))
                    continue
                shapes += [Shape(label, region.outline) for label in region.class_names]
                size = region.image_size
        labels.annotations.append(
            Annotation(label_path, name, compute_bounding_boxes(shapes), size, is_normalized=True)
        )
    return labels


def _merge_results(results: Any) -> list[_Region]:
    """A region's outline and its classes come in one result, or in two that share an id."""
    regions: dict[Any, _Region] = {}
    for index, result in enumerate(results):
        result_type = result["type"]
        shape_type = result_type.removesuffix("labels")
        if shape_type == result_type and shape_type not in _SHAPE_TYPES:
            continue  # a choice, a note or a relation
        region = regions.setdefault(result.get("id", index), _Region())
        value = result["value"]
        if shape_type and region.outline is not None:  # Ids are not always unique.
            region = regions.setdefault((index,), _Region())
        if shape_type in _SHAPE_TYPES:
            region.image_size = parse_image_size(result.get("original_width"), result.get("original_height"))
            region.outline = _parse_outline(shape_type, value, region.image_size or (1, 1))
        if value.get(result_type):
            region.class_names = value[result_type]
    return list(regions.values())


def _parse_outline(shape_type: str, value: Any, size: Point) -> list[Point]:
    """Return points in fractions of the image size. A rotation is rigid only in pixels, so it is applied in pixels."""
    if shape_type == "polygon":
        return [(parse_number(x) / 100, parse_number(y) / 100) for x, y in value["points"]]
    x_scale, y_scale = size[0] / 100, size[1] / 100
    x, y = parse_number(value["x"]) * x_scale, parse_number(value["y"]) * y_scale
    points = [(x, y)]
    if shape_type == "rectangle":
        points = build_rectangle(x, y, parse_number(value["width"]) * x_scale, parse_number(value["height"]) * y_scale)
    elif shape_type == "ellipse":
        radius_x, radius_y = parse_number(value["radiusX"]) * x_scale, parse_number(value["radiusY"]) * y_scale
        points = build_rectangle(x - radius_x, y - radius_y, 2 * radius_x, 2 * radius_y)
    points = rotate_points(points, (x, y), parse_number(value.get("rotation", 0)))
    return [(u / size[0], v / size[1]) for u, v in points]
