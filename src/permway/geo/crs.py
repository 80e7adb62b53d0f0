"""Coordinate systems. Whatever their official axis order, these take and return easting first."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from pyproj import CRS, Geod, Proj, Transformer
from pyproj.exceptions import CRSError
from pyproj.network import is_network_enabled, set_network_enabled  # type: ignore[attr-defined]
from pyproj.transformer import AreaOfInterest, TransformerGroup

from permway.errors import InputError

WGS84 = Geod(ellps="WGS84")
LATITUDE_MARGIN_DEG = 1.0  # around the area of use
LONGITUDE_MARGIN_DEG = 5.0  # wider, because national grids are extended over neighbouring zones
ENSEMBLE_ACCURACY_M = 1.0  # what PROJ states between WGS 84 and any modern datum, such as ETRS89
UNKNOWN_SHIFT_M = 100.0  # the order of a classical datum's shift, where PROJ has no transformation
CoordinateArrays = tuple[np.ndarray, np.ndarray]


@cache
def parse_crs(name: str) -> CRS:
    """`EPSG:2180`, `2180`, a PROJ string or WKT."""
    try:
        crs = CRS.from_user_input(name.strip())
    except CRSError:
        raise InputError(
            f"{name}: not a known coordinate system. Give its code, such as EPSG:2180.", parameter="crs"
        ) from None
    if not (crs.is_projected or crs.is_geographic):
        raise InputError(
            f"{name}: not a map grid or a system in degrees. Give a code such as EPSG:2180.", parameter="crs"
        )
    return crs


def is_in_area_of_use(crs: str, latitude: float, longitude: float) -> bool:
    """Return whether the position is within a margin of the system's area of use."""
    area = parse_crs(crs).area_of_use
    if area is None or not parse_crs(crs).is_projected:
        return True
    west, south, east, north = area.bounds
    is_within_longitudes = (longitude - west + LONGITUDE_MARGIN_DEG) % 360 <= (
        east - west
    ) % 360 + 2 * LONGITUDE_MARGIN_DEG
    return south - LATITUDE_MARGIN_DEG <= latitude <= north + LATITUDE_MARGIN_DEG and (
        is_within_longitudes or east - west == 360
    )


def to_degrees(crs: str, easting: ArrayLike, northing: ArrayLike) -> CoordinateArrays:
    """Return latitudes and longitudes on WGS 84, in the shape of the inputs."""
    longitude, latitude = _transform_offline(crs, easting, northing, "FORWARD")
    return latitude, longitude


def to_grid(crs: str, latitude: ArrayLike, longitude: ArrayLike) -> CoordinateArrays:
    """Return eastings and northings, in the shape of the inputs."""
    return _transform_offline(crs, longitude, latitude, "INVERSE")


def compute_grid_north_deg(crs: str, latitude: ArrayLike, longitude: ArrayLike) -> np.ndarray:
    """The true bearing of grid north: add it to a grid bearing to get a true one."""
    return np.asarray(_create_projection(crs).get_factors(longitude, latitude).meridian_convergence)


def get_height_unit_m(crs: str) -> float:
    """Return the unit of the system's vertical axis or, with none, of its map grid; otherwise 1."""
    parsed = parse_crs(crs)
    return parsed.axis_info[-1].unit_conversion_factor if len(parsed.axis_info) > 2 or parsed.is_projected else 1.0


@dataclass(frozen=True, slots=True)
class DatumShift:
    datum_name: str
    accuracy_m: float
    missing_grid_urls: tuple[str, ...]  # any of these files would improve it


def find_datum_shift(crs: str, latitude: float, longitude: float) -> DatumShift | None:
    """Return None if, at this position, the system's datum is as good as WGS 84 with the installed grid files."""
    source = parse_crs(crs).geodetic_crs
    if source is None or source.ellipsoid is None:
        return None
    with _disable_network(), warnings.catch_warnings(action="ignore"):
        area = AreaOfInterest(longitude, latitude, longitude, latitude)
        group = TransformerGroup(source.to_2d(), "EPSG:4326", always_xy=True, area_of_interest=area)
        transformer = group.transformers[0] if group.transformers else None
        is_null = not transformer or np.allclose(
            transformer.transform(longitude, latitude), (longitude, latitude), 0, 1e-7
        )
    accuracy_m = transformer.accuracy if transformer else -1
    if accuracy_m < 0:
        is_geocentric = abs(source.ellipsoid.semi_major_metre - WGS84.a) < 1
        accuracy_m = 0 if is_geocentric or not is_null else UNKNOWN_SHIFT_M
    better = [operation for operation in group.unavailable_operations if 0 <= operation.accuracy < accuracy_m]
    urls = tuple(dict.fromkeys(grid.url for each in better for grid in each.grids if grid.url and not grid.available))
    # A modern datum needs no shift. The accuracy stated for it is that of WGS 84's own definition.
    if accuracy_m <= ENSEMBLE_ACCURACY_M or (is_null and not better and accuracy_m < UNKNOWN_SHIFT_M):
        return None
    return DatumShift(source.name, accuracy_m, urls[:2])


@dataclass(frozen=True, slots=True)
class LocalGrid:
    """Metres east and north of an origin. It is conformal; the scale error is 0.02 % at 125 km east or west."""

    latitude: float
    longitude: float

    @classmethod
    def from_positions(cls, latitudes: ArrayLike, longitudes: ArrayLike) -> LocalGrid:
        mean_longitude = np.angle(np.exp(1j * np.radians(longitudes)).mean(), deg=True)
        return cls(round(float(np.mean(np.asarray(latitudes))), 6), round(float(mean_longitude), 6))

    @property
    def crs(self) -> str:
        return f"+proj=tmerc +lat_0={self.latitude} +lon_0={self.longitude} +datum=WGS84"

    def to_metres(self, latitude: ArrayLike, longitude: ArrayLike) -> CoordinateArrays:
        return to_grid(self.crs, latitude, longitude)

    def to_degrees(self, east_m: ArrayLike, north_m: ArrayLike) -> CoordinateArrays:
        return to_degrees(self.crs, east_m, north_m)


@contextmanager
def _disable_network() -> Iterator[None]:
    """If the host has enabled PROJ's network, PROJ would download datum grids, and results would depend on that."""
    was_online = is_network_enabled()
    if was_online:
        set_network_enabled(False)
    try:
        yield
    finally:
        if was_online:
            set_network_enabled(True)


def _transform_offline(crs: str, x: ArrayLike, y: ArrayLike, direction: str) -> CoordinateArrays:
    with _disable_network():
        result = _create_transformer(crs).transform(np.asarray(x, float), np.asarray(y, float), direction=direction)
    return np.asarray(result[0]), np.asarray(result[1])


@cache
def _create_transformer(crs: str) -> Transformer:
    return Transformer.from_crs(parse_crs(crs), "EPSG:4326", always_xy=True)


@cache
def _create_projection(crs: str) -> Proj:
    return Proj(parse_crs(crs))
