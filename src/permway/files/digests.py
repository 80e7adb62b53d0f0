"""Identifies a file by its contents."""

import hashlib
from pathlib import Path


def compute_digest(path: Path) -> str:
    """Return its SHA-256, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
