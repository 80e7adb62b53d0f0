"""Downloads from the Hugging Face Hub, without telemetry."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import constants

from permway.environment import disable_telemetry


@contextmanager
def disable_hub_telemetry() -> Iterator[None]:
    """The library reads its environment variable once, on import, which the host may have done already."""
    with disable_telemetry():
        original = constants.HF_HUB_DISABLE_TELEMETRY
        constants.HF_HUB_DISABLE_TELEMETRY = True
        try:
            yield
        finally:
            constants.HF_HUB_DISABLE_TELEMETRY = original
