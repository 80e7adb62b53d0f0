"""`permway combine`"""

from pathlib import Path
from typing import Annotated

import typer

import permway
from permway.cli.console import show_progress
from permway.cli.options import DEFAULT_OUT, Out, print_survey


def combine(
    surveys: Annotated[list[Path], typer.Argument(metavar="SURVEY...", help="Surveys, or directories that hold them.")],
    out: Out = DEFAULT_OUT,
    as_of: Annotated[
        str | None, typer.Option(metavar="DATE", help="Leave out surveys captured after this day, such as 2026-10-31.")
    ] = None,
) -> None:
    """Make one survey of each track and kind, with every bay or asset as it was last seen."""
    with show_progress() as progress:
        combined = permway.combine_surveys(surveys, out, as_of=as_of, progress=progress)
    for survey in combined:
        print_survey(survey)
