"""Options and output that several commands share."""

import inspect
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from permway.settings import Settings, SettingsField

if TYPE_CHECKING:
    from permway.results import Survey

DEFAULT_OUT = Path("surveys")
MAX_PRINTED_NOTICES = 10

Photos = Annotated[Path, typer.Argument(metavar="PHOTOS", help="The directory of photos, with its subdirectories.")]
Out = Annotated[Path, typer.Option("--out", "-o", help="The directory in which a new, dated one is made.")]
Crs = Annotated[str | None, typer.Option(metavar="EPSG:n", help="The map grid of the coordinates.")]
RuleFile = Annotated[Path | None, typer.Option("--rules", help="A rule file; `permway rules` prints the default.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")]


def expand_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each keyword-only `Settings` parameter of `command` with one option per field."""
    settings_types: dict[str, type[Settings]] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, Settings):
            settings_types[name] = parameter.annotation
            parameters += map(_build_parameter, parameter.annotation.get_fields())
        else:
            parameters.append(parameter)

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        settings = {
            name: settings_type(**{field.name: arguments.pop(field.name) for field in settings_type.get_fields()})
            for name, settings_type in settings_types.items()
        }
        command(**arguments, **settings)

    # Typer reads both of these.
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _build_parameter(field: SettingsField) -> inspect.Parameter:
    option = typer.Option(field.flag, help=field.option.help, metavar=field.option.metavar, case_sensitive=False)
    annotation = Annotated[field.value_type, option]  # type: ignore[name-defined]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation)


@contextmanager
def open_executor(scheduler: str | None) -> Iterator[Executor | None]:
    """Yield the executor of the Dask cluster at `scheduler`, or None for this machine's cores."""
    if scheduler is None:
        yield None
    else:
        from permway.survey.cluster import connect_cluster

        with connect_cluster(scheduler) as executor:
            yield executor


def print_survey(survey: Survey) -> None:
    """Print the notices on stderr; then the summary and, last, the survey's directory."""
    notices = survey.notices
    for notice in notices[:MAX_PRINTED_NOTICES]:
        print(notice, file=sys.stderr)
    if len(notices) > MAX_PRINTED_NOTICES:
        print(f"... and {len(notices) - MAX_PRINTED_NOTICES} more notices in the report.", file=sys.stderr)
    print(*survey.summary, survey.folder, sep="\n")
