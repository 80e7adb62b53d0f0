"""Identifies label files by their content, and dispatches each to its format's parser."""

import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from types import ModuleType
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from permway.datasets.formats import coco, cvat, label_studio, labelme, voc, vott, yolo
from permway.datasets.layout import ClassList, find_class_lists, is_class_list
from permway.datasets.matching import LABEL_DIRECTORY_NAMES, PhotoIndex, normalize_stem
from permway.datasets.records import ParsedLabels, Problem
from permway.datasets.split_names import parse_split_name
from permway.errors import InputError
from permway.files.text import read_text
from permway.limits import MAX_NESTING

# In order of precedence, for a photo labelled in several formats: those that state class names and sizes are first.
_LABEL_SUFFIXES = (".json", ".xml", ".csv", ".tsv", ".xlsx", ".txt", ".vott")
_SNIFF_BYTES = 8192
_KEYPOINT_SAMPLE_FILE_COUNT = 50
_MAX_CAUSE_LENGTH = 200
_LABEL_KEYWORDS = re.compile(r'"(annotations|images|categories|shapes|asset|assets|licenses)"|<annotation')


def read_label_files(source: Path, files: list[Path], photo_index: PhotoIndex) -> ParsedLabels:
    """Parse the label files among `files`; or `source` alone, if that is a self-contained label file."""
    is_self_contained = source.is_file() and not is_class_list(source) and source.suffix.lower() != ".vott"
    paths = [path for path in ([source] if is_self_contained else files) if path.suffix.lower() in _LABEL_SUFFIXES]
    paths.sort(key=lambda path: _LABEL_SUFFIXES.index(path.suffix.lower()))
    reader = _LabelFileReader(source, files, photo_index)
    labels = ParsedLabels()
    errors_by_message: dict[str, InputError] = {}  # an invalid class list fails once for each label file
    for path in paths:
        try:
            labels.merge_from(reader.read_file(path))
        except InputError as error:
            errors_by_message[str(error)] = error
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, ParseError, OSError) as cause:
            file_error = InputError(
                f"{_describe_error(cause)}. Correct the file, or export the labels again.",
                path=path,
                line=_get_line_number(cause),
            )
            errors_by_message[str(file_error)] = file_error
    labels.read_errors = list(errors_by_message.values())
    return labels


class _LabelFileReader:
    def __init__(self, source: Path, files: list[Path], photo_index: PhotoIndex) -> None:
        self._source, self._files, self._photo_index = source, files, photo_index
        self._class_list_by_directory: dict[Path, ClassList | None] = {}
        self._keypoint_value_count_by_directory: dict[Path, int | None] = {}
        self._is_yolo_by_directory: dict[Path, bool] = {}

    def read_file(self, path: Path) -> ParsedLabels:
        """Return an empty result for a file that is not a label file."""
        if not path.is_file():
            return ParsedLabels()
        suffix = path.suffix.lower()
        if suffix == ".txt":
            return self._read_yolo(path) if self._is_yolo_file(path) else ParsedLabels()
        if suffix == ".xml":
            return self._read_document(path, _parse_xml, [voc, cvat])
        if suffix in (".json", ".vott"):
            return self._read_document(path, json.loads, [coco, labelme, vott, label_studio])
        is_label_table = path == self._source or "xmin" in re.sub(r"[ _-]", "", _read_prefix(path).lower())
        return vott.read_csv(path) if is_label_table else ParsedLabels()

    def _read_document(self, path: Path, parse: Callable[[str], object], formats: list[ModuleType]) -> ParsedLabels:
        has_photo = bool(self._photo_index.find_by_name(path.stem))
        try:
            document = parse(read_text(path))
        except (InputError, ValueError, ParseError, RecursionError) as error:
            if path == self._source or has_photo or _LABEL_KEYWORDS.search(_read_prefix(path)):
                if isinstance(error, RecursionError):
                    raise ValueError("the document is nested too deeply") from None
                raise
            if path.parent.name.lower() in LABEL_DIRECTORY_NAMES or path.name.endswith("-asset.json"):
                raise ValueError("the file is corrupt") from error
            return ParsedLabels(problems=[Problem("Corrupt files that are assumed to hold no labels", path.name)])
        label_format = next((module for module in formats if module.can_parse(document)), None)
        labels: ParsedLabels = label_format.parse_labels(document, path) if label_format else ParsedLabels()
        if label_format in (voc, labelme) and has_photo:
            # Users rename a photo and its label file together, which leaves the name inside the file stale.
            for index, annotation in enumerate(labels.annotations):
                if normalize_stem(annotation.photo_reference) != normalize_stem(path.stem):
                    labels.annotations[index] = replace(annotation, photo_reference=path.stem)
        return labels

    def _is_yolo_file(self, path: Path) -> bool:
        if is_class_list(path):
            return False
        if self._photo_index.find_by_name(path.stem):
            return True
        prefix = _read_prefix(path).lstrip()
        if yolo.can_parse(prefix):
            return True
        is_empty_or_numeric = not prefix or prefix[0].isdigit()
        return is_empty_or_numeric and not parse_split_name(path.stem) and self._is_yolo_directory(path.parent)

    def _is_yolo_directory(self, directory: Path) -> bool:
        if directory not in self._is_yolo_by_directory:
            has_label_name = bool({directory.name.lower(), directory.parent.name.lower()} & LABEL_DIRECTORY_NAMES)
            is_yolo = has_label_name or any(self._iter_yolo_files(directory))
            self._is_yolo_by_directory[directory] = is_yolo
        return self._is_yolo_by_directory[directory]

    def _iter_yolo_files(self, directory: Path) -> Iterator[Path]:
        paths = (path for path in self._files if path.suffix.lower() == ".txt" and path.parent == directory)
        return (path for path in paths if yolo.can_parse(_read_prefix(path)))

    def _infer_keypoint_value_count(self, directory: Path) -> int | None:
        if directory not in self._keypoint_value_count_by_directory:
            texts = map(read_text, islice(self._iter_yolo_files(directory), _KEYPOINT_SAMPLE_FILE_COUNT))
            self._keypoint_value_count_by_directory[directory] = yolo.infer_keypoint_value_count(texts)
        return self._keypoint_value_count_by_directory[directory]

    def _read_yolo(self, path: Path) -> ParsedLabels:
        labels = ParsedLabels()
        if path.parent not in self._class_list_by_directory:
            self._class_list_by_directory[path.parent] = self._select_class_list(path.parent, labels.problems)
        class_list = self._class_list_by_directory[path.parent]
        names, keypoint_value_count = (
            (class_list.names, class_list.keypoint_value_count) if class_list else (None, None)
        )
        keypoint_value_count = keypoint_value_count or self._infer_keypoint_value_count(path.parent)
        labels.merge_from(yolo.parse_labels(read_text(path), path, names, keypoint_value_count))
        labels.classes = list(class_list.names.values()) if class_list else []
        return labels

    def _select_class_list(self, directory: Path, problems: list[Problem]) -> ClassList | None:
        """Return the list that the user gave as the source, or else the one in the nearest ancestor of `directory`."""
        inherited = [entry for entry in self._class_lists if directory.is_relative_to(entry.path.parent)]
        candidates = inherited or self._class_lists
        if not candidates:
            problems.append(Problem("No data.yaml or classes.txt, so classes are named by index", directory.name))
            return None
        selected = max(
            candidates, key=lambda entry: (entry.path == self._source, len(entry.path.parts) if inherited else 0)
        )
        for other in candidates:
            if other.names != selected.names:
                problems.append(Problem("Class lists disagree", f"{selected.path} is used, not {other.path}"))
        return selected

    @cached_property
    def _class_lists(self) -> list[ClassList]:
        root = self._source if self._source.is_dir() else self._source.parent
        return find_class_lists(root, self._files, self._source)


def _read_prefix(path: Path) -> str:
    """Return the start of a text file, to identify its format. A binary file has none."""
    try:
        return read_text(path, max_bytes=_SNIFF_BYTES)
    except InputError:
        return ""


def _parse_xml(text: str) -> Element:
    events = iterparse(io.StringIO(text.lstrip()), events=("start", "end"))
    depth = 0
    for event, _ in events:
        depth += 1 if event == "start" else -1
        if depth > MAX_NESTING:
            raise RecursionError
    return events.root


def _describe_error(error: Exception) -> str:
    if isinstance(error, DefusedXmlException):
        return "the document declares XML entities, which are not expanded"
    if isinstance(error, json.JSONDecodeError | ParseError):
        return f"the file is corrupt or truncated ({error})"
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if isinstance(error, ValueError | OSError):
        return str(error)[:_MAX_CAUSE_LENGTH]
    return "the document does not have the structure that its format requires"


def _get_line_number(error: Exception) -> int | None:
    if isinstance(error, json.JSONDecodeError):
        return error.lineno
    return error.position[0] if isinstance(error, ParseError) else None
