"""From detections in posed photos to objects: groups them, and fits a cylinder and an uncertainty to each group."""

from dataclasses import dataclass, replace

import numpy as np

from permway.arrays import MAD_TO_SIGMA, ArrayTable, BoolArray, FloatArray, IndexArray, average_by_label
from permway.assets.cameras import Cameras, compute_parallax_rad
from permway.assets.register.detections import (
    FOOT,
    HEIGHT,
    MIN_DEPTH_M,
    RADIUS,
    STATE_SIZE,
    Detections,
    build_quadratic_forms,
    get_centers_m,
)
from permway.assets.register.grouping import group_detections, merge_passes, vote_classes
from permway.assets.register.groups import Groups
from permway.assets.register.terrain import Terrain

MIN_PARALLAX_RAD = np.radians(3)  # Below this the ground fixes an object's depth better than its rays do.
ORIENTED_RAY_SIGMA_RAD = np.radians(0.06)  # Between oriented photos: twice the tie points' residual.
# How much of a recorded pose's error differs from one photo to the next. Tuned on simulated flights.
INDEPENDENT_ANGLE_FRACTION, INDEPENDENT_POSITION_FRACTION = 0.5, 0.2
INDEPENDENT_ORIENTED_FRACTION = 0.25  # The same for an oriented photo's angles.
UNKNOWN_LIFT_SIGMA_M = 1.0  # Of a foot above the ground, before its class has been measured.
MIN_LIFT_SIGMA_M = 0.25  # A ballast shoulder or a footing.
MIN_CLASS_MEMBERS = 3
NOISE_FACTOR_RANGE = (0.5, 4.0)  # On the nominal variance of the boxes.
ROBUST_ITERATIONS = 3
ROBUST_CHI_SQUARED = 8.0  # A box with this residual, twice its four degrees of freedom, has half its weight.
AXIS_SIGMA_FRACTION = 0.25  # Of its radius: how far a real object's foot is from the middle of its outline.
MIN_SIZE_M = 0.01


@dataclass(frozen=True, eq=False)
class Scene:
    """The photos of a section that have a position, angles and intrinsics, and what they show."""

    cameras: Cameras
    angle_sigma_rad: FloatArray  # (cameras,)
    is_oriented: BoolArray  # (cameras,)
    is_inspected: BoolArray  # (cameras,)
    terrain: Terrain
    detections: Detections


@dataclass(frozen=True, eq=False)
class Objects(ArrayTable):
    states: FloatArray  # (n, 6), as in `detections`
    class_id: IndexArray  # (n,)
    uncertainty_m: FloatArray  # (n,), the radius of 95 % confidence
    is_triangulated: BoolArray  # (n,)


@dataclass(frozen=True, eq=False)
class Solution:
    scene: Scene
    labels: IndexArray  # (detections,): the object of each
    objects: Objects


@dataclass(frozen=True, eq=False)
class _Priors:
    """What the flight as a whole says about each detection."""

    lift_m: FloatArray  # (detections,): the height of its class's feet above the ground
    lift_sigma_m: FloatArray  # (detections,)
    noise_factor: float = 1.0


def triangulate_objects(scene: Scene) -> Solution:
    """A first pass measures each class's level and the boxes' noise, with which a second groups them again."""
    detections = scene.detections
    priors = _Priors(np.zeros(len(detections)), np.full(len(detections), UNKNOWN_LIFT_SIGMA_M))
    singles = _build_singles(scene, priors, _intersect_ground(scene, priors))
    labels = group_detections(detections, singles)
    objects = _fit_objects(scene, priors, singles, labels)
    if not scene.terrain.is_measured and objects.is_triangulated.sum() >= MIN_CLASS_MEMBERS:
        feet_m = objects.states[objects.is_triangulated, :3]
        scene = replace(scene, terrain=Terrain(feet_m, np.full(len(feet_m), UNKNOWN_LIFT_SIGMA_M)))

    priors = _estimate_priors(scene, singles, labels, objects)
    centers_m = _intersect_ground(scene, priors)
    singles = _build_singles(scene, priors, centers_m)
    labels = group_detections(detections, singles)
    common_sigma_m = _compute_common_sigma_m(scene, centers_m)
    labels = merge_passes(detections, singles, labels, common_sigma_m, scene.is_oriented[detections.camera_index])
    return Solution(scene, labels, _fit_objects(scene, priors, singles, labels))


def triangulate_groups(scene: Scene, labels: IndexArray) -> Solution:
    """As `triangulate_objects`, with each detection's object (detections,) given."""
    priors = _Priors(np.zeros(len(labels)), np.full(len(labels), UNKNOWN_LIFT_SIGMA_M))
    singles = _build_singles(scene, priors, _intersect_ground(scene, priors))
    priors = _estimate_priors(scene, singles, labels, _fit_objects(scene, priors, singles, labels))
    singles = _build_singles(scene, priors, _intersect_ground(scene, priors))
    return Solution(scene, labels, _fit_objects(scene, priors, singles, labels))


def _intersect_ground(scene: Scene, priors: _Priors) -> FloatArray:
    """The centre (detections, 3) of each detection's object, if that stands at its class's level."""
    detections = scene.detections
    origins_m, rays = scene.cameras.centers_m[detections.camera_index], detections.get_world_rays(scene.cameras)
    depth_m = scene.terrain.intersect_rays(origins_m, rays, priors.lift_m)
    # Seen from the side, the centre is half the box's height above the foot, and so nearer than the ground behind it.
    half_height = detections.sizes[:, 1] / 2 * np.linalg.norm(rays[:, :2], axis=1) / np.linalg.norm(rays, axis=1)
    descent = (-rays[:, 2]).clip(half_height)
    return origins_m + rays * (depth_m * descent / (descent + half_height + 1e-9)).clip(MIN_DEPTH_M)[:, None]


def _build_singles(scene: Scene, priors: _Priors, centers_m: FloatArray) -> Groups:
    """A group for each detection alone, linearised about the centre (detections, 3) of its object."""
    cameras, camera_index = scene.cameras, scene.detections.camera_index
    depth_m = cameras.to_camera(camera_index, centers_m)[:, 2].clip(MIN_DEPTH_M)
    recorded_sigma_m = np.hypot(
        INDEPENDENT_ANGLE_FRACTION * scene.angle_sigma_rad[camera_index] * depth_m,
        INDEPENDENT_POSITION_FRACTION * cameras.position_sigma_m[camera_index],
    )
    oriented_sigma_rad = np.hypot(ORIENTED_RAY_SIGMA_RAD, INDEPENDENT_ORIENTED_FRACTION * scene.angle_sigma_rad)
    pose_sigma_m = np.where(
        scene.is_oriented[camera_index], oriented_sigma_rad[camera_index] * depth_m, recorded_sigma_m
    )
    forms = build_quadratic_forms(scene.detections, cameras, depth_m, pose_sigma_m) / priors.noise_factor
    elevation_m, elevation_sigma_m = scene.terrain.get_elevation(centers_m)
    foot_m, foot_sigma_m = elevation_m + priors.lift_m, np.hypot(elevation_sigma_m, priors.lift_sigma_m)
    flying_height_m = np.abs(cameras.centers_m[camera_index, 2] - foot_m)
    return Groups(np.ones(len(forms)), forms, foot_m, foot_sigma_m, flying_height_m)


def _compute_common_sigma_m(scene: Scene, centers_m: FloatArray) -> FloatArray:
    """The horizontal error (detections,) that each detection's pose gives its object, which no averaging removes."""
    camera_index = scene.detections.camera_index
    range_m = np.linalg.norm(centers_m - scene.cameras.centers_m[camera_index], axis=1)
    return np.hypot(scene.cameras.position_sigma_m[camera_index], scene.angle_sigma_rad[camera_index] * range_m)


def _compute_chi_squared(singles: Groups, states: FloatArray) -> FloatArray:
    homogeneous = np.c_[states, np.ones(len(states))]
    return np.einsum("ni,nij,nj->n", homogeneous, singles.forms, homogeneous).clip(0)


def _fit_objects(scene: Scene, priors: _Priors, singles: Groups, labels: IndexArray) -> Objects:
    """By iteratively reweighted least squares, each time at the objects' latest depths."""
    detections, counts = scene.detections, np.bincount(labels)
    states, covariance = singles.sum_by_label(labels).estimate_states()
    for _ in range(ROBUST_ITERATIONS):
        singles = _build_singles(scene, priors, get_centers_m(states)[labels])
        weights = 1 / (1 + _compute_chi_squared(singles, states[labels]) / ROBUST_CHI_SQUARED)
        singles.forms[...] *= weights[:, None, None]
        states, covariance = singles.sum_by_label(labels).estimate_states()
    states[:, [HEIGHT, RADIUS]] = states[:, [HEIGHT, RADIUS]].clip(MIN_SIZE_M)

    centers_m = get_centers_m(states)[labels]
    common_sigma_m = average_by_label(_compute_common_sigma_m(scene, centers_m), labels)
    common_variance = common_sigma_m**2 + (AXIS_SIGMA_FRACTION * states[:, RADIUS]) ** 2
    minor_variance, major_variance = np.linalg.eigvalsh(covariance[:, :2, :2]).T + common_variance
    # Exact for a circular error and for a linear one (chi-squared of 5.99 and 3.84), and within 3 % between.
    uncertainty_m = np.sqrt(3.84 * major_variance + 2.15 * minor_variance)
    parallax_rad = compute_parallax_rad(centers_m - scene.cameras.centers_m[detections.camera_index], labels)
    is_triangulated = (counts > 1) & (parallax_rad > MIN_PARALLAX_RAD)
    return Objects(states, vote_classes(detections, labels)[0], uncertainty_m, is_triangulated)


def _estimate_priors(scene: Scene, singles: Groups, labels: IndexArray, objects: Objects) -> _Priors:
    counts, detected_class = np.bincount(labels), scene.detections.class_id
    lifts_m = objects.states[:, FOOT] - scene.terrain.get_elevation(objects.states)[0]
    lift_m, lift_sigma_m = np.zeros(len(labels)), np.full(len(labels), UNKNOWN_LIFT_SIGMA_M)
    for class_id in np.unique(objects.class_id[objects.is_triangulated]):
        is_member = objects.is_triangulated & (objects.class_id == class_id)
        # Counting an object once per sighting keeps chance pairs from outvoting real objects.
        samples_m = lifts_m[is_member].repeat(counts[is_member] - 1)
        if len(samples_m) >= MIN_CLASS_MEMBERS:
            median_m = np.median(samples_m)
            spread_m = np.hypot(MAD_TO_SIGMA * np.median(np.abs(samples_m - median_m)), MIN_LIFT_SIGMA_M)
            lift_m[detected_class == class_id] = median_m
            lift_sigma_m[detected_class == class_id] = np.hypot(spread_m, UNKNOWN_LIFT_SIGMA_M / is_member.sum())
    degrees_of_freedom = np.bincount(labels, (~scene.detections.is_cut).sum(axis=1)) - STATE_SIZE
    chi_squared = np.bincount(labels, _compute_chi_squared(singles, objects.states[labels]))
    ratios = (chi_squared / degrees_of_freedom.clip(1))[counts > 2]
    noise_factor = np.clip(np.median(ratios), *NOISE_FACTOR_RANGE) if len(ratios) >= MIN_CLASS_MEMBERS else 1.0
    return _Priors(lift_m, lift_sigma_m, float(noise_factor))
