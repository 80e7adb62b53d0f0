"""Resamples one frame onto a metric grid along and across the track.

Heights come from the depth camera's own pixels. Colour is looked up for each cell, at the time its row was exposed.
Grids have shape (rows, columns), as in a `Strip`. Speeds are in metres per frame period, along the pose's y axis.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from permway.ballast.depth.mount import Mount, Shutter, build_pixel_rays
from permway.ballast.depth.rails import (
    align_pose_to_origin,
    backproject_depth,
    fill_rail_heads,
    refine_rails,
    transform_points,
)
from permway.ballast.depth.static_masks import MAX_TRACK_HEIGHT_M
from permway.ballast.depth.strip import (
    CELL_M,
    PIXELS_PER_CELL,
    Strip,
    compute_column_offsets_m,
    compute_local_mean,
    upsample_grid,
)
from permway.ballast.recording import Frame
from permway.ballast.recording.align import undistort_colour

MAX_REACH_M = 1.2  # along the track, from the centre of the image
# Tuned on simulated data.
_POINT_SPACING_M = 0.008
_CROP_MARGIN_M = 0.2  # beside the grid: covers sway, and the parallax of the rail heads
_UNMATCHED_FRACTION = 0.02  # at the image's left, which a stereo camera's right lens can't see: false matches lie deep
_MIN_HEIGHT_M = -1.0
_MIN_FILLED_HEIGHT_M = -0.05
_MIN_VALID_FRACTION = 0.03
_MIN_ROW_IN_VIEW_FRACTION = 0.1
_NADIR_SLOPE, _MIN_NADIR_WEIGHT = 0.25, 0.005
_OCCLUDED_COLOUR_WEIGHT = 0.02
_STATIC_MASK_LEVEL = 1  # of 255: static colour is used only where there is no other, as on the rails
_MIN_MEAN_GREY, _MAX_MEAN_GREY = 6, 210  # a darker image shows only noise, and in a lighter one stone is saturated
_MAX_STRETCH = 0.6  # bounds the shutter model, which is singular when the ground keeps pace with the readout


@dataclass(frozen=True)
class RectifiedFrame:
    pose: np.ndarray  # (4, 4), of the depth camera
    height_m: np.ndarray  # interpolated near valid cells, and the sleepers' level elsewhere
    valid_mask: np.ndarray  # float32, 1 or 0
    colour_bgr: np.ndarray | None  # (h, w, 3): the undistorted image; None if absent, dark or overexposed
    colour_delay: float  # of its timestamp after the depth image's, in frame periods


@dataclass(frozen=True)
class ColourMap:
    pixels: np.ndarray  # (rows, columns, 2): each cell's position in the colour image
    weight: np.ndarray  # 1 where the image shows the cell, 0 outside it, and near 0 in the static mask


def is_well_exposed(colour_bgr: np.ndarray) -> bool:
    return bool(_MIN_MEAN_GREY <= colour_bgr[::16, ::16].mean() <= _MAX_MEAN_GREY)


class Rectifier:
    """Holds the rays, the grid and the weights, which are the same for every frame."""

    def __init__(self, mount: Mount) -> None:
        self.mount = mount
        intrinsics, pose = mount.rig.depth.intrinsics, mount.rails.pose
        reach = round(MAX_REACH_M / CELL_M)
        x_m, y_m = np.meshgrid(compute_column_offsets_m(mount.column_count), (np.arange(-reach, reach) + 0.5) * CELL_M)
        cells = np.dstack([x_m, y_m, np.full_like(x_m, mount.ground_m)]).astype(np.float32)
        pixels = cv2.perspectiveTransform(cells, mount.build_depth_projection(pose))
        in_view_mask = cv2.inRange(pixels, (0, 0), (intrinsics.width - 1, intrinsics.height - 1)) > 0
        first, last = np.flatnonzero(in_view_mask.mean(axis=1) > _MIN_ROW_IN_VIEW_FRACTION)[[0, -1]]
        centre_y_m = y_m[in_view_mask[:, mount.column_count // 2], 0]
        self.rows = range(first - reach, last + 1 - reach)
        self.reach_m = float(centre_y_m[0]), float(centre_y_m[-1])  # of the image, along the track's centre
        self.ground_cells = cells[first : last + 1]  # (rows, columns, 3)
        self._x_m, self._y_m, _ = cv2.split(self.ground_cells)

        self._stride_px = stride_px = max(1, round(_POINT_SPACING_M * intrinsics.fx / mount.height_m))
        margin_px = _CROP_MARGIN_M * intrinsics.fx / mount.height_m
        left, top = np.maximum((pixels[in_view_mask].min(axis=0) - margin_px) / stride_px, 0).astype(int)
        right, bottom = ((pixels[in_view_mask].max(axis=0) + margin_px) / stride_px).astype(int)
        self._crop = np.s_[top:bottom, left:right]
        self._rays = build_pixel_rays(intrinsics, stride_px, mount.depth_bias)[self._crop].copy()
        excluded_mask = mount.static_depth_mask.copy()
        if mount.shoulder_column_count:
            excluded_mask[:, : round(_UNMATCHED_FRACTION * intrinsics.width)] = True
        self._moving_mask = (~excluded_mask[::stride_px, ::stride_px][self._crop]).astype(np.float32)

        # Frames fade in and out so as to leave no seam, and weigh most at nadir, where nothing is occluded.
        fade = np.sqrt(np.sin(np.pi * (np.arange(len(self.rows)) + 0.5) / len(self.rows)))[:, None]
        nadir_weight = np.exp(-(((self._y_m - pose[1, 3]) / mount.height_m / _NADIR_SLOPE) ** 2))
        self._weight = (fade * (nadir_weight + _MIN_NADIR_WEIGHT)).astype(np.float32)

        colour = mount.colour_intrinsics
        self._blur_px = round(_POINT_SPACING_M * colour.fx / mount.height_m) | 1
        static_mask = np.zeros((1, 1), bool) if mount.static_colour_mask is None else mount.static_colour_mask
        levels = np.where(static_mask, _STATIC_MASK_LEVEL, 255).astype(np.uint8)
        self._colour_levels = cv2.resize(levels, (colour.width, colour.height), interpolation=cv2.INTER_NEAREST)
        colour_rows = cv2.perspectiveTransform(self.ground_cells, mount.build_colour_projection(pose))[..., 1]
        self._row_phase = (colour_rows + 0.5) / colour.height - 0.5  # -0.5 at the first row read, 0.5 at the last
        self._phase_gradient = np.gradient(self._row_phase, CELL_M, axis=0)
        self.phase_per_m = float(np.median(self._phase_gradient))  # along the track; 0 if the rows run along it

    def rectify_frame(self, frame: Frame) -> RectifiedFrame | None:
        """Return None if the frame has almost no depth."""
        mount = self.mount
        depth_m = frame.depth_m[:: self._stride_px, :: self._stride_px][self._crop] * self._moving_mask
        points = rail_points = backproject_depth(depth_m, self._rays)
        if mount.has_polished_rails:
            filled_m = fill_rail_heads(depth_m, mount.rig.depth.intrinsics.fx / self._stride_px)
            rail_points = backproject_depth(filled_m * self._moving_mask, self._rays)
        pose = align_pose_to_origin((refine_rails(rail_points, mount.rails) or mount.rails).pose, mount.ground_m)
        if mount.has_polished_rails:  # a polished check rail is filled too, while water stays unobserved
            points = np.where(transform_points(rail_points, pose)[:, 2:] > _MIN_FILLED_HEIGHT_M, rail_points, points)
        height_m, valid_mask = self._rasterize_points(points, pose)
        if cv2.mean(valid_mask)[0] < _MIN_VALID_FRACTION:
            return None
        colour_bgr, delay = frame.colour_bgr, 0.0
        if colour_bgr is None or not is_well_exposed(colour_bgr):
            return RectifiedFrame(pose, height_m, valid_mask, None, delay)
        if frame.time_s is not None and frame.colour_time_s is not None:
            delay = (frame.colour_time_s - frame.time_s) / mount.frame_period_s
        return RectifiedFrame(pose, height_m, valid_mask, undistort_colour(colour_bgr, mount.rig), delay)

    def map_colour(self, frame: RectifiedFrame, speed: float, shutter: Shutter, offset_m: float = 0) -> ColourMap:
        """`offset_m` is how much further along the track colour was taken than `shutter` and the timestamps give."""
        y_m = self._y_m
        if speed or offset_m:
            # A cell's row depends on the distance moved, and that distance on the row: solved to first order.
            moved_m = self._row_phase * (speed * shutter.readout)
            moved_m += speed * (shutter.delay + frame.colour_delay) + offset_m
            y_m = y_m - moved_m / np.maximum(1 + speed * shutter.readout * self._phase_gradient, 1 - _MAX_STRETCH)
        projection = self.mount.build_colour_projection(frame.pose)
        pixels = cv2.perspectiveTransform(cv2.merge([self._x_m, y_m, frame.height_m]), projection)
        return ColourMap(pixels, cv2.remap(self._colour_levels, pixels, None, cv2.INTER_NEAREST) / np.float32(255))

    def blur_to_grey(self, colour_bgr: np.ndarray) -> np.ndarray:
        """Return a grey image that can be sampled once per cell without aliasing."""
        return cv2.blur(cv2.cvtColor(colour_bgr, cv2.COLOR_BGR2GRAY), (self._blur_px, self._blur_px))

    def build_strip(self, frame: RectifiedFrame, colour_map: ColourMap | None, position_m: float) -> Strip:
        """Place the frame at `position_m` along the track, to a fraction of a cell."""
        row_shift = round(position_m / CELL_M)
        subcell_shift = np.array([[1, 0, 0], [0, 1, position_m / CELL_M - row_shift]])

        def shift_grid(grid: np.ndarray) -> np.ndarray:
            return cv2.warpAffine(grid, subcell_shift, frame.height_m.shape[::-1], borderMode=cv2.BORDER_REPLICATE)

        weight = self._weight * (shift_grid(frame.valid_mask) > 0.5)
        if colour_map is None or frame.colour_bgr is None:
            colour_bgr = np.zeros((*np.multiply(weight.shape, PIXELS_PER_CELL), 3), np.uint8)
            colour_weight = np.zeros_like(weight)
        else:
            x_px, y_px = (upsample_grid(shift_grid(grid)) for grid in cv2.split(colour_map.pixels))
            colour_bgr = cv2.remap(frame.colour_bgr, x_px, y_px, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            colour_weight = colour_map.weight * (weight + _OCCLUDED_COLOUR_WEIGHT * self._weight)
        return Strip(self.rows.start + row_shift, shift_grid(frame.height_m), weight, colour_bgr, colour_weight)

    def _rasterize_points(self, points: np.ndarray, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's mean height and the valid mask. What a sleeper or a rail occludes stays invalid."""
        row_count, column_count = self._x_m.shape
        to_cells = np.diag([1 / CELL_M, 1 / CELL_M, 1, 1])
        to_cells[:3, 3] = column_count / 2, -self.rows.start, -self.mount.ground_m
        cells = transform_points(points, to_cells @ pose)[None]
        upper_bounds = (column_count - 0.01, row_count - 0.01, MAX_TRACK_HEIGHT_M - self.mount.ground_m)
        is_inside = cv2.inRange(cells, (0, 0, _MIN_HEIGHT_M), upper_bounds)[0] > 0
        columns, rows, heights_m = (channel[0] for channel in cv2.split(cells))
        # Points outside the grid go to one extra cell, which is quicker than removing them.
        indices = np.where(is_inside, np.floor(rows) * column_count + np.floor(columns), self._x_m.size).astype(np.intp)
        totals = np.zeros(self._x_m.size + 1, np.complex64)  # one scatter gives both the sum and the count
        np.add.at(totals, indices, heights_m + 1j)
        sums_m, counts = cv2.split(totals[:-1].view(np.float32).reshape(row_count, column_count, 2))
        hit_mask = np.minimum(counts, 1)
        height_m = sums_m / np.maximum(counts, 1)
        height_m += (1 - hit_mask) * compute_local_mean(height_m, hit_mask, (3, 3), prior_weight=1e-4)
        # Far from the camera, points are slightly further apart than cells.
        return height_m + np.float32(self.mount.ground_m), cv2.morphologyEx(hit_mask, cv2.MORPH_CLOSE, np.ones((3, 3)))
