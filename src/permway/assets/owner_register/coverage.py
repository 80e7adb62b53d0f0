"""Where a register is taken to be complete, so that an asset without a row is new."""

import numpy as np
from scipy.spatial import KDTree

from permway.arrays import BoolArray, FloatArray
from permway.assets.owner_register.shift import TrackPoints
from permway.assets.owner_register.track_alignment import TrackAlignment

# Chosen by inspection.
MAP_RADIUS_M = 150.0  # around a row with coordinates
MIN_END_MARGIN_M, END_MARGIN_FACTOR = 75.0, 1.5  # beyond the last chainage; the second is times the median spacing
MIN_GAP_M, GAP_FACTOR = 500.0, 10  # a gap over both, the second times the median spacing, is unlisted track
SAME_STATION_M = 5.0  # along the track, between two masts that face each other


def select_covered_on_map(rows_m: FloatArray, assets_m: FloatArray) -> BoolArray:
    """Return which unpaired assets (n, 2) are covered by rows (m, 2)."""
    return _select_covered(assets_m, KDTree(rows_m).query(assets_m)[0], MAP_RADIUS_M)


def select_covered_by_chainage(rows: TrackPoints, alignment: TrackAlignment, is_unpaired: BoolArray) -> BoolArray:
    """Return which of the assets in `is_unpaired` (assets,) are in a listed stretch, on a listed side."""
    chainages_m, assets_m = np.unique(rows.chainages_m), alignment.register_chainages_m[is_unpaired]
    gaps_m = np.diff(chainages_m, prepend=-np.inf, append=np.inf)
    spacings_m = gaps_m[np.isfinite(gaps_m) & (gaps_m > SAME_STATION_M)]
    spacing_m = float(np.median(spacings_m)) if len(spacings_m) else 0
    max_gap_m = max(MIN_GAP_M, GAP_FACTOR * spacing_m)
    margin_m = max(MIN_END_MARGIN_M, END_MARGIN_FACTOR * spacing_m)
    is_inside = gaps_m[np.searchsorted(chainages_m, assets_m)] < max_gap_m
    distances_m = np.where(is_inside, 0, KDTree(chainages_m[:, None]).query(assets_m[:, None])[0])
    listed_sides = np.unique(alignment.side_factor * rows.sides)
    is_side_listed = (np.outer(alignment.assets.sides[is_unpaired], listed_sides) >= 0).any(axis=1)
    return _select_covered(assets_m[:, None], distances_m, margin_m) & is_side_listed


def _select_covered(assets_m: FloatArray, distances_m: FloatArray, radius_m: float) -> BoolArray:
    """`distances_m` (n,) are from the register, which ends at its last row if assets continue past `radius_m`."""
    is_beyond = distances_m > radius_m
    if not is_beyond.any():
        return ~is_beyond
    separations_m, nearest = KDTree(assets_m[is_beyond]).query(assets_m)
    return ~is_beyond & (separations_m > distances_m[is_beyond][nearest] - SAME_STATION_M)
