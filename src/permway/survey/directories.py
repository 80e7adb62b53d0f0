"""Dated output directories: never overwritten, renamed only when complete, and reused after an interruption."""

import hashlib
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from permway.errors import InputError
from permway.files.manifest import UNFINISHED_PREFIX

PACKAGE_DIRECTORY = Path(__file__).parents[1]
SCRATCH_NAME, RESERVATION_NAME = "scratch", "finished-name.txt"
RESUME_KEY_LENGTH = 10  # hexadecimal digits

logger = logging.getLogger(__name__)


class WorkDirectory:
    """`path` is where the results go; it changes to the dated name when the work is complete."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.scratch_directory = path / SCRATCH_NAME  # survives an interruption, deleted at the end


@contextmanager
def open_work_directory(
    output_directory: Path, name: str, inputs: Iterable[Path | None], settings: object
) -> Iterator[WorkDirectory]:
    """Yield the directory of an interrupted run with the same code, `inputs` and `repr(settings)`, or a new one.

    `inputs` are the files that the run reads, never directories.
    """
    if output_directory.is_file():
        raise InputError("this is a file. Give a directory for the output.", path=output_directory, parameter="out")
    output_directory.mkdir(parents=True, exist_ok=True)
    stem = f"{UNFINISHED_PREFIX}{name}-{_compute_resume_key(inputs, settings)}"
    with _lock_first_free_path(output_directory, stem) as path:
        logger.debug("%s %s", "Resuming" if path.exists() else "Creating", path)
        work_directory = WorkDirectory(path)
        work_directory.scratch_directory.mkdir(parents=True, exist_ok=True)
        (work_directory.scratch_directory / RESERVATION_NAME).unlink(missing_ok=True)
        try:
            yield work_directory
        except InputError:
            if not any(work_directory.scratch_directory.iterdir()):  # no work was saved
                shutil.rmtree(path)
            raise
        work_directory.path = _rename_with_date(path)
        shutil.rmtree(work_directory.path / work_directory.scratch_directory.name)


@contextmanager
def _lock_first_free_path(output_directory: Path, stem: str) -> Iterator[Path]:
    """The operating system releases a dead process's lock, so only a directory that is in use is skipped."""
    for number in count(1):
        path = output_directory / f"{stem}-{number}"
        lock = FileLock(output_directory / f".{path.name}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        try:
            yield path
        finally:
            lock.release()
            if not path.exists():
                Path(lock.lock_file).unlink(missing_ok=True)
        return


def reserve_finished_name(directory: Path) -> str:
    """Return the name that `directory` has or, during a run, will have. Outputs that are written then can cite it."""
    reservation_path = directory / SCRATCH_NAME / RESERVATION_NAME
    if not (directory.name.startswith(UNFINISHED_PREFIX) and reservation_path.parent.is_dir()):
        return directory.name
    if not reservation_path.exists():
        name = directory.name.removeprefix(UNFINISHED_PREFIX).rsplit("-", 2)[0]
        dated_name = f"{name}-{datetime.now():%Y-%m-%d-%H%M%S}"
        names = (f"{dated_name}-{number}" if number > 1 else dated_name for number in count(1))
        reservation_path.write_text(next(each for each in names if not directory.with_name(each).exists()), "utf-8")
    return reservation_path.read_text("utf-8")


def _rename_with_date(path: Path) -> Path:
    while True:
        target = path.with_name(reserve_finished_name(path))
        try:
            return path.rename(target)  # fails, and overwrites nothing, if another run has that name
        except OSError:
            if not target.exists():
                raise
            (path / SCRATCH_NAME / RESERVATION_NAME).unlink()


def _compute_resume_key(inputs: Iterable[Path | None], settings: object) -> str:
    digest = hashlib.sha256(_hash_source_code(PACKAGE_DIRECTORY) + repr(settings).encode())
    for path in filter(None, inputs):
        if path.is_dir():
            raise ValueError(f"inputs must be files, but {path} is a directory")
        if path.exists():  # a missing file is for its reader to report
            status = path.stat()
            digest.update(repr((str(path.resolve()), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:RESUME_KEY_LENGTH]


@cache
def _hash_source_code(package_directory: Path) -> bytes:
    """Installations from git share a version number, so only the code identifies what wrote a chunk."""
    digest = hashlib.sha256()
    for path in sorted(package_directory.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()
