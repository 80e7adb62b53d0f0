"""What the pages of a ballast survey and of a ballast comparison share."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import groupby

from permway.report.formatting import format_count
from permway.report.page.content import Finding, Overview
from permway.report.page.ticks import compute_ticks
from permway.report.units import DisplayUnits
from permway.survey.ballast_records import BayChange
from permway.survey.bay_outlines import AnyBay
from permway.survey.records import Fact

TRACK_SCRIPTS = ("profile", "strip", "track")


def build_track_data(bays: Sequence[AnyBay | BayChange], overview: Overview, units: DisplayUnits) -> dict[str, object]:
    return {
        "first": overview.first_subject_id,
        "units": units.serialize_units(),
        "ticks": compute_ticks(bays),
        "mapped": any(bay.latitude is not None for bay in bays),
    }


def list_stretches[B: AnyBay | BayChange](bay_by_id: Mapping[int, B], get_reason: Callable[[B], str]) -> list[Finding]:
    """Return a finding for each run of bays that have one reason, longest first. Its figures may differ along a run."""
    remove_digits = cache(partial(re.sub, r"\d+", ""))
    groups = groupby(bay_by_id, key=lambda bay_id: remove_digits(get_reason(bay_by_id[bay_id])))
    runs = [list(bay_ids) for reason, bay_ids in groups if reason]
    findings = []
    for bay_ids in sorted(runs, key=len, reverse=True):
        bays = [bay_by_id[bay_id] for bay_id in bay_ids]
        [(reason, _)] = Counter(map(get_reason, bays)).most_common(1)
        findings.append(Finding(format_span(bays), f"· {format_count(len(bays), 'bay')}, {reason}.", bay_ids[0]))
    return findings


def list_extent_facts(bays: Sequence[AnyBay | BayChange]) -> list[Fact]:
    """The length is that of the summary and the workbook. A comparison in format 1 has none."""
    if not bays:
        return []
    facts = [Fact("from", "From", format_location(bays[0])), Fact("to", "To", format_location(bays[-1]))]
    length_m = sum(bay.length_m or 0 for bay in bays)
    return [*facts, Fact("length", "Length", f"{length_m:,.1f} m")] if length_m else facts


def format_location(bay: AnyBay | BayChange) -> str:
    return bay.chainage or f"{bay.position_m:.1f} m"


def format_span(bays: Sequence[AnyBay | BayChange]) -> str:
    start = format_location(bays[0])
    return start if len(bays) == 1 else f"{start} to {format_location(bays[-1])}"


def format_depth(depth_mm: float | None, units: DisplayUnits) -> str:
    """A half rounds away from zero, as in the page's scripts."""
    return units.format_quantity(math.nextafter(depth_mm or 0, 2 * (depth_mm or 0)), "mm")
