"""Converts a table's rows to poses, whichever convention its angles follow."""

import math
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from permway.assets.poses.axis_order import Trajectory
from permway.assets.poses.columns import CALIBRATION_COLUMNS
from permway.assets.poses.metadata import DJI_RTK_FIXED_FLAGS
from permway.assets.poses.pose import MAX_GIMBAL_PITCH_DEG, Attitude, Pose
from permway.assets.poses.tables import PoseTable
from permway.files.tables import normalize_text
from permway.geo.camera import convert_omega_phi_kappa
from permway.geo.crs import compute_grid_north_deg, parse_crs

RTKLIB_FIXED_FLAG = 1


@dataclass(frozen=True)
class PoseRow:
    path: Path
    line: int
    photo_name: str
    pose: Pose
    focal_px: float | None
    calibration: tuple[float | None, ...]  # The values of CALIBRATION_COLUMNS.


@dataclass(frozen=True)
class TableAttitudes:
    attitudes: list[Attitude | None]  # One per row.
    convention: str = ""  # For the report.


def build_pose_rows(table: PoseTable, trajectory: Trajectory, attitudes: list[Attitude | None]) -> list[PoseRow]:
    names = ("relativealtitude", "accuracy", "rtkflag", "angleaccuracydeg", "focalpx", *CALIBRATION_COLUMNS)
    columns = [table.parse_altitudes_m(trajectory.source_crs), *map(table.parse_column, names)]
    pose_rows = []
    for row, position, attitude, *values in zip(table.rows, trajectory.positions, attitudes, *columns, strict=True):
        altitude_m, above_takeoff_m, accuracy_m, rtk_flag, angle_accuracy_deg, focal_px, *calibration = values
        has_fix = rtk_flag in (None, RTKLIB_FIXED_FLAG, *DJI_RTK_FIXED_FLAGS)
        accuracy_m = abs(accuracy_m) if accuracy_m and has_fix else None
        angle_accuracy_deg = abs(angle_accuracy_deg) if angle_accuracy_deg else None
        pose = Pose(position, altitude_m, above_takeoff_m, accuracy_m, attitude, angle_accuracy_deg)
        pose_rows.append(PoseRow(table.path, row.line, row.get_text("photo"), pose, focal_px, tuple(calibration)))
    return pose_rows


def parse_attitudes(table: PoseTable, trajectory: Trajectory, pitch_down: int | None) -> TableAttitudes:
    """`pitch_down` is the table's pitch at nadir; None infers it."""
    if "kappa" in table.headings and not {"yaw", "pitch"} <= table.headings.keys():
        return _parse_omega_phi_kappa(table, trajectory)
    signed_pitches = [pitch and math.remainder(pitch, 360) for pitch in table.parse_column("pitch")]
    angles = list(zip(table.parse_column("yaw"), signed_pitches, table.parse_column("roll"), strict=True))
    # ODM and others write 0 0 0 for "unknown". Beside rows such as 180 0 0, it means nadir and north.
    if not any(yaw and pitch == 0 and not roll for yaw, pitch, roll in angles):
        angles = [row if any(row) else (None, None, None) for row in angles]
    pitches = [pitch for _, pitch, _ in angles if pitch is not None]
    if not pitches:
        return TableAttitudes([None] * len(angles))
    if pitch_down is None:
        is_gimbal = normalize_text(table.headings["pitch"]) == "gimbalpitchdegree" or "rollabout" in table.headings
        pitch_down = -90 if is_gimbal or median(pitches) < MAX_GIMBAL_PITCH_DEG else 0
    attitudes: list[Attitude | None] = []
    for row, (yaw, pitch, roll) in zip(table.rows, angles, strict=True):
        if pitch is None:
            attitudes.append(None)
        elif yaw is None:
            attitudes.append(Attitude(0.0, pitch - pitch_down - 90, 0.0, has_yaw=False))
        elif pitch_down == 0 or row.get_text("rollabout") == "heading":
            attitudes.append(Attitude.from_airframe(yaw, pitch - pitch_down, roll or 0.0))
        else:
            attitudes.append(Attitude.from_gimbal(yaw, pitch, roll or 0.0))
    convention = f"the table's pitch {pitch_down} is straight down (--pitch-down {-90 - pitch_down} changes that)"
    return TableAttitudes(attitudes, convention)


def _parse_omega_phi_kappa(table: PoseTable, trajectory: Trajectory) -> TableAttitudes:
    grid_north_deg = np.zeros(len(table.rows))
    if parse_crs(trajectory.source_crs).is_projected:
        grid_north_deg = compute_grid_north_deg(trajectory.source_crs, trajectory.latitudes, trajectory.longitudes)
    offsets_deg = np.nan_to_num(grid_north_deg, posinf=0).tolist()
    attitudes = [
        None if None in angles else Attitude.from_rotation(convert_omega_phi_kappa(*angles)).add_yaw(offset_deg)
        for offset_deg, *angles in zip(offsets_deg, *map(table.parse_column, ("omega", "phi", "kappa")), strict=True)
    ]
    return TableAttitudes(attitudes, "omega, phi, kappa, from the grid's north")
