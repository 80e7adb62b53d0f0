"""Timestamps from the names of a directory's images, and the pairing of colour with depth by them."""

import re
from collections import Counter
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from permway.ballast.recording.timestamps import match_timestamps
from permway.errors import InputError

_NameNumbers = tuple[Decimal, ...]  # all the numbers in one name

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_DATETIME = r"20\d\d(?:\D{0,4}\d\d){5}"
_CLOCK_TIME = re.compile(
    rf"(?<!\d)(?:(?P<datetime>{_DATETIME})|(?P<unix>\d{{10}})(?=\D))\D?(?P<fraction>\d{{1,9}})(?!\d)"
)
_LOCAL_EPOCH = datetime(2020, 1, 1)  # a local time has no zone, so it must not pass for a Unix time
_MIN_PACKED_DATETIME = 2e13  # YYYYMMDDhhmmss as one number, which jumps at each minute


class ImagePair(NamedTuple):
    depth_name: str | None
    colour_name: str | None
    colour_timestamp: float | None = None  # None unless on the same clock as depth


class _TimedName(NamedTuple):
    timestamp: float
    name: str


def pair_images(directory: Path, depth_names: list[str], colour_names: list[str]) -> dict[float, ImagePair]:
    """Return the pairs by ascending timestamp. An image missing from one stream shifts no other pair."""
    depth_numbers, colour_numbers = _extract_numbers(depth_names), _extract_numbers(colour_names)
    depth_keys, colour_keys = set(depth_numbers.values()), set(colour_numbers.values())
    if depth_keys & colour_keys:  # the streams share one numbering, so they are ranked together
        depth_keys = colour_keys = depth_keys | colour_keys
    depths = _assign_timestamps(depth_numbers, depth_keys)
    colours = _assign_timestamps(colour_numbers, colour_keys)

    colour_indices = match_timestamps(
        np.array([depth.timestamp for depth in depths]), np.array([colour.timestamp for colour in colours])
    )
    is_same_clock = any(index is not None for index in colour_indices)
    if colours and not is_same_clock:
        if len(depths) != len(colours):
            raise InputError("colour and depth images can't be paired by name. Number them alike.", path=directory)
        colour_indices = list(range(len(depths)))
    pairs = {depth.timestamp: ImagePair(depth.name, None) for depth in depths}
    for depth, index in zip(depths, colour_indices, strict=True):
        if index is not None:
            colour = colours[index]
            pairs[depth.timestamp] = ImagePair(depth.name, colour.name, colour.timestamp if is_same_clock else None)
    for index in set(range(len(colours))).difference(colour_indices):
        pairs[colours[index].timestamp] = ImagePair(None, colours[index].name)
    return dict(sorted(pairs.items()))


def parse_name_datetime(name: str) -> datetime | None:
    """Return the date and time of day in a file's name, to the second."""
    match = re.search(rf"(?<!\d){_DATETIME}", _get_stem(name))
    try:
        return _parse_datetime(match[0]) if match else None
    except ValueError:
        return None


def _get_stem(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def _extract_numbers(names: list[str]) -> dict[str, _NameNumbers]:
    """Return the numbers in each name that follows the commonest template, sorted by them."""
    if not names:
        return {}
    templates = {name: _NUMBER.sub("0", _get_stem(name).lower()) for name in names}
    [(commonest_template, _)] = Counter(templates.values()).most_common(1)
    numbers = {
        name: tuple(map(Decimal, _NUMBER.findall(_get_stem(name))))
        for name in names
        if templates[name] == commonest_template
    }
    return dict(sorted(numbers.items(), key=lambda item: item[1]))


def _assign_timestamps(numbers: dict[str, _NameNumbers], rank_keys: set[_NameNumbers]) -> list[_TimedName]:
    """Use the first strictly increasing number; otherwise the clock time; otherwise the rank in `rank_keys`."""
    columns = zip(*numbers.values(), strict=True)
    counter = next((column for column in columns if all(a < b for a, b in pairwise(column))), None)
    times_s = _parse_clock_times_s(list(numbers))
    if times_s and (not counter or counter[0] > _MIN_PACKED_DATETIME):
        timestamps = times_s
    elif counter and len(set(map(float, counter))) == len(counter):
        timestamps = list(map(float, counter))
    else:
        ranks = {key: float(rank) for rank, key in enumerate(sorted(rank_keys))}
        timestamps = [ranks[key] for key in numbers.values()]
    return sorted(map(_TimedName, timestamps, numbers, strict=True))


def _parse_clock_times_s(names: list[str]) -> list[float] | None:
    """Parse a date and time, or Unix seconds, followed by milli-, micro- or nanoseconds. None unless all have one."""
    matches = [match for name in names if (match := _CLOCK_TIME.search(_get_stem(name)))]
    digit_count = max((len(match["fraction"]) for match in matches), default=0)
    if len(matches) < len(names) or digit_count not in (3, 6, 9):
        return None
    try:
        return [_parse_whole_seconds(match) + int(match["fraction"]) / 10**digit_count for match in matches]
    except ValueError:
        return None


def _parse_whole_seconds(match: re.Match[str]) -> float:
    if match["unix"]:
        return int(match["unix"])
    return (_parse_datetime(match["datetime"]) - _LOCAL_EPOCH).total_seconds()


def _parse_datetime(text: str) -> datetime:
    return datetime.strptime(re.sub(r"\D", "", text), "%Y%m%d%H%M%S")
