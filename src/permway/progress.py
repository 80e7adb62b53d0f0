"""How long-running work reports its progress, and how a caller cancels it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Progress:
    stage: str  # such as "Training"; each stage runs from 0 to 1
    fraction: float
    detail: str = ""


# Called on the thread that started the work. To cancel the work, it raises `permway.errors.CancelledError`.
type ProgressCallback = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """The default callback."""
