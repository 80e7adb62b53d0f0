"""A data set's directory layout: its files, its photo directories, its class lists and each photo's split."""

import logging
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from permway.datasets.formats import yolo
from permway.datasets.matching import (
    LABEL_DIRECTORY_NAMES,
    PHOTO_DIRECTORY_NAMES,
    PhotoIndex,
    normalize_stem,
    split_path,
)
from permway.datasets.records import SPLITS
from permway.datasets.split_names import parse_split_name
from permway.errors import InputError
from permway.files.images import is_photo
from permway.files.manifest import scan_directory
from permway.files.text import read_text
from permway.limits import require_file

_MAX_CLASS_LIST_BYTES = 1_000_000
_MAX_ROOT_DEPTH = 2  # from `labels/train` up to the data set's root
_YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_LIST_HEADING = re.compile(r"(class(es)?|(class[ _])?names?|labels):?|__ignore__", re.IGNORECASE)
_CLASS_LIST_NAME = re.compile(r"(_?classes|labels|names|predefined_classes)\.txt|.*\.(names|labels)", re.IGNORECASE)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassList:
    path: Path
    names: dict[int, str]  # by YOLO class id
    keypoint_value_count: int | None = None  # in each row of a pose data set


def list_files(root: Path) -> list[Path]:
    """Return the files under `root`, each directory's own before its subdirectories'. Class ids follow this order."""
    manifest = scan_directory(root)
    for directory in manifest.unreadable_directories:
        logger.warning("%s: skipped, since there is no permission to list it.", directory)
    return sorted(manifest.files, key=lambda path: (path.parent.parts, path.name))


def find_sibling_photos(root: Path) -> list[Path]:
    """Return the photos in `images` or a similar directory beside `root`, which holds labels only."""
    ancestors = _list_dataset_ancestors(root)
    for parent in dict.fromkeys([root.parent, *ancestors]):
        siblings = [path for path in sorted(parent.iterdir()) if path != root and path not in root.parents]
        directories = [path for path in siblings if path.name.lower() in PHOTO_DIRECTORY_NAMES]
        if parent == root or parent in ancestors:
            directories += [path for path in siblings if parse_split_name(path.name)]
            directories = directories or [parent]
        if photos := [path for directory in directories for path in list_files(directory) if is_photo(path)]:
            return photos
    return []


def is_class_list(path: Path) -> bool:
    return _is_yaml(path) or _CLASS_LIST_NAME.fullmatch(path.name) is not None


def find_class_lists(root: Path, files: list[Path], source: Path) -> list[ClassList]:
    """Return the lists that name YOLO's class ids, in order of precedence: `source`, data.yaml, other YAML, text."""
    ancestor_files = [path for ancestor in _list_dataset_ancestors(root) for path in sorted(ancestor.glob("[!.]*"))]
    paths = [path for path in (*files, *ancestor_files) if is_class_list(path) and path.is_file()]
    paths.sort(key=lambda path: (path != source, not _is_yaml(path), path.stem != "data"))
    return [
        ClassList(path, names, _read_keypoint_value_count(path)) for path in paths if (names := _read_class_names(path))
    ]


class SplitResolver:
    """Finds a file's split from data.yaml, from lists such as train.txt, or else from its directories' names."""

    def __init__(self, root: Path, files: list[Path], photo_index: PhotoIndex) -> None:
        self._root = [root, *_list_dataset_ancestors(root)][-1]
        self._split_by_photo: dict[Path, str] = {}
        files = [path for path in files if path.suffix.lower() in (*_YAML_SUFFIXES, ".txt")]
        # A train.txt beside a train.jpg is that photo's label file, not a list.
        files = [path for path in files if not photo_index.find_by_name(path.stem)]
        for split, entry in _iter_split_entries(files):
            for photo in _resolve_entry(entry, files, photo_index):
                self._split_by_photo.setdefault(photo, split)

    def get_split(self, path: Path) -> str | None:
        if path in self._split_by_photo:
            return self._split_by_photo[path]
        if not path.is_relative_to(self._root):
            return None
        directory_names = path.parent.parts[len(self._root.parts) :]
        return next(filter(None, map(parse_split_name, reversed(directory_names))), None)


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in _YAML_SUFFIXES


def _list_dataset_ancestors(directory: Path) -> list[Path]:
    """Return the parents up to the data set's root, if `directory` is named like a subdirectory (`labels/train`)."""
    ancestors = []
    for _ in range(_MAX_ROOT_DEPTH):
        name, parent = directory.name.lower(), directory.parent
        is_split = parse_split_name(name) and (
            parent.name.lower() in LABEL_DIRECTORY_NAMES or (parent / "data.yaml").is_file()
        )
        if is_split or name in LABEL_DIRECTORY_NAMES or re.fullmatch(r"obj_\w+_data", name):
            ancestors.append(parent)
            directory = parent
    return ancestors


def _read_yaml(path: Path) -> dict[str, Any]:
    require_file(path, _MAX_CLASS_LIST_BYTES)
    try:
        # BaseLoader reads every scalar as text, so a class named `no` or `010` keeps its name. It builds no objects.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            "not valid YAML. Correct it, or remove it from the data set.",
            path=path,
            line=mark.line + 1 if mark else None,
        ) from error
    return {str(key).lower(): value for key, value in document.items()} if isinstance(document, dict) else {}


def _read_class_names(path: Path) -> dict[int, str]:
    require_file(path, _MAX_CLASS_LIST_BYTES)
    names = _read_yaml(path).get("names", []) if _is_yaml(path) else _parse_class_lines(read_text(path))
    try:
        if isinstance(names, str):
            raise ValueError(names)
        return yolo.parse_class_names(names)
    except ValueError as error:
        raise InputError("cannot read the class names. Write them as `names: [mast, signal]`.", path=path) from error


def _parse_class_lines(text: str) -> list[str]:
    """Omit what would shift the class ids: comments, a heading, and LabelMe's `__ignore__`, whose id is -1."""
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith(("#", "//"))]
    if lines and _CLASS_LIST_HEADING.fullmatch(lines[0]):
        del lines[0]
    numbered = [re.fullmatch(rf"{index}(?: *[:,;=] *|\s+)(.+)", line) for index, line in enumerate(lines)]
    return [match[1] for match in numbered if match] if all(numbered) else lines


def _read_keypoint_value_count(path: Path) -> int | None:
    shape = _read_yaml(path).get("kpt_shape") if _is_yaml(path) else None
    try:
        return math.prod(map(int, shape)) if shape else None
    except (ValueError, TypeError) as error:
        raise InputError("cannot read kpt_shape. Write it as `kpt_shape: [17, 3]`.", path=path) from error


def _iter_split_entries(files: list[Path]) -> Iterator[tuple[str, str]]:
    """Yield (split, entry), where an entry is the path of a photo directory or of a list of photos."""
    for path in filter(_is_yaml, files):
        entries_by_split = {parse_split_name(key): value for key, value in _read_yaml(path).items()}
        for split in SPLITS:
            entries = entries_by_split.get(split, [])
            for entry in entries if isinstance(entries, list) else [entries]:
                if isinstance(entry, str):
                    yield split, entry
    split_by_list_name = {path.name: parse_split_name(path.stem) for path in files if path.name.endswith(".txt")}
    for split in SPLITS:
        yield from ((split, name) for name in split_by_list_name if split_by_list_name[name] == split)


def _resolve_entry(entry: str, files: list[Path], photo_index: PhotoIndex) -> list[Path]:
    """Return the photos that `entry` selects. It is compared with known paths, and never opened."""
    components = tuple(name for name in split_path(entry) if name not in ("", ".", ".."))
    if not components:
        return []
    if not components[-1].endswith(".txt"):
        return [photo for photo in photo_index.photos if photo.parent.parts[-len(components) :] == components]
    list_paths = [path for path in files if path.name == components[-1]]
    references = [line.strip() for path in list_paths for line in read_text(path).splitlines()]
    return [photo for reference in filter(None, references) for photo in _resolve_reference(reference, photo_index)]


def _resolve_reference(reference: str, photo_index: PhotoIndex) -> list[Path]:
    """Return the photos with the name in `reference` that share the most directory names with it."""
    directory_names = set(map(normalize_stem, split_path(reference)[:-1]))
    shared_counts = {
        photo: len(directory_names.intersection(map(normalize_stem, photo.parent.parts)))
        for photo in photo_index.find_by_name(reference)
    }
    return [photo for photo, count in shared_counts.items() if count == max(shared_counts.values())]
