"""Where each frame was taken, and the mapping between its pixels and the track."""

from collections import defaultdict
from collections.abc import Iterator

import cv2
import numpy as np

from permway.ballast.depth.mount import Mount
from permway.ballast.depth.tracking import MAX_STRIDE_M, UNSYNCHRONIZED_COLOUR
from permway.ballast.depth.trajectory import Trajectory
from permway.ballast.recording import Recording
from permway.survey.ballast_records import FramePosition
from permway.survey.records import Notice

_MAX_LISTED_RUNS = 20


def to_track(frame: FramePosition, pixels: np.ndarray) -> np.ndarray:
    """Map (n, 2) colour pixels to metres along and across the track, at the level of the sleepers' tops."""
    return cv2.perspectiveTransform(np.array([pixels], float), np.reshape(frame.homography, (3, 3)))[0]


def to_pixels(frame: FramePosition, points_m: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(np.array([points_m], float), np.linalg.inv(np.reshape(frame.homography, (3, 3))))[0]


def iter_frame_positions(recording: Recording, mount: Mount, trajectory: Trajectory) -> Iterator[FramePosition]:
    """An unusable frame is interpolated between its neighbours or, at either end, extrapolated from the speed."""
    indices, direction = trajectory.frame_indices.tolist(), trajectory.direction
    known_m = {0: 0.0, len(recording) - 1: trajectory.end_m} | dict(zip(indices, trajectory.positions_m, strict=True))
    positions_m = np.interp(np.arange(len(recording)), *zip(*sorted(known_m.items()), strict=True))
    first_estimated_index = trajectory.first_estimated_index
    poses = dict(zip(indices, trajectory.poses, strict=True))
    is_unsynchronized = _flag_unsynchronized(positions_m, trajectory)
    for index, position_m in enumerate(positions_m.tolist()):
        homography = []
        if index in poses and not is_unsynchronized[index]:
            to_pose = [[0, direction, 0], [direction, 0, -direction * position_m], [0, 0, mount.ground_m], [0, 0, 1]]
            homography = np.linalg.inv(mount.build_colour_projection(poses[index]) @ to_pose).ravel().tolist()
        entry = recording.get_entry(index)
        yield FramePosition(
            index, entry.time_s, position_m, index >= first_estimated_index, tuple(homography), entry.number
        )


def _flag_unsynchronized(positions_m: np.ndarray, trajectory: Trajectory) -> np.ndarray:
    """Flag the frames whose colour may show other ground than their depth. Tracking tests one frame in each stride."""
    faulty_m = np.sort(positions_m[[index for index, fault in trajectory.faults if fault == UNSYNCHRONIZED_COLOUR]])
    return np.searchsorted(faulty_m, positions_m - MAX_STRIDE_M) < np.searchsorted(faulty_m, positions_m + MAX_STRIDE_M)


def iter_tracking_notices(recording: Recording, trajectory: Trajectory) -> Iterator[Notice]:
    indices_by_fault = defaultdict(list)
    for index, fault in trajectory.faults:
        indices_by_fault[fault].append(index)
    for fault, indices in indices_by_fault.items():
        yield from (Notice("frame_unusable", subject, fault) for subject in _format_runs(recording, indices))
    for first, stop in np.flatnonzero(np.diff(trajectory.is_break, prepend=False, append=False)).reshape(-1, 2):
        before, after = (recording.get_entry(trajectory.frame_indices[rank]).number for rank in (first - 1, stop - 1))
        distance_m = abs(trajectory.positions_m[stop - 1] - trajectory.positions_m[first - 1])
        yield Notice(
            "odometry_gap",
            f"frames {before} to {after}",
            f"The ground could not be followed here. From the speed, the trolley moved {distance_m:.1f} m: "
            "distances after this gap are estimated.",
        )
    if trajectory.is_weak.any():
        [subject] = _format_runs(recording, trajectory.frame_indices[trajectory.is_weak].tolist(), max_run_count=1)
        message = (
            "The ground showed little to follow, so distance is uncertain and the bays there are marked estimated."
        )
        yield Notice("distance_uncertain", subject, message)


def _format_runs(recording: Recording, indices: list[int], max_run_count: int = _MAX_LISTED_RUNS) -> Iterator[str]:
    """Name each run of consecutive frames. The last name covers all that exceed `max_run_count`."""
    for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1)[: max_run_count - 1] + 1):
        first, last = (recording.get_entry(index).number for index in run[[0, -1]])
        count_prefix = f"{len(run):,} of " if len(run) <= run[-1] - run[0] else ""
        yield f"frame {first}" if first == last else f"{count_prefix}frames {first} to {last}"
