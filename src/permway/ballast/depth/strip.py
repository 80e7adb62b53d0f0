"""An orthographic grid of heights and colours along the track, and the fusion of overlapping grids.

Rows run along the track and columns from left to right, with the track's centre in the middle. Everything that
measures bays reads a `Strip` and the gauge, and knows nothing of the sensor.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

CELL_M = 0.01
PIXELS_PER_CELL = 2  # of a camera's colour
_JPEG_QUALITY = 92  # keeps the texture that separates sleepers from stone
_MIN_WEIGHT = 1e-9


@dataclass(frozen=True)
class Strip:
    first_row: int
    height_m: np.ndarray  # (rows, columns), above the rail tops, so nearly always negative
    weight: np.ndarray  # (rows, columns), 0 where the height is unobserved
    colour_bgr: np.ndarray  # (rows * pixels_per_cell, columns * pixels_per_cell, 3), uint8
    colour_weight: np.ndarray  # (rows, columns)

    @property
    def rows(self) -> range:
        return range(self.first_row, self.first_row + len(self.weight))

    @property
    def pixels_per_cell(self) -> int:
        """PIXELS_PER_CELL, or 1 for a source whose colour is no finer than its heights."""
        return len(self.colour_bgr) // len(self.weight)

    def shift_rows(self, row_count: int) -> Strip:
        return replace(self, first_row=self.first_row + row_count)

    def reverse_direction(self) -> Strip:
        """Rotate by 180° about row 0."""
        grids = (self.height_m, self.weight, self.colour_bgr, self.colour_weight)
        return Strip(-self.rows.stop, *(cv2.flip(grid, -1) for grid in grids))

    def compress_grids(self) -> CompressedStrip:
        grids = np.array([self.height_m, self.weight, self.colour_weight], np.float16)
        jpeg = cv2.imencode(".jpg", self.colour_bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
        return CompressedStrip(self.first_row, grids, jpeg.tobytes())


@dataclass(frozen=True)
class CompressedStrip:
    first_row: int
    grids: np.ndarray  # (3, rows, columns), float16: height_m, weight, colour_weight
    jpeg: bytes

    def decompress_grids(self) -> Strip:
        height_m, weight, colour_weight = self.grids.astype(np.float32)
        colour_bgr = cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR)
        return Strip(self.first_row, height_m, weight, colour_bgr, colour_weight)


def compute_column_offsets_m(column_count: int) -> np.ndarray:
    """Return the distance of each column's centre to the right of the track's centre, (column_count,)."""
    return (np.arange(column_count) - (column_count - 1) / 2) * CELL_M


def fuse_strips(parts: Iterable[Strip], rows: range, column_count: int) -> Strip:
    """Return the weighted mean of `parts` over `rows`, which averages out sensor noise and moving shadows."""
    height_sum_m, weight, colour_weight = np.zeros((3, len(rows), column_count), np.float32)
    colour_bgr = np.zeros((len(rows) * PIXELS_PER_CELL, column_count * PIXELS_PER_CELL, 3), np.uint8)
    for part in parts:
        start, stop = max(rows.start, part.rows.start), min(rows.stop, part.rows.stop)
        if start >= stop:
            continue
        target = slice(start - rows.start, stop - rows.start)
        source = slice(start - part.first_row, stop - part.first_row)
        height_sum_m[target] += part.height_m[source] * part.weight[source]
        weight[target] += part.weight[source]
        colour_weight[target] += part.colour_weight[source]
        alpha = upsample_grid(part.colour_weight[source] / np.maximum(colour_weight[target], _MIN_WEIGHT))
        fused_bgr = colour_bgr[_to_pixel_rows(target)]
        fused_bgr[:] = cv2.blendLinear(fused_bgr, part.colour_bgr[_to_pixel_rows(source)], 1 - alpha, alpha)
    return Strip(rows.start, height_sum_m / np.maximum(weight, _MIN_WEIGHT), weight, colour_bgr, colour_weight)


def upsample_grid(grid: np.ndarray) -> np.ndarray:
    """Interpolate from cells to the pixels of `Strip.colour_bgr`."""
    return cv2.resize(grid, None, fx=PIXELS_PER_CELL, fy=PIXELS_PER_CELL)


def compute_local_mean(
    values: np.ndarray, weight: np.ndarray, window: tuple[int, int], prior_weight: float = 1e-6
) -> np.ndarray:
    """Return the weighted mean in a `window` of (columns, rows) around each cell; 0 where there is no weight."""
    return cv2.blur(values * weight, window) / (cv2.blur(weight, window) + prior_weight)


def _to_pixel_rows(rows: slice) -> slice:
    return slice(rows.start * PIXELS_PER_CELL, rows.stop * PIXELS_PER_CELL)
