"""ROS 1 .bag files.

A bag is a sequence of compressed chunks, each followed by its own index records. Reading those, and not the index at
the end of the file, handles a truncated recording like any other.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from permway.ballast.recording.ros.lz4_prefix import decompress_lz4_prefix
from permway.ballast.recording.ros.storage import PARSE_ERRORS, Message, Storage, decompress_data, validate_record_size
from permway.limits import MAX_STORED_FRAME_BYTES

_MAGIC = b"#ROSBAG V2.0\n"
_OP_MESSAGE, _OP_INDEX, _OP_CHUNK, _OP_CHUNK_INFO, _OP_CONNECTION = (bytes([op]) for op in (2, 4, 5, 6, 7))
_MAX_HEADER_BYTES = 16_384  # far above any real record header
_CHUNK_PREFIX_BYTES = 16_384  # read from an LZ4 chunk to find a timestamp near its start
_MESSAGE_HEADER_BYTES = 100  # holds a message's record header


class _Record(NamedTuple):
    fields: dict[bytes, bytes]
    offset: int
    data_offset: int
    data_size: int


class _Chunk:
    """Decompresses its record at most once, and only if a message needs it."""

    def __init__(self, file: BinaryIO, record: _Record) -> None:
        self._file, self.record = file, record
        self.index: dict[bytes, bytes] = {}  # by connection id: uint32 triples of seconds, nanoseconds and offset

    @cached_property
    def content(self) -> bytes:
        """Empty if the chunk is damaged."""
        self._file.seek(self.record.data_offset)
        data = self._file.read(self.record.data_size)
        with suppress(*PARSE_ERRORS):
            compression, size = (
                self.record.fields[b"compression"],
                int.from_bytes(self.record.fields[b"size"], "little"),
            )
            # One extra byte, so that the checksum after the data is verified.
            return data if compression == b"none" else decompress_data(data, compression, size + 1)
        return b""

    def read_message(self, offset: int, max_byte_count: int) -> bytes:
        compression = self.record.fields[b"compression"]
        if compression == b"none":
            return _read_data(self._file, self.record.data_offset + offset, max_byte_count)
        prefix_size = offset + _MESSAGE_HEADER_BYTES + max_byte_count
        if compression == b"lz4" and prefix_size < _CHUNK_PREFIX_BYTES // 2:
            self._file.seek(self.record.data_offset)
            with suppress(*PARSE_ERRORS):
                prefix = decompress_lz4_prefix(self._file.read(_CHUNK_PREFIX_BYTES), prefix_size)
                return _read_data(io.BytesIO(prefix), offset, max_byte_count)
        return _read_data(io.BytesIO(self.content), offset, max_byte_count)


def _iter_messages(path: Path) -> Iterator[Message]:
    connections: dict[bytes, tuple[str, str]] = {}  # by id: topic and type name
    with path.open("rb") as file:
        for chunk in _iter_chunks(file):
            if chunk.index.keys() - connections.keys():
                with suppress(*PARSE_ERRORS):
                    connections.update(_iter_connections(chunk.content))
            for connection_id, entries in chunk.index.items():
                topic, type_name = connections.setdefault(connection_id, ("", ""))
                for seconds, nanoseconds, offset in struct.iter_unpack("<3I", entries):
                    arrival_s, location = seconds + nanoseconds / 1e9, (chunk.record.offset, offset)
                    yield Message(topic, type_name, arrival_s, location, partial(chunk.read_message, offset))


def _read_message(path: Path, location: tuple[int, int]) -> bytes:
    chunk_offset, message_offset = location
    with path.open("rb") as file:
        return _Chunk(file, _read_record(file, chunk_offset)).read_message(message_offset, MAX_STORED_FRAME_BYTES)


def _iter_chunks(file: BinaryIO) -> Iterator[_Chunk]:
    """Yield each complete chunk with its index. Then raise ValueError if the closing records are missing."""
    chunk: _Chunk | None = None
    is_closed = False
    with suppress(*PARSE_ERRORS):
        for record in _iter_records(file, len(_MAGIC)):
            if record.fields[b"op"] == _OP_INDEX and chunk:
                chunk.index[record.fields[b"conn"]] = file.read(record.data_size)
            elif record.fields[b"op"] == _OP_CHUNK:
                if chunk:
                    yield chunk
                chunk = _Chunk(file, record)
            elif is_closed := record.fields[b"op"] in (_OP_CONNECTION, _OP_CHUNK_INFO):
                break
    if chunk:
        chunk.index = chunk.index or _rebuild_index(chunk.content)
        yield chunk
    if not is_closed:
        raise ValueError("the bag has no closing records")


def _rebuild_index(content: bytes) -> dict[bytes, bytes]:
    entries: dict[bytes, list[bytes]] = {}
    for record in _iter_records(io.BytesIO(content), 0):
        if record.fields[b"op"] == _OP_MESSAGE:
            entry = record.fields[b"time"] + struct.pack("<I", record.offset)
            entries.setdefault(record.fields[b"conn"], []).append(entry)
    return {connection_id: b"".join(packed) for connection_id, packed in entries.items()}


def _iter_connections(content: bytes) -> Iterator[tuple[bytes, tuple[str, str]]]:
    file = io.BytesIO(content)
    for record in _iter_records(file, 0):
        if record.fields[b"op"] == _OP_CONNECTION:
            type_name = _parse_fields(file.read(record.data_size))[b"type"].decode().rpartition("/")[2]
            yield record.fields[b"conn"], (record.fields[b"topic"].decode(), type_name)


def _iter_records(file: BinaryIO, offset: int) -> Iterator[_Record]:
    """Yield the complete records from `offset` on."""
    file_size = file.seek(0, io.SEEK_END)
    while offset < file_size:
        record = _read_record(file, offset)
        offset = record.data_offset + record.data_size
        if offset <= file_size:
            yield record


def _read_data(file: BinaryIO, offset: int, max_byte_count: int) -> bytes:
    return file.read(min(_read_record(file, offset).data_size, max_byte_count))


def _read_record(file: BinaryIO, offset: int) -> _Record:
    """Read a record's header, and leave `file` at the start of its data."""
    file.seek(offset)
    (header_size,) = struct.unpack("<I", file.read(4))
    fields = _parse_fields(file.read(min(header_size, _MAX_HEADER_BYTES)))
    (data_size,) = struct.unpack("<I", file.read(4))
    validate_record_size(data_size)
    return _Record(fields, offset, offset + 4 + header_size + 4, data_size)


def _parse_fields(header: bytes) -> dict[bytes, bytes]:
    """Parse a sequence of length-prefixed `name=value` fields."""
    fields, offset = {}, 0
    while offset < len(header):
        (size,) = struct.unpack_from("<I", header, offset)
        name, value = header[offset + 4 : offset + 4 + size].split(b"=", 1)
        fields[name] = value
        offset += 4 + size
    return fields


STORAGE = Storage(_MAGIC, is_cdr=False, iter_messages=_iter_messages, read_message=_read_message)
