"""Extra fields that change what a label means."""

import numpy as np
import pytest
from label_factory import write_file
from PIL import ExifTags, Image

from permway.datasets import read_dataset
from permway.datasets.formats.yolo import infer_keypoint_value_count
from permway.errors import InputError

EXPECTED_XYXY = [90, 20, 110, 80]  # in a photo of 200 × 100 px
LYING_BNDBOX = "<bndbox><xmin>70</xmin><ymin>40</ymin><xmax>130</xmax><ymax>60</ymax></bndbox>"
YOLO_BOX = "0 0.5 0.5 0.1 0.6"


def build_coco(categories=({"id": 1, "name": "mast"},), **annotation):
    images = [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}]
    annotations = [{"image_id": 1, "category_id": 1, "bbox": [90, 20, 20, 60], **annotation}]
    return {"coco.json": {"images": images, "categories": list(categories), "annotations": annotations}}


def build_voc(shape):
    return {"a.xml": f"<annotation><object><name>mast</name>{shape}</object></annotation>"}


def build_yolo(row, classes="mast"):
    return {"a.txt": row, "classes.txt": classes}


def read_files(directory, files):
    for name in ("a.jpg", "b.jpg"):
        Image.new("L", (200, 100)).save(directory / name)
    for name, content in files.items():
        write_file(directory / name, content)
    return read_dataset(directory)


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": f"{YOLO_BOX} 0.1 0.1 0.9 0.9", "data.yaml": "names: [mast]\nkpt_shape: [2, 2]"},
        {"a.txt": f"{YOLO_BOX} 0.1 0.1 0.7 0.8 4", "data.yaml": "names: [mast]\nkpt_shape: [1, 3]"},
        build_yolo(f"{YOLO_BOX} 0.1 0.1 2.000000 0 0 0"),
        build_yolo(f"{YOLO_BOX} 0.5 0.2 0.52 0.8"),
        build_yolo(f"{YOLO_BOX} 0.5 0.2 1 0 0 0"),
        build_yolo(f"{YOLO_BOX} 0.5 0.2 0.93 0.52 0.8 0.41 0.88"),
        build_yolo(f"{YOLO_BOX} 0.5 0.2 0.52 0.8 0.88 7"),
        build_yolo("0 0.55 0.8 0.55 0.2 0.45 0.2 0.45 0.8"),
        build_yolo("0 0.55 0.8 0.55 0.2 0.45 0.2 0.45 0.8 0.9"),
        build_yolo(f"{YOLO_BOX} 0.8 1"),
        build_yolo("0 0.45 0.2 0.55 0.2 0.55 0.8 0.45 0.8 0.9 3"),
        build_yolo(YOLO_BOX, "# 2024\nclasses:\nmast"),
        build_yolo(YOLO_BOX, "0: mast"),
        build_coco(bbox=[70, 40, 60, 20], attributes={"rotation": 270}),
        build_coco(iscrowd=1, attributes={}, segmentation={"counts": []}),
        build_coco(bbox=[0.45, 0.2, 0.1, 0.6]),
        build_coco(
            [{"id": 0, "name": "all", "supercategory": "none"}, {"id": 1, "name": "mast", "supercategory": "all"}]
        ),
        build_voc(
            f"{LYING_BNDBOX}<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
        ),
        build_voc("<robndbox><cx>100</cx><cy>50</cy><w>60</w><h>20</h><angle>4.712389</angle></robndbox>"),
        build_voc("<polygon><x1>90</x1><y1>20</y1><x2>110</x2><y2>80</y2></polygon>"),
        {"boxes.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,400,200,mast,180,40,220,160"},
        {"boxes.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,20,60,mast,90,20,110,80"},
        {
            "vott.json": {
                "inputTags": "mast",
                "frames": {
                    "a.jpg": [{"x1": 45, "y1": 10, "x2": 55, "y2": 40, "width": 100, "height": 50, "tags": ["mast"]}]
                },
            }
        },
        {
            "min.json": [
                {
                    "image": "/data/a.jpg",
                    "annotator": 1,
                    "annotation_id": 1,
                    "tag": [
                        {
                            "x": 45,
                            "y": 20,
                            "width": 10,
                            "height": 60,
                            "original_width": 200,
                            "rectanglelabels": ["mast"],
                        }
                    ],
                }
            ]
        },
    ],
)
def test_every_variant_gives_the_same_box(tmp_path, files):
    dataset = read_files(tmp_path, files)
    assert dataset.classes == ("mast",)
    assert dataset.photos[0].boxes.xyxy.tolist() == [pytest.approx(EXPECTED_XYXY, abs=0.01)]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (build_coco(bbox=[70, 40, 60, 20, 1.57]), "5 numbers"),
        (build_coco(angle=1.57), "angle 1.57"),
        (build_voc(f"{LYING_BNDBOX}<rotation>90</rotation>"), "rotation 90"),
        ({"boxes.csv": "image,label,xmin,ymin,xmax,ymax,angle\na.jpg,mast,70,40,130,60,90"}, "has an angle"),
    ],
)
def test_an_angle_of_unknown_convention_is_rejected(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_files(tmp_path, files)


def test_a_photo_of_a_crowd_is_not_a_negative(tmp_path):
    assert [photo.path.name for photo in read_files(tmp_path, build_coco(iscrowd=1)).photos] == ["b.jpg"]


def test_no_oriented_box_is_taken_for_a_pose():
    rng = np.random.default_rng(0)
    for _ in range(500):
        angle_rad, size = rng.uniform(0, 2 * np.pi), rng.uniform(0.01, 0.7, 2)
        axes = size[:, None] * [[np.cos(angle_rad), np.sin(angle_rad)], [-np.sin(angle_rad), np.cos(angle_rad)]]
        corners = (rng.random(2) + [[0, 0], [1, 0], [1, 1], [0, 1]] @ axes).clip(0, 1)
        assert infer_keypoint_value_count([" ".join(map(str, [0, *corners.ravel()]))]) is None


@pytest.mark.parametrize(
    ("recorded_size", "expected_xyxy"), [((200, 100), [170, 60, 190, 80]), ((100, 200), [10, 20, 30, 40])]
)
def test_a_quarter_turn_shows_whether_the_tool_ignored_a_half_turn(tmp_path, recorded_size, expected_xyxy):
    images = []
    for name, orientation, (width, height) in ("a.jpg", 3, (200, 100)), ("b.jpg", 6, recorded_size):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
        Image.new("L", (200, 100)).save(tmp_path / name, exif=exif)
        images.append({"id": len(images) + 1, "file_name": name, "width": width, "height": height})
    write_file(tmp_path / "coco.json", build_coco(bbox=[10, 20, 20, 20])["coco.json"] | {"images": images})
    assert read_dataset(tmp_path).photos[0].boxes.xyxy.tolist() == [expected_xyxy]
