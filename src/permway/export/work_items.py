"""What a gang has to do: each work site, stretch of heaped bays and open defect."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from permway.ballast.work_sites import group_adjacent_bays
from permway.errors import attach_parameter
from permway.export.images import read_image_url
from permway.geo.chainage import parse_chainage
from permway.report.formatting import format_count
from permway.report.page.track import format_depth, format_span
from permway.report.units import DisplayUnits
from permway.survey.asset_records import Asset
from permway.survey.ballast_records import Bay, WorkSite
from permway.survey.defects import Defect
from permway.survey.sides import face_rising_chainage
from permway.survey.store import Store


@dataclass(frozen=True)
class ChainageRange:
    description: str = "whole survey"
    start_m: float = -math.inf
    end_m: float = math.inf

    @classmethod
    def parse_options(cls, start: str, end: str) -> ChainageRange:
        with attach_parameter("start"):
            start_m = parse_chainage(start).metres if start else -math.inf
        with attach_parameter("end"):
            end_m = parse_chainage(end).metres if end else math.inf
        description = " ".join(f"{word} {text}" for word, text in (("from", start), ("to", end)) if text)
        return cls(description or cls.description, *sorted((start_m, end_m)))

    def overlaps(self, chainages_m: list[float]) -> bool:
        """What has no chainage is in every range, so that it is not lost."""
        return not chainages_m or (min(chainages_m) <= self.end_m and max(chainages_m) >= self.start_m)


@dataclass(frozen=True)
class WorkItem:
    label: str  # short, for the map
    title: str
    chainage: str
    order_m: float
    tasks: list[tuple[str, str]]  # the side, and what to do there
    latitude: float | None
    longitude: float | None
    image_url: str
    tonnes: float = 0.0


def list_work_items(store: Store, chainage_range: ChainageRange) -> list[WorkItem]:
    """Return the items in order along the line."""
    items = [*_iter_sites(store, chainage_range), *_iter_heaps(store, chainage_range)]
    return sorted([*items, *_iter_defects(store, chainage_range)], key=lambda item: item.order_m)


def _iter_sites(store: Store, chainage_range: ChainageRange) -> Iterator[WorkItem]:
    units = DisplayUnits.read_store(store)
    format_mass = partial(units.format_quantity, unit="t", decimals=2)
    for site in map(face_rising_chainage, store.read(WorkSite)):
        ends = [store.read(Bay, id=bay_id)[0] for bay_id in dict.fromkeys((site.first_bay, site.last_bay))]
        if not chainage_range.overlaps(list(map(_get_chainage_m, ends))):
            continue
        tasks = []
        if site.low_bay_count:
            cribs = format_count(site.low_bay_count, "crib")
            depth = format_depth(site.deepest_mm, units)
            tasks.append(("Between the rails", f"{format_mass(site.crib_tonnes)} in {cribs}, up to {depth} deep"))
        if site.unknown_bay_count:
            bays = format_count(site.unknown_bay_count, "unknown bay")
            tasks.append(("Not counted", f"about {format_mass(site.unknown_tonnes)} in {bays}"))
        shoulders = ("Left shoulder", site.left_shoulder_tonnes), ("Right shoulder", site.right_shoulder_tonnes)
        tasks += [(side, format_mass(tonnes)) for side, tonnes in shoulders if tonnes]
        title = f"Work site {site.id}: {format_mass(site.tonnes)} over {site.length_m:.1f} m"
        [worst_bay] = store.read(Bay, id=site.worst_bay)
        yield _create_bay_item(store, str(site.id), title, tasks, ends, worst_bay, site.tonnes)


def _iter_heaps(store: Store, chainage_range: ChainageRange) -> Iterator[WorkItem]:
    runs = group_adjacent_bays(bay for bay in store.stream(Bay) if bay.heaped)
    for number, bays in enumerate(runs, start=1):
        if chainage_range.overlaps(list(map(_get_chainage_m, bays))):
            tasks = [("Between the rails", f"clear the sleepers and fastenings in {format_count(len(bays), 'bay')}")]
            yield _create_bay_item(store, f"H{number}", f"Heap H{number}", tasks, bays, bays[len(bays) // 2], 0.0)


def _iter_defects(store: Store, chainage_range: ChainageRange) -> Iterator[WorkItem]:
    for defect in store.read(Defect, status="open"):
        bays, assets = store.read(Bay, id=defect.subject_id), store.read(Asset, id=defect.subject_id)
        chainages_m = list(map(_get_chainage_m, bays))
        if defect.chainage:
            chainages_m = [parse_chainage(defect.chainage, allow_bare_decimal=True).metres]
        if not chainage_range.overlaps(chainages_m):
            continue
        side = f"On the {assets[0].side}" if assets and assets[0].side else "Defect"
        severity = defect.severity and f"{defect.severity} severity"
        yield WorkItem(
            label=f"D{defect.id}",
            title=f"Defect D{defect.id}: {defect.subject}",
            chainage=format_span(bays) if bays else defect.chainage,
            order_m=min(chainages_m, default=math.inf),
            tasks=[(side, "; ".join(filter(None, (defect.kind, severity, defect.note))))],
            latitude=defect.latitude,
            longitude=defect.longitude,
            image_url=_read_bay_image_url(store, bays[0]) if bays else read_image_url(store, defect.image_name),
        )


def _create_bay_item(
    store: Store, label: str, title: str, tasks: list[tuple[str, str]], bays: list[Bay], shown_bay: Bay, tonnes: float
) -> WorkItem:
    """Its coordinates are those of `shown_bay`."""
    bays = sorted(bays, key=_get_chainage_m)
    image_url = _read_bay_image_url(store, shown_bay)
    position = shown_bay.latitude, shown_bay.longitude
    return WorkItem(label, title, format_span(bays), _get_chainage_m(bays[0]), tasks, *position, image_url, tonnes)


def _read_bay_image_url(store: Store, bay: Bay) -> str:
    """The image faces rising chainage, as in the report, so its left is the track's left."""
    return read_image_url(store, bay.image_name, bay.id, is_rotated=bay.is_mirrored, is_facing_along=True)


def _get_chainage_m(bay: Bay) -> float:
    return bay.position_m if bay.chainage_m is None else bay.chainage_m
