"""A cloud's coordinate system, and the metres in which it is measured."""

from dataclasses import dataclass

import numpy as np
from laspy import LasHeader
from pyproj import CRS, Proj
from pyproj.exceptions import CRSError

from permway.geo.crs import CoordinateArrays, LocalGrid, is_in_area_of_use, parse_crs, to_degrees, to_grid

_HORIZONTAL_UNIT_KEY, _VERTICAL_UNIT_KEY = 3076, 4099  # GeoTIFF keys, which LAS used before version 1.4
_UNITS_M = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}  # by EPSG code: metre, foot and US survey foot
_MAX_SCALE_ERROR = 0.005  # national grids stay within 0.1 %; Web Mercator does not


@dataclass(frozen=True)
class DeclaredCrs:
    """What a file's header says. A unit is None where it says nothing."""

    wkt: str = ""  # empty if there is none, or it is no map grid or system in degrees
    horizontal_unit_m: float | None = None
    vertical_unit_m: float | None = None


@dataclass(frozen=True)
class CloudCrs:
    """Converts between the file's x and y, metres on a plane, and degrees. Arrays have any one shape."""

    crs: str = ""  # empty for local coordinates, which have no place on a map
    horizontal_unit_m: float = 1.0
    vertical_unit_m: float = 1.0
    local_grid: LocalGrid | None = None  # the plane, if `crs` is in degrees or distorts distances

    @property
    def name(self) -> str:
        name = parse_crs(self.crs).name if self.crs else "local, with no map position"
        return name if self.horizontal_unit_m == 1 else f"{name}, in units of {self.horizontal_unit_m:.4f} m"

    def to_metres(self, x: np.ndarray, y: np.ndarray) -> CoordinateArrays:
        if self.local_grid:
            return self.local_grid.to_metres(*to_degrees(self.crs, x, y))
        return x * self.horizontal_unit_m, y * self.horizontal_unit_m

    def to_file_units(self, east_m: np.ndarray, north_m: np.ndarray) -> CoordinateArrays:
        if self.local_grid:
            return to_grid(self.crs, *self.local_grid.to_degrees(east_m, north_m))
        return east_m / self.horizontal_unit_m, north_m / self.horizontal_unit_m

    def to_degrees(self, east_m: np.ndarray, north_m: np.ndarray) -> CoordinateArrays:
        """Return latitudes and longitudes."""
        if self.local_grid:
            return self.local_grid.to_degrees(east_m, north_m)
        unit_m = _get_unit_m(parse_crs(self.crs))
        return to_degrees(self.crs, east_m / unit_m, north_m / unit_m)


def read_declared_crs(header: LasHeader) -> DeclaredCrs:
    keys = {key.id: key.value_offset for vlr in header.vlrs.get("GeoKeyDirectoryVlr") for key in vlr.geo_keys}
    horizontal_m, vertical_m = (_UNITS_M.get(keys.get(key, 0)) for key in (_HORIZONTAL_UNIT_KEY, _VERTICAL_UNIT_KEY))
    try:
        crs = header.parse_crs()
    except CRSError:
        crs = None
    if crs is None:
        return DeclaredCrs("", horizontal_m, vertical_m)
    vertical_m = _get_vertical_unit_m(crs) or vertical_m
    if crs.is_projected or crs.is_geographic:
        return DeclaredCrs(crs.to_2d().to_wkt(), horizontal_m, vertical_m)
    return DeclaredCrs("", _get_unit_m(crs) if crs.is_engineering else horizontal_m, vertical_m)


def build_cloud_crs(crs: str, declared: DeclaredCrs, x: float, y: float) -> CloudCrs | None:
    """Return None if the point (`x`, `y`) is outside the area of `crs`. Heights are in its unit unless declared."""
    if not crs:
        unit_m = declared.horizontal_unit_m or 1.0
        return CloudCrs("", unit_m, declared.vertical_unit_m or unit_m)
    system = parse_crs(crs)
    unit_m = 1.0 if system.is_geographic else declared.horizontal_unit_m or _get_unit_m(system)
    vertical_unit_m = _get_vertical_unit_m(system) or declared.vertical_unit_m or unit_m
    scale = 1.0 if system.is_geographic else unit_m / _get_unit_m(system)
    latitude, longitude = map(float, to_degrees(crs, x * scale, y * scale))
    if not (abs(latitude) <= 90 and abs(longitude) <= 360 and is_in_area_of_use(crs, latitude, longitude)):
        return None
    if system.is_projected:
        factors = Proj(system).get_factors(longitude, latitude)
        if max(abs(factors.meridional_scale - 1), abs(factors.parallel_scale - 1)) < _MAX_SCALE_ERROR:
            return CloudCrs(crs, unit_m, vertical_unit_m)
    return CloudCrs(crs, unit_m, vertical_unit_m, LocalGrid.from_positions([latitude], [longitude]))


def _get_unit_m(crs: CRS) -> float:
    return crs.axis_info[0].unit_conversion_factor


def _get_vertical_unit_m(crs: CRS) -> float | None:
    return next((axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up"), None)
