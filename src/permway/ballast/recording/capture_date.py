"""When a recording was made, as ISO 8601 text. Each function returns "" where its source gives no plausible date.

A file's modification time is never used, since copying changes it.
"""

import io
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from PIL import ExifTags, Image

from permway.ballast.recording.file_names import parse_name_datetime
from permway.ballast.recording.frames import FrameEntry
from permway.ballast.recording.images import IMAGE_FORMATS, PILLOW_ERRORS
from permway.ballast.recording.timestamps import MAX_UNIX_TIME_S, MIN_UNIX_TIME_S, compute_median_interval
from permway.survey.chronology import is_plausible_capture_time

# A camera's microsecond counter passes for Unix seconds, but then its frames seem to be hours apart.
_MAX_FRAME_INTERVAL_S = 600


def get_timestamp_date(entries: Sequence[FrameEntry]) -> str:
    """Return the first frame's Unix time, in UTC."""
    times_s = np.array([entry.time_s or 0 for entry in entries])
    if not MIN_UNIX_TIME_S < times_s[0] < MAX_UNIX_TIME_S:
        return ""
    if _MAX_FRAME_INTERVAL_S < compute_median_interval(times_s) < np.inf:
        return ""
    return _format_if_plausible(datetime.fromtimestamp(times_s[0], UTC))


def parse_name_date(file_name: str) -> str:
    """Return the date and time in `file_name`, with no time zone."""
    timestamp = parse_name_datetime(file_name)
    return _format_if_plausible(timestamp) if timestamp else ""


def read_exif_date(image_data: bytes) -> str:
    """Return DateTimeOriginal, with OffsetTimeOriginal if the image has it."""
    try:
        with Image.open(io.BytesIO(image_data), formats=IMAGE_FORMATS) as image:
            tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        text = str(tags.get(ExifTags.Base.DateTimeOriginal, "")).strip("\0 ")
        offset = str(tags.get(ExifTags.Base.OffsetTimeOriginal, "")).strip("\0 :")
        return _format_if_plausible(datetime.fromisoformat(text.replace(":", "-", 2) + offset))
    except PILLOW_ERRORS:
        return ""


def _format_if_plausible(timestamp: datetime) -> str:
    return timestamp.isoformat(timespec="seconds") if is_plausible_capture_time(timestamp) else ""
