"""From a cloud to the surface of every bay: sort the points, find the rails, then measure along them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from permway.ballast.cloud.axis import STATION_M, TrackAxis, fit_axis
from permway.ballast.cloud.buckets import BUCKET_M, BucketIndex, sort_cloud
from permway.ballast.cloud.choice import describe_other_tracks, follow_centreline
from permway.ballast.cloud.files import Cloud
from permway.ballast.cloud.locator import CloudLocator
from permway.ballast.cloud.segments import find_segments
from permway.ballast.cloud.strips import CloudStrips
from permway.ballast.cloud.tracks import link_tracks, remove_duplicates
from permway.ballast.depth.rails import HEAD_WIDTH_M
from permway.ballast.depth.records import BayCoverage, measure_strip
from permway.ballast.depth.sections import BayResult
from permway.ballast.depth.strip import CELL_M
from permway.errors import InputError, attach_parameter
from permway.survey.ballast_records import TrackStation
from permway.survey.records import Fact, Notice
from permway.survey.runner import Run

NEEDED_DENSITY = 500  # points per square metre: the least at which accuracy was measured
_MIN_DENSITY = 120  # on simulated clouds, the error in the drop doubles between 150 and 100
_MIN_OBSERVED_FRACTION = 0.25  # of a crib; less is a hole in the scan
_STORED_STATION_STRIDE = 4  # a chord of 2 m is 3 mm from a curve of 150 m radius


@dataclass(frozen=True)
class FoundTrack:
    strips: CloudStrips
    gauge_m: float
    notices: list[Notice]

    @property
    def density(self) -> float:
        axis = self.strips.axis
        return float(np.median(axis.densities[axis.is_seen]))


def find_track(cloud: Cloud, locator: CloudLocator, run: Run) -> FoundTrack:
    """Find the track along the centreline, whose route `locator` chooses here, or with none the longest."""
    index, segments = _find_track_segments(cloud, run)
    if locator.network:
        locator.choose_route(cloud.crs.to_degrees(*segments["centre_m"][:, :2].T))
    if locator.route:
        track, axis = follow_centreline(segments, locator.route.centreline, cloud.crs)
    else:
        axis = fit_axis(track := link_tracks(segments)[0])
    notices = [*describe_other_tracks(segments, axis, cloud.crs), *_describe_density(axis)]
    spacing_m = float(np.median(track["spacing_m"]))
    return FoundTrack(CloudStrips(index, axis, spacing_m), spacing_m - HEAD_WIDTH_M, notices)


@attach_parameter("recording")
def _find_track_segments(cloud: Cloud, run: Run) -> tuple[BucketIndex, np.ndarray]:
    index = sort_cloud(cloud, run)
    if len(segments := remove_duplicates(find_segments(index, run))):
        return index, segments
    density = np.percentile(index.count_points()[1], 75) / BUCKET_M**2
    remedy = "Check that it shows track" + ("." if cloud.crs.crs else " and is in metres, with z up, or give --crs.")
    if density < NEEDED_DENSITY:
        remedy = f"It has about {density:.0f} points a square metre, and needs {NEEDED_DENSITY}. {remedy}"
    raise InputError(f"no pair of rails was found in the cloud. {remedy}", path=cloud.path, parameter="recording")


def measure_cloud(track: FoundTrack, run: Run) -> Iterator[object]:
    """Yield facts and notices; then tiles, images and bays by rising position."""
    yield Fact("point_density", "Points on the track", f"{track.density:,.0f} a square metre", headline=True)
    yield from track.notices
    axis = track.strips.axis
    rows = range(*(round(end_m / CELL_M) for end_m in axis.positions_m[[0, -1]]))
    yield from measure_strip(track.strips, rows, track.gauge_m, partial(_describe_bay, axis), run)


def list_stations(axis: TrackAxis, cloud: Cloud) -> list[TrackStation]:
    positions_m = np.r_[axis.positions_m[:-1:_STORED_STATION_STRIDE], axis.positions_m[-1]]
    east_m, north_m, _ = axis.interpolate_points_m(positions_m).T
    columns = [positions_m, *cloud.crs.to_file_units(east_m, north_m)]
    columns += cloud.crs.to_degrees(east_m, north_m) if cloud.crs.crs else ()
    return [TrackStation(*values) for values in np.column_stack(columns).tolist()]


def _describe_bay(axis: TrackAxis, bay: BayResult) -> BayCoverage:
    index = min(int(np.searchsorted(axis.positions_m, bay.start_m)), len(axis.positions_m) - 1)
    is_seen, density, curvature = bool(axis.is_seen[index]), axis.densities[index], float(axis.curvatures[index])
    reason = ""
    if is_seen and density < _MIN_DENSITY:
        reason = f"too thin: {density:.0f} points a square metre, and {NEEDED_DENSITY} are needed"
    elif bay.observed_fraction < _MIN_OBSERVED_FRACTION:
        reason = "not seen: under a vehicle or water, or a hole in the scan"
    elif not is_seen:
        reason = bay.unknown_reason or "the rails were not seen here"
    return BayCoverage(unknown_reason=reason, is_estimated=not is_seen, radius_m=1 / curvature if curvature else None)


def _describe_density(axis: TrackAxis) -> Iterator[Notice]:
    densities = axis.densities[axis.is_seen]
    if (is_thin := densities < 0.8 * NEEDED_DENSITY).any():  # the estimate is that uncertain
        yield Notice(
            "cloud_too_thin",
            f"{min(is_thin.sum() * STATION_M, np.ptp(axis.positions_m)):,.0f} m of the track",
            f"The cloud has about {np.median(densities[is_thin]):.0f} points a square metre there, and needs "
            f"{NEEDED_DENSITY}. Bays that it doesn't show well enough are unknown.",
        )
