"""The tracks in a centreline file: polylines in any order and direction, with their attributes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from permway.errors import InputError, attach_parameter
from permway.files.tables import normalize_text
from permway.geo.crs import LocalGrid, parse_crs
from permway.geo.layers import read_features

# Attribute names, normalized. Those of OpenStreetMap come first.
NAME_ATTRIBUTES = ("name", "ref", "line", "linename", "lineid", "route", "elr", "linia", "strecke", "ligne")
TRACK_ATTRIBUTES = ("railwaytrackref", "track", "trackname", "trackid", "trid", "tor", "gleis", "voie")
ROLE_ATTRIBUTES = ("service", "usage", "type", "tracktype", "railway")
MINOR_VALUES = {"siding", "loop", "passingloop", "crossover", "spur", "yard", "headshunt"}
CLOSED_VALUES = {"abandoned", "disused", "razed", "dismantled", "proposed", "construction"}
NON_TRACK_VALUES = {"platform", "platform_edge", "station", "turntable"}  # of OpenStreetMap's `railway`
NON_TRACK_ATTRIBUTES = ("highway", "waterway", "barrier", "power", "man_made", "natural", "public_transport")
THROUGH_KEY = "through"  # `through=7` selects the track that feature 7 is a part of
MAX_LISTED_VALUES = 6
SAMPLE_SPACING_DEG = 0.015  # under 2 km


@dataclass(frozen=True)
class Polyline:
    vertices: np.ndarray  # (n, 3): longitude, latitude, and the stored measure or NaN
    feature_number: int  # from 1, in the file's order
    attributes: Mapping[str, str]  # as written; none is empty

    def get_attribute(self, *names: str) -> str:
        """Return the value of the first of the normalized `names` that it has."""
        values = {normalize_text(name): value for name, value in self.attributes.items()}
        return next((values[name] for name in names if name in values), "")

    @property
    def identity(self) -> tuple[str, ...]:
        """Its line, track and role."""
        return tuple(self.get_attribute(*names) for names in (NAME_ATTRIBUTES, TRACK_ATTRIBUTES, ROLE_ATTRIBUTES))

    @property
    def is_minor(self) -> bool:
        """Whether its attributes say that it is no running line."""
        return any(
            value.casefold().replace(" ", "") in MINOR_VALUES | CLOSED_VALUES for value in self.attributes.values()
        )

    @property
    def label(self) -> str:
        line, track, role = self.identity
        parts = (
            line,
            f"track {track}" if track.isdecimal() else track,
            role if self.is_minor or not line + track else "",
        )
        return ", ".join(dict.fromkeys(part for part in parts if part and part != "rail"))


@dataclass(frozen=True)
class Selection:
    """The polylines that `--centreline-where` chooses. Both masks have shape (polylines,)."""

    is_selected: np.ndarray
    is_required: np.ndarray  # the route passes through one of these


@dataclass(frozen=True)
class Network:
    path: Path
    polylines: Sequence[Polyline]
    source_crs: str

    def select_polylines(self, where: str) -> Selection:
        """`where` is empty, or conditions such as `ref=9 and track=1`."""
        is_selected, is_required = np.ones((2, len(self.polylines)), bool)
        for condition in filter(None, re.split(r"(?i)\s+and\s+(?=[^=]*=)", where.strip())):
            name, separator, value = (part.strip().strip("\"'") for part in condition.partition("="))
            if not separator:
                message = f"--centreline-where is {where!r}. Write it as NAME=VALUE, such as ref=9."
                raise InputError(message, parameter="centreline_where")
            if name == THROUGH_KEY:
                is_required &= [str(polyline.feature_number) == value for polyline in self.polylines]
            else:
                values = (polyline.get_attribute(normalize_text(name)).casefold() for polyline in self.polylines)
                # OpenStreetMap separates several values with semicolons.
                is_selected &= [value.casefold() in (each, *each.split(";")) for each in values]
            if not (is_selected & is_required).any():
                message = f"no line has {where}. {self._describe_attribute(name)}"
                raise InputError(message, path=self.path, parameter="centreline_where")
        return Selection(is_selected, is_selected & is_required)

    def sample_positions(self) -> list[list[float]]:
        """Return longitudes and latitudes on the tracks, about SAMPLE_SPACING_DEG apart."""
        lines = [
            shapely.LineString(np.unwrap(polyline.vertices[:, :2], period=360, axis=0)) for polyline in self.polylines
        ]
        degrees = shapely.get_coordinates(shapely.segmentize(lines, SAMPLE_SPACING_DEG))
        degrees[:, 0] = (degrees[:, 0] + 180) % 360 - 180
        return degrees[np.unique(degrees // SAMPLE_SPACING_DEG, axis=0, return_index=True)[1]].tolist()

    def find_nearby_polylines(self, latitudes: np.ndarray, longitudes: np.ndarray, radius_m: float) -> list[int]:
        """Return the indices of those within `radius_m` of any of the positions (n,)."""
        is_valid = np.isfinite(latitudes)
        grid = LocalGrid.from_positions(latitudes[is_valid], longitudes[is_valid])
        vertices = np.vstack([polyline.vertices for polyline in self.polylines])
        owners = np.repeat(np.arange(len(self.polylines)), [len(polyline.vertices) for polyline in self.polylines])
        lines = shapely.linestrings(*np.nan_to_num(grid.to_metres(vertices[:, 1], vertices[:, 0])), indices=owners)
        points = shapely.points(*grid.to_metres(latitudes[is_valid], longitudes[is_valid]))
        return np.unique(shapely.STRtree(points).query(lines, "dwithin", radius_m)[0]).tolist()

    def _describe_attribute(self, name: str) -> str:
        if values := sorted({polyline.get_attribute(normalize_text(name)) for polyline in self.polylines} - {""}):
            return f"The values of {name} include: {', '.join(values[:MAX_LISTED_VALUES])}."
        names = dict.fromkeys(name for polyline in self.polylines for name in polyline.attributes)
        return f"Its attributes include: {', '.join(list(names)[: 3 * MAX_LISTED_VALUES]) or 'none'}."


def read_network(path: Path, crs: str | None = None) -> Network:
    """`crs` applies if the file names no coordinate system."""
    if crs:
        parse_crs(crs)
    with attach_parameter("centreline"):
        features = read_features(path, crs)
    polylines = []
    for number, feature in enumerate(features, start=1):
        attributes = feature.text_properties
        for line in _iter_lines(feature.geometry):
            polylines.append(Polyline(shapely.get_coordinates(line, include_m=True), number, attributes))
    if not polylines or not all(np.isfinite(polyline.vertices[:, :2]).all() for polyline in polylines):
        raise InputError("holds no line. Export the track's centreline as a line.", path=path, parameter="centreline")
    return Network(
        path,
        [polyline for polyline in polylines if _is_track(polyline.attributes)] or polylines,
        features[0].source_crs,
    )


def _is_track(attributes: Mapping[str, str]) -> bool:
    """An export from OpenStreetMap can hold roads, fences and platforms too."""
    if "railway" in attributes:
        return attributes["railway"] not in NON_TRACK_VALUES
    return attributes.keys().isdisjoint(NON_TRACK_ATTRIBUTES)


def _iter_lines(geometry: shapely.Geometry) -> Iterator[shapely.LineString]:
    if isinstance(geometry, shapely.LineString):
        if geometry.length > 0:
            yield geometry
    elif isinstance(geometry, shapely.MultiLineString | shapely.GeometryCollection):
        for part in geometry.geoms:
            yield from _iter_lines(part)
