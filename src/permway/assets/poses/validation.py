"""Corrects or discards invalid metadata: no hemisphere, no fix, an impossible height, stuck angles."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from permway.assets.poses.flight import Flight, find_runs, format_photo_range, get_positions
from permway.assets.poses.pose import MAX_GIMBAL_PITCH_DEG, Attitude, Position
from permway.survey.records import Notice

MAX_SITE_RADIUS_M = 100_000.0  # Beyond a day's flying.
MAX_HEIGHT_M = 9_000.0  # Above any terrain.
REFERENCE_SAMPLE_SIZE = 20  # Bounds the time spent on each photo with no hemisphere.
# To tell a stuck yaw from a flight that heads due north; chosen by inspection.
MIN_STUCK_COUNT, MIN_STUCK_COUNT_WITHOUT_AIRFRAME = 3, 10
MAX_CRAB_ANGLE_DEG, MAX_COMPASS_ERROR_DEG, MAX_COURSE_DEVIATION_DEG = 30.0, 3.0, 10.0


def validate_positions(flight: Flight, hemisphere: str | None, reference_positions: Sequence[Position]) -> Flight:
    """Discard invalid positions. Missing signs come from `hemisphere`, other photos or `reference_positions`."""
    signed = get_positions(photo for photo in flight.photos if not photo.missing_hemispheres)
    valid = [position for position in signed if not position.error_message]
    references = [*_sample_positions(valid), *_sample_positions(reference_positions)]
    photos, notices = [], []
    for photo in flight.photos:
        position = photo.pose.position
        cause = position.error_message if position else None
        if position and not cause and photo.missing_hemispheres:
            position = _resolve_signs(position, photo.missing_hemispheres, hemisphere, references)
            if position is None:
                cause = "its GPS tags have no N/S or E/W. Add --hemisphere NE, NW, SE or SW"
            elif not hemisphere:
                message = "Its GPS tags have no N/S or E/W, so that was inferred from the rest of the survey."
                notices.append(Notice("hemisphere_inferred", photo.name, message))
        if cause:
            notices.append(Notice("position_rejected", photo.name, f"Its own position was discarded: {cause}."))
        photos.append(photo.replace_pose(position=None if cause else position))
    return flight.replace_photos(photos, notices)


def _sample_positions(positions: Sequence[Position]) -> Sequence[Position]:
    return positions[:: len(positions) // REFERENCE_SAMPLE_SIZE + 1]


def _resolve_signs(
    position: Position, missing_hemispheres: str, hemisphere: str | None, references: list[Position]
) -> Position | None:
    def list_signs(letters: str) -> list[int]:
        if letters not in missing_hemispheres:
            return [1]
        return [-1 if letters[1] in hemisphere else 1] if hemisphere else [1, -1]

    def measure_distance_m(candidate: Position) -> float:
        return min(map(candidate.compute_distance_m, references), default=math.inf)

    candidates = [
        Position(north_sign * position.latitude, east_sign * position.longitude)
        for north_sign in list_signs("NS")
        for east_sign in list_signs("EW")
    ]
    # Near Greenwich or the equator, several candidates are within the radius.
    nearest = min(candidates, key=measure_distance_m)
    return nearest if hemisphere or measure_distance_m(nearest) < MAX_SITE_RADIUS_M else None


def validate_heights(flight: Flight) -> Flight:
    photos, notices = [], []
    for photo in flight.photos:
        for name in ("altitude_m", "above_takeoff_m"):
            height_m = getattr(photo.pose, name)
            if height_m and abs(height_m) > MAX_HEIGHT_M:
                notices.append(Notice("height_rejected", photo.name, f"Its height of {height_m:g} m was discarded."))
                photo = photo.replace_pose(**{name: None})
        photos.append(photo)
    return flight.replace_photos(photos, notices)


def correct_pitch_convention(flight: Flight) -> Flight:
    """Some makers fill Pix4D's tags, whose pitch is 0 at nadir, with a pitch from the horizon."""
    attitudes = [photo.pose.attitude for photo in flight.photos]
    pitches = [attitude.pitch + 90 for attitude in attitudes if attitude and attitude.is_airframe]
    if not pitches or median(pitches) >= MAX_GIMBAL_PITCH_DEG:
        return flight
    photos = [
        photo.replace_pose(attitude=Attitude.from_gimbal(attitude.yaw, attitude.pitch + 90, attitude.roll))
        if attitude and attitude.is_airframe
        else photo
        for photo, attitude in zip(flight.photos, attitudes, strict=True)
    ]
    return flight.replace_photos(photos)


def correct_stuck_angles(flight: Flight) -> Flight:
    """Some gimbals write a yaw of exactly zero throughout."""
    attitudes, notices = [photo.pose.attitude for photo in flight.photos], []
    for run in find_runs([attitude and attitude.has_yaw and attitude.yaw == 0 for attitude in attitudes]):
        photos, stuck = flight.photos[run], list(filter(None, attitudes[run]))
        subject = format_photo_range(photos)
        airframe_yaws = [photo.airframe_yaw for photo in photos if photo.airframe_yaw is not None]
        if len(photos) < MIN_STUCK_COUNT:
            continue
        if all(attitude == Attitude(0, 0, 0) for attitude in stuck):
            message = "All the gimbal's angles are stuck at zero, and were discarded."
            notices.append(Notice("gimbal_angles_stuck", subject, message))
            attitudes[run] = [None] * len(stuck)
        elif len(airframe_yaws) == len(photos) and any(airframe_yaws):
            if not _is_airframe_northbound(airframe_yaws, get_positions(photos)):
                message = "The gimbal's yaw is stuck at zero, so the airframe's was used."
                notices.append(Notice("gimbal_yaw_replaced", subject, message))
                attitudes[run] = map(Attitude.add_yaw, stuck, airframe_yaws, strict=True)
        elif len(photos) >= MIN_STUCK_COUNT_WITHOUT_AIRFRAME and not _is_along_meridian(get_positions(photos)):
            notices.append(Notice("yaw_stuck", subject, "The yaw is stuck at zero, and was discarded."))
            attitudes[run] = [replace(attitude, has_yaw=False) for attitude in stuck]
    photos = [photo.replace_pose(attitude=attitude) for photo, attitude in zip(flight.photos, attitudes, strict=True)]
    return flight.replace_photos(photos, notices)


def _is_airframe_northbound(yaws_deg: list[float], positions: list[Position]) -> bool:
    """On a northbound course, the airframe may crab into the wind while the gimbal holds north."""
    signed_deg = [math.remainder(yaw_deg, 360) for yaw_deg in yaws_deg]
    is_constant = max(signed_deg) - min(signed_deg) <= MAX_COURSE_DEVIATION_DEG
    max_yaw_deg = MAX_CRAB_ANGLE_DEG if _is_along_meridian(positions) else MAX_COMPASS_ERROR_DEG
    return is_constant and median(map(abs, signed_deg)) <= max_yaw_deg


def _is_along_meridian(positions: list[Position]) -> bool:
    deviations_deg = [abs(math.remainder(start.compute_bearing_deg(end), 180)) for start, end in pairwise(positions)]
    return median(deviations_deg or [0]) <= MAX_COURSE_DEVIATION_DEG
