"""Converts or splits a data set into a new, dated directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from permway.datasets.reading import read_dataset
from permway.datasets.records import Dataset, Problem
from permway.datasets.splitting import assign_splits
from permway.datasets.writing import DatasetFormat, write_dataset
from permway.errors import InputError
from permway.progress import ProgressCallback, ignore_progress
from permway.survey.directories import open_work_directory


@dataclass(frozen=True)
class DatasetExport:
    directory: Path
    dataset: Dataset  # what was written; its paths are those of the source
    problems: tuple[Problem, ...]  # from reading, splitting and writing


def convert_dataset(
    source: str | Path, out: str | Path = "datasets", *, to: DatasetFormat, progress: ProgressCallback = ignore_progress
) -> DatasetExport:
    """Write the labels in the format `to`, with copies of the photos, to a new directory in `out`. Splits are kept."""
    validate_format(to)
    dataset = read_dataset(source)
    if to != "yolo" and not dataset.photos and not any(orphan.image_size for orphan in dataset.orphans):
        raise InputError(
            f"{to} needs each photo's size, and no photo was found. Put the photos with the labels.",
            path=Path(source),
            parameter="source",
        )
    return _export_dataset(dataset, to, Path(out), progress)


def split_dataset(
    source: str | Path,
    out: str | Path = "datasets",
    *,
    to: DatasetFormat = "yolo",
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> DatasetExport:
    """Write a 70/15/15 split to a new directory in `out`. Near-duplicates and neighbouring photos share a split."""
    validate_format(to)
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"--seed {seed}: out of range. Give an integer from 0 up.", parameter="seed")
    dataset = assign_splits(read_dataset(source), seed, progress)
    return _export_dataset(dataset, to, Path(out), progress)


def validate_format(to: str) -> None:
    formats = get_args(DatasetFormat)
    if to not in formats:
        raise InputError(f"--to {to}: no such format. Give one of {', '.join(formats)}.", parameter="to")


def _export_dataset(
    dataset: Dataset, to: DatasetFormat, output_directory: Path, progress: ProgressCallback
) -> DatasetExport:
    splits = [photo.split for photo in dataset.photos]
    with open_work_directory(output_directory, f"dataset-{to}", dataset.files, splits) as work_directory:
        write_problems = write_dataset(dataset, to, work_directory.path, progress)
    return DatasetExport(work_directory.path, dataset, (*dataset.problems, *write_problems))
