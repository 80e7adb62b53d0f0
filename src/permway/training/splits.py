"""The training, validation and test splits of a data set, which `train` and `evaluate` derive in the same way."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

from permway.datasets import Dataset, LabelledPhoto, read_dataset
from permway.datasets.records import summarize_problems
from permway.datasets.splitting import assign_splits
from permway.progress import ProgressCallback

# Model files store these hashes, so neither value may change.
_HASHED_BYTES = 65_536
_HASH_LENGTH = 12  # hexadecimal digits

logger = logging.getLogger(__name__)


def read_splits(source: Path, progress: ProgressCallback) -> Dataset:
    """Keep the data set's own splits, with unassigned photos in `train`. Without a `val` split, `train` is divided."""
    dataset = read_dataset(source)
    for line in summarize_problems(dataset.problems):
        logger.warning("%s", line)
    held_out = tuple(photo for photo in dataset.photos if photo.split in ("val", "test"))
    remaining = tuple(replace(photo, split="train") for photo in dataset.photos if photo.split in ("train", None))
    if remaining and not dataset.get_split("val"):
        logger.warning("%s has no validation split, so it is divided as by `permway dataset split`.", source)
        remaining = assign_splits(replace(dataset, photos=remaining), progress=progress).photos
        if held_out:  # It has a test split already.
            remaining = tuple(replace(photo, split="train") if photo.split == "test" else photo for photo in remaining)
    return replace(dataset, photos=remaining + held_out)


def hash_photo(photo: LabelledPhoto) -> str:
    """Identify a photo by its content, whatever its name. A model stores the hashes of its training photos."""
    offset = photo.path.stat().st_size // 2
    with photo.path.open("rb") as file:
        file.seek(offset)
        return hashlib.sha256(str(offset).encode() + file.read(_HASHED_BYTES)).hexdigest()[:_HASH_LENGTH]
