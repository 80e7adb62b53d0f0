"""The radius of a centreline."""

import numpy as np
from numpy.typing import NDArray

from permway.geo.centreline import Centreline
from permway.geo.crs import WGS84

HALF_CHORD_M = 40.0  # chosen by inspection: a mapped curve has a vertex every 20-50 m
MAX_RADIUS_M = 20_000.0  # beyond this, the line counts as straight


def compute_radii_m(centreline: Centreline, distances_m: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the radius at each distance, (n,): positive where the line turns right, and NaN where it is straight."""
    half_chord_m = min(HALF_CHORD_M, centreline.length_m / 2)
    middles_m = distances_m.clip(half_chord_m, centreline.length_m - half_chord_m)
    before, middle, after = (centreline.interpolate(middles_m + step * half_chord_m)[::-1] for step in (-1, 0, 1))
    turns_rad = np.radians((WGS84.inv(*middle, *after)[0] - WGS84.inv(*middle, *before)[0]) % 360 - 180)
    return np.asarray(half_chord_m / np.where(np.abs(turns_rad) > half_chord_m / MAX_RADIUS_M, turns_rad, np.nan))
