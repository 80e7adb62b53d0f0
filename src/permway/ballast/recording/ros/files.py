"""Finding and opening ROS files, and deserializing their messages."""

import math
import re
import shutil
import struct
import tempfile
import weakref
from compression import zstd
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from permway.ballast.recording.ros import bag, db3, mcap
from permway.ballast.recording.ros.storage import PARSE_ERRORS, Message, Storage, decompress_data
from permway.errors import InputError
from permway.files.manifest import is_system_name
from permway.files.names import get_natural_sort_key
from permway.limits import MAX_STORED_FRAME_BYTES

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_STORAGES = bag.STORAGE, db3.STORAGE, mcap.STORAGE
_SUFFIXES = (".bag", ".bag.active", ".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
_SPLIT_NAME = re.compile(r"(?P<bag>.*)_\d+\.(db3|mcap)(\.zstd)?")
_METADATA_NAME = "metadata.yaml"
_STAMP_END = 12  # a std_msgs/Header's stamp follows 4 bytes: ROS 1's sequence number, or the CDR header
_MAX_ZSTD_BLOCK_BYTES = 2**17 + 32  # with the frame's and the block's headers
_MAX_COMPRESSION_RATIO = 100  # of a whole file; far above that of camera images


@dataclass(frozen=True)
class RosFile:
    path: Path
    data_path: Path  # `path`, or a temporary decompressed copy that is deleted with this object
    storage: Storage

    @property
    def input_paths(self) -> tuple[Path, ...]:
        return (self.path, db3.get_wal_path(self.path)) if self.storage == db3.STORAGE else (self.path,)

    def read_data(self, location: Any) -> bytes:
        return self._decompress_message(self.storage.read_message(self.data_path, location))

    def parse_message(self, message: Message, type_name: str) -> Any:
        return self.deserialize(self._decompress_message(message.read_prefix(MAX_STORED_FRAME_BYTES)), type_name)

    def deserialize(self, data: bytes | memoryview, type_name: str) -> Any:
        """`type_name` is like "sensor_msgs/msg/Image". Raise ValueError if `data` is not such a message."""
        from rosbags.serde import SerdeError

        typestore = _load_typestore(self.storage.is_cdr)
        deserialize = typestore.deserialize_cdr if self.storage.is_cdr else typestore.deserialize_ros1
        try:
            return deserialize(memoryview(data), type_name)
        except SerdeError as error:
            raise ValueError(f"invalid {type_name}") from error

    def read_stamp_s(self, message: Message) -> float:
        """Return the stamp in the header of `message` without reading its image. NaN if it is damaged or unset."""
        with suppress(*PARSE_ERRORS):
            prefix = message.read_prefix(_STAMP_END)
            if self.storage.is_cdr and prefix.startswith(ZSTD_MAGIC):
                prefix = decompress_data(message.read_prefix(_MAX_ZSTD_BLOCK_BYTES), b"zstd", _STAMP_END)
            is_big_endian = self.storage.is_cdr and prefix[1] == 0
            seconds, nanoseconds = struct.unpack(">4x2I" if is_big_endian else "<4x2I", prefix)
            return seconds + nanoseconds / 1e9 or math.nan
        return math.nan

    def _decompress_message(self, data: bytes) -> bytes:
        return decompress_data(data, b"zstd") if self.storage.is_cdr and data.startswith(ZSTD_MAGIC) else data


def list_ros_files(path: Path) -> list[Path]:
    """Return the ROS files in the directory `path`, or all those of the ROS 2 bag that the file `path` is in."""
    if path.name == _METADATA_NAME and path.is_file():
        return list_ros_files(path.parent)
    if path.is_dir():
        files = {file for file in path.iterdir() if file.name.lower().endswith(_SUFFIXES)}
        # `ros2 bag play` leaves a decompressed copy beside a .zstd file.
        files = {file for file in files if not is_system_name(file.name) and file.with_suffix("") not in files}
        return sorted(files, key=get_natural_sort_key)
    if (bag_name := _get_bag_name(path)) and path.is_file() and path.with_name(_METADATA_NAME).is_file():
        return [file for file in list_ros_files(path.parent) if _get_bag_name(file) == bag_name]
    return []


def open_ros_file(path: Path) -> RosFile:
    if not _read_signature(path).startswith(ZSTD_MAGIC):
        return RosFile(path, path, _detect_storage(path, path))
    # A Zstandard stream has no random access.
    directory = Path(tempfile.mkdtemp(prefix="permway-"))
    try:
        _decompress_file(path, directory / "data")
        file = RosFile(path, directory / "data", _detect_storage(path, directory / "data"))
    except BaseException:
        shutil.rmtree(directory)
        raise
    weakref.finalize(file, shutil.rmtree, directory, ignore_errors=True)
    return file


def _get_bag_name(path: Path) -> str:
    match = _SPLIT_NAME.fullmatch(path.name)
    return match["bag"] if match else ""


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(max(len(storage.magic) for storage in _STORAGES))


def _detect_storage(path: Path, data_path: Path) -> Storage:
    signature = _read_signature(data_path)
    for storage in _STORAGES:
        if signature.startswith(storage.magic):
            return storage
    cause = "not a RealSense recording" if path.stat().st_size else "the file is empty"
    raise InputError(f"{cause}. Give a .bag, .db3 or .mcap file, or the directory with color/ and depth/.", path=path)


def _decompress_file(path: Path, output_path: Path) -> None:
    """Write as much as is valid. The storage format then shows whether it is truncated."""
    max_byte_count = max(MAX_STORED_FRAME_BYTES, _MAX_COMPRESSION_RATIO * path.stat().st_size)
    remedy = "Decompress it with `zstd -d`, and give the result."
    try:
        with zstd.open(path) as source, output_path.open("wb") as output, suppress(EOFError, zstd.ZstdError):
            while block := source.read1(2**20):
                output.write(block)
                if output.tell() > max_byte_count:
                    raise InputError(f"expands to over {_MAX_COMPRESSION_RATIO} times its size. {remedy}", path=path)
    except OSError as error:
        raise InputError(f"can't be decompressed to {output_path} ({error.strerror}). {remedy}", path=path) from error


@cache
def _load_typestore(is_cdr: bool) -> Typestore:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    typestore = get_typestore(Stores.ROS2_HUMBLE if is_cdr else Stores.ROS1_NOETIC)
    extrinsics = "float64[9] rotation\nfloat64[3] translation"
    definitions = {"realsense/msg/Extrinsics": extrinsics if is_cdr else f"std_msgs/Header header\n{extrinsics}"}
    if not is_cdr:
        definitions["tf2_msgs/msg/TFMessage"] = "geometry_msgs/TransformStamped[] transforms"
    for type_name, definition in definitions.items():
        typestore.register(get_types_from_msg(definition, type_name))
    return typestore
