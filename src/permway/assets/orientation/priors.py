"""What tags, tables and control points say about a block. The noise of each named group is estimated from the fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from permway.arrays import BoolArray, FloatArray, IndexArray, normalize_vectors
from permway.assets.cameras import Cameras
from permway.assets.orientation.block import Block
from permway.assets.orientation.least_squares import NoiseFactors, ResidualBlock, build_linear_block
from permway.assets.orientation.view_graph import UP

PRECISE_POSITION_SIGMA_M = 0.2  # Separates RTK and PPK positions from plain GNSS.
MAX_WHITE_NOISE_M = 0.5  # Most of a plain receiver's error is drift.
DRIFT_PER_ROOT_S = 0.04  # Of the position's sigma: a correlation time of about 20 minutes.
DRIFT_INTERVAL_RANGE_S = (1.0, 1200.0)  # From EXIF's resolution to that correlation time.
GROSS_ERROR_SIGMAS = 8.0  # A position further than this from its neighbours' drift has no say in the mean.
VERTICAL_SIGMA_FACTOR = 1.5  # Typical VDOP over HDOP.
UNKNOWN_ALTITUDE_SIGMA_M = 10.0
ANGLE_NAMES = ("yaw", "pitch", "roll")
# Typical of a consumer gimbal: a compass is degrees out, a level well under one.
ANGLE_NOISE_RAD = np.radians([0.5, 0.25, 0.25])
BORESIGHT_SIGMA_RAD = np.radians([4.0, 0.7, 0.25])
MAX_BORESIGHT_TILT_RAD = np.radians(3)  # A camera fixed in an airframe.
UNTAGGED_ROLL_NOISE_RAD = np.radians(1.5)  # With no angles, the image's x axis is taken to be level.
GROUND_SLOPE_SIGMA_RAD = np.radians(4)  # Of the mean ground plane of a whole section.
MAX_GROUND_SLOPE_RAD = np.radians(35)  # A steeper plane is a wall or a cutting.
# In the order of Block.calibration. EXIF focal lengths are nominal; a maker's distortion model is a calibration.
NOMINAL_LENS_SIGMA = (0.03, 0.05, 0.03, 0.005, 0.005)
CALIBRATED_LENS_SIGMA = (0.005, 0.005, 0.005, 0.002, 0.002)
CONTROL_SIGMA_M = 0.03  # An RTK rover's.
DATUM_SHIFT_SIGMA_M = (1.0, 1.0, 100.0)  # A misplaced RTK base; ellipsoidal against orthometric heights.
FIXED_SIGMA = 1e-5


def build_position_priors(block: Block, factors: NoiseFactors) -> Iterator[ResidualBlock]:
    for rows, axis, group in _iter_gnss_groups(block.recorded):
        yield from _build_gnss_priors(block, rows, axis, group, factors.get(group, 1))


def estimate_position_noise(block: Block) -> NoiseFactors:
    """Initial noise factors, from how the errors differ between photos, since tags can overstate their accuracy."""
    recorded, factors = block.recorded, dict[str, float]()
    errors_m = block.cameras.centers_m - recorded.centers_m
    for rows, axis, group in _iter_gnss_groups(recorded):
        step_m = np.median(np.abs(np.diff(errors_m[rows, axis]))) if len(rows) > 1 else 0
        nominal_m = np.median(recorded.position_sigma_m[rows]).clip(max=MAX_WHITE_NOISE_M)
        factors[group] = max(factors.get(group, 1), step_m / nominal_m)
    return factors


def _iter_gnss_groups(recorded: Cameras) -> Iterator[tuple[IndexArray, int, str]]:
    """The cameras, the axis and the name of each set of coordinates whose noise is alike."""
    is_precise = recorded.position_sigma_m < PRECISE_POSITION_SIGMA_M
    for source, rows in (("precise", np.flatnonzero(is_precise)), ("plain", np.flatnonzero(~is_precise))):
        for axis in range(3) if len(rows) else ():
            yield rows, axis, f"{source} {'vertical' if axis == 2 else 'horizontal'}"


def _build_gnss_priors(
    block: Block, rows: IndexArray, axis: int, group: str, noise_factor: float
) -> Iterator[ResidualBlock]:
    """A recorded coordinate is the true one plus white noise and a random walk, whose robust steps allow jumps."""
    recorded, layout = block.recorded, block.layout
    stated_sigma_m = recorded.position_sigma_m[rows]
    if axis == 2:
        stated_sigma_m = np.where(
            recorded.has_altitude[rows], VERTICAL_SIGMA_FACTOR * stated_sigma_m, UNKNOWN_ALTITUDE_SIGMA_M
        )
    sigma_m, white_sigma_m = np.median(stated_sigma_m), stated_sigma_m.clip(max=MAX_WHITE_NOISE_M)
    center_columns, shift_column, drift_columns = (
        layout.centers[rows, axis],
        layout.datum_shift[axis],
        layout.gnss_drift[rows, axis],
    )
    errors_m = (block.cameras.centers_m - block.datum_shift_m - recorded.centers_m)[rows, axis]
    drift_m = block.gnss_drift_m[rows, axis]
    columns = [center_columns, shift_column, drift_columns]
    yield build_linear_block(columns, [1, -1, 1], errors_m + drift_m, white_sigma_m, group)

    intervals_s = np.abs(np.diff(recorded.time_s[rows])).clip(*DRIFT_INTERVAL_RANGE_S)
    step_sigma_m = DRIFT_PER_ROOT_S * sigma_m * np.sqrt(intervals_s)
    step_columns = [drift_columns[1:], drift_columns[:-1]]
    yield build_linear_block(step_columns, [1, -1], np.diff(drift_m), step_sigma_m, f"{group} drift")

    # The mean error can't be observed, and doesn't average out. It is at least as large as the visible ones.
    mean_sigma_m = max(sigma_m, drift_m.std(), np.median(white_sigma_m) * noise_factor)
    is_kept = np.abs(errors_m + drift_m) < GROSS_ERROR_SIGMAS * mean_sigma_m
    columns, row_sigma_m = [center_columns[is_kept], shift_column], mean_sigma_m * np.sqrt(is_kept.sum())
    mean_prior = build_linear_block(columns, [1, -1], errors_m[is_kept], row_sigma_m)
    yield replace(mean_prior, is_robust=False, is_mean_prior=True)


def compute_angle_errors_rad(recorded: Cameras, rotations: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The yaw, pitch and roll (n, 3) of `rotations` minus the recorded ones, and their world axes (n, 3, 3).

    The two tilts compare the vertical in camera axes, so they hold whatever the yaw's error.
    """
    up, recorded_up = rotations[:, 2], recorded.rotations[:, 2]
    # The pitch axis is level and as near as possible to the image's x axis.
    pitch_axis = normalize_vectors((1, 1e-6, 0) - recorded_up[:, :1] * recorded_up)
    tilt_directions = np.stack([np.cross(recorded_up, pitch_axis), pitch_axis], axis=1)
    tilts_rad = np.einsum("nkj,nj->nk", tilt_directions, up)
    tilt_axes = np.cross(np.einsum("nij,nkj->nki", rotations, tilt_directions), UP)
    difference = rotations @ recorded.rotations.transpose(0, 2, 1)
    yaw_rad = np.arctan2(difference[:, 1, 0] - difference[:, 0, 1], difference[:, 0, 0] + difference[:, 1, 1])
    return np.c_[yaw_rad, tilts_rad], np.concatenate([np.tile(UP, (len(up), 1, 1)), tilt_axes], axis=1)


def build_angle_priors(block: Block, factors: NoiseFactors) -> Iterator[ResidualBlock]:
    """A recorded angle is the true one plus a constant boresight error and white noise."""
    recorded, layout = block.recorded, block.layout
    errors_rad, axes = compute_angle_errors_rad(recorded, block.cameras.rotations)
    is_used = np.c_[recorded.has_yaw, recorded.has_tilt, np.ones(len(recorded), bool)]
    noise_rad = np.where(recorded.has_tilt[:, None], ANGLE_NOISE_RAD, UNTAGGED_ROLL_NOISE_RAD)
    for angle, name in enumerate(ANGLE_NAMES):
        rows = is_used[:, angle]
        residuals_rad = np.angle(np.exp(1j * (errors_rad[rows, angle] - block.boresight_rad[angle])))
        columns = [*layout.rotations[rows].T, layout.boresight[angle]]
        yield build_linear_block(columns, [*axes[rows, angle].T, -1], residuals_rad, noise_rad[rows, angle], name)
    # A mount that lets the camera sway is not trusted to be level on average either.
    sway_rad = np.median(noise_rad, axis=0) * [0, factors.get("pitch", 1), factors.get("roll", 1)]
    sigma_rad = np.maximum(BORESIGHT_SIGMA_RAD, sway_rad.clip(max=MAX_BORESIGHT_TILT_RAD))
    yield build_linear_block([layout.boresight], [1], block.boresight_rad, sigma_rad)


def build_ground_prior(block: Block, camera_index: IndexArray, normals: FloatArray) -> ResidualBlock:
    """The ground is level on average. `normals` (m, 3) are in camera axes. One straight strip has no other level."""
    world_normals = block.cameras.to_world(camera_index, normals)
    is_ground: BoolArray = world_normals[:, 2] > np.cos(MAX_GROUND_SLOPE_RAD)
    world_normals, columns = world_normals[is_ground], block.layout.rotations[camera_index[is_ground]]
    jacobian = np.cross(world_normals[:, None], np.eye(3)[:2])
    sigma_rad = GROUND_SLOPE_SIGMA_RAD * np.sqrt(len(columns))
    return ResidualBlock(columns.repeat(2, axis=0), jacobian.reshape(-1, 3), world_normals[:, :2].ravel(), sigma_rad)


def build_lens_priors(block: Block) -> Iterator[ResidualBlock]:
    """Only the focal length's prior is robust: resizing or zooming can put it far out."""
    columns, calibration = block.layout.calibration, block.calibration
    sigma = np.array([CALIBRATED_LENS_SIGMA if any(lens.distortion) else NOMINAL_LENS_SIGMA for lens in block.lenses])
    yield build_linear_block([columns[:, 0]], [1], calibration[:, 0], sigma[:, 0])
    yield replace(build_linear_block([columns[:, 1:]], [1], calibration[:, 1:], sigma[:, 1:]), is_robust=False)


def build_control_priors(block: Block, control_points_m: FloatArray) -> Iterator[ResidualBlock]:
    """`control_points_m` (k, 3) are the surveyed positions of the block's first k points."""
    layout, count = block.layout, len(control_points_m)
    residuals_m = block.points_m[:count] - control_points_m
    yield build_linear_block([layout.points[:count]], [1], residuals_m, CONTROL_SIGMA_M, "control")
    shift_sigma_m = DATUM_SHIFT_SIGMA_M if count else FIXED_SIGMA
    yield replace(build_linear_block([layout.datum_shift], [1], block.datum_shift_m, shift_sigma_m), is_robust=False)


def fix_poses(block: Block) -> Iterator[ResidualBlock]:
    """Leaves only the lenses and the points free."""
    columns = np.setdiff1d(np.arange(block.layout.camera_size), block.layout.calibration)
    yield build_linear_block([columns], [1], np.zeros(len(columns)), FIXED_SIGMA)
    yield from build_lens_priors(block)
