"""Capture dates: which are plausible, and which of two surveys is the old one."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta

from permway.survey.records import Fact, Notice
from permway.survey.store import Store

MIN_CAPTURE_YEAR = 2010  # Before survey drones and depth cameras; an unset clock starts at 1970, 1980 or 2000.
MAX_CLOCK_LEAD = timedelta(days=1)  # Covers every time zone.


@dataclass(frozen=True)
class Chronology:
    old: Store
    new: Store
    diagnostics: list[Fact | Notice]  # both dates, and a notice if the order was swapped or can't be checked


def is_plausible_capture_time(timestamp: datetime) -> bool:
    return timestamp.year >= MIN_CAPTURE_YEAR and timestamp < datetime.now(timestamp.tzinfo) + MAX_CLOCK_LEAD


def order_by_capture_date(given_old: Store, given_new: Store) -> Chronology:
    """Take the earlier survey as the old one. With equal or unknown dates, the given order stands."""
    dates = given_old.metadata.captured, given_new.metadata.captured
    is_swapped = all(dates) and _is_later(*dates)
    old, new = (given_new, given_old) if is_swapped else (given_old, given_new)
    diagnostics: list[Fact | Notice] = [
        Fact("old_captured", "Old survey captured", format_capture_date(old.metadata.captured), headline=True),
        Fact("new_captured", "New survey captured", format_capture_date(new.metadata.captured), headline=True),
    ]
    if is_swapped:
        message = "The survey given first was captured later, so it was taken as the new one."
        diagnostics.append(Notice("surveys_swapped", "", message))
    elif not all(dates):
        subject = "the new survey" if dates[0] else "the old survey" if dates[1] else "both surveys"
        message = f"The capture date of {subject} is unknown, so the survey given first was taken as the old one."
        diagnostics.append(Notice("capture_date_unknown", "", message))
    return Chronology(old, new, diagnostics)


def format_capture_date(captured: str) -> str:
    """Format an ISO 8601 `captured` value to the minute, with its time zone if it has one."""
    if not captured:
        return "unknown"
    timestamp = datetime.fromisoformat(captured)
    return f"{timestamp:%Y-%m-%d}" if timestamp.time() == time.min else f"{timestamp:%Y-%m-%d %H:%M %Z}".strip()


def _is_later(first_captured: str, second_captured: str) -> bool:
    first, second = datetime.fromisoformat(first_captured), datetime.fromisoformat(second_captured)
    if first.tzinfo and second.tzinfo:
        return first > second
    return first.replace(tzinfo=None) > second.replace(tzinfo=None)
