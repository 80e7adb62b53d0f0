"""A simulated length of track: maps of height and colour, and the ground truth of each bay.

x is across the track and y along it, in metres; heights are from the rail tops. The maps have one texel per TEXEL_M,
with rows along y. The dimensions and colours that are not in the specs were chosen by inspection.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import cv2
import numpy as np

from permway.demo.track_shoulders import ShoulderSpec, iter_lineside_objects, measure_true_width_m, sample_fall_m
from permway.demo.track_weeds import WeedSpec, sample_stems

TEXEL_M = 0.005
_HALF_WIDTH_M = 1.3
_SHOULDER_MAP_WIDTH_M = 1.5  # beyond the sleepers' ends, where shoulders are simulated
LEAD_BAYS = 3  # of plain track before the first bay and after the last
RAIL_SEAT_M = -0.175  # the height of the sleepers' tops under the rails

LOW_CONDITIONS = ("low", "one-side", "edge-gap")
WET_CONDITIONS = ("water", "flooded")
OBSTACLES = ("weeds", "equipment", "check-rail", "points", "crossing", "bridge")

_Bgr = tuple[int, int, int]
_SLEEPER_WIDTHS_M = {"concrete": 0.18, "timber": 0.25, "twin-block": 0.26}
_SLEEPER_BGR = {"concrete": (165, 172, 176), "timber": (70, 88, 112), "twin-block": (150, 158, 160)}
_FASTENING_BGR = (35, 45, 70)
_RAIL_FOOT_BGR, _RAIL_HEAD_BGR, _RUNNING_BAND_BGR = (38, 48, 68), (45, 58, 82), (205, 200, 198)
_STONE_BGR, _WATER_BGR = (122, 126, 130), (120, 105, 95)
_WEED_BGR, _EQUIPMENT_BGR, _EXTRA_RAIL_BGR = (50, 125, 80), (40, 190, 220), (60, 70, 95)
_LEAF_BGR, _CABLE_BGR, _DIRT_BGR = (45, 115, 165), (30, 30, 30), (80, 98, 115)
_DIRT_LEVEL_M = 0.008  # above the stones' mean height
_ABSENT_M = -9  # the height of an object where it is absent: below everything else
_SLEEPER_REACH_M = 0.22  # the furthest from its centre line that a sleeper is drawn
_RAIL_FOOT_HALF_WIDTH_M, _RUNNING_BAND_HALF_WIDTH_M = 0.075, 0.026
_STONE_LAYER_M = 0.025  # the height of a stone that lies on a sleeper
_POSITION_SIGMA_M = 0.008  # of a sleeper, from its nominal position

# The crib's definition and the default rules, repeated here so that the ground truth is independent of the survey.
_CRIB_RAIL_MARGIN_M, _CRIB_SLEEPER_MARGIN_M = 0.1, 0.02
_SMOOTHING_TEXELS = 12
_LOW_MM, _LOW_FRACTION = 30, 0.4
_HOLLOW_MM, _HOLLOW_M2 = 60, 0.02


@dataclass(frozen=True)
class ComponentSpec:
    """The dimensions and appearance that differ between railways. Each factor multiplies a default."""

    rail_height_m: float = -RAIL_SEAT_M  # from the sleeper to the rail's top
    head_width_m: float = 0.07
    clip_m: tuple[float, float, float] = (0.165, 0.11, 0.03)  # reach from the rail's centre, width and height
    extra_width_m: float = 0.0  # added to the default for the sleeper type
    waist_m: float = 0.0  # how much narrower a concrete sleeper is in the middle
    side_slope: float = 7.0
    skew_factor: float = 1.0
    brightness_factor: float = 1.0
    speckle_factor: float = 1.0
    dip_m: float = 0.04  # how much lower a concrete sleeper is in the middle
    block_reach_m: float = 0.36  # of a twin block, inwards from the rail's centre
    tie_bar_m: tuple[float, float] = (0.08, 0.04)  # width, and depth below the blocks' tops
    overhang_m: float = 0.45  # of a sleeper, beyond the rail's centre
    stagger_m: float = 0.0  # the standard deviation of the sleepers' positions across the track
    stone_size_m: float = 0.04
    void_depth_m: float = 0.0  # of the dark gaps between stones


@dataclass(frozen=True)
class TrackSpec:
    seed: int = 0
    bay_count: int = 14
    sleepers: Literal["concrete", "timber", "twin-block"] = "concrete"
    spacing_m: float = 0.6
    gauge_m: float = 1.435
    low_probability: float = 0.4
    sleeper_stone_fraction: float = 0.01  # of the sleepers' tops
    bay_conditions: Mapping[int, str] = field(default_factory=dict)
    """By bay index, in place of a random condition: full, level, heaped, buried, or one of LOW_CONDITIONS,
    WET_CONDITIONS or OBSTACLES. A level bay is filled straight across, over the dip of concrete sleepers."""
    dead_weeds: Mapping[int, WeedSpec] = field(default_factory=dict)  # by bay index
    covered_sleepers: Collection[int] = ()  # under a layer of stone; each has the index of the bay after it
    components: ComponentSpec = ComponentSpec()
    graded: bool = False  # the drop runs smoothly through the limit from bay to bay, in place of random conditions
    fouled_fraction: float = 0.0  # of the ground, where dirt fills the voids between stones
    leaves_per_m2: float = 0.0
    cable: bool = False  # along the track's centre
    shoulders: ShoulderSpec | None = None  # without them, the ballast is level and the maps are narrow


@dataclass(frozen=True)
class SimulatedBay:
    corners_m: np.ndarray  # (4, 2): x and y of the sleepers' top edges at the crib's sides
    condition: str
    verdict: str
    drop_mm: float
    missing_litres: float
    shoulder_widths_m: tuple[float | None, ...] = ()  # at -x and +x; None where no fall can be seen


@dataclass(frozen=True)
class TrackModel:
    height_m: np.ndarray  # (rows, columns)
    colour_bgr: np.ndarray  # (rows, columns, 3), uint8
    water_mask: np.ndarray  # (rows, columns), uint8
    bays: list[SimulatedBay]  # including the lead bays
    rail_top_m: float = 0.0


class _StoneTexture(NamedTuple):
    relief_m: np.ndarray  # (rows, columns), with a mean of 0
    colour_bgr: np.ndarray  # (rows, columns, 3)
    random_values: np.ndarray  # (rows, columns): uniform from 0 to 1, and constant over each stone


def build_track(spec: TrackSpec, hard_sun: bool = False) -> TrackModel:
    builder = _TrackBuilder(spec)
    conditions = [builder.draw_ballast(index) for index in range(builder.sleeper_count - 1)]
    for index in range(builder.sleeper_count):
        builder.draw_sleeper(index, adjacent_conditions=conditions[max(index - 1, 0) : index + 1])
    builder.draw_rails()
    bays = [builder.finish_bay(index, condition) for index, condition in enumerate(conditions)]
    builder.draw_lineside()
    builder.draw_debris()
    rail_top_m = RAIL_SEAT_M + spec.components.rail_height_m
    return TrackModel(builder.height_m, builder.shade_colours(hard_sun), builder.water_mask, bays, rail_top_m)


class _TrackBuilder:
    """Draws into the maps. Sleeper i precedes bay i, and both indices include the lead bays."""

    def __init__(self, spec: TrackSpec) -> None:
        self._spec = spec
        self._rng = rng = np.random.default_rng(spec.seed)
        components = spec.components
        self.sleeper_count = count = spec.bay_count + 2 * LEAD_BAYS + 1
        self._centres_m = np.arange(count) * spec.spacing_m + rng.normal(0, _POSITION_SIGMA_M, count)
        skew_sigma = 0.015 if spec.sleepers == "timber" else 0.004
        self._skews = rng.normal(0, skew_sigma, count) * components.skew_factor
        self._crib_half_width_m = spec.gauge_m / 2 - _CRIB_RAIL_MARGIN_M
        self._y_m = (np.arange(0, self._centres_m[-1], TEXEL_M) + TEXEL_M / 2).astype(np.float32)[:, None]

        # Profiles across the track, of shape (columns,).
        self._end_m = (spec.gauge_m + components.head_width_m) / 2 + components.overhang_m
        half_width_m = round(self._end_m + _SHOULDER_MAP_WIDTH_M, 1) if spec.shoulders else _HALF_WIDTH_M
        self._x_m = (np.arange(-half_width_m, half_width_m, TEXEL_M) + TEXEL_M / 2).astype(np.float32)
        self._rail_offset_m = np.abs(self._x_m) - (spec.gauge_m + components.head_width_m) / 2  # negative inside
        dip_profile = _compute_ramp(-self._rail_offset_m, 0.15, min(0.55, spec.gauge_m / 2))
        self._dip_fraction = dip_profile * (spec.sleepers == "concrete")
        self._top_m = (RAIL_SEAT_M - components.dip_m * self._dip_fraction).astype(np.float32)
        end_width_m = _SLEEPER_WIDTHS_M[spec.sleepers] + components.extra_width_m
        self._half_width_m = (end_width_m - components.waist_m * self._dip_fraction) / 2
        self._is_between_blocks = (self._rail_offset_m <= -components.block_reach_m) & (spec.sleepers == "twin-block")
        self._staggers_m = np.random.default_rng([spec.seed, count]).normal(0, components.stagger_m, count)

        self._stones = _generate_stones(rng, (len(self._y_m), len(self._x_m)), components)
        if spec.fouled_fraction:
            self._stones = _foul_stones(self._stones, spec.fouled_fraction, rng)
        self.height_m = self._top_m + self._stones.relief_m
        if spec.shoulders:
            self.height_m -= sample_fall_m(spec.shoulders, self._x_m, self._y_m, self._end_m, rng)
        self._colour_bgr = self._stones.colour_bgr
        self.water_mask = np.zeros(self.height_m.shape, np.uint8)

    def draw_ballast(self, index: int) -> str:
        """Set one bay's ballast level, and return its condition."""
        spec = self._spec
        rng = np.random.default_rng([spec.seed, index])  # so that changing one bay changes no other
        condition = str(rng.choice(LOW_CONDITIONS)) if rng.random() < spec.low_probability else "full"
        condition = spec.bay_conditions.get(index - LEAD_BAYS, "graded" if spec.graded else condition)
        rows = _to_row_slice(self._centres_m[index], self._centres_m[index + 1])
        from_edge_m = self._y_m[rows] - self._centres_m[index] - self._half_width_m - self._skews[index] * self._x_m
        drop_m = _sample_drop_m(condition, rng, self._x_m / self._crib_half_width_m, from_edge_m)
        if condition == "graded":
            drop_m += 0.018 + 0.04 * np.sin(0.55 * index + spec.seed)
        fade = _compute_ramp(self._rail_offset_m, 0.1, spec.components.overhang_m) if spec.shoulders else 0
        self.height_m[rows] -= drop_m * (1 - fade)
        if condition == "level":
            self.height_m[rows] += RAIL_SEAT_M - self._top_m
        return condition

    def draw_sleeper(self, index: int, adjacent_conditions: list[str]) -> None:
        spec, centre_m, half_width_m = self._spec, self._centres_m[index], self._half_width_m
        rows = _to_row_slice(centre_m - _SLEEPER_REACH_M, centre_m + _SLEEPER_REACH_M)
        height_m, colour_bgr, relief_m = self.height_m[rows], self._colour_bgr[rows], self._stones.relief_m[rows]
        distance_m = np.abs(self._y_m[rows] - centre_m - self._skews[index] * self._x_m)  # from its centre line
        beyond_edge_m = np.maximum(distance_m - half_width_m, 0)
        is_sleeper = (np.abs(self._x_m - self._staggers_m[index]) < self._end_m) & ~self._is_between_blocks
        sleeper_m = np.where(is_sleeper, self._top_m - spec.components.side_slope * beyond_edge_m, _ABSENT_M)

        can_be_covered = (distance_m > half_width_m - 0.01) | ~is_sleeper | ("buried" in adjacent_conditions)
        is_covered = (height_m > sleeper_m) & can_be_covered
        if "heaped" in adjacent_conditions:
            is_covered |= (height_m > sleeper_m + 0.03) & (self._rail_offset_m < -0.25)
        if set(adjacent_conditions) == {"level"}:
            is_covered |= (height_m > sleeper_m) & (self._dip_fraction > 0.2)
        if index - LEAD_BAYS in spec.covered_sleepers:
            layer_m = self._top_m + _STONE_LAYER_M + relief_m - beyond_edge_m
            height_m[:] = np.where(distance_m < half_width_m + 0.04, np.maximum(layer_m, height_m), height_m)
            is_covered |= height_m > sleeper_m
        is_exposed_top = is_sleeper & (distance_m < half_width_m) & ~is_covered
        has_loose_stone = is_exposed_top & (self._stones.random_values[rows] < spec.sleeper_stone_fraction)
        height_m[:] = np.where(is_covered, height_m, sleeper_m + has_loose_stone * (_STONE_LAYER_M + relief_m / 2))
        sleeper_bgr = self._sample_brightness(distance_m.shape)[..., None] * _SLEEPER_BGR[spec.sleepers]
        colour_bgr[:] = np.where((is_covered | has_loose_stone)[..., None], colour_bgr, sleeper_bgr)
        self._draw_object(rows, self._compute_fastening_heights_m(distance_m), _FASTENING_BGR)

    def draw_rails(self) -> None:
        components, distance_m = self._spec.components, np.abs(self._rail_offset_m)
        foot_m = np.where(distance_m < _RAIL_FOOT_HALF_WIDTH_M, RAIL_SEAT_M + 0.025, _ABSENT_M)
        head_m = np.where(distance_m < components.head_width_m / 2, RAIL_SEAT_M + components.rail_height_m, _ABSENT_M)
        self._draw_object(slice(None), foot_m, _RAIL_FOOT_BGR)
        self._draw_object(slice(None), head_m, _RAIL_HEAD_BGR)
        self._colour_bgr[:, distance_m < _RUNNING_BAND_HALF_WIDTH_M] = _RUNNING_BAND_BGR

    def finish_bay(self, index: int, condition: str) -> SimulatedBay:
        """Measure one bay's ground truth, and then draw any water or obstacle over it."""
        x_m, side_m = self._x_m, self._crib_half_width_m
        rows = _to_row_slice(self._centres_m[index], self._centres_m[index + 1])
        start_edge_m = self._centres_m[index] + self._half_width_m + self._skews[index] * x_m
        end_edge_m = self._centres_m[index + 1] - self._half_width_m + self._skews[index + 1] * x_m
        from_start_m = self._y_m[rows] - start_edge_m
        to_end_m = end_edge_m - self._y_m[rows]
        from_edge_m = np.minimum(from_start_m, to_end_m)
        crib_mask = (from_edge_m > _CRIB_SLEEPER_MARGIN_M) & (np.abs(x_m) < side_m)
        corners = (-side_m, start_edge_m), (side_m, start_edge_m), (side_m, end_edge_m), (-side_m, end_edge_m)
        corners_m = np.array([(corner_x_m, np.interp(corner_x_m, x_m, edge_m)) for corner_x_m, edge_m in corners])
        bay = _measure_bay(corners_m, condition, 1000 * (self._top_m - self.height_m[rows]), crib_mask)
        bay = replace(bay, shoulder_widths_m=self._measure_shoulders_m(index, rows))
        if condition == "flooded":
            self._draw_water(rows, (from_edge_m > 0) & (np.abs(x_m) < side_m + 0.02))
        elif condition == "water":
            self._draw_water(rows, crib_mask & (np.abs(x_m) < 0.6 * side_m))
        elif condition in OBSTACLES:
            self._draw_obstacle(condition, rows, from_start_m, crib_mask)
        if weeds := self._spec.dead_weeds.get(index - LEAD_BAYS):
            self._draw_dead_weeds(weeds, rows, (from_edge_m > 0) & (np.abs(x_m) < weeds.half_width_m))
            return replace(bay, verdict="unknown")
        return bay

    def draw_lineside(self) -> None:
        if shoulders := self._spec.shoulders:
            for object_m, bgr in iter_lineside_objects(shoulders, self._x_m, self._end_m, self._stones.relief_m):
                self._draw_object(slice(None), RAIL_SEAT_M + object_m, bgr)

    def draw_debris(self) -> None:
        """Draw the leaves and the cable, which are no part of the ground truth."""
        spec, rng, shape = self._spec, self._rng, self.height_m.shape
        leaf_mask = np.zeros(shape, np.uint8)
        for _ in range(round(spec.leaves_per_m2 * leaf_mask.size * TEXEL_M**2)):
            centre, axes = rng.integers(shape[::-1]).tolist(), rng.integers((6, 3), (10, 6)).tolist()
            cv2.ellipse(leaf_mask, centre, axes, rng.uniform(0, 180), 0, 360, 1, cv2.FILLED)
        if spec.leaves_per_m2:
            leaves_m = cv2.dilate(self.height_m, np.ones((3, 3))) + 0.002
            self._draw_object(
                slice(None), np.where(leaf_mask & (leaves_m < RAIL_SEAT_M / 2), leaves_m, _ABSENT_M), _LEAF_BGR
            )
        if spec.cable:
            is_cable = np.abs(self._x_m - 0.05 * np.sin(self._y_m)) < 0.01
            self._draw_object(slice(None), np.where(is_cable, self._top_m + 0.02, _ABSENT_M), _CABLE_BGR)

    def shade_colours(self, hard_sun: bool) -> np.ndarray:
        illumination = 1 - np.clip(cv2.Sobel(self.height_m, -1, 1, 1, ksize=3) * 8, -0.3, 0.3)
        if hard_sun:
            illumination *= np.where(_compute_shadow_mask(self.height_m, self._rng), 0.3, 1.1)
        return np.clip(self._colour_bgr * illumination[..., None], 0, 255).astype(np.uint8)

    def _measure_shoulders_m(self, index: int, rows: slice) -> tuple[float | None, ...]:
        if not (shoulders := self._spec.shoulders):
            return ()
        drop_m = RAIL_SEAT_M - self.height_m[rows].mean(axis=0)
        x_m = self._x_m - self._staggers_m[index : index + 2].mean()
        sides = (shoulders.left, -x_m), (shoulders.right, x_m)
        return tuple(measure_true_width_m(shoulders, side, out_m - self._end_m, drop_m) for side, out_m in sides)

    def _sample_brightness(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return a sleeper's brightness factors: streaks along its length, and speckle."""
        rng, components = self._rng, self._spec.components
        streak_sigma = 0.09 if self._spec.sleepers == "timber" else 0.01
        streaks = rng.normal(1, streak_sigma, (shape[0], 6)).astype(np.float32)
        brightness = cv2.resize(streaks, shape[::-1]) * rng.normal(1, 0.07)
        return components.brightness_factor * (brightness + components.speckle_factor * rng.normal(0, 0.015, shape))

    def _compute_fastening_heights_m(self, distance_m: np.ndarray) -> np.ndarray:
        """Return the heights of a sleeper's clips and tie bar. `distance_m` is from its centre line."""
        clip_reach_m, clip_width_m, clip_height_m = self._spec.components.clip_m
        bar_width_m, bar_depth_m = self._spec.components.tie_bar_m
        is_clip = (distance_m < clip_width_m / 2) & (np.abs(self._rail_offset_m) < clip_reach_m)
        is_bar = (distance_m < bar_width_m / 2) & self._is_between_blocks
        return np.select([is_bar, is_clip], [RAIL_SEAT_M - bar_depth_m, RAIL_SEAT_M + clip_height_m], _ABSENT_M)

    def _draw_object(self, rows: slice, object_m: np.ndarray, bgr: _Bgr) -> None:
        """Draw an object of heights `object_m` wherever it is above the surface."""
        height_m = self.height_m[rows]
        self._colour_bgr[rows][object_m > height_m] = bgr
        np.maximum(height_m, object_m, out=height_m)

    def _draw_water(self, rows: slice, mask: np.ndarray) -> None:
        self.water_mask[rows] = mask
        colour_bgr = self._colour_bgr[rows]
        colour_bgr[mask] = 0.2 * colour_bgr[mask] + _WATER_BGR

    def _draw_dead_weeds(self, weeds: WeedSpec, rows: slice, mask: np.ndarray) -> None:
        above_m, brightness = sample_stems(weeds, mask.shape, self._rng)
        stems_m = np.where(mask, self._top_m + above_m, _ABSENT_M)
        is_visible = stems_m > self.height_m[rows]
        self._draw_object(rows, stems_m, weeds.colour_bgr)
        self._colour_bgr[rows][is_visible] *= brightness[is_visible, None]

    def _draw_obstacle(self, obstacle: str, rows: slice, from_start_m: np.ndarray, crib_mask: np.ndarray) -> None:
        height_m, colour_bgr, relief_m = self.height_m[rows], self._colour_bgr[rows], self._stones.relief_m[rows]
        x_m, rail_offset_m = self._x_m, self._rail_offset_m
        match obstacle:
            case "bridge":
                height_m[crib_mask] = -0.62 + relief_m[crib_mask]
                colour_bgr[crib_mask] *= 0.4
            case "crossing":
                is_road = np.broadcast_to((rail_offset_m < -0.09) | (rail_offset_m > 0.04), crib_mask.shape)
                height_m[is_road] = -0.005
                colour_bgr[is_road] = 70 + 300 * relief_m[is_road, None]
            case "weeds":
                is_leaf = crib_mask & (np.abs(x_m - 0.1) < 0.3) & (relief_m > -0.005)
                self._draw_object(rows, np.where(is_leaf, RAIL_SEAT_M + 0.04 + 2 * relief_m, _ABSENT_M), _WEED_BGR)
            case "equipment":
                is_box = crib_mask & (np.abs(x_m) < 0.2) & (from_start_m < 0.25)
                self._draw_object(rows, np.where(is_box, RAIL_SEAT_M + 0.07, _ABSENT_M), _EQUIPMENT_BGR)
            case "check-rail":
                is_rail = (x_m > 0) & (np.abs(rail_offset_m + 0.115) < 0.035)
                self._draw_object(rows, np.where(is_rail, 0, _ABSENT_M), _EXTRA_RAIL_BGR)
            case "points":
                is_rail = np.abs(x_m + 0.2 + 0.1 * from_start_m) < 0.035
                self._draw_object(rows, np.where(is_rail, 0, _ABSENT_M), _EXTRA_RAIL_BGR)


def _compute_shadow_mask(height_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The sun's elevation is 25° to 55°, so the rails' and sleepers' shadows reach far into the hollows."""
    azimuth_rad, elevation_tangent = rng.uniform(0, 2 * np.pi), rng.uniform(0.47, 1.4)
    shadow_height_m = height_m
    for texel_count in 2, 4, 8, 16, 32:
        shift = round(texel_count * np.cos(azimuth_rad)), round(texel_count * np.sin(azimuth_rad))
        cast_height_m = np.roll(shadow_height_m, shift, (0, 1)) - texel_count * TEXEL_M * elevation_tangent
        shadow_height_m = np.maximum(shadow_height_m, cast_height_m)
    return shadow_height_m > height_m + 0.003


def _to_row_slice(start_m: float, end_m: float) -> slice:
    return slice(max(round(start_m / TEXEL_M), 0), round(end_m / TEXEL_M))


def _compute_ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """A raised cosine from 0 at `start` to 1 at `end`."""
    return (1 - np.cos(np.pi * np.clip((values - start) / (end - start), 0, 1))) / 2


def _generate_stones(rng: np.random.Generator, shape: tuple[int, int], components: ComponentSpec) -> _StoneTexture:
    """The stones are the Voronoi cells of random seed texels."""
    size_m = components.stone_size_m
    is_background = (rng.random(shape, np.float32) > (TEXEL_M / size_m) ** 2).astype(np.uint8)
    distances, labels = cv2.distanceTransformWithLabels(is_background, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    heights, brightnesses, random_values = rng.random((3, labels.max() + 1), np.float32)
    relief_m = 0.035 * heights[labels] - 0.0035 * np.minimum(distances * 0.04 / size_m, 9)
    relief_m -= components.void_depth_m * (distances * TEXEL_M > 0.75 * size_m)
    tints_bgr = rng.normal(_STONE_BGR, 4, (len(brightnesses), 3)).astype(np.float32)
    stone_bgr = (0.7 + 0.6 * brightnesses[:, None]) * tints_bgr
    ambient_occlusion = np.clip(1 + 22 * relief_m, 0.2, 1.2)[..., None]
    return _StoneTexture(relief_m - relief_m.mean(), stone_bgr[labels] * ambient_occlusion, random_values[labels])


def _foul_stones(stones: _StoneTexture, fraction: float, rng: np.random.Generator) -> _StoneTexture:
    """Fill patches with dirt, up to the tops of all but the highest stones."""
    shape = stones.relief_m.shape
    field = cv2.resize(rng.random((shape[0] // 200 + 2, 4), np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)
    is_dirt = (field < np.quantile(field[::20, ::20], fraction)) & (stones.relief_m < _DIRT_LEVEL_M)
    dirt_bgr = rng.normal(1, 0.04, (*shape, 1)).astype(np.float32) * np.array(_DIRT_BGR, np.float32)
    return _StoneTexture(
        np.where(is_dirt, np.float32(_DIRT_LEVEL_M), stones.relief_m),
        np.where(is_dirt[..., None], dirt_bgr, stones.colour_bgr),
        stones.random_values,
    )


def _sample_drop_m(
    condition: str, rng: np.random.Generator, across: np.ndarray, from_edge_m: np.ndarray
) -> np.ndarray | float:
    """`across` is (columns,), from -1 to 1 over the crib. `from_edge_m` is (rows, columns), from the first sleeper."""
    base_drop_m = rng.uniform(-0.005, 0.018)
    severity = rng.random()
    side = rng.choice([-1, 1])
    match condition:
        case "water":  # hides a hollow in a bay that looks full
            return base_drop_m + 0.08 * _compute_ramp(-np.abs(across), -0.55, -0.3)
        case "low" | "flooded":
            return 0.045 + 0.09 * severity
        case "one-side":
            return base_drop_m + (0.08 + 0.05 * severity) * _compute_ramp(side * across, -0.3, 0.1)
        case "edge-gap":
            along_profile = _compute_ramp(-from_edge_m, -0.17, -0.07) * (from_edge_m > -0.02)
            across_profile = _compute_ramp(-np.abs(across - 0.2 * side), -0.7, -0.35)
            return base_drop_m + (0.095 + 0.03 * severity) * (along_profile * across_profile)
        case "heaped":
            return -0.035 - 0.02 * severity
        case "buried":
            return -0.05
    return base_drop_m


def _measure_bay(corners_m: np.ndarray, condition: str, drop_mm: np.ndarray, crib_mask: np.ndarray) -> SimulatedBay:
    """Apply the default rules to the true surface. `drop_mm` and `crib_mask` are (rows, columns)."""
    weights = crib_mask.astype(np.float32)
    window = _SMOOTHING_TEXELS, _SMOOTHING_TEXELS
    smoothed_mm = cv2.blur(drop_mm * weights, window) / (cv2.blur(weights, window) + 1e-6)
    _, _, statistics, _ = cv2.connectedComponentsWithStats((crib_mask & (smoothed_mm > _HOLLOW_MM)).astype(np.uint8))
    hollow_m2 = statistics[1:, cv2.CC_STAT_AREA].max(initial=0) * TEXEL_M**2
    if condition in WET_CONDITIONS + OBSTACLES:
        verdict = "unknown"
    elif (smoothed_mm[crib_mask] > _LOW_MM).mean() > _LOW_FRACTION or hollow_m2 > _HOLLOW_M2:
        verdict = "insufficient"
    else:
        verdict = "sufficient"
    mean_mm = float(drop_mm[crib_mask].mean())
    return SimulatedBay(corners_m, condition, verdict, mean_mm, max(mean_mm, 0) * float(crib_mask.sum()) * TEXEL_M**2)
