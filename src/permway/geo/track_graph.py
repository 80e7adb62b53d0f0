"""A network as a graph of the moves that a train can make.

The polylines are laid end to end on one axis, so that a single number, the station, names any point on any of them.
They are cut at every junction into segments. Segment i is node 2i in its drawn direction, and node 2i + 1 against it.
Map positions are complex numbers: east + north * 1j, in metres. The costs were tuned on simulated networks.
"""

from collections.abc import Sequence

import numpy as np
import shapely
from scipy.spatial import KDTree

from permway.geo.crs import LocalGrid
from permway.geo.network import Polyline

JOIN_TOLERANCE_M = 2.0  # less than the spacing of parallel tracks
MAX_GAP_M = 500.0  # between two dead ends, as where an export lacks a viaduct
MAX_JUNCTION_GAP_M = 30.0  # where either end touches another track
MAX_GAP_OFFSET_M, MAX_GAP_OFFSET_FRACTION = 4.0, 0.02  # sideways, from the arc that continues the track
MAX_TURNOUT_DEG = 45.0
MAX_CORNER_DEG = 120.0  # where the track has no other continuation
HEADING_CHORD_M = 25.0  # about a turnout's length
# Costs of a move, in metres of track.
DEFLECTION_COST_PER_DEG = 40.0
OFFSET_COST_PER_M = 100.0
POLYLINE_CHANGE_COST = 30.0
ATTRIBUTE_CHANGE_COST = 100.0
MINOR_CHANGE_COST = 500.0
_STATION_DECIMALS = 2
_POLYLINE_SEPARATION_M = 1.0  # on the station axis


class TrackGraph:
    """`sources`, `targets`, `gaps_m` and `penalties` describe the moves between nodes, and have shape (moves,).

    A move's penalty is zero where it is the natural continuation, seen from both of its sides.
    """

    def __init__(self, polylines: Sequence[Polyline]) -> None:
        self._vertices = np.vstack([polyline.vertices for polyline in polylines])
        owners = np.repeat(np.arange(len(polylines)), [len(polyline.vertices) for polyline in polylines])
        self.grid = LocalGrid.from_positions(self._vertices[:, 1], self._vertices[:, 0])
        east_m, north_m = self.grid.to_metres(self._vertices[:, 1], self._vertices[:, 0])
        self._positions = east_m + 1j * north_m
        steps_m = np.where(np.diff(owners), _POLYLINE_SEPARATION_M, np.abs(np.diff(self._positions)))
        self._stations = np.r_[0, steps_m.cumsum()].round(_STATION_DECIMALS)
        first_indices = np.searchsorted(owners, np.arange(len(polylines)))
        self._bounds = np.c_[self._stations[first_indices], self._stations[np.r_[first_indices[1:], 0] - 1]]

        contacts = self._find_contacts(shapely.linestrings(east_m, north_m, indices=owners))
        cuts = np.unique(np.r_[self._bounds.ravel(), contacts.ravel()])
        is_segment = self._find_owners(cuts[:-1]) == self._find_owners(cuts[1:])
        self._segment_bounds = np.c_[cuts[:-1], cuts[1:]][is_segment]
        self.polyline_indices = self._find_owners(self._segment_bounds[:, 0])  # (segments,)
        self.lengths_m = np.ptp(self._segment_bounds, axis=1)  # (segments,)
        self.is_minor = np.array([polyline.is_minor for polyline in polylines])[self.polyline_indices]
        identities = np.array([polyline.identity for polyline in polylines])[self.polyline_indices]

        # By node. A node's entry is the exit of its reverse, whose index differs in the lowest bit.
        self._exit_stations = self._segment_bounds[:, ::-1].ravel()
        self._exits = self._interpolate_positions(self._exit_stations)
        behind = self._exit_stations - HEADING_CHORD_M * np.tile([1, -1], len(self.lengths_m))
        behind = behind.clip(*self._bounds[self.polyline_indices.repeat(2)].T)
        self._headings = np.exp(1j * np.angle(self._exits - self._interpolate_positions(behind)))
        self.line_names = identities[:, 0]  # (segments,)
        self._set_moves(self._bridge_gaps(self._join_contacts(np.r_[contacts, np.c_[cuts, cuts]])), identities)

    def get_vertices(self, node: int) -> np.ndarray:
        """Return (n, 3), as in `Polyline`, in the node's direction."""
        start, end = self._segment_bounds[node // 2]
        first, last = np.searchsorted(self._stations, start, "right") - 1, np.searchsorted(self._stations, end)
        stations, vertices = self._stations[first : last + 1], self._vertices[first : last + 1].copy()
        vertices[:, 0] = np.unwrap(vertices[:, 0], period=360)
        vertices[[0, -1]] = np.transpose([np.interp([start, end], stations, column) for column in vertices.T])
        return vertices[:: -1 if node % 2 else 1]

    def build_segment_lines(self) -> np.ndarray:
        """Return a shapely line on `grid` for each segment."""
        stations = np.union1d(self._stations, self._segment_bounds)
        first, last = np.searchsorted(stations, self._segment_bounds).T
        counts = last - first + 1
        indices = np.arange(counts.sum()) + np.repeat(first - (counts.cumsum() - counts), counts)
        positions = self._interpolate_positions(stations[indices])
        return np.asarray(
            shapely.linestrings(positions.real, positions.imag, indices=np.arange(len(counts)).repeat(counts))
        )

    def _find_owners(self, stations: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._bounds[:, 0], stations, "right") - 1

    def _interpolate_positions(self, stations: np.ndarray) -> np.ndarray:
        return np.interp(stations, self._stations, self._positions)

    def _find_contacts(self, lines: np.ndarray) -> np.ndarray:
        """Return pairs of stations (n, 2) where an end touches another polyline, or two share a vertex."""
        ends = self._interpolate_positions(self._bounds.ravel())
        points = shapely.points(ends.real, ends.imag)
        end_indices, line_indices = shapely.STRtree(lines).query(points, "dwithin", JOIN_TOLERANCE_M)
        is_other = end_indices // 2 != line_indices
        end_indices, line_indices = end_indices[is_other], line_indices[is_other]
        starts, stops = self._bounds[line_indices].T
        touched = (starts + shapely.line_locate_point(lines[line_indices], points[end_indices])).round(
            _STATION_DECIMALS
        )
        # Rounding must not leave a sliver of a segment at an end.
        sliver_m = 2 * 10.0**-_STATION_DECIMALS
        touched = np.select([touched < starts + sliver_m, touched > stops - sliver_m], [starts, stops], touched)
        order = np.argsort(self._positions, kind="stable")
        shared = np.flatnonzero(np.diff(self._positions[order]) == 0)
        contacts = np.r_[
            np.c_[self._bounds.ravel()[end_indices], touched], self._stations[np.c_[order[shared], order[shared + 1]]]
        ]
        return np.unique(np.r_[contacts, contacts[:, ::-1]], axis=0)

    def _join_contacts(self, contacts: np.ndarray) -> np.ndarray:
        """Return the moves (n, 2), from a node to a node, that are possible at `contacts`."""
        nodes_by_exit: dict[float, list[int]] = {}
        for node, station in enumerate(self._exit_stations.tolist()):
            nodes_by_exit.setdefault(station, []).append(node)
        pairs = [
            (source, other ^ 1)
            for station, other_station in contacts.tolist()
            for source in nodes_by_exit.get(station, ())
            for other in nodes_by_exit.get(other_station, ())
            if source != other
        ]
        moves = np.unique(np.array(pairs, int).reshape(-1, 2), axis=0)
        sources, targets = moves.T
        deflections_deg = self._compute_deflections_deg(sources, targets)
        is_smooth = (deflections_deg < MAX_TURNOUT_DEG) | (
            self._exit_stations[sources] == self._exit_stations[targets ^ 1]
        )
        is_corner = ~np.isin(sources, sources[is_smooth]) & ~np.isin(targets, targets[is_smooth])
        return moves[is_smooth | (is_corner & (deflections_deg < MAX_CORNER_DEG))]

    def _bridge_gaps(self, moves: np.ndarray) -> np.ndarray:
        """Return `moves` and, from each polyline's end, those to the ends that lie in line with it."""
        is_dead_end = ~np.isin(np.arange(len(self._exits)), moves[:, 0])
        ends = np.flatnonzero(np.isin(self._exit_stations, self._bounds))
        pairs = []
        for nodes, radius_m in ((ends[is_dead_end[ends]], MAX_GAP_M), (ends, MAX_JUNCTION_GAP_M)):
            tree = KDTree(np.c_[self._exits.real, self._exits.imag][nodes])
            pairs.append(nodes[tree.query_pairs(radius_m, output_type="ndarray")])
        sources, others = np.vstack(pairs).T
        # Between two ends that both continue end to end lies a short polyline, not a gap.
        is_joined = np.isin(np.arange(len(self._exits)), moves[np.isin(moves[:, 1] ^ 1, ends), 0])
        sources, others = np.compress(~(is_joined[sources] & is_joined[others]), [sources, others], axis=1)
        chords = self._compute_chords(sources, others ^ 1)
        is_aligned = (
            (self._compute_deflections_deg(sources, others ^ 1) < MAX_TURNOUT_DEG)
            & (chords.real > -MAX_GAP_OFFSET_M)
            & (np.abs(chords.imag) < MAX_GAP_OFFSET_M + MAX_GAP_OFFSET_FRACTION * np.abs(chords))
        )
        is_in_line = (np.abs(chords.imag) < JOIN_TOLERANCE_M) & (chords.real > 0)
        bridges = np.c_[sources, others ^ 1][is_aligned & (is_in_line | (is_dead_end[sources] & is_dead_end[others]))]
        return np.unique(np.r_[moves, bridges, bridges[:, ::-1] ^ 1], axis=0)

    def _compute_deflections_deg(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.abs(np.angle(-self._headings[targets ^ 1] / self._headings[sources], deg=True))

    def _compute_chords(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return each move's displacement relative to its mean heading. On an arc, the imaginary part is zero."""
        mean_headings = self._headings[sources] - self._headings[targets ^ 1]
        return (self._exits[targets ^ 1] - self._exits[sources]) * np.exp(-1j * np.angle(mean_headings))

    def _set_moves(self, moves: np.ndarray, identities: np.ndarray) -> None:
        self.sources, self.targets = moves.T
        before, after = moves.T // 2
        chords = self._compute_chords(self.sources, self.targets)
        self.gaps_m = np.abs(chords)
        costs = (
            DEFLECTION_COST_PER_DEG * self._compute_deflections_deg(self.sources, self.targets)
            + OFFSET_COST_PER_M * np.abs(chords.imag)
            + self.gaps_m
            + POLYLINE_CHANGE_COST * (self.polyline_indices[before] != self.polyline_indices[after])
            + ATTRIBUTE_CHANGE_COST * (identities[before] != identities[after]).sum(axis=1)
            + MINOR_CHANGE_COST * (self.is_minor[before] != self.is_minor[after])
        )
        self.penalties = np.zeros(len(moves))
        for nodes in (self.sources, self.targets):
            min_costs = np.full(len(self._exits), np.inf)
            np.minimum.at(min_costs, nodes, costs)
            self.penalties += costs - min_costs[nodes]
