"""Depth-camera recordings: ROS files and image directories, alone or as consecutive parts of one run."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from permway.ballast.recording.align import align_recording
from permway.ballast.recording.directory import open_image_directory
from permway.ballast.recording.frames import (
    Camera,
    Frame,
    FrameEntry,
    Intrinsics,
    Recording,
    Rig,
    create_recording_notice,
)
from permway.ballast.recording.overlaps import remove_shared_frames
from permway.ballast.recording.ros import open_ros_recordings
from permway.ballast.recording.ros.files import list_ros_files
from permway.ballast.recording.timestamps import MIN_UNIX_TIME_S, compute_median_interval
from permway.errors import InputError
from permway.survey.records import Notice

__all__ = ["Camera", "Frame", "Intrinsics", "Recording", "Rig", "align_recording", "open_recording"]

_MAX_DROPPED_FRAMES = 2  # more consecutive missing frames are reported as a gap
_MAX_LISTED_FRAMES = 10  # in one notice


def open_recording(paths: str | Path | Sequence[str | Path], camera: str = "") -> Recording:
    """Index the frames of one run. `camera` chooses one in a ROS bag that holds several.

    A directory that holds ROS files stands for those files, and a file of a ROS 2 bag for the whole bag.
    """
    given_paths = [Path(path).absolute() for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not given_paths:
        raise InputError("No recording was given. Name a .bag, .db3 or .mcap file, or a directory of images.")
    for path, count in Counter(path.resolve() for path in given_paths).items():
        if count > 1:
            raise InputError("given twice, and both cover the same time. Give it once.", path=path)
    try:
        part_paths = dict.fromkeys(part for path in given_paths for part in list_ros_files(path) or [path])
        parts: list[Recording] = []
        for is_directory, group in groupby(part_paths, Path.is_dir):
            grouped_paths = list(group)
            if is_directory:
                parts += map(open_image_directory, grouped_paths)
            else:
                parts += open_ros_recordings(grouped_paths, camera)
    except OSError as error:
        path = Path(error.filename or given_paths[0])
        raise InputError(f"{error.strerror}. Check the recording's path.", path=path) from error
    return _join_parts(parts)


def _join_parts(parts: list[Recording]) -> Recording:
    is_dated = all((part.entries[0].time_s or 0) > MIN_UNIX_TIME_S for part in parts)
    if is_dated:  # a shell's wildcard sorts run10 before run2
        parts = sorted(parts, key=lambda part: part.entries[0].time_s or 0)
    parts = remove_shared_frames(parts)
    entries = list(parts[0].entries)
    for previous, part in pairwise(parts):
        if not _is_same_rig(part.rig, previous.rig):
            raise InputError(
                f"this and {previous.path} are from different cameras or settings. Survey them separately.",
                path=part.path,
            )
        first = part.entries[0]
        skipped_count = _count_frames_between(previous, part, is_dated)
        # Where a part restarts its numbering, shift it so that each number names one frame.
        shift = max(0, entries[-1].number + 1 - first.number)
        entries.append(first._replace(number=first.number + shift, skipped_count=skipped_count))
        entries += (entry._replace(number=entry.number + shift) for entry in part.entries[1:])
    notices = [notice for part in parts for notice in (*part.notices, *_report_missing_colour(part))]
    return Recording(
        next((part.rig for part in parts if part.rig.colour), parts[0].rig),
        tuple(entries),
        notices=(*notices, *_report_gaps(entries)),
        files=tuple(path for part in parts for path in part.files),
        captured=next((part.captured for part in parts if part.captured), ""),
        gnss_track=next((part.gnss_track for part in parts if part.gnss_track), None),
    )


def _is_same_rig(rig: Rig, other: Rig) -> bool:
    """Extrinsics are not compared, since each file format rounds them differently."""
    cameras = [(one.depth.intrinsics, (one.colour or one.depth).intrinsics) for one in (rig, other)]
    return cameras[0] == cameras[1]


def _count_frames_between(previous: Recording, following: Recording, is_dated: bool) -> int:
    """Count the frames missing between two parts: by their times if `is_dated`, otherwise by their numbers."""
    last, first = previous.entries[-1], following.entries[0]
    if not is_dated:
        return max(0, first.number - last.number - 1)
    elapsed_s = _compute_elapsed_s(last, first)
    if elapsed_s < 0:
        raise InputError(
            f"this and {previous.path} cover the same time, so they aren't parts of one run. Give one of them.",
            path=following.path,
        )
    times_s = (np.array([entry.time_s for entry in part.entries]) for part in (previous, following))
    interval_s = min(map(compute_median_interval, times_s))
    return max(0, round(elapsed_s / interval_s) - 1)


def _compute_elapsed_s(earlier: FrameEntry, later: FrameEntry) -> float:
    return (later.time_s or 0) - (earlier.time_s or 0)


def _report_missing_colour(part: Recording) -> list[Notice]:
    numbers = [entry.number for entry in part.entries if entry.colour_key is None]
    if not numbers:
        return []
    if len(numbers) == len(part):
        message = "has no colour stream, so it was measured from depth alone."
    else:
        message = f"has no colour image for {_format_frame_numbers(numbers)}, measured from depth alone."
    return [create_recording_notice(part.path, message)]


def _report_gaps(entries: list[FrameEntry]) -> list[Notice]:
    """Return a notice for each gap, and one for all the shorter runs of dropped frames."""
    notices, numbers_before_drops = [], []
    for previous, entry in pairwise(entries):
        if entry.skipped_count > _MAX_DROPPED_FRAMES:
            length = f"{_compute_elapsed_s(previous, entry):.1f} s" if entry.time_s else f"{entry.skipped_count} frames"
            message = f"has a gap of {length} after frame {previous.number}."
            notices.append(create_recording_notice(entry.source.path, message))
        elif entry.skipped_count:
            numbers_before_drops.append(previous.number)
    if numbers_before_drops:
        message = f"dropped one or two frames after {_format_frame_numbers(numbers_before_drops)}."
        notices.append(create_recording_notice(entries[0].source.path, message))
    return notices


def _format_frame_numbers(numbers: list[int]) -> str:
    noun = "frames" if len(numbers) > 1 else "frame"
    text = f"{noun} {', '.join(map(str, numbers[:_MAX_LISTED_FRAMES]))}"
    omitted_count = len(numbers) - _MAX_LISTED_FRAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
