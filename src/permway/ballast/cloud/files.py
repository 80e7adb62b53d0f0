"""Opens the LAS, LAZ and COPC files of one cloud, and reads their points."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import laspy
import numpy as np
from laspy import DecompressionSelection, LazBackend
from laspy.header import GpsTimeType

from permway.ballast.cloud.coordinates import CloudCrs, DeclaredCrs, build_cloud_crs, read_declared_crs
from permway.ballast.cloud.file_names import list_cloud_files
from permway.errors import InputError
from permway.geo.crs import parse_crs
from permway.report.formatting import format_count
from permway.survey.chronology import is_plausible_capture_time
from permway.survey.records import Notice

_SELECTED_FIELDS = DecompressionSelection.base().decompress_z().decompress_intensity().decompress_rgb()
_ADJUSTED_GPS_EPOCH = datetime(1980, 1, 6, tzinfo=UTC) + timedelta(seconds=1e9)  # from the LAS 1.4 specification
_MINOR_VERSION_OFFSET, _VLR_COUNT_OFFSET, _EVLR_COUNT_OFFSET = 25, 100, 243  # bytes, from the same
_MAX_RECORD_COUNT = 10_000  # real files have a few
_MAX_GPS_TIME_S = 1e10
_SECONDS_PER_WEEK = 604_800


@dataclass(frozen=True)
class CloudFile:
    path: Path
    point_count: int
    first_point: tuple[float, float]  # x and y; the bounds in a header are often stale
    declared_crs: DeclaredCrs
    captured: str  # ISO 8601; empty unless the points have absolute GPS times


@dataclass(frozen=True)
class Cloud:
    path: Path  # the file or directory that was given, or the parent of several
    files: list[CloudFile]  # in an order that depends on their contents, not on their names
    crs: CloudCrs
    notices: list[Notice]

    @property
    def captured(self) -> str:
        return min((file.captured for file in self.files if file.captured), default="")

    def describe_size(self) -> str:
        point_count = sum(file.point_count for file in self.files)
        return f"{format_count(point_count, 'point')} in {format_count(len(self.files), 'file')}"


def open_cloud(paths: Sequence[Path], crs: str | None = None) -> Cloud:
    """Read and validate every header. `crs` takes precedence over the files' own coordinate system."""
    for path in paths:
        if not list_cloud_files([path]):
            raise InputError("not a LAS or LAZ file, as the other inputs are. Survey it separately.", path=path)
    files = sorted(filter(None, map(_read_header, list_cloud_files(paths))), key=lambda file: file.first_point)
    if not files:
        raise InputError("holds no points. Export the cloud again.", path=paths[0])
    cloud_crs, notices = _choose_crs(files, crs)
    first_path = min(path.absolute() for path in paths)
    return Cloud(first_path if len(paths) == 1 else first_path.parent, files, cloud_crs, notices)


def read_points(path: Path, start: int, count: int) -> laspy.ScaleAwarePointRecord:
    """Return `count` points from index `start`. Only their coordinates, intensity and colour are valid."""
    with _convert_read_errors(path), laspy.open(path, decompression_selection=_SELECTED_FIELDS) as reader:
        if start:
            reader.seek(start)
        return reader.read_points(count)


@contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    """On damaged data, laspy and lazrs raise many built-in types, and Rust's panic, which is no `Exception`."""
    try:
        yield
    except InputError, KeyboardInterrupt, SystemExit, PermissionError:
        raise
    except BaseException as error:
        raise InputError("damaged, cut off, or not a LAS or LAZ file. Copy or export it again.", path=path) from error


def _read_header(path: Path) -> CloudFile | None:
    """Return None for an empty tile. Reading a point also validates a LAZ file's chunk table, which is at its end."""
    if not path.is_file():
        raise InputError("no such file. Check the path.", path=path)
    _check_record_counts(path)
    with _convert_read_errors(path), laspy.open(path, laz_backend=LazBackend.LazrsParallel) as reader:
        header = reader.header
        if not header.point_count:
            return None
        stored_count = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
        if not header.are_points_compressed and stored_count < header.point_count:
            message = f"cut off after {max(stored_count, 0):,} of its {header.point_count:,} points. Copy it again."
            raise InputError(message, path=path)
        if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
            raise ValueError(f"Invalid scales {header.scales} or offsets {header.offsets}")
        point = reader.read_points(1)
        first_point = float(point.x[0]), float(point.y[0])
        captured = _read_capture_time(header, point)
        return CloudFile(path.absolute(), header.point_count, first_point, read_declared_crs(header), captured)


def _check_record_counts(path: Path) -> None:
    """laspy reads as many variable-length records as the header states, even billions past the end of the file."""
    with _convert_read_errors(path), path.open("rb") as file:
        header = file.read(_EVLR_COUNT_OFFSET + 4)
        offsets = [_VLR_COUNT_OFFSET, _EVLR_COUNT_OFFSET] if header[_MINOR_VERSION_OFFSET] >= 4 else [_VLR_COUNT_OFFSET]
        record_count = sum(int.from_bytes(header[offset : offset + 4], "little") for offset in offsets)
        if record_count > _MAX_RECORD_COUNT:
            raise ValueError(f"The header states {record_count} variable-length records")


def _read_capture_time(header: laspy.LasHeader, point: laspy.ScaleAwarePointRecord) -> str:
    """The header's creation date is that of the export, so it is never used."""
    if header.global_encoding.gps_time_type != GpsTimeType.STANDARD or "gps_time" not in point.array.dtype.names:
        return ""
    if not _SECONDS_PER_WEEK < (time_s := float(point.gps_time[0])) < _MAX_GPS_TIME_S:
        return ""
    captured = _ADJUSTED_GPS_EPOCH + timedelta(seconds=time_s)
    return captured.isoformat(timespec="seconds") if is_plausible_capture_time(captured) else ""


def _choose_crs(files: list[CloudFile], requested_crs: str | None) -> tuple[CloudCrs, list[Notice]]:
    """A tile that declares no coordinate system has that of the others."""
    reference = next((file for file in files if file.declared_crs.wkt), files[0])
    declared, point = reference.declared_crs, reference.first_point
    own_crs = build_cloud_crs(declared.wkt, declared, *point)
    if requested_crs and not (declared.wkt and parse_crs(requested_crs).equals(declared.wkt, ignore_axis_order=True)):
        units = DeclaredCrs() if declared.wkt else declared
        if crs := build_cloud_crs(requested_crs, units, *point):
            message = f"--crs replaces the coordinate system in the file, {own_crs and own_crs.name}."
            return crs, [Notice("cloud_crs", reference.path.name, message)] if own_crs and declared.wkt else []
        if not (own_crs and declared.wkt):  # otherwise --crs is that of the centreline
            message = f"x = {point[0]:.0f}, y = {point[1]:.0f} is outside the area of {requested_crs}. Check --crs."
            raise InputError(message, path=reference.path, parameter="crs")
    for file in files:
        if (wkt := file.declared_crs.wkt) and not parse_crs(wkt).equals(declared.wkt, ignore_axis_order=True):
            raise InputError(
                f"is in {parse_crs(wkt).name}, but {reference.path.name} is in {parse_crs(declared.wkt).name}. "
                "Export the tiles in one coordinate system.",
                path=file.path,
            )
    if own_crs:
        return own_crs, []
    local_crs = build_cloud_crs("", replace(declared, wkt=""), *point)
    assert local_crs
    message = f"Its points are outside the area of {parse_crs(declared.wkt).name}, so there is no map. Give --crs."
    return local_crs, [Notice("cloud_crs", reference.path.name, message)]
