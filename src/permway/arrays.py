"""Array types, and operations on arrays that know nothing of railways."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]

MAD_TO_SIGMA = 1.48  # from the median absolute deviation of a normal distribution to its standard deviation


@dataclass(frozen=True, eq=False)
class ArrayTable:
    """Parallel arrays, indexed together along their first axis."""

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(table, field.name) for table in tables]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))


def get_column(records: Sequence[object], name: str) -> FloatArray:
    """One field of each record, (n,), with NaN for None."""
    return np.array([getattr(record, name) for record in records], float)


def interpolate_gaps(values: FloatArray) -> FloatArray:
    """Fill the NaNs of `values` (n,) linearly from their neighbours; with 0 if all are NaN."""
    known = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), known, values[known]) if len(known) else np.zeros(len(values))


def split_by_label(labels: IndexArray, label_count: int) -> list[IndexArray]:
    """The rows that have each label from 0 to `label_count` - 1."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels, minlength=label_count).cumsum())[:-1]


def normalize_vectors(vectors: FloatArray) -> FloatArray:
    """Unit vectors along the last axis. A zero vector stays zero."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def sum_by_label(values: NDArray[Any], labels: IndexArray, label_count: int = 0) -> FloatArray:
    """The sums (labels, ...) of the rows of `values` (n, ...) that share a label; at least `label_count` of them."""
    from scipy.sparse import csr_array  # slow to import, and reading a survey does not need it

    shape = max(int(labels.max()) + 1, label_count), len(labels)
    membership = csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), shape)
    return (membership @ values.reshape(len(labels), -1)).reshape(-1, *values.shape[1:])


def average_by_label(
    values: FloatArray, labels: IndexArray, weights: FloatArray | None = None, label_count: int = 0
) -> FloatArray:
    """As `sum_by_label`, for weighted means. An unused label gets 0."""
    weights = np.ones(len(labels)) if weights is None else weights
    return sum_by_label((values.T * weights / np.bincount(labels, weights)[labels]).T, labels, label_count)
