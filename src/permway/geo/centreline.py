"""The track's centreline: converts between map positions and distances along it."""

from functools import cached_property

import numpy as np
import shapely
from numpy.typing import ArrayLike

from permway.geo.crs import WGS84, CoordinateArrays, LocalGrid

BEARING_STEP_M = 10.0


class Centreline:
    """Distances count from the first vertex. Beyond either end the line is extrapolated."""

    def __init__(self, latitudes: ArrayLike, longitudes: ArrayLike) -> None:
        degrees = np.column_stack([latitudes, longitudes])
        self.latitudes, self.longitudes = degrees[np.r_[True, np.diff(degrees, axis=0).any(axis=1)]].T
        self._grid = LocalGrid.from_positions(self.latitudes, self.longitudes)
        self._vertices = np.column_stack(self._grid.to_metres(self.latitudes, self.longitudes))
        self._segment_vectors = np.diff(self._vertices, axis=0)
        self._lengths_m = np.asarray(WGS84.line_lengths(self.longitudes, self.latitudes))
        self._starts_m = np.r_[0, np.cumsum(self._lengths_m[:-1])]
        self.length_m = float(self._lengths_m.sum())

    @cached_property
    def _segment_tree(self) -> shapely.STRtree:
        return shapely.STRtree(shapely.linestrings(np.stack([self._vertices[:-1], self._vertices[1:]], axis=1)))

    def locate(self, latitudes: ArrayLike, longitudes: ArrayLike) -> CoordinateArrays:
        """Return the distances along the line (n,) and the offsets from it (n,), positive to the right, in metres."""
        # The grid has no coordinates for the far side of the Earth.
        points = np.nan_to_num(np.column_stack(self._grid.to_metres(latitudes, longitudes)), posinf=WGS84.a)
        index = self._segment_tree.nearest(shapely.points(points))
        segment_vector, from_start = self._segment_vectors[index], points - self._vertices[index]
        fraction = (from_start * segment_vector).sum(axis=1) / (segment_vector**2).sum(axis=1)
        fraction = fraction.clip(
            np.where(index == 0, -np.inf, 0), np.where(index == len(self._lengths_m) - 1, np.inf, 1)
        )
        offset = from_start - fraction[:, None] * segment_vector
        side = np.sign(offset[:, 0] * segment_vector[:, 1] - offset[:, 1] * segment_vector[:, 0])
        return self._starts_m[index] + fraction * self._lengths_m[index], side * np.hypot(*offset.T)

    def compute_distances_m(self, latitudes: ArrayLike, longitudes: ArrayLike) -> np.ndarray:
        """Return the geodesic distance (n,) from each position to the line, without extrapolation."""
        along_m = np.nan_to_num(self.locate(latitudes, longitudes)[0]).clip(0, self.length_m)
        return np.asarray(WGS84.inv(np.asarray(longitudes), np.asarray(latitudes), *self.interpolate(along_m)[::-1])[2])

    def compute_bearings_deg(self, distances_m: np.ndarray) -> np.ndarray:
        """Return the line's true bearing (n,) at each distance, smoothed over its vertices."""
        behind, ahead = (self.interpolate(distances_m + step_m)[::-1] for step_m in (-BEARING_STEP_M, BEARING_STEP_M))
        return np.asarray(WGS84.inv(*behind, *ahead)[0])

    def interpolate_beside(self, distances_m: np.ndarray, right_m: float) -> CoordinateArrays:
        """As `interpolate`, for the points `right_m` to the right of the line."""
        bearings_deg, offsets_m = self.compute_bearings_deg(distances_m) + 90, np.full(len(distances_m), right_m)
        longitudes, latitudes, _ = WGS84.fwd(*self.interpolate(distances_m)[::-1], bearings_deg, offsets_m)
        return latitudes, longitudes

    def interpolate(self, distances_m: ArrayLike) -> CoordinateArrays:
        """Return the latitudes (n,) and longitudes (n,) at `distances_m` along the line."""
        along_m = np.atleast_1d(np.asarray(distances_m, float))
        index = (np.searchsorted(self._starts_m, along_m) - 1).clip(0)
        fraction = (along_m - self._starts_m[index]) / self._lengths_m[index]
        return self._grid.to_degrees(*(self._vertices[index] + fraction[:, None] * self._segment_vectors[index]).T)
