"""Reads text files in any encoding that current programs write."""

from pathlib import Path

import chardet

from permway.errors import InputError
from permway.limits import MAX_TEXT_BYTES, require_file


def read_text(path: Path, *, max_bytes: int = -1) -> str:
    """Decode the file, or only its first `max_bytes`."""
    require_file(path, MAX_TEXT_BYTES)
    with path.open("rb") as file:
        content = file.read(max_bytes)
    encoding = chardet.detect(
        content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content) + 1, prefer_superset=True
    )["encoding"]
    if encoding is None:
        raise InputError("not a text file. Save it as UTF-8 text.", path=path)
    return content.decode(encoding, errors="replace")
