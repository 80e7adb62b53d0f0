"""The new survey's form: its fields come from the settings types, and it converts to keywords and to a command."""

import os
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from permway import BallastSettings, DetectionSettings, InputError, LocationSettings, PoseSettings, TrackSettings
from permway.errors import attach_parameter
from permway.files import numbers
from permway.settings import Option, Settings, SettingsField

SETTINGS_TYPES: dict[str, tuple[type[Settings], ...]] = {
    "assets": (TrackSettings, PoseSettings, DetectionSettings),
    "ballast": (BallastSettings, LocationSettings),
}
INPUT_PARAMETERS = {"assets": "photos", "ballast": "recording"}
# The other fields are shown once they are in use.
MAIN_FIELD_NAMES = {
    "assets": ("track", "previous", "centreline", "start", "posts", "model", "defect_class"),
    "ballast": ("track", "previous", "centreline", "start", "posts"),
}
PATH_SEPARATOR = "|"  # between several files; Windows allows it in no file name
_RULES_FIELD = SettingsField("rules", Path | None, Option("A rule file; without one, the default rules."), None)
_LABELS = {
    "track": "Line and track",
    "previous": "Previous survey",
    "start": "Starting chainage",
    "end": "Final chainage",
    "posts": "Kilometre or mile posts",
    "centreline_where": "Choose the track by",
    "coords": "Coordinates file",
    "model": "Model file",
    "defect_class": "Classes that are faults",
    "gcp": "Ground control",
    "crs": "Map grid",
    "gpx": "GPX track",
    "focal_px": "Focal length, px",
    "position_accuracy_m": "Position accuracy, m",
    "clock_offset_s": "Clock offset, s",
}


@dataclass(frozen=True)
class FormField:
    setting: SettingsField

    @property
    def name(self) -> str:
        return self.setting.name

    @property
    def label(self) -> str:
        return _LABELS.get(self.name, self.name.replace("_", " ").capitalize())

    @property
    def value_type(self) -> Any:
        """Without its `| None`."""
        arguments = get_args(self.setting.value_type)
        return arguments[0] if type(None) in arguments else self.setting.value_type

    @property
    def is_path(self) -> bool:
        return self.value_type in (Path, list[Path])

    @property
    def choices(self) -> Sequence[str]:
        if self.value_type is bool:
            return ("yes", "no")
        return get_args(self.value_type) if get_origin(self.value_type) is Literal else ()

    def parse_text(self, text: str, resolve_path: Callable[[str], Path]) -> Any:
        if self.value_type is Path:
            return resolve_path(text)
        if self.is_path:
            return [resolve_path(part) for part in text.split(PATH_SEPARATOR) if part.strip()]
        if self.value_type == list[str]:
            return [name.strip() for name in text.split(",") if name.strip()]
        if self.value_type is bool:
            return text == "yes"
        return parse_number(text, self.value_type) if self.value_type in (int, float) else text


def parse_number[Number: (int, float)](text: str, number_type: type[Number]) -> Number:
    with suppress(ValueError):
        if (number := numbers.parse_number(text)) is not None and number_type(number) == number:
            return number_type(number)
    raise InputError(f"{text!r} is not a {'whole ' * (number_type is int)}number. Correct it.")


def list_fields(kind: str) -> list[FormField]:
    settings = [field for settings_type in SETTINGS_TYPES[kind] for field in settings_type.get_fields()]
    return [FormField(field) for field in (*settings, *([_RULES_FIELD] if kind == "ballast" else []))]


def format_values(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the form's text for options that are paths or lists of paths."""
    return {
        name: PATH_SEPARATOR.join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in options.items()
    }


def parse_options(kind: str, form: Mapping[str, str], resolve_path: Callable[[str], Path]) -> dict[str, Any]:
    """Return the validated keywords that differ from their defaults. `source` is a listed model, or else empty."""
    values = {name: text.strip() for name, text in form.items()}
    if kind == "assets" and not (values.get("model") or values.get("labels")):
        values |= {"model": values["source"]} if values.get("source") else {"annotate": "yes"}
    options = {}
    for field in list_fields(kind):
        with attach_parameter(field.name):
            text = values.get(field.name)
            if text and (value := field.parse_text(text, resolve_path)) != field.setting.default:
                options[field.name] = value
    for settings_type in SETTINGS_TYPES[kind]:
        settings_type.from_keywords(options)
    return options


def format_command(kind: str, path: Path, output_directory: Path, options: Mapping[str, Any]) -> str:
    words = ["permway", kind, str(path), "--out", str(output_directory)]
    for field in (field for field in list_fields(kind) if field.name in options):
        value, flags = options[field.name], field.setting.flag.split("/")
        if isinstance(value, bool):
            words.append(flags[0] if value else flags[-1])
        else:
            words += [
                word for each in (value if isinstance(value, list) else [value]) for word in (flags[0], str(each))
            ]
    return join_command(words)


def join_command(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
