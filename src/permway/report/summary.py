"""A survey's totals, and the summary lines that state them."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple, get_args

from permway.report.formatting import format_count, format_counts, format_date
from permway.survey.asset_records import COUNTED_STATUSES, Asset, AssetChange, Photo, Sighting, TargetClass
from permway.survey.ballast_records import BayChange
from permway.survey.bay_outlines import AnyBay
from permway.survey.coverage import has_only_annotations
from permway.survey.defects import Defect, DefectStatus
from permway.survey.records import Fact, Notice
from permway.survey.store import Store

COMPARED_DATE_CODES = ("old_captured", "new_captured")  # the facts that survey.chronology stores
MAX_NOTICE_SUBJECTS = 5  # so that the line stays short


class Total(NamedTuple):
    label: str
    value: float


def count_by_class(assets: Iterable[Asset]) -> Counter[str]:
    return Counter(asset.class_name for asset in assets if asset.status in COUNTED_STATUSES)


def list_asset_totals(store: Store) -> list[Total]:
    assets = store.read(Asset)
    class_counts = count_by_class(assets)
    status_counts = Counter(asset.status for asset in assets)
    class_names = class_counts.keys() | {target.name for target in store.stream(TargetClass)}
    return [
        *(Total(name, class_counts[name]) for name in sorted(class_names)),
        Total("All assets", class_counts.total()),
        Total("Doubtful, not counted", status_counts["doubtful"]),
        Total("Rejected, not counted", status_counts["rejected"]),
    ]


def summarize_assets(store: Store) -> list[str]:
    assets = store.read(Asset)
    class_counts = count_by_class(assets)
    photo_count = sum(photo.is_inspected for photo in store.stream(Photo))
    breakdown = f": {format_counts(class_counts)}" if class_counts else ""
    lines = [f"{format_count(class_counts.total(), 'asset')} in {format_count(photo_count, 'photo')}{breakdown}."]
    if has_only_annotations(store):
        completeness = f"{photo_count:,} of {format_count(store.count(Photo), 'photo')} called complete"
        lines = [f"{format_count(class_counts.total(), 'asset')} annotated{breakdown}; {completeness}."]
    if uncounted := Counter[str](asset.status for asset in assets if asset.status not in COUNTED_STATUSES):
        lines.append(f"Listed but not counted: {format_counts(uncounted)}.")
    if unpositioned_count := store.count(Sighting, asset_id=None):
        detections = format_count(unpositioned_count, "detection")
        lines.append(f"{detections} in photos with no position: see no_position.csv.")
    return lines


def summarize_review(subjects: Iterable[AnyBay | Asset]) -> str:
    return describe_reviews(map(attrgetter("review", "reviewed_by"), subjects))


def describe_reviews(reviews: Iterable[tuple[str, str]]) -> str:
    """Return how much was reviewed, and by whom; empty if nothing was. Each subject has an action and its author."""
    counts, author_counts = Counter(reviews), Counter[str]()
    for (action, author), count in counts.items():
        if action:
            author_counts[author or "an unnamed inspector"] += count
    if not (reviewed_count := author_counts.total()):
        return ""
    bulk_count = sum(count for (action, _), count in counts.items() if action == "accepted")
    authors = ", ".join(f"{author} ({count:,})" for author, count in author_counts.most_common())
    methods = f"{reviewed_count - bulk_count:,} looked at, {bulk_count:,} accepted in bulk"
    return f"{reviewed_count:,} of {counts.total():,} reviewed: {methods}. By {authors}."


def summarize_defects(defects: Iterable[Defect]) -> str:
    counts = Counter[str](defect.status for defect in defects)
    statuses = (status for status in get_args(DefectStatus) if counts[status] or status in ("open", "closed"))
    return f"Defects: {', '.join(f'{counts[status]:,} {status}' for status in statuses)}." if counts else ""


def _count_changes(record_type: type[AssetChange | BayChange], store: Store) -> Counter[str]:
    """Count by the change's label, such as "not covered"."""
    records: Iterable[AssetChange | BayChange] = store.stream(record_type)
    return Counter(record.change.replace("_", " ") for record in records)


def list_change_totals(record_type: type[AssetChange | BayChange], store: Store) -> list[Total]:
    counts = _count_changes(record_type, store)
    return [Total(label.capitalize(), count) for label, count in sorted(counts.items())]


def summarize_changes(record_type: type[AssetChange | BayChange], store: Store) -> list[str]:
    counts = _count_changes(record_type, store)
    return [f"Changes: {format_counts(counts) or 'nothing to compare'}."]


def summarize_provenance(store: Store) -> list[str]:
    """Return the lines that end the summary of every kind: track and dates, headline facts, and notices."""
    lines = [" ".join(f"{fact.name}: {fact.value}." for fact in list_identifying_facts(store))]
    headline_facts = (fact for fact in store.stream(Fact) if fact.headline and fact.code not in COMPARED_DATE_CODES)
    lines += [f"{fact.name}: {fact.value}" for fact in headline_facts]
    if notices := store.read(Notice):
        lines.append(_summarize_notices(notices))
    return lines


def list_identifying_facts(store: Store) -> list[Fact]:
    """Return the track, if named, the capture date and the processing date. A comparison has two capture dates."""
    metadata = store.metadata
    facts = [Fact("track", "Track", metadata.track)] if metadata.track else []
    compared_dates = [fact for fact in store.stream(Fact) if fact.code in COMPARED_DATE_CODES]
    facts += compared_dates or [Fact("captured", "Captured", format_date(metadata.captured))]
    return [*facts, Fact("processed", "Processed", format_date(metadata.created))]


def _summarize_notices(notices: list[Notice]) -> str:
    subjects = list(dict.fromkeys(notice.subject for notice in notices if notice.subject))
    line = f"{format_count(len(notices), 'notice')} in the report"
    if subjects:
        line += f", on {', '.join(subjects[:MAX_NOTICE_SUBJECTS])}"
    if len(subjects) > MAX_NOTICE_SUBJECTS:
        line += " and others"
    return f"{line}."
