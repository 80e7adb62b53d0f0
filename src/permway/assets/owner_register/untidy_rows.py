"""Rows that must not become changes: repeats, and rows whose position is missing or mistyped."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from permway.arrays import BoolArray, FloatArray, IndexArray
from permway.assets.owner_register.reading import Register
from permway.assets.owner_register.shift import TrackPoints

# Chosen by inspection.
MAX_REPEAT_DISTANCE_M = 20.0  # between rows with one id; further apart, the id was used twice
DEGREE_DECIMAL_PLACES = 6  # about 0.1 m
MAX_STEP_FRACTION = 0.15  # of the rows' extent, for the median step of a register that is sorted along the line
NEIGHBOUR_MARGIN_M = 40.0  # around the stretch between the rows before and after


def group_repeats(
    register: Register, points: TrackPoints, type_keys: Sequence[str], positions_m: FloatArray
) -> list[list[int]]:
    """Return groups of rows that may describe one object: of one type, with one id or at one position."""
    groups = defaultdict[Hashable, list[int]](list)
    values = np.c_[
        register.degrees.round(DEGREE_DECIMAL_PLACES), points.chainages_m.round(1), points.offsets_m.round(1)
    ]
    has_coordinates = np.isfinite(register.degrees[:, 0])
    for index in np.flatnonzero(np.isfinite(positions_m[:, 0])).tolist():
        row_id, side = register.rows[index].get_text("id").casefold(), points.sides[index]
        position = np.nan_to_num(
            values[index, :2] if has_coordinates[index] else values[index, 2:], nan=np.inf
        ).tobytes()
        # With no side, two ids at one chainage are two masts that face each other.
        groups[type_keys[index], position, side, "" if side or has_coordinates[index] else row_id].append(index)
        if row_id:
            group = groups[type_keys[index], row_id, side]
            is_near = not group or np.linalg.norm(positions_m[group[0]] - positions_m[index]) < MAX_REPEAT_DISTANCE_M
            is_sided = (
                side or has_coordinates[index] or not group or points.chainages_m[group[0]] == points.chainages_m[index]
            )
            group += [index] if is_near and is_sided else []
    return [group for group in groups.values() if len(group) > 1]


class RowSequence:
    """In a register that is sorted along the line, a row stands between its neighbours in the file."""

    def __init__(self, positions_m: FloatArray, is_surveyed: BoolArray, is_located: BoolArray) -> None:
        """`positions_m` is (rows, 2). A row that `is_located` far from the survey may have NaN."""
        self._positions_m, self._is_surveyed, self._located = positions_m, is_surveyed, np.flatnonzero(is_located)
        surveyed_m = positions_m[is_surveyed]
        steps_m = np.linalg.norm(np.diff(surveyed_m, axis=0), axis=1)
        self._is_sorted = bool(len(steps_m)) and np.median(steps_m) < MAX_STEP_FRACTION * np.hypot(
            *np.ptp(surveyed_m, axis=0)
        )

    def iter_outliers(self, min_distance_m: float) -> Iterator[int]:
        """Yield the rows that are far from both their neighbours, which are in the survey and near each other."""
        for before, index, after in zip(self._located, self._located[1:], self._located[2:], strict=False):
            if self._is_sorted and self._is_surveyed[[before, after]].all() and not self._is_surveyed[index]:
                before_m, position_m, after_m = self._positions_m[[before, index, after]]
                is_near = np.linalg.norm([before_m - position_m, after_m - position_m], axis=1) < min_distance_m
                if not is_near.any() and np.linalg.norm(before_m - after_m) < min_distance_m:
                    yield int(index)

    def select_possible(self, row_index: int, positions_m: FloatArray) -> BoolArray:
        """Return which of `positions_m` (n, 2) could be that of the row."""
        if not self._is_sorted:
            return np.ones(len(positions_m), bool)
        located: IndexArray = self._located
        neighbours = np.r_[located[located < row_index][-1:], located[located > row_index][:1]]
        before_m, after_m = self._positions_m[neighbours[[0, -1]]]
        path_m = np.linalg.norm(positions_m - before_m, axis=1) + np.linalg.norm(positions_m - after_m, axis=1)
        # The first or last row may be a whole span from its only neighbour.
        return path_m < np.linalg.norm(before_m - after_m) + 2 * NEIGHBOUR_MARGIN_M * (3 - len(neighbours))
