"""Loads dependencies with their telemetry off, and without a lasting change to the host's environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

TELEMETRY_OPT_OUTS = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
}
_ENVIRONMENT_LOCK = RLock()


@contextmanager
def disable_telemetry() -> Iterator[None]:
    """Set TELEMETRY_OPT_OUTS for the block, then restore every variable, including any that a dependency set."""
    with _ENVIRONMENT_LOCK:
        original = dict(os.environ)
        os.environ.update(TELEMETRY_OPT_OUTS)
        try:
            yield
        finally:
            for name in os.environ.keys() - original.keys():
                del os.environ[name]
            os.environ.update(original.items() - os.environ.items())
