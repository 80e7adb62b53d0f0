"""Reads labels in any format and joins them with their photos."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from permway.datasets.label_files import read_label_files
from permway.datasets.layout import SplitResolver, find_sibling_photos, list_files
from permway.datasets.matching import MatchScore, PhotoIndex, extract_file_name, normalize_stem
from permway.datasets.records import (
    UNLABELLED_PHOTOS,
    Annotation,
    Dataset,
    LabelledPhoto,
    ParsedLabels,
    Problem,
    clip_boxes,
    count_boxes,
)
from permway.detection.boxes import Boxes
from permway.errors import InputError, attach_parameter
from permway.files.images import PhotoHeader, is_photo, read_header

FORMAT_NAMES = "VoTT, YOLO, Pascal VOC, COCO, CVAT, LabelMe or Label Studio"
MAX_FRACTION = 1.1  # a box may extend past the photo
ASPECT_RATIO_TOLERANCE = 0.01  # relative; allows for rounding when a photo was resized


class _SourceListing(NamedTuple):
    path: Path  # absolute; a directory or a file
    root: Path  # `path`, or its directory
    files: list[Path]  # under `root`


class _Match(NamedTuple):
    annotation: Annotation
    score: MatchScore


@attach_parameter("source")
def read_dataset(source: str | Path) -> Dataset:
    """Read the labelled photos in a directory or label file, in any supported format.

    Boxes are clipped to their photo. A file that cannot be read raises InputError.
    """
    dataset = inspect_dataset(source)
    if dataset.read_errors:
        raise dataset.read_errors[0]
    photos = tuple(map(clip_boxes, dataset.photos))
    problems = [
        Problem("Boxes with no area inside the photo are skipped", photo.path.name)
        for photo, original in zip(photos, dataset.photos, strict=True)
        if len(photo.boxes) < len(original.boxes)
    ]
    return replace(dataset, photos=photos, problems=(*dataset.problems, *problems))


@attach_parameter("source")
def inspect_dataset(source: str | Path) -> Dataset:
    """Read a data set without clipping its boxes. Unreadable files are listed in `read_errors`."""
    listing = _list_source(Path(source))
    photo_index = PhotoIndex([path for path in listing.files if is_photo(path)] or find_sibling_photos(listing.root))
    labels = _parse_source(listing, photo_index)
    if not any(photo_index.find_by_name(annotation.photo_reference) for annotation in labels.annotations):
        photo_index = PhotoIndex(find_sibling_photos(listing.root))
    dataset = _join_photos(labels, photo_index)

    is_yolo = all(annotation.label_path.suffix.lower() == ".txt" for annotation in labels.annotations)
    if listing.path.is_dir() or (is_yolo and len(labels.annotations) > 1):
        # Only in YOLO's convention does a negative example need no label file.
        dataset = _add_unlabelled_photos(dataset, photo_index, as_negatives=is_yolo and not dataset.read_errors)

    resolver = SplitResolver(listing.root, listing.files, photo_index)
    photos = [replace(photo, split=photo.split or resolver.get_split(photo.path)) for photo in dataset.photos]
    orphans = [replace(item, split=item.split or resolver.get_split(item.label_path)) for item in dataset.orphans]
    return replace(
        dataset,
        photos=tuple(sorted(photos, key=lambda photo: photo.path)),
        orphans=tuple(orphans),
        problems=tuple(dict.fromkeys(dataset.problems)),
        files=tuple(dict.fromkeys([*listing.files, *photo_index.photos])),
    )


@attach_parameter("labels")
def read_labels(source: Path, photos: Sequence[Path]) -> Dataset:
    """Read the labels of a survey's `photos`. A photo that is not in the result was not inspected."""
    listing = _list_source(source)
    photo_index = PhotoIndex(photos)
    labels = _parse_source(listing, photo_index)
    labels.annotations = photo_index.exclude_other_flights(labels.annotations)
    dataset = _join_photos(labels, photo_index)
    if dataset.photos:
        # A file that becomes readable must change the resume key.
        unread_paths = {error.path for error in dataset.read_errors}
        return replace(dataset, files=tuple(path for path in listing.files if path not in unread_paths))
    if dataset.read_errors:
        raise dataset.read_errors[0]
    example = extract_file_name(labels.annotations[0].photo_reference)
    raise InputError(
        f"no label belongs to any of the photos (the first is for {example!r}). Check both directories.",
        path=listing.path,
    )


def _list_source(source: Path) -> _SourceListing:
    if not source.exists():
        raise InputError("no such file or directory. Check the path.", path=source)
    if source.suffix.lower() == ".zip" and source.is_file():
        raise InputError("this is an archive. Extract it and give the directory.", path=source)
    source = Path(os.path.normpath(source.absolute()))  # not resolved, since a link's name may be `labels` or `train`
    root = source if source.is_dir() else source.parent
    return _SourceListing(source, root, list_files(root))


def _parse_source(listing: _SourceListing, photo_index: PhotoIndex) -> ParsedLabels:
    labels = read_label_files(listing.path, listing.files, photo_index)
    if labels.annotations:
        return labels
    if labels.read_errors:
        raise labels.read_errors[0]
    raise InputError(f"found no labels. Give a directory or file of {FORMAT_NAMES}.", path=listing.path)


def _join_photos(labels: ParsedLabels, photo_index: PhotoIndex) -> Dataset:
    problems, errors = list(labels.problems), list(labels.read_errors)
    matches_by_photo: dict[Path, list[_Match]] = {}
    unmatched = []
    for annotation in labels.annotations:
        scores = photo_index.find_best_matches(annotation)
        match list(scores):
            case []:
                unmatched.append(annotation)
            case [path]:
                matches_by_photo.setdefault(path, []).append(_Match(annotation, scores[path]))
            case [first, second, *_]:
                message = (
                    f"it could belong to {first} or to {second}. Name the labels' subdirectories like the photos'."
                )
                errors.append(InputError(message, path=annotation.label_path))

    labelled = [
        (path, _select_annotation(path, matches, problems), header)
        for path, matches in matches_by_photo.items()
        if (header := _try_read_header(path, errors))
    ]
    # A 180° rotation doesn't show in a photo's size, but a 90° one beside it shows what their labelling tool does.
    evidence = defaultdict[Path, set[bool | None]](set)
    for _, annotation, header in labelled:
        evidence[annotation.label_path.parent].add(_detect_ignored_orientation(annotation, header))
    photos = []
    for path, annotation, header in labelled:
        if evidence[annotation.label_path.parent] - {None} == {True}:
            annotation = replace(annotation, ignores_orientation=True)
        boxes = _convert_to_upright_pixels(annotation, header, problems)
        photos.append(LabelledPhoto(path, header.width, header.height, boxes, annotation.split))

    orphans = _deduplicate_orphans(unmatched)
    problems += [Problem("Labels whose photo was not found", extract_file_name(o.photo_reference)) for o in orphans]
    unlisted_classes = sorted(count_boxes([*photos, *orphans]).keys() - {*labels.classes}, key=_get_class_sort_key)
    return Dataset((*labels.classes, *unlisted_classes), tuple(photos), tuple(orphans), tuple(problems), tuple(errors))


def _select_annotation(photo: Path, matches: list[_Match], problems: list[Problem]) -> Annotation:
    """Return the best match in the first file format, and report the others that disagree with it."""
    suffix = matches[0].annotation.label_path.suffix
    candidates = [match for match in matches if match.annotation.label_path.suffix == suffix]
    selected = max(candidates, key=lambda match: match.score).annotation
    for other, _ in matches:
        if other.label_path.suffix != ".vott" and count_boxes([other]) != count_boxes([selected]):
            location = f"{photo.name} ({selected.label_path} is used, not {other.label_path})"
            problems.append(Problem("Photos with two different sets of labels", location))
    return selected


def _add_unlabelled_photos(dataset: Dataset, photo_index: PhotoIndex, as_negatives: bool) -> Dataset:
    """Report the photos that have no labels but share a directory with photos that do."""
    photos, problems, errors = list(dataset.photos), list(dataset.problems), list(dataset.read_errors)
    directories = {photo.path.parent for photo in photos}
    labelled_stems = {(photo.path.parent, normalize_stem(photo.path.name)) for photo in photos}
    for path in photo_index.photos:
        if path.parent not in directories or (path.parent, normalize_stem(path.name)) in labelled_stems:
            continue
        description = "Photos with no label file count as negatives" if as_negatives else UNLABELLED_PHOTOS
        problems.append(Problem(description, path.name))
        if as_negatives and (header := _try_read_header(path, errors)):
            photos.append(LabelledPhoto(path, header.width, header.height, Boxes.from_arrays()))
    return replace(dataset, photos=tuple(photos), problems=tuple(problems), read_errors=tuple(errors))


def _try_read_header(path: Path, errors: list[InputError]) -> PhotoHeader | None:
    try:
        return read_header(path)
    except InputError as error:
        errors.append(error)
        return None


def _detect_ignored_orientation(annotation: Annotation, header: PhotoHeader) -> bool | None:
    """Return whether the tool ignored the photo's 90° EXIF rotation, or None if the recorded size doesn't show that."""
    if not annotation.image_size:
        return None
    matches_stored = _has_same_aspect_ratio(annotation.image_size, header.stored_size)
    matches_upright = _has_same_aspect_ratio(annotation.image_size, (header.width, header.height))
    return matches_stored if matches_stored != matches_upright else None


def _convert_to_upright_pixels(annotation: Annotation, header: PhotoHeader, problems: list[Problem]) -> Boxes:
    """Return the boxes in the photo's pixels after EXIF rotation."""
    upright_size, recorded_size = (header.width, header.height), annotation.image_size
    ignores_orientation = _detect_ignored_orientation(annotation, header)
    if ignores_orientation is None:
        ignores_orientation = annotation.ignores_orientation
        if recorded_size and not _has_same_aspect_ratio(recorded_size, upright_size):
            name = extract_file_name(annotation.photo_reference)
            problems.append(Problem("Labels drawn at another aspect ratio are stretched", name))
    width, height = header.stored_size if ignores_orientation else upright_size
    # Boxes that all lie within the first pixel are fractions, in a format that usually has pixels.
    is_normalized = annotation.is_normalized or bool((annotation.boxes.xyxy <= MAX_FRACTION).all())
    label_width, label_height = (1, 1) if is_normalized else recorded_size or (width, height)
    boxes = annotation.boxes.scale(width / label_width, height / label_height)
    return replace(boxes, xyxy=header.to_upright(boxes.xyxy)) if ignores_orientation else boxes


def _has_same_aspect_ratio(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=ASPECT_RATIO_TOLERANCE)


def _deduplicate_orphans(orphans: list[Annotation]) -> list[Annotation]:
    """Treat annotations with the same photo name and classes, in different file formats, as one photo's."""
    groups: dict[tuple[str, tuple[str, ...]], list[Annotation]] = {}
    for orphan in orphans:
        group = groups.setdefault((normalize_stem(orphan.photo_reference), tuple(sorted(orphan.boxes.labels))), [])
        if not group or (group[0].label_path.suffix == orphan.label_path.suffix and not orphan.ignores_orientation):
            group.append(orphan)
    return [orphan for group in groups.values() for orphan in group]


def _get_class_sort_key(name: str) -> tuple[float, str]:
    """Sort numeric names first, by value."""
    return (len(name) if name.isdecimal() else math.inf), name
