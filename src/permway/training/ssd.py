"""The drone paper's SSD: torchvision's anchors, head and loss at 300 px, on a pretrained backbone."""

import torch
from torch import Tensor, nn
from torchvision.models.detection import ssd
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou

from permway.training.network import Backbone, build_conv_block, pack_output
from permway.training.settings import SSD_INPUT_PX

EXTRA_LEVEL_COUNT = 3
EXTRA_CHANNELS = 256
# As in torchvision's ssd300_vgg16:
ANCHOR_ASPECT_RATIOS = [[2], [2, 3], [2, 3], [2, 3], [2], [2]]
ANCHOR_SCALES = [0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05]


class SsdFeatureExtractor(nn.Module):
    """Returns a backbone's three feature maps, followed by SSD's coarser ones."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.out_channels = [*backbone.channels, *[EXTRA_CHANNELS] * EXTRA_LEVEL_COUNT]
        self.extra = nn.ModuleList(
            nn.Sequential(
                build_conv_block(in_channels, EXTRA_CHANNELS // 2, 1),
                build_conv_block(EXTRA_CHANNELS // 2, EXTRA_CHANNELS, stride=2),
            )
            for in_channels in self.out_channels[2:-1]
        )

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        feature_maps = self.backbone(images)
        for layer in self.extra:
            feature_maps.append(layer(feature_maps[-1]))
        return dict(enumerate(feature_maps))


class Ssd(nn.Module):
    """`plan.build_network` describes its interface. In `core`, class 0 is the background."""

    def __init__(self, backbone: str, class_count: int, pretrained: bool) -> None:
        super().__init__()
        if backbone == "vgg16":  # the original network, with torchvision's weights from COCO
            self.core = ssd.ssd300_vgg16(weights_backbone=None, num_classes=class_count + 1)
            if pretrained:
                weights = ssd.SSD300_VGG16_Weights.COCO_V1.get_state_dict(weights_only=True)
                weights = {name: tensor for name, tensor in weights.items() if "classification" not in name}
                self.core.load_state_dict(weights, strict=False)
        else:
            anchor_generator = DefaultBoxGenerator(ANCHOR_ASPECT_RATIOS, scales=ANCHOR_SCALES)
            extractor = SsdFeatureExtractor(Backbone(backbone, pretrained))
            self.core = ssd.SSD(
                extractor, anchor_generator, (SSD_INPUT_PX,) * 2, class_count + 1, image_mean=[0] * 3, image_std=[1] * 3
            )
        blank = torch.zeros(1, 3, SSD_INPUT_PX, SSD_INPUT_PX)
        with torch.no_grad():
            feature_maps = list(self.core.eval().backbone(blank).values())
        anchors = self.core.anchor_generator(ImageList(blank, [blank.shape[2:]]), feature_maps)[0]
        self.register_buffer("anchors", anchors, persistent=False)

    def predict(self, images: Tensor) -> dict[str, Tensor]:
        """Return `bbox_regression` (batch, anchors, 4) and `cls_logits` (batch, anchors, 1 + classes)."""
        mean, std = self.core.transform.image_mean, self.core.transform.image_std
        normalized = (images - images.new_tensor(mean).view(3, 1, 1)) / images.new_tensor(std).view(3, 1, 1)
        outputs = self.core.head(list(self.core.backbone(normalized).values()))
        return {name: output.float() for name, output in outputs.items()}

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.predict(images)
        offsets = outputs["bbox_regression"] / images.new_tensor(self.core.box_coder.weights)
        sizes = self.anchors[:, 2:] - self.anchors[:, :2]
        centers = self.anchors[:, :2] + sizes * (0.5 + offsets[..., :2])
        return pack_output(centers, sizes * offsets[..., 2:].exp(), outputs["cls_logits"].softmax(2)[..., 1:])

    def compute_loss(self, images: Tensor, targets: list[Tensor]) -> Tensor:
        target_dicts = [{"boxes": rows[:, :4], "labels": rows[:, 4].long() + 1} for rows in targets]
        unmatched = torch.full_like(self.anchors[:, 0], -1, dtype=torch.int64)
        matches = [
            self.core.proposal_matcher(box_iou(rows[:, :4], self.anchors)) if len(rows) else unmatched
            for rows in targets
        ]
        losses = self.core.compute_loss(target_dicts, self.predict(images), [self.anchors] * len(targets), matches)
        return losses["bbox_regression"] + losses["classification"]
