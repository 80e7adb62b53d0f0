"""Tie points and the relative pose of two photos."""

from dataclasses import dataclass

import cv2
import numpy as np
import pycolmap
from numpy.typing import NDArray
from scipy.spatial import KDTree

from permway.arrays import ArrayTable, BoolArray, FloatArray, IndexArray, normalize_vectors
from permway.assets.cameras import Cameras
from permway.assets.orientation.features import Features, compute_root_sift, get_feature_scale
from permway.geo.camera import CameraIntrinsics

SPATIAL_NEIGHBORS = 8  # The surrounding photos of a grid flight.
TEMPORAL_NEIGHBORS = 2  # Reaches across one bad photo, and ties a photo whose position is wrong.
FACING_NEIGHBORS, MIN_FACING_RAD = 4, np.radians(45)  # About half of them are of the other pass.
MIN_DESCENT = 0.3  # Of an optical axis; a flatter view's tie points lie nearer than its centre.
MAX_DISTANCE_RATIO = 0.8  # Lowe's ratio test.
MIN_INLIERS = 14  # Random matches reached 10 on real flights.
MAX_ERROR_PX = 2.0  # In the feature image; leaves room for uncalibrated distortion.
MIN_MOTION_PX = 2.0  # In the feature image; what moves less is a caption, dirt on the lens, or a copy of the photo.
MIN_SPREAD_PX = 8.0  # In the feature image, across the inliers; points along one rail leave the pose undetermined.
MAX_RANSAC_TRIALS = 200  # Finds five inliers 9 times in 10 when 40 % of the matches are inliers.
EQUAL_SUPPORT = 0.85  # A pose with this fraction of the best one's inliers explains the matches as well.
PLANAR_FRACTION = 0.6  # Of the inliers, within MAX_ERROR_PX of one homography.


@dataclass(frozen=True, eq=False)
class PreparedFeatures:
    pixels: NDArray[np.float32]  # (n, 2)
    rays: FloatArray  # (n, 3), undistorted, at depth 1
    descriptors: NDArray[np.float32]  # (n, 128), RootSIFT
    pixel_rad: float  # The angle of one pixel of the feature image.


@dataclass(frozen=True, eq=False)
class RelativePoses(ArrayTable):
    """Vectors are in the first camera's axes."""

    rotations: FloatArray  # (n, 3, 3), second camera to first
    directions: FloatArray  # (n, 3), unit vectors to the second camera
    normals: FloatArray  # (n, 3), of the dominant plane, facing the cameras; zero if there is none


@dataclass(frozen=True, eq=False)
class TwoViewGeometry:
    matches: IndexArray  # (m, 2): feature indices in the first and second photo
    pose: RelativePoses  # of one row


def select_pairs(cameras: Cameras, flying_height_m: float) -> IndexArray:
    """The pairs of cameras (n, 2) that may overlap, sorted, the lower index first."""
    count, rows = len(cameras), np.arange(len(cameras))[:, None]
    centers_m = cameras.centers_m[:, :2]  # A barometric altitude can jump by tens of metres between batteries.
    _, nearest = KDTree(centers_m).query(centers_m, range(1, SPATIAL_NEIGHBORS + 2))
    # Oblique photos that face each other see the same ground from far apart, and tie two passes together.
    forward = cameras.rotations[:, :, 2]
    targets_m = centers_m + flying_height_m * forward[:, :2] / (-forward[:, 2:]).clip(MIN_DESCENT)
    _, facing = KDTree(targets_m).query(targets_m, range(1, min(FACING_NEIGHBORS + 1, count) + 1))
    facing = np.where((forward[facing] * forward[:, None]).sum(axis=2) < np.cos(MIN_FACING_RAD), facing, count)
    partners = np.c_[nearest, facing, rows + np.arange(1, TEMPORAL_NEIGHBORS + 1)]
    pairs = np.sort(np.c_[rows.repeat(partners.shape[1]), partners.ravel()])
    return np.unique(pairs[(pairs[:, 0] < pairs[:, 1]) & (pairs[:, 1] < count)], axis=0)


def prepare_features(features: Features, intrinsics: CameraIntrinsics) -> PreparedFeatures:
    pixel_rad = get_feature_scale(intrinsics.width, intrinsics.height) / intrinsics.focal_px
    root_sift = compute_root_sift(features.descriptors)
    return PreparedFeatures(features.pixels, intrinsics.unproject(features.pixels), root_sift, pixel_rad)


def estimate_two_view_geometry(
    first: PreparedFeatures, second: PreparedFeatures, expected_rotation: FloatArray
) -> TwoViewGeometry | None:
    """None if the photos have no verified tie points. `expected_rotation` (3, 3) is what their tags imply."""
    if min(len(first.rays), len(second.rays)) < MIN_INLIERS:
        return None
    matches = _match_descriptors(first.descriptors, second.descriptors)
    rays, pixel_rad = np.stack([first.rays[matches[:, 0]], second.rays[matches[:, 1]]]), first.pixel_rad
    is_moving = np.linalg.norm(rays[0] - rays[1], axis=1) > MIN_MOTION_PX * pixel_rad
    if is_moving.sum() < max(MIN_INLIERS, len(matches) / 2):
        return None
    matches, rays = matches[is_moving], rays[:, is_moving]
    max_error_rad = MAX_ERROR_PX * pixel_rad
    if not (candidates := _estimate_pose_candidates(rays, max_error_rad)):
        return None
    is_inlier = _find_inliers(rays, candidates, max_error_rad)
    if (support := is_inlier.sum(axis=1)).max() < MIN_INLIERS:
        return None
    # Flat ground fits two poses equally well. The true one is the closer to the tags, or to no rotation at all.
    alignment = (candidates.rotations * expected_rotation).sum(axis=(1, 2))
    best = np.where(support >= EQUAL_SUPPORT * support.max(), alignment, -np.inf).argmax()
    spread_rad = np.sqrt(np.linalg.eigvalsh(np.cov(rays[0, is_inlier[best], :2].T))[0].clip(0))
    if spread_rad < MIN_SPREAD_PX * pixel_rad:
        return None
    return TwoViewGeometry(matches[is_inlier[best]], candidates[np.array([best])])


def _match_descriptors(first: NDArray[np.float32], second: NDArray[np.float32]) -> IndexArray:
    """Index pairs (m, 2) that pass the ratio test on RootSIFT, one to one."""
    similarity = first @ second.T
    rows, nearest = np.arange(len(first)), similarity.argmax(axis=1)
    best = similarity[rows, nearest]
    similarity[rows, nearest] = 0
    distinct = np.flatnonzero(1 - best < MAX_DISTANCE_RATIO**2 * (1 - similarity.max(axis=1)))
    distinct = distinct[np.argsort(-best[distinct], kind="stable")]
    distinct = distinct[np.unique(nearest[distinct], return_index=True)[1]]
    return np.c_[distinct, nearest[distinct]]


def _estimate_pose_candidates(rays: FloatArray, max_error_rad: float) -> RelativePoses | None:
    """For matched rays (2, m, 3): the essential matrix's pose and, if most lie on a plane, the homography's."""
    options = pycolmap.RANSACOptions(
        max_error=max_error_rad, confidence=0.99, min_num_trials=10, max_num_trials=MAX_RANSAC_TRIALS, random_seed=0
    )
    estimate = pycolmap.estimate_relative_pose(normalize_vectors(rays[0]), normalize_vectors(rays[1]), options)
    if estimate is None or estimate["num_inliers"] < MIN_INLIERS / 2:
        return None
    pose = estimate["cam2_from_cam1"]
    solutions = [(pose.rotation.matrix(), pose.translation[:, None], np.zeros((3, 1)))]
    homography, on_plane = cv2.findHomography(*rays[..., :2], cv2.RANSAC, max_error_rad, maxIters=MAX_RANSAC_TRIALS)
    if homography is not None and on_plane.sum() >= PLANAR_FRACTION * estimate["num_inliers"]:
        planar_solutions = zip(*cv2.decomposeHomographyMat(homography, np.eye(3))[1:], strict=True)
        solutions += [solution for solution in planar_solutions if np.isfinite(solution[0]).all()]
    rotations, translations, normals = map(np.array, zip(*solutions, strict=True))
    inverses = rotations.transpose(0, 2, 1)
    return RelativePoses(inverses, -normalize_vectors((inverses @ translations)[..., 0]), -normals[..., 0])


def _find_inliers(rays: FloatArray, poses: RelativePoses, max_error_rad: float) -> BoolArray:
    """Which matched rays (2, m, 3) meet in front of both cameras, or at infinity, under each pose: (poses, m)."""
    first, second = normalize_vectors(rays)
    second, directions = second @ poses.rotations.transpose(0, 2, 1), poses.directions[:, None]
    epipolar_normals = normalize_vectors(np.cross(directions, first))
    is_coplanar = np.abs(np.vecdot(epipolar_normals, second)) < max_error_rad
    parallax_rad = np.vecdot(np.cross(first, second), epipolar_normals)
    faces_same_side = np.vecdot(np.cross(directions, second), epipolar_normals) > 0
    return is_coplanar & faces_same_side & (parallax_rad > -max_error_rad)
