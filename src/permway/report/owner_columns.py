"""The columns of an owner's register, beside each of the changes."""

from dataclasses import replace

from permway.files.headings import make_unique
from permway.report.columns import EXPORT_COLUMNS
from permway.report.sheets import Sheet
from permway.survey.asset_records import Asset, AssetChange
from permway.survey.register_records import RegisterRow, RegisterSheet
from permway.survey.store import Store

# The GIS files add or derive these columns.
RESERVED_NAMES = (
    *("fid", "geom", "geometry", "line", "track", "captured", "survey", "image", "map"),
    *("start_chainage", "end_chainage"),
)


def read_owner_columns(store: Store, changes: list[AssetChange]) -> dict[str, list[str]]:
    """Return, by the owner's heading, a cell for each of `changes`. It is empty for an asset that has no row."""
    sheets = {sheet.name: sheet for sheet in store.stream(RegisterSheet)}
    columns = {
        heading: [""] * len(changes)
        for sheet in sheets.values()
        for heading in sheet.headings
        if not (sheet.is_export and _get_export_name(heading) in EXPORT_COLUMNS[Asset].keys() | {"defects", "map"})
    }
    index_by_row_id = {change.register_row_id: index for index, change in enumerate(changes)}
    for row in store.stream(RegisterRow):
        for heading, cell in zip(sheets[row.sheet].headings, row.cells, strict=True):
            if heading in columns and row.id in index_by_row_id:
                columns[heading][index_by_row_id[row.id]] = cell
    return columns


def append_owner_columns(store: Store, sheet: Sheet) -> Sheet:
    """`sheet` has the stored changes. A heading that is also one of its columns gets the prefix `register_`."""
    if not (columns := read_owner_columns(store, store.read(AssetChange))):
        return sheet
    reserved = {*sheet.columns, *RESERVED_NAMES}
    names = make_unique((f"register_{name}" if name.casefold() in reserved else name for name in columns), reserved)
    rows = [(*row, *cells) for row, *cells in zip(sheet.rows, *columns.values(), strict=True)]
    return replace(sheet, columns=[*sheet.columns, *names], rows=rows, verbatim_columns=tuple(names))


def _get_export_name(heading: str) -> str:
    """Return `height_m` for the workbook's heading `Height (m)`."""
    return heading.lower().replace("(", "").replace(")", "").replace(" ", "_")
