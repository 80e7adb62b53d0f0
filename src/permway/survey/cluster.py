"""A Dask cluster as the executor of a survey's chunks."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager
from typing import Any, cast

from permway.errors import InputError

CONNECT_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 30  # for a worker to start, or to restart
POLL_INTERVAL_S = 2


@contextmanager
def connect_cluster(address: str) -> Iterator[Executor]:
    """Workers must see the inputs and the output directory at the same paths as this machine does."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install permway with its `cluster` extra.", parameter="scheduler"
        ) from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except OSError, ValueError:
        raise InputError(
            f"{address}: no Dask scheduler answers there. Start one, or check the address.", parameter="scheduler"
        ) from None
    executor = _ClusterExecutor(client, address)
    try:
        executor.wait_for_worker()
        yield executor
    except KilledWorker:
        raise executor.create_error("a chunk stopped several workers, which may lack memory") from None
    except CancelledError:  # Dask cancels the futures of a scheduler that it has lost.
        raise executor.create_error("the connection to the scheduler was lost") from None
    finally:
        client.close(timeout=CONNECT_TIMEOUT_S)


class _ClusterExecutor(Executor):
    """Dask's own futures wait for ever for a worker, or for a scheduler whose machine has vanished."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._executor: Executor = client.get_executor(pure=False)

    def submit[Result](self, function: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Future[Result]:
        try:
            future = self._executor.submit(function, *arguments, **keywords)
        except Exception:
            self.wait_for_worker()  # Raises the true cause, if that is a lost scheduler.
            raise
        return cast(Future[Result], _PolledFuture(future, self.wait_for_worker))

    def wait_for_worker(self) -> None:
        deadline_s = time.monotonic() + WORKER_TIMEOUT_S
        while not self._count_workers():
            if time.monotonic() > deadline_s:
                raise self.create_error(f"the scheduler has had no worker for {WORKER_TIMEOUT_S} s")
            time.sleep(POLL_INTERVAL_S)

    def create_error(self, cause: str) -> InputError:
        message = (
            f"{self._address}: {cause}. Restore the cluster and run the same command again; finished work is kept."
        )
        return InputError(message, parameter="scheduler")

    def _count_workers(self) -> int:
        try:
            return len(self._client.sync(self._client.scheduler.ncores, callback_timeout=CONNECT_TIMEOUT_S))
        except Exception:  # The type depends on how far the client has got in closing itself.
            raise self.create_error("the connection to the scheduler was lost") from None


class _PolledFuture[Result]:
    """The part of `Future` that a run uses."""

    def __init__(self, future: Future[Result], check_cluster: Callable[[], None]) -> None:
        self._future, self._check_cluster = future, check_cluster

    def result(self, timeout: None = None) -> Result:
        while not self._future.done():
            try:
                self._future.exception(POLL_INTERVAL_S)
            except TimeoutError:
                self._check_cluster()
        return self._future.result()

    def cancel(self) -> bool:
        return self._future.cancel()
