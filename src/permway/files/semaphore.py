"""A semaphore whose acquisitions have a size, such as bytes of memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition


class WeightedSemaphore:
    """Bounds the sum of the amounts held. A request above `capacity` is clamped to it, and so runs alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._available, self._condition = capacity, capacity, Condition()

    @contextmanager
    def acquire(self, requested: int) -> Iterator[None]:
        amount = min(requested, self._capacity)
        with self._condition:
            self._condition.wait_for(lambda: self._available >= amount)
            self._available -= amount
        try:
            yield
        finally:
            with self._condition:
                self._available += amount
                self._condition.notify_all()
