"""Applies a function to labelled photos on all cores, within a time limit."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from permway.datasets import LabelledPhoto
from permway.errors import InputError
from permway.progress import Progress, ProgressCallback
from permway.survey.runner import THREAD_COUNT

BUFFER_SIZE = 2 * THREAD_COUNT  # photos submitted ahead; this many are processed whatever the timeout

logger = logging.getLogger(__name__)


def map_photos[Result](
    stage: str,
    function: Callable[[LabelledPhoto], Result],
    photos: Sequence[LabelledPhoto],
    progress: ProgressCallback,
    timeout_s: float = math.inf,
) -> Iterator[tuple[LabelledPhoto, Result]]:
    """Yield each photo and its result, in order, until `timeout_s`. An unreadable photo is logged and skipped."""
    deadline = time.monotonic() + timeout_s

    def call_function(photo: LabelledPhoto) -> Result | InputError:
        try:
            return function(photo)
        except InputError as error:
            return error

    submitted = (photo for index, photo in enumerate(photos) if index < BUFFER_SIZE or time.monotonic() < deadline)
    done_count = 0
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        for result in executor.map(call_function, submitted, buffersize=BUFFER_SIZE):
            if isinstance(result, InputError):
                logger.warning("Skipped %s", result)
            else:
                yield photos[done_count], result
            done_count += 1
            progress(Progress(stage, done_count / len(photos)))
    if done_count < len(photos):
        logger.warning("%s: timed out after %d of %d photos. Increase --minutes.", stage, done_count, len(photos))
