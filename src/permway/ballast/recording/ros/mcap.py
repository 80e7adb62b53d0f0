"""ROS 2 .mcap files (mcap.dev/spec). The summary at the end is not used, since a truncated file has none."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from permway.ballast.recording.ros.storage import PARSE_ERRORS, Message, Storage, decompress_data, validate_record_size
from permway.limits import MAX_STORED_FRAME_BYTES

_MAGIC = b"\x89MCAP0\r\n"
_OP_FOOTER, _OP_SCHEMA, _OP_CHANNEL, _OP_MESSAGE, _OP_CHUNK, _OP_DATA_END = 2, 3, 4, 5, 6, 15
_RECORD_HEADER = struct.Struct("<BQ")  # opcode, size
_MESSAGE_HEADER = struct.Struct("<H4xQ8x")  # channel id, log time in nanoseconds
_CHUNK_HEADER = struct.Struct("<16xQI")  # decompressed size, CRC-32 or 0


class _Location(NamedTuple):
    chunk_offset: int  # of a compressed chunk's body in the file; 0 if the message is not in one
    offset: int  # in the decompressed chunk, or else in the file
    size: int


class _Scanner:
    def __init__(self) -> None:
        self._type_names: dict[int, str] = {}  # by schema id
        self._channels: dict[int, tuple[str, str]] = {}  # by id: topic and type name

    def iter_messages(self, file: BinaryIO, offset: int, chunk_offset: int = 0) -> Iterator[Message]:
        """`file` is the whole file, or the decompressed chunk at `chunk_offset`. Raise ValueError at its end."""
        file_size = file.seek(0, io.SEEK_END)
        while offset < file_size:
            file.seek(offset)
            opcode, size = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size))
            body_offset = offset + _RECORD_HEADER.size
            offset = body_offset + size
            if opcode in (_OP_DATA_END, _OP_FOOTER):
                return
            if opcode == _OP_CHUNK and not chunk_offset:
                file.seek(_CHUNK_HEADER.size, io.SEEK_CUR)
                if _read_field(file):  # the compression's name
                    with suppress(*PARSE_ERRORS):  # the frames of a damaged chunk are reported as a gap
                        yield from self.iter_messages(io.BytesIO(_decompress_chunk(file, body_offset)), 0, body_offset)
                else:
                    offset = file.tell() + 8  # its records follow their total size
            elif not opcode or offset > file_size:
                break
            elif opcode == _OP_SCHEMA:
                (schema_id,) = struct.unpack("<H", file.read(2))
                self._type_names[schema_id] = _read_field(file).decode().rpartition("/")[2]
            elif opcode == _OP_CHANNEL:
                channel_id, schema_id = struct.unpack("<2H", file.read(4))
                self._channels[channel_id] = _read_field(file).decode(), self._type_names.get(schema_id, "")
            elif opcode == _OP_MESSAGE:
                channel_id, arrival_ns = _MESSAGE_HEADER.unpack(file.read(_MESSAGE_HEADER.size))
                topic, type_name = self._channels.get(channel_id, ("", ""))
                location = _Location(chunk_offset, file.tell(), size - _MESSAGE_HEADER.size)
                yield Message(topic, type_name, arrival_ns / 1e9, location, partial(_read_data, file, location))
        raise ValueError("the file has no closing record")


def _iter_messages(path: Path) -> Iterator[Message]:
    with path.open("rb") as file:
        yield from _Scanner().iter_messages(file, len(_MAGIC))


def _read_message(path: Path, location: _Location) -> bytes:
    with path.open("rb") as file:
        content = io.BytesIO(_decompress_chunk(file, location.chunk_offset)) if location.chunk_offset else file
        return _read_data(content, location, MAX_STORED_FRAME_BYTES)


def _read_data(file: BinaryIO, location: _Location, max_byte_count: int) -> bytes:
    validate_record_size(location.size)
    file.seek(location.offset)
    return file.read(min(location.size, max_byte_count))


def _decompress_chunk(file: BinaryIO, body_offset: int) -> bytes:
    file.seek(body_offset)
    size, checksum = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
    validate_record_size(size)
    compression = _read_field(file)
    content = decompress_data(_read_field(file, length_bytes=8), compression, size + 1)
    if checksum and zlib.crc32(content) != checksum:
        raise ValueError(f"the chunk at offset {body_offset} fails its checksum")
    return content


def _read_field(file: BinaryIO, length_bytes: int = 4) -> bytes:
    """Read a length-prefixed field."""
    size = int.from_bytes(file.read(length_bytes), "little")
    validate_record_size(size)
    return file.read(size)


STORAGE = Storage(_MAGIC, is_cdr=True, iter_messages=_iter_messages, read_message=_read_message)
