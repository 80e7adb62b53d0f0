"""`permway ballast`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from permway.ballast.settings import BallastSettings, LocationSettings
from permway.cli.console import show_progress
from permway.cli.options import DEFAULT_OUT, Out, RuleFile, Scheduler, expand_settings, open_executor, print_survey


@expand_settings
def ballast(
    recording: Annotated[
        list[Path],
        typer.Argument(
            metavar="RECORDING|CLOUD...",
            help="A .bag, .db3, .mcap, .las or .laz file, or a directory; or several of one run.",
        ),
    ],
    out: Out = DEFAULT_OUT,
    *,
    rules: RuleFile = None,
    location: LocationSettings,
    settings: BallastSettings,
    scheduler: Scheduler = None,
) -> None:
    """List every bay in a depth recording or a point cloud: how low its ballast lies, and the stone that is missing."""
    from permway.ballast.survey import survey_ballast

    options = asdict(location) | asdict(settings)
    with open_executor(scheduler) as executor, show_progress() as progress:
        survey = survey_ballast(recording, out, rules=rules, executor=executor, progress=progress, **options)
    print_survey(survey)
