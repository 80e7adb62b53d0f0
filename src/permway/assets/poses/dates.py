"""Checks that a directory of photos holds one survey, not several from different seasons."""

from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from permway.assets.poses.flight import Flight, SourcePhoto, get_positions
from permway.errors import InputError
from permway.geo.crs import LocalGrid
from permway.survey.chronology import is_plausible_capture_time

# Chosen by inspection.
MAX_SURVEY_DURATION = timedelta(days=30)  # allows for bad weather between the days of one survey
SAME_GROUND_RADIUS_M = 100.0  # between two cameras that can show one asset
MIN_REPEATED_PHOTO_COUNT = 3  # fewer photos with another date are more likely a faulty clock than a flight


def require_one_period(flight: Flight, path: Path) -> None:
    """Raise InputError if the same ground was flown again after more than MAX_SURVEY_DURATION."""
    dated = [
        (time, photo)
        for photo in flight.photos
        if (time := photo.capture_time) and photo.pose.position and _is_clock_set(time)
    ]
    dated.sort(key=lambda item: item[0])
    for index, ((previous_time, _), (time, _)) in enumerate(pairwise(dated), start=1):
        if time - previous_time <= MAX_SURVEY_DURATION:
            continue
        earlier, later = [photo for _, photo in dated[:index]], [photo for _, photo in dated[index:]]
        if _count_repeated_photos(earlier, later) >= MIN_REPEATED_PHOTO_COUNT:
            raise InputError(
                f"it holds flights of the same track from {previous_time:%Y-%m-%d} ({earlier[-1].name}) and "
                f"{time:%Y-%m-%d} ({later[0].name}). One survey of both would list removed assets as found. "
                "Survey each by itself, then use `permway changes` or `permway combine`.",
                path=path,
                parameter="photos",
            )


def _is_clock_set(time: datetime) -> bool:
    """A camera's clock restarts on 1 January of some year."""
    return is_plausible_capture_time(time) and (time.month, time.day) != (1, 1)


def _count_repeated_photos(earlier: list[SourcePhoto], later: list[SourcePhoto]) -> int:
    """Return how many photos are near one of the other period, in the period that has fewer such."""
    degrees = np.array([(each.latitude, each.longitude) for each in get_positions([*earlier, *later])]).T
    positions_m = np.column_stack(LocalGrid.from_positions(*degrees).to_metres(*degrees))
    first_m, second_m = np.split(np.nan_to_num(positions_m, posinf=0), [len(earlier)])
    return min(
        int((KDTree(others_m).query(own_m)[0] < SAME_GROUND_RADIUS_M).sum())
        for own_m, others_m in ((first_m, second_m), (second_m, first_m))
    )
