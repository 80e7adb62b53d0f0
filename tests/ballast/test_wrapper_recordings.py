import gc
import pickle
import shutil
from compression import zstd
from dataclasses import replace

import cv2
import numpy as np
import pytest
from realsense_factory import DATE_S, FPS, create_images, get_expected_bgr
from test_realsense_recordings import assert_frames_equal
from wrapper_factory import DEPTH_TO_COLOUR, get_expected_latitude, write_wrapper_bag

from permway import InputError, survey_ballast
from permway.ballast.gpx import read_gpx
from permway.ballast.recording import align_recording, open_recording
from permway.demo.track import RecordingSpec, simulate_track
from permway.demo.track_model import TrackSpec

STORAGES = ["bag", "bag lz4", "bag bz2", "sqlite3", "sqlite3 message", "sqlite3 file"]
STORAGES += ["mcap", "mcap storage", "mcap message", "mcap file"]
ALIGNED = "aligned_depth_to_color"


def get_data_file(path):
    return path if path.is_file() else next(path.glob(f"{path.name}.*"))


def create_noisy_images(number):
    rng = np.random.default_rng(number)
    depth = rng.integers(1000, 3000, (64, 96), np.uint16) * (rng.random((64, 96)) > 0.2)
    depth[20:30] = 0
    return depth, create_images(number)[1]


@pytest.mark.parametrize("storage", STORAGES)
def test_every_storage_format_gives_the_same_frames(tmp_path, storage):
    path = write_wrapper_bag(tmp_path / "run", range(6), storage)
    for recording in open_recording(path), open_recording(get_data_file(path)):
        assert_frames_equal(pickle.loads(pickle.dumps(recording.slice_frames(range(6)))), range(6))
        assert (recording.notices, recording.captured) == ((), "2026-09-21T14:13:20+00:00")
        assert (recording.intrinsics.fx, recording.rig.colour.intrinsics.fx) == (50, 70)
        assert recording.rig.depth_to_colour == pytest.approx(DEPTH_TO_COLOUR)


@pytest.mark.parametrize(
    ("depth_encoding", "colour_encoding"),
    [
        ("32FC1", "bgra8"),
        ("16UC1", "yuv422_yuy2"),
        ("16UC1; compressedDepth", "rgb8; jpeg compressed bgr8"),
        ("16UC1; compressedDepth rvl", "rgb8; png compressed bgr8"),
        ("32FC1; compressedDepth png", "bayer_rggb8"),
    ],
)
def test_every_encoding_is_decoded(tmp_path, depth_encoding, colour_encoding):
    encodings = {"depth_encoding": depth_encoding, "colour_encoding": colour_encoding}
    path = write_wrapper_bag(tmp_path / "run", [40, 41], create_images=create_noisy_images, **encodings)
    frame = open_recording(path).read_frame(1)
    assert frame.depth_m.dtype == np.float32
    assert np.abs(frame.depth_m - create_noisy_images(41)[0] / 1000).max() < 0.0005
    assert frame.colour_bgr[30, 30].tolist() == pytest.approx(get_expected_bgr(41), abs=2)


def test_the_default_modes_of_a_d435_are_read_and_aligned(tmp_path):
    images = np.full((480, 848), 1500, np.uint16), np.zeros((480, 640, 3), np.uint8)
    path = write_wrapper_bag(
        tmp_path / "d435", range(2), create_images=lambda _: images, colour_focal_px=612, depth_focal_px=425
    )
    recording = open_recording(path)
    assert recording.read_frame(0).depth_m.shape == (480, 848)
    assert align_recording(recording).read_frame(0).depth_m.shape == (480, 640)


@pytest.mark.parametrize("storage", ["bag", "sqlite3"])
@pytest.mark.parametrize(
    ("extrinsics_topic", "tf_static"),
    [
        (None, DEPTH_TO_COLOUR),
        (np.linalg.inv(DEPTH_TO_COLOUR), DEPTH_TO_COLOUR),
        (DEPTH_TO_COLOUR, np.linalg.inv(DEPTH_TO_COLOUR)),
    ],
)
def test_extrinsics_come_from_tf_static_unless_it_is_inverted(tmp_path, storage, extrinsics_topic, tf_static):
    path = write_wrapper_bag(tmp_path / "run", [0], storage, extrinsics_topic=extrinsics_topic, tf_static=tf_static)
    assert open_recording(path).rig.depth_to_colour == pytest.approx(DEPTH_TO_COLOUR)


def test_unaligned_depth_is_preferred_where_it_has_extrinsics(tmp_path):
    streams = {"depth_streams": ("depth", ALIGNED)}
    assert open_recording(write_wrapper_bag(tmp_path / "a", [0], **streams)).intrinsics.fx == 50
    rig = open_recording(write_wrapper_bag(tmp_path / "b", [0], extrinsics_topic=None, **streams)).rig
    assert (rig.is_aligned, rig.depth.intrinsics.fx) == (True, 70)


def test_colour_is_optional_and_is_excluded_without_extrinsics(tmp_path):
    assert open_recording(write_wrapper_bag(tmp_path / "a", [0], colour_encoding=None)).rig.colour is None
    recording = open_recording(write_wrapper_bag(tmp_path / "b", [0], extrinsics_topic=None))
    assert (recording.rig.colour, recording.read_frame(0).colour_bgr) == (None, None)
    assert "/tf_static" in recording.notices[0].message


def test_several_cameras_are_named_and_one_is_chosen(permway, tmp_path):
    path = write_wrapper_bag(tmp_path / "run", [0], cameras=("/trolley/front", "/trolley/rear"))
    for arguments in [], ["--camera", "trolley"], ["--camera", "side"]:
        result = permway("ballast", path, "-o", tmp_path / "out", *arguments)
        assert result.exit_code == 2
        assert "--camera: '/trolley/front', '/trolley/rear'" in " ".join(result.stderr.split())
    assert [open_recording(path, name).intrinsics.fx for name in ("/trolley/front", "rear")] == [50, 51]


def test_a_split_bag_shares_the_extrinsics_of_its_first_file(tmp_path):
    path = write_wrapper_bag(tmp_path / "run", range(3))
    get_data_file(path).rename(path / "run_0.mcap")
    for index, numbers in (1, range(3, 6)), (2, []):
        part = write_wrapper_bag(tmp_path / f"part{index}", numbers, extrinsics_topic=None)
        get_data_file(part).rename(path / f"run_{index}.mcap")
    for given in path, path / "run_1.mcap", path / "metadata.yaml", list(path.glob("*.mcap")):
        assert_frames_equal(open_recording(given), range(6))
    shutil.copy(path / "run_0.mcap", path / "run_3.mcap")
    with pytest.raises(InputError, match="cover the same time"):
        open_recording(path)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"depth_streams": ()}, "holds no depth"), ({"depth_encoding": "16UC1; jpeg compressed mono8"}, "not 16-bit")],
)
def test_a_bag_without_usable_depth_is_rejected(tmp_path, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        open_recording(write_wrapper_bag(tmp_path / "run", range(3), **options))


@pytest.mark.parametrize("storage", ["bag lz4", "sqlite3", "mcap", "mcap storage", "mcap file"])
def test_a_truncated_bag_is_read_up_to_its_end(tmp_path, storage):
    file = get_data_file(write_wrapper_bag(tmp_path / "run", range(80), storage, create_images=create_noisy_images))
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 6 // 10])
    recording = open_recording(file)
    assert 30 < len(recording) < 60
    assert f"ends after {len(recording)} frames" in recording.notices[0].message
    assert recording.read_frame(30).depth_m * 1000 == pytest.approx(create_noisy_images(30)[0])


def test_a_decompressed_copy_is_limited_in_size_and_deleted(tmp_path, monkeypatch):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    recording = open_recording(write_wrapper_bag(tmp_path / "run", [0], "sqlite3 file"))
    assert len(list(temporary_directory.iterdir())) == 1
    (tmp_path / "zeros.db3.zstd").write_bytes(zstd.compress(bytes(10**6)) * 200)
    with pytest.raises(InputError, match="over 100 times"):
        open_recording(tmp_path / "zeros.db3.zstd")
    del recording
    gc.collect()
    assert not list(temporary_directory.iterdir())


@pytest.mark.parametrize(
    ("storage", "depth_encoding"),
    [
        ("bag", "16UC1; compressedDepth rvl"),
        ("sqlite3", "32FC1; compressedDepth png"),
        ("mcap", "32FC1"),
        ("mcap storage", "16UC1"),
        ("mcap message", "16UC1"),
        ("sqlite3 file", "16UC1"),
    ],
)
def test_mutated_bags_give_frames_or_raise_input_error(tmp_path, storage, depth_encoding):
    options = {"depth_encoding": depth_encoding, "tf_static": DEPTH_TO_COLOUR, "gnss_clock_offset_s": 0}
    path = write_wrapper_bag(tmp_path / "run", range(3), storage, colour_encoding="png compressed bgr8", **options)
    rng, file, outcomes = np.random.default_rng(0), get_data_file(path), set()
    valid_data = np.frombuffer(file.read_bytes(), np.uint8)
    varying_offsets = np.flatnonzero(valid_data[4:] != valid_data[:-4])
    for _ in range(150):
        data, mutation_count = valid_data.copy(), rng.integers(1, 12)
        data[rng.choice(varying_offsets, mutation_count)] = rng.integers(0, 256, mutation_count)
        file.write_bytes(data[: rng.integers(len(data) * 4)].tobytes())
        try:
            recording = align_recording(open_recording(path))
            outcomes |= {frame.depth_m.dtype.name for frame in recording.read_frames(recording.indices)}
        except InputError as error:
            outcomes.add("rejected" if "\n" not in str(error) else str(error))
    assert outcomes == {"float32", "rejected"}


@pytest.mark.parametrize("clock_offset_s", [0, 18])
def test_gnss_fixes_are_on_the_clock_of_the_frames(tmp_path, clock_offset_s):
    path = write_wrapper_bag(tmp_path / "run", range(10), gnss_clock_offset_s=clock_offset_s)
    latitudes, _ = open_recording(path).gnss_track.interpolate_coordinates(DATE_S + np.arange(10) / FPS)
    assert latitudes == pytest.approx(get_expected_latitude(np.arange(10)), abs=1e-8)


def test_a_bag_gives_the_same_bays_as_a_directory_and_locates_them(tmp_path):
    directory = simulate_track(tmp_path / "images", TrackSpec(seed=5, bay_count=8), RecordingSpec(width_px=424))
    recording = open_recording(directory)
    streams = [sorted((directory / name).iterdir()) for name in ("depth", "color")]
    expected_bays = survey_ballast(directory, tmp_path / "out").bays
    assert len(expected_bays) >= 8
    path = write_wrapper_bag(
        tmp_path / "run",
        recording.indices,
        depth_streams=(ALIGNED,),
        create_images=lambda number: [cv2.imread(paths[number], cv2.IMREAD_UNCHANGED) for paths in streams],
        colour_focal_px=recording.intrinsics.fx,
        gnss_clock_offset_s=0,
    )
    bays = survey_ballast(path, tmp_path / "out").bays
    assert [replace(bay, latitude=None, longitude=None) for bay in bays] == list(expected_bays)
    latitudes = [bay.latitude for bay in bays[1:-1]]
    assert 52 <= latitudes[0] < latitudes[-1] <= get_expected_latitude(len(recording))


def test_the_sdks_zstd_compressed_yuyv_is_read(shared):
    frame = open_recording(shared / "cases/recordings/yuyv-compressed.db3").read_frame(0)
    assert frame.fault == ""
    assert frame.colour_bgr[0, 0].tolist() == pytest.approx([77, 255, 106], abs=1)  # Y 200, U and V 60


def test_a_gpx_track_is_interpolated_across_the_antimeridian(tmp_path):
    points = '<trkpt lat="1" lon="{}"><time>2026-01-01T00:00:0{}Z</time></trkpt>'
    (path := tmp_path / "track.gpx").write_text(f"<gpx>{points.format(179.9, 0)}{points.format(-179.9, 2)}</gpx>")
    track = read_gpx(path)
    assert track.interpolate_coordinates(track.times_s[:1] + 1)[1] == pytest.approx([180])
