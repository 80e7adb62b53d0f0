"""The 70/15/15 split. Similar photos stay in one split, since leakage between splits inflates a model's scores."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from permway.datasets.checks import describe_duplicates, find_missing_classes
from permway.datasets.records import SPLITS, Dataset, LabelledPhoto, count_boxes
from permway.datasets.similarity import IndexPair, compute_descriptors, find_duplicates, find_neighbours
from permway.errors import InputError
from permway.progress import ProgressCallback, ignore_progress

SPLIT_FRACTIONS = np.array([0.70, 0.15, 0.15])  # in the order of SPLITS
SPLIT_FRACTION_TOLERANCE = 0.025
# Sizes to try for a group of neighbours, as fractions of all photos. The largest is first, since each cut leaks.
GROUP_FRACTIONS = (0.15, 0.075, 0.04, 0.02)

# Weights of the cost function. They only rank its goals: training size, then class coverage, then proportions.
MIN_TRAINING_FRACTION = 0.5
SMALL_TRAINING_SPLIT_COST = 1e4
MISSING_CLASS_COSTS = np.array([300, 100, 100])  # by split: a class that is not in `train` cannot be learnt at all
PHOTO_COUNT_WEIGHT = 30  # the classes' box counts share a weight of 1

# Effort of the local search.
MAX_RESTARTS = 100
MAX_GROUPS_OVER_RESTARTS = 4000
SWEEP_COUNT = 3


class _MergeRule(NamedTuple):
    pairs: Sequence[IndexPair]
    max_group_size: int


class _SplitDefects(NamedTuple):
    """Fields are in order of priority, and less is better."""

    missing_count: int  # (split, class) combinations with no box, and empty splits
    may_separate_duplicates: bool
    is_unbalanced: bool


def assign_splits(dataset: Dataset, seed: int = 0, progress: ProgressCallback = ignore_progress) -> Dataset:
    """Replace every photo's split. The same photos and `seed` give the same result."""
    if not dataset.photos:
        raise InputError(
            "Found labels, but none of their photos. Put the photos in the data set's directory.", parameter="source"
        )
    descriptors = compute_descriptors([photo.path for photo in dataset.photos], progress)
    for descriptor in descriptors:
        if descriptor.error:
            raise descriptor.error
    duplicates = find_duplicates(descriptors)
    split_ids = _search_splits(_build_count_matrix(dataset.photos), duplicates, find_neighbours(descriptors), seed)
    if len(set(split_ids)) < len(SPLITS):
        raise InputError(
            f"too few distinct photos for {len(SPLITS)} splits. Label more.",
            path=dataset.photos[0].path.parent,
            parameter="source",
        )
    photos = (replace(photo, split=SPLITS[index]) for photo, index in zip(dataset.photos, split_ids, strict=True))
    dataset = replace(dataset, photos=tuple(photos), orphans=())
    separated = [(first, second) for first, second in duplicates if split_ids[first] != split_ids[second]]
    problems = (*dataset.problems, *find_missing_classes(dataset), *describe_duplicates(dataset, separated))
    return replace(dataset, problems=problems)


def _build_count_matrix(photos: Sequence[LabelledPhoto]) -> NDArray[np.int_]:
    """Return (photos, 1 + classes): a 1 that counts the photo, then its number of boxes of each class."""
    classes = sorted(count_boxes(photos))
    box_counts = (count_boxes([photo]) for photo in photos)
    return np.array([[1, *(counts[name] for name in classes)] for counts in box_counts])


def _search_splits(
    counts: NDArray[np.int_], duplicates: Sequence[IndexPair], neighbours: Sequence[IndexPair], seed: int
) -> NDArray[np.intp]:
    """Return (photos,) indices into SPLITS, trying smaller groups until every split has every class that it can."""
    photo_count = len(counts)
    photos_per_column = (counts > 0).sum(axis=0)
    min_missing_count = (len(SPLITS) - photos_per_column).clip(0).sum()
    max_size_error = max(SPLIT_FRACTION_TOLERANCE * photo_count, 1)
    # A very large cluster of duplicates is probably a static scene. It is cut only if that improves class coverage.
    cluster_limits = (photo_count, max(photo_count // 3, 10))
    candidates = []
    for max_cluster_size, group_fraction in product(cluster_limits, GROUP_FRACTIONS):
        max_group_size = round(group_fraction * photo_count)
        group_ids = _group_photos(photo_count, duplicates, neighbours, max_cluster_size, max_group_size)
        group_counts = np.zeros((group_ids.max() + 1, counts.shape[1]))
        np.add.at(group_counts, group_ids, counts)
        split_ids = _assign_groups(group_counts, np.random.default_rng(seed))[group_ids]
        split_counts = np.array([counts[split_ids == index].sum(axis=0) for index in range(len(SPLITS))])
        size_errors = np.abs(split_counts[:, 0] - SPLIT_FRACTIONS * photo_count)
        defects = _SplitDefects(
            missing_count=int((split_counts == 0).sum()),
            may_separate_duplicates=max_cluster_size < photo_count,
            is_unbalanced=bool(size_errors.max() > max_size_error),
        )
        candidates.append((defects, split_ids))
        if defects.missing_count <= min_missing_count and not defects.is_unbalanced:
            break
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _group_photos(
    photo_count: int,
    duplicates: Sequence[IndexPair],
    neighbours: Sequence[IndexPair],
    max_cluster_size: int,
    max_group_size: int,
) -> NDArray[np.intp]:
    """Return (photos,) group ids. A whole flight is one connected component, so it is cut at its weakest edges.

    Clusters of duplicates up to `max_cluster_size` stay whole, as do components up to a quarter of the photos.
    """

    def filter_by_component_size(pairs: Sequence[IndexPair], max_size: int) -> list[IndexPair]:
        component_ids = _merge_pairs(photo_count, [_MergeRule(pairs, photo_count)])
        component_sizes = np.bincount(component_ids)[component_ids]
        return [pair for pair in pairs if component_sizes[pair[0]] <= max_size]

    cluster_pairs = filter_by_component_size(duplicates, max_cluster_size)
    component_pairs = filter_by_component_size([*cluster_pairs, *neighbours], photo_count // 4)
    required = _MergeRule([*cluster_pairs, *component_pairs], photo_count)
    optional = _MergeRule([*duplicates, *neighbours], max_group_size)
    return _merge_pairs(photo_count, [required, optional])


def _merge_pairs(photo_count: int, rules: Sequence[_MergeRule]) -> NDArray[np.intp]:
    """Return (photos,) group ids after merging each rule's pairs in order, up to its `max_group_size`."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(range(photo_count))
    for rule in rules:
        for first, second in rule.pairs:
            if groups.subset_size(first) + groups.subset_size(second) <= rule.max_group_size:
                groups.merge(first, second)
    return np.unique([groups[index] for index in range(photo_count)], return_inverse=True)[1]


def _assign_groups(group_counts: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.intp]:
    """Return (groups,) indices into SPLITS for (groups, 1 + classes) counts, by local search with random restarts."""
    group_fractions = group_counts / group_counts.sum(axis=0)
    group_count, class_count = len(group_counts), group_counts.shape[1] - 1
    weights = np.array([PHOTO_COUNT_WEIGHT] + [1 / max(1, class_count)] * class_count)
    one_hot = np.eye(len(SPLITS))[:, :, None]

    def compute_cost(split_fractions: NDArray[np.float64]) -> NDArray[np.float64]:
        """Map (..., splits, 1 + classes) fractions to (...) costs."""
        imbalance_costs = weights * (split_fractions - SPLIT_FRACTIONS[:, None]) ** 2
        missing_costs = MISSING_CLASS_COSTS[:, None] * (split_fractions < 1e-9)
        training_shortfall = np.maximum(0, MIN_TRAINING_FRACTION - split_fractions[..., 0, 0])
        return (imbalance_costs + missing_costs).sum(axis=(-2, -1)) + SMALL_TRAINING_SPLIT_COST * training_shortfall

    candidates = []
    for _ in range(np.clip(MAX_GROUPS_OVER_RESTARTS // group_count, 1, MAX_RESTARTS)):
        split_ids = rng.choice(len(SPLITS), group_count, p=SPLIT_FRACTIONS)
        split_fractions = (one_hot[split_ids] * group_fractions[:, None]).sum(axis=0)
        for _ in range(SWEEP_COUNT):
            for group in rng.permutation(group_count):
                fractions_by_move = split_fractions + (one_hot - one_hot[split_ids[group]]) * group_fractions[group]
                split_ids[group] = compute_cost(fractions_by_move).argmin()
                split_fractions = fractions_by_move[split_ids[group]]
        candidates.append((float(compute_cost(split_fractions)), split_ids))
    return min(candidates, key=lambda candidate: candidate[0])[1]
