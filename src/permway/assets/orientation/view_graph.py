"""The verified photo pairs of a section: the rotations that they imply, and their matches joined into tracks."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array, vstack
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from permway.arrays import ArrayTable, BoolArray, FloatArray, IndexArray, normalize_vectors
from permway.assets.cameras import Cameras
from permway.assets.orientation.matching import RelativePoses

UP = np.array([0.0, 0.0, 1.0])
AVERAGING_ITERATIONS = 8
# Standard deviations, chosen from the spread on real flights. They only need to rank the evidence.
RELATIVE_ROTATION_SIGMA_RAD = np.radians(2)
DIRECTION_SIGMA_RAD = np.radians(5)
TILT_TAG_SIGMA_RAD = np.radians(6)
GROUND_NORMAL_SIGMA_RAD = np.radians(20)
YAW_TAG_SIGMA_RAD = np.radians(60)
UNKNOWN_SIGMA_RAD = 30.0  # Only keeps the system regular.
MAX_ROTATION_ERROR_RAD = np.radians(10)  # COLMAP's limit for a pair, against the averaged rotations.
MAX_WEAK_MATCHES, MAX_DIRECTION_ERROR_RAD = 40, 0.5  # More matches outweigh a wrong position.
MAX_DEPTH_RATIO = 2.5  # Between two pairs of one photo. Overlaps of an oblique view differ by up to 2.
MIN_REFERENCE_PARALLAX_RAD = np.radians(3)  # With less, GNSS noise decides the depth.
TRACKS_PER_PAIR = 120  # Tuned on simulated strips, whose roll is twice as far out with 60.


@dataclass(frozen=True, eq=False)
class Pairs(RelativePoses):
    camera_index: IndexArray  # (n, 2)


@dataclass(frozen=True, eq=False)
class Matches(ArrayTable):
    pair_index: IndexArray  # (m,)
    feature_index: IndexArray  # (m, 2)
    pixels: FloatArray  # (m, 2, 2): in the first and the second photo


@dataclass(frozen=True, eq=False)
class Observations(ArrayTable):
    """Image measurements of 3D points."""

    camera_index: IndexArray  # (m,)
    point_index: IndexArray  # (m,)
    pixels: FloatArray  # (m, 2)


def average_rotations(cameras: Cameras, pairs: Pairs) -> tuple[FloatArray, BoolArray]:
    """Camera-to-world rotations (n, 3, 3) by robust chordal averaging, and which pairs agree with them.

    Each constraint says that a rotation maps a known camera vector to a world vector, or to the same world vector as
    another rotation does. That is linear in the matrices, so no initial value is needed, and the baselines and the
    vertical keep a long strip from curling.
    """
    count, (first, second) = len(cameras), pairs.camera_index.T
    every_camera = np.arange(count)
    baselines_m = cameras.centers_m[second] - cameras.centers_m[first]
    world_directions = normalize_vectors(baselines_m)
    position_error_rad = cameras.position_sigma_m[first] / np.linalg.norm(baselines_m, axis=1).clip(1e-3)
    direction_sigma_rad = np.hypot(DIRECTION_SIGMA_RAD, position_error_rad)
    tagged_up = cameras.rotations[:, 2]
    pair_up = np.where(cameras.has_tilt[first, None], tagged_up[first], pairs.normals)
    up_sigma_rad = np.where(cameras.has_tilt, TILT_TAG_SIGMA_RAD, GROUND_NORMAL_SIGMA_RAD)
    yaw_sigma_rad = np.where(cameras.has_yaw, YAW_TAG_SIGMA_RAD, UNKNOWN_SIGMA_RAD)

    def select_rows(camera_index: IndexArray, vectors: FloatArray) -> csr_array:
        columns = 3 * camera_index[:, None] + np.arange(3)
        return csr_array((vectors.ravel(), columns.ravel(), 3 * np.arange(len(vectors) + 1)), (len(vectors), 3 * count))

    constraints = [  # Each is: design matrix rows, their world vectors, their sigma.
        (
            select_rows(first, pairs.rotations[:, :, axis]) - select_rows(second, np.tile(unit, (len(pairs), 1))),
            np.zeros(3),
            RELATIVE_ROTATION_SIGMA_RAD,
        )
        for axis, unit in enumerate(np.eye(3))
    ]
    constraints += [
        (select_rows(first, pairs.directions), world_directions, direction_sigma_rad),
        (select_rows(first, pairs.normals), UP, GROUND_NORMAL_SIGMA_RAD),
        (
            select_rows(first, np.cross(pairs.directions, pair_up)),
            np.cross(world_directions, UP),
            np.hypot(direction_sigma_rad, up_sigma_rad[first]),
        ),
        (select_rows(every_camera, tagged_up), UP, np.where(cameras.has_tilt, TILT_TAG_SIGMA_RAD, UNKNOWN_SIGMA_RAD)),
        *((select_rows(every_camera, cameras.rotations[:, axis]), np.eye(3)[axis], yaw_sigma_rad) for axis in (0, 1)),
    ]
    design = vstack([rows for rows, _, _ in constraints], format="csr")
    targets = np.vstack([np.broadcast_to(vectors, (rows.shape[0], 3)) for rows, vectors, _ in constraints])
    sigma_rad = np.concatenate([np.broadcast_to(sigma, rows.shape[0]) for rows, _, sigma in constraints])
    weights = sigma_rad**-2.0
    for _ in range(AVERAGING_ITERATIONS):
        weighted = design.T @ diags_array(weights)
        transposes = splu((weighted @ design).tocsc()).solve(weighted @ targets).reshape(count, 3, 3)
        left, _, right = np.linalg.svd(transposes)
        left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
        transposes = left @ right
        errors_rad = np.linalg.norm(design @ transposes.reshape(-1, 3) - targets, axis=1)
        weights = 1 / (sigma_rad**2 + errors_rad**2)  # Cauchy loss
    pair_errors_rad = errors_rad[: 3 * len(pairs)].reshape(3, -1).max(axis=0)
    return transposes.transpose(0, 2, 1), pair_errors_rad < MAX_ROTATION_ERROR_RAD


def find_false_pairs(cameras: Cameras, rotations: FloatArray, pairs: Pairs, matches: Matches) -> BoolArray:
    """The pairs that their baselines contradict: a regular track looks the same from further on, or from opposite.

    Such a pair has far too little parallax, or few matches and a direction that `rotations` (n, 3, 3) don't explain.
    """
    first, second = pairs.camera_index.T
    rays = cameras.unproject_pixels(pairs.camera_index[matches.pair_index].ravel(), matches.pixels.reshape(-1, 2))
    rays = normalize_vectors(rays).reshape(-1, 2, 3)
    angles_rad = np.linalg.norm(
        rays[:, 0] - np.einsum("nij,nj->ni", pairs.rotations[matches.pair_index], rays[:, 1]), axis=1
    )
    match_counts = np.bincount(matches.pair_index, minlength=len(pairs))
    parallax_rad = np.bincount(matches.pair_index, angles_rad, len(pairs)) / match_counts
    offsets_m = cameras.centers_m[second] - cameras.centers_m[first]
    baselines_m = np.linalg.norm(offsets_m, axis=1)
    depth_m = baselines_m / parallax_rad.clip(1e-3)
    tolerance_m = 3 * cameras.position_sigma_m[first]
    min_depth_m = (baselines_m - tolerance_m) / parallax_rad.clip(1e-3)
    # Each photo's depth is that of its pair with the most matches.
    order, photo_depth_m = (
        np.argsort(match_counts * (parallax_rad > MIN_REFERENCE_PARALLAX_RAD)),
        np.zeros(len(cameras)),
    )
    photo_depth_m[pairs.camera_index[order].ravel()] = depth_m[order].repeat(2)
    is_stationary = min_depth_m > MAX_DEPTH_RATIO * np.maximum(photo_depth_m[first], photo_depth_m[second])
    expected_m = baselines_m[:, None] * np.einsum("nij,nj->ni", rotations[first], pairs.directions)
    is_misdirected = (
        np.linalg.norm(expected_m - offsets_m, axis=1) > tolerance_m + MAX_DIRECTION_ERROR_RAD * baselines_m
    )
    return is_stationary | (is_misdirected & (match_counts <= MAX_WEAK_MATCHES))


def build_tracks(pairs: Pairs, matches: Matches) -> Observations:
    """Join matches into tracks, and keep the longest few of each pair."""
    match_cameras = pairs.camera_index[matches.pair_index]
    keys = match_cameras * (matches.feature_index.max(initial=0) + 1) + matches.feature_index
    _, first_use, nodes = np.unique(keys, return_index=True, return_inverse=True)
    graph = coo_array((np.ones(len(matches)), tuple(nodes.T)), (len(first_use),) * 2)
    track_count, track_index = connected_components(graph, directed=False)
    observations = Observations(match_cameras.ravel()[first_use], track_index, matches.pixels.reshape(-1, 2)[first_use])
    lengths = np.bincount(track_index, minlength=track_count)
    track_cameras = np.unique(np.c_[track_index, observations.camera_index], axis=0)
    is_consistent = np.bincount(track_cameras[:, 0], minlength=track_count) == lengths  # One feature per photo.

    match_tracks = track_index[nodes[:, 0]]
    # The random term breaks ties, which would otherwise favour one side of the photo.
    priority = is_consistent * (lengths + np.random.default_rng(0).random(track_count))
    order = np.lexsort([-priority[match_tracks], matches.pair_index])
    sorted_pairs = matches.pair_index[order]
    rank_in_pair = np.arange(len(order)) - np.searchsorted(sorted_pairs, sorted_pairs)
    is_selected = np.isin(np.arange(track_count), match_tracks[order[rank_in_pair < TRACKS_PER_PAIR]])
    return observations[(is_selected & is_consistent)[track_index]]
