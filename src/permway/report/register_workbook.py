"""register.xlsx: the owner's rows, in their order and columns, with what the survey found added to each."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from permway.files.headings import make_unique
from permway.report.sheets import Cell, Sheet
from permway.report.workbook import open_workbook, write_sheet
from permway.survey.asset_records import AssetChange
from permway.survey.records import Fact
from permway.survey.register_records import RegisterRow, RegisterSheet
from permway.survey.store import Store

REGISTER_WORKBOOK_NAME = "register.xlsx"
# None is a heading that a register is read by, so this workbook can be next year's register.
SURVEY_COLUMNS = [
    *("survey_status", "surveyed_class", "surveyed_chainage", "surveyed_side", "surveyed_offset_m"),
    *("surveyed_latitude", "surveyed_longitude", "survey_asset", "survey_remark"),
]
MAX_TITLE_LENGTH = 31  # Excel's limit
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?")  # Excel keeps 15 digits.
_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d")


def write_register_workbook(store: Store, path: Path) -> None:
    changes, is_register_old = store.read(AssetChange), not store.count(Fact, code="register_role", value="new")
    change_by_row_id = {change.register_row_id: change for change in changes}

    def list_survey_cells(change: AssetChange) -> list[Cell]:
        asset_id = change.new_id if is_register_old else change.old_id
        found: list[Cell] = [change.class_name, change.chainage, change.side, change.offset_m]
        found += [change.latitude, change.longitude, int(asset_id or 0)]
        return [change.change.replace("_", " "), *(found if asset_id else [None] * len(found)), change.remark]

    sheets = []
    for sheet in store.stream(RegisterSheet):
        register_rows = store.read(RegisterRow, sheet=sheet.name)
        columns = [_restore_types(cells) for cells in zip(*(row.cells for row in register_rows), strict=True)]
        rows = []
        for index, row in enumerate(register_rows):
            excluded_cells = ["not compared", *[None] * (len(SURVEY_COLUMNS) - 2), row.exclusion]
            survey_cells = excluded_cells if row.exclusion else list_survey_cells(change_by_row_id[row.id])
            rows.append((*(column[index] for column in columns), *survey_cells))
        headings = make_unique(sheet.headings, SURVEY_COLUMNS)
        title = sheet.name[:MAX_TITLE_LENGTH] or "Register"
        sheets.append(Sheet(title, "", [*headings, *SURVEY_COLUMNS], rows, verbatim_columns=tuple(headings)))
    unlisted_rows = [tuple(list_survey_cells(change)) for change in changes if change.register_row_id is None]
    *_, title = make_unique([*(sheet.title for sheet in sheets), "Not in the register"])
    with open_workbook(path) as workbook:
        for each in (*sheets, Sheet(title, "", SURVEY_COLUMNS, unlisted_rows)):
            write_sheet(workbook, each)


def _restore_types(cells: Sequence[str]) -> list[Cell]:
    """Return one column with numbers and dates for text, unless that would alter a cell such as `007` or `12.10`."""
    values = list(map(_parse_cell, cells))
    return values if all(str(value) == cell for value, cell in zip(values, cells, strict=True)) else list(cells)


def _parse_cell(text: str) -> Cell:
    if match := _NUMBER.fullmatch(text):
        return float(text) if match[1] else int(text)
    with suppress(ValueError):
        return date.fromisoformat(text) if _DATE.fullmatch(text) else text
    return text
