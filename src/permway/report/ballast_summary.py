"""The totals of a ballast survey or comparison, and the summary lines that state them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, get_args

from permway.report.excerpt import describe_excerpt
from permway.report.formatting import format_count, format_counts
from permway.report.summary import Total, list_change_totals, summarize_changes
from permway.report.units import DisplayUnits
from permway.survey.ballast_records import Bay, BayChange, SiteLoss, Verdict, WorkSite
from permway.survey.bay_outlines import AnyBay
from permway.survey.store import Store

SCOPE_NOTE = "Cribs and shoulders that were not inspected are unknown, and have no stone in these totals."
NO_SHOULDERS_NOTE = "Totals are for between the rails; the shoulders were not inspected."
TOTALLED_FIELDS = ("verdict", "length_m", "left_shoulder_verdict", "right_shoulder_verdict", "heaped")


class BallastTotals:
    def __init__(self, rows: Iterable[tuple[Any, ...]], work_sites: Sequence[WorkSite], units: DisplayUnits) -> None:
        """`rows` have each bay's TOTALLED_FIELDS."""
        self.work_sites, self.units = work_sites, units
        self.bay_counts = Counter[str]()  # by the crib's verdict
        self.lengths_m = dict.fromkeys(get_args(Verdict), 0.0)  # of track, by the same
        self.shoulder_counts = Counter[str]()  # by verdict: two for each bay
        self.heaped_bay_count = 0
        for verdict, length_m, left_verdict, right_verdict, is_heaped in rows:
            self.bay_counts[verdict] += 1
            self.lengths_m[verdict] += length_m
            self.shoulder_counts[left_verdict] += 1
            self.shoulder_counts[right_verdict] += 1
            self.heaped_bay_count += is_heaped

    @classmethod
    def from_bays(cls, bays: Iterable[AnyBay], work_sites: Sequence[WorkSite], units: DisplayUnits) -> BallastTotals:
        return cls(map(attrgetter(*TOTALLED_FIELDS), bays), work_sites, units)

    @classmethod
    def read_store(cls, store: Store) -> BallastTotals:
        return cls(store.stream_fields(Bay, *TOTALLED_FIELDS), store.read(WorkSite), DisplayUnits.read_store(store))

    @property
    def length_m(self) -> float:
        return sum(self.lengths_m.values())

    @property
    def seen_shoulder_count(self) -> int:
        return self.shoulder_counts.total() - self.shoulder_counts["unknown"]

    @property
    def seen_shoulder_percent(self) -> int:
        """Rounded down, so that 100 means all."""
        return math.floor(100 * self.seen_shoulder_count / max(self.shoulder_counts.total(), 1))

    def sum_sites(self, field_name: str) -> float:
        return sum(getattr(site, field_name) for site in self.work_sites)

    def describe_shoulder_coverage(self) -> str:
        if not self.seen_shoulder_count:
            return NO_SHOULDERS_NOTE
        note = "" if self.seen_shoulder_percent == 100 else " The rest are unknown, and in no total."
        return f"{self.seen_shoulder_percent} % of the shoulders were seen.{note}"

    def describe_uncounted_stone(self) -> str:
        if not (bay_count := int(self.sum_sites("unknown_bay_count"))):
            return ""
        bays = format_count(bay_count, "unknown bay")
        stone = self.units.format_quantity(self.sum_sites("unknown_tonnes"), "tonnes", 2)
        return f"That leaves out {bays} inside the work sites: about {stone} more, if as low as the rest."


def list_ballast_totals(store: Store) -> list[Total]:
    totals = BallastTotals.read_store(store)
    verdicts = totals.lengths_m.keys()
    return [
        Total("Bays", totals.bay_counts.total()),
        Total("Track (m)", round(totals.length_m, 1)),
        *(Total(f"{verdict.capitalize()} bays", totals.bay_counts[verdict]) for verdict in verdicts),
        *(Total(f"{verdict.capitalize()} track (m)", round(totals.lengths_m[verdict], 1)) for verdict in verdicts),
        Total("Heaped bays", totals.heaped_bay_count),
        Total("Work sites", len(totals.work_sites)),
        Total("Length of work sites (m)", round(totals.sum_sites("length_m"), 1)),
        *_list_stone_totals(totals),
        Total("Shoulders seen (%)", totals.seen_shoulder_percent),
        *(Total(f"{verdict.capitalize()} shoulders", totals.shoulder_counts[verdict]) for verdict in verdicts),
    ]


def _list_stone_totals(totals: BallastTotals) -> list[Total]:
    cubic_metres, tonnes, crib_tonnes = map(totals.sum_sites, ("cubic_metres", "tonnes", "crib_tonnes"))
    amounts = {
        ("Stone between the rails", "m³"): cubic_metres * crib_tonnes / tonnes if tonnes else 0,
        ("Stone between the rails", "t"): crib_tonnes,
    }
    if totals.seen_shoulder_count:
        amounts |= {("Stone for the shoulders", "t"): totals.sum_sites("shoulder_tonnes"), ("All stone", "t"): tonnes}
    if totals.sum_sites("unknown_bay_count"):
        amounts["Not counted: unknown bays, about", "t"] = totals.sum_sites("unknown_tonnes")
    return [
        Total(f"{label} ({totals.units.get_name(unit)})", round(totals.units.convert_value(amount, unit), 2))
        for (label, unit), amount in amounts.items()
    ]


def summarize_ballast(store: Store) -> list[str]:
    totals = BallastTotals.read_store(store)
    bays = format_count(totals.bay_counts.total(), "bay")
    work_sites = format_count(len(totals.work_sites), "work site")
    volume = totals.units.format_quantity(totals.sum_sites("cubic_metres"), "cubic metres", 2)
    stone = f"{volume}, {totals.units.format_quantity(totals.sum_sites('tonnes'), 'tonnes', 2)} of stone"
    shoulders = totals.describe_shoulder_coverage()
    if totals.seen_shoulder_count:
        for_cribs, for_shoulders = (
            totals.units.format_number(totals.sum_sites(name), "t", 2) for name in ("crib_tonnes", "shoulder_tonnes")
        )
        stone += f" ({for_cribs} for cribs, {for_shoulders} for shoulders)"
        shoulders = f"Shoulders: {format_counts(+totals.shoulder_counts)}. {shoulders}"
    return [
        f"{bays} over {totals.length_m:,.1f} m: {format_counts(totals.bay_counts)}.",
        f"{work_sites}: {totals.sum_sites('length_m'):,.1f} m, {stone}. {totals.describe_uncounted_stone()}".rstrip(),
        shoulders,
        *filter(None, [describe_excerpt(totals.bay_counts.total())]),
    ]


def list_ballast_change_totals(store: Store) -> list[Total]:
    counts = sorted(_count_shoulder_changes(store).items())
    return [*list_change_totals(BayChange, store), *(Total(f"Shoulders {label}", count) for label, count in counts)]


def summarize_ballast_changes(store: Store) -> list[str]:
    counts = _count_shoulder_changes(store)
    lines = [*summarize_changes(BayChange, store), *([f"Shoulders: {format_counts(counts)}."] if counts else [])]
    if rates := [site.loss_mm_per_year for site in store.stream(SiteLoss) if site.loss_mm_per_year is not None]:
        sites = format_count(len(rates), "work site")
        max_loss = DisplayUnits.read_store(store).format_quantity(max(rates), "mm")
        lines.append(f"Loss at {sites}: up to {max_loss} a year. See site_losses.csv.")
    elif store.count(SiteLoss):
        lines.append("No loss a year is given. That needs compared cribs, and capture dates at least 30 days apart.")
    return lines


def _count_shoulder_changes(store: Store) -> Counter[str]:
    """Count bays by the change's label. The result is empty if no shoulder was compared."""
    counts = Counter(bay.shoulder_change.replace("_", " ") for bay in store.stream(BayChange))
    return counts if counts.keys() - {"not compared"} else Counter()
