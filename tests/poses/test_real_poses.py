"""Files as real cameras and tools wrote them."""

import csv
import runpy
from pathlib import Path

import numpy as np
import pytest
from photo_factory import get_values, parse_poses, write_photo
from pytest import approx

from permway import read_poses

BENCHMARK = runpy.run_path(Path(__file__).parents[2] / "benchmarks/accuracy_poses.py")


@pytest.mark.parametrize(
    ("photo", "expected"),
    [
        ("photos/brighton-beach/images/DJI_0018.JPG", [46.84260708, -91.99455989, 198.309, 45, -89.9, 0]),
        ("photos/p4rtk-oblique/images/100_0005_0018.tif", [24.68027804, 120.9517016, 186.57, 92.9, -60, 0]),
        ("photos/odd/sony_qx1_orientation3.JPG", [33.203728, 126.277475, -249, None, None, None]),
        ("photos/odd/landscape_6.jpg", [None] * 6),
        ("photos/odd/tiny_drone_image.jpg", [41.22636995, -81.70550109, 438.189, 274.931, -87.64, 6.699]),
        ("photos/odd/sentera_IMG_00001.jpg", [37.2085625, -113.27069875, 1040.573, 89.973, -89.912, 0.034]),
        ("positions/sensefly-geoinfo/IMG_2168.JPG", [37.5442295, 139.0407716, 259.775, 132.95, -89.449, 12.24]),
    ],
)
def test_tags(permway, shared, photo, expected):
    (pose,) = parse_poses(permway("photos", shared / "real" / photo)).values()
    assert get_values(pose) == approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("table", "photo", "expected"),
    [
        (
            "dji-m300-ppk/DJI_202211061253_001_Timestamp.MRK",
            "DJI_20221106125457_0001.JPG",
            [14.51726464, 101.01860978, 16.455],
        ),
        ("dji-m300-ppk/PrecGeoTag_PPK.csv", "DJI_0001.JPG", [14.517286107, 101.018617714, 4.207]),
        (
            "dji-m300-ppk/other-flight/TransformedPOS3.csv",
            "00001.JPG",
            [13.79502029, 100.80370978, 0, 58.02, -44.99, -0.03],
        ),
        (
            "exiftool-csv/image_metadata.csv",
            "DJI_20251002120847_0345_D.JPG",
            [-8.29425, 115.4618306, 1131.876, -90.1, -80],
        ),
        (
            "odm-geo/geo.txt",
            "e4a3e19e-7cd8-4906-b536-b9d2c3bb843a.JPG",
            [48.1022057, -1.4044715, 65.272, 161.501, -62.263, 1.877],
        ),
        (
            "sensefly-geoinfo/snowpea1_geoinfo.txt",
            "IMG_2166.JPG",
            [37.5448893, 139.0398406, 255.848, 149.45, -84.784, 3.981],
        ),
    ],
)
def test_tables(permway, shared, tmp_path, table, photo, expected):
    write_photo(tmp_path / photo)
    pose = parse_poses(permway("photos", tmp_path, "--coords", shared / "real/positions" / table))[photo]
    assert get_values(pose)[: len(expected)] == approx(expected, abs=1e-7)


def test_a_table_with_injected_faults(permway, shared, tmp_path):
    table = shared / "real/positions/exiftool-csv/issue_image_metadata.csv"
    for row in csv.DictReader(table.read_text().splitlines()):
        write_photo(tmp_path / row["FileName"])
    result = permway("photos", tmp_path, "--coords", table, "--fixed-poses")
    assert sum(pose["latitude"] is None for pose in parse_poses(result).values()) == 5
    assert result.stderr.count("is out of range") == 2


def test_orientation_reduces_the_tie_point_error(shared):
    directory = shared / "real/photos/brighton-beach"
    assert np.median(BENCHMARK["measure_tie_point_gaps_m"](directory, read_poses(directory / "images").photos)) <= 2.5


@pytest.mark.parametrize(("table", "median_m"), [(None, 2.1), ("odm_lla_rpy.csv", 2.1), ("odm_xyz_opk.csv", 0.3)])
def test_rays_with_distortion_intersect_the_ground_points(shared, table, median_m):
    assert (
        np.median(BENCHMARK["measure_ground_point_errors_m"](shared / "real/photos/p4rtk-oblique", table)) <= median_m
    )
