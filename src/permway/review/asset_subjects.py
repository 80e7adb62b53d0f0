"""The assets of a review, and what is derived from them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from permway.arrays import get_column
from permway.assets.photo_cache import PhotoCache
from permway.assets.previous import update_inherited_assets
from permway.assets.propagation import BoxPropagator
from permway.assets.register.derivation import DERIVED_CODES, RegisterLayout, describe_assets
from permway.assets.register.refitting import Neighbourhood
from permway.errors import InputError
from permway.report.page.assets import (
    build_assets_overview,
    list_class_names,
    serialize_assets,
    serialize_footprints,
    serialize_sightings,
)
from permway.report.page.content import Overview
from permway.review.edits import resolve_name
from permway.review.subjects import get_change_priority
from permway.survey.asset_records import Asset, GroundPoints, Photo, ReferenceFrame, Sighting
from permway.survey.coverage import has_only_annotations, is_annotated
from permway.survey.decisions import FLIGHT_SUBJECT_ID, VERDICT_ACTIONS, Action, Decision, apply_asset_decisions
from permway.survey.defects import Defect
from permway.survey.records import Fact, Notice
from permway.survey.route_records import NearbyTrack
from permway.survey.routes import read_route
from permway.survey.store import Store
from permway.survey.stretches import read_gaps

# These bound the work of one edit. They span several masts, from which the level of each class is measured.
NEARBY_ASSET_COUNT = 30
NEARBY_PHOTO_COUNT = 60
METRES_PER_DEGREE = 111_200  # on a sphere, which is enough to rank neighbours
CARRIER_RADIUS_M = 10.0  # twice the greatest distance between a part and its carrier


class AssetSubjects:
    def __init__(self, store: Store) -> None:
        self.by_id = {asset.id: asset for asset in store.stream(Asset)}
        self.photo_by_id = {photo.id: photo for photo in store.stream(Photo)}
        self.class_names = list_class_names(store, self.by_id.values())
        self._frame = next(iter(store.read(ReferenceFrame)), None)
        self._route, self._tracks = read_route(store), store.read(NearbyTrack)
        self._gaps = read_gaps(store)
        self.is_annotated, self.has_only_annotations = is_annotated(store), has_only_annotations(store)
        self._proposal_subject_ids = {defect.subject_id for defect in store.stream(Defect, status="proposed")}
        self._propagator: BoxPropagator | None = None
        self._unpositioned_sighting_count = store.count(Sighting, asset_id=None)

    @cached_property
    def layout(self) -> RegisterLayout:
        return RegisterLayout(self.photo_by_id.values(), self._frame or ReferenceFrame(), self._route, self._tracks)

    @property
    def is_editable(self) -> bool:
        """Format 1 holds neither the poses that placed its assets, nor the frame of their chainages."""
        return self._frame is not None

    def get_asset(self, asset_id: int) -> Asset:
        if asset_id not in self.by_id:
            raise InputError(f"This survey has no asset with id {asset_id!r}.", parameter="asset_id")
        return self.by_id[asset_id]

    def get_photo(self, photo_id: int) -> Photo:
        if photo_id not in self.photo_by_id:
            raise InputError(f"This survey has no photo with id {photo_id!r}.", parameter="photo_id")
        return self.photo_by_id[photo_id]

    def list_complete_photo_ids(self) -> list[int]:
        return [photo.id for photo in self.photo_by_id.values() if photo.is_complete]

    def get_propagator(self, store: Store, photo_cache: PhotoCache) -> BoxPropagator:
        """It is built at the first annotation."""
        if not self._propagator:
            self._propagator = BoxPropagator(self.photo_by_id.values(), store.stream(GroundPoints), photo_cache)
        return self._propagator

    def list_ids_by_priority(self) -> list[int]:
        """Order by proposed defects, change, doubtful status, a single sighting, and then confidence."""
        assets = sorted(
            self.by_id.values(),
            key=lambda asset: (
                asset.id not in self._proposal_subject_ids,
                get_change_priority(asset),
                asset.detected_status != "doubtful",
                asset.sighting_count > 1,
                asset.confidence,
            ),
        )
        return [asset.id for asset in assets]

    def resolve_value(self, subject_id: int, action: Action, value: str) -> str:
        if action == "reclassified":
            return resolve_name(value, self.class_names, "value")
        return self.by_id[subject_id].class_name

    def apply_decisions(self, store: Store, decisions: Mapping[int, Sequence[Decision]], is_edit: bool) -> set[int]:
        if FLIGHT_SUBJECT_ID in decisions:
            self.photo_by_id = {photo.id: photo for photo in store.stream(Photo)}
            self._gaps = read_gaps(store)
            update_inherited_assets(store, [])
            return {FLIGHT_SUBJECT_ID}
        assets = dict(self.by_id)
        for asset_id, asset_decisions in decisions.items():
            if stored := store.read(Asset, id=asset_id):
                assets[asset_id] = apply_asset_decisions(stored[0], asset_decisions)
            else:
                assets.pop(asset_id, None)
            names = [each.value for each in asset_decisions if each.action in VERDICT_ACTIONS]
            self.class_names += [name for name in dict.fromkeys(names) if name not in self.class_names]
        changed = [state[asset_id] for state in (self.by_id, assets) for asset_id in decisions if asset_id in state]
        if is_edit and self.is_editable:
            for asset in {(each.latitude, each.longitude): each for each in changed}.values():
                assets |= self._update_carriers(store, asset, assets)
        derived = self.layout.derive_assets(sorted(assets.values(), key=lambda asset: asset.id), changed)
        updated = [
            asset
            for asset in derived
            if asset.id in decisions or (asset is not self.by_id[asset.id] and asset != self.by_id[asset.id])
        ]
        for asset in updated:
            store.update(asset)
        for code in DERIVED_CODES:
            store.delete(Fact, code=code)
            store.delete(Notice, code=code)
        store.write(describe_assets(derived))
        previous_ids, self.by_id = set(self.by_id), {asset.id: asset for asset in derived}
        if previous_ids != self.by_id.keys():  # An asset that was missing may have been boxed, or that undone.
            update_inherited_assets(store, [])
            self.by_id |= {asset.id: asset for asset in store.stream_matching(Asset, id=list(decisions))}
        return {*decisions, *(asset.id for asset in updated)}

    def build_overview(self) -> Overview:
        photos = list(self.photo_by_id.values())
        return build_assets_overview(
            list(self.by_id.values()), photos, self._unpositioned_sighting_count, self.has_only_annotations, self._gaps
        )

    def serialize_subjects(self, store: Store, subject_ids: Collection[int]) -> dict[str, Any]:
        assets = [self.by_id[asset_id] for asset_id in subject_ids if asset_id in self.by_id]
        sightings = [sighting for asset in assets for sighting in store.stream(Sighting, asset_id=asset.id)]
        coverage = {}
        if FLIGHT_SUBJECT_ID in subject_ids:
            coverage = {"complete_photo_ids": self.list_complete_photo_ids(), "footprints": serialize_footprints(store)}
        return {
            **coverage,
            "items": serialize_assets(assets),
            "removed": [asset_id for asset_id in subject_ids if asset_id not in self.by_id],
            "sightings": serialize_sightings(sightings, list(self.photo_by_id.values())),
            "choices": self.class_names.copy(),
        }

    def fit_neighbourhood(
        self, store: Store, asset: Asset, sightings: Sequence[Sighting], others: Iterable[Asset]
    ) -> Neighbourhood | None:
        """Fit `asset` to `sightings`, with the nearest of `others`. It is the first of the result's assets.

        Return None if no photo of it has a pose, or if nothing says where the ground is.
        """
        nearest = self._find_nearest_assets(asset, others)
        members = [(asset, sightings), *((each, store.read(Sighting, asset_id=each.id)) for _, each in nearest)]
        posed = [(each, [s for s in boxes if self.photo_by_id[s.photo_id].is_posed]) for each, boxes in members]
        if not posed[0][1]:
            return None
        boxes = [sighting for _, each in posed for sighting in each]
        photo_ids = {photo.id for photo in self.find_nearest_photos(asset, NEARBY_PHOTO_COUNT) if photo.is_posed}
        photos = [self.photo_by_id[each] for each in sorted(photo_ids | {sighting.photo_id for sighting in boxes})]
        ground = {photo.id: points for photo in photos for points in store.stream(GroundPoints, photo_id=photo.id)}
        return Neighbourhood.fit_assets([each for each, found in posed if found], boxes, photos, ground)

    def find_nearest_photos(self, record: Asset | Photo, count: int) -> list[Photo]:
        return [self.layout.photos[index] for index in self.layout.find_nearest_photos([record], count)[0]]

    def _find_nearest_assets(self, asset: Asset, others: Iterable[Asset]) -> list[tuple[float, Asset]]:
        """Return the nearest of `others`, each with its distance in metres."""
        candidates = [other for other in others if other.id != asset.id]
        north_deg = get_column(candidates, "latitude") - asset.latitude
        east_deg = (get_column(candidates, "longitude") - asset.longitude + 180) % 360 - 180
        distances_m = METRES_PER_DEGREE * np.hypot(north_deg, east_deg * np.cos(np.radians(asset.latitude)))
        indices = np.argsort(distances_m, kind="stable")[:NEARBY_ASSET_COUNT]
        return [(distances_m[index], candidates[index]) for index in indices]

    def _update_carriers(self, store: Store, center: Asset, assets: Mapping[int, Asset]) -> dict[int, Asset]:
        """Return the assets near the position of `center`, which may be one that they no longer include."""
        nearest = self._find_nearest_assets(replace(center, id=0), assets.values())
        nearby = [asset for distance_m, asset in nearest if distance_m < CARRIER_RADIUS_M]
        if not nearby:
            return {}
        neighbourhood = self.fit_neighbourhood(
            store, nearby[0], store.read(Sighting, asset_id=nearby[0].id), (asset for _, asset in nearest)
        )
        carriers = neighbourhood.find_carriers() if neighbourhood else {}
        return {asset.id: replace(asset, carrier_ids=carriers[asset.id]) for asset in nearby if asset.id in carriers}
