"""The options of training and evaluation."""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from permway.detection.card import MAX_INPUT_PX
from permway.errors import InputError
from permway.settings import DefectClassOption, DeviceOption, Option, Settings

DEFAULT_MINUTES = 15.0
MIN_INPUT_PX = 128  # four cells at the coarsest stride
SSD_INPUT_PX = 300  # as in the SSD300 paper
MAX_SEED = 2**63 - 1  # PyTorch's seeds are 64-bit


@dataclass(frozen=True)
class TrainingSettings(Settings):
    """A field that is None is taken from `weights`, or else chosen for the architecture and the photos."""

    arch: Annotated[Literal["default", "yolov8", "ssd"] | None, Option("default, yolov8 or ssd.", metavar="NAME")] = (
        None
    )
    minutes: Annotated[float | None, Option("The total time limit: 15, unless --epochs is given.")] = None
    epochs: Annotated[int | None, Option("Stop after this many times the training photos' pixels.")] = None
    size: Annotated[
        int | None,
        Option("A photo's long side in the network's input.", metavar="PX", minimum=MIN_INPUT_PX, maximum=MAX_INPUT_PX),
    ] = None
    backbone: Annotated[
        str | None, Option("A timm network; vgg16 for the original SSD; yolov8s, ...", metavar="NAME")
    ] = None
    weights: Annotated[Path | None, Option("Start from this checkpoint or weights file.")] = None
    from_scratch: Annotated[bool, Option("Use no pretrained weights.")] = False
    seed: Annotated[int, Option("For the initial weights and the augmentation.", minimum=0, maximum=MAX_SEED)] = 0
    device: DeviceOption = "cpu"
    defect_class: DefectClassOption = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in (("minutes", self.minutes), ("epochs", self.epochs)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"--{name} is {value}. It must be a finite number above 0.", parameter=name)
        if self.weights and self.from_scratch:
            raise InputError("--weights and --from-scratch exclude each other. Give one.", parameter="from_scratch")

    @property
    def time_limit_s(self) -> float:
        return math.inf if self.epochs and not self.minutes else 60 * (self.minutes or DEFAULT_MINUTES)


@dataclass(frozen=True)
class EvaluationSettings(Settings):
    confidence: Annotated[float | None, Option("Overrides the model's threshold.", minimum=0, maximum=1)] = None
    closer_look: Annotated[
        bool | None,
        Option(
            "Detect again in zoomed windows; by default, if the model was trained for it.",
            flag="--closer-look/--no-closer-look",
        ),
    ] = None
    device: DeviceOption = "cpu"


def require_libraries(arch: str | None) -> None:
    """Raise InputError, with the command that installs them, if the libraries that train `arch` are missing."""
    extra, libraries = "train", ["torch", "torchvision", "timm", "onnx"]
    if arch == "yolov8":
        extra, libraries = "yolo", [*libraries, "ultralytics"]
    if missing := [name for name in libraries if not find_spec(name)]:
        raise InputError(
            f"Training needs {', '.join(missing)}. In permway's directory, run: pip install '.[{extra}]'",
            parameter="arch" if arch == "yolov8" else None,
        )
