"""The drone paper's YOLOv8: Ultralytics' network and loss. Ultralytics is AGPL, and no other module imports it."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_convert

from permway.environment import disable_telemetry
from permway.errors import InputError


@contextmanager
def _preserve_global_state() -> Iterator[None]:
    """Undo what importing Ultralytics changes for the whole process. Its Image.open mishandles a corrupt photo."""
    patched = [(Image, "open"), (torch, "save"), (cv2, "imread"), (cv2, "imwrite"), (cv2, "imshow")]
    originals = [(module, name, getattr(module, name)) for module, name in patched]
    opencv_thread_count = cv2.getNumThreads()
    with np.printoptions(), torch._tensor_str.printoptions():
        yield
    cv2.setNumThreads(opencv_thread_count)
    for module, name, original in originals:
        setattr(module, name, original)


with disable_telemetry(), _preserve_global_state():
    from ultralytics.nn.tasks import DetectionModel, yaml_model_load
    from ultralytics.utils import DEFAULT_CFG
    from ultralytics.utils.loss import v8DetectionLoss

SCALES = tuple(f"yolov8{letter}" for letter in "nsmlx")


class Yolov8(nn.Module):
    """`plan.build_network` describes its interface."""

    def __init__(self, scale: str, class_count: int) -> None:
        super().__init__()
        if scale not in SCALES:
            raise InputError(
                f"--backbone {scale}: not a YOLOv8 variant. Give one of {', '.join(SCALES)}.", parameter="backbone"
            )
        self.core = DetectionModel(yaml_model_load(f"{scale}.yaml") | {"nc": class_count}, verbose=False)
        self.core.args = DEFAULT_CFG
        head = self.core.model[-1]
        head.export, head.dynamic, head.format = True, True, "onnx"

    def forward(self, images: Tensor) -> Tensor:
        return self.core(images)

    def compute_loss(self, images: Tensor, targets: list[Tensor]) -> Tensor:
        all_targets = torch.cat(targets)
        height, width = images.shape[2:]
        batch = {
            "batch_idx": torch.cat([torch.full_like(rows[:, 0], index) for index, rows in enumerate(targets)]),
            "cls": all_targets[:, 4],
            "bboxes": box_convert(all_targets[:, :4], "xyxy", "cxcywh") / all_targets.new_tensor([width, height] * 2),
        }
        outputs = self.core(images)
        outputs.update(boxes=outputs["boxes"].float(), scores=outputs["scores"].float())
        outputs["feats"] = [level.detach().float() for level in outputs["feats"]]  # the anchors take their dtype
        with torch.autocast(images.device.type, enabled=False):
            return v8DetectionLoss(self.core)(outputs, batch)[0].sum() / len(targets)
