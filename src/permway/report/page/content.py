"""The input of the page's templates, for every kind of survey."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from permway.survey.records import Fact
from permway.survey.schema import get_table_mapping

type ColumnarRecords = dict[str, list[Any]]


@dataclass(frozen=True)
class Finding:
    """One line of the overview. With a `subject_id`, its `label` is a link that selects that bay or asset."""

    label: str
    text: str
    subject_id: int | None = None


@dataclass(frozen=True)
class Overview:
    """The findings at the top of the page. The scripts add the key figures, which follow the chainage range."""

    attention: list[Finding]
    uninspected: list[Finding]
    review: str = ""  # how much was reviewed, and by whom

    @property
    def first_subject_id(self) -> int | None:
        """The item that is selected when the page opens."""
        subject_ids = (finding.subject_id for finding in (*self.attention, *self.uninspected))
        return next((subject_id for subject_id in subject_ids if subject_id is not None), None)


@dataclass(frozen=True)
class TitleBlock:
    firm: str = ""
    client: str = ""
    job: str = ""
    logo_url: str = ""


@dataclass(frozen=True, kw_only=True)
class PageContent:
    heading: str
    template: str
    scripts: tuple[str, ...]
    review_scripts: tuple[str, ...] = ()
    overview: Overview
    data: dict[str, Any]  # the scripts' `data`, as declared in scripts/types.d.ts
    header_facts: Sequence[Fact] = ()
    rules: dict[str, object] = field(default_factory=dict)
    image_names: Collection[str] | None = None  # those that it shows, if not all that are stored


def serialize_records(record_type: type, records: Sequence[Any], exclude: Iterable[str] = ()) -> ColumnarRecords:
    """Return a list per field, keyed by its stored column name. That is half the size of an object per record."""
    column_by_field = get_table_mapping(record_type).column_by_field
    return {
        column: [getattr(record, name) for record in records]
        for name, column in column_by_field.items()
        if column not in exclude
    }


def truncate_findings(findings: Sequence[Finding], plural_noun: str, *, max_count: int) -> list[Finding]:
    """Replace the findings after the first `max_count` with one line, unless that would save no line."""
    omitted_count = len(findings) - max_count
    if omitted_count <= 1:
        return list(findings)
    return [*findings[:max_count], Finding("", f"… and {omitted_count:,} more {plural_noun}, listed below.")]
