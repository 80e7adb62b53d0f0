"""Registers as owners keep them: by chainage, under their own names, and untidy."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import openpyxl
import pyogrio
import pytest
from register_factory import (
    GRID,
    HEADER,
    START_M,
    TYPE_NAMES,
    build_even_row,
    create_survey,
    list_register_rows,
    move_scene,
    write_table,
)

from permway import InputError, compare_assets, open_survey
from permway.assets.inventory import Inventory
from permway.assets.owner_register.comparison import compare_register
from permway.assets.owner_register.reading import read_register
from permway.assets.survey_changes import compare_inventories
from permway.demo.flight_scene import SceneAsset, generate_assets
from permway.survey.records import Fact, Notice
from permway.survey.register_records import TypeMapping
from permway.survey.store import Store

LENGTH_M = 800
SCENE = generate_assets(LENGTH_M, 0, np.random.default_rng(3))
MASTS = [index for index, asset in enumerate(SCENE) if asset.class_name == "mast"]
REMOVED_INDEX = next(index for index in MASTS[20:] if SCENE[index + 1].class_name == "mast")
ADDED_ASSET = SceneAsset("signal", 412, -7)
SURVEYED_SCENE = [*SCENE[:REMOVED_INDEX], *SCENE[REMOVED_INDEX + 1 :], ADDED_ASSET]
EXPECTED_CHANGES = [("missing", "mast", f"G/{REMOVED_INDEX}"), ("new", "signal", "")]


def read_inventory(directory):
    with Store.open(directory) as store:
        return Inventory(store, GRID)


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """Its chainage falls the way the line is drawn."""
    return create_survey(tmp_path_factory.mktemp("surveys") / "falling", SURVEYED_SCENE, LENGTH_M, direction=-1)


@pytest.fixture(scope="module")
def inventory(survey):
    return read_inventory(survey)


@pytest.fixture
def compare(inventory, tmp_path):
    """Compare in memory, without writing the outputs."""

    def compare_rows(rows, header=HEADER, inventory=inventory, class_map=None, line=None, track=""):
        path = rows if hasattr(rows, "suffix") else write_table(tmp_path / "register.csv", [header, *rows])
        return compare_register(read_register(path, None, GRID), inventory, class_map, line, track, None)

    return compare_rows


def list_rows(scene=SCENE, shift_m=12, **options):
    return list_register_rows(scene, shift_m, direction=-1, **options)


def list_changes(comparison):
    return sorted(
        (row.change, row.class_name, row.old_id) for row in comparison.changes if row.change in ("new", "missing")
    )


def list_uncovered(comparison):
    return [row.old_id or row.class_name for row in comparison.changes if row.change == "not_covered"]


def select_records(comparison, record_type):
    return [record for record in comparison.records if isinstance(record, record_type)]


def get_fact(comparison, code):
    return next(fact.value for fact in select_records(comparison, Fact) if fact.code == code)


def list_notice_codes(comparison):
    return sorted(notice.code for notice in select_records(comparison, Notice))


@pytest.mark.parametrize("shift_m", [0, 27, -55, 240])
def test_rows_are_paired_after_a_common_shift(compare, shift_m):
    comparison = compare(list_rows(shift_m=shift_m))
    assert (list_changes(comparison), list_uncovered(comparison), list_notice_codes(comparison)) == (
        EXPECTED_CHANGES,
        [],
        [],
    )
    assert float(get_fact(comparison, "chainage_shift").split()[0]) == pytest.approx(shift_m, abs=0.5)
    mappings = {mapping.class_name: mapping.type_name for mapping in select_records(comparison, TypeMapping)}
    assert mappings == TYPE_NAMES
    (missing,) = (row for row in comparison.changes if row.change == "missing")
    removed = SCENE[REMOVED_INDEX]
    assert np.ravel(GRID.to_metres(missing.latitude, missing.longitude)) == pytest.approx(
        (removed.along_m, -removed.offset_m), abs=1.5
    )
    assert missing.chainage_m == pytest.approx(START_M - removed.along_m - shift_m, abs=1.5)
    assert missing.side == ("left" if removed.offset_m > 0 else "right")


def test_a_shift_that_drifts_and_jumps_is_followed(compare):
    scene = [replace(each, along_m=1.01 * each.along_m + 70 * (each.along_m > 400)) for each in SCENE]
    comparison = compare(list_rows(scene))
    assert (list_changes(comparison), list_uncovered(comparison)) == (EXPECTED_CHANGES, [])


@pytest.mark.parametrize("shift_m", [3, 22, 30, -35])
def test_an_even_row_does_not_slip_by_one_mast(compare, tmp_path, shift_m):
    masts = build_even_row(20)
    even_survey = read_inventory(create_survey(tmp_path / "even", masts[:14] + masts[15:], 1050))
    comparison = compare(list_register_rows(masts, shift_m), inventory=even_survey)
    assert list_changes(comparison) == [("missing", "mast", "G/14")]


def test_changes_at_both_ends_of_an_even_row_are_no_shift(compare, tmp_path):
    masts = build_even_row(20)
    even_survey = read_inventory(create_survey(tmp_path / "even", masts[2:], 1050))
    changes = list_changes(compare(list_register_rows(masts[:-2], 3), inventory=even_survey))
    assert changes == [("missing", "mast", "G/0"), ("missing", "mast", "G/1"), *[("new", "mast", "")] * 2]


def test_a_shift_of_half_a_span_in_an_endless_even_row_is_called_ambiguous(compare, tmp_path):
    even_survey = read_inventory(create_survey(tmp_path / "even", build_even_row(20), 1050))
    comparison = compare(list_register_rows(move_scene(build_even_row(60), -1000), 24), inventory=even_survey)
    assert "chainage_shift_ambiguous" in list_notice_codes(comparison)


# By layout: each heading, and the template of its cells.
LAYOUTS = {
    "kilometres with no unit": "ID={id};Type={type};Chainage={km};Side={side}",
    "a vague heading": "Ref={id};Item={type};Location=km {km:.3f};Side={side}",
    "kilometres and metres": "ID={id};Type={type};Km={whole_km};Offset={remainder_m};Side={side}",
    "whole chains": "ID={id};Type={type};Mileage={miles}m {chains}ch;Side={side}",
    "a signed offset": "ID={id};Type={type};Chainage (m)={m};Offset={signed_offset}",
    "the side in the offset": "ID={id};Type={type};Chainage (m)={m};Offset={offset} {side}",
    "Polish": "Lokata={id};Rodzaj={type};Kilometraż={whole_km},{remainder_m:03};Strona={polish_side}",
    "up and down": "ID={id};Type={type};Chainage={m};Side={line_side}",
    "swapped sides": "ID={id};Type={type};Chainage={m};Side={other_side}",
    "headings of other meanings": "ID={id};Type={condition};Bauart={type};Chainage={m};Side={side};Status=rejected",
    "the type in a description": "ID={id};Description={type} {id};Chainage={m};Side={side}",
}


def build_template_values(row_id, type_name, chainage, side, offset_m):
    metres, is_right = int(chainage.replace("+", "")), side == "R"
    values = {"id": row_id, "type": type_name, "side": side, "offset": offset_m, "m": metres, "km": metres / 1000}
    values["whole_km"], values["remainder_m"] = divmod(metres, 1000)
    values["miles"], values["chains"] = divmod(round(metres / 20.1168), 80)
    values |= {"signed_offset": offset_m if is_right else -offset_m, "condition": "ABC"[metres % 3]}
    sides = {"polish_side": ("lewa", "prawa"), "line_side": ("Down", "Up"), "other_side": "RL"}
    return values | {name: words[is_right] for name, words in sides.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_changes(compare, layout):
    templates = dict(column.split("=") for column in LAYOUTS[layout].split(";"))
    rows = [[each.format_map(build_template_values(*row)) for each in templates.values()] for row in list_rows()]
    comparison = compare(rows, list(templates))
    assert (list_changes(comparison), list_uncovered(comparison)) == (EXPECTED_CHANGES, [])
    assert list_notice_codes(comparison) == (["register_sides_swapped"] if layout == "swapped sides" else [])


def test_without_sides_either_of_two_facing_masts_may_be_the_missing_one(compare):
    comparison = compare([row[:3] for row in list_rows()], HEADER[:3])
    assert [change[:2] for change in list_changes(comparison)] == [change[:2] for change in EXPECTED_CHANGES]
    assert "instead" in next(row.remark for row in comparison.changes if row.change == "missing")


def test_rows_with_and_without_coordinates_are_paired_together(compare):
    rows = [
        [*row, *(map(float, GRID.to_degrees(asset.along_m, -asset.offset_m)) if index % 9 else ("", ""))]
        for index, (row, asset) in enumerate(zip(list_rows(), SCENE, strict=True))
    ]
    comparison = compare(rows, [*HEADER, "Lat", "Lon"])
    assert (list_changes(comparison), list_uncovered(comparison)) == (EXPECTED_CHANGES, [])


def test_types_that_were_not_sought_are_not_covered(compare):
    bonds = [replace(SCENE[index], class_name="Earth bond") for index in MASTS[::2]]
    culverts = [SceneAsset("Culvert", along_m, 6) for along_m in (130, 400, 700)]
    comparison = compare(list_rows([*SCENE, *bonds, *culverts]))
    assert list_changes(comparison) == EXPECTED_CHANGES
    assert list_uncovered(comparison) == [f"G/{len(SCENE) + index}" for index in range(len(bonds) + len(culverts))]


def test_a_class_may_have_several_types_and_a_type_several_classes(compare):
    rows = list_rows()
    for index, asset in enumerate(SCENE[:-1]):
        if SCENE[index + 1].class_name == "weights":
            rows[index][1] = "Anchor mast"
        elif asset.class_name in ("barrier", "crossing_light"):
            rows[index][1] = "Crossing equipment"
    comparison = compare(rows)
    assert (list_changes(comparison), list_uncovered(comparison)) == (EXPECTED_CHANGES, [])
    pairs = {(mapping.type_name, mapping.class_name) for mapping in select_records(comparison, TypeMapping)}
    assert pairs > {("Anchor mast", "mast"), ("Tensioner", "weights"), ("Crossing equipment", "barrier")}


def test_a_register_of_one_class_says_nothing_of_the_others(compare):
    comparison = compare([row for row in list_rows() if row[1] == "Colour light"])
    assert list_changes(comparison) == [("new", "signal", "")]


def test_assets_beyond_the_end_of_the_register_are_not_new(compare):
    rows = [row for row, asset in zip(list_rows(), SCENE, strict=True) if 130 < asset.along_m < 640]
    assert list_changes(compare(rows)) == EXPECTED_CHANGES
    positions = [map(float, GRID.to_degrees(asset.along_m, -asset.offset_m)) for asset in SCENE]
    rows = [
        [*row[:2], *position]
        for row, position, asset in zip(list_rows(), positions, SCENE, strict=True)
        if asset.along_m < 590
    ]
    assert list_changes(compare(rows, ["ID", "Type", "Lat", "Lon"])) == EXPECTED_CHANGES


def test_untidy_rows_get_notices_and_no_false_change(compare):
    rows = list_rows()
    rows[MASTS[2]][1] = ""
    rows[MASTS[5]][2] = "TBC"
    rows[MASTS[9]][2] = "75" + rows[MASTS[9]][2][2:]
    rows[MASTS[12]][1] = "ole  STRUCTURE"
    rows += [
        rows[MASTS[15]],
        ["X/1", *rows[MASTS[17]][1:]],
        rows[REMOVED_INDEX],
        ["X/2", "", "56+600", "L", 9],
        ["Total", len(rows)],
    ]
    comparison = compare(rows)
    assert list_changes(comparison) == EXPECTED_CHANGES
    assert list_notice_codes(comparison) == [
        *["register_entry_without_position"] * 2,
        "register_row_out_of_sequence",
        *["register_row_repeated"] * 3,
        *["register_row_without_type"] * 2,
    ]


def test_the_surveyed_line_is_chosen_from_several(compare):
    other_scene = generate_assets(LENGTH_M, 0, np.random.default_rng(5))
    rows = [[*row, "8"] for row in list_rows(other_scene)]
    rows += [[*row, "9 Up" if row[3] == "L" else "9 Down"] for row in list_rows()]
    comparison = compare(rows, [*HEADER, "Line"])
    assert (list_changes(comparison), len(list_uncovered(comparison))) == (EXPECTED_CHANGES, len(other_scene))
    with pytest.raises(InputError, match="don't fit the survey's assets"):
        compare(
            [[row[0], {name: key for key, name in TYPE_NAMES.items()}[row[1]], *row[2:]] for row in rows],
            [*HEADER, "Line"],
            line="8",
        )


def test_two_lines_that_fit_equally_need_a_name(compare):
    rows, header = [[*row, line] for line in ("008", "009") for row in list_rows()], [*HEADER, "Line"]
    with pytest.raises(InputError, match="Choose one with --line"):
        compare(rows, header)
    for options in {"track": "Line 9, up"}, {"line": "009"}:
        comparison = compare(rows, header, **options)
        assert (list_changes(comparison), get_fact(comparison, "register_line")) == (EXPECTED_CHANGES, "009")


def test_a_workbook_may_have_a_sheet_for_each_type(compare, tmp_path):
    workbook = openpyxl.Workbook()
    for name in TYPE_NAMES.values():
        sheet = workbook.create_sheet(name)
        for row in [HEADER, *(row for row in list_rows() if row[1] == name)]:
            sheet.append([row[0], *row[2:]])
    workbook.save(tmp_path / "register.xlsx")
    comparison = compare(tmp_path / "register.xlsx")
    assert (list_changes(comparison), list_uncovered(comparison)) == (EXPECTED_CHANGES, [])


def test_a_register_of_other_chainages_is_refused_with_both_ranges(compare):
    with pytest.raises(InputError, match=r"its rows run from 53\+2.* none is in the survey, from 56\+2"):
        compare(list_rows(shift_m=3000))


def test_a_survey_in_format_1_gives_its_chainage_through_its_assets(compare, tmp_path):
    directory = create_survey(tmp_path / "old", SURVEYED_SCENE, LENGTH_M, has_route=False)
    assert list_changes(compare(list_register_rows(SCENE, 12), inventory=read_inventory(directory))) == EXPECTED_CHANGES


def test_the_class_map_overrides_what_is_inferred(compare, tmp_path):
    rows = [["type", "class"], ["OLE structure", "Mast"], ["Colour light", ""], ["Tensioner", "pulley"]]
    comparison = compare(list_rows(), class_map=write_table(tmp_path / "map.csv", rows))
    assert list_changes(comparison) == EXPECTED_CHANGES[:1]
    assert list_notice_codes(comparison) == ["class_map_unknown_class"]
    with pytest.raises(InputError, match=r"line 2: the survey has no class 'signl'\. Is it signal") as error:
        compare(list_rows(), class_map=write_table(tmp_path / "map.csv", [rows[0], ["Colour light", "signl"]]))
    assert error.value.parameter == "class_map"


def test_every_output_has_the_owners_columns(permway, survey, tmp_path):
    header = [*HEADER, "change", "=Remark", "Installed", "Plan"]
    rows = [[*row, "none", "=1+1", 1980 + index, "007"] for index, row in enumerate(list_rows())][::-1]
    path = write_table(tmp_path / "register.csv", [header, *rows, rows[0]])
    original = path.read_bytes()
    result = permway("changes", path, survey, "-o", tmp_path)
    assert "OLE structure is mast" in result.stdout
    missing, new, *others = result.read_rows("changes.csv")
    assert (missing["change"], missing["Structure No"], missing["register_change"]) == (
        "missing",
        f"G/{REMOVED_INDEX}",
        "none",
    )
    assert (missing["Installed"], missing["'=Remark"], new["change"], new["Installed"]) == (
        str(1980 + REMOVED_INDEX),
        "'=1+1",
        "new",
        "",
    )
    assert all(row["Structure No"] == row["old_id"] and row["chainage"] and row["side"] for row in others)
    assert {"Structure No", "register_Side"} < set(pyogrio.read_info(result.path / "changes.gpkg")["fields"])
    assert open_survey(result.path).to_dataframe()["Plan"][0] == "007"

    register_sheet, unlisted_sheet = openpyxl.load_workbook(result.path / "register.xlsx")
    written_header, *written_rows = register_sheet.iter_rows(values_only=True)
    assert list(written_header[: len(header) + 1]) == [*header, "Survey status"]
    assert [list(row[: len(header)]) for row in written_rows] == [*rows, rows[0]]
    statuses = ["missing" if row[0] == f"G/{REMOVED_INDEX}" else "unchanged" for row in rows]
    assert [row[len(header)] for row in written_rows] == [*statuses, "not compared"]
    assert register_sheet.cell(2, header.index("=Remark") + 1).data_type == "s"
    assert [row[:2] for row in unlisted_sheet.iter_rows(min_row=2, values_only=True)] == [("new", "signal")]
    assert path.read_bytes() == original

    with (result.path / "class_map.csv").open(encoding="utf-8") as file:
        corrected_rows = [
            [name, "" if name == "Colour light" else class_name] for name, class_name, *_ in csv.reader(file)
        ]
    class_map = write_table(tmp_path / "corrected.csv", corrected_rows)
    swapped = compare_assets(survey, result.path / "register.xlsx", tmp_path, class_map=class_map)
    assert [(row.change, row.new_id) for row in swapped.changes if row.change in ("new", "missing")] == [
        ("new", f"G/{REMOVED_INDEX}")
    ]
    assert not any("looked" in row.remark for row in swapped.changes)


def test_a_review_of_the_old_survey_is_no_change(survey, tmp_path):
    reviewed = shutil.copytree(survey, tmp_path / "reviewed")
    assets = open_survey(survey).assets
    with Store.open(reviewed, writable=True) as store:
        store.update(replace(assets[0], status="rejected"))
        store.update(replace(assets[-1], status="confirmed", class_name="barrier"))
    comparison = compare_inventories(read_inventory(reviewed), read_inventory(survey))
    assert [row.change for row in comparison.changes] == ["unchanged"] * len(assets)
    rejected, corrected = (row for row in comparison.changes if row.remark)
    assert (rejected.old_id, "rejected last time" in rejected.remark) == ("1", True)
    assert (corrected.old_class, corrected.class_name) == ("barrier", "signal")
    (missing,) = (
        row
        for row in compare_inventories(read_inventory(survey), read_inventory(reviewed)).changes
        if row.change == "missing"
    )
    assert "rejected in the review of the new survey" in missing.remark
