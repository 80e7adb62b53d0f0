"""Corrects a strip's heights for the dips and steps in the rails that are too short for the track's axis to follow."""

import numpy as np
from scipy.ndimage import median_filter

from permway.ballast.depth.strip import CELL_M

# Chosen by inspection of one real scan.
_BLOCK_ROWS, _WINDOW_BLOCKS = 30, 5
_SEARCH_HALF_WIDTH_M, _MIN_TOP_M = 0.06, -0.08  # from where the axis puts a rail's top
_NOISE_M = 0.003  # a smaller correction is more likely noise than the rail's shape


def level_on_rails(
    cells: np.ndarray, heights_m: np.ndarray, rows: range, column_count: int, rail_spacing_m: float
) -> np.ndarray:
    """Return `heights_m` above the rails' own tops. `cells` are each point's flat index into the strip."""
    row_indices = cells // column_count
    column_indices = cells - row_indices * column_count  # NumPy vectorizes the quotient, but not the remainder
    offsets_m = (np.arange(column_count) + 0.5 - column_count / 2) * CELL_M
    high = np.flatnonzero(heights_m > _MIN_TOP_M)
    blocks = (row_indices[high] + rows.start % _BLOCK_ROWS) // _BLOCK_ROWS  # the same in every strip
    corrections_m = np.zeros((2, len(rows)), np.float32)
    for side, sign in enumerate((-1, 1)):
        is_rail = np.abs(offsets_m[column_indices[high]] - sign * rail_spacing_m / 2) < _SEARCH_HALF_WIDTH_M
        tops_m = np.full(len(rows) // _BLOCK_ROWS + 2, -np.inf, np.float32)
        np.maximum.at(tops_m, blocks[is_rail], heights_m[high[is_rail]])
        if len(seen := np.flatnonzero(np.isfinite(tops_m))) >= _WINDOW_BLOCKS:
            tops_m = median_filter(tops_m[seen], _WINDOW_BLOCKS, mode="mirror")
            centre_rows = (seen + 0.5) * _BLOCK_ROWS - rows.start % _BLOCK_ROWS
            corrections_m[side] = np.interp(range(len(rows)), centre_rows, tops_m - tops_m.clip(-_NOISE_M, _NOISE_M))
    fractions = (0.5 + offsets_m / rail_spacing_m).astype(np.float32).take(column_indices)
    left_m, right_m = corrections_m
    return heights_m - left_m.take(row_indices) - fractions * (right_m - left_m).take(row_indices)
