"""Bundle adjustment of one section, with the recorded poses as priors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import median_filter

from permway.arrays import BoolArray, FloatArray, IndexArray, average_by_label
from permway.assets.cameras import GNSS_SIGMA_M, Cameras, compute_parallax_rad
from permway.assets.orientation import priors, reprojection
from permway.assets.orientation.block import Block
from permway.assets.orientation.least_squares import (
    NoiseFactors,
    ResidualBlock,
    compute_huber_weights,
    compute_student_weights,
    solve_step,
)
from permway.assets.orientation.view_graph import Observations

MAX_POSITIONING_ITERATIONS = 10
# In positioning, the rays of a photo count as this many. More would let the block shrink to reduce their offsets.
POSITIONING_RAYS_PER_PHOTO = 20
POSITIONING_NOISE_FACTORS = {"plain horizontal": 4.0, "plain vertical": 4.0, "control": 1e4}
DRIFT_WINDOW = 9  # Photos; a stale fix lasts for fewer than half as many.
RAY_SIGMA_RAD = np.radians(1.5)  # What rotation averaging leaves, measured on real flights.
INITIAL_NOISE_FACTORS = {"image": 10.0, "control": 100.0}  # Starting loose lets the robust loss tighten gradually.
MAX_ITERATIONS = 25
CONVERGED_STEP_RAD, CONVERGED_NOISE_RATIO = np.radians(0.02), 1.15
UNSETTLED_FOCAL_STEP = 0.03
NOISE_SAMPLE_COUNT, ERROR_SAMPLE_COUNT = 4, 24  # The noise of a group needs few samples; a sigma to 10 % needs 24.
MODEL_ERROR_FACTOR = 2.5  # On the tie points' sigma, for the uncertainty alone. Calibrated on a real RTK flight.
MIN_PARALLAX_RAD = np.radians(1)  # A track whose rays spread less has no usable depth.
MAX_REPROJECTION_ERROR_PX = 2.0  # In the feature image, for an inlier.
YAW_LEVER = 0.3  # The RMS offset of a point from the middle of the photo, per axis and per unit of range.
# Recorded poses that fit the tie points within this ratio of the adjusted ones' error come from an adjustment.
EQUAL_FIT_RATIO = 1.6
MAX_ADJUSTED_ANGLE_RAD = np.radians(2)  # Poses that moved further are not worth that test.

type PriorBuilder = Callable[[Block, NoiseFactors], Iterator[ResidualBlock]]


@dataclass(frozen=True, eq=False)
class AdjustedBlock:
    block: Block
    inliers: Observations
    inlier_fraction: FloatArray  # (cameras,), of each camera's observations
    errors_px: FloatArray  # (inliers,), reprojection errors in the feature image
    center_sigma_m: FloatArray  # (cameras,), per horizontal axis
    ray_sigma_rad: FloatArray  # (cameras,)


def adjust_block(
    recorded: Cameras,
    rotations: FloatArray,
    observations: Observations,
    control_points_m: FloatArray,
    normals: tuple[IndexArray, FloatArray],
) -> AdjustedBlock | None:
    """Refine initial `rotations` (n, 3, 3), the positions and the lenses. None if no track has parallax.

    Points 0 to k - 1 of `observations` are `control_points_m` (k, 3). `normals` are as for `build_ground_prior`.
    """
    observations = _select_tracks(replace(recorded, rotations=rotations), observations, len(control_points_m))
    if not len(observations):
        return None
    points_m = np.zeros((max(int(observations.point_index.max()) + 1, len(control_points_m)), 3))
    block = _estimate_positions(Block.from_cameras(recorded, rotations, points_m), observations, control_points_m)

    def build_priors(block: Block, factors: NoiseFactors) -> Iterator[ResidualBlock]:
        yield from priors.build_position_priors(block, factors)
        yield from priors.build_angle_priors(block, factors)
        yield from priors.build_control_priors(block, control_points_m)
        yield from priors.build_lens_priors(block)
        yield priors.build_ground_prior(block, *normals)

    block, factors = _refine_block(block, observations, build_priors, priors.estimate_position_noise(block))
    error_samples = _sample_errors(block, observations, build_priors, factors)
    if not len(control_points_m):
        block = _prefer_recorded_poses(block, observations)
    errors_px = _compute_errors_px(block, observations)
    is_inlier = errors_px < MAX_REPROJECTION_ERROR_PX
    is_inlier &= np.bincount(observations.point_index, is_inlier)[observations.point_index] > 1
    if not len(inliers := observations[is_inlier]):
        return None
    inlier_fraction = average_by_label(is_inlier.astype(float), observations.camera_index, label_count=len(recorded))
    center_sigma_m = np.sqrt(np.square(error_samples[block.layout.centers[:, :2]]).mean(axis=(1, 2)))
    ray_sigma_rad = _estimate_ray_sigma_rad(block, inliers, error_samples)
    return AdjustedBlock(block, inliers, inlier_fraction, errors_px[is_inlier], center_sigma_m, ray_sigma_rad)


def _refine_block(
    block: Block, observations: Observations, build_priors: PriorBuilder, factors: NoiseFactors
) -> tuple[Block, NoiseFactors]:
    """Iterate until the poses and the noise settle."""
    layout, factors = block.layout, INITIAL_NOISE_FACTORS | factors
    for _ in range(MAX_ITERATIONS):
        image_blocks = reprojection.build_reprojection_blocks(block, observations, factors["image"])
        residual_blocks = [*image_blocks, *build_priors(block, factors)]
        step = solve_step(residual_blocks, layout, factors, compute_student_weights, NOISE_SAMPLE_COUNT)
        block = block.apply_update(reprojection.limit_point_steps(block, observations, step.update))
        is_focal_settled = np.abs(step.update[layout.calibration[:, 0]]).max() < UNSETTLED_FOCAL_STEP
        if not is_focal_settled:  # Tightening now would drop the points that lag behind.
            step.noise_factors["image"] = factors["image"]
        noise_changes = [np.log(factor / factors.get(group, 1)) for group, factor in step.noise_factors.items()]
        factors = step.noise_factors
        is_pose_settled = np.quantile(np.abs(step.update[layout.rotations]), 0.9) < CONVERGED_STEP_RAD
        if is_focal_settled and is_pose_settled and np.abs(noise_changes).max() < np.log(CONVERGED_NOISE_RATIO):
            break
    return block, factors


def _sample_errors(
    block: Block, observations: Observations, build_priors: PriorBuilder, factors: NoiseFactors
) -> FloatArray:
    """Samples (parameters, k) of the error that remains."""
    image_blocks = reprojection.build_reprojection_blocks(block, observations, factors["image"])
    weakened = [replace(each, weight=each.weight / MODEL_ERROR_FACTOR**2) for each in image_blocks]
    residual_blocks = [*weakened, *build_priors(block, factors)]
    return solve_step(residual_blocks, block.layout, factors, compute_student_weights, ERROR_SAMPLE_COUNT).error_samples


def _prefer_recorded_poses(block: Block, observations: Observations) -> Block:
    """Another program's adjustment saw the full-size photos, so its poses stay unless the images contradict them."""
    recorded = block.recorded
    angle_errors_rad, _ = priors.compute_angle_errors_rad(recorded, block.cameras.rotations)
    if not recorded.has_yaw.all() or np.quantile(np.abs(angle_errors_rad), 0.9) > MAX_ADJUSTED_ANGLE_RAD:
        return block
    fixed = replace(block, cameras=replace(recorded, intrinsics=block.cameras.intrinsics))
    # Each point starts where it was in the axes of one of its cameras.
    camera_index, point_index = observations.camera_index, observations.point_index
    offsets_m = recorded.to_world(camera_index, block.cameras.to_camera(camera_index, block.points_m[point_index]))
    fixed = replace(fixed, points_m=average_by_label(recorded.centers_m[camera_index] + offsets_m, point_index))
    fixed, _ = _refine_block(fixed, observations, lambda block, _: priors.fix_poses(block), {})
    # The upper quartile also shows a few photos that are wrong among many that are right.
    fixed_px, free_px = (np.nanquantile(_compute_errors_px(each, observations), 0.75) for each in (fixed, block))
    return fixed if fixed_px < EQUAL_FIT_RATIO * free_px else block


def _compute_errors_px(block: Block, observations: Observations) -> FloatArray:
    return np.linalg.norm(reprojection.compute_reprojection_errors_px(block, observations), axis=1)


def _estimate_ray_sigma_rad(block: Block, inliers: Observations, error_samples: FloatArray) -> FloatArray:
    """For each camera, the horizontal error that its tie points share, relative to the camera and per unit of range."""
    layout, camera_index, point_index = block.layout, inliers.camera_index, inliers.point_index
    range_m = np.linalg.norm(block.points_m[point_index] - block.cameras.centers_m[camera_index], axis=1)
    offsets_m = error_samples[layout.points[point_index, :2]] - error_samples[layout.centers[camera_index, :2]]
    offsets_rad = offsets_m / range_m[:, None, None]
    weights = 1 / np.square(offsets_rad).mean(axis=(1, 2))  # A point with little parallax has a large error of its own.
    mean_offsets_rad = average_by_label(offsets_rad, camera_index, weights, len(block.cameras))
    shift_variance = np.square(mean_offsets_rad).mean(axis=(1, 2))
    yaw_variance = np.square(error_samples[layout.rotations[:, 2]]).mean(axis=1)
    return np.sqrt(shift_variance + YAW_LEVER**2 * yaw_variance)


def _select_tracks(cameras: Cameras, observations: Observations, control_count: int) -> Observations:
    """The control points and the tracks with parallax, numbered without gaps."""
    camera_index, point_index = observations.camera_index, observations.point_index
    rays = cameras.to_world(camera_index, cameras.unproject_pixels(camera_index, observations.pixels))
    is_kept: BoolArray = compute_parallax_rad(rays, point_index) > MIN_PARALLAX_RAD
    is_kept[:control_count] = True
    return replace(observations, point_index=is_kept.cumsum()[point_index] - 1)[is_kept[point_index]]


def _estimate_positions(block: Block, observations: Observations, control_points_m: FloatArray) -> Block:
    """Global positioning: with the rotations fixed, a point's offset from a ray is linear in all the positions.

    Unlike a reprojection error it needs no initial value, so a position that is far out can't trap the adjustment.
    """
    layout, camera_index = block.layout, observations.camera_index
    rays = block.cameras.unproject_pixels(camera_index, observations.pixels)
    by_point = reprojection.differentiate_projection(block.cameras, camera_index, rays)
    columns = np.c_[layout.points[observations.point_index], layout.centers[camera_index]].repeat(2, axis=0)
    jacobian = np.concatenate([by_point, -by_point], axis=2).reshape(-1, 6)
    # The mean step between photos, over a track's parallax, gives the scale of the scene.
    steps_m = np.linalg.norm(np.diff(block.cameras.centers_m, axis=0), axis=1)
    parallax_rad = compute_parallax_rad(block.cameras.to_world(camera_index, rays), observations.point_index)
    offset_sigma_m = RAY_SIGMA_RAD * max(np.median(steps_m), 1e-3) / np.median(parallax_rad).clip(MIN_PARALLAX_RAD)
    ray_weight = min(1, POSITIONING_RAYS_PER_PHOTO * len(block.cameras) / len(observations))
    # No stated accuracy is trusted yet.
    loose = replace(block, recorded=replace(block.recorded, position_sigma_m=np.full(len(block.cameras), GNSS_SIGMA_M)))
    for iteration in range(MAX_POSITIONING_ITERATIONS):
        camera_points = loose.cameras.to_camera(camera_index, loose.points_m[observations.point_index])
        offsets_m = (camera_points - rays * camera_points[:, 2:])[:, :2].ravel()
        residual_blocks = [
            ResidualBlock(columns, jacobian, offsets_m, offset_sigma_m, weight=ray_weight),
            *priors.build_position_priors(loose, {}),
            *priors.build_control_priors(loose, control_points_m),  # A single mark leaves a point free along its ray.
        ]
        step = solve_step(residual_blocks, layout, POSITIONING_NOISE_FACTORS, compute_huber_weights, 1)
        loose = loose.apply_update(step.update)
        if iteration and np.abs(step.update[layout.centers]).max() < offset_sigma_m:
            break
    # A convex loss smears a jump of the GNSS over many photos. A running median makes it one step again.
    errors_m = block.recorded.centers_m + loose.datum_shift_m - loose.cameras.centers_m
    return replace(loose, recorded=block.recorded, gnss_drift_m=median_filter(errors_m, (DRIFT_WINDOW, 1)))
