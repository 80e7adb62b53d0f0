"""`permway changes`"""

from pathlib import Path
from typing import Annotated

import typer

import permway
from permway.cli.options import DEFAULT_OUT, Crs, Out, print_survey


def changes(
    old: Annotated[
        Path, typer.Argument(help="The earlier survey's directory, or an asset register: CSV, Excel or GIS.")
    ],
    new: Annotated[Path, typer.Argument(help="The later survey's directory.")],
    out: Out = DEFAULT_OUT,
    crs: Crs = None,
    class_map: Annotated[
        Path | None, typer.Option(help="The class of each of the register's types: a corrected class_map.csv.")
    ] = None,
    line: Annotated[str | None, typer.Option(metavar="NAME", help="The register's line, if it has several.")] = None,
) -> None:
    """Compare two surveys, or an asset survey with the owner's register."""
    print_survey(permway.compare_surveys(old, new, out, crs=crs, class_map=class_map, line=line))
