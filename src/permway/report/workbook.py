"""survey.xlsx: a summary worksheet, then a filterable worksheet for each sheet."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from itertools import batched
from pathlib import Path

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from permway.report.excerpt import describe_excerpt
from permway.report.formatting import format_to_minute
from permway.report.kinds import get_kind_spec
from permway.report.sheets import Cell, Sheet, get_decimal_places
from permway.report.units import DisplayUnits
from permway.survey.ballast_records import Bay
from permway.survey.records import Fact
from permway.survey.store import Store

# Excel's limits for one worksheet.
MAX_LINK_COUNT = 65_530
MAX_ROW_COUNT = 1_048_575  # below the header

# Layout, chosen by inspection. Widths are in characters.
SAMPLE_ROW_COUNT = 200  # the rows that determine a column's width and number format
MAX_COLUMN_WIDTH = 60
COLUMN_PADDING = 2
FILTER_BUTTON_WIDTH = 2
SUMMARY_LABEL_WIDTH = 34
SUMMARY_VALUE_WIDTH = 14
HEADER_HEIGHT_PT = 32
HEADER_STYLE = {"bold": True, "font_color": "white", "bg_color": "#1F3A52", "text_wrap": True, "valign": "vcenter"}
TITLE_STYLE = {"bold": True, "font_size": 16}

UNIT_BY_SUFFIX = {"m": "m", "mm": "mm", "in": "in", "litres": "litres", "deg": "°", "px": "px", "s": "s"}
MAP_URL = "https://www.openstreetmap.org/?mlat={latitude}&mlon={longitude}&zoom=19"


def write_workbook(store: Store, sheets: list[Sheet], path: Path) -> None:
    units = DisplayUnits.read_store(store)
    with open_workbook(path) as workbook:
        _write_summary(workbook, store)
        for sheet in sheets:
            for part in _split_sheet(units.convert_sheet(sheet)) if sheet.is_listed else ():
                write_sheet(workbook, part)


@contextmanager
def open_workbook(path: Path) -> Iterator[Workbook]:
    options = {"constant_memory": True, "tmpdir": path.parent, "default_date_format": "yyyy-mm-dd"}
    try:
        with Workbook(path, options) as workbook:
            yield workbook
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError that it wraps, such as a full disk


def _split_sheet(sheet: Sheet) -> list[Sheet]:
    """Return parts of at most MAX_ROW_COUNT rows, titled "Bays", "Bays 2" and so on."""
    parts = [
        replace(sheet, title=f"{sheet.title} {number}" if number > 1 else sheet.title, rows=list(rows))
        for number, rows in enumerate(batched(sheet.rows, MAX_ROW_COUNT, strict=False), start=1)
    ]
    return parts or [sheet]


def _write_summary(workbook: Workbook, store: Store) -> None:
    metadata = store.metadata
    kind_spec = get_kind_spec(store)
    provenance = [("Track", metadata.track)] if metadata.track else []
    provenance.append(("Captured", format_to_minute(metadata.captured)))
    provenance.append(("Made", f"{format_to_minute(metadata.created)} by permway {metadata.permway_version}"))
    provenance += [("Review", line) for line in kind_spec.summarize_review(store)]
    provenance += [(fact.name, fact.value) for fact in store.stream(Fact)]

    header_style = workbook.add_format(HEADER_STYLE)
    styled_rows: list[tuple[Sequence[Cell], Format | None]] = [
        ([metadata.title], workbook.add_format(TITLE_STYLE)),
        ([kind_spec.totals_note], None),
        (kind_spec.totals_headings, header_style),
        *((total, None) for total in kind_spec.list_totals(store)),
        ([describe_excerpt(store.count(Bay))], None),
        (["How it was made", ""], header_style),
        *((row, None) for row in provenance),
    ]
    worksheet = workbook.add_worksheet("Summary")
    worksheet.hide_gridlines(2)  # on screen and on paper
    worksheet.set_column(0, 0, SUMMARY_LABEL_WIDTH)
    worksheet.set_column(1, 1, SUMMARY_VALUE_WIDTH, workbook.add_format({"align": "left"}))
    for row_index, (cells, style) in enumerate(styled_rows):
        _write_row(worksheet, row_index, cells, [style] * len(cells))


def write_sheet(workbook: Workbook, sheet: Sheet) -> None:
    worksheet = workbook.add_worksheet(sheet.title)
    headings = [column if column in sheet.verbatim_columns else _format_heading(column) for column in sheet.columns]
    styles = []
    for column_index, column in enumerate(sheet.columns):
        sample = [row[column_index] for row in sheet.rows[:SAMPLE_ROW_COUNT]]
        worksheet.set_column(column_index, column_index, _compute_column_width(headings[column_index], sample))
        has_floats = column not in sheet.verbatim_columns and any(isinstance(value, float) for value in sample)
        number_format = "0." + "0" * get_decimal_places(column)
        styles.append(workbook.add_format({"num_format": number_format}) if has_floats else None)

    has_positions = "latitude" in set(sheet.columns) - set(sheet.verbatim_columns) and any(
        cell is not None for cell in sheet.get_cells("latitude")
    )
    if has_positions:
        headings.append("Map")
    worksheet.set_row(0, HEADER_HEIGHT_PT)
    _write_row(worksheet, 0, headings, [workbook.add_format(HEADER_STYLE)] * len(headings))
    for row_index, row in enumerate(sheet.rows, start=1):
        _write_row(worksheet, row_index, row, styles)
        if has_positions and row_index <= MAX_LINK_COUNT:
            _write_map_link(worksheet, row_index, sheet.columns, row)

    worksheet.freeze_panes(1, 0)
    worksheet.autofilter(0, 0, len(sheet.rows), len(headings) - 1)
    worksheet.set_landscape()
    worksheet.fit_to_pages(1, 0)
    worksheet.repeat_rows(0)


def _compute_column_width(heading: str, sample: Sequence[Cell]) -> int:
    """Headings wrap, so only their longest word must fit."""
    widths = [len(str(value)) for value in sample]
    widths += [len(word) + FILTER_BUTTON_WIDTH for word in heading.split()]
    return min(max(widths) + COLUMN_PADDING, MAX_COLUMN_WIDTH)


def _write_map_link(worksheet: Worksheet, row_index: int, columns: list[str], row: Sequence[Cell]) -> None:
    latitude = row[columns.index("latitude")]
    longitude = row[columns.index("longitude")]
    if latitude is not None:
        worksheet.write_url(row_index, len(row), MAP_URL.format(latitude=latitude, longitude=longitude), string="Map")


def _write_row(worksheet: Worksheet, row_index: int, cells: Sequence[Cell], styles: Sequence[Format | None]) -> None:
    """Dispatch on each cell's type here, because XlsxWriter's `write` converts text to formulas and links."""
    for column_index, (value, style) in enumerate(zip(cells, styles, strict=True)):
        if isinstance(value, str):
            if value or style:
                worksheet.write_string(row_index, column_index, value, style)
        elif isinstance(value, bool):
            worksheet.write_string(row_index, column_index, "yes" if value else "no")
        elif isinstance(value, date):
            worksheet.write_datetime(row_index, column_index, value)
        elif value is not None and math.isfinite(value):
            worksheet.write_number(row_index, column_index, value, style)


def _format_heading(column: str) -> str:
    """Return "Left drop (mm)" for `left_drop_mm`."""
    *words, suffix = column.split("_")
    last_word = f"({UNIT_BY_SUFFIX[suffix]})" if words and suffix in UNIT_BY_SUFFIX else suffix
    return " ".join([*words, last_word]).capitalize()
