"""The rule file. Its defaults, and what each rule means, are in rules.toml."""

import json
import re
import tomllib
from dataclasses import asdict, dataclass, fields
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any

from permway.ballast.yolo_sam2.parameters import Parameters
from permway.errors import InputError, attach_parameter
from permway.files.text import read_text
from permway.limits import MAX_RULE_FILE_BYTES, require_file
from permway.report.units import UNIT_SYSTEMS

# Inclusive. They catch a value in the wrong unit.
_RANGES = {
    "design_level_mm": (-200, 300),
    "smoothing_mm": (0, 300),
    "low_mm": (1, 1000),
    "low_percent": (1, 100),
    "hollow_mm": (1, 1000),
    "hollow_cm2": (1, 100_000),
    "seen_percent": (50, 100),
    "unseen_patch_cm2": (1, 100_000),
    "shoulder_min_mm": (50, 900),
    "curve_min_mm": (50, 900),
    "shoulder_width_mm": (50, 1200),
    "curve_width_mm": (50, 1200),
    "curve_radius_m": (0, 100_000),
    "shoulder_heap_mm": (0, 240),
    "shoulder_slope": (0.5, 5),
    "shoulder_depth_mm": (100, 1500),
    "merge_distance_m": (0, 10_000),
    "density_t_per_m3": (0.5, 4),
    "allowance_percent": (0, 500),
    "change_mm": (1, 1000),
    "shoulder_change_mm": (10, 1000),
}
_VALUE_TYPES: dict[str, Any] = dict.fromkeys(_RANGES, float) | {field.name: field.type for field in fields(Parameters)}
_VALUE_TYPES["units"] = str
_ASSIGNMENT = re.compile(r'(?m)^(?P<name>\w+) = (?:"[^"]*"|\S+)(?P<padding> *)')
_DECIMAL_COMMA = re.compile(r"(?m)^([\w \t]+=[ \t]*-?\d+),(\d{1,2}[ \t]*(?:#|$))")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-\d+)?")
_MAX_QUOTED_LENGTH = 40  # of the user's text, in an error message


@dataclass(frozen=True)
class Rules:
    design_level_mm: float
    smoothing_mm: float
    low_mm: float
    low_percent: float
    hollow_mm: float
    hollow_cm2: float
    seen_percent: float
    unseen_patch_cm2: float
    shoulder_min_mm: float
    curve_min_mm: float
    shoulder_width_mm: float
    curve_width_mm: float
    curve_radius_m: float
    shoulder_heap_mm: float
    shoulder_slope: float
    shoulder_depth_mm: float
    merge_distance_m: float
    density_t_per_m3: float
    allowance_percent: float
    change_mm: float
    shoulder_change_mm: float
    yolo_sam2: Parameters
    units: str = "metric"

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", self.units.lower())
        if self.units not in UNIT_SYSTEMS:
            raise ValueError(f"units must be {' or '.join(map(json.dumps, UNIT_SYSTEMS))}")
        for name, (minimum, maximum) in _RANGES.items():
            if not minimum <= getattr(self, name) <= maximum:
                raise ValueError(f"{name} must be between {minimum} and {maximum}")


def read_default_rule_text() -> str:
    package = files("permway.ballast")
    return (package / "rules.toml").read_text("utf-8") + (package / "yolo_sam2/parameters.toml").read_text("utf-8")


def format_rules(rules: Rules) -> str:
    """Return the commented rule file with every value, so that a survey doesn't depend on later defaults."""
    values = asdict(rules) | asdict(rules.yolo_sam2)

    def format_assignment(match: re.Match[str]) -> str:
        value = json.dumps(values[match["name"]], ensure_ascii=False).removesuffix(".0")
        assignment = f"{match['name']} = {value}"
        return f"{assignment} ".ljust(len(match[0])) if match["padding"] else assignment  # keeps comments aligned

    return _ASSIGNMENT.sub(format_assignment, read_default_rule_text())


def read_rules(path: str | Path | None = None) -> Rules:
    """Read a rule file, or the defaults if `path` is None."""
    if not path:
        return parse_rules("")
    path = Path(path)
    with attach_parameter("rules"):
        require_file(path, MAX_RULE_FILE_BYTES)
        text = read_text(path)
        if not text.strip():
            raise InputError("the file is empty. Start again from the output of `permway rules`.", path=path)
        return parse_rules(text, path)


def parse_rules(text: str, path: Path | None = None) -> Rules:
    """A rule that `text` omits has its default. `path` is for error messages."""
    remedy = "Correct it; `permway rules` prints a valid file."
    try:
        values = _parse_values(read_default_rule_text()) | _parse_values(text)
        parameters = Parameters(**{field.name: values.pop(field.name) for field in fields(Parameters)})
        return Rules(**values, yolo_sam2=parameters)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{error.msg} (column {error.colno}). {remedy}", path=path, line=error.lineno) from error
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{error}. {remedy}", path=path) from error


def _parse_values(text: str) -> dict[str, Any]:
    """Return each rule by name. Names are unique, so a rule is accepted in any table."""
    text = "\n".join(text.replace("\N{NO-BREAK SPACE}", " ").splitlines())
    text = _DECIMAL_COMMA.sub(r"\1.\2", text)
    values = {}
    for top_level_key, entry in tomllib.loads(text).items():
        table = entry if isinstance(entry, dict) else {top_level_key: entry}
        for key, value in table.items():
            name = key.lower().replace("-", "_")
            if name not in _VALUE_TYPES:
                suggestion = "".join(f" (is it {match}?)" for match in get_close_matches(name, _VALUE_TYPES, n=1))
                raise ValueError(f"there is no rule called {key[:_MAX_QUOTED_LENGTH]}{suggestion}")
            if name in values:
                raise ValueError(f"{name} is given twice")
            values[name] = _convert_value(name, value)
    return values


def _convert_value(name: str, value: object) -> object:
    value_type = _VALUE_TYPES[name]
    if value_type is str:
        if isinstance(value, str):
            return value
    elif _NUMBER.fullmatch(str(value)):
        number = float(str(value))
        if value_type(number) == number:
            return value_type(number)
    expected = {str: "text in quotes", int: "a whole number"}.get(value_type, "a number")
    raise ValueError(f"{name} must be {expected}, not {str(value)[:_MAX_QUOTED_LENGTH]}")
