"""Reads a chainage from a table's row, where it may have its unit in a heading or be split over two columns."""

import re

from permway.errors import InputError
from permway.files.numbers import LENGTH_UNITS_M, MISSING_VALUE_MARKERS, find_unit_factor, is_number, split_words
from permway.files.tables import Row
from permway.geo.chainage import UNITS_M, Chainage, parse_chainage

# For `read_table`. Where an offset is the distance from the track, replace the column `chainage_offset`.
CHAINAGE_COLUMNS: dict[str, tuple[str, ...]] = {
    "chainage": ("chainage", "kilometraż", "pikietaż", "kilometrage", "mileage", "pk"),
    "km": ("km", "kilometre", "kilometer", "kilometres", "kilometers", "kilometr"),
    "miles": ("miles", "mile", "mi"),
    "distance_post": ("kilometre post", "kilometer post", "km post", "kp", "milepost", "mp"),
    "post": ("post",),
    "metres": ("metres", "meters", "metry", "m"),
    "chains": ("chains", "chain", "ch"),
    "yards": ("yards", "yds", "yd"),
    "chainage_offset": ("offset", "plus", "distance from post", "distance past post", "from post", "domiar"),
}
CHAINAGE_ALTERNATIVES = [(name,) for name in ("chainage", "km", "miles", "distance_post", "post")]
MAX_DISAGREEMENT_M = 1.0  # between two columns that state the same chainage

_REMAINDER_UNITS = {"metres": "m", "chains": "ch", "yards": "yd", "chainage_offset": ""}
_HEADING_UNITS = {  # the first that matches
    "km+m": r"\bkm\W+m\b",
    "mi.ch": r"\b(?:m|mi|miles?)\W+(?:and )?(?:ch|chains?)\b",
    "mi.yd": r"\b(?:m|mi|miles?)\W+(?:and )?(?:y|yds?|yards?)\b",
    "m": r"\bm\b|\bmet",
    "km": r"\bkm\b|\bk ?p\b|\bpk\b|kilomet(?:re|er|r\b)",
    "mi": r"\bmi\b|\bmp\b|\bmiles?\b|milepost",
    "ch": r"\bchains\b",
    "yd": r"\byards\b|\byds?\b",
}
_BARE_NUMBER = re.compile(r"-?[0-9]*[.,]?[0-9]+")


def parse_row_chainage(row: Row) -> Chainage | None:
    """Return the chainage in the row's CHAINAGE_COLUMNS, or None if they are empty. Columns must agree."""
    columns = [name for (name,) in CHAINAGE_ALTERNATIVES if row.get_text(name).lower() not in MISSING_VALUE_MARKERS]
    if len(columns) > 1 and "post" in columns:  # Beside a chainage, it is the post's name.
        columns.remove("post")
    if not columns:
        return None
    try:
        first, *others = (_add_remainders(row, name, _parse_cell(row, name)) for name in columns)
    except InputError as error:
        raise (error if error.path else row.create_error(error.message)) from None
    for name, other in zip(columns[1:], others, strict=True):
        if abs(other.metres - first.metres) > MAX_DISAGREEMENT_M:
            headings = f"{row.headings[columns[0]]!r} and {row.headings[name]!r}"
            raise row.create_error(f"{headings} give different chainages, {first} and {other}. Keep one column.")
    return first


def _get_heading_unit(row: Row, column: str) -> str:
    heading = split_words(row.headings.get(column, ""))
    if column == "chainage" and "mileage" in heading and (row.get_text("chains") or row.get_text("yards")):
        return "mi"
    return next((unit for unit, pattern in _HEADING_UNITS.items() if re.search(pattern, heading)), "")


def _parse_cell(row: Row, column: str) -> Chainage:
    """A spreadsheet keeps 12.4 as a number, and its unit in the heading."""
    text, heading, unit = row.get_text(column), row.headings.get(column, ""), _get_heading_unit(row, column)
    if is_number(text) and not _BARE_NUMBER.fullmatch(text):  # with an exponent, or thousands separators
        text = f"{row.get_number(column):.4f}"
    if not unit and find_unit_factor(heading, LENGTH_UNITS_M):  # feet, centimetres or millimetres
        return parse_chainage(f"{row.get_length_m(column):.3f} m")
    if not _BARE_NUMBER.fullmatch(text):
        return parse_chainage(text)
    whole, _, fraction = text.replace(",", ".").partition(".")
    if unit == "km+m" and (fraction or len(whole) > 3):  # Excel shows 12400 as 12+400 under a number format.
        return parse_chainage(f"{text} m" if len(whole) > 3 else f"{text} km")
    if unit == "mi.ch" and len(fraction) <= 2:  # A spreadsheet saves 7.50 as 7.5.
        return parse_chainage(f"{whole}m {fraction:0<2}ch")
    if unit == "mi.yd" and len(fraction) in (0, 4):
        return parse_chainage(f"{whole}m {fraction or 0}yd")
    if not unit and "mileage" in heading.lower():
        raise InputError("a mileage such as 7.56 could be decimal miles or 7m 56ch. Write the units in the cells.")
    if unit not in ("", *UNITS_M) or (not unit and column == "post"):
        raise InputError(f"{text!r} under {heading!r} is ambiguous. Write it like 12+345, 12.345 km or 12m 34ch.")
    return parse_chainage(f"{text} {unit}")


def _add_remainders(row: Row, column: str, base: Chainage) -> Chainage:
    """Add the metres, chains or yards past a kilometre or a mile, from their own columns."""
    base_unit_m = base.notation.whole_m or base.notation.unit_m
    is_metric = base_unit_m != UNITS_M["mi"]
    accepts_remainder = not base.notation.whole_m or column in ("post", "distance_post")
    chainage = base
    for name, column_unit in _REMAINDER_UNITS.items():
        unit = column_unit or _get_heading_unit(row, name) or ("m" if is_metric else "")
        remainder_m = row.get_length_m(name, UNITS_M.get(unit, 1.0))
        if not remainder_m or (column_unit and abs(remainder_m - base.metres) <= MAX_DISAGREEMENT_M):
            continue  # nothing, or the whole chainage again in another unit
        repeats_fraction = abs(base.metres % base_unit_m - remainder_m) < 0.001
        if not unit or not accepts_remainder or repeats_fraction or abs(remainder_m) >= base_unit_m:
            raise InputError(
                f"{row.get_text(name)!r} under {row.headings[name]!r} may or may not add to the chainage {base}. "
                "Write the whole chainage in one column, and remove the other."
            )
        sign = -1 if column_unit and row.get_text(column).startswith("-") else 1
        notation = parse_chainage("0 km 0 m" if is_metric else f"0 mi 0 {'ch' if unit == 'ch' else 'yd'}").notation
        chainage = Chainage(chainage.metres + sign * remainder_m, notation)
    return chainage
