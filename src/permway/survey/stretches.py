"""Coverage along the line: which stretches were inspected, and when."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

import numpy as np

from permway.survey.asset_records import Footprint, Photo
from permway.survey.coverage import read_inspected_footprints
from permway.survey.route_records import Route
from permway.survey.routes import read_route
from permway.survey.store import Store
from permway.survey.views import LINESIDE_OFFSET_M, MIN_VIEW_COUNT, ViewProfile, measure_views

type CoverageStatus = Literal["inspected", "seen_once", "not_inspected"]

# Chosen by inspection.
MAX_PHOTO_OFFSET_M = 200.0  # from the line; a farther photo is of something else
MAX_RAMP_M = 40.0  # every flight begins and ends with a part that only its first or last photo shows
MIN_GAP_SEPARATION_M = 40.0  # closer gaps are flown as one
LINE_STEP_M = 10.0


@dataclass(frozen=True, slots=True)
class CoverageStretch:
    """It is derived from the stored records whenever outputs are written."""

    status: CoverageStatus
    start_m: float  # ballast: as a bay's `position_m`; assets: along the centreline or, with none, the flight
    end_m: float
    reason: str = ""  # why it was not inspected
    captured: str = ""  # the date on which it was inspected
    start_chainage: str = ""
    end_chainage: str = ""
    start_chainage_m: float | None = None
    end_chainage_m: float | None = None
    view_count: int | None = None  # the median
    gsd_mm: float | None = None  # the median ground sample distance
    latitude: float | None = None  # of its middle
    longitude: float | None = None
    line: np.ndarray | None = None  # (n, 2): longitudes and latitudes

    @property
    def length_m(self) -> float:
        return self.end_m - self.start_m

    def format_extent(self) -> str:
        if self.start_chainage:
            return f"{self.start_chainage} to {self.end_chainage}"
        return f"{self.start_m:,.0f} m to {self.end_m:,.0f} m"


@dataclass(frozen=True)
class FlightCoverage:
    route: Route  # the survey's or, with none, the path of the points that the photos look at
    profile: ViewProfile
    stretches: list[CoverageStretch]


def read_flight_coverage(store: Store) -> FlightCoverage | None:
    photos, footprints = store.read(Photo), store.read(Footprint)
    inspected_ids = {footprint.photo_id for footprint in read_inspected_footprints(store)}
    return assess_flight(photos, footprints, inspected_ids, read_route(store), store.metadata.captured)


def read_gaps(store: Store) -> list[CoverageStretch]:
    coverage = read_flight_coverage(store)
    return list_gaps(coverage) if coverage else []


def assess_flight(
    photos: Sequence[Photo],
    footprints: Sequence[Footprint],
    inspected_ids: set[int],
    route: Route | None,
    captured: str,
) -> FlightCoverage | None:
    """Only the `footprints` of `inspected_ids` count as views. Return None if the photos span no length of line."""
    photos = [photo for photo in photos if photo.latitude is not None]
    side_offset_m = LINESIDE_OFFSET_M if route else 0.0
    if not (photos and (route := route or _trace_flight(photos, footprints))):
        return None
    camera_distances_m = _locate_near_line(
        route, [each.latitude for each in photos], [each.longitude for each in photos]
    )
    corner_distances_m = _locate_near_line(
        route, np.ravel([each.latitudes for each in footprints]), np.ravel([each.longitudes for each in footprints])
    )
    extent_m = np.r_[camera_distances_m, corner_distances_m].clip(0, route.centreline.length_m)
    if not side_offset_m:
        extent_m = np.array([0, route.centreline.length_m])
    if not np.nanmax(extent_m, initial=0) > np.nanmin(extent_m, initial=np.inf):
        return None
    views = [footprint for footprint in footprints if footprint.photo_id in inspected_ids]
    profile = measure_views(route.centreline, np.nanmin(extent_m), np.nanmax(extent_m), views, side_offset_m)
    is_viewless = np.array([photo.id not in inspected_ids for photo in photos])
    profile = _trim_ends(profile, camera_distances_m[is_viewless])

    day_by_photo = {photo.id: (photo.captured or captured)[:10] for photo in photos}
    keys = (
        ("inspected" if count >= MIN_VIEW_COUNT else "seen_once", day_by_photo[photo_id])
        if count
        else ("not_inspected", "")
        for count, photo_id in zip(profile.view_counts.tolist(), profile.photo_ids.tolist(), strict=True)
    )
    stretches, stop = [], 0
    for (status, day), group in groupby(keys):
        start, stop = stop, stop + len(list(group))
        part = profile.select_samples(start, stop)
        stretch = replace(
            build_stretch(route, status, *part.edges_m[[0, -1]].tolist()),  # type: ignore[arg-type]
            captured=day,
            view_count=int(np.median(part.view_counts)),
            gsd_mm=part.get_median_gsd_mm() if day or part.view_counts.any() else None,
        )
        stretches.append(replace(stretch, reason=_explain_stretch(stretch, photos, camera_distances_m, is_viewless)))
    return FlightCoverage(route, profile, stretches)


def build_stretch(route: Route, status: CoverageStatus, start_m: float, end_m: float) -> CoverageStretch:
    distances_m = np.linspace(start_m, end_m, 3 + 2 * int((end_m - start_m) / LINE_STEP_M / 2))
    line = np.column_stack(route.centreline.interpolate(distances_m)[::-1])
    longitude, latitude = line[len(line) // 2].tolist()
    stretch = CoverageStretch(status, start_m, end_m, latitude=latitude, longitude=longitude, line=line)
    if not route.scale:
        return stretch
    start_chainage_m, end_chainage_m = route.scale.to_chainage_m([start_m, end_m]).tolist()
    return replace(
        stretch,
        start_chainage=route.notation.format(start_chainage_m),
        end_chainage=route.notation.format(end_chainage_m),
        start_chainage_m=start_chainage_m,
        end_chainage_m=end_chainage_m,
    )


def list_gaps(coverage: FlightCoverage) -> list[CoverageStretch]:
    """Return what to fly again: the stretches with too few views, with those that are close together joined."""
    stretches = list(coverage.stretches)
    for end in (0, -1):
        is_ramp = len(stretches) > 1 and stretches[end].status == "seen_once" and stretches[end].length_m <= MAX_RAMP_M
        if is_ramp and stretches[1 if end == 0 else -2].status == "inspected":
            del stretches[end]
    return list(join_gaps(coverage.route, (stretch for stretch in stretches if stretch.status != "inspected")))


def join_gaps(route: Route, stretches: Iterable[CoverageStretch]) -> Iterator[CoverageStretch]:
    """`stretches` are in order. Each result has the status and reason of its longest part, if any is not inspected."""
    groups: list[list[CoverageStretch]] = []
    for stretch in stretches:
        if not groups or stretch.start_m - groups[-1][-1].end_m > MIN_GAP_SEPARATION_M:
            groups.append([])
        groups[-1].append(stretch)
    for group in groups:
        main = max(group, key=lambda stretch: (stretch.status == "not_inspected", stretch.length_m))
        is_dominant = 2 * main.length_m > group[-1].end_m - group[0].start_m
        reason = main.reason if is_dominant else f"mostly in fewer than {MIN_VIEW_COUNT} photos"
        yield replace(build_stretch(route, main.status, group[0].start_m, group[-1].end_m), reason=reason)


def _trace_flight(photos: Sequence[Photo], footprints: Sequence[Footprint]) -> Route | None:
    centres: dict[int, tuple[object, object]] = {
        each.photo_id: (np.mean(each.latitudes), np.mean(each.longitudes)) for each in footprints
    }
    positions: list[tuple[object, object]] = [(photo.latitude, photo.longitude) for photo in photos]
    if centres:  # A photo at either end that shows no ground still extends the flight.
        order = [photo for index, photo in enumerate(photos) if photo.id in centres or index in (0, len(photos) - 1)]
        positions = [centres.get(photo.id, (photo.latitude, photo.longitude)) for photo in order]
    latitudes, longitudes = map(tuple, np.transpose(np.array(positions, float)).tolist())
    return Route("", latitudes, longitudes) if len(set(positions)) > 1 else None


def _locate_near_line(
    route: Route, latitudes: Sequence[float | None] | np.ndarray, longitudes: Sequence[float | None] | np.ndarray
) -> np.ndarray:
    """Return distances (n,) along the route; NaN for a position that is far from it."""
    distances_m, offsets_m = route.locate_points(np.array(latitudes, float), np.array(longitudes, float))
    return np.where(np.abs(offsets_m) < MAX_PHOTO_OFFSET_M, distances_m, np.nan)


def _trim_ends(profile: ViewProfile, viewless_distances_m: np.ndarray) -> ViewProfile:
    """A camera flies a little before what it sees. That is no gap, unless photos there failed."""
    failed_indices = np.searchsorted(profile.edges_m[1:-1], viewless_distances_m[np.isfinite(viewless_distances_m)])
    indices = np.r_[np.flatnonzero(np.isfinite(profile.gsd_mm) | (profile.view_counts > 0)), failed_indices]
    if not profile.view_counts.any():
        return profile
    seen_indices = np.r_[np.flatnonzero(profile.view_counts), failed_indices]
    margin = int(MAX_RAMP_M / np.diff(profile.edges_m[:2])[0])
    # Where the line is in view for longer than a ramp, but one of its sides is not, that is a gap.
    start = indices.min() if seen_indices.min() - indices.min() > margin else seen_indices.min()
    last = indices.max() if indices.max() - seen_indices.max() > margin else seen_indices.max()
    return profile.select_samples(start, last + 1)


def _explain_stretch(
    stretch: CoverageStretch, photos: Sequence[Photo], camera_distances_m: np.ndarray, is_viewless: np.ndarray
) -> str:
    if stretch.status != "not_inspected":
        return "in only one photo" if stretch.status == "seen_once" else ""
    indices = np.flatnonzero((camera_distances_m >= stretch.start_m) & (camera_distances_m <= stretch.end_m))
    # The longest part of the stretch over which no photo was taken.
    if 2 * np.diff(np.sort(np.r_[stretch.start_m, camera_distances_m[indices], stretch.end_m])).max() > max(
        stretch.length_m, 2 * MAX_RAMP_M
    ):
        return "not flown"
    if 2 * is_viewless[indices].sum() <= len(indices):
        return "the track or one of its sides is in no photo"
    if 2 * sum(not photos[index].is_inspected for index in indices.tolist()) > len(indices):
        return "its photos were not looked at"
    return "its photos have no angles or height, or show no ground"
