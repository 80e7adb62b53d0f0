"""Reads an owner's register from a table or a GIS file, keeping every row and column."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from permway.arrays import FloatArray
from permway.assets.owner_register.columns import COLUMNS, EXPORT_HEADINGS, LOCATION_COLUMNS
from permway.errors import InputError
from permway.files.degrees import find_coordinate_pair, parse_coordinate
from permway.files.headings import make_unique
from permway.files.sheets import Sheet
from permway.files.tables import Row, find_table, normalize_text, read_table_sheets
from permway.geo.chainage_columns import CHAINAGE_ALTERNATIVES
from permway.geo.crs import WGS84, LocalGrid, to_degrees
from permway.geo.layers import DRIVERS, format_attribute, read_features

MAX_REGISTER_DISTANCE_M = 20_000.0  # from the survey to the nearest row; beyond it, the file or its CRS is wrong
CHAINAGE_NAMES = {name for (name,) in CHAINAGE_ALTERNATIVES} | {"location"}
TOTAL_WORDS = {"total", "totals", "subtotal", "grandtotal", "sum", "suma", "razem", "summe", "gesamt"}


@dataclass(frozen=True, eq=False)
class Register:
    path: Path
    rows: list[Row]
    cells: list[dict[str, str]]  # for each row, every cell by its heading
    degrees: FloatArray  # (rows, 2): latitude and longitude, or NaN
    coordinates_error: InputError | None = None  # why no row's coordinates could be used
    is_export: bool = False  # a survey's own assets.csv or survey.xlsx

    def get_label(self, row_index: int) -> str:
        """Return the row's id or, without one, its position in the file."""
        return self.rows[row_index].get_text("id") or self.format_line(row_index)

    def format_line(self, row_index: int) -> str:
        row = self.rows[row_index]
        sheet = f"{row.sheet}, " if self.rows[0].sheet != self.rows[-1].sheet else ""
        return f"{sheet}{'feature' if self.path.suffix.lower() in DRIVERS else 'row'} {row.line}"

    def get_export_cell(self, row_index: int, name: str) -> str:
        """Return a cell of a survey's export. An owner's column of that name has no meaning here."""
        cells = self.cells[row_index] if self.is_export else {}
        return cells.get(name) or cells.get(name.capitalize(), "")

    def explain_export_exclusion(self, row_index: int) -> str:
        """Return why a row of a survey's export can't be paired, or nothing if it can."""
        if self.get_export_cell(row_index, "status") == "rejected":
            return "It is rejected in the survey that the register was exported from."
        if self.get_export_cell(row_index, "method") == "camera position":
            return "It has only the camera's position, so it was not compared."
        return ""


def read_register(path: Path, crs: str | None, grid: LocalGrid) -> Register:
    """`crs` applies if the file names none. The origin of `grid` is in the survey, and settles a table's axis order."""
    rows, degrees = _read_layer(path, crs) if path.suffix.lower() in DRIVERS else (_read_table(path), None)
    if not rows:
        raise InputError("holds no positions. Give a register with a row or a point for each asset.", path=path)
    coordinates_error = None
    try:
        degrees = _convert_coordinates(rows, crs, grid) if degrees is None else degrees
        degrees[~(np.abs(degrees) <= (90, 180)).all(axis=1)] = np.nan
        if np.isfinite(degrees).any() and _compute_min_distance_m(degrees.T, grid) > MAX_REGISTER_DISTANCE_M:
            raise InputError(
                f"no entry is within {MAX_REGISTER_DISTANCE_M / 1000:.0f} km of the survey. "
                "Check the file, and give its coordinate system with --crs.",
                path=path,
            )
    except InputError as error:
        if not any(row.get_text(name) for row in rows for name in CHAINAGE_NAMES - {"location"}):
            raise
        degrees, coordinates_error = np.full((len(rows), 2), np.nan), error
    return Register(path, rows, list(map(_name_cells, rows)), degrees, coordinates_error, _is_export(rows[0]))


def _name_cells(row: Row) -> dict[str, str]:
    count = max(len(row.header_cells), len(row.line_cells))
    headings = make_unique([*row.header_cells, *[""] * count][:count])
    cells = [cell.removesuffix(" 00:00:00") for cell in row.line_cells]  # A workbook's date is read with a time.
    return dict(zip(headings, [*cells, *[""] * count], strict=False))


def _is_export(row: Row) -> bool:
    headings = {normalize_text(heading.replace("(m)", "m")) for heading in row.header_cells}
    return headings >= EXPORT_HEADINGS


def _read_table(path: Path) -> list[Row]:
    """Read every visible sheet that has positions. Of a survey's workbook, read only the assets."""
    tables = [find_table([sheet], COLUMNS, path=path) for sheet in read_table_sheets(path, COLUMNS)]
    tables = [
        table for table in tables if find_coordinate_pair(table.headings) or CHAINAGE_NAMES & table.headings.keys()
    ]
    if not tables:
        raise InputError(
            "found no columns for latitude and longitude, easting and northing, or chainage. Name them in "
            "a header row.",
            path=path,
        )
    exports = [table for table in tables if table.rows and _is_export(table.rows[0])]
    return [_clear_total(row) for table in exports or tables for row in table.rows]


def _clear_total(row: Row) -> Row:
    """The sum of a column of kilometres would pass for a chainage."""
    if normalize_text(next(filter(None, row.line_cells))) not in TOTAL_WORDS:
        return row
    return replace(row, cells={name: cell for name, cell in row.cells.items() if name not in LOCATION_COLUMNS})


def _read_layer(path: Path, crs: str | None) -> tuple[list[Row], FloatArray]:
    """Return each feature's attributes as a row, and the centroids (features, 2) as latitude and longitude."""
    features = read_features(path, crs)
    names = list(dict.fromkeys(name for feature in features for name in feature.properties))
    lines = [
        (number, [format_attribute(feature.properties.get(name)) for name in names])
        for number, feature in enumerate(features, start=1)
    ]
    columns = {name: COLUMNS[name] for name in COLUMNS if name not in LOCATION_COLUMNS or name == "line"}
    headings = find_table([Sheet(path, [(0, names)])], columns, path=path).headings
    rows = [
        Row(path, number, {name: cells[names.index(heading)] for name, heading in headings.items()}, headings)
        for number, cells in lines
    ]
    rows = [replace(row, header_cells=names, line_cells=cells) for row, (_, cells) in zip(rows, lines, strict=True)]
    centroids = [feature.geometry.centroid for feature in features]
    return rows, np.array([(centroid.y, centroid.x) for centroid in centroids]).reshape(-1, 2)


def _convert_coordinates(rows: Sequence[Row], crs: str | None, grid: LocalGrid) -> FloatArray:
    """Return latitudes and longitudes (rows, 2). Raise the first row's error if no row's coordinates are numbers."""
    values, errors = np.full((len(rows), 2), np.nan), []
    pairs = [find_coordinate_pair(row.headings) for row in rows]
    for index, (row, pair) in enumerate(zip(rows, pairs, strict=True)):
        try:
            values[index] = [parse_coordinate(row, name) for name in pair] if pair else math.nan
        except InputError as error:
            errors.append(error)
    values[~values.any(axis=1)] = np.nan  # 0, 0 is a common placeholder for an unknown position
    if errors and np.isnan(values).any(axis=1).all():
        raise errors[0]
    for pair in Counter(filter(None, pairs)):
        indices = np.flatnonzero([each == pair for each in pairs])
        x, y = values[indices].T
        is_projected = 2 * (np.abs(values[indices]) > 360).any(axis=1).sum() > np.isfinite(x + y).sum()
        if not (pair_crs := crs if is_projected else "EPSG:4326"):
            message = "its coordinates are not degrees. Give their grid with --crs EPSG:n."
            raise InputError(message, path=rows[0].path, parameter="crs")
        axis_orders = to_degrees(pair_crs, x, y), to_degrees(pair_crs, y, x)
        values[indices] = np.transpose(min(axis_orders, key=lambda each: _compute_min_distance_m(each, grid)))
    return values


def _compute_min_distance_m(degrees: ArrayLike, grid: LocalGrid) -> float:
    """Return the distance from the origin of `grid` to the nearest valid position, or infinity if there is none."""
    latitudes, longitudes = np.asarray(degrees)  # (2, n)
    origin_latitudes, origin_longitudes = (np.full(np.shape(latitudes), value) for value in astuple(grid))
    *_, distances_m = WGS84.inv(longitudes, latitudes, origin_longitudes, origin_latitudes)
    return float(np.nan_to_num(distances_m, nan=np.inf).min(initial=np.inf))
