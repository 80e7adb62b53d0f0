"""The largest inputs that permway accepts. Each is well above the size of real survey inputs."""

from pathlib import Path

from permway.errors import InputError

MAX_PHOTO_PIXELS = 400_000_000
MAX_PHOTO_BYTES = 2_500_000_000
MAX_TEXT_BYTES = 500_000_000  # one table, label, rule or GIS file, decompressed
MAX_FRAME_PIXELS = 4096 * 3072
MAX_STORED_FRAME_BYTES = 100_000_000  # one image file, message or chunk of a bag, decompressed
MAX_RULE_FILE_BYTES = 1_000_000
MAX_MODEL_BYTES = 2_000_000_000
MAX_TABLE_ROWS = 1_000_000
MAX_TABLE_COLUMNS = 1_000
MAX_NESTING = 100  # levels of JSON, XML or directories


def require_file(path: Path, max_bytes: int) -> None:
    """Raise InputError if `path` is missing or larger than `max_bytes`, without reading it."""
    if not path.is_file():
        raise InputError("no such file. Check the path.", path=path)
    if path.stat().st_size > max_bytes:
        raise InputError(
            f"larger than the limit of {max_bytes // 1_000_000} MB. Check that it is the right file.", path=path
        )
