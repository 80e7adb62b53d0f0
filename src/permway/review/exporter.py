"""Rewrites a survey's output files after decisions, on a background thread."""

import logging
import sqlite3
import threading
import time

from permway.report.output_files import mark_outputs_stale
from permway.results import Survey

DEBOUNCE_S = 1.0  # a long survey's files take seconds to write, so an export waits for a pause in the decisions
POLL_INTERVAL_S = DEBOUNCE_S / 4

logger = logging.getLogger(__name__)


class BackgroundExporter:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        # A request is identified by its time: the latest one, the latest attempted and the latest completed.
        self._requested_s = self._attempted_s = self._completed_s = 0.0
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_export_loop)
        self._thread.start()

    def request_export(self) -> None:
        """Mark the files as out of date until the export has run, in case this process is killed first."""
        mark_outputs_stale(self._survey.folder)
        self._requested_s = time.perf_counter()

    def close(self) -> None:
        """Stop the thread, and complete any pending export."""
        self._stop_event.set()
        self._thread.join()
        if self._requested_s != self._completed_s:
            self._export_survey()

    def _run_export_loop(self) -> None:
        while not self._stop_event.wait(POLL_INTERVAL_S):
            is_pending = self._requested_s != self._attempted_s
            if is_pending and time.perf_counter() - self._requested_s > DEBOUNCE_S:
                try:
                    self._export_survey()
                except (OSError, sqlite3.Error) as error:
                    logger.warning("Decisions are saved, but the exports are not up to date: %s", error)

    def _export_survey(self) -> None:
        self._attempted_s = self._requested_s
        locked_paths = self._survey.write_outputs()
        for path in locked_paths:
            logger.warning("%s: open in another program, so not updated. Close it and review again.", path)
        if not locked_paths:
            self._completed_s = self._attempted_s
