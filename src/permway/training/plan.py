"""Chooses and builds the network from the settings, the initial weights and the photos."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from permway.datasets import LabelledPhoto
from permway.datasets.records import count_boxes
from permway.detection.card import resolve_defect_classes
from permway.errors import InputError
from permway.training.hub import disable_hub_telemetry
from permway.training.network import STRIDES, Backbone, PyramidDetector
from permway.training.samples import choose_input_size
from permway.training.settings import SSD_INPUT_PX, TrainingSettings, require_libraries
from permway.training.ssd import Ssd
from permway.training.weights import Checkpoint, load_matching_weights, read_checkpoint

DEFAULT_BACKBONES = {"default": "tf_efficientnetv2_b0.in1k", "yolov8": "yolov8n", "ssd": "resnet18.a1_in1k"}


@dataclass(frozen=True)
class NetworkPlan:
    arch: str
    backbone: str
    size: int  # the input's long side in pixels
    classes: tuple[str, ...]
    defect_classes: tuple[str, ...]
    initial_checkpoint: Checkpoint  # empty without --weights

    @property
    def fixed_size(self) -> int | None:
        return self.size if self.arch == "ssd" else None


def plan_network(settings: TrainingSettings, classes: Sequence[str], photos: Sequence[LabelledPhoto]) -> NetworkPlan:
    """Keep only the classes with a box in `photos`: a survey would report any other as searched for and absent."""
    checkpoint = read_checkpoint(settings.weights) if settings.weights else Checkpoint({})
    arch = settings.arch or checkpoint.arch or "default"
    require_libraries(arch)
    if arch == "ssd" and settings.size not in (None, SSD_INPUT_PX):
        raise InputError(
            f"--size {settings.size}: SSD takes {SSD_INPUT_PX} pixels only. Omit the option.", parameter="size"
        )
    size = settings.size or max(checkpoint.size or 0, choose_input_size(photos))
    size += -size % STRIDES[-1]  # round up to a multiple of the stride
    checkpoint_backbone = checkpoint.backbone if checkpoint.arch == arch else None
    box_counts = count_boxes(photos)
    trained_classes = tuple(name for name in dict.fromkeys([*checkpoint.classes, *classes]) if box_counts[name])
    defect_classes = resolve_defect_classes(settings.defect_class or (), classes) or checkpoint.defect_classes
    return NetworkPlan(
        arch=arch,
        backbone=settings.backbone or checkpoint_backbone or DEFAULT_BACKBONES[arch],
        size=SSD_INPUT_PX if arch == "ssd" else size,
        classes=trained_classes,
        defect_classes=tuple(name for name in defect_classes if name in trained_classes),
        initial_checkpoint=checkpoint,
    )


@disable_hub_telemetry()
def build_network(plan: NetworkPlan, settings: TrainingSettings) -> nn.Module:
    """Return a module with two methods. Both take `images`: (batch, 3, height, width) RGB from 0 to 1.

    `forward(images)` returns (batch, 4 + classes, anchors), as the model file will.
    `compute_loss(images, targets)` returns a scalar. `targets` holds one (objects, 5) tensor per image: left, top,
    right and bottom in pixels, and the class id.
    """
    pretrained = not settings.weights and not settings.from_scratch
    if plan.arch == "yolov8":
        from permway.training.yolov8 import Yolov8

        network: nn.Module = Yolov8(plan.backbone, len(plan.classes))
    else:
        try:
            network = (
                Ssd(plan.backbone, len(plan.classes), pretrained)
                if plan.arch == "ssd"
                else PyramidDetector(Backbone(plan.backbone, pretrained), len(plan.classes))
            )
        except Exception as error:  # The exceptions of timm and its HTTP clients have no common base class.
            raise InputError(
                f"{plan.backbone}: cannot load this backbone ({str(error)[:100]}). Check its name; pretrained weights "
                "are downloaded the first time, so connect once, or give --weights or --from-scratch.",
                parameter="backbone",
            ) from error
    if settings.weights:
        load_matching_weights(network, plan.initial_checkpoint.weights, settings.weights)
    for module in network.modules():
        if isinstance(module, Backbone) and not settings.from_scratch:
            module.freeze_first_stages()
    return network
