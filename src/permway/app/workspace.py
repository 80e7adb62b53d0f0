"""The directory that the app was opened on: its surveys and models, and the paths that the app may read."""

import hashlib
import os
import threading
from contextlib import ExitStack
from pathlib import Path

import permway
from permway import InputError, Review, Survey
from permway.app.jobs import JobManager

SURVEY_KEY_LENGTH = 12  # hexadecimal digits
STATE_DIRECTORY_NAME = ".permway-app"


class Workspace:
    """Thread-safe. `close` stops the running jobs and brings each reviewed survey's files up to date."""

    def __init__(self, directory: Path) -> None:
        if not directory.is_dir():
            raise InputError("no such directory. Check the path.", path=directory, parameter="directory")
        self.directory = directory.resolve()
        self.output_directory = self.directory if self.directory.name == "surveys" else self.directory / "surveys"
        self.model_directory = self.directory / "models"
        self.jobs = JobManager(self.directory / STATE_DIRECTORY_NAME)
        self.roots = [self.directory]
        self._survey_by_key: dict[str, Survey] = {}
        self._review_by_key: dict[str, Review] = {}
        self._lock = threading.Lock()
        self._cleanup = ExitStack()

    def close(self) -> None:
        self.jobs.terminate_jobs()
        self._cleanup.close()

    def add_root(self, text: str) -> Path:
        """Allow reading the file or directory that the user chose."""
        path = self.parse_path(text)
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for some invalid names)
            raise InputError("no such file or directory. Check the path.", path=path)
        if not self.is_readable(path):
            self.roots.append(path)
        return path

    def is_readable(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(root) for root in self.roots)

    def resolve_path(self, text: str) -> Path:
        path = self.parse_path(text)
        if not self.is_readable(path):
            raise InputError("outside the directories that were chosen. Choose it with Browse.", path=path)
        return path

    def list_surveys(self) -> dict[str, Survey]:
        self._survey_by_key = {get_survey_key(survey): survey for survey in permway.find_surveys(self.directory)}
        return self._survey_by_key

    def get_survey(self, key: str) -> Survey:
        if survey := self._survey_by_key.get(key) or self.list_surveys().get(key):
            return survey
        raise InputError(f"This survey is no longer in {self.directory}.")

    def open_review(self, key: str) -> Review:
        """The review stays open, and the survey locked, until `close`."""
        with self._lock:
            if key not in self._review_by_key:
                survey = self.get_survey(key)
                photos = survey.photo_directory and self.resolve_path(str(survey.photo_directory))
                self._review_by_key[key] = self._cleanup.enter_context(permway.open_review(survey, photos=photos))
            return self._review_by_key[key]

    def list_models(self) -> list[Path]:
        """Newest first."""
        return sorted(self.model_directory.glob("*.onnx"), key=lambda path: -path.stat().st_mtime)

    def parse_path(self, text: str) -> Path:
        # Windows' "Copy as path" adds quotes.
        return (self.directory / os.path.expanduser(text.replace("\0", "").strip().strip('"'))).resolve()  # noqa: PTH111


def get_survey_key(survey: Survey | Path) -> str:
    """Return the survey's id in URLs, which therefore hold no path."""
    return hashlib.sha256(os.fsencode(survey)).hexdigest()[:SURVEY_KEY_LENGTH]
