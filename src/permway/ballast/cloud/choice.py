"""Chooses the track to survey, gives it positions, and names the others."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial import KDTree

from permway.ballast.cloud.axis import STATION_M, TrackAxis, fit_axis
from permway.ballast.cloud.coordinates import CloudCrs
from permway.ballast.cloud.segments import to_right
from permway.ballast.cloud.tracks import follow_guide, link_tracks, measure_seen_length_m, orient_segments
from permway.errors import InputError
from permway.geo.centreline import Centreline
from permway.survey.records import Notice

MAX_OFFSET_M = 1.7  # from the centreline: half the closest spacing of two tracks
_MAX_OVERRUN_M = 5.0  # beyond an end of the centreline; chosen by inspection
_MIN_ALONG_FRACTION = 0.9  # of a step along a segment; less is a track that crosses the centreline
_SHIFT_WINDOW_M = 20.0  # spreads the step in distance that a track beside the centreline has at each vertex
_MIN_NAMED_LENGTH_M = 8.0  # a shorter pair of ridges may be anything
_MAX_NAMED_COUNT = 20
_MAX_BESIDE_M = 50.0


def follow_centreline(segments: np.ndarray, centreline: Centreline, crs: CloudCrs) -> tuple[np.ndarray, TrackAxis]:
    """Return the track along `centreline`, and its axis, whose positions are distances along that line."""

    def locate_points(points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return centreline.locate(*crs.to_degrees(points_m[:, 0], points_m[:, 1]))

    along_m, offsets_m = locate_points(segments["centre_m"])
    advances_m = locate_points(segments["centre_m"] + segments["direction"])[0] - along_m
    is_near = (np.abs(offsets_m) < MAX_OFFSET_M) & (np.abs(advances_m) > _MIN_ALONG_FRACTION)
    is_near &= (along_m > -_MAX_OVERRUN_M) & (along_m < centreline.length_m + _MAX_OVERRUN_M)
    if not is_near.any():
        distance_m = np.hypot(offsets_m, along_m - along_m.clip(0, centreline.length_m)).min()
        raise InputError(
            f"No track in the cloud runs within {MAX_OFFSET_M} m of the centreline: the nearest is "
            f"{distance_m:,.1f} m from it. Check the centreline and --crs, or omit --centreline.",
            parameter="centreline",
        )
    segments = orient_segments(segments[is_near], advances_m[is_near] > 0)
    track = segments[follow_guide(segments, along_m[is_near], offsets_m[is_near])]
    axis = fit_axis(track)
    shifts_m = locate_points(axis.points_m[axis.is_seen])[0] - axis.positions_m[axis.is_seen]
    shifts_m = np.interp(axis.positions_m, axis.positions_m[axis.is_seen], shifts_m)
    size = round(_SHIFT_WINDOW_M / STATION_M)
    shifts_m = uniform_filter1d(np.pad(shifts_m, size, "reflect", reflect_type="odd"), size + 1)[size:-size]
    return track, axis.shift_positions(shifts_m)


def describe_other_tracks(segments: np.ndarray, axis: TrackAxis, crs: CloudCrs) -> Iterator[Notice]:
    """Yield a notice for each track among `segments` that is not the one on `axis`, longest first."""
    stations = KDTree(axis.points_m[:, :2])
    others = link_tracks(segments[stations.query(segments["centre_m"][:, :2])[0] > MAX_OFFSET_M])
    others = [track for track in others if measure_seen_length_m(track) >= _MIN_NAMED_LENGTH_M]
    remedy = "give its centreline with --centreline" if crs.crs else "crop the cloud to it"
    for number, track in enumerate(others[:_MAX_NAMED_COUNT], 2):
        other = fit_axis(track)
        x, y = crs.to_file_units(*other.points_m[[0, -1], :2].T)
        decimals = 6 if crs.local_grid else 0
        ends = " to ".join(f"({x[end]:.{decimals}f}, {y[end]:.{decimals}f})" for end in (0, 1))
        index = stations.query(other.points_m[:, :2])[1]
        directions = np.column_stack([np.cos(axis.headings_rad[index]), np.sin(axis.headings_rad[index])])
        offset_m = np.median(np.vecdot((other.points_m - axis.points_m[index])[:, :2], to_right(directions)))
        is_beside = MAX_OFFSET_M < abs(offset_m) < _MAX_BESIDE_M and np.ptp(index) > len(index) / 2
        beside = f", {abs(offset_m):.1f} m from this one" * bool(is_beside)
        message = f"Not surveyed: {other.positions_m[-1]:,.0f} m from {ends}{beside}. To survey it, {remedy}."
        yield Notice("other_track", f"Track {number} of {len(others) + 1}", message)
