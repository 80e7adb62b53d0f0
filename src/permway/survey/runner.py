"""Runs a survey's stages in chunks, on any executor, and saves each result so that a stopped run can resume."""

import logging
import os
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import cast
from zipfile import BadZipFile

from threadpoolctl import threadpool_limits

from permway import __version__
from permway.progress import Progress, ProgressCallback, ignore_progress
from permway.survey.chunk_cache import ChunkCache
from permway.survey.directories import WorkDirectory, open_work_directory
from permway.survey.records import SurveyKind, SurveyMetadata
from permway.survey.store import Store

CPU_COUNT = os.process_cpu_count() or 1
THREAD_COUNT = CPU_COUNT + 1  # so that no core is idle while a thread waits for the disk
MAX_PENDING_CHUNKS = 1024  # enough to keep a cluster busy; results wait on disk, not in memory

logger = logging.getLogger(__name__)


class Run:
    def __init__(
        self,
        work_directory: WorkDirectory,
        name: str,
        executor: Executor,
        progress: ProgressCallback,
        cleanup: ExitStack,
    ) -> None:
        self._work_directory, self._name, self._executor = work_directory, name, executor
        self._progress, self._cleanup = progress, cleanup

    @property
    def directory(self) -> Path:
        """Where the outputs go. After the `open_run` block, this is the finished, dated directory."""
        return self._work_directory.path

    @property
    def scratch_directory(self) -> Path:
        """For files that workers pass to a later stage. It survives an interruption, and is deleted at the end."""
        return self._work_directory.scratch_directory.absolute()

    def create_store(self, title: str, *, captured: str = "", track: str = "") -> Store:
        created = datetime.now().astimezone().isoformat(timespec="seconds")
        metadata = SurveyMetadata(cast(SurveyKind, self._name), title, created, __version__, captured, track)
        return Store.create(self.directory, metadata)

    def map[Chunk, Result](
        self, stage: str, function: Callable[[Chunk], Result], chunks: Sequence[Chunk], result_type: type[Result]
    ) -> Iterator[Result]:
        """Yield `function(chunk)` for each chunk, in order. `stage` names the progress and the saved results."""
        if not chunks:
            return
        logger.debug("Stage %r: %d chunks", stage, len(chunks))
        self._progress(Progress(stage.capitalize(), 0.0))
        cache = self.get_cache(stage, result_type)
        process_chunk = partial(_process_chunk, function, cache)
        # The base class's method needs only `submit`; Dask's override has no `buffersize`.
        completions = Executor.map(
            self._executor, process_chunk, range(len(chunks)), chunks, buffersize=MAX_PENDING_CHUNKS
        )
        self._cleanup.callback(cast(Generator[None], completions).close)  # cancels the chunks that have not started
        for index, _ in enumerate(completions):
            try:
                result = cache[index]
            except BadZipFile, EOFError:  # a power cut can truncate a file after its rename
                cache.get_path(index).unlink()
                self._executor.submit(process_chunk, index, chunks[index]).result()
                result = cache[index]
            self._progress(Progress(stage.capitalize(), (index + 1) / len(chunks)))
            yield result

    def get_cache[Result](self, stage: str, result_type: type[Result]) -> ChunkCache[Result]:
        """Return the saved results of a `map`, for a second pass that holds one chunk in memory at a time."""
        return ChunkCache(self.scratch_directory, stage, result_type)


@contextmanager
def open_run(
    output_directory: Path,
    name: str,
    *,
    inputs: Iterable[Path | None],
    settings: object = None,
    executor: Executor | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[Run]:
    """Start a run, or resume one with the same code, `inputs` (the files that it reads) and `repr(settings)`.

    `name` is the prefix of the directory's name. If the run creates a store, it is also the survey's kind.
    """
    with ExitStack() as cleanup:
        work_directory = cleanup.enter_context(open_work_directory(output_directory, name, inputs, settings))
        _delete_outputs(work_directory)
        # The chunks already fill the cores, on which BLAS's own threads would only spin.
        cleanup.enter_context(threadpool_limits(1, "blas"))
        executor = executor or cleanup.enter_context(ThreadPoolExecutor(THREAD_COUNT))
        yield Run(work_directory, name, executor, progress, cleanup)


def _delete_outputs(work_directory: WorkDirectory) -> None:
    """An interrupted run's outputs may be incomplete, and are quick to rebuild from the saved chunks."""
    for path in work_directory.path.iterdir():
        if path.is_file():
            path.unlink()
        elif path != work_directory.scratch_directory:
            shutil.rmtree(path)


def _process_chunk[Chunk, Result](
    function: Callable[[Chunk], Result], cache: ChunkCache[Result], index: int, chunk: Chunk
) -> None:
    """The worker saves its own result, so finished work survives a crash of the process that submitted it."""
    if not cache.get_path(index).exists():
        cache.save(index, function(chunk))
