from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pytest
import typer
from typer.testing import CliRunner

from permway.cli.options import expand_settings
from permway.errors import InputError
from permway.settings import Option, Settings, validate_keywords


@dataclass(frozen=True)
class ExampleSettings(Settings):
    table: Annotated[Path | None, Option("A table.")] = None
    label: Annotated[str | None, Option("A label.")] = None
    mode: Annotated[Literal["fast", "exact"], Option("A mode.")] = "fast"
    radius_m: Annotated[float, Option("A radius.", metavar="METRES", flag="--radius", minimum=0, maximum=5)] = 1.0
    zoom: Annotated[bool | None, Option("A switch.", flag="--zoom/--no-zoom")] = None


def test_values_are_converted_to_the_field_types():
    settings = ExampleSettings.from_keywords({"table": "a.csv", "label": 0, "mode": None, "other": 1})
    assert (settings.table, settings.label, settings.mode) == (Path("a.csv"), "0", "fast")


@pytest.mark.parametrize(
    ("parameter", "value", "expected_message"),
    [
        ("mode", "slow", "--mode is 'slow'. It must be fast or exact."),
        ("radius_m", -1, "--radius is -1. It must be at least 0."),
        ("radius_m", float("nan"), "--radius is nan. It must be at least 0."),
        ("radius_m", 6, "--radius is 6. It must be at most 5."),
    ],
)
def test_invalid_value_names_its_parameter(parameter, value, expected_message):
    with pytest.raises(InputError) as caught:
        ExampleSettings(**{parameter: value})
    assert (caught.value.parameter, str(caught.value)) == (parameter, expected_message)


def test_unknown_keyword_lists_the_valid_ones():
    with pytest.raises(TypeError, match=r"'radius'.*table, label, mode, radius_m, zoom"):
        validate_keywords({"radius": 2}, ExampleSettings)


def test_fields_become_command_options():
    app, calls = typer.Typer(rich_markup_mode=None), []

    @app.command()
    @expand_settings
    def record_call(name: str, *, settings: ExampleSettings) -> None:
        calls.append((name, settings))

    CliRunner().invoke(app, ["x", "--radius", "2", "--table", "a.csv", "--no-zoom", "--mode", "EXACT"])
    assert calls == [("x", ExampleSettings(table=Path("a.csv"), mode="exact", radius_m=2, zoom=False))]
    assert "--radius METRES" in CliRunner().invoke(app, ["--help"]).output
