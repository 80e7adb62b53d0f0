import hashlib
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from permway import InputError, open_review
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.survey import migrations
from permway.survey.asset_records import Asset
from permway.survey.ballast_records import Bay
from permway.survey.decisions import Decision
from permway.survey.frame_records import FrameVerdict
from permway.survey.records import Fact, Notice, StoredImage, SurveyMetadata
from permway.survey.schema import get_table_mapping, list_record_types
from permway.survey.store import Store

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored/format-1"
# Add the digest of a format's schema when that format is released.
RELEASED_SCHEMA_DIGESTS = {1: "dd0a441fe6d7"}


@pytest.fixture(params=["ballast", "assets"])
def format_1_survey(request, tmp_path):
    return shutil.copytree(FORMAT_1_DIRECTORY / request.param, tmp_path / "50% of line #3?")


def execute_sql(directory, statement):
    with closing(sqlite3.connect(directory / "survey.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_all_records(directory, **options):
    with Store.open(directory, **options) as store:
        return {record_type: store.read(record_type) for record_type in list_record_types()}


def test_record_classes_match_the_migrated_schema():
    """If this fails after a change to a record, add a migration step, or map the field with `map_to_table`."""
    assert {Asset, Bay, Decision, FrameVerdict, Parameters} <= set(list_record_types())
    mappings = map(get_table_mapping, list_record_types())
    declared = {mapping.table_name: sorted(mapping.column_by_field.values()) for mapping in mappings}
    schema = migrations.build_schema(migrations.FORMAT_VERSION)
    assert declared == {table_name: sorted(column_names) for table_name, column_names in schema.items()}


@pytest.mark.parametrize(("version", "expected"), RELEASED_SCHEMA_DIGESTS.items())
def test_released_formats_are_not_edited(version, expected):
    assert hashlib.sha256(repr(migrations.build_schema(version)).encode()).hexdigest()[:12] == expected


def test_format_1_opens_with_every_stored_value(format_1_survey):
    records = read_all_records(format_1_survey)
    tables = {name for (name,) in execute_sql(format_1_survey, "SELECT name FROM sqlite_master WHERE type = 'table'")}
    for record_type, rows in records.items():
        mapping = get_table_mapping(record_type)
        if mapping.table_name not in tables:
            assert rows == []
            continue
        field_by_column = {column: field for field, column in mapping.column_by_field.items()}
        for column in migrations.build_schema(1)[mapping.table_name]:
            expected = [
                value
                for (value,) in execute_sql(
                    format_1_survey, f"SELECT {column} FROM {mapping.table_name} ORDER BY rowid"
                )
            ]
            actual = [getattr(row, field_by_column[column]) for row in rows]
            assert len(actual) == len(expected)
            assert actual == expected or isinstance(actual[0], tuple)
    assert records[Decision] and records[StoredImage]
    assert records[SurveyMetadata][0].captured == ""


def test_reading_changes_no_file(format_1_survey, permway, tmp_path):
    expected = read_files(format_1_survey)
    with Store.open(format_1_survey) as store:
        assert store.read(Fact)
        assert read_files(format_1_survey) == expected
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            store.replace(Fact, [])
    assert permway("changes", format_1_survey, format_1_survey, "-o", tmp_path).path.is_dir()
    assert read_files(format_1_survey) == expected


def test_a_survey_without_write_permission_opens(format_1_survey):
    expected = read_all_records(format_1_survey)
    (format_1_survey / "survey.sqlite").chmod(0o444)
    format_1_survey.chmod(0o555)
    assert read_all_records(format_1_survey) == expected
    format_1_survey.chmod(0o755)


def test_migration_in_place_gives_the_same_records(format_1_survey):
    expected = read_all_records(format_1_survey)
    assert read_all_records(format_1_survey, writable=True) == expected
    assert execute_sql(format_1_survey, "PRAGMA user_version") == [(migrations.FORMAT_VERSION,)]
    assert read_all_records(format_1_survey) == expected


def test_a_failed_migration_is_rolled_back(format_1_survey, monkeypatch):
    expected = read_files(format_1_survey)
    failing_step = migrations.AddColumn("fact", "extra", "no_such_column")
    monkeypatch.setitem(migrations.MIGRATIONS, 2, [*migrations.MIGRATIONS[2], failing_step])
    with pytest.raises(sqlite3.OperationalError, match="no_such_column"):
        Store.open(format_1_survey, writable=True)
    assert read_files(format_1_survey) == expected


def test_format_1_facts_and_notices_get_their_codes(tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "ballast", tmp_path / "survey")
    execute_sql(directory, "CREATE TABLE notice (subject, message)")
    execute_sql(directory, "INSERT INTO notice VALUES ('Chainage', 'stretched'), ('frame 3', 'damaged')")
    execute_sql(directory, "UPDATE track SET name = 'Up main'")
    records = read_all_records(directory)
    assert {"method", "chainage", "map_positions", "gauge_as_measured"} <= {fact.code for fact in records[Fact]}
    assert [notice.code for notice in records[Notice]] == ["chainage_stretched", "unclassified"]
    assert records[SurveyMetadata][0].track == "Up main"


def test_a_missing_column_is_an_error(format_1_survey):
    execute_sql(format_1_survey, "ALTER TABLE decision DROP COLUMN made")
    with pytest.raises(InputError, match=r"column decision\.made is missing"):
        Store.open(format_1_survey)


def test_a_missing_table_is_an_error(tmp_path):
    with Store.create(tmp_path, SurveyMetadata("assets", "Line 9", "", "0")):
        pass
    execute_sql(tmp_path, "DROP TABLE asset")
    with pytest.raises(InputError, match="table asset is missing"):
        Store.open(tmp_path)


def test_a_review_recovers_an_interrupted_transaction_that_a_reader_must_not(format_1_survey, tmp_path):
    expected = read_all_records(format_1_survey)
    with closing(sqlite3.connect(format_1_survey / "survey.sqlite")) as connection:
        connection.execute("PRAGMA cache_size = 1")  # forces uncommitted pages into the file
        connection.execute("UPDATE picture SET data = zeroblob(100000)")
        interrupted = shutil.copytree(format_1_survey, tmp_path / "interrupted")
    with pytest.raises(InputError, match="permway review"):
        Store.open(interrupted)
    with open_review(interrupted):
        pass
    assert read_all_records(interrupted) == expected
