"""Combines the asset surveys of one track: each object once, as it was last observed."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from permway.assets.linking import AssetLinker, FlightRecords, LinkedAsset, read_flights
from permway.assets.pairing import get_class_key
from permway.assets.previous import can_be_missing, create_missing_notice
from permway.assets.register.derivation import DERIVED_CODES, write_derived_assets
from permway.geo.chainage import parse_chainage
from permway.report.formatting import format_count, format_counts
from permway.report.summary import count_by_class
from permway.survey.asset_records import (
    Asset,
    Footprint,
    GroundPoints,
    Photo,
    PhotoDirectory,
    ReferenceFrame,
    Sighting,
    TargetClass,
    TrackLine,
)
from permway.survey.coverage import read_target_classes
from permway.survey.decisions import apply_asset_decisions
from permway.survey.history import History, Relation
from permway.survey.lineage import AbsentAsset, write_max_used_id
from permway.survey.records import Notice
from permway.survey.route_records import NearbyTrack, Route
from permway.survey.routes import read_route
from permway.survey.sources import ImageCopier, SourceSurvey, copy_notices
from permway.survey.store import Store


class AssetCombination:
    """Construction matches the surveys, and writes nothing. `sources` are in the order in which they give ids."""

    def __init__(self, sources: Sequence[SourceSurvey]) -> None:
        self._sources, self._linker, self._history = sources, AssetLinker(), History()
        for source in sources:
            with source.open_store() as store:
                self._linker.add_source(source, *read_flights(source, store))
        for source in sources:
            self._history.add_source(source, self._linker.get_id_map(source), partial(self._get_relation, source))
        self._listed = defaultdict[FlightRecords, list[LinkedAsset]](list)  # by the flight that observed them last
        self._absent_records: list[AbsentAsset | Notice] = []
        self._select_assets()

    def summarize(self) -> list[str]:
        counts = count_by_class(self._review_asset(each) for group in self._listed.values() for each in group)
        return [f"{format_count(counts.total(), 'asset')}{': ' if counts else ''}{format_counts(counts)}."]

    def write_records(self, store: Store) -> None:
        photo_directories = self._write_shared_records(store)
        flights_by_source = defaultdict[SourceSurvey, list[FlightRecords]](list)
        for flight in sorted(self._linker.flights, key=lambda flight: flight.observed_time):
            flights_by_source[flight.source].append(flight)
        images, photo_ids, assets = ImageCopier(store), dict[object, int](), list[Asset]()
        for source, flights in flights_by_source.items():
            with source.open_store() as source_store:
                listed = {each.latest.asset.id: each for flight in flights for each in self._listed[flight]}
                sightings = [
                    each for each in source_store.stream(Sighting) if each.asset_id in listed or not each.asset_id
                ]
                required_ids = {sighting.photo_id for sighting in sightings}
                photos = [photo for flight in flights for photo in self._select_photos(flight, required_ids)]
                photo_id_map, added_ids = _copy_photos(
                    source_store, store, photos, photo_directories[source], photo_ids
                )
                id_map = self._linker.get_id_map(source)
                sightings = [each for each in sightings if each.asset_id or each.photo_id in added_ids]
                copies = [
                    images.copy_record(
                        source_store,
                        each,
                        id=number,
                        photo_id=photo_id_map[each.photo_id],
                        asset_id=id_map.get(each.asset_id or 0),
                    )
                    for number, each in enumerate(sightings, start=store.read_max_id(Sighting) + 1)
                ]
                store.write([*copies, *self._history.copy_defect_sightings(source, images, photo_id_map)])
                for linked in listed.values():
                    asset = self._review_asset(linked)
                    carrier_ids = tuple(id_map[each] for each in asset.carrier_ids if each in id_map)
                    assets.append(images.copy_record(source_store, asset, carrier_ids=carrier_ids))
                if photos:
                    notices = (
                        each
                        for each in source_store.stream(Notice)
                        if each.code not in (*DERIVED_CODES, "asset_missing")
                    )
                    store.write(copy_notices(source, notices))
        if not store.count(Route):  # distances along different centrelines cannot be compared
            assets = [replace(asset, distance_m=_get_chainage_m(asset)) for asset in assets]
        write_derived_assets(store, assets)
        store.write(self._absent_records)
        self._history.write_records(store, Asset, only_open_defects=False)
        write_max_used_id(store, Asset, self._linker.ids.max_id)

    def _get_relation(self, source: SourceSurvey, asset_id: int) -> Relation:
        linked = self._linker.linked_by_source[source][asset_id]
        flight = next(each.flight for each in linked.observations if each.flight.source is source)
        return "same" if flight.is_same_inspection(linked.latest.flight) else "earlier"

    def _review_asset(self, linked: LinkedAsset) -> Asset:
        latest = linked.latest
        asset = replace(latest.asset, id=linked.id, source_survey=latest.flight.name, captured=latest.flight.captured)
        return apply_asset_decisions(asset, self._history.list_decisions(linked.id))

    def _select_assets(self) -> None:
        """An asset is no longer listed once a flight on a later day has looked at its position without finding it."""
        linked_by_flight = defaultdict[FlightRecords, list[LinkedAsset]](list)
        for linked in self._linker.linked_assets:
            linked_by_flight[linked.latest.flight].append(linked)
        for flight, group in linked_by_flight.items():
            assets = [replace(linked.latest.asset, id=linked.id) for linked in group]
            later_flights = [other for other in self._linker.offsets_m[flight] if other.day > flight.day]
            inspected = {other: self._linker.find_inspected(assets, flight, other) for other in later_flights}
            for index, (linked, asset) in enumerate(zip(group, assets, strict=True)):
                witness = next((other for other in later_flights if inspected[other][index]), None)
                removed = max(each.flight.removed_by_id.get(each.asset.id, "") for each in linked.observations)
                is_absent = linked.latest.is_absent
                if not (is_absent or witness or removed > flight.day):
                    self._listed[flight].append(linked)
                    continue
                self._absent_records.append(AbsentAsset.from_asset(asset, witness.day if witness else removed))
                if witness and not is_absent and can_be_missing(asset):
                    self._absent_records.append(create_missing_notice(asset, f"{witness.name} ({witness.day})"))

    def _select_photos(self, flight: FlightRecords, required_ids: set[int]) -> Iterator[Photo]:
        """Omit a photo whose ground a later day's flight shows, unless it is in `required_ids`."""
        footprints, superseded_ids = flight.area.footprints, set()
        for other in self._linker.offsets_m[flight] if footprints else ():
            if other.day > flight.day:
                corners_m = other.grid.to_metres(
                    [each.latitudes for each in footprints], [each.longitudes for each in footprints]
                )
                view_counts = other.area.count_views(other.grid, np.mean(corners_m, axis=2).T)
                superseded_ids |= {each.photo_id for each, count in zip(footprints, view_counts, strict=True) if count}
        for photo in flight.photos:
            if photo.id in required_ids or photo.id not in superseded_ids:
                yield replace(photo, source_survey=flight.name, captured=flight.captured)

    def _write_shared_records(self, store: Store) -> dict[SourceSurvey, PurePosixPath]:
        """Return each source's photo directory, relative to the one that is stored."""
        directories, frames, targets, lines = {}, list[ReferenceFrame | None](), [], list[TrackLine]()
        routes, tracks = set[Route | None](), list[NearbyTrack]()
        for source in self._sources:
            with source.open_store() as source_store:
                paths = (each.find_path(source.path.parent) for each in source_store.stream(PhotoDirectory))
                directories[source] = next(paths, source.path.parent)
                frames.append(next(iter(source_store.read(ReferenceFrame)), None))
                targets.append({get_class_key(each.name): each for each in read_target_classes(source_store)})
                lines += source_store.read(TrackLine)
                routes.add(read_route(source_store))
                tracks += source_store.read(NearbyTrack)
        store.write([*dict.fromkeys(lines), *dict.fromkeys(tracks)])
        # Where the sources differ in these, each asset keeps the chainage or grid position that its own source gave it.
        store.write(filter(None, routes if len(routes) == 1 else ()))
        if all(frames):
            store.write([frames[0] if len(set(frames)) == 1 else ReferenceFrame()])
        # Absence can be proved only for a class that every survey looked for.
        for key in sorted(set.intersection(*map(set, targets))):
            store.write([TargetClass(targets[-1][key].name, max(each[key].min_view_count for each in targets))])

        anchor = directories[self._sources[-1]].anchor
        root = Path(os.path.commonpath([path for path in directories.values() if path.anchor == anchor]))
        store.write([PhotoDirectory.from_paths(root, store.path.parent)])
        return {
            source: PurePosixPath(path.relative_to(root).as_posix() if path.anchor == anchor else source.name)
            for source, path in directories.items()
        }


def _get_chainage_m(asset: Asset) -> float | None:
    return parse_chainage(asset.chainage, allow_bare_decimal=True).metres if asset.chainage else None


def _copy_photos(
    source: Store, target: Store, photos: Sequence[Photo], directory: PurePosixPath, id_by_key: dict[object, int]
) -> tuple[dict[int, int], set[int]]:
    """A photo that is in `id_by_key`, from another survey, is not added again.

    Return the ids in `target` by those in `source`, and the source's ids of the photos that were added.
    """
    id_map, added_ids = {}, set()
    for photo in photos:
        name = directory / photo.name
        key = name if photo.time_s is None else (name.name, photo.time_s)
        if key not in id_by_key:
            id_by_key[key] = len(id_by_key) + 1
            added_ids.add(photo.id)
            target.write([replace(photo, id=id_by_key[key], name=str(name))])
        id_map[photo.id] = id_by_key[key]
    for record_type in (Footprint, GroundPoints):
        records: Iterator[Footprint | GroundPoints] = source.stream(record_type)
        target.write(replace(each, photo_id=id_map[each.photo_id]) for each in records if each.photo_id in added_ids)
    return id_map, added_ids
