"""Waypoints for a flight beside the line: one for each photo."""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from permway.assets.plan_settings import PlanSettings
from permway.assets.poses.intrinsics import FULL_FRAME_DIAGONAL_MM
from permway.assets.register.visibility import DEFAULT_RANGE_HEIGHTS, FOOTPRINT_FRACTION
from permway.assets.settings import RouteSettings
from permway.errors import InputError, attach_parameter
from permway.files.manifest import STORE_NAME
from permway.geo.camera import CameraIntrinsics, build_rotation
from permway.geo.chainage import parse_chainage
from permway.geo.crs import CoordinateArrays
from permway.geo.layers import read_features
from permway.geo.network import read_network
from permway.report.gis import GAPS_STEM
from permway.report.kml import Placemark, write_kml
from permway.report.sheets import Sheet, write_csv
from permway.settings import validate_keywords
from permway.survey.directories import open_work_directory
from permway.survey.route_records import Route
from permway.survey.routes import build_route, read_route
from permway.survey.store import Store
from permway.survey.stretches import MAX_PHOTO_OFFSET_M, read_gaps
from permway.survey.views import LINESIDE_OFFSET_M

OBSTACLE_WARNING = (
    "This plan knows no obstacles, wires, terrain or airspace. Heights are above the track, not above the take-off "
    "point. The pilot must check the route."
)
MAX_WAYPOINT_COUNT = 200_000
MAX_RANGE_EXCESS_M = 1.0  # beyond the centreline's ends, for a chainage that was rounded
MIN_VIEW_LENGTH_M = 5.0
_CHORD_FRACTION = 0.8
_COLUMN_TYPES: dict[str, type] = {
    **dict.fromkeys(("leg", "waypoint"), int),
    **dict.fromkeys(("latitude", "longitude", "height_m", "yaw", "pitch", "distance_m"), float),
    "chainage": str,
}


@dataclass(frozen=True, slots=True)
class Waypoint:
    leg: int  # from 1; each range or gap is one leg
    number: int
    latitude: float
    longitude: float
    height_m: float  # above the track
    yaw_deg: float  # of the camera, from true north
    pitch_deg: float  # -90 is straight down
    distance_m: float  # along the centreline
    chainage: str


@dataclass(frozen=True)
class WaypointPlan:
    directory: Path  # holds waypoints.csv and waypoints.kml
    waypoints: list[Waypoint]
    summary: list[str]  # the lines that the command prints


@dataclass(frozen=True)
class _CameraView:
    """What one photo shows of straight, level track. Distances are ahead of the camera."""

    yaw_offset_deg: float  # clockwise from the direction of travel
    near_m: float
    far_m: float
    gsd_mm: float  # at the image's centre


def plan_flight(centreline: str | Path, out: str | Path = "surveys", **options: Any) -> WaypointPlan:
    """Write waypoints to a new, dated directory in `out`. `options` are the fields of `PlanSettings`.

    `centreline` is a file, or an asset survey that has one: then the plan is for that survey's gaps.
    """
    validate_keywords(options, PlanSettings)
    settings, path = PlanSettings(**options), Path(centreline)
    view = _compute_view(settings)
    is_survey = (path / STORE_NAME).is_file() or path.name == STORE_NAME
    gaps_path = settings.gaps or (path if is_survey and not (settings.from_chainage or settings.to_chainage) else None)
    gap_lines = _read_gap_lines(gaps_path) if gaps_path else None
    route = _find_route(path, is_survey, settings, gap_lines)
    start_m, end_m = _find_range_m(route, settings)
    ranges_m = [(start_m, end_m)] if gap_lines is None else list(_locate_gaps(route, gap_lines, start_m, end_m))
    spacing_m = (view.far_m - view.near_m) * (1 - settings.overlap_percent / 100)
    if sum(abs(last_m - first_m) for first_m, last_m in ranges_m) / spacing_m > MAX_WAYPOINT_COUNT:
        message = f"That needs over {MAX_WAYPOINT_COUNT:,} waypoints. Give a shorter range with --from and --to."
        raise InputError(message, parameter="to_chainage")

    waypoints: list[Waypoint] = []
    summary = []
    for leg, (first_m, last_m) in enumerate(ranges_m, start=1):
        leg_waypoints = list(_iter_waypoints(route, settings, view, spacing_m, leg, first_m, last_m))
        waypoints += leg_waypoints
        extent = f"{route.format_distance(first_m)} to {route.format_distance(last_m)}"
        summary.append(f"Leg {leg}: {extent}, {len(leg_waypoints):,} photos.")
    side = "left" if settings.offset_m >= 0 else "right"
    summary.append(
        f"A photo every {spacing_m:.1f} m, {settings.height_m:g} m above the track and "
        f"{abs(settings.offset_m):g} m to its {side}. A pixel covers {view.gsd_mm:.0f} mm at the image's centre."
        if ranges_m
        else "There is no gap to fly."
    )
    summary.append(OBSTACLE_WARNING)
    with open_work_directory(Path(out), "plan", [], (path, settings)) as directory:
        _write_waypoints(directory.path, waypoints, summary)
    return WaypointPlan(directory.path, waypoints, summary)


def _compute_view(settings: PlanSettings) -> _CameraView:
    """The camera is turned so that its axis meets the centreline."""
    width_px, height_px = settings.image_size_px
    intrinsics = CameraIntrinsics(
        width_px, height_px, settings.focal_mm * math.hypot(width_px, height_px) / FULL_FRAME_DIAGONAL_MM
    )
    depression_rad = math.radians(-settings.pitch_deg)
    reach_m = settings.height_m / math.tan(depression_rad)
    yaw_offset_deg = math.degrees(math.asin(np.clip(settings.offset_m / reach_m, -1, 1)))
    ahead_m = np.linspace(-1, 1, 2001) * DEFAULT_RANGE_HEIGHTS * settings.height_m
    is_in_view = np.ones(len(ahead_m), bool)
    for right_m in (-LINESIDE_OFFSET_M, LINESIDE_OFFSET_M):
        points_m = np.column_stack(np.broadcast_arrays(settings.offset_m + right_m, ahead_m, -settings.height_m))
        pixels = intrinsics.project(points_m @ build_rotation(yaw_offset_deg, settings.pitch_deg, 0))
        is_in_view &= (np.abs(2 * pixels / (width_px, height_px) - 1) < FOOTPRINT_FRACTION).all(axis=1)
        # A footprint's far edge is a chord between corners at the detector's range, so it falls short of that.
        is_in_view &= np.linalg.norm(points_m, axis=1) < _CHORD_FRACTION * DEFAULT_RANGE_HEIGHTS * settings.height_m
    if is_in_view.sum() * np.diff(ahead_m[:2])[0] < MIN_VIEW_LENGTH_M:
        raise InputError(
            f"This camera would not show {LINESIDE_OFFSET_M:g} m on both sides of the track. Give a greater "
            "--height, a shorter --focal-mm, a smaller --offset or another --pitch.",
            parameter="height_m",
        )
    gsd_mm = 1000 * settings.height_m / math.sin(depression_rad) / intrinsics.focal_px
    near_m, far_m = ahead_m[is_in_view][[0, -1]].tolist()
    return _CameraView(yaw_offset_deg, near_m, far_m, gsd_mm)


def _read_gap_lines(path: Path) -> list[np.ndarray]:
    """Return longitudes and latitudes (n, 2) for each gap of an asset survey, or of a flight's check."""
    with attach_parameter("gaps"):
        if (layer_path := path / f"{GAPS_STEM}.geojson").is_file():
            return [shapely.get_coordinates(feature.geometry) for feature in read_features(layer_path)]
        with Store.open(path) as store:
            if store.metadata.kind != "assets":
                raise InputError(f"this holds {store.metadata.kind}. Give an asset survey.", path=path)
            return [gap.line for gap in read_gaps(store) if gap.line is not None]


def _find_route(path: Path, is_survey: bool, settings: PlanSettings, gap_lines: list[np.ndarray] | None) -> Route:
    track = RouteSettings(start=settings.start, posts=settings.posts)
    network, previous = None, None
    if is_survey:
        with Store.open(path) as store:
            previous = read_route(store)
    else:
        network = read_network(path, settings.crs)
    positions: CoordinateArrays | None = None
    if gap_lines:
        longitudes, latitudes = np.vstack(gap_lines).T
        positions = latitudes, longitudes
    options = {"posts": track.posts, "start": track.start, "crs": settings.crs, "previous": previous}
    if update := build_route(network, positions, where=settings.centreline_where, **options):  # type: ignore[arg-type]
        return update.route
    raise InputError(
        "this survey has no centreline. Give its file, and the survey as --gaps.", path=path, parameter="centreline"
    )


def _find_range_m(route: Route, settings: PlanSettings) -> tuple[float, float]:
    """Return the distances at which the flight starts and ends. By default it faces rising chainage."""
    length_m = route.centreline.length_m
    ends_m = [0.0, length_m][:: route.direction]
    for index, (name, text) in enumerate(
        (("from_chainage", settings.from_chainage), ("to_chainage", settings.to_chainage))
    ):
        if not text:
            continue
        with attach_parameter(name):
            chainage_m = parse_chainage(text).metres
        distances_m = route.scale.find_distances_m(chainage_m) if route.scale else [chainage_m]
        distances_m = [each for each in distances_m if -MAX_RANGE_EXCESS_M <= each <= length_m + MAX_RANGE_EXCESS_M]
        if not distances_m:
            extent = f"{route.format_distance(0)} to {route.format_distance(length_m)}"
            remedy = "Check it." if route.scale else "Give the centreline's chainage with --start or --posts."
            raise InputError(f"{text} is not on the centreline, which runs from {extent}. {remedy}", parameter=name)
        ends_m[index] = distances_m[:: route.direction][-index]  # where a jump repeats it, the longer range
    if ends_m[0] == ends_m[1]:
        raise InputError("The range to fly has no length. Check --from and --to.", parameter="to_chainage")
    return ends_m[0], ends_m[1]


def _locate_gaps(route: Route, lines: list[np.ndarray], start_m: float, end_m: float) -> Iterator[tuple[float, float]]:
    """Yield the part of each gap that lies between `start_m` and `end_m`, in that direction."""
    order = 1 if end_m > start_m else -1
    ranges_m = []
    for line in lines:
        if route.centreline.compute_distances_m(line[:, 1], line[:, 0]).min() > MAX_PHOTO_OFFSET_M:
            raise InputError(f"A gap lies far from {route.name}. Give the centreline that was flown.", parameter="gaps")
        distances_m = route.centreline.locate(line[:, 1], line[:, 0])[0].clip(min(start_m, end_m), max(start_m, end_m))
        ranges_m.append((float(distances_m.min()), float(distances_m.max())))
    for range_m in sorted(ranges_m)[::order]:
        if range_m[0] < range_m[1]:
            yield range_m if order > 0 else (range_m[1], range_m[0])


def _iter_waypoints(
    route: Route, settings: PlanSettings, view: _CameraView, spacing_m: float, leg: int, first_m: float, last_m: float
) -> Iterator[Waypoint]:
    """The first photo has the start at the far edge of its view, and the last has the end at its near edge."""
    direction = 1 if last_m > first_m else -1
    travelled_m = np.arange(-view.far_m, abs(last_m - first_m) - view.near_m + spacing_m, spacing_m)
    distances_m = first_m + direction * travelled_m
    latitudes, longitudes = route.centreline.interpolate_beside(distances_m, -direction * settings.offset_m)
    # On a curve, the track that the camera sees runs in another direction than that beside it.
    aims_m = distances_m + direction * (view.near_m + view.far_m) / 4
    yaws_deg = (
        route.centreline.compute_bearings_deg(aims_m) + (180 if direction < 0 else 0) + view.yaw_offset_deg
    ) % 360
    columns = latitudes.round(8), longitudes.round(8), yaws_deg.round(1), distances_m.round(1)
    for number, (latitude, longitude, yaw_deg, distance_m) in enumerate(np.transpose(columns).tolist(), start=1):
        chainage = route.format_distance(distance_m) if route.scale else ""
        yield Waypoint(
            leg, number, latitude, longitude, settings.height_m, yaw_deg, settings.pitch_deg, distance_m, chainage
        )


def _write_waypoints(directory: Path, waypoints: list[Waypoint], summary: list[str]) -> None:
    write_csv(
        Sheet("Waypoints", "waypoints", list(_COLUMN_TYPES), list(map(astuple, waypoints))), directory / "waypoints.csv"
    )
    vertices_by_leg: dict[int, list[tuple[float, float, float]]] = {}
    points = []
    for waypoint in waypoints:
        vertex = waypoint.longitude, waypoint.latitude, waypoint.height_m
        vertices_by_leg.setdefault(waypoint.leg, []).append(vertex)
        points.append(Placemark(f"{waypoint.leg}.{waypoint.number}", [vertex], astuple(waypoint)))
    legs = [Placemark(f"Leg {leg}", vertices, (leg,)) for leg, vertices in vertices_by_leg.items()]
    write_kml(directory / "waypoints.kml", "waypoints", _COLUMN_TYPES, [*legs, *points], OBSTACLE_WARNING)
    (directory / "plan.txt").write_text("\n".join([*summary, ""]), "utf-8")
