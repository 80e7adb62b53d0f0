"""A line with more bays than the report lists. The limit is lowered, so that 30 bays are such a line."""

import json
import re
import shutil
from dataclasses import replace
from math import nan

import pyogrio
import pytest
from line_factory import create_ballast_survey, get_degrees
from openpyxl import load_workbook

import permway as api
from permway.report import excerpt, sheets, write_outputs
from permway.survey.ballast_records import Bay
from permway.survey.store import Store

DROPS_MM = {3: 50, 4: 70, 5: 60, 12: nan, 20: 45}  # by index, which is the id minus 1


@pytest.fixture
def survey(tmp_path):
    survey = create_ballast_survey(tmp_path / "line", range(30), DROPS_MM)
    with Store.open(survey.folder, writable=True) as store:
        for bay in store.read(Bay):
            latitude, longitude = get_degrees(bay.position_m)
            store.update(replace(bay, latitude=latitude, longitude=longitude))
    return survey


def read_layer(path):
    metadata, _, geometries, columns = pyogrio.raw.read(path, layer="bays")
    return {"geometry": list(geometries), **dict(zip(metadata["fields"], map(list, columns), strict=True))}


def test_the_csv_and_the_geopackage_stay_whole_and_the_rest_list_what_needs_attention(survey, monkeypatch):
    with api.open_review(survey) as review:
        review.record_decision(26, "noted", "wet bed")
    directory = survey.folder
    write_outputs(directory)
    whole_tables = {path.name: path.read_bytes() for path in directory.glob("*.csv")}
    whole_layer, whole_summary = read_layer(directory / "survey.gpkg"), survey.summary
    shutil.rmtree(directory / "report_files")
    monkeypatch.setattr(excerpt, "MAX_LISTED_BAY_COUNT", 10)
    monkeypatch.setattr(sheets, "BATCH_SIZE", 16)
    write_outputs(directory)

    assert {name: (directory / name).read_bytes() for name in whole_tables} == whole_tables
    layer = read_layer(directory / "survey.gpkg")
    assert all(layer[name] == whole_layer[name] for name in ("geometry", "id", "verdict", "chainage_m", "survey"))
    expected_ids = [4, 5, 6, 13, 21, 26]
    linked = {bay_id: name for bay_id, name in zip(layer["id"], layer["image"], strict=True) if name}
    assert list(linked) == read_layer(directory / "bays.geojson")["id"] == expected_ids
    assert all((directory / name).is_file() for name in linked.values())
    workbook = load_workbook(directory / "survey.xlsx")
    assert [row[0] for row in workbook["Bays that need attention"].values][1:] == expected_ids
    page = (directory / "report.html").read_text("utf-8")
    items = json.loads(re.search(r'<script id="data".*?>(.*?)</script>', page, re.DOTALL)[1])["items"]
    assert items["id"] == [1, *expected_ids, 30]
    assert {path.name for path in (directory / "report_files").iterdir()} == set(items["picture"])
    [note] = [line for line in survey.summary if line not in whole_summary]
    assert "All 30 are in bays.csv" in note
    assert note in page and note in [row[0] for row in workbook["Summary"].values]


def test_each_work_site_is_listed_before_the_deepest_of_the_other_bays(survey, monkeypatch):
    monkeypatch.setattr(excerpt, "MAX_LISTED_BAY_COUNT", 3)
    with Store.open(survey.folder) as store:
        assert excerpt.select_listed_bay_ids(store) == [5, 21, 6]
