"""The topics of realsense-ros, the ROS wrapper, and of a GNSS receiver.

All the files of a run share one index, since only the first of a split bag holds the latched extrinsics.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from permway.ballast.recording.frames import DEFAULT_DEPTH_UNIT_M, Camera, Recording, Rig, create_recording_notice
from permway.ballast.recording.gnss import GnssTrack, build_gnss_track, is_valid_fix
from permway.ballast.recording.ros.calibration import (
    Pose,
    build_camera,
    parse_camera_info,
    parse_extrinsics,
    parse_transform,
)
from permway.ballast.recording.ros.files import RosFile
from permway.ballast.recording.ros.storage import Message
from permway.ballast.recording.ros.streams import ImageEntry, build_recording, report_truncation
from permway.errors import InputError

_STREAM_TOPIC = re.compile(
    r"(?P<camera>.*)/(?P<stream>color|depth|aligned_depth_to_color)/"
    r"(?:camera_info|image(?:_rect)?_raw(?:/(?P<transport>compressed|compressedDepth))?)"
)
_EXTRINSICS_SUBTOPIC = "/extrinsics/depth_to_color"
# In order of preference. `rosbag record --all` also stores transports that are empty or, for depth, 8-bit.
_COLOUR_TRANSPORTS, _DEPTH_TRANSPORTS = ("", "compressed"), ("", "compressedDepth", "compressed")
_MIN_FRAME_FRACTION = 0.9  # a topic with fewer frames than this fraction of another's was throttled
_NOMINAL_BASELINES_M = np.array([0.015, -0.059])  # x of depth_to_color: D415 and D435; D455
_MAX_FIX_LATENCY_S = 1.0  # a receiver whose stamps are further from the camera's has another clock
_SAMPLE_FRAME_COUNT = 8


@dataclass
class _Stream:
    images: dict[str, list[ImageEntry]] = field(default_factory=lambda: defaultdict(list))  # by transport
    cameras: dict[Path, Camera] = field(default_factory=dict)  # from each file's first camera_info
    frame_id: str = ""

    def select_images(self, transports: tuple[str, ...]) -> list[ImageEntry]:
        candidates = [self.images[transport] for transport in transports]
        min_count = _MIN_FRAME_FRACTION * max(map(len, candidates[:2]))  # `compressed` depth is the last resort
        return next((images for images in candidates if images and len(images) >= min_count), [])

    def get_camera(self) -> Camera | None:
        first_path, camera = next(iter(self.cameras.items()), (None, None))
        for path, other in self.cameras.items():
            if path != first_path and other != camera:
                message = f"this and {first_path} are from different cameras or settings. Survey them separately."
                raise InputError(message, path=path)
        return camera


class WrapperIndex:
    """What a pass over the files has found. A camera's name is its topics' namespace, such as /camera/camera."""

    def __init__(self) -> None:
        self.files: list[RosFile] = []
        self._truncated_paths: list[Path] = []
        self._streams: dict[tuple[str, str], _Stream] = defaultdict(_Stream)  # by camera and stream name
        self._extrinsics: dict[str, Pose] = {}  # by camera
        self._parents: dict[str, tuple[str, Pose]] = {}  # by frame id: its parent, and its pose in that
        self._fixes: dict[str, list[tuple[float, ...]]] = defaultdict(list)  # by topic; see _build_gnss_track

    def add_file(self, file: RosFile, is_truncated: bool) -> None:
        self.files.append(file)
        if is_truncated:
            self._truncated_paths.append(file.path)

    def add_message(self, file: RosFile, message: Message) -> None:
        topic = "/" + message.topic.lstrip("/")
        if match := _STREAM_TOPIC.fullmatch(topic):
            stream, transport = self._streams[match["camera"], match["stream"]], match["transport"] or ""
            if not topic.endswith("/camera_info"):
                image = ImageEntry(
                    message.arrival_s, file.read_stamp_s(message), file, message.location, transport != ""
                )
                stream.images[transport].append(image)
            elif file.path not in stream.cameras:
                camera_info = file.parse_message(message, "sensor_msgs/msg/CameraInfo")
                stream.cameras[file.path] = parse_camera_info(camera_info)
                stream.frame_id = camera_info.header.frame_id.lstrip("/")
        elif topic.endswith(_EXTRINSICS_SUBTOPIC):
            extrinsics = file.parse_message(message, "realsense/msg/Extrinsics")
            pose = parse_extrinsics(extrinsics.rotation, extrinsics.translation)
            self._extrinsics[topic.removesuffix(_EXTRINSICS_SUBTOPIC)] = pose
        elif topic.endswith("/tf_static"):
            for edge in file.parse_message(message, "tf2_msgs/msg/TFMessage").transforms:
                parent_id = edge.header.frame_id.lstrip("/")
                self._parents[edge.child_frame_id.lstrip("/")] = parent_id, parse_transform(edge.transform)
        elif message.type_name == "NavSatFix":
            fix = file.parse_message(message, "sensor_msgs/msg/NavSatFix")
            if fix.status.status >= 0 and is_valid_fix(fix.latitude, fix.longitude):
                stamp_s = fix.header.stamp.sec + fix.header.stamp.nanosec / 1e9
                self._fixes[topic].append((message.arrival_s, stamp_s, fix.latitude, fix.longitude))

    def build_recording(self, camera_name: str) -> Recording:
        path, name = self.files[0].path, self._select_camera(camera_name)
        colour_stream = self._streams[name, "color"]
        colour, colour_camera = colour_stream.select_images(_COLOUR_TRANSPORTS), colour_stream.get_camera()
        depth, depth_camera, depth_to_colour = self._select_depth(name, has_colour=bool(colour))
        if not depth_camera:
            message = f"holds no camera_info for the depth of {name}. Record that topic with the images."
            raise InputError(message, path=path)
        notices = []
        if colour and (colour_camera is None or depth_to_colour is None):
            missing = f"{name}{_EXTRINSICS_SUBTOPIC} or /tf_static" if colour_camera else f"{name}/color/camera_info"
            notices.append(create_recording_notice(path, f"holds no {missing}, so its colour images were excluded."))
            colour = []
        rig = Rig(
            build_camera(path, depth_camera), build_camera(path, colour_camera, depth_to_colour) if colour else None
        )
        recording = build_recording(rig, depth, colour, DEFAULT_DEPTH_UNIT_M)  # the wrapper rescales to millimetres
        _validate_frames(recording)
        return replace(
            recording,
            notices=(*notices, *(report_truncation(path, recording) for path in self._truncated_paths)),
            files=tuple(path for file in self.files for path in file.input_paths),
            gnss_track=self._build_gnss_track(recording),
        )

    def _select_camera(self, requested_name: str) -> str:
        """`requested_name` is a camera's whole name, or one part of it that no other camera has."""
        path = self.files[0].path
        names = sorted(
            {name for (name, kind), stream in self._streams.items() if kind != "color" and any(stream.images.values())}
        )
        if not names and self._truncated_paths:
            raise InputError("truncated or damaged before its first depth frame. Copy the file again.", path=path)
        if not names:
            message = "holds no depth. Record depth/image_rect_raw or aligned_depth_to_color/image_raw."
            raise InputError(message, path=path)
        pattern = f"/{requested_name.strip('/')}"
        matches = [pattern] if pattern in names else [name for name in names if f"{pattern}/" in f"{name}/"]
        matches = matches if requested_name else names
        if len(matches) != 1:
            cause = f"has no single camera named {requested_name!r}" if requested_name else "holds several cameras"
            message = f"{cause}. Choose one with --camera: {', '.join(map(repr, names))}."
            raise InputError(message, path=path, parameter="camera")
        return matches[0]

    def _select_depth(self, name: str, *, has_colour: bool) -> tuple[list[ImageEntry], Camera | None, Pose | None]:
        """Return the images, their camera, and its transform to the colour camera.

        Unaligned depth has the wider view and a global shutter, so it is used if it is complete and calibrated.
        """
        raw, aligned = self._streams[name, "depth"], self._streams[name, "aligned_depth_to_color"]
        raw_images, aligned_images = raw.select_images(_DEPTH_TRANSPORTS), aligned.select_images(_DEPTH_TRANSPORTS)
        aligned_camera = aligned.get_camera() or self._streams[name, "color"].get_camera()
        depth_to_colour = self._find_depth_to_colour(name)
        is_calibrated = raw.cameras and (depth_to_colour is not None or not has_colour)
        is_complete = len(raw_images) >= _MIN_FRAME_FRACTION * len(aligned_images)
        if raw_images and ((is_calibrated and is_complete) or not (aligned_images and aligned_camera)):
            return raw_images, raw.get_camera(), depth_to_colour
        return aligned_images, aligned_camera if aligned_images else None, np.eye(4)

    def _find_depth_to_colour(self, name: str) -> Pose | None:
        """Some releases of the wrapper invert the topic or /tf_static, so prefer the one that fits a known camera."""
        candidates = [self._extrinsics[name]] if name in self._extrinsics else []
        depth_poses, colour_poses = (
            self._trace_poses(self._streams[name, kind].frame_id) for kind in ("depth", "color")
        )
        if ancestor_id := next((frame_id for frame_id in depth_poses if frame_id in colour_poses), ""):
            colour_pose = colour_poses[ancestor_id]
            inverse = np.eye(4)
            with np.errstate(all="ignore"):  # build_camera rejects damaged values
                inverse[:3, :3], inverse[:3, 3] = colour_pose[:3, :3].T, -colour_pose[:3, :3].T @ colour_pose[:3, 3]
                candidates.append(inverse @ depth_poses[ancestor_id])
        return min(candidates, key=lambda pose: np.abs(pose[0, 3] - _NOMINAL_BASELINES_M).min(), default=None)

    def _trace_poses(self, frame_id: str) -> dict[str, Pose]:
        """Return the pose of `frame_id` in itself and in each of its ancestors, nearest first."""
        pose = np.eye(4)
        poses = {frame_id: pose}
        while frame_id in self._parents and self._parents[frame_id][0] not in poses:
            frame_id, pose_in_parent = self._parents[frame_id]
            with np.errstate(all="ignore"):
                poses[frame_id] = pose = pose_in_parent @ pose
        return poses

    def _build_gnss_track(self, recording: Recording) -> GnssTrack | None:
        """Return the topic with the most fixes, on the frames' clock."""
        topic = max(self._fixes, key=lambda topic: len(self._fixes[topic]), default=None)
        if topic is None:
            return None
        arrivals_s, stamps_s, latitudes, longitudes = np.transpose(self._fixes[topic])
        arrivals_s += np.median([entry.time_s - entry.depth_key.arrival_s for entry in recording.entries])
        times_s = np.where(np.abs(stamps_s - arrivals_s) < _MAX_FIX_LATENCY_S, stamps_s, arrivals_s)
        return build_gnss_track(topic, dict(zip(times_s, zip(latitudes, longitudes, strict=True), strict=True)))


def _validate_frames(recording: Recording) -> None:
    """Raise InputError if the files overlap in time, or no depth image in a sample is readable."""
    paths = [path for path, _ in groupby(entry.source.path for entry in recording.entries)]
    if len(paths) > 2 * len(set(paths)):  # a few frames may be out of order where a bag is split
        message = f"this and {paths[-2]} cover the same time, so they aren't parts of one run. Give one of them."
        raise InputError(message, path=paths[-1])
    for frame in recording.read_frames(recording.indices[:: len(recording) // _SAMPLE_FRAME_COUNT + 1]):
        if frame.depth_m.any() or not frame.fault:
            return
    raise InputError(f"{frame.fault}. Record depth raw or as compressedDepth, with its camera_info.", path=paths[0])
