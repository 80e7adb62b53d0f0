"""GIS files: GeoJSON, KML, GeoPackage and shapefile."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from shapely.errors import GEOSException

from permway.errors import InputError
from permway.geo.crs import to_degrees
from permway.limits import MAX_TEXT_BYTES, require_file

# GDAL picks a driver by content, and some of its drivers fetch what a file points to.
DRIVERS = {".geojson": "GeoJSON", ".json": "GeoJSON", ".kml": "KML", ".gpkg": "GPKG", ".shp": "ESRI Shapefile"}
ARC_STEP_DEG = "0.1"  # within 4 mm up to a radius of 10 km
SIGNATURES = {"GeoJSON": b"{", "KML": b"<kml", "GPKG": b"SQLite format 3", "ESRI Shapefile": b"\0\0\x27\x0a"}
_OTHER_TAG = re.compile(r'"([^"]+)"=>"([^"]*)"')  # GDAL's OpenStreetMap driver packs most tags into one field


@dataclass(frozen=True, slots=True)
class Feature:
    geometry: shapely.Geometry  # x is longitude, y latitude; a line keeps its measures
    properties: dict[str, object]
    source_crs: str  # as stored in the file

    @property
    def text_properties(self) -> dict[str, str]:
        """Those that are not empty, as text."""
        texts = {name: format_attribute(value) for name, value in self.properties.items()}
        texts |= dict(_OTHER_TAG.findall(texts.pop("other_tags", "")))
        return {name: text for name, text in texts.items() if text}


def format_attribute(value: object) -> str:
    """An empty field is None, NaN or NaT, and one such field makes a column of integers floating-point."""
    if value is None or (isinstance(value, float | np.generic) and value != value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def read_features(path: Path, crs: str | None = None) -> list[Feature]:
    """Read the features of every layer. `crs` applies if the file names no coordinate system."""
    require_file(path, MAX_TEXT_BYTES)
    with path.open("rb") as file:
        header = file.read(4096)
    driver = DRIVERS.get(path.suffix.lower())
    if not driver or SIGNATURES[driver] not in header or b"OGRVRT" in header:
        raise InputError("not a GeoJSON, KML, GeoPackage or shapefile. Export it as one of those.", path=path)
    if driver == "ESRI Shapefile" and not any(path.with_suffix(suffix).exists() for suffix in (".shx", ".SHX")):
        raise InputError("its .shx file is not beside it. Copy every file of the shapefile.", path=path)
    source = f"GeoJSON:{path}" if driver == "GeoJSON" else path
    try:
        with warnings.catch_warnings(action="ignore"), _refine_arcs():
            return [
                feature for name, _ in pyogrio.list_layers(source) for feature in _read_layer(path, source, name, crs)
            ]
    except (DataSourceError, DataLayerError, GEOSException) as error:
        raise InputError(f"damaged, or not {driver}. Export it again.", path=path) from error


@contextmanager
def _refine_arcs() -> Iterator[None]:
    """GDAL turns an arc into chords of 4°, which at a radius of 2 km are over 1 m off."""
    previous = pyogrio.get_gdal_config_option("OGR_ARC_STEPSIZE")
    pyogrio.set_gdal_config_options({"OGR_ARC_STEPSIZE": ARC_STEP_DEG})
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options({"OGR_ARC_STEPSIZE": previous})


def _read_layer(path: Path, source: Path | str, name: str, default_crs: str | None) -> list[Feature]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        meta, _, wkb, columns = pyogrio.raw.read(source, layer=name, force_2d=True)
    if wkb is None:
        return []
    geometries = shapely.from_wkb(wkb)
    is_measured = any(re.search("Measured.*LineString", str(warning.message)) for warning in caught)
    crs = meta["crs"] or default_crs or "EPSG:4326"
    # A GeoJSON file claims degrees even when it holds grid coordinates.
    if crs == "EPSG:4326" and (np.abs(shapely.get_coordinates(geometries)) > 360).any():
        if not default_crs:
            raise InputError(
                "its coordinates are not degrees, and it names no grid. Give --crs EPSG:n.", path=path, parameter="crs"
            )
        crs = default_crs
    geometries = shapely.transform(geometries, lambda xy: np.column_stack(to_degrees(crs, *xy.T)[::-1]))
    if is_measured:
        geometries = list(map(_attach_measures, geometries, _read_measured_geometries(source, name), strict=True))
    return [
        Feature(geometry, {field: column[row] for field, column in zip(meta["fields"], columns, strict=True)}, crs)
        for row, geometry in enumerate(geometries)
        if geometry is not None and not geometry.is_empty
    ]


def _read_measured_geometries(source: Path | str, name: str) -> np.ndarray:
    """pyogrio drops measures (M values), but GDAL's SQL still has them. The result is in the layer's coordinates."""
    column = pyogrio.read_info(source, layer=name)["geometry_name"] or "geometry"
    column, table = ('"{}"'.format(each.replace('"', '""')) for each in (column, name))
    query = f"SELECT hex(AsBinary(CastAutomagic({column}))) AS wkb FROM {table} ORDER BY rowid"
    [texts] = pyogrio.raw.read(source, sql=query, sql_dialect="SQLITE")[3]
    return shapely.from_wkb(texts, on_invalid="ignore")


def _attach_measures(geometry: shapely.Geometry | None, measured: shapely.Geometry | None) -> shapely.Geometry | None:
    if measured is None or shapely.get_num_coordinates(measured) != shapely.get_num_coordinates(geometry):
        return geometry
    # Shapely can make a measured geometry only from text.
    parts = (
        np.c_[shapely.get_coordinates(part), shapely.get_coordinates(measured_part, include_m=True)[:, 2]].tolist()
        for part, measured_part in zip(shapely.get_parts(geometry), shapely.get_parts(measured), strict=True)
    )
    texts = (",".join(f"{x} {y} {measure}" for x, y, measure in part) for part in parts)
    return shapely.from_wkt(f"MULTILINESTRING M (({'),('.join(texts)}))")
