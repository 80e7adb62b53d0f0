"""A cloud as a `StripSource`: the points beside the track's axis, resampled along and across it."""

from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from permway.ballast.cloud.axis import TrackAxis
from permway.ballast.cloud.buckets import BUCKET_BITS, BUCKET_M, BucketIndex, Points, pack_keys, unpack_keys
from permway.ballast.cloud.colours import average_colours, shade_if_blurred
from permway.ballast.cloud.levelling import level_on_rails
from permway.ballast.depth.bays import StripReader
from permway.ballast.depth.strip import CELL_M, Strip

COLUMN_COUNT = 560  # holds both shoulders of broad gauge
SEEN_RADIUS_M = 0.06  # a cell is seen if a point lies this near
_HALF_WIDTH_M = COLUMN_COUNT * CELL_M / 2
_MAX_BUCKET_POINT_COUNT = 170_000  # about one for each cell
_MAX_HEIGHT_M, _MIN_HEIGHT_M = 0.06, -1.5  # from the rail tops; whatever is higher is a vehicle, a wire or a person
_SAMPLE_STEP_M = 0.4
# A stray point has few others in the 3 x 3 x 3 voxels around it. Tuned on simulated data.
_VOXEL_ROWS, _VOXEL_COLUMNS, _VOXEL_HEIGHT_M = 16, 8, 0.04
_MIN_NEIGHBOUR_COUNT, _MIN_NEIGHBOUR_FRACTION = 2, 0.03  # the fraction is of the points at all heights


@dataclass(frozen=True)
class CloudStrips:
    index: BucketIndex
    axis: TrackAxis
    rail_spacing_m: float  # between the heads' centres
    column_count: int = COLUMN_COUNT

    def select_rows(self, rows: range) -> CloudStrips:
        axis = self.axis.select_range(rows.start * CELL_M - 1, rows.stop * CELL_M + 1)
        positions_m = np.arange(rows.start * CELL_M, rows.stop * CELL_M + _SAMPLE_STEP_M, _SAMPLE_STEP_M)
        # The square around each sample is smaller than two buckets, so its 3 x 3 points touch all that it does.
        steps_m = (np.mgrid[-1:2, -1:2].reshape(2, -1).T) * (_HALF_WIDTH_M + _SAMPLE_STEP_M)
        samples_m = axis.interpolate_points_m(positions_m)[:, None, :2] + steps_m
        keys = np.unique(pack_keys(*(samples_m.reshape(-1, 2) // BUCKET_M).astype(np.int64).T))
        return replace(self, index=self.index.select_buckets(keys), axis=axis)

    def open_reader(self) -> StripReader:
        return self._read_strip

    def _read_strip(self, rows: range) -> Strip:
        source = self.select_rows(rows)
        origin_mm = np.min(unpack_keys(source.index.keys), axis=1, initial=1 << 31) << BUCKET_BITS
        build_strip = partial(source._build_strip, rows, origin_mm)
        return source.index.process_points(build_strip, origin_mm, _MAX_BUCKET_POINT_COUNT)

    def _build_strip(self, rows: range, origin_mm: np.ndarray, points: Points) -> Strip:
        shape = len(rows), self.column_count
        indices, cells, heights_m = _project_points(points, origin_mm, self.axis, rows)
        heights_m = level_on_rails(cells, heights_m, rows, self.column_count, self.rail_spacing_m)
        labels, nearest_labels, seen_mask = _label_cells(cells, shape)
        counts = np.maximum(np.bincount(labels, minlength=1), 1)
        height_m = (np.bincount(labels, heights_m, 1) / counts).astype(np.float32).take(nearest_labels)
        weight = seen_mask.astype(np.float32)
        colours = average_colours(points.colours[indices], labels, counts, self.index)
        if colours is None:
            return Strip(rows.start, height_m, weight, np.zeros((*shape, 3), np.uint8), np.zeros_like(weight))
        colour_bgr = shade_if_blurred(colours.take(nearest_labels, axis=0), height_m, weight)
        return Strip(rows.start, height_m, weight, colour_bgr, weight)


def _project_points(
    points: Points, origin_mm: np.ndarray, axis: TrackAxis, rows: range
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of the points on the strip's surface, their flat cell indices, and their heights.

    The axis is nearly straight over one strip. So each point is located against the chord, and corrected from tables.
    """
    positions_m = np.arange(rows.start, rows.stop + 1) * CELL_M
    axis_m = axis.interpolate_points_m(positions_m) - np.r_[origin_mm / 1000, 0]
    chord_m = axis_m[-1, :2] - axis_m[0, :2]
    rotation = np.array([chord_m, chord_m[::-1] * [1, -1]]) / np.hypot(*chord_m)  # to along the chord and right of it
    axis_cells = (axis_m[:, :2] - axis_m[0, :2]) @ rotation.T / CELL_M
    x_mm, y_mm = points.x_mm.astype(np.float32), points.y_mm.astype(np.float32)
    along, across = (
        x_mm * float(a / CELL_M / 1000) + y_mm * float(b / CELL_M / 1000) - float(axis_m[0, :2] @ (a, b) / CELL_M)
        for a, b in rotation
    )
    reach = COLUMN_COUNT / 2 + np.abs(axis_cells[:, 1]).max()
    indices = np.flatnonzero((np.abs(across) < reach) & (along >= 0) & (along < axis_cells[-1, 0]))
    along, across = along[indices], across[indices]

    steps = np.arange(int(axis_cells[-1, 0]) + 2) + 0.5
    turns_rad = np.interp(positions_m, axis.positions_m, axis.headings_rad) - np.arctan2(chord_m[1], chord_m[0])
    row_shifts, axis_across, sines, cosines = (
        np.interp(steps, axis_cells[:, 0], values).astype(np.float32)
        for values in (
            np.arange(len(axis_m)) - axis_cells[:, 0],
            axis_cells[:, 1],
            np.sin(turns_rad),
            np.cos(turns_rad),
        )
    )
    step_indices = along.astype(np.intp)
    across -= axis_across.take(step_indices)
    along += row_shifts.take(step_indices) - across * sines.take(step_indices)
    across *= cosines.take(step_indices)

    # Rotate about the axis, so that heights are perpendicular to the plane of the rail tops.
    row_indices = along.astype(np.intp)
    cants_rad = np.arctan(np.interp(positions_m, axis.positions_m, axis.cross_slopes))
    sine, cosine, axis_z = (
        values.astype(np.float32).take(row_indices, mode="clip")
        for values in (np.sin(cants_rad), np.cos(cants_rad), axis_m[:, 2] / CELL_M)
    )
    up = points.z_mm[indices].astype(np.float32) * (1 / CELL_M / 1000) - axis_z
    columns, heights_m = across * cosine + up * sine + COLUMN_COUNT / 2, (up * cosine - across * sine) * CELL_M

    is_inside = (along >= 0) & (row_indices < len(rows)) & (columns >= 0) & (columns < COLUMN_COUNT)
    kept = np.flatnonzero(is_inside & (heights_m > _MIN_HEIGHT_M) & (heights_m < _MAX_HEIGHT_M))
    row_indices, column_indices, heights_m = row_indices[kept], columns[kept].astype(np.intp), heights_m[kept]
    is_surface = _mask_surface_points(row_indices, column_indices, heights_m, len(rows))
    return indices[kept[is_surface]], (row_indices * COLUMN_COUNT + column_indices)[is_surface], heights_m[is_surface]


def _mask_surface_points(rows: np.ndarray, columns: np.ndarray, heights_m: np.ndarray, row_count: int) -> np.ndarray:
    layer_count = int((_MAX_HEIGHT_M - _MIN_HEIGHT_M) / _VOXEL_HEIGHT_M) + 2
    shape = row_count // _VOXEL_ROWS + 1, COLUMN_COUNT // _VOXEL_COLUMNS, layer_count
    layers = ((heights_m - _MIN_HEIGHT_M) / _VOXEL_HEIGHT_M).astype(np.intp)
    voxels = (rows // _VOXEL_ROWS * shape[1] + columns // _VOXEL_COLUMNS) * layer_count + layers
    counts = np.bincount(voxels, minlength=np.prod(shape)).astype(np.float32).reshape(shape)
    counts = cv2.boxFilter(counts, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
    min_counts = np.maximum(_MIN_NEIGHBOUR_FRACTION * counts.sum(axis=2, keepdims=True), _MIN_NEIGHBOUR_COUNT)
    counts = cv2.boxFilter(counts.reshape(-1, layer_count), -1, (3, 1), normalize=False).reshape(shape)
    return (counts >= min_counts).ravel().take(voxels)


def _label_cells(cells: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the occupied cells from 1. Return each point's label, the nearest label to each cell, and the seen mask.

    Taking the nearest point keeps sleepers' edges sharp, and is unbiased for the mean drop. Unseen cells have label 0.
    """
    empty_mask = np.ones(shape, np.uint8)
    empty_mask.ravel()[cells] = 0
    distances, nearest = cv2.distanceTransformWithLabels(empty_mask, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    seen_mask = distances <= SEEN_RADIUS_M / CELL_M + 0.1  # the chamfer distance overstates some diagonals
    nearest_labels = np.multiply(nearest, seen_mask, dtype=np.intp)
    return nearest_labels.ravel().take(cells), nearest_labels, seen_mask
