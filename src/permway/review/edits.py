"""What one undoable step does to a survey, and the validation of the text that it carries."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from permway.errors import InputError
from permway.survey.asset_records import Asset, Photo, Sighting
from permway.survey.decisions import Action, Revision
from permway.survey.defects import Defect
from permway.survey.lineage import read_max_used_id
from permway.survey.records import StoredImage
from permway.survey.schema import get_table_mapping
from permway.survey.store import Store, decode_record, encode_record

MAX_NOTE_LENGTH = 2000  # characters; far more than a note needs, and it fits in a spreadsheet cell
MAX_NAME_LENGTH = 100  # of an inspector, a class or a kind of defect

type EditableRecord = Asset | Sighting | Defect | Photo

_RECORD_TYPE_BY_TABLE: dict[str, Any] = {
    get_table_mapping(each).table_name: each for each in (Asset, Sighting, Defect, Photo)
}


@dataclass(frozen=True)
class Edit:
    decisions: Sequence[tuple[int, Action, str]]  # the subject's id, the action and its value; the main one first
    written: Sequence[EditableRecord] = ()  # each replaces any stored record with its id
    deleted: Sequence[EditableRecord] = ()
    images: Sequence[StoredImage] = ()  # an undo keeps them, for the redo

    def iter_revisions(self, store: Store, step: int) -> Iterator[Revision]:
        states = [*((each, encode_record(each)) for each in self.written), *((each, None) for each in self.deleted)]
        for record, after in states:
            before = next(map(encode_record, store.read(type(record), id=record.id)), None)
            yield Revision(step, get_table_mapping(type(record)).table_name, record.id, before, after)


def apply_revisions(store: Store, revisions: Iterable[Revision], *, reverse: bool) -> None:
    for revision in revisions:
        record_type = _RECORD_TYPE_BY_TABLE[revision.table_name]
        store.delete(record_type, id=revision.record_id)
        if state := revision.before if reverse else revision.after:
            store.write([decode_record(record_type, state)])


def allocate_id(store: Store, record_type: type[EditableRecord]) -> int:
    """An undone record's id is not reused, since a redo or another page may still refer to it."""
    return 1 + read_max_used_id(store, record_type)


def clean_text(text: str, parameter: str, max_length: int = MAX_NOTE_LENGTH) -> str:
    text = " ".join(text.encode(errors="replace").decode().split())  # SQLite rejects lone surrogates
    if len(text) > max_length:
        raise InputError(f"The text has {len(text):,} characters. Shorten it to {max_length:,}.", parameter=parameter)
    return text


def resolve_name(name: str, known_names: Sequence[str], parameter: str) -> str:
    """Return the known name that differs from `name` only in case, or else `name`."""
    if not (name := clean_text(name, parameter, MAX_NAME_LENGTH)):
        raise InputError("The name is empty. Type one.", parameter=parameter)
    matches = (known for known in known_names if known.casefold() == name.casefold())
    return name if name in known_names else next(matches, name)
