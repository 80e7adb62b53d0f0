"""Finds named columns in delimited text and Excel workbooks, and reads their cells with their units."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise, zip_longest
from pathlib import Path

from permway.errors import InputError
from permway.files.numbers import (
    ANGLE_UNITS_DEG,
    LENGTH_UNITS_M,
    MAX_HEADING_LENGTH,
    UNIT_PATTERN,
    find_unit_factor,
    is_number,
    parse_number,
    split_words,
)
from permway.files.sheets import HEADER_SEARCH_LINES, UNCALCULATED_FORMULA, Sheet, read_sheets

__all__ = ["Row", "Table", "find_table", "normalize_text", "parse_number", "read_table", "read_table_sheets"]

FORMULA_ERRORS = {"#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#SPILL!", UNCALCULATED_FORMULA}

_BRACKETS = re.compile(r"[(\[（].*?[)\]）]")
_TRAILING_UNIT = re.compile(rf"(?<=\S)[ /,]+(?:in )?(?:{UNIT_PATTERN})\.?$")
_UNIT_ALONE = re.compile(rf"[(\[].*[)\]]|{UNIT_PATTERN}", re.IGNORECASE)
_NUMBER_WITH_UNIT = re.compile(rf"(.*[\d.]) ?({UNIT_PATTERN})", re.IGNORECASE)

Columns = Mapping[str, Collection[str]]  # each column's accepted headings, in order of preference


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: Mapping[str, str]
    headings: Mapping[str, str] = field(default_factory=dict)  # as typed above this row; they can differ by sheet
    sheet: str = ""  # its name, in a workbook
    header_cells: Sequence[str] = ()  # these two have every column, requested or not
    line_cells: Sequence[str] = ()

    def get_text(self, column: str) -> str:
        return self.cells.get(column, "")

    def get_number(self, column: str) -> float | None:
        """Return None if the cell is empty or the column is absent. A unit in the heading is not applied."""
        return self._parse_number(column, self.get_text(column))

    def get_length_m(self, column: str, default_unit_m: float = 1.0) -> float | None:
        """Convert from the unit that the cell names, or else the heading."""
        return self._get_quantity(column, LENGTH_UNITS_M, default_unit_m)

    def get_angle_deg(self, column: str) -> float | None:
        """Convert from the unit that the cell names, or else the heading."""
        return self._get_quantity(column, ANGLE_UNITS_DEG, 1.0)

    def create_error(self, message: str) -> InputError:
        return InputError(f"sheet {self.sheet!r}: {message}" if self.sheet else message, path=self.path, line=self.line)

    def _get_quantity(self, column: str, units: Mapping[str, float], default_factor: float) -> float | None:
        text = self.get_text(column)
        match = len(text) < MAX_HEADING_LENGTH and _NUMBER_WITH_UNIT.fullmatch(text)
        if match and (factor := find_unit_factor(match[2], units)):
            text = match[1]
        else:
            factor = find_unit_factor(self.headings.get(column, ""), units) or default_factor
        number = self._parse_number(column, text)
        return None if number is None else number * factor

    def _parse_number(self, column: str, text: str) -> float | None:
        try:
            return parse_number(text)
        except ValueError:
            cell = self.get_text(column)[:MAX_HEADING_LENGTH]
            raise self.create_error(f"{column} is {cell!r}, which is not a number. Correct that cell.") from None


@dataclass(frozen=True, slots=True)
class Table:
    headings: dict[str, str]  # each column that was found, and its heading as typed
    rows: list[Row]
    other_headings: tuple[str, ...] = ()  # of the columns that were not requested


def read_table(
    path: Path, columns: Columns, required: Collection[str] = (), alternatives: Sequence[Collection[str]] = ()
) -> Table:
    """Read the rows below the header. `columns` gives each column's accepted headings, in order of preference.

    Headings match whatever their letter case, accents, punctuation and units. `alternatives` are groups of columns
    of which the caller needs one, such as latitude and longitude, or easting and northing. Every visible sheet of a
    workbook that has the `required` columns and that group is read.
    """
    return find_table(read_table_sheets(path, columns), columns, required, alternatives, path=path)


def read_table_sheets(path: Path, columns: Columns) -> list[Sheet]:
    return read_sheets(path, lambda cells: len(_match_headings(cells, columns)))


def find_table(
    sheets: Sequence[Sheet],
    columns: Columns,
    required: Collection[str] = (),
    alternatives: Sequence[Collection[str]] = (),
    *,
    path: Path,
) -> Table:
    """`read_table` for sheets already read. The table is empty where no line looks like the header."""

    def find_key_columns(header: _Header) -> set[str]:
        return {*required, *next((group for group in alternatives if set(group) <= header.indices.keys()), ())}

    def rank_header(header: _Header) -> tuple[int, int]:
        return len(find_key_columns(header) & header.indices.keys()), len(header.indices)

    headers = [_find_header(sheet, columns) for sheet in sheets]
    main_header = max(headers, key=rank_header, default=_Header(0, [], {}))
    if missing := [name for name in required if name not in main_header.indices]:
        raise InputError(f"found no column for {' or '.join(missing)}. Add a header row that names each.", path=path)
    key_columns = find_key_columns(main_header)
    headings, rows, other_headings = main_header.headings, [], []
    for sheet, header in zip(sheets, headers, strict=True):
        is_similar = 2 * len(header.indices.keys() & main_header.indices.keys()) > len(main_header.indices)
        if key_columns <= header.indices.keys() and (key_columns or is_similar):
            headings = header.headings | headings
            rows += _read_rows(sheet, header, columns)
            other_headings += [cell for cell in header.cells if cell and cell not in header.headings.values()]
        elif (is_similar and key_columns & header.indices.keys()) or (
            set(required) < find_key_columns(header) <= header.indices.keys() and len(header.indices) > 2
        ):
            raise InputError(
                f"sheet {sheet.name!r} has no column for {' or '.join(sorted(key_columns - header.indices.keys()))}, "
                "as another sheet has. Give the sheets the same columns, or hide that one.",
                path=path,
            )
    return Table(headings, rows, tuple(other_headings))


def normalize_text(text: str) -> str:
    """Normalize text for comparison: `Wysokość [m]` becomes `wysokosc`."""
    return _normalize_prefix(text[:MAX_HEADING_LENGTH])


@lru_cache(maxsize=4096)
def _normalize_prefix(text: str) -> str:
    letters = unicodedata.normalize("NFKD", _BRACKETS.sub("", text).casefold().replace("ł", "l"))
    return "".join(letter for letter in letters if letter.isalnum())


@dataclass(frozen=True, slots=True)
class _Header:
    line_index: int  # of its last line, in the sheet's lines
    cells: list[str]
    indices: dict[str, list[int]]  # for each column found, the cells that match its most preferred heading

    @property
    def headings(self) -> dict[str, str]:
        return {name: self.cells[indices[0]] for name, indices in self.indices.items()}


def _find_header(sheet: Sheet, columns: Columns) -> _Header:
    """Return the first line that matches the most columns, joined with the next if that continues it."""
    lines = [cells for _, cells in sheet.lines[:HEADER_SEARCH_LINES]]
    candidates = []
    for index, (upper, lower) in enumerate(pairwise([*lines, []])):
        single = _Header(index, upper, _match_headings(upper, columns))
        if lower and lower != upper and not any(map(is_number, lower)):
            cells = [_join_headings(*pair, columns) for pair in zip_longest(upper, lower, fillvalue="")]
            joined = _Header(index + 1, cells, _match_headings(cells, columns))
            has_units = all(_UNIT_ALONE.fullmatch(cell) for cell in lower if cell.strip("-–") and cell not in upper)
            is_complete = len(_match_headings(lower, columns)) >= len(joined.indices)
            if not is_complete and (has_units or len(joined.indices) > len(single.indices)):
                candidates.append(joined)
        candidates.append(single)
    return max(candidates, key=lambda header: len(header.indices), default=_Header(0, [], {}))


def _join_headings(upper: str, lower: str, columns: Columns) -> str:
    """Below `Height`, `ft` is a unit. Below `Coordinates`, `Latitude` is the heading."""
    lower = lower.strip("-–")  # for a column that has no unit
    if not lower or not upper or lower == upper:
        return lower or upper
    if _UNIT_ALONE.fullmatch(lower) and _match_headings([upper], columns).keys() - _match_headings([lower], columns):
        return f"{upper} ({lower.strip('()[]')})"
    return lower


def _match_headings(cells: list[str], columns: Columns) -> dict[str, list[int]]:
    indices_by_heading: dict[str, list[int]] = {}
    for index, cell in enumerate(cells):
        for heading in {normalize_text(cell), normalize_text(_TRAILING_UNIT.sub("", split_words(cell)))} - {""}:
            indices_by_heading.setdefault(heading, []).append(index)
    indices_by_column = {}
    for name, aliases in columns.items():
        headings = filter(indices_by_heading.__contains__, map(normalize_text, (*aliases, name)))
        if preferred := next(headings, None):
            indices_by_column[name] = sorted(
                indices_by_heading[preferred], key=lambda i: bool(_get_qualifier(cells[i]))
            )
    return indices_by_column


def _get_qualifier(heading: str) -> str:
    """Return what a heading has in brackets, other than a unit."""
    return re.sub(rf"\b(?:{UNIT_PATTERN})\b|\W", "", "".join(_BRACKETS.findall(heading[:MAX_HEADING_LENGTH])).lower())


def _check_headings_are_distinct(sheet: Sheet, header: _Header) -> None:
    """`Height (old)` and `Height (new)` are ambiguous. `Height` beside either is not, nor one height in two units."""
    for name, indices in header.indices.items():
        first, *others = (header.cells[index] for index in indices)
        for other in others:
            if first.casefold() == other.casefold() or _get_qualifier(first):
                header_row = Row(sheet.path, sheet.lines[header.line_index][0], {}, sheet=sheet.name)
                raise header_row.create_error(f"two columns are headed {first!r} and {other!r}. Keep one for {name}.")


def _read_rows(sheet: Sheet, header: _Header, columns: Columns) -> list[Row]:
    if not header.indices:
        return []
    _check_headings_are_distinct(sheet, header)
    rows, headings = [], header.headings
    for line_index, (number, cells) in enumerate(sheet.lines[header.line_index + 1 :], start=header.line_index + 1):
        if 2 * sum(heading in cells for heading in headings.values()) > len(headings) + 1 or cells == header.cells:
            # Concatenated files repeat the header, and may order its columns differently.
            header = _Header(line_index, cells, _match_headings(cells, columns))
            headings = header.headings
            continue
        values = {name: cells[indices[0]] for name, indices in header.indices.items() if indices[0] < len(cells)}
        row = Row(sheet.path, number, values, headings, sheet.name, header.cells, cells)
        if sheet.separator and any(cells[len(header.cells) :]):
            remedy = f"Put quotation marks around text that contains {sheet.separator!r}."
            if sheet.separator == ",":
                remedy += " If numbers have decimal commas, save the file with semicolons."
            raise row.create_error(f"more cells than the header has. {remedy}")
        if failed := next((name for name, value in values.items() if value in FORMULA_ERRORS), None):
            raise row.create_error(
                f"{failed} is a formula without a result ({values[failed]}). Recalculate it in Excel, and save."
            )
        rows.append(row)
    return rows
