"""Finds the points that may lie on a rail's head: the crests of narrow ridges just above the ground.

The thresholds follow from the dimensions of rails, and were checked on simulated clouds and one real scan.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from permway.ballast.cloud.buckets import Points

_CELL_BITS = 6  # 64 mm: about the width of a rail's head
_COARSE_FACTOR_BITS = 2
_COARSE_CELL_M = (1 << _CELL_BITS + _COARSE_FACTOR_BITS) / 1000
_MAX_ABOVE_GROUND_MM, _MAX_BELOW_GROUND_MM = 480, 300  # the ground may be the bottom of an empty crib
_CLEARANCE_MM = 650  # what rises through this height is a wheel, a leg or a bush; a wagon's body is higher
_MIN_UPRIGHT_FRACTION = 0.05  # of a coarse cell's ground points
_GROUND_QUANTILE = 0.2
_LEVEL_CELLS = 7
_MIN_RISE_MM, _MAX_RISE_MM = 60, 300  # above the mean level, which the rail itself raises
_CREST_TOLERANCE_MM = 30
_EMPTY = np.float32(1e9)


@dataclass(frozen=True)
class Ridges:
    points_m: np.ndarray  # (points, 3), from the origin of the `Points`; at most one in a cell
    ground_counts: np.ndarray  # (rows, columns) of coarse cells: the points near the ground

    def measure_density(self, positions_m: np.ndarray) -> float:
        """Return the ground's points per square metre around `positions_m`, (positions, 2), except in holes."""
        columns, rows = (positions_m / _COARSE_CELL_M).astype(np.intp).T
        row_count, column_count = self.ground_counts.shape
        counts = self.ground_counts[rows.clip(0, row_count - 1), columns.clip(0, column_count - 1)]
        return float(counts[counts >= counts.max() / 2].mean()) / _COARSE_CELL_M**2


def find_ridges(points: Points) -> Ridges:
    columns, rows = points.x_mm >> _CELL_BITS, points.y_mm >> _CELL_BITS
    coarse_shape = int(rows.max() >> _COARSE_FACTOR_BITS) + 1, int(columns.max() >> _COARSE_FACTOR_BITS) + 1
    shape = coarse_shape[0] << _COARSE_FACTOR_BITS, coarse_shape[1] << _COARSE_FACTOR_BITS
    cells = rows.astype(np.intp) * shape[1] + columns
    coarse_cells = (rows >> _COARSE_FACTOR_BITS).astype(np.intp) * coarse_shape[1] + (columns >> _COARSE_FACTOR_BITS)
    z_mm = points.z_mm.astype(np.float32)

    above_mm = z_mm - _estimate_ground_mm(cells, z_mm, coarse_shape).ravel()[coarse_cells]
    is_ground = (above_mm < _MAX_ABOVE_GROUND_MM) & (above_mm > -_MAX_BELOW_GROUND_MM)
    z_mm[~is_ground] = -_EMPTY
    counts = np.bincount(coarse_cells, is_ground, coarse_shape[0] * coarse_shape[1]).reshape(coarse_shape)
    is_upright = (above_mm >= _MAX_ABOVE_GROUND_MM) & (above_mm < _CLEARANCE_MM)
    upright_counts = np.bincount(coarse_cells[is_upright], minlength=counts.size).reshape(coarse_shape)
    upright_mask = (upright_counts > _MIN_UPRIGHT_FRACTION * counts).astype(np.uint8)

    top_mm = np.full(shape, -_EMPTY)
    np.maximum.at(top_mm.ravel(), cells, z_mm)
    valid_mask = (top_mm > -_EMPTY).astype(np.float32)
    sums_mm, weights = (cv2.blur(grid, (_LEVEL_CELLS, _LEVEL_CELLS)) for grid in (top_mm * valid_mask, valid_mask))
    rise_mm = top_mm - sums_mm / np.maximum(weights, 1e-6)
    crest_mask = (rise_mm > _MIN_RISE_MM) & (rise_mm < _MAX_RISE_MM)
    crest_mask &= top_mm > cv2.dilate(top_mm, None) - _CREST_TOLERANCE_MM
    crest_mask &= cv2.resize(upright_mask, shape[::-1], interpolation=cv2.INTER_NEAREST) == 0

    # A cell's point is the mean of those near its top.
    indices = np.flatnonzero(crest_mask.ravel()[cells])
    indices = indices[z_mm[indices] > top_mm.ravel()[cells[indices]] - _CREST_TOLERANCE_MM]
    groups = np.searchsorted(np.flatnonzero(crest_mask), cells[indices])
    sums = [np.bincount(groups, values[indices]) for values in (points.x_mm, points.y_mm, points.z_mm)]
    return Ridges(np.column_stack(sums) / np.bincount(groups)[:, None] / 1000, cv2.blur(counts, (3, 3)))


def _estimate_ground_mm(cells: np.ndarray, z_mm: np.ndarray, coarse_shape: tuple[int, int]) -> np.ndarray:
    """Return a low quantile of the cells' lowest points, which ignores wagons above and stray points below."""
    factor = 1 << _COARSE_FACTOR_BITS
    lowest_mm = np.full((coarse_shape[0], factor, coarse_shape[1], factor), _EMPTY)
    np.minimum.at(lowest_mm.ravel(), cells, z_mm)
    rows, columns = np.nonzero(lowest_mm.min(axis=1).min(axis=2) < _EMPTY)
    ranked_mm = np.sort(lowest_mm[rows, :, columns].reshape(len(rows), -1))
    ranks = (_GROUND_QUANTILE * np.count_nonzero(ranked_mm < _EMPTY, axis=1)).astype(np.intp)
    ground_mm = np.full(coarse_shape, _EMPTY)
    ground_mm[rows, columns] = ranked_mm[np.arange(len(ranks)), ranks]
    return cv2.medianBlur(np.where(ground_mm == _EMPTY, cv2.erode(ground_mm, None), ground_mm), 3)
