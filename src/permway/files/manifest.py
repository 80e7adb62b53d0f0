"""Lists input files. This is the only directory walker, so every reader ignores and follows the same entries."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from permway.errors import InputError
from permway.files.names import get_natural_sort_key
from permway.limits import MAX_NESTING

STORE_NAME = "survey.sqlite"
UNFINISHED_PREFIX = "unfinished-"
# Operating systems and office programs create and delete these while users browse their files.
_SYSTEM_NAME = re.compile(
    r"\.|~\$|(thumbs\.db|desktop\.ini|__macosx|\$recycle\.bin|system volume information)$", re.IGNORECASE
)
_DEMO_NAME = re.compile(r"demo-\d{4}-\d\d-\d\d-\d{6}")  # holds simulated photos
_EXPORTED_DATASET_NAME = re.compile(r"dataset-(yolo|voc|coco)-\d{4}-|(dataset|labels)-\d{4}-\d\d-\d\d-\d{6}")


@dataclass(frozen=True)
class InputManifest:
    files: list[Path]  # depth first, in natural order; includes dangling links, for readers to report
    system_files: list[Path]  # hidden and system files, which are not inputs
    unreadable_directories: list[Path] = field(default_factory=list)


def is_system_name(name: str) -> bool:
    return _SYSTEM_NAME.match(name) is not None


def is_demo_directory(directory: Path) -> bool:
    return _DEMO_NAME.match(directory.name) is not None


def scan_directory(root: Path) -> InputManifest:
    """List the files under `root`, without permway's own output, which users often put inside the input directory.

    Links are followed, except to an ancestor or to a directory that was listed already.
    """
    manifest = _build_manifest(root, include_datasets=False)
    # A directory that holds nothing but an exported data set stands for that data set.
    return manifest if manifest.files else _build_manifest(root, include_datasets=True)


def _build_manifest(root: Path, *, include_datasets: bool) -> InputManifest:
    manifest = InputManifest([], [])
    visited = {root.resolve(), *root.resolve().parents}

    def walk_directory(directory: Path, depth: int) -> Iterator[Path]:
        if depth > MAX_NESTING:
            raise InputError(f"directories nest past the limit of {MAX_NESTING} levels. Move the files up.", path=root)
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: get_natural_sort_key(entry.name))
        except PermissionError:
            if directory == root:
                raise
            manifest.unreadable_directories.append(directory)
            return
        for entry in entries:
            path = directory / entry.name
            if (entry.is_symlink() and not path.exists()) or entry.is_file():
                yield path
            elif entry.is_dir() and not _is_excluded(path, include_datasets) and path.resolve() not in visited:
                visited.add(path.resolve())
                yield from walk_directory(path, depth + 1)

    for path in walk_directory(root, 0):
        (manifest.system_files if is_system_name(path.name) else manifest.files).append(path)
    return manifest


def _is_excluded(directory: Path, include_datasets: bool) -> bool:
    if _EXPORTED_DATASET_NAME.match(directory.name):
        return not include_datasets
    is_output = directory.name.startswith(UNFINISHED_PREFIX) or (directory / STORE_NAME).exists()
    return is_output or is_demo_directory(directory) or is_system_name(directory.name)
