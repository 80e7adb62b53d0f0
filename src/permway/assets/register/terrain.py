"""The ground's elevation: from tie points or, where photos have none, from the boxes and the take-off height."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from permway.arrays import MAD_TO_SIGMA, FloatArray, IndexArray, interpolate_gaps
from permway.assets.cameras import Cameras

MIN_SLOPE_SIGMA = 0.02  # A main line's steepest gradient.
DEPTH_RANGE_M = (0.5, 500.0)
INTERSECTION_ITERATIONS = 4
MIN_DESCENT = 0.05  # A flatter ray is followed as if it fell by this much per unit of depth.
MAX_GRADIENT = 0.06  # A drone that climbs no faster than this is taken to follow the ground.
TAKEOFF_SIGMA_FRACTION = 0.1  # Of the flying height: the take-off point is rarely at track level.
RISE_SIGMA_FRACTION = 0.25  # Of that climb, which may not have been the ground's.
# With no take-off height, a search finds the flying height at which the boxes of consecutive photos coincide.
CANDIDATE_HEIGHTS_M = np.geomspace(2, 400, 50)
COINCIDENCE_SIGMA_RAD = np.radians(1.5)  # The noise of tagged angles between two photos.
SWEPT_SIGMA_FRACTION = 0.2  # Of the flying height: the search finds the objects' centres, not their feet.
MIN_COINCIDENCES, MIN_PEAK_RATIO = 3.0, 1.3


@dataclass(frozen=True, eq=False)
class Terrain:
    points_m: FloatArray  # (n, 3)
    sigma_m: FloatArray  # (n,), of each point's elevation
    is_measured: bool = False  # From tie points.
    neighbor_count: int = 7  # Their median passes over up to three points on a tree or a mast.

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points_m[:, :2])

    @cached_property
    def _slope_sigma(self) -> float:
        """How much the elevation changes per metre, by each point and its furthest neighbour."""
        distance_m, neighbors = self._tree.query(self.points_m[:, :2], [min(self.neighbor_count, len(self.points_m))])
        slopes = np.abs(self.points_m[neighbors[:, 0], 2] - self.points_m[:, 2]) / distance_m[:, 0].clip(1)
        return max(MAD_TO_SIGMA * float(np.median(slopes)), MIN_SLOPE_SIGMA)

    def get_elevation(self, positions_m: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The elevation (m,) under `positions_m` (m, 2 or 3), and its sigma (m,)."""
        ranks = range(1, min(self.neighbor_count, len(self.points_m)) + 1)
        distance_m, neighbors = self._tree.query(positions_m[:, :2], ranks)
        elevation_m = np.median(self.points_m[neighbors, 2], axis=1)
        relief_m = MAD_TO_SIGMA * np.median(np.abs(self.points_m[neighbors, 2] - elevation_m[:, None]), axis=1)
        variance = relief_m**2 + self.sigma_m[neighbors[:, 0]] ** 2 + (self._slope_sigma * distance_m[:, 0]) ** 2
        return elevation_m, np.sqrt(variance)

    def intersect_rays(
        self, origins_m: FloatArray, rays: FloatArray, clearance_m: FloatArray | float = 0.0
    ) -> FloatArray:
        """The multiples (m,) of `rays` (m, 3) that end `clearance_m` above the ground."""
        depth_m = np.zeros(len(rays))
        for _ in range(INTERSECTION_ITERATIONS):
            elevation_m, _ = self.get_elevation(origins_m + rays * depth_m[:, None])
            drop_m = np.abs(origins_m[:, 2] - elevation_m - clearance_m)
            depth_m = (drop_m / (-rays[:, 2]).clip(MIN_DESCENT)).clip(*DEPTH_RANGE_M)
        return depth_m


def estimate_terrain_without_ties(
    cameras: Cameras, above_takeoff_m: FloatArray, camera_index: IndexArray, rays: FloatArray
) -> Terrain | None:
    """A ground point under each camera. `rays` (m, 3) are the world rays of the boxes; `above_takeoff_m` may be NaN."""
    if np.isfinite(above_takeoff_m).any():
        tagged_m = interpolate_gaps(above_takeoff_m)
        distance_m = np.linalg.norm((cameras.centers_m - cameras.centers_m[0])[:, :2], axis=1)
        rise_m = (tagged_m - tagged_m[0]).clip(-MAX_GRADIENT * distance_m, MAX_GRADIENT * distance_m)
        height_m = tagged_m - rise_m
        sigma_m = np.hypot(TAKEOFF_SIGMA_FRACTION * height_m, RISE_SIGMA_FRACTION * rise_m)
    else:
        counts = np.array([_count_coincidences(cameras, camera_index, rays, each) for each in CANDIDATE_HEIGHTS_M])
        if counts.max() < max(MIN_COINCIDENCES, MIN_PEAK_RATIO * np.median(counts)):  # A hover fits any height.
            return None
        height_m = np.full(len(cameras), CANDIDATE_HEIGHTS_M[counts.argmax()])
        sigma_m = SWEPT_SIGMA_FRACTION * height_m
    return Terrain(cameras.centers_m - np.outer(height_m, (0, 0, 1)), sigma_m, neighbor_count=2)


def _count_coincidences(cameras: Cameras, camera_index: IndexArray, rays: FloatArray, height_m: float) -> float:
    """How many rays, `height_m` below their cameras, meet one from a photo of the other parity."""
    offsets_m = rays * height_m / (-rays[:, 2:]).clip(MIN_DESCENT)
    points_m = (cameras.centers_m[camera_index] + offsets_m)[:, :2]
    sigma_m = COINCIDENCE_SIGMA_RAD * np.linalg.norm(offsets_m, axis=1)
    count = 0.0
    for is_queried in (camera_index % 2 == 0, camera_index % 2 == 1):
        distance_m, _ = KDTree(points_m[~is_queried]).query(points_m[is_queried])
        count += np.exp(-0.5 * (distance_m / sigma_m[is_queried]) ** 2).sum()
    return count
