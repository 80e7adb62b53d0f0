"""Joins segments into tracks, across holes in the scan and under wagons.

A track is an array of segments, in order and all facing one way. The tolerances were chosen by inspection.
"""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from permway.ballast.cloud.segments import to_right

_MIN_SEPARATION_M, _MAX_DUPLICATE_OFFSET_M = 2.0, 0.1
_MAX_GAP_M = 400.0  # the length of a train, between segments with no centreline to follow
_NEIGHBOUR_COUNT = 16
# What two segments may differ by from one circular arc: a constant, a part per metre between them, and a limit.
_LATERAL_TOLERANCE_M = (0.08, 0.03, 1.5)
_VERTICAL_TOLERANCE_M = (0.08, 0.015, 1.5)
_TURN_TOLERANCE_RAD = (0.05, 1 / 100, 1.0)
_SPACING_TOLERANCE_M = 0.06
_RESIDUAL_COST_M, _TURN_COST_M = 5.0, 100.0  # per tolerance and per radian: at points, the straight route wins
_BREAK_COST, _OFFSET_COST_PER_M = 6.0, 0.3  # in segments


def remove_duplicates(segments: np.ndarray) -> np.ndarray:
    """Of segments of one track that nearly coincide, keep the longest."""
    segments = segments[np.argsort(-np.ptp(segments["extent_m"], axis=1), kind="stable")]
    first, second = KDTree(segments["centre_m"]).query_pairs(_MIN_SEPARATION_M, output_type="ndarray").T
    chords_m = (segments["centre_m"][second] - segments["centre_m"][first])[:, :2]
    is_aligned = np.abs(np.vecdot(chords_m, to_right(segments["direction"][first]))) < _MAX_DUPLICATE_OFFSET_M
    is_kept = np.ones(len(segments), bool)
    for longer, shorter in sorted(zip(first[is_aligned].tolist(), second[is_aligned].tolist(), strict=True)):
        is_kept[shorter] &= ~is_kept[longer]
    return segments[is_kept]


def link_tracks(segments: np.ndarray) -> list[np.ndarray]:
    """Return the tracks, longest first. Each runs eastwards or northwards, whichever it does more.

    Segment i has the ends 2i, behind it, and 2i + 1. Ends are joined greedily, the cheapest link first.
    """
    partners, components = np.full(2 * len(segments), -1), DisjointSet(range(len(segments)))
    for _ in range(3):  # each round sees further, as only the segments with a free end remain
        free = np.unique(np.flatnonzero(partners < 0) // 2)
        pairs = free[_find_neighbours(segments["centre_m"][free])]
        chords_m = np.diff(segments["centre_m"][pairs], axis=0)
        is_facing = np.vecdot(segments["direction"][pairs][..., :2], chords_m[..., :2]) > 0
        first, second = (orient_segments(segments[pairs[side]], is_facing[side]) for side in (0, 1))
        costs, ends = _compute_link_costs(first, second), 2 * pairs + (is_facing ^ [[False], [True]])
        for start, end in ends.T[np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]].tolist():
            if partners[start] < 0 and partners[end] < 0 and components.merge(start // 2, end // 2):
                partners[start], partners[end] = end, start
    tracks = []
    for end in np.flatnonzero(partners < 0).tolist():
        entries = [end]
        while (following := partners[entries[-1] ^ 1]) >= 0:
            entries.append(following)
        track = orient_segments(segments[np.array(entries) // 2], np.array(entries) % 2 == 0)
        heading = track["direction"][:, :2].sum(axis=0)
        if heading[np.abs(heading).argmax()] > 0:  # each is walked from both of its ends
            tracks.append(track)
    return sorted(tracks, key=measure_seen_length_m, reverse=True)


def follow_guide(segments: np.ndarray, along_m: np.ndarray, offsets_m: np.ndarray) -> np.ndarray:
    """Return the indices of the best chain of `segments`, which face along a guide line, by dynamic programming.

    `along_m` and `offsets_m` locate them on that line. A chain may break, at a cost, so any hole is crossed.
    """
    order = np.argsort(along_m, kind="stable")
    segments, along_m = segments[order], along_m[order]
    candidates = np.maximum(np.arange(len(order))[:, None] - np.arange(1, _NEIGHBOUR_COUNT + 1), 0)
    is_linked = np.array([np.isfinite(_compute_link_costs(segments[column], segments)) for column in candidates.T]).T
    costs = np.where(along_m[:, None] - along_m[candidates] < _MIN_SEPARATION_M / 2, np.inf, _BREAK_COST * ~is_linked)
    # A break across a hole is free: there the guide is the only evidence.
    costs[along_m[:, None] - along_m[candidates] > _MAX_GAP_M / 10] = 0
    totals, predecessors = 1 - _OFFSET_COST_PER_M * np.abs(offsets_m[order]), np.full(len(order), -1)
    for index in range(1, len(order)):
        gains = totals[candidates[index]] - costs[index]
        if gains.max() > 0:
            totals[index] += gains.max()
            predecessors[index] = candidates[index, gains.argmax()]
    chain = [int(totals.argmax())]
    while predecessors[chain[-1]] >= 0:
        chain.append(predecessors[chain[-1]])
    return order[chain[::-1]]


def orient_segments(segments: np.ndarray, is_forward: np.ndarray) -> np.ndarray:
    """Return a copy in which the segments that are not `is_forward` face the other way."""
    oriented = segments.copy()
    for name in "direction", "curvature", "cross_slope":
        oriented[name][~is_forward] *= -1
    oriented["extent_m"][~is_forward] = -segments["extent_m"][~is_forward, ::-1]
    return oriented


def measure_seen_length_m(track: np.ndarray) -> float:
    """Return the length over which the rails were seen."""
    steps_m = np.linalg.norm(np.diff(track["centre_m"], axis=0), axis=1)
    behind_m, ahead_m = track["extent_m"].T
    return float(np.minimum(steps_m, ahead_m[:-1] - behind_m[1:]).sum() + ahead_m[-1] - behind_m[0])


def _find_neighbours(centres_m: np.ndarray) -> np.ndarray:
    """Return the indices of pairs of nearby points, (2, pairs)."""
    _, nearest = KDTree(centres_m).query(centres_m, range(2, _NEIGHBOUR_COUNT + 2), distance_upper_bound=_MAX_GAP_M)
    first, rank = np.nonzero(nearest < len(centres_m))
    return np.unique(np.sort([first, nearest[first, rank]], axis=0), axis=1)


def _compute_link_costs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cost of going from each of `first` to `second`, in metres; infinite where no track could."""
    chords_m = second["centre_m"] - first["centre_m"]
    gaps_m = np.hypot(chords_m[:, 0], chords_m[:, 1])
    mean_direction = (first["direction"] + second["direction"]) / 2  # on an arc, parallel to the chord
    turns_rad = np.arccos(np.vecdot(first["direction"][:, :2], second["direction"][:, :2]).clip(-1, 1))
    errors = [
        (np.vecdot(chords_m[:, :2], to_right(mean_direction)), _LATERAL_TOLERANCE_M),
        (chords_m[:, 2] - gaps_m * mean_direction[:, 2], _VERTICAL_TOLERANCE_M),
        (turns_rad, _TURN_TOLERANCE_RAD),
    ]
    residuals = [np.abs(error) / np.minimum(base + rate * gaps_m, limit) for error, (base, rate, limit) in errors]
    residual = np.max([*residuals, np.abs(first["spacing_m"] - second["spacing_m"]) / _SPACING_TOLERANCE_M], axis=0)
    return np.where(residual < 1, gaps_m + _RESIDUAL_COST_M * residual + _TURN_COST_M * turns_rad, np.inf)
