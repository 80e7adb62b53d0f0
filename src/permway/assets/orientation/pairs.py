"""The matching stage: a chunk of candidate pairs in, their verified geometry and matches out."""

from dataclasses import dataclass
from functools import cache
from zipfile import BadZipFile

import numpy as np

from permway.arrays import IndexArray
from permway.assets.cameras import Cameras
from permway.assets.orientation.features import Features
from permway.assets.orientation.matching import (
    PreparedFeatures,
    RelativePoses,
    TwoViewGeometry,
    estimate_two_view_geometry,
    prepare_features,
)
from permway.assets.orientation.view_graph import Matches, Pairs
from permway.survey.chunk_cache import ChunkCache


@dataclass(frozen=True, eq=False)
class MatchingJob:
    feature_cache: ChunkCache[Features]
    photo_ids: IndexArray  # (n,), sorted
    cameras: Cameras  # (n,)
    pairs: IndexArray  # (m, 2), of rows of those two


@dataclass(frozen=True, eq=False)
class ViewGraph:
    """In a saved chunk, `pairs.camera_index` holds photo ids."""

    pairs: Pairs
    matches: Matches


def match_pairs(job: MatchingJob) -> ViewGraph:
    @cache
    def load_features(row: int) -> PreparedFeatures | None:
        try:
            return prepare_features(job.feature_cache[int(job.photo_ids[row])], job.cameras.intrinsics[row])
        except FileNotFoundError, BadZipFile, EOFError:  # The photo could not be decoded, or the power was cut.
            return None

    rows, geometries, pixels = [], list[TwoViewGeometry](), []
    for first, second in job.pairs.tolist():
        if (first_features := load_features(first)) and (second_features := load_features(second)):
            expected_rotation = job.cameras.rotations[first].T @ job.cameras.rotations[second]
            if geometry := estimate_two_view_geometry(first_features, second_features, expected_rotation):
                rows.append((first, second))
                geometries.append(geometry)
                first_index, second_index = geometry.matches.T
                pixels.append(np.stack([first_features.pixels[first_index], second_features.pixels[second_index]], 1))
    no_poses = RelativePoses(np.zeros((0, 3, 3)), np.zeros((0, 3)), np.zeros((0, 3)))
    poses = RelativePoses.concatenate([no_poses, *(geometry.pose for geometry in geometries)])
    pairs = Pairs(**vars(poses), camera_index=job.photo_ids[np.array(rows, np.intp).reshape(-1, 2)])
    matches = Matches(
        np.arange(len(pairs)).repeat([len(geometry.matches) for geometry in geometries]),
        np.vstack([np.zeros((0, 2), np.intp), *(geometry.matches for geometry in geometries)]),
        np.vstack([np.zeros((0, 2, 2), np.float32), *pixels]),
    )
    return ViewGraph(pairs, matches)


def load_view_graph(graph_cache: ChunkCache[ViewGraph], chunk_indices: list[int], photo_ids: IndexArray) -> ViewGraph:
    """The saved pairs among `photo_ids` (n,), which are sorted, as indices into them."""
    all_pairs, all_matches, pair_count = [], [], 0
    for graph in map(graph_cache.__getitem__, chunk_indices):
        is_inside = np.isin(graph.pairs.camera_index, photo_ids).all(axis=1)
        pairs, matches = graph.pairs[is_inside], graph.matches[is_inside[graph.matches.pair_index]]
        pairs.camera_index[:] = np.searchsorted(photo_ids, pairs.camera_index)
        matches.pair_index[:] = pair_count + is_inside.cumsum()[matches.pair_index] - 1
        all_pairs.append(pairs)
        all_matches.append(matches)
        pair_count += len(pairs)
    return ViewGraph(Pairs.concatenate(all_pairs), Matches.concatenate(all_matches))
