"""The default detector: a pretrained backbone, a feature pyramid and an anchor-free head.

The modules' attribute names are the keys of stored checkpoints, so they cannot change.
"""

import math

import timm
import torch
from timm.models.efficientnet import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional

from permway.training.assignment import MAX_ANCHOR_OFFSET_PX, DensePredictions, compute_task_aligned_loss

STRIDES = (8, 16, 32)
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
PYRAMID_CHANNELS = 64
INITIAL_HALF_SIZE_CELLS = 2.5  # of the boxes that an untrained head predicts
INITIAL_PIXELS_PER_OBJECT = 200_000  # sets an untrained head's prior probability of an object
MAX_LOG_DISTANCE = 8  # from an anchor point to a box's side, about 3,000 px; keeps exp() finite


class ChannelsLastSqueezeExcite(SqueezeExcite):
    """timm's block, with a mean whose gradient is channels-last too. That saves a tenth of a step on a CPU."""

    def forward(self, features: Tensor) -> Tensor:
        mean = features.permute(0, 2, 3, 1).mean((1, 2))[..., None, None]
        return features * self.gate(self.conv_expand(self.act1(self.conv_reduce(mean))))


class Backbone(nn.Module):
    """A timm network that maps (batch, 3, height, width) RGB from 0 to 1 to a feature map at each of STRIDES."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        # TensorFlow's asymmetric padding costs a copy in every strided layer.
        overrides = (
            {"pad_type": "", "se_layer": ChannelsLastSqueezeExcite} if name.startswith("tf_efficientnet") else {}
        )
        self.body = timm.create_model(
            name, pretrained=pretrained, features_only=True, out_indices=(-3, -2, -1), **overrides
        )
        self.channels: list[int] = self.body.feature_info.channels()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(IMAGENET_STD).view(1, 3, 1, 1))
        self._frozen_norms: list[nn.Module] = []

    def freeze_first_stages(self) -> None:
        """Freeze the layers up to stride 4. Their features are generic, and they cost the most to train."""
        # timm flattens some networks, so that the stage named `stages.0` is the attribute `stages_0`.
        modules = {name.replace(".", "_"): module for name, module in self.body.named_modules()}
        last_stage = modules[self.body.feature_info.module_name(-len(STRIDES) - 1).replace(".", "_")]
        frozen_count = list(modules.values()).index(last_stage) + len(list(last_stage.modules()))
        for module in list(modules.values())[:frozen_count]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad = False
            if isinstance(module, nn.BatchNorm2d):
                self._frozen_norms.append(module)

    def train(self, mode: bool = True) -> Backbone:
        super().train(mode)
        for module in self._frozen_norms:
            module.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.body((images - self.mean) / self.deviation)


def build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    padding = kernel_size // 2 * dilation
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class DetectionHead(nn.Module):
    """Predicts a box and class logits for each cell of one pyramid level."""

    def __init__(self, channels: int, class_count: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.sides = nn.Sequential(build_conv_block(channels, channels), nn.Conv2d(channels, 4, 1))
        self.scores = nn.Sequential(build_conv_block(channels, channels), nn.Conv2d(channels, class_count, 1))
        nn.init.normal_(self.sides[1].weight, std=0.01)
        nn.init.constant_(self.sides[1].bias, math.log(INITIAL_HALF_SIZE_CELLS * stride))
        nn.init.constant_(self.scores[1].bias, math.log(stride**2 / INITIAL_PIXELS_PER_OBJECT))

    def forward(self, features: Tensor) -> Tensor:
        """Map (batch, channels, rows, columns) to (batch, 2 + 4 + classes, anchors): anchor point, xyxy, logits."""
        ones = torch.ones_like(features[:, :1], dtype=torch.float32)
        anchor_points = (torch.cat([ones.cumsum(3), ones.cumsum(2)], 1) - 0.5) * self.stride
        distances_px = self.sides(features).float().clamp(max=MAX_LOG_DISTANCE).exp() - MAX_ANCHOR_OFFSET_PX
        top_left = anchor_points - distances_px[:, :2]
        bottom_right = anchor_points + distances_px[:, 2:]
        return torch.cat([anchor_points, top_left, bottom_right, self.scores(features).float()], 1).flatten(2)


class PyramidDetector(nn.Module):
    """`plan.build_network` describes its interface."""

    def __init__(self, backbone: Backbone, class_count: int, channels: int = PYRAMID_CHANNELS) -> None:
        super().__init__()
        self.backbone = backbone
        self.lateral = nn.ModuleList(build_conv_block(count, channels, 1) for count in backbone.channels)
        self.context = nn.Sequential(  # widens the receptive field, for tall masts
            build_conv_block(channels, channels, 5), build_conv_block(channels, channels, 5, dilation=2)
        )
        self.down = nn.ModuleList(build_conv_block(channels, channels) for _ in STRIDES[1:])  # top-down path
        self.up = nn.ModuleList(build_conv_block(channels, channels, stride=2) for _ in STRIDES[1:])  # bottom-up path
        self.levels = nn.ModuleList(DetectionHead(channels, class_count, stride) for stride in STRIDES)

    def predict(self, images: Tensor) -> DensePredictions:
        pyramid = [lateral(features) for lateral, features in zip(self.lateral, self.backbone(images), strict=True)]
        pyramid[2] = pyramid[2] + self.context(pyramid[2])
        for level in (1, 0):
            upsampled = functional.interpolate(pyramid[level + 1], scale_factor=2.0)
            pyramid[level] = self.down[level](pyramid[level] + upsampled)
        for level in (0, 1):
            pyramid[level + 1] = pyramid[level + 1] + self.up[level](pyramid[level])
        head_outputs = [head(features) for head, features in zip(self.levels, pyramid, strict=True)]
        output = torch.cat(head_outputs, 2).transpose(1, 2)
        return DensePredictions(anchor_points=output[..., :2], xyxy=output[..., 2:6], logits=output[..., 6:])

    def forward(self, images: Tensor) -> Tensor:
        predictions = self.predict(images)
        top_left, bottom_right = predictions.xyxy[..., :2], predictions.xyxy[..., 2:]
        centers, sizes = (top_left + bottom_right) / 2, (bottom_right - top_left).relu()
        return pack_output(centers, sizes, predictions.logits.sigmoid())

    def compute_loss(self, images: Tensor, targets: list[Tensor]) -> Tensor:
        return compute_task_aligned_loss(self.predict(images), targets)


def pack_output(centers: Tensor, sizes: Tensor, scores: Tensor) -> Tensor:
    """Pack (batch, anchors, n) tensors, in input pixels, as a model file's (batch, 4 + classes, anchors) output."""
    return torch.cat([centers, sizes, scores], 2).transpose(1, 2)
