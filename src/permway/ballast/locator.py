"""Each bay's chainage and map position.

`frame_positions_m` is each frame's position along the track, shape (frames,), NaN where it has none.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from permway.ballast.gpx import match_frames
from permway.ballast.location import add_gnss_track, read_location
from permway.ballast.recording.gnss import Coordinates, GnssTrack
from permway.ballast.settings import LocationSettings
from permway.ballast.ties import Tie
from permway.errors import InputError, attach_parameter
from permway.geo.centreline import Centreline
from permway.geo.chainage import Chainage, parse_chainage
from permway.geo.chainage_scale import ChainageScale
from permway.geo.crs import parse_crs
from permway.geo.network import read_network
from permway.survey.ballast_records import Bay, TrackLocation
from permway.survey.records import Fact, Notice
from permway.survey.route_records import Route
from permway.survey.routes import build_route

# The facts and notices that a BayLocator writes, which a new location replaces.
CHAINAGE_CODES = ("chainage", "chainage_stretched")
MAP_CODES = ("map_positions", "centreline_far_from_gpx", "frames_without_map_position")
MAX_STRETCH_FRACTION = 0.05  # several times the odometry's drift on simulated track
TIE_TOLERANCE_M = 1.0  # about one frame's field of view
MAX_EXTRAPOLATION_M = 5.0  # beyond an end of the centreline; chosen by inspection
MAX_CENTRELINE_OFFSET_M = 30.0  # more than a phone's error in a cutting
GNSS_WINDOW_M = 100.0  # over which a phone's errors are averaged; the odometry drifts by under a metre in it
_COORDINATE_DECIMALS = 7  # about 1 cm
_BATCH_SIZE = 4096  # bays; bounds memory
_MAX_LISTED_TIES = 20


class BayLocator:
    """Reads and validates the location on construction, so that an invalid option fails before the long work."""

    def __init__(
        self,
        location: LocationSettings,
        frame_numbers: Sequence[int],
        times_s: Sequence[float | None],
        gnss_track: GnssTrack | None = None,
        *,
        previous: TrackLocation | None = None,
        previous_route: Route | None = None,
    ) -> None:
        """What `location` does not give is kept from the two previous records. `gnss_track` is the recording's own."""
        self._ties_path = location.ties
        self.grid_crs = location.crs if location.crs and parse_crs(location.crs).is_projected else ""
        self._index_by_number = {number: index for index, number in enumerate(frame_numbers)}
        record = read_location(location, previous or TrackLocation(), self._index_by_number)
        if gnss_track and not record.gpx_name:
            is_covered = np.isfinite(gnss_track.interpolate_coordinates(np.array(times_s, float))).any()
            record = replace(add_gnss_track(record, gnss_track), clock_offset_s=0.0) if is_covered else record
        self.record = record
        self._ties = self._collect_ties(frame_numbers[0], frame_numbers[-1])
        self._direction = self._find_direction()
        self._frame_coordinates: Coordinates | None = None
        if record.gpx_name:
            coordinates = np.array([record.gpx_latitudes, record.gpx_longitudes])
            track = GnssTrack(name=record.gpx_name, times_s=np.array(record.gpx_times_s), coordinates=coordinates)
            with attach_parameter("gpx"):
                path = location.gpx or Path(record.gpx_name)
                self._frame_coordinates = match_frames(track, path, times_s, record.clock_offset_s)
        network = read_network(location.centreline, location.crs) if location.centreline else None
        positions = (
            None if self._frame_coordinates is None else (self._frame_coordinates[0], self._frame_coordinates[1])
        )
        self.route_update = build_route(
            network,
            positions,
            where=location.centreline_where,
            posts=location.posts,
            crs=location.crs,
            previous=previous_route,
        )
        self._route = self.route_update.route if self.route_update else None
        self._centreline = self._route.centreline if self._route else None
        self._centreline_start = None
        if record.centreline_start:
            self._centreline_start = _parse_option(record.centreline_start, "centreline_start")
            if not (self._ties and self._route) or self._route.posts_name:
                raise InputError(
                    "--centreline-start needs --centreline and the recording's own chainage, such as --start. "
                    "It can't be combined with --posts.",
                    parameter="centreline_start",
                )
        self._route_scale = self._select_route_scale()

    @property
    def has_chainage(self) -> bool:
        return bool(self._ties or self._route_scale)

    def locate_bays(self, bays: Iterable[Bay], frame_positions_m: NDArray[np.float64]) -> Iterator[Bay]:
        scale = self._build_scale(frame_positions_m)
        is_falling = scale.direction * (self._route_scale.direction if self._route_scale else 1) < 0
        for batch in batched(bays, _BATCH_SIZE, strict=False):
            positions_m = np.array([bay.position_m for bay in batch])
            coordinates = self._compute_coordinates(positions_m, scale, frame_positions_m)
            coordinates[1] = (coordinates[1] + 180) % 360 - 180
            chainages_m = self._to_chainage_m(scale.to_chainage_m(positions_m)).round(3).tolist()
            for bay, chainage_m, degrees in zip(
                batch, chainages_m, coordinates.round(_COORDINATE_DECIMALS).T.tolist(), strict=True
            ):
                latitude, longitude = (None, None) if np.isnan(degrees[0]) else degrees
                yield replace(
                    bay,
                    chainage=self._format_chainage(chainage_m) if self.has_chainage else "",
                    chainage_m=chainage_m if self.has_chainage else None,
                    latitude=latitude,
                    longitude=longitude,
                    is_mirrored=is_falling,
                )

    def compute_radii_m(
        self, positions_m: NDArray[np.float64], frame_positions_m: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return the centreline's radius at each of the rising `positions_m`, as in `BaySurface`; NaN if unknown."""
        radii_m = np.full(len(positions_m), np.nan)
        if self._centreline:
            from permway.geo.curvature import compute_radii_m

            coordinates = self._compute_coordinates(
                positions_m, self._build_scale(frame_positions_m), frame_positions_m
            )
            indices, along_m = _project_onto_centreline(self._centreline, coordinates)
            if len(indices) > 1:
                radii_m[indices] = np.copysign(1, along_m[-1] - along_m[0]) * compute_radii_m(self._centreline, along_m)
        return radii_m

    def iter_diagnostics(self, frame_positions_m: NDArray[np.float64]) -> Iterator[Fact | Notice]:
        scale = self._build_scale(frame_positions_m)
        yield from self._describe_chainage(scale)
        yield from self._describe_map_positions(scale, frame_positions_m)

    def _describe_chainage(self, scale: ChainageScale) -> Iterator[Fact | Notice]:
        if self.has_chainage:
            is_rising = scale.direction == (self._route_scale.direction if self._route_scale else 1)
            ties = "; ".join(f"frame {tie.frame_number} is {tie.chainage}" for tie in self._ties[:_MAX_LISTED_TIES])
            yield Fact(
                "chainage", "Chainage", f"{'rising' if is_rising else 'falling'}: {ties or 'along the centreline'}"
            )
        steps = (
            np.diff(scale.distances_m),
            np.abs(np.diff(scale.chainages_m)),
            pairwise(self._to_chainage_m(scale.chainages_m)),
        )
        for measured_m, given_m, (start_m, end_m) in zip(*steps, strict=True) if self._ties else ():
            if abs(given_m - measured_m) > MAX_STRETCH_FRACTION * measured_m + TIE_TOLERANCE_M:
                yield Notice(
                    "chainage_stretched",
                    "Chainage",
                    f"{self._format_chainage(start_m)} to {self._format_chainage(end_m)} is {given_m:.1f} m, but "
                    f"{measured_m:.1f} m was measured. Chainages there are stretched to fit. "
                    "If one was mistyped, correct it with `permway judge`.",
                )

    def _describe_map_positions(
        self, scale: ChainageScale, frame_positions_m: NDArray[np.float64]
    ) -> Iterator[Fact | Notice]:
        location, label = self.record, "Map positions"
        if location.gpx_name:
            yield Fact("map_positions", label, f"from {location.gpx_name}, by time")
        if self._centreline and self._frame_coordinates is not None:
            near_indices, _ = _project_onto_centreline(self._centreline, self._frame_coordinates)
            if far_count := np.isfinite(self._frame_coordinates[0]).sum() - len(near_indices):
                message = f"The centreline is far from {far_count} frames, which keep their GPX positions."
                yield Notice("centreline_far_from_gpx", label, message)
        elif self._route:
            origin = f"{self._route.name} ({self._route.latitudes[0]:.5f}, {self._route.longitudes[0]:.5f})"
            start = self._centreline_start or "the first frame, and to run the way the recording set off"
            assumption = "by chainage" if self._route_scale and self._ties else f"taken to start at {start}"
            yield Fact("map_positions", label, f"along {origin}, {assumption}", headline=True)
        if file_name := location.gpx_name or (self._route and self._route.name):
            valid_positions_m = frame_positions_m[np.isfinite(frame_positions_m)]
            latitudes, _ = self._compute_coordinates(valid_positions_m, scale, frame_positions_m)
            if uncovered_count := np.isnan(latitudes).sum():
                message = f"{file_name} doesn't cover {uncovered_count} frames. Their bays have no map position."
                yield Notice("frames_without_map_position", label, message)

    def _format_chainage(self, chainage_m: float) -> str:
        notation = self._route.notation if self._route and not self._ties else self._ties[0].chainage.notation
        return notation.format(chainage_m)

    def _to_chainage_m(self, scaled_m: NDArray[np.float64]) -> NDArray[np.float64]:
        """Complete the conversion that `_build_scale` begins."""
        return self._route_scale.to_chainage_m(scaled_m) if self._route_scale else scaled_m

    def _select_route_scale(self) -> ChainageScale | None:
        """Return the route's chainage if the recording can be located on it. With posts, it must be."""
        route = self._route
        if not (route and route.scale) or self._centreline_start:
            return None
        message = ""
        for tie in self._ties:
            distances_m = np.array(route.scale.find_distances_m(tie.chainage.metres))
            if len(distances_m) != 1:
                verb = "repeats" if len(distances_m) else "skips"
                message = f"a jump in chainage {verb} {tie.chainage}. Give that of another frame."
            elif self._frame_coordinates is None and not _is_within_length(route.centreline, distances_m).all():
                extent = " to ".join(route.format_distance(end_m) for end_m in (0, route.centreline.length_m))
                message = f"{tie.chainage} is not on the centreline, which runs from {extent}. Check both."
        if self._frame_coordinates is not None and not len(
            _project_onto_centreline(route.centreline, self._frame_coordinates)[0]
        ):
            message = f"the GPX track is nowhere within {MAX_CENTRELINE_OFFSET_M:.0f} m of the centreline. Check both."
        if message and route.posts_name:
            raise InputError(f"{route.posts_name} can't locate the recording: {message}", parameter="posts")
        return None if message else route.scale

    def _collect_ties(self, first_number: int, last_number: int) -> list[Tie]:
        location, ties = self.record, []
        if location.start:
            ties.append(Tie(first_number, _parse_option(location.start, "start")))
        for number, text, metres in zip(
            location.tie_frames, location.tie_chainages, location.tie_chainages_m, strict=True
        ):
            ties.append(Tie(number, replace(parse_chainage(text, allow_bare_decimal=True), metres=metres)))
        if location.end:
            ties.append(Tie(last_number, _parse_option(location.end, "end")))
        return ties

    def _find_direction(self) -> int:
        """Return 1 if chainage rises with the frame number, and -1 if it falls."""
        location = self.record
        points = sorted({(tie.frame_number, round(tie.chainage.metres, 1)) for tie in self._ties})
        signs = {np.sign((b[0] - a[0]) * (b[1] - a[1])) for a, b in pairwise(points)}
        if len(signs) > 1 or 0 in signs:
            message = "the chainages must all rise, or all fall, from frame to frame. Check them."
            if location.tie_frames:
                raise InputError(message, path=self._ties_path, parameter="ties")
            raise InputError(f"--start and --end: {message}", parameter="end")
        if location.falling and (1 in signs or not points):
            raise InputError(
                "--falling needs a --start, and any later chainage must be lower. Check them.", parameter="falling"
            )
        return -1 if location.falling or -1 in signs else 1

    def _build_scale(self, frame_positions_m: NDArray[np.float64]) -> ChainageScale:
        """Return the scale from positions to chainages or, where the route has those, to distances along it."""
        gnss_scale = self._fit_gnss_scale(frame_positions_m)
        if not self._ties:
            return gnss_scale or ChainageScale(np.zeros(1), np.zeros(1), 1)
        ties = sorted(self._ties, key=lambda tie: tie.frame_number)
        tie_indices = [self._index_by_number[tie.frame_number] for tie in ties]
        valid_indices = np.flatnonzero(np.isfinite(frame_positions_m))
        positions_m = np.interp(tie_indices, valid_indices, frame_positions_m[valid_indices])
        # A trolley that set off one way and then surveyed the other has its ties in descending order of position.
        direction = -self._direction if positions_m[-1] < positions_m[0] else self._direction
        positions_m, unique_indices = np.unique(positions_m, return_index=True)
        chainages_m = np.array([ties[index].chainage.metres for index in unique_indices])
        if not (self._route_scale and self._centreline):
            return ChainageScale(positions_m, chainages_m, direction)
        distances_m = np.array([self._route_scale.find_distances_m(chainage_m)[0] for chainage_m in chainages_m])
        direction *= self._route_scale.direction
        if len(distances_m) > 1:
            direction = 1 if distances_m[-1] > distances_m[0] else -1
        elif gnss_scale and not self.record.falling:
            direction = gnss_scale.direction
        elif self.record.start and not self.record.falling:  # From an end of the centreline there is only one way.
            is_at_end = np.abs(distances_m[0] - [0, self._centreline.length_m]) < MAX_EXTRAPOLATION_M
            direction = 1 if is_at_end[0] else -1 if is_at_end[1] else direction
        return ChainageScale(positions_m, distances_m, direction)

    def _fit_gnss_scale(self, frame_positions_m: NDArray[np.float64]) -> ChainageScale | None:
        """The odometry gives the distances between bays, and the GPX track where they lie on the route."""
        if not (self._route_scale and self._centreline) or self._frame_coordinates is None:
            return None
        near_indices, distances_m = _project_onto_centreline(self._centreline, self._frame_coordinates)
        positions_m = frame_positions_m[near_indices]
        if not (is_valid := np.isfinite(positions_m)).any():
            raise InputError("No frame that shows the track has a GPX position near the centreline.", parameter="gpx")
        order = np.argsort(positions_m)[: is_valid.sum()]
        positions_m, distances_m = positions_m[order], distances_m[order]
        direction = 1 if (positions_m - positions_m.mean()) @ distances_m >= 0 else -1
        window_count = 1 + int(np.ptp(positions_m) / GNSS_WINDOW_M)
        limits_m = np.linspace(positions_m[0], positions_m[-1], window_count + 1)[1:-1]
        windows = np.split(
            np.c_[positions_m, distances_m - direction * positions_m], np.searchsorted(positions_m, limits_m)
        )
        knots_m, shifts_m = np.array([np.median(window, axis=0) for window in windows if len(window)]).T
        return ChainageScale(knots_m, shifts_m + direction * knots_m, direction)

    def _compute_coordinates(
        self, positions_m: NDArray[np.float64], scale: ChainageScale, frame_positions_m: NDArray[np.float64]
    ) -> Coordinates:
        """Return the coordinates of `positions_m`, which has shape (points,)."""
        coordinates = np.full((2, len(positions_m)), np.nan)
        if self._frame_coordinates is not None:
            valid_count = np.isfinite(frame_positions_m).sum()
            order = np.argsort(frame_positions_m, kind="stable")[:valid_count]  # NaN sorts last
            for axis, frame_degrees in enumerate(self._frame_coordinates):
                coordinates[axis] = np.interp(positions_m, frame_positions_m[order], frame_degrees[order])
            if self._centreline:
                near_indices, along_m = _project_onto_centreline(self._centreline, coordinates)
                coordinates[:, near_indices] = self._centreline.interpolate(along_m)
        elif self._centreline:
            along_m = scale.to_chainage_m(positions_m)
            if self._centreline_start:
                along_m -= self._centreline_start.metres
            elif not self._route_scale:
                along_m = (along_m - scale.to_chainage_m(0)) * scale.direction
            is_covered = _is_within_length(self._centreline, along_m)
            coordinates[:, is_covered] = np.array(self._centreline.interpolate(along_m))[:, is_covered]
        return coordinates


def _parse_option(text: str, parameter: str) -> Chainage:
    with attach_parameter(parameter):
        return parse_chainage(text)


def _is_within_length(centreline: Centreline, along_m: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (along_m > -MAX_EXTRAPOLATION_M) & (along_m < centreline.length_m + MAX_EXTRAPOLATION_M)


def _project_onto_centreline(
    centreline: Centreline, coordinates: Coordinates
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the indices of the points near the centreline, and their distances along it in metres."""
    valid_indices = np.flatnonzero(np.isfinite(coordinates[0]))
    along_m, offset_m = centreline.locate(*coordinates[:, valid_indices])
    is_near = _is_within_length(centreline, along_m) & (np.abs(offset_m) < MAX_CENTRELINE_OFFSET_M)
    return valid_indices[is_near], along_m[is_near]
