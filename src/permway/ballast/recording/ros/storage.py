"""What the three storage formats have in common."""

import bz2
import struct
from collections.abc import Callable, Iterator
from compression import zstd
from pathlib import Path
from typing import Any, NamedTuple

import lz4.frame

from permway.limits import MAX_STORED_FRAME_BYTES

PARSE_ERRORS = (struct.error, ValueError, KeyError, IndexError, OverflowError)  # raised on malformed bytes
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"lz4": lz4.frame.LZ4FrameDecompressor,
    b"bz2": bz2.BZ2Decompressor,
    b"zstd": zstd.ZstdDecompressor,
}


class Message(NamedTuple):
    topic: str
    type_name: str  # without its package, such as "Image"
    arrival_s: float  # on the recorder's clock
    location: Any  # for `Storage.read_message`
    read_prefix: Callable[[int], bytes]  # up to this many bytes; valid only until the iterator advances


class Storage(NamedTuple):
    magic: bytes
    is_cdr: bool  # ROS 2's serialization, or else ROS 1's
    iter_messages: Callable[[Path], Iterator[Message]]  # raises one of PARSE_ERRORS where the file is truncated
    read_message: Callable[[Path, Any], bytes]


def decompress_data(data: bytes, compression: bytes, max_byte_count: int = MAX_STORED_FRAME_BYTES) -> bytes:
    """Return up to `max_byte_count` bytes. `data` may be truncated. Raise ValueError if it is damaged."""
    try:
        return _DECOMPRESSORS[compression]().decompress(data, max_length=min(max_byte_count, MAX_STORED_FRAME_BYTES))
    except (RuntimeError, OSError, zstd.ZstdError) as error:
        raise ValueError(f"invalid {compression!r} data") from error


def validate_record_size(byte_count: int) -> None:
    if not 0 <= byte_count <= MAX_STORED_FRAME_BYTES:
        raise ValueError(f"record size {byte_count} is outside 0 to {MAX_STORED_FRAME_BYTES} bytes")
