"""Turns railway survey imagery into a list that a maintenance engineer can act on. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from permway.errors import CancelledError, InputError
from permway.progress import Progress

if TYPE_CHECKING:
    from permway.assets.changes import compare_assets
    from permway.assets.check import FlightCheck, check_flight
    from permway.assets.plan import Waypoint, WaypointPlan, plan_flight
    from permway.assets.plan_settings import PlanSettings
    from permway.assets.propagation.labels import propagate_labels
    from permway.assets.settings import DetectionSettings, PoseSettings, TrackSettings
    from permway.assets.survey import Poses, read_poses, survey_assets
    from permway.ballast.changes import compare_ballast
    from permway.ballast.judging import preview_work_sites, read_survey_rules
    from permway.ballast.rules import Rules, format_rules, read_rules
    from permway.ballast.settings import BallastSettings, LocationSettings
    from permway.ballast.survey import survey_ballast
    from permway.combination import Line, Season, combine_surveys, summarize_lines
    from permway.comparison import compare_surveys
    from permway.datasets import Dataset, DatasetExport, LabelledPhoto, convert_dataset, read_dataset, split_dataset
    from permway.export import export_survey
    from permway.judging import judge_survey
    from permway.recognition import InputDescription, describe_input
    from permway.results import Headline, Survey, find_surveys, open_survey
    from permway.review.dataset import export_reviewed_dataset
    from permway.review.detection import detect_remaining_assets
    from permway.review.session import Review, open_review
    from permway.review.state import ConflictError
    from permway.survey.asset_records import Asset, AssetChange, Photo, Sighting
    from permway.survey.ballast_records import Bay, BayChange, WorkSite
    from permway.survey.decisions import Decision
    from permway.survey.defects import Defect
    from permway.survey.records import Fact, Notice, SurveyMetadata
    from permway.survey.stretches import CoverageStretch
    from permway.training.evaluation import evaluate_models
    from permway.training.results import EvaluationResult, TrainingResult
    from permway.training.scoring import Score
    from permway.training.settings import EvaluationSettings, TrainingSettings
    from permway.training.train import train_detector

__all__ = [
    "Asset",
    "AssetChange",
    "BallastSettings",
    "Bay",
    "BayChange",
    "CancelledError",
    "ConflictError",
    "CoverageStretch",
    "Dataset",
    "DatasetExport",
    "Decision",
    "Defect",
    "DetectionSettings",
    "EvaluationResult",
    "EvaluationSettings",
    "Fact",
    "FlightCheck",
    "Headline",
    "InputDescription",
    "InputError",
    "LabelledPhoto",
    "Line",
    "LocationSettings",
    "Notice",
    "Photo",
    "PlanSettings",
    "PoseSettings",
    "Poses",
    "Progress",
    "Review",
    "Rules",
    "Score",
    "Season",
    "Sighting",
    "Survey",
    "SurveyMetadata",
    "TrackSettings",
    "TrainingResult",
    "TrainingSettings",
    "Waypoint",
    "WaypointPlan",
    "WorkSite",
    "check_flight",
    "combine_surveys",
    "compare_assets",
    "compare_ballast",
    "compare_surveys",
    "convert_dataset",
    "describe_input",
    "detect_remaining_assets",
    "evaluate_models",
    "export_reviewed_dataset",
    "export_survey",
    "find_surveys",
    "format_rules",
    "judge_survey",
    "open_review",
    "open_survey",
    "plan_flight",
    "preview_work_sites",
    "propagate_labels",
    "read_dataset",
    "read_poses",
    "read_rules",
    "read_survey_rules",
    "split_dataset",
    "summarize_lines",
    "survey_assets",
    "survey_ballast",
    "train_detector",
]
__version__ = "0.1.0"

# Imported on first use, which keeps the command line quick to start.
_NAMES_BY_MODULE = {
    "assets.changes": ["compare_assets"],
    "assets.check": ["FlightCheck", "check_flight"],
    "assets.plan": ["Waypoint", "WaypointPlan", "plan_flight"],
    "assets.plan_settings": ["PlanSettings"],
    "survey.stretches": ["CoverageStretch"],
    "assets.propagation.labels": ["propagate_labels"],
    "assets.settings": ["DetectionSettings", "PoseSettings", "TrackSettings"],
    "assets.survey": ["Poses", "read_poses", "survey_assets"],
    "ballast.changes": ["compare_ballast"],
    "ballast.judging": ["preview_work_sites", "read_survey_rules"],
    "export": ["export_survey"],
    "judging": ["judge_survey"],
    "ballast.rules": ["Rules", "read_rules", "format_rules"],
    "ballast.settings": ["BallastSettings", "LocationSettings"],
    "ballast.survey": ["survey_ballast"],
    "combination": ["Line", "Season", "combine_surveys", "summarize_lines"],
    "comparison": ["compare_surveys"],
    "datasets": ["Dataset", "DatasetExport", "LabelledPhoto", "convert_dataset", "read_dataset", "split_dataset"],
    "recognition": ["InputDescription", "describe_input"],
    "review.detection": ["detect_remaining_assets"],
    "results": ["Survey", "open_survey", "Headline", "find_surveys"],
    "review.dataset": ["export_reviewed_dataset"],
    "review.session": ["Review", "open_review"],
    "review.state": ["ConflictError"],
    "survey.asset_records": ["Asset", "AssetChange", "Photo", "Sighting"],
    "survey.ballast_records": ["Bay", "BayChange", "WorkSite"],
    "survey.decisions": ["Decision"],
    "survey.defects": ["Defect"],
    "survey.records": ["Fact", "Notice", "SurveyMetadata"],
    "training.evaluation": ["evaluate_models"],
    "training.results": ["EvaluationResult", "TrainingResult"],
    "training.scoring": ["Score"],
    "training.settings": ["EvaluationSettings", "TrainingSettings"],
    "training.train": ["train_detector"],
}


def __getattr__(name: str) -> Any:
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"permway.{module_name}"), name)
    raise AttributeError(f"module 'permway' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
