"""Left and right. The store has them facing rising `position_m`; every output, facing rising chainage."""

from dataclasses import fields, replace
from functools import cache
from typing import Any

from permway.survey.store import Columns


def face_rising_chainage[R](record: R) -> R:
    """Return any record as outputs give it. Only one whose `is_mirrored` is true changes.

    Each field whose name has the word `left` is swapped with that which has `right`, and cross sections are reversed.
    """
    mirrored: Any = record
    if not getattr(record, "is_mirrored", False):
        return record
    swapped, reversed_names = _list_sided_fields(mirrored.__class__)
    values = {name: getattr(record, other_name) for name, other_name in swapped.items()}
    values |= {name: getattr(record, name)[::-1] for name in reversed_names}
    return replace(mirrored, **values, is_mirrored=False)


def mirror_columns(record_type: type, columns: Columns) -> Columns:
    """Do the same to all of these stored records, whatever their `is_mirrored`. Fields may be absent."""
    swapped, reversed_names = _list_sided_fields(record_type)
    mirrored = {name: columns[swapped.get(name, name)] for name in columns}
    for name in columns.keys() & reversed_names:
        mirrored[name] = list(map(reverse_json_list, columns[name]))
    return mirrored


def reverse_json_list(text: str | None) -> str | None:
    """`text` is a stored tuple of numbers."""
    return text and f"[{', '.join(text[1:-1].replace(' ', '').split(',')[::-1])}]"


@cache
def _list_sided_fields(record_type: type) -> tuple[dict[str, str], list[str]]:
    names = [field.name for field in fields(record_type)]
    opposites = {"left": "right", "right": "left"}
    opposite_names = {name: "_".join(opposites.get(word, word) for word in name.split("_")) for name in names}
    swapped = {name: opposite for name, opposite in opposite_names.items() if opposite != name}
    return swapped, [name for name in names if "cross_section" in name]
