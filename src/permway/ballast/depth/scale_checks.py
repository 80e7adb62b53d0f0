"""Checks the survey's scale against what is known of any track: its gauge is standard and its sleepers are regular."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

from permway.ballast.depth.sections import BayResult
from permway.survey.records import Notice

NOMINAL_GAUGES_MM = (914, 950, 1000, 1067, 1372, 1435, 1520, 1600, 1668, 1676)
# Chosen to exceed the errors on simulated data, and the widening of the gauge in curves.
_MAX_GAUGE_ERROR_MM = 30
_MAX_SPACING_ERROR = 0.07
_SPACING_WINDOW_BAYS = 7  # the median over these ignores the closer sleepers at a rail joint


def find_nominal_gauge_mm(gauge_m: float) -> int:
    return min(NOMINAL_GAUGES_MM, key=lambda nominal_mm: abs(nominal_mm - 1000 * gauge_m))


def check_gauge(gauge_m: float) -> Notice | None:
    """Return a notice if the gauge is no standard one, which suggests wrong intrinsics or a wrong depth unit."""
    nominal_mm = find_nominal_gauge_mm(gauge_m)
    if abs(1000 * gauge_m - nominal_mm) <= _MAX_GAUGE_ERROR_MM:
        return None
    return Notice(
        "distance_uncertain",
        "gauge",
        f"It measures {1000 * gauge_m:.0f} mm, and the nearest standard gauge is {nominal_mm} mm. Distances may be out "
        "by as much, so every bay is marked estimated. Check the camera's intrinsics and depth unit.",
    )


def flag_irregular_spacing(bays: Sequence[BayResult]) -> np.ndarray:
    """Return which of the consecutive `bays` lie where the sleeper spacing differs from their median."""
    spacings_m = np.diff([bay.start_m for bay in bays])
    is_observed = np.array([bay.observed_fraction > 0 for bay in bays[:-1]], bool)  # elsewhere the spacing is assumed
    if is_observed.sum() < _SPACING_WINDOW_BAYS:
        return np.zeros(len(bays), bool)
    errors, spacings_m = np.zeros(len(spacings_m)), spacings_m[is_observed]
    errors[is_observed] = median_filter(spacings_m, _SPACING_WINDOW_BAYS, mode="mirror") / np.median(spacings_m) - 1
    return np.pad(np.abs(errors) > _MAX_SPACING_ERROR, (0, 1), mode="edge")


def create_spacing_notice(positions_m: Sequence[float]) -> Notice:
    """It names the bays by position, since `previous` and `combine` change their ids."""
    return Notice(
        "distance_uncertain",
        f"{len(positions_m):,} of the bays at {positions_m[0]:,.1f} m to {positions_m[-1]:,.1f} m from the start",
        f"The sleeper spacing differs by over {100 * _MAX_SPACING_ERROR:.0f} % from the track around it. Either it was "
        "laid so or the distance is wrong, so these bays are marked estimated.",
    )
