"""From a recording to the surface of every bay: calibrate, track the frames in chunks, then measure by distance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from permway.ballast.depth.calibration import calibrate_mount
from permway.ballast.depth.frame_positions import iter_frame_positions, iter_tracking_notices
from permway.ballast.depth.mount import Mount, include_shoulders
from permway.ballast.depth.records import BayCoverage, measure_strip
from permway.ballast.depth.rectification import Rectifier
from permway.ballast.depth.saved_strips import SavedStrips
from permway.ballast.depth.scale_checks import check_gauge
from permway.ballast.depth.sections import BayResult
from permway.ballast.depth.strip import CELL_M
from permway.ballast.depth.tracking import OdometryChunk, compute_ticks, split_recording, track_chunk
from permway.ballast.depth.trajectory import Trajectory, join_chunks
from permway.ballast.recording import Recording
from permway.survey.ballast_records import BaySurface, FramePosition, StripTile
from permway.survey.records import Notice, StoredImage
from permway.survey.runner import Run

_TRACKING_STAGE = "frames"
_GAP_REASON = "gap in the recording"
_MIN_LOST_END_M = 0.3  # half a bay


@dataclass(frozen=True)
class Gauge:
    gauge_mm: float
    camera_height_m: float  # above the sleepers


def measure_track(
    recording: Recording, run: Run
) -> Iterator[Gauge | FramePosition | Notice | StripTile | StoredImage | BaySurface]:
    """Yield the gauge; then every frame's position, and notices; then tiles, images and bays by rising position."""
    mount = include_shoulders(calibrate_mount(recording))
    yield Gauge(round(1000 * mount.gauge_m), round(mount.height_m, 2))
    if gauge_notice := check_gauge(mount.gauge_m):
        yield gauge_notice
    chunks = run.map(_TRACKING_STAGE, partial(track_chunk, mount), split_recording(recording), OdometryChunk)
    trajectory = join_chunks(chunks, compute_ticks(recording))
    yield from iter_frame_positions(recording, mount, trajectory)
    yield from iter_tracking_notices(recording, trajectory)
    coverage = _Coverage(mount, trajectory, is_scale_uncertain=bool(gauge_notice))
    cache = run.get_cache(_TRACKING_STAGE, OdometryChunk)
    spans_m = np.array([submap.span_m for submap in trajectory.submaps])
    source = SavedStrips(cache, trajectory.submaps, spans_m, trajectory.direction, mount.column_count)
    yield from measure_strip(source, coverage.rows, mount.gauge_m, coverage.describe_bay, run)


class _Coverage:
    """Which frames showed each part of the track."""

    def __init__(self, mount: Mount, trajectory: Trajectory, is_scale_uncertain: bool) -> None:
        positions_m = trajectory.positions_m
        self._rear_m, self._front_m = sorted(trajectory.direction * reach_m for reach_m in Rectifier(mount).reach_m)
        order = np.argsort(positions_m)
        self._frame_indices, self._positions_m = trajectory.frame_indices[order], positions_m[order]
        # Across a break, track is either missed or overlaid at an extrapolated position.
        breaks_m = np.sort([positions_m[:-1], positions_m[1:]], axis=0).T[trajectory.is_break[1:]]
        gaps_m = np.sort(breaks_m + np.array([self._front_m, self._rear_m])).tolist()
        # Unusable frames at either end passed over track too, which has to be listed.
        min_m, max_m = positions_m.min(), positions_m.max()
        if (first_m := min(0, trajectory.end_m)) < min_m - _MIN_LOST_END_M:
            gaps_m.append([-np.inf, min_m + self._rear_m])
            min_m = first_m
        if trajectory.end_m > max_m + _MIN_LOST_END_M:
            gaps_m.append([max_m + self._front_m, np.inf])
            max_m = trajectory.end_m
        self._gaps_m = np.reshape(gaps_m, (-1, 2))
        self._first_estimated_index = 0 if is_scale_uncertain else trajectory.first_estimated_index
        self._weak_indices = set(trajectory.frame_indices[trajectory.is_weak].tolist())
        self.rows = range(round((min_m + self._rear_m) / CELL_M), round((max_m + self._front_m) / CELL_M))

    def describe_bay(self, bay: BayResult) -> BayCoverage:
        start_m, end_m = bay.start_m, bay.end_m
        is_in_gap = bool(((self._gaps_m[:, 0] < end_m) & (self._gaps_m[:, 1] > start_m)).any())
        frame_indices = self._find_frames(start_m, end_m)
        is_estimated = is_in_gap or self._is_estimated(frame_indices)
        return BayCoverage(min(frame_indices), max(frame_indices), _GAP_REASON if is_in_gap else "", is_estimated)

    def _find_frames(self, start_m: float, end_m: float) -> list[int]:
        """Return the indices of the frames that show this range or, within a gap, of those on either side."""
        first, stop = np.searchsorted(self._positions_m, [start_m - self._front_m, end_m - self._rear_m])
        ranks = np.s_[first:stop] if first < stop else np.s_[max(first - 1, 0) : stop + 1]
        return list(self._frame_indices[ranks].tolist())

    def _is_estimated(self, frame_indices: list[int]) -> bool:
        return min(frame_indices) >= self._first_estimated_index or not self._weak_indices.isdisjoint(frame_indices)
