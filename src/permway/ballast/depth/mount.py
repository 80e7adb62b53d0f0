"""What calibration finds: how the cameras ride over the track, and their errors."""

from dataclasses import dataclass, replace

import numpy as np

from permway.ballast.depth.rails import HEAD_WIDTH_M, Rails
from permway.ballast.depth.strip import CELL_M
from permway.ballast.recording import Intrinsics, Rig

BEYOND_GAUGE_M = 0.12  # how far the strip extends outside each rail head's inner face
DEPTH_BIAS_POWERS = [(power, degree - power) for degree in (2, 3, 4) for power in range(degree + 1)]
NO_DEPTH_BIAS = (0.0,) * len(DEPTH_BIAS_POWERS)
TYPICAL_RAIL_HEIGHT_M = 0.17
_SWAY_ALLOWANCE_M = 0.1
# From a rail head's inner face: the least that shows a narrow shoulder fall away, and the most that is measured.
_MIN_SHOULDER_VIEW_M, _MAX_SHOULDER_VIEW_M = 0.9, 1.8


@dataclass(frozen=True)
class Shutter:
    """When each row of a colour image is exposed, in frame periods."""

    readout: float = 0.0  # from the first row to the last; 0 for a global shutter
    delay: float = 0.0  # of the middle row after the depth image, beyond what their timestamps give
    is_resolved: bool = False  # whether depth determined these values


@dataclass(frozen=True)
class Mount:
    """The mean over a recording. Along the track, 0 is the centre of the depth image."""

    rig: Rig
    rails: Rails  # the depth camera's pose, and the apparent gauge
    gauge_m: float
    ground_m: float  # the approximate height of the sleepers
    static_depth_mask: np.ndarray  # (depth height, depth width): pixels that show the trolley
    static_colour_mask: np.ndarray | None = None  # over the colour image, at any resolution
    depth_bias: tuple[float, ...] = NO_DEPTH_BIAS  # coefficients of `compute_depth_bias_terms`, relative to depth
    has_polished_rails: bool = False  # whose heads give no depth
    shutter: Shutter = Shutter()
    frame_period_s: float = np.inf  # infinite without timestamps
    shoulder_column_count: int = 0  # by which the strip is wider than BEYOND_GAUGE_M, on each side

    @property
    def height_m(self) -> float:
        return float(self.rails.pose[2, 3] - self.ground_m)

    @property
    def column_count(self) -> int:
        return 2 * (round((self.gauge_m / 2 + BEYOND_GAUGE_M) / CELL_M) + self.shoulder_column_count)

    @property
    def track_columns(self) -> slice:
        """The strip's columns without the shoulders."""
        return slice(self.shoulder_column_count, self.column_count - self.shoulder_column_count)

    @property
    def colour_intrinsics(self) -> Intrinsics:
        return (self.rig.colour or self.rig.depth).intrinsics

    def build_depth_projection(self, pose: np.ndarray) -> np.ndarray:
        """Return the (3, 4) matrix from track coordinates to depth pixels."""
        return self.rig.depth.intrinsics.matrix @ np.linalg.inv(pose)[:3]

    def build_colour_projection(self, pose: np.ndarray) -> np.ndarray:
        """Return the (3, 4) matrix from track coordinates to undistorted colour pixels. `pose` is depth's."""
        return self.colour_intrinsics.matrix @ (self.rig.depth_to_colour @ np.linalg.inv(pose))[:3]


def include_shoulders(mount: Mount) -> Mount:
    """Widen the strip to the depth camera's view, if that reaches a shoulder. Otherwise the strip stays narrow."""
    intrinsics, pose = mount.rig.depth.intrinsics, mount.rails.pose
    width, height = intrinsics.width, intrinsics.height
    edge_pixels = [(0, height / 2, 1), (width, height / 2, 1), (width / 2, 0, 1), (width / 2, height, 1)]
    rays = edge_pixels @ np.linalg.inv(intrinsics.matrix).T @ pose[:3, :3].T
    rays = rays[rays[:, 2] < 0]
    view_m = np.abs(pose[0, 3] - mount.height_m * rays[:, 0] / rays[:, 2]).max() - mount.gauge_m / 2
    if view_m < _MIN_SHOULDER_VIEW_M:
        return mount
    view_m = min(view_m + 2 * _SWAY_ALLOWANCE_M, _MAX_SHOULDER_VIEW_M)  # lower ground is in view further out
    return replace(mount, shoulder_column_count=round((view_m - BEYOND_GAUGE_M) / CELL_M))


def compute_min_height_m(across_px: float, focal_px: float, gauge_m: float) -> float:
    """Return the height above the sleepers at which a level camera keeps both rail heads in view as it sways."""
    return (gauge_m + 2 * HEAD_WIDTH_M + _SWAY_ALLOWANCE_M) * focal_px / across_px + TYPICAL_RAIL_HEIGHT_M


def compute_depth_bias_terms(pixels: np.ndarray, intrinsics: Intrinsics) -> np.ndarray:
    """Return the monomials of DEPTH_BIAS_POWERS, (..., terms), at `pixels`, (..., 2)."""
    u = 2 * (pixels[..., 0] - intrinsics.cx) / intrinsics.width
    v = 2 * (pixels[..., 1] - intrinsics.cy) / intrinsics.height
    u_powers, v_powers = ([np.ones_like(w), w, w * w, w * w * w, w * w * w * w] for w in (u, v))
    return np.stack([u_powers[i] * v_powers[j] for i, j in DEPTH_BIAS_POWERS], axis=-1)


def build_pixel_rays(
    intrinsics: Intrinsics, stride_px: int, depth_bias: tuple[float, ...] = NO_DEPTH_BIAS
) -> np.ndarray:
    """Return the point that every `stride_px`th pixel observes when it reads 1 m, (rows, columns, 3)."""
    v, u = np.mgrid[0 : intrinsics.height : stride_px, 0 : intrinsics.width : stride_px].astype(np.float32)
    rays = np.dstack([(u - intrinsics.cx) / intrinsics.fx, (v - intrinsics.cy) / intrinsics.fy, np.ones_like(u)])
    if any(depth_bias):
        rays /= (
            1 + (compute_depth_bias_terms(np.dstack([u, v]), intrinsics) @ np.array(depth_bias, np.float32))[..., None]
        )
    return rays
