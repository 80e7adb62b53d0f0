"""The options of `permway assets` and `permway photos`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from permway.errors import InputError
from permway.settings import (
    CentrelineOption,
    CentrelineWhereOption,
    CrsOption,
    DefectClassOption,
    DeviceOption,
    Option,
    PostsOption,
    PreviousOption,
    Settings,
    StartOption,
    TrackOption,
    list_layer_files,
)

AxisOrder = Literal["as-written", "swapped", "x-east", "x-north"]


@dataclass(frozen=True)
class PoseSettings(Settings):
    """The sources of the cameras' poses, and how to interpret them. `coords` takes one path or a sequence."""

    coords: Annotated[
        list[Path] | None, Option("The cameras' positions: a table, ODM's geo.txt or DJI's .MRK. Repeatable.")
    ] = None
    gcp: Annotated[Path | None, Option("Ground control points, in ODM's gcp_list.txt.", metavar="GCP_LIST")] = None
    fixed_poses: Annotated[bool, Option("Take the tags and tables as they are.")] = False
    crs: CrsOption = None
    position_accuracy_m: Annotated[
        float | None,
        Option("The standard deviation of the cameras' positions.", metavar="METRES", flag="--position-accuracy"),
    ] = None
    axes: Annotated[AxisOrder | None, Option("The order of the two coordinates, where it is ambiguous.")] = None
    pitch_down: Annotated[int | None, Option("The table's pitch for straight down.", metavar="-90|0")] = None
    hemisphere: Annotated[Literal["NE", "NW", "SE", "SW"] | None, Option("For GPS tags with no N/S or E/W.")] = None
    focal_px: Annotated[float | None, Option("The focal length in pixels. Overrides the photos' tags.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        paths = [self.coords] if isinstance(self.coords, str | Path) else self.coords
        object.__setattr__(self, "coords", [Path(path) for path in paths or () if path] or None)
        if self.pitch_down not in (None, -90, 0):
            message = f"--pitch-down is {self.pitch_down}. Give -90 or 0: the pitch that means straight down."
            raise InputError(message, parameter="pitch_down")
        for field in self.get_fields():
            value = getattr(self, field.name)
            if field.name in ("focal_px", "position_accuracy_m") and value is not None and not 0 < value < math.inf:
                raise InputError(f"{field.flag} is {value:g}. Give a number above zero.", parameter=field.name)


@dataclass(frozen=True)
class DetectionSettings(Settings):
    """The source of the boxes: `model`, `labels` or, with `annotate`, a later review."""

    model: Annotated[Path | None, Option("The detector, as an ONNX file.")] = None
    labels: Annotated[Path | None, Option("Boxes drawn on the photos, instead of a model.")] = None
    annotate: Annotated[bool, Option("Only orient the photos, for boxing the assets in the review.")] = False
    confidence: Annotated[float | None, Option("The minimum score of a box, 0 to 1.", minimum=0, maximum=1)] = None
    closer_look: Annotated[
        bool | None, Option("Detect small parts again in zoomed windows.", flag="--closer-look/--no-closer-look")
    ] = None
    full_precision: Annotated[bool, Option("Run the model in 32-bit floats.")] = False
    device: DeviceOption = "cpu"
    defect_class: DefectClassOption = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if [self.model is not None, self.labels is not None, self.annotate].count(True) != 1:
            message = "Give either --model, an ONNX detector, or --labels, a directory of boxes, or --annotate."
            raise InputError(message, parameter="model")
        if self.annotate and self.defect_class:
            message = "--defect-class needs --model or --labels. After annotating, Detect the rest asks for it."
            raise InputError(message, parameter="defect_class")


@dataclass(frozen=True)
class RouteSettings(Settings):
    """The centreline of a flight, and its chainage."""

    centreline: CentrelineOption = None
    centreline_where: CentrelineWhereOption = ""
    start: StartOption = None
    posts: PostsOption = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start and self.posts:
            raise InputError("--start and --posts both give the chainage. Omit one.", parameter="start")

    @property
    def files(self) -> list[Path | None]:
        return [*list_layer_files(self.centreline), *list_layer_files(self.posts)]


@dataclass(frozen=True)
class _NameSettings(Settings):
    """A base of its own, so that `track` comes before the route's options in the help and the form."""

    track: TrackOption = ""


@dataclass(frozen=True)
class TrackSettings(RouteSettings, _NameSettings):
    """The line that was flown: its name, its centreline and its chainage."""

    previous: PreviousOption = None
