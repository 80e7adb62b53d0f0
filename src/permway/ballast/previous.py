"""Gives a new ballast survey the ids, decisions and open defects of the previous one."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from permway.ballast.changes import compare_matched_bays
from permway.ballast.placement import Placement, build_axis_scale, place_bays, read_placed_bays
from permway.ballast.rules import Rules
from permway.ballast.site_ids import read_open_sites
from permway.ballast.work_sites import read_stored_rules, update_work_sites
from permway.geo.chainage_scale import ChainageScale
from permway.report.formatting import format_counts
from permway.survey.ballast_records import Bay, BaySurface, WorkSite
from permway.survey.decisions import apply_bay_decisions
from permway.survey.history import History, Relation
from permway.survey.lineage import KnownWorkSite, read_max_used_id, write_max_used_id
from permway.survey.records import Fact, Notice
from permway.survey.sides import face_rising_chainage
from permway.survey.sources import (
    IdAllocator,
    SourceSurvey,
    create_unmatched_notice,
    describe_previous_survey,
    get_day,
    renumber_references,
)
from permway.survey.store import Store

MATCHED_BY_CHAINAGE = (
    "Neither the sleeper spacings nor the stones match where it overlaps, so its bays were matched by chainage alone. "
    "If that is a bay or more out, so are the ids and notes there."
)


def carry_bay_ids(directory: Path, previous: SourceSurvey) -> None:
    """Rewrite the store in `directory`, which has no decisions yet."""
    with Store.open(directory, writable=True) as store, previous.open_store() as previous_store:
        own = SourceSurvey.from_store(store)
        old_bays, old_has_chainage = read_placed_bays(previous, previous_store)
        new_bays, has_chainage = read_placed_bays(own, store)
        placement = place_bays(old_bays, new_bays, old_has_chainage and has_chainage)
        placement = placement or Placement(new_bays, {}, is_verified=True)
        pairs = [(old_bays[old], placement.bays[new]) for new, old in placement.old_index_by_new.items()]

        ids = IdAllocator(read_max_used_id(previous_store, Bay))
        id_map = {new.id: old.id for old, new in pairs}
        own_ids = sorted(bay.id for bay in new_bays if bay.id not in id_map)
        id_map |= dict(zip(own_ids, ids.allocate_ids(own, own_ids, len(new_bays)), strict=True))
        renumber_references(store, "bay_id", id_map)
        for record_type in (Bay, BaySurface):
            store.map_values(record_type, "id", id_map)
        write_max_used_id(store, Bay, ids.max_id)

        rules = read_stored_rules(store)
        states = dict.fromkeys(id_map.values(), "not_compared")
        # A combined survey remains the register of the rest of its line, and a survey of elsewhere is one already.
        is_succeeded = pairs and not previous.is_combined
        relations: dict[int, Relation] = {bay.id: "changed" for bay in old_bays if is_succeeded}
        for old, new in pairs:
            old_bay, new_bay = (each.read(Bay, id=old.id)[0] for each in (previous_store, store))
            old_bay = face_rising_chainage(replace(old_bay, is_mirrored=old.is_reversed != new.is_reversed))
            days = {get_day(old.captured or previous.metadata.captured), get_day(own.metadata.captured)}
            is_same_day = len(days) == 1 and (all(days) or is_same_measurement(old_bay, new_bay))
            relations[old.id] = relate_bays(
                old_bay, new_bay, rules, is_same_day=is_same_day, is_verified=placement.is_verified
            )
            if placement.is_verified:
                change = compare_matched_bays(old_bay, new_bay, rules, is_reversed=False)
                states[old.id] = "worse" if change.shoulder_change == "worse" else change.change
        history = History()
        history.add_source(previous, {bay_id: bay_id for bay_id in relations}, relations.__getitem__)
        for bay_id, state in states.items():
            bay = replace(store.read(Bay, id=bay_id)[0], since_previous=state)  # type: ignore[arg-type]
            store.update(apply_bay_decisions(bay, history.list_decisions(bay_id)))
        history.write_records(store, Bay, only_open_defects=True)

        sites = []
        if pairs:  # Map the previous survey's positions to this one's.
            sites = read_open_sites(
                previous_store, _compose_scales(build_axis_scale(old_bays), build_axis_scale(placement.bays))
            )
        store.replace(KnownWorkSite, sites)
        store.replace(WorkSite, [])
        write_max_used_id(store, WorkSite, read_max_used_id(previous_store, WorkSite))
        update_work_sites(store)

        store.write(describe_previous_survey(previous, own.metadata))
        store.write([Fact("since_previous", "Since then", _summarize_states(store), headline=True)])
        if not pairs:
            store.write([create_unmatched_notice(previous)])
        elif not placement.is_verified:
            store.write([Notice("matched_by_chainage", previous.name, MATCHED_BY_CHAINAGE)])


def is_same_measurement(old: Bay, new: Bay) -> bool:
    return all(getattr(old, name) == getattr(new, name) for name in ("drop_mm", "max_drop_mm", "visible_fraction"))


def relate_bays(old: Bay, new: Bay, rules: Rules, *, is_same_day: bool, is_verified: bool) -> Relation:
    """An inspector's verdicts on `old` hold for `new` only if the bay is unchanged. Both face the same way."""
    old, new = apply_bay_decisions(old, []), apply_bay_decisions(new, [])
    change = compare_matched_bays(old, new, rules, is_reversed=False)
    is_unchanged = change.change == "unchanged" and change.shoulder_change not in ("worse", "filled")
    has_same_verdicts = (old.verdict, old.shoulder_verdict) == (new.verdict, new.shoulder_verdict)
    if has_same_verdicts and ((is_verified and is_unchanged) or (is_same_day and is_same_measurement(old, new))):
        return "same" if is_same_day else "earlier"
    return "changed"


def _compose_scales(old: ChainageScale, new: ChainageScale) -> ChainageScale:
    """Both lead to the common axis. Return the mapping from the positions of `old` to those of `new`."""
    order = np.argsort(new.chainages_m)
    inverse = ChainageScale(new.chainages_m[order], new.distances_m[order], new.direction)
    return ChainageScale(old.distances_m, inverse.to_chainage_m(old.chainages_m), old.direction * new.direction)


def _summarize_states(store: Store) -> str:
    bay_counts = Counter(state.replace("_", " ") for (state,) in store.read_fields(Bay, "since_previous"))
    site_states = [
        state for kind in (WorkSite, KnownWorkSite) for (state,) in store.read_fields(kind, "state") if state
    ]
    sites = format_counts(Counter(state.replace("_", " ") for state in site_states))
    return f"bays {format_counts(bay_counts)}" + (f"; work sites {sites}" if sites else "")
