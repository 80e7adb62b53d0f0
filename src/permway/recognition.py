"""Recognizes a survey's input, and the files that belong to it, without decoding any image."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from permway.assets.poses.flight import get_positions
from permway.assets.poses.reading import find_capture_date, read_flight
from permway.assets.poses.tables import read_pose_table
from permway.assets.settings import PoseSettings
from permway.ballast.cloud.file_names import is_point_cloud, list_cloud_files
from permway.ballast.cloud.files import open_cloud
from permway.ballast.recording import open_recording
from permway.ballast.recording.directory import list_directory
from permway.ballast.recording.ros.files import list_ros_files
from permway.ballast.rules import read_rules
from permway.errors import InputError, attach_parameter
from permway.files.images import is_photo
from permway.files.manifest import is_system_name
from permway.files.names import get_natural_sort_key
from permway.geo.layers import DRIVERS
from permway.geo.network import read_network
from permway.geo.posts import read_post_rows
from permway.report.formatting import format_count, format_date
from permway.survey.asset_records import Photo
from permway.survey.records import Notice

TABLE_SUFFIXES = (".csv", ".txt", ".tsv", ".xlsx", ".mrk")
_POSTS_NAME = re.compile(r"post|mile|km|kilomet|hectomet|chainage|marker|s[lł]upk|pikiet", re.IGNORECASE)
MAX_CANDIDATE_COUNT = 20  # of each suffix group in a directory; more are label or metadata files, one per photo


@dataclass(frozen=True)
class InputDescription:
    kind: Literal["assets", "ballast"]
    options: dict[str, Any]  # the keywords of the survey function: those given, or else those found
    summary: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    photos: list[Photo] = field(default_factory=list)  # with their poses as written, before orientation
    error: InputError | None = None  # why the input cannot be read with these options


def describe_input(
    path: str | Path, options: dict[str, Any] | None = None, *, search_directories: Iterable[Path] | None = None
) -> InputDescription:
    """Tell a flight from a depth recording or a point cloud, and read its metadata with `options`.

    If `options` is None, they are the files in `search_directories` that belong to the input. By default those
    directories are `path` and its parent. Where several files could be the one, none is chosen.
    """
    path = Path(path)
    if not path.exists():
        raise InputError("no such file or directory. Check the path.", path=path, parameter="path")
    kind: Literal["assets", "ballast"] = "ballast" if is_recording(path) else "assets"
    if options is None:
        directories = [path, path.parent] if search_directories is None else search_directories
        options = _find_options(kind, path, [directory for directory in directories if directory.is_dir()])
    try:
        return _describe_recording(path, options) if kind == "ballast" else _describe_flight(path, options)
    except InputError as error:
        return InputDescription(kind, options, error=error)


def is_recording(path: Path) -> bool:
    if path.is_file():
        return not is_photo(path)
    with suppress(InputError):
        return bool(is_point_cloud([path]) or list_ros_files(path) or list_directory(path))
    return False


def _describe_recording(path: Path, options: dict[str, Any]) -> InputDescription:
    with attach_parameter("recording"):
        if is_point_cloud([path]):
            cloud = open_cloud([path], options.get("crs"))
            summary = [f"A point cloud of {cloud.describe_size()}.", f"Coordinates: {cloud.crs.name}"]
            captured, notices = cloud.captured, cloud.notices
        else:
            recording = open_recording(path, options.get("camera", ""))
            summary = [f"A depth recording of {format_count(len(recording), 'frame')}."]
            captured, notices = recording.captured, list(recording.notices)
    if captured:
        summary.append(f"Captured: {format_date(captured)}")
    return InputDescription("ballast", options, summary, notices)


def _describe_flight(path: Path, options: dict[str, Any]) -> InputDescription:
    flight = read_flight(path, PoseSettings.from_keywords(options))
    position_count = len(get_positions(flight.photos))
    summary = [f"A flight of {format_count(len(flight.photos), 'photo')}, {position_count:,} with a position."]
    if captured := find_capture_date(flight):
        summary.append(f"Captured: {format_date(captured)}")
    summary += [f"{fact.name}: {fact.value}" for fact in flight.facts]
    error = None if position_count else InputError("No photo has a position. Give a table of them.", parameter="coords")
    return InputDescription("assets", options, summary, list(flight.notices), flight.to_records(), error)


def _find_options(kind: str, path: Path, directories: Sequence[Path]) -> dict[str, Any]:
    def find_file(suffixes: Collection[str], validate: Callable[[Path], object] = Path.exists) -> Path | None:
        """The only valid file in the first directory that has any."""
        for directory in directories:
            if files := _list_valid_files(directory, suffixes, validate):
                return files[0] if len(files) == 1 else None
        return None

    options: dict[str, Any] = {"centreline": find_file(DRIVERS, read_network)}
    if options["centreline"]:
        options["posts"] = find_file([*TABLE_SUFFIXES, *DRIVERS], _is_posts_file)
    if kind == "ballast":
        gpx = None if list_cloud_files([path]) else find_file([".gpx"])
        options |= {"gpx": gpx, "rules": find_file([".toml"], read_rules)}
    else:
        coords = find_file(TABLE_SUFFIXES, lambda file: _is_pose_table(file, path))
        gcp = find_file([".txt"], _is_control_file)
        options |= {"coords": coords and [coords], "gcp": gcp, "model": find_file([".onnx"])}
    return {name: value for name, value in options.items() if value}


def _list_valid_files(directory: Path, suffixes: Collection[str], validate: Callable[[Path], object]) -> list[Path]:
    files = [file for file in directory.iterdir() if file.suffix.lower() in suffixes and not is_system_name(file.name)]
    valid_files = []
    for file in sorted(files, key=get_natural_sort_key) if len(files) <= MAX_CANDIDATE_COUNT else ():
        with suppress(InputError, OSError):
            if file.is_file() and not file.is_symlink() and validate(file):
                valid_files.append(file)
    return valid_files


def _is_control_file(path: Path) -> bool:
    return path.stem.casefold().startswith("gcp")


def _is_posts_file(path: Path) -> bool:
    """A register of assets, or one of permway's own outputs, has positions and chainages too. Its name tells."""
    return bool(_POSTS_NAME.search(path.stem) and read_post_rows(path))


def _is_pose_table(path: Path, photo_directory: Path) -> bool:
    """A table that is ambiguous counts, so that its question is asked. One of other photos does not."""
    if _is_control_file(path) or not read_pose_table(path):
        return False
    try:
        read_flight(photo_directory, PoseSettings(coords=[path]))
    except InputError as error:
        return error.parameter not in ("coords", "photos")
    return True
