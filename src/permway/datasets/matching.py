"""Matches annotations with photos. A path from a label file is only compared with listed photos, never opened."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from permway.datasets.records import Annotation
from permway.datasets.split_names import parse_split_name
from permway.files.images import PHOTO_SUFFIXES

PHOTO_DIRECTORY_NAMES = {"images", "image", "imgs", "img", "jpegimages", "photos", "source", "color", "colour", "rgb"}
LABEL_DIRECTORY_NAMES = {"labels", "label", "annotations", "annotation", "ann", "target"}
_GENERIC_NAMES = {*PHOTO_DIRECTORY_NAMES, *LABEL_DIRECTORY_NAMES, "", ".", ".."}
_AUXILIARY_DIRECTORY = re.compile(r"depth|mask|segmentation|thumb")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to file names


class MatchScore(NamedTuple):
    """How well a photo's path matches an annotation. Fields are in order of priority, and greater is better."""

    reference_suffix_length: int  # trailing directories shared with the path in the label file
    is_in_split: bool
    label_suffix_length: int  # trailing directories shared with the label file's own path
    shared_directory_count: int
    is_beside_label: bool
    is_primary_image: bool  # not a depth map, mask or thumbnail
    has_exact_name: bool
    has_normalized_name: bool
    is_jpeg: bool
    negative_depth: int


class PhotoIndex:
    def __init__(self, photos: Iterable[Path]) -> None:
        self.photos = list(photos)
        self._photos_by_stem: dict[str, list[Path]] = defaultdict(list)
        for photo in self.photos:
            self._photos_by_stem[normalize_stem(photo.name)].append(photo)
        directories = {photo.parent for photo in self.photos}
        self._directory_names = {name for directory in directories for name in _list_directory_names(directory)}

    def find_by_name(self, reference: str) -> list[Path]:
        stem = normalize_stem(reference)
        return self._photos_by_stem.get(stem) or self._photos_by_stem.get(_UPLOAD_PREFIX.sub("", stem), [])

    def exclude_other_flights(self, annotations: Sequence[Annotation]) -> list[Annotation]:
        """If labels/day1 matches these photos, drop labels/day2, which is for other photos with the same names."""
        directories = {annotation.label_path.parent for annotation in annotations}
        matched = {path for path in directories if self._directory_names.intersection(_drop_generic_names([path.name]))}
        parents = {path.parent for path in matched}
        excluded = {
            path for path in directories - matched if path.parent in parents and _drop_generic_names([path.name])
        }
        return [annotation for annotation in annotations if annotation.label_path.parent not in excluded]

    def find_best_matches(self, annotation: Annotation) -> dict[Path, MatchScore]:
        """Return the photos with the highest score. More than one is a tie."""
        reference_names = _drop_generic_names(split_path(annotation.photo_reference)[:-1])
        label_names = _list_directory_names(annotation.label_path.parent)
        candidates = self.find_by_name(annotation.photo_reference)
        # Cameras restart their numbering on each card: day2/DJI_0001 is not day1's photo, even if day2's is missing.
        for names in (reference_names, label_names):
            if names and names[-1] in self._directory_names:
                candidates = [photo for photo in candidates if names[-1] in _list_directory_names(photo.parent)]
                break
        scores = {photo: _score_match(photo, annotation, reference_names) for photo in candidates}
        best_score = max(scores.values(), default=None)
        return {photo: score for photo, score in scores.items() if score == best_score}


def split_path(reference: str) -> list[str]:
    """Return the components of a Windows or POSIX path."""
    return re.split(r"[\\/]", reference)


def extract_file_name(reference: str) -> str:
    """Return the last component of a path or URL."""
    without_query = reference.partition("?")[0]  # A query holds a signature or, in Label Studio, the path itself.
    path = without_query if without_query.lower().endswith(PHOTO_SUFFIXES) else reference
    return split_path(unquote(path))[-1]


def normalize_stem(reference: str) -> str:
    name = _normalize_name(extract_file_name(reference))
    return name.rpartition(".")[0] if name.endswith(PHOTO_SUFFIXES) else name


def _score_match(photo: Path, annotation: Annotation, reference_names: list[str]) -> MatchScore:
    file_name = split_path(annotation.photo_reference)[-1]
    photo_names = _list_directory_names(photo.parent)
    label_names = _list_directory_names(annotation.label_path.parent)
    return MatchScore(
        reference_suffix_length=_count_common_suffix(reference_names, photo_names),
        is_in_split=annotation.split in photo_names,
        label_suffix_length=_count_common_suffix(label_names, photo_names),
        shared_directory_count=len({*label_names} & {*photo_names}),
        is_beside_label=photo.parent == annotation.label_path.parent,
        is_primary_image=not _AUXILIARY_DIRECTORY.search(photo.parent.name.lower()),
        has_exact_name=file_name in (photo.name, photo.stem),
        has_normalized_name=_normalize_name(photo.name) == _normalize_name(file_name),
        is_jpeg=photo.suffix.lower() in (".jpg", ".jpeg"),
        negative_depth=-len(photo_names),
    )


def _normalize_name(name: str) -> str:
    # Decoded twice, since tools encode names that are already percent-encoded on disk.
    return unicodedata.normalize("NFC", unquote(unquote(name))).casefold()


def _drop_generic_names(directory_names: Iterable[str]) -> list[str]:
    """Return the normalized names that can distinguish two photos: not `images` or `labels`."""
    names = map(_normalize_name, directory_names)
    return [parse_split_name(name) or name for name in names if name not in _GENERIC_NAMES]


@lru_cache(maxsize=4096)
def _list_directory_names(directory: Path) -> list[str]:
    return _drop_generic_names(directory.absolute().parts[1:])


def _count_common_suffix(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((index for index, pair in enumerate(pairs) if pair[0] != pair[1]), len(pairs))
