"""Scan a simulated track, and write the point cloud with its centreline and its ground truth.

The track's maps are bent along a circular arc, canted and graded. The sensors' figures were chosen by inspection.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import laspy
import numpy as np

from permway.demo.track import write_ground_truth
from permway.demo.track_model import LEAD_BAYS, TEXEL_M, TrackModel, TrackSpec, build_track
from permway.geo.crs import parse_crs, to_degrees

_SCANNER_HEIGHT_M = 1.8
_TRIPOD_SPACING_M, _TRIPOD_OFFSET_M, _TRIPOD_FALLOFF_M = 8.0, 0.3, 3.0
_RAY_STEPS_M = np.array([0.015, 0.03, 0.05, 0.08, 0.12, 0.17, 0.24, 0.33], np.float32)
_MATCHING_BLUR_M = 0.012  # photogrammetry rounds every edge
_WIRE_HEIGHT_M, _WAGON_HEIGHT_M, _WAGON_HALF_WIDTH_M = 5.3, 3.6, 1.45
_OUTLIER_FRACTION = 0.002
_CENTRELINE_STEP_M = 5.0


@dataclass(frozen=True)
class CloudSpec:
    seed: int = 0
    sensor: Literal["mobile", "tripod", "photogrammetry"] = "mobile"
    density: float = 1000  # points per square metre; for a tripod, the least
    noise_m: float = 0.003
    image: Literal["colour", "intensity", "none"] = "intensity"
    curvature: float = 0.0  # per metre; positive to the right
    cross_slope: float = 0.0  # from cant; positive where the right rail is higher
    gradient: float = 0.0
    heading_deg: float = 30.0  # anticlockwise from east
    second_track_m: float | None = None  # its offset to the right; it is a little shorter
    clutter: bool = True  # a wire, a bush, a person and stray points
    wagon_m: tuple[float, float] | None = None  # from and to, along the track
    hole_m: tuple[float, float] | None = None
    crs: str = "EPSG:2180"  # empty for local metres
    origin: tuple[float, float] = (610_000.0, 483_900.0)  # in the units of `crs`
    centreline_offset_m: float = 0.6
    tile_count: int = 1
    lap_count: int = 1  # repeats the track, to make a long cloud quickly; the ground truth is of the first lap
    suffix: str = ".laz"

    @property
    def unit_m(self) -> float:
        return parse_crs(self.crs).axis_info[0].unit_conversion_factor if self.crs else 1.0


class _Scan(NamedTuple):
    points_m: np.ndarray  # (3, points): along the track, to its right, and above its rails
    colours_bgr: np.ndarray  # (points, 3), uint8


def simulate_cloud(directory: Path, track_spec: TrackSpec, spec: CloudSpec) -> Path:
    """Write `cloud`, `truth.csv` and, where there is a coordinate system, `centreline.geojson` into `directory`."""
    rng = np.random.default_rng([track_spec.seed, spec.seed])
    model = build_track(track_spec)
    length_m = len(model.height_m) * TEXEL_M
    scans = [_scan_track(model, spec, rng)]
    if (offset_m := spec.second_track_m) is not None:
        second_spec = replace(track_spec, seed=track_spec.seed + 1, bay_count=track_spec.bay_count - 3)
        scans.append(_scan_track(build_track(second_spec), spec, rng))
        scans = [
            _select_points(scan, np.sign(offset_m) * scan.points_m[1] * sign < abs(offset_m) / 2)
            for scan, sign in zip(scans, (1, -1), strict=True)
        ]
        scans[1].points_m[1] += offset_m
    scans += _iter_clutter(len(scans[0].colours_bgr), length_m, spec, rng) if spec.clutter else ()
    scan = _add_obstructions(
        _Scan(np.hstack([s.points_m for s in scans]), np.vstack([s.colours_bgr for s in scans])), spec
    )
    scan = _select_points(scan, np.argsort(scan.points_m[0] + rng.normal(0, 0.3, len(scan.colours_bgr))))
    _write_tiles(directory / "cloud", scan, length_m, spec)

    scale = 1 - spec.curvature * spec.centreline_offset_m if spec.crs else 1
    bays = [
        replace(
            bay,
            corners_m=bay.corners_m * [1, scale],
            verdict="unknown" if _is_hidden(bay.corners_m, spec) else bay.verdict,
        )
        for bay in model.bays[LEAD_BAYS:-LEAD_BAYS]
    ]
    write_ground_truth(directory / "truth.csv", bays, 0, 1)
    if spec.crs:
        along_m = np.arange(0, length_m * spec.lap_count + _CENTRELINE_STEP_M, _CENTRELINE_STEP_M)
        x, y, _ = _bend_track(np.array([along_m, along_m * 0 + spec.centreline_offset_m, along_m * 0]), spec)
        line = {"type": "LineString", "coordinates": np.column_stack(to_degrees(spec.crs, x, y)[::-1]).tolist()}
        (directory / "centreline.geojson").write_text(json.dumps(line))
    return directory


def _select_points(scan: _Scan, selection: np.ndarray) -> _Scan:
    return _Scan(scan.points_m[:, selection], scan.colours_bgr[selection])


def _scan_track(model: TrackModel, spec: CloudSpec, rng: np.random.Generator) -> _Scan:
    height_m = model.height_m - model.rail_top_m
    if spec.sensor == "photogrammetry":
        height_m = cv2.GaussianBlur(height_m, None, _MATCHING_BLUR_M / TEXEL_M)
    length_m, width_m = np.multiply(height_m.shape, TEXEL_M)

    def find_texels(along_m: np.ndarray, across_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = (along_m / TEXEL_M).astype(int), ((across_m + width_m / 2) / TEXEL_M).astype(int)
        return rows.clip(0, height_m.shape[0] - 1), columns.clip(0, height_m.shape[1] - 1)

    max_falloff = 1 + (_TRIPOD_SPACING_M / 2 / _TRIPOD_FALLOFF_M) ** 2 if spec.sensor == "tripod" else 1
    count = round(spec.density * max_falloff * length_m * width_m)
    along_m, across_m = rng.uniform(0, length_m, count), rng.uniform(-width_m / 2, width_m / 2, count)
    texels = find_texels(along_m, across_m)
    up_m, is_visible = height_m[texels], model.water_mask[texels] == 0
    # From the point towards each scanner that could see it: above the track, or on the tripods before and after.
    rays_m = [(along_m * 0, -across_m)] if spec.sensor == "mobile" else []
    if spec.sensor == "tripod":
        behind_m = -(along_m % _TRIPOD_SPACING_M)
        rays_m = [(behind_m, _TRIPOD_OFFSET_M - across_m), (behind_m + _TRIPOD_SPACING_M, -_TRIPOD_OFFSET_M - across_m)]
        nearest_m = np.minimum(-behind_m, behind_m + _TRIPOD_SPACING_M)
        is_visible &= rng.random(count) * (1 + (nearest_m / _TRIPOD_FALLOFF_M) ** 2) < 1
    is_shadowed = np.full(count, bool(rays_m))
    for ray_along_m, ray_across_m in rays_m:
        fractions = _RAY_STEPS_M[:, None] / (np.hypot(ray_along_m, ray_across_m) + 1e-6)
        surface_m = height_m[find_texels(along_m + fractions * ray_along_m, across_m + fractions * ray_across_m)]
        is_shadowed &= (surface_m > up_m + fractions * (_SCANNER_HEIGHT_M - up_m)).any(axis=0)
    points_m = np.array([along_m, across_m, up_m]) + rng.normal(0, spec.noise_m, (3, count))
    colours_bgr = (model.colour_bgr[texels] * rng.normal(1, 0.05, (count, 1))).clip(0, 255).astype(np.uint8)
    return _select_points(_Scan(points_m, colours_bgr), is_visible & ~is_shadowed)


def _iter_clutter(point_count: int, length_m: float, spec: CloudSpec, rng: np.random.Generator) -> Iterator[_Scan]:
    wire_m = np.arange(0, length_m, 0.01)
    outlier_count, blob_count = round(_OUTLIER_FRACTION * point_count), round(spec.density)
    for points_m in (
        np.array([wire_m, 0.2 * np.sin(wire_m / 8), wire_m * 0 + _WIRE_HEIGHT_M]),
        rng.uniform((0, -2.5, -1), (length_m, 2.5, 3), (outlier_count, 3)).T,
        rng.normal((length_m / 3, -3.2, 0.2), (0.6, 0.3, 0.4), (2 * blob_count, 3)).T,  # a bush
        rng.uniform((length_m / 2, 2.1, -0.5), (length_m / 2 + 0.25, 2.5, 1.4), (blob_count // 2, 3)).T,  # a person
    ):
        yield _Scan(points_m, np.full((points_m.shape[1], 3), 90, np.uint8))


def _add_obstructions(scan: _Scan, spec: CloudSpec) -> _Scan:
    along_m, across_m, up_m = scan.points_m
    if spec.wagon_m:
        is_under = (along_m > spec.wagon_m[0]) & (along_m < spec.wagon_m[1]) & (np.abs(across_m) < _WAGON_HALF_WIDTH_M)
        up_m[is_under] = _WAGON_HEIGHT_M - 0.3 * across_m[is_under] ** 2
    return _select_points(scan, (along_m < spec.hole_m[0]) | (along_m > spec.hole_m[1])) if spec.hole_m else scan


def _is_hidden(corners_m: np.ndarray, spec: CloudSpec) -> bool:
    start_m, end_m = corners_m[:, 1].min(), corners_m[:, 1].max()
    return any(
        span_m[0] + 0.08 < end_m and start_m < span_m[1] - 0.08 for span_m in filter(None, (spec.wagon_m, spec.hole_m))
    )


def _bend_track(points_m: np.ndarray, spec: CloudSpec) -> np.ndarray:
    """Return x, y and z in the file's units, (3, points)."""
    along_m, cant_rad, turn_rad = points_m[0], np.arctan(spec.cross_slope), points_m[0] * spec.curvature
    section_m = (points_m[1] + 1j * points_m[2]) * np.exp(1j * cant_rad)
    chord_m = along_m * np.sinc(turn_rad / (2 * np.pi)) * np.exp(-0.5j * turn_rad)
    plan_m = (chord_m - 1j * section_m.real * np.exp(-1j * turn_rad)) * np.exp(1j * np.radians(spec.heading_deg))
    world_m = np.array([plan_m.real, plan_m.imag, 100 + spec.gradient * along_m + section_m.imag])
    return world_m / spec.unit_m + np.array([*spec.origin, 0])[:, None]


def _write_tiles(directory: Path, scan: _Scan, length_m: float, spec: CloudSpec) -> None:
    """The tiles' names run against the track."""
    directory.mkdir(parents=True)
    header = laspy.LasHeader(point_format=7 if spec.image == "colour" else 6, version="1.4")
    header.scales, header.offsets = np.full(3, 0.001), np.array([*spec.origin, 0])
    if spec.crs:
        header.add_crs(parse_crs(spec.crs))
    parts = np.array_split(np.arange(len(scan.colours_bgr)), spec.tile_count)
    laps = [(lap, part) for lap in range(spec.lap_count) for part in parts]
    for tile_index in range(spec.tile_count):
        with laspy.open(directory / f"tile-{spec.tile_count - tile_index}{spec.suffix}", "w", header=header) as writer:
            for lap, part in laps[tile_index * spec.lap_count : (tile_index + 1) * spec.lap_count]:
                points = laspy.ScaleAwarePointRecord.zeros(len(part), header=header)
                points.x, points.y, points.z = _bend_track(scan.points_m[:, part] + [[lap * length_m], [0], [0]], spec)
                blue, green, red = scan.colours_bgr[part].T.astype(np.uint16) * 257
                if spec.image == "colour":
                    points.blue, points.green, points.red = blue, green, red
                elif spec.image == "intensity":
                    points.intensity = green >> 4
                writer.write_points(points)
