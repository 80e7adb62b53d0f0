import csv
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pyogrio
import pytest
import shapely
from openpyxl import load_workbook

from permway import InputError
from permway.report import write_outputs
from permway.survey.asset_records import Asset, Photo, Sighting
from permway.survey.records import SurveyMetadata
from permway.survey.store import Store

NAMES = ["słup", '=HYPERLINK("x")', "<b>&'; DROP TABLE asset; --", "007"]


@pytest.fixture
def survey_directory(tmp_path):
    with Store.create(tmp_path, SurveyMetadata("assets", "=1+1", "2027-01-01T10:00:00+00:00", "0")) as store:
        store.write([Photo(1, "@photo.jpg", 100, 100), Sighting(1, 1, "słup", 0.9, 1, 2, 3, 4)])
        store.write(
            Asset(n, name, -33.5, 151 + n / 1e4, 0.5, 2, "found", 0.9, "triangulated") for n, name in enumerate(NAMES)
        )
        store.write([Asset(9, "słup", -33.6, 151, 0.5, 1, "doubtful", 0.4, "triangulated", height_m=8.0, parent_id=0)])
    write_outputs(tmp_path)
    return tmp_path


def test_the_workbook_counts_and_keeps_text_as_text(survey_directory):
    workbook = load_workbook(survey_directory / "survey.xlsx")
    counts = {row[0]: row[1] for row in workbook["Summary"].values}
    assert (counts["słup"], counts["All assets"], counts["Doubtful, not counted"]) == (1, 4, 1)
    header, *rows = workbook["Assets"].values
    assert [row[header.index("Class")] for row in rows[:4]] == NAMES
    assert rows[0][header.index("Uncertainty (m)")] == 0.5
    assert workbook["Assets"].freeze_panes == "A2"
    assert "mlat=-33.5&mlon=151.0" in workbook["Assets"].cell(2, len(header)).hyperlink.target
    assert workbook["No position"]["B2"].value == "@photo.jpg"
    assert not [cell for sheet in workbook for row in sheet for cell in row if cell.data_type == "f"]


def test_the_csv_escapes_formulas_but_not_negative_numbers(survey_directory):
    row = list(csv.DictReader((survey_directory / "assets.csv").read_text("utf-8").splitlines()))[1]
    assert (row["class"], row["latitude"]) == ("'" + NAMES[1], "-33.5")


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_gdal_reads_the_gis_files_back(survey_directory, suffix):
    meta, _, points, columns = pyogrio.raw.read(survey_directory / f"assets.{suffix}")
    values = dict(zip(meta["fields"], columns, strict=True))
    assert list(values["class"][:4]) == NAMES
    assert list(values["height_m"]) == pytest.approx([float("nan")] * 4 + [8.0], nan_ok=True)
    assert shapely.from_wkb(points[1]).coords[0] == pytest.approx((151.0001, -33.5))


def test_gdal_reads_the_kml_back(survey_directory):
    _, _, points, (labels,) = pyogrio.raw.read(survey_directory / "assets.kml", columns=["Name"])
    assert list(labels[:4]) == [f"{name} {n}" for n, name in enumerate(NAMES)]
    assert shapely.from_wkb(points[1]).coords[0][:2] == pytest.approx((151.0001, -33.5))


def test_a_workbook_locked_by_excel_does_not_block_other_outputs(survey_directory, monkeypatch):
    replace = Path.replace

    def replace_unless_locked(source, target):
        if target.suffix == ".xlsx":
            raise PermissionError
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    (survey_directory / "assets.csv").unlink()
    assert write_outputs(survey_directory) == [survey_directory / "survey.xlsx"]
    assert (survey_directory / "assets.csv").exists()
    assert not list(survey_directory.glob(".tmp-*"))


def test_a_store_from_a_newer_version_is_rejected(survey_directory, permway):
    sqlite3.connect(survey_directory / "survey.sqlite").execute("PRAGMA user_version = 999")
    assert (
        "newer permway"
        in permway("changes", survey_directory, survey_directory, "-o", survey_directory / "out").error_message
    )


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TRIGGER wipe AFTER INSERT ON survey BEGIN DELETE FROM survey; END",
        "DROP TABLE survey; CREATE VIEW survey AS WITH RECURSIVE n(kind) AS (SELECT 1 UNION ALL SELECT kind FROM n) "
        "SELECT kind FROM n LIMIT 1",
    ],
)
def test_a_store_runs_none_of_its_own_sql(survey_directory, sql):
    sqlite3.connect(survey_directory / "survey.sqlite").executescript(sql)
    with pytest.raises(InputError, match=r"triggers|not a finished"):
        Store.open(survey_directory)


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_a_file_that_is_no_store_is_rejected(tmp_path, content):
    (tmp_path / "survey.sqlite").write_bytes(content)
    with pytest.raises(InputError, match=r"survey\.sqlite"):
        Store.open(tmp_path)


def test_the_kml_keeps_ids_and_integers_and_marks_what_is_not_counted(survey_directory):
    text = (survey_directory / "assets.kml").read_text("utf-8")
    placemarks = ElementTree.fromstring(text).findall(".//{*}Placemark")
    values = {element.get("name"): element.text for element in placemarks[-1].iterfind(".//{*}SimpleData")}
    assert (values["id"], values["sightings"], placemarks[-1].findtext("{*}name")) == ("9", "1", "słup 9 (doubtful)")
    assert '<SimpleField name="sightings" type="int"/>' in text
    assert placemarks[-1].findtext("{*}styleUrl") != placemarks[0].findtext("{*}styleUrl")


@pytest.mark.parametrize("name", ["survey.gpkg", "assets.gpkg"])
def test_a_geopackage_with_an_open_log_is_not_replaced(survey_directory, name):
    with closing(sqlite3.connect(survey_directory / name)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("CREATE TABLE notes AS SELECT 'mine' AS text")
        write_outputs(survey_directory)
        assert f"{name} is open in another program" in (survey_directory / "OUT-OF-DATE.txt").read_text()
        assert pyogrio.read_info(survey_directory / name.replace(".", ".updated."), layer="assets")["features"] == 5
    with closing(sqlite3.connect(survey_directory / name)) as connection:
        assert connection.execute("SELECT * FROM notes, pragma_integrity_check").fetchall() == [("mine", "ok")]
