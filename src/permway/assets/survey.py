"""The asset survey, from a directory of photos to a directory of results."""

import re
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

from permway.assets.defect_proposals import split_sightings, write_proposed_defects
from permway.assets.location import build_flight_route, build_reference_frame, list_reference_positions
from permway.assets.orientation.control import ControlPoint, describe_residuals, read_control_points
from permway.assets.orientation.corrections import apply_orientation
from permway.assets.orientation.flight import orient_photos
from permway.assets.poses.export import write_poses
from permway.assets.poses.flight import Flight, get_positions
from permway.assets.poses.outliers import discard_distant_positions, discard_position_spikes
from permway.assets.poses.reading import find_capture_date, read_flight
from permway.assets.previous import carry_asset_ids
from permway.assets.register import Register, build_register
from permway.assets.settings import DetectionSettings, PoseSettings, TrackSettings
from permway.assets.sightings import PhotoReader
from permway.assets.sources import load_box_source
from permway.errors import InputError
from permway.files.names import get_natural_sort_key
from permway.geo.network import Network, read_network
from permway.progress import ProgressCallback, ignore_progress
from permway.report import write_outputs
from permway.results import Survey
from permway.settings import validate_keywords
from permway.survey.asset_records import GroundPoints, Photo, PhotoDirectory
from permway.survey.records import Fact, Notice
from permway.survey.runner import Run, open_run
from permway.survey.sources import open_previous_survey
from permway.survey.store import Store

POSES_NAME = "poses.csv"
CROPS_PER_ASSET = 3
_GENERIC_DIRECTORY_NAME = re.compile(r"photos?|images?|pictures|zdj[eę]cia|dcim|\d{3}media", re.IGNORECASE)


@dataclass(frozen=True)
class Poses:
    """A flight's poses as a survey would use them, in the order of the photos' names."""

    _flight: Flight
    facts: list[Fact]
    notices: list[Notice]

    @property
    def photos(self) -> list[Photo]:
        return self._flight.to_records()

    def write_csv(self, file: TextIO) -> None:
        write_poses(self._flight.photos, file)


def read_poses(photos: str | Path, *, progress: ProgressCallback = ignore_progress, **options: Any) -> Poses:
    """Read the photos' poses and orient them. `options` are the fields of `PoseSettings`."""
    validate_keywords(options, PoseSettings)
    settings = PoseSettings(**options)
    flight = read_flight(Path(photos), settings)
    control_points = read_control_points(settings.gcp, flight.photos) if settings.gcp else []
    if not settings.fixed_poses:
        flight = discard_distant_positions(flight)
        with TemporaryDirectory() as directory, open_run(Path(directory), "poses", inputs=[], progress=progress) as run:
            reader = PhotoReader(run, flight.photos, {})
            flight = flight.replace_photos(flight.photos, reader.inspect_photos().notices)
            flight, _ = orient_flight(flight, run, reader, control_points, fixed_poses=False)
    diagnostics = [*flight.facts, *flight.notices, *describe_residuals(control_points, flight.to_records())]
    by_name = sorted(flight.photos, key=lambda photo: [get_natural_sort_key(part) for part in Path(photo.name).parts])
    return Poses(
        flight.replace_photos(by_name),
        [record for record in diagnostics if isinstance(record, Fact)],
        [record for record in diagnostics if isinstance(record, Notice)],
    )


def survey_assets(
    photos: str | Path,
    out: str | Path = "surveys",
    *,
    executor: Executor | None = None,
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> Survey:
    """List each asset in the photos once, with its position, in a new dated directory inside `out`.

    `options` are the fields of `DetectionSettings`, `PoseSettings` and `TrackSettings`. Bad input raises `InputError`.
    """
    validate_keywords(options, DetectionSettings, PoseSettings, TrackSettings)
    detection_settings = DetectionSettings.from_keywords(options)
    pose_settings = PoseSettings.from_keywords(options)
    track_settings = TrackSettings.from_keywords(options)
    track = track_settings.track
    previous = open_previous_survey(track_settings.previous, "assets", track) if track_settings.previous else None
    track = track or (previous.metadata.track if previous else "")
    path, crs = Path(photos), pose_settings.crs
    network = read_network(track_settings.centreline, crs) if track_settings.centreline else None

    flight = read_located_flight(path, pose_settings, network)
    route_update = build_flight_route(flight.to_records(), network, track_settings, crs)
    control_points = read_control_points(pose_settings.gcp, flight.photos) if pose_settings.gcp else []
    source = load_box_source(detection_settings, flight.photos)
    inputs = [*flight.files, *source.files, *(pose_settings.coords or ()), pose_settings.gcp, *track_settings.files]
    settings = (detection_settings, pose_settings, track_settings)
    with open_run(Path(out), "assets", inputs=inputs, settings=settings, executor=executor, progress=progress) as run:
        reader = PhotoReader(run, flight.photos, source.boxes)
        inspection = reader.inspect_photos()
        if not inspection.readable_ids:
            raise InputError(f"no photo could be read. {inspection.notices[0]}", path=path, parameter="photos")
        flight, ground = orient_flight(flight, run, reader, control_points, pose_settings.fixed_poses)
        records = [replace(photo, is_inspected=photo.id in inspection.inspected_ids) for photo in flight.to_records()]
        frame, frame_diagnostics = build_reference_frame(
            records, [crs, flight.projected_crs], [point.crs for point in control_points]
        )
        # For annotating, every photo gets a footprint, which counts once the user has called that photo complete.
        covering = [replace(photo, is_inspected=True) for photo in records] if detection_settings.annotate else records
        sightings, defect_sightings = split_sightings(inspection.sightings, source.defect_classes)
        register = build_register(
            covering,
            sightings,
            source.classes,
            ground,
            frame=frame,
            route=route_update.route if route_update else None,
            tracks=(route_update and route_update.tracks) or (),
        )
        title = track or _derive_title(path)
        with run.create_store(title, captured=find_capture_date(flight), track=track) as store:
            store.write(_describe_inputs(path, run.directory, flight))
            if route_update:
                route_update.write(store)
            store.write([*inspection.notices, *flight.notices, *source.diagnostics, *frame_diagnostics])
            store.write(describe_residuals(control_points, records))
            store.write([*records, *ground, *register.records])
            store.write(attach_crops(register, reader))
        if previous:
            carry_asset_ids(run.directory, previous)
        if defect_sightings:
            with Store.open(run.directory, writable=True) as store:
                write_proposed_defects(store, defect_sightings, reader)
        with (run.directory / POSES_NAME).open("w", encoding="utf-8-sig", newline="") as file:
            write_poses(flight.photos, file)
        write_outputs(run.directory)
    return Survey(run.directory)


def orient_flight(
    flight: Flight, run: Run, reader: PhotoReader, control_points: list[ControlPoint], fixed_poses: bool
) -> tuple[Flight, list[GroundPoints]]:
    orientation = orient_photos(flight.to_records(), run, reader.feature_cache, control_points)
    flight = apply_orientation(flight, orientation.photos if orientation else None, fixed_poses)
    if not fixed_poses:
        flight = discard_position_spikes(flight)
    return flight, orientation.ground if orientation else []


def _derive_title(path: Path) -> str:
    """Return the last component of `path` that is not a generic name such as "photos"."""
    return next(part for part in reversed(path.resolve().parts) if not _GENERIC_DIRECTORY_NAME.fullmatch(part))


def read_located_flight(path: Path, settings: PoseSettings, network: Network | None) -> Flight:
    """Raise InputError unless a photo has a position."""
    flight = discard_distant_positions(read_flight(path, settings, list_reference_positions(network)))
    if not get_positions(flight.photos):
        names = {photo.name for photo in flight.photos}
        cause = next((notice for notice in flight.notices if notice.subject in names), "Give them with --coords.")
        raise InputError(f"no photo has a position. {cause}", path=path, parameter="photos")
    return flight


def _describe_inputs(path: Path, survey_directory: Path, flight: Flight) -> Iterator[Fact | PhotoDirectory]:
    directory = path.resolve() if path.is_dir() else path.resolve().parent
    yield PhotoDirectory.from_paths(directory, survey_directory)
    yield Fact("photos", "Photos", directory.name)
    # With no reference positions, this is the user's only evidence of swapped coordinates.
    yield Fact("first_photo", "First photo", str(get_positions(flight.photos)[0]), headline=True)
    yield from flight.facts


def attach_crops(register: Register, reader: PhotoReader) -> Iterator[object]:
    """Yield the crops of each asset's best sightings and of unassigned ones, then the records that refer to them."""
    sightings = {sighting.id: sighting for sighting in register.sightings}
    requested = {id_: sightings[id_] for best in register.best_sightings.values() for id_ in best[:CROPS_PER_ASSET]}
    requested |= {sighting.id: sighting for sighting in register.sightings if sighting.asset_id is None}
    for sighting, image in reader.iter_crops(requested):
        sightings[sighting.id] = sighting
        yield image
    yield from sightings.values()
    for asset in register.assets:
        image_names = (sightings[id_].image_name for id_ in register.best_sightings[asset.id])
        yield replace(asset, image_name=next(filter(None, image_names), ""))
