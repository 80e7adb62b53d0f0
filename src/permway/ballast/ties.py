"""Ties: frames whose chainage is known, and the chainage of everything between them."""

import re
from dataclasses import dataclass
from pathlib import Path

from permway.errors import InputError
from permway.files.numbers import LENGTH_UNITS_M, find_unit_factor
from permway.files.tables import Row, read_table
from permway.geo.chainage import Chainage
from permway.geo.chainage_columns import CHAINAGE_ALTERNATIVES, CHAINAGE_COLUMNS, parse_row_chainage

_COLUMNS = {
    "frame": ("frame", "frame number", "frame no", "frame id", "klatka", "picture", "image", "file"),
    **CHAINAGE_COLUMNS,
    "yards": (*CHAINAGE_COLUMNS["yards"], "y"),
}
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)[\s,'](?=\d{3}\b)")
_FRAME_NUMBER = re.compile(r"\D*(\d{1,18})(?:[.,]0+|\D*)")  # 12, 12.0 or frame-12.png


@dataclass(frozen=True)
class Tie:
    frame_number: int
    chainage: Chainage
    line: int | None = None  # in the table that it was read from


def read_ties(path: Path) -> list[Tie]:
    table = read_table(path, _COLUMNS, required=["frame"], alternatives=CHAINAGE_ALTERNATIVES)
    if not any(name in table.headings for (name,) in CHAINAGE_ALTERNATIVES):
        raise InputError("found no column for chainage. Add a header row that names each.", path=path)
    if "chainage" not in table.headings:
        for heading in table.other_headings:
            if "+" in heading or find_unit_factor(heading, LENGTH_UNITS_M):
                message = f"the column {heading!r} may add to the chainage. If so, head it 'offset'; if not, remove it."
                raise InputError(message, path=path)
    if not table.rows:
        raise InputError("holds no ties. Give a frame and its chainage on each row.", path=path)
    return [_parse_tie(row) for row in table.rows]


def _parse_tie(row: Row) -> Tie:
    frame_number, chainage = _parse_frame_number(row), parse_row_chainage(row)
    if chainage is None:
        raise row.create_error("the chainage is empty. Fill it in, or remove the row.")
    return Tie(frame_number, chainage, row.line)


def _parse_frame_number(row: Row) -> int:
    text = row.get_text("frame")
    match = _FRAME_NUMBER.fullmatch(_THOUSANDS_SEPARATOR.sub("", text))
    if not match:
        raise row.create_error(f"{text!r} is not a frame number. Correct that cell.")
    return int(match[1])
