"""Parses coordinates files: tables with or without a header, ODM's geo.txt, DJI's .MRK and RTKLIB's events."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from permway.assets.poses.columns import COLUMNS, ESTIMATE_COLUMNS
from permway.assets.poses.events import assign_photos, read_events
from permway.assets.poses.flight import SourcePhoto
from permway.assets.poses.matching import RAW_SUFFIXES
from permway.errors import InputError
from permway.files.degrees import COORDINATE_PAIRS, find_coordinate_pair, parse_coordinate
from permway.files.images import PHOTO_SUFFIXES
from permway.files.numbers import LENGTH_UNITS_M, find_unit_factor
from permway.files.sheets import HEADER_SEARCH_LINES, Sheet, TableLine
from permway.files.tables import Row, Table, find_table, parse_number, read_table_sheets
from permway.files.text import read_text
from permway.geo.crs import get_height_unit_m, parse_crs

ODM_GEO_COLUMNS = ("photo", "easting", "northing", "altitude", "yaw", "pitch", "roll", "accuracy")
HEADERLESS_COLUMNS = ("photo", "first", "second", "altitude")
AXIS_PAIRS = (*COORDINATE_PAIRS, ("first", "second"))
ANGLE_COLUMNS = ("yaw", "pitch", "roll", "omega", "phi", "kappa", "angleaccuracydeg")
LENGTH_COLUMNS = ("relativealtitude", "accuracy")
CRS_SEARCH_LINES, CRS_SEARCH_BYTES = 5, 20_000
MAX_MRK_LINE_LENGTH = 1000  # Bounds the time that a regular expression takes.

_CRS_LINE = re.compile(r"EPSG:\d+(\+\d+)?|\+proj=.*|WGS84 UTM (?P<zone>\d{1,2}) ?(?P<hemisphere>[NS])", re.IGNORECASE)
_METASHAPE_CRS_LINE = re.compile(r"^# ?CoordinateSystem: *(.*?)\s*$", re.MULTILINE)
_WKT_CODE = re.compile(r'AUTHORITY\["EPSG","(\d+)"\]\]$')
_SEA_LEVEL_SUFFIX = re.compile(r"(above|below) sea level$", re.IGNORECASE)  # as ExifTool writes it
_MRK_FIELD = re.compile(r"(-?[\d.]+),\s*(Lat|Lon|Ellh|Q)\b")
_MRK_SIGMAS = re.compile(r"Ellh\s+([\d.]+),\s*([\d.]+)")


@dataclass(frozen=True)
class PoseTable:
    path: Path
    headings: dict[str, str]
    rows: list[Row]
    crs: str | None = None  # If the file states it.
    is_x_east: bool = False  # The program that wrote it ignores a grid's official axis order.

    @property
    def axes(self) -> tuple[str, str]:
        """The two columns of the position, east first as far as the headings tell."""
        return next(pair for pair in AXIS_PAIRS if set(pair) <= self.headings.keys())

    def parse_column(self, column: str) -> list[float | None]:
        """Return lengths in metres and angles in degrees, and the position's coordinates as they are written."""
        if column in self.axes:
            return [parse_coordinate(row, column) for row in self.rows]
        parse_cell = Row.get_angle_deg if column in ANGLE_COLUMNS else Row.get_number
        return [
            (row.get_length_m(column) if column in LENGTH_COLUMNS else parse_cell(row, column)) for row in self.rows
        ]

    def parse_altitudes_m(self, crs: str) -> list[float | None]:
        default_unit_m = get_height_unit_m(crs)
        altitudes_m = []
        for row in self.rows:
            text = _SEA_LEVEL_SUFFIX.sub("", row.get_text("altitude")).strip()
            altitude_m = replace(row, cells={"altitude": text}).get_length_m("altitude", default_unit_m)
            is_below = "below" in f"{row.get_text('altitude')} {row.get_text('altituderef')}".lower()
            altitudes_m.append(-abs(altitude_m) if altitude_m and is_below else altitude_m)
        return altitudes_m

    def get_grid_scale(self, column: str, crs: str) -> float:
        """Return the factor from the unit in a coordinate's heading to the grid's. `ft` stands for either foot."""
        heading_unit_m = find_unit_factor(self.headings[column], LENGTH_UNITS_M)
        if not heading_unit_m or not parse_crs(crs).is_projected:
            return 1.0
        scale = heading_unit_m / parse_crs(crs).axis_info[0].unit_conversion_factor
        return 1.0 if math.isclose(scale, 1, rel_tol=1e-4) else scale


def assign_event_photos(tables: list[PoseTable], photos: list[SourcePhoto]) -> list[PoseTable]:
    """Name the photo of each row of the event files, which together have one event for each photo."""
    events = [row for table in tables if "time_s" in table.headings for row in table.rows]
    rows = assign_photos(events, photos) if events else []
    return [
        replace(table, rows=[row for row in rows if row.path == table.path]) if "time_s" in table.headings else table
        for table in tables
    ]


def read_pose_table(path: Path) -> PoseTable:
    if path.suffix.lower() == ".mrk":
        table = _read_mrk(path)
    elif path.suffix.lower() == ".pos" and read_text(path, max_bytes=CRS_SEARCH_BYTES).startswith("%"):
        rows = read_events(path)
        table = PoseTable(path, {name: name for row in rows for name in row.cells}, rows, "EPSG:4326")
    else:
        sheets = [
            replace(sheet, lines=[(number, _remove_single_quotes(cells)) for number, cells in sheet.lines])
            for sheet in read_table_sheets(path, COLUMNS)
        ]
        lines = [line for sheet in sheets for line in sheet.lines]
        table = _parse_with_header(path, sheets) or _parse_without_header(path, lines)
    if not table.rows:
        raise InputError("contains no positions. Give a table with a row for each photo.", path=path)
    return table


def _parse_with_header(path: Path, sheets: list[Sheet]) -> PoseTable | None:
    lines = [line for sheet in sheets for line in sheet.lines[:HEADER_SEARCH_LINES]]
    first_lines = [cells for _, cells in lines]
    table = _apply_estimates(find_table(sheets, COLUMNS, alternatives=AXIS_PAIRS, path=path))
    if not find_coordinate_pair(table.headings):
        return None
    # A column of file names takes precedence over one of row numbers, whatever its heading.
    has_file_names = any(_is_file_name(row.get_text("photo")) for row in table.rows[:HEADER_SEARCH_LINES])
    if not has_file_names and (headings := _find_file_name_headings(first_lines)):
        columns = COLUMNS | {"photo": [*headings, *COLUMNS["photo"]]}
        table = _apply_estimates(find_table(sheets, columns, alternatives=AXIS_PAIRS, path=path))
    if "photo" not in table.headings:
        raise InputError("no column identifies each row's photo. Head that column 'photo' or 'ID'.", path=path)
    metashape_crs = _read_metashape_crs(path) if sheets[0].separator else None
    is_metashape = bool(metashape_crs) or table.headings["photo"].replace(" ", "") in ("#PhotoID", "#Label")
    rows = list(filter(_is_data_row, table.rows))
    return PoseTable(path, table.headings, rows, metashape_crs or _find_stated_crs(lines), is_metashape)


def _apply_estimates(table: Table) -> Table:
    """Metashape exports its adjusted pose beside the recorded one. A photo that it could not align has none."""
    if not {"x_est", "y_est"} <= table.headings.keys():
        return table
    axes = find_coordinate_pair(table.headings) or ("x", "y")
    targets = ESTIMATE_COLUMNS | {"x_est": axes[0], "y_est": axes[1]}
    targets = {estimate: column for estimate, column in targets.items() if estimate in table.headings}
    # Recorded angles of another convention than the estimates' must not outrank those.
    superseded = set(ANGLE_COLUMNS) - {*targets.values()} if {*targets.values()} & {*ANGLE_COLUMNS} else set()
    rows = [
        replace(row, cells={**row.cells, **{column: row.get_text(estimate) for estimate, column in targets.items()}})
        if row.get_text("x_est")
        else row
        for row in table.rows
    ]
    headings = {column: table.headings[estimate] for estimate, column in targets.items()} | table.headings
    return Table({name: heading for name, heading in headings.items() if name not in superseded}, rows)


def _read_metashape_crs(path: Path) -> str | None:
    match = _METASHAPE_CRS_LINE.search(read_text(path, max_bytes=CRS_SEARCH_BYTES))
    if not match:
        return None
    code = _WKT_CODE.search(match[1])
    crs = f"EPSG:{code[1]}" if code else match[1]
    try:
        parse_crs(crs)
    except InputError:
        message = "its CoordinateSystem is local or unknown. Export the cameras in WGS 84 or a map grid."
        raise InputError(message, path=path) from None
    return crs


def _find_file_name_headings(lines: list[list[str]]) -> list[str]:
    """Return the other cells of the columns that contain file names."""
    indices = sorted({index for cells in lines for index, cell in enumerate(cells) if _is_file_name(cell)})
    column_cells = [cells[index] for cells in lines for index in indices if index < len(cells)]
    return [cell for cell in column_cells if cell and not _is_file_name(cell)]


def _is_data_row(row: Row) -> bool:
    """Exclude comments, and footers such as a total or a signature, which fill one cell."""
    return row.get_text("photo")[:1] not in ("", "#") and sum(map(bool, row.cells.values())) > 1


def _is_file_name(cell: str) -> bool:
    return cell.lower().endswith(PHOTO_SUFFIXES + RAW_SUFFIXES)


def _parse_without_header(path: Path, lines: list[TableLine]) -> PoseTable:
    crs = _find_stated_crs(lines)
    data_lines = [(number, [cell for cell in cells if cell]) for number, cells in lines if _is_position_row(cells)]
    if not data_lines or (crs is None and any(len(cells) > len(HEADERLESS_COLUMNS) for _, cells in data_lines)):
        raise InputError(
            "its columns can't be identified. Add a header row such as "
            "'photo, latitude, longitude, altitude, yaw, pitch, roll' (or easting, northing; or omega, phi, kappa).",
            path=path,
        )
    columns = ODM_GEO_COLUMNS if crs else HEADERLESS_COLUMNS
    rows = [Row(path, number, dict(zip(columns, cells, strict=False))) for number, cells in data_lines]
    return PoseTable(path, {name: name for row in rows for name in row.cells}, rows, crs)


def _is_position_row(cells: list[str]) -> bool:
    try:
        return len(cells) > 2 and not cells[0].startswith("#") and None not in map(parse_number, cells[1:3])
    except ValueError:
        return False


def _find_stated_crs(lines: list[TableLine]) -> str | None:
    return next(filter(None, (parse_crs_line(" ".join(cells)) for _, cells in lines[:CRS_SEARCH_LINES])), None)


def parse_crs_line(text: str) -> str | None:
    """Return the coordinate system that the first line of an ODM file names."""
    match = _CRS_LINE.fullmatch(" ".join(text.split()))
    if match and match["zone"]:
        return f"EPSG:{(32600 if match['hemisphere'].upper() == 'N' else 32700) + int(match['zone'])}"
    return match[0] if match else None


def _read_mrk(path: Path) -> PoseTable:
    """Fields are identified by their suffixes, since their order varies. The position includes the lever arm."""
    names = {"Lat": "latitude", "Lon": "longitude", "Ellh": "altitude", "Q": "rtkflag"}
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        cells = {names[suffix]: value for value, suffix in _MRK_FIELD.findall(line[:MAX_MRK_LINE_LENGTH])}
        if sigmas := _MRK_SIGMAS.search(line[:MAX_MRK_LINE_LENGTH]):
            cells["accuracy"] = max(sigmas.groups(), key=lambda text: (text.find("."), text))
        if {"latitude", "longitude"} <= cells.keys():
            rows.append(Row(path, number, {"photo": line.split()[0], **cells}))
    return PoseTable(path, {name: name for row in rows for name in row.cells}, rows)


def _remove_single_quotes(cells: list[str]) -> list[str]:
    """Some tools enclose text in single quotes. Rejoin such text if it was split at its spaces."""
    line = re.sub(r"(?<![^\0])'([^']*)'(?![^\0])", lambda quoted: quoted[1].replace("\0", " "), "\0".join(cells))
    return line.split("\0")
