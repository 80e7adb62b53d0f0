import pickle
from dataclasses import astuple
from functools import partial

import cv2
import lz4.frame
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from realsense_factory import DATE_S, FPS, get_expected_bgr, get_expected_depth_m, write_bag, write_db3

from permway.ballast.recording import Camera, Intrinsics, Rig, align_recording, open_recording
from permway.ballast.recording.align import align_depth, undistort_colour
from permway.ballast.recording.ros.lz4_prefix import decompress_lz4_prefix
from permway.errors import InputError

WRITERS = {
    "bag": write_bag,
    "bag in BGR and tenths of a millimetre": partial(write_bag, encoding="bgr8", unit_m=0.0001),
    "bag uncompressed": partial(write_bag, compression=None),
    "bag in bzip2": partial(write_bag, compression="BZ2"),
    "bag with several frames a chunk": partial(write_bag, chunk_bytes=100_000),
    "bag on the camera's own clock": partial(write_bag, clock_start_s=360),
    "bag whose colour arrives a frame late": partial(write_bag, colour_lag_s=1 / FPS),
    "db3": partial(write_db3, unit_m=0.00025),
    "db3 in zstd": partial(write_db3, zstd=True),
    "db3 of PNGs": partial(write_db3, png=True),
}


def assert_frames_equal(recording, numbers):
    frames = list(recording.read_frames(range(len(numbers))))
    assert [frame.time_s - DATE_S for frame in frames] == pytest.approx([n / FPS for n in numbers], abs=1e-3)
    assert [frame.colour_time_s for frame in frames] == pytest.approx([frame.time_s for frame in frames], abs=1e-3)
    assert [frame.depth_m[32, 48] for frame in frames] == pytest.approx([get_expected_depth_m(n) for n in numbers])
    assert [frame.colour_bgr[0, 0].tolist() for frame in frames] == [get_expected_bgr(n) for n in numbers]


@pytest.mark.parametrize("file_format", WRITERS)
def test_every_frame_is_read_with_its_own_colour_unit_and_date(tmp_path, file_format):
    recording = pickle.loads(pickle.dumps(open_recording(WRITERS[file_format](tmp_path / "run #1?.x", range(12)))))
    assert (len(recording), recording.intrinsics.fx, recording.notices) == (12, 50, ())
    assert (recording.rig.colour.intrinsics.fx, recording.rig.is_aligned) == (70, False)
    assert recording.rig.depth_to_colour[:3, 3] == pytest.approx([0.015, 0, 0])
    assert_frames_equal(align_recording(recording), range(12))
    assert_frames_equal(recording, range(12))
    assert recording.captured == "2026-09-21T14:13:20+00:00"


def test_a_slice_keeps_its_indices(tmp_path):
    sliced = (
        open_recording(write_bag(tmp_path / "a.bag", range(12))).slice_frames(range(4, 9)).slice_frames(range(6, 8))
    )
    assert [(frame.index, frame.colour_bgr[0, 0, 0]) for frame in sliced.read_frames([7, 6])] == [(7, 7), (6, 6)]


@pytest.mark.parametrize("file_format", ["bag", "bag uncompressed", "bag with several frames a chunk", "db3"])
@pytest.mark.parametrize("fraction", [0.5, 0.61, 0.73])
def test_a_truncated_file_is_read_up_to_its_end(tmp_path, file_format, fraction):
    path = WRITERS[file_format](tmp_path / "cut", range(100))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    recording = open_recording(path)
    assert 100 * fraction - 15 < len(recording) < 100
    assert f"ends after {len(recording)} frames" in recording.notices[0].message
    assert_frames_equal(recording, range(len(recording) - 1))


def test_a_gap_is_measured_and_reported(tmp_path):
    recording = open_recording(write_bag(tmp_path / "a.bag", [0, 1, 2, 4, 5, 6, 16, 17]))
    assert [entry.skipped_count for entry in recording.entries] == [0, 0, 0, 1, 0, 0, 9, 0]
    assert [notice.message for notice in recording.notices] == [
        "has a gap of 1.0 s after frame 5.",
        "dropped one or two frames after frame 2.",
    ]


def test_depth_without_colour_uses_the_depth_intrinsics(tmp_path):
    recording = open_recording(write_bag(tmp_path / "a.bag", range(3), encoding=None))
    frame = next(recording.read_frames([2]))
    assert (recording.intrinsics.fx, frame.colour_bgr, frame.fault) == (50, None, "")
    assert "no colour" in recording.notices[0].message


def test_one_damaged_frame_does_not_affect_the_others(tmp_path):
    path = write_bag(tmp_path / "a.bag", range(9))
    chunk_offset, _ = open_recording(path).get_entry(4).depth_key.location
    data = bytearray(path.read_bytes())
    data[chunk_offset + 48 : chunk_offset + 60] = bytes(12)
    path.write_bytes(data)
    frames = list(open_recording(path).read_frames(range(9)))
    assert [frame.index for frame in frames if frame.fault] == [4]
    assert not frames[4].depth_m.any()


def test_the_files_of_one_run_join_in_order_of_time(tmp_path):
    paths = [write_bag(tmp_path / "run10.bag", range(15, 20)), write_db3(tmp_path / "run9.db3", range(5))]
    for recording in open_recording(paths), open_recording(tmp_path):
        assert_frames_equal(recording, [*range(5), *range(15, 20)])
        assert [entry.number for entry in recording.entries] == list(range(10))
        assert recording.get_entry(5).skipped_count == 10
        assert recording.captured == "2026-09-21T14:13:20+00:00"


def test_files_that_are_not_one_run_are_rejected(tmp_path):
    path = write_bag(tmp_path / "a.bag", range(5))
    with pytest.raises(InputError, match="cover the same time"):
        open_recording([path, write_db3(tmp_path / "a.db3", range(5))])
    with pytest.raises(InputError, match="different cameras"):
        open_recording([path, write_bag(tmp_path / "b.bag", range(5, 9), encoding=None)])


@pytest.mark.parametrize("file_format", ["bag", "bag uncompressed", "db3", "db3 in zstd", "db3 of PNGs"])
def test_mutated_files_give_frames_or_raise_input_error(tmp_path, file_format):
    rng, path = np.random.default_rng(0), WRITERS[file_format](tmp_path / "fuzzed", range(3))
    valid_data = np.frombuffer(path.read_bytes(), np.uint8)
    varying_offsets, outcomes = np.flatnonzero(valid_data[2:] != valid_data[:-2]), set()
    for _ in range(150):
        data = valid_data.copy()
        data[rng.choice(varying_offsets, 4)] = rng.integers(0, 256, 4)
        path.write_bytes(data[: rng.integers(len(data) * 4)].tobytes())
        try:
            recording = open_recording(path)
            outcomes |= {frame.depth_m.dtype.name for frame in recording.read_frames(range(len(recording)))}
        except InputError:
            outcomes.add("rejected")
    assert outcomes == {"float32", "rejected"}


@given(st.lists(st.tuples(st.binary(min_size=1, max_size=40), st.integers(1, 40)), min_size=1), st.integers(1, 600))
def test_the_lz4_prefix_equals_the_start_of_the_content(runs, byte_count):
    data = b"".join(run * count for run, count in runs)
    byte_count = min(byte_count, len(data))
    assert decompress_lz4_prefix(lz4.frame.compress(data), byte_count)[:byte_count] == data[:byte_count]


@pytest.mark.parametrize("baseline_m", [0.015, -0.059])
def test_aligned_depth_matches_forward_projection(baseline_m):
    depth, colour = Intrinsics(848, 480, 425, 425, 420, 243), Intrinsics(640, 480, 612, 613, 323, 236)
    rotation, translation = cv2.Rodrigues(np.array([0.01, -0.013, 0.008]))[0], (baseline_m, 0.001, -0.002)
    rows, columns = np.mgrid[:480, :848]
    z = 1.2 + rows / 800 - 0.17 * (abs(columns - 300) < 12)  # tilted ground, and a rail
    points = np.stack([(columns - depth.cx) / depth.fx * z, (rows - depth.cy) / depth.fy * z, z], -1)
    x, y, z_m = np.moveaxis(points @ rotation.T + translation, -1, 0)
    u, v = np.rint(x / z_m * colour.fx + colour.cx).astype(int), np.rint(y / z_m * colour.fy + colour.cy).astype(int)
    in_view = (u >= 0) & (u < 640) & (v >= 0) & (v < 480)

    colour_camera = Camera(colour, (), tuple(rotation.ravel()), translation)
    aligned = align_depth(z.astype(np.float32), Rig(Camera(depth), colour_camera))
    is_accurate = np.abs(aligned[v[in_view], u[in_view]] - z_m[in_view]) < 0.002
    assert is_accurate.mean() > 0.99
    assert is_accurate[(abs(columns - 300) < 9)[in_view]].mean() > 0.99


def test_a_colour_image_is_undistorted():
    image = np.zeros((200, 200, 3), np.uint8)
    image[100, 172] = 255  # 100 + 100 * 0.8 * (1 - 0.156 * 0.8**2)
    camera = Camera(Intrinsics(200, 200, 100, 100, 100, 100), (-0.156, 0, 0, 0, 0))
    undistorted = undistort_colour(image, Rig(camera, camera))
    assert undistorted[100, :, 0].argmax() == 180
    assert align_depth(np.float32(image[..., 0]), Rig(camera, camera))[100, 180] == 255


def test_the_sdks_own_bag_and_db3_agree(shared):
    bag, db3 = (open_recording(shared / f"ballast/realsense/short.{file_format}") for file_format in ("bag", "db3"))
    assert len(bag) == len(db3) == 10
    for bag_frame, db3_frame in zip(bag.read_frames([0, 9]), db3.read_frames([0, 9]), strict=True):
        assert np.array_equal(bag_frame.colour_bgr, db3_frame.colour_bgr)
        assert np.mean(np.abs(bag_frame.depth_m - db3_frame.depth_m) < 1e-4) > 0.999
        assert bag_frame.time_s == pytest.approx(db3_frame.time_s, abs=1e-4)


def test_a_real_d435_bag_is_read(shared):
    recording = open_recording(shared / "real/realsense/office-bag")
    depth, colour = astuple(recording.rig.depth.intrinsics), astuple(recording.rig.colour.intrinsics)
    assert colour == pytest.approx((640, 480, 613.204, 613.419, 319.939, 239.183), abs=1e-3)
    assert depth == pytest.approx((640, 480, 390.431, 390.431, 331.388, 242.187), abs=1e-3)
    assert recording.rig.depth_to_colour[0, 3] == pytest.approx(0.0143, abs=5e-5)
    depths_mm = [np.rint(frame.depth_m * 1000) for frame in recording.read_frames(recording.indices)]
    assert [(np.median(depth[depth > 0]), depth[240, 320]) for depth in depths_mm] == [(1471, 1536), (1478, 1540)]
