"""Any table gives finite values or an InputError, in every reader of tables."""

import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from permway import InputError
from permway.assets.poses.tables import read_pose_table
from permway.ballast.ties import read_ties
from permway.geo.centreline import Centreline
from permway.geo.posts import read_posts

CENTRELINE = Centreline([52.21, 52.21], [20.609, 20.613])
HEADINGS = ["km", "m", "offset", "post", "chainage (ft)", "mileage (m.ch)", "yards", "x_est", "y_est", "height (ft)"]
CELLS = ["", "-", "n/a", "12", "12,4", "-0.5", "12+400", "7m 5ch", "1e308", "1 234,5", "3 ft", '"', "52°12'", "(m)"]


def read_pose_values(path):
    table = read_pose_table(path)
    return [value or 0 for value in (*table.parse_altitudes_m("EPSG:4326"), *table.parse_column(table.axes[0]))]


@pytest.mark.parametrize(
    "read_values",
    [
        read_pose_values,
        lambda path: [tie.chainage.metres for tie in read_ties(path)],
        lambda path: [post.latitude + post.chainage.metres for post in read_posts(path, CENTRELINE)],
    ],
    ids=["poses", "ties", "posts"],
)
@given(
    st.lists(st.sampled_from(HEADINGS), min_size=1, max_size=3, unique=True),
    st.lists(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3), min_size=1, max_size=3),
)
def test_any_table_is_read_or_rejected(tmp_path_factory, read_values, headings, rows):
    lines = [["image", "lat", "lon", *headings]]
    lines += [[str(index), "52.21", f"20.61{index}", *cells[: len(headings)]] for index, cells in enumerate(rows)]
    path = tmp_path_factory.getbasetemp() / "fuzz-table.csv"
    path.write_text("\n".join(map(";".join, lines)), "utf-8")
    with contextlib.suppress(InputError):
        assert all(map(math.isfinite, read_values(path)))


def test_a_post_with_a_missing_value_marker_is_skipped(tmp_path):
    (tmp_path / "posts.csv").write_text("lat,lon,km\nn/a,20.61,12.3\n52.21,20.611,-\n52.21,20.612,12.5\n")
    assert [post.chainage.metres for post in read_posts(tmp_path / "posts.csv", CENTRELINE)] == [12_500]


@pytest.mark.parametrize(
    "position",
    [
        "52°12'36\"S;20°36'36\"W;;",
        "S 52° 12,6′;W 20° 36,6′;;",
        "−52 12 36.0;-20 36 36;;",
        "52:12:36;20:36:36;S;W",
        "52.21;20.61;South;West",
    ],
)
def test_a_post_may_be_in_degrees_minutes_and_seconds(tmp_path, position):
    (tmp_path / "posts.csv").write_text(f"km;lat;lon;N/S;E/W\n12,3;{position}\n", "utf-8")
    [post] = read_posts(tmp_path / "posts.csv", Centreline([-52.21, -52.21], [-20.609, -20.613]))
    assert (post.latitude, post.longitude) == pytest.approx((-52.21, -20.61))


def test_over_60_minutes_are_rejected(tmp_path):
    (tmp_path / "posts.csv").write_text("km;lat;lon\n12,3;52°72'36'';20°36'36''\n", "utf-8")
    with pytest.raises(InputError, match=r"line 2.*over 60"):
        read_posts(tmp_path / "posts.csv", CENTRELINE)
