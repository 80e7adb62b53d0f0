"""Each bay's coordinates and chainage in a cloud's survey, from the stations along its track."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from itertools import batched

import numpy as np

from permway.arrays import get_column
from permway.ballast.locator import MAX_CENTRELINE_OFFSET_M
from permway.ballast.settings import LocationSettings
from permway.errors import InputError, attach_parameter
from permway.geo.chainage import parse_chainage
from permway.geo.crs import CoordinateArrays, parse_crs
from permway.geo.network import read_network
from permway.survey.ballast_records import Bay, TrackLocation, TrackStation
from permway.survey.records import Fact
from permway.survey.route_records import Route
from permway.survey.routes import RouteUpdate, build_route

_BATCH_SIZE = 4096  # bays; bounds memory
_DEGREE_DECIMALS, _GRID_DECIMALS = 7, 3  # about 1 cm, and 1 mm


class CloudLocator:
    """Reads and validates the location on construction, so that an invalid option fails before the long work."""

    def __init__(
        self,
        location: LocationSettings,
        has_map: bool,
        previous: TrackLocation | None = None,
        previous_route: Route | None = None,
    ) -> None:
        """What `location` does not give is kept from the two previous records."""
        for name in "end", "ties", "gpx":
            if getattr(location, name):
                raise InputError(f"--{name} refers to frames, and a cloud has none. Omit it.", parameter=name)
        if location.centreline and not has_map:
            message = "The cloud has no coordinate system, so a centreline can't be placed in it. Survey it with --crs."
            raise InputError(message, parameter="crs")
        previous = previous if previous and not location.posts else TrackLocation()
        start = location.centreline_start or location.start
        if location.centreline and previous.start and not (start or previous_route):
            raise InputError(
                f"{previous.start} is the chainage where the track starts in the cloud, but with --centreline it would "
                "be that of the line's first point. Give that with --start, or give --posts or --replace-location.",
                parameter="start",
            )
        start = start or previous.start
        self.record = TrackLocation(start, falling=location.falling or previous.falling)
        with attach_parameter("start"):
            self._start = parse_chainage(start) if start else None
        if self.record.falling and (location.posts or not start):
            raise InputError("--falling needs a --start, and no --posts. Check them.", parameter="falling")
        self.grid_crs = location.crs if location.crs and parse_crs(location.crs).is_projected else ""
        self._location, self._previous_route = location, previous_route
        self.network = read_network(location.centreline, location.crs) if location.centreline else None
        self.route_update: RouteUpdate | None = None
        if not self.network:
            self.choose_route(None)

    @property
    def route(self) -> Route | None:
        return self.route_update.route if self.route_update else None

    @property
    def has_chainage(self) -> bool:
        return bool(self._start or self.route)

    def choose_route(self, positions: CoordinateArrays | None) -> None:
        """`positions` are the latitudes and longitudes of the track in the cloud."""
        update = build_route(
            self.network,
            positions,
            where=self._location.centreline_where,
            posts=self._location.posts,
            start=self.record.start if self.network or self._previous_route else None,
            crs=self._location.crs,
            previous=self._previous_route,
        )
        self.route_update = update
        if update and self.record.falling:
            self.route_update = replace(update, route=replace(update.route, direction=-1))

    def choose_surveyed_route(self, stations: Sequence[TrackStation]) -> None:
        """As `choose_route`, for a finished survey. Raise InputError if the centreline is that of another line."""
        degrees = get_column(stations, "latitude"), get_column(stations, "longitude")
        self.choose_route(degrees)
        assert self.route
        if (distance_m := self.route.centreline.compute_distances_m(*degrees).min()) > MAX_CENTRELINE_OFFSET_M:
            message = f"it passes no nearer than {distance_m:,.0f} m to the surveyed track. Check the line and --crs."
            raise InputError(message, path=self._location.centreline, parameter="centreline")

    def locate_bays(self, bays: Iterable[Bay], stations: Sequence[TrackStation]) -> Iterator[Bay]:
        station_positions_m, *columns = np.array([astuple(station) for station in stations], float).T
        is_mirrored = self.record.falling
        if route := self.route:  # `judge` may be given a centreline that runs the other way
            first_m, last_m = route.centreline.locate(columns[2][[0, -1]], columns[3][[0, -1]])[0]
            is_mirrored = bool((last_m - first_m) * route.direction < 0)
        is_in_degrees = np.allclose(columns[0], columns[3], rtol=0, atol=0.01)
        decimals = [_DEGREE_DECIMALS if is_in_degrees else _GRID_DECIMALS] * 2 + [_DEGREE_DECIMALS] * 2
        for batch in batched(bays, _BATCH_SIZE, strict=False):
            positions_m = np.array([bay.position_m for bay in batch])
            values = [np.interp(positions_m, station_positions_m, column) for column in columns]
            chainages = self._compute_chainages(positions_m - station_positions_m[0], (values[2], values[3]))
            rows = np.column_stack(list(map(np.round, values, decimals, strict=True))).tolist()
            for bay, row, (chainage, chainage_m) in zip(batch, rows, chainages, strict=True):
                easting, northing, latitude, longitude = (None if np.isnan(value) else value for value in row)
                yield replace(
                    bay,
                    chainage=chainage,
                    chainage_m=chainage_m,
                    easting_m=easting,
                    northing_m=northing,
                    latitude=latitude,
                    longitude=longitude,
                    is_mirrored=is_mirrored,
                )

    def iter_diagnostics(self) -> Iterator[Fact]:
        if self._start:
            origin = "the centreline's first point" if self.route else "the start of the track in the cloud"
            direction = "falling" if self.record.falling else "rising"
            yield Fact("chainage", "Chainage", f"{direction} from {self._start} at {origin}")

    def _compute_chainages(self, along_m: np.ndarray, degrees: CoordinateArrays) -> list[tuple[str, float | None]]:
        """`along_m` is from the start of the track. With a centreline and no other source, chainage is along that."""
        if route := self.route:
            distances_m, notation = route.centreline.locate(*degrees)[0], route.notation
            chainages_m = route.scale.to_chainage_m(distances_m) if route.scale else distances_m
        elif self._start:
            notation = self._start.notation
            chainages_m = self._start.metres + (-along_m if self.record.falling else along_m)
        else:
            return [("", None)] * len(along_m)
        return [(notation.format(chainage_m), chainage_m) for chainage_m in chainages_m.round(3).tolist()]
