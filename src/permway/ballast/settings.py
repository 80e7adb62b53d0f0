"""The options of the ballast commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from permway.errors import InputError
from permway.settings import (
    CentrelineOption,
    CentrelineWhereOption,
    CrsOption,
    DeviceOption,
    Option,
    PostsOption,
    PreviousOption,
    Settings,
    StartOption,
    TrackOption,
    list_layer_files,
)


@dataclass(frozen=True)
class LocationSettings(Settings):
    """Where a recording was made: its chainage and its position on the map."""

    start: StartOption = None
    end: Annotated[str | None, Option("Chainage at the last frame, to correct drift.", metavar="CHAINAGE")] = None
    falling: Annotated[bool, Option("Chainage falls from --start.")] = False
    ties: Annotated[Path | None, Option("A table of frames and their chainages, to correct drift.")] = None
    centreline: CentrelineOption = None
    centreline_where: CentrelineWhereOption = ""
    posts: PostsOption = None
    centreline_start: Annotated[
        str | None,
        Option("Chainage of the centreline's first point, if the recording starts elsewhere.", metavar="CHAINAGE"),
    ] = None
    crs: CrsOption = None
    gpx: Annotated[Path | None, Option("A GPX track, matched to the frames by time.")] = None
    clock_offset_s: Annotated[
        float, Option("Added to the frames' times to match --gpx.", metavar="SECONDS", flag="--clock-offset")
    ] = 0.0

    @property
    def files(self) -> list[Path | None]:
        return [self.ties, self.gpx, *list_layer_files(self.centreline), *list_layer_files(self.posts)]


@dataclass(frozen=True)
class RuntimeSettings(Settings):
    device: DeviceOption = "cpu"


@dataclass(frozen=True)
class BallastSettings(RuntimeSettings):
    """The name of the track, and the method that judges its bays."""

    track: TrackOption = ""
    previous: PreviousOption = None
    method: Annotated[Literal["depth", "yolo-sam2"], Option("How bays are judged.")] = "depth"
    model: Annotated[Path | None, Option("yolo-sam2: the bay detector, an ONNX file.")] = None
    pictures: Annotated[bool, Option("yolo-sam2: save an image of each stage.")] = False
    camera: Annotated[str, Option("Which camera to survey, in a ROS bag that holds several.", metavar="NAME")] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method == "yolo-sam2" and not self.model:
            raise InputError("The yolo-sam2 method needs a bay detector. Give it with --model.", parameter="model")
        if self.method == "depth" and self.model:
            raise InputError(
                "the depth method uses no model. Omit --model, or add --method yolo-sam2.",
                path=self.model,
                parameter="model",
            )
