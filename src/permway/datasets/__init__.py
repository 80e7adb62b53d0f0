"""Reads, checks, splits and writes labelled photos in the common annotation formats."""

from permway.datasets.export import DatasetExport, convert_dataset, split_dataset
from permway.datasets.reading import inspect_dataset, read_dataset, read_labels
from permway.datasets.records import Dataset, LabelledPhoto
from permway.datasets.writing import write_dataset

__all__ = [
    "Dataset",
    "DatasetExport",
    "LabelledPhoto",
    "convert_dataset",
    "inspect_dataset",
    "read_dataset",
    "read_labels",
    "split_dataset",
    "write_dataset",
]
