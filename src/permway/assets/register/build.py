"""Builds the records of a register from photos and sightings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from permway.assets.cameras import get_map_positions_m
from permway.assets.register.candidates import Candidate, SectionRegister, place_at_camera, register_section
from permway.assets.register.derivation import SECTION_MARGIN_M, SECTION_SIZE, RegisterLayout, describe_assets
from permway.assets.sections import Section, split_into_sections
from permway.geo.centreline import Centreline
from permway.survey.asset_records import (
    Asset,
    Footprint,
    GroundPoints,
    Photo,
    ReferenceFrame,
    Sighting,
    TargetClass,
    TrackLine,
)
from permway.survey.records import Fact, Notice
from permway.survey.route_records import NearbyTrack, Route
from permway.survey.runner import CPU_COUNT

MAX_CONCURRENT_SECTIONS = 4
TRACK_MARGIN_M, TRACK_STEP_M = 100.0, 10.0

type Record = Footprint | TargetClass | TrackLine | ReferenceFrame | Fact | Notice


@dataclass(frozen=True)
class Register:
    assets: list[Asset]  # Numbered from 1, in the order first seen.
    sightings: list[Sighting]  # All of them, each with its asset if it has one.
    best_sightings: dict[int, list[int]]  # For each asset, the clearest first.
    records: list[Record]


def build_register(
    photos: Sequence[Photo],
    sightings: Sequence[Sighting],
    classes: Iterable[str] = (),
    ground: Iterable[GroundPoints] = (),
    *,
    frame: ReferenceFrame | None = None,
    route: Route | None = None,
    tracks: Sequence[NearbyTrack] = (),
) -> Register:
    """`photos` are in flight order, and `classes` are all that were sought."""
    class_names = sorted({*classes, *(sighting.class_name for sighting in sightings)})
    frame = frame or ReferenceFrame()
    located = {photo.id: photo for photo in photos if photo.latitude is not None and photo.longitude is not None}
    posed = [photo for photo in located.values() if photo.is_posed]
    joined = _join_sections(_register_sections(posed, sightings, ground, class_names))
    placed_ids = {sighting.id for candidate in joined.candidates for sighting in candidate.sightings}
    unplaced = [sighting for sighting in sightings if sighting.photo_id in located and sighting.id not in placed_ids]
    candidates = joined.candidates + [place_at_camera(sighting, located[sighting.photo_id]) for sighting in unplaced]
    photo_order = {photo_id: index for index, photo_id in enumerate(located)}
    candidates.sort(key=lambda candidate: min((photo_order[s.photo_id], s.id) for s in candidate.sightings))
    numbered = dict(enumerate(candidates, start=1))
    asset_ids = {sighting.id: number for number, candidate in numbered.items() for sighting in candidate.sightings}
    assets = [
        replace(
            frame.add_datum_uncertainty(candidate.asset),
            id=number,
            sighting_count=len({sighting.photo_id for sighting in candidate.sightings}),
            carrier_ids=tuple(asset_ids[s.id] for s in candidate.carrier_sightings if s.id in asset_ids),
        )
        for number, candidate in numbered.items()
    ]
    records: list[Record] = [*joined.footprints, *(TargetClass(*item) for item in joined.min_view_counts.items())]
    records.append(frame)
    if assets:
        assets = RegisterLayout(located.values(), frame, route, tracks).derive_assets(assets)
    if assets and route:
        records.append(build_track_line(assets, route.centreline))
    return Register(
        assets,
        [replace(sighting, asset_id=asset_ids.get(sighting.id)) for sighting in sightings],
        {number: [sighting.id for sighting in candidate.sightings] for number, candidate in numbered.items()},
        [*records, *describe_assets(assets), *_describe_methods(assets)],
    )


def _register_sections(
    photos: Sequence[Photo],
    sightings: Sequence[Sighting],
    ground: Iterable[GroundPoints],
    class_names: Sequence[str],
) -> Iterator[SectionRegister]:
    """Each section's register, less what lies only in its margin."""
    ground_by_photo, sightings_by_photo = {points.photo_id: points for points in ground}, defaultdict(list)
    for sighting in sightings:
        sightings_by_photo[sighting.photo_id].append(sighting)

    def register_core(section: Section) -> SectionRegister:
        members, core_ids = [photos[row] for row in section.members], {photos[row].id for row in section.core}
        member_sightings = [sighting for photo in members for sighting in sightings_by_photo.get(photo.id, ())]
        result = register_section(members, member_sightings, ground_by_photo, class_names)
        return replace(
            result,
            candidates=[c for c in result.candidates if any(sighting.photo_id in core_ids for sighting in c.sightings)],
            footprints=[footprint for footprint in result.footprints if footprint.photo_id in core_ids],
        )

    sections = split_into_sections(get_map_positions_m(photos), SECTION_SIZE, SECTION_MARGIN_M) if photos else ()
    # The products are small, and BLAS's own threads would only spin on the other cores.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(CPU_COUNT, MAX_CONCURRENT_SECTIONS)) as pool:
        yield from pool.map(register_core, sections)


def _join_sections(sections: Iterable[SectionRegister]) -> SectionRegister:
    """An object near a seam is in both sections. The first keeps it, with any sightings that the second adds."""
    joined, owners, min_view_counts = SectionRegister(), dict[int, Candidate](), Counter[str]()
    for section in sections:
        for candidate in section.candidates:
            unclaimed = [sighting for sighting in candidate.sightings if sighting.id not in owners]
            if 2 * len(unclaimed) > len(candidate.sightings):
                joined.candidates.append(owner := replace(candidate, sightings=[]))
            else:
                owner = next(owners[sighting.id] for sighting in candidate.sightings if sighting.id in owners)
            owner.sightings.extend(unclaimed)
            owners.update((sighting.id, owner) for sighting in unclaimed)
        joined.footprints.extend(section.footprints)
        min_view_counts |= Counter(section.min_view_counts)
    return replace(joined, min_view_counts=min_view_counts)


def build_track_line(assets: Sequence[Asset], centreline: Centreline) -> TrackLine:
    along_m = [asset.distance_m or 0 for asset in assets]
    ends_m = np.clip([min(along_m) - TRACK_MARGIN_M, max(along_m) + TRACK_MARGIN_M], 0, centreline.length_m)
    points = centreline.interpolate(np.linspace(ends_m[0], ends_m[1], 2 + int(np.ptp(ends_m) / TRACK_STEP_M)))
    return TrackLine(*map(tuple, np.round(points, 7).tolist()))


def _describe_methods(assets: Sequence[Asset]) -> Iterator[Notice]:
    methods = Counter(asset.method for asset in assets if asset.status == "found")
    if methods["ray to ground"] and not methods["triangulated"]:
        yield Notice(
            "no_triangulation",
            "",
            "Nothing could be triangulated, so each object stands where one ray meets the ground. "
            "Fly with more overlap; if there is enough, check the angles and the focal length.",
        )
    if count := methods["camera position"]:
        yield Notice(
            "camera_position_only",
            "",
            f"{count} detections are listed at the camera's position, not their own, and an object in several "
            "photos is listed for each. Placing them needs a focal length, and either photos with tie points or the "
            "camera's angles and height above take-off.",
        )
