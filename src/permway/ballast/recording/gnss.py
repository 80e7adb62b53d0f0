"""Satellite positions over time, from a GPX file or a bag's topic."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Coordinates = NDArray[np.float64]  # (2, points): latitudes and longitudes in degrees; NaN where unknown

MAX_FIX_INTERVAL_S = 30.0  # a longer interval is a loss of signal, as in a tunnel; chosen by inspection
MAX_EXTRAPOLATION_S = 1.0  # the typical interval between a phone's fixes


@dataclass(frozen=True)
class GnssTrack:
    name: str  # of the file or topic
    times_s: NDArray[np.float64]  # (fixes,): ascending
    coordinates: Coordinates  # longitudes continue past ±180°, so that they can be interpolated

    def interpolate_coordinates(self, times_s: NDArray[np.float64]) -> Coordinates:
        """`times_s` has shape (points,). The result is NaN outside the track's time span and during a signal loss."""
        next_indices = np.searchsorted(self.times_s, times_s).clip(1, len(self.times_s) - 1)
        previous_s, next_s = self.times_s[next_indices - 1], self.times_s[next_indices]
        is_between_fixes = (previous_s <= times_s) & (times_s <= next_s) & (next_s - previous_s <= MAX_FIX_INTERVAL_S)
        is_near_fix = np.minimum(np.abs(times_s - previous_s), np.abs(times_s - next_s)) <= MAX_EXTRAPOLATION_S
        coordinates = [np.interp(times_s, self.times_s, degrees) for degrees in self.coordinates]
        return np.where(is_between_fixes | is_near_fix, coordinates, np.nan)


def build_gnss_track(name: str, fix_by_time_s: Mapping[float, tuple[float, float]]) -> GnssTrack | None:
    """A fix is a latitude and a longitude. Return None if there are fewer than two."""
    if len(fix_by_time_s) < 2:
        return None
    times_s = sorted(fix_by_time_s)
    latitudes, longitudes = np.transpose([fix_by_time_s[time_s] for time_s in times_s])
    return GnssTrack(name, np.array(times_s), np.array([latitudes, np.unwrap(longitudes, period=360)]))


def is_valid_fix(latitude: float, longitude: float) -> bool:
    return 0 < abs(latitude) <= 90 and abs(longitude) <= 180  # a receiver with no fix writes 0, 0
