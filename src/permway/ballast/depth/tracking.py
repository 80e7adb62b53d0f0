"""The per-frame stage: tracks a fixed number of frames and fuses them into submaps, on any worker.

A submap is a run of frames that were tracked without a break. At a steady pace, consecutive frames show nearly
the same ground, so only one in each stride is rectified, and the positions of the rest are interpolated.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from permway.ballast.depth.mount import Mount
from permway.ballast.depth.odometry import (
    MIN_Z_SCORE,
    FramePair,
    OdometryFeatures,
    estimate_displacement,
    is_near_expected,
)
from permway.ballast.depth.rectification import ColourMap, Rectifier, is_well_exposed
from permway.ballast.depth.strip import CompressedStrip, Strip, fuse_strips
from permway.ballast.recording import Frame, Recording

CHUNK_FRAME_COUNT = 64
FROZEN_DEPTH = "The depth image repeats the one before, and was excluded."
_NO_DEPTH = "It has no depth readings of the track, and was excluded."
_UNUSABLE_COLOUR = "The colour image is dark, overexposed or frozen, so depth alone was used."
UNSYNCHRONIZED_COLOUR = "Colour and depth were not taken at one position, and were matched by their stones."
_LEAD_FRAME_COUNT = 4
_MAX_HELD_STRIPS = 24  # bounds each worker's memory on a machine with many cores
# Tuned on simulated data.
_KEYFRAME_STEP_M = 0.1  # measuring from a keyframe keeps slow travel from accumulating errors
_SPEED_WINDOW_FRAMES = 3
_MAX_COLOUR_OFFSET_M = 0.04  # a low sun moves the stones' shadows this far
_SPARSE_PIXELS = np.s_[::16, ::16]
_MIN_STRIDE_M, MAX_STRIDE_M, _MAX_STRIDE_FRAMES = 0.2, 0.6, 8
_VIEWS_PER_CELL = 4  # how many keyframes show each part of the track, within those limits
_MAX_SPEED_SPREAD = 0.5  # of the mean speed, for it to be steady
_MIN_INTACT_DEPTH_FRACTION = 0.25


@dataclass(frozen=True)
class Chunk:
    recording: Recording  # includes the lead frames, before `indices`
    indices: range


@dataclass(frozen=True)
class OdometryChunk:
    """The result for one chunk. The arrays have a row for each of its n usable frames."""

    frame_indices: np.ndarray  # (n,)
    submap_indices: np.ndarray  # (n,), into `strips`
    offsets_m: np.ndarray  # (n,), along the track within the submap
    is_weak: np.ndarray  # (n,), as in `Displacement`
    poses: np.ndarray  # (n, 4, 4)
    faults: list[tuple[int, str]]  # frame index and cause
    strips: list[CompressedStrip]


class _Keyframe(NamedTuple):
    frame_index: int
    tick: int  # its time, in frame periods
    offset_m: float
    features: OdometryFeatures


def split_recording(recording: Recording) -> list[Chunk]:
    chunks = []
    for start in range(0, len(recording), CHUNK_FRAME_COUNT):
        stop = min(start + CHUNK_FRAME_COUNT, len(recording))
        chunks.append(Chunk(recording.slice_frames(range(max(start - _LEAD_FRAME_COUNT, 0), stop)), range(start, stop)))
    return chunks


def track_chunk(mount: Mount, chunk: Chunk) -> OdometryChunk:
    """The first frame of the result is the last usable one of the previous chunk, which links the two."""
    tracker = _Tracker(Rectifier(mount), chunk)
    frames = _iter_new_frames(chunk, tracker.track_frame, tracker.faults)
    while batch := list(islice(frames, tracker.choose_stride())):
        tracker.track_batch(batch)
    return tracker.build_result()


def compute_ticks(recording: Recording) -> np.ndarray:
    """Return the time of each frame, in frame periods."""
    return np.cumsum([1 + entry.skipped_count for entry in recording.entries])


def is_repeated(image: np.ndarray | None, previous: np.ndarray | None) -> bool:
    """Even at a standstill, a working sensor's noise differs from one frame to the next."""
    if image is None or previous is None:
        return False
    return np.array_equal(image[_SPARSE_PIXELS], previous[_SPARSE_PIXELS]) and np.array_equal(image, previous)


class _Submap:
    """Tracks each frame against the last keyframe, and fuses the keyframes."""

    def __init__(self, first: _Keyframe, rectifier: Rectifier, faults: list[tuple[int, str]]) -> None:
        self.offset_m = 0.0  # of the last frame
        self.strips: list[Strip] = []
        self._rectifier, self._faults, self._tick = rectifier, faults, first.tick
        self._keyframe = first
        self._unfused = [first]  # a keyframe waits for the next frame, since its colour needs the speed
        self._speeds: deque[float] = deque(maxlen=_SPEED_WINDOW_FRAMES)
        self._is_synchronized = True

    def choose_stride(self) -> int:
        """Return the number of frames to the next keyframe at a steady speed, and otherwise 1."""
        speeds = self._speeds
        if len(speeds) < 2 or max(speeds) - min(speeds) >= _MAX_SPEED_SPREAD * (speed := abs(fmean(speeds))):
            return 1
        rear_m, front_m = self._rectifier.reach_m
        stride_m = min(max((front_m - rear_m) / _VIEWS_PER_CELL, _MIN_STRIDE_M), MAX_STRIDE_M)
        if self._keyframe.features.frame.colour_bgr is None:  # relief alone shows sleepers only after more averaging
            stride_m = _MIN_STRIDE_M
        remaining_m = stride_m - abs(self.offset_m - self._keyframe.offset_m)
        return max(1, int(min(remaining_m / speed, _MAX_STRIDE_FRAMES)))

    def add_frame(self, frame: _Keyframe, is_last: bool, stride: int = 1) -> bool | None:
        """Return whether the frame's displacement is weak, or None if it can't be tracked.

        With a `stride` above 1, only a distinct displacement near the expected one counts as tracked.
        """
        keyframe, period_count = self._keyframe, frame.tick - self._tick
        expected_m = None
        if self._speeds and period_count == stride:
            expected_m = self.offset_m + stride * fmean(self._speeds) - keyframe.offset_m
        pair = FramePair(keyframe.features, frame.features, frame.tick - keyframe.tick)
        if not (displacement := estimate_displacement(pair, self._rectifier, expected_m)):
            return None
        is_expected = expected_m is not None and is_near_expected(np.array(displacement.distance_m), expected_m)
        if stride > 1 and (displacement.is_weak or not is_expected):
            return None
        offset_m = keyframe.offset_m + displacement.distance_m
        self._speeds.append((offset_m - self.offset_m) / period_count)
        self.offset_m, self._tick = offset_m, frame.tick
        self._fuse_keyframes(_MAX_HELD_STRIPS)
        if abs(displacement.distance_m) >= _KEYFRAME_STEP_M or is_last:
            self._keyframe = frame._replace(offset_m=offset_m)
            self._unfused.append(self._keyframe)
        return displacement.is_weak

    def close(self) -> None:
        """Leave one strip in `strips`, and release the images."""
        self._fuse_keyframes(max_strip_count=1)
        del self._keyframe

    def _fuse_keyframes(self, max_strip_count: int) -> None:
        while self._unfused:
            keyframe = self._unfused.pop()
            colour_map = self._map_colour(keyframe)
            self.strips.append(self._rectifier.build_strip(keyframe.features.frame, colour_map, keyframe.offset_m))
        if len(self.strips) > max_strip_count:
            rows = range(min(strip.rows.start for strip in self.strips), max(strip.rows.stop for strip in self.strips))
            self.strips = [fuse_strips(self.strips, rows, self._rectifier.mount.column_count)]

    def _map_colour(self, keyframe: _Keyframe) -> ColourMap | None:
        """Move colour to where its stones are those of the depth, if the two streams are out of sync."""
        rectifier, frame = self._rectifier, keyframe.features.frame
        if frame.colour_bgr is None:
            return None
        speed = fmean(self._speeds or [0])
        colour_map = rectifier.map_colour(frame, speed, rectifier.mount.shutter)
        peak = keyframe.features.register_colour(colour_map).find_peak(expected_m=0)
        if is_distinct := peak.z_score >= MIN_Z_SCORE:
            self._is_synchronized = abs(peak.shift_m) <= _MAX_COLOUR_OFFSET_M
        if self._is_synchronized:
            return colour_map
        self._faults.append((keyframe.frame_index, UNSYNCHRONIZED_COLOUR))
        return rectifier.map_colour(frame, speed, rectifier.mount.shutter, peak.shift_m) if is_distinct else None


class _Tracker:
    """Collects a chunk's submaps, its faults and a row for each usable frame."""

    def __init__(self, rectifier: Rectifier, chunk: Chunk) -> None:
        self.faults: list[tuple[int, str]] = []
        self._rectifier, self._indices = rectifier, chunk.indices
        self._ticks = dict(zip(chunk.recording.indices, compute_ticks(chunk.recording).tolist(), strict=True))
        self._submaps: list[_Submap] = []
        self._rows: list[tuple[int, int, float, bool, np.ndarray]] = []  # as the arrays of `OdometryChunk`

    def choose_stride(self) -> int:
        return self._submaps[-1].choose_stride() if self._submaps else 1

    def track_batch(self, frames: list[Frame]) -> None:
        """If the last frame is where the speed predicts, interpolate the others. Otherwise track every one."""
        *intermediate_frames, last_frame = frames
        candidate = self._build_candidate(last_frame)
        if intermediate_frames and candidate and all(map(_is_intact, intermediate_frames)):
            submap, is_last = self._submaps[-1], last_frame.index == self._indices[-1]
            start_m, pose = submap.offset_m, candidate.features.frame.pose
            if submap.add_frame(candidate, is_last, stride=len(frames)) is not None:
                offsets_m = np.linspace(start_m, submap.offset_m, len(frames) + 1)[1:].tolist()
                for frame, offset_m in zip(frames, offsets_m, strict=True):
                    self._rows.append((frame.index, len(self._submaps) - 1, offset_m, False, pose))
                return
        for frame in intermediate_frames:
            self.track_frame(frame)
        if candidate:
            self._add_candidate(candidate)

    def track_frame(self, frame: Frame) -> bool:
        """Return whether the frame is usable."""
        if candidate := self._build_candidate(frame):
            self._add_candidate(candidate)
        return bool(candidate)

    def build_result(self) -> OdometryChunk:
        if self._submaps:
            self._submaps[-1].close()
        indices, submap_indices, offsets_m, weak_flags, poses = (
            np.array([row[column] for row in self._rows]) for column in range(5)
        )
        faults = sorted(fault for fault in self.faults if fault[0] in self._indices)
        strips = [submap.strips[0].compress_grids() for submap in self._submaps]
        return OdometryChunk(indices, submap_indices, offsets_m, weak_flags, poses, faults, strips)

    def _build_candidate(self, frame: Frame) -> _Keyframe | None:
        """Rectify the frame, and record its fault. Return None if it is unusable."""
        if not (rectified := self._rectifier.rectify_frame(frame)):
            self.faults.append((frame.index, frame.fault if frame.fault not in ("", _UNUSABLE_COLOUR) else _NO_DEPTH))
            return None
        if frame.fault:
            self.faults.append((frame.index, frame.fault))
        return _Keyframe(frame.index, self._ticks[frame.index], 0.0, OdometryFeatures(rectified, self._rectifier))

    def _add_candidate(self, candidate: _Keyframe) -> None:
        submaps, index = self._submaps, candidate.frame_index
        is_weak = submaps[-1].add_frame(candidate, is_last=index == self._indices[-1]) if submaps else None
        if is_weak is None:
            if submaps:
                submaps[-1].close()
            submaps.append(_Submap(candidate, self._rectifier, self.faults))
        self._rows.append((index, len(submaps) - 1, submaps[-1].offset_m, bool(is_weak), candidate.features.frame.pose))


def _is_intact(frame: Frame) -> bool:
    return not frame.fault and np.mean(frame.depth_m[_SPARSE_PIXELS] > 0).item() > _MIN_INTACT_DEPTH_FRACTION


def _iter_new_frames(
    chunk: Chunk, track_lead_frame: Callable[[Frame], bool], faults: list[tuple[int, str]]
) -> Iterator[Frame]:
    """Track the last usable lead frame, then yield the chunk's own. Those with frozen depth go to `faults` instead."""
    previous: Frame | None = None
    lead_indices = reversed(range(chunk.recording.first_index, chunk.indices.start))
    for frame, earlier in pairwise(chunk.recording.read_frames(lead_indices)):
        previous = previous or frame
        # Frozen depth still shows the position of the last usable frame, but the colour may have moved on.
        is_stale = is_repeated(frame.depth_m, earlier.depth_m) or is_repeated(frame.colour_bgr, earlier.colour_bgr)
        if track_lead_frame(replace(frame, colour_bgr=None) if is_stale else frame):
            break
    for frame in chunk.recording.read_frames(chunk.indices):
        is_frozen = previous and is_repeated(frame.depth_m, previous.depth_m) and frame.depth_m.any()
        is_stale = previous is not None and is_repeated(frame.colour_bgr, previous.colour_bgr)
        previous = frame
        if is_frozen:
            faults.append((frame.index, FROZEN_DEPTH))
        elif frame.colour_bgr is not None and (is_stale or not is_well_exposed(frame.colour_bgr)):
            yield replace(frame, colour_bgr=None, fault=frame.fault or _UNUSABLE_COLOUR)
        else:
            yield frame
