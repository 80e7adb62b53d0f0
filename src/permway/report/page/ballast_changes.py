"""The page content of the changes between two ballast surveys."""

from collections import Counter
from collections.abc import Sequence

from permway.report.page.content import Finding, Overview, PageContent, serialize_records, truncate_findings
from permway.report.page.track import (
    TRACK_SCRIPTS,
    build_track_data,
    format_depth,
    format_location,
    list_extent_facts,
    list_stretches,
)
from permway.report.units import DisplayUnits
from permway.survey.ballast_records import BayChange
from permway.survey.sides import face_rising_chainage
from permway.survey.store import Store


def build_ballast_changes_page(store: Store) -> PageContent:
    changes = sorted(map(face_rising_chainage, store.stream(BayChange)), key=lambda bay: bay.position_m)
    groups = [_classify_change(change) for change in changes]
    units = DisplayUnits.read_store(store)
    overview = _build_overview(changes, groups, units)
    return PageContent(
        heading="Ballast changes",
        template="track.html",
        scripts=(*TRACK_SCRIPTS, "ballast-changes"),
        overview=overview,
        data={
            **build_track_data(changes, overview, units),
            "items": {
                "id": list(range(len(changes))),
                "group": groups,
                **serialize_records(BayChange, changes, exclude=["is_mirrored"]),
            },
        },
        header_facts=list_extent_facts(changes),
    )


def _classify_change(bay: BayChange) -> str:
    """Return the change of the crib or of the shoulders. Where neither changed, the new survey's verdict counts."""
    parts = (bay.change, bay.verdict), (bay.shoulder_change, bay.shoulder_verdict)
    for change in "worse", "filled":
        if change in (bay.change, bay.shoulder_change):
            return change
    if ("not_compared", "insufficient") in parts:
        return "insufficient_now"
    return "still_insufficient" if ("unchanged", "insufficient") in parts else bay.change


def _build_overview(changes: Sequence[BayChange], groups: Sequence[str], units: DisplayUnits) -> Overview:
    """A change has no id, so its index identifies it on the page."""
    counts = Counter(groups)
    worse_indices = [index for index, group in enumerate(groups) if group == "worse"]
    worse_indices.sort(key=lambda index: -(changes[index].change_mm or 0))
    worse_findings = [_build_change_finding(changes[index], index, units) for index in worse_indices]
    attention = truncate_findings(worse_findings, "bays that got worse", max_count=3)
    attention = attention or [Finding("", "No compared bay got worse.")]
    for group, text in ("insufficient_now", "now, and could not be compared."), ("still_insufficient", "as before."):
        if counts[group]:
            attention.append(Finding(f"{counts[group]:,} insufficient", text, groups.index(group)))

    not_compared = list_stretches(dict(enumerate(changes)), lambda bay: bay.reason)
    uninspected = truncate_findings(not_compared, "stretches", max_count=2)
    if uncompared_count := sum(bay.shoulder_change == "not_compared" for bay in changes):
        uninspected.append(Finding("Shoulders", f"were not compared in {uncompared_count:,} of {len(changes):,} bays."))
    return Overview(attention, uninspected)


def _build_change_finding(bay: BayChange, index: int, units: DisplayUnits) -> Finding:
    parts = []
    if bay.change == "worse":
        old_drop = format_depth(bay.old_drop_mm, units).split()[0]
        parts.append(f"drop went from {old_drop} to {format_depth(bay.new_drop_mm, units)}")
    if bay.shoulder_change == "worse":
        parts.append("a shoulder is narrower")
    return Finding(format_location(bay), f"· {'; '.join(parts)}.", index)
