"""Saves typed chunk results as .npz files. Nothing is pickled, so loading one runs no code."""

import json
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import numpy as np

from permway.files.atomic import write_atomically

_STRUCTURE_KEY = "structure"  # the JSON document that refers to the other arrays
_BYTES_KEY = "bytes"  # every bytes object, concatenated: each member of the archive costs a millisecond


@dataclass(frozen=True)
class ChunkCache[Result]:
    """The results of one stage, by chunk index. It can be sent to a worker.

    `result_type` is a dataclass. Its fields may be arrays, bytes, str, numbers, other such dataclasses, and lists,
    tuples or optionals of those.
    """

    directory: Path
    stage: str
    result_type: type[Result]

    def get_path(self, index: int) -> Path:
        return self.directory / f"{self.stage}-{index}.npz"

    def save(self, index: int, result: Result) -> None:
        arrays: dict[str, np.ndarray] = {}
        structure = json.dumps(_serialize_value(result, arrays, buffer := bytearray()))
        arrays[_BYTES_KEY] = np.frombuffer(buffer, np.uint8)
        arrays[_STRUCTURE_KEY] = np.frombuffer(structure.encode(), np.uint8)
        with write_atomically(self.get_path(index)) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, **arrays)

    def __getitem__(self, index: int) -> Result:
        with self.get_path(index).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            structure = json.loads(arrays[_STRUCTURE_KEY].tobytes())
            return _deserialize_value(structure, self.result_type, arrays, arrays[_BYTES_KEY])


def _serialize_value(value: Any, arrays: dict[str, np.ndarray], buffer: bytearray) -> Any:
    """Return `value` as JSON data. Arrays are moved to `arrays` and bytes to `buffer`, leaving a reference."""
    if isinstance(value, np.ndarray):
        arrays[key := str(len(arrays))] = value
        return {"array": key}
    if isinstance(value, bytes):
        buffer += value
        return {"bytes": [len(buffer) - len(value), len(buffer)]}
    if is_dataclass(value):
        return {
            "fields": {
                field.name: _serialize_value(getattr(value, field.name), arrays, buffer) for field in fields(value)
            }
        }
    if isinstance(value, list | tuple):
        return [_serialize_value(item, arrays, buffer) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError(f"A chunk result cannot hold a {type(value).__name__}.")


def _deserialize_value(data: Any, annotation: Any, arrays: Any, buffer: np.ndarray) -> Any:
    if isinstance(annotation, UnionType):
        annotation = next(member for member in get_args(annotation) if member is not NoneType)
    match data:
        case {"array": key}:
            return arrays[key]
        case {"bytes": [start, stop]}:
            return buffer[start:stop].tobytes()
        case {"fields": values}:
            field_types = {field.name: field.type for field in fields(annotation)}
            return annotation(
                **{name: _deserialize_value(values[name], field_types[name], arrays, buffer) for name in values}
            )
        case list():
            container, item_types = get_origin(annotation), get_args(annotation)
            if container is list or item_types[-1] is Ellipsis:
                item_types = item_types[:1] * len(data)
            items = zip(data, item_types, strict=True)
            return container(_deserialize_value(item, item_type, arrays, buffer) for item, item_type in items)
    return data
