import json
import shutil
from contextlib import suppress
from dataclasses import astuple
from datetime import datetime, timedelta

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from realsense_factory import create_images, get_expected_depth_m

from permway.ballast.recording import open_recording
from permway.errors import InputError

EXPECTED_INTRINSICS = (96, 64, 70.5, 71.5, 47.25, 31.75)
SDK_INTRINSICS = {"width": 96, "height": 64, "fx": 70.5, "fy": 71.5, "ppx": 47.25, "ppy": 31.75}
OTHER_INTRINSICS = SDK_INTRINSICS | {"fx": 50, "fy": 50}
CAMERA_MATRIX = [70.5, 0, 47.25, 0, 71.5, 31.75, 0, 0, 1]
INTRINSICS_FILES = {
    "open3d.json": json.dumps(
        {"width": 96, "height": 64, "intrinsic_matrix": [70.5, 0, 0, 0, 71.5, 0, 47.25, 31.75, 1]}, indent="\t"
    ),
    "sdk.JSON": "\ufeff" + json.dumps({key.upper(): str(value) for key, value in SDK_INTRINSICS.items()}),
    "both.json": json.dumps({"depth": OTHER_INTRINSICS, "color": SDK_INTRINSICS}),
    "nested.json": json.dumps({"camera_matrix": np.reshape(CAMERA_MATRIX, (3, 3)).tolist()}),
    "twice_the_size.json": json.dumps({"w": 192, "h": 128, "fx": 141, "fy": 143, "cx": 95, "cy": 64}),
    "viewer.json": json.dumps(
        {
            f"rectified.{i}.{k}": str(v)
            for i, c in enumerate([OTHER_INTRINSICS | {"height": 54}, SDK_INTRINSICS])
            for k, v in c.items()
        }
    ),
    "ros.yaml": f"image_width: 96\nimage_height: 64\ncamera_matrix:\n  rows: 3\n  cols: 3\n  data: {CAMERA_MATRIX}\n",
    "camera_info.txt": f"height: 64\nwidth: 96\nD: [0, 0]\nK: {CAMERA_MATRIX}\nroi:\n  width: 0\n---\n",
    "opencv.yml": f"%YAML:1.0\n---\ncamera_matrix: !!opencv-matrix\n   rows: 3\n   dt: d\n   data: {CAMERA_MATRIX}\n",
    "a_metadata.csv": "Frame Info: \nResolution x,96\nResolution y,64\nFx,70.5\nFy,71.5\nPPx,47.25\nPPy,31.75\n",
    "kamera.csv": "Kamera wózka\r\n\r\nFX;FY;CX;CY\r\n70,5;71,5;47,25;31,75\r\n",
    "pairs.txt": "fx = 70,5\nfy = 71,5\ncx = 47,25\ncy = 31,75\n",
    "printed.txt": "[ 96x64  p[47.25 31.75]  f[70.5 71.5]  Inverse Brown Conrady [0 0 0 0 0] ]",
    "cam_K.txt": "7.05e+01 0 47.25\n0 71.5 31.75\n0 0 1\n",
}


def write_recording(directory, numbers=range(3), depth="depth/{}.png", colour="color/{}.png", unit_m=0.001):
    for number in numbers:
        for name, image in zip((depth, colour), create_images(number, unit_m), strict=True):
            path = directory / (name(number) if callable(name) else name.format(number))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(cv2.imencode(".png", image)[1])
    (directory / "camera.json").write_text(json.dumps(SDK_INTRINSICS))
    return directory


def decode_frame_numbers(recording):
    """The numbers encoded in each frame's depth and colour."""
    return [
        (
            round((frame.depth_m[0, 0] - get_expected_depth_m(0)) * 100) if frame.depth_m.any() else None,
            None if frame.colour_bgr is None else frame.colour_bgr[0, 0, 0],
        )
        for frame in recording.read_frames(range(len(recording)))
    ]


@pytest.mark.parametrize(
    ("depth", "colour"),
    [
        ("depth/{}.png", "color/{}.png"),
        ("Depth/D435_{:04}.PNG", "RGB/D435_{:04}.png"),
        ("aligned_depth_to_color/frame-{}.png", "colour/{:06}.png"),
        ("{}_depth16.png", "{}_color.png"),
        (lambda n: f"depth/{1790000000 + n / 30:.6f}.png", lambda n: f"rgb/{1790000000.008 + n / 30:.6f}.png"),
        (lambda n: f"depth/10-{n // 5}-{n % 5}.png", lambda n: f"rgb/10-{n // 5}-{n % 5}.png"),
    ],
)
def test_frames_are_ordered_and_paired_however_they_are_named(tmp_path, depth, colour):
    recording = open_recording(write_recording(tmp_path / "wózek [1]", range(1, 13), depth, colour))
    assert decode_frame_numbers(recording) == [(n, n) for n in range(1, 13)]
    assert recording.notices == ()


@pytest.mark.parametrize(
    "format_stem",
    [
        lambda time: f"{time:%Y%m%d_%H%M%S_%f}"[:-3],
        lambda time: f"{time:%Y%m%d%H%M%S%f}",
        lambda time: f"{time:%Y-%m-%dT%H-%M-%S.%f}",
        lambda time: f"{int(time.timestamp())}_{1000 * time.microsecond}",
        lambda time: f"run{time.minute}_{time.second * 6 + time.microsecond // 166_000:04}",
    ],
)
def test_images_named_by_time_stay_ordered_and_paired_when_one_is_missing(tmp_path, format_stem):
    def build_name_formatter(directory):
        return lambda n: (
            f"{directory}/{format_stem(datetime(2026, 5, 4, 10, 15, 58, 1000) + timedelta(seconds=n / 6))}.png"
        )

    write_recording(tmp_path, range(20), build_name_formatter("depth"), build_name_formatter("color"))
    (tmp_path / build_name_formatter("color")(3)).unlink()
    recording = open_recording(tmp_path)
    assert decode_frame_numbers(recording) == [(n, None if n == 3 else n) for n in range(20)]
    assert not any(entry.skipped_count for entry in recording.entries)


def test_frame_numbers_reveal_a_gap_between_directories_and_duplicates_are_rejected(tmp_path):
    first, second = write_recording(tmp_path / "a", range(3)), write_recording(tmp_path / "b", range(9, 12))
    assert [entry.skipped_count for entry in open_recording([first, second]).entries] == [0, 0, 0, 6, 0, 0]
    with pytest.raises(InputError, match="given twice"):
        open_recording([first, second, first])
    with pytest.raises(InputError, match="parent directory"):
        open_recording(first / "depth")


def test_unix_times_in_names_become_frame_times(tmp_path):
    recording = open_recording(
        write_recording(tmp_path, range(3), "_Depth_1790000000{}00.5.png", "_Color_1790000000{}01.png")
    )
    assert [entry.time_s - 1790000000 for entry in recording.entries] == pytest.approx([0, 0.1, 0.2], abs=1e-3)


@pytest.mark.parametrize(
    ("stem", "expected_captured"),
    [
        ("1790000000{}00", "2026-09-21T14:13:20+00:00"),
        ("20260504_101558_{}00", "2026-05-04T10:15:58"),
        ("2026-05-04 10-15-5{}", "2026-05-04T10:15:50"),
        ("{}", ""),
        ("100000000{}", ""),  # a counter
        ("17000{}0000", ""),  # microseconds since the camera was powered on
        ("20261399_101558_{}00", ""),
        ("20990504_101558_{}00", ""),
    ],
)
def test_the_capture_date_is_read_only_from_plausible_names(tmp_path, stem, expected_captured):
    write_recording(tmp_path, range(3), f"depth/{stem}.png", f"color/{stem}.png")
    assert open_recording(tmp_path).captured == expected_captured


@pytest.mark.parametrize(
    ("date", "offset", "expected_captured"),
    [
        ("2026:05:04 10:15:58", "+02:00", "2026-05-04T10:15:58+02:00"),
        ("2026:05:04 10:15:58", "   :  ", "2026-05-04T10:15:58"),
        ("2000:01:01 00:00:07", "", ""),
        ("0000:00:00 00:00:00", "", ""),
    ],
)
def test_the_capture_date_is_read_from_exif(tmp_path, date, offset, expected_captured):
    write_recording(tmp_path, colour="color/{}.jpg")
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: date, ExifTags.Base.OffsetTimeOriginal: offset}
    Image.new("RGB", (96, 64)).save(tmp_path / "color/0.jpg", exif=exif)
    assert open_recording(tmp_path).captured == expected_captured


def test_missing_and_damaged_images_shift_no_others_and_are_reported(tmp_path):
    write_recording(tmp_path, range(1, 9))
    (tmp_path / "color/2.png").unlink()
    (tmp_path / "depth/4.png").unlink()
    (tmp_path / "depth/6.png").write_bytes((tmp_path / "depth/6.png").read_bytes()[:90])
    (tmp_path / "color/7.png").write_bytes(b"")
    for unrelated_name in "depth/._1.png", "color/Thumbs.db", "color/folder.jpg", "depth/3 - Copy (2).png":
        (tmp_path / unrelated_name).write_bytes(b"unrelated")
    recording = open_recording(tmp_path)
    assert decode_frame_numbers(recording) == [
        (1, 1),
        (2, None),
        (3, 3),
        (None, 4),
        (5, 5),
        (None, 6),
        (7, None),
        (8, 8),
    ]
    assert [frame.index + 1 for frame in recording.read_frames(range(8)) if frame.fault] == [4, 6, 7]
    assert "3 - Copy (2).png" in recording.notices[0].message
    assert "no colour image for frame 2" in recording.notices[1].message


def test_missing_frame_numbers_are_a_gap(tmp_path):
    recording = open_recording(write_recording(tmp_path, [0, 3, 6, 9, 39, 42]))
    assert [entry.skipped_count for entry in recording.entries] == [0, 0, 0, 0, 9, 0]


def test_depth_alone_is_a_recording(tmp_path):
    shutil.rmtree(write_recording(tmp_path) / "color")
    assert decode_frame_numbers(open_recording(tmp_path)) == [(0, None), (1, None), (2, None)]


def test_frame_numbers_continue_across_directories(tmp_path):
    recording = open_recording(
        [write_renumbered(tmp_path / "a", range(3)), write_renumbered(tmp_path / "b", range(3, 6))]
    )
    assert [entry.number for entry in recording.entries] == [1, 2, 3, 4, 5, 6]


def write_renumbered(directory, numbers):
    """The files are numbered from 1, whichever frames they hold."""
    depth, colour = (lambda number, name=name: f"{name}/{number - numbers[0] + 1}.png" for name in ("depth", "color"))
    return write_recording(directory, numbers, depth, colour)


@pytest.mark.parametrize("write_part", [write_recording, write_renumbered])
def test_frames_that_parts_share_are_used_once(tmp_path, write_part):
    ranges = {"a": range(6), "b": range(3, 9), "c": range(8, 12), "inner": range(1, 4)}
    parts = {name: write_part(tmp_path / name, numbers) for name, numbers in ranges.items()}
    for names in "abc", "cab":
        recording = open_recording([parts[name] for name in names])
        assert decode_frame_numbers(recording) == [(number, number) for number in range(12)]
        assert not any(entry.skipped_count for entry in recording.entries)
        assert [notice.subject for notice in recording.notices] == ["b", "c"]
    with pytest.raises(InputError, match="one holds every frame of the other"):
        open_recording([parts["a"], parts["inner"]])


@pytest.mark.parametrize("name", INTRINSICS_FILES)
def test_intrinsics_are_read_in_common_formats(tmp_path, name):
    (write_recording(tmp_path) / "camera.json").unlink()
    (tmp_path / name).write_text(INTRINSICS_FILES[name], encoding="utf-8")
    (tmp_path / "notes.txt").write_text("Line 9: 12 km, dry")
    if name == "viewer.json":  # it describes the depth camera only
        with pytest.raises(InputError, match="depth camera's intrinsics"):
            open_recording(tmp_path)
        shutil.rmtree(tmp_path / "color")
    assert astuple(open_recording(tmp_path).intrinsics) == pytest.approx(EXPECTED_INTRINSICS)


@pytest.mark.parametrize("scale", [0.0001, 10_000])
def test_depth_scale_is_accepted_as_a_unit_or_its_reciprocal(tmp_path, scale):
    (write_recording(tmp_path, unit_m=0.0001) / "camera.json").write_text(
        json.dumps(SDK_INTRINSICS | {"depth_scale": scale})
    )
    assert decode_frame_numbers(open_recording(tmp_path)) == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("camera.json", "{", "no usable camera intrinsics in camera.json"),
        ("camera.json", "[" * 100_000, "no usable camera intrinsics"),
        ("camera.json", json.dumps(SDK_INTRINSICS | {"fx": 0}), "no usable camera intrinsics"),
        ("camera.json", json.dumps(SDK_INTRINSICS | {"height": 54}), "are for 96×54 pixels"),
        ("camera.json", json.dumps(SDK_INTRINSICS | {"depth_scale": 1}), "invalid depth unit"),
        ("other.json", json.dumps(OTHER_INTRINSICS), "different camera intrinsics"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_intrinsics_are_rejected(tmp_path, name, text, expected_message):
    (write_recording(tmp_path) / name).write_text(text)
    with pytest.raises(InputError, match=expected_message):
        open_recording(tmp_path)


def test_mutated_intrinsics_are_plausible_or_raise_input_error(tmp_path):
    rng, path = np.random.default_rng(0), write_recording(tmp_path, [0]) / "camera.json"
    for text in list(INTRINSICS_FILES.values()) * 25:
        characters = np.array(list(text))
        characters[rng.integers(len(text), size=2)] = rng.choice(list('{}[]":,.-e9 \n&*!\0'), 2)
        path.write_text("".join(characters), encoding="utf-8")
        with suppress(InputError):
            assert open_recording(tmp_path).intrinsics.is_plausible()


@pytest.mark.parametrize(
    ("image", "expected_message"),
    [
        (np.zeros((64, 96, 3), np.uint8), "colourised"),
        (np.zeros((64, 96), np.uint8), "colourised"),
        (np.zeros((32, 48), np.uint16), "not aligned"),
    ],
)
def test_unusable_depth_is_rejected(permway, tmp_path, image, expected_message):
    for path in write_recording(tmp_path).glob("depth/*"):
        cv2.imwrite(str(path), image)
    assert expected_message in permway("ballast", tmp_path, "-o", tmp_path / "out").error_message


def test_a_path_that_is_not_a_recording_is_rejected(permway, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "film.bag").write_text("not a bag")
    for name, expected_message in (
        ("empty", "no depth images"),
        ("film.bag", "not a RealSense"),
        ("gone.db3", "No such file"),
    ):
        error_message = permway("ballast", tmp_path / name, "-o", tmp_path / "out").error_message
        assert name in error_message and expected_message in error_message


def test_real_images_of_a_floor_are_read(shared):
    recording = open_recording(shared / "real/realsense/floor-png")
    assert astuple(recording.intrinsics) == pytest.approx((640, 480, 617.25, 617.549, 317.392, 245.980), abs=1e-3)
    assert [frame.depth_m[240, 320] for frame in recording.read_frames(range(3))] == pytest.approx(
        [0.844, 0.860, 2.065]
    )
