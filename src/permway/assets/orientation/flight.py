"""Orients a whole flight in the runner's chunks: matching, then overlapping sections, which are blended."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from permway.arrays import FloatArray, IndexArray, average_by_label, get_column
from permway.assets.cameras import Cameras, get_map_positions_m
from permway.assets.orientation.control import ControlPoint
from permway.assets.orientation.features import Features
from permway.assets.orientation.matching import select_pairs
from permway.assets.orientation.pairs import MatchingJob, ViewGraph, match_pairs
from permway.assets.orientation.section import OrientedPhotos, OrientedSection, SectionJob, orient_section
from permway.assets.sections import split_into_sections
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import GroundPoints, Photo
from permway.survey.chunk_cache import ChunkCache
from permway.survey.runner import Run

MATCHING_STAGE, ADJUSTMENT_STAGE = "matching photos", "orienting photos"
DEFAULT_FLYING_HEIGHT_M = 30.0  # Typical of a lineside inspection.
PAIRS_PER_CHUNK = 100  # About half a second's work.
SECTION_SIZE = 250  # Enough to calibrate a lens and to average a receiver's noise.
MARGIN_SIZE = 40  # On a line, 20 photos at each end: twice a track's length.


@dataclass(frozen=True, eq=False)
class Orientation:
    photos: OrientedPhotos
    ground: list[GroundPoints]


def orient_photos(
    photos: Sequence[Photo], run: Run, feature_cache: ChunkCache[Features], control_points: list[ControlPoint]
) -> Orientation | None:
    """`photos` are in flight order, which is that of their ids. None if no two have tie points."""
    photos = [photo for photo in photos if photo.latitude is not None and photo.intrinsics]
    if len(photos) < 2:
        return None
    grid = LocalGrid.from_positions(get_column(photos, "latitude"), get_column(photos, "longitude"))
    cameras, photo_ids = Cameras.from_photos(photos, grid), np.array([photo.id for photo in photos])
    heights_m = [photo.above_takeoff_m for photo in photos if photo.above_takeoff_m] or [DEFAULT_FLYING_HEIGHT_M]
    candidates, matching_jobs = select_pairs(cameras, float(np.median(heights_m))), []
    for start in range(0, len(candidates), PAIRS_PER_CHUNK):
        rows, chunk_pairs = np.unique(candidates[start : start + PAIRS_PER_CHUNK], return_inverse=True)
        matching_jobs.append(MatchingJob(feature_cache, photo_ids[rows], cameras[rows], chunk_pairs))
    pair_counts = [len(graph.pairs) for graph in run.map(MATCHING_STAGE, match_pairs, matching_jobs, ViewGraph)]

    graph_cache, section_jobs, weights = run.get_cache(MATCHING_STAGE, ViewGraph), [], []
    for core, members, member_weights in _plan_sections(get_map_positions_m(photos)):
        chunks = np.unique(np.flatnonzero(np.isin(candidates, members).all(axis=1)) // PAIRS_PER_CHUNK)
        if chunk_indices := [index for index in chunks.tolist() if pair_counts[index]]:
            member_photos = [photos[row] for row in members]
            section_jobs.append(SectionJob(member_photos, photo_ids[core], graph_cache, chunk_indices, control_points))
            weights.append(dict(zip(photo_ids[members].tolist(), member_weights.tolist(), strict=True)))
    sections = list(run.map(ADJUSTMENT_STAGE, orient_section, section_jobs, OrientedSection))
    blended = _blend_sections(sections, weights)
    return Orientation(blended, [points for section in sections for points in section.ground]) if blended else None


def _plan_sections(positions_m: FloatArray) -> Iterator[tuple[IndexArray, IndexArray, FloatArray]]:
    """Each section's core, its members, and their weights, which fall from 1 in the core to 0 across the margin."""
    for section in split_into_sections(positions_m, SECTION_SIZE):
        distance_m, _ = KDTree(positions_m[section.core]).query(positions_m)
        distance_m[section.core] = -1
        members = np.argsort(distance_m, kind="stable")[: len(section.core) + MARGIN_SIZE]
        weights = 1 - (np.arange(len(members)) - len(section.core)).clip(0) / MARGIN_SIZE
        order = np.argsort(members)
        yield section.core, members[order], weights[order]


def _blend_sections(sections: list[OrientedSection], weights: list[dict[int, float]]) -> OrientedPhotos | None:
    """Average the sections where they overlap, so that neighbouring poses agree across a seam."""
    datum_shifts_m = [section.datum_shift_m for section in sections if section.datum_shift_m is not None]
    # A section with no control points takes the others' datum.
    default_shift_m = np.median(datum_shifts_m, axis=0) if datum_shifts_m else 0
    tables, row_weights = [], []
    for section, weight_by_id in zip(sections, weights, strict=True):
        if photos := section.photos:
            tables.append(replace(photos, shifts_m=photos.shifts_m + default_shift_m * (section.datum_shift_m is None)))
            row_weights += [weight_by_id[photo_id] for photo_id in photos.photo_ids.tolist()]
    if not tables:
        return None
    joined = OrientedPhotos.concatenate(tables)
    photo_ids, labels = np.unique(joined.photo_ids, return_inverse=True)
    _, *means = (average_by_label(values, labels, np.array(row_weights)) for values in vars(joined).values())
    blended = OrientedPhotos(photo_ids, *means)
    return replace(blended, rotations=Rotation.from_matrix(blended.rotations).as_matrix())
