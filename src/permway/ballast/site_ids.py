"""A work site keeps its id for as long as it overlaps the stretch that the id was given to."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, count
from operator import attrgetter

import numpy as np

from permway.geo.chainage_scale import ChainageScale
from permway.survey.ballast_records import Bay, SiteState, WorkSite
from permway.survey.bay_outlines import AnyBay
from permway.survey.lineage import KnownWorkSite, read_max_used_id, write_max_used_id
from permway.survey.store import Store

# Where no bays could be compared. Both are above the differences between two simulated surveys of one site.
GROWTH_FACTOR, MIN_GROWTH_M3 = 1.25, 0.02
END_TOLERANCE_M = 0.3  # half a bay

type Stretch = WorkSite | KnownWorkSite


class StretchIndex[S: Stretch]:
    def __init__(self, stretches: Iterable[S]) -> None:
        self._stretches = sorted(stretches, key=attrgetter("start_m"))
        self._max_ends_m = list(accumulate((each.end_m for each in self._stretches), max))

    def find_overlapping(self, start_m: float, end_m: float) -> list[S]:
        stop = bisect(self._stretches, end_m, key=attrgetter("start_m"))
        return [each for each in self._stretches[bisect(self._max_ends_m, start_m) : stop] if each.end_m > start_m]


def match_stretches(known: Iterable[KnownWorkSite], sites: Sequence[Stretch]) -> dict[int, int]:
    """Return a known id by the index of each site that has one. After a split or a join, the longest overlap wins."""
    index, overlaps = StretchIndex(known), []
    for site_index, site in enumerate(sites):
        for each in index.find_overlapping(site.start_m + END_TOLERANCE_M / 2, site.end_m - END_TOLERANCE_M / 2):
            overlap_m = min(site.end_m, each.end_m) - max(site.start_m, each.start_m)
            overlaps.append((each.earlier_cubic_metres is None, -round(overlap_m, 1), each.id, site_index))
    id_by_index: dict[int, int] = {}
    taken_ids = set()
    for _, _, site_id, site_index in sorted(overlaps):
        if site_index not in id_by_index and site_id not in taken_ids:
            id_by_index[site_index] = site_id
            taken_ids.add(site_id)
    return id_by_index


def read_open_sites(store: Store, scale: ChainageScale) -> list[KnownWorkSite]:
    """Return the sites that a survey does not know to be filled, with their volumes, at positions mapped by `scale`."""
    sites = [
        KnownWorkSite(
            site.id, site.start_m, site.end_m, site.cubic_metres, has_narrow_shoulders=site.narrow_bay_count > 0
        )
        for site in store.stream(WorkSite)
    ]
    sites += store.read(KnownWorkSite, state="not_inspected")
    ends_m = np.sort(scale.to_chainage_m([(site.start_m, site.end_m) for site in sites])).round(2).tolist()
    return [
        KnownWorkSite(
            site.id, start_m, end_m, site.earlier_cubic_metres, has_narrow_shoulders=site.has_narrow_shoulders
        )
        for site, (start_m, end_m) in zip(sites, ends_m, strict=True)
    ]


def write_identified_sites(store: Store, sites: Sequence[WorkSite], bays: Iterable[AnyBay]) -> list[WorkSite]:
    """Replace the stored work sites with `sites`, each with its id and state, and return them.

    `bays` are in order along the track. They are read only if an earlier survey is known.
    """
    known = {site.id: KnownWorkSite(site.id, site.start_m, site.end_m) for site in store.stream(WorkSite)}  # format 1
    known |= {each.id: each for each in store.stream(KnownWorkSite)}
    id_by_index = match_stretches(known.values(), sites)
    free_ids = count(read_max_used_id(store, WorkSite) + 1)
    for index, site in sorted(enumerate(sites), key=lambda item: item[1].start_m):
        if index not in id_by_index:
            id_by_index[index] = site_id = next(free_ids)
            known[site_id] = KnownWorkSite(site_id, site.start_m, site.end_m)
    sites = [replace(site, id=id_by_index[index]) for index, site in enumerate(sites)]

    earlier = [each for each in known.values() if each.earlier_cubic_metres is not None]
    if earlier or store.count(Bay) > store.count(Bay, since_previous=""):
        earlier_index, site_index = StretchIndex(earlier), StretchIndex(sites)
        site_bays, earlier_bays = defaultdict[int, list[AnyBay]](list), defaultdict[int, list[AnyBay]](list)
        for bay in bays:
            for each in earlier_index.find_overlapping(bay.position_m, bay.position_m):
                earlier_bays[each.id].append(bay)
            for site in site_index.find_overlapping(bay.position_m, bay.position_m):
                site_bays[site.id].append(bay)
        sites = [replace(site, state=_get_state(site, site_bays[site.id], earlier_index)) for site in sites]
        for each in earlier:
            is_open = site_index.find_overlapping(each.start_m + END_TOLERANCE_M, each.end_m - END_TOLERANCE_M)
            known[each.id] = _close_site(each, [] if is_open else earlier_bays[each.id])
    store.replace(WorkSite, sites)
    store.replace(KnownWorkSite, known.values())
    write_max_used_id(store, WorkSite, next(free_ids) - 1)
    return sites


def _get_state(site: WorkSite, bays: Sequence[AnyBay], earlier_index: StretchIndex[KnownWorkSite]) -> SiteState:
    changes = {bay.since_previous for bay in bays} - {"", "not_compared"}
    earlier = earlier_index.find_overlapping(site.start_m + END_TOLERANCE_M / 2, site.end_m - END_TOLERANCE_M / 2)
    if not earlier:
        return "new" if "worse" in changes else "open"
    earlier_m3 = sum(each.earlier_cubic_metres or 0 for each in earlier)
    has_more_volume = site.cubic_metres > max(GROWTH_FACTOR * earlier_m3, earlier_m3 + MIN_GROWTH_M3)
    return "grown" if "worse" in changes or (has_more_volume and not changes) else "open"


def _close_site(site: KnownWorkSite, bays: Sequence[AnyBay]) -> KnownWorkSite:
    """`bays` are those on its stretch, or none while it is open. It is filled only if all of it was seen to be."""
    if not bays:
        return replace(site, state="")
    is_covered = sum(bay.length_m for bay in bays) > site.end_m - site.start_m - END_TOLERANCE_M
    verdicts = {bay.verdict for bay in bays} | {bay.shoulder_verdict for bay in bays if site.has_narrow_shoulders}
    is_filled = is_covered and verdicts == {"sufficient"}
    middle = bays[len(bays) // 2]
    return replace(
        site,
        state="filled" if is_filled else "not_inspected",
        first_bay=bays[0].id,
        last_bay=bays[-1].id,
        start_chainage=bays[0].chainage,
        end_chainage=bays[-1].chainage,
        latitude=middle.latitude,
        longitude=middle.longitude,
    )
