"""`permway export`"""

from pathlib import Path
from typing import Annotated

import typer


def export(
    survey: Annotated[Path, typer.Argument(help="A survey's directory.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Where the new directory is made, if not beside the survey.")
    ] = None,
    *,
    title_block: Annotated[Path | None, typer.Option(help="A text file with the firm, logo, client and job.")] = None,
    start: Annotated[str, typer.Option(help="The chainage from which the work order lists items.")] = "",
    end: Annotated[str, typer.Option(help="The chainage up to which it does.")] = "",
) -> None:
    """Write the report as one file to send by e-mail, and a work order to print."""
    from permway.export import export_survey

    print(export_survey(survey, out, title_block=title_block, start=start, end=end))
