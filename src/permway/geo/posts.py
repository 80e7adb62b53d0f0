"""Reads posts: positions with their chainage, from a table or a GIS file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from permway.errors import InputError
from permway.files.degrees import COORDINATE_PAIRS, HEMISPHERE_COLUMNS, find_coordinate_pair, parse_coordinate
from permway.files.numbers import MISSING_VALUE_MARKERS, is_number
from permway.files.sheets import Sheet
from permway.files.tables import Row, find_table, read_table_sheets
from permway.geo.centreline import Centreline
from permway.geo.chainage import Chainage
from permway.geo.chainage_columns import CHAINAGE_ALTERNATIVES, CHAINAGE_COLUMNS, parse_row_chainage
from permway.geo.chainage_scale import NOTATION_BY_UNIT_M, infer_unit_m
from permway.geo.crs import CoordinateArrays, to_degrees
from permway.geo.layers import DRIVERS, read_features

_COLUMNS = {
    **{name: headings for name, headings in CHAINAGE_COLUMNS.items() if name != "chainage_offset"},
    "km": ("railway:position:exact", "railway:position", *CHAINAGE_COLUMNS["km"]),  # OpenStreetMap's
    "latitude": ("lat", "szerokość"),
    "longitude": ("lon", "lng", "long", "długość"),
    **HEMISPHERE_COLUMNS,
    "easting": ("east", "eastings", "e"),
    "northing": ("north", "northings", "n"),
    "x": (),
    "y": (),
}


@dataclass(frozen=True)
class Post:
    latitude: float
    longitude: float
    chainage: Chainage


def read_post_rows(path: Path, crs: str | None = None) -> list[Row]:
    """Return the rows that have a position and a chainage. A GIS file's points become rows in degrees."""
    is_layer = path.suffix.lower() in DRIVERS
    columns = _COLUMNS | ({"post": ("post", "name")} if is_layer else {})  # KML has only a placemark's name
    sheets = [_read_layer_sheet(path, crs)] if is_layer else read_table_sheets(path, columns)
    table = find_table(sheets, columns, alternatives=COORDINATE_PAIRS, path=path)
    pair = find_coordinate_pair(table.headings)
    chainage_columns = [name for (name,) in CHAINAGE_ALTERNATIVES if name in table.headings]
    if not pair or not chainage_columns:
        missing = "chainage" if pair else "latitude and longitude, or easting and northing"
        raise InputError(f"found no column for {missing}. Name the columns latitude, longitude, chainage.", path=path)
    rows = [row for row in table.rows if _has_chainage(row)]
    if rows := [row for row in rows if None not in (parse_coordinate(row, column) for column in pair)]:
        return rows
    raise InputError("holds no post. Give each a position and its chainage.", path=path)


def _has_chainage(row: Row) -> bool:
    return any(row.get_text(name).lower() not in MISSING_VALUE_MARKERS for (name,) in CHAINAGE_ALTERNATIVES)


def read_posts(path: Path, centreline: Centreline, crs: str | None = None) -> list[Post]:
    """`crs` applies if the file names none. `centreline` settles the axis order, and the unit of bare numbers."""
    rows = read_post_rows(path, crs)
    latitudes, longitudes = _parse_positions(rows, centreline, crs)
    chainages = _infer_chainages(rows, centreline.locate(latitudes, longitudes)[0]) or map(parse_row_chainage, rows)
    posts = zip(latitudes.tolist(), longitudes.tolist(), chainages, strict=True)
    return [Post(latitude, longitude, chainage) for latitude, longitude, chainage in posts if chainage]


def _read_layer_sheet(path: Path, crs: str | None) -> Sheet:
    points = [feature for feature in read_features(path, crs) if feature.geometry.geom_type in ("Point", "MultiPoint")]
    properties = [feature.text_properties for feature in points]
    names = [
        name
        for name in dict.fromkeys(name for each in properties for name in each)
        if name.casefold() not in ("latitude", "longitude")
    ]
    headings = [f"{name} (km)" if name.startswith("railway:position") else name for name in names]
    lines = [(0, ["longitude", "latitude", *headings])]
    for number, (point, values) in enumerate(zip(points, properties, strict=True), start=1):
        centre = point.geometry.centroid
        lines.append((number, [str(centre.x), str(centre.y), *(values.get(name, "") for name in names)]))
    return Sheet(path, lines)


def _parse_positions(rows: list[Row], centreline: Centreline, crs: str | None) -> CoordinateArrays:
    pair = next(pair for pair in COORDINATE_PAIRS if all(map(rows[0].get_text, pair)))
    x, y = np.array([[parse_coordinate(row, column) or 0.0 for column in pair] for row in rows]).T
    is_degrees = np.median(np.abs([x, y])) <= 360
    if not (is_degrees or crs):
        message = "its coordinates are not degrees. Give their grid with --crs EPSG:n."
        raise InputError(message, path=rows[0].path, parameter="crs")
    orders = [(y, x), (x, y)] if is_degrees or not crs else [to_degrees(crs, x, y), to_degrees(crs, y, x)]
    # An impossible position becomes a distant one, and is reported as such.
    orders = [(np.nan_to_num(north, posinf=0).clip(-90, 90), np.nan_to_num(east, posinf=0)) for north, east in orders]
    return min(orders, key=lambda degrees: centreline.compute_distances_m(*degrees).min())


def _infer_chainages(rows: list[Row], distances_m: np.ndarray) -> list[Chainage]:
    """Under a plain "chainage", 57.3 could be kilometres or miles. The posts' spacing tells; otherwise return none."""
    is_bare = all(row.headings.get("chainage", "").casefold() in ("chainage", "kilometraż") for row in rows)
    if not (is_bare and all(is_number(row.get_text("chainage")) for row in rows)):
        return []
    values = np.array([row.get_number("chainage") for row in rows], float)
    unit_m = infer_unit_m(distances_m, values)
    return [Chainage(value * unit_m, NOTATION_BY_UNIT_M[unit_m]) for value in values.tolist()] if unit_m else []
