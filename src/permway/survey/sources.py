"""The finished surveys that a combined survey, or one made with `previous`, takes its records and ids from."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Self

from permway.errors import InputError, attach_parameter
from permway.survey.chronology import format_capture_date
from permway.survey.lineage import PREVIOUS_CODE, is_combined
from permway.survey.records import Fact, Notice, StoredImage, SurveyKind, SurveyMetadata
from permway.survey.schema import get_table_mapping, list_record_types
from permway.survey.store import Columns, Store

_COPY_NUMBER = re.compile(r"^\d+-")


@dataclass(frozen=True, eq=False)
class SourceSurvey:
    """It holds no open file, so that hundreds can be combined."""

    path: Path  # of its store
    name: str
    metadata: SurveyMetadata
    is_combined: bool
    has_inherited_ids: bool

    @classmethod
    def from_store(cls, store: Store) -> Self:
        path, has_previous = store.path.resolve(), store.count(Fact, code=PREVIOUS_CODE) > 0
        return cls(path, path.parent.name, store.metadata, is_combined(store), has_previous or is_combined(store))

    def open_store(self) -> Store:
        return Store.open(self.path)

    def get_observed_time(self, captured: str = "") -> str:
        """Return the local ISO 8601 time of a row with this `captured`, or of the survey. Undated, it is `created`."""
        return (captured or self.metadata.captured or self.metadata.created)[: len("YYYY-MM-DDThh:mm:ss")]

    def describe(self) -> str:
        return f"{self.name}, captured {format_capture_date(self.metadata.captured)}"


def get_day(timestamp: str) -> str:
    return timestamp[: len("YYYY-MM-DD")]


def get_track_key(track: str) -> str:
    """Names that differ only in case or spacing are of one track."""
    return " ".join(track.casefold().split())


def open_previous_survey(path: Path, kind: SurveyKind, track: str) -> SourceSurvey:
    """Raise InputError unless `path` is a survey of this `kind` and, if both are named, of this `track`."""
    with attach_parameter("previous"):
        with Store.open(path) as store:
            previous = SourceSurvey.from_store(store)
        if previous.metadata.kind != kind:
            message = f"this holds {previous.metadata.kind}, not {kind}. Give an earlier survey of the same kind."
            raise InputError(message, path=path)
        if track and previous.metadata.track and get_track_key(track) != get_track_key(previous.metadata.track):
            message = f"its track is {previous.metadata.track!r}, but --track is {track!r}. Give one of the same track."
            raise InputError(message, path=path)
    return previous


def describe_previous_survey(previous: SourceSurvey, metadata: SurveyMetadata) -> list[Fact | Notice]:
    diagnostics: list[Fact | Notice] = [Fact(PREVIOUS_CODE, "Previous survey", previous.describe(), headline=True)]
    if metadata.captured and get_day(previous.metadata.captured) > get_day(metadata.captured):
        message = "It was captured after this survey, so what is listed as new or changed runs backwards in time."
        diagnostics.append(Notice("previous_is_later", previous.name, message))
    return diagnostics


def create_unmatched_notice(previous: SourceSurvey) -> Notice:
    message = (
        "It has nothing in common with this survey, so no id or decision was carried. Check that it is of this stretch."
    )
    return Notice("previous_unmatched", previous.name, message)


class IdAllocator:
    """Gives each object one id, survey by survey. An id is never given twice."""

    def __init__(self, max_id: int = 0) -> None:
        self.max_id = max_id

    def allocate_ids(self, source: SourceSurvey, own_ids: Sequence[int], max_used_id: int) -> list[int]:
        """Return the ids for the objects of `source` that no earlier source has. `max_used_id` is its highest ever.

        The first source keeps its ids. So does one that inherited its ids, unless they have been given since.
        """
        if self.max_id and not source.has_inherited_ids:
            new_ids = list(range(self.max_id + 1, self.max_id + 1 + len(own_ids)))
            self.max_id += len(own_ids)
            return new_ids
        free_ids = count(max(self.max_id, max_used_id) + 1)
        new_ids = [own_id if own_id > self.max_id else next(free_ids) for own_id in own_ids]
        self.max_id = next(free_ids) - 1
        return new_ids


class ImageCopier:
    """Copies images into `target`, under names that cannot collide."""

    def __init__(self, target: Store) -> None:
        self._target = target
        self._numbers = count(target.count(StoredImage) + 1)
        self._name_by_origin: dict[str, str] = {}
        self._source_path: Path | None = None

    def add_images(self, names: Sequence[str], images: Sequence[bytes | None]) -> list[str]:
        """Store each image under a name made from its own, and return those names; "" for an absent image."""
        new_names = [
            f"{next(self._numbers)}-{_COPY_NUMBER.sub('', name)}" if data else ""
            for name, data in zip(names, images, strict=True)
        ]
        columns: Columns = {"name": list(filter(None, new_names)), "data": list(filter(None, images))}
        self._target.write_columns(StoredImage, columns)
        return new_names

    def copy_image(self, source: Store, name: str) -> str:
        """Return the name of the copy. Consecutive records of one `source` that share an image share its copy."""
        if source.path != self._source_path:
            self._source_path, self._name_by_origin = source.path, {"": ""}
        if name not in self._name_by_origin:
            [self._name_by_origin[name]] = self.add_images([name], [source.read_image(name)])
        return self._name_by_origin[name]

    def copy_record[R](self, source: Store, record: R, **changes: Any) -> R:
        """Return `record` with `changes`, and with copies of the images that its other fields name."""
        record_type: type = type(record)
        names = (name for name in list_image_fields(record_type) if name not in changes)
        return replace(record, **{name: self.copy_image(source, getattr(record, name)) for name in names}, **changes)  # type: ignore[type-var]


@cache
def list_image_fields(record_type: Any) -> list[str]:
    return [field.name for field in fields(record_type) if field.name.endswith("image_name")]


def copy_notices(source: SourceSurvey, notices: Iterable[Notice]) -> list[Notice]:
    """Return `notices` with the name of their survey, unless that was combined and so has named them already."""
    if source.is_combined:
        return list(notices)
    return [replace(notice, subject=", ".join(filter(None, [source.name, notice.subject]))) for notice in notices]


def renumber_references(store: Store, field_name: str, id_map: Mapping[int, int]) -> None:
    """Apply `id_map` to the fields named `field_name` or `subject_id`, in every table that has one."""
    for record_type in list_record_types():
        for name in {field_name, "subject_id"}.intersection(get_table_mapping(record_type).column_by_field):
            store.map_values(record_type, name, id_map)
