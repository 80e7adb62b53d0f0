"""Recordings in ROS files.

`bag`, `db3` and `mcap` locate the messages in a file, and `rosbags` deserializes them. Its own file readers are not
used: they reject a truncated file, decompress without a limit, and can't read one message without loading the index.
`sdk` and `wrapper` interpret the topics of the RealSense SDK and of realsense-ros.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from permway.ballast.recording.frames import Recording
from permway.ballast.recording.ros.files import open_ros_file
from permway.ballast.recording.ros.sdk import SdkIndex
from permway.ballast.recording.ros.storage import PARSE_ERRORS
from permway.ballast.recording.ros.wrapper import WrapperIndex
from permway.errors import InputError


def open_ros_recordings(paths: Sequence[Path], camera: str) -> list[Recording]:
    """Return a recording for each of the SDK's files, and one for all those of realsense-ros. Each is scanned once."""
    recordings = []
    wrapper_index = WrapperIndex()
    for path in paths:
        file, sdk_index, is_truncated = open_ros_file(path), SdkIndex(), False
        try:
            for message in file.storage.iter_messages(file.data_path):
                index = sdk_index if message.topic.startswith("/device_0/") else wrapper_index
                with suppress(*PARSE_ERRORS):
                    index.add_message(file, message)
        except PARSE_ERRORS:
            is_truncated = True
        if sdk_index.has_topics:
            recordings.append(sdk_index.build_recording(file, is_truncated))
        else:
            wrapper_index.add_file(file, is_truncated)
    if wrapper_index.files:
        recordings.append(wrapper_index.build_recording(camera))
    elif camera:
        raise InputError("--camera applies only to a bag from realsense-ros. Omit it.", parameter="camera")
    return recordings
