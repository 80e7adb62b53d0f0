"""Tells a file that is out of reach from one that is damaged."""

from pathlib import Path

from permway.errors import InputError


def raise_if_inaccessible(path: Path, read_error: BaseException) -> None:
    """Raise InputError if the system caused `read_error`, as when a share drops or a file is renamed.

    A run saves and reports a damaged file's result. This failure may be temporary, so it must stop the run instead.
    """
    cause: BaseException | None = read_error
    while cause and not (isinstance(cause, OSError) and cause.errno):
        cause = cause.__cause__
    try:
        with path.open("rb") as file:  # SQLite's errors have no errno.
            file.read(1)
    except OSError as error:
        cause = error
    if isinstance(cause, OSError):
        state = "the file is gone" if isinstance(cause, FileNotFoundError) else f"can't be read ({cause.strerror})"
        message = f"{state}. Restore or reconnect it, and run the same command again; finished work is kept."
        raise InputError(message, path=path) from cause
