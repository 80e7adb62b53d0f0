from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from line_factory import create_store

from permway.report import write_outputs
from permway.report.gis import Layer, write_layer
from permway.report.sheets import build_sheet
from permway.survey.asset_records import AssetChange
from permway.survey.ballast_records import Bay, BayChange, WorkSite
from permway.survey.register_records import RegisterRow, RegisterSheet

POSITION = {"latitude": 52.0, "longitude": 19.0}
SITE = WorkSite(1, 1, 2, 0.0, 1.2, 1.2, 2, 50.0, 0.1, 0.2, id=3, **POSITION)
BAY = Bay(7, 0.3, "sufficient", *[0.0] * 7, 1.0, "", False, 0.6, 0, 1, **POSITION)
CHANGE = BayChange("unchanged", 0.3, 0.0, 0.0, 7, 7, verdict="sufficient", **POSITION)


@pytest.mark.parametrize(
    ("stem", "label_column", "record", "expected"),
    [
        ("work_sites", "id", replace(SITE, state="new"), ("3", "#alert")),
        ("work_sites", "id", replace(SITE, state="filled"), ("3 (filled)", "#plain")),
        ("bays", "id", BAY, ("7", "#plain")),
        ("bays", "id", replace(BAY, shoulder_verdict="insufficient"), ("7", "#alert")),
        ("changes", "change", replace(CHANGE, change="worse"), ("worse", "#alert")),
        ("changes", "change", replace(CHANGE, change="filled"), ("filled", "#plain")),
        ("changes", "change", replace(CHANGE, shoulder_change="worse"), ("unchanged", "#alert")),
        ("changes", "change", replace(CHANGE, verdict="insufficient"), ("unchanged", "#alert")),
    ],
)
def test_only_what_needs_attention_is_red(tmp_path, stem, label_column, record, expected):
    lines = [np.array([[19, 52], [19, 52.001]])] if stem == "work_sites" else None
    layer = Layer.from_sheet(build_sheet(stem, stem, type(record), [record]), [label_column], lines)
    write_layer(layer, tmp_path / "layer.kml")
    placemark = ElementTree.parse(tmp_path / "layer.kml").find(".//{*}Placemark")
    assert (placemark.findtext("{*}name"), placemark.findtext("{*}styleUrl")) == expected


def test_an_owners_columns_neither_style_a_change_nor_are_parsed_as_chainage(tmp_path):
    with create_store(tmp_path / "changes", "asset-changes", "", "") as store:
        store.write([RegisterSheet("", ("status", "start_chainage")), RegisterRow(1, "", ("in use", "not known"))])
        store.write([AssetChange("missing", "mast", **POSITION, register_row_id=1)])
    write_outputs(tmp_path / "changes")
    assert ElementTree.parse(tmp_path / "changes/changes.kml").findtext(".//{*}styleUrl") == "#alert"
