import json

import numpy as np
import pyogrio
import pytest
import shapely
from survey_factory import create_survey

from permway.geo.crs import to_grid


def read_layer(directory, name):
    meta, _, geometries, columns = pyogrio.raw.read(directory / "survey.gpkg", layer=name)
    return meta["crs"], shapely.from_wkb(geometries), dict(zip(meta["fields"], columns, strict=True))


def test_one_geopackage_has_bays_work_sites_and_coverage_in_the_surveys_grid(permway, tmp_path):
    survey = create_survey(
        tmp_path / "old", [0, 50, 50, 0, np.nan, np.nan, 0], captured="2026-04-01T10:00:00", track="Line 9, Up"
    )
    (tmp_path / "line.geojson").write_text(json.dumps({"type": "LineString", "coordinates": [[19, 52], [19, 52.01]]}))
    result = permway(
        "judge",
        survey,
        "--start",
        "2+000",
        "--falling",
        "--centreline",
        tmp_path / "line.geojson",
        "--crs",
        "EPSG:2180",
    )

    crs, points, bays = read_layer(result.path, "bays")
    assert (crs, points[0].coords[0]) == ("EPSG:2180", pytest.approx(np.ravel(to_grid("EPSG:2180", 52, 19)), abs=0.02))
    expected = {"line": "Line 9", "track": "Line 9, Up", "captured": "2026-04-01T10:00:00", "survey": result.path.name}
    assert {name: bays[name][0] for name in expected} == expected
    _, [line], sites = read_layer(result.path, "work_sites")
    assert (line.geom_type, line.length, sites["chainage_m"][0]) == ("LineString", pytest.approx(1.4, abs=0.03), 1999.3)
    rows = [(row["status"], row["captured"], float(row["end_chainage_m"])) for row in result.read_rows("coverage.csv")]
    assert rows == [
        ("inspected", "2026-04-01", 1997.55),
        ("not_inspected", "", 1996.15),
        ("inspected", "2026-04-01", 1995.45),
    ]
    assert read_layer(result.path, "coverage")[1][1].length == pytest.approx(1.4, abs=0.03)
    assert read_layer(permway("changes", result.path, result.path, "-o", tmp_path).path, "changes")[0] == "EPSG:2180"
