"""A simulated depth camera. Its constants were chosen by inspection, to resemble a RealSense D435."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from permway.demo.track_model import RAIL_SEAT_M, TEXEL_M, TrackModel

_WIDTH_PX, _HEIGHT_PX = 848, 480
# A stereo camera's errors grow with the square of the depth. These are at 1 m.
_DEPTH_NOISE_SIGMA_M = 0.0045
_DEPTH_BIAS_SIGMA_M = 0.003
_DROPOUT_Z_SCORE = 1.7  # a pixel whose dropout noise exceeds this has no reading
_OCCLUDING_STEP_M = 0.04  # a larger step in depth hides ground from the second lens
_LAYER_MM = 15  # the height resolution of the ray casting
_RENDER_RADIUS_M = 3  # along the track; beyond the field of view
_RAIL_TOP_M = 0.02  # the depth of a rail head's polished part
_FOCAL_BASELINE_PX_M = 425 * 0.05  # disparity times depth; kept at any resolution, so that depth is as precise
_MAX_DISPARITY_PX, _MATCH_WINDOW_RAD, _MIN_UNIQUENESS_PERCENT = 32, 0.02, 8
_DOT_FRACTION, _DOT_SIGMA_PX, _DOT_BRIGHTNESS, _INFRARED_NOISE_SIGMA = 0.06, 0.7, 1.0, 2.0


class _FixedPart(NamedTuple):
    box: tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the image
    height_m: float | None  # above the rail tops; None gives no depth
    colour_bgr: tuple[int, int, int]


FIXED_PARTS = {
    "axle": [_FixedPart((0, 0.74, 1, 0.82), 0.15, (30, 180, 225))],
    "wheels": [_FixedPart((left, 0.66, left + 0.13, 0.9), 0.25, (40, 40, 45)) for left in (0.04, 0.83)],
    "frame": [_FixedPart((0.58, 0, 0.62, 0.4), 0.4, (30, 30, 190)), _FixedPart((0, 0, 1, 0.06), 0.4, (30, 30, 190))],
    "feet": [_FixedPart((left, 0.86, left + 0.05, 1), -0.08, (25, 30, 35)) for left in (0.4, 0.53)],
    "smear": [_FixedPart((0.3, 0.3, 0.38, 0.45), None, (95, 105, 115))],
}


class _View(NamedTuple):
    """What each pixel's ray meets, as (height, width) images."""

    colour_bgr: np.ndarray
    depth_m: np.ndarray
    height_m: np.ndarray
    water_mask: np.ndarray


@dataclass(frozen=True)
class RecordingSpec:
    seed: int = 0
    height_m: float = 1.5  # above the sleepers
    tilt_deg: float = 3  # forwards
    roll_deg: float = 0
    yaw_deg: float = 0  # 90 lays the image's long side along the track
    step_m: float = 0.25  # between frames, on average
    backwards: bool = False  # from the last bay to the first
    rolls_back: bool = False  # stops halfway, and rolls back a little
    stationary_frame_count: int = 0  # frames of standing still, before setting off and again halfway
    hard_sun: bool = False  # with the trolley's own shadow
    colour: bool = True
    exposure: float = 1.0
    colour_noise_sigma: float = 0.0  # the colour camera's noise, in grey levels
    blur_m: float = 0.0  # how far the trolley moves during an exposure
    depth_noise_scale_px: float = 7.05  # the depth noise's correlation length, in an image 848 px wide
    edge_holes: bool = False  # no depth where a step hides the ground from a stereo camera's second lens
    polished_rails: bool = False  # whose heads give no depth
    lost_frames: range = range(0)
    width_px: int = 848
    focal_px: float = 612  # in an image 848 px wide. A D435's colour camera has 612, and its depth camera 425.
    shake_deg: float = 0.2  # the standard deviation of each angle, from frame to frame
    readout: float = 0.0  # the colour camera's rolling shutter, in frame periods; about 0.9 at 30 frames a second
    colour_delay: float = 0.0  # of the colour image's middle row after the depth image, in frame periods
    stereo: bool = False  # depth by matching two infrared images, in place of true depth plus noise
    fixed_parts: tuple[str, ...] = ()  # keys of FIXED_PARTS


class DepthCamera:
    def __init__(self, spec: RecordingSpec, rng: np.random.Generator) -> None:
        self._spec, self._rng = spec, rng
        self.size = width, height = spec.width_px, 2 * round(spec.width_px * _HEIGHT_PX / 2 / _WIDTH_PX)
        focal_px = spec.focal_px * width / _WIDTH_PX
        self.matrix = np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]])
        u, v = np.meshgrid(np.linspace(-1, 1, width, dtype="f4"), np.linspace(-1, 1, height, dtype="f4"))
        self._rays = np.dstack([u * self.matrix[0, 2] / focal_px, v * self.matrix[1, 2] / focal_px, np.ones_like(u)])
        self._rays = self._rays.astype(np.float32)
        coefficients = rng.normal(0, _DEPTH_BIAS_SIGMA_M, 5).tolist()
        terms = u * u, v * v, u * v, v**3, u * v * v
        self._depth_bias_m = sum(coefficient * term for coefficient, term in zip(coefficients, terms, strict=True))
        shadow = (np.abs(v - 0.25 * u - 0.1) < 0.16) | (np.abs(u - 0.35) < 0.04)
        illumination = cv2.blur(1 - np.float32(0.6 * spec.hard_sun) * shadow, (5, 5))
        self._illumination = cv2.cvtColor(illumination, cv2.COLOR_GRAY2BGR)
        self._row_times = spec.readout * v / 2 + spec.colour_delay  # (height, width), in frame periods
        dots = np.random.default_rng(0).random(u.shape) < _DOT_FRACTION
        self._projector_dots = cv2.GaussianBlur(dots.astype(np.float32), None, _DOT_SIGMA_PX) * _DOT_BRIGHTNESS

    def sample_pose(self, along_m: float, sway_m: float) -> np.ndarray:
        """Return the (4, 4) transform from camera to track, for an image whose centre is `along_m` down the track."""
        spec, pose = self._spec, np.eye(4)
        angles = np.array([spec.yaw_deg, spec.roll_deg, spec.tilt_deg]) + self._rng.normal(0, spec.shake_deg, 3)
        pose[:3, :3] = Rotation.from_euler("zyx", angles, degrees=True).as_matrix() @ np.diag([1, -1, -1])
        target_offset_m = spec.height_m * pose[:2, 2] / -pose[2, 2]
        pose[:3, 3] = (
            sway_m - target_offset_m[0],
            along_m - target_offset_m[1],
            RAIL_SEAT_M + spec.height_m + self._rng.normal(0, 0.002),
        )
        return pose

    def render_frame(self, model: TrackModel, pose: np.ndarray, speed: float) -> tuple[np.ndarray, np.ndarray]:
        """Return colour, (height, width, 3) BGR, and depth, (height, width) in millimetres.

        `speed` is along y, in metres per frame period. Depth has a global shutter, and is aligned to a still colour
        camera, as the RealSense SDK aligns it.
        """
        spec, rng = self._spec, self._rng
        view = self._render_view(model, pose)
        colour_bgr = self._render_view(model, pose, speed).colour_bgr if self._row_times.any() else view.colour_bgr
        gain = spec.exposure * rng.normal(1, 0.03)
        colour_bgr = cv2.multiply(colour_bgr, self._illumination, scale=gain, dtype=cv2.CV_8U)
        if spec.colour_noise_sigma:
            noise = spec.colour_noise_sigma * rng.standard_normal(view.depth_m.shape, "f4")
            colour_bgr = cv2.add(colour_bgr, cv2.cvtColor(noise, cv2.COLOR_GRAY2BGR), dtype=cv2.CV_8U)
        depth_m = self._match_stereo(model, pose, view) if spec.stereo else self._add_depth_noise(view)
        depth_m += self._depth_bias_m * view.depth_m**2 * (depth_m > 0)
        depth_m[view.water_mask] = 0
        if spec.polished_rails:
            depth_m[_mask_rail_tops(view, model)] = 0
        for part in (part for name in spec.fixed_parts for part in FIXED_PARTS[name]):
            left, top, right, bottom = np.multiply(part.box, self.size * 2).astype(int)
            region = np.s_[top:bottom, left:right]
            colour_bgr[region] = np.minimum(gain * np.array(part.colour_bgr), 255)
            depth_m[region] = 0 if part.height_m is None else (part.height_m - pose[2, 3]) / pose[2, 2]
        return colour_bgr, (1000 * depth_m + 0.5).astype(np.uint16)

    def _render_view(self, model: TrackModel, pose: np.ndarray, speed: float = 0) -> _View:
        first_row = max(0, round((pose[1, 3] - _RENDER_RADIUS_M) / TEXEL_M))
        rows = slice(first_row, round((pose[1, 3] + _RENDER_RADIUS_M) / TEXEL_M))
        from_texels = np.diag([TEXEL_M, TEXEL_M, 1, 1])
        from_texels[:2, 3] = TEXEL_M * (1 - model.height_m.shape[1]) / 2, (rows.start + 0.5) * TEXEL_M
        to_texels = np.linalg.inv(from_texels) @ pose
        # The rolling shutter moves each row's ray origin. Its equivalent at the ground's distance is a shear.
        shutter_shear = np.eye(4)
        row_slope = self._spec.readout * self.matrix[1, 1] / self.size[1]
        shutter_shear[:3, 1:3] += (
            np.outer(pose[1, :3], [row_slope, self._spec.colour_delay]) * speed / self._spec.height_m
        )
        height_m = cv2.resize(self._cast_rays(model.height_m[rows], to_texels @ shutter_shear), self.size)
        depth_m = (height_m - np.float32(pose[2, 3])) / cv2.transform(self._rays, pose[2:3, :3])
        texels = cv2.transform(self._rays * depth_m[..., None], to_texels[:2])
        texels[..., 1] += speed / TEXEL_M * self._row_times
        colour_bgr = cv2.remap(model.colour_bgr[rows], texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        water_mask = cv2.remap(model.water_mask[rows], texels, None, cv2.INTER_NEAREST) > 0
        return _View(colour_bgr, depth_m, height_m, water_mask)

    def _add_depth_noise(self, view: _View) -> np.ndarray:
        spec = self._spec
        shape = round(_HEIGHT_PX / spec.depth_noise_scale_px), round(_WIDTH_PX / spec.depth_noise_scale_px)
        noise, dropout = (cv2.resize(self._rng.standard_normal(shape, "f4"), self.size) for _ in range(2))
        if spec.edge_holes:
            dropout[view.depth_m - np.roll(view.depth_m, -self.size[0] // 200, axis=1) > _OCCLUDING_STEP_M] = np.inf
        depth_m = (
            cv2.GaussianBlur(view.depth_m, None, self.size[0] / 400) + _DEPTH_NOISE_SIGMA_M * noise * view.depth_m**2
        )
        return depth_m * (dropout <= _DROPOUT_Z_SCORE)

    def _match_stereo(self, model: TrackModel, pose: np.ndarray, left: _View) -> np.ndarray:
        """Return depth that is worst on smooth sleepers and bright rails, has widened edges and correlated errors."""
        right_pose = pose.copy()
        right_pose[:3, 3] += pose[:3, 0] * _FOCAL_BASELINE_PX_M / self.matrix[0, 0]
        right = self._render_view(model, right_pose)
        u, v = np.meshgrid(*(np.arange(length, dtype="f4") for length in self.size))
        right_dots = cv2.remap(self._projector_dots, u + _FOCAL_BASELINE_PX_M / right.depth_m, v, cv2.INTER_LINEAR)
        images = []
        for view, dots in (left, self._projector_dots), (right, right_dots):
            albedo = cv2.GaussianBlur(
                cv2.cvtColor(view.colour_bgr, cv2.COLOR_BGR2GRAY).astype("f4"), None, _DOT_SIGMA_PX
            )
            is_matt = ~_mask_rail_tops(view, model)  # a rail head mirrors the dots away
            infrared = albedo * (0.7 + dots * is_matt) + _INFRARED_NOISE_SIGMA * self._rng.standard_normal(
                u.shape, "f4"
            )
            images.append(np.pad(np.clip(infrared, 0, 255).astype(np.uint8), ((0, 0), (_MAX_DISPARITY_PX, 0)), "edge"))
        window_px = max(round(_MATCH_WINDOW_RAD * self.matrix[0, 0]) | 1, 5)
        matcher = cv2.StereoBM.create(_MAX_DISPARITY_PX, window_px)
        matcher.setUniquenessRatio(_MIN_UNIQUENESS_PERCENT)
        disparity_px = matcher.compute(*images)[:, _MAX_DISPARITY_PX:] / np.float32(16)
        return _FOCAL_BASELINE_PX_M / np.maximum(disparity_px, 1) * (disparity_px > 1)

    def _cast_rays(self, height_m: np.ndarray, to_texels: np.ndarray) -> np.ndarray:
        """Return the height in metres at which each ray meets the ground, at half resolution, layer by layer."""
        height_mm = (1000 * height_m).astype(np.int16)
        min_mm = int(height_mm.min())
        rise_mm = (height_mm - min_mm).view(np.uint16)  # OpenCV warps unsigned integers three times as fast
        size = self.size[0] // 2, self.size[1] // 2
        to_half_resolution = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25], [0, 0, 1]])
        projection = to_half_resolution @ self.matrix @ np.linalg.inv(to_texels)[:3]
        hits_mm = np.zeros(size[::-1], np.uint16)
        for level_mm in range(0, rise_mm.max() + 1, _LAYER_MM):
            layer = projection @ [[1, 0, 0], [0, 1, 0], [0, 0, (min_mm + level_mm + _LAYER_MM / 2) / 1000], [0, 0, 1]]
            ground_mm = cv2.warpPerspective(rise_mm, layer, size, None, cv2.INTER_NEAREST, cv2.BORDER_REFLECT)
            cv2.copyTo(np.minimum(ground_mm, level_mm + _LAYER_MM), (ground_mm >= level_mm).view(np.uint8), hits_mm)
        return (hits_mm + np.float32(min_mm)) / np.float32(1000)


def _mask_rail_tops(view: _View, model: TrackModel) -> np.ndarray:
    return np.abs(view.height_m - model.rail_top_m) < _RAIL_TOP_M
