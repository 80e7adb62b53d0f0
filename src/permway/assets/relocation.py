"""Gives a finished asset survey a centreline or a chainage, without its photos."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

from permway.assets.location import build_flight_route, build_reference_frame
from permway.assets.register.build import build_track_line
from permway.assets.register.derivation import write_derived_assets
from permway.assets.settings import TrackSettings
from permway.assets.survey import POSES_NAME
from permway.geo.network import read_network
from permway.report import write_outputs
from permway.results import Survey
from permway.survey.asset_records import Asset, Photo, PhotoDirectory, ReferenceFrame, TrackLine
from permway.survey.defects import Defect, locate_defect
from permway.survey.records import Fact, Notice
from permway.survey.route_records import Route
from permway.survey.routes import delete_route, read_route
from permway.survey.runner import open_run
from permway.survey.store import Store


def relocate_assets(
    source: Store, output_directory: Path, settings: TrackSettings, crs: str | None, replace_location: bool
) -> Survey:
    """Copy `source` with its decisions. What `settings` does not give is kept, unless `replace_location`."""
    source_directory, metadata, photos = source.path.resolve().parent, source.metadata, source.read(Photo)
    frame = next(iter(source.read(ReferenceFrame)), ReferenceFrame())
    file_crs = crs or frame.crs or None
    network = read_network(settings.centreline, file_crs) if settings.centreline else None
    update = build_flight_route(photos, network, settings, file_crs, None if replace_location else read_route(source))
    inputs = [source.path, *settings.files]
    with open_run(
        output_directory, "assets", inputs=inputs, settings=("judge", settings, crs, replace_location)
    ) as run:
        with run.create_store(metadata.title, captured=metadata.captured, track=metadata.track) as store:
            store.copy_from(source)
            store.write([Fact("located_again_from", "Located again from", source_directory.name)])
            directories = [each.find_path(source_directory) for each in source.read(PhotoDirectory)]
            store.replace(PhotoDirectory, [PhotoDirectory.from_paths(each, run.directory) for each in directories])
            assets = store.read(Asset)
            if crs:
                frame, assets = _change_grid(store, frame, crs, assets)
            if replace_location:
                delete_route(store)
                store.delete(TrackLine)
                assets = [_clear_location(asset) for asset in assets]
            if update:
                update.write(store)
            route = update.route if update else None
            assets = write_derived_assets(store, assets)
            if route and assets:
                store.replace(TrackLine, [build_track_line(assets, route.centreline)])
            _relocate_defects(store, assets, route, replace_location)
        if (source_directory / POSES_NAME).is_file():
            shutil.copyfile(source_directory / POSES_NAME, run.directory / POSES_NAME)
        write_outputs(run.directory)
    return Survey(run.directory)


def _change_grid(
    store: Store, old: ReferenceFrame, crs: str, assets: list[Asset]
) -> tuple[ReferenceFrame, list[Asset]]:
    """The old datum's uncertainty stays, since the cameras' positions may have come through it."""
    frame, diagnostics = build_reference_frame(store.read(Photo), [crs, old.crs], [])
    stored = [*store.read(Fact), *store.read(Notice)]
    if frame.crs != old.crs:
        store.delete(Fact, code="grid_unit")
    store.write(record for record in diagnostics if record not in stored)
    added_m = math.sqrt(max(frame.datum_uncertainty_m**2 - old.datum_uncertainty_m**2, 0))
    assets = [ReferenceFrame(datum_uncertainty_m=added_m).add_datum_uncertainty(asset) for asset in assets]
    frame = replace(frame, datum_uncertainty_m=max(frame.datum_uncertainty_m, old.datum_uncertainty_m))
    if store.count(ReferenceFrame):  # A survey from format 1 stays without one, which marks it as not editable.
        store.replace(ReferenceFrame, [frame])
    return frame, assets


def _clear_location(asset: Asset) -> Asset:
    return replace(asset, side="", offset_m=None, distance_m=None, chainage="", chainage_m=None, nearest_track="")


def _relocate_defects(store: Store, assets: list[Asset], route: Route | None, is_replaced: bool) -> None:
    """A defect on no listed asset has a position of its own. With no `route`, it keeps its chainage unless replaced."""
    asset_by_id = {asset.id: asset for asset in assets}
    for defect in store.read(Defect):
        if defect.subject_id in asset_by_id:
            store.update(locate_defect(defect, asset_by_id[defect.subject_id]))
        elif route and route.scale and defect.latitude is not None and defect.longitude is not None:
            [distance_m], _ = route.locate_points([defect.latitude], [defect.longitude])
            store.update(replace(defect, chainage=route.format_distance(distance_m)))
        elif route or is_replaced:
            store.update(replace(defect, chainage=""))
