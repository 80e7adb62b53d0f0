import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from permway.datasets import LabelledPhoto
from permway.detection.boxes import Boxes
from permway.training import scoring

CLASSES = ["mast", "signal", "weights"]


def build_predictions(ground_truth, detections):
    return scoring.PhotoPredictions(LabelledPhoto(None, 256, 256, ground_truth), detections)


def generate_predictions(rng):
    """Return dense ground truth, and detections that are jittered, duplicated, misclassified, tied or spurious."""

    def generate_boxes(count):
        corners = rng.uniform(0, 150, (count, 2))
        return np.hstack([corners, corners + rng.uniform(20, 60, (count, 2))])

    count = rng.integers(0, 9)
    ground_truth = Boxes.from_arrays(generate_boxes(count), rng.choice(CLASSES, count))
    matched = ground_truth[rng.integers(0, max(count, 1), 2 * count)]
    labels = np.where(rng.random(len(matched)) < 0.8, matched.labels, "mast")
    false_positive_count = rng.choice([0, 5, 330])
    jittered = Boxes.from_arrays(
        matched.xyxy + rng.uniform(-9, 9, matched.xyxy.shape), labels, rng.random(len(matched)).round(1)
    )
    false_positives = Boxes.from_arrays(
        generate_boxes(false_positive_count),
        rng.choice(CLASSES, false_positive_count),
        (rng.random(false_positive_count) ** 3).round(1),
    )
    return build_predictions(ground_truth, Boxes.concatenate([jittered, false_positives]))


def compute_coco_ap50(predictions):
    def to_coco_rows(boxes_by_photo):
        return [
            {"image_id": image_id, "category_id": CLASSES.index(label), "bbox": [*box[:2], *size], "score": score}
            for image_id, boxes in enumerate(boxes_by_photo)
            for box, size, label, score in zip(
                boxes.xyxy.tolist(), boxes.sizes.tolist(), boxes.labels, boxes.scores.tolist(), strict=True
            )
        ]

    annotations = to_coco_rows(photo.boxes for photo, _ in predictions)
    results = to_coco_rows(detections for _, detections in predictions)
    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(len(predictions))],
        "categories": [{"id": index} for index in range(len(CLASSES))],
        "annotations": [row | {"id": index, "area": 1, "iscrowd": 0} for index, row in enumerate(annotations, start=1)],
    }
    ground_truth.createIndex()
    coco = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
    coco.params.iouThrs = np.array([0.5])
    coco.evaluate()
    coco.accumulate()
    return coco.eval["precision"][0, :, :, 0, -1].mean(axis=0)


@pytest.mark.parametrize("seed", range(8))
def test_average_precision_matches_pycocotools(seed):
    rng = np.random.default_rng(seed)
    predictions = [generate_predictions(rng) for _ in range(12)]
    scores = scoring.score_classes(scoring.rank_detections(predictions, CLASSES), 0.3)
    expected = compute_coco_ap50(predictions)
    assert [scores[name].ap50 for name in CLASSES] == pytest.approx(expected, abs=1e-9)
    assert 0.02 < scores["all"].ap50 == pytest.approx(expected.mean())


@pytest.mark.parametrize("seed", range(8))
def test_confusion_matrix_counts_each_box_once_and_matches_recall(seed):
    rng = np.random.default_rng(seed)
    predictions = [generate_predictions(rng) for _ in range(12)]
    counts = scoring.build_confusion_matrix(scoring.list_outcomes(predictions, 0.35))
    for name, ranking in scoring.rank_detections(predictions, CLASSES).items():
        assert sum(counts[name, other] for other in [*CLASSES, None]) == ranking.ground_truth_count
        assert sum(counts[other, name] for other in [*CLASSES, None]) == (ranking.scores > 0.35).sum()
        assert counts[name, name] / ranking.ground_truth_count == ranking.compute_score(0.35).recall


def test_threshold_separates_true_from_false_positives():
    ground_truth = Boxes.from_arrays([(0, 0, 10, 10)], ["mast"])
    detections = Boxes.from_arrays([(0, 0, 10, 10), (50, 50, 60, 60)], ["mast", "mast"], [0.8, 0.4])
    rankings = scoring.rank_detections([build_predictions(ground_truth, detections)] * 100, CLASSES)
    assert 0.45 < scoring.find_best_threshold(rankings) < 0.6


def test_one_faint_box_does_not_set_the_threshold():
    xyxy = [(0, 0, 10, 10), (50, 50, 60, 60)]
    ground_truth, detections = Boxes.from_arrays(xyxy, ["mast"] * 2), Boxes.from_arrays(xyxy, ["mast"] * 2, [0.8, 0.07])
    rankings = scoring.rank_detections([build_predictions(ground_truth, detections)], CLASSES)
    assert scoring.find_best_threshold(rankings) == 0.25
