"""`permway evaluate`"""

import json
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from permway.cli.console import show_progress
from permway.cli.dataset import DatasetArgument
from permway.cli.options import Out, expand_settings
from permway.training.settings import EvaluationSettings

if TYPE_CHECKING:
    from permway.training.results import ScoreTable


@expand_settings
def evaluate(
    dataset: DatasetArgument,
    model: Annotated[list[Path], typer.Option(help="An ONNX detector. Give two to compare them.")],
    out: Out = Path("evaluations"),
    split: Annotated[list[str] | None, typer.Option(metavar="train|val|test", help="Score this split only.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON, and write no page.")] = False,
    *,
    settings: EvaluationSettings,
) -> None:
    """Score detectors on labelled photos."""
    from permway.training.evaluation import evaluate_models

    with show_progress() as progress:
        result = evaluate_models(
            dataset, None if as_json else out, model=model, split=split, progress=progress, **asdict(settings)
        )
    if as_json:
        print(json.dumps(result.scores, indent=1, default=asdict))
        return
    for title, table in result.build_tables().items():
        print(title, *_format_table(table), "", sep="\n")
    print(result.directory)


def _format_table(table: ScoreTable) -> list[str]:
    name_width = max([len("class"), *(len(name) for scores in table.values() for name in scores)])
    lines = [f"split  {'class':{name_width}}  precision     recall       AP50"]
    for split, scores in table.items():
        for name, score in scores.items():
            lines.append(f"{split:7}{name:{name_width}}" + "".join(f"{value:11.3f}" for value in astuple(score)))
    return lines
