"""The recall and precision of defects, by the object that they lie on, on a data set's test split.

python -m benchmarks.accuracy_defects MODEL.onnx [DATASET] [--defect-class NAME]...

A proposed defect is a detected object and a class of defect. It is right if that object matches a labelled one that has
a labelled defect of that class. The boxes of the defects themselves need not agree.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from permway.datasets import read_dataset
from permway.detection.boxes import Boxes, compute_iou
from permway.detection.hosts import find_possible_hosts
from permway.detection.photos import DetectorConfig, detect_in_photo

DEFAULT_DATASET = Path(__file__).parents[2] / "shared/real/insulators"
DEFAULT_DEFECT_CLASSES = ("broken", "pollution-flashover")
MIN_IOU = 0.5  # of a detected object with a labelled one, as in PASCAL VOC
ANY_DEFECT = "any defect"


def list_defects(boxes: Boxes, defect_classes: Collection[str]) -> tuple[Boxes, set[tuple[int, str]], int]:
    """Return the objects, each defect as an object's index and a class, and the number of boxes on no object."""
    is_defect = np.isin(boxes.labels, list(defect_classes))
    objects, defects = boxes[~is_defect], boxes[is_defect]
    hosts = find_possible_hosts(defects.xyxy, objects.xyxy)
    pairs = {
        (indices[0], name)
        for indices, label in zip(hosts, defects.labels.tolist(), strict=True)
        if indices
        for name in (label, ANY_DEFECT)
    }
    return objects, pairs, sum(not indices for indices in hosts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("dataset", type=Path, nargs="?", default=DEFAULT_DATASET)
    parser.add_argument("--defect-class", action="append", help="by default those of the model, or of the insulators")
    arguments = parser.parse_args()
    config = DetectorConfig(arguments.model)
    defect_classes = arguments.defect_class or config.detector.card.defect_classes or DEFAULT_DEFECT_CLASSES
    counts, totals = defaultdict[str, Counter[str]](Counter), Counter[str]()
    for photo in read_dataset(arguments.dataset).get_split("test"):
        true_objects, expected, true_orphan_count = list_defects(photo.boxes, defect_classes)
        objects, proposed, orphan_count = list_defects(detect_in_photo(photo.path, config).boxes, defect_classes)
        ious = compute_iou(objects.xyxy, true_objects.xyxy)
        pairs = zip(*linear_sum_assignment(ious * (ious >= MIN_IOU), maximize=True), strict=True)
        matches = {index: true_index for index, true_index in pairs if ious[index, true_index] >= MIN_IOU}
        for index, name in proposed:
            counts[name].update(proposed=1, right=int((matches.get(index), name) in expected))
        for _, name in expected:
            counts[name].update(expected=1)
        totals.update(
            photos=1,
            objects=len(true_objects),
            found=len(matches),
            orphans=orphan_count,
            true_orphans=true_orphan_count,
        )
    print("| Defect | Objects with it | Proposed | Recall | Precision |\n|---|---|---|---|---|")
    for name in (*defect_classes, ANY_DEFECT):
        count = counts[name]
        recall, precision = count["right"] / max(count["expected"], 1), count["right"] / max(count["proposed"], 1)
        print(f"| {name} | {count['expected']} | {count['proposed']} | {recall:.2f} | {precision:.2f} |")
    print(
        f"\n{totals['found']} of {totals['objects']} objects were found in {totals['photos']} photos. Not "
        "scored, since they "
        f"lie on no object: {totals['orphans']} detected boxes of defects, and {totals['true_orphans']} labelled ones."
    )


if __name__ == "__main__":
    main()
