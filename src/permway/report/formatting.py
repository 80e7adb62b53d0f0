"""Text formatting that the summary, the workbook and the page share."""

from collections import Counter

UNKNOWN_DATE = "unknown"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_counts(counts: Counter[str]) -> str:
    """Return, for example, "3 mast, 1 signal"."""
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))


def format_date(timestamp: str) -> str:
    """Return the date of an ISO 8601 `timestamp`, which is empty if unknown."""
    return timestamp[: len("YYYY-MM-DD")] or UNKNOWN_DATE


def format_timestamp(timestamp: str) -> str:
    return timestamp.replace("T", " ") or UNKNOWN_DATE


def format_to_minute(timestamp: str) -> str:
    return format_timestamp(timestamp[: len("YYYY-MM-DDThh:mm")])
