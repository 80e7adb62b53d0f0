"""Splits a long flight into sections that are solved separately, so that memory doesn't grow with its length."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from permway.arrays import FloatArray, IndexArray

MIN_SHRINKAGE = 0.8  # A split that leaves a half with more than this fraction of the photos saves nothing.


@dataclass(frozen=True, eq=False)
class Section:
    """Sorted indices of photos. Every photo is in the core of exactly one section."""

    core: IndexArray
    members: IndexArray  # The core and its margin.


def split_into_sections(positions_m: FloatArray, max_core_size: int, margin_m: float = 0.0) -> Iterator[Section]:
    """Bisect `positions_m` (n, 2) by position, not time, so that every pass over a stretch is in one section."""
    every_index = np.arange(len(positions_m))
    pending = [Section(every_index, every_index)]
    while pending:
        section = pending.pop()
        along_m = positions_m[:, np.ptp(positions_m[section.core], axis=0).argmax()]
        core_m, members_m = (
            along_m[rows] - np.median(along_m[section.core]) for rows in (section.core, section.members)
        )
        halves = [
            Section(section.core[core_m > 0], section.members[members_m > -margin_m]),
            Section(section.core[core_m <= 0], section.members[members_m <= margin_m]),
        ]
        largest_half = max(len(half.members) for half in halves)
        if len(section.core) <= max_core_size or largest_half > MIN_SHRINKAGE * len(section.members):
            yield section
        else:
            pending += halves
