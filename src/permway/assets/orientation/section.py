"""The adjustment stage: one section's photos and matches in, their poses and the ground out."""

from dataclasses import dataclass, replace
from threading import Semaphore

import numpy as np
from scipy.spatial.transform import Rotation

from permway.arrays import ArrayTable, FloatArray, IndexArray, get_column, split_by_label
from permway.assets.cameras import Cameras, compute_parallax_rad
from permway.assets.orientation.adjustment import AdjustedBlock, adjust_block
from permway.assets.orientation.control import ControlPoint
from permway.assets.orientation.pairs import ViewGraph, load_view_graph
from permway.assets.orientation.reprojection import get_feature_scales
from permway.assets.orientation.view_graph import Observations, average_rotations, build_tracks, find_false_pairs
from permway.geo.crs import LocalGrid, compute_grid_north_deg
from permway.survey.asset_records import GroundPoints, Photo
from permway.survey.chunk_cache import ChunkCache

MIN_INLIERS = 12  # Four times the points that fix a pose.
MIN_INLIER_FRACTION = 0.6  # Real photos that fit have over 0.9.
MIN_GROUND_PARALLAX_RAD = np.radians(4)  # Gives a depth to about 1 %.
MIN_ANGLE_SIGMA_RAD = np.radians(0.05)  # What a five-parameter lens model leaves.
ANGLE_SIGMA_FACTOR = 1.2  # Robust weights understate a sigma by about this much.
_ADJUSTMENT_SLOTS = Semaphore(2)  # Each takes about 0.5 GB, however many cores there are.


@dataclass(frozen=True, eq=False)
class SectionJob:
    photos: list[Photo]  # In order of id, each with a position and intrinsics.
    core_ids: IndexArray
    graph_cache: ChunkCache[ViewGraph]
    chunk_indices: list[int]
    control_points: list[ControlPoint]


@dataclass(frozen=True, eq=False)
class OrientedPhotos(ArrayTable):
    """Axes are true east, north and up at each photo. Every field but the first can be averaged between sections."""

    photo_ids: IndexArray  # (n,)
    shifts_m: FloatArray  # (n, 3), from the recorded position
    rotations: FloatArray  # (n, 3, 3), camera to world
    intrinsics: FloatArray  # (n, 8): focal length, principal offset, distortion
    position_sigma_m: FloatArray  # (n,)
    angle_sigma_rad: FloatArray  # (n,)
    error_px: FloatArray  # (n,): the median reprojection error, in the photo


@dataclass(frozen=True, eq=False)
class OrientedSection:
    photos: OrientedPhotos | None = None
    ground: tuple[GroundPoints, ...] = ()  # Of the core's photos.
    datum_shift_m: FloatArray | None = None  # (3,), where control points gave one; it is included in the shifts


def orient_section(job: SectionJob) -> OrientedSection:
    photo_ids = np.array([photo.id for photo in job.photos])
    graph = load_view_graph(job.graph_cache, job.chunk_indices, photo_ids)
    if not len(graph.pairs):
        return OrientedSection()
    latitudes, longitudes = get_column(job.photos, "latitude"), get_column(job.photos, "longitude")
    grid = LocalGrid.from_positions(latitudes, longitudes)
    recorded = Cameras.from_photos(job.photos, grid)
    rotations, is_consistent = average_rotations(recorded, graph.pairs)
    is_consistent &= ~find_false_pairs(recorded, rotations, graph.pairs, graph.matches)
    ties = build_tracks(graph.pairs, graph.matches[is_consistent[graph.matches.pair_index]])
    is_tied = np.bincount(ties.camera_index, minlength=len(recorded)) >= MIN_INLIERS
    control_points_m, marks = _get_control(job.control_points, photo_ids, np.flatnonzero(is_tied), grid)
    observations = Observations.concatenate(
        [marks, replace(ties, point_index=ties.point_index + len(control_points_m))]
    )
    normals = graph.pairs.camera_index[is_consistent, 0], graph.pairs.normals[is_consistent]
    with _ADJUSTMENT_SLOTS:
        adjusted = adjust_block(recorded, rotations, observations, control_points_m, normals) if len(ties) else None
    if not adjusted:
        return OrientedSection()

    block, inliers = adjusted.block, adjusted.inliers
    range_m = np.linalg.norm(
        block.points_m[inliers.point_index] - block.cameras.centers_m[inliers.camera_index], axis=1
    )
    rows_by_camera = split_by_label(inliers.camera_index, len(recorded))
    has_enough = np.array([len(rows) >= MIN_INLIERS for rows in rows_by_camera])
    oriented = np.flatnonzero(has_enough & (adjusted.inlier_fraction >= MIN_INLIER_FRACTION))
    if not len(oriented):
        return OrientedSection()
    grid_north_deg = compute_grid_north_deg(grid.crs, latitudes[oriented], longitudes[oriented])
    to_true_north = Rotation.from_rotvec(np.outer(grid_north_deg, (0, 0, -1)), degrees=True)
    lenses = block.cameras.intrinsics[oriented]
    photos = OrientedPhotos(
        photo_ids[oriented],
        to_true_north.apply((block.cameras.centers_m - recorded.centers_m)[oriented]),
        to_true_north.as_matrix() @ block.cameras.rotations[oriented],
        np.array([(lens.focal_px, *lens.principal_offset_px, *lens.distortion) for lens in lenses]),
        adjusted.center_sigma_m[oriented],
        np.hypot(ANGLE_SIGMA_FACTOR * adjusted.ray_sigma_rad[oriented], MIN_ANGLE_SIGMA_RAD),
        np.array([np.median(adjusted.errors_px[rows_by_camera[index]]) for index in oriented])
        * get_feature_scales(block.cameras)[oriented],
    )
    ground = _assign_ground_points(adjusted, np.isin(inliers.camera_index, oriented), range_m)
    return OrientedSection(
        photos,
        tuple(
            GroundPoints(int(photo_id), points_m.astype("<f4").tobytes())
            for photo_id, points_m in zip(photo_ids, ground, strict=True)
            if len(points_m) and photo_id in job.core_ids
        ),
        block.datum_shift_m if len(control_points_m) else None,
    )


def _get_control(
    points: list[ControlPoint], photo_ids: IndexArray, camera_indices: IndexArray, grid: LocalGrid
) -> tuple[FloatArray, Observations]:
    """The positions (k, 3) of the control points that are marked in those cameras, and the marks."""
    camera_by_id = dict(zip(photo_ids[camera_indices].tolist(), camera_indices.tolist(), strict=True))
    points = [point for point in points if camera_by_id.keys() & point.marks_px]
    marks = [
        (camera_by_id[photo_id], point_index, *pixel)
        for point_index, point in enumerate(points)
        for photo_id, pixel in point.marks_px.items()
        if photo_id in camera_by_id
    ]
    table = np.reshape(marks, (-1, 4))
    positions_m = np.reshape([point.to_metres(grid) for point in points], (-1, 3))
    return positions_m, Observations(table[:, 0].astype(np.intp), table[:, 1].astype(np.intp), table[:, 2:])


def _assign_ground_points(adjusted: AdjustedBlock, is_usable: np.ndarray, range_m: FloatArray) -> list[FloatArray]:
    """For each camera, the well-triangulated points (n, 3) to which it is the nearest, in its axes."""
    cameras, points_m = adjusted.block.cameras, adjusted.block.points_m
    inliers = adjusted.inliers[is_usable][np.argsort(range_m[is_usable], kind="stable")]
    rays = points_m[inliers.point_index] - cameras.centers_m[inliers.camera_index]
    has_depth = compute_parallax_rad(rays, inliers.point_index) > MIN_GROUND_PARALLAX_RAD
    nearest = inliers[np.unique(inliers.point_index, return_index=True)[1]]
    nearest = nearest[has_depth[nearest.point_index]]
    camera_points_m = cameras.to_camera(nearest.camera_index, points_m[nearest.point_index])
    return [camera_points_m[rows] for rows in split_by_label(nearest.camera_index, len(cameras))]
