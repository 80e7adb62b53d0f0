"""Joins the chunks' odometry into one position along the track for every frame."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from permway.ballast.depth.tracking import FROZEN_DEPTH, OdometryChunk

# Chosen by inspection.
_MIN_DEPARTURE_M = 0.25  # a shorter movement is the trolley rocking, and does not set the direction
_SPEED_WINDOW_FRAMES = 6
_MAX_EXACT_LEAD_M = 1.0  # over a shorter distance, extrapolating the speed errs by centimetres
_MAX_GAP_M = 200.0


@dataclass(frozen=True)
class Submap:
    """One saved strip, and the position of its origin."""

    chunk_index: int
    strip_index: int
    origin_m: float
    span_m: tuple[float, float]  # the minimum and maximum position of its frames


@dataclass(frozen=True)
class Trajectory:
    """The n usable frames, in order. Positions rise in the direction in which the recording set off."""

    frame_indices: np.ndarray  # (n,)
    positions_m: np.ndarray  # (n,)
    poses: np.ndarray  # (n, 4, 4)
    is_break: np.ndarray  # (n,): the step to the frame was extrapolated from the speed
    is_weak: np.ndarray  # (n,): the step to the frame was measured, on weak evidence
    direction: int  # -1 if the recording set off against the poses' y axis
    submaps: list[Submap]
    faults: list[tuple[int, str]]
    end_m: float  # of the recording's last frame, usable or not. Its first is at 0.

    @property
    def first_estimated_index(self) -> float:
        """The first frame whose position depends on an extrapolated step; infinite if there is none."""
        if abs(self.positions_m[0]) > _MAX_EXACT_LEAD_M:
            return 0
        return float(min(self.frame_indices[self.is_break], default=np.inf))


def join_chunks(chunks: Iterable[OdometryChunk], ticks: np.ndarray) -> Trajectory:
    """`ticks` is the time of every frame, in frame periods."""
    keys, frame_indices, offsets_m, weak_flags, poses, faults = [], [], [], [], [], []
    frozen_indices: set[int] = set()
    for chunk_index, chunk in enumerate(chunks):
        faults += chunk.faults
        frozen_indices |= {index for index, fault in chunk.faults if fault == FROZEN_DEPTH}
        for strip_index in np.unique(chunk.submap_indices):
            is_member = chunk.submap_indices == strip_index
            keys.append((chunk_index, int(strip_index)))
            frame_indices.append(chunk.frame_indices[is_member])
            if frame_indices[-1][0] in frozen_indices:  # it shows the position where the previous submap ended
                frame_indices[-1][0] = frame_indices[-2][-1]
            offsets_m.append(chunk.offsets_m[is_member])
            weak_flags.append(chunk.is_weak[is_member])
            poses.append(chunk.poses[is_member])

    # A submap starts on the frame that ended the previous one, or else after a gap. The last gap ends the recording.
    submap_ticks = [ticks[indices] for indices in frame_indices]
    gap_starts = np.array([ticks[0], *(times[-1] for times in submap_ticks)])
    gap_ends = np.array([*(times[0] for times in submap_ticks), ticks[-1]])
    speeds = _interpolate_speeds((gap_starts + gap_ends) / 2, submap_ticks, offsets_m)
    gaps_m = np.clip((gap_ends - gap_starts) * speeds, -_MAX_GAP_M, _MAX_GAP_M)
    *origins_m, end_m = np.cumsum(gaps_m + np.array([0, *(offsets[-1] for offsets in offsets_m)])).tolist()
    submap_positions_m = [origin_m + offsets for origin_m, offsets in zip(origins_m, offsets_m, strict=True)]
    indices, first_occurrences = np.unique(np.concatenate(frame_indices), return_index=True)
    positions_m = np.concatenate(submap_positions_m)[first_occurrences]

    distances_m = np.abs(positions_m)
    direction = 1 if positions_m[np.argmax(distances_m >= min(_MIN_DEPARTURE_M, distances_m.max()))] >= 0 else -1
    submaps = [
        Submap(*key, direction * origin_m, ((direction * members_m).min(), (direction * members_m).max()))
        for key, origin_m, members_m in zip(keys, origins_m, submap_positions_m, strict=True)
    ]
    return Trajectory(
        frame_indices=indices,
        positions_m=direction * positions_m,
        poses=np.concatenate(poses)[first_occurrences],
        is_break=np.isin(ticks[indices], gap_ends[1:-1][(gap_ends > gap_starts)[1:-1]]),
        is_weak=np.concatenate(weak_flags)[first_occurrences],
        direction=direction,
        submaps=submaps,
        faults=faults,
        end_m=direction * end_m,
    )


def _interpolate_speeds(ticks: np.ndarray, submap_ticks: list[np.ndarray], offsets_m: list[np.ndarray]) -> np.ndarray:
    """Return metres per frame period at `ticks`, linear from the end of one submap to the start of the next."""
    samples = [
        (times[window][edge], (offsets[window][-1] - offsets[window][0]) / (times[window][-1] - times[window][0]))
        for times, offsets in zip(submap_ticks, offsets_m, strict=True)
        if len(times) > 1
        for edge, window in ((0, np.s_[:_SPEED_WINDOW_FRAMES]), (-1, np.s_[-_SPEED_WINDOW_FRAMES:]))
    ]
    return np.interp(ticks, *np.transpose(samples or [(0, 0)]))
