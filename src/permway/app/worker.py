"""The process of one job: `python -m permway.app.worker JOB_DIRECTORY`."""

import os
import sqlite3
import sys
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

import permway
from permway import CancelledError, InputError, Progress
from permway.app.jobs import CANCEL_NAME, LOCK_NAME, LOG_NAME, REQUEST_NAME, STATUS_NAME, JobRequest, JobStatus
from permway.cli.process import configure_process, retain_freed_memory

STATUS_INTERVAL_S = 0.25
MIN_ESTIMATION_TIME_S = 2.0  # a rate over less time is mostly noise


class StatusWriter:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._stage_start = Progress("", 0.0)
        self._stage_start_s = self._written_s = 0.0

    def report_progress(self, progress: Progress) -> None:
        if (self._directory / CANCEL_NAME).exists():
            raise CancelledError
        now_s = time.monotonic()
        if progress.stage != self._stage_start.stage:
            self._stage_start, self._stage_start_s = progress, now_s
        elif now_s - self._written_s < STATUS_INTERVAL_S and progress.fraction < 1:
            return
        elapsed_s, gained = now_s - self._stage_start_s, progress.fraction - self._stage_start.fraction
        is_estimable = elapsed_s > MIN_ESTIMATION_TIME_S and gained > 0
        remaining_s = elapsed_s / gained * (1 - progress.fraction) if is_estimable else None
        self._written_s = now_s
        with suppress(PermissionError):  # Windows cannot replace a file while the app reads it.
            status = JobStatus(progress.stage, progress.fraction, progress.detail, remaining_s)
            status.write_file(self._directory / STATUS_NAME)

    def write_final_status(self, status: JobStatus) -> None:
        try:
            status.write_file(self._directory / STATUS_NAME)
        except PermissionError:
            time.sleep(STATUS_INTERVAL_S)
            status.write_file(self._directory / STATUS_NAME)


def call_library(request: JobRequest, writer: StatusWriter) -> os.PathLike[str]:
    arguments, progress = request.arguments, writer.report_progress
    match request.kind:
        case "assets":
            return permway.survey_assets(**arguments, progress=progress)
        case "ballast":
            return permway.survey_ballast(**arguments, progress=progress)
        case "changes":
            return permway.compare_surveys(**arguments)
        case "combine":
            return permway.combine_surveys(**arguments, progress=progress)[-1]
        case "judge":
            return permway.judge_survey(**arguments)
        case "detect":
            retain_freed_memory()
            return permway.detect_remaining_assets(**arguments, progress=progress)
        case "demo":
            from permway.demo.run import run_demo

            return run_demo(Path(arguments["out"]), progress).directory


def run_job(directory: Path) -> None:
    configure_process()
    writer = StatusWriter(directory)
    with FileLock(directory / LOCK_NAME), suppress(CancelledError, KeyboardInterrupt):
        try:
            status = JobStatus(result=os.fspath(call_library(JobRequest.read_file(directory / REQUEST_NAME), writer)))
        except InputError as error:
            status = JobStatus(error=str(error), parameter=error.parameter)
        except (OSError, sqlite3.Error) as error:
            status = JobStatus(error=f"{error}. Fix that and try again; finished work is kept.")
        except CancelledError:
            raise
        except Exception as error:
            writer.write_final_status(JobStatus(error=f"permway failed with {error!r}. See {directory / LOG_NAME}."))
            raise
        writer.write_final_status(status)


if __name__ == "__main__":
    run_job(Path(sys.argv[1]))
