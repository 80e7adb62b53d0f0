"""Reads a photo's pose from the EXIF and XMP tags of each manufacturer."""

import math
import re
from datetime import datetime
from pathlib import Path

from pygeomag import GeoMag

from permway.assets.poses.flight import SourcePhoto
from permway.assets.poses.intrinsics import is_edited, read_intrinsics
from permway.assets.poses.pose import Attitude, Pose, Position
from permway.assets.poses.tags import Tags, read_tags
from permway.files.degrees import convert_sexagesimal
from permway.files.images import compute_photo_digest, open_with_pillow, read_header

DJI_RTK_FIXED_FLAGS = range(50, 53)
DEFAULT_RTK_SIGMA_M = 0.03  # Typical of a fixed solution.
MAGNETIC_MODEL_YEARS = (2010, 2029)  # Those that pygeomag covers.
# Yaw, pitch and roll of a camera, with pitch 0 at the horizon.
GIMBAL_TAGS = (
    ("*:GimbalYawDegree", "*:GimbalPitchDegree", "*:GimbalRollDegree"),  # DJI, Autel
    ("*:CameraOrientationNED/Yaw", "*:CameraOrientationNED/Pitch", "*:CameraOrientationNED/Roll"),  # Skydio
    ("*:CameraYawDegree", "*:CameraPitchDegree", "*:CameraRollDegree"),  # Parrot
    ("*:CameraYaw", "*:CameraPitch", "*:CameraRoll"),  # FLIR
    ("*:FlightYawDegree", "*:GimbalPitchDegree", "*:GimbalRollDegree"),  # a gimbal with no yaw axis
)
HORIZON_PITCH_MODELS = ("XL715",)  # They fill Pix4D's tags with a gimbal's angles.
# Yaw, pitch and roll of a nadir camera that is fixed to the airframe.
AIRFRAME_TAGS = (
    ("Camera:Yaw", "Camera:Pitch", "Camera:Roll"),
    ("sensefly:Yaw", "sensefly:Pitch", "sensefly:Roll"),
    ("sensefly:Heading", "sensefly:PitchAngle", "sensefly:RollAngle"),
)
ABOVE_TAKEOFF_TAGS = (
    "*:RelativeAltitude",
    "aerialgps:GPSAltitudeAboveTakeOff",
    "Camera:AboveGroundAltitude",
    "sensefly:Height",
)
THERMAL_SENSOR_SIZES = {(320, 256), (336, 256), (640, 512), (1280, 1024)}  # 5:4, unlike colour sensors
_NON_VISIBLE_SOURCE = re.compile(r"infrared|thermal|lwir|boson|lepton|\bir\b|^ms_", re.IGNORECASE)
_SINGLE_BAND = re.compile(r"\s*(<rdf:li>)?\s*(blue|green|red|red ?edge|nir|panchro)\s*(</rdf:li>)?\s*", re.IGNORECASE)


def read_photo_metadata(path: Path, name: str) -> SourcePhoto:
    """Raise InputError if the file is not a photo. Tags that cannot be read count as absent."""
    header = read_header(path)
    try:
        with open_with_pillow(path) as image:
            tags = read_tags(image)
    except Exception:  # Pillow raises many exception types on damaged tags.
        tags = Tags({})
    position, missing_hemispheres = _read_position(tags)
    capture_time = _read_capture_time(tags)
    return SourcePhoto(
        name=name,
        path=path,
        width=header.width,
        height=header.height,
        intrinsics=read_intrinsics(tags, header),
        pose=Pose(
            position=position,
            altitude_m=_read_altitude_m(tags),
            above_takeoff_m=tags.get_number(*ABOVE_TAKEOFF_TAGS),
            accuracy_m=_read_accuracy_m(tags),
            attitude=_read_attitude(tags, position, capture_time),
        ),
        capture_time=capture_time,
        exif_orientation=header.orientation,
        airframe_yaw=tags.get_number("*:FlightYawDegree"),
        missing_hemispheres=missing_hemispheres,
        is_thermal=header.stored_size in THERMAL_SENSOR_SIZES or _is_other_band(tags),
        is_edited=is_edited(tags, header),
        digest=compute_photo_digest(path),
    )


def _is_other_band(tags: Tags) -> bool:
    sources = map(tags.get_text, ("*:ImageSource", "*:CameraSource", "*:BandName", "Model"))
    return any(map(_NON_VISIBLE_SOURCE.search, sources)) or bool(_SINGLE_BAND.fullmatch(tags.get_text("*:BandName")))


def _read_position(tags: Tags) -> tuple[Position | None, str]:
    """Return the position, and those of "NS" and "EW" that the tags omit."""
    prefix = "drone-dji" if tags.get_numbers("GPSLatitude") else "*"  # DJI's XMP has more digits than its EXIF.
    latitude = tags.get_number(f"{prefix}:GpsLatitude", f"{prefix}:Latitude")
    longitude = tags.get_number(f"{prefix}:GpsLongitude", f"{prefix}:GpsLongtitude", f"{prefix}:Longitude")
    if latitude and longitude:
        return Position(latitude, longitude), ""
    degrees, missing_hemispheres = [], ""
    for tag, letters in (("GPSLatitude", "NS"), ("GPSLongitude", "EW")):
        if not (parts := tags.get_numbers(tag)):
            return None, ""
        letter = (tags.get_text(f"{tag}Ref")[:1] or tags.get_text(tag)[-1]).upper()  # XMP has "50,0.006N".
        magnitude = convert_sexagesimal(parts[:3])
        degrees.append(-magnitude if letter == letters[1] or parts[0] < 0 else magnitude)
        if letter not in tuple(letters) and parts[0] >= 0:
            missing_hemispheres += letters
    return Position(*degrees), missing_hemispheres


def _read_altitude_m(tags: Tags) -> float | None:
    altitude = tags.get_number("GPSAltitude")
    if altitude is None:
        return tags.get_number("*:AbsoluteAltitude")
    return -abs(altitude) if tags.get_text("GPSAltitudeRef") in ("1", "0x01") else altitude


def _read_accuracy_m(tags: Tags) -> float | None:
    if (flag := tags.get_number("*:RtkFlag")) is not None:  # DJI writes small sigmas without a fix too.
        sigmas_m = [abs(tags.get_number(f"*:RtkStd{axis}") or DEFAULT_RTK_SIGMA_M) for axis in ("Lat", "Lon")]
        return max(sigmas_m) if flag in DJI_RTK_FIXED_FLAGS else None
    sigma_m = tags.get_number("Camera:GPSXYAccuracy", "sensefly:GPSXYAccuracy", "GPSHPositioningError")
    return abs(sigma_m) if sigma_m else None


def _read_attitude(tags: Tags, position: Position | None, capture_time: datetime | None) -> Attitude | None:
    has_horizon_pitch = tags.get_text("Model") in HORIZON_PITCH_MODELS
    for names in (*GIMBAL_TAGS, *(AIRFRAME_TAGS if has_horizon_pitch else ())):
        yaw, pitch, roll = map(tags.get_number, names)
        if yaw is not None and pitch is not None:
            return Attitude.from_gimbal(yaw, pitch, roll or 0.0)
    yaw, pitch = tags.get_number("aerialgps:GPSIMUYaw"), tags.get_number("aerialgps:GPSIMUPitch")
    if yaw is not None and pitch is not None:
        attitude = Attitude.from_gimbal(yaw, math.remainder(pitch, 360), tags.get_number("aerialgps:GPSIMURoll") or 0.0)
        is_magnetic = tags.get_text("aerialgps:GPSIMUYawRef").upper().startswith("M")
        return attitude.add_yaw(_compute_declination_deg(position, capture_time)) if is_magnetic else attitude
    for names in AIRFRAME_TAGS:
        yaw, pitch, roll = map(tags.get_number, names)
        if yaw is not None and pitch is not None:
            return Attitude.from_airframe(yaw, pitch, roll or 0.0)
    return None


def _compute_declination_deg(position: Position | None, capture_time: datetime | None) -> float:
    """Return how far east of true north a compass points, by the World Magnetic Model."""
    if position is None or position.error_message:
        return 0.0
    first_year, last_year = MAGNETIC_MODEL_YEARS
    year = min(max(capture_time.year if capture_time else last_year, first_year), last_year) + 0.5
    return GeoMag(base_year=year).calculate(position.latitude, position.longitude, 0, year).d


def _read_capture_time(tags: Tags) -> datetime | None:
    text = tags.get_text("DateTimeOriginal")[: len("YYYY:MM:DD HH:MM:SS")]
    try:
        return datetime.fromisoformat(text.replace(":", "-", 2)).replace(tzinfo=None)
    except ValueError:
        return None
