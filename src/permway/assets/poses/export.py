"""Writes a flight's poses as CSV, which is also a valid coordinates file."""

import csv
from typing import TextIO

from permway.assets.poses.flight import SourcePhoto
from permway.report.sheets import escape_csv_cell

# Decimal places, by column. `roll_about` is written between the two groups.
POSE_DECIMALS = {"latitude": 9, "longitude": 9, "altitude_m": 3, "yaw": 3, "pitch": 3, "roll": 3, "focal_px": 2}
POSE_DECIMALS |= {"above_takeoff_m": 3, "accuracy_m": 3}
CALIBRATION_DECIMALS = {"angle_accuracy_deg": 3, "principal_offset_x_px": 2, "principal_offset_y_px": 2}
CALIBRATION_DECIMALS |= dict.fromkeys(("k1", "k2", "p1", "p2", "k3"), 6)


def write_poses(photos: list[SourcePhoto], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["photo", *POSE_DECIMALS, "roll_about", *CALIBRATION_DECIMALS])
    for photo in photos:
        pose, position, attitude, intrinsics = photo.pose, photo.pose.position, photo.pose.attitude, photo.intrinsics
        pose_values = [
            *((position.latitude, position.longitude) if position else (None, None)),
            pose.altitude_m,
            attitude.yaw if attitude and attitude.has_yaw else None,
            *((attitude.pitch, attitude.roll) if attitude else (None, None)),
            intrinsics.focal_px if intrinsics else None,
            pose.above_takeoff_m,
            pose.accuracy_m,
        ]
        calibration = [
            pose.angle_accuracy_deg,
            *((*intrinsics.principal_offset_px, *intrinsics.distortion) if intrinsics else [None] * 7),
        ]
        roll_about = ("heading" if attitude.is_airframe else "view") if attitude else ""
        pose_cells = map(_format_number, pose_values, POSE_DECIMALS.values(), strict=True)
        calibration_cells = map(_format_number, calibration, CALIBRATION_DECIMALS.values(), strict=True)
        writer.writerow([escape_csv_cell(photo.name), *pose_cells, roll_about, *calibration_cells])


def _format_number(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:z.{decimals}f}"
