"""Reads and writes the records in survey.sqlite."""

import json
import logging
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from permway.errors import InputError
from permway.files.manifest import STORE_NAME
from permway.files.names import format_sqlite_uri, replace_surrogates
from permway.survey.migrations import FORMAT_VERSION, build_schema, migrate_schema, read_schema
from permway.survey.records import StoredImage, SurveyMetadata
from permway.survey.schema import get_table_mapping

APPLICATION_ID = int.from_bytes(b"pway")
BUSY_TIMEOUT_S = 10  # for another connection's write, such as one decision
COMMIT_TIMEOUT_S = 60  # for other connections' reads, such as the export of a long survey
IN_USE_MESSAGE = (
    "in use by another program. Close that program, or pause the directory's synchronization, and try again."
)
_NATIVE_TYPES = frozenset([type(None), bool, int, float, bytes])
_JSON_ENCODER = json.JSONEncoder(default=np.generic.item)

# Many records' values as SQLite holds them, by field name: a bool is 0 or 1, and a tuple is JSON.
type Columns = dict[str, Sequence[Any]]

logger = logging.getLogger(__name__)


def find_store(survey_path: Path) -> Path:
    """Return the path of survey.sqlite, given that file or its directory."""
    path = survey_path if survey_path.name == STORE_NAME else survey_path / STORE_NAME
    if not path.is_file():
        raise InputError(f"no {STORE_NAME} here. Give the dated directory that a survey made.", path=survey_path)
    return path


class Store:
    """Used as a context manager, which commits on success and rolls back on an exception."""

    def __init__(self, path: Path, mode: str) -> None:
        self.path = path
        uri = f"{format_sqlite_uri(path)}?mode={mode}"
        self._connection = sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, uri=True)
        self._connection.setconfig(sqlite3.SQLITE_DBCONFIG_TRUSTED_SCHEMA, False)
        # By default, SQLite evaluates a quoted name that matches no column as a string.
        self._connection.setconfig(sqlite3.SQLITE_DBCONFIG_DQS_DML, False)

    @classmethod
    def create(cls, directory: Path, metadata: SurveyMetadata) -> Self:
        store = cls(directory / STORE_NAME, "rwc")
        store._connection.execute("BEGIN")
        store._connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        migrate_schema(store._connection, 1, in_place=True)  # an empty database is format 1 with no rows
        store.write([metadata])
        return store

    @classmethod
    def open(cls, survey_path: Path, *, writable: bool = False) -> Self:
        """Open a survey of any format as the current one.

        Unless `writable`, no file is created or changed. If `writable`, an older format is migrated in the
        transaction that the context manager commits.
        """
        store = cls(find_store(survey_path), "rw" if writable else "ro")
        try:
            store._migrate(store._validate_format(), in_place=writable)
        except BaseException:
            store._connection.close()
            raise
        return store

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error_type is None:
                self.commit()
        finally:
            self._connection.close()

    @property
    def metadata(self) -> SurveyMetadata:
        return self.read(SurveyMetadata)[0]

    def commit(self) -> None:
        self._connection.execute(f"PRAGMA busy_timeout = {1000 * COMMIT_TIMEOUT_S}")
        try:
            self._connection.commit()
        finally:
            self._connection.execute(f"PRAGMA busy_timeout = {1000 * BUSY_TIMEOUT_S}")

    def write(self, records: Iterable[Any]) -> None:
        """Append records of any stored classes. A generator is consumed as it is written."""
        for record_type, group in groupby(records, key=type):
            table, columns, placeholders = get_table_mapping(record_type).sql_names
            rows = map(_serialize_record, group)
            self._connection.executemany(f"INSERT INTO main.{table} ({columns}) VALUES ({placeholders})", rows)

    def write_columns(self, record_type: type, columns: Columns) -> None:
        mapping = get_table_mapping(record_type)
        table, names, placeholders = mapping.sql_names
        rows = zip(*(columns[name] for name in mapping.column_by_field), strict=True)
        self._connection.executemany(f"INSERT INTO main.{table} ({names}) VALUES ({placeholders})", rows)

    def replace[R](self, record_type: type[R], records: Iterable[R]) -> None:
        self._connection.execute(f"DELETE FROM main.{get_table_mapping(record_type).table_name}")
        self.write(records)

    def update(self, record: Any) -> None:
        """Overwrite the stored record that has the same `id`."""
        table, columns, placeholders = get_table_mapping(type(record)).sql_names
        statement = f"UPDATE main.{table} SET ({columns}) = ({placeholders}) WHERE id = ?"
        self._connection.execute(statement, [*_serialize_record(record), record.id])

    def delete(self, record_type: type, **field_values: object) -> None:
        table, _, _ = get_table_mapping(record_type).sql_names
        statement = f"DELETE FROM main.{table} WHERE {_format_condition(record_type, field_values)}"
        self._connection.execute(statement, list(field_values.values()))

    def map_values(self, record_type: type, field_name: str, value_map: Mapping[int, int]) -> None:
        """Replace each stored value of the field that is a key of `value_map`."""
        mapping = get_table_mapping(record_type)
        column = f'"{mapping.column_by_field[field_name]}"'
        self._connection.create_function("map_value", 1, lambda value: value_map.get(value, value))
        self._connection.execute(f"UPDATE main.{mapping.table_name} SET {column} = map_value({column})")

    def count(self, record_type: type, **field_values: object) -> int:
        table, _, _ = get_table_mapping(record_type).sql_names
        query = f"SELECT count(*) FROM {table} WHERE {_format_condition(record_type, field_values)}"
        return self._connection.execute(query, list(field_values.values())).fetchone()[0]

    def read_max_id(self, record_type: type) -> int:
        table, _, _ = get_table_mapping(record_type).sql_names
        return self._connection.execute(f"SELECT max(id) FROM {table}").fetchone()[0] or 0

    def stream[R](self, record_type: type[R], **field_values: object) -> Iterator[R]:
        """Yield records in their table's order; with `field_values`, only those with these values."""
        table, columns, _ = get_table_mapping(record_type).sql_names
        order = _get_order_column(record_type)
        query = f"SELECT {columns} FROM {table} WHERE {_format_condition(record_type, field_values)} ORDER BY {order}"
        yield from _deserialize_rows(record_type, self._connection.execute(query, list(field_values.values())))

    def read[R](self, record_type: type[R], **field_values: object) -> list[R]:
        return list(self.stream(record_type, **field_values))

    def stream_matching[R](self, record_type: type[R], /, **any_of: Collection[object]) -> Iterator[R]:
        """Yield the records in which any of these fields has one of its values."""
        field_names = get_table_mapping(record_type).column_by_field
        return _deserialize_rows(record_type, self.stream_fields(record_type, *field_names, **any_of))

    def stream_fields(
        self, record_type: type, /, *field_names: str, **any_of: Collection[object]
    ) -> Iterator[tuple[Any, ...]]:
        """Yield a row of stored values for each record, which is far quicker than the record.

        `any_of` is as in `stream_matching`.
        """
        mapping = get_table_mapping(record_type)
        columns = ", ".join(f'"{mapping.column_by_field[name]}"' for name in field_names)
        tests = (f'"{mapping.column_by_field[name]}" IN (SELECT value FROM json_each(?))' for name in any_of)
        # With the subquery, SQLite sorts row ids instead of whole rows, which can hold images.
        condition = f"rowid IN (SELECT rowid FROM {mapping.table_name} WHERE {' OR '.join(tests)})" if any_of else "1"
        query = (
            f"SELECT {columns} FROM {mapping.table_name} WHERE {condition} ORDER BY {_get_order_column(record_type)}"
        )
        return self._connection.execute(query, [json.dumps(list(values)) for values in any_of.values()])

    def read_fields(self, record_type: type, *field_names: str) -> list[tuple[Any, ...]]:
        return list(self.stream_fields(record_type, *field_names))

    def read_columns(self, record_type: type, ids: Sequence[int]) -> Columns:
        """Return the records that have these `ids`, in that order."""
        field_names = list(get_table_mapping(record_type).column_by_field)
        id_index = field_names.index("id")
        row_by_id = {row[id_index]: row for row in self.stream_fields(record_type, *field_names, id=ids)}
        return transpose_rows(field_names, [row_by_id[each] for each in ids])

    def read_image(self, name: str) -> bytes | None:
        return next((image.data for image in self.read(StoredImage, name=name)), None)

    def copy_from(self, source: Store) -> None:
        """Replace every record but the SurveyMetadata with those of `source`, in the current format."""
        metadata = self.metadata
        self.commit()
        source._connection.backup(self._connection)
        self._migrate(self._validate_format(), in_place=True)
        self.replace(SurveyMetadata, [metadata])

    def _migrate(self, version: int, *, in_place: bool) -> None:
        if version == FORMAT_VERSION:
            return
        logger.debug("%s: migrating from format %d, in_place=%s", self.path, version, in_place)
        self._connection.execute("BEGIN IMMEDIATE" if in_place else "BEGIN")
        migrate_schema(self._connection, version, in_place=in_place)
        if not in_place:
            self.commit()  # releases the read lock on the file

    def _validate_format(self) -> int:
        """Return the file's format version, after checking that it has that format's tables and columns."""
        try:
            header_query = "SELECT * FROM pragma_application_id, pragma_user_version"
            application_id, version = self._connection.execute(header_query).fetchone()
            triggers = self._connection.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall()
            schema = read_schema(self._connection)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
                message = "a review was interrupted while saving. Run `permway review` on it once, which recovers it."
            elif error.sqlite_errorname.startswith("SQLITE_BUSY"):
                message = IN_USE_MESSAGE
            else:
                message = f"{error}. Restore it from a copy, or survey again."
            raise InputError(message, path=self.path) from error
        if application_id == APPLICATION_ID and version > FORMAT_VERSION:
            raise InputError(f"made by a newer permway (format {version}). Upgrade permway to open it.", path=self.path)
        if triggers:
            raise InputError("holds SQL triggers, which permway never writes or runs. Drop them.", path=self.path)
        if application_id != APPLICATION_ID or version < 1 or "survey" not in schema:
            message = "not a finished permway survey. Give the dated directory that a survey made."
            raise InputError(message, path=self.path)
        for missing in _list_missing_names(schema, version):
            raise InputError(f"{missing} is missing. Restore the file from a copy, or survey again.", path=self.path)
        return version


def transpose_rows(field_names: Collection[str], rows: Sequence[Sequence[Any]]) -> Columns:
    return dict(zip(field_names, zip(*rows, strict=True) if rows else [()] * len(field_names), strict=True))


def encode_columns(record_type: type, records: Iterable[Any]) -> Columns:
    return transpose_rows(get_table_mapping(record_type).column_by_field, list(map(_serialize_record, records)))


def decode_columns[R](record_type: type[R], columns: Columns, indices: Iterable[int]) -> Iterator[R]:
    """Yield the records at these `indices`."""
    ordered = [columns[name] for name in get_table_mapping(record_type).column_by_field]
    return _deserialize_rows(record_type, ([column[index] for column in ordered] for index in indices))


def encode_record(record: object) -> str:
    """Return JSON that is keyed by column name, so that it stays valid when a field is renamed."""
    column_names = get_table_mapping(type(record)).column_by_field.values()
    return json.dumps(dict(zip(column_names, _serialize_record(record), strict=True)))


def decode_record[R](record_type: type[R], text: str) -> R:
    value_by_column = json.loads(text)
    row = [value_by_column.get(name) for name in get_table_mapping(record_type).column_by_field.values()]
    return next(_deserialize_rows(record_type, [row]))


def _deserialize_rows[R](record_type: type[R], rows: Iterable[Iterable[Any]]) -> Iterator[R]:
    mapping = get_table_mapping(record_type)
    for row in rows:
        values = list(row)
        for index in mapping.bool_indices:
            values[index] = bool(values[index])
        for index in mapping.tuple_indices:
            values[index] = tuple(json.loads(values[index])) if values[index] not in (None, "", "[]") else ()
        yield record_type(*values)


def _get_order_column(record_type: type) -> str:
    """Records along the track keep the order in which they were written, since their ids can be inherited."""
    field_names = get_table_mapping(record_type).column_by_field
    return "id" if "id" in field_names and not ("position_m" in field_names or "start_m" in field_names) else "rowid"


def _format_condition(record_type: type, field_names: Iterable[str]) -> str:
    column_by_field = get_table_mapping(record_type).column_by_field
    return " AND ".join(f'"{column_by_field[name]}" IS ?' for name in field_names) or "1"


def _list_missing_names(stored_schema: dict[str, list[str]], version: int) -> Iterator[str]:
    for table_name, column_names in build_schema(version).items():
        if table_name in stored_schema:
            yield from (f"column {table_name}.{name}" for name in column_names if name not in stored_schema[table_name])
        elif version > 1:  # format 1 has no empty tables
            yield f"table {table_name}"


def _serialize_record(record: object) -> list[object]:
    values = (getattr(record, name) for name in get_table_mapping(type(record)).column_by_field)
    return [value if type(value) in _NATIVE_TYPES else _serialize_value(value) for value in values]


def _serialize_value(value: object) -> object:
    if isinstance(value, str):
        return replace_surrogates(value)
    if isinstance(value, tuple):
        return _JSON_ENCODER.encode(value)
    # SQLite would store a NumPy scalar as its raw bytes.
    return value.item() if isinstance(value, np.generic) else value
