"""The mapping from record classes to the tables that `migrations` declares."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, cast, get_origin


@dataclass(frozen=True)
class TableMapping:
    table_name: str
    column_by_field: dict[str, str]  # in the order of the record's fields
    bool_indices: list[int]  # of the fields that are stored as 0 or 1
    tuple_indices: list[int]  # of the fields that are stored as JSON

    @cached_property
    def sql_names(self) -> tuple[str, str, str]:
        """The table name, the quoted column list and the placeholder list."""
        column_names = self.column_by_field.values()
        return self.table_name, ", ".join(f'"{name}"' for name in column_names), ", ".join("?" * len(column_names))


_MAPPINGS: dict[type, TableMapping] = {}


def map_to_table[R](table_name: str, /, **column_by_field: str) -> Callable[[type[R]], type[R]]:
    """Class decorator: store a dataclass in `table_name`. Keywords give the column of each field not named like it."""

    def register_record_type(record_type: type[R]) -> type[R]:
        record_fields = fields(cast(Any, record_type))
        _MAPPINGS[record_type] = TableMapping(
            table_name,
            {field.name: field.name for field in record_fields} | column_by_field,
            [index for index, field in enumerate(record_fields) if field.type is bool],
            [index for index, field in enumerate(record_fields) if get_origin(field.type) is tuple],
        )
        return record_type

    return register_record_type


def list_record_types() -> list[type]:
    """Return the stored classes of all modules imported so far."""
    return list(_MAPPINGS)


def get_table_mapping(record_type: type) -> TableMapping:
    return _MAPPINGS[record_type]
