"""Task-aligned assignment of anchor points to objects, and its loss (Feng et al., TOOD, 2021)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, generalized_box_iou_loss

MAX_ANCHOR_OFFSET_PX = 6.0  # an anchor point may lie this far outside its box, so objects smaller than a cell get one
ANCHORS_PER_OBJECT = 10  # as in YOLOv8
IOU_EXPONENT = 4  # in the alignment metric, sqrt(score) * IoU ** IOU_EXPONENT
MIN_IOU = 1e-3  # keeps an anchor point eligible before its box overlaps the object
BOX_LOSS_WEIGHT = 2.5
CLASS_LOSS_WEIGHT = 0.5


class DensePredictions(NamedTuple):
    """Coordinates are in input pixels. The leading batch axis is absent for a single image."""

    anchor_points: Tensor  # (batch, anchors, 2)
    xyxy: Tensor  # (batch, anchors, 4)
    logits: Tensor  # (batch, anchors, classes)


class Assignment(NamedTuple):
    """Each tensor is (positives,)."""

    anchor_indices: Tensor
    target_indices: Tensor
    target_scores: Tensor  # from 0 to 1


@torch.no_grad()
def assign_targets(predictions: DensePredictions, targets: Tensor) -> Assignment:
    """Assign one image's (objects, 5) `targets`: xyxy in pixels and class id.

    Each object takes the anchor points inside it with the best score and IoU, so that scores come to predict IoU.
    """
    centers = (targets[:, 2:4] + targets[:, :2]) / 2
    half_sizes = ((targets[:, 2:4] - targets[:, :2]) / 2).clamp(min=MAX_ANCHOR_OFFSET_PX)
    # These matrices are (objects, anchors).
    is_inside = ((predictions.anchor_points - centers[:, None]).abs() < half_sizes[:, None]).all(2)
    iou = box_iou(targets[:, :4], predictions.xyxy).nan_to_num().clamp(MIN_IOU, 1) * is_inside
    scores = predictions.logits.T[targets[:, 4].long()].sigmoid()
    alignment = scores.sqrt() * iou**IOU_EXPONENT
    top_indices = alignment.topk(min(ANCHORS_PER_OBJECT, alignment.shape[1]), dim=1).indices
    candidate_iou = torch.zeros_like(iou).scatter_(1, top_indices, 1.0) * iou
    target_scores = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30) * iou.amax(1, keepdim=True)

    anchor_indices = candidate_iou.any(0).nonzero()[:, 0]
    target_indices = candidate_iou[:, anchor_indices].argmax(0)  # the highest IoU wins a contested anchor point
    return Assignment(anchor_indices, target_indices, target_scores[target_indices, anchor_indices])


def compute_task_aligned_loss(predictions: DensePredictions, targets: list[Tensor]) -> Tensor:
    """Return the scalar loss of a batch. `targets` holds one (objects, 5) tensor per image."""
    target_scores = torch.zeros_like(predictions.logits)
    box_loss = predictions.xyxy.sum() * 0  # keeps the box branch in the graph when there are no objects
    for index, image_targets in enumerate(targets):
        if not len(image_targets):
            continue
        assignment = assign_targets(DensePredictions(*(tensor[index] for tensor in predictions)), image_targets)
        assigned = image_targets[assignment.target_indices]
        target_scores[index, assignment.anchor_indices, assigned[:, 4].long()] = assignment.target_scores
        giou_losses = generalized_box_iou_loss(predictions.xyxy[index, assignment.anchor_indices], assigned[:, :4])
        box_loss = box_loss + (giou_losses * assignment.target_scores).sum()
    class_loss = functional.binary_cross_entropy_with_logits(predictions.logits, target_scores, reduction="sum")
    return (CLASS_LOSS_WEIGHT * class_loss + BOX_LOSS_WEIGHT * box_loss) / target_scores.sum().clamp(min=1)
