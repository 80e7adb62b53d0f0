"""The assets of one section, before they are numbered."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from permway.arrays import IndexArray, get_column, split_by_label
from permway.assets.cameras import Cameras
from permway.assets.register import nesting, visibility
from permway.assets.register.detections import FOOT, HEIGHT, Detections
from permway.assets.register.grouping import vote_classes
from permway.assets.register.terrain import Terrain, estimate_terrain_without_ties
from permway.assets.register.triangulation import Scene, Solution, triangulate_objects
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import Asset, Footprint, GroundPoints, Photo, Sighting

DEFAULT_ANGLE_ACCURACY_DEG = 2.0
GROUND_POINT_SIGMA_M = 0.15  # A tie point's elevation from 25 m up, and the grass.
MIN_CAMERA_RANGE_M = 150.0  # How far from the drone an object may be when nothing else is known.


@dataclass(frozen=True)
class Candidate:
    asset: Asset
    sightings: list[Sighting]  # The clearest first.
    carrier_sightings: Sequence[Sighting] = ()  # One of each asset that this could be a part of.


@dataclass(frozen=True)
class SectionRegister:
    candidates: list[Candidate] = field(default_factory=list)
    footprints: list[Footprint] = field(default_factory=list)
    min_view_counts: dict[str, int] = field(default_factory=dict)  # By class, as in TargetClass.


def register_section(
    photos: Sequence[Photo],
    sightings: Sequence[Sighting],
    ground: Mapping[int, GroundPoints],
    class_names: Sequence[str],
) -> SectionRegister:
    """The photos have a position, angles and intrinsics. The result is empty if nothing says where the ground is."""
    grid = LocalGrid.from_positions(get_column(photos, "latitude"), get_column(photos, "longitude"))
    if not (scene := build_scene(photos, sightings, ground, class_names, grid)):
        return SectionRegister()
    if not sightings:
        view_count = int(visibility.count_required_views(np.array(visibility.DEFAULT_DETECTION_RATE)))
        footprints = _build_footprints(visibility.compute_footprints(scene, None), photos, grid)
        return SectionRegister([], list(footprints), dict.fromkeys(class_names, view_count))

    solution = triangulate_objects(scene)
    objects, projections = solution.objects, visibility.project_objects(solution)
    overlaps = nesting.find_overlaps(solution, projections)
    owners = nesting.assign_second_boxes(solution, overlaps)
    is_original = np.bincount(owners, minlength=len(objects)) > 0
    counts = visibility.count_views(solution, projections, is_original, len(class_names))
    objections = visibility.find_objections(solution, counts)
    carriers = nesting.find_carriers(solution, overlaps)
    members = _sort_sightings(solution, owners, sightings)
    measurements = measure_objects(solution, photos, grid)
    runner_up = vote_classes(scene.detections, solution.labels)[1]
    candidates = []
    for index in np.flatnonzero(is_original).tolist():
        asset = replace(
            build_asset(members[index], class_names[objects.class_id[index]], **measurements[index]),
            runner_up_class=class_names[runner_up[index]] if runner_up[index] >= 0 else "",
        )
        if objections[index]:
            asset = replace(asset, status="doubtful", detected_status="doubtful", objection=objections[index])
        carrier_sightings = [members[carrier][0] for carrier in carriers[index] if is_original[carrier]]
        candidates.append(Candidate(asset, members[index], carrier_sightings))
    required = visibility.count_required_views(
        counts.detection_rate, np.median((counts.hits + counts.misses)[is_original])
    )
    footprints = _build_footprints(visibility.compute_footprints(solution.scene, solution), photos, grid)
    return SectionRegister(candidates, list(footprints), dict(zip(class_names, required.tolist(), strict=True)))


def measure_objects(solution: Solution, photos: Sequence[Photo], grid: LocalGrid) -> list[dict[str, Any]]:
    """For each object, the fields of `Asset` that its fit determines."""
    objects = solution.objects
    latitudes, longitudes = np.round(grid.to_degrees(*objects.states.T[:2]), 8).tolist()
    is_seen_whole = np.bincount(solution.labels, solution.scene.detections.is_whole) > 0
    has_altitude = any(photo.altitude_m is not None for photo in photos)
    return [
        {
            "latitude": latitudes[index],
            "longitude": longitudes[index],
            "uncertainty_m": round(float(objects.uncertainty_m[index]), 2),
            "method": "triangulated" if objects.is_triangulated[index] else "ray to ground",
            "height_m": round(state[HEIGHT], 1) if is_seen_whole[index] else None,
            "altitude_m": round(state[FOOT], 1) if has_altitude else None,
        }
        for index, state in enumerate(objects.states.tolist())
    ]


def place_at_camera(sighting: Sighting, photo: Photo) -> Candidate:
    assert photo.latitude is not None and photo.longitude is not None
    range_m = max(MIN_CAMERA_RANGE_M, visibility.DEFAULT_RANGE_HEIGHTS * (photo.above_takeoff_m or 0))
    position = {"latitude": round(photo.latitude, 8), "longitude": round(photo.longitude, 8)}
    asset = build_asset(
        [sighting], sighting.class_name, **position, uncertainty_m=round(range_m, 2), method="camera position"
    )
    return Candidate(asset, [sighting])


def build_scene(
    photos: Sequence[Photo],
    sightings: Sequence[Sighting],
    ground: Mapping[int, GroundPoints],
    class_names: Sequence[str],
    grid: LocalGrid,
) -> Scene | None:
    cameras = Cameras.from_photos(photos, grid)
    detections = Detections.from_sightings(sightings, cameras, [photo.id for photo in photos], class_names)
    ground_m = [
        center_m + np.frombuffer(ground[photo.id].coordinates_m, "<f4").reshape(-1, 3) @ rotation.T
        for photo, center_m, rotation in zip(photos, cameras.centers_m, cameras.rotations, strict=True)
        if photo.id in ground
    ]
    terrain: Terrain | None
    if ground_m:
        points_m = np.vstack(ground_m)
        terrain = Terrain(points_m, np.full(len(points_m), GROUND_POINT_SIGMA_M), is_measured=True)
    else:
        above_takeoff_m, rays = get_column(photos, "above_takeoff_m"), detections.get_world_rays(cameras)
        terrain = estimate_terrain_without_ties(cameras, above_takeoff_m, detections.camera_index, rays)
    angle_sigma_rad = np.radians(
        np.nan_to_num(get_column(photos, "angle_accuracy_deg"), nan=DEFAULT_ANGLE_ACCURACY_DEG)
    )
    is_oriented, is_inspected = (get_column(photos, name) > 0 for name in ("is_oriented", "is_inspected"))
    return Scene(cameras, angle_sigma_rad, is_oriented, is_inspected, terrain, detections) if terrain else None


def build_asset(sightings: Sequence[Sighting], class_name: str, **measurements: Any) -> Asset:
    return Asset(
        id=0,
        class_name=class_name,
        sighting_count=0,
        status="found",
        confidence=round(max(sighting.confidence for sighting in sightings), 3),
        detected_class=class_name,
        **measurements,
    )


def _sort_sightings(solution: Solution, owners: IndexArray, sightings: Sequence[Sighting]) -> list[list[Sighting]]:
    """Each object's sightings: its own before second boxes, whole before cut, then by size and score."""
    detections = solution.scene.detections
    clarity = detections.sizes.sum(axis=1) / detections.pixel_size * np.sqrt(detections.confidence)
    order = np.lexsort([-clarity, ~detections.is_whole, owners != solution.labels])
    return [[sightings[row] for row in order[rows]] for rows in split_by_label(owners[order], len(solution.objects))]


def _build_footprints(
    footprints: visibility.Footprints, photos: Sequence[Photo], grid: LocalGrid
) -> Iterator[Footprint]:
    degrees = np.round(grid.to_degrees(footprints.corners_m[..., 0], footprints.corners_m[..., 1]), 7).tolist()
    corners_px = footprints.corners_px.round().reshape(-1, 8).tolist()
    for index, pixels, latitudes, longitudes in zip(footprints.camera_index, corners_px, *degrees, strict=True):
        yield Footprint(photos[index].id, tuple(latitudes), tuple(longitudes), tuple(pixels))
