"""The results of training and evaluation."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from permway.training.scoring import PhotoPredictions, Ranking, Score, rank_detections, score_classes

type ScoreTable = dict[str, dict[str, Score]]  # by split, then by class or "all"


@dataclass(frozen=True)
class TrainingResult:
    model_path: Path
    checkpoint_path: Path
    epochs: float
    confidence: float  # the score threshold stored in the model
    validation: dict[str, Score]  # by class or "all"; empty if no validation photo has a box


@dataclass(frozen=True)
class ModelEvaluation:
    name: str  # the model's file name, or its path if another model has that name
    metadata: dict[str, str] = field(repr=False)
    confidence: float
    classes: tuple[str, ...]  # the data set's
    predictions: dict[str, list[PhotoPredictions]] = field(repr=False)  # by split
    time_per_photo_s: float  # on all cores, including decoding

    @cached_property
    def rankings(self) -> dict[str, dict[str, Ranking]]:
        """By split, then by class."""
        return {split: rank_detections(photos, self.classes) for split, photos in self.predictions.items()}

    @cached_property
    def scores(self) -> ScoreTable:
        return {
            split: score_classes(rankings, self.confidence) for split, rankings in self.rankings.items() if rankings
        }


@dataclass(frozen=True)
class EvaluationResult:
    evaluations: tuple[ModelEvaluation, ...]
    directory: Path | None = None  # holds evaluation.html, if that was written

    @property
    def scores(self) -> dict[str, ScoreTable]:
        """By model name, then by split, then by class or "all"."""
        return {evaluation.name: evaluation.scores for evaluation in self.evaluations}

    def build_tables(self) -> dict[str, ScoreTable]:
        """Return tables by title: each model's scores, then the first model's minus each other model's."""
        tables = {}
        for model in self.evaluations:
            title = f"{model.name}: confidence {model.confidence:g}, {1000 * model.time_per_photo_s:.0f} ms per photo"
            tables[title] = model.scores
        first, *others = self.evaluations
        for other in others:
            tables[f"{first.name} minus {other.name}"] = {
                split: {name: score - other.scores[split][name] for name, score in scores.items()}
                for split, scores in first.scores.items()
            }
        return tables
