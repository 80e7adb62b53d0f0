"""From a store's measurements to its bays and work sites, for a new survey or an existing one under new rules."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from permway.ballast.cloud.locator import CloudLocator
from permway.ballast.locator import CHAINAGE_CODES, MAP_CODES, BayLocator
from permway.ballast.rules import Rules, format_rules, read_rules
from permway.ballast.settings import LocationSettings
from permway.ballast.verdicts import judge_bays
from permway.ballast.work_sites import build_work_sites, read_stored_rules, update_work_sites
from permway.ballast.yolo_sam2.voting import apply_stored_votes, write_unapplied_parameters_notice
from permway.errors import InputError, attach_parameter
from permway.report import write_outputs
from permway.results import Survey
from permway.survey.asset_records import ReferenceFrame
from permway.survey.ballast_records import Bay, BaySurface, FramePosition, Track, TrackLocation, TrackStation, WorkSite
from permway.survey.decisions import Decision, replay_bay_decisions
from permway.survey.defects import Defect, locate_defect
from permway.survey.lineage import is_combined
from permway.survey.records import Fact, Notice
from permway.survey.routes import delete_route, read_route
from permway.survey.runner import open_run
from permway.survey.store import Store

type Locator = BayLocator | CloudLocator

# The fields of a Bay that do not follow from its surface.
PROVENANCE_FIELDS = ("source_survey", "captured", "since_previous")
CHAINAGE_FIELDS = ("chainage", "chainage_m", "is_mirrored")
MAP_FIELDS = ("latitude", "longitude", "easting_m", "northing_m")
KEPT_FIELDS = PROVENANCE_FIELDS + CHAINAGE_FIELDS + MAP_FIELDS


def judge_ballast(
    source: Store,
    output_directory: Path,
    rules: Rules | str | Path | None,
    location: LocationSettings,
    replace_location: bool,
) -> Survey:
    """Copy `source` with its decisions. What is not given is kept; with `replace_location`, only the rules are."""
    if not isinstance(rules, Rules):
        rules = read_rules(rules) if rules else read_stored_rules(source)
    if is_combined(source) and (replace_location or location != LocationSettings()):
        message = "a combined survey takes only new rules. Give the location to its sources, and combine them again."
        raise InputError(message, path=source.path.parent, parameter="survey")
    locator = None if is_combined(source) else _build_locator(source, location, replace_location)
    with open_run(
        output_directory,
        "ballast",
        inputs=[source.path, *location.files],
        settings=("judge", rules, location, replace_location),
    ) as run:
        metadata, track = source.metadata, source.read(Track)[0]
        with run.create_store(metadata.title, captured=metadata.captured, track=metadata.track) as store:
            store.copy_from(source)
            store.write([Fact("judged_again_from", "Judged again from", source.path.resolve().parent.name)])
            store.replace(Track, [build_track_record(track.name, track.gauge_mm, rules)])
            write_unapplied_parameters_notice(store, rules.yolo_sam2)
            if locator:
                _write_relocated_bays(store, source, rules, locator, replace_location)
            else:
                store.replace(Bay, rejudge_bays(source, rules))
                update_work_sites(store)
        write_outputs(run.directory)
    return Survey(run.directory)


def read_survey_rules(survey: Survey | str | Path) -> Rules:
    """Return the rules by which a ballast survey was judged."""
    with open_ballast_store(survey, parameter="survey") as store:
        return read_stored_rules(store)


def preview_work_sites(survey: Survey | str | Path, rules: Rules) -> list[WorkSite]:
    """Return the work sites that `judge_survey` would give, without chainages or map positions. Nothing is written."""
    with open_ballast_store(survey, parameter="survey") as store:
        return build_work_sites(_judge_stored_bays(store, rules), rules)


def open_ballast_store(survey: Survey | str | Path, *, parameter: str) -> Store:
    """Open read-only. `parameter` is the keyword to name in an InputError."""
    path = survey.folder if isinstance(survey, Survey) else Path(survey)
    with attach_parameter(parameter), Store.open(path) as store:
        if store.metadata.kind != "ballast":
            raise InputError(f"this holds {store.metadata.kind}. Give the directory of a ballast survey.", path=path)
    return Store.open(path)


def build_track_record(name: str, gauge_mm: float, rules: Rules) -> Track:
    low_mm = rules.design_level_mm + rules.low_mm
    hollow_mm = rules.design_level_mm + rules.hollow_mm
    return Track(name, gauge_mm, format_rules(rules), low_mm, hollow_mm)


def write_located_bays(store: Store, rules: Rules, locator: Locator) -> None:
    """Judge the stored surfaces, and write the bays with their locations, and the work sites."""
    if isinstance(locator, BayLocator):  # a point cloud gives its own radii
        _update_radii(store, locator)
    bays = _judge_stored_bays(store, rules)
    diagnostics: Iterable[Fact | Notice]
    if isinstance(locator, CloudLocator):
        bays, diagnostics = locator.locate_bays(bays, store.read(TrackStation)), locator.iter_diagnostics()
    else:
        frame_positions_m = np.array([frame.position_m for frame in store.stream(FramePosition)])
        bays, diagnostics = locator.locate_bays(bays, frame_positions_m), locator.iter_diagnostics(frame_positions_m)
    store.replace(Bay, bays)
    store.replace(TrackLocation, [locator.record])
    if locator.route_update:
        locator.route_update.write(store)
    if locator.grid_crs:
        store.replace(ReferenceFrame, [ReferenceFrame(locator.grid_crs)])
    store.write(diagnostics)
    update_work_sites(store)


def rejudge_bays(store: Store, rules: Rules) -> Iterator[Bay]:
    """Yield the stored bays under `rules`, each where it is. Frames keep their votes, and `store` is not changed."""
    for judged, stored in zip(_judge_stored_bays(store, rules), store.stream(Bay), strict=True):
        yield replace(judged, **{name: getattr(stored, name) for name in KEPT_FIELDS})


def _update_radii(store: Store, locator: BayLocator) -> None:
    """Give each surface that has shoulders the radius of the centreline."""
    rows = store.read_fields(BaySurface, "id", "start_m", "radius_m", "sleeper_ends_m")
    if rows := [row[:3] for row in rows if row[3] not in (None, "[]")]:
        frame_positions_m = np.array([frame.position_m for frame in store.stream(FramePosition)])
        radii_m = locator.compute_radii_m(np.array([start_m for _, start_m, _ in rows]), frame_positions_m)
        for (bay_id, _, stored_m), radius_m in zip(rows, radii_m.tolist(), strict=True):
            if (new_m := None if math.isnan(radius_m) else round(radius_m)) != stored_m:
                store.update(replace(store.read(BaySurface, id=bay_id)[0], radius_m=new_m))


def _build_locator(store: Store, location: LocationSettings, replace_location: bool) -> Locator:
    previous = None if replace_location else next(store.stream(TrackLocation), None)
    previous_route = None if replace_location else read_route(store)
    if stations := store.read(TrackStation):
        locator = CloudLocator(location, stations[0].latitude is not None, previous, previous_route)
        if location.centreline:
            locator.choose_surveyed_route(stations)
        return locator
    frame_numbers = [frame.frame_number for frame in store.stream(FramePosition)]
    times_s = [frame.time_s for frame in store.stream(FramePosition)]
    return BayLocator(location, frame_numbers, times_s, previous=previous, previous_route=previous_route)


def _write_relocated_bays(store: Store, source: Store, rules: Rules, locator: Locator, is_replaced: bool) -> None:
    """Format 1 stored no location options, so there the chainages or map positions that none replaces are copied."""
    location = locator.record
    copies_chainage = not (is_replaced or locator.has_chainage)
    copies_positions = not (is_replaced or location.gpx_name or locator.route_update)
    if is_replaced:
        delete_route(store)
    if is_replaced and isinstance(locator, BayLocator):  # a cloud's grid is part of its measurements
        store.delete(ReferenceFrame)
    for code in (*(() if copies_chainage else CHAINAGE_CODES), *(() if copies_positions else MAP_CODES)):
        store.delete(Fact, code=code)
        store.delete(Notice, code=code)
    write_located_bays(store, rules, locator)
    field_names = PROVENANCE_FIELDS + CHAINAGE_FIELDS * copies_chainage + MAP_FIELDS * copies_positions
    for old_bay in source.stream(Bay):
        if copied := {name: getattr(old_bay, name) for name in field_names if getattr(old_bay, name) not in (None, "")}:
            store.update(replace(store.read(Bay, id=old_bay.id)[0], **copied))
    update_work_sites(store)
    for defect in store.read(Defect):
        store.update(locate_defect(defect, next(iter(store.read(Bay, id=defect.subject_id)), None)))


def _judge_stored_bays(store: Store, rules: Rules) -> Iterable[Bay]:
    """Apply the depth rules, then any frame votes, then the review decisions."""
    frame_numbers: dict[int | None, int] = {
        frame.frame_index: frame.frame_number for frame in store.stream(FramePosition)
    }
    depth_bays = judge_bays(store.stream(BaySurface), rules)
    bays = (
        replace(
            bay,
            rule_verdict=bay.verdict,
            first_frame=frame_numbers.get(bay.first_frame, bay.first_frame),
            last_frame=frame_numbers.get(bay.last_frame, bay.last_frame),
        )
        for bay in apply_stored_votes(depth_bays, store)
    )
    return replay_bay_decisions(bays, store.read(Decision))
