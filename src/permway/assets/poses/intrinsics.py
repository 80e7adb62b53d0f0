"""Reads intrinsics from a photo's tags. The tags describe the original image, which may since have been resized."""

import math
from dataclasses import replace

from permway.assets.poses.flight import QUARTER_TURNS
from permway.assets.poses.tags import Tags, parse_numbers
from permway.files.images import PhotoHeader
from permway.geo.camera import CameraIntrinsics

MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # By EXIF's FocalPlaneResolutionUnit.
FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
CAMERA_ASPECT_RATIOS = (1, 5 / 4, 4 / 3, 3 / 2, 16 / 9)  # Those that cameras offer, as centred crops of the sensor.
MAX_SENSOR_ASPECT_RATIO, ASPECT_RATIO_TOLERANCE = 1.6, 0.01
MIRRORED_ORIENTATIONS = (2, 4, 5, 7)
MIN_SENSOR_WIDTH_MM, MAX_SENSOR_WIDTH_MM = 3.0, 120.0  # From a phone to a large-format aerial camera.
MIN_FOCAL_RATIO, MAX_FOCAL_RATIO = 0.2, 40.0  # To the long side: 7 mm to 1,440 mm on a full-frame sensor.
MAX_DISTORTION, MAX_PRINCIPAL_OFFSET_RATIO = 100.0, 0.25  # Far beyond any real calibration.
EQUIVALENT_FOCAL_TOLERANCE, SENSOR_WIDTH_TOLERANCE = 0.15, 0.05  # Relative; chosen by inspection.
# Survey cameras that state no 35 mm equivalent, by a substring of their model's name.
SENSOR_WIDTHS_MM = {"ixm-100": 43.9, "ixm-50": 43.9, "powershot s110": 7.44, "ixus 125": 6.17, "ixus 127": 6.17}


def read_intrinsics(tags: Tags, header: PhotoHeader) -> CameraIntrinsics | None:
    """Return the upright image's intrinsics, or None if the tags give no plausible focal length."""
    width, height = header.stored_size
    if is_edited(tags, header):
        return None
    intrinsics = (
        _read_calibration_px(tags, width, height)
        or _read_pix4d_calibration(tags, width, height)
        or _read_nominal_intrinsics(tags, width, height)
    )
    if intrinsics is None or not MIN_FOCAL_RATIO < intrinsics.focal_px / max(width, height) < MAX_FOCAL_RATIO:
        return None
    is_off_centre = max(map(abs, intrinsics.principal_offset_px)) > MAX_PRINCIPAL_OFFSET_RATIO * width
    if is_off_centre or max(map(abs, intrinsics.distortion)) > MAX_DISTORTION:
        intrinsics = CameraIntrinsics(width, height, intrinsics.focal_px)
    if height > width and header.orientation in (6, 8):  # Sensors are landscape, so the stored pixels were rotated.
        return replace(intrinsics, width=height, height=width)
    for _ in range(QUARTER_TURNS.get(header.orientation, 0)):
        intrinsics = _rotate_clockwise(intrinsics)
    return replace(intrinsics, width=header.width, height=header.height)


def _rotate_clockwise(intrinsics: CameraIntrinsics) -> CameraIntrinsics:
    (x, y), (k1, k2, p1, p2, k3) = intrinsics.principal_offset_px, intrinsics.distortion
    return CameraIntrinsics(intrinsics.height, intrinsics.width, intrinsics.focal_px, (-y, x), (k1, k2, p2, -p1, k3))


def is_edited(tags: Tags, header: PhotoHeader) -> bool:
    """Return whether the tags show that the photo was cropped, stretched or mirrored."""

    def has_aspect_ratio(ratio: float) -> bool:
        tolerance = ASPECT_RATIO_TOLERANCE + 1 / min(header.stored_size)  # Resizing rounds to whole pixels.
        return math.isclose(max(header.stored_size) / min(header.stored_size), ratio, rel_tol=tolerance)

    def differs_from(size_px: list[float]) -> bool:
        return min(size_px) > 0 and not has_aspect_ratio(max(size_px) / min(size_px))

    return (
        header.orientation in MIRRORED_ORIENTATIONS
        or tags.get_text("crs:HasCrop").lower() == "true"
        or differs_from([tags.get_number(f"ExifImage{side}") or 0 for side in ("Width", "Height")])
        or (differs_from(_get_calibrated_size_px(tags)) and not any(map(has_aspect_ratio, CAMERA_ASPECT_RATIOS)))
    )


def _get_calibrated_size_px(tags: Tags) -> list[float]:
    """Editors update the EXIF size when they resize, but not the optical centre. A side that is unknown is 0."""
    return [2 * (tags.get_number(f"*:CalibratedOpticalCenter{x}", f"*:CalibratedOpticalCenter/{x}") or 0) for x in "XY"]


def _read_calibration_px(tags: Tags, width: int, height: int) -> CameraIntrinsics | None:
    long_side_px, short_side_px = _get_calibrated_size_px(tags)
    scale = max(width, height) / (long_side_px or _get_exif_long_side_px(tags) or max(width, height))
    # A 4:3 photo from a 3:2 sensor keeps the sensor's height, and not its width.
    if short_side_px and min(width, height) / short_side_px > scale * (1 + EQUIVALENT_FOCAL_TOLERANCE / 2):
        scale = min(width, height) / short_side_px
    dewarp = parse_numbers(tags.get_text("*:DewarpData").rpartition(";")[2])
    if tags.get_number("*:DewarpFlag") == 1:
        dewarp = []
    if len(dewarp) == 9 and dewarp[0] > 0:
        fx, fy, cx, cy, k1, k2, p1, p2, k3 = dewarp
        return CameraIntrinsics(width, height, scale * (fx + fy) / 2, (scale * cx, scale * cy), (k1, k2, p1, p2, k3))
    focal_px = tags.get_number("*:CalibratedFocalLength/X", "*:CalibratedFocalLength")
    if not focal_px or not MIN_FOCAL_RATIO < scale * focal_px / max(width, height) < MAX_FOCAL_RATIO:
        return None
    k1, k2, k3 = dewarp if len(dewarp) == 3 else (0.0, 0.0, 0.0)  # Skydio gives the radial terms alone.
    return CameraIntrinsics(width, height, scale * focal_px, distortion=(k1, k2, 0.0, 0.0, k3))


def _read_pix4d_calibration(tags: Tags, width: int, height: int) -> CameraIntrinsics | None:
    short_side_px, long_side_px = sorted((width, height))
    focal_mm, sensor_mm = tags.get_number("Camera:PerspectiveFocalLength"), _read_sensor_width_mm(tags, long_side_px)
    if not focal_mm or not sensor_mm or tags.get_text("Camera:PerspectiveFocalLengthUnits").lower() not in ("", "mm"):
        return None
    px_per_mm = long_side_px / sensor_mm
    intrinsics = CameraIntrinsics(width, height, focal_mm * px_per_mm)
    if len(point_mm := tags.get_numbers("Camera:PrincipalPoint")) == 2:
        offset_px = point_mm[0] * px_per_mm - long_side_px / 2, point_mm[1] * px_per_mm - short_side_px / 2
        intrinsics = replace(intrinsics, principal_offset_px=offset_px)
    if len(distortion := tags.get_numbers("Camera:PerspectiveDistortion")) == 5:
        k1, k2, k3, p1, p2 = distortion
        intrinsics = replace(intrinsics, distortion=(k1, k2, p1, p2, k3))
    return intrinsics


def _read_nominal_intrinsics(tags: Tags, width: int, height: int) -> CameraIntrinsics | None:
    focal_mm, sensor_mm = tags.get_number("FocalLength"), _read_sensor_width_mm(tags, max(width, height))
    equivalent_ratio = _read_equivalent_focal_ratio(tags, max(width, height) / min(width, height))
    focal_ratio = focal_mm / sensor_mm if focal_mm and sensor_mm else equivalent_ratio
    # The equivalent is rounded, but stays valid if an editor updates the size and not the focal plane's resolution.
    if equivalent_ratio and abs(focal_ratio / equivalent_ratio - 1) > EQUIVALENT_FOCAL_TOLERANCE:
        focal_ratio = equivalent_ratio
    return CameraIntrinsics(width, height, focal_ratio * max(width, height)) if focal_ratio else None


def _read_equivalent_focal_ratio(tags: Tags, aspect_ratio: float) -> float:
    """Return the focal length over the long side, from the field of view or the 35 mm equivalent; otherwise 0."""
    if 0 < (field_of_view_deg := tags.get_number("*:CameraHorizontalFOV") or 0) < 180:
        return 0.5 / math.tan(math.radians(field_of_view_deg) / 2)
    equivalent_mm = tags.get_number("FocalLengthIn35mmFilm") or 0
    if aspect_ratio > MAX_SENSOR_ASPECT_RATIO:  # The equivalent refers to the diagonal of the uncropped sensor.
        crop_factor = equivalent_mm / (tags.get_number("FocalLength") or math.nan)
        aspect_ratio = 3 / 2 if crop_factor < 1.8 or 2.4 < crop_factor < 3.1 else 4 / 3  # full frame, APS-C or 1 inch
    return equivalent_mm / FULL_FRAME_DIAGONAL_MM * math.hypot(1, 1 / aspect_ratio)


def _read_sensor_width_mm(tags: Tags, long_side_px: int) -> float | None:
    model = tags.get_text("Model").lower()
    known_mm = next((width_mm for name, width_mm in SENSOR_WIDTHS_MM.items() if name in model), None)
    resolution = tags.get_number("FocalPlaneXResolution")
    unit_mm = MM_PER_RESOLUTION_UNIT.get(int(tags.get_number("FocalPlaneResolutionUnit") or 2))
    if not resolution or not unit_mm:
        return known_mm
    stated_mm = (_get_exif_long_side_px(tags) or long_side_px) / resolution * unit_mm
    if known_mm and abs(stated_mm / known_mm - 1) > SENSOR_WIDTH_TOLERANCE:
        return known_mm
    return stated_mm if MIN_SENSOR_WIDTH_MM < stated_mm < MAX_SENSOR_WIDTH_MM else None


def _get_exif_long_side_px(tags: Tags) -> float:
    return max(tags.get_number("ExifImageWidth") or 0, tags.get_number("ExifImageHeight") or 0)
