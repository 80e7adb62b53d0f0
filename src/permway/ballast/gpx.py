"""The frames' map positions from a GPX track, matched by time."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from defusedxml.ElementTree import iterparse
from numpy.typing import NDArray

from permway.ballast.recording.gnss import Coordinates, GnssTrack, build_gnss_track, is_valid_fix
from permway.ballast.recording.timestamps import MAX_UNIX_TIME_S, MIN_UNIX_TIME_S
from permway.errors import InputError
from permway.limits import MAX_TEXT_BYTES, require_file


def match_frames(track: GnssTrack, path: Path, times_s: Sequence[float | None], clock_offset_s: float) -> Coordinates:
    """Return the position in `track`, which was read from `path`, at each frame's time plus `clock_offset_s`."""
    frame_times_s = np.array(times_s, float) + clock_offset_s
    if not (frame_times_s > MIN_UNIX_TIME_S).all():
        raise InputError("the recording's frames have no dates to match it by. Use --centreline instead.", path=path)
    coordinates = track.interpolate_coordinates(frame_times_s)
    if np.isnan(coordinates).all():
        raise InputError(
            f"it runs {_format_time_span(track.times_s)} and the recording {_format_time_span(frame_times_s)}. "
            "Check the file, or correct the recording computer's clock with --clock-offset.",
            path=path,
        )
    return coordinates


def read_gpx(path: Path) -> GnssTrack:
    require_file(path, MAX_TEXT_BYTES)
    fix_by_time_s = {}
    try:
        for _, element in iterparse(path):
            if element.tag.rpartition("}")[2] == "trkpt":
                latitude, longitude = float(element.attrib["lat"]), float(element.attrib["lon"])
                if is_valid_fix(latitude, longitude) and (time_text := element.findtext("{*}time")):
                    time = datetime.fromisoformat(time_text.strip())
                    fix_by_time_s[time.replace(tzinfo=time.tzinfo or UTC).timestamp()] = latitude, longitude
                element.clear()
    except (SyntaxError, ValueError, LookupError) as error:
        raise InputError(f"can't be read as GPX ({error}). Export the track again.", path=path) from error
    if not (track := build_gnss_track(path.name, fix_by_time_s)):
        raise InputError("holds no track with times. Export the recorded track, not a route.", path=path)
    return track


def _format_time_span(times_s: NDArray[np.float64]) -> str:
    first, last = (datetime.fromtimestamp(time_s, UTC) for time_s in times_s[[0, -1]].clip(0, MAX_UNIX_TIME_S))
    return f"from {first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} UTC"
