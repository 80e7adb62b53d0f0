import pytest

from permway import InputError
from permway.ballast.ties import read_ties

MILE_M, CHAIN_M, YARD_M = 1609.344, 20.1168, 0.9144


def read_chainage_m(tmp_path, headings, cells):
    (tmp_path / "ties.csv").write_text(f"frame;{headings}\n5;{cells}\n", encoding="utf-8")
    [tie] = read_ties(tmp_path / "ties.csv")
    return tie.chainage.metres


@pytest.mark.parametrize(
    ("headings", "cells", "expected_m"),
    [
        ("kilometre post;offset", "31;250", 31_250),
        ("post;offset (m)", "31+200;-15", 31_185),
        ("km;m", "31,2;50", 31_250),
        ("km;m", "31,25;31250", 31_250),
        ("km;m", "-1;250", -1250),
        ("Kilometraż [km+m]", "31,25", 31_250),
        ("chainage (km+m)", "31250", 31_250),
        ("km;post;remark", "31,25;17;bridge", 31_250),
        ("chainage;km", "31+250;31,25", 31_250),
        ("chainage (m)", "31 250,5", 31_250.5),
        ("chainage (m)", "31,250.5", 31_250.5),
        ("chainage (m)", "3.125E+04", 31_250),
        ("chainage\n-;km", "31,25", 31_250),
        ("chainage_ft", "1000", 304.8),
        ("Mileage (M.Ch)", "3.5", 3 * MILE_M + 50 * CHAIN_M),
        ("mileage (miles.yards)", "3.0440", 3.25 * MILE_M),
        ("mileage;chains", "3;12", 3 * MILE_M + 12 * CHAIN_M),
        ("milepost;yds", "3,5;20", 3.5 * MILE_M + 20 * YARD_M),
        ("miles;chains;yards", "3;12;5", 3 * MILE_M + 12 * CHAIN_M + 5 * YARD_M),
    ],
)
def test_every_part_of_a_chainage_is_read(tmp_path, headings, cells, expected_m):
    assert read_chainage_m(tmp_path, headings, cells) == pytest.approx(expected_m)


@pytest.mark.parametrize(
    ("headings", "cells", "cause"),
    [
        ("post", "17", "ambiguous"),
        ("chainage (km+m)", "31", "ambiguous"),
        ("mileage (miles.chains)", "3.85", "too large"),
        ("chainage;km", "31+250;32", "different chainages"),
        ("chainage;offset", "31+250;4", "may or may not add"),
        ("km;m", "31,25;250", "may or may not add"),
        ("milepost;offset", "3;20", "may or may not add"),
        ("km;beyond (m)", "31;250", "may add to the chainage"),
        ("km;+", "31;250", "may add to the chainage"),
    ],
)
def test_an_ambiguous_chainage_is_rejected(tmp_path, headings, cells, cause):
    with pytest.raises(InputError, match=cause):
        read_chainage_m(tmp_path, headings, cells)
