"""File names: their natural sort order, and their form in text and in a URI."""

import os
import re
from pathlib import Path
from urllib.parse import quote

_PADDED_DIGITS = 20  # enough for a timestamp in nanoseconds


def get_natural_sort_key(name: str | Path) -> tuple[str, str]:
    """Return a case-insensitive key that sorts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(_PADDED_DIGITS), str(name).casefold()), str(name)


def replace_surrogates(text: str) -> str:
    """Make text encodable. Python gives a name that is not valid UTF-8, as from an old zip file, lone surrogates."""
    return text if text.isascii() else re.sub(r"[\ud800-\udfff]", "?", text)


def format_sqlite_uri(path: Path) -> str:
    """Fully percent-encoded, because SQLite rejects the host name in `as_uri()` of a Windows network share."""
    return f"file:{quote(os.fsencode(path.absolute()), safe='')}"
