"""The title block and ground control, as editors save them and with any content."""

import math
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from permway import InputError
from permway.assets.orientation.control import read_control_points
from permway.assets.poses.pose import Pose, Position
from permway.export.title_block import read_title_block
from permway.report.page.content import TitleBlock

PHOTOS = [SimpleNamespace(name="a 1.jpg", pose=Pose(Position(52, 19)), width=800, height=600)]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text", ["firm = Łódź & Syn\njob = 24/117", '\r\n Firm: "Łódź & Syn" \r\n\r\nJOB\t=24/117\r\n']
)
def test_every_variant_of_a_title_block_is_the_same(tmp_path, text, encoding):
    (tmp_path / "firm.txt").write_bytes(text.encode(encoding))
    assert read_title_block(tmp_path / "firm.txt") == TitleBlock(firm="Łódź & Syn", job="24/117")


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["firm =", "logo =", "job:", "#", ""]),
            st.sampled_from([".", "fuzz-firm.txt", "a\0b", '"', "", "x" * 201, "ż" * 199]),
        ).map(" ".join),
        max_size=3,
    )
)
def test_any_title_block_is_read_or_rejected(tmp_path_factory, lines):
    (path := tmp_path_factory.getbasetemp() / "fuzz-firm.txt").write_text("\n".join(lines), "utf-8")
    with suppress(InputError):
        assert not read_title_block(path).logo_url


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "row", ["19 52 95.5 10 20 a 1.jpg P1", '19,0\t52,0\t95,5\t10\t20\t"a 1.jpg"\tP1\t\r\n\t\t\r\n']
)
def test_every_variant_of_ground_control_is_the_same(tmp_path, row, encoding):
    (tmp_path / "gcp.txt").write_bytes(f"EPSG:4326\t\r\n{row}".encode(encoding))
    [point] = read_control_points(tmp_path / "gcp.txt", PHOTOS)
    assert (point.name, point.position, point.altitude_m) == ("P1", Position(52, 19), 95.5)
    assert point.marks_px == {1: (10, 20)}


@given(
    st.sampled_from(["EPSG:4326", "EPSG:2180", "EPSG:4978", "EPSG:5703", "EPSG:1", "WGS84 UTM 99N", "+proj=x"]),
    st.dictionaries(st.integers(0, 5), st.sampled_from(["", "-", "nan", "1e308", "-1", "95", '"', "b.jpg"])),
)
def test_any_ground_control_is_read_or_rejected(tmp_path_factory, crs, cells):
    row = dict(enumerate(["19", "52", "95", "10", "20", "a 1.jpg"])) | cells
    (path := tmp_path_factory.getbasetemp() / "fuzz-gcp.txt").write_text(f"{crs}\n{' '.join(row.values())}")
    with suppress(InputError):
        [point] = read_control_points(path, PHOTOS)
        assert math.isfinite(point.position.latitude + point.position.longitude + point.altitude_m)
