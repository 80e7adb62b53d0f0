"""The per-distance stage: reads the strip over a fixed length of track and measures its bays, on any worker."""

import io
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, Self

import numpy as np

from permway.ballast.depth.bays import REACH_ROWS, MeasuredBay, StripReader, find_nearest_sleeper, iter_windows
from permway.ballast.depth.images import encode_colour_jpeg, encode_drop_png
from permway.ballast.depth.shoulders import Shoulders
from permway.ballast.depth.strip import CELL_M, Strip
from permway.ballast.depth.tops import SleeperTop
from permway.survey.runner import Run

SECTION_ROWS = 9_600  # long, since finding the sleeper at each border reads a window again
_SHORT_SECTION_ROWS, _MAX_SHORT_SECTION_COUNT = 2_400, 8  # so that a short survey fills a laptop's cores too


class StripSource(Protocol):
    """The heights and colours of a whole track, from any sensor. It is sent to workers, so it holds no grids."""

    @property
    def column_count(self) -> int: ...

    def select_rows(self, rows: range) -> Self:
        """Return a source that refers only to the data that `rows` need."""

    def open_reader(self) -> StripReader: ...


@dataclass(frozen=True)
class Section:
    rows: range
    gauge_m: float
    source: StripSource  # of the section and its surroundings
    first: SleeperTop | None = None  # the sleepers that it shares with its neighbours
    last: SleeperTop | None = None


@dataclass(frozen=True)
class TileResult:
    start_m: float
    end_m: float
    colour_jpeg: bytes
    drop_png: bytes


@dataclass(frozen=True)
class BayResult:
    start_m: float  # the top edges of the sleepers on either side
    end_m: float
    unknown_reason: str
    observed_fraction: float  # as in `Crib`
    is_heaped: bool
    uncertainty_mm: float
    drop_npy: bytes
    shoulders: Shoulders
    colour_jpeg: bytes


@dataclass(frozen=True)
class SectionResult:
    tiles: list[TileResult]
    bays: list[BayResult]


@dataclass(frozen=True)
class SleeperEdges:
    start_row: float
    end_row: float


def split_track(rows: range, gauge_m: float, source: StripSource, run: Run) -> list[Section]:
    """Neighbouring sections share a sleeper, so that no bay is lost or duplicated between them."""
    short_count = min(len(rows) // _SHORT_SECTION_ROWS, _MAX_SHORT_SECTION_COUNT)
    section_count = max(1, short_count, round(len(rows) / SECTION_ROWS))
    borders = [rows.start + len(rows) * index // section_count for index in range(section_count + 1)]
    sections = [
        Section(range(start, stop), gauge_m, source.select_rows(range(start - REACH_ROWS, stop + REACH_ROWS)))
        for start, stop in pairwise(borders)
    ]
    first_sleepers = run.map("sections", _find_first_sleeper, sections[1:], SleeperEdges)
    ends = pairwise([None, *(SleeperTop(edges.start_row, edges.end_row) for edges in first_sleepers), None])
    return [replace(section, first=first, last=last) for section, (first, last) in zip(sections, ends, strict=True)]


def measure_section(section: Section) -> SectionResult:
    tiles, bays = [], []
    reader = section.source.open_reader()
    for window in iter_windows(reader, section.rows, section.gauge_m, section.first, section.last):
        strip = window.strip
        start_m, end_m = (CELL_M * (strip.first_row + row) for row in (window.rows.start, window.rows.stop))
        tiles.append(TileResult(start_m, end_m, encode_colour_jpeg(strip, window.rows), encode_drop_png(window)))
        bays += [encode_bay(bay, strip) for bay in window.bays]
    return SectionResult(tiles, bays)


def encode_bay(bay: MeasuredBay, strip: Strip) -> BayResult:
    np.save(drop_npy := io.BytesIO(), bay.crib.drop_mm.astype(np.float16))
    return BayResult(
        start_m=float(CELL_M * (strip.first_row + bay.before.end)),
        end_m=float(CELL_M * (strip.first_row + bay.after.start)),
        unknown_reason=bay.crib.unknown_reason,
        observed_fraction=bay.crib.observed_fraction,
        is_heaped=bay.crib.is_heaped,
        uncertainty_mm=bay.crib.uncertainty_mm,
        drop_npy=drop_npy.getvalue(),
        shoulders=bay.shoulders,
        colour_jpeg=encode_colour_jpeg(strip, range(int(bay.before.start), int(bay.after.end) + 1)),
    )


def _find_first_sleeper(section: Section) -> SleeperEdges:
    top = find_nearest_sleeper(section.source.open_reader(), section.rows.start, section.gauge_m)
    return SleeperEdges(float(top.start), float(top.end))
