"""A survey's records as tables, which the CSV files, the workbook, the GIS files and the data frames share."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from datetime import date
from itertools import batched, groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np

from permway.report.columns import EXPORT_COLUMNS, SIGHTING_COLUMNS, ExportColumns
from permway.report.excerpt import select_listed_bay_ids
from permway.survey.asset_records import Asset, Photo, Sighting
from permway.survey.ballast_records import Bay
from permway.survey.defects import Defect, describe_current_defects
from permway.survey.sides import face_rising_chainage, mirror_columns
from permway.survey.store import Store, transpose_rows
from permway.survey.stretches import CoverageStretch

Cell = str | int | float | bool | date | None
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")  # a spreadsheet may evaluate text that starts with these
# By the last word of a column's name. The eighth decimal of a degree is about 1 mm.
DECIMAL_PLACES = {
    "latitude": 8,
    "longitude": 8,
    "mm": 1,
    "in": 2,
    "px": 1,
    "litres": 1,
    "deg": 2,
    "confidence": 2,
    "year": 1,
}
DEFAULT_DECIMAL_PLACES = 3  # millimetres, for a column in metres
BATCH_SIZE = 10_000  # rows; bounds memory
_BAY_FIELDS = (*EXPORT_COLUMNS[Bay].values(), "image_name", "is_mirrored")


@dataclass(frozen=True, slots=True)
class Sheet:
    title: str
    stem: str  # of its CSV and GIS files; empty if it is only in the workbook
    columns: list[str]
    rows: Sequence[tuple[Cell, ...]]
    is_listed: bool = True  # false for an optional sheet with no rows
    record_type: type | None = None
    image_names: Sequence[str] = ()  # by row, if its records have images
    lines: Sequence[np.ndarray | None] | None = (
        None  # by row, if its records are lines: longitudes and latitudes (n, 2)
    )
    verbatim_columns: tuple[str, ...] = ()  # an owner's, whose headings and numbers are not reformatted
    read_parts: Callable[[], Iterator[Sheet]] | None = None  # if `rows` are an excerpt: yields all rows, in batches

    def iter_parts(self) -> Iterator[Sheet]:
        """Yield every row of the table, in one or more sheets."""
        return self.read_parts() if self.read_parts else iter([self])

    def get_cells(self, column: str) -> list[Cell]:
        index = self.columns.index(column)
        return [row[index] for row in self.rows]


@dataclass(frozen=True, slots=True)
class SheetSpec:
    title: str
    stem: str
    record_type: type
    read_records: Callable[[Store], Iterable[Any]] | None = None  # by default, every stored `record_type`
    omit_if_empty: bool = False
    append_columns: Callable[[Store, Sheet], Sheet] | None = None

    def read_sheet(self, store: Store) -> Sheet:
        if self.record_type is Bay:
            return _build_bay_sheet(self, list(store.stream_fields(Bay, *_BAY_FIELDS)))
        records = self.read_records(store) if self.read_records else store.stream(self.record_type)
        sheet = build_sheet(self.title, self.stem, self.record_type, records)
        sheet = self.append_columns(store, sheet) if self.append_columns else sheet
        return replace(sheet, is_listed=bool(sheet.rows) or not self.omit_if_empty)

    def read_excerpt(self, store: Store) -> Sheet:
        """Return the sheet as the workbook lists it, which for a long line is without most of the bays."""
        if self.record_type is not Bay or (ids := select_listed_bay_ids(store)) is None:
            return self.read_sheet(store)

        def read_parts() -> Iterator[Sheet]:
            batches = batched(store.stream_fields(Bay, *_BAY_FIELDS), BATCH_SIZE, strict=False)
            return (_build_bay_sheet(self, rows) for rows in batches)

        sheet = _build_bay_sheet(self, list(store.stream_fields(Bay, *_BAY_FIELDS, id=ids)))
        return replace(sheet, title=f"{self.title} that need attention", read_parts=read_parts)


@dataclass(frozen=True, slots=True)
class SightingRow:
    """A sighting with its photo's name in place of the photo's id, and its asset's review."""

    asset_id: int | None
    photo: str
    class_name: str
    confidence: float
    left_px: float
    top_px: float
    right_px: float
    bottom_px: float
    status: str
    detected_class: str
    drawn_by: str
    propagated: bool


def read_positioned_sightings(store: Store) -> list[SightingRow]:
    rows = (row for row in _iter_sighting_rows(store) if row.asset_id is not None)
    return sorted(rows, key=attrgetter("asset_id"))


def read_unpositioned_sightings(store: Store) -> list[SightingRow]:
    return list(_iter_sighting_rows(store, asset_id=None))


def _iter_sighting_rows(store: Store, **field_values: object) -> Iterator[SightingRow]:
    photo_names = {photo.id: photo.name for photo in store.stream(Photo)}
    asset_by_id: dict[int | None, Asset] = {asset.id: asset for asset in store.stream(Asset)}
    for sighting in store.stream(Sighting, **field_values):
        asset = asset_by_id.get(sighting.asset_id)
        yield SightingRow(
            sighting.asset_id,
            photo_names[sighting.photo_id],
            asset.class_name if asset and asset.status == "confirmed" else sighting.class_name,
            sighting.confidence,
            *sighting.box_px,
            status=asset.status if asset else "",
            detected_class=sighting.class_name,
            drawn_by=sighting.drawn_by,
            propagated=sighting.is_propagated,
        )


def append_defects_column(store: Store, sheet: Sheet) -> Sheet:
    """`sheet` has assets."""
    text_by_id = dict[Cell, str](describe_current_defects(store.stream(Defect)).items())
    rows = [(*row, text_by_id.get(row_id, "")) for row, row_id in zip(sheet.rows, sheet.get_cells("id"), strict=True)]
    return replace(sheet, columns=[*sheet.columns, "defects"], rows=rows)


def get_export_columns(record_type: type) -> ExportColumns:
    return SIGHTING_COLUMNS if record_type is SightingRow else EXPORT_COLUMNS[record_type]


def get_decimal_places(column: str) -> int:
    return DECIMAL_PLACES.get(column.rpartition("_")[2], DEFAULT_DECIMAL_PLACES)


def build_sheet(title: str, stem: str, record_type: type, records: Iterable[Any]) -> Sheet:
    columns, faced = get_export_columns(record_type), list(map(face_rising_chainage, records))
    cells = (round_cells(column, list(map(attrgetter(attribute), faced))) for column, attribute in columns.items())
    sheet = Sheet(title, stem, list(columns), list(zip(*cells, strict=True)), record_type=record_type)
    if field := next((name for name in ("image_name", "new_image_name") if hasattr(record_type, name)), None):
        return replace(
            sheet, image_names=[getattr(each, field) or getattr(each, "old_image_name", "") for each in faced]
        )
    return replace(sheet, lines=[each.line for each in faced]) if record_type is CoverageStretch else sheet


def _build_bay_sheet(spec: SheetSpec, stored_rows: Sequence[tuple[Any, ...]]) -> Sheet:
    """`stored_rows` have _BAY_FIELDS. This is `build_sheet` without the records, which would take most of the time."""
    rows, image_names = list[tuple[Cell, ...]](), list[str]()
    for is_mirrored, group in groupby(stored_rows, itemgetter(-1)):
        stored = transpose_rows(_BAY_FIELDS, list(group))
        stored = mirror_columns(Bay, stored) if is_mirrored else stored
        stored |= {field.name: list(map(bool, stored[field.name])) for field in fields(Bay) if field.type is bool}
        rows += zip(*(round_cells(column, stored[name]) for column, name in EXPORT_COLUMNS[Bay].items()), strict=True)
        image_names += stored["image_name"]
    return Sheet(spec.title, spec.stem, list(EXPORT_COLUMNS[Bay]), rows, record_type=Bay, image_names=image_names)


def round_cells(column: str, cells: Sequence[Cell]) -> Sequence[Cell]:
    if not any(issubclass(each, float) for each in set(map(type, cells))):
        return cells
    numbers = round_numbers(np.array([cell if isinstance(cell, float) else 0.0 for cell in cells]), column).tolist()
    return [number if isinstance(cell, float) else cell for cell, number in zip(cells, numbers, strict=True)]


def round_numbers(numbers: np.ndarray, column: str) -> np.ndarray:
    """Round `numbers` (n,) exactly as Python's slow `round` does. NumPy's can differ at a half, so it only screens."""
    decimal_places = get_decimal_places(column)
    rounded = numbers.round(decimal_places)
    is_changed = np.isfinite(numbers) & (rounded != numbers)
    rounded[is_changed] = [round(number, decimal_places) for number in numbers[is_changed].tolist()]
    return rounded + 0.0  # adding zero turns -0.0 into 0.0


def write_csv(sheet: Sheet, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(escape_csv_cell, sheet.columns))
        for part in sheet.iter_parts():
            writer.writerows(zip(*map(_escape_csv_column, zip(*part.rows, strict=True)), strict=True))


def _escape_csv_column(cells: Sequence[Cell]) -> Iterable[Cell]:
    """Most columns are numbers, or a few distinct texts, so this is far quicker than a call for each cell."""
    types = set(map(type, cells))
    is_plain_text = types == {str} and all(escape_csv_cell(text) is text for text in set(cells))
    if is_plain_text or types <= {int, float, NoneType}:
        return cells
    return map(escape_csv_cell, cells)


def escape_csv_cell(value: Cell) -> Cell:
    """A leading apostrophe stops a spreadsheet from evaluating text as a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_PREFIXES) else value
