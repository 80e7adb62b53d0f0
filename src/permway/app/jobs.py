"""Long work, each piece in its own process. A job's state is on disk, so it outlives both the tab and the app."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import threading
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock, Timeout

from permway import InputError
from permway.files.atomic import write_atomically

REQUEST_NAME, STATUS_NAME, CANCEL_NAME, LOCK_NAME = "request.json", "status.json", "cancel", "worker.lock"
LOG_NAME = "stderr.txt"

type JobKind = Literal["assets", "ballast", "demo", "changes", "combine", "judge", "detect"]
type JobState = Literal["running", "cancelling", "cancelled", "interrupted", "failed", "done"]


@dataclass(frozen=True)
class _JsonFile:
    @classmethod
    def read_file(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_bytes()))

    def write_file(self, path: Path) -> None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(asdict(self), default=os.fspath), "utf-8")


@dataclass(frozen=True)
class JobRequest(_JsonFile):
    kind: JobKind
    title: str
    arguments: dict[str, Any]  # the keywords of the library function
    form: dict[str, str] = field(default_factory=dict)  # as submitted, to show again beside an error
    allow_download: bool = False


@dataclass(frozen=True)
class JobStatus(_JsonFile):
    stage: str = "Starting"
    fraction: float | None = None
    detail: str = ""
    remaining_s: float | None = None  # in this stage
    result: str = ""  # the directory that the work made
    error: str = ""
    parameter: str | None = None


@dataclass(frozen=True)
class Job:
    id: str
    request: JobRequest
    status: JobStatus
    state: JobState

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "cancelling")


class JobManager:
    """Thread-safe."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._process_by_id: dict[str, subprocess.Popen[bytes]] = {}
        self._lock = threading.RLock()

    def list_jobs(self) -> list[Job]:
        with self._lock:
            paths = sorted(self._directory.glob(f"*/{REQUEST_NAME}"), key=lambda path: -path.stat().st_mtime)
            return [self._read_job(path.parent) for path in paths]

    def get_job(self, job_id: str) -> Job:
        if job := next((job for job in self.list_jobs() if job.id == job_id), None):
            return job
        raise InputError("This work has finished or was discarded. Its result, if any, is among the surveys.")

    def start_job(self, request: JobRequest) -> str:
        """Return the job's id. A repeated request, as from a double click, joins or resumes the first."""
        with self._lock:
            serialized = json.loads(json.dumps(request.arguments, default=os.fspath))
            unfinished = (job for job in self.list_jobs() if job.state != "done")
            same = (
                job for job in unfinished if (job.request.kind, job.request.arguments) == (request.kind, serialized)
            )
            job_id = next((job.id for job in same), secrets.token_hex(6))
            (self._directory / job_id).mkdir(parents=True, exist_ok=True)
            request.write_file(self._directory / job_id / REQUEST_NAME)
            self.resume_job(job_id)
            return job_id

    def resume_job(self, job_id: str) -> None:
        with self._lock:
            job, directory = self.get_job(job_id), self._directory / job_id
            if job.is_active or job.state == "done":
                return
            for name in (STATUS_NAME, CANCEL_NAME):
                (directory / name).unlink(missing_ok=True)
            environment = os.environ | ({} if job.request.allow_download else {"HF_HUB_OFFLINE": "1"})
            with (directory / LOG_NAME).open("wb") as log_file:
                # -P keeps the working directory's files out of the import path.
                command = [sys.executable, "-P", "-m", "permway.app.worker", str(directory)]
                self._process_by_id[job_id] = subprocess.Popen(
                    command, env=environment, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file
                )

    def cancel_job(self, job_id: str) -> None:
        (self._directory / self.get_job(job_id).id / CANCEL_NAME).touch()

    def discard_job(self, job_id: str) -> None:
        """Remove a job that is not running from the list. No survey is deleted."""
        with self._lock:
            if any(job.id == job_id and not job.is_active for job in self.list_jobs()):
                shutil.rmtree(self._directory / job_id)

    def terminate_jobs(self) -> None:
        for process in self._process_by_id.values():
            process.terminate()
            process.wait()

    def _read_job(self, directory: Path) -> Job:
        is_running = self._is_running(directory)  # first, since a worker writes its last status before it exits
        status_path = directory / STATUS_NAME
        status = JobStatus.read_file(status_path) if status_path.exists() else JobStatus()
        is_cancelled = (directory / CANCEL_NAME).exists()
        state: JobState
        if is_running:
            state = "cancelling" if is_cancelled else "running"
        elif status.result or status.error:
            state = "done" if status.result else "failed"
        else:
            state = "cancelled" if is_cancelled else "interrupted"
        return Job(directory.name, JobRequest.read_file(directory / REQUEST_NAME), status, state)

    def _is_running(self, directory: Path) -> bool:
        if process := self._process_by_id.get(directory.name):
            return process.poll() is None
        try:  # A worker that an earlier app started holds this lock for as long as it lives.
            with FileLock(directory / LOCK_NAME, blocking=False):
                return False
        except Timeout:
            return True
