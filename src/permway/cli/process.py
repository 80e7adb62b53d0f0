"""Process-wide settings. The command line owns its process; the library changes none of these in a host program."""

import ctypes
import logging
import os
import platform
import warnings

from permway.environment import TELEMETRY_OPT_OUTS

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
TRIM_THRESHOLD_BYTES = 2**30  # free memory that the heap may keep
MMAP_THRESHOLD_BYTES = 2**25  # glibc's maximum on 64-bit systems


def configure_process() -> None:
    os.environ.update(TELEMETRY_OPT_OUTS, PROJ_NETWORK="OFF")
    # permway reports a damaged image itself, and users can do nothing about a camera's malformed tags.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    warnings.filterwarnings("ignore", module=r"PIL\.")
    for name in ("distributed.client", "distributed.batched"):  # permway reports a lost scheduler in one line
        logging.getLogger(name).disabled = True
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns that the classifier's weights are unused


def retain_freed_memory() -> None:
    """Stop glibc from returning each training step's memory to the system, only to fault it in for the next step."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
