"""`permway judge`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from permway.ballast.settings import LocationSettings
from permway.cli.options import RuleFile, expand_settings, print_survey


@expand_settings
def judge(
    survey: Annotated[Path, typer.Argument(help="A survey's directory.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Where the new directory is made, if not beside the old one.")
    ] = None,
    *,
    rules: RuleFile = None,
    location: LocationSettings,
    replace_location: Annotated[
        bool, typer.Option("--replace-location", help="Discard the location options that are not given again.")
    ] = False,
) -> None:
    """Give a survey a new chainage or location, or apply new ballast rules, without its recording or photos."""
    from permway.judging import judge_survey

    print_survey(judge_survey(survey, out, rules=rules, replace_location=replace_location, **asdict(location)))
