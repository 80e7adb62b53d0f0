"""From a depth and a colour stream of image messages to a `Recording`."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from permway.ballast.recording.capture_date import get_timestamp_date
from permway.ballast.recording.frames import (
    Camera,
    ColourImage,
    DepthImage,
    FrameEntry,
    Recording,
    Rig,
    UnreadableFrameError,
    create_recording_notice,
    is_plausible_depth_unit,
)
from permway.ballast.recording.ros.files import RosFile
from permway.ballast.recording.ros.image_messages import decode_compressed_image, decode_raw_image
from permway.ballast.recording.ros.storage import PARSE_ERRORS
from permway.ballast.recording.timestamps import MIN_UNIX_TIME_S, count_skipped_frames, match_timestamps
from permway.files.access import raise_if_inaccessible
from permway.survey.records import Notice

_MAX_CLOCK_DEVIATION_S = 1000  # far above any latency: a timestamp further off is on another clock
_MAX_DEPTH_M = 100  # beyond any depth camera's range
_DEPTH_UNIT = struct.Struct("<f")


class ImageEntry(NamedTuple):
    """The key of an `ImageSource`."""

    arrival_s: float  # on the recorder's clock
    timestamp_s: float  # on the camera's clock; NaN if unknown
    file: RosFile  # where a bag is split, a frame's two images may be in different files
    location: Any
    is_compressed: bool


@dataclass(frozen=True)
class ImageSource:
    path: Path
    rig: Rig
    depth_unit_m: float

    def read_depth(self, key: ImageEntry) -> DepthImage:
        pixels, unit_m = _read_image(key, self.rig.depth, is_depth=True)
        if pixels.dtype.kind == "f":  # metres, with NaN or infinity for no reading
            return np.where((pixels > 0) & (pixels < _MAX_DEPTH_M), pixels, 0).astype(np.float32, copy=False)
        return np.multiply(pixels, unit_m if is_plausible_depth_unit(unit_m) else self.depth_unit_m, dtype=np.float32)

    def read_colour(self, key: ImageEntry) -> ColourImage:
        assert self.rig.colour is not None
        return _read_image(key, self.rig.colour, is_depth=False)[0]


def build_recording(
    rig: Rig, depth: Sequence[ImageEntry], colour: Sequence[ImageEntry], depth_unit_m: float, epoch_s: float = 0.0
) -> Recording:
    """Pair the images by time. `epoch_s` is the Unix time at which the recorder's clock was 0."""
    clock_offset_s = _estimate_clock_offset_s(depth)
    times_s, depth = _sort_images(depth, clock_offset_s)
    colour_times_s, colour = _sort_images(colour, clock_offset_s)
    colour_indices = match_timestamps(times_s, colour_times_s)
    skipped_counts = count_skipped_frames(times_s)
    if times_s[0] < MIN_UNIX_TIME_S < epoch_s + depth[0].arrival_s:  # the camera's clock counts from power-on
        times_s, colour_times_s = (values + (epoch_s - clock_offset_s) for values in (times_s, colour_times_s))
    sources = {path: ImageSource(path, rig, depth_unit_m) for path in {image.file.path for image in depth}}
    entries = tuple(
        FrameEntry(
            sources[depth[index].file.path],
            depth[index],
            None if colour_index is None else colour[colour_index],
            number=index,
            time_s=float(times_s[index]),
            skipped_count=skipped_counts[index],
            colour_time_s=None if colour_index is None else float(colour_times_s[colour_index]),
        )
        for index, colour_index in enumerate(colour_indices)
    )
    return Recording(rig, entries, captured=get_timestamp_date(entries))


def report_truncation(path: Path, recording: Recording) -> Notice:
    times_s = [entry.time_s or 0 for entry in recording.entries if entry.source.path == path]
    duration_s = times_s[-1] - times_s[0] if times_s else 0
    message = (
        f"was cut off before it was closed, or is damaged. It ends after {len(times_s)} frames, "
        f"{duration_s:.1f} s in; any track beyond was not surveyed."
    )
    return create_recording_notice(path, message)


def _read_image(image: ImageEntry, camera: Camera, *, is_depth: bool) -> tuple[NDArray[Any], float]:
    """Return the pixels, and the message's own depth unit in metres or 0."""
    try:
        data = image.file.read_data(image.location)
        if image.is_compressed:
            message = image.file.deserialize(data, "sensor_msgs/msg/CompressedImage")
            return decode_compressed_image(message, camera.intrinsics, is_depth=is_depth), 0
        try:
            message, unit_m = image.file.deserialize(data, "sensor_msgs/msg/Image"), 0
        except ValueError:  # newer SDKs append the depth unit
            message = image.file.deserialize(memoryview(data)[: -_DEPTH_UNIT.size], "sensor_msgs/msg/Image")
            (unit_m,) = _DEPTH_UNIT.unpack(data[-_DEPTH_UNIT.size :])
        return decode_raw_image(message, camera.intrinsics, is_depth=is_depth), unit_m
    except (UnreadableFrameError, OSError, *PARSE_ERRORS) as error:
        raise_if_inaccessible(image.file.data_path, error)
        cause = error if isinstance(error, UnreadableFrameError) else "is damaged"
        stream_name = "depth" if is_depth else "colour"
        raise UnreadableFrameError(f"a {stream_name} image in {image.file.path.name} {cause}") from error


def _estimate_clock_offset_s(images: Sequence[ImageEntry]) -> float:
    """Return the median of the camera's clock minus the recorder's."""
    offsets_s = [image.timestamp_s - image.arrival_s for image in images if np.isfinite(image.timestamp_s)]
    return float(np.percentile(offsets_s, 50, method="lower")) if offsets_s else 0.0


def _sort_images(images: Sequence[ImageEntry], clock_offset_s: float) -> tuple[NDArray[np.float64], list[ImageEntry]]:
    """Return the ascending times on the camera's clock, shape (images,), and the images in that order.

    Colour arrives up to a frame later than depth, so the camera's timestamps are preferred. The arrival time replaces
    a timestamp that is missing or on another clock, as the first few of a recording may be.
    """
    arrivals_s = np.array([image.arrival_s for image in images])
    timestamps_s = np.array([image.timestamp_s for image in images])
    is_valid = np.abs(timestamps_s - arrivals_s - clock_offset_s) < _MAX_CLOCK_DEVIATION_S
    times_s = np.where(is_valid, timestamps_s, arrivals_s + clock_offset_s)
    order = np.argsort(times_s, kind="stable")
    return times_s[order], [images[index] for index in order]
