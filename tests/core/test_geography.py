import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from permway import InputError
from permway.geo.centreline import Centreline
from permway.geo.chainage import parse_chainage
from permway.geo.crs import WGS84, compute_grid_north_deg, to_degrees, to_grid
from permway.geo.network import read_network

NOTATIONS = [
    ("12+345", 12345, "12+345.0"),
    ("km 12+045,5", 12045.5, "km 12+045,5"),
    ("12km 345m", 12345, "12km 345.0m"),
    ("12,345 km", 12345, "12,3450 km"),
    ("KM 12.345", 12345, "KM 12.3450"),
    ("12345", 12345, "12345.0"),
    ("-0+020", -20, "-0+020.0"),
    ("1m 40ch", 2414.016, "1m 40.00ch"),
    ("1 mile 880 yards", 2414.016, "1 mile 0880.0 yards"),
    ("1.5 mi", 2414.016, "1.5000 mi"),
    ("MP 1.5", 2414.016, "MP 1.5000"),
]


@pytest.mark.parametrize(("text", "metres", "formatted"), NOTATIONS)
def test_chainage_is_written_back_as_given(text, metres, formatted):
    chainage = parse_chainage(text)
    assert (chainage.metres, str(chainage)) == (pytest.approx(metres), formatted)


@given(st.sampled_from(NOTATIONS), st.floats(1000, 900_000))
def test_written_chainage_reads_back(notation, metres):
    formatted = parse_chainage(notation[0]).notation.format(metres)
    assert parse_chainage(formatted).metres == pytest.approx(metres, abs=0.11)


def test_rounding_carries_into_the_next_kilometre():
    assert parse_chainage("0+000").notation.format(1999.97) == "2+000.0"


@pytest.mark.parametrize("text", ["12.345", "12m 34", "12m 85ch", "12+1345", "12,345 m", "soon", "5 furlongs"])
def test_ambiguous_chainage_is_rejected(text):
    with pytest.raises(InputError, match="Write it like"):
        parse_chainage(text)


def test_a_northing_first_grid_still_takes_easting_first():
    assert to_grid("EPSG:2180", 52.0, 19.0)[0] == pytest.approx(500_000)
    assert to_degrees("2180", *to_grid("EPSG:2180", 52.2, 21.0)) == pytest.approx((52.2, 21.0))


def test_grid_north_is_the_true_bearing_of_a_step_up_the_grid():
    easting, northing = to_grid("EPSG:2180", 52.2, 23.0)
    latitude, longitude = to_degrees("EPSG:2180", easting, northing + 10)
    assert compute_grid_north_deg("EPSG:2180", 52.2, 23.0) == pytest.approx(
        WGS84.inv(23, 52.2, longitude, latitude)[0], abs=1e-3
    )


@given(st.floats(-70, 70), st.floats(-180, 180), st.floats(0, 360), st.floats(-100, 1100), st.floats(-30, 30))
def test_a_point_beside_the_line_is_located(latitude, longitude, bearing, along_m, right_m):
    longitudes, latitudes, _ = WGS84.fwd([longitude] * 3, [latitude] * 3, [bearing] * 3, [0, 400, 1000])
    line = Centreline(latitudes, longitudes)
    (on_latitude,), (on_longitude,) = line.interpolate(along_m)
    x, y, _ = WGS84.fwd(on_longitude, on_latitude, bearing + 90, right_m)
    assert np.ravel(line.locate([y], [x])) == pytest.approx([along_m, right_m], abs=0.05)


def write_lines(path, *lines):
    features = [{"type": "Feature", "geometry": {"type": "LineString", "coordinates": line}} for line in lines]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def test_grid_coordinates_need_their_grid(tmp_path):
    path = write_lines(tmp_path / "line.geojson", [[500_000, 450_000], [500_000, 451_000]])
    with pytest.raises(InputError, match="--crs"):
        read_network(path)
    assert read_network(path, "EPSG:2180").polylines[0].vertices[:, 0] == pytest.approx([19, 19])


@pytest.mark.parametrize("suffix", ["geojson", "kml", "gpkg", "shp"])
def test_a_file_that_points_to_another_is_rejected(tmp_path, suffix):
    other = write_lines(tmp_path / "other.geojson", [[20, 52], [20, 52.01]])
    path = tmp_path / f"line.{suffix}"
    layer = f'<OGRVRTLayer name="other"><SrcDataSource>{other}</SrcDataSource></OGRVRTLayer>'
    path.write_text(f"<OGRVRTDataSource><!-- {{ <kml -->{layer}</OGRVRTDataSource>")
    with pytest.raises(InputError, match="not a GeoJSON"):
        read_network(path)
