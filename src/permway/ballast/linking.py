"""Follows each bay through several ballast surveys of one track, and gives it one id."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from permway.ballast.placement import (
    PlacedBay,
    Placement,
    build_axis_scale,
    find_range,
    place_bays,
    read_placed_bays,
)
from permway.errors import InputError
from permway.geo.chainage_scale import ChainageScale
from permway.geo.crs import WGS84
from permway.survey.ballast_records import Bay
from permway.survey.lineage import read_max_used_id
from permway.survey.sources import IdAllocator, SourceSurvey

MAX_OVERLAP_FRACTION = 0.25  # of their length; two surveys' bays that overlap by more lie on the same track
WINDOW_MARGIN_M = 2.0  # longer than a bay
MAX_MAP_DISTANCE_M = 200.0  # between two bays with one chainage; far above a phone's error


class BayLinker:
    """`bays` has the latest observation of each bay, by rising position on the common axis.

    The first source that lists a bay gives it its id and its chainage. `sources` are in that order.
    """

    def __init__(self, sources: Sequence[SourceSurvey]) -> None:
        self.bays: list[PlacedBay] = []
        self.ids = IdAllocator()
        self.scales: dict[SourceSurvey, ChainageScale] = {}  # from each source's positions to the common axis
        self.unverified_sources: list[SourceSurvey] = []
        self.has_chainage = False
        self._id_maps: dict[SourceSurvey, dict[int, int]] = {}
        self._successor_ids: dict[int, int] = {}  # where the sleepers were relaid, of the bay that took one's place
        # A survey with no chainage waits until one that it overlaps has been placed.
        pending = [source for source in sources if not self._add_source(source, needs_chainage=True)]
        while pending:
            unplaced = [source for source in pending if not self._add_source(source, needs_chainage=False)]
            if unplaced == pending:
                raise InputError(
                    "it has no chainage, or one that jumps back, and its bays match those of no other survey. "
                    "Give it a chainage with `permway judge --start`.",
                    path=pending[0].path.parent,
                    parameter="surveys",
                )
            pending = unplaced

    def get_id_map(self, source: SourceSurvey) -> dict[int, int]:
        id_map = {}
        for own_id, linked_id in self._id_maps[source].items():
            id_map[own_id] = linked_id
            while id_map[own_id] in self._successor_ids:
                id_map[own_id] = self._successor_ids[id_map[own_id]]
        return id_map

    def _add_source(self, source: SourceSurvey, *, needs_chainage: bool) -> bool:
        """Return whether `source` could be placed."""
        with source.open_store() as store:
            bays, has_chainage = read_placed_bays(source, store)
            max_used_id = read_max_used_id(store, Bay)
        if needs_chainage and not has_chainage:
            return False
        placement = place_bays(self.bays, bays, has_chainage) if self.bays else Placement(bays, {}, is_verified=True)
        if not placement:
            return False
        bays, pairs = placement.bays, placement.old_index_by_new
        if not placement.is_verified:
            new_index, old_index = next(iter(pairs.items()))
            _validate_map_distance(self.bays[old_index], bays[new_index])
            self.unverified_sources.append(source)
        unpaired = [bay for index, bay in enumerate(bays) if index not in pairs]
        new_ids = self.ids.allocate_ids(source, [bay.id for bay in unpaired], max_used_id)
        for bay, linked_id in zip(unpaired, new_ids, strict=True):
            bay.linked_id = linked_id
        for new_index, old_index in pairs.items():
            bays[new_index].linked_id = self.bays[old_index].linked_id
            self.bays[old_index] = max(bays[new_index], self.bays[old_index], key=_get_priority)
        self._id_maps[source] = {bay.id: bay.linked_id for bay in bays}
        if bays:
            self.has_chainage |= has_chainage
            self.scales[source] = build_axis_scale(bays)
            window = find_range(self.bays, bays[0].position_m - WINDOW_MARGIN_M, bays[-1].position_m + WINDOW_MARGIN_M)
            merged = sorted([*self.bays[window.start : window.stop], *unpaired], key=attrgetter("position_m"))
            self.bays[window.start : window.stop] = self._remove_overlaps(merged)
        return True

    def _remove_overlaps(self, bays: Sequence[PlacedBay]) -> list[PlacedBay]:
        kept: list[PlacedBay] = []
        for bay in bays:
            kept.append(bay)
            while len(kept) > 1 and _is_overlapping(*kept[-2:]):
                superseded, latest = sorted(kept[-2:], key=_get_priority)
                self._successor_ids[superseded.linked_id] = latest.linked_id
                kept[-2:] = [latest]
        return kept


def _get_priority(bay: PlacedBay) -> tuple[bool, str, str]:
    """A bay that a survey could not judge is one that it did not cover."""
    return bay.is_judged, bay.source.get_observed_time(bay.captured), bay.source.metadata.created


def _is_overlapping(first: PlacedBay, second: PlacedBay) -> bool:
    spacing_m = (first.length_m + second.length_m) / 2
    is_close = second.position_m - first.position_m < (1 - MAX_OVERLAP_FRACTION) * spacing_m
    return is_close and first.source is not second.source


def _validate_map_distance(old: PlacedBay, new: PlacedBay) -> None:
    degrees: list[Any] = []
    for placed in (old, new):
        with placed.source.open_store() as store:
            [bay] = store.read(Bay, id=placed.id)
        degrees += [bay.longitude, bay.latitude]
    if None not in degrees and (distance_m := WGS84.inv(*degrees)[2]) > MAX_MAP_DISTANCE_M:
        raise InputError(
            f"at {bay.chainage} it lies {distance_m / 1000:,.1f} km from {old.source.name}, which has the same track "
            "name and chainage. Correct the chainage with `permway judge`, or combine them separately.",
            path=new.source.path.parent,
            parameter="surveys",
        )
