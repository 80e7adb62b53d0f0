"""Parses numbers as people and spreadsheets write them, and the units in headings and cells."""

import math
import re
from collections.abc import Mapping

MISSING_VALUE_MARKERS = {"", "-", "–", "—", "na", "n/a", "nan", "null", "none", "#n/a"}
MAX_HEADING_LENGTH = 200  # bounds the time that a regular expression takes on one cell

# Each unit's spellings, and its size in metres or degrees. Where two match, the first wins.
LENGTH_UNITS_M = {
    r"u\.?s\.? ?(?:survey )?(?:ft|feet|foot)|ft ?us|sft": 1200 / 3937,
    r"ft|feet|foot": 0.3048,
    r"mm|millimet(?:re|er)s?": 0.001,
    r"cm|centimet(?:re|er)s?": 0.01,
    r"km|kilomet(?:re|er)s?": 1000.0,
    r"yds?|yards?": 0.9144,
    r"m|met(?:re|er)s?|metry": 1.0,
}
ANGLE_UNITS_DEG = {
    r"mrad": 0.18 / math.pi,
    r"rad|radians?": 180 / math.pi,
    r"gons?|grads?|gradians?": 0.9,
    r"deg|degrees?|°": 1.0,
}
UNIT_PATTERN = "|".join([*LENGTH_UNITS_M, *ANGLE_UNITS_DEG])

_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_NUMBER = re.compile(
    r"(?P<sign>[-+]?) ?(?P<whole>\d*|\d{1,3}(?P<separator>[\s'’,.])\d{3}(?:(?P=separator)\d{3})*)"
    r"(?:(?P<mark>[.,])(?P<fraction>\d*))?(?P<exponent>e[-+]?\d+)?",
    re.IGNORECASE,
)


def parse_number(text: str) -> float | None:
    """Accept a decimal point or comma, and thousands separators. A lone comma is a decimal comma."""
    text = text.strip() if text.isascii() else text.translate(_FULL_WIDTH_TO_ASCII).strip()
    if text.lower() in MISSING_VALUE_MARKERS:
        return None
    match = _NUMBER.fullmatch(text.replace("−", "-").removesuffix("°").rstrip())
    # A spreadsheet in another locale turns the latitude 52.210083 into 52.210.083.
    if not match or (match["separator"] in (".", ",") and match["mark"] in (None, match["separator"])):
        raise ValueError(f"{text[:MAX_HEADING_LENGTH]!r} is not a number")
    whole = re.sub(r"\D", "", match["whole"])
    number = float(f"{match['sign']}{whole}.{match['fraction'] or ''}{match['exponent'] or ''}")
    if not math.isfinite(number):
        raise ValueError(f"{text[:MAX_HEADING_LENGTH]!r} is not a finite number")
    return number


def is_number(text: str) -> bool:
    try:
        return parse_number(text) is not None
    except ValueError:
        return False


def find_unit_factor(text: str, units: Mapping[str, float]) -> float | None:
    """Return the size of the unit that `text` names, as in `Height (US ft)`, `height_ft` or `heightFt`."""
    words = split_words(text)
    return next((size for unit, size in units.items() if re.search(rf"(?<![^\W\d])(?:{unit})(?!\w)", words)), None)


def split_words(text: str) -> str:
    """Return `text` in lower case, with spaces for underscores and between the words of camel case."""
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", text[:MAX_HEADING_LENGTH]).lower()
