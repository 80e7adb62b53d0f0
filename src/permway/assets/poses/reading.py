"""Reads a flight from its photos' metadata and its coordinates files, without decoding any image."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median, median_high

from permway.assets.poses.axis_order import correct_tag_axis_order
from permway.assets.poses.coordinates import apply_tables
from permway.assets.poses.dates import MAX_SURVEY_DURATION, require_one_period
from permway.assets.poses.discovery import find_photos
from permway.assets.poses.flight import Flight, SourcePhoto, find_runs, format_photo_range, get_positions
from permway.assets.poses.intrinsics import MIN_FOCAL_RATIO
from permway.assets.poses.pose import Position
from permway.assets.poses.tables import assign_event_photos, read_pose_table
from permway.assets.poses.validation import (
    correct_pitch_convention,
    correct_stuck_angles,
    validate_heights,
    validate_positions,
)
from permway.assets.settings import PoseSettings
from permway.errors import InputError, attach_parameter
from permway.geo.crs import parse_crs
from permway.survey.chronology import is_plausible_capture_time
from permway.survey.records import Notice

MAX_STEP_RATIO = 2  # Of the median step in time order to that in name order; chosen by inspection.


def read_flight(path: Path, settings: PoseSettings, reference_positions: Sequence[Position] = ()) -> Flight:
    """Read the photos at or under `path`, in flight order. `reference_positions` are known to be near the flight."""
    if settings.crs:
        with attach_parameter("crs"):
            parse_crs(settings.crs)
    with attach_parameter("coords"):
        tables = [read_pose_table(table_path) for table_path in settings.coords or ()]
    with attach_parameter("photos"):
        flight = correct_pitch_convention(find_photos(path))
    if not tables:
        flight = correct_tag_axis_order(flight, path, settings.axes, reference_positions)
    flight = validate_positions(flight, settings.hemisphere, reference_positions)
    if tables:
        with attach_parameter("coords"):
            flight = apply_tables(flight, assign_event_photos(tables, flight.photos), settings, reference_positions)
    require_one_period(flight, path)
    flight = correct_stuck_angles(validate_heights(flight))
    photos = [_apply_overrides(photo, settings) for photo in flight.photos]
    notices = _describe_missing_metadata(photos, {notice.subject for notice in flight.notices})
    return flight.replace_photos(_sort_by_capture_time(photos), notices)


def find_capture_date(flight: Flight) -> str:
    """Return the earliest plausible photo time as ISO 8601 with no offset, or "" if there is none."""
    times = [time for photo in flight.photos if (time := photo.capture_time) and is_plausible_capture_time(time)]
    if not times:
        return ""
    min_time = median_high(times) - MAX_SURVEY_DURATION  # An earlier photo has a clock that was reset.
    return min(time for time in times if time >= min_time).isoformat(timespec="seconds")


def _sort_by_capture_time(photos: list[SourcePhoto]) -> list[SourcePhoto]:
    """File names restart on each card, so time is preferred, unless a faulty clock makes the path discontinuous."""
    if not all(photo.capture_time for photo in photos):
        return photos
    by_time = sorted(photos, key=lambda photo: str(photo.capture_time))
    return by_time if _compute_median_step_m(by_time) <= MAX_STEP_RATIO * _compute_median_step_m(photos) else photos


def _compute_median_step_m(photos: list[SourcePhoto]) -> float:
    steps_m = [start.compute_distance_m(end) for start, end in pairwise(get_positions(photos)) if start != end]
    return median(steps_m or [0.0])


def _apply_overrides(photo: SourcePhoto, settings: PoseSettings) -> SourcePhoto:
    if settings.focal_px:
        if settings.focal_px < MIN_FOCAL_RATIO * max(photo.width, photo.height):
            raise InputError(
                f"--focal-px {settings.focal_px:g} is too short for a photo {photo.width} px wide. It is in pixels: "
                "the focal length in mm, times the photo's width, over the sensor's width in mm.",
                parameter="focal_px",
            )
        photo = photo.replace_focal_length(settings.focal_px)
    return photo.replace_pose(accuracy_m=settings.position_accuracy_m) if settings.position_accuracy_m else photo


def _describe_missing_metadata(photos: list[SourcePhoto], reported_names: set[str]) -> Iterator[Notice]:
    for run in find_runs(not photo.pose.position and photo.name not in reported_names for photo in photos):
        message = "No position is known. Give it with --coords."
        yield Notice("position_missing", format_photo_range(photos[run]), message)
    for run in find_runs(photo.is_edited and not photo.intrinsics for photo in photos):
        message = "It was cropped, stretched or mirrored, so its tags can't place its pixels. Give the original."
        yield Notice("photo_edited", format_photo_range(photos[run]), message)
    for run in find_runs(photo.pose.position and not photo.intrinsics and not photo.is_edited for photo in photos):
        message = "The tags give no focal length. Give it with --focal-px."
        yield Notice("focal_length_missing", format_photo_range(photos[run]), message)
