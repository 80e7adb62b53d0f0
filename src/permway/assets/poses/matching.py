"""Matches a table's rows to photos by path, file name or photo number."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

from permway.files.images import PHOTO_SUFFIXES

RAW_SUFFIXES = (".dng", ".iiq", ".arw", ".cr2", ".cr3", ".nef", ".raw", ".heic")
MAX_TAIL_LENGTH = 9  # Path components; bounds the work per row.


def find_candidate_rows(photo_names: Sequence[str], row_names: Sequence[str]) -> list[list[int]]:
    """Return, for each photo, the indices of the rows with the longest common path tail, or else with its number."""
    rows_by_tail: dict[tuple[str, ...], list[int]] = defaultdict(list)
    rows_by_number: dict[int | None, list[int]] = defaultdict(list)
    for index, row_name in enumerate(row_names):
        if number := re.fullmatch(r"([0-9]{1,18})(?:[.,]0+)?", row_name):
            rows_by_number[int(number[1])].append(index)
        for tail in _list_path_tails(row_name):
            rows_by_tail[tail].append(index)
    photo_tails = [next((tail for tail in _list_path_tails(name) if tail in rows_by_tail), ()) for name in photo_names]
    # A row for `a/1.jpg` is not also the row of `b/1.jpg`.
    max_tail_lengths: dict[int, int] = defaultdict(int)
    for tail in photo_tails:
        for index in rows_by_tail.get(tail, ()):
            max_tail_lengths[index] = max(max_tail_lengths[index], len(tail))
    return [
        [index for index in rows_by_tail[tail] if max_tail_lengths[index] == len(tail)]
        if tail
        else rows_by_number.get(parse_photo_number(name), [])
        for name, tail in zip(photo_names, photo_tails, strict=True)
    ]


def parse_photo_number(name: str) -> int | None:
    """Return the camera's counter: 54 in `5down0054.JPG`, and 345 in `DJI_20251002120847_0345_D_pylon7.JPG`."""
    stem = re.sub(r" ?\(\d+\)$", "", PurePosixPath(name).stem)
    match = re.match(r"DJI_(?:\d{14}_)?(\d{4})(?!\d)", stem, re.IGNORECASE) or re.search(r"(\d+)\D*$", stem)
    return int(match[1]) if match else None


def _list_path_tails(name: str) -> list[tuple[str, ...]]:
    """Return the path without its suffix, then without its first directory, and so on."""
    path = PurePosixPath(unicodedata.normalize("NFC", unquote(name)).casefold().replace("\\", "/"))
    parts = (*path.parts[-MAX_TAIL_LENGTH:-1], path.stem if path.suffix in PHOTO_SUFFIXES + RAW_SUFFIXES else path.name)
    parts = (*parts[:-1], parts[-1].removesuffix("_geotag"))  # Mission Planner's copies
    return [parts[start:] for start in range(len(parts))]
