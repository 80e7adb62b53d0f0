"""A data set in memory, and the contents of label files before they are matched with photos."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from permway.detection.boxes import Boxes
from permway.errors import InputError

SPLITS = ("train", "val", "test")
UNLABELLED_PHOTOS = "Unlabelled photos are skipped"  # a Problem's description, like the next
UNSUPPORTED_SHAPES = "Shapes with no bounding box are skipped"


@dataclass(frozen=True)
class LabelledPhoto:
    """Size and boxes are in pixels, after EXIF rotation. A photo with no boxes is a negative example."""

    path: Path
    width: int
    height: int
    boxes: Boxes
    split: str | None = None


@dataclass(frozen=True)
class Problem:
    """A warning about a data set. Problems of one type share their `description`, so that they can be grouped."""

    description: str
    location: str


@dataclass(frozen=True)
class Annotation:
    """One photo's boxes, as a label file states them."""

    label_path: Path
    photo_reference: str  # a name, a stem, a URL or a path on another machine; it is never opened
    boxes: Boxes
    image_size: tuple[float, float] | None = None  # (width, height) in pixels, as the labelling tool recorded it
    is_normalized: bool = False  # coordinates are fractions of the image size
    ignores_orientation: bool = False  # the tool displays photos without their EXIF rotation
    split: str | None = None


@dataclass
class ParsedLabels:
    """The contents of one or more label files."""

    classes: list[str] = field(default_factory=list)
    annotations: list[Annotation] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    read_errors: list[InputError] = field(default_factory=list)

    def merge_from(self, other: ParsedLabels) -> None:
        self.classes += [name for name in dict.fromkeys(other.classes) if name not in self.classes]
        self.annotations += other.annotations
        self.problems += other.problems
        self.read_errors += other.read_errors


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    photos: tuple[LabelledPhoto, ...]
    orphans: tuple[Annotation, ...] = ()  # annotations whose photo was not found
    problems: tuple[Problem, ...] = ()
    read_errors: tuple[InputError, ...] = ()  # one for each label file or photo that could not be read
    files: tuple[Path, ...] = ()  # the label files and photos that it was read from, for the resume key

    @property
    def errors(self) -> tuple[str, ...]:
        """One line of text for each of `read_errors`."""
        return tuple(map(str, self.read_errors))

    @property
    def items(self) -> list[LabelledPhoto | Annotation]:
        """Everything that is labelled, with or without its photo."""
        return [*self.photos, *self.orphans]

    def get_split(self, split: str) -> list[LabelledPhoto]:
        return [photo for photo in self.photos if photo.split == split]


def clip_boxes(photo: LabelledPhoto) -> LabelledPhoto:
    """Clip the boxes to the photo, and drop those that are left with no area."""
    boxes = photo.boxes.clip(photo.width, photo.height)
    return replace(photo, boxes=boxes[boxes.sizes.min(axis=1) > 0])


def count_boxes(items: Iterable[LabelledPhoto | Annotation]) -> Counter[str]:
    """Return the number of boxes by class name."""
    return Counter(label for item in items for label in item.boxes.labels.tolist())


def summarize_problems(problems: Sequence[Problem], max_examples: int = 3) -> list[str]:
    """Return one line for each type of problem."""
    locations_by_description: dict[str, list[str]] = {}
    for problem in problems:
        locations_by_description.setdefault(problem.description, []).append(problem.location)
    lines = []
    for description, locations in locations_by_description.items():
        omitted_count = len(locations) - max_examples
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        lines.append(f"{description}: {', '.join(locations[:max_examples])}{suffix}")
    return lines
