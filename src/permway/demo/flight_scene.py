"""A simulated electrified double track and its assets. World coordinates are metres east, north and up."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from permway.arrays import FloatArray

CLASSES = ("mast", "signal", "crossing_light", "barrier", "weights")
ORIGIN_ALTITUDE_M = 100.0
MARGIN_M = 150.0  # track beyond each end of the flight, so that no photo shows its end

# The layout was chosen by inspection, to resemble a main line.
MAX_BEARING_CHANGE_RAD, CURVE_SCALE_M = 0.4, 320  # their ratio is the minimum radius, 800 m
GRADIENT_SCALE_M = 400
FIRST_MAST_M = 45.0
MAST_SPACING_RANGE_M = (48, 62)
MAST_OFFSET_M = 5.2
MAST_STAGGER_M = 0.7  # at most, along the track
WEIGHTS_PROBABILITY, TWIN_MAST_PROBABILITY = 0.25, 0.08  # per mast
WEIGHTS_DISTANCE_M, TWIN_MAST_DISTANCE_M = 0.7, 4  # from their mast
SIGNAL_PROBABILITY, CROSSING_PROBABILITY = 0.3, 0.15  # per span
MIDSPAN_RANGE_M = (18, 28)  # from a mast to a signal or crossing
SIGNAL_OFFSET_M, BARRIER_OFFSET_M, CROSSING_LIGHT_OFFSET_M = 5.0, 7.5, 9.0
CROSSING_WIDTH_M = 10

Colour = tuple[int, int, int]  # BGR
STEEL, BLACK, WHITE, RED = (190, 185, 180), (35, 35, 35), (240, 240, 240), (45, 45, 215)


@dataclass(frozen=True)
class Cuboid:
    """One upright component of an asset."""

    bottom_m: float
    top_m: float
    width_m: float  # across the track
    length_m: float  # along it
    colour: Colour


CUBOIDS_BY_CLASS = {
    "mast": [Cuboid(0, 0.4, 0.7, 0.7, (150, 160, 165)), Cuboid(0.4, 9, 0.45, 0.45, STEEL)],
    "signal": [
        Cuboid(0, 3.8, 0.25, 0.25, STEEL),
        Cuboid(3.8, 4.5, 0.9, 0.4, BLACK),
        Cuboid(4.5, 5.2, 0.9, 0.4, (90, 230, 60)),
        Cuboid(5.2, 6, 0.9, 0.4, BLACK),
    ],
    "crossing_light": [
        Cuboid(0, 1.9, 0.25, 0.25, WHITE),
        Cuboid(1.9, 2.6, 1.2, 0.3, BLACK),
        Cuboid(2.6, 3.4, 1.2, 0.3, (30, 200, 250)),
    ],
    "barrier": [
        Cuboid(0, 1, 0.7, 0.7, STEEL),
        *(Cuboid(z, z + 1, 0.35, 0.35, (WHITE, RED)[z % 2]) for z in range(1, 6)),
    ],
    "weights": [Cuboid(1 + z / 2, 1.5 + z / 2, 0.6, 0.6, ((45, 70, 120), (30, 45, 75))[z % 2]) for z in range(4)],
}
UNIT_CUBE_CORNERS = np.array(list(product((-0.5, 0.5), (-0.5, 0.5), (0, 1))))  # (8, 3): along, across, up


@dataclass(frozen=True)
class SceneAsset:
    class_name: str
    along_m: float
    offset_m: float  # to the right
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Alignment:
    """The centreline, sampled every metre."""

    along_m: FloatArray  # (samples,)
    points_m: FloatArray  # (samples, 3)
    bearings_rad: FloatArray  # (samples,)

    def interpolate_bearing_rad(self, along_m: ArrayLike) -> FloatArray:
        return np.interp(np.asarray(along_m), self.along_m, self.bearings_rad)

    def to_world(self, along_m: ArrayLike, offset_m: ArrayLike = 0.0, height_m: ArrayLike = 0.0) -> FloatArray:
        """Return the world points (..., 3) of track coordinates, which broadcast to (...)."""
        along_m, offset_m, height_m = np.broadcast_arrays(along_m, offset_m, height_m)
        east_m, north_m, ground_m = (np.interp(along_m, self.along_m, axis) for axis in self.points_m.T)
        bearing_rad = self.interpolate_bearing_rad(along_m)
        east_m = east_m + offset_m * np.cos(bearing_rad)
        north_m = north_m - offset_m * np.sin(bearing_rad)
        return np.stack([east_m, north_m, ground_m + height_m], axis=-1)

    def compute_corners_m(self, asset: SceneAsset) -> FloatArray:
        """Return the world points (cuboids, 8, 3) of the asset's corners."""
        cuboids = CUBOIDS_BY_CLASS[asset.class_name]
        sizes_m = np.array([[(cuboid.length_m, cuboid.width_m, cuboid.top_m - cuboid.bottom_m)] for cuboid in cuboids])
        bottoms_m = np.array([[cuboid.bottom_m] for cuboid in cuboids]) * asset.scale
        along_m, offset_m, height_m = np.moveaxis(UNIT_CUBE_CORNERS * sizes_m * asset.scale, -1, 0)
        return self.to_world(asset.along_m + along_m, asset.offset_m + offset_m, height_m + bottoms_m)


def generate_alignment(length_m: float, max_gradient: float, rng: np.random.Generator) -> Alignment:
    """Both the bearing and the gradient vary sinusoidally."""
    along_m = np.arange(-MARGIN_M, length_m + MARGIN_M)
    mean_bearing_rad, curve_phase, gradient_phase = rng.uniform(0, 2 * np.pi, 3)
    bearings_rad = mean_bearing_rad + MAX_BEARING_CHANGE_RAD * np.sin(along_m / CURVE_SCALE_M + curve_phase)
    gradients = max_gradient * np.cos(along_m / GRADIENT_SCALE_M + gradient_phase)
    points_m = np.column_stack([np.sin(bearings_rad), np.cos(bearings_rad), gradients]).cumsum(axis=0)
    points_m = points_m - points_m[int(MARGIN_M)] + (0, 0, ORIGIN_ALTITUDE_M)
    return Alignment(along_m, np.asfortranarray(points_m), bearings_rad)  # np.interp would copy a strided column


def generate_assets(length_m: float, size_sigma: float, rng: np.random.Generator) -> list[SceneAsset]:
    assets = []
    along_m = FIRST_MAST_M
    last_crossing_m = length_m - CROSSING_WIDTH_M
    while along_m < last_crossing_m:
        for offset_m in (-MAST_OFFSET_M, MAST_OFFSET_M):
            mast_m = along_m + rng.uniform(-MAST_STAGGER_M, MAST_STAGGER_M)
            assets.append(SceneAsset("mast", mast_m, offset_m))
            sample = rng.random()
            if sample < WEIGHTS_PROBABILITY:
                assets.append(SceneAsset("weights", mast_m - WEIGHTS_DISTANCE_M, offset_m))
            elif sample < WEIGHTS_PROBABILITY + TWIN_MAST_PROBABILITY:
                assets.append(SceneAsset("mast", mast_m + TWIN_MAST_DISTANCE_M, offset_m))
        midspan_m = along_m + rng.uniform(*MIDSPAN_RANGE_M)
        sample = rng.random()
        if sample < SIGNAL_PROBABILITY and midspan_m < length_m:
            assets.append(SceneAsset("signal", midspan_m, float(rng.choice([-SIGNAL_OFFSET_M, SIGNAL_OFFSET_M]))))
        elif sample > 1 - CROSSING_PROBABILITY and midspan_m < last_crossing_m:
            assets += _build_crossing(midspan_m)
        along_m += rng.uniform(*MAST_SPACING_RANGE_M)
    return [replace(asset, scale=rng.lognormal(0, size_sigma)) for asset in assets]


def _build_crossing(start_m: float) -> list[SceneAsset]:
    end_m = start_m + CROSSING_WIDTH_M
    light_positions_m = product((start_m, end_m), (-CROSSING_LIGHT_OFFSET_M, CROSSING_LIGHT_OFFSET_M))
    return [
        *(SceneAsset("crossing_light", along_m, offset_m) for along_m, offset_m in light_positions_m),
        SceneAsset("barrier", start_m, -BARRIER_OFFSET_M),
        SceneAsset("barrier", end_m, BARRIER_OFFSET_M),
    ]
