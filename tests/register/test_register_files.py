"""Owners' registers and class maps as people and spreadsheets save them, and with any cells at all."""

import io
from contextlib import suppress

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from register_factory import GRID, HEADER, build_even_row, create_survey, list_register_rows, write_table
from test_owner_registers import read_inventory

from permway import InputError
from permway.assets.owner_register.class_map import read_class_map
from permway.assets.owner_register.comparison import compare_register
from permway.assets.owner_register.reading import read_register
from permway.assets.owner_register.track_positions import read_track_positions

CLASS_NAMES = {"mast": "mast", "signal": "signal"}
REGISTER = "Ref,Type,Km,Side,Offset\nG/1,Słup,57.04,L,3.2\nG/2,Słup,57.091,R,3.4\n"
CLASS_MAP = "type,class\nSłup,mast\nEarth bond,\n"
HEADINGS = ["lat", "lon", "x", "y", "km", "m", "mileage", "location", "line", "class", *HEADER]
CELLS = [
    "",
    "-",
    "#REF!",
    "0",
    "-3",
    "57.1",
    "57+100",
    "57100",
    "35m 38ch",
    "9e15",
    "52",
    "19°0'5\"",
    "L",
    "Up",
    "mast",
]


def save_workbook(text):
    workbook = openpyxl.Workbook()
    for line in text.splitlines():
        workbook.active.append([float(cell) if cell[:1].isdigit() else cell for cell in line.split(",")])
    workbook.save(file := io.BytesIO())
    return file.getvalue()


VARIANTS = {
    "semicolons.csv": lambda text: text.replace(",", ";").replace(".", ",").encode("utf-8-sig"),
    "unicode.txt": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "title.csv": lambda text: f"Line 9,,\n,,\n{text},,\n".encode(),
    "padded.csv": lambda text: text.replace(",", " , ").upper().encode(),
    "concatenated.csv": lambda text: (text + text.splitlines()[0]).encode(),
    "workbook.xlsx": save_workbook,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_of_a_register_gives_the_same_rows(tmp_path, name):
    (tmp_path / name).write_bytes(VARIANTS[name](REGISTER))
    rows = read_register(tmp_path / name, None, GRID).rows
    [points] = (positions.points for positions in read_track_positions(rows))
    assert [(row.get_text("id"), row.get_text("type").lower()) for row in rows] == [("G/1", "słup"), ("G/2", "słup")]
    assert np.c_[points.chainages_m, points.sides * points.offsets_m].tolist() == [[57_040, -3.2], [57_091, 3.4]]


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_of_a_class_map_gives_the_same_classes(tmp_path, name):
    (tmp_path / name).write_bytes(VARIANTS[name](CLASS_MAP))
    assert read_class_map(tmp_path / name, CLASS_NAMES) == ({"slup": ["mast"], "earthbond": []}, [])


def test_a_sum_of_kilometres_is_no_chainage(tmp_path):
    (tmp_path / "register.csv").write_text(f"{REGISTER}Total:,,114.131,,6.6\n", "utf-8")
    [positions] = read_track_positions(read_register(tmp_path / "register.csv", None, GRID).rows)
    assert np.isnan(positions.points.chainages_m).tolist() == [False, False, True]


def test_a_class_map_with_no_type_is_rejected(tmp_path):
    with pytest.raises(InputError, match="lists no type"):
        read_class_map(write_table(tmp_path / "map.csv", [["type", "class"], ["", "mast"]]), CLASS_NAMES)


@pytest.fixture(scope="module")
def inventory(tmp_path_factory):
    return read_inventory(create_survey(tmp_path_factory.mktemp("surveys") / "even", build_even_row(2), 150))


def assert_compared_or_rejected(directory, inventory, table, class_map_rows=None):
    class_map = class_map_rows and write_table(directory / "fuzz-map.csv", [["type", "class"], *class_map_rows])
    with suppress(InputError):
        register = read_register(write_table(directory / "fuzz-register.csv", table), "EPSG:2180", GRID)
        changes = compare_register(register, inventory, class_map or None, None, "", None).changes
        assert sum(change.change in ("unchanged", "missing") for change in changes) < len(table)


@given(
    st.lists(st.sampled_from(HEADINGS), min_size=1, max_size=4, unique=True),
    st.lists(st.lists(st.sampled_from(CELLS), min_size=4, max_size=4), min_size=1, max_size=3),
)
def test_any_register_is_compared_or_rejected(tmp_path_factory, inventory, headings, rows):
    table = [headings, *(row[: len(headings)] for row in rows)]
    assert_compared_or_rejected(tmp_path_factory.getbasetemp(), inventory, table)


@given(
    st.dictionaries(st.tuples(st.integers(0, 3), st.integers(0, 4)), st.sampled_from(CELLS), max_size=8),
    st.lists(st.lists(st.sampled_from(["OLE structure", "mast", "masts", "", "-", "7"]), max_size=2), max_size=2),
)
def test_any_mistyped_cells_and_class_map_are_compared_or_rejected(tmp_path_factory, inventory, cells, class_map_rows):
    rows = list_register_rows(build_even_row(2))
    for (row_index, column_index), cell in cells.items():
        rows[row_index][column_index] = cell
    assert_compared_or_rejected(tmp_path_factory.getbasetemp(), inventory, [HEADER, *rows], class_map_rows)
