"""Gives a new asset survey the ids, decisions and open defects of the previous one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from shapely import Point

from permway.assets.inventory import InspectedArea
from permway.assets.linking import AssetLinker, FlightRecords, LinkedAsset, read_flights
from permway.assets.pairing import build_point_set, get_class_key, is_comparable, pair_assets
from permway.assets.register.derivation import write_derived_assets
from permway.geo.crs import LocalGrid
from permway.report.formatting import format_counts
from permway.survey.asset_records import COUNTED_STATUSES, Asset, AssetState
from permway.survey.decisions import apply_asset_decisions
from permway.survey.defects import Defect, format_subject
from permway.survey.history import History, Relation
from permway.survey.lineage import PREVIOUS_CODE, AbsentAsset, write_max_used_id
from permway.survey.records import Fact, Notice
from permway.survey.sources import (
    SourceSurvey,
    create_unmatched_notice,
    describe_previous_survey,
    get_day,
    renumber_references,
)
from permway.survey.store import Store


def carry_asset_ids(directory: Path, previous: SourceSurvey) -> None:
    """Rewrite the store in `directory`, which has no decisions yet."""
    with Store.open(directory, writable=True) as store:
        own = SourceSurvey.from_store(store)
        [flight], max_own_id = read_flights(own, store)
        with previous.open_store() as previous_store:
            earlier_flights, max_used_id = read_flights(previous, previous_store)
        # A combined survey remains the register of the rest of its line, and a survey of elsewhere is one already.
        earlier_flights = [each for each in earlier_flights if each.bounds.intersects(flight.bounds)]
        if not earlier_flights:
            store.write([create_unmatched_notice(previous)])
        linker = AssetLinker()
        linker.add_source(previous, earlier_flights, max_used_id)
        linker.add_source(own, [flight], max_own_id)

        def get_relation(previous_id: int) -> Relation:
            earlier, *current = linker.linked_by_source[previous][previous_id].observations
            return "same" if current and earlier.flight.is_same_inspection(flight) else "earlier"

        def is_in_scope(defect: Defect) -> bool:
            if not previous.is_combined or defect.latitude is None:
                return bool(earlier_flights)
            return any(each.bounds.contains(Point(defect.latitude, defect.longitude)) for each in earlier_flights)

        history = History()
        history.add_source(previous, linker.get_id_map(previous), get_relation, is_in_scope)
        assets = list(_iter_carried_assets(linker, flight, history))
        absent_records = list(_iter_absent_records(linker, flight))
        renumber_references(store, "asset_id", linker.get_id_map(own))
        write_derived_assets(store, assets)
        history.write_records(store, Asset, only_open_defects=True)
        write_max_used_id(store, Asset, linker.ids.max_id)

        store.write([*describe_previous_survey(previous, own.metadata), *absent_records])
        _write_change_summary(store)


def update_inherited_assets(store: Store, replaced: Sequence[Asset]) -> None:
    """Say again what changed since the previous survey, after a review, or a detection that took out `replaced`."""
    if not store.count(Fact, code=PREVIOUS_CODE):
        return
    day, absent = get_day(SourceSurvey.from_store(store).get_observed_time()), store.read(AbsentAsset)
    removed_ids = {each.id for each in absent if "" < each.removed < day}  # before this survey
    states: dict[int, AssetState] = {each.id: "new" if each.id in removed_ids else "unchanged" for each in absent}
    states |= {asset.id: asset.since_previous for asset in replaced if asset.since_previous}
    listed = [
        replace(each, since_previous=each.since_previous or states.get(each.id, "not_compared"))
        for each in store.stream(Asset)
    ]
    store.replace(Asset, listed)

    earlier = {asset.id: asset for asset in replaced if asset.since_previous in ("unchanged", "changed")}
    earlier |= {each.id: each.to_asset() for each in absent if each.id not in removed_ids}
    unlisted = [earlier[asset_id] for asset_id in sorted(earlier.keys() - {asset.id for asset in listed})]
    # A stored notice has the chainage, which an `AbsentAsset` lacks.
    notice_by_subject = {notice.subject: notice for notice in store.stream(Notice, code="asset_missing")}
    store.delete(Notice, code="asset_missing")
    if unlisted:
        area, grid = InspectedArea.from_store(store), LocalGrid(unlisted[0].latitude, unlisted[0].longitude)
        view_counts = area.count_views(grid, build_point_set(unlisted, grid).positions_m)
        for asset, view_count in zip(unlisted, view_counts, strict=True):
            is_inspected = not area.explain_no_coverage(asset.class_name, view_count, "survey")
            store.delete(AbsentAsset, id=asset.id)
            absent_asset, *notices = _describe_absence(asset, day if is_inspected else "")
            store.write([absent_asset, *(notice_by_subject.get(format_subject(asset), each) for each in notices)])
    _write_change_summary(store)


def _write_change_summary(store: Store) -> None:
    rows = store.stream_fields(Asset, "since_previous", status=COUNTED_STATUSES)
    counts = Counter(state.replace("_", " ") for (state,) in rows)
    counts["missing"] = store.count(Notice, code="asset_missing")
    store.delete(Fact, code="since_previous")
    store.write([Fact("since_previous", "Since then", format_counts(+counts) or "nothing", headline=True)])


def _iter_carried_assets(linker: AssetLinker, flight: FlightRecords, history: History) -> Iterator[Asset]:
    id_map = linker.get_id_map(flight.source)
    inspected = [linker.find_inspected(flight.assets, flight, other) for other in linker.offsets_m[flight]]
    for index, original in enumerate(flight.assets):
        linked = linker.linked_by_source[flight.source][original.id]
        asset = replace(original, id=linked.id, carrier_ids=tuple(id_map[each] for each in original.carrier_ids))
        asset = apply_asset_decisions(asset, history.list_decisions(linked.id))
        earlier = linked.observations[0]
        if earlier.asset.method == "placed by inspector" and earlier.flight.is_same_inspection(flight):
            position = {name: getattr(earlier.asset, name) for name in ("latitude", "longitude", "uncertainty_m")}
            asset = replace(asset, **position, method=earlier.asset.method)
        yield replace(asset, since_previous=_get_state(asset, linked, any(each[index] for each in inspected)))


def _get_state(asset: Asset, linked: LinkedAsset, was_inspected: bool) -> AssetState:
    if len(linked.observations) == 1:
        return "new" if was_inspected and is_comparable(asset) else "not_compared"
    earlier = linked.observations[0]
    if earlier.flight.removed_by_id.get(earlier.asset.id) and earlier.asset.status in COUNTED_STATUSES:
        return "new"
    # A rejection hides the asset, so it needs another look if the evidence for it has grown.
    has_other_status = not earlier.is_absent and earlier.asset.detected_status != asset.detected_status
    has_other_class = get_class_key(earlier.asset.class_name) != get_class_key(asset.class_name)
    return "changed" if has_other_status or has_other_class else "unchanged"


def _iter_absent_records(linker: AssetLinker, flight: FlightRecords) -> Iterator[AbsentAsset | Notice]:
    for earlier in linker.flights[:-1]:
        linked_by_id = linker.linked_by_source[earlier.source]
        assets = [asset for asset in earlier.assets if len(linked_by_id[asset.id].observations) == 1]
        moved_assets = linker.move_assets(assets, earlier, flight)
        for asset, is_inspected in zip(moved_assets, linker.find_inspected(assets, earlier, flight), strict=True):
            if removed := earlier.removed_by_id.get(asset.id, ""):
                yield AbsentAsset.from_asset(asset, removed)
            else:
                yield from _describe_absence(asset, flight.day if is_inspected else "")


def _describe_absence(asset: Asset, inspected_day: str) -> Iterator[AbsentAsset | Notice]:
    """`inspected_day` is empty unless this survey looked for the `asset`."""
    yield AbsentAsset.from_asset(asset, inspected_day)
    if inspected_day and can_be_missing(asset):
        yield create_missing_notice(asset, "this survey")


def can_be_missing(asset: Asset) -> bool:
    """A detection at the camera's position is never paired, so its absence from a later survey shows nothing."""
    return asset.status in COUNTED_STATUSES and is_comparable(asset)


def create_missing_notice(asset: Asset, survey_name: str) -> Notice:
    location = asset.chainage or f"{asset.latitude:.6f}, {asset.longitude:.6f}"
    message = f"Missing: it stood at {location}, where {survey_name} looked and did not find it."
    return Notice("asset_missing", format_subject(asset), message)


def find_known_ids(store: Store, assets: Sequence[Asset], replaced: Sequence[Asset] = ()) -> dict[int, int]:
    """For `assets` that are about to be added, return by id the ids that earlier surveys gave the same objects.

    `replaced` are stored assets that are about to be deleted.
    """
    listed_ids = {asset_id for (asset_id,) in store.read_fields(Asset, "id")}
    absent = [each.to_asset() for each in store.stream(AbsentAsset) if each.id not in listed_ids]
    known = [*absent, *(asset for asset in replaced if asset.since_previous)]
    if not (known and assets):
        return {}
    pairing = pair_assets(known, assets, LocalGrid(assets[0].latitude, assets[0].longitude))
    return {assets[new].id: known[old].id for old, new in zip(pairing.old_indices, pairing.new_indices, strict=True)}
