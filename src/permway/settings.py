"""Settings types: options that are declared once, for the command line, the Python functions and forms.

`permway --help` imports every module that defines a settings type, so those modules must not import NumPy.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from permway.errors import InputError


@dataclass(frozen=True)
class Option:
    """How a field is presented and bounded. Attach it with `Annotated[value_type, Option(...)]`."""

    help: str
    _: KW_ONLY
    metavar: str | None = None
    flag: str | None = None  # the command-line name, if not the field's name with hyphens
    minimum: float | None = None  # inclusive
    maximum: float | None = None  # inclusive


CrsOption = Annotated[str | None, Option("The map grid of the coordinates.", metavar="EPSG:n")]
CentrelineOption = Annotated[Path | None, Option("The track's centreline: GeoJSON, KML, GeoPackage or shapefile.")]
CentrelineWhereOption = Annotated[
    str, Option("Chooses the line or track in the centreline's file by an attribute.", metavar="NAME=VALUE")
]
PostsOption = Annotated[
    Path | None, Option("Positions with their chainage: a table or a GIS file. Needs --centreline.")
]
StartOption = Annotated[str | None, Option("Chainage at the start: 12+345, '7m 54ch', ...", metavar="CHAINAGE")]
TrackOption = Annotated[str, Option("The line and track, for the report.", metavar="NAME")]
PreviousOption = Annotated[
    Path | None, Option("An earlier survey of this track, whose ids and decisions carry on.", metavar="SURVEY")
]
DefectClassOption = Annotated[
    list[str] | None, Option("A class that is a fault on an asset, not an asset. Repeatable.", metavar="NAME")
]
DeviceOption = Annotated[Literal["cpu", "cuda"], Option("Where the networks run.")]


def list_layer_files(path: Path | None) -> list[Path | None]:
    """Return `path`, with its sidecar files if it is a shapefile."""
    if path and path.suffix.lower() == ".shp":
        return [file for file in sorted(path.parent.glob("*")) if file.stem == path.stem and file.is_file()]
    return [path]


@dataclass(frozen=True)
class SettingsField:
    name: str
    value_type: Any
    option: Option
    default: Any

    @property
    def flag(self) -> str:
        return self.option.flag or f"--{self.name.replace('_', '-')}"

    def convert_value(self, value: Any) -> Any:
        """Return `value` as a Path or str if the field is one. Raise InputError if it is outside the limits."""
        is_optional = type(None) in get_args(self.value_type)
        if value is None:
            return None if is_optional else self.default
        value_type = get_args(self.value_type)[0] if is_optional else self.value_type
        if value_type is Path:
            return Path(value) if value else None
        if value_type == list[str]:
            return [str(each) for each in ([value] if isinstance(value, str) else value) if each] or None
        if value_type is str:
            return str(value)
        if get_origin(value_type) is Literal and value not in get_args(value_type):
            raise self._create_error(value, " or ".join(map(str, get_args(value_type))))
        # The comparisons are negated so that NaN fails them.
        if self.option.minimum is not None and not value >= self.option.minimum:
            raise self._create_error(value, f"at least {self.option.minimum:g}")
        if self.option.maximum is not None and not value <= self.option.maximum:
            raise self._create_error(value, f"at most {self.option.maximum:g}")
        return value

    def _create_error(self, value: object, requirement: str) -> InputError:
        return InputError(f"{self.flag} is {value!r}. It must be {requirement}.", parameter=self.name)


@dataclass(frozen=True)
class Settings:
    """Base of the settings types. Every field has an `Option` and a default, and is validated on construction."""

    def __post_init__(self) -> None:
        for field in self.get_fields():
            object.__setattr__(self, field.name, field.convert_value(getattr(self, field.name)))

    @classmethod
    def get_fields(cls) -> list[SettingsField]:
        return [
            SettingsField(field.name, get_args(field.type)[0], get_args(field.type)[1], field.default)
            for field in fields(cls)
        ]

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Build the settings from those of `keywords` that are its fields."""
        return cls(**{field.name: keywords[field.name] for field in fields(cls) if field.name in keywords})


def validate_keywords(keywords: Mapping[str, Any], *settings_types: type[Settings]) -> None:
    """Raise TypeError, as Python itself does, for a keyword that is a field of none of `settings_types`."""
    names = [field.name for settings_type in settings_types for field in fields(settings_type)]
    for keyword in keywords:
        if keyword not in names:
            raise TypeError(f"Unexpected keyword argument {keyword!r}. The options are: {', '.join(names)}.")
