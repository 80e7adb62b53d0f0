"""Infers which of the owner's types is which of the survey's classes, from where they stand."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from permway.arrays import BoolArray, split_by_label
from permway.assets.pairing import Candidates, get_class_key, select_pairs

type ClassesByType = dict[str, list[str]]  # Both are keys from `get_class_key`. An empty list is a type not sought.

# Tuned on simulated registers.
MIN_EXPLAINED_FRACTION = 0.5  # of a type's surveyed rows, by all its classes together
MIN_CLASS_FRACTION = 0.25  # of those rows, by each class
MIN_RARE_CLASS_FRACTION = 0.1  # the same, for a class most of whose assets are of this type
MAX_CHANCE_PROBABILITY = 0.05
SIMILAR_NAME_FACTOR = 2.0
MIN_WORD_LENGTH = 4
# A tensioner, an earth bond and a number plate all stand where their mast does, so only the names can decide.
SYNONYM_STEMS = (
    ("mast", "pole", "stanchion", "portal", "slup", "poteau", "poste", "stozar"),
    ("weight", "tension", "balance", "ciezar", "naprez", "nachspann", "gewicht", "contrepoids", "tendeur"),
    ("signal", "semaphor", "semafor", "sygnal", "senal"),
    ("barrier", "gate", "boom", "rogatk", "schranke", "barrera"),
)


@dataclass(frozen=True, eq=False)
class Evidence:
    candidates: Candidates  # from rows to assets, of any classes
    asset_classes: NDArray[np.str_]  # (assets,): keys
    is_surveyed: BoolArray  # (rows,): the photos show the row's position
    chance_probability: float  # that a given asset is a candidate of an unrelated row


def score_type_column(type_keys: Sequence[str], evidence: Evidence) -> int:
    """Return how many rows stand at the commonest class of their type, less one for each type."""
    candidates = evidence.candidates
    row_classes = set(zip(candidates.old_indices, evidence.asset_classes[candidates.new_indices], strict=True))
    counts = defaultdict[str, Counter[str]](Counter)
    for row_index, class_key in row_classes:
        counts[type_keys[row_index]][class_key] += 1
    return sum(max(class_counts.values()) - 1 for class_counts in counts.values())


def infer_classes(
    type_names: Sequence[str], evidence: Evidence, known: ClassesByType, fixed_types: Collection[str]
) -> ClassesByType:
    """Extend `known`, but for `fixed_types`. `type_names` has one name per row.

    The best-supported type and class are paired first, and their rows and assets are then unavailable to the rest.
    """
    search = _ClassSearch(type_names, evidence)
    classes_by_type = defaultdict[str, list[str]](list, {key: list(classes) for key, classes in known.items()})
    for type_key, class_keys in known.items():
        for class_key in class_keys:
            search.remove_pairs(search.find_pairs(type_key, class_key))
    # A heap with lazy updates: an entry's support is computed again when it reaches the top.
    queue = [(-np.inf, *keys) for keys in sorted(search.candidates) if keys[0] and keys[0] not in fixed_types]
    while queue:
        priority, type_key, class_key = heapq.heappop(queue)
        pairs = search.find_pairs(type_key, class_key)
        if (support := search.compute_support(type_key, class_key, pairs)) < -priority:
            heapq.heappush(queue, (-support, type_key, class_key))
        elif len(pairs) > (type_key in known) and search.is_convincing(type_key, class_key, pairs):
            classes_by_type[type_key].append(class_key)
            search.remove_pairs(pairs)
    return dict(classes_by_type)


class _ClassSearch:
    def __init__(self, type_names: Sequence[str], evidence: Evidence) -> None:
        self._evidence = evidence
        self._type_keys = np.array([get_class_key(name) for name in type_names], str)
        self._name_by_key: Mapping[str, str] = dict(zip(self._type_keys.tolist(), type_names, strict=True))
        self._is_row_free = np.ones(len(type_names), bool)
        self._is_asset_free = np.ones(len(evidence.asset_classes), bool)
        candidates = evidence.candidates
        keys = np.c_[self._type_keys[candidates.old_indices], evidence.asset_classes[candidates.new_indices]]
        unique_keys, labels = np.unique(keys, axis=0, return_inverse=True)
        groups = zip(unique_keys.tolist(), split_by_label(labels.ravel(), len(unique_keys)), strict=True)
        self.candidates = {(type_key, class_key): candidates[indices] for (type_key, class_key), indices in groups}

    def find_pairs(self, type_key: str, class_key: str) -> Candidates:
        candidates = self.candidates.get((type_key, class_key), self._evidence.candidates[np.arange(0)])
        return select_pairs(self._select_free(candidates))

    def remove_pairs(self, pairs: Candidates) -> None:
        self._is_row_free[pairs.old_indices] = self._is_asset_free[pairs.new_indices] = False

    def compute_support(self, type_key: str, class_key: str, pairs: Candidates) -> float:
        """Return the number of pairs, weighted by their closeness, their fraction of the class and the names."""
        closeness = (1 - np.sqrt(pairs.costs.clip(max=1))).sum()
        class_fraction = len(pairs) / max(self._count_free_assets(class_key), 1)
        name_factor = SIMILAR_NAME_FACTOR if _are_names_similar(self._name_by_key[type_key], class_key) else 1
        return float(closeness * np.sqrt(class_fraction) * name_factor)

    def is_convincing(self, type_key: str, class_key: str, pairs: Candidates) -> bool:
        is_explained = ~self._is_row_free
        is_explained[self._select_free(self._evidence.candidates).old_indices] = True
        is_member = (self._type_keys == type_key) & (self._evidence.is_surveyed | is_explained)
        row_count, free_count = int(is_member.sum()), self._count_free_assets(class_key)
        is_most_of_class = 2 * len(pairs) > (self._evidence.asset_classes == class_key).sum()
        chance = bdtrc(len(pairs) - 1, row_count, min(free_count * self._evidence.chance_probability, 1))
        return bool(
            is_explained[is_member].mean() >= MIN_EXPLAINED_FRACTION
            and len(pairs) / row_count >= (MIN_RARE_CLASS_FRACTION if is_most_of_class else MIN_CLASS_FRACTION)
            and (2 * len(pairs) >= free_count or chance < MAX_CHANCE_PROBABILITY)
        )

    def _select_free(self, candidates: Candidates) -> Candidates:
        return candidates[self._is_row_free[candidates.old_indices] & self._is_asset_free[candidates.new_indices]]

    def _count_free_assets(self, class_key: str) -> int:
        return int((self._is_asset_free & (self._evidence.asset_classes == class_key)).sum())


def _are_names_similar(type_name: str, class_key: str) -> bool:
    words = [get_class_key(word) for word in re.split(r"[\W_]+", type_name)]
    if any(len(word) >= MIN_WORD_LENGTH and word in class_key for word in words):
        return True
    names = get_class_key(type_name), class_key
    return any(all(any(stem in name for stem in stems) for name in names) for stems in SYNONYM_STEMS)
