"""`permway dataset`: inspect, convert, split and propagate labelled photos."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from permway.assets.settings import PoseSettings
from permway.cli.console import show_progress
from permway.cli.options import Out, Photos, expand_settings

if TYPE_CHECKING:
    from permway.datasets import DatasetExport
    from permway.datasets.records import Dataset, Problem

app = typer.Typer(no_args_is_help=True, help="Check, convert, split and propagate labelled photos.")

DatasetArgument = Annotated[
    Path,
    typer.Argument(help="A directory or file of VoTT, YOLO, Pascal VOC, COCO, CVAT, LabelMe or Label Studio labels."),
]
# Importing DatasetFormat would import NumPy, which slows `permway --help`.
FormatOption = Annotated[
    Literal["yolo", "voc", "coco"], typer.Option(case_sensitive=False, help="The format to write.")
]
DEFAULT_OUT = Path("datasets")


@app.command()
def info(
    source: DatasetArgument, as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False
) -> None:
    """Count photos and boxes by class, and list problems that would degrade training."""
    from permway.datasets import inspect_dataset
    from permway.datasets.checks import find_problems
    from permway.datasets.records import count_boxes, summarize_problems

    dataset = inspect_dataset(source)
    problems = find_problems(dataset)
    if as_json:
        _print_warnings(problems)
        print(json.dumps({"images": len(dataset.items), "boxes": dict(sorted(count_boxes(dataset.items).items()))}))
    else:
        _print_counts(dataset)
        print("", *(summarize_problems(problems, max_examples=5) or ["Found no problems."]), sep="\n")


@app.command()
def convert(source: DatasetArgument, to: FormatOption, out: Out = DEFAULT_OUT) -> None:
    """Write the labels in another format, with copies of the photos. Splits are kept."""
    from permway.datasets import convert_dataset

    with show_progress() as progress:
        export = convert_dataset(source, out, to=to, progress=progress)
    _print_export(export)


@app.command()
def split(
    source: DatasetArgument,
    out: Out = DEFAULT_OUT,
    to: FormatOption = "yolo",
    seed: Annotated[int, typer.Option(help="Another number gives another split.")] = 0,
) -> None:
    """Split 70/15/15 for training, validation and test, keeping near-duplicates and neighbouring photos together."""
    from permway.datasets import split_dataset

    with show_progress() as progress:
        export = split_dataset(source, out, to=to, seed=seed, progress=progress)
    _print_export(export)


@app.command()
@expand_settings
def propagate(
    photos: Photos,
    labels: Annotated[Path, typer.Option(help="At least one box on each object, in any photo that shows it whole.")],
    out: Out = DEFAULT_OUT,
    to: FormatOption = "yolo",
    *,
    settings: PoseSettings,
) -> None:
    """Copy each box to every other photo of the flight that shows its object."""
    from permway.assets.propagation.labels import propagate_labels

    with show_progress() as progress:
        export = propagate_labels(photos, out, labels=labels, to=to, progress=progress, **asdict(settings))
    _print_export(export)


def _print_export(export: DatasetExport) -> None:
    _print_warnings(export.problems)
    _print_counts(export.dataset)
    print(export.directory)


def _print_warnings(problems: Sequence[Problem]) -> None:
    from permway.datasets.records import summarize_problems

    for line in summarize_problems(problems):
        print(line, file=sys.stderr)


def _print_counts(dataset: Dataset) -> None:
    from permway.datasets.records import SPLITS, count_boxes

    columns = {"all": dataset.items}
    for split_name in SPLITS:
        if items := [item for item in dataset.items if item.split == split_name]:
            columns[split_name] = items
    box_counts = [count_boxes(items) for items in columns.values()]
    rows: list[tuple[str, Sequence[object]]] = [
        ("", list(columns)),
        ("Photos", [len(items) for items in columns.values()]),
        ("  with no boxes", [sum(not len(item.boxes) for item in items) for items in columns.values()]),
        ("Boxes", [counts.total() for counts in box_counts]),
        *((f"  {name}", [counts[name] for counts in box_counts]) for name in dataset.classes if box_counts[0][name]),
    ]
    heading_width = max(len(heading) for heading, _ in rows)
    for heading, cells in rows:
        print(heading.ljust(heading_width), *(f"{cell:>7}" for cell in cells))
