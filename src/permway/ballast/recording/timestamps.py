"""Matching two streams of timestamps, and finding the gaps in one.

Timestamps are ascending arrays of shape (frames,), in any one unit. Frame numbers serve as timestamps too.
"""

import numpy as np
from numpy.typing import NDArray

# The years 2001 to 2096. A camera's own count of seconds or frames is far smaller.
MIN_UNIX_TIME_S, MAX_UNIX_TIME_S = 1e9, 4e9
_MAX_MATCH_INTERVALS = 0.55  # half a frame interval, plus a margin for jitter
_MAX_JITTER_INTERVALS = 0.75  # a frame that is later than this follows a missing one; chosen by inspection


def compute_median_interval(timestamps: NDArray[np.float64]) -> float:
    """Return the lower median of the positive intervals, or infinity if there are none."""
    intervals = np.diff(timestamps)
    intervals = intervals[intervals > 0]
    return float(np.percentile(intervals, 50, method="lower")) if len(intervals) else np.inf


def match_timestamps(timestamps: NDArray[np.float64], candidates: NDArray[np.float64]) -> list[int | None]:
    """Return the index of the nearest candidate to each timestamp, or None if it is over half a frame away."""
    if not len(candidates):
        return [None] * len(timestamps)
    midpoints = (candidates[1:] + candidates[:-1]) / 2
    nearest = np.searchsorted(midpoints, timestamps)
    interval = min(compute_median_interval(timestamps), compute_median_interval(candidates))
    is_match = np.abs(candidates[nearest] - timestamps) <= _MAX_MATCH_INTERVALS * interval
    return [int(index) if matches else None for index, matches in zip(nearest, is_match, strict=True)]


def count_skipped_frames(timestamps: NDArray[np.float64]) -> list[int]:
    """Return the number of frames missing before each one."""
    intervals = np.diff(timestamps, prepend=timestamps[:1]) / compute_median_interval(timestamps)
    return [max(0, int(interval - _MAX_JITTER_INTERVALS)) for interval in intervals]
