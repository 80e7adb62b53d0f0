"""Reads the event files of RTKLIB and Emlid Studio, which give each exposure's time and position but no photo name."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median

from permway.assets.poses.flight import SourcePhoto
from permway.errors import InputError
from permway.files.degrees import convert_sexagesimal
from permway.files.tables import Row
from permway.files.text import read_text

GPS_EPOCH = datetime(1980, 1, 6)
MAX_CLOCK_SCATTER_S = 1.5  # EXIF times are whole seconds.


def read_events(path: Path) -> list[Row]:
    """Return rows with the cells of a pose table, and `time_s` in place of `photo`."""
    rows, headings = [], list[str]()
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        fields = line.replace(",", " ").split()
        if line.startswith("%"):
            headings = fields[2:] if "Q" in fields and "ns" in fields else headings
        elif fields:
            if not headings or not headings[0].startswith("latitude"):
                message = "its positions are not latitude, longitude and height. Export them so, with the header."
                raise InputError(message, path=path)
            try:
                rows.append(Row(path, number, _parse_event(fields, is_sexagesimal="deg" not in headings[0])))
            except ValueError, OverflowError:
                message = "not a time and a position as RTKLIB writes them. Export the events again."
                raise InputError(message, path=path, line=number) from None
    return rows


def _parse_event(fields: list[str], *, is_sexagesimal: bool) -> dict[str, str]:
    day, time, *values = fields
    if day.isdigit():  # GPS week, and seconds of the week
        elapsed = timedelta(weeks=int(day), seconds=float(time))
    else:
        elapsed = datetime.fromisoformat(f"{day.replace('/', '-')} {time}").replace(tzinfo=None) - GPS_EPOCH
    if is_sexagesimal:
        degrees = [
            math.copysign(convert_sexagesimal(map(float, parts)), float(parts[0]))
            for parts in (values[:3] or ["nan"], values[3:6] or ["nan"])
        ]
        values = [*map(str, degrees), *values[6:]]
    latitude, longitude, altitude, quality, _, north_sigma, east_sigma, *_ = values
    return {
        "time_s": str(elapsed.total_seconds()),
        "latitude": latitude,
        "longitude": longitude,
        "altitude": altitude,
        "rtkflag": quality,
        "accuracy": max(north_sigma, east_sigma, key=float),
    }


def assign_photos(events: Sequence[Row], photos: Sequence[SourcePhoto]) -> list[Row]:
    """Pair events and photos in time order, and return the events with a `photo` cell."""
    if len(events) != len(photos):
        raise InputError(
            f"{len(events)} events can't be paired with {len(photos)} photos. Give the _events.pos file of each "
            "flight, and remove the events or photos that have no partner.",
            path=events[0].path,
        )
    events = sorted(events, key=lambda event: float(event.cells["time_s"]))
    offsets_s = []
    if all(photo.capture_time for photo in photos) and len({photo.capture_time for photo in photos}) > 1:
        photos = sorted(photos, key=lambda photo: str(photo.capture_time))
        for event, photo in zip(events, photos, strict=True):
            assert photo.capture_time
            offsets_s.append((photo.capture_time - GPS_EPOCH).total_seconds() - float(event.cells["time_s"]))
    clock_offset_s = median(offsets_s or [0])
    for event, photo, offset_s in zip(events, photos, offsets_s, strict=False):
        if abs(offset_s - clock_offset_s) > MAX_CLOCK_SCATTER_S:
            raise event.create_error(
                f"this event is {abs(offset_s - clock_offset_s):.0f} s from {photo.name}, which has the same rank, "
                "so an event or a photo is missing. Remove those that have no partner."
            )
    return [
        replace(event, cells={**event.cells, "photo": photo.name}) for event, photo in zip(events, photos, strict=True)
    ]
