"""`Survey`, for every kind, on copies of the stored surveys."""

import csv
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
from openpyxl import load_workbook

from permway import InputError, compare_surveys, open_review, open_survey
from permway.report.sheets import escape_csv_cell
from permway.survey.ballast_records import Bay
from permway.survey.records import SurveyKind, SurveyMetadata
from permway.survey.store import Store

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored/format-1"
MAIN_CSV_NAMES = {
    "ballast": "bays.csv",
    "assets": "assets.csv",
    "ballast-changes": "changes.csv",
    "asset-changes": "changes.csv",
}


def copy_survey(kind, directory, /, **metadata_changes):
    survey = open_survey(shutil.copytree(FORMAT_1_DIRECTORY / kind, directory))
    if metadata_changes:
        with Store.open(survey.folder, writable=True) as store:
            store.replace(SurveyMetadata, [replace(store.metadata, **metadata_changes)])
    return survey


@pytest.fixture(params=get_args(SurveyKind))
def survey(request, tmp_path):
    """A survey of each kind, with its outputs, captured on 2026-04-28. A comparison's old survey is a year older."""
    kind = "ballast" if request.param.startswith("ballast") else "assets"
    new_survey = copy_survey(kind, tmp_path / "new", captured="2026-04-28T09:15:00", track="Up main")
    if request.param == kind:
        new_survey.write_outputs()
        return new_survey
    old_survey = copy_survey(kind, tmp_path / "old", captured="2025-04-27T09:15:00")
    return compare_surveys(old_survey, new_survey, tmp_path)


def test_the_dataframe_has_the_rows_and_columns_of_the_main_csv(survey):
    with (survey.folder / MAIN_CSV_NAMES[survey.metadata.kind]).open(encoding="utf-8", newline="") as file:
        expected_columns, *expected_rows = csv.reader(file)
    table = survey.to_dataframe()
    assert list(table.columns) == expected_columns
    cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    assert [[str(escape_csv_cell(cell)) for cell in row] for row in cells] == expected_rows
    assert expected_rows
    assert "object" not in set(map(str, table.dtypes))


def test_dtypes_do_not_depend_on_the_values(tmp_path):
    survey = copy_survey("ballast", tmp_path / "ballast")
    dtypes = survey.to_dataframe().dtypes
    assert list(map(str, dtypes[["id", "drop_mm", "heaped", "chainage"]])) == ["int64", "float64", "bool", "str"]
    with Store.open(survey.folder, writable=True) as store:
        store.replace(Bay, [])
    assert survey.to_dataframe().dtypes.equals(dtypes)
    assert survey.to_geodataframe().empty
    assert copy_survey("assets", tmp_path / "assets").to_dataframe()["part_of"].dtype == "Int64"


def test_the_dataframe_has_no_spreadsheet_escaping(tmp_path):
    survey = copy_survey("assets", tmp_path / "assets")
    with open_review(survey) as review:
        review.record_decision(survey.assets[0].id, "noted", "=1+1")
    assert survey.to_dataframe()["note"][0] == "=1+1"


def test_the_geodataframe_has_a_point_for_each_positioned_row(tmp_path):
    survey = copy_survey("ballast", tmp_path / "ballast")
    first_bay, second_bay, *_ = survey.bays
    with Store.open(survey.folder, writable=True) as store:
        store.update(replace(first_bay, latitude=52.0, longitude=19.0))
        store.update(replace(second_bay, latitude=None, longitude=None))
    table = survey.to_geodataframe()
    assert (table.crs, len(table)) == ("EPSG:4326", len(survey.bays))
    assert (table.geometry[0].coords[0], table.geometry[1]) == ((19.0, 52.0), None)


@pytest.mark.parametrize(("module_name", "method_name"), [("pandas", "to_dataframe"), ("geopandas", "to_geodataframe")])
def test_a_missing_library_names_the_extra(monkeypatch, module_name, method_name):
    monkeypatch.setitem(sys.modules, module_name, None)
    with pytest.raises(ImportError, match=f"^{module_name} is not installed.*`dataframes` extra"):
        getattr(open_survey(FORMAT_1_DIRECTORY / "assets"), method_name)()


def test_the_summary_workbook_and_page_show_the_track_and_the_dates(survey):
    worksheet = load_workbook(survey.folder / "survey.xlsx")["Summary"]
    page_header = re.search("<header.*?</header>", (survey.folder / "report.html").read_text("utf-8"), re.DOTALL)[0]
    expected_texts = ["Up main", "2026-04-28", survey.metadata.created[:10]]
    if survey.changes:
        expected_texts.append("2025-04-27")
    for output in ("\n".join(survey.summary), str(list(worksheet.values)), page_header):
        assert [text for text in expected_texts if text not in output] == []


def test_a_format_1_survey_has_an_unknown_capture_date():
    assert any(
        "Captured: unknown. Processed: 20" in line for line in open_survey(FORMAT_1_DIRECTORY / "assets").summary
    )


def test_the_notebook_display_escapes_user_text(tmp_path):
    survey = copy_survey("assets", tmp_path / "a&b", title="<script>title", track="<script>track")
    html = survey._repr_html_()
    assert "<script>" not in html
    assert all(text in html for text in ("&lt;script&gt;title", "&lt;script&gt;track", "a&amp;b", survey.summary[0]))
    assert repr(survey) == f"Survey({str(tmp_path / 'a&b')!r})"


def test_a_record_names_its_image():
    survey = open_survey(FORMAT_1_DIRECTORY / "assets")
    assert survey.read_image(survey.assets[0].image_name).startswith(b"\xff\xd8")
    assert survey.read_image("missing.jpg") is None


def test_an_unknown_kind_is_an_input_error(tmp_path):
    survey = copy_survey("assets", tmp_path / "survey", kind="tunnels")
    with pytest.raises(InputError, match="unknown survey kind 'tunnels'"):
        survey.write_outputs()
