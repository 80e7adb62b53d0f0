"""Poses from tie points, through `permway photos`, on views of level ground whose true poses are known."""

import cv2
import numpy as np
import pytest
from photo_factory import (
    FOCAL_PX,
    GRID,
    build_dji_tags,
    generate_ground_texture,
    parse_poses,
    render_view,
    to_latitude_longitude,
    write_photo,
)
from pytest import approx

from permway import read_poses
from permway.assets.orientation import flight
from permway.geo.camera import build_rotation

pytestmark = pytest.mark.usefixtures("memoized_orientation")

GROUND = generate_ground_texture()
# East, north and yaw of each photo.
OUT_AND_BACK = [(0, north, 0) for north in range(-25, 26, 10)] + [(15, north, 180) for north in range(25, -26, -10)]
RTK = {"RtkFlag": 50, "RtkStdLat": 0.02, "RtkStdLon": 0.02}


def write_photos(directory, yaw_errors=0, position_errors_m=0, pitch=-90, stated_pitch=None, render=None, **tags):
    yaw_errors, position_errors_m = np.broadcast_to(yaw_errors, 12), np.broadcast_to(position_errors_m, (12, 3))
    for index, (east_m, north_m, yaw) in enumerate(OUT_AND_BACK):
        pixels = (render or (lambda *pose: render_view(GROUND, *pose)))(east_m, north_m, yaw, pitch)
        xmp = build_dji_tags(yaw + yaw_errors[index] + 0.1, pitch if stated_pitch is None else stated_pitch, **tags)
        east_m, north_m, altitude_m = np.add((east_m, north_m, 140), position_errors_m[index]).tolist()
        write_photo(
            directory / f"{index}.jpg",
            to_latitude_longitude(east_m, north_m),
            altitude=altitude_m,
            xmp=xmp,
            pixels=pixels,
        )
    return directory


def compute_angle_errors_deg(photos, pitch=-90):
    actual = build_rotation(*np.transpose([(photo.yaw_deg, photo.pitch_deg, photo.roll_deg) for photo in photos]))
    expected = build_rotation([yaw for _, _, yaw in OUT_AND_BACK], pitch, 0)
    return np.degrees(np.linalg.norm(actual - expected, axis=(1, 2)) / np.sqrt(2))


def compute_position_errors_m(photos):
    east_m, north_m = GRID.to_metres([photo.latitude for photo in photos], [photo.longitude for photo in photos])
    actual_m = np.c_[east_m, north_m, [photo.altitude_m for photo in photos]]
    return actual_m - [(east_m, north_m, 140) for east_m, north_m, _ in OUT_AND_BACK]


def get_subjects(result, code):
    return [notice.subject for notice in result.notices if notice.code == code]


@pytest.mark.parametrize(("pitch", "error"), [(-90, 180), (-90, -70), (-45, 180), (-45, 90)])
def test_a_strip_with_a_wrong_yaw_is_corrected(tmp_path, pitch, error):
    result = read_poses(write_photos(tmp_path, [0] * 6 + [error] * 6, pitch=pitch))
    assert compute_angle_errors_deg(result.photos, pitch).max() < 1
    assert get_subjects(result, "angles_corrected") == ["6.jpg to 11.jpg"]


@pytest.mark.parametrize("errors", [{"yaw_errors": 8}, {"yaw_errors": [0, 0, 180, *[0] * 9]}, {"stated_pitch": -60}])
def test_wrong_angles_are_corrected(tmp_path, errors):
    assert compute_angle_errors_deg(read_poses(write_photos(tmp_path, **errors)).photos).max() < 1


@pytest.mark.parametrize(
    ("rows", "error_m"),
    [([3], (900, 0, 0)), ([3], (0, -10, 0)), (range(6, 12), (4, 3, 0)), (range(6, 12), (0, 0, 34))],
    ids=["spike", "stale fix", "second battery", "altitude jump"],
)
def test_wrong_positions_are_aligned_to_one_frame(tmp_path, rows, error_m):
    errors_m = np.outer(np.isin(range(12), rows), error_m)
    photos = read_poses(write_photos(tmp_path, position_errors_m=errors_m)).photos
    remaining_m = compute_position_errors_m(photos)
    assert np.ptp(remaining_m, axis=0).max() < 1
    assert np.linalg.norm(remaining_m[:, :2], axis=1).max() < 2.45 * photos[0].position_accuracy_m < 10


def test_the_accuracy_follows_the_images_and_not_the_tags_alone(tmp_path):
    noise_m = np.random.default_rng(0).normal(0, 1.5, (12, 3))
    precise, overstated = (
        read_poses(write_photos(tmp_path / name, position_errors_m=errors_m, **RTK)).photos
        for name, errors_m in (("precise", 0), ("overstated", noise_m))
    )
    assert max(photo.position_accuracy_m for photo in precise) < 0.05
    assert min(photo.position_accuracy_m for photo in overstated) > 0.4


def test_accurate_poses_are_unchanged(tmp_path):
    photos = read_poses(write_photos(tmp_path, yaw_errors=-0.1)).photos
    assert all(photo.is_oriented for photo in photos)
    assert compute_angle_errors_deg(photos).max() < 0.05
    assert np.abs(compute_position_errors_m(photos)).max() < 0.03


def test_sections_are_blended_without_a_seam(tmp_path, monkeypatch):
    monkeypatch.setattr(flight, "SECTION_SIZE", 6)
    monkeypatch.setattr(flight, "MARGIN_SIZE", 4)
    photos = read_poses(write_photos(tmp_path, yaw_errors=10, **RTK)).photos
    assert compute_angle_errors_deg(photos).max() < 0.3
    assert np.abs(compute_position_errors_m(photos)).max() < 0.1


def test_fixed_poses_are_the_tags(permway, tmp_path):
    poses = parse_poses(permway("photos", write_photos(tmp_path, yaw_errors=8), "--fixed-poses")).values()
    assert [pose["yaw"] for pose in poses] == approx([8.1] * 6 + [188.1] * 6)
    assert {pose["focal_px"] for pose in poses} == {FOCAL_PX}


def test_a_photo_with_no_ties_keeps_its_tags_with_the_flight_s_measured_accuracy(tmp_path):
    def render_view_or_blank(east_m, north_m, *angles):
        return render_view(GROUND * ((east_m, north_m) != (0, 5)), east_m, north_m, *angles)

    result = read_poses(write_photos(tmp_path, yaw_errors=8, render=render_view_or_blank))
    assert get_subjects(result, "photo_not_oriented") == ["3.jpg"]
    assert (result.photos[3].yaw_deg, result.photos[3].angle_accuracy_deg) == approx((8.1, 8.1), abs=1)


def test_a_survey_decodes_each_photo_once(permway, tmp_path, monkeypatch):
    photos = write_photos(tmp_path / "photos", render=lambda *pose: cv2.resize(render_view(GROUND, *pose), (960, 720)))
    (labels := tmp_path / "labels").mkdir()
    for index in range(0, 12, 3):  # The photos with no labels still provide tie points.
        (labels / f"{index}.txt").write_text("")
    decoded, decode = [], cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda data, flags: (decoded.append(bytes(data[:2])), decode(data, flags))[1])
    assert "Oriented: 12 of 12 photos" in permway("assets", photos, "--labels", labels, "-o", tmp_path).stdout
    assert decoded.count(b"\xff\xd8") == len(OUT_AND_BACK)


@pytest.mark.parametrize("course", [115, 160, 290])
def test_swapped_coordinates_on_a_straight_flight_are_detected(permway, tmp_path, course):
    rows = []
    for index, along_m in enumerate(range(-35, 36, 10)):
        east_m, north_m = along_m * np.sin(np.radians(course)), along_m * np.cos(np.radians(course))
        write_photo(tmp_path / f"photos/{index}.jpg", pixels=render_view(GROUND, east_m, north_m, course, -90))
        rows.append(",".join(map(str, (f"{index}.jpg", *to_latitude_longitude(east_m, north_m), course, -90))))

    def list_poses(header, *options):
        (tmp_path / "coords.csv").write_text("\n".join([header, *rows]))
        return permway("photos", tmp_path / "photos", "--coords", tmp_path / "coords.csv", *options)

    assert "--axes swapped (latitude 52." in list_poses("photo,lon,lat,yaw,pitch").error_message
    expected = list_poses("photo,lat,lon,yaw,pitch").stdout
    assert list_poses("photo,lon,lat,yaw,pitch", "--axes", "swapped").stdout == expected
    assert "It was corrected" in list_poses("photo,lon,lat,yaw,pitch", "--axes", "as-written").stderr


# Each 10 m step shifts this pattern by just under four periods, so it aliases to a small backward motion.
TILES = np.tile(GROUND[:104:4, :104:4], (93, 93))


@pytest.mark.parametrize(
    "render",
    [
        lambda *pose: np.full((360, 480), 90, np.uint8),
        lambda *pose: GROUND[:360, :480],
        lambda *pose: render_view(TILES, *pose),
        lambda *pose: render_view(np.tile(GROUND[:110], (22, 1))[:2400], *pose),
        lambda east, north, *_: np.random.default_rng([east, north + 99]).integers(0, 255, (360, 480), np.uint8),
    ],
    ids=["featureless", "identical", "tiles", "sleepers", "unrelated"],
)
def test_uninformative_images_do_not_degrade_the_poses(tmp_path, render):
    photos = read_poses(write_photos(tmp_path, render=render)).photos
    assert compute_angle_errors_deg(photos).max() < 0.5
    assert np.abs(compute_position_errors_m(photos)).max() < 0.5
