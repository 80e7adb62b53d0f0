"""The track's axis: a smooth curve midway between the rails' tops, through a track's segments."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.ndimage import uniform_filter1d

from permway.ballast.cloud.segments import to_right

STATION_M = 0.5
_SEEN_REACH_M = 2.0  # beyond where the rails were seen, the axis is still good to a few millimetres
_CURVATURE_WINDOW_M = 20.0  # a chord as long as those over which versines are measured


@dataclass(frozen=True)
class TrackAxis:
    """Stations about STATION_M apart. Every array has one item for each."""

    positions_m: np.ndarray  # rising; the survey's `position_m`
    points_m: np.ndarray  # (stations, 3): east, north and up
    headings_rad: np.ndarray  # anticlockwise from east, unwrapped
    cross_slopes: np.ndarray  # as in a segment
    curvatures: np.ndarray
    densities: np.ndarray  # points per square metre
    is_seen: np.ndarray  # False where the curve is interpolated across a hole

    def select_range(self, start_m: float, end_m: float) -> TrackAxis:
        """Return the stations that span the range, as far as there are any; at least two."""
        first, last = np.searchsorted(self.positions_m, [start_m, end_m]).clip(1, len(self.positions_m) - 1)
        return TrackAxis(*(values[first - 1 : last + 1] for values in vars(self).values()))

    def interpolate_points_m(self, positions_m: np.ndarray) -> np.ndarray:
        """Return (positions, 3). Beyond either end, the axis continues straight."""
        indices = np.searchsorted(self.positions_m, positions_m).clip(1, len(self.positions_m) - 1)
        before_m, after_m = self.positions_m[indices - 1], self.positions_m[indices]
        fractions = ((positions_m - before_m) / (after_m - before_m))[:, None]
        return (1 - fractions) * self.points_m[indices - 1] + fractions * self.points_m[indices]

    def shift_positions(self, shifts_m: np.ndarray) -> TrackAxis:
        return replace(self, positions_m=self.positions_m + shifts_m)


def fit_axis(track: np.ndarray) -> TrackAxis:
    """Positions count from where the rails are first seen."""
    knots = np.concatenate([_extend_segment(track[:1], 0), track, _extend_segment(track[-1:], 1)])
    chords_m = np.linalg.norm(np.diff(knots["centre_m"][:, :2], axis=0), axis=1)
    turns_rad = np.diff(np.unwrap(np.arctan2(knots["direction"][:, 1], knots["direction"][:, 0])))
    knots_m = np.r_[0, np.cumsum(chords_m / np.sinc(turns_rad / (2 * np.pi)))]  # the lengths of circular arcs
    spline = CubicHermiteSpline(knots_m, knots["centre_m"], knots["direction"])
    positions_m = np.linspace(0, knots_m[-1], 2 + int(knots_m[-1] / STATION_M))
    east, north, _ = spline(positions_m, 1).T
    headings_rad = np.unwrap(np.arctan2(north, east))
    curvatures = uniform_filter1d(-np.gradient(headings_rad, positions_m), round(_CURVATURE_WINDOW_M / STATION_M))
    starts_m, ends_m = (knots_m[1:-1, None] + track["extent_m"]).T
    seen_counts = np.searchsorted(np.sort(starts_m), positions_m + _SEEN_REACH_M)
    is_seen = seen_counts > np.searchsorted(np.sort(ends_m), positions_m - _SEEN_REACH_M)
    cross_slopes, densities = (np.interp(positions_m, knots_m, knots[name]) for name in ("cross_slope", "density"))
    return TrackAxis(positions_m, spline(positions_m), headings_rad, cross_slopes, curvatures, densities, is_seen)


def _extend_segment(segment: np.ndarray, end: int) -> np.ndarray:
    """Move a `segment`, of shape (1,), along its parabola to its start (`end` = 0) or its end (1)."""
    moved, distance_m = segment.copy(), segment["extent_m"][0, end]
    turn = np.r_[to_right(segment["direction"][0]), 0] * segment["curvature"][0] * distance_m
    moved["centre_m"] += distance_m * (segment["direction"] + turn / 2)
    moved["direction"] += turn
    return moved
