"""Long gaps in a row of evenly spaced objects, such as masts."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from permway.arrays import FloatArray, normalize_vectors

NEIGHBOR_COUNT = 24
ROW_WIDTH_M = 4.0  # Less than the distance between the rows on the two sides of a track.
MIN_SPAN_M = 15.0  # Nearer than this stand twin masts, not the next of the row.
MIN_SPAN_COUNT = 6
MAX_SPAN_DEVIATION = 0.2  # In an even row, half the spans are within this fraction of the median.
LONG_SPAN_RATIO = 1.6  # A missing mast doubles a span.
MAX_LONG_FRACTION = 0.25


@dataclass(frozen=True)
class Gap:
    index: int  # Of the object before it.
    span_m: float
    median_span_m: float


def find_long_gaps(positions_m: FloatArray, directions: FloatArray) -> list[Gap]:
    """For objects of one class at `positions_m` (n, 2); `directions` (n, 2) are unit vectors along the line."""
    if len(positions_m) <= MIN_SPAN_COUNT:
        return []
    _, neighbors = KDTree(positions_m).query(positions_m, min(NEIGHBOR_COUNT, len(positions_m)))
    steps_m, own = positions_m[neighbors] - positions_m[:, None], directions[:, None]
    # On a curve, the chord between two masts runs midway between the track's directions at each.
    signs = np.where((directions[neighbors] * own).sum(axis=2, keepdims=True) < 0, -1, 1)
    chords = normalize_vectors(own + signs * directions[neighbors])
    along_m = (steps_m * chords).sum(axis=2)
    is_in_row = np.abs(steps_m[..., 0] * chords[..., 1] - steps_m[..., 1] * chords[..., 0]) < ROW_WIDTH_M
    spans_m = {}
    for sign in (1, -1):
        forward_m = np.where(is_in_row & (sign * along_m > 0), sign * along_m, np.inf)
        for index, column in enumerate(forward_m.argmin(axis=1)):
            if MIN_SPAN_M < forward_m[index, column] < np.inf:
                other = int(neighbors[index, column])
                spans_m[min(index, other), max(index, other)] = float(forward_m[index, column])
    if len(spans_m) < MIN_SPAN_COUNT:
        return []
    median_m = float(np.median(list(spans_m.values())))
    ratios = np.array(list(spans_m.values())) / median_m
    if np.median(np.abs(ratios - 1)) > MAX_SPAN_DEVIATION or (ratios > LONG_SPAN_RATIO).mean() > MAX_LONG_FRACTION:
        return []
    return [
        Gap(ends[0], span_m, median_m)
        for ends, span_m in sorted(spans_m.items())
        if span_m > LONG_SPAN_RATIO * median_m
    ]
