"""Chainage as a function of distance along a line, fitted to posts or to stored measures."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from permway.geo.chainage import MILE_M, ChainageNotation

# Two posts agree if the difference of their chainages is within POST_TOLERANCE_M and a fraction of their distance.
# The fractions were chosen by inspection.
POST_TOLERANCE_M = 5.0  # a phone's error
NOTICE_FRACTION = 0.02  # a post that is further out of line with both neighbours is named
OUTLIER_FRACTION = 0.08  # and beyond this it is not used
JUMP_FRACTION = 0.25  # a greater disagreement between neighbours is a jump; a lesser one, a long or short kilometre
SUPPORT_RANGE = 3  # posts on each side
MAX_UNIT_RATIO = 1.25
NOTATION_BY_UNIT_M = {
    1.0: ChainageNotation(whole_m=1000.0, separator="+"),
    1000.0: ChainageNotation(whole_m=1000.0, separator="+"),
    MILE_M: ChainageNotation(unit_m=MILE_M, suffix=" mi"),
    MILE_M / 5280: ChainageNotation(unit_m=MILE_M / 5280, suffix=" ft"),
}


@dataclass(frozen=True)
class ChainageScale:
    """Linear between its knots, and metre for metre beyond them. Two knots at one distance are a jump."""

    distances_m: np.ndarray  # (knots,), ascending
    chainages_m: np.ndarray  # (knots,)
    direction: int  # 1 where chainage rises with distance, otherwise -1

    def to_chainage_m(self, distances_m: ArrayLike) -> np.ndarray:
        """Return the shape of `distances_m`."""
        distances_m = np.asarray(distances_m, float)
        beyond_m = distances_m - distances_m.clip(self.distances_m[0], self.distances_m[-1])
        return np.interp(distances_m, self.distances_m, self.chainages_m) + self.direction * beyond_m

    def find_distances_m(self, chainage_m: float) -> list[float]:
        """Return every distance that has this chainage: none if a jump skips it, and two if one repeats it."""
        values_m = self.direction * (self.chainages_m - chainage_m)
        distances_m = [self.distances_m[0] - values_m[0]] if values_m[0] > 0 else []
        for index in np.flatnonzero((values_m[:-1] <= 0) & (values_m[1:] >= 0)):
            knots = slice(index, index + 2)
            if np.ptp(self.distances_m[knots]) > 0:
                distances_m.append(np.interp(0, values_m[knots], self.distances_m[knots]))
        distances_m += [self.distances_m[-1] - values_m[-1]] if values_m[-1] < 0 else []
        distances_m += self.distances_m[values_m == 0].tolist()
        return sorted({round(float(distance_m), 3) for distance_m in distances_m})


@dataclass(frozen=True)
class PostFit:
    """Indices are those of the posts as given."""

    scale: ChainageScale
    unused_indices: list[int]  # posts that disagree with their neighbours
    doubtful_indices: list[int]  # the same, by so little that they are used
    unplaced_jumps: list[tuple[int, int]]  # neighbours between which chainage jumps, at a position that is not given


def infer_unit_m(distances_m: np.ndarray, values: np.ndarray) -> float | None:
    """Return the key of NOTATION_BY_UNIT_M in which `values` (n,) keep pace with `distances_m` (n,), if any."""
    order = np.argsort(distances_m)
    steps_m, value_steps = np.diff(distances_m[order]), np.abs(np.diff(values[order]))
    for unit_m in NOTATION_BY_UNIT_M:
        is_paced = (value_steps * unit_m < steps_m * MAX_UNIT_RATIO) & (steps_m < value_steps * unit_m * MAX_UNIT_RATIO)
        if steps_m[is_paced].sum() > steps_m.sum() / 2:
            return unit_m
    return None


def find_direction(distances_m: np.ndarray, chainages_m: np.ndarray) -> int:
    """Return 1 if chainage rises over most of the length, otherwise -1. `distances_m` is ascending."""
    steps_m, chainage_steps_m = np.diff(distances_m), np.diff(chainages_m)
    is_regular = np.abs(np.abs(chainage_steps_m) - steps_m) <= POST_TOLERANCE_M + JUMP_FRACTION * steps_m
    return 1 if (np.sign(chainage_steps_m) * steps_m)[is_regular].sum() >= 0 else -1


def fit_posts(distances_m: np.ndarray, chainages_m: np.ndarray) -> PostFit | None:
    """Both have shape (posts,), in any order. Return None unless most of the posts agree with others."""
    order = np.argsort(distances_m, kind="stable")
    direction = find_direction(distances_m[order], chainages_m[order])
    posts = _Posts(distances_m, direction * chainages_m - distances_m)
    indices = posts.drop_unsupported(posts.drop_repeated(order.tolist()))
    unused = [index for index in order.tolist() if not posts.is_represented(index, indices)]
    indices = posts.order_jump_pairs(indices)
    while worst := max(posts.list_spikes(indices, OUTLIER_FRACTION), default=None):
        indices.remove(worst[1])
        unused.append(worst[1])
    if len(indices) < 2 or len(unused) >= len(indices):
        return None

    knots, unplaced_jumps = [(distances_m[indices[0]], chainages_m[indices[0]])], []
    regular_m = excess_m = 0.0
    for before, after in pairwise(indices):
        step_m = max(distances_m[after] - knots[-1][0], 0)
        if posts.is_consistent(before, after, JUMP_FRACTION):
            regular_m, excess_m = regular_m + step_m, excess_m + posts.excesses_m[after] - posts.excesses_m[before]
        else:
            middle_m, half_m = knots[-1][0] + step_m / 2, direction * step_m / 2
            knots += [(middle_m, chainages_m[before] + half_m), (middle_m, chainages_m[after] - half_m)]
            unplaced_jumps += [] if posts.is_coincident(before, after) else [(before, after)]
        knots.append((max(distances_m[after], knots[-1][0]), chainages_m[after]))
    # A consistent stretch is likely to continue, for as far again as it was observed.
    if abs(excess_m) <= NOTICE_FRACTION * regular_m:
        extension = np.array([regular_m, direction * (regular_m + excess_m)])
        knots = [tuple(knots[0] - extension), *knots, tuple(knots[-1] + extension)]
    doubtful = [index for _, index in posts.list_spikes(indices, NOTICE_FRACTION)]
    knot_distances_m, knot_chainages_m = np.array(knots).T
    return PostFit(ChainageScale(knot_distances_m, knot_chainages_m, direction), unused, doubtful, unplaced_jumps)


@dataclass(frozen=True)
class _Posts:
    distances_m: np.ndarray
    excesses_m: np.ndarray  # chainage less distance, facing rising chainage: constant where the two keep pace

    def is_consistent(self, first: int, second: int, fraction: float) -> bool:
        distance_m = abs(self.distances_m[first] - self.distances_m[second])
        return abs(self.excesses_m[first] - self.excesses_m[second]) <= POST_TOLERANCE_M + fraction * distance_m

    def is_coincident(self, first: int, second: int) -> bool:
        return abs(self.distances_m[first] - self.distances_m[second]) <= POST_TOLERANCE_M

    def is_repeat(self, first: int, second: int) -> bool:
        return self.is_coincident(first, second) and self.is_consistent(first, second, 1.0)

    def is_represented(self, index: int, indices: list[int]) -> bool:
        nearby = np.array(indices, int)[np.abs(self.distances_m[indices] - self.distances_m[index]) <= POST_TOLERANCE_M]
        return any(self.is_repeat(index, other) for other in nearby)

    def drop_repeated(self, indices: list[int]) -> list[int]:
        """A post may be listed twice, or once for each track."""
        kept: list[int] = []
        for index in indices:
            if not any(self.is_repeat(index, other) for other in kept[-SUPPORT_RANGE:]):
                kept.append(index)
        return kept

    def drop_unsupported(self, indices: list[int]) -> list[int]:
        """Keep the posts that agree with another nearby."""

        def is_supported(rank: int) -> bool:
            ranks = range(max(rank - SUPPORT_RANGE, 0), min(rank + SUPPORT_RANGE + 1, len(indices)))
            return any(
                self.is_consistent(
                    indices[rank], indices[other], JUMP_FRACTION if abs(other - rank) == 1 else OUTLIER_FRACTION
                )
                # The far side of a jump at the first or last post has no other to agree with.
                or (rank in (0, len(indices) - 1) and self.is_coincident(indices[rank], indices[other]))
                for other in ranks
                if other != rank
            )

        indices = self.order_jump_pairs(indices)
        return [index for rank, index in enumerate(indices) if is_supported(rank)]

    def order_jump_pairs(self, indices: list[int]) -> list[int]:
        """Of two posts at one position, the first is the one that continues the chainage before them."""
        indices = list(indices)
        for rank in range(len(indices) - 1):
            first, second = indices[rank : rank + 2]
            if self.is_coincident(first, second):
                before, after = self.excesses_m[indices[:rank][-1:]], self.excesses_m[indices[rank + 2 : rank + 3]]
                costs = [
                    np.abs(before - self.excesses_m[back]).sum() + np.abs(after - self.excesses_m[ahead]).sum()
                    for back, ahead in ((first, second), (second, first))
                ]
                if costs[1] < costs[0]:
                    indices[rank : rank + 2] = second, first
        return indices

    def list_spikes(self, indices: list[int], fraction: float) -> list[tuple[float, int]]:
        """Return the deviation and index of each post that is out of line with two neighbours which agree."""
        distances_m, excesses_m = self.distances_m[indices], self.excesses_m[indices]
        rises_m, falls_m = excesses_m[1:-1] - excesses_m[:-2], excesses_m[1:-1] - excesses_m[2:]
        deviations_m = np.where(rises_m * falls_m > 0, np.minimum(np.abs(rises_m), np.abs(falls_m)), 0)
        spacings_m = np.minimum(np.diff(distances_m)[:-1], np.diff(distances_m)[1:])
        is_spike = deviations_m > np.maximum(POST_TOLERANCE_M, fraction * spacings_m)
        is_spike &= np.abs(rises_m - falls_m) < deviations_m
        return [(deviations_m[rank], indices[rank + 1]) for rank in np.flatnonzero(is_spike)]
