import re
import struct

import numpy as np
import pyogrio.raw
import pytest
import shapely
from network_factory import simulate_network, to_degrees, write_network
from pyproj import Transformer

from permway import InputError
from permway.geo.crs import to_grid
from permway.geo.network import read_network
from permway.survey.routes import build_route

NORTH = 1j
MAIN_WITH_LOOP = [0, 200], [200, 700], [200, 250 + 4.5j, 650 + 4.5j, 700], [700, 900], [200, 260 - 5j, 330 - 5j]


def find_route(path, positions=None, **options):
    return build_route(read_network(path), None if positions is None else to_degrees(positions), **options)


def locate_point(route, position):
    return np.ravel(route.locate_points(*to_degrees([position]))).tolist()


def get_chainages_m(route, positions):
    return route.scale.to_chainage_m(route.locate_points(*to_degrees(positions))[0]).tolist()


def get_notices(update, code):
    return [record.message for record in update.diagnostics if record.code == code]


def write_posts(directory, posts, heading="chainage"):
    rows = ["{},{},{}".format(*to_degrees(position - 3j), chainage) for position, chainage in posts]
    (path := directory / "posts.csv").write_text("\n".join([f"latitude,longitude,{heading}", *rows]))
    return path


@pytest.fixture
def line(tmp_path):
    return write_network(tmp_path / "line.geojson", [0, 3000])


@pytest.mark.parametrize("seed", range(8))
def test_the_through_route_is_found_in_a_shuffled_network(tmp_path, seed):
    is_double = seed % 2 == 1
    network = simulate_network(seed, is_double=is_double, is_tagged=seed >= 4)
    positions = network.get_positions(range(1500, 4000, 15), 0.5 if is_double else -10)
    route = find_route(write_network(tmp_path / "line.geojson", *network.polylines), positions).route
    expected_m = np.arange(0, 6000, 25)
    distances_m, offsets_m = route.locate_points(*to_degrees(network.get_positions(expected_m)))
    assert distances_m == pytest.approx(expected_m, abs=1.5)
    assert np.abs(offsets_m).max() < 1


@pytest.mark.parametrize("positions", [None, [400 + 8j]])
def test_a_loop_beside_the_survey_is_not_the_route(tmp_path, positions):
    route = find_route(write_network(tmp_path / "line.geojson", *MAIN_WITH_LOOP), positions).route
    assert locate_point(route, 400 + 8j) == pytest.approx([400, -8], abs=0.01)


def test_the_route_starts_where_most_of_it_is_drawn_from(tmp_path):
    route = find_route(write_network(tmp_path / "line.geojson", [200, 100], [200, 900], [0, 100])).route
    assert locate_point(route, 50) == pytest.approx([50, 0], abs=0.01)


@pytest.mark.parametrize(
    ("positions", "end"), [([900, 1200, 1400], 2000), ([900, 1400 + 40j, 1800 + 80j], 5000 + 400j)]
)
def test_the_route_takes_the_branch_that_the_survey_took(tmp_path, positions, end):
    path = write_network(tmp_path / "line.geojson", [0, 1000], [1000, 5000 + 400j], [1000, 2000])
    centreline = find_route(path, positions).route.centreline
    assert np.ravel(centreline.locate(*to_degrees([end]))) == pytest.approx([centreline.length_m, 0], abs=0.01)


def test_a_line_ends_where_only_a_yard_leads_on(tmp_path):
    pieces = ([0, 900], {"ref": "7"}), ([900, 1000], {"service": "yard"}), ([1000, 1400], {"ref": "9"})
    route = find_route(write_network(tmp_path / "line.geojson", *pieces), [1200, 1300]).route
    assert locate_point(route, 1200) == pytest.approx([200, 0], abs=0.01)


def test_a_short_piece_is_not_skipped_as_a_gap(tmp_path):
    pieces = ([0, 400], {"ref": "9"}), ([400, 410 + 1j, 420], {"ref": "bridge"}), ([420, 900], {"ref": "9"})
    assert not get_notices(find_route(write_network(tmp_path / "line.geojson", *pieces)), "centreline_gap")


def test_a_gap_is_bridged_and_reported(tmp_path):
    update = find_route(write_network(tmp_path / "line.geojson", [0, 400], [520, 900]), [100, 800])
    assert locate_point(update.route, 800) == pytest.approx([800, 0], abs=0.01)
    assert "120 m" in get_notices(update, "centreline_gap")[0]


@pytest.mark.parametrize("positions", [None, [100 + 12j, 800 + 12j]])
@pytest.mark.parametrize("attributes", [({"TRACK": 1}, {"TRACK": 2}), ({}, {})])
def test_a_close_choice_is_asked_for_and_each_answer_settles_it(tmp_path, positions, attributes):
    tracks = [(np.add(piece, 4.5j * index), attributes[index]) for index in (0, 1) for piece in ([0, 500], [500, 900])]
    path = write_network(tmp_path / "line.geojson", *tracks)
    with pytest.raises(InputError, match="several through routes") as caught:
        find_route(path, positions)
    assert caught.value.parameter == "centreline_where"
    routes = [find_route(path, positions, where=where).route for where in re.findall('"(.*?)"', caught.value.message)]
    assert sorted(locate_point(route, 800)[1] for route in routes) == pytest.approx([0, 4.5], abs=0.01)
    assert [route.centreline.length_m for route in routes] == pytest.approx([900, 900])


def test_an_attribute_chooses_a_line_across_an_untagged_bridge(tmp_path):
    pieces = ([0, 300], {"ref": "7"}), ([300, 500], {"ref": "7;9"}), [500, 550], ([550, 900], {"ref": "9"})
    path = write_network(tmp_path / "line.geojson", *pieces)
    assert locate_point(find_route(path, where="REF = 9").route, 800) == pytest.approx([500, 0], abs=0.01)
    with pytest.raises(InputError, match="values of ref include: 7, 7;9, 9"):
        find_route(path, where="ref=8")


def test_posts_that_are_closer_than_they_say_give_falling_chainage(line, tmp_path):
    posts = write_posts(tmp_path, [(500 + 495 * index, f"{59 - index / 2} km") for index in (3, 0, 2, 1)])
    update = find_route(line, [0, 2600], posts=posts)
    distances_m = np.array([0, 700, 1900, 2600])
    assert get_chainages_m(update.route, distances_m) == pytest.approx(59_000 - (distances_m - 500) / 0.99, abs=0.05)
    assert locate_point(update.route, 700 + 5 * NORTH)[1] == pytest.approx(5)
    assert [record.code for record in update.diagnostics] == ["centreline", "chainage_source"]


@pytest.mark.parametrize("jump_m", [300, -250])
@pytest.mark.parametrize("order", [1, -1])
def test_chainage_jumps_where_a_position_has_two_chainages(line, tmp_path, jump_m, order):
    posts = [(0, 7000), (1000, 8000), (1300, 8300), (1300, 8300 + jump_m), (2000, 9000 + jump_m)]
    update = find_route(line, posts=write_posts(tmp_path, posts[::order]))
    assert get_chainages_m(update.route, [1299, 1301]) == pytest.approx([8299, 8301 + jump_m], abs=0.05)
    assert len(update.route.scale.find_distances_m(8200 if jump_m < 0 else 8400)) == (2 if jump_m < 0 else 0)
    assert len(update.diagnostics) == 2


def test_a_jump_between_posts_is_put_midway_and_reported(line, tmp_path):
    update = find_route(line, posts=write_posts(tmp_path, [(0, 0), (500, 500), (1000, 3000), (1500, 3500)]))
    assert get_chainages_m(update.route, [700, 800]) == pytest.approx([700, 2800], abs=0.05)
    assert "0+500.0 and 3+000.0" in get_notices(update, "chainage_jump")[0]


@pytest.mark.parametrize(("index", "error_m"), [(0, 1000), (1, -100), (3, 30), (3, 9000), (6, 400)])
def test_a_post_that_disagrees_is_named_and_not_used(line, tmp_path, index, error_m):
    posts = [(200 * each, 12_000 + 200 * each + error_m * (each == index)) for each in range(7)]
    update = find_route(line, posts=write_posts(tmp_path, posts, "chainage (m)"))
    assert get_chainages_m(update.route, [200 * index]) == pytest.approx([12_000 + 200 * index], abs=0.05)
    [message] = get_notices(update, "post_disagrees")
    assert f"{posts[index][1]}.0 m disagrees" in message


def test_long_and_short_kilometres_are_interpolated(line, tmp_path):
    route = find_route(line, posts=write_posts(tmp_path, [(0, 4), (960, 5), (2000, 6), (2900, 7)])).route
    assert get_chainages_m(route, [480, 1480, 2450]) == pytest.approx([4500, 5500, 6500], abs=0.05)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("lat,lon,name\n52,20,a", "no column for chainage"),
        ("post,chainage\na,1+000", "no column for latitude"),
        ("lat,lon,km\n52,20,1\n53,20,2", "1 of its 2 posts"),
        ("lat,lon,km\n52,20,1\n52,20.01,9", "don't match the distances"),
        ("easting,northing,km\n500000,400000,1", "--crs"),
    ],
)
def test_unusable_posts_are_rejected_with_the_cause(line, tmp_path, text, expected_message):
    (path := tmp_path / "posts.csv").write_text(text)
    with pytest.raises(InputError, match=expected_message) as caught:
        find_route(line, posts=path)
    assert caught.value.path == path


@pytest.mark.parametrize(("suffix", "field"), [("gpkg", "KM"), ("geojson", "railway:position"), ("kml", "Name")])
def test_posts_are_read_from_a_gis_file(line, tmp_path, suffix, field):
    points = shapely.to_wkb(shapely.points(*to_degrees([100, 1100])[::-1]))
    values = np.array(["km 3.5", "km 4.5"], object) if suffix == "kml" else np.array([3.5, 4.5])
    pyogrio.raw.write(
        path := tmp_path / f"posts.{suffix}",
        points,
        [values],
        [field],
        driver="KML" if suffix == "kml" else None,
        geometry_type="Point",
        crs="EPSG:4326",
    )
    assert get_chainages_m(find_route(line, posts=path).route, [600]) == pytest.approx([4000], abs=0.05)


@pytest.mark.parametrize("suffix", ["gpkg", "shp"])
@pytest.mark.parametrize(("measures", "expected_m"), [((9.0, 8.49, 8.0, 7.5), [8745, 7750]), ((0, 500, 0, 500), None)])
def test_measures_in_the_centreline_give_its_chainage(tmp_path, suffix, measures, expected_m):
    vertices = np.c_[*to_grid("EPSG:2180", *to_degrees([0, 500, 500, 1000])), measures].tolist()
    texts = ["LINESTRING M ({} {} {}, {} {} {})".format(*vertices[index], *vertices[index + 1]) for index in (2, 0)]
    wkb = shapely.to_wkb(shapely.from_wkt(texts), flavor="iso")
    pyogrio.raw.write(
        path := tmp_path / f"line.{suffix}", wkb, [], [], geometry_type="Measured LineString", crs="EPSG:2180"
    )
    update = find_route(path)
    if expected_m:
        assert get_chainages_m(update.route, [250, 750]) == pytest.approx(expected_m, abs=0.05)
    else:
        assert update.route.scale is None and get_notices(update, "measures_unused")


def test_a_circular_arc_is_followed_to_10_mm(tmp_path):
    points = 610_000 + 484_000j + 2000 * np.exp(1j * np.linspace(0, 0.5, 1001))
    circular_string = struct.pack("<BII6d", 1, 8, 3, *points[::500].copy().view(float))
    path = tmp_path / "arc.gpkg"
    pyogrio.raw.write(path, np.array([circular_string], object), [], [], geometry_type="Unknown", crs="EPSG:2180")
    longitudes, latitudes = Transformer.from_crs(2180, 4326, always_xy=True).transform(points.real, points.imag)
    assert np.abs(find_route(path).route.locate_points(latitudes, longitudes)[1]).max() < 0.01
