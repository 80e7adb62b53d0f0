import io
from datetime import UTC, datetime

import laspy
import lazrs
import numpy as np
import pytest
from laspy.header import GpsTimeType
from laspy.vlrs.known import GeoKeyEntryStruct, LasZipVlr
from pyproj import CRS

from permway.ballast.cloud.files import open_cloud, read_points
from permway.errors import InputError
from permway.geo.crs import WGS84, to_degrees

POINT_COUNT = 3000


def create_cloud(origin=(610_000, 483_900), crs="EPSG:2180", version="1.4", size=5):
    header = laspy.LasHeader(point_format=6 if version == "1.4" else 1, version=version)
    header.offsets, header.scales = np.array([*origin, 0]), np.full(3, size / 5000)
    if crs:
        header.add_crs(CRS(crs))
    cloud = laspy.LasData(header)
    cloud.xyz = np.random.default_rng(0).uniform(0, (size, size, size / 100), (POINT_COUNT, 3)) + header.offsets
    return cloud


def open_written(directory, cloud, crs=None):
    cloud.write(directory / "scan.laz")
    return open_cloud([directory], crs)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("byte_count", [0, 100, 700, -5000, -3])
def test_a_cut_off_tile_is_named(permway, tmp_path, suffix, byte_count):
    create_cloud().write(tmp_path / "whole.laz")
    create_cloud().write(path := tmp_path / f"cut{suffix}")
    path.write_bytes(path.read_bytes()[:byte_count])
    result = permway("ballast", tmp_path, "-o", tmp_path / "out")
    assert result.error_message.count(str(path)) == len(result.stderr.splitlines()) == 1
    assert "cut off" in result.error_message


def test_a_file_that_is_damaged_inside_is_named(permway, tmp_path):
    create_cloud().write(path := tmp_path / "scan.laz")
    data = bytearray(path.read_bytes())
    data[-6000:-3000] = np.random.default_rng(0).bytes(3000)
    path.write_bytes(data)
    assert f"{path}: damaged" in permway("ballast", path, "-o", tmp_path).error_message


def test_another_format_and_a_cloud_without_rails_are_explained(permway, tmp_path):
    (tmp_path / "scan.e57").write_bytes(b"ASTM-E57")
    assert "Export it as LAZ" in permway("ballast", tmp_path / "scan.e57", "-o", tmp_path).error_message
    create_cloud().write(tmp_path / "field.laz")
    assert "no pair of rails" in permway("ballast", tmp_path / "field.laz", "-o", tmp_path).error_message


def test_chunks_of_any_size_are_read_from_any_point_as_in_copc(tmp_path):
    cloud, vlr = create_cloud(), lazrs.LazVlr.new_for_compression(6, 0, True)
    cloud.header.are_points_compressed, cloud.header.point_count = True, POINT_COUNT
    cloud.header.vlrs.append(LasZipVlr(vlr.record_data()))
    cloud.header.write_to(file := io.BytesIO())
    compressor = lazrs.LasZipCompressor(file, vlr)
    compressor.compress_chunks([part.tobytes() for part in np.split(cloud.points.array, [701, 950, 2222])])
    compressor.done()
    (path := tmp_path / "scan.copc.laz").write_bytes(file.getvalue())
    assert open_cloud([path]).files[0].point_count == POINT_COUNT
    assert (read_points(path, 1000, 1500).array == cloud.points.array[1000:2500]).all()


@pytest.mark.parametrize(
    ("origin", "crs", "size"),
    [((20.6, 52.2), "EPSG:4326", 1e-4), ((2_293_000, 6_836_000), "EPSG:3857", 5), ((990_000, 200_000), "EPSG:2263", 5)],
)
def test_distances_are_true_metres_in_any_coordinate_system(tmp_path, origin, crs, size):
    cloud_crs = open_written(tmp_path, create_cloud(origin, crs, size=size)).crs
    x, y = np.add.outer(origin, [0, size])
    east_m, north_m = cloud_crs.to_metres(x, y)
    latitudes, longitudes = to_degrees(crs, x, y)
    assert np.hypot(np.ptp(east_m), np.ptp(north_m)) == pytest.approx(WGS84.line_length(longitudes, latitudes), 1e-3)
    assert np.array(cloud_crs.to_degrees(east_m, north_m)) == pytest.approx(np.array([latitudes, longitudes]), 1e-9)


def test_heights_have_the_unit_of_the_vertical_system_or_of_its_geotiff_key(tmp_path):
    assert open_written(tmp_path, create_cloud((990_000, 200_000), "EPSG:2263+5703")).crs.vertical_unit_m == 1
    cloud = create_cloud(version="1.2")
    [directory] = cloud.header.vlrs.get("GeoKeyDirectoryVlr")
    directory.geo_keys.append(GeoKeyEntryStruct(id=4099, count=1, value_offset=9002))
    directory.geo_keys_header.number_of_keys += 1
    crs = open_written(tmp_path, cloud).crs
    assert (crs.horizontal_unit_m, crs.vertical_unit_m) == (1, 0.3048)


def test_the_crs_option_supplies_or_replaces_a_system_that_fits_the_points(tmp_path):
    assert open_written(tmp_path, create_cloud(crs=""), "EPSG:2180").crs.name == "ETRF2000-PL / CS92"
    with pytest.raises(InputError, match="outside the area of EPSG:4326"):
        open_cloud([tmp_path], "EPSG:4326")
    cloud = open_written(tmp_path, create_cloud((500_000, 5_800_000), "EPSG:32633"), "EPSG:32634")
    assert ("34N" in cloud.crs.name, [notice.code for notice in cloud.notices]) == (True, ["cloud_crs"])


def test_tiles_in_two_systems_are_rejected_and_an_empty_tile_is_ignored(tmp_path):
    laspy.create().write(tmp_path / "empty.las")
    assert len(open_written(tmp_path, create_cloud()).files) == 1
    create_cloud((500_000, 5_800_000), "EPSG:32634").write(tmp_path / "other.laz")
    with pytest.raises(InputError, match="one coordinate system"):
        open_cloud([tmp_path])


def test_the_capture_time_comes_from_standard_gps_time_alone(tmp_path):
    cloud, captured = create_cloud(), datetime(2025, 5, 6, 7, 8, tzinfo=UTC)
    cloud.gps_time[:] = (captured - datetime(1980, 1, 6, tzinfo=UTC)).total_seconds() - 1e9
    cloud.header.global_encoding.gps_time_type = GpsTimeType.WEEK_TIME
    assert open_written(tmp_path, cloud).captured == ""
    cloud.header.global_encoding.gps_time_type = GpsTimeType.STANDARD
    assert open_written(tmp_path, cloud).captured == captured.isoformat()
