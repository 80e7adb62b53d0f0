"""What follows from the assets' classes, statuses and positions: parts, gaps, chainage and grid positions.

The survey and every review decision call the same `RegisterLayout.derive_assets`, so these never go stale.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import shapely
from scipy.spatial import KDTree

from permway.arrays import FloatArray, IndexArray, get_column, normalize_vectors
from permway.assets.register.gaps import find_long_gaps
from permway.assets.sections import split_into_sections
from permway.geo.crs import LocalGrid, to_grid
from permway.survey.asset_records import COUNTED_STATUSES, Asset, Photo, ReferenceFrame
from permway.survey.records import Fact, Notice
from permway.survey.route_records import NearbyTrack, Route
from permway.survey.routes import read_route
from permway.survey.store import Store

SECTION_SIZE = 600  # Photos. A row's median span is that of its section, since spacing varies along a line.
SECTION_MARGIN_M = 300.0  # Twice a detector's range, and several spans.
MAX_ROW_UNCERTAINTY_M = 10.0  # A rougher position can't show a gap in a row.
DIRECTION_STEP_M = 10.0
DIRECTION_CAMERA_COUNT = 9
DERIVED_CODES = ("long_gap", "placed_by")  # Those that `describe_assets` yields.


class RegisterLayout:
    """A flight's sections and its reference frame. At least one of `photos`, which are in flight order, is located."""

    def __init__(
        self,
        photos: Iterable[Photo],
        frame: ReferenceFrame,
        route: Route | None = None,
        tracks: Sequence[NearbyTrack] = (),
    ) -> None:
        self.photos = [photo for photo in photos if photo.latitude is not None]
        self.frame, self._route = frame, route
        self._grid = LocalGrid.from_positions(get_column(self.photos, "latitude"), get_column(self.photos, "longitude"))
        self._track_names = [track.name for track in tracks]
        self._track_tree = shapely.STRtree(
            [shapely.linestrings(*self._grid.to_metres(track.latitudes, track.longitudes)) for track in tracks]
        )
        cameras_m = self.get_positions_m(self.photos)
        self._camera_tree = KDTree(cameras_m)
        self._flight_steps = normalize_vectors(np.diff(cameras_m, axis=0, append=cameras_m[-1:])) @ (1, 1j)
        self._photo_index_cache: dict[tuple[float, float], int] = {}  # By latitude and longitude.
        self._sections = list(split_into_sections(cameras_m, SECTION_SIZE, SECTION_MARGIN_M))

    @classmethod
    def from_store(cls, store: Store) -> Self:
        frame = next(iter(store.read(ReferenceFrame)), ReferenceFrame())
        return cls(store.stream(Photo), frame, read_route(store), store.read(NearbyTrack))

    def get_positions_m(self, records: Sequence[Asset | Photo]) -> FloatArray:
        """East and north (n, 2)."""
        return np.column_stack(self._grid.to_metres(get_column(records, "latitude"), get_column(records, "longitude")))

    def find_nearest_photos(self, records: Sequence[Asset | Photo], count: int) -> IndexArray:
        """Indices (n, at most `count`) into `photos`, nearest first."""
        ranks = range(1, min(count, len(self.photos)) + 1)
        return self._camera_tree.query(self.get_positions_m(records), ranks)[1]

    def derive_assets(self, assets: Sequence[Asset], changed: Sequence[Asset] | None = None) -> list[Asset]:
        """Return `assets` with their derived fields. With `changed`, only sections near those positions are derived."""
        if not assets:
            return []
        derived, asset_by_id = list(assets), {asset.id: asset for asset in assets}
        photo_index = self._find_photo_indices(assets)
        changed_photo_index = self._find_photo_indices(changed) if changed else photo_index
        for section in self._sections:
            if not np.isin(changed_photo_index, section.members).any():
                continue
            if not len(rows := np.flatnonzero(np.isin(photo_index, section.members))):
                continue
            rows = rows[np.argsort(photo_index[rows], kind="stable")]
            members = self._add_positions([_attach_part(assets[row], asset_by_id) for row in rows.tolist()])
            gaps = self._describe_gaps(members)
            for row, asset, is_core in zip(rows, members, np.isin(photo_index[rows], section.core), strict=True):
                if is_core:
                    gap_m, remark = gaps.get(asset.id, (None, "" if asset.status == "confirmed" else asset.objection))
                    derived[row] = replace(asset, gap_m=gap_m, remark=remark)
        return derived

    def _find_photo_indices(self, assets: Sequence[Asset]) -> IndexArray:
        """The index (n,) of each asset's nearest photo."""
        cache = self._photo_index_cache
        if uncached := [asset for asset in assets if (asset.latitude, asset.longitude) not in cache]:
            positions = ((asset.latitude, asset.longitude) for asset in uncached)
            cache.update(zip(positions, self.find_nearest_photos(uncached, 1)[:, 0].tolist(), strict=True))
        return np.array([cache[asset.latitude, asset.longitude] for asset in assets], np.intp)

    def _add_positions(self, assets: list[Asset]) -> list[Asset]:
        degrees = get_column(assets, "latitude"), get_column(assets, "longitude")
        if self.frame.crs:
            positions_m = np.round(to_grid(self.frame.crs, *degrees), 2).T.tolist()
            assets = [
                replace(asset, easting_m=easting_m, northing_m=northing_m)
                for asset, (easting_m, northing_m) in zip(assets, positions_m, strict=True)
            ]
        if not (route := self._route):
            return assets
        distances_m, offsets_m = route.locate_points(*degrees)
        chainages_m = route.scale.to_chainage_m(distances_m).round(2).tolist() if route.scale else [None] * len(assets)
        track_names = [""] * len(assets)
        if self._track_names:
            indices = self._track_tree.nearest(shapely.points(self.get_positions_m(assets)))
            track_names = [self._track_names[index] for index in indices]
        columns = distances_m.round(2).tolist(), offsets_m.round(2).tolist(), chainages_m, track_names
        return [
            replace(
                asset,
                side="right" if offset_m > 0 else "left",
                offset_m=offset_m,
                distance_m=distance_m,
                chainage="" if chainage_m is None else route.notation.format(chainage_m),
                chainage_m=chainage_m,
                nearest_track=track_name,
            )
            for asset, distance_m, offset_m, chainage_m, track_name in zip(assets, *columns, strict=True)
        ]

    def _describe_gaps(self, assets: Sequence[Asset]) -> dict[int, tuple[float, str]]:
        """The length of each long gap and a remark, by the id of the asset that it follows."""
        rows, gaps = defaultdict(list), {}
        for asset in sorted(assets, key=lambda asset: asset.distance_m or 0):
            is_standing = asset.status in COUNTED_STATUSES and asset.parent_id is None
            if is_standing and asset.uncertainty_m < MAX_ROW_UNCERTAINTY_M:
                rows[asset.class_name].append(asset)
        for class_name, row in rows.items():
            for gap in find_long_gaps(self.get_positions_m(row), self._get_line_directions(row)):
                remark = (
                    f"The next {class_name} in this row is {gap.span_m:.0f} m away, where the median is "
                    f"{gap.median_span_m:.0f} m. One may be missing, or may not have been seen."
                )
                gaps[row[gap.index].id] = round(gap.span_m, 1), remark
        return gaps

    def _get_line_directions(self, assets: Sequence[Asset]) -> FloatArray:
        """Unit vectors (n, 2) along the line, either way: by the centreline, or else by the flight."""
        if self._route:
            along_m = get_column(assets, "distance_m")
            behind_m, ahead_m = (
                np.column_stack(self._grid.to_metres(*self._route.centreline.interpolate(along_m + step_m)))
                for step_m in (-DIRECTION_STEP_M, DIRECTION_STEP_M)
            )
            return normalize_vectors(ahead_m - behind_m)
        steps = self._flight_steps[self.find_nearest_photos(assets, DIRECTION_CAMERA_COUNT)]
        angles_rad = np.angle(np.square(steps).sum(axis=1)) / 2  # Doubling an angle makes opposite steps agree.
        return np.c_[np.cos(angles_rad), np.sin(angles_rad)]


def write_derived_assets(store: Store, assets: Iterable[Asset]) -> list[Asset]:
    """Replace the stored assets with `assets`, and all that is derived from them. Return them as stored."""
    derived = RegisterLayout.from_store(store).derive_assets(sorted(assets, key=lambda asset: asset.id))
    store.replace(Asset, derived)
    for code in DERIVED_CODES:
        store.delete(Fact, code=code)
        store.delete(Notice, code=code)
    store.write(describe_assets(derived))
    return derived


def describe_assets(assets: Sequence[Asset]) -> Iterator[Fact | Notice]:
    yield from (Notice("long_gap", f"{asset.class_name} {asset.id}", asset.remark) for asset in assets if asset.gap_m)
    if methods := Counter(asset.method for asset in assets if asset.status in COUNTED_STATUSES):
        counts = ", ".join(f"{method}: {count}" for method, count in methods.most_common())
        yield Fact("placed_by", "Placed by", counts, headline=True)


def _attach_part(asset: Asset, asset_by_id: Mapping[int, Asset]) -> Asset:
    """An asset is a part of its nearest carrier that is counted and has another class."""
    carriers = (asset_by_id[carrier_id] for carrier_id in asset.carrier_ids if carrier_id in asset_by_id)
    parents = (each for each in carriers if each.status in COUNTED_STATUSES and each.class_name != asset.class_name)
    return replace(asset, parent_id=next((parent.id for parent in parents), None))
