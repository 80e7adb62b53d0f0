"""VoTT 2 (one JSON file per photo, the project file, its JSON export and its CSV export), and VoTT 1's one file.

VoTT ignores EXIF orientation.
"""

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
)
from permway.datasets.records import (
    Annotation,
    ParsedLabels,
    Problem,
)
from permway.files.tables import read_table

_UNVISITED, _VISITED = 0, 1  # values of an asset's `state`
_COLUMNS = {
    "image": ("image", "filename", "file", "photo"),
    "label": ("label", "class", "tag"),
    **{side: (side,) for side in ("xmin", "ymin", "xmax", "ymax")},
}
_OPTIONAL_COLUMNS = {
    "confidence": ("confidence", "score"),
    "width": ("image width", "width"),
    "height": ("image height", "height"),
    "rotation": ("rotation", "angle", "theta"),
}
_SIGNATURE_KEYS = ({"asset", "regions"}, {"assets", "tags"}, {"frames", "inputTags"})


def can_parse(document: Any) -> bool:
    return isinstance(document, dict) and any(keys <= document.keys() for keys in _SIGNATURE_KEYS)


def parse_labels(document: Any, label_path: Path) -> ParsedLabels:
    if "frames" in document:
        return _parse_version_1(document, label_path)
    labels = ParsedLabels([parse_class_name(tag["name"]) for tag in document.get("tags", [])])
    for entry in document["assets"].values() if "assets" in document else [document]:
        asset, regions = entry.get("asset", entry), entry.get("regions")
        if not regions and asset.get("state") == _UNVISITED:
            continue
        if regions is None and asset.get("state") != _VISITED:
            continue  # The project file lists a tagged photo, and the photo's own file holds its regions.
        shapes = []
        for region in regions or []:
            shapes += [Shape(tag, _parse_outline(region)) for tag in region["tags"]]
            if not region["tags"]:
                labels.problems.append(Problem("Boxes with no class are skipped", str(asset["name"])))
        asset_size = asset.get("size") or {}
        size = parse_image_size(asset_size.get("width"), asset_size.get("height"))
        name, path = str(asset["name"]), str(asset.get("path", ""))
        reference = path if path.endswith(name) else name
        labels.annotations.append(
            Annotation(label_path, reference, compute_bounding_boxes(shapes), size, ignores_orientation=True)
        )
    return labels


def _parse_version_1(document: Any, label_path: Path) -> ParsedLabels:
    """A region's `width` and `height` are those of the whole photo, as the window showed it."""
    labels = ParsedLabels([parse_class_name(tag) for tag in document["inputTags"].split(",") if tag.strip()])
    for name, regions in document["frames"].items():
        shapes = []
        for region in regions:
            size = parse_image_size(region["width"], region["height"])
            if not size:
                raise ValueError(f"a region of {name} does not state the photo's size")
            corners = [(parse_number(region[f"x{n}"]) / size[0], parse_number(region[f"y{n}"]) / size[1]) for n in "12"]
            shapes += [Shape(tag, corners) for tag in region["tags"]]
        boxes = compute_bounding_boxes(shapes)
        labels.annotations.append(Annotation(label_path, name, boxes, is_normalized=True, ignores_orientation=True))
    return labels


def _parse_outline(region: Any) -> list[Point]:
    if region.get("boundingBox") and (region.get("type") == "RECTANGLE" or not region.get("points")):
        return build_rectangle(*(region["boundingBox"][key] for key in ("left", "top", "width", "height")))
    return [(parse_number(point["x"]), parse_number(point["y"])) for point in region["points"]]


def read_csv(label_path: Path) -> ParsedLabels:
    shapes_by_photo: dict[str, list[Shape]] = {}
    sizes_by_photo: dict[str, Point | None] = {}
    for row in read_table(label_path, _COLUMNS | _OPTIONAL_COLUMNS, required=_COLUMNS).rows:
        if not row.get_text("image"):
            raise row.create_error("the photo's name is empty. Fill it in.")
        photo_shapes = shapes_by_photo.setdefault(row.get_text("image"), [])
        left, top, right, bottom = coordinates = [row.get_number(side) for side in ("xmin", "ymin", "xmax", "ymax")]
        if not row.get_text("label") and not any(coordinates):
            continue  # a negative example
        if left is None or top is None or right is None or bottom is None or not row.get_text("label"):
            raise row.create_error("a box needs xmin, ymin, xmax, ymax and a label. Fill them in.")
        if row.get_number("rotation"):
            raise row.create_error("the box has an angle, whose convention is unknown. Export COCO or YOLO instead.")
        # The columns may hold the size of the box, and not that of the photo.
        size = parse_image_size(row.get_number("width"), row.get_number("height"))
        is_photo_size = size and size[0] >= right and size[1] >= bottom and size[0] > right - left + 1
        sizes_by_photo[row.get_text("image")] = size if is_photo_size else None
        score = row.get_number("confidence")
        photo_shapes.append(Shape(row.get_text("label"), [(left, top), (right, bottom)], 1 if score is None else score))
    return ParsedLabels(
        annotations=[
            Annotation(
                label_path, name, compute_bounding_boxes(shapes), sizes_by_photo.get(name), ignores_orientation=True
            )
            for name, shapes in shapes_by_photo.items()
        ]
    )
