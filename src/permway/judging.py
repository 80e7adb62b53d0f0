"""Applies new rules or a new location to a finished survey of either kind."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from permway.assets.settings import TrackSettings
from permway.ballast.judging import judge_ballast
from permway.ballast.rules import Rules
from permway.ballast.settings import LocationSettings
from permway.errors import InputError, attach_parameter
from permway.results import Survey
from permway.settings import validate_keywords
from permway.survey.store import Store


def judge_survey(
    survey: Survey | str | Path,
    out: str | Path | None = None,
    *,
    rules: Rules | str | Path | None = None,
    replace_location: bool = False,
    **options: Any,
) -> Survey:
    """Copy a survey, with its review decisions, at a new location or, for ballast, under new `rules`.

    The copy is a new, dated directory in `out`, or beside the survey. `options` are the fields of `LocationSettings`;
    an asset survey takes centreline, centreline_where, start, posts and crs. Those not given are kept, unless
    `replace_location`. Invalid input raises `InputError`.
    """
    validate_keywords(options, LocationSettings)
    location = LocationSettings.from_keywords(options)
    with attach_parameter("survey"):
        source = Store.open(Path(survey))
    with source:
        output_directory, kind = Path(out or source.path.resolve().parents[1]), source.metadata.kind
        if kind == "ballast":
            return judge_ballast(source, output_directory, rules, location, replace_location)
        if kind != "assets":
            message = f"this holds {kind}. Give the directory of a ballast survey or an asset survey."
            raise InputError(message, path=Path(survey), parameter="survey")
        from permway.assets.relocation import relocate_assets

        _reject_ballast_options(location, rules)
        return relocate_assets(
            source, output_directory, TrackSettings.from_keywords(options), location.crs, replace_location
        )


def _reject_ballast_options(location: LocationSettings, rules: object) -> None:
    accepted_names = {"crs", *(field.name for field in fields(TrackSettings))}
    if rules:
        raise _create_ballast_option_error("--rules", "rules")
    for field in location.get_fields():
        if field.name not in accepted_names and getattr(location, field.name) != field.default:
            raise _create_ballast_option_error(field.flag, field.name)


def _create_ballast_option_error(flag: str, parameter: str) -> InputError:
    return InputError(f"{flag} applies to ballast, and this is an asset survey. Omit it.", parameter=parameter)
