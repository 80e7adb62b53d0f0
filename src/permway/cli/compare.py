"""`permway compare`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from permway.ballast.settings import RuntimeSettings
from permway.cli.console import show_progress
from permway.cli.options import DEFAULT_OUT, Out, RuleFile, expand_settings
from permway.cli.stills import BayModel

HEADINGS = ("Box P", "Box R", "Box F1", "Bay P", "Bay R", "Bay F1", "ms/frame")


@expand_settings
def compare(
    recordings: Annotated[list[Path], typer.Argument(help="Recordings, each with labels/, truth.csv or both.")],
    model: BayModel,
    out: Out = DEFAULT_OUT,
    *,
    rules: RuleFile = None,
    stills: Annotated[bool, typer.Option("--stills", help="The frames are independent: score boxes only.")] = False,
    runtime: RuntimeSettings,
) -> None:
    """Score the seven variants of the yolo-sam2 method, and the depth method, on labelled recordings."""
    from permway.ballast.rules import read_rules
    from permway.ballast.yolo_sam2.comparison import compare_methods

    with show_progress() as progress:
        result = compare_methods(
            recordings, out, model, read_rules(rules), is_stills=stills, device=runtime.device, progress=progress
        )
    for notice in result.notices:
        print(notice, file=sys.stderr)
    print(f"{'Method':<27}", *(f"{heading:>8}" for heading in HEADINGS))
    for method, *metrics, milliseconds in result.table.rows:
        cells = ["-" if metric is None else f"{metric:.3f}" for metric in metrics]
        print(f"{method:<27}", *(f"{cell:>8}" for cell in (*cells, milliseconds)))
    print(result.directory)
