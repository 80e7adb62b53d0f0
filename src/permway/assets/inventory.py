"""A survey as the input of a comparison: its assets, and where it looked for which classes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import shapely

from permway.arrays import FloatArray, get_column
from permway.assets.pairing import Pairing, build_point_set, get_class_key
from permway.geo.chainage import parse_chainage
from permway.geo.chainage_scale import find_direction
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import Asset, AssetChange, Change, Footprint, TrackLine
from permway.survey.coverage import read_inspected_footprints, read_target_classes
from permway.survey.records import Fact, Notice
from permway.survey.route_records import Route
from permway.survey.routes import read_route
from permway.survey.store import Store


@dataclass(frozen=True)
class Comparison:
    """The changes' image names are those in the surveys' stores, and are empty where an asset is absent."""

    changes: list[AssetChange]
    offset_m: FloatArray  # (2,): east and north, from old positions to new ones
    records: list[object] = field(default_factory=list)  # facts, notices and others to store


@dataclass(frozen=True)
class InspectedArea:
    """Where a survey looked, and for which classes. Positions are in metres east and north in `grid`."""

    min_view_counts: dict[str, int]  # the views that prove an asset absent, by the key of each class sought
    footprints: list[Footprint]
    _trees: dict[LocalGrid, shapely.STRtree] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def from_store(cls, store: Store) -> Self:
        counts = {get_class_key(target.name): target.min_view_count for target in read_target_classes(store)}
        return cls(counts, read_inspected_footprints(store))

    def get_min_view_count(self, class_name: str) -> int | None:
        """Return None for a class that was not sought. No name means any class."""
        if not class_name:
            return max(self.min_view_counts.values(), default=None)
        return self.min_view_counts.get(get_class_key(class_name))

    def find_footprints(self, grid: LocalGrid, position_m: FloatArray) -> list[Footprint]:
        """Return the footprints that contain `position_m` (2,)."""
        return [self.footprints[index] for index in self._get_tree(grid).query(shapely.points(position_m), "within")]

    def count_views(self, grid: LocalGrid, positions_m: FloatArray) -> list[int]:
        """Count the photos of each of `positions_m` (n, 2). NaN has none."""
        known = np.flatnonzero(np.isfinite(positions_m).all(axis=1))
        indices, _ = self._get_tree(grid).query(shapely.points(positions_m[known]), "within")
        return np.bincount(known[indices], minlength=len(positions_m)).tolist()

    def explain_no_coverage(self, class_name: str, view_count: int, survey_name: str) -> str:
        """Return why `view_count` photos do not prove that an asset is absent, or nothing if they do."""
        min_view_count = self.get_min_view_count(class_name)
        if min_view_count is None:
            return f"The {survey_name} did not look for this class."
        if view_count < min_view_count:
            cause = "shows this place in too few photos" if view_count else "does not reach this place"
            return f"The {survey_name} {cause}."
        return ""

    def _get_tree(self, grid: LocalGrid) -> shapely.STRtree:
        if grid not in self._trees:
            latitudes = np.reshape([footprint.latitudes for footprint in self.footprints], (-1, 4))
            longitudes = np.reshape([footprint.longitudes for footprint in self.footprints], (-1, 4))
            corners_m = np.stack(grid.to_metres(latitudes, longitudes), axis=-1)
            self._trees[grid] = shapely.STRtree(shapely.polygons(corners_m))
        return self._trees[grid]


class Inventory:
    def __init__(self, store: Store, grid: LocalGrid) -> None:
        self.grid, self.area, self.notices = grid, InspectedArea.from_store(store), list[Notice]()
        assets = store.read(Asset)
        self.assets = [asset for asset in assets if asset.method != "camera position"]  # with the rejected ones
        if excluded_count := sum(asset.method == "camera position" and asset.status != "rejected" for asset in assets):
            message = f"{excluded_count} detections have only the camera's position, and were not compared."
            self.notices.append(Notice("detections_not_compared", store.path.parent.name, message))
        names = [*(asset.class_name for asset in self.assets), *(each.name for each in read_target_classes(store))]
        self.class_names = {get_class_key(name): name for name in names}
        self.points = build_point_set(self.assets, grid)
        self.route = read_route(store) or _reconstruct_route(store.read(TrackLine), self.assets)

    def count_views(self, positions_m: FloatArray) -> list[int]:
        return self.area.count_views(self.grid, positions_m)


def create_change(change: Change, asset: Asset, remark: str = "") -> AssetChange:
    """Return a row with the class and position of `asset`, but no ids."""
    return AssetChange(
        change,
        asset.class_name,
        asset.latitude,
        asset.longitude,
        remark=remark,
        chainage=asset.chainage,
        chainage_m=asset.chainage_m,
        side=asset.side,
        offset_m=asset.offset_m,
    )


def describe_pairing(pairing: Pairing, direction: str = "from old to new") -> Iterator[Fact | Notice]:
    if len(pairing.residuals_m) < 2:
        yield Notice("no_common_offset", "", "Fewer than two assets were paired, so no common offset was removed.")
        return
    east_m, north_m = pairing.offset_m
    offset = f"{np.hypot(east_m, north_m):.2f} m {direction} ({east_m:+.2f} m east, {north_m:+.2f} m north)"
    yield Fact("common_offset", "Common offset", offset, headline=True)
    yield describe_residuals(np.linalg.norm(pairing.residuals_m, axis=1))
    tolerance = f"{pairing.tolerance_m:.1f} m, or more for one placed by a single ray"
    yield Fact("same_asset_within", "Same asset within", tolerance)


def describe_residuals(residuals_m: FloatArray) -> Fact:
    text = f"median {np.median(residuals_m):.2f} m, largest {residuals_m.max():.2f} m, over {len(residuals_m)} pairs"
    return Fact("residuals", "Residuals", text, headline=True)


def _reconstruct_route(lines: list[TrackLine], assets: list[Asset]) -> Route | None:
    """Format 1 stores no route, but its assets give the chainage along the line that the map shows."""
    assets = sorted((asset for asset in assets if asset.chainage), key=lambda asset: asset.distance_m or 0)
    if len(lines) != 1 or not assets:
        return None
    route = Route("", lines[0].latitudes, lines[0].longitudes)
    distances_m, _ = route.locate_points(get_column(assets, "latitude"), get_column(assets, "longitude"))
    distances_m, indices = np.unique(distances_m, return_index=True)
    chainages_m = np.array(
        [parse_chainage(assets[index].chainage, allow_bare_decimal=True).metres for index in indices]
    )
    knots = tuple(distances_m.tolist()), tuple(chainages_m.tolist())
    return Route(
        "",
        route.latitudes,
        route.longitudes,
        "start",
        assets[0].chainage,
        *knots,
        find_direction(distances_m, chainages_m),
    )
