"""Tells a point cloud from a recording by name, without importing laspy."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from permway.ballast.recording.directory import list_directory
from permway.ballast.recording.ros.files import list_ros_files
from permway.errors import InputError
from permway.files.manifest import scan_directory

_CLOUD_SUFFIXES = (".las", ".laz")  # a COPC file's name ends in .copc.laz
_UNSUPPORTED_SUFFIXES = (".e57", ".ply", ".pcd", ".pts", ".ptx", ".xyz", ".rcp", ".rcs", ".zlas")


def is_point_cloud(paths: Sequence[Path]) -> bool:
    """A directory that holds a recording is one, even with a cloud inside it."""
    for path in paths:
        if path.suffix.lower() in _UNSUPPORTED_SUFFIXES and path.is_file():
            message = "permway reads point clouds as LAS, LAZ or COPC. Export it as LAZ, as CloudCompare can."
            raise InputError(message, path=path)
    return any(list_cloud_files([path]) and not (path.is_dir() and _holds_recording(path)) for path in paths)


def list_cloud_files(paths: Sequence[Path]) -> list[Path]:
    """Return the LAS and LAZ files among `paths` and in the directories among them, each once."""
    files = (file for path in paths for file in (scan_directory(path).files if path.is_dir() else [path]))
    return list({file.resolve(): file for file in files if file.suffix.lower() in _CLOUD_SUFFIXES}.values())


def _holds_recording(directory: Path) -> bool:
    with suppress(InputError):
        return bool(list_ros_files(directory) or list_directory(directory))
    return False
