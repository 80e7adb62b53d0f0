"""How many photos show each point along a line, and how finely."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from permway.geo.centreline import Centreline
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import Footprint

SAMPLE_STEP_M = 2.0
LINESIDE_OFFSET_M = 5.0  # about where masts and signals stand, on either side
MIN_VIEW_COUNT = 2  # to triangulate


@dataclass(frozen=True)
class ViewProfile:
    """Each array has shape (samples,). A sample stands for the part of the line between two of `edges_m`."""

    edges_m: np.ndarray  # (samples + 1,): distances along the line
    view_counts: np.ndarray  # the minimum of those at the line and at its sides
    gsd_mm: np.ndarray  # the ground sample distance at the line, in the photo that shows it best; NaN in none
    photo_ids: np.ndarray  # the highest id of a photo that shows it; 0 with none

    @property
    def distances_m(self) -> np.ndarray:
        return (self.edges_m[:-1] + self.edges_m[1:]) / 2

    def select_samples(self, start: int, stop: int) -> ViewProfile:
        samples = slice(start, stop)
        return ViewProfile(
            self.edges_m[start : stop + 1], self.view_counts[samples], self.gsd_mm[samples], self.photo_ids[samples]
        )

    def get_median_gsd_mm(self) -> float | None:
        known_mm = self.gsd_mm[np.isfinite(self.gsd_mm)]
        return round(float(np.median(known_mm)), 1) if len(known_mm) else None


def measure_views(
    line: Centreline, start_m: float, end_m: float, footprints: Sequence[Footprint], side_offset_m: float
) -> ViewProfile:
    """A sample's views must show it on `line` and `side_offset_m` to each side."""
    edges_m = np.linspace(start_m, end_m, 2 + int((end_m - start_m) / SAMPLE_STEP_M))
    distances_m = (edges_m[:-1] + edges_m[1:]) / 2
    grid = LocalGrid.from_positions(*line.interpolate([start_m, end_m]))
    degrees = np.array([(each.latitudes, each.longitudes) for each in footprints]).reshape(-1, 2, 4)
    corners_m = np.stack(grid.to_metres(degrees[:, 0], degrees[:, 1]), axis=-1)
    tree = shapely.STRtree(shapely.polygons(corners_m))
    view_counts = np.full(len(distances_m), len(footprints))
    for offset_m in dict.fromkeys((-side_offset_m, side_offset_m, 0.0)) if side_offset_m else (0.0,):
        points_m = np.column_stack(grid.to_metres(*line.interpolate_beside(distances_m, offset_m)))
        sample_indices, footprint_indices = tree.query(shapely.points(points_m), "intersects")
        view_counts = np.minimum(view_counts, np.bincount(sample_indices, minlength=len(distances_m)))

    gsd_mm, photo_ids = np.full(len(distances_m), np.nan), np.zeros(len(distances_m), int)
    corners_px = np.array([each.corners_px or (np.nan,) * 8 for each in footprints]).reshape(-1, 4, 2)
    origins_m = corners_m.mean(axis=1)
    homographies = _fit_homographies(corners_m - origins_m[:, None], corners_px)
    relative_m = points_m[sample_indices] - origins_m[footprint_indices]
    np.fmin.at(gsd_mm, sample_indices, 1000 * _compute_gsd_m(homographies[footprint_indices], relative_m))
    np.maximum.at(photo_ids, sample_indices, np.array([each.photo_id for each in footprints], int)[footprint_indices])
    return ViewProfile(edges_m, view_counts, gsd_mm, photo_ids)


def _fit_homographies(corners_m: np.ndarray, corners_px: np.ndarray) -> np.ndarray:
    """Return (n, 3, 3), from the ground to the photo, for corners (n, 4, 2). It is zero where pixels are NaN."""
    points = np.concatenate([corners_m, np.ones_like(corners_m[..., :1])], axis=-1)
    pixels, zeros = np.nan_to_num(corners_px), np.zeros_like(points)
    rows_x = np.concatenate([points, zeros, -pixels[..., :1] * corners_m], axis=-1)
    rows_y = np.concatenate([zeros, points, -pixels[..., 1:] * corners_m], axis=-1)
    targets = pixels.transpose(0, 2, 1).reshape(-1, 8, 1)
    solutions = np.linalg.pinv(np.concatenate([rows_x, rows_y], axis=1)) @ targets
    return np.c_[solutions[..., 0], np.ones(len(solutions))].reshape(-1, 3, 3)


def _compute_gsd_m(homographies: np.ndarray, points_m: np.ndarray) -> np.ndarray:
    """Return the size (n,) of a pixel at each point (n, 2), across the view, where it is not foreshortened."""
    projected = np.einsum("nij,nj->ni", homographies, np.c_[points_m, np.ones(len(points_m))])
    pixels = projected[:, :2] / projected[:, 2:]
    jacobians = (homographies[:, :2, :2] - pixels[..., None] * homographies[:, 2:, :2]) / projected[:, 2:, None]
    # The greater singular value of a 2 x 2 matrix.
    (a, b), (c, d) = jacobians.transpose(1, 2, 0)
    px_per_m = (np.hypot(a + d, b - c) + np.hypot(a - d, b + c)) / 2
    return 1 / np.where(px_per_m > 0, px_per_m, np.nan)
