import copy
import json
import random
from contextlib import suppress

import pytest
from label_factory import (
    EXPECTED_XYXY,
    FORMATS,
    FORMATS_WITH_PHOTO_NAMES,
    build_label_files,
    build_vott_asset,
    write_file,
    write_labels,
    write_photo,
)

from permway.datasets import inspect_dataset, read_dataset, read_labels
from permway.datasets.checks import find_problems
from permway.errors import InputError


def get_only_box(dataset):
    (photo,) = dataset.photos
    assert photo.boxes.labels.tolist() == ["słup"]
    return pytest.approx(photo.boxes.xyxy[0].tolist(), abs=0.01)


@pytest.mark.parametrize("label_format", FORMATS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_format_gives_the_same_box(tmp_path, label_format, encoding):
    photo = write_photo(tmp_path / "images/a.JPG")
    write_labels(tmp_path / "labels", label_format, encoding=encoding)
    write_file(tmp_path / "labels/._a.txt", "\0\5\x16\7")
    write_file(tmp_path / "README.txt", "Labelled in May")
    write_file(tmp_path / "camera.json", {"width": 200})
    for dataset in read_dataset(tmp_path), read_dataset(tmp_path / "labels"), read_labels(tmp_path / "labels", [photo]):
        assert get_only_box(dataset) == EXPECTED_XYXY
        assert not dataset.problems


@pytest.mark.parametrize(
    "line", ["0 0,2 0,3 0,2 0,4", "0,0.2,0.3,0.2,0.4", "\r\n0.0\t.2\t.3\t2e-1\t.4\r\n\r\n", "0;0,2;0,3;0,2;0,4"]
)
def test_yolo_accepts_other_separators_and_decimal_commas(tmp_path, line):
    write_photo(tmp_path / "train.jpg")
    write_file(tmp_path / "train.txt", line)
    write_file(tmp_path / "classes.txt", "słup\n\n")
    assert get_only_box(read_dataset(tmp_path)) == EXPECTED_XYXY


@pytest.mark.parametrize("label_format", FORMATS_WITH_PHOTO_NAMES)
@pytest.mark.parametrize(
    ("file_name", "reference"),
    [
        ("słup 1.jpg", "s%C5%82up%201.jpg"),
        ("a%20b.jpg", "a%20b.jpg"),
        ("o\u0301.jpg", "\u00f3.jpg"),
        ("a.jpg", "D:\\pomiary\\2024\\A.JPG"),
        ("a.jpg", "/data/upload/3/0a1b2c3d-a.jpg"),
        ("a.jpg", "/data/local-files/?d=flight%5Ca.jpg"),
        ("a.jpg", "https://store.example/a.jpg?signature=x/y"),
        ("a.png", "a.jpg"),
    ],
)
def test_photo_references_match_despite_paths_and_encodings(tmp_path, label_format, file_name, reference):
    write_photo(tmp_path / file_name)
    write_labels(tmp_path, label_format, reference)
    assert get_only_box(read_dataset(tmp_path)) == EXPECTED_XYXY


@pytest.mark.parametrize("label_format", FORMATS)
@pytest.mark.parametrize(
    ("orientation", "rotated_xyxy"), [(3, [140, 50, 180, 90]), (6, [50, 20, 90, 60]), (8, [10, 140, 50, 180])]
)
def test_boxes_follow_the_exif_orientation(tmp_path, label_format, orientation, rotated_xyxy):
    ignores_orientation = "vott" in label_format
    write_photo(tmp_path / "a.jpg", (200, 100) if ignores_orientation or orientation == 3 else (100, 200), orientation)
    write_labels(tmp_path, label_format)
    assert get_only_box(read_dataset(tmp_path)) == (rotated_xyxy if ignores_orientation else EXPECTED_XYXY)


@pytest.mark.parametrize("label_format", ["voc", "coco", "cvat", "labelme", "label-studio"])
def test_recorded_size_corrects_ignored_orientation_and_resizing(tmp_path, label_format):
    write_photo(tmp_path / "a.jpg", (400, 200), orientation=6)
    write_labels(tmp_path, label_format)
    assert get_only_box(read_dataset(tmp_path)) == [100, 40, 180, 120]


def test_only_visited_vott_assets_are_negatives(tmp_path):
    states = {"tagged.jpg": 2, "visited.jpg": 1, "unvisited.jpg": 0}
    for name in states:
        write_photo(tmp_path / "source" / name)
    write_file(tmp_path / "target/1-asset.json", build_vott_asset("tagged.jpg"))
    assets = {name: build_vott_asset(name, state)["asset"] for name, state in states.items()}
    project = write_file(tmp_path / "target/p.vott", {"tags": [], "assets": assets})
    for source in tmp_path, project:
        box_counts = {photo.path.name: len(photo.boxes) for photo in read_dataset(source).photos}
        assert box_counts == {"tagged.jpg": 1, "visited.jpg": 0}


def test_read_labels_keeps_scores_and_omits_unlabelled_photos(tmp_path):
    photos = [write_photo(tmp_path / f"photos/{name}.jpg") for name in ("labelled", "empty", "unlabelled", "invalid")]
    write_file(tmp_path / "labels/labelled.txt", "0 0.2 0.3 0.2 0.4 0.75\n0 .1 .1 .3 .1 .3 .5 .1 .5 0.5")
    write_file(tmp_path / "labels/empty.txt", "")
    write_file(tmp_path / "labels/invalid.txt", "0 0.2 0.3")
    dataset = read_labels(tmp_path / "labels", photos)
    assert {photo.path.stem: photo.boxes.scores.tolist() for photo in dataset.photos} == {
        "labelled": [0.75, 0.5],
        "empty": [],
    }
    assert [(error.path.name, error.line) for error in dataset.read_errors] == [("invalid.txt", 1)]


def test_directories_disambiguate_duplicate_names(tmp_path):
    photos = [write_photo(tmp_path / f"photos/{name}.jpg") for name in ("day1/1", "day2/1", "day1/2", "day2/3")]
    for name, index in {"day1/1": 1, "day2/1": 2, "day2/2": 3}.items():
        write_file(tmp_path / f"labels/{name}.txt", f"{index} 0.2 0.3 0.2 0.4")
    dataset = read_labels(tmp_path / "labels", photos)
    assert {photo.path: photo.boxes.labels[0] for photo in dataset.photos} == {photos[0]: "1", photos[1]: "2"}
    assert [photo.path for photo in read_labels(tmp_path / "labels", photos[::2]).photos] == [photos[0]]

    write_file(tmp_path / "flat/1.txt", "0 0.2 0.3 0.2 0.4")
    with pytest.raises(InputError, match="could belong to"):
        read_labels(tmp_path / "flat", photos)


def test_merged_yolo_sets_keep_their_own_class_order(tmp_path):
    for directory, names in {"old": "[mast, no]", "new": "[no, mast]"}.items():
        write_photo(tmp_path / directory / "images/1.jpg")
        write_file(tmp_path / directory / "labels/1.txt", "0 0.2 0.3 0.2 0.4")
        write_file(tmp_path / directory / "data.yaml", f"names: {names}")
    assert [photo.boxes.labels[0] for photo in read_dataset(tmp_path).photos] == ["no", "mast"]


@pytest.mark.parametrize("label_format", FORMATS_WITH_PHOTO_NAMES)
def test_label_paths_cannot_escape_the_dataset(tmp_path, label_format):
    outside = write_photo(tmp_path / "private/a.jpg")
    for name in (str(outside), "../private/a.jpg"):
        write_labels(tmp_path / "set", label_format, name)
        assert not read_dataset(tmp_path / "set").photos


def test_data_yaml_paths_cannot_escape_the_dataset(tmp_path):
    write_photo(tmp_path / "private/a.jpg")
    write_file(tmp_path / "set/labels/a.txt", "0 0.2 0.3 0.2 0.4")
    write_file(tmp_path / "set/data.yaml", f"path: {tmp_path}\ntrain: ../private\nval: {tmp_path}/private\nnames: [a]")
    assert not read_dataset(tmp_path / "set/data.yaml").photos


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "note.txt">]><annotation>&e;</annotation>', "XML entities"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e "ha"><!ENTITY f "&e;&e;">]><annotation>&f;</annotation>', "XML entities"),
        pytest.param("a.xml", "<annotation>" * 10_000, "nested too deeply", id="deep XML"),
        pytest.param("a.json", '{"shapes":' + "[" * 200_000, "nested too deeply", id="deep JSON"),
        ("a.xml", "<annotation><object><name>a</name></object></annotation>", "bndbox/xmin' is missing"),
        ("a.json", '{"shapes": [{"label": "a", "po', "truncated"),
        ("a.txt", "0 40 30 40 40", "not pixels"),
        ("a.txt", "0 nan 0.3 0.2 0.4", "is NaN"),
        ("a.txt", "0 0.2 0.3 0.2 0.4 87", "confidence of 87"),
        ("a.txt", "2 0.2 0.3 0.2 0.4", "class 2 is not among the 2"),
        ("a.csv", "image,xmin,ymin,xmax,ymax,label\na.jpg,1,2,3,,mast", "line 2"),
        ("notes.txt", "nothing here", "found no labels"),
    ],
)
def test_invalid_label_files_are_rejected_with_the_cause(permway, tmp_path, name, content, expected_message):
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / "classes.txt", "mast\nsignal")
    write_file(tmp_path / name, content)
    assert expected_message in permway("dataset", "info", tmp_path).error_message


@pytest.mark.parametrize(
    ("name", "content", "expected_line"),
    [
        ("a.txt", "0 0.2 0.3 0.2 0.4\n0 0.2", 2),
        ("a.json", '{"shapes":\n[\n,', 3),
        ("a.xml", "<annotation>\n</object>", 2),
        ("a.csv", "image,xmin,ymin,xmax,ymax,label\na.jpg,1,2,3,,mast", 2),
        ("data.yaml", "nc: 1\nnames: ]", 2),
    ],
)
def test_errors_carry_the_path_and_the_line(tmp_path, name, content, expected_line):
    write_photo(tmp_path / "a.jpg")
    write_labels(tmp_path, "yolo")
    path = write_file(tmp_path / name, content)
    with pytest.raises(InputError) as error_info:
        read_dataset(tmp_path)
    assert (error_info.value.path, error_info.value.line) == (path, expected_line)


def _mutate_document(document, rng):
    """Replace or remove one value at a random depth."""
    key = rng.choice(list(document) if isinstance(document, dict) else range(len(document)))
    if isinstance(document[key], dict | list) and document[key] and rng.random() < 0.75:
        _mutate_document(document[key], rng)
    elif rng.random() < 0.2:
        del document[key]
    else:
        document[key] = rng.choice([None, "", "x", "\0", "\ud800", "..", -1, 0, 1e308, 10**400, [], [[]], {}, True])


@pytest.mark.parametrize("label_format", FORMATS)
def test_fuzzed_labels_raise_only_input_error(tmp_path, label_format):
    rng, success_count = random.Random(0), 0
    write_photo(tmp_path / "a.jpg")
    for _ in range(120):
        write_labels(tmp_path, label_format)
        name, content = rng.choice(list(build_label_files("a.jpg")[label_format].items()))
        if isinstance(content, str):
            offset = rng.randrange(len(content))
            patch = rng.choice(["", "-", "9e99", "inf", "\n", "\0", '"', "<", "&", ":", "[", ",", " 1"])
            content = content[:offset] + patch + content[offset + rng.randrange(4) :]
        else:
            _mutate_document(content := copy.deepcopy(content), rng)
            content = json.dumps(content)
        write_file(tmp_path / name, content)
        with suppress(InputError):
            dataset = inspect_dataset(tmp_path)
            find_problems(dataset)
            assert all(abs(item.boxes.xyxy).sum() < float("inf") for item in dataset.items)
            success_count += 1
    assert 0 < success_count < 120
