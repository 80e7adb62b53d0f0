import json
from collections import Counter, defaultdict

import numpy as np
import pytest
from label_factory import write_file, write_labels, write_photo
from PIL import Image, ImageEnhance, ImageOps

from permway import CancelledError, InputError
from permway.datasets import convert_dataset, read_dataset, split_dataset
from permway.files.images import read_header

SAMPLE_BOX_COUNTS = {"aeroplane": 5, "person": 3, "train": 2, "tvmonitor": 1}


def add_photo(directory, name, class_ids=(0,), **photo_options):
    write_file(
        directory / f"labels/{name}.txt",
        "".join(f"{class_id} {0.2 + 0.2 * class_id} 0.3 0.2 0.4\n" for class_id in class_ids),
    )
    return write_photo(directory / f"images/{name}.jpg", **photo_options)


def run_split(permway, directory, *options):
    output_directory = permway("dataset", "split", directory, "-o", directory.parent / "out", *options).path
    return {photo.path.stem: photo.split for photo in read_dataset(output_directory).photos}


@pytest.mark.parametrize(
    ("source", "image_count", "box_counts"),
    [
        *(
            (f"same-boxes-5-formats/{label_format}", 5, SAMPLE_BOX_COUNTS)
            for label_format in ("", "voc", "cvat", "coco", "yolo", "labelme")
        ),
        ("roboflow-yolo", 6, {"agac": 1, "cekirdegi": 4, "kayisi": 10, "yapragi": 10}),
        ("roboflow-yolo-obb", 5, {"crack": 1, "dent": 5, "hole": 1, "leak": 2}),
        ("yolo-rail", 5, {"0": 6}),
        ("vott2-project", 3, {"car": 17}),
        ("vott2-csv", 7, {"Cat_Face": 9}),
        ("label-studio/data.json", 2, {"parasites": 2, "white": 4}),
        ("label-studio/data_obb.json", 3, {"Butterfly": 24, "butterfly": 1}),
        ("label-studio/data_polygons.json", 1, {"Airplane": 1}),
        ("labelme/2011_000006.json", 1, {"chair": 1, "person": 4, "sofa": 1}),
    ],
)
def test_info_counts_real_label_files(permway, shared, source, image_count, box_counts):
    result = permway("dataset", "info", shared / "real/labels" / source, "--json")
    assert json.loads(result.stdout) == {"images": image_count, "boxes": box_counts}


@pytest.mark.parametrize("to", ["yolo", "voc", "coco"])
def test_convert_preserves_boxes_negatives_splits_and_duplicate_names(permway, tmp_path, to):
    write_file(tmp_path / "classes.txt", "słup\n<no> & 'yes':")
    add_photo(tmp_path, "train/a", (0, 1), orientation=6, latitude=52.0)
    add_photo(tmp_path, "train/empty", ())
    add_photo(tmp_path, "val/a", (1,))
    write_photo(tmp_path / "images/val/background.jpg")

    def read_contents(directory):
        photos = read_dataset(directory).photos
        return sorted((p.split, p.width, p.boxes.labels.tolist(), p.boxes.xyxy.round().tolist()) for p in photos)

    expected = read_contents(tmp_path)
    first, second = (permway("dataset", "convert", tmp_path, "--to", to, "-o", tmp_path / "out").path for _ in range(2))
    assert len(expected) == 4
    assert first != second
    assert read_contents(first) == read_contents(second) == expected
    assert {read_header(path).orientation for path in first.rglob("*.jpg")} == {1}


def test_convert_accepts_orphan_labels_only_with_a_recorded_size(permway, tmp_path):
    write_labels(tmp_path / "sized", "label-studio", "../../a")
    output_directory = permway("dataset", "convert", tmp_path / "sized", "--to", "coco", "-o", tmp_path / "out").path
    document = json.loads((output_directory / "annotations/instances_default.json").read_text())
    assert (document["images"][0]["file_name"], document["annotations"][0]["bbox"]) == ("a.jpg", [20, 10, 40, 40])

    write_labels(tmp_path / "unsized", "yolo")
    result = permway("dataset", "convert", tmp_path / "unsized", "--to", "voc", "-o", tmp_path / "out")
    assert "needs each photo's size" in result.error_message


def test_info_lists_problems_and_convert_rejects_unreadable_files(permway, tmp_path):
    write_file(tmp_path / "classes.txt", "mast\nMast\nunused")
    add_photo(tmp_path, "train/first", (0, 0, 1), seed=1)
    add_photo(tmp_path, "val/copy", seed=1)
    truncated = add_photo(tmp_path, "train/truncated", seed=2)
    truncated.write_bytes(truncated.read_bytes()[:1500])
    add_photo(tmp_path, "train/invalid", seed=3)
    write_file(tmp_path / "labels/train/invalid.txt", "0 0.99 0.5 0.2 0.2\n0 0.5 0.5 0 0.1\n0 0.2 0.2 0.005 0.1")
    write_file(tmp_path / "labels/train/orphan.txt", "0 0.5 0.5 0.2 0.2")
    report = permway("dataset", "info", tmp_path).stdout
    for expected_problem in (
        "mast / Mast",
        "no boxes: unused",
        "too few boxes",
        "no boxes in val: Mast",
        "not found: orphan",
        "cut short",
        "different splits: first.jpg = copy.jpg",
        "Duplicate boxes on one object: first.jpg",
        "no area: invalid.jpg",
        "outside the photo: invalid.jpg",
        "--closer-look: invalid.jpg",
    ):
        assert expected_problem in report
    write_file(tmp_path / "labels/train/invalid.txt", "0 0.5")
    assert "invalid.txt" in permway("dataset", "convert", tmp_path, "--to", "voc", "-o", tmp_path / "out").error_message


def test_split_is_70_15_15_stratified_and_deterministic(permway, tmp_path):
    for index in range(100):
        add_photo(tmp_path / "set", f"p{index}x{index % 7}", (0, 1) if index in (3, 4, 77) else (0,), seed=index)
    splits = run_split(permway, tmp_path / "set")
    assert Counter(splits.values()) == {"train": 70, "val": 15, "test": 15}
    assert {splits[name] for name in ("p3x3", "p4x4", "p77x0")} == {"train", "val", "test"}
    assert splits == run_split(permway, tmp_path / "set") != run_split(permway, tmp_path / "set", "--seed", 1)


def test_near_duplicates_share_a_split(permway, tmp_path):
    transforms = {
        "mirrored": ImageOps.mirror,
        "smaller": lambda image: image.resize((120, 60)),
        "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
        "shifted": lambda image: image.crop((3, 1, 200, 100)),
        "rotated": lambda image: image.rotate(90, expand=True),
    }
    for scene in "abcdefghijkl":
        with Image.open(add_photo(tmp_path / "set", f"{scene}-original", seed=ord(scene))) as original:
            for name, transform in transforms.items():
                transform(original).save(add_photo(tmp_path / "set", f"{scene}-{name}"))
    splits = run_split(permway, tmp_path / "set")
    assert len({(name[0], split) for name, split in splits.items()}) == 12
    assert len(set(splits.values())) == 3


@pytest.mark.parametrize("grouped_by", ["position", "sequence"])
def test_neighbouring_photos_share_a_split(permway, tmp_path, grouped_by):
    mast_by_photo = {}
    for index, shuffled in enumerate(np.random.default_rng(0).permutation(70).tolist()):
        mast, view = divmod(index, 5)
        name = f"DJI_{shuffled if grouped_by == 'position' else 40 * mast + view:04}"
        add_photo(
            tmp_path / "set",
            name,
            seed=index,
            latitude=52 + mast / 200 + view / 1e4 if grouped_by == "position" else None,
        )
        mast_by_photo[name] = mast
    masts_by_split = defaultdict(set)
    for name, split in run_split(permway, tmp_path / "set").items():
        masts_by_split[split].add(mast_by_photo[name])
    assert sorted(map(len, masts_by_split.values())) == [2, 2, 10]


@pytest.mark.parametrize("is_static", [False, True])
def test_long_sequence_has_few_split_boundaries(permway, tmp_path, is_static):
    for index in range(100):
        add_photo(tmp_path / "set", f"DJI_{index:04}", seed=0 if is_static else index)
    splits = [split for _, split in sorted(run_split(permway, tmp_path / "set").items())]
    assert abs(splits.count("train") - 70) <= 3
    assert sum(splits[index] != splits[index + 1] for index in range(99)) <= 10


def test_split_rejects_too_few_photos(permway, tmp_path):
    add_photo(tmp_path, "only")
    assert "too few" in permway("dataset", "split", tmp_path, "-o", tmp_path / "out").error_message


def test_functions_accept_strings_report_progress_and_print_nothing(tmp_path, capsys):
    for index in range(20):
        add_photo(tmp_path / "set", f"p{100 * index}x{index}", seed=index)
    events = []
    split = split_dataset(str(tmp_path / "set"), str(tmp_path / "out"), progress=events.append)
    converted = convert_dataset(str(split.directory), str(tmp_path / "out"), to="coco")
    assert len(split.dataset.get_split("train")) == len(read_dataset(str(converted.directory)).get_split("train")) == 14
    assert [event.stage for event in events if event.fraction == 1] == ["Comparing photos", "Copying photos"]
    assert "named by index" in split.problems[0].description
    assert capsys.readouterr() == ("", "")


def test_cancelled_conversion_is_completed_by_the_same_call(tmp_path):
    def cancel_work(progress):
        raise CancelledError

    for name in "ab":
        add_photo(tmp_path / "set", name)
    with pytest.raises(CancelledError):
        convert_dataset(tmp_path / "set", tmp_path / "out", to="voc", progress=cancel_work)
    export = convert_dataset(tmp_path / "set", tmp_path / "out", to="voc")
    assert list((tmp_path / "out").iterdir()) == [export.directory]
    assert len(read_dataset(export.directory).photos) == 2


@pytest.mark.parametrize(("options", "parameter"), [({"to": "csv"}, "to"), ({"seed": -1}, "seed"), ({}, "source")])
def test_input_errors_name_the_parameter(tmp_path, options, parameter):
    with pytest.raises(InputError) as error_info:
        split_dataset(tmp_path / "missing", tmp_path / "out", **options)
    assert error_info.value.parameter == parameter
