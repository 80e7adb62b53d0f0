import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from photo_factory import build_dji_tags, get_values, parse_poses, to_latitude_longitude, write_photo
from PIL import Image
from PIL.ExifTags import Base
from pytest import approx

from permway.assets.poses.metadata import read_photo_metadata
from permway.assets.poses.pose import Attitude
from permway.files.images import read_header
from permway.geo.camera import build_rotation

DEWARP = {"DewarpData": "2018-09-07;1600,1600,40,-24,-0.2,0.1,0.01,0.02,0", "CalibratedOpticalCenterX": 960}
PHASE_ONE = {"aerialgps:GPSIMUYaw": "3015708/10000", "aerialgps:GPSIMUPitch": "-850000/10000", "Camera:Pitch": 5}


@pytest.mark.parametrize(
    ("xmp", "angles"),
    [
        (build_dji_tags(-30.5, -45, 1, FlightYawDegree=10), [-30.5, -45, 1]),
        (build_dji_tags(10, -90, 180), [190, -90, 0]),
        (
            {"drone-dji:FlightYawDegree": "+12.0", "drone-dji:GimbalPitchDegree": -60},
            [12, -60, 0],
        ),
        (PHASE_ONE, [301.571, -85, 0]),
        ({"Camera:Yaw": 90, "Camera:Pitch": 30, "Camera:Roll": 2}, [90, -60, 2]),
        ({"sensefly:Heading": 133, "sensefly:PitchAngle": 1, "sensefly:RollAngle": 12}, [133, -89, 12]),
        ({"Camera:Yaw": "0/0", "Camera:Pitch": "nan"}, [None] * 3),
    ],
)
def test_each_manufacturers_angles(permway, tmp_path, xmp, angles):
    write_photo(tmp_path / "a.jpg", (-33.5, -70.25), xmp=xmp)
    assert get_values(parse_poses(permway("photos", tmp_path))["a.jpg"]) == approx([-33.5, -70.25, 140, *angles])


def test_magnetic_yaw_becomes_true(permway, tmp_path):
    xmp = PHASE_ONE | {"aerialgps:GPSIMUYawRef": "M"}
    write_photo(tmp_path / "a.jpg", (52.2, 21.0), xmp=xmp, exif={Base.DateTimeOriginal: "2020:06:01 10:00:00"})
    assert parse_poses(permway("photos", tmp_path))["a.jpg"]["yaw"] == approx(301.57 + 6.2, abs=0.3)


@given(st.floats(0, 360), st.floats(-90, 90), st.floats(-180, 180))
def test_every_attitude_convention_preserves_the_rotation(yaw, pitch, roll):
    rotation = build_rotation(yaw, pitch, roll)
    assert Attitude.from_gimbal(yaw, pitch, roll).rotation == approx(rotation, abs=1e-6)
    assert Attitude.from_rotation(rotation).rotation == approx(rotation, abs=1e-6)


@pytest.mark.parametrize(("flag", "accuracy_m"), [(50, 0.02), (34, None), (16, None)])
def test_rtk_sigmas_require_a_fix(permway, tmp_path, flag, accuracy_m):
    write_photo(tmp_path / "a.jpg", (1, 2), xmp=build_dji_tags(5, RtkFlag=flag, RtkStdLat=0.01, RtkStdLon=0.02))
    assert parse_poses(permway("photos", tmp_path))["a.jpg"]["accuracy_m"] == accuracy_m


SENSOR = {Base.FocalLength: 10, Base.FocalPlaneXResolution: 4000, Base.FocalPlaneResolutionUnit: 3}


@pytest.mark.parametrize(
    ("exif", "xmp", "focal_px"),
    [
        (SENSOR | {Base.ExifImageWidth: 4800}, {}, 400),
        (SENSOR | {Base.ExifImageWidth: 2400, Base.FocalLengthIn35mmFilm: 30}, {}, 416.03),
        (SENSOR | {Base.ExifImageWidth: 480}, {}, None),
        ({Base.ExifImageWidth: 480}, build_dji_tags(5, **DEWARP), 400),
        ({Base.ExifImageWidth: 1920}, build_dji_tags(5, CalibratedFocalLength=1600), 400),
    ],
)
def test_focal_length_of_a_resized_photo(permway, tmp_path, exif, xmp, focal_px):
    write_photo(tmp_path / "a.jpg", (1, 2), exif=exif, xmp=xmp)
    result = permway("photos", tmp_path)
    assert parse_poses(result)["a.jpg"]["focal_px"] == focal_px
    assert ("--focal-px" in result.stderr) == (focal_px is None)


def test_a_dewarped_photo_is_not_corrected_twice(tmp_path):
    path = write_photo(tmp_path / "a.jpg", (1, 2), xmp=build_dji_tags(5, **DEWARP, DewarpFlag=1))
    assert not any(read_photo_metadata(path, "a").intrinsics.distortion)


def compute_world_ray(path, pixel):
    photo = read_photo_metadata(path, path.name).to_record(1)
    return build_rotation(photo.yaw_deg, photo.pitch_deg, photo.roll_deg) @ photo.intrinsics.unproject(pixel)


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_exif_orientation_preserves_the_sensors_rays(tmp_path, orientation):
    reference = write_photo(tmp_path / "a.jpg", (1, 2), xmp=build_dji_tags(25, -85, **DEWARP))
    tagged = write_photo(tmp_path / "b.jpg", (1, 2), xmp=build_dji_tags(25, -85, **DEWARP), orientation=orientation)
    upright = read_header(tagged).to_upright(np.array([[50.0, 80, 50, 80]]))[0, :2]
    assert compute_world_ray(tagged, upright) == approx(compute_world_ray(reference, (50, 80)))


@pytest.mark.parametrize(("orientation", "stored_shape"), [(3, (360, 480)), (6, (480, 360)), (8, (480, 360))])
def test_rotated_pixels_with_a_compensating_exif_orientation(tmp_path, orientation, stored_shape):
    reference = write_photo(tmp_path / "a.jpg", (1, 2), xmp=build_dji_tags(25, -40))
    pixels = np.zeros(stored_shape, np.uint8)
    rotated = write_photo(
        tmp_path / "b.jpg", (1, 2), xmp=build_dji_tags(25, -40), orientation=orientation, pixels=pixels
    )
    assert compute_world_ray(rotated, (50, 80)) == approx(compute_world_ray(reference, (50, 80)))


def test_tiff(permway, tmp_path):
    with Image.open(write_photo(tmp_path / "a.jpg", (-10.5, 20.25), xmp=build_dji_tags(25, -40))) as photo:
        tags = photo.getexif()
        tags[Base.XMLPacket] = photo.info["xmp"]
        photo.save(tmp_path / "a.tif", exif=tags)
    poses = parse_poses(permway("photos", tmp_path))
    assert poses["a.tif"] == poses["a.jpg"]


def test_missing_hemisphere_is_never_guessed(permway, tmp_path):
    write_photo(tmp_path / "a.jpg", (-33.5, -70.25), has_hemisphere=False)
    result = permway("photos", tmp_path)
    assert parse_poses(result)["a.jpg"]["latitude"] is None
    assert "--hemisphere" in result.stderr
    explicit_pose = parse_poses(permway("photos", tmp_path, "--hemisphere", "sw"))["a.jpg"]
    write_photo(tmp_path / "b.jpg", (-33.501, -70.25))
    assert parse_poses(permway("photos", tmp_path))["a.jpg"] == explicit_pose
    assert get_values(explicit_pose, "latitude longitude") == [-33.5, -70.25]


@pytest.mark.parametrize(("position", "cause"), [((0, 0), "0, 0"), ((250, 20), "is out of range")])
def test_invalid_positions_are_discarded(permway, tmp_path, position, cause):
    write_photo(tmp_path / "a.jpg", position)
    result = permway("photos", tmp_path)
    assert parse_poses(result)["a.jpg"]["latitude"] is None
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("airframe", "step", "yaw"),
    [
        ({"FlightYawDegree": 88}, (10, 0), 88),
        ({}, (10, 0), None),
        ({}, (0, 10), 0),
        ({"FlightYawDegree": 1}, (10, 0), 0),
    ],
)
def test_yaw_stuck_at_zero(permway, tmp_path, airframe, step, yaw):
    for index in range(10):
        write_photo(
            tmp_path / f"{index}.jpg",
            to_latitude_longitude(index * step[0], index * step[1]),
            xmp=build_dji_tags(0, -40, **airframe),
        )
    result = permway("photos", tmp_path)
    assert {(pose["yaw"], pose["pitch"]) for pose in parse_poses(result).values()} == {(yaw, -40)}
    assert ("stuck" in result.stderr) == (yaw != 0)


def test_secondary_and_unreadable_files_are_skipped_and_reported(permway, tmp_path):
    for name in ("b/DJI_0001_W.JPG", "a/DJI_0001_W.JPG", "a/DJI_0001_T.JPG", "a/thumbs/DJI_0001_W.JPG"):
        write_photo(tmp_path / name, (1, 2))
    write_photo(tmp_path / "a/heat.jpg", (1, 2), xmp={"drone-dji:ImageSource": "InfraredCamera"})
    for name in ("a/._DJI_0001_W.JPG", "a/empty.jpg", "a/only.dng", "a/DJI_0001_W.dng"):
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    result = permway("photos", tmp_path)
    assert list(parse_poses(result)) == ["a/DJI_0001_W.JPG", "b/DJI_0001_W.JPG"]
    for name in ("_T.JPG", "thumbs/", "heat.jpg", "._DJI", "empty.jpg", "only.dng"):
        assert name in result.stderr


def test_no_photos(permway, tmp_path):
    assert "found no photos" in permway("photos", tmp_path).error_message
    assert "no such directory" in permway("photos", tmp_path / "missing").error_message


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_corrupt_tags_never_abort_the_command(permway, tmp_path):
    exif = SENSOR | {Base.ExifImageWidth: 4800, Base.DateTimeOriginal: "2020:06:01 10:00:00"}
    valid_bytes = write_photo(
        tmp_path / "valid.jpg", (1, 2), exif=exif, xmp=build_dji_tags(5, **DEWARP, RtkFlag=50)
    ).read_bytes()
    rng = random.Random(0)
    for index in range(300):
        corrupted = bytearray(valid_bytes)
        for _ in range(4):
            corrupted[rng.randrange(30, 650)] = rng.choice([0, 255, *b"0123456789e-/", rng.randrange(256)])
        (tmp_path / f"{index}.jpg").write_bytes(corrupted)
    result = permway("photos", tmp_path)
    poses = parse_poses(result)
    assert all(f"{index}.jpg" in poses or f"{index}.jpg:" in result.stderr for index in range(300))
