"""Replaces a survey's output files, but never one that the user has changed, and marks those that are out of date."""

import json
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from permway.files.atomic import write_atomically
from permway.files.digests import compute_digest

DIGESTS_NAME = ".outputs.json"
STALE_MARKER_NAME = "OUT-OF-DATE.txt"
BACKUP_DIRECTORY = "earlier_files"
SQLITE_LOG_SUFFIXES = ("-wal", "-journal")
MTIME_TOLERANCE_S = 2.0  # the resolution of FAT file systems

logger = logging.getLogger(__name__)


def mark_outputs_stale(directory: Path) -> None:
    text = (
        "The report, workbook, CSV and GIS files here lack the latest decisions, which are safe in survey.sqlite.\n"
        "A running review updates them within seconds. Otherwise run `permway review` on this directory.\n"
    )
    (directory / STALE_MARKER_NAME).write_text(text, "utf-8")


class OutputFiles:
    def __init__(self, directory: Path, last_written_name: str) -> None:
        """`last_written_name` is the file that every export writes last."""
        self._directory = directory
        self._last_written_path = directory / last_written_name
        self.locked_paths: list[Path] = []
        self._stale_lines: list[str] = []
        try:
            self._digests: dict[str, list[str]] = json.loads((directory / DIGESTS_NAME).read_bytes())
        except FileNotFoundError, ValueError:
            self._digests = {}

    def write_file(self, name: str, writer: Callable[[Path], None]) -> None:
        path = self._directory / name
        updated_name = f"{path.stem}.updated{path.suffix}"
        try:
            digest = compute_digest(path) if path.exists() else ""
            is_open = _is_open_database(path)
            if digest and not is_open and name not in self._digests and not self._is_newer_than_export(path):
                self._back_up_file(path)
            elif is_open or (digest and digest not in self._digests.get(name, ())):
                cause = "is open in another program" if is_open else "has your own changes"
                self._stale_lines.append(f"{name} {cause}, so it was kept. See {updated_name}.")
                if not (self._directory / updated_name).exists():
                    logger.warning("%s", self._stale_lines[-1])
                self._save_digests(name, self._digests.get(name, []))
                self.write_file(updated_name, writer)
                return
            with write_atomically(path) as temporary_path:
                writer(temporary_path)
                # Both are saved before the replacement, so that a kill on either side leaves a known digest.
                self._save_digests(name, [digest, compute_digest(temporary_path)])
            updated_path = self._directory / updated_name
            is_own = updated_path.exists() and compute_digest(updated_path) in self._digests.get(updated_name, ())
            if is_own and not _is_open_database(updated_path):
                updated_path.unlink()
        except PermissionError:
            if not path.exists():
                raise
            self.locked_paths.append(path)
            self._stale_lines.append(f"{name} was open in another program. Close it, and run `permway review` again.")

    def update_stale_marker(self) -> None:
        path = self._directory / STALE_MARKER_NAME
        if self._stale_lines:
            path.write_text("\n".join(["These files may lack the latest decisions:", *self._stale_lines, ""]), "utf-8")
        else:
            path.unlink(missing_ok=True)

    def _is_newer_than_export(self, path: Path) -> bool:
        export_path = self._last_written_path
        return export_path.exists() and path.stat().st_mtime > export_path.stat().st_mtime + MTIME_TOLERANCE_S

    def _back_up_file(self, path: Path) -> None:
        """Format 1 recorded no digests, and copying resets a file's time, so this file may hold the user's changes."""
        backup_path = self._directory / BACKUP_DIRECTORY / path.name
        backup_path.parent.mkdir(exist_ok=True)
        while backup_path.exists():
            backup_path = backup_path.with_stem(f"{backup_path.stem} copy")
        shutil.copy2(path, backup_path)

    def _save_digests(self, name: str, digests: list[str]) -> None:
        self._digests[name] = digests
        with write_atomically(self._directory / DIGESTS_NAME) as temporary_path:
            temporary_path.write_text(json.dumps(self._digests), "utf-8")


def _is_open_database(path: Path) -> bool:
    """QGIS keeps a log beside a GeoPackage that it edits. SQLite would apply it to a file that replaced this one."""
    return any(path.with_name(path.name + suffix).exists() for suffix in SQLITE_LOG_SUFFIXES)
