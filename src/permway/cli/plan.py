"""`permway plan`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from permway.assets.plan_settings import PlanSettings
from permway.cli.options import DEFAULT_OUT, Out, expand_settings


@expand_settings
def plan(
    centreline: Annotated[
        Path, typer.Argument(help="A centreline's file, or an asset survey whose gaps are to be flown.")
    ],
    out: Out = DEFAULT_OUT,
    *,
    settings: PlanSettings,
) -> None:
    """Write a flight's waypoints as KML and CSV. The plan knows no obstacles."""
    from permway.assets.plan import plan_flight

    result = plan_flight(centreline, out, **asdict(settings))
    print(*result.summary, result.directory, sep="\n")
