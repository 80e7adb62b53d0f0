"""Applies an orientation to a flight's photos, and reports how far it moved them from their recorded poses."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from permway.arrays import FloatArray, interpolate_gaps
from permway.assets.cameras import GNSS_SIGMA_M
from permway.assets.orientation.section import OrientedPhotos
from permway.assets.poses.flight import Flight, SourcePhoto, find_runs, format_photo_range, get_positions
from permway.assets.poses.pose import Position
from permway.errors import InputError
from permway.geo.crs import WGS84
from permway.survey.records import Fact, Notice

GIMBAL_SIGMA_DEG = 2.0  # Of unverified angle tags: mostly the compass's error.
MIN_MEASURED_ANGLES = 3
SIGMA_QUANTILE = 0.68  # Of the corrections' magnitudes: one sigma, robust to outliers.
MAX_CORRECTION_SIGMAS = 2  # A photo's sigma is raised until its own correction is within this many.
RAY_ERROR_DIVISOR = 3  # A relative focal error rotates a ray halfway to the edge by about a third of it, in radians.
# The limits beyond which a correction is reported; chosen by inspection.
REPORTED_ANGLE_RANGE_DEG, REPORTED_ANGLE_RATIO = (20.0, 60.0), 8.0  # The ratio is to the lower quartile.
REPORTED_SHIFT_M, REPORTED_SHIFT_RATIO = 10.0, 8.0  # Beyond both this and this multiple of the median.
REPORTED_FOCAL_CHANGE = 0.012
SWAP_TOLERANCE_DEG = 20.0  # Far beyond a compass's error.


@dataclass(frozen=True, eq=False)
class _Corrections:
    """From recorded to oriented, for every photo; NaN where either is unknown."""

    shifts_m: FloatArray  # (n, 3)
    rotation_vectors_deg: FloatArray  # (n, 3), about the world's axes
    focal_changes: FloatArray  # (n,), as fractions

    @property
    def angles_deg(self) -> FloatArray:
        return np.linalg.norm(self.rotation_vectors_deg, axis=1)


def apply_orientation(flight: Flight, oriented: OrientedPhotos | None, fixed_poses: bool) -> Flight:
    """With `fixed_poses`, the orientation only measures the accuracy of the recorded poses."""
    adjusted = _adjust_photos(flight.photos, oriented) if oriented else {}
    corrections = _measure_corrections(flight.photos, oriented)
    _reject_swapped_axes(flight, corrections)
    photos = _estimate_position_accuracies(flight.photos, corrections)
    photos = _estimate_angle_accuracies(photos, corrections, list(adjusted.values()))
    if not fixed_poses:
        photos = _propagate_corrections(photos, corrections, adjusted)
    facts = [*flight.facts, *_describe_orientation(flight.photos, oriented, corrections, fixed_poses)]
    notices = _describe_outliers(flight.photos, corrections, fixed_poses) if adjusted else ()
    return replace(flight.replace_photos(photos, notices), facts=facts)


def _adjust_photos(photos: Sequence[SourcePhoto], oriented: OrientedPhotos) -> dict[int, SourcePhoto]:
    """Return the oriented photos, by their index in `photos`."""
    adjusted = {}
    for row, index in enumerate((oriented.photo_ids - 1).tolist()):
        photo = _shift_photo(photos[index], oriented.shifts_m[row])
        photo = photo.replace_upright_rotation(oriented.rotations[row])
        photo = photo.replace_intrinsics(oriented.intrinsics[row].tolist())
        photo = photo.replace_pose(
            accuracy_m=float(oriented.position_sigma_m[row]),
            angle_accuracy_deg=math.degrees(oriented.angle_sigma_rad[row]),
        )
        adjusted[index] = replace(photo, is_oriented=True)
    return adjusted


def _measure_corrections(photos: Sequence[SourcePhoto], oriented: OrientedPhotos | None) -> _Corrections:
    count = len(photos)
    corrections = _Corrections(np.full((count, 3), np.nan), np.full((count, 3), np.nan), np.full(count, np.nan))
    if not oriented:
        return corrections
    for row, index in enumerate(oriented.photo_ids - 1):
        photo = photos[index]
        assert photo.intrinsics  # Only such photos are oriented.
        corrections.shifts_m[index] = oriented.shifts_m[row]
        corrections.focal_changes[index] = oriented.intrinsics[row, 0] / photo.intrinsics.focal_px - 1
        if photo.pose.attitude and photo.pose.attitude.has_yaw:
            difference = Rotation.from_matrix(oriented.rotations[row] @ photo.upright_rotation.T)
            corrections.rotation_vectors_deg[index] = difference.as_rotvec(degrees=True)
    return corrections


def _propagate_corrections(
    photos: Sequence[SourcePhoto], corrections: _Corrections, adjusted: dict[int, SourcePhoto]
) -> list[SourcePhoto]:
    """A photo with no tie points has its neighbours' GNSS error and datum, and its camera's calibration."""
    shifts_m = np.column_stack([interpolate_gaps(axis) for axis in corrections.shifts_m.T])
    calibrations = {photos[index].intrinsics: photo.intrinsics for index, photo in adjusted.items()}
    corrected = []
    for index, photo in enumerate(photos):
        calibrated = replace(photo, intrinsics=calibrations.get(photo.intrinsics, photo.intrinsics))
        corrected.append(adjusted.get(index) or _shift_photo(calibrated, shifts_m[index]))
    return corrected


def _shift_photo(photo: SourcePhoto, shift_m: FloatArray) -> SourcePhoto:
    pose = photo.pose
    if not pose.position or not shift_m.any():
        return photo
    east_m, north_m, up_m = shift_m.tolist()
    bearing_deg, distance_m = math.degrees(math.atan2(east_m, north_m)), math.hypot(east_m, north_m)
    longitude, latitude, _ = WGS84.fwd(pose.position.longitude, pose.position.latitude, bearing_deg, distance_m)
    photo = photo.replace_pose(position=Position(latitude, longitude))
    if pose.altitude_m is not None:
        return photo.replace_pose(altitude_m=pose.altitude_m + up_m)
    return photo if pose.above_takeoff_m is None else photo.replace_pose(above_takeoff_m=pose.above_takeoff_m + up_m)


def _estimate_position_accuracies(photos: list[SourcePhoto], corrections: _Corrections) -> list[SourcePhoto]:
    """Give each recorded position the accuracy that its correction, and the flight's typical one, imply."""
    distances_m = np.linalg.norm(corrections.shifts_m[:, :2], axis=1)
    if np.isnan(distances_m).all():
        return photos
    measured_m = np.fmax(np.nanquantile(distances_m, SIGMA_QUANTILE), distances_m / MAX_CORRECTION_SIGMAS)
    stated_m = [photo.pose.accuracy_m or GNSS_SIGMA_M for photo in photos]
    return [
        photo.replace_pose(accuracy_m=sigma_m) if photo.pose.position else photo
        for photo, sigma_m in zip(photos, np.hypot(stated_m, measured_m).tolist(), strict=True)
    ]


def _estimate_angle_accuracies(
    photos: list[SourcePhoto], corrections: _Corrections, adjusted: list[SourcePhoto]
) -> list[SourcePhoto]:
    """As `_estimate_position_accuracies`. A stated accuracy is kept only if too few angles were measured."""
    errors_deg = np.hypot(corrections.angles_deg, np.degrees(corrections.focal_changes) / RAY_ERROR_DIVISOR)
    is_measured = np.isfinite(errors_deg).sum() >= MIN_MEASURED_ANGLES
    if is_measured:
        adjusted_sigma_deg = np.median([photo.pose.angle_accuracy_deg or 0 for photo in adjusted])
        flight_sigma_deg = np.hypot(np.nanquantile(errors_deg, SIGMA_QUANTILE), adjusted_sigma_deg)
    else:
        flight_sigma_deg = np.hypot(GIMBAL_SIGMA_DEG, _measure_tilt_change_deg(photos))
    sigmas_deg = np.fmax(flight_sigma_deg, errors_deg / MAX_CORRECTION_SIGMAS).tolist()
    estimated = []
    for photo, sigma_deg in zip(photos, sigmas_deg, strict=True):
        if not is_measured:
            sigma_deg = photo.pose.angle_accuracy_deg or sigma_deg
        estimated.append(photo.replace_pose(angle_accuracy_deg=sigma_deg if photo.pose.attitude else None))
    return estimated


def _measure_tilt_change_deg(photos: Sequence[SourcePhoto]) -> float:
    """Return the median change between consecutive photos, which approximates the error of tags that lag."""
    verticals = [rotation[2] for photo in photos if (rotation := photo.upright_rotation) is not None]
    if len(verticals) < 2:
        return 0.0
    return np.degrees(np.median(np.linalg.norm(np.diff(verticals, axis=0), axis=1)))


def _reject_swapped_axes(flight: Flight, corrections: _Corrections) -> None:
    """Swapped axes mirror a straight course, which the adjustment would absorb as a yaw error."""
    indices = np.flatnonzero(np.isfinite(corrections.angles_deg))
    swapped = flight.swapped_positions
    positions = [position for position in get_positions(flight.photos[i] for i in indices) if position in swapped]
    if len(positions) < MIN_MEASURED_ANGLES:
        return
    start = positions[0]
    end = max(positions, key=start.compute_distance_m)
    course_change_deg = start.compute_bearing_deg(end) - swapped[start].compute_bearing_deg(swapped[end])
    yaw_changes_deg = -corrections.rotation_vectors_deg[indices, 2]
    residuals_deg = (yaw_changes_deg - course_change_deg + 180) % 360 - 180
    is_explained = np.median(np.abs(residuals_deg)) < SWAP_TOLERANCE_DEG
    is_large = np.median(np.abs(yaw_changes_deg)) > SWAP_TOLERANCE_DEG
    is_right_angle = (
        abs(math.remainder(course_change_deg, 90)) <= SWAP_TOLERANCE_DEG / 2
    )  # More likely the camera's mount than a swap.
    if is_explained and is_large and not is_right_angle:
        raise InputError(
            "--coords: its two coordinates look swapped, since the images fit the yaw only in the opposite order. "
            f"Add --axes swapped ({swapped[start]}) or --axes as-written ({start}).",
            parameter="axes",
        )


def _describe_orientation(
    photos: Sequence[SourcePhoto], oriented: OrientedPhotos | None, corrections: _Corrections, fixed_poses: bool
) -> Iterator[Fact]:
    if any(photo.pose.position and photo.pose.accuracy_m is None for photo in photos):
        yield Fact("position_accuracy", "Position accuracy", f"{GNSS_SIGMA_M:g} m (plain GNSS) where none is stated")
    if not oriented:
        yield Fact("orientation", "Oriented", "no photos have tie points, so the poses are as written", headline=True)
        return
    fit = f"{len(oriented)} of {len(photos)} photos, by tie points that fit to {np.median(oriented.error_px):.1f} px"
    if fixed_poses:
        fit += "; the poses were kept as written"
    yield Fact("orientation", "Oriented", fit, headline=True)
    distances_m, angles_deg = np.linalg.norm(oriented.shifts_m, axis=1), corrections.angles_deg
    movement = f"a median {np.median(distances_m):.2f} m (at most {distances_m.max():.2f} m)"
    if np.isfinite(angles_deg).any():
        movement += f" and {np.nanmedian(angles_deg):.1f}° (at most {np.nanmax(angles_deg):.1f}°)"
    yield Fact("pose_change", "Images against tags" if fixed_poses else "Moved from the tags", movement, headline=True)
    focal_change = np.nanmedian(corrections.focal_changes)
    if abs(focal_change) > REPORTED_FOCAL_CHANGE:
        value = f"{focal_change:+.1%} from the stated one, by the tie points"
        yield Fact("focal_length", "Focal length", value, headline=True)


def _describe_outliers(photos: Sequence[SourcePhoto], corrections: _Corrections, fixed_poses: bool) -> Iterator[Notice]:
    """Report each run of photos that has no tie points, or unusually large corrections."""
    is_orientable = [bool(photo.pose.position and photo.intrinsics) for photo in photos]
    for run in find_runs(np.isnan(corrections.focal_changes) & is_orientable):
        message = "No tie points, so the pose is as written, and less certain."
        yield Notice("photo_not_oriented", format_photo_range(photos[run]), message)

    outcome = "It was kept as written." if fixed_poses else "It was corrected."
    distances_m = np.linalg.norm(corrections.shifts_m - np.nanmedian(corrections.shifts_m, axis=0), axis=1)
    for run in find_runs(distances_m > max(REPORTED_SHIFT_M, REPORTED_SHIFT_RATIO * np.nanmedian(distances_m))):
        message = f"The images show a position error of {np.median(distances_m[run]):.0f} m. {outcome}"
        yield Notice("position_corrected", format_photo_range(photos[run]), message)

    angles_deg = corrections.angles_deg
    quartile_deg = np.nanquantile(angles_deg, 0.25) if np.isfinite(angles_deg).any() else 0
    for run in find_runs(angles_deg > np.clip(REPORTED_ANGLE_RATIO * quartile_deg, *REPORTED_ANGLE_RANGE_DEG)):
        message = f"The images show an attitude error of {np.median(angles_deg[run]):.0f}°. {outcome}"
        yield Notice("angles_corrected", format_photo_range(photos[run]), message)
