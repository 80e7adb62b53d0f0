"""Records that every survey has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from permway.files.digests import compute_digest
from permway.survey.schema import map_to_table

SurveyKind = Literal["ballast", "assets", "ballast-changes", "asset-changes"]
MODEL_HASH_CODE = "model_sha256"


@map_to_table("survey")
@dataclass(frozen=True, slots=True)
class SurveyMetadata:
    kind: SurveyKind
    title: str
    created: str  # when it was processed: ISO 8601, local time with its offset
    permway_version: str
    captured: str = ""  # when the input was recorded: ISO 8601, with an offset only if known; empty if unknown
    track: str = ""  # the user's name for the line and track; empty if not given


@map_to_table("fact")
@dataclass(frozen=True, slots=True)
class Fact:
    """One item of provenance: an input, the model, a setting, or how a file was interpreted."""

    code: str  # stable, in snake_case; logic tests this, never `name`
    name: str  # the label that readers see
    value: str
    headline: bool = False  # also shown in the summary


def describe_model(path: Path) -> list[Fact]:
    """A model's name can be used again after training; its hash can't."""
    return [Fact("model", "Model", path.name), Fact(MODEL_HASH_CODE, "Model's SHA-256", compute_digest(path))]


@map_to_table("notice")
@dataclass(frozen=True, slots=True)
class Notice:
    """A warning for the reader, such as a photo that was excluded."""

    code: str  # stable, in snake_case; logic tests this, never `subject` or `message`
    subject: str  # the photo, frame or file; empty for the whole survey
    message: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}" if self.subject else self.message


@map_to_table("picture")
@dataclass(frozen=True, slots=True)
class StoredImage:
    name: str  # a generated file name without a directory, such as bay-12.jpg; other records refer to it
    data: bytes
