"""The topics that the RealSense SDK and Viewer record. In a .db3, all but the images are `key=value` strings."""

import math
import re
from dataclasses import dataclass, field, replace

import numpy as np

from permway.ballast.recording.frames import (
    DEFAULT_DEPTH_UNIT_M,
    Camera,
    Intrinsics,
    Recording,
    Rig,
    is_plausible_depth_unit,
)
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

_STREAM_TOPIC = re.compile(r"/device_0/sensor_\d+/(?P<stream>Depth|Color)_\d+/(?P<subtopic>.+)")
_DEPTH_UNIT_TOPIC = re.compile(r"/device_0/sensor_\d+/option/Depth[ _]Units/value")
_IMAGE_SUBTOPICS = ("image/data", "image/data/compressed", "image/data/compressedDepth")


@dataclass
class _Stream:
    images: list[ImageEntry] = field(default_factory=list)
    timestamps_s: dict[float, float] = field(default_factory=dict)  # a .db3's, by arrival time
    camera: Camera | None = None
    pose: Pose | None = None

    def list_images(self) -> list[ImageEntry]:
        return [
            image._replace(timestamp_s=self.timestamps_s.get(image.arrival_s, image.timestamp_s))
            for image in self.images
        ]


class SdkIndex:
    """What a pass over one file has found."""

    def __init__(self) -> None:
        self.has_topics = False
        self._streams = {"Depth": _Stream(), "Color": _Stream()}
        self._depth_unit_m = DEFAULT_DEPTH_UNIT_M
        self._epoch_s: float | None = None  # the computer's Unix time when recording began

    def add_message(self, file: RosFile, message: Message) -> None:
        self.has_topics, is_cdr = True, file.storage.is_cdr
        if match := _STREAM_TOPIC.fullmatch(message.topic):
            stream, subtopic = self._streams[match["stream"]], match["subtopic"]
            if subtopic.startswith("tf/"):
                stream.pose = np.full((4, 4), np.nan)  # invalid, unless the message is parsed below
            if subtopic in _IMAGE_SUBTOPICS:
                stamp_s = math.nan if is_cdr else file.read_stamp_s(message)
                is_compressed = subtopic != "image/data"
                stream.images.append(ImageEntry(message.arrival_s, stamp_s, file, message.location, is_compressed))
            elif is_cdr:
                self._add_db3_metadata(file, message, stream, subtopic)
            else:
                self._add_bag_metadata(file, message, stream, subtopic)
        elif _DEPTH_UNIT_TOPIC.fullmatch(message.topic):
            self._depth_unit_m = math.nan  # if the message is damaged, the default unit may be wrong
            type_name = "std_msgs/msg/String" if is_cdr else "std_msgs/msg/Float32"
            self._depth_unit_m = float(file.parse_message(message, type_name).data)

    def build_recording(self, file: RosFile, is_truncated: bool) -> Recording:
        depth, colour, path = self._streams["Depth"], self._streams["Color"], file.path
        if not depth.images:
            cause = "truncated or damaged before its first depth frame" if is_truncated else "holds no depth"
            raise InputError(f"{cause}. Record with the RealSense Viewer or SDK, with the depth stream on.", path=path)
        if not is_plausible_depth_unit(self._depth_unit_m):
            raise InputError(f"its depth unit, {self._depth_unit_m:g} m, is invalid. Copy the file again.", path=path)
        colour_camera = build_camera(path, colour.camera, colour.pose) if colour.images else None
        rig = Rig(build_camera(path, depth.camera, depth.pose), colour_camera)
        epoch_s = self._epoch_s or 0
        recording = build_recording(rig, depth.list_images(), colour.list_images(), self._depth_unit_m, epoch_s)
        notices = (report_truncation(path, recording),) if is_truncated else ()
        return replace(recording, notices=notices, files=file.input_paths)

    def _add_bag_metadata(self, file: RosFile, message: Message, stream: _Stream, subtopic: str) -> None:
        if subtopic == "info/camera_info":
            stream.camera = parse_camera_info(file.parse_message(message, "sensor_msgs/msg/CameraInfo"))
        elif subtopic.startswith("tf/"):
            stream.pose = parse_transform(file.parse_message(message, "geometry_msgs/msg/Transform"))
        elif subtopic == "image/metadata" and self._epoch_s is None:
            pair = file.parse_message(message, "diagnostic_msgs/msg/KeyValue")
            if pair.key == "system_time":
                self._epoch_s = float(pair.value) / 1000 - message.arrival_s

    def _add_db3_metadata(self, file: RosFile, message: Message, stream: _Stream, subtopic: str) -> None:
        if subtopic == "image/metadata":
            values = _parse_key_values(file, message)
            stream.timestamps_s[message.arrival_s] = float(values["timestamp"]) / 1000
            self._epoch_s = float(values["system_time"]) / 1000 - message.arrival_s
        elif subtopic == "camera_info":
            values = _parse_key_values(file, message)
            fx, fy, cx, cy = (float(values[name]) for name in ("fx", "fy", "ppx", "ppy"))
            intrinsics = Intrinsics(int(values["width"]), int(values["height"]), fx, fy, cx, cy)
            stream.camera = Camera(intrinsics, _parse_numbers(values["coeffs"]))
        elif subtopic.startswith("tf/"):
            values = _parse_key_values(file, message)
            stream.pose = parse_extrinsics(_parse_numbers(values["rotation"]), _parse_numbers(values["translation"]))


def _parse_key_values(file: RosFile, message: Message) -> dict[str, str]:
    """Parse a string message of the form "key=value;key=value"."""
    pairs = file.parse_message(message, "std_msgs/msg/String").data.split(";")
    return dict(pair.split("=", 1) for pair in pairs if "=" in pair)


def _parse_numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))
