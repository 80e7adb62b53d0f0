"""The page content of a ballast survey."""

import tomllib
from collections.abc import Mapping, Sequence
from itertools import pairwise

from permway.report.ballast_summary import BallastTotals
from permway.report.coverage import MIN_GAP_M, SET_ASIDE_REASON
from permway.report.excerpt import describe_excerpt, select_listed_bay_ids
from permway.report.formatting import format_count, format_counts
from permway.report.page.content import (
    ColumnarRecords,
    Finding,
    Overview,
    PageContent,
    serialize_records,
    truncate_findings,
)
from permway.report.page.track import (
    TRACK_SCRIPTS,
    build_track_data,
    format_depth,
    format_span,
    list_extent_facts,
    list_stretches,
)
from permway.report.summary import summarize_review
from permway.report.units import DisplayUnits
from permway.survey.ballast_records import Bay, StripTile, Track, WorkSite
from permway.survey.bay_outlines import AnyBay, stream_bay_outlines
from permway.survey.defects import Defect
from permway.survey.records import Fact
from permway.survey.sides import face_rising_chainage
from permway.survey.store import Store

_SHOULDERS_FINDING = Finding("Shoulders", "and all else outside the rails. Totals are for between the rails.")


def build_ballast_page(store: Store) -> PageContent:
    work_sites, units = store.read(WorkSite), DisplayUnits.read_store(store)
    listed_ids, image_names = select_listed_bay_ids(store), None
    outlines = list(stream_bay_outlines(store))
    overview = build_ballast_overview(outlines, work_sites, units)
    if listed_ids is None:
        bays, tiles = store.read(Bay), store.read(StripTile)
    else:  # The end bays make the chart span the line.
        listed_ids += [outlines[0].id, outlines[-1].id]
        listed_ids += [finding.subject_id or 0 for finding in (*overview.attention, *overview.uninspected)]
        bays, tiles = list(store.stream_matching(Bay, id=listed_ids)), []
        image_names = {bay.image_name for bay in bays} | {defect.image_name for defect in store.stream(Defect)}
    whole_counts = None
    if listed_ids is not None:
        totals = BallastTotals.from_bays(outlines, work_sites, units)
        whole_counts = {"cribs": totals.bay_counts, "shoulders": totals.shoulder_counts}
    rules = _read_applied_rules(store)
    shoulder_design = None
    if _has_shoulders(bays):
        shoulder_design = {"heap_mm": rules["shoulder_heap_mm"], "slope": rules["shoulder_slope"]}
    return PageContent(
        heading="Ballast survey",
        template="track.html",
        scripts=(*TRACK_SCRIPTS, "sections", "ballast"),
        review_scripts=("review-notes", "review", "review-shoulders"),
        overview=overview,
        data={
            **build_track_data(outlines, overview, units),
            "items": serialize_bays(bays, units),
            "sites": serialize_work_sites(work_sites),
            "tiles": serialize_records(StripTile, tiles) if tiles else None,
            "whole_counts": whole_counts,
            "low_mm": store.read(Track)[0].low_mm,
            "shoulder_design": shoulder_design,
            "is_mirrored": bool(bays) and bays[0].is_mirrored,
            "choices": ["sufficient", "insufficient", "unknown"],
        },
        header_facts=list_extent_facts(outlines),
        rules=rules,
        image_names=image_names,
    )


def serialize_bays(bays: Sequence[Bay], units: DisplayUnits) -> ColumnarRecords:
    bays = [face_rising_chainage(bay) for bay in bays]
    columns = serialize_records(Bay, bays, exclude=["is_mirrored", "chainage_m"])
    if not _has_shoulders(bays):
        columns = {name: values for name, values in columns.items() if "shoulder" not in name}
    columns["cross_section_mm"] = [[drop_mm and round(drop_mm) for drop_mm in bay.cross_section_mm] for bay in bays]
    for name in columns.keys() & {"reason", "left_shoulder_remark", "right_shoulder_remark"}:
        columns[name] = list(map(units.convert_reason, columns[name]))
    return columns


def _has_shoulders(bays: Sequence[Bay]) -> bool:
    return any(bay.left_shoulder_section_mm or bay.right_shoulder_section_mm for bay in bays)


def serialize_work_sites(work_sites: Sequence[WorkSite]) -> ColumnarRecords:
    return serialize_records(WorkSite, [face_rising_chainage(site) for site in work_sites], exclude=["is_mirrored"])


def build_ballast_overview(bays: Sequence[AnyBay], work_sites: Sequence[WorkSite], units: DisplayUnits) -> Overview:
    bay_by_id, totals = {bay.id: bay for bay in bays}, BallastTotals.from_bays(bays, work_sites, units)
    site_findings = [_build_site_finding(face_rising_chainage(site), bay_by_id, units) for site in work_sites]
    attention = truncate_findings(site_findings, "work sites", max_count=3)
    attention = attention or [Finding("", "No measured bay is low under these rules.")]
    if heaped := [bay for bay in bays if bay.heaped]:
        label = format_count(len(heaped), "heaped bay")
        attention.append(Finding(label, "with stone over sleepers or fastenings.", heaped[0].id))
    if excerpt_note := describe_excerpt(len(bays)):
        whole_counts = f"Of all {len(bays):,} bays, {format_counts(totals.bay_counts)}."
        attention.insert(0, Finding(whole_counts, f"{excerpt_note} The chart, the map and the table show those alone."))

    uninspected = [
        *truncate_findings(list_stretches(bay_by_id, _get_unknown_reason), "unknown stretches", max_count=2),
        *truncate_findings(_list_gap_findings(bays), "gaps", max_count=1),
    ]
    if not totals.seen_shoulder_count:
        uninspected.append(_SHOULDERS_FINDING)
    elif totals.shoulder_counts["unknown"]:
        first = next(bay for bay in bays if "unknown" in (bay.left_shoulder_verdict, bay.right_shoulder_verdict))
        label = format_count(totals.shoulder_counts["unknown"], "shoulder")
        uninspected.append(Finding(label, f"unknown. {totals.describe_shoulder_coverage()}", first.id))
    uninspected = uninspected or [Finding("", "Every crib and shoulder was judged.")]
    return Overview(attention, uninspected, summarize_review(bays))


def _build_site_finding(site: WorkSite, bay_by_id: Mapping[int, AnyBay], units: DisplayUnits) -> Finding:
    parts = []
    if site.low_bay_count:
        parts.append(f"{format_count(site.low_bay_count, 'bay')}, up to {format_depth(site.deepest_mm, units)} deep")
    if site.narrow_bay_count:
        sides = "both shoulders" if site.right_shoulder_tonnes else "left shoulder"
        sides = sides if site.left_shoulder_tonnes else "right shoulder"
        parts.append(
            sides if site.narrowest_mm is None else f"{sides} down to {format_depth(site.narrowest_mm, units)}"
        )
    span = format_span([bay_by_id[bay_id] for bay_id in dict.fromkeys((site.first_bay, site.last_bay))])
    text = f"· {'; '.join(parts)}, {_format_mass(site.tonnes, units)}."
    return Finding(f"Site {site.id}: {span}", text, site.worst_bay)


def _get_unknown_reason(bay: AnyBay) -> str:
    if bay.verdict != "unknown":
        return ""
    return bay.reason if bay.rule_verdict == "unknown" else SET_ASIDE_REASON


def _list_gap_findings(bays: Sequence[AnyBay]) -> list[Finding]:
    """Return a finding for each stretch of track that no bay covers, longest first."""
    gaps = [pair for pair in pairwise(bays) if _compute_gap_m(*pair) > MIN_GAP_M]
    gaps.sort(key=lambda pair: -_compute_gap_m(*pair))
    return [Finding(format_span(pair), f"· no bays over {_compute_gap_m(*pair):.1f} m.", pair[0].id) for pair in gaps]


def _compute_gap_m(previous: AnyBay, following: AnyBay) -> float:
    return following.position_m - previous.position_m - (following.length_m + previous.length_m) / 2


def _read_applied_rules(store: Store) -> dict[str, object]:
    """Every rule file has the YOLO-SAM2 parameters, but they apply only to a survey made by that method."""
    sections = tomllib.loads(store.read(Track)[0].rules)
    if not store.read(Fact, code="method", value="yolo-sam2"):
        sections.pop("yolo_sam2", None)
    return {name: value for section in sections.values() for name, value in section.items()}


def _format_mass(tonnes: float, units: DisplayUnits) -> str:
    return units.format_quantity(tonnes, "t", 2 if tonnes < 10 else 1)
