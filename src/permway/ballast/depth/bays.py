"""Measures the bays of a strip one window at a time, so that memory doesn't grow with the survey."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from permway.ballast.depth.cribs import Crib, measure_crib
from permway.ballast.depth.ground import Ground, extract_ground
from permway.ballast.depth.shoulders import NO_SHOULDERS, Shoulders, measure_shoulders
from permway.ballast.depth.sleepers import MIN_GAP_SPACINGS, find_sleepers, interpolate_buried
from permway.ballast.depth.strip import Strip
from permway.ballast.depth.tops import SleeperTop, measure_tops
from permway.ballast.depth.weeds import StoneReference, measure_stone

type StripReader = Callable[[range], Strip]

SPACING_RANGE_ROWS = (42, 80)  # slightly wider than the supported 0.45-0.75 m
_TYPICAL_SPACING_ROWS = 60  # for a window that shows no sleepers
_WINDOW_ROWS = 1200
_MARGIN_ROWS = 120
_EDGE_TOLERANCE_ROWS = 3
REACH_ROWS = _WINDOW_ROWS // 2  # how far outside the requested rows the strip may be read


class MeasuredBay(NamedTuple):
    before: SleeperTop
    after: SleeperTop
    crib: Crib
    shoulders: Shoulders


@dataclass(frozen=True)
class Window:
    """Consecutive bays. All rows are relative to the strip's first."""

    strip: Strip
    rows: range  # that no other window has
    bays: list[MeasuredBay]


def iter_windows(
    read_strip: StripReader, rows: range, gauge_m: float, first: SleeperTop | None, last: SleeperTop | None
) -> Iterator[Window]:
    """Cover `rows`, or run from `first` and to `last` where they are given.

    Each window starts from the last sleeper of the previous one, so no bay is lost or duplicated between them.
    """
    start, end = int(first.centre) if first else rows.start, int(last.centre) if last else rows.stop
    while start < end:
        stop = start + _WINDOW_ROWS if end - start > 1.5 * _WINDOW_ROWS else end
        strip = read_strip(range(start - _MARGIN_ROWS, stop + _MARGIN_ROWS))
        ground = extract_ground(strip, gauge_m)
        fixed_tops = (top and top.shift_rows(-strip.first_row) for top in (first, last if stop == end else None))
        tops, smoothness = _find_tops(ground, *fixed_tops)
        stone = measure_stone(ground, tops)
        bays = [
            _measure_bay(ground, smoothness, stone, before, after, shoulders)
            for (before, after), shoulders in zip(pairwise(tops), measure_shoulders(strip, gauge_m, tops), strict=True)
            if (first or before.end >= _MARGIN_ROWS - _EDGE_TOLERANCE_ROWS)
            and after.start <= stop - strip.first_row + _EDGE_TOLERANCE_ROWS
        ]
        if stop < end:
            first = bays[-1].after.shift_rows(strip.first_row)
            stop = int(first.centre)
        yield Window(strip, range(_MARGIN_ROWS, stop - strip.first_row), bays)
        start = stop


def find_nearest_sleeper(read_strip: StripReader, row: int, gauge_m: float) -> SleeperTop:
    strip = read_strip(range(row - REACH_ROWS, row + REACH_ROWS))
    tops, _ = _find_tops(extract_ground(strip, gauge_m), None, None)
    return min((top.shift_rows(strip.first_row) for top in tops), key=lambda top: abs(top.centre - row))


def _measure_bay(
    ground: Ground,
    smoothness: np.ndarray,
    stone: StoneReference,
    before: SleeperTop,
    after: SleeperTop,
    shoulders: Shoulders,
) -> MeasuredBay:
    crib = measure_crib(ground, smoothness, stone, before, after)
    return MeasuredBay(before, after, crib, shoulders if crib.is_plain_line else NO_SHOULDERS)


def _find_tops(
    ground: Ground, first: SleeperTop | None, last: SleeperTop | None
) -> tuple[list[SleeperTop], np.ndarray]:
    """Return the result of `measure_tops`. `first` and `last` were found in other windows, and stay fixed."""
    centres, spacing = find_sleepers(ground.features, SPACING_RANGE_ROWS)
    spacing = spacing if len(centres) else _TYPICAL_SPACING_ROWS
    if first:
        centres = np.r_[first.centre, centres[centres > first.centre + MIN_GAP_SPACINGS * spacing]]
    if last:
        centres = np.sort(np.r_[last.centre, centres[np.abs(centres - last.centre) > MIN_GAP_SPACINGS * spacing]])
    centres = _extrapolate_centres(centres, spacing, len(ground.valid_mask), backwards=not first)
    tops, smoothness = measure_tops(ground, centres)
    for fixed in filter(None, (first, last)):
        index = int(np.abs(centres - fixed.centre).argmin())
        tops[index] = fixed if fixed.profile_m is not None else replace(tops[index], start=fixed.start, end=fixed.end)
    return tops, smoothness


def _extrapolate_centres(centres: np.ndarray, spacing: float, row_count: int, backwards: bool) -> np.ndarray:
    """Continue the spacing through track that shows no sleepers, so that it is listed too."""
    centres = interpolate_buried(centres, spacing) if len(centres) else np.array([row_count / 2])
    before = np.arange(centres[0] - spacing, 0, -spacing)[::-1] if backwards else np.empty(0)
    return np.r_[before, centres, np.arange(centres[-1] + spacing, row_count, spacing)]
