import contextlib
import csv

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from openpyxl import Workbook

from permway import InputError
from permway.files.tables import read_table
from permway.files.text import read_text

COLUMNS = {"name": ["nazwa"], "latitude": ["lat", "szerokość"], "height": ["wysokość"]}
EXPECTED = [("Łódź Żabieniec", 51.5, 120.25), ("Słup ą", -3.25, None)]


def read_values(path):
    rows = read_table(path, COLUMNS, required=["name", "latitude"]).rows
    return [(row.get_text("name"), row.get_number("latitude"), row.get_number("height")) for row in rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1250"])
@pytest.mark.parametrize(
    "text",
    [
        "name,lat,height\nŁódź Żabieniec,51.5,120.25\nSłup ą,-3.25,\n",
        "NAME;Lat (deg);Height [m]\r\nŁódź Żabieniec;51,5;120,25\r\n;;\r\n\r\nSłup ą;-3,25;n/a\r\n",
        "Line 3, spring survey\n\nNazwa\tSzerokość\tWysokość\nŁódź Żabieniec\t51,5\t120,25\nSłup ą\t-3,25\n",
        'sep=,\nname, lat, height\n"Łódź Żabieniec","51,5","120,25"\nSłup ą, -3.25,\n',
        'name  lat  height\n"Łódź Żabieniec"  51,5  120,25\n"Słup ą"  -3,25\n',
        "Name;Position;\n;Lat;Height\nŁódź Żabieniec;51,5;120,25\nSłup ą;-3,25;\n",
        "name,lat,height,note\nŁódź Żabieniec,51.5,120.25,a; b\nlat,name,height,note\n-3.25,Słup ą,,c; d\n",
        "# Masts\n# name, lat, height\nŁódź Żabieniec\t51.5\t120.25\nSłup ą\t-3.25\t\n",
        "height|name|lat\r120.25|Łódź Żabieniec|51.5\rheight|name|lat\r|Słup ą|-3.25\r",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode(encoding))
    assert read_values(path) == EXPECTED


@given(st.text(st.characters(categories=["L", "S"], max_codepoint=0xFFFF), min_size=1, max_size=6))
@example("贾饱钡访")
def test_utf_8_is_never_decoded_as_a_code_page(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("text") / "labels.json"
    text = f'{{"encoding": "windows-1250", "shapes": [{{"label": "{name * 2}", "points": [[1, 2], [3, 4]]}}]}}'
    path.write_bytes(text.encode())
    assert read_text(path) == text


@pytest.mark.parametrize(
    ("name", "encoding"), [("Münchener Straße", "cp1252"), ("Plzeň hlavní nádraží", "cp1250"), ("Светофор", "cp1251")]
)
def test_the_code_page_is_detected(tmp_path, name, encoding):
    (tmp_path / "table.csv").write_bytes(f"name;lat\n{name};50,6\n".encode(encoding))
    assert read_values(tmp_path / "table.csv") == [(name, 50.6, None)]


def test_the_encoding_is_detected_from_the_whole_file(tmp_path):
    text = "mast,1\n" * 40_000 + "Łódź,2\n"
    (tmp_path / "table.csv").write_bytes(text.encode())
    assert read_text(tmp_path / "table.csv") == text


def write_workbook(path, sheets, merged_ranges=(), hidden_sheet=None):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == hidden_sheet else "visible"
        for row in rows:
            sheet.append(row)
    for merged_range in merged_ranges:
        book.worksheets[0].merge_cells(merged_range)
    book.save(path)
    return path


def test_merged_cells_apply_to_each_row_that_they_span(tmp_path):
    rows = [["Name", "Position"], [None, "Lat", "Height"], ["a", 1, 5], [None, 2], ["b", 3, 6], [], [None, 4]]
    path = write_workbook(tmp_path / "t.xlsx", {"1": rows}, ["A1:A2", "B1:C1", "A3:A4", "A5:A6", "B5:B6"])
    assert read_values(path) == [("a", 1, 5), ("a", 2, None), ("b", 3, 6), ("", 4, None)]


def test_every_visible_sheet_is_read_in_its_own_units(tmp_path):
    sheets = {
        "legend": [["Name", "Meaning"], ["a", "mast"]],
        "first": [["name", "lat"], ["a", 1, "a note beside the table"]],
        "second": [["lat", "height (ft)", "name"], [2, 100, "b"]],
        "third": [["lat", "height", "name"], [3, 100, "c"]],
        "old": [["name", "lat"], ["d", 4]],
    }
    rows = read_table(
        write_workbook(tmp_path / "t.xlsx", sheets, hidden_sheet="old"), COLUMNS, ["name", "latitude"]
    ).rows
    assert [(row.get_text("name"), row.get_length_m("height")) for row in rows] == [
        ("a", None),
        ("b", pytest.approx(30.48)),
        ("c", 100),
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([["name", "lattitude", "height"], ["b", 2, 3]], "sheet 'second' has no column for latitude"),
        ([["name", "lat"], ['=CONCAT("a", 1)', 2]], "sheet 'second': name is a formula without a result"),
        ([["name", "lat"], ["#REF!", 2]], "name is a formula without a result"),
    ],
)
def test_a_sheet_that_cannot_be_read_is_not_skipped(tmp_path, rows, cause):
    path = write_workbook(tmp_path / "t.xlsx", {"first": [["name", "lat", "height"], ["a", 1, 2]], "second": rows})
    with pytest.raises(InputError, match=cause):
        read_values(path)


@pytest.mark.parametrize(
    "text",
    [
        "name,height (US ft)\na,328.0833",
        "name;height_ft\na;328,084",
        "name,HeightInFeet\na,328.084",
        "name,height\n,[cm]\na,10000",
        "name,height\n,mm\na,100 000",
        "name,height (m)\na,328.084 ft",
        "name,height (rail),height\na,1,100m",
    ],
)
def test_a_unit_is_applied_wherever_it_is_written(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    [row] = read_table(tmp_path / "table.csv", COLUMNS).rows
    assert row.get_length_m("height") == pytest.approx(100, abs=1e-4)


@pytest.mark.parametrize("name", ["-a", "=1+1", "@a", 'a 5" bolt', "steel, rusty\nrepainted in 2021", "a; b | c"])
@pytest.mark.parametrize("separator", ",;\t")
def test_text_survives_a_round_trip(tmp_path, name, separator):
    with (tmp_path / "table.csv").open("w", newline="") as file:
        cell = f"'{name}" if name[0] in "-=@" else name
        csv.writer(file, delimiter=separator).writerows([["lat", "height", "name"], *[[1.5, 2, cell]] * 3])
    assert read_values(tmp_path / "table.csv") == [(name, 1.5, 2)] * 3


def test_a_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    book = Workbook()
    book.active.append(["Cover"])
    sheet = book.create_sheet()
    for row in (["Masts"], [], ["Name", "Lat", "Height"], *EXPECTED):
        sheet.append(row)
    book.save(tmp_path / "table.XLSX")
    assert read_values(tmp_path / "table.XLSX") == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,lat\na,51,5\nb,52,5\n", "line 2: more cells"),
        ("name,lat\na,north\n", "line 2: latitude is 'north'"),
        ("name,lat\na,inf\n", "not a number"),
        ("name,lat,lat\na,1,2\n", "two columns"),
        ("name,lat (old),lat (new)\na,1,2\n", "two columns"),
        ("name,lat\na,52 12 36\n", "not a number"),
        ("name;lat\na;52.210.083\n", "not a number"),
        ('name,lat,remark\na,1,"bent\nb,2,\nc,3,\n', "line 2: a quotation mark"),
        ('name,lat,remark\na,1,"bent\nb,2,\nc,3,"rusty"\nd,4,\n', "line 2: a quotation mark"),
        ('name,lat,remark\na,1,"\nb,2,"\n', "line 2: a quotation mark"),
        ("name,height\na,1\n", "no column for latitude"),
        ("", "no column"),
        ("name,lat" + ",x" * 1000, "limit"),
    ],
)
def test_an_ambiguous_table_is_rejected_with_its_cause(tmp_path, text, cause):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=cause) as error_info:
        read_values(tmp_path / "table.csv")
    assert error_info.value.path == tmp_path / "table.csv"
    assert error_info.value.line == 2 or not cause.startswith("line 2")


@given(st.sampled_from(["csv", "xlsx"]), st.binary() | st.text('name,lat;\t "\n\r1.5\0').map(str.encode))
def test_any_bytes_are_read_or_rejected(tmp_path_factory, suffix, content):
    path = tmp_path_factory.getbasetemp() / f"fuzz.{suffix}"
    path.write_bytes(b"name,lat\n" + content)
    with contextlib.suppress(InputError):
        assert all(isinstance(name, str) for name, *_ in read_values(path))
