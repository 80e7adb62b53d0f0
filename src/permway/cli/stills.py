"""`permway stills`"""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from permway.ballast.settings import RuntimeSettings
from permway.cli.console import show_progress
from permway.cli.options import DEFAULT_OUT, Out, RuleFile, expand_settings

BayModel = Annotated[Path, typer.Option(help="The bay detector, an ONNX file.")]


@expand_settings
def stills(
    directory: Annotated[Path, typer.Argument(help="Colour and 16-bit depth images, each pair named alike.")],
    model: BayModel,
    out: Out = DEFAULT_OUT,
    *,
    rules: RuleFile = None,
    pictures: Annotated[bool, typer.Option("--pictures", help="Save an image of each stage.")] = False,
    runtime: RuntimeSettings,
) -> None:
    """Judge the ballast in independent still frames by the yolo-sam2 method."""
    from permway.ballast.rules import read_rules
    from permway.ballast.yolo_sam2.inference import InferencePipeline
    from permway.ballast.yolo_sam2.stills import judge_stills

    pipeline = InferencePipeline(model, read_rules(rules).yolo_sam2, runtime.device)
    with show_progress() as progress:
        result = judge_stills(directory, out, pipeline, save_images=pictures, progress=progress)
    for notice in result.notices:
        print(notice, file=sys.stderr)
    counts = Counter(record.verdict for record in result.verdicts)
    print(
        f"{pipeline.parameters.variant}, {counts.total()} boxes: {counts['insufficient']} insufficient, "
        f"{counts['sufficient']} sufficient, {counts['unknown']} unknown."
    )
    print(result.directory)
