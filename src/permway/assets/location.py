"""Relates a flight to its centreline."""

from collections.abc import Sequence

import numpy as np

from permway.arrays import get_column
from permway.assets.poses.pose import Position
from permway.assets.settings import RouteSettings
from permway.errors import InputError
from permway.geo.crs import WGS84, CoordinateArrays, is_in_area_of_use, parse_crs
from permway.geo.network import Network
from permway.geo.routing import MAX_ROUTE_DISTANCE_M
from permway.survey.asset_records import Photo, ReferenceFrame
from permway.survey.datums import assess_datums, describe_grid_unit
from permway.survey.records import Fact, Notice
from permway.survey.route_records import Route
from permway.survey.routes import RouteUpdate, build_route

MIN_DEPRESSION_DEG = 20.0  # of an optical axis whose point on the ground says which track was flown


def list_reference_positions(network: Network | None) -> list[Position]:
    """Return positions along the tracks, which resolve the photos' axis order and hemisphere."""
    return [Position(latitude, longitude) for longitude, latitude in network.sample_positions()] if network else []


def build_reference_frame(
    photos: Sequence[Photo], grid_crs_names: Sequence[str | None], other_crs_names: Sequence[str]
) -> tuple[ReferenceFrame, list[Fact | Notice]]:
    """The first projected system of `grid_crs_names` is the grid. The datums of both lists limit the accuracy."""
    crs = next((name for name in grid_crs_names if name and parse_crs(name).is_projected), "")
    photo = next(photo for photo in photos if photo.latitude is not None)
    uncertainty_m, notices = assess_datums(
        [*grid_crs_names, *other_crs_names], photo.latitude or 0, photo.longitude or 0
    )
    return ReferenceFrame(crs, uncertainty_m), [*notices, *describe_grid_unit(crs)]


def build_flight_route(
    photos: Sequence[Photo],
    network: Network | None,
    settings: RouteSettings,
    crs: str | None,
    previous: Route | None = None,
) -> RouteUpdate | None:
    """At least one of `photos` has a position. Raise InputError if `crs` or the centreline is far from them."""
    photos = [photo for photo in photos if photo.latitude is not None]
    degrees = get_column(photos, "latitude"), get_column(photos, "longitude")
    first = Position(float(degrees[0][0]), float(degrees[1][0]))
    if crs and not is_in_area_of_use(crs, first.latitude, first.longitude):
        message = f"--crs {crs}: {parse_crs(crs).name} does not cover the photos ({first}). Check it."
        raise InputError(message, parameter="crs")
    update = build_route(
        network,
        _compute_aim_positions(photos),
        where=settings.centreline_where,
        posts=settings.posts,
        start=settings.start,
        crs=crs,
        previous=previous,
    )
    distance_m = update.route.centreline.compute_distances_m(*degrees).min() if update else 0
    if network and distance_m > MAX_ROUTE_DISTANCE_M:
        raise InputError(
            f"it passes no nearer than {distance_m / 1000:,.1f} km to the photos ({first}). "
            "Check the line, --crs, and which coordinate comes first in each file.",
            path=network.path,
            parameter="centreline",
        )
    return update


def _compute_aim_positions(photos: Sequence[Photo]) -> CoordinateArrays:
    """Return where each optical axis meets the level of the take-off or, where that is unknown, the camera."""
    depressions_deg, yaws_deg = -get_column(photos, "pitch_deg"), get_column(photos, "yaw_deg")
    ranges_m = get_column(photos, "above_takeoff_m") / np.tan(np.radians(depressions_deg.clip(MIN_DEPRESSION_DEG)))
    ranges_m = np.where((depressions_deg > MIN_DEPRESSION_DEG) & np.isfinite(yaws_deg + ranges_m), ranges_m, 0)
    longitudes, latitudes, _ = WGS84.fwd(
        get_column(photos, "longitude"), get_column(photos, "latitude"), np.nan_to_num(yaws_deg), ranges_m
    )
    return latitudes, longitudes
