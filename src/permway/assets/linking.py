"""Follows each object through several asset surveys, and gives it one id."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import shapely
from scipy.spatial import KDTree

from permway.arrays import FloatArray, get_column
from permway.assets.inventory import InspectedArea
from permway.assets.pairing import pair_assets
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import COUNTED_STATUSES, Asset, Photo
from permway.survey.lineage import AbsentAsset, read_max_used_id
from permway.survey.sources import IdAllocator, SourceSurvey, get_day
from permway.survey.store import Store

MARGIN_DEG = 0.002  # around a flight's photos and assets: over a camera's range, up to 60° of latitude


@dataclass(frozen=True, eq=False)
class FlightRecords:
    """What one flight contributes to a survey. A combined survey has several, each with its own position error."""

    source: SourceSurvey
    name: str  # of the survey that was made from it
    captured: str
    photos: list[Photo]
    assets: list[Asset]  # the absent ones too
    removed_by_id: dict[int, str]  # `AbsentAsset.removed`, for each absent one
    area: InspectedArea  # with this flight's footprints only

    @cached_property
    def observed_time(self) -> str:
        return self.source.get_observed_time(self.captured)

    @property
    def day(self) -> str:
        return get_day(self.observed_time)

    @cached_property
    def degrees(self) -> FloatArray:
        """The latitudes and longitudes (2, n) of its assets and located photos."""
        records = [*self.assets, *(photo for photo in self.photos if photo.latitude is not None)]
        return np.array([get_column(records, "latitude"), get_column(records, "longitude")])

    @cached_property
    def grid(self) -> LocalGrid:
        return LocalGrid.from_positions(*self.degrees)

    @cached_property
    def bounds(self) -> shapely.Polygon:
        return shapely.box(*(self.degrees.min(axis=1) - MARGIN_DEG), *(self.degrees.max(axis=1) + MARGIN_DEG))

    def is_same_inspection(self, other: FlightRecords) -> bool:
        return self is other or (bool(self.captured) and get_day(self.captured) == get_day(other.captured))


@dataclass(frozen=True)
class Observation:
    flight: FlightRecords
    asset: Asset  # with its id in that survey

    @property
    def is_absent(self) -> bool:
        return self.asset.id in self.flight.removed_by_id

    @property
    def priority(self) -> tuple[object, ...]:
        """The latest day wins. Within a day, a clear view wins over one from the edge of a flight."""
        asset, flight = self.asset, self.flight
        quality = (
            asset.method == "placed by inspector",
            asset.status in COUNTED_STATUSES,
            asset.method == "triangulated",
        )
        return not self.is_absent, flight.day, *quality, flight.observed_time, flight.source.metadata.created


@dataclass(eq=False)
class LinkedAsset:
    id: int = 0
    observations: list[Observation] = field(default_factory=list)

    @property
    def latest(self) -> Observation:
        return max(reversed(self.observations), key=lambda observation: observation.priority)


class AssetLinker:
    """The first source that lists an object gives it its id."""

    def __init__(self) -> None:
        self.flights: list[FlightRecords] = []
        self.linked_assets: list[LinkedAsset] = []
        self.linked_by_source: dict[SourceSurvey, dict[int, LinkedAsset]] = {}  # then by the id in that source
        self.ids = IdAllocator()
        # For each flight, those that it overlaps, with the common offset (2,) that leads to them.
        self.offsets_m = defaultdict[FlightRecords, dict[FlightRecords, FloatArray]](dict)

    def add_source(self, source: SourceSurvey, flights: Sequence[FlightRecords], max_used_id: int) -> None:
        linked_by_id: dict[int, LinkedAsset] = {}
        taken: set[LinkedAsset] = set()
        earlier_bounds = np.array([other.bounds for other in self.flights], object)
        for flight in flights:
            for index in reversed(np.flatnonzero(shapely.intersects(earlier_bounds, flight.bounds))):
                for old, new in self._pair_flights(self.flights[index], flight):
                    linked = self.linked_by_source[self.flights[index].source][old.id]
                    if new.id not in linked_by_id and linked not in taken:
                        linked_by_id[new.id] = linked
                        taken.add(linked)
        own_ids = sorted(asset.id for flight in flights for asset in flight.assets if asset.id not in linked_by_id)
        for own_id, new_id in zip(own_ids, self.ids.allocate_ids(source, own_ids, max_used_id), strict=True):
            linked_by_id[own_id] = LinkedAsset(new_id)
            self.linked_assets.append(linked_by_id[own_id])
        for flight in flights:
            for asset in flight.assets:
                linked_by_id[asset.id].observations.append(Observation(flight, asset))
        self.flights += flights
        self.linked_by_source[source] = linked_by_id

    def get_id_map(self, source: SourceSurvey) -> dict[int, int]:
        return {own_id: linked.id for own_id, linked in self.linked_by_source[source].items()}

    def find_inspected(self, assets: Sequence[Asset], flight: FlightRecords, other: FlightRecords) -> list[bool]:
        """Return whether `other` has enough views of each of the `assets` of `flight` to prove it absent."""
        if not assets or other not in self.offsets_m[flight]:
            return [False] * len(assets)
        view_counts = other.area.count_views(other.grid, self._project_assets(assets, flight, other))
        min_counts = (other.area.get_min_view_count(asset.class_name) for asset in assets)
        return [limit is not None and count >= limit for count, limit in zip(view_counts, min_counts, strict=True)]

    def move_assets(self, assets: Sequence[Asset], flight: FlightRecords, other: FlightRecords) -> list[Asset]:
        """Return the `assets` of `flight` at the positions that `other` would have given them."""
        if not assets or other not in self.offsets_m[flight]:
            return list(assets)
        degrees = np.round(other.grid.to_degrees(*self._project_assets(assets, flight, other).T), 8).T.tolist()
        return [
            replace(asset, latitude=latitude, longitude=longitude)
            for asset, (latitude, longitude) in zip(assets, degrees, strict=True)
        ]

    def _project_assets(self, assets: Sequence[Asset], flight: FlightRecords, other: FlightRecords) -> FloatArray:
        positions_m = other.grid.to_metres(get_column(assets, "latitude"), get_column(assets, "longitude"))
        return np.column_stack(positions_m) + self.offsets_m[flight][other]

    def _pair_flights(self, old: FlightRecords, new: FlightRecords) -> Iterator[tuple[Asset, Asset]]:
        pairing = pair_assets(old.assets, new.assets, new.grid)
        self.offsets_m[old][new], self.offsets_m[new][old] = pairing.offset_m, -pairing.offset_m
        for old_index, new_index in zip(pairing.old_indices, pairing.new_indices, strict=True):
            yield old.assets[old_index], new.assets[new_index]


def read_flights(source: SourceSurvey, store: Store) -> tuple[list[FlightRecords], int]:
    """Return the survey's flights, and the highest asset id that it has used."""
    area, default_key = InspectedArea.from_store(store), (source.name, source.metadata.captured)
    photos, assets = defaultdict[tuple[str, str], list[Photo]](list), defaultdict[tuple[str, str], list[Asset]](list)
    for photo in store.stream(Photo):
        photos[(photo.source_survey, photo.captured) if source.is_combined else default_key].append(photo)
    listed = store.read(Asset)
    keys = [(asset.source_survey, asset.captured) if source.is_combined else default_key for asset in listed]
    listed_ids = {asset.id for asset in listed}
    absent = [each for each in store.stream(AbsentAsset) if each.id not in listed_ids]
    removed_by_id = {each.id: each.removed for each in absent}
    # An absent asset joins the flight nearest to it, whose many assets give the offset and tolerance of the pairing.
    absent_keys = [default_key] * len(absent)
    if absent and listed:
        listed_deg, absent_deg = ([(each.latitude, each.longitude) for each in group] for group in (listed, absent))
        absent_keys = [keys[index] for index in KDTree(listed_deg).query(absent_deg)[1]]
    for key, asset in zip([*keys, *absent_keys], [*listed, *(each.to_asset() for each in absent)], strict=True):
        assets[key].append(asset)
    footprint_by_photo_id = {footprint.photo_id: footprint for footprint in area.footprints}
    flights = []
    for key in dict.fromkeys([*photos, *assets]):
        footprints = [footprint_by_photo_id[photo.id] for photo in photos[key] if photo.id in footprint_by_photo_id]
        flight_area = replace(area, footprints=footprints)
        flights.append(FlightRecords(source, *key, photos[key], assets[key], removed_by_id, flight_area))
    return [flight for flight in flights if flight.degrees.size], read_max_used_id(store, Asset)
