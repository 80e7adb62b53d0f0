"""ROS 2 .db3 files: SQLite, with a row for each message."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from permway.ballast.recording.ros.storage import Message, Storage
from permway.errors import InputError
from permway.files.names import format_sqlite_uri
from permway.limits import MAX_STORED_FRAME_BYTES

# Stored tables only: a query on a view or virtual table of the same name might never end.
_TABLE_NAMES_QUERY = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"


def get_wal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _iter_messages(path: Path) -> Iterator[Message]:
    with _connect_database(path) as database:
        if not {("topics",), ("messages",)} <= set(database.execute(_TABLE_NAMES_QUERY)):
            raise InputError("not a RealSense database. Give the .db3 that the SDK or ROS wrote.", path=path)
        topics = {
            topic_id: (str(name), str(type_name).rpartition("/")[2])
            for topic_id, name, type_name in database.execute("SELECT id, name, type FROM topics")
        }
        for row_id, topic_id, arrival_ns in database.execute("SELECT id, topic_id, timestamp FROM messages"):
            topic, type_name = topics.get(topic_id, ("", ""))
            yield Message(topic, type_name, int(arrival_ns) / 1e9, row_id, partial(_read_blob, database, row_id))


def _read_message(path: Path, row_id: int) -> bytes:
    with _connect_database(path) as database:
        return _read_blob(database, row_id, MAX_STORED_FRAME_BYTES)


def _read_blob(database: sqlite3.Connection, row_id: int, max_byte_count: int) -> bytes:
    try:
        with database.blobopen("messages", "data", row_id, readonly=True) as blob:
            return blob.read(max_byte_count)
    except (sqlite3.Error, TypeError) as error:
        raise ValueError(f"row {row_id} is damaged") from error


@contextmanager
def _connect_database(path: Path) -> Iterator[sqlite3.Connection]:
    # A recorder that was killed leaves its last frames in a -wal file, which an immutable database would ignore.
    is_immutable = not get_wal_path(path).exists()
    uri = f"{format_sqlite_uri(path.resolve())}?mode=ro&immutable={is_immutable:d}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as database:
            # Without this SQLite rejects a file that is shorter than its header says. The file is still read-only.
            database.execute("PRAGMA writable_schema = ON")
            yield database
    except (sqlite3.Error, TypeError) as error:
        raise ValueError("the database is damaged") from error


STORAGE = Storage(b"SQLite format 3\0", is_cdr=True, iter_messages=_iter_messages, read_message=_read_message)
