"""Simulated exports of a railway network: a curved line with loops, sidings and crossovers, cut up and shuffled."""

import json
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from permway.geo.crs import LocalGrid

GRID = LocalGrid(52.0, 20.0)
TRACK_SPACING_M = 4.5


def to_degrees(positions):
    """Positions are complex: east + north * 1j, in metres."""
    return GRID.to_degrees(np.real(positions), np.imag(positions))


def write_network(path, *polylines):
    """Each polyline is its positions, or a pair of those and its attributes."""
    features = [
        {
            "type": "Feature",
            "properties": attributes,
            "geometry": {"type": "LineString", "coordinates": np.transpose(to_degrees(positions)[::-1]).tolist()},
        }
        for positions, attributes in (each if isinstance(each, tuple) else (each, {}) for each in polylines)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


@dataclass
class SimulatedNetwork:
    axis: np.ndarray  # the surveyed track, at every metre
    polylines: list

    def get_positions(self, distances_m, left_m=0.0):
        indices = np.asarray(distances_m, int)
        tangents = np.gradient(self.axis)[indices]
        return self.axis[indices] + 1j * left_m * tangents / np.abs(tangents)


def simulate_network(seed, length_m=6000, is_double=False, is_tagged=False, gap_probability=0.1):
    random = np.random.default_rng(seed)
    curvatures = np.repeat(random.choice([0, 0, 1, -1], length_m // 500 + 1) / random.uniform(600, 3000), 500)
    network = SimulatedNetwork(np.exp(1j * (curvatures[: length_m + 1].cumsum() + random.uniform(0, 6))).cumsum(), [])

    def add_track(knots_m, left_m, attributes, piece_count=1):
        distances_m = np.union1d(np.arange(knots_m[0], knots_m[-1], 20), knots_m)
        positions = network.get_positions(distances_m, np.interp(distances_m, knots_m, left_m))
        positions += random.normal(0, 0.1, (len(positions), 2)) @ (1, 1j)
        cuts = np.unique([0, *random.integers(0, len(positions), piece_count - 1), len(positions) - 1])
        for first, last in pairwise(cuts):
            piece = positions[first : last + 1].copy()
            if first and random.random() < gap_probability:
                piece[0] += random.uniform(-0.1, 0.5) * (piece[1] - piece[0])
            network.polylines.append((piece[:: -1 if random.random() < 0.2 else 1], attributes if is_tagged else {}))

    add_track([0, length_m], [0, 0], {"ref": "9", "track": "1"}, length_m // 150)
    if is_double:
        add_track([0, length_m], [TRACK_SPACING_M] * 2, {"ref": "9", "track": "2"}, length_m // 150)
    for start_m in range(200, length_m - 1200, 1100):
        start_m += int(random.integers(200))
        loop_m = int(random.integers(300, 700))
        add_track(np.add(start_m, [0, 50, loop_m - 50, loop_m]), [0, -4.5, -4.5, 0], {"service": "siding"}, 3)
        add_track(np.add(start_m, [100, 150, 280]), [-4.5, -9, -9], {"service": "spur"})
        if is_double:
            add_track(np.add(start_m, [720, 780]), random.permutation([0, TRACK_SPACING_M]), {"service": "crossover"})
    crossing = (
        network.axis[length_m // 2] + np.linspace(-900, 900, 40) * np.exp(1j) * np.diff(network.axis)[length_m // 2]
    )
    network.polylines.append((crossing, {"ref": "31"} if is_tagged else {}))
    network.polylines = [network.polylines[index] for index in random.permutation(len(network.polylines))]
    return network
