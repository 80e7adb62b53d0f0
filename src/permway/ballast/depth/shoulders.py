"""Measures the ground beyond the sleepers' ends, averaged over each bay's length, and whether it is ballast.

Profiles are (columns,), running outwards from the ends in steps of CELL_M. The thresholds were tuned on simulated data.
"""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from permway.ballast.depth.flanks import Flank, average_observed, extract_flanks
from permway.ballast.depth.sleeper_ends import SleeperEnds, find_sleeper_ends, sample_cores, sample_cribs
from permway.ballast.depth.strip import CELL_M, Strip
from permway.ballast.depth.tops import SleeperTop
from permway.ballast.depth.weeds import MAX_WEED_DROP_MM, MIN_STRAW_YELLOWNESS

FALL_MM = 50  # a shoulder ends where it has fallen this far, by its definition in docs/shoulders.md
PROFILE_COLUMNS = 120  # further out, the next track's sleepers or rails may lie
_TYPICAL_OVERHANG_M = 0.45  # from a rail head's inner face to a sleeper's end
_MIN_BALLAST_FRACTION = 0.5  # of the bay's length
_MIN_ROW_COUNT, _SCATTER_LAG_ROWS = 5, 3
_MIN_STRUCTURE_HEIGHT_M = 0.25  # above the ends: higher than any heap
_STEEP_COLUMNS, _MIN_STEEP_RISE_MM = 5, 75  # loose stone can't stand at more than about 45°
_MIN_PAVING_CONTRAST = 0.45  # in log roughness between sleeper and stone; with less, paving can't be told either
_MIN_PAVING_SMOOTHNESS = 0.6  # from 0 as stone to 1 as a sleeper
_MIN_PAVING_COLUMNS, _MAX_PAVING_SLOPE = 12, 0.2
_SHOULDER_TOP_COLUMNS = 45  # a usual shoulder has begun to fall by here, so level ground beyond may be paving
_PAVING_EDGE_COLUMNS = 3  # its edge looks rough, in colour and in relief
_MIN_WEED_SCATTER_M = 0.045  # of single cells about their neighbours along the track; stone's is under 0.02


class Cover(IntEnum):
    """What a column of a profile shows. The values are stored."""

    BALLAST = 0
    UNOBSERVED = 1
    WEEDS = 2
    PAVING = 3  # a cable trough or a walkway
    STRUCTURE = 4  # a platform or a wall
    AMBIGUOUS = 5  # level ground that may be paving, where sleepers look no smoother than stone


class ShoulderProfile(NamedTuple):
    drop_mm: np.ndarray  # below the top of the sleepers' ends; NaN where unobserved
    cover: np.ndarray


@dataclass(frozen=True)
class Shoulders:
    """Left, then right. A side on which the sleepers' ends were not found has no end and an unobserved profile."""

    ends_m: tuple[float | None, ...]  # from the track's centre
    profiles_npy: bytes  # for `load_profiles`


@dataclass(frozen=True)
class _BayGrid:
    """The cells of each bay's profile in a `Flank`. The arrays are (bays,)."""

    start_rows: np.ndarray
    stop_rows: np.ndarray
    first_columns: np.ndarray

    def mask_rows(self, row_count: int) -> np.ndarray:
        """Return (bays, rows), float32: 1 where the row is in the bay."""
        rows = np.arange(row_count)
        return ((rows >= self.start_rows[:, None]) & (rows < self.stop_rows[:, None])).astype(np.float32)

    def average_rows(self, grid: np.ndarray, min_fraction: float = 0.3) -> np.ndarray:
        """Apply `average_observed` to every bay at once. Return (bays, PROFILE_COLUMNS); NaN beyond the grid."""
        bay_rows = list(map(slice, self.start_rows.tolist(), np.maximum(self.stop_rows, 0).tolist(), strict=True))
        counts, sums = (
            np.array([values[rows].sum(axis=0) for rows in bay_rows])
            for values in ((~np.isnan(grid)).astype(np.float32), cv2.patchNaNs(grid.astype(np.float32)))
        )
        min_counts = np.maximum(min_fraction * (self.stop_rows - self.start_rows), _MIN_ROW_COUNT)[:, None]
        means = np.where(counts >= min_counts, sums / np.maximum(counts, 1), np.nan)
        columns = np.minimum(self.first_columns[:, None] + np.arange(PROFILE_COLUMNS), grid.shape[1])
        return np.take_along_axis(np.c_[means, np.full(len(means), np.nan)], columns, axis=1)


NO_SHOULDERS = Shoulders((), b"")
_UNOBSERVED = ShoulderProfile(np.full(PROFILE_COLUMNS, np.nan), np.full(PROFILE_COLUMNS, Cover.UNOBSERVED))


def measure_shoulders(strip: Strip, gauge_m: float, tops: Sequence[SleeperTop]) -> list[Shoulders]:
    """Return the shoulders of the bay between each pair of `tops`."""
    if len(tops) < 2 or not (flanks := extract_flanks(strip, gauge_m)):
        return [NO_SHOULDERS] * (len(tops) - 1)
    ends = find_sleeper_ends(flanks, tops, (gauge_m / 2 + _TYPICAL_OVERHANG_M) / CELL_M)
    left, right = (
        list(_iter_profiles(flank, side_ends)) if side_ends else [(None, _UNOBSERVED)] * (len(tops) - 1)
        for flank, side_ends in zip(flanks, ends, strict=True)
    )
    shoulders = []
    for (left_m, left_profile), (right_m, right_profile) in zip(left, right, strict=True):
        np.save(npy := io.BytesIO(), np.array([left_profile, right_profile], np.float16))
        shoulders.append(Shoulders((left_m, right_m), npy.getvalue()))
    return shoulders


def load_profiles(profiles_npy: bytes) -> list[ShoulderProfile]:
    """Return the left and the right profile. Their shape is fixed, so the slow parsing of the header is skipped."""
    values = np.frombuffer(profiles_npy, "<f2")[-4 * PROFILE_COLUMNS :].astype(float)
    return [ShoulderProfile(*side) for side in values.reshape(2, 2, PROFILE_COLUMNS)]


def _iter_profiles(flank: Flank, ends: SleeperEnds) -> Iterator[tuple[float | None, ShoulderProfile]]:
    first_columns = np.rint((ends.columns[1:] + ends.columns[:-1]) / 2).astype(int)
    rows = np.clip(ends.centre_rows.round().astype(int), 0, len(flank.height_m))
    profiles = _measure_profiles(flank, ends, _BayGrid(rows[:-1], rows[1:], first_columns))
    for first_column, drop_mm, cover in zip(first_columns.tolist(), *profiles, strict=True):
        yield round(flank.start_m + CELL_M * first_column, 3), ShoulderProfile(drop_mm, cover)


def _compute_smoothness(flank: Flank, ends: SleeperEnds) -> np.ndarray:
    """Scale roughness to be 0 as on stone and 1 as on a sleeper: by colour where that is distinct, else by relief."""
    smoothness = np.full(flank.height_m.shape, np.nan, np.float32)
    on_sleepers = np.s_[:, : int(np.median(ends.columns)) - 2]
    for roughness in flank.relief, flank.texture:
        sleeper, stone = (
            average_observed(sample(roughness[on_sleepers], ends.centre_rows).ravel(), min_fraction=0)
            for sample in (sample_cores, sample_cribs)
        )
        if stone - sleeper > _MIN_PAVING_CONTRAST:
            smoothness = np.where(np.isnan(roughness), smoothness, (float(stone) - roughness) / float(stone - sleeper))
    return smoothness


def _measure_profiles(flank: Flank, ends: SleeperEnds, bays: _BayGrid) -> ShoulderProfile:
    """Return every bay's profile, as arrays of (bays, columns)."""
    tops_m = ((ends.tops_m[1:] + ends.tops_m[:-1]) / 2).astype(np.float32)
    height_m = flank.height_m - (tops_m @ bays.mask_rows(len(flank.height_m)))[:, None]
    green_mask = cv2.dilate(flank.green_mask.view(np.uint8), np.ones((3, 3))) > 0
    high_mask = height_m > _MIN_STRUCTURE_HEIGHT_M
    ballast_m = np.where(green_mask | high_mask, np.nan, height_m)
    drop_mm = -1000 * bays.average_rows(ballast_m, _MIN_BALLAST_FRACTION)
    steps_m = np.abs(ballast_m[_SCATTER_LAG_ROWS:] - ballast_m[:-_SCATTER_LAG_ROWS])
    scatter_m = replace(bays, stop_rows=bays.stop_rows - _SCATTER_LAG_ROWS).average_rows(steps_m)
    is_weeds = (scatter_m > _MIN_WEED_SCATTER_M) | (np.isnan(drop_mm) & (bays.average_rows(green_mask) > 0.25))
    is_structure = bays.average_rows(high_mask & ~green_mask) > _MIN_BALLAST_FRACTION
    smoothness = bays.average_rows(_compute_smoothness(flank, ends))
    is_paving, is_wall = _detect_built_surfaces(np.where(is_weeds, np.nan, drop_mm), smoothness)
    is_weeds |= _detect_straw(flank, ends, bays) & (drop_mm < MAX_WEED_DROP_MM) & ~is_paving
    is_ambiguous = np.isnan(smoothness).all(axis=1, keepdims=True) & (drop_mm < FALL_MM)
    is_ambiguous[:, :_SHOULDER_TOP_COLUMNS] = False
    cover = np.select(
        [is_structure | is_wall, is_weeds, is_paving, np.isnan(drop_mm), is_ambiguous],
        [Cover.STRUCTURE, Cover.WEEDS, Cover.PAVING, Cover.UNOBSERVED, Cover.AMBIGUOUS],
        Cover.BALLAST,
    )
    return ShoulderProfile(np.where(cover == Cover.BALLAST, drop_mm, -1000 * bays.average_rows(height_m)), cover)


def _detect_straw(flank: Flank, ends: SleeperEnds, bays: _BayGrid) -> np.ndarray:
    """Return the columns, (bays, columns), that are yellower than the stone between the sleepers' ends."""
    on_stone = sample_cribs(flank.yellowness[:, : int(np.median(ends.columns))], ends.centre_rows)
    return (
        bays.average_rows(flank.yellowness) - average_observed(on_stone.ravel(), min_fraction=0) > MIN_STRAW_YELLOWNESS
    )


def _detect_built_surfaces(drop_mm: np.ndarray, smoothness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of paving, which is smooth and level or has a steep side, and of walls whose top is unseen.

    Every array is (bays, columns).
    """
    rise_mm = drop_mm[:, :-_STEEP_COLUMNS] - drop_mm[:, _STEEP_COLUMNS:]
    is_steep = np.pad(rise_mm > _MIN_STEEP_RISE_MM, ((0, 0), (_STEEP_COLUMNS, 0)))
    is_sloping = np.abs(rise_mm) > _MAX_PAVING_SLOPE * _STEEP_COLUMNS * 1000 * CELL_M
    is_level = (smoothness > _MIN_PAVING_SMOOTHNESS) & ~np.pad(is_sloping, ((0, 0), (0, _STEEP_COLUMNS)))
    is_level = minimum_filter1d(is_level, _MIN_PAVING_COLUMNS, mode="constant")
    is_level = maximum_filter1d(is_level, _MIN_PAVING_COLUMNS + 2 * _PAVING_EDGE_COLUMNS, mode="constant", origin=-1)
    has_top = np.pad(~np.isnan(drop_mm), ((0, 0), (0, _MIN_PAVING_COLUMNS)))[:, _MIN_PAVING_COLUMNS:]
    return is_level | is_steep, is_steep & ~has_top
