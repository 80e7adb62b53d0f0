"""Checks at the lineside whether a flight has covered its line. It needs no model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from permway.assets.location import build_flight_route
from permway.assets.orientation.control import read_control_points
from permway.assets.poses.reading import find_capture_date
from permway.assets.register import build_register
from permway.assets.settings import PoseSettings, RouteSettings
from permway.assets.sightings import PhotoReader
from permway.assets.survey import orient_flight, read_located_flight
from permway.errors import InputError
from permway.geo.network import read_network
from permway.progress import ProgressCallback, ignore_progress
from permway.report.gis import write_coverage_files
from permway.settings import validate_keywords
from permway.survey.asset_records import Footprint
from permway.survey.records import Notice
from permway.survey.runner import open_run
from permway.survey.stretches import CoverageStretch, FlightCoverage, assess_flight, build_stretch, join_gaps, list_gaps

MAX_GSD_MM = 50.0  # a mast 0.25 m wide is then 5 px; chosen by inspection
MAX_ROW_COUNT = 20
ROW_LENGTHS_M = (50, 100, 200, 500, 1000, 2000, 5000)


@dataclass(frozen=True)
class FlightCheck:
    directory: Path  # holds the coverage table and its GIS files
    stretches: list[CoverageStretch]
    gaps: list[CoverageStretch]  # what to fly again
    summary: list[str]  # the lines that the command prints
    notices: list[Notice]


def check_flight(
    photos: str | Path, out: str | Path = "surveys", *, progress: ProgressCallback = ignore_progress, **options: Any
) -> FlightCheck:
    """Count the views along the line. `options` are the fields of `PoseSettings` and `RouteSettings`."""
    validate_keywords(options, PoseSettings, RouteSettings)
    pose_settings, settings = PoseSettings.from_keywords(options), RouteSettings.from_keywords(options)
    network = read_network(settings.centreline, pose_settings.crs) if settings.centreline else None
    flight = read_located_flight(Path(photos), pose_settings, network)
    update = build_flight_route(flight.to_records(), network, settings, pose_settings.crs)
    control_points = read_control_points(pose_settings.gcp, flight.photos) if pose_settings.gcp else []
    inputs = [*flight.files, *(pose_settings.coords or ()), pose_settings.gcp]
    with open_run(Path(out), "check", inputs=inputs, settings=pose_settings, progress=progress) as run:
        reader = PhotoReader(run, flight.photos, None)
        inspection = reader.inspect_photos()
        flight, ground = orient_flight(flight, run, reader, control_points, pose_settings.fixed_poses)
        records = [replace(photo, is_inspected=photo.id in inspection.inspected_ids) for photo in flight.to_records()]
        footprints = [
            record for record in build_register(records, [], ground=ground).records if isinstance(record, Footprint)
        ]
        inspected_ids, captured = {footprint.photo_id for footprint in footprints}, find_capture_date(flight)
        coverage = assess_flight(records, footprints, inspected_ids, update.route if update else None, captured)
        if not coverage:
            message = "the photos cover no length of the line. Check them, and --centreline."
            raise InputError(message, path=Path(photos), parameter="photos")
        stretches = sorted([*list_gaps(coverage), *_iter_coarse_stretches(coverage)], key=lambda each: each.start_m)
        gaps = list(join_gaps(coverage.route, stretches))
        write_coverage_files(run.directory, coverage.stretches, gaps)
    notices = [
        *inspection.notices,
        *flight.notices,
        *(each for each in (update.diagnostics if update else ()) if isinstance(each, Notice)),
    ]
    summary = [*_tabulate_views(coverage), *_describe_extent(coverage, has_centreline=bool(update))]
    summary += ["", "To fly again:" if gaps else "Nothing needs flying again."]
    summary += [f"- {gap.format_extent()} ({gap.length_m:,.0f} m): {gap.reason}" for gap in gaps]
    unseen = [stretch.format_extent() for stretch in coverage.stretches if stretch.status == "not_inspected"]
    if unseen and gaps:
        more = f"; and {len(unseen) - MAX_ROW_COUNT} more in coverage.csv" if len(unseen) > MAX_ROW_COUNT else ""
        summary.append(f"Of that, in no photo: {'; '.join(unseen[:MAX_ROW_COUNT])}{more}.")
    return FlightCheck(run.directory, coverage.stretches, gaps, summary, notices)


def _iter_coarse_stretches(coverage: FlightCoverage) -> Iterator[CoverageStretch]:
    profile, stop = coverage.profile, 0
    for is_coarse, group in groupby(((profile.gsd_mm > MAX_GSD_MM) & (profile.view_counts > 1)).tolist()):
        start, stop = stop, stop + len(list(group))
        if is_coarse:
            stretch = build_stretch(coverage.route, "seen_once", *profile.edges_m[[start, stop]].tolist())
            yield replace(stretch, reason=f"a pixel covers over {MAX_GSD_MM:.0f} mm, so fly lower")


def _tabulate_views(coverage: FlightCoverage) -> Iterator[str]:
    profile, route = coverage.profile, coverage.route
    length_m = np.ptp(profile.edges_m)
    row_length_m = next((each for each in ROW_LENGTHS_M if length_m <= MAX_ROW_COUNT * each), ROW_LENGTHS_M[-1])
    values_m = route.scale.to_chainage_m(profile.distances_m) if route.scale else profile.distances_m
    yield f"{'From':>14} {'To':>14} {'Fewest views':>13} {'Median views':>13} {'GSD, mm':>8}"
    stop = 0
    for _, group in groupby((values_m // row_length_m).tolist()):
        start, stop = stop, stop + len(list(group))
        part = profile.select_samples(start, stop)
        first, last = (route.format_distance(round(distance_m)) for distance_m in part.edges_m[[0, -1]].tolist())
        gsd = f"{gsd_mm:.0f}" if (gsd_mm := part.get_median_gsd_mm()) else "-"
        yield f"{first:>14} {last:>14} {part.view_counts.min():>13} {np.median(part.view_counts):>13.0f} {gsd:>8}"


def _describe_extent(coverage: FlightCoverage, has_centreline: bool) -> Iterator[str]:
    route = coverage.route
    if not has_centreline:
        yield "With no --centreline, distances are along the flight, and the track's sides are not checked."
        return
    start_m, end_m = coverage.profile.edges_m[[0, -1]].tolist()
    for first_m, last_m in ((0, start_m), (end_m, route.centreline.length_m)):
        if last_m - first_m > ROW_LENGTHS_M[0] / 5:
            extent = build_stretch(route, "not_inspected", first_m, last_m).format_extent()
            yield f"Beyond the flight, and not checked: {extent} of the centreline."
