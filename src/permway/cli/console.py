"""Progress and log messages on standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from permway.progress import Progress, ProgressCallback

LOG_INTERVAL_S = 30  # between progress lines, where standard error is not a terminal

logger = logging.getLogger(__name__)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because a live progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


@contextmanager
def log_to_stderr(verbose: bool) -> Iterator[None]:
    package_logger = logging.getLogger("permway")
    handler = _StderrHandler()
    if verbose:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    package_logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    package_logger.addHandler(handler)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(logging.NOTSET)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar on a terminal, and otherwise logs a line every LOG_INTERVAL_S."""
    from rich import progress as rich_progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield _create_log_callback()
        return
    columns = (*rich_progress.Progress.get_default_columns(), rich_progress.TextColumn("{task.fields[detail]}"))
    with rich_progress.Progress(*columns, console=console, transient=True) as bar:
        task_id = bar.add_task("", total=1, visible=False, detail="")

        def update_bar(progress: Progress) -> None:
            if progress.stage != bar.tasks[0].description:
                bar.reset(task_id, description=progress.stage, visible=True, detail="")
            bar.update(task_id, completed=progress.fraction, detail=progress.detail)

        yield update_bar


def _create_log_callback() -> ProgressCallback:
    last_logged_s = time.monotonic()

    def log_progress(progress: Progress) -> None:
        nonlocal last_logged_s
        if time.monotonic() - last_logged_s > LOG_INTERVAL_S:
            last_logged_s = time.monotonic()
            logger.info("%s: %.0f%% %s", progress.stage, 100 * progress.fraction, progress.detail)

    return log_progress
