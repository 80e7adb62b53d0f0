"""Finds the depth and the shape of an object with one box by a plane sweep, which compares the photos along its ray."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from permway.arrays import FloatArray, IndexArray, normalize_vectors
from permway.assets.cameras import Cameras
from permway.assets.propagation.patches import build_patch_geometry, sample_patches, score_patches
from permway.assets.register.detections import (
    FOOT,
    HEIGHT,
    RADIUS,
    STATE_SIZE,
    TAPER,
    build_quadratic_forms,
    get_centers_m,
)
from permway.assets.register.terrain import Terrain
from permway.assets.register.triangulation import MIN_PARALLAX_RAD, Scene
from permway.files.images import ImageArray

type ImageReader = Callable[[int], ImageArray | None]  # Thread-safe, by camera index; None if unreadable.

# These were tuned on simulated flights.
LIFT_RANGE_M = (-2.0, 12.0)  # Of the object's foot above the ground.
MIN_DEPTH_FRACTION = 0.4  # Of the depth at which it stands on the ground.
DEPTH_COUNT = 160
RADIUS_RATIOS = np.geomspace(0.015, 2.5, 15)  # Of the radius to the height: from a mast to a slab.
MAX_CHI_SQUARED = 2.0  # Of a shape against the box, above that of the best shape.
CHI_SQUARED_WEIGHT = 0.2
VIEW_COUNT = 4
BEST_PARALLAX_RAD = np.radians(12)  # More gives a better depth, but shows another side of the object.
STANDING_SIGMA_M = 0.3
STANDING_BONUS = 0.1  # Added to the score of a candidate that stands on the ground, as most assets do.
BURIED_PENALTY = 0.02  # Per squared standard deviation below the ground.
MIN_VIEW_SCORE = 0.3  # A photo in which the object is hidden counts as this.

CONSTRAINT_WEIGHT = 1e6  # Per square metre: a constraint holds to a millimetre.


def match_along_ray(scene: Scene, state: FloatArray, read_image: ImageReader) -> FloatArray:
    """Return the cylinder (6,) in the largest box on which the photos agree best. `state` is a first fit."""
    cameras, row = scene.cameras, int(scene.detections.sizes.sum(axis=1).argmax())
    reference = int(scene.detections.camera_index[row])
    origin_m = cameras.centers_m[reference]
    shapes, chi_squared = _list_shapes(scene, row, state)
    # Scaling about the camera's centre keeps the image in that camera.
    scales = np.array([_list_scales(scene, shape, origin_m) for shape in shapes])
    origin_state = np.r_[origin_m, 0, 0, 0]
    candidates = origin_state + scales[..., None] * (shapes - origin_state)[:, None]  # (shapes, depths, 6)
    scores = _score_lifts(scene.terrain, candidates) - CHI_SQUARED_WEIGHT * chi_squared[:, None]

    if (image := read_image(reference)) is not None:
        corners_m, is_interior = build_patch_geometry(shapes, origin_m)
        templates = sample_patches(cameras, reference, image, corners_m[:, None])
        swept_m = origin_m + scales[..., None, None] * (corners_m - origin_m)[:, None]

        def score_view(view: int) -> FloatArray | None:
            if (image := read_image(view)) is None:
                return None
            return score_patches(templates, sample_patches(cameras, view, image, swept_m), is_interior)

        views = _select_views(cameras, reference, get_centers_m(candidates[0])).tolist()
        with ThreadPoolExecutor(VIEW_COUNT) as executor:
            view_scores = [each for each in executor.map(score_view, views) if each is not None]
        if view_scores:
            scores += np.fmax(view_scores, MIN_VIEW_SCORE).mean(axis=0)
    return np.asarray(candidates.reshape(-1, STATE_SIZE)[scores.argmax()])


def _score_lifts(terrain: Terrain, candidates: FloatArray) -> FloatArray:
    """A prior (...,) on cylinders (..., 6): most assets stand on the ground, some hang above it, and none is below."""
    states = candidates.reshape(-1, STATE_SIZE)
    ground_m, ground_sigma_m = terrain.get_elevation(states)
    lift_sigmas = (states[:, FOOT] - ground_m) / np.hypot(ground_sigma_m, STANDING_SIGMA_M)
    scores = STANDING_BONUS / (1 + lift_sigmas**2) - BURIED_PENALTY * lift_sigmas.clip(max=0) ** 2
    return scores.reshape(candidates.shape[:-1])


def _list_shapes(scene: Scene, row: int, state: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The cylinders (shapes, 6) at the depth of `state` that fit detection `row`, and their chi-squared (shapes,).

    One box often leaves the shape open: seen from above, a mast and a slab have the same box.
    """
    detection, center_m = scene.detections[np.array([row])], get_centers_m(state[None])
    forward = scene.cameras.rotations[detection.camera_index[0], :, 2]
    depth_m = scene.cameras.to_camera(detection.camera_index, center_m)[:, 2]
    (form,) = build_quadratic_forms(detection, scene.cameras, depth_m, pose_sigma_m=np.zeros(1))
    constraints = np.zeros((1 + len(RADIUS_RATIOS), 3, STATE_SIZE + 1))  # The first shape has no fixed ratio.
    constraints[:, 0] = *forward, forward[2] / 2, 0, 0, -center_m[0] @ forward
    constraints[:, 1, TAPER] = 1
    constraints[1:, 2, RADIUS], constraints[1:, 2, HEIGHT] = 1, -RADIUS_RATIOS
    forms = form + CONSTRAINT_WEIGHT * constraints.mT @ constraints
    shapes = np.linalg.solve(forms[:, :-1, :-1], -forms[:, :-1, -1:])[..., 0]
    homogeneous = np.c_[shapes, np.ones(len(shapes))]
    chi_squared = np.einsum("ni,ij,nj->n", homogeneous, form, homogeneous)
    chi_squared[shapes[:, [HEIGHT, RADIUS]].min(axis=1) <= 0] = np.inf
    is_kept = chi_squared <= chi_squared.min() + MAX_CHI_SQUARED
    return shapes[is_kept], chi_squared[is_kept]


def _list_scales(scene: Scene, state: FloatArray, origin_m: FloatArray) -> FloatArray:
    """The factors (DEPTH_COUNT,) on the object's depth that span LIFT_RANGE_M, evenly spaced in disparity."""
    rays = np.tile(state[:3] - origin_m, (3, 1))
    range_m = np.linalg.norm(rays[0])
    lifts_m = np.array([0, *LIFT_RANGE_M])
    standing, farthest, nearest = scene.terrain.intersect_rays(np.tile(origin_m, (3, 1)), rays / range_m, lifts_m)
    nearest = np.clip(nearest, MIN_DEPTH_FRACTION * standing, standing)
    return np.asarray(1 / np.linspace(range_m / farthest, range_m / nearest, DEPTH_COUNT))


def _select_views(cameras: Cameras, reference: int, centers_m: FloatArray) -> IndexArray:
    """The cameras that have most of `centers_m` (candidates, 3) in view, with a parallax near BEST_PARALLAX_RAD."""
    camera_index = np.arange(len(cameras))
    pixels = cameras.project_points(camera_index, (centers_m[::8] - cameras.centers_m[:, None]) @ cameras.rotations)
    sizes_px = np.array([(lens.width, lens.height) for lens in cameras.intrinsics])
    coverage = ((pixels > 0) & (pixels < sizes_px[:, None])).all(axis=2).mean(axis=1)
    rays = normalize_vectors(centers_m[len(centers_m) // 8] - cameras.centers_m)
    parallax_rad = np.arccos((rays @ rays[reference]).clip(-1, 1))
    usable = np.flatnonzero((coverage > 0) & (parallax_rad > MIN_PARALLAX_RAD / 2))
    costs = np.abs(np.log(parallax_rad[usable] / BEST_PARALLAX_RAD)) - np.log(coverage[usable])
    return usable[np.argsort(costs, kind="stable")[:VIEW_COUNT]]
