"""Decides which of two coordinates is the northing, from their headings and from other evidence of the location."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from permway.arrays import FloatArray
from permway.assets.poses.flight import Flight
from permway.assets.poses.pose import Position
from permway.assets.poses.tables import PoseTable
from permway.assets.settings import AxisOrder
from permway.errors import InputError
from permway.geo.crs import WGS84, is_in_area_of_use, parse_crs, to_degrees
from permway.survey.records import Notice

GEOGRAPHIC_CRS = "EPSG:4326"
MAX_REFERENCE_DISTANCE_M = 5_000.0  # Over twice the spacing of a centreline's reference positions.
MIN_STEP_M = 3.0  # Over a shorter step, GNSS noise dominates the course.
MIN_STEP_COUNT, MIN_VARIANCE_RATIO = 10, 3  # To compare two yaw variances; chosen by inspection.
MIN_YAW_VARIANCE = 0.003  # Circular; a standard deviation of about 4.5°.


@dataclass(frozen=True)
class Trajectory:
    """Camera positions under one axis order."""

    latitudes: FloatArray  # (n,), NaN where a row has no position
    longitudes: FloatArray  # (n,)
    source_crs: str

    @classmethod
    def from_coordinates(cls, crs: str, east: FloatArray, north: FloatArray) -> Trajectory:
        return cls(north, east, crs) if crs.upper() == GEOGRAPHIC_CRS else cls(*to_degrees(crs, east, north), crs)

    @property
    def positions(self) -> list[Position | None]:
        rows = zip(self.latitudes.tolist(), self.longitudes.tolist(), strict=True)
        return [None if np.isnan(north + east) else Position(north, east) for north, east in rows]

    @property
    def median_position(self) -> Position:
        """The position with the median latitude; an invalid one if there is none."""
        rows = np.flatnonzero(~np.isnan(self.latitudes + self.longitudes))
        if not len(rows):
            return Position(np.inf, np.inf)
        row = rows[np.argsort(self.latitudes[rows])[len(rows) // 2]]
        return Position(self.latitudes[row], self.longitudes[row])

    @property
    def is_within_crs(self) -> bool:
        position = self.median_position
        return not position.error_message and is_in_area_of_use(self.source_crs, position.latitude, position.longitude)

    def is_near(self, reference_positions: Sequence[Position]) -> bool:
        position = self.median_position
        distances_m = map(position.compute_distance_m, reference_positions)
        return not position.error_message and min(distances_m, default=np.inf) < MAX_REFERENCE_DISTANCE_M

    def compute_yaw_variance(self, yaws_deg: FloatArray) -> float:
        """Return the circular variance of `yaws_deg` (n,) about the course, which swapped axes mirror."""
        latitudes, longitudes = self.latitudes, self.longitudes
        courses_deg, _, steps_m = WGS84.inv(longitudes[:-2], latitudes[:-2], longitudes[2:], latitudes[2:])
        offsets_rad = np.radians(yaws_deg[1:-1] - courses_deg)[np.asarray(steps_m) > MIN_STEP_M]
        offsets_rad = offsets_rad[np.isfinite(offsets_rad)]
        return 1 - abs(np.exp(1j * offsets_rad).mean()) if len(offsets_rad) >= MIN_STEP_COUNT else 0.0


@dataclass(frozen=True)
class AxisResolution:
    trajectory: Trajectory
    notice_message: str = ""
    alternative: Trajectory | None = None  # The other axis order, if no evidence excludes it.


@dataclass(frozen=True)
class AxisHypotheses:
    """The two interpretations of a pair of coordinate columns."""

    path: Path
    headings: str
    as_written: Trajectory
    swapped: Trajectory
    yaws_deg: FloatArray  # (n,), NaN where unknown
    is_order_stated: bool = True  # The headings say which column is north.

    @classmethod
    def from_table(cls, table: PoseTable, crs: str | None) -> AxisHypotheses:
        first, second = (np.array(table.parse_column(column), float) for column in table.axes)
        first[(first == 0) & (second == 0)] = np.nan
        crs = _infer_crs(table, crs, np.abs(first) + np.abs(second))
        first, second = (
            first * table.get_grid_scale(table.axes[0], crs),
            second * table.get_grid_scale(table.axes[1], crs),
        )
        as_written = Trajectory.from_coordinates(crs, first, second)
        swapped = Trajectory.from_coordinates(crs, second, first)
        if not (np.isnan(first + second).all() or as_written.is_within_crs or swapped.is_within_crs):
            message = f"its positions lie outside {parse_crs(crs).name}. Give the right grid with --crs."
            raise InputError(message, path=table.path, parameter="crs")
        headings = " and ".join(table.headings[column] for column in table.axes)
        is_northing_first = parse_crs(crs).is_projected and parse_crs(crs).axis_info[0].direction == "north"
        is_ambiguous = table.axes[0] == "first" or (table.axes[0] == "x" and is_northing_first and not table.is_x_east)
        yaws_deg = np.array(table.parse_column("yaw"), float)
        return cls(table.path, headings, as_written, swapped, yaws_deg, not is_ambiguous)

    def resolve_order(self, axes: AxisOrder | None, reference_positions: Sequence[Position]) -> AxisResolution:
        """`reference_positions` are known to be near the flight: those of the photos' tags, or of the centreline."""
        as_written, swapped = self.as_written, self.swapped
        if axes:
            return AxisResolution(swapped if axes in ("swapped", "x-north") else as_written)
        # The centreline may be the input that is swapped, in which case the yaw contradicts it.
        is_swapped_near = swapped.is_near(reference_positions) and not self._is_mirrored(swapped, as_written)
        for supports_written, supports_swapped, reason in (
            (as_written.is_near(reference_positions), is_swapped_near, "that fits the centreline or the photos' tags"),
            (as_written.is_within_crs, swapped.is_within_crs, "as written they lie outside their coordinate system"),
        ):
            if supports_written and not supports_swapped:
                return AxisResolution(as_written)
            if supports_swapped and not supports_written:
                message = f"{self.headings} are swapped, and were read in the opposite order: {reason}."
                return AxisResolution(swapped, message if self.is_order_stated else "")
        if not self.is_order_stated:
            message = (
                f"either coordinate could be the northing. Add --axes x-east ({as_written.median_position}) "
                f"or --axes x-north ({swapped.median_position}). With no header, x is the first."
            )
        elif self._is_mirrored(as_written, swapped):
            message = (
                f"{self.headings} look swapped, since the camera turns left where the flight turns right. "
                f"Add --axes swapped ({swapped.median_position}) or --axes as-written ({as_written.median_position})."
            )
        else:
            return AxisResolution(as_written, alternative=swapped if swapped.is_within_crs else None)
        raise InputError(message, path=self.path, parameter="axes")

    def _is_mirrored(self, trajectory: Trajectory, alternative: Trajectory) -> bool:
        max_variance = max(MIN_VARIANCE_RATIO * alternative.compute_yaw_variance(self.yaws_deg), MIN_YAW_VARIANCE)
        return trajectory.compute_yaw_variance(self.yaws_deg) > max_variance


def correct_tag_axis_order(
    flight: Flight, path: Path, axes: AxisOrder | None, reference_positions: Sequence[Position]
) -> Flight:
    """Geotagging tools can swap latitude and longitude too."""
    poses = [photo.pose for photo in flight.photos]
    latitudes, longitudes = np.array([astuple(pose.position or Position(np.nan, np.nan)) for pose in poses]).T
    yaws_deg = np.array([pose.attitude.yaw if pose.attitude else np.nan for pose in poses])
    as_written = Trajectory(latitudes, longitudes, GEOGRAPHIC_CRS)
    swapped = Trajectory(longitudes, latitudes, GEOGRAPHIC_CRS)
    hypotheses = AxisHypotheses(path, "The tags' latitude and longitude", as_written, swapped, yaws_deg)
    resolution = hypotheses.resolve_order(axes, reference_positions)
    if resolution.trajectory is as_written:
        return flight
    photos = [
        photo.replace_pose(position=position) for photo, position in zip(flight.photos, swapped.positions, strict=True)
    ]
    message = resolution.notice_message
    return flight.replace_photos(photos, [Notice("axis_order", "", message)] if message else [])


def _infer_crs(table: PoseTable, crs: str | None, magnitudes: FloatArray) -> str:
    """`crs` applies only if its unit suits `magnitudes` (n,), the sums of each row's absolute coordinates."""
    is_geographic = np.isnan(magnitudes).all() or np.nanmedian(magnitudes) <= 360
    if table.crs:
        if np.isnan(magnitudes).all() or is_geographic == parse_crs(table.crs).is_geographic:
            return table.crs
        unit = "degrees" if is_geographic else "grid coordinates"
        message = f"it names {parse_crs(table.crs).name}, but its positions are {unit}. Correct the system's line."
        raise InputError(message, path=table.path)
    if crs and is_geographic == parse_crs(crs).is_geographic:
        return crs
    if is_geographic:
        return GEOGRAPHIC_CRS
    message = "its positions are in a map grid. Name the grid with --crs, such as EPSG:2180."
    raise InputError(message, path=table.path, parameter="crs")
