"""Writes a data set as a YOLO, Pascal VOC or COCO directory."""

import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

import yaml
from PIL import ExifTags, Image

from permway.datasets.formats import coco, voc, yolo
from permway.datasets.layout import is_class_list
from permway.datasets.matching import extract_file_name, normalize_stem
from permway.datasets.records import SPLITS, Annotation, Dataset, LabelledPhoto, Problem, clip_boxes
from permway.files.images import is_photo, open_with_pillow, read_header, read_photo
from permway.progress import Progress, ProgressCallback, ignore_progress

DatasetFormat = Literal["yolo", "voc", "coco"]
type PhotosBySplit = dict[str, list[LabelledPhoto]]  # the only key is "" if the data set is not split

JPEG_QUALITY = 95  # for photos that are rotated, and so encoded again
MAX_NAME_LENGTH = 120
_INVALID_NAME_CHARACTERS = re.compile(r'[\x00-\x1f<>:"|*\ud800-\udfff]')


class _TextFile(NamedTuple):
    relative_path: str
    text: str


def write_dataset(
    dataset: Dataset, to: DatasetFormat, directory: Path, progress: ProgressCallback = ignore_progress
) -> list[Problem]:
    """Write the labels and copy the photos into `directory`. Return a problem for each annotation that is skipped."""
    photos, problems = list(dataset.photos), []
    for orphan in dataset.orphans:
        # Only YOLO's normalized coordinates can be written without the photo's size.
        if orphan.image_size or (orphan.is_normalized and to == "yolo"):
            photos.append(_create_placeholder(orphan))
        else:
            name = extract_file_name(orphan.photo_reference)
            problems.append(Problem("Labels with neither a photo nor its size are skipped", name))
    is_split = any(photo.split for photo in photos)
    photos_by_split: PhotosBySplit = {}
    for index, (photo, name) in enumerate(zip(photos, _iter_unique_names(photos), strict=True)):
        split = (photo.split or "train") if is_split else ""
        target = directory / {"yolo": f"images/{split}", "voc": "JPEGImages", "coco": "images"}[to] / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if index < len(dataset.photos):
            _copy_upright(photo.path, target)
        photos_by_split.setdefault(split, []).append(replace(clip_boxes(photo), path=target))
        progress(Progress("Copying photos", (index + 1) / len(photos)))
    iter_files = {"yolo": _iter_yolo_files, "voc": _iter_voc_files, "coco": _iter_coco_files}[to]
    for file in iter_files(photos_by_split, dataset.classes):
        path = directory / file.relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(file.text, encoding="utf-8", newline="\n")
    return problems


def _iter_yolo_files(photos_by_split: PhotosBySplit, classes: Sequence[str]) -> Iterator[_TextFile]:
    for split, photos in photos_by_split.items():
        for photo in photos:
            yield _TextFile(f"labels/{split}/{photo.path.stem}.txt", yolo.serialize_labels(photo, classes))
    directories = {split: f"images/{split}" for split in SPLITS if split in photos_by_split} or {"train": "images"}
    comment = ""
    if "val" not in directories:  # Ultralytics requires this key.
        directories["val"] = next(iter(directories.values()))
        comment = "# There is no validation part yet: run `permway dataset split` before you trust a score.\n"
    document = {**directories, "nc": len(classes), "names": list(classes)}
    yield _TextFile("data.yaml", comment + yaml.safe_dump(document, allow_unicode=True, sort_keys=False))


def _iter_voc_files(photos_by_split: PhotosBySplit, _classes: Sequence[str]) -> Iterator[_TextFile]:
    for split, photos in photos_by_split.items():
        for photo in photos:
            yield _TextFile(f"Annotations/{photo.path.stem}.xml", voc.serialize_labels(photo))
        if split:
            yield _TextFile(f"ImageSets/Main/{split}.txt", "".join(f"{photo.path.stem}\n" for photo in photos))


def _iter_coco_files(photos_by_split: PhotosBySplit, classes: Sequence[str]) -> Iterator[_TextFile]:
    for split, photos in photos_by_split.items():
        yield _TextFile(f"annotations/instances_{split or 'default'}.json", coco.serialize_labels(photos, classes))


def _create_placeholder(orphan: Annotation) -> LabelledPhoto:
    """Return a record for a photo that was not found, with a name that is valid on any file system."""
    width, height = (round(side) for side in orphan.image_size or (1, 1))
    name = _INVALID_NAME_CHARACTERS.sub("_", extract_file_name(orphan.photo_reference))
    name = name[-MAX_NAME_LENGTH:].lstrip(".") or "photo"
    path = Path(name if is_photo(Path(name)) else f"{name}.jpg")
    boxes = orphan.boxes.scale(width, height) if orphan.is_normalized else orphan.boxes
    return LabelledPhoto(path, width, height, boxes, orphan.split)


def _iter_unique_names(photos: Sequence[LabelledPhoto]) -> Iterator[str]:
    """A label file is named after its photo's stem, so stems must differ, also on a case-insensitive file system."""
    original_stems = {normalize_stem(photo.path.name) for photo in photos}
    used_stems: set[str] = set()
    for photo in photos:
        name = photo.path.name
        if normalize_stem(name) in used_stems or is_class_list(photo.path.with_suffix(".txt")):
            for number in count(2):
                name = f"{photo.path.stem}_{number}{photo.path.suffix}"
                if normalize_stem(name) not in used_stems and normalize_stem(name) not in original_stems:
                    break
        used_stems.add(normalize_stem(name))
        yield name


def _copy_upright(source: Path, target: Path) -> None:
    """Copy a photo. Tools disagree on EXIF orientation, so a rotation is applied to the pixels."""
    if read_header(source).orientation == 1:
        shutil.copyfile(source, target)
        return
    exif = Image.Exif()
    with open_with_pillow(source) as original:
        exif[ExifTags.IFD.GPSInfo] = original.getexif().get_ifd(ExifTags.IFD.GPSInfo)  # splitting uses positions
    Image.fromarray(read_photo(source)[..., ::-1]).save(target, quality=JPEG_QUALITY, exif=exif.tobytes())
