"""Fits a few assets again after an edit, with their sightings' grouping fixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from permway.arrays import get_column
from permway.assets.register import nesting, visibility
from permway.assets.register.candidates import build_scene, measure_objects
from permway.assets.register.detections import distort_boxes
from permway.assets.register.triangulation import Solution, triangulate_groups
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import Asset, GroundPoints, Photo, Sighting

type BoxPx = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Neighbourhood:
    """Assets that stand near each other. Object i of `solution` is `assets[i]`, and camera i is `photos[i]`."""

    assets: list[Asset]
    photos: Sequence[Photo]
    solution: Solution

    @classmethod
    def fit_assets(
        cls,
        assets: Sequence[Asset],
        sightings: Sequence[Sighting],
        photos: Sequence[Photo],
        ground: Mapping[int, GroundPoints],
    ) -> Self | None:
        """`photos` are posed, and each asset has a sighting in one. Return None if nothing says where the ground is."""
        index_by_id = {asset.id: index for index, asset in enumerate(assets)}
        # An asset's second box in one photo shows only a part of it.
        ranked = sorted(sightings, key=lambda s: (bool(s.drawn_by), s.right_px - s.left_px + s.bottom_px - s.top_px))
        best = {(index_by_id[sighting.asset_id or 0], sighting.photo_id): sighting for sighting in ranked}
        boxes = [replace(sighting, class_name=assets[index].class_name) for (index, _), sighting in best.items()]
        grid = LocalGrid.from_positions(get_column(photos, "latitude"), get_column(photos, "longitude"))
        if not (scene := build_scene(photos, boxes, ground, sorted({asset.class_name for asset in assets}), grid)):
            return None
        solution = triangulate_groups(scene, np.array([index for index, _ in best], np.intp))
        fitted = []
        for index, (asset, fields) in enumerate(zip(assets, measure_objects(solution, photos, grid), strict=True)):
            if asset.method == "placed by inspector":
                solution.objects.states[index, :2] = grid.to_metres(asset.latitude, asset.longitude)
                fitted.append(asset)
            else:
                fitted.append(replace(asset, **fields))
        return cls(fitted, photos, solution)

    def find_carriers(self) -> dict[int, tuple[int, ...]]:
        """`Asset.carrier_ids`, by asset id."""
        overlaps = nesting.find_overlaps(self.solution, visibility.project_objects(self.solution))
        carriers = nesting.find_carriers(self.solution, overlaps)
        return {
            asset.id: tuple(self.assets[index].id for index in indices)
            for asset, indices in zip(self.assets, carriers, strict=True)
        }

    def project_asset(self, asset_id: int) -> dict[int, BoxPx]:
        """The asset's expected box in each photo that shows it, by photo id."""
        projections = visibility.project_objects(self.solution)
        projections = projections[projections.object_index == [asset.id for asset in self.assets].index(asset_id)]
        cameras = self.solution.scene.cameras
        boxes_px = distort_boxes(cameras, projections.camera_index, projections.boxes).round(1).tolist()
        return {self.photos[row].id: tuple(box) for row, box in zip(projections.camera_index, boxes_px, strict=True)}
