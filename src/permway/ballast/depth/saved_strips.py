"""A recording as a `StripSource`: the submaps in the chunk cache, which together make one strip."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from permway.ballast.depth.bays import StripReader
from permway.ballast.depth.rectification import MAX_REACH_M
from permway.ballast.depth.strip import CELL_M, Strip, fuse_strips
from permway.ballast.depth.tracking import OdometryChunk
from permway.ballast.depth.trajectory import Submap
from permway.survey.chunk_cache import ChunkCache


@dataclass(frozen=True)
class SavedStrips:
    cache: ChunkCache[OdometryChunk]
    submaps: list[Submap]
    spans_m: np.ndarray  # (submaps, 2): each `Submap.span_m`
    direction: int  # as in `Trajectory`
    column_count: int

    def select_rows(self, rows: range) -> SavedStrips:
        indices = self._find_overlapping(rows)
        return replace(self, submaps=[self.submaps[index] for index in indices], spans_m=self.spans_m[indices])

    def open_reader(self) -> StripReader:
        load_submap = lru_cache(maxsize=4)(self._load_submap)

        def read_strip(rows: range) -> Strip:
            submaps = (self.submaps[index] for index in self._find_overlapping(rows))
            return fuse_strips(map(load_submap, submaps), rows, self.column_count)

        return read_strip

    def _find_overlapping(self, rows: range) -> np.ndarray:
        """Return the indices of the submaps that may show `rows`. They are in no order, as a trolley may roll back."""
        min_m, max_m = self.spans_m.reshape(-1, 2).T
        start_m, stop_m = rows.start * CELL_M, rows.stop * CELL_M
        return np.flatnonzero((max_m + MAX_REACH_M > start_m) & (min_m - MAX_REACH_M < stop_m))

    def _load_submap(self, submap: Submap) -> Strip:
        strip = self.cache[submap.chunk_index].strips[submap.strip_index].decompress_grids()
        return (strip if self.direction > 0 else strip.reverse_direction()).shift_rows(round(submap.origin_m / CELL_M))
