"""Splits delimited text and Excel workbooks into lines of cells."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from permway.errors import InputError
from permway.files.numbers import is_number
from permway.files.text import read_text
from permway.limits import MAX_TABLE_COLUMNS, MAX_TABLE_ROWS, MAX_TEXT_BYTES, require_file

SEPARATORS = "\t;|, "  # in order of preference: commas and spaces also occur inside cells
HEADER_SEARCH_LINES = 60
SEPARATOR_SEARCH_CHARACTERS = 200_000
MIN_CONSISTENT_FRACTION = 0.5  # of the lines; the others may be titles
COMMENT_MARKERS = ("#", "%")
UNCALCULATED_FORMULA = "#UNCALCULATED!"  # stands for a formula whose result the workbook does not store

_END_MARKER = "\0"  # follows the last line, so that a quote that is never closed takes it into its cell
# Text that is protected from evaluation: `'-name`, as permway writes it, and `="0012"`.
_ESCAPED_TEXT = re.compile(r"""'([-=+@].*(?<!'))|="(.*)\"""", re.DOTALL)
_MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)"')
_FORMULA_WITHOUT_RESULT = re.compile(
    rb'<c r="([A-Z]{1,3})(\d+)"(?![^<>]*t="str")[^<>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)

TableLine = tuple[int, list[str]]  # a line's number in the file, and its cells


@dataclass(frozen=True, slots=True)
class Sheet:
    path: Path
    lines: list[TableLine]  # the non-empty lines, with stripped cells
    name: str = ""  # of a worksheet
    separator: str = ""  # of a text file


def read_sheets(path: Path, count_headings: Callable[[list[str]], int]) -> list[Sheet]:
    """Return a workbook's visible sheets, or a text file as one sheet.

    `count_headings` gives the number of expected headings among a line's cells, which identifies the separator.
    """
    try:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _read_workbook(path)
        return [_read_delimited_text(path, count_headings)]
    except (csv.Error, BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InputError(f"can't be read as a table ({error}). Save it as CSV or .xlsx.", path=path) from error


def _collect_lines(path: Path, lines: Iterable[TableLine]) -> list[TableLine]:
    non_empty_lines = []
    for number, cells in lines:
        _check_size(path, number, len(cells))
        if any(stripped := [cell.strip() for cell in cells]):
            non_empty_lines.append((number, stripped))
    return non_empty_lines


def _check_size(path: Path, row_count: int, column_count: int) -> None:
    if row_count > MAX_TABLE_ROWS or column_count > MAX_TABLE_COLUMNS:
        raise InputError(
            f"past the limit of {MAX_TABLE_ROWS:,} rows or {MAX_TABLE_COLUMNS:,} columns. Split it.", path=path
        )


def _read_delimited_text(path: Path, count_headings: Callable[[list[str]], int]) -> Sheet:
    text = read_text(path).removesuffix("\x1a")  # `copy a.csv+b.csv` appends DOS's end-of-file character
    if "\0" in text:
        raise ValueError("it is not text")
    _check_size(path, text.count("\n"), 0)
    first_lines = [line.strip(" ") for line in text[:SEPARATOR_SEARCH_CHARACTERS].splitlines() if line.strip()]
    separator = _detect_separator(first_lines[:HEADER_SEARCH_LINES], count_headings)
    lines: Iterable[str] = io.StringIO(text, newline=None)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return Sheet(path, _collect_lines(path, _parse_records(path, lines, separator)), separator=separator)


def _parse_records(path: Path, lines: Iterable[str], separator: str) -> Iterator[TableLine]:
    reader = csv.reader(chain(lines, [_END_MARKER]), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if cells == [_END_MARKER]:
                return
            if reader.line_num > number and _encloses_rows(cells, separator):
                break
            yield number, [_unescape_text(cell) for cell in _split_comment(cells, separator)]
            number = reader.line_num + 1
    except csv.Error:  # the cell has grown past the module's size limit
        if reader.line_num == number:
            raise
    raise InputError(
        'a quotation mark (") is not closed on this line, so the rows after it would be lost. Remove or close it.',
        path=path,
        line=number,
    )


def _encloses_rows(cells: list[str], separator: str) -> bool:
    """Tell rows between two stray quotation marks from a remark of several lines: they have numbers as cells."""
    for cell in cells:
        enclosed_cells = cell.replace("\n", separator).split(separator) if "\n" in cell else []
        has_numbers = len(enclosed_cells) >= len(cells) and any(map(is_number, enclosed_cells))
        if _END_MARKER in cell or has_numbers:
            return True
    return False


def _split_comment(cells: list[str], separator: str) -> list[str]:
    """A header that is a comment may have commas over rows that have tabs or spaces, as in Metashape's exports."""
    if separator not in "\t " or not cells or not cells[0].startswith(COMMENT_MARKERS):
        return cells
    if separator == " " and cells[0] in COMMENT_MARKERS:
        cells = ["".join(cells[:2]), *cells[2:]]
    has_commas = len(cells) == 1 or (separator == " " and cells[0].endswith(","))
    return " ".join(cells).split(",") if has_commas else cells


def _unescape_text(cell: str) -> str:
    match = cell.startswith(("'", "=")) and _ESCAPED_TEXT.fullmatch(cell)
    return (match[1] or match[2]) if match else cell


def _detect_separator(first_lines: list[str], count_headings: Callable[[list[str]], int]) -> str:
    """Prefer the separator that reveals a header, and then the first that splits half the lines into equal widths."""

    def score_separator(separator: str) -> tuple[int, float]:
        lines = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in first_lines]
        widths = Counter(len(cells) for cells in lines if not cells[0].startswith(COMMENT_MARKERS))
        consistent_count = max((count for width, count in widths.items() if width > 1), default=0)
        # A header has a row below it. Spaces also split titles, and headings of several words.
        split_lines = [cells for cells in lines if 1 < len(cells) <= MAX_TABLE_COLUMNS]
        headers = split_lines[:-1] if consistent_count and separator != " " else []
        heading_count = max([1, *map(count_headings, headers)])
        return heading_count, min(consistent_count / max(widths.total(), 1), MIN_CONSISTENT_FRACTION)

    # Between digits, in lines that spaces divide, a comma is a decimal comma.
    decimal_commas = not any(re.search(r"\D,|,\D|,\d+[,.]|\.\d+,", line) for line in first_lines[-3:])
    if decimal_commas and all(" " in line for line in first_lines[-3:]):
        return max(SEPARATORS.replace(",", ""), key=score_separator)
    return max(SEPARATORS, key=score_separator)


def _read_workbook(path: Path) -> list[Sheet]:
    from openpyxl import load_workbook

    require_file(path, MAX_TEXT_BYTES)
    with path.open("rb") as file, ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
            raise ValueError(f"it unpacks to over {MAX_TEXT_BYTES // 1_000_000} MB")
        return [
            Sheet(path, _collect_lines(path, _iter_rows(sheet, archive.read(sheet._worksheet_path))), sheet.title)
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets
            if sheet.sheet_state == "visible"
        ]


def _iter_rows(worksheet: Any, xml: bytes) -> Iterator[TableLine]:
    """Repeat a merged cell's value in each row that it spans. openpyxl's streaming reader omits merges and formulas."""
    from openpyxl.utils import column_index_from_string

    merges_by_row, formulas_by_row = defaultdict(list), defaultdict(list)
    for column, first_row, last_row in _MERGED_RANGE.findall(xml):
        merges_by_row[int(first_row)].append((column_index_from_string(column.decode()) - 1, int(last_row)))
    for column, row in _FORMULA_WITHOUT_RESULT.findall(xml):
        formulas_by_row[int(row)].append(column_index_from_string(column.decode()) - 1)
    merged_cells: dict[int, tuple[str, int]] = {}  # by column index: the value, and its last row
    worksheet.reset_dimensions()
    for number, values in enumerate(worksheet.iter_rows(values_only=True), start=1):
        cells = {index: str(value) for index, value in enumerate(values) if value is not None}
        cells |= dict.fromkeys(formulas_by_row.get(number, ()), UNCALCULATED_FORMULA)
        merged_cells |= {index: (cells.get(index, ""), last_row) for index, last_row in merges_by_row.get(number, ())}
        if cells:  # a row without values of its own only adds height to the row above
            cells |= {index: value for index, (value, last_row) in merged_cells.items() if number <= last_row}
        yield number, [cells.get(index, "") for index in range(max(cells, default=-1) + 1)]
