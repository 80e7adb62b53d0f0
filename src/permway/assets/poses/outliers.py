"""Discards outlying positions that tie points could not correct."""

from itertools import pairwise
from statistics import median

import numpy as np

from permway.assets.poses.flight import Flight
from permway.assets.poses.pose import Position
from permway.assets.poses.validation import MAX_SITE_RADIUS_M
from permway.geo.crs import WGS84
from permway.survey.records import Notice

MIN_POSITION_COUNT = 4  # With fewer, there is no majority.
MAX_DISTANCE_RATIO = 10  # To the upper quartile of the distances from the median position.
MIN_SPIKE_M, SPIKE_STEP_RATIO, SPIKE_RETURN_RATIO = 300.0, 20, 5  # Far beyond a GNSS error or a gap in the photos.


def discard_distant_positions(flight: Flight) -> Flight:
    """A wrong sign or digit would distort the map projection of all the other photos."""
    positions = _index_positions(flight)
    if len(positions) < MIN_POSITION_COUNT:
        return flight
    degrees = np.array([(position.longitude, position.latitude) for position in positions.values()])
    median_degrees = np.broadcast_to(np.quantile(degrees, 0.5, axis=0, method="lower"), degrees.shape)
    _, _, distances_m = WGS84.inv(*median_degrees.T, *degrees.T)
    limit_m = max(MAX_SITE_RADIUS_M, MAX_DISTANCE_RATIO * np.quantile(distances_m, 0.75, method="lower"))
    causes = {
        index: f"{distance_m / 1000:,.0f} km from the other photos"
        for index, distance_m in zip(positions, distances_m, strict=True)
        if distance_m > limit_m
    }
    return _discard_positions(flight, causes)


def discard_position_spikes(flight: Flight) -> Flight:
    """Discard a position that is far from both its neighbours in flight order, while they are close together."""
    positions = _index_positions(flight)
    indices, causes = list(positions), {}
    steps_m = [start.compute_distance_m(end) for start, end in pairwise(positions.values())]
    limit_m = max(MIN_SPIKE_M, SPIKE_STEP_RATIO * median(steps_m or [0]))
    for rank, distance_m in enumerate(map(min, pairwise(steps_m)), start=1):
        return_m = positions[indices[rank - 1]].compute_distance_m(positions[indices[rank + 1]])
        if distance_m > max(limit_m, SPIKE_RETURN_RATIO * return_m):
            causes[indices[rank]] = f"{distance_m:,.0f} m from the photos before and after it"
    return _discard_positions(flight, causes)


def _index_positions(flight: Flight) -> dict[int, Position]:
    return {index: photo.pose.position for index, photo in enumerate(flight.photos) if photo.pose.position}


def _discard_positions(flight: Flight, causes: dict[int, str]) -> Flight:
    photos, notices = list(flight.photos), []
    for index, cause in causes.items():
        photos[index] = photos[index].replace_pose(position=None)
        notices.append(Notice("position_outlier", photos[index].name, f"Its position is {cause}, and was discarded."))
    return flight.replace_photos(photos, notices)
