"""Distances along a railway, read and written in the notation that the user typed."""

import re
from dataclasses import dataclass, replace

from permway.errors import InputError

MILE_M = 1609.344
UNITS_M = {
    **dict.fromkeys(["km"], 1000.0),
    **dict.fromkeys(["m", "metres", "meters"], 1.0),
    **dict.fromkeys(["mi", "mile", "miles", "mp"], MILE_M),
    **dict.fromkeys(["ch", "c", "chain", "chains"], MILE_M / 80),
    **dict.fromkeys(["y", "yd", "yds", "yard", "yards"], MILE_M / 1760),
    **dict.fromkeys(["ft"], MILE_M / 5280),
}
EXAMPLES = "Write it like 12+345, 12.345 km, 12345 m, 12m 34ch, 12m 748yd or 12.425 mi."
NUMBER = r"\d{1,9}(?:[.,]\d{1,9})?"
PATTERN = re.compile(
    rf"(?P<prefix>(?:km|mp|ch|pk)\.? ?)?(?P<sign>-)?"
    rf"(?:(?P<whole>\d{{1,6}})(?P<separator> ?\+ ?| ?(?:km|miles?|mi|m) ?\+? ?))?"
    rf"(?P<number>{NUMBER})(?P<suffix> ?[a-z]+)?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class ChainageNotation:
    """`12m 34ch` has a whole part (miles, joined by `m `) and a last part (chains, with the suffix `ch`)."""

    prefix: str = ""
    whole_m: float = 0.0  # zero where there is no whole part
    separator: str = ""
    unit_m: float = 1.0
    suffix: str = ""
    decimal_mark: str = "."

    def format(self, metres: float) -> str:
        # To a quarter of a metre or finer, so that neighbouring bays differ.
        decimals = 1 if self.unit_m < 2 else 2 if self.unit_m < 100 else 4
        remainder, whole, digits = round(abs(metres) / self.unit_m, decimals), "", 1
        sign = "-" if metres < 0 and remainder else ""
        if self.whole_m:
            per_whole = round(self.whole_m / self.unit_m)
            whole_count, remainder = divmod(remainder, per_whole)
            whole, digits = f"{whole_count:.0f}{self.separator}", len(str(per_whole - 1))
        number = f"{remainder:0{digits + 1 + decimals}.{decimals}f}".replace(".", self.decimal_mark)
        return f"{self.prefix}{sign}{whole}{number}{self.suffix}"


@dataclass(frozen=True, slots=True)
class Chainage:
    metres: float
    notation: ChainageNotation

    def __str__(self) -> str:
        return self.notation.format(self.metres)


def parse_chainage(text: str, *, allow_bare_decimal: bool = False) -> Chainage:
    """A bare decimal number is ambiguous and raises InputError, unless `allow_bare_decimal`: then it is metres."""
    match = PATTERN.fullmatch(" ".join(text.split()))
    if not match:
        raise InputError(f"{text!r} is not a chainage. {EXAMPLES}")
    prefix, separator, suffix = (match[part] or "" for part in ("prefix", "separator", "suffix"))
    number = float(match["number"].replace(",", "."))
    notation = ChainageNotation(prefix, separator=separator, suffix=suffix, decimal_mark="," if "," in text else ".")
    unit = suffix.strip().lower()
    if unit and unit not in UNITS_M:
        raise InputError(f"{text!r} is not a chainage. {EXAMPLES}")
    if separator:
        notation = _resolve_two_units(text, notation, unit)
        if number >= round(notation.whole_m / notation.unit_m):
            raise InputError(f"{text!r} is not a chainage: its last part is too large. {EXAMPLES}")
    else:
        notation = replace(
            notation, unit_m=_resolve_single_unit_m(text, match["number"], prefix, unit, allow_bare_decimal)
        )
    metres = int(match["whole"] or 0) * notation.whole_m + number * notation.unit_m
    return Chainage(-metres if match["sign"] else metres, notation)


def _resolve_two_units(text: str, notation: ChainageNotation, unit: str) -> ChainageNotation:
    """Before chains or yards, `m` is miles."""
    in_miles = notation.separator.strip().lower().startswith("m") or notation.prefix.lower().startswith("mp")
    unit_m = UNITS_M.get(unit, 1.0)
    imperial = unit_m in (UNITS_M["ch"], UNITS_M["yd"])
    if not imperial and (in_miles or unit_m != 1.0):
        raise InputError(f"{text!r} is not a chainage: name the unit of its last part. {EXAMPLES}")
    return replace(notation, whole_m=MILE_M if imperial else 1000.0, unit_m=unit_m)


def _resolve_single_unit_m(text: str, number: str, prefix: str, unit: str, allow_bare_decimal: bool) -> float:
    if unit == "m" and re.fullmatch(r"\d{1,3},\d{3}", number):
        raise InputError(f"{text!r} could have a decimal comma or a thousands mark. {EXAMPLES}")
    if unit:
        return UNITS_M[unit]
    if by_prefix := {"km": 1000.0, "pk": 1000.0, "mp": MILE_M}.get(prefix[:2].lower()):
        return by_prefix
    if allow_bare_decimal or number.isdigit() or re.fullmatch(r"0[.,]0+|\d{4,}[.,]\d+", number):
        return 1.0
    raise InputError(f"{text!r} could be kilometres, miles or metres. {EXAMPLES}")
