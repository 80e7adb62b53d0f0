"""Reads the location options and their files into one record, which `judge` can use again without the files."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from permway.ballast.gpx import read_gpx
from permway.ballast.recording.gnss import GnssTrack
from permway.ballast.settings import LocationSettings
from permway.ballast.ties import read_ties
from permway.errors import InputError, attach_parameter
from permway.survey.ballast_records import TrackLocation


def read_location(settings: LocationSettings, previous: TrackLocation, frame_numbers: Collection[int]) -> TrackLocation:
    """Return `previous` with each option that `settings` gives replaced."""
    location = replace(
        previous,
        start=settings.start or previous.start,
        end=settings.end or previous.end,
        # A second chainage gives the direction itself.
        falling=settings.falling or (previous.falling and not (settings.end or settings.ties)),
        centreline_start=settings.centreline_start or previous.centreline_start,
        clock_offset_s=settings.clock_offset_s or previous.clock_offset_s,
    )
    if settings.ties:
        with attach_parameter("ties"):
            location = _add_ties(location, settings.ties, frame_numbers)
    if settings.gpx:
        with attach_parameter("gpx"):
            location = add_gnss_track(location, read_gpx(settings.gpx))
    return location


def add_gnss_track(location: TrackLocation, track: GnssTrack) -> TrackLocation:
    latitudes, longitudes = map(tuple, track.coordinates.tolist())
    times_s = tuple(track.times_s.tolist())
    return replace(
        location, gpx_name=track.name, gpx_times_s=times_s, gpx_latitudes=latitudes, gpx_longitudes=longitudes
    )


def _add_ties(location: TrackLocation, path: Path, frame_numbers: Collection[int]) -> TrackLocation:
    ties = read_ties(path)
    for tie in ties:
        if tie.frame_number not in frame_numbers:
            extent = f"Its frames are {min(frame_numbers)} to {max(frame_numbers)}."
            raise InputError(f"the recording has no frame {tie.frame_number}. {extent}", path=path, line=tie.line)
    return replace(
        location,
        tie_frames=tuple(tie.frame_number for tie in ties),
        tie_chainages=tuple(str(tie.chainage) for tie in ties),
        tie_chainages_m=tuple(tie.chainage.metres for tie in ties),
    )
