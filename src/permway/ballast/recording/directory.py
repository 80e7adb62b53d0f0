"""A directory of 16-bit depth images and the colour images that they are aligned to."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from permway.ballast.recording.capture_date import get_timestamp_date, parse_name_date, read_exif_date
from permway.ballast.recording.file_names import ImagePair, pair_images
from permway.ballast.recording.frames import (
    Camera,
    ColourImage,
    DepthImage,
    FrameEntry,
    Intrinsics,
    Recording,
    Rig,
    UnreadableFrameError,
    create_recording_notice,
)
from permway.ballast.recording.images import ImageHeader, decode_image_file, read_image_header
from permway.ballast.recording.intrinsics import CALIBRATION_SUFFIXES, read_calibration
from permway.ballast.recording.timestamps import MAX_UNIX_TIME_S, MIN_UNIX_TIME_S, count_skipped_frames
from permway.errors import InputError
from permway.files.access import raise_if_inaccessible
from permway.files.manifest import is_system_name
from permway.limits import MAX_STORED_FRAME_BYTES

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".pgm", ".bmp", ".webp")
_COLOUR_NAME = re.compile(r"colou?r|rgb|kolor|^images?$", re.IGNORECASE)
_DEPTH_NAME = re.compile(r"depth", re.IGNORECASE)
_TIME_UNITS_S = (1, 1e-3, 1e-6, 1e-9)
_MAX_EXACT_INTEGER = 2**53  # in a float64
_MAX_CALIBRATION_FILES = 30  # bounds the parsing where there is a metadata file for every frame
_MAX_HEADER_SAMPLES = 7  # enough for a majority despite a few damaged files
_MAX_LISTED_NAMES = 10  # in one notice


@dataclass(frozen=True)
class ImageDirectory:
    """A `FrameSource` whose keys are paths relative to `path`."""

    path: Path
    intrinsics: Intrinsics
    depth_unit_m: float

    def read_depth(self, key: str | None) -> DepthImage:
        if key is None:
            raise UnreadableFrameError("its depth image is missing")
        return np.multiply(self._read_image(key, is_depth=True), self.depth_unit_m, dtype=np.float32)

    def read_colour(self, key: str) -> ColourImage:
        return self._read_image(key, is_depth=False)

    def _read_image(self, name: str, *, is_depth: bool) -> NDArray[Any]:
        try:
            return decode_image_file(_read_bytes(self.path / name), self.intrinsics, is_depth=is_depth)
        except UnreadableFrameError as error:
            path = self.path / name
            if not path.is_dir() and (path.exists() or not path.is_symlink()):  # Those two were so when listed.
                raise_if_inaccessible(path, error)
            raise UnreadableFrameError(f"{name} {error}") from error


@dataclass(frozen=True)
class DirectoryListing:
    directory: Path
    depth_names: list[str]  # relative to `directory`
    colour_names: list[str]
    calibration_paths: list[Path]  # the files that may hold intrinsics, likeliest first

    @property
    def files(self) -> tuple[Path, ...]:
        return *(self.directory / name for name in (*self.depth_names, *self.colour_names)), *self.calibration_paths


def open_image_directory(directory: Path) -> Recording:
    listing = list_directory(directory)
    width, height = read_image_size(listing)
    has_colour = bool(listing.colour_names)
    calibration = read_calibration(directory, listing.calibration_paths, width, height, has_colour=has_colour)
    source = ImageDirectory(directory, calibration.intrinsics, calibration.depth_unit_m)
    pairs = pair_images(directory, listing.depth_names, listing.colour_names)
    entries = _build_entries(source, pairs)

    notices = []
    paired_names = {name for pair in pairs.values() for name in pair}
    if excluded_names := sorted({*listing.depth_names, *listing.colour_names} - paired_names):
        names = ", ".join(excluded_names[:_MAX_LISTED_NAMES])
        message = f"holds images that aren't named like its frames, which were excluded: {names}."
        notices.append(create_recording_notice(directory, message))
    captured = _read_capture_date(directory, entries)
    camera = Camera(source.intrinsics)
    return Recording(
        Rig(camera, camera if has_colour else None), entries, tuple(notices), files=listing.files, captured=captured
    )


def list_directory(directory: Path) -> DirectoryListing:
    """Tell depth from colour images by their subdirectory's name, or else by their own."""
    names = _list_names(directory)
    subdirectories = [name for name in names if not _is_image_name(name) and (directory / name).is_dir()]
    depth_directories = [name for name in subdirectories if _DEPTH_NAME.search(name) and _list_images(directory, name)]
    colour_directories = [name for name in subdirectories if _COLOUR_NAME.search(name) and not _DEPTH_NAME.search(name)]
    searched_directories = [""]
    if depth_directories:
        # Prefer aligned depth, and color/ to images/.
        depth_directory = min(
            depth_directories, key=lambda name: (not re.search("(?<!un)align", name.lower()), len(name))
        )
        colour_directory = min(colour_directories, key=lambda name: name.lower().startswith("image"), default="")
        depth_names = _list_images(directory, depth_directory)
        colour_names = _list_images(directory, colour_directory) if colour_directory else []
        searched_directories += filter(None, [depth_directory, colour_directory])
    else:
        depth_names = [name for name in names if _is_image_name(name) and _DEPTH_NAME.search(name)]
        colour_names = [name for name in names if _is_image_name(name) and not _DEPTH_NAME.search(name)]
    if not depth_names and colour_names and _DEPTH_NAME.search(directory.name):
        raise InputError(
            "this is only the depth stream. Give the parent directory, with color/ and the intrinsics.", path=directory
        )
    if not depth_names:
        raise InputError(
            "no depth images or RealSense files here. Give a .bag or .db3 file, "
            "or a directory with color/, depth/ and the camera's intrinsics.",
            path=directory,
        )
    searched_directories += [name for name in subdirectories if re.search("intrinsic|calib|camera", name.lower())]
    calibration_paths = _list_calibration_files([directory / name for name in searched_directories])
    return DirectoryListing(directory, depth_names, colour_names, calibration_paths)


def read_image_size(listing: DirectoryListing) -> tuple[int, int]:
    """Return the width and height in pixels. Raise InputError unless depth is 16-bit and the size of colour."""
    first_depth_path = listing.directory / listing.depth_names[0]
    depth = _read_commonest_header(listing.directory, listing.depth_names)
    if not depth:
        raise InputError("the depth images are damaged. Copy them again.", path=first_depth_path)
    if not depth.mode.startswith("I"):
        cause = "in floating point" if depth.mode == "F" else "colourised or 8-bit, so it holds no distances"
        raise InputError(
            f"this depth is {cause}. Give the .bag or .db3 file, or save depth as 16-bit PNG.", path=first_depth_path
        )
    colour = _read_commonest_header(listing.directory, listing.colour_names)
    if colour and (colour.width, colour.height) != (depth.width, depth.height):
        raise InputError(
            f"depth is {depth.width}×{depth.height} and colour {colour.width}×{colour.height}, so they are not "
            "aligned. Give the .bag or .db3 file, or save depth aligned to colour.",
            path=listing.directory,
        )
    return depth.width, depth.height


def _build_entries(source: ImageDirectory, pairs: dict[float, ImagePair]) -> tuple[FrameEntry, ...]:
    """The keys of `pairs` are Unix times in one of _TIME_UNITS_S, or else frame numbers."""
    timestamps = list(pairs)
    time_unit_s = next((unit for unit in _TIME_UNITS_S if MIN_UNIX_TIME_S < timestamps[0] * unit < MAX_UNIX_TIME_S), 0)
    is_numbered = not time_unit_s and all(value.is_integer() and value < _MAX_EXACT_INTEGER for value in timestamps)
    skipped_counts = count_skipped_frames(np.array(timestamps))
    return tuple(
        FrameEntry(
            source,
            pair.depth_name,
            pair.colour_name,
            number=int(timestamp) if is_numbered else index,
            time_s=timestamp * time_unit_s or None,
            skipped_count=skipped_counts[index],
            colour_time_s=(pair.colour_timestamp or 0) * time_unit_s or None,
        )
        for index, (timestamp, pair) in enumerate(pairs.items())
    )


def _read_capture_date(directory: Path, entries: Sequence[FrameEntry]) -> str:
    first_name = entries[0].colour_key or entries[0].depth_key
    captured = get_timestamp_date(entries) or parse_name_date(first_name)
    with suppress(UnreadableFrameError):
        captured = captured or read_exif_date(_read_bytes(directory / first_name))
    return captured


def _list_names(directory: Path) -> list[str]:
    return sorted(name for name in os.listdir(directory) if not is_system_name(name))  # noqa: PTH208


def _is_image_name(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def _list_images(directory: Path, subdirectory: str) -> list[str]:
    return [f"{subdirectory}/{name}" for name in _list_names(directory / subdirectory) if _is_image_name(name)]


def _list_calibration_files(directories: list[Path]) -> list[Path]:
    paths = [
        directory / name
        for directory in directories
        for name in _list_names(directory)
        if name.lower().endswith(CALIBRATION_SUFFIXES) and name != "truth.csv"
    ]
    paths.sort(key=lambda path: not re.search("intrinsic|calib|cam", path.name.lower()))
    return [path for path in paths[:_MAX_CALIBRATION_FILES] if path.is_file()]


def _read_commonest_header(directory: Path, names: list[str]) -> ImageHeader | None:
    header_counts: Counter[ImageHeader] = Counter()
    for name in names[:: len(names) // _MAX_HEADER_SAMPLES + 1]:
        with suppress(UnreadableFrameError):
            header_counts[read_image_header(_read_bytes(directory / name))] += 1
    return max(header_counts, key=header_counts.__getitem__, default=None)


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_STORED_FRAME_BYTES:
            raise UnreadableFrameError("is too large to be a frame")
        return path.read_bytes()
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UnreadableFrameError(f"can't be opened ({error.strerror})") from error
