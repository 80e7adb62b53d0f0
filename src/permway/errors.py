"""The exceptions that callers are expected to handle."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

WINDOWS_MAX_DIRECTORY_LENGTH = 247  # MAX_PATH less room for an 8.3 file name


class InputError(Exception):
    """Invalid input. `str(error)` is one line: "path, line n: cause. Remedy."

    `message` is the cause and the remedy. `path` and `line` locate the fault in a file, and `parameter` names the
    Python keyword whose value is at fault. Each is None where it does not apply.
    """

    def __init__(
        self, message: str, *, path: Path | None = None, line: int | None = None, parameter: str | None = None
    ) -> None:
        super().__init__(message)
        self.message, self.path, self.line, self.parameter = message, path, line, parameter

    def __str__(self) -> str:
        if self.path is None:
            return self.message
        location = self.path if self.line is None else f"{self.path}, line {self.line}"
        return f"{location}: {self.message}"


class CancelledError(Exception):
    """Raised by a progress callback to stop the work. The same call resumes it later."""


def describe_os_error(error: OSError) -> str:
    """Return the cause. Windows reports a path that is too long as one that does not exist."""
    if sys.platform == "win32" and error.errno == errno.ENOENT and isinstance(error.filename, str):
        length = len(str(Path(error.filename).absolute()))
        if length > WINDOWS_MAX_DIRECTORY_LENGTH:
            return f"not found, or its path of {length} characters is too long unless Windows' long paths are enabled"
    return str(error.strerror)


@contextmanager
def attach_parameter(parameter: str) -> Iterator[None]:
    """Set `parameter` on an InputError from the block that has none."""
    try:
        yield
    except InputError as error:
        error.parameter = error.parameter or parameter
        raise
