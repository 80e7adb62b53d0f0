"""The image residuals of a block, and their derivatives."""

import numpy as np

from permway.arrays import FloatArray, IndexArray
from permway.assets.cameras import Cameras
from permway.assets.orientation.block import Block
from permway.assets.orientation.features import get_feature_scale
from permway.assets.orientation.least_squares import ResidualBlock, build_linear_block
from permway.assets.orientation.view_graph import Observations

# In the feature image. Real residuals are a quarter of this, but lens errors are correlated and don't average out.
MIN_FEATURE_SIGMA_PX = 0.5
OUTLIER_SIGMAS = 8.0  # Beyond this an observation is dropped: even a robust loss lets many false matches bias the lens.
DEPTH_RATIO_RANGE = (0.1, 30.0)  # To the median depth. A point outside it comes from a false match.
MAX_POINT_STEP = 0.3  # Of its depth.


def differentiate_projection(cameras: Cameras, camera_index: IndexArray, rays: FloatArray) -> FloatArray:
    """How (m, 2, 3) image points at depth 1 move with their world points, for `rays` (m, 3) at depth 1."""
    world_to_camera = cameras.rotations[camera_index].transpose(0, 2, 1)
    return world_to_camera[:, :2] - rays[:, :2, None] * world_to_camera[:, 2:]


def get_feature_scales(cameras: Cameras) -> FloatArray:
    return np.array([get_feature_scale(lens.width, lens.height) for lens in cameras.intrinsics])


def compute_reprojection_errors_px(block: Block, observations: Observations) -> FloatArray:
    """(m, 2), in the feature image; NaN behind the camera."""
    cameras, camera_index = block.cameras, observations.camera_index
    camera_points = cameras.to_camera(camera_index, block.points_m[observations.point_index])
    errors_px = cameras.project_points(camera_index, camera_points) - observations.pixels
    return errors_px / get_feature_scales(cameras)[camera_index, None]


def build_reprojection_blocks(block: Block, observations: Observations, noise_factor: float) -> list[ResidualBlock]:
    cameras, layout = block.cameras, block.layout
    camera_points = cameras.to_camera(observations.camera_index, block.points_m[observations.point_index])
    median_depth_m = np.median(np.abs(camera_points[:, 2]))
    min_depth_m, max_depth_m = median_depth_m * np.array(DEPTH_RATIO_RANGE)
    errors_px = compute_reprojection_errors_px(block, observations)
    max_error_px = OUTLIER_SIGMAS * MIN_FEATURE_SIGMA_PX * noise_factor
    is_usable = (camera_points[:, 2] > min_depth_m) & (camera_points[:, 2] < max_depth_m)
    is_usable &= np.linalg.norm(errors_px, axis=1) < max_error_px
    observations, camera_points, errors_px = observations[is_usable], camera_points[is_usable], errors_px[is_usable]
    camera_index, point_index = observations.camera_index, observations.point_index
    depth_m = camera_points[:, 2:]
    rays = camera_points / depth_m
    focal_px = (np.array([lens.focal_px for lens in cameras.intrinsics]) / get_feature_scales(cameras))[camera_index]
    k1, k2, _, _, k3 = np.array([lens.distortion for lens in cameras.intrinsics])[camera_index].T[..., None, None]
    image_points = rays[:, :2, None].clip(-1.5, 1.5)
    r2 = np.square(image_points).sum(axis=1, keepdims=True)
    radial, radial_slope = 1 + r2 * (k1 + r2 * (k2 + r2 * k3)), k1 + r2 * (2 * k2 + 3 * r2 * k3)
    by_image_point = radial * np.eye(2) + 2 * radial_slope * image_points * image_points.transpose(0, 2, 1)
    by_point = by_image_point @ differentiate_projection(cameras, camera_index, rays) / depth_m[..., None]
    by_rotation = np.cross(by_point, (block.points_m[point_index] - cameras.centers_m[camera_index])[:, None])
    by_principal_point = np.broadcast_to(np.eye(2), (len(rays), 2, 2))
    by_lens = [image_points * radial, image_points * r2, image_points * r2**2, by_principal_point]
    jacobian = focal_px[:, None, None] * np.concatenate([by_rotation, -by_point, *by_lens, by_point], axis=2)
    camera_columns = np.c_[layout.rotations, layout.centers, layout.calibration[block.lens_index]]
    columns = np.c_[camera_columns[camera_index], layout.points[point_index]].repeat(2, axis=0)
    jacobian, weight = jacobian.reshape(-1, columns.shape[1]), min(1, noise_factor**2)
    return [
        ResidualBlock(columns, jacobian, errors_px.ravel(), MIN_FEATURE_SIGMA_PX, "image", weight),
        # This only keeps the system regular where a point has no usable observations.
        build_linear_block([layout.points], [1], np.zeros_like(block.points_m), 1000 * median_depth_m),
    ]


def limit_point_steps(block: Block, observations: Observations, update: FloatArray) -> FloatArray:
    """A point with little parallax would otherwise leap behind its cameras."""
    layout, point_index, camera_index = block.layout, observations.point_index, observations.camera_index
    range_m = np.linalg.norm(block.points_m[point_index] - block.cameras.centers_m[camera_index], axis=1)
    camera_steps_m = update[layout.centers[camera_index]]
    relative_steps_m = update[layout.points[point_index]] - camera_steps_m
    excess = (np.linalg.norm(relative_steps_m, axis=1) / (MAX_POINT_STEP * range_m + 1e-9)).clip(1)
    limited = update.copy()
    limited[layout.points[point_index]] = camera_steps_m + relative_steps_m / excess[:, None]
    return limited
