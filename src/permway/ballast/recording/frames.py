"""A recording as an index of frames that any worker can read in any order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from permway.ballast.recording.gnss import GnssTrack
from permway.limits import MAX_FRAME_PIXELS
from permway.survey.records import Notice

ColourImage = NDArray[np.uint8]  # (height, width, 3), BGR
DepthImage = NDArray[np.float32]  # (height, width), metres along the optical axis; 0 is no reading

DEFAULT_DEPTH_UNIT_M = 0.001  # the RealSense default
# A factor of ten apart, so that a depth unit that is ten times too large or small falls outside.
MIN_GROUND_DISTANCE_M, MAX_GROUND_DISTANCE_M = 0.4, 4.0
# Plausibility limits, chosen to be far outside the values of any depth camera.
_MIN_DEPTH_UNIT_M, _MAX_DEPTH_UNIT_M = 1e-6, 0.1
_MIN_IMAGE_SIDE_PX = 16
_MIN_FOCAL_RATIO, _MAX_FOCAL_RATIO = 0.1, 10  # focal length over image width
_MIN_PRINCIPAL_FRACTION, _MAX_PRINCIPAL_FRACTION = 0.35, 0.65  # principal point over image size


@dataclass(frozen=True)
class Intrinsics:
    """A pinhole camera, in pixels."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The (3, 3) camera matrix."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    def is_plausible(self) -> bool:
        """Whether a depth camera could have this size, field of view and principal point."""
        if min(self.width, self.height) < _MIN_IMAGE_SIDE_PX or self.width * self.height > MAX_FRAME_PIXELS:
            return False
        focal_ratios = self.fx / self.width, self.fy / self.width
        principal_fractions = self.cx / self.width, self.cy / self.height
        return all(_MIN_FOCAL_RATIO < ratio < _MAX_FOCAL_RATIO for ratio in focal_ratios) and all(
            _MIN_PRINCIPAL_FRACTION < fraction < _MAX_PRINCIPAL_FRACTION for fraction in principal_fractions
        )

    def scale_to(self, width: int, height: int) -> Intrinsics:
        x_scale, y_scale = width / self.width, height / self.height
        cx = (self.cx + 0.5) * x_scale - 0.5
        cy = (self.cy + 0.5) * y_scale - 0.5
        return Intrinsics(width, height, self.fx * x_scale, self.fy * y_scale, cx, cy)


@dataclass(frozen=True)
class Camera:
    """One camera of a rig. A point p of the rig is `rotation @ p + translation_m` in this camera's frame."""

    intrinsics: Intrinsics
    distortion: tuple[float, ...] = (0, 0, 0, 0, 0)  # OpenCV's k1, k2, p1, p2, k3, and optionally k4 to k6
    rotation: tuple[float, ...] = (1, 0, 0, 0, 1, 0, 0, 0, 1)  # row-major
    translation_m: tuple[float, ...] = (0, 0, 0)


@dataclass(frozen=True)
class Rig:
    """The two cameras. Their axes are x right, y down and z along the optical axis."""

    depth: Camera
    colour: Camera | None  # None if there is no colour stream

    @property
    def is_aligned(self) -> bool:
        """Whether depth was stored already resampled to the colour camera."""
        return self.depth == self.colour

    @property
    def depth_to_colour(self) -> NDArray[np.float64]:
        """The (4, 4) transform of a point from the depth camera's frame to the colour camera's, in metres."""
        depth_pose, colour_pose = np.eye(4), np.eye(4)
        for pose, camera in (depth_pose, self.depth), (colour_pose, self.colour or self.depth):
            pose[:3, :3], pose[:3, 3] = np.reshape(camera.rotation, (3, 3)), camera.translation_m
        return colour_pose @ np.linalg.inv(depth_pose)


@dataclass(frozen=True)
class Frame:
    """The images as stored, each in the pixels of its own camera of the `Rig`."""

    index: int
    time_s: float | None  # of the depth image
    colour_bgr: ColourImage | None  # None if absent or unreadable
    depth_m: DepthImage  # all 0 if unreadable
    fault: str = ""  # what could not be read
    colour_time_s: float | None = None  # on the same clock as time_s; None if unknown


class UnreadableFrameError(Exception):
    """One image is damaged or missing. The rest of the recording may be valid."""


class FrameSource(Protocol):
    """One file or directory. It holds no open handle, so it can be sent to another process."""

    @property
    def path(self) -> Path: ...
    def read_depth(self, key: Any) -> DepthImage: ...
    def read_colour(self, key: Any) -> ColourImage: ...


class FrameEntry(NamedTuple):
    """Where one frame is stored."""

    source: FrameSource
    depth_key: Any
    colour_key: Any
    number: int  # as the user knows it: from its file's name, or its index in a RealSense file
    time_s: float | None
    skipped_count: int = 0  # frames missing between the previous stored frame and this one
    colour_time_s: float | None = None


@dataclass(frozen=True)
class Recording:
    rig: Rig
    entries: tuple[FrameEntry, ...]
    notices: tuple[Notice, ...] = ()  # the irregularities found on opening
    first_index: int = 0
    files: tuple[Path, ...] = ()  # every file that its frames and intrinsics are read from
    captured: str = ""  # as in SurveyMetadata
    gnss_track: GnssTrack | None = None  # on the frames' clock

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def intrinsics(self) -> Intrinsics:
        """Those of `Frame.depth_m`."""
        return self.rig.depth.intrinsics

    @property
    def path(self) -> Path:
        """The file or directory of the first frame."""
        return self.entries[0].source.path

    @property
    def indices(self) -> range:
        return range(self.first_index, self.first_index + len(self))

    def get_entry(self, index: int) -> FrameEntry:
        return self.entries[index - self.first_index]

    def slice_frames(self, indices: range) -> Recording:
        """Return only these consecutive frames, under the same indices, to send to one worker."""
        entries = self.entries[indices.start - self.first_index : indices.stop - self.first_index]
        return replace(self, entries=entries, notices=(), files=(), gnss_track=None, first_index=indices.start)

    def read_frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        return (self.read_frame(int(index)) for index in indices)

    def read_frame(self, index: int) -> Frame:
        """An unreadable image sets `Frame.fault` and raises nothing."""
        entry = self.get_entry(index)
        colour_bgr, faults = None, []
        try:
            depth_m = entry.source.read_depth(entry.depth_key)
        except UnreadableFrameError as error:
            depth_m = np.zeros((self.intrinsics.height, self.intrinsics.width), np.float32)
            faults.append(str(error))
        try:
            if entry.colour_key is not None:
                colour_bgr = entry.source.read_colour(entry.colour_key)
        except UnreadableFrameError as error:
            faults.append(str(error))
        return Frame(index, entry.time_s, colour_bgr, depth_m, "; ".join(faults), entry.colour_time_s)


def is_plausible_depth_unit(unit_m: float) -> bool:
    return _MIN_DEPTH_UNIT_M <= unit_m <= _MAX_DEPTH_UNIT_M


def create_recording_notice(path: Path, message: str) -> Notice:
    return Notice("recording_irregular", path.name, message)
