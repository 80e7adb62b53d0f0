"""How well SAM2's masks fit the true outlines of ../shared/ballast, for each way of prompting it with the true boxes.

python -m benchmarks.accuracy_sam2_masks
"""

from pathlib import Path

import cv2
import numpy as np

from permway.ballast.yolo_sam2.inference import InferencePipeline
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.detection.boxes import Boxes

SHARED = Path(__file__).parents[2] / "shared" / "ballast"


def compute_mask_ious(pipeline: InferencePipeline, image_path: Path) -> list[float]:
    image_bgr = cv2.imread(str(image_path))
    label_rows = np.loadtxt(image_path.parents[1] / "labels" / f"{image_path.stem}.txt", ndmin=2)
    outlines = (label_rows[:, 1:].reshape(-1, 4, 2) * image_bgr.shape[1::-1]).astype(np.int32)
    boxes = Boxes.from_arrays(np.hstack([outlines.min(axis=1), outlines.max(axis=1)]), label_rows[:, 0])
    true_masks = [cv2.fillPoly(np.zeros(image_bgr.shape[:2], np.uint8), [outline], 1) > 0 for outline in outlines]
    masks = pipeline.segment_bays(image_bgr, boxes)
    return [
        (mask & true_mask).sum() / (mask | true_mask).sum() for mask, true_mask in zip(masks, true_masks, strict=True)
    ]


def main() -> None:
    image_paths = sorted(SHARED.glob("*/color/*"))[4::9]
    print("| Prompting | Size, px | Masks | Mean IoU | Lowest | Below 0.7 |\n|---|---|---|---|---|---|")
    for prompting, size_px in ("frame", 256), ("frame", 384), ("frame", 512), ("crop", 1024):
        pipeline = InferencePipeline(Path(), Parameters(prompting=prompting, sam2_size_px=size_px))
        ious = np.concatenate([compute_mask_ious(pipeline, image_path) for image_path in image_paths])
        print(
            f"| {prompting} | {size_px} | {len(ious)} | {ious.mean():.3f} | {ious.min():.2f} | {(ious < 0.7).sum()} |"
        )


if __name__ == "__main__":
    main()
