"""Reads a table's coordinates, as decimal numbers or as degrees, minutes and seconds."""

import re
from collections.abc import Collection, Iterable

from permway.files.tables import Row

COORDINATE_PAIRS = (("longitude", "latitude"), ("easting", "northing"), ("x", "y"))  # in order of preference
# For `read_table`: the columns that hold N or S, and E or W.
HEMISPHERE_COLUMNS = {
    "latituderef": ["gpslatituderef", "latref", "ns"],
    "longituderef": ["gpslongituderef", "lonref", "ew"],
}
MAX_COORDINATE_LENGTH = 60  # bounds the time that the regular expression takes

_DECIMAL = r"(\d+(?:[.,]\d+)?)"
_SEXAGESIMAL = re.compile(
    rf"([NSEW+−-])?\s*{_DECIMAL}(?:\s*(?:deg|[°º˚:d ])\s*{_DECIMAL}(?:\s*['′’´:m ]\s*{_DECIMAL})?)?"
    r"[\s°º˚'′’´\"″”]*([NSEW])?"
)
# With spaces alone, `52 12 36.3` is an angle, and `5 784 120.9` a number with thousands separators.
_SEXAGESIMAL_MARK = re.compile(r"[NSEW°º˚:d]|^\D?\d{1,3} \d\d? \d\d?(?:[.,]|$)")


def find_coordinate_pair(columns: Collection[str]) -> tuple[str, str] | None:
    return next((pair for pair in COORDINATE_PAIRS if all(name in columns for name in pair)), None)


def parse_coordinate(row: Row, column: str) -> float | None:
    """Parse a number, or degrees, minutes and seconds. The hemisphere is in the same cell, or in its own column."""
    degrees = _parse_degrees(row, column)
    return -abs(degrees) if degrees and row.get_text(f"{column}ref")[:1].upper() in ("S", "W") else degrees


def convert_sexagesimal(parts: Iterable[float]) -> float:
    """Convert degrees, minutes and seconds to unsigned degrees."""
    return sum(abs(part) / 60**index for index, part in enumerate(parts))


def _parse_degrees(row: Row, column: str) -> float | None:
    text = row.get_text(column)
    match = len(text) <= MAX_COORDINATE_LENGTH and _SEXAGESIMAL_MARK.search(text) and _SEXAGESIMAL.fullmatch(text)
    if not match:
        return row.get_number(column)
    prefix, *texts, suffix = match.groups()
    parts = [float(part.replace(",", ".")) for part in texts if part]
    if max(parts[1:], default=0) > 60:  # 59.996 may have been rounded to 60
        raise row.create_error(f"{column} is {text!r}, whose minutes or seconds are over 60. Correct that cell.")
    return convert_sexagesimal(parts) * (-1 if {prefix, suffix} & {"S", "W", "-", "−"} else 1)
