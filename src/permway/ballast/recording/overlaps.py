"""Parts of one run that share frames, as when a recording is split with an overlap."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from permway.ballast.recording.frames import FrameEntry, Recording, create_recording_notice
from permway.errors import InputError


class _Overlap(NamedTuple):
    following_index: int  # of the part that starts within another
    frame_count: int


def remove_shared_frames(parts: list[Recording]) -> list[Recording]:
    """Put each part directly after the one in which it starts, without the frames that both hold."""
    if len(parts) < 2:
        return parts
    overlaps = dict(_iter_overlaps(parts))
    following_indices = {overlap.following_index for overlap in overlaps.values()}
    ordered = []
    for index in (index for index in range(len(parts)) if index not in following_indices):
        ordered.append(parts[index])
        while overlap := overlaps.pop(index, None):
            part = parts[overlap.following_index]
            message = f"shares {overlap.frame_count} frames with {parts[index].path.name}, which were used once."
            notices = (*part.notices, create_recording_notice(part.path, message))
            ordered.append(replace(part, entries=part.entries[overlap.frame_count :], notices=notices))
            index = overlap.following_index
    return ordered


def _iter_overlaps(parts: list[Recording]) -> Iterator[tuple[int, _Overlap]]:
    """Yield the index of each part in which another starts, with their overlap."""
    starting_indices = defaultdict[float | None, list[int]](list)
    for index, part in enumerate(parts):
        starting_indices[_get_frame_key(part.entries[0])].append(index)
    starting_indices.pop(None, None)
    for index, part in enumerate(parts):
        for frame_index, entry in enumerate(part.entries):
            candidates = (each for each in starting_indices.get(_get_frame_key(entry), ()) if each != index)
            following_index = next(
                (each for each in candidates if _is_same_frame(part, frame_index, parts[each], 0)), None
            )
            if following_index is None:
                continue
            following, frame_count = parts[following_index], min(len(part) - frame_index, len(parts[following_index]))
            if not _is_same_frame(part, frame_index + frame_count - 1, following, frame_count - 1):
                continue
            if frame_count in (len(part), len(following)):
                message = (
                    f"this and {part.path} cover the same time: one holds every frame of the other. Give that one."
                )
                raise InputError(message, path=following.path)
            yield index, _Overlap(following_index, frame_count)
            break


def _get_frame_key(entry: FrameEntry) -> float | None:
    """Return a value that copies of a frame share, and that needs no decoding: its time, or else its file's size."""
    if entry.time_s is not None or not isinstance(entry.depth_key, str):
        return entry.time_s
    path = entry.source.path / entry.depth_key
    return path.stat().st_size if path.is_file() else None


def _is_same_frame(part: Recording, index: int, other: Recording, other_index: int) -> bool:
    depth_m = part.read_frame(index).depth_m
    return bool(depth_m.any()) and np.array_equal(depth_m, other.read_frame(other_index).depth_m)
