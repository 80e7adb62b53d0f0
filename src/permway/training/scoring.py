"""Scores detections against the ground truth at an IoU of 0.5. Average precision is computed as in COCO."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from permway.datasets import LabelledPhoto
from permway.detection.boxes import Boxes, compute_iou
from permway.detection.card import DEFAULT_CONFIDENCE

# COCO's protocol for AP50:
MIN_IOU = 0.5
MAX_DETECTIONS_PER_CLASS = 100  # in one photo
RECALL_LEVELS = np.linspace(0, 1, 101)

MIN_SCORE = 0.001  # as in Ultralytics' validation
CANDIDATE_THRESHOLDS = np.arange(5, 91) / 100
THRESHOLD_SMOOTHING_SIGMA = 0.05  # heuristic: with few photos, a narrow peak of F1 is noise


class PhotoPredictions(NamedTuple):
    photo: LabelledPhoto  # its boxes are the ground truth
    detections: Boxes


@dataclass(frozen=True)
class Score:
    precision: float
    recall: float
    ap50: float

    def __sub__(self, other: Score) -> Score:
        return Score(self.precision - other.precision, self.recall - other.recall, self.ap50 - other.ap50)


@dataclass(frozen=True)
class Ranking:
    """One class's detections in all photos, by descending score. Each array is (detections,)."""

    scores: NDArray[np.float32]
    is_true_positive: NDArray[np.bool_]
    counts_for_ap: NDArray[np.bool_]  # within its photo's MAX_DETECTIONS_PER_CLASS
    ground_truth_count: int

    @property
    def precision_curve(self) -> NDArray[np.float64]:
        """(101,) interpolated precision at RECALL_LEVELS."""
        true_positives = self.is_true_positive[self.counts_for_ap].cumsum()
        precision = true_positives / np.arange(1, len(true_positives) + 1)
        recall = true_positives / self.ground_truth_count
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        return np.append(envelope, 0)[np.searchsorted(recall, RECALL_LEVELS)]

    def count_detections(self, threshold: float) -> int:
        return int((self.scores > threshold).sum())

    def count_true_positives(self, threshold: float) -> int:
        return int(self.is_true_positive[self.scores > threshold].sum())

    def compute_score(self, threshold: float) -> Score:
        true_positive_count = self.count_true_positives(threshold)
        return Score(
            precision=true_positive_count / max(self.count_detections(threshold), 1),
            recall=true_positive_count / self.ground_truth_count,
            ap50=float(self.precision_curve.mean()),
        )

    def compute_f1(self, threshold: float) -> float:
        return 2 * self.count_true_positives(threshold) / (self.count_detections(threshold) + self.ground_truth_count)


@dataclass(frozen=True)
class Outcome:
    """A detection with its matched ground-truth box, or either one unmatched. A class of None is the background."""

    photo: LabelledPhoto
    xyxy: NDArray[np.float32]  # (4,) in the photo's pixels
    true_class: str | None
    predicted_class: str | None
    score: float  # of the detection; for a false negative, of the best detection below the threshold

    @property
    def severity(self) -> float:
        """The model's confidence in this outcome, which ranks its errors."""
        return self.score if self.predicted_class else 1 - self.score


def match_detections(ground_truth: Boxes, detections: Boxes) -> NDArray[np.int_]:
    """Greedily match each detection, in order. Return (detections,) indices into `ground_truth`, or -1."""
    iou = compute_iou(detections.xyxy.astype(float), ground_truth.xyxy.astype(float))
    matches = np.full(len(detections), -1)
    for row in np.flatnonzero((iou >= MIN_IOU).any(axis=1)):
        column = iou[row].argmax()
        if iou[row, column] >= MIN_IOU:
            matches[row] = column
            iou[:, column] = 0
    return matches


def rank_detections(predictions: Sequence[PhotoPredictions], classes: Sequence[str]) -> dict[str, Ranking]:
    """Return a ranking for each class that has ground truth. Recall is undefined for the others."""
    rankings = {}
    for name in classes:
        scores, is_true_positive, counts_for_ap = [], [], []
        ground_truth_count = 0
        for photo, all_detections in predictions:
            ground_truth = photo.boxes[photo.boxes.labels == name]
            detections = all_detections[all_detections.labels == name].sort_by_score()
            ground_truth_count += len(ground_truth)
            scores.append(detections.scores)
            is_true_positive.append(match_detections(ground_truth, detections) >= 0)
            counts_for_ap.append(np.arange(len(detections)) < MAX_DETECTIONS_PER_CLASS)
        if ground_truth_count:
            order = np.argsort(-np.concatenate(scores), kind="stable")
            rankings[name] = Ranking(
                np.concatenate(scores)[order],
                np.concatenate(is_true_positive)[order],
                np.concatenate(counts_for_ap)[order],
                ground_truth_count,
            )
    return rankings


def score_classes(rankings: dict[str, Ranking], threshold: float) -> dict[str, Score]:
    """Return scores by class, preceded by their mean as "all"."""
    scores = {name: ranking.compute_score(threshold) for name, ranking in rankings.items()}
    rows = [(score.precision, score.recall, score.ap50) for score in scores.values()]
    return {"all": Score(*np.mean(rows, axis=0).tolist()), **scores} if rows else {}


def find_best_threshold(rankings: dict[str, Ranking]) -> float:
    """Return the threshold nearest DEFAULT_CONFIDENCE whose smoothed mean F1 is within one box a class of the best."""
    f1_by_class = [list(map(ranking.compute_f1, CANDIDATE_THRESHOLDS)) for ranking in rankings.values()]
    distances = CANDIDATE_THRESHOLDS[:, None] - CANDIDATE_THRESHOLDS
    kernel = np.exp(-0.5 * (distances / THRESHOLD_SMOOTHING_SIGMA) ** 2)
    smoothed_f1 = kernel @ np.mean(f1_by_class, axis=0) / kernel.sum(axis=1)
    # Otherwise one faint box of a rare class could set a threshold that floods a survey with false positives.
    tolerance = np.mean([1 / ranking.ground_truth_count for ranking in rankings.values()])
    ties = CANDIDATE_THRESHOLDS[smoothed_f1 >= smoothed_f1.max() - tolerance]
    return float(ties[np.abs(ties - DEFAULT_CONFIDENCE).argmin()])


def list_outcomes(predictions: Sequence[PhotoPredictions], threshold: float) -> list[Outcome]:
    return [outcome for photo, detections in predictions for outcome in _iter_outcomes(photo, detections, threshold)]


def build_confusion_matrix(outcomes: Sequence[Outcome]) -> Counter[tuple[str | None, str | None]]:
    """Return counts by (true class, predicted class), where None is the background."""
    return Counter((outcome.true_class, outcome.predicted_class) for outcome in outcomes)


def _iter_outcomes(photo: LabelledPhoto, all_detections: Boxes, threshold: float) -> Iterator[Outcome]:
    ground_truth = photo.boxes
    detections = all_detections[all_detections.scores > threshold].sort_by_score()
    matches = np.full(len(detections), -1)

    def match_subset(truth_mask: NDArray[np.bool_], detection_mask: NDArray[np.bool_]) -> None:
        subset_matches = match_detections(ground_truth[truth_mask], detections[detection_mask])
        matches[detection_mask] = np.append(np.flatnonzero(truth_mask), -1)[subset_matches]  # -1 maps to -1

    def get_unmatched_mask() -> NDArray[np.bool_]:
        return ~np.isin(np.arange(len(ground_truth)), matches)

    # Match within each class first, since objects of different classes may overlap.
    for name in np.unique(ground_truth.labels):
        match_subset(ground_truth.labels == name, detections.labels == name)
    match_subset(get_unmatched_mask(), matches < 0)
    for xyxy, label, score, index in zip(detections.xyxy, detections.labels, detections.scores, matches, strict=True):
        true_class = str(ground_truth.labels[index]) if index >= 0 else None
        yield Outcome(photo, xyxy, true_class, str(label), float(score))

    missed = ground_truth[get_unmatched_mask()]
    is_candidate = compute_iou(missed.xyxy, all_detections.xyxy) >= MIN_IOU
    is_candidate &= missed.labels[:, None] == all_detections.labels
    best_scores = (is_candidate * all_detections.scores).max(axis=1, initial=0)
    for xyxy, label, score in zip(missed.xyxy, missed.labels, best_scores, strict=True):
        yield Outcome(photo, xyxy, str(label), None, float(score))
