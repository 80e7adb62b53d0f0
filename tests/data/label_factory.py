"""Writes one box, at (20, 10)-(60, 50) of a 200 × 100 image, in each annotation format."""

import json

import numpy as np
from PIL import ExifTags, Image

EXPECTED_XYXY = [20, 10, 60, 50]


def write_photo(path, size=(200, 100), orientation=1, seed=0, latitude=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if latitude:
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (latitude, 0.0, 0.0), 3: "E", 4: (21.0, 0.0, 0.0)}
    noise = np.random.default_rng(seed).integers(0, 255, (8, 12, 3), np.uint8)
    Image.fromarray(noise).resize(size).save(path, exif=exif)
    return path


def write_file(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding=encoding)
    return path


def build_vott_asset(name, state=2):
    asset = {"name": name, "path": f"file:C:/Users/ola/{name}", "size": {"width": 200, "height": 100}, "state": state}
    region = {"type": "RECTANGLE", "tags": ["słup"], "boundingBox": {"left": 20, "top": 10, "width": 40, "height": 40}}
    return {"asset": asset, "regions": [region] if state == 2 else []}


def build_label_files(name):
    """Return, by format, the names and contents of the files that label the photo called `name`."""
    rectangle = {"x": 10, "y": 10, "width": 20, "height": 40, "rectanglelabels": ["słup"]}
    result = {"type": "rectanglelabels", "original_width": 200, "original_height": 100, "value": rectangle}
    return {
        "yolo": {"a.txt": "1 0.2 0.3 0.2 0.4\n", "classes.txt": "signal\nsłup\n"},
        "yolo-obb": {"a.txt": "0 0.2 0.1 0.3 0.3 0.2 0.5 0.1 0.3", "data.yaml": "names: {0: słup}"},
        "yolo-polygon": {"a.txt": "0 0.1 0.1 0.3 0.1 0.2 0.5", "obj.names": "słup"},
        "voc": {
            "x.xml": f"<annotation><filename>{name}</filename><size><width>200</width><height>100</height></size>"
            "<object><name>słup</name><bndbox><xmin>20</xmin><ymin>10</ymin><xmax>60</xmax><ymax>50</ymax></bndbox>"
            "</object></annotation>"
        },
        "cvat": {
            "x.xml": f'<annotations><image name="{name}" width="200" height="100">'
            '<box label="słup" xtl="20" ytl="10" xbr="60" ybr="50" rotation="90"/></image></annotations>'
        },
        "coco": {
            "x.json": {
                "images": [{"id": 7, "file_name": name, "width": 200, "height": 100}],
                "categories": [{"id": 3, "name": "słup"}],
                "annotations": [{"image_id": 7, "category_id": 3, "bbox": [20, 10, 40, 40]}],
            }
        },
        "labelme": {
            "x.json": {
                "imagePath": name,
                "imageWidth": 200,
                "imageHeight": 100,
                "shapes": [{"label": "słup", "shape_type": "circle", "points": [[40, 30], [40, 50]]}],
            }
        },
        "label-studio": {"x.json": [{"data": {"image": name}, "annotations": [{"result": [result]}]}]},
        "vott": {"1f-asset.json": build_vott_asset(name)},
        "vott-export": {"x-export.json": {"tags": [{"name": "słup"}], "assets": {"1f": build_vott_asset(name)}}},
        "vott-csv": {"x.csv": f'"image","xmin","ymin","xmax","ymax","label"\n"{name}",20,10,60,50,"słup"\n'},
    }


FORMATS = list(build_label_files(""))
FORMATS_WITH_PHOTO_NAMES = [name for name in FORMATS if "yolo" not in name]


def write_labels(directory, label_format, name="a.jpg", encoding="utf-8"):
    return [
        write_file(directory / file, content, encoding)
        for file, content in build_label_files(name)[label_format].items()
    ]
