"""Work sites: neighbouring bays whose crib or shoulders are insufficient, and the stone that they need."""

import math
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import replace

from permway.ballast.rules import Rules, parse_rules
from permway.ballast.site_ids import write_identified_sites
from permway.survey.ballast_records import DEFICIENT_VALUES, Bay, Track, WorkSite
from permway.survey.bay_outlines import stream_bay_outlines
from permway.survey.store import Store

MIN_MERGE_DISTANCE_M = 0.2  # under half a bay, so adjacent bays always merge despite position noise


def build_work_sites(bays: Iterable[Bay], rules: Rules) -> list[WorkSite]:
    """`bays` are in order along the track. The sites are ranked by missing volume, largest first."""
    unknown_positions_m: list[float] = []

    def iter_insufficient_bays() -> Iterator[Bay]:
        for bay in bays:
            if bay.verdict == "unknown":
                unknown_positions_m.append(bay.position_m)
            if bay.needs_stone:
                yield bay

    sites = [
        _build_work_site(group, unknown_positions_m, rules)
        for group in group_adjacent_bays(iter_insufficient_bays(), rules.merge_distance_m)
    ]
    sites.sort(key=lambda site: (-site.cubic_metres, -site.worst_drop_mm))
    return [replace(site, rank=rank) for rank, site in enumerate(sites, start=1)]


def read_stored_rules(store: Store) -> Rules:
    return parse_rules(store.read(Track)[0].rules, store.path)


def update_work_sites(store: Store) -> None:
    """Rebuild the stored work sites from the stored bays' verdicts."""
    sites = build_work_sites(store.stream_matching(Bay, **DEFICIENT_VALUES), read_stored_rules(store))
    write_identified_sites(store, sites, stream_bay_outlines(store))


def group_adjacent_bays(bays: Iterable[Bay], merge_distance_m: float = 0) -> Iterator[list[Bay]]:
    """`bays` are in the order of their positions."""
    max_gap_m = max(merge_distance_m, MIN_MERGE_DISTANCE_M)
    group: list[Bay] = []
    for bay in bays:
        if group and _get_start_m(bay) - _get_end_m(group[-1]) > max_gap_m:
            yield group
            group = []
        group.append(bay)
    if group:
        yield group


def _build_work_site(bays: list[Bay], unknown_positions_m: list[float], rules: Rules) -> WorkSite:
    latest = max(bays, key=lambda bay: bay.captured)
    first, middle, last = bays[0], bays[len(bays) // 2], bays[-1]
    low_bays = [bay for bay in bays if bay.verdict == "insufficient"]
    narrow_bays = [bay for bay in bays if bay.shoulder_verdict == "insufficient"]
    crib_litres = sum(bay.fill_litres or 0 for bay in low_bays)
    left_litres, right_litres = (
        sum(
            side.litres or 0 for side in (bay.shoulders[index] for bay in narrow_bays) if side.verdict == "insufficient"
        )
        for index in range(2)
    )
    litres = crib_litres + left_litres + right_litres
    tonnes_per_litre = rules.density_t_per_m3 * (1 + rules.allowance_percent / 100) / 1000
    unknown_count = sum(
        bisect(unknown_positions_m, run[-1].position_m) - bisect(unknown_positions_m, run[0].position_m)
        for run in group_adjacent_bays(low_bays, rules.merge_distance_m)
    )
    narrowest_mm = min(map(_get_narrowest_mm, narrow_bays), default=math.inf)
    worst = max(low_bays, key=lambda bay: bay.drop_mm or 0) if low_bays else min(bays, key=_get_narrowest_mm)
    return WorkSite(
        rank=0,
        first_bay=first.id,
        last_bay=last.id,
        start_m=round(_get_start_m(first), 2),
        end_m=round(_get_end_m(last), 2),
        length_m=round(_get_end_m(last) - _get_start_m(first), 2),
        low_bay_count=len(low_bays),
        worst_drop_mm=max((bay.drop_mm or 0.0 for bay in low_bays), default=0.0),
        cubic_metres=round(litres / 1000, 4),
        tonnes=round(litres * tonnes_per_litre, 3),
        worst_bay=worst.id,
        deepest_mm=max((bay.max_drop_mm or 0.0 for bay in low_bays), default=None),
        narrow_bay_count=len(narrow_bays),
        narrowest_mm=narrowest_mm if math.isfinite(narrowest_mm) else None,
        crib_tonnes=round(crib_litres * tonnes_per_litre, 3),
        shoulder_tonnes=round((left_litres + right_litres) * tonnes_per_litre, 3),
        left_shoulder_tonnes=round(left_litres * tonnes_per_litre, 3),
        right_shoulder_tonnes=round(right_litres * tonnes_per_litre, 3),
        unknown_bay_count=unknown_count,
        unknown_tonnes=round(unknown_count * crib_litres / max(len(low_bays), 1) * tonnes_per_litre, 3),
        is_mirrored=middle.is_mirrored,
        start_chainage=first.chainage,
        end_chainage=last.chainage,
        latitude=middle.latitude,
        longitude=middle.longitude,
        source_survey=latest.source_survey,
        captured=latest.captured,
    )


def _get_narrowest_mm(bay: Bay) -> float:
    widths_mm = (side.width_mm for side in bay.shoulders if side.verdict == "insufficient")
    return min((width_mm for width_mm in widths_mm if width_mm is not None), default=math.inf)


def _get_start_m(bay: Bay) -> float:
    return bay.position_m - bay.length_m / 2


def _get_end_m(bay: Bay) -> float:
    return bay.position_m + bay.length_m / 2
