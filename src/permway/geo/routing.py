"""Finds the through route that a survey followed in a network of tracks.

Each track near the survey is extended both ways into a candidate route. Loops, crossovers and sidings are then
discarded, and the survey's positions choose among the rest. The thresholds were tuned on simulated networks.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from permway.errors import InputError
from permway.geo.centreline import Centreline
from permway.geo.crs import WGS84, CoordinateArrays
from permway.geo.network import THROUGH_KEY, Network, Polyline, Selection
from permway.geo.track_graph import JOIN_TOLERANCE_M, TrackGraph

MAX_ROUTE_DISTANCE_M = 1000.0  # beyond any detector's range
CORRIDOR_M = 30.0  # a position counts for every track that is at most this much farther than its nearest
MAX_POSITION_DISTANCE_M = 150.0  # beyond that of the nearest position; farther ones are in transit
POSITION_CELL_M, MAX_POSITION_COUNT = 20.0, 1000
MAX_SEED_COUNT = 16
MIN_MERGE_PENALTY = 50.0
LOOKAHEAD_M = 2000.0  # a branch that is longer than this is no better for it
MAX_LOOP_M = 3000.0  # a longer one is a second track
MIN_COVERAGE_RATIO = 0.9  # of the best candidate's
MIN_LENGTH_RATIO = 0.2  # of the longest candidate's, where the survey has no positions
CLOSE_RATIO, CLOSE_MARGIN_M = 2.0, 1.0  # the runner-up must be this much farther from the survey
# Costs and rewards per metre of track.
UNSURVEYED_COST, MINOR_COST, UNSELECTED_COST = 2.0, 1.0, 20.0
COVERAGE_REWARD, MINOR_REWARD = 10.0, 0.25
_MIN_VERTEX_SPACING_M = 0.05


@dataclass(frozen=True)
class ThroughRoute:
    centreline: Centreline  # from the end from which most of it is drawn
    measures: np.ndarray  # (vertices of the polylines, 2): each one's distance along it, and its stored measure or NaN
    polyline_indices: list[int]  # into the network's, in order
    gaps_m: list[tuple[float, float]]  # the start and length of each gap that was bridged
    has_parallel_track: bool = False  # another through route was considered, and lay farther from the survey


@dataclass(frozen=True)
class _Candidate:
    nodes: list[int]
    coverage: int  # the number of positions that count for it
    lengths_m: dict[int, float]  # by segment
    penalty: float  # of all its moves
    is_minor: bool  # by its seed's attributes

    @property
    def length_m(self) -> float:
        return sum(self.lengths_m.values())

    def is_subsidiary_to(self, other: _Candidate) -> bool:
        """Whether this is `other`, diverted for a short way through a loop, a crossover or a siding."""
        shared_m = sum(self.lengths_m[segment] for segment in self.lengths_m.keys() & other.lengths_m.keys())
        own_m, other_own_m = self.length_m - shared_m, other.length_m - shared_m
        is_worse = min(own_m, LOOKAHEAD_M) - self.penalty < min(other_own_m, LOOKAHEAD_M) - other.penalty
        return shared_m > 0 and own_m < MAX_LOOP_M and is_worse


def find_through_route(network: Network, positions: CoordinateArrays | None = None, where: str = "") -> ThroughRoute:
    """`positions` are the survey's latitudes (n,) and longitudes (n,), in any order; NaN is ignored.

    Raise InputError, with the values of `where` that would settle it, if the choice is not clear.
    """
    selection = network.select_polylines(where)
    if len(network.polylines) == 1:
        return _join_vertices([network.polylines[0].vertices], [0])
    graph = TrackGraph(network.polylines)
    search = _RouteSearch(graph, selection, _thin_positions(graph, positions))
    candidates = _discard_subsidiary(search.list_candidates(), has_positions=len(search.points) > 0)
    routes = [_build_route(graph, candidate.nodes) for candidate in candidates]
    if not len(search.points):
        if second_best := next((route for route in routes[1:] if _is_distinct(route, routes[0])), None):
            raise _create_choice_error(
                network, where, routes[0], second_best, "the survey has no positions to choose by"
            )
        return routes[0]
    degrees = graph.grid.to_degrees(*shapely.get_coordinates(search.points).T)
    if routes[0].centreline.compute_distances_m(*degrees).min() > MAX_ROUTE_DISTANCE_M:
        return routes[0]  # the caller reports the distance, which is the fault
    return _choose_nearest(network, where, routes, degrees)


def _thin_positions(graph: TrackGraph, positions: CoordinateArrays | None) -> np.ndarray:
    """Return (n, 2) on the graph's grid: the mean position in each cell, so that a halt has no extra weight."""
    positions_m = np.column_stack(graph.grid.to_metres(*positions)) if positions else np.empty((0, 2))
    positions_m = positions_m[np.isfinite(positions_m).all(axis=1)]
    _, cells, counts = np.unique(positions_m // POSITION_CELL_M, axis=0, return_inverse=True, return_counts=True)
    means_m = np.column_stack([np.bincount(cells, column, len(counts)) / counts for column in positions_m.T])
    return means_m[:: 1 + len(means_m) // MAX_POSITION_COUNT]


class _RouteSearch:
    """A set of positions is an integer with one bit for each, so a route that doubles back gains nothing."""

    def __init__(self, graph: TrackGraph, selection: Selection, positions_m: np.ndarray) -> None:
        self._graph, self._lines = graph, graph.build_segment_lines()
        self._is_selected = selection.is_selected[graph.polyline_indices]
        self._is_required = selection.is_required[graph.polyline_indices]
        self.points = shapely.points(positions_m)
        self._position_sets = [0] * len(graph.lengths_m)
        self._reward_per_position = 0.0
        surveyed_m = self._assign_positions() if len(positions_m) else graph.lengths_m
        factors = 1 + MINOR_COST * graph.is_minor + UNSELECTED_COST * ~self._is_selected
        costs = graph.lengths_m * factors + UNSURVEYED_COST * (graph.lengths_m - surveyed_m).clip(0)
        move_costs = costs[graph.targets // 2] + graph.penalties + (1 + UNSURVEYED_COST) * graph.gaps_m
        self._matrix = csr_array((move_costs, (graph.sources, graph.targets)), shape=(2 * len(costs),) * 2)
        moves = zip(graph.sources.tolist(), graph.targets.tolist(), strict=True)
        self._penalties = dict(zip(moves, graph.penalties.tolist(), strict=True))
        self._rewards = (graph.lengths_m * np.where(graph.is_minor, MINOR_REWARD, 1) * self._is_selected).tolist()

    def _assign_positions(self) -> np.ndarray:
        """Fill the segments' position sets, and return the length (segments,) of each that lies in the corridor."""
        selected_tree = shapely.STRtree(self._lines[self._is_selected])
        _, distances_m = selected_tree.query_nearest(self.points, return_distance=True, all_matches=False)
        is_near = distances_m < distances_m.min() + MAX_POSITION_DISTANCE_M
        self.points, radii_m = self.points[is_near], distances_m[is_near] + CORRIDOR_M
        point_indices, segments = shapely.STRtree(self._lines).query(self.points, "dwithin", radii_m)
        for point_index, segment in zip(point_indices.tolist(), segments.tolist(), strict=True):
            self._position_sets[segment] |= 1 << point_index
        extent_m = np.hypot(*np.ptp(shapely.get_coordinates(self.points), axis=0))
        self._reward_per_position = COVERAGE_REWARD * float(extent_m) / len(self.points)
        surveyed_m, segments = np.zeros(len(self._lines)), np.unique(segments)
        corridor = shapely.union_all(shapely.buffer(self.points, radii_m, quad_segs=4))
        surveyed_m[segments] = shapely.length(shapely.intersection(self._lines[segments], corridor))
        return surveyed_m

    def list_candidates(self) -> list[_Candidate]:
        candidates: list[_Candidate] = []
        explored: set[int] = set()
        for seed in self._rank_seeds():
            if seed not in explored and len(candidates) < MAX_SEED_COUNT:
                ahead = self._trim_at_line_end(self._extend_route(2 * seed, {seed}))
                behind = self._trim_at_line_end(self._extend_route(2 * seed + 1, {node // 2 for node in ahead}))
                explored.update(node // 2 for part in (ahead, behind) for node in self._trim_at_merge(part))
                nodes = [node ^ 1 for node in reversed(behind[1:])] + ahead
                selected_indices = np.flatnonzero(self._is_selected[np.array(nodes) // 2])
                nodes = nodes[selected_indices[0] : selected_indices[-1] + 1]
                segments = [node // 2 for node in nodes]
                lengths_m = dict(zip(segments, self._graph.lengths_m[segments].tolist(), strict=True))
                penalty = sum(self._penalties[move] for move in pairwise(nodes))
                coverage = self._unite_positions(segments).bit_count()
                candidates.append(_Candidate(nodes, coverage, lengths_m, penalty, self._graph.is_minor[seed]))
        return candidates

    def _rank_seeds(self) -> list[int]:
        """Return segments: running lines first, then those beside most of the survey, then the longest."""
        counts = np.array([position_set.bit_count() for position_set in self._position_sets])
        order = np.lexsort((-self._graph.lengths_m, -counts, self._graph.is_minor))
        order = order[self._is_required[order]]
        return (order[counts[order] > 0] if counts[order].any() else order).tolist()

    def _unite_positions(self, segments: list[int] | set[int]) -> int:
        position_set = 0
        for segment in segments:
            position_set |= self._position_sets[segment]
        return position_set

    def _trim_at_line_end(self, nodes: list[int]) -> list[int]:
        """Beyond the survey, a route enters a siding or a crossover only if its own line goes on after that."""
        segments = np.array(nodes) // 2
        is_minor, names = self._graph.is_minor[segments], self._graph.line_names[segments]
        is_needed = ((names == names[0]) & ~is_minor) | [bool(self._position_sets[each]) for each in segments]
        indices = np.flatnonzero(is_minor & (np.arange(len(nodes)) > np.flatnonzero(is_needed).max(initial=0)))
        return nodes[: indices[0]] if len(indices) and not is_minor[0] else nodes

    def _trim_at_merge(self, nodes: list[int]) -> list[int]:
        """Return the leading nodes, from any of which the search would find the same route."""
        merges = (index for index, move in enumerate(pairwise(nodes), 1) if self._penalties[move] > MIN_MERGE_PENALTY)
        return nodes[: next(merges, len(nodes))]

    def _extend_route(self, start: int, used_segments: set[int]) -> list[int]:
        """Walk the tree of cheapest paths from node `start`, taking the best branch at each junction."""
        costs, parents = dijkstra(self._matrix, indices=start, return_predecessors=True)
        order, parents = np.argsort(costs)[1 : np.isfinite(costs).sum()].tolist(), parents.tolist()
        position_sets = {start: self._unite_positions(used_segments)}
        for node in order:
            position_sets[node] = position_sets[parents[node]] | self._position_sets[node // 2]
        # Of each subtree: the greatest coverage and length that can be reached in it.
        coverages = {node: position_set.bit_count() for node, position_set in position_sets.items()}
        reaches_m = dict.fromkeys(position_sets, 0.0)
        best_children: dict[int, tuple[float, int]] = {}
        for node in reversed(order):
            parent, reach_m = parents[node], reaches_m[node] + self._rewards[node // 2]
            score = (
                self._reward_per_position * coverages[node] + min(reach_m, LOOKAHEAD_M) - self._penalties[parent, node]
            )
            best_children[parent] = max(best_children.get(parent, (-np.inf, node)), (score, node))
            coverages[parent] = max(coverages[parent], coverages[node])
            reaches_m[parent] = max(reaches_m[parent], reach_m)
        nodes, used_segments = [start], set(used_segments)
        while nodes[-1] in best_children and (node := best_children[nodes[-1]][1]) // 2 not in used_segments:
            nodes.append(node)
            used_segments.add(node // 2)
        if len(nodes) > 1 and nodes[-1] not in best_children:  # a leaf of the tree need not be a dead end
            return nodes[:-1] + self._extend_route(nodes[-1], used_segments)
        return nodes


def _discard_subsidiary(candidates: list[_Candidate], has_positions: bool) -> list[_Candidate]:
    """Return those that could be the through route, the likeliest first."""
    min_coverage = MIN_COVERAGE_RATIO * max(each.coverage for each in candidates)
    min_length_m = 0 if has_positions else MIN_LENGTH_RATIO * max(each.length_m for each in candidates)
    candidates = [each for each in candidates if each.coverage >= min_coverage and each.length_m >= min_length_m]
    candidates = [each for each in candidates if not each.is_minor] or candidates
    candidates.sort(key=lambda each: each.penalty)
    return [each for each in candidates if not any(map(each.is_subsidiary_to, candidates))] or candidates


def _build_route(graph: TrackGraph, nodes: list[int]) -> ThroughRoute:
    segments = np.array(nodes) // 2
    drawn_lengths_m = graph.lengths_m[segments] * np.where(np.array(nodes) % 2, -1, 1)
    # In a tie, the file's first polyline decides.
    if (round(drawn_lengths_m.sum()) or drawn_lengths_m[segments.argmin()]) < 0:
        nodes, segments = [node ^ 1 for node in reversed(nodes)], segments[::-1]
    return _join_vertices([graph.get_vertices(node) for node in nodes], graph.polyline_indices[segments].tolist())


def _join_vertices(parts: list[np.ndarray], polyline_indices: list[int]) -> ThroughRoute:
    longitudes, latitudes, measures = np.vstack(parts).T
    steps_m = np.r_[0, WGS84.line_lengths(longitudes, latitudes)]
    distances_m = steps_m.cumsum()
    joints = np.cumsum([len(part) for part in parts[:-1]], dtype=int)
    gaps_m = [(distances_m[joint - 1], steps_m[joint]) for joint in joints if steps_m[joint] > JOIN_TOLERANCE_M]
    degrees = np.delete([latitudes, longitudes], joints[steps_m[joints] < _MIN_VERTEX_SPACING_M], axis=1)
    return ThroughRoute(
        Centreline(*degrees), np.c_[distances_m, measures], list(dict.fromkeys(polyline_indices)), gaps_m
    )


def _is_distinct(route: ThroughRoute, other: ThroughRoute) -> bool:
    degrees = route.centreline.interpolate(np.linspace(0, route.centreline.length_m, MAX_POSITION_COUNT))
    return bool(other.centreline.compute_distances_m(*degrees).max() > JOIN_TOLERANCE_M)


def _choose_nearest(
    network: Network, where: str, routes: list[ThroughRoute], positions: CoordinateArrays
) -> ThroughRoute:
    def compare_routes(first: ThroughRoute, second: ThroughRoute) -> tuple[float, float] | None:
        """Return the survey's mean offset from each, where they differ. Passes on opposite sides cancel."""
        distances_m, offsets_m = first.centreline.locate(*positions)
        feet = first.centreline.interpolate(distances_m)
        if not (differs := np.abs(second.centreline.locate(*feet)[1]) > JOIN_TOLERANCE_M).any():
            return None
        return abs(offsets_m[differs].mean()), abs(second.centreline.locate(*positions)[1][differs].mean())

    best = routes[0]
    for route in routes[1:]:
        if (offsets_m := compare_routes(best, route)) and offsets_m[1] < offsets_m[0]:
            best = route
    has_parallel_track = False
    for route in routes:
        if route is not best and (offsets_m := compare_routes(best, route)):
            has_parallel_track = True
            if offsets_m[1] < CLOSE_RATIO * offsets_m[0] + CLOSE_MARGIN_M:
                cause = "the survey lies {:.1f} m from one and {:.1f} m from another".format(*offsets_m)
                raise _create_choice_error(network, where, best, route, cause)
    return replace(best, has_parallel_track=has_parallel_track)


def _create_choice_error(
    network: Network, where: str, first: ThroughRoute, second: ThroughRoute, cause: str
) -> InputError:
    def describe_choice(route: ThroughRoute, other: ThroughRoute) -> str:
        own_indices = sorted(set(route.polyline_indices) - set(other.polyline_indices)) or route.polyline_indices
        own = [network.polylines[index] for index in own_indices]
        others = [network.polylines[index] for index in other.polyline_indices]
        shared_count = len(route.polyline_indices) - len(own)
        condition = None if shared_count else next(_iter_distinguishing_conditions(own, others), None)
        condition = condition or f"{THROUGH_KEY}={max(own, key=lambda each: len(each.vertices)).feature_number}"
        return f'"{where} and {condition}"' if where else f'"{condition}"'

    choices = describe_choice(first, second), describe_choice(second, first)
    message = f"holds several through routes, and {cause}. Choose with --centreline-where {' or '.join(choices)}"
    if THROUGH_KEY in "".join(choices):
        message += f" (the first lies to the {_describe_side(first, second)})"
    return InputError(f"{message}.", path=network.path, parameter="centreline_where")


def _describe_side(route: ThroughRoute, other: ThroughRoute) -> str:
    """Return the compass direction in which `route` lies from `other`."""
    latitudes, longitudes = route.centreline.interpolate(np.linspace(0, route.centreline.length_m, 50))
    distances_m = other.centreline.locate(latitudes, longitudes)[0].clip(0, other.centreline.length_m)
    bearings_deg, _, separations_m = WGS84.inv(*other.centreline.interpolate(distances_m)[::-1], longitudes, latitudes)
    quadrants = (np.round(bearings_deg[separations_m >= np.median(separations_m)] / 90) % 4).astype(int)
    return ("north", "east", "south", "west")[Counter(quadrants.tolist()).most_common(1)[0][0]]


def _iter_distinguishing_conditions(own: list[Polyline], others: list[Polyline]) -> Iterator[str]:
    """Yield each NAME=VALUE that all of `own` have and none of `others`; a line's or track's name comes first."""
    for name, value in sorted(own[0].attributes.items(), key=lambda item: item[1] not in own[0].identity):
        if all(each.attributes.get(name) == value for each in own) and all(
            each.attributes.get(name) != value for each in others
        ):
            yield f"{name}={value}"
