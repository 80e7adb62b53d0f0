"""Builds a survey's route from its options: the through route in a centreline file, and the chainage along it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from permway.errors import InputError, attach_parameter
from permway.geo.chainage import parse_chainage
from permway.geo.chainage_scale import NOTATION_BY_UNIT_M, ChainageScale, find_direction, fit_posts, infer_unit_m
from permway.geo.crs import CoordinateArrays, find_datum_shift
from permway.geo.network import Network
from permway.geo.posts import read_posts
from permway.geo.routing import ThroughRoute, find_through_route
from permway.survey.datums import describe_datum_shift
from permway.survey.records import Fact, Notice
from permway.survey.route_records import ChainageSource, NearbyTrack, Route
from permway.survey.store import Store

CENTRELINE_CODES = ("centreline", "centreline_datum", "centreline_gap", "parallel_track")
SCALE_CODES = ("chainage_source", "chainage_jump", "measures_unused", "post_disagrees", "posts_distant")
# Chosen by inspection.
MAX_POST_OFFSET_M = 50.0  # a post farther from the route belongs to another line
POST_MARGIN_M = 5000.0  # beyond the survey's ends; farther posts may be those of the next line
MAX_POST_EXTRAPOLATION_M = 1000.0
NEARBY_TRACK_RADIUS_M = 200.0
MAX_BACKWARD_FRACTION = 0.02  # of the length over which a centreline's measures may run the other way


@dataclass(frozen=True)
class RouteUpdate:
    """A route, and the records that go with it. `replaced_codes` are those of the diagnostics that it supersedes."""

    route: Route
    tracks: list[NearbyTrack] | None = None  # None keeps those that are stored
    diagnostics: list[Fact | Notice] = field(default_factory=list)
    replaced_codes: tuple[str, ...] = ()

    def write(self, store: Store) -> None:
        for code in self.replaced_codes:
            store.delete(Fact, code=code)
            store.delete(Notice, code=code)
        store.replace(Route, [self.route])
        if self.tracks is not None:
            store.replace(NearbyTrack, self.tracks)
        store.write(self.diagnostics)


def read_route(store: Store) -> Route | None:
    return next(iter(store.read(Route)), None)


def delete_route(store: Store) -> None:
    for code in (*CENTRELINE_CODES, *SCALE_CODES):
        store.delete(Fact, code=code)
        store.delete(Notice, code=code)
    store.delete(Route)
    store.delete(NearbyTrack)


def build_route(
    network: Network | None,
    positions: CoordinateArrays | None = None,
    *,
    where: str = "",
    posts: Path | None = None,
    start: str | None = None,
    crs: str | None = None,
    previous: Route | None = None,
) -> RouteUpdate | None:
    """`positions` are the latitudes (n,) and longitudes (n,) of what the survey looked at, if it has any.

    Chainage comes from `posts`, or `start` (that of the route's first point), or else as it did in `previous`, or else
    from the centreline's measures. Return None if there is neither a `network` nor a `previous` route.
    """
    if where and not network:
        raise InputError(
            "--centreline-where chooses in a centreline file. Add --centreline.", parameter="centreline_where"
        )
    through_route = find_through_route(network, positions, where) if network else None
    if network and through_route:
        centreline = through_route.centreline
        route = Route(network.path.name, tuple(centreline.latitudes.tolist()), tuple(centreline.longitudes.tolist()))
        tracks = _list_nearby_tracks(network, through_route, positions)
        update = RouteUpdate(route, tracks, list(_describe_route(network, through_route)), CENTRELINE_CODES)
    elif previous and (posts or start):
        update = RouteUpdate(Route(previous.name, previous.latitudes, previous.longitudes))
    elif posts or start:
        parameter = "posts" if posts else "start"
        raise InputError(f"--{parameter} gives the chainage along a centreline. Add --centreline.", parameter=parameter)
    else:
        return RouteUpdate(previous) if previous else None

    route = update.route
    if previous and not (posts or start):
        start = previous.sample_chainage if previous.chainage_source == "start" else None
        if previous.chainage_source == "posts":
            route = replace(previous, name=route.name, latitudes=route.latitudes, longitudes=route.longitudes)
    diagnostics: list[Fact | Notice] = []
    if posts or route.posts_name:
        with attach_parameter("posts"):
            route = _add_posts(route, posts, crs) if posts else route
            route, diagnostics = _fit_to_posts(route, positions, posts or Path(route.posts_name))
    elif start:
        with attach_parameter("start"):
            chainage = parse_chainage(start)
        route = _add_scale(route, "start", ChainageScale(np.zeros(1), np.array([chainage.metres]), 1))
        route = replace(route, sample_chainage=start)
        diagnostics = [Fact("chainage_source", "Chainage from", f"{start} at the centreline's first point")]
    elif through_route:
        route, diagnostics = _fit_to_measures(route, through_route.measures)
    return RouteUpdate(route, update.tracks, update.diagnostics + diagnostics, update.replaced_codes + SCALE_CODES)


def _describe_route(network: Network, route: ThroughRoute) -> Iterator[Fact | Notice]:
    name, centreline = network.path.name, route.centreline
    middle_latitude, middle_longitude = np.ravel(centreline.interpolate(centreline.length_m / 2)).tolist()
    if shift := find_datum_shift(network.source_crs, middle_latitude, middle_longitude):
        yield Notice("centreline_datum", name, describe_datum_shift(shift, "The centreline may lie that far off."))
    if len(network.polylines) == 1:
        yield Fact("centreline", "Centreline", name)
        return
    labels = [network.polylines[index].label for index in route.polyline_indices]
    text = (
        f"{name}: {len(labels):,} of its {len(network.polylines):,} lines, {centreline.length_m / 1000:,.2f} km "
        f"from {centreline.latitudes[0]:.5f}, {centreline.longitudes[0]:.5f}"
    )
    label = max(dict.fromkeys(labels), key=labels.count)
    yield Fact("centreline", "Centreline", f"{text} ({label})" if label else text, headline=True)
    if route.has_parallel_track:
        message = "Another through route lies near the survey. The nearer was taken; --centreline-where chooses."
        yield Notice("parallel_track", name, message)
    if route.gaps_m:
        distance_m, length_m = max(route.gaps_m, key=lambda gap: gap[1])
        message = f"Gaps bridged by a straight line: {len(route.gaps_m)}. The longest is {length_m:.0f} m"
        yield Notice("centreline_gap", name, f"{message}, at {distance_m:,.0f} m along the route.")


def _list_nearby_tracks(network: Network, route: ThroughRoute, positions: CoordinateArrays | None) -> list[NearbyTrack]:
    tracks, on_route = [], set(route.polyline_indices)
    for index in network.find_nearby_polylines(*positions, NEARBY_TRACK_RADIUS_M) if positions else ():
        polyline = network.polylines[index]
        if index not in on_route:
            name = f"{polyline.label or 'other track'} (feature {polyline.feature_number})"
        else:
            name = polyline.label or ("through route" if len(on_route) < len(network.polylines) else "")
        longitudes, latitudes = map(tuple, polyline.vertices[:, :2].T.tolist())
        tracks.append(NearbyTrack(name, latitudes, longitudes))
    return tracks if any(track.name for track in tracks) else []


def _add_scale(route: Route, source: ChainageSource, scale: ChainageScale) -> Route:
    return replace(
        route,
        chainage_source=source,
        knot_distances_m=tuple(scale.distances_m.tolist()),
        knot_chainages_m=tuple(scale.chainages_m.tolist()),
        direction=scale.direction,
    )


def _add_posts(route: Route, path: Path, crs: str | None) -> Route:
    posts = read_posts(path, route.centreline, crs)
    return replace(
        route,
        sample_chainage=str(posts[0].chainage),
        posts_name=path.name,
        post_latitudes=tuple(post.latitude for post in posts),
        post_longitudes=tuple(post.longitude for post in posts),
        post_chainages_m=tuple(post.chainage.metres for post in posts),
    )


def _fit_to_posts(route: Route, positions: CoordinateArrays | None, path: Path) -> tuple[Route, list[Fact | Notice]]:
    centreline, degrees = route.centreline, (route.post_latitudes, route.post_longitudes)
    distances_m, offsets_m = centreline.locate(*degrees)
    surveyed_m = np.array([0, centreline.length_m])
    if positions:
        surveyed_m = centreline.locate(*np.compress(np.isfinite(positions[0]), positions, axis=1))[0]
    is_used = centreline.compute_distances_m(*degrees) < MAX_POST_OFFSET_M
    if is_used.sum() < 2:  # A short centreline can end before the next post.
        beyond_m = np.abs(distances_m - distances_m.clip(0, centreline.length_m))
        is_used = (np.abs(offsets_m) < MAX_POST_OFFSET_M) & (beyond_m < MAX_POST_EXTRAPOLATION_M)
    if is_used.sum() < 2:
        raise InputError(
            f"{is_used.sum()} of its {len(is_used)} posts stand within {MAX_POST_OFFSET_M:.0f} m of the centreline, "
            "and two are needed. Check the file and --crs.",
            path=path,
        )
    separations_m = np.abs(distances_m - distances_m.clip(surveyed_m.min(), surveyed_m.max()))
    is_relevant = separations_m <= separations_m[is_used].min() + POST_MARGIN_M
    is_distant = ~is_used & (separations_m == 0) & (np.abs(offsets_m) < MAX_POST_EXTRAPOLATION_M)
    is_used &= is_relevant if (is_used & is_relevant).sum() >= 2 else True
    distances_m, chainages_m = distances_m[is_used], np.array(route.post_chainages_m)[is_used]
    if not (fit := fit_posts(distances_m, chainages_m)):
        message = "its chainages don't match the distances between its posts. Check their unit and their line."
        raise InputError(message, path=path)

    names = [route.notation.format(chainage_m) for chainage_m in chainages_m.tolist()]
    text = f"{len(names) - len(fit.unused_indices)} posts in {path.name}, {_describe_direction(fit.scale)}"
    diagnostics: list[Fact | Notice] = [Fact("chainage_source", "Chainage from", text, headline=True)]
    for index in fit.unused_indices:
        expected = route.notation.format(float(fit.scale.to_chainage_m(distances_m[index])))
        message = f"The post {names[index]} disagrees with its neighbours, which put it at {expected}. It was not used."
        diagnostics.append(Notice("post_disagrees", path.name, message))
    for index in fit.doubtful_indices:
        message = f"The post {names[index]} disagrees a little with its neighbours. It was used; check it."
        diagnostics.append(Notice("post_disagrees", path.name, message))
    for before, after in fit.unplaced_jumps:
        spacing_m = distances_m[after] - distances_m[before]
        message = (
            f"The posts {names[before]} and {names[after]} stand {spacing_m:,.0f} m apart, "
            "so chainage jumps, and the jump was put midway. List its position twice, once with each chainage."
        )
        diagnostics.append(Notice("chainage_jump", path.name, message))
    if is_distant.any():
        listed = ", ".join(map(route.notation.format, np.compress(is_distant, route.post_chainages_m)[:10]))
        message = f"Not used, since they stand over {MAX_POST_OFFSET_M:.0f} m from the centreline: {listed}."
        diagnostics.append(Notice("posts_distant", path.name, message))
    if (
        beyond_m := max(distances_m.min() - surveyed_m.min(), surveyed_m.max() - distances_m.max())
    ) > MAX_POST_EXTRAPOLATION_M:
        message = f"The survey runs {beyond_m / 1000:.1f} km beyond the outermost post. Chainage there is extrapolated."
        diagnostics.append(Notice("posts_distant", path.name, message))
    return _add_scale(route, "posts", fit.scale), diagnostics


def _fit_to_measures(route: Route, measures: np.ndarray) -> tuple[Route, list[Fact | Notice]]:
    """`measures` is as in `ThroughRoute`."""
    # Shapefiles write "no data" as a number below -1e38.
    distances_m, values = measures[np.abs(measures[:, 1]) < 1e37].T
    if len(np.unique(values)) < 2:
        return route, []
    unit_m = infer_unit_m(distances_m, values)
    chainages_m = values * (unit_m or 1.0)
    direction = find_direction(distances_m, chainages_m)
    backward_m = np.diff(distances_m)[direction * np.diff(chainages_m) <= 0].sum()
    is_restarted = len(np.unique(distances_m[values == 0].round())) > 1  # each polyline measures only itself
    if not unit_m or is_restarted or backward_m > MAX_BACKWARD_FRACTION * np.ptp(distances_m):
        message = "Its measures (M values) don't run along the route as a chainage does, so they were not used."
        return route, [Notice("measures_unused", route.name, message)]
    scale = ChainageScale(distances_m, chainages_m, direction)
    route = replace(_add_scale(route, "measures", scale), sample_chainage=NOTATION_BY_UNIT_M[unit_m].format(0))
    text = f"the measures in {route.name}, {_describe_direction(scale)}"
    return route, [Fact("chainage_source", "Chainage from", text, headline=True)]


def _describe_direction(scale: ChainageScale) -> str:
    return f"{'rising' if scale.direction > 0 else 'falling'} the way the centreline is drawn"
