"""Scores of a ballast survey against ground truth. The positive class is the verdict "insufficient"."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from permway.errors import InputError
from permway.files.tables import Row, read_table
from permway.survey.ballast_records import Bay

MAX_MATCH_DISTANCE_M = 0.2  # under half of the closest sleeper spacing, 0.45 m
MIN_DRIFT_BASELINE_M = 10.0  # over a shorter run, the position error of one bay exceeds the drift
_COLUMNS = {
    "position_m": ["position_m", "position"],
    "verdict": ["verdict"],
    "drop_mm": ["drop_mm"],
    "missing_litres": ["missing_litres"],
    "left_shoulder_mm": ["left_shoulder_mm"],
    "right_shoulder_mm": ["right_shoulder_mm"],
}


class GroundTruthBay(NamedTuple):
    position_m: float
    verdict: str
    drop_mm: float | None = None
    missing_litres: float | None = None
    left_shoulder_mm: float | None = None
    right_shoulder_mm: float | None = None


@dataclass(frozen=True)
class ConfusionCounts:
    """Each ratio is NaN where its denominator is 0."""

    true_positives: int = 0
    predicted_positives: int = 0
    actual_positives: int = 0

    def __add__(self, other: Self) -> ConfusionCounts:
        return ConfusionCounts(
            self.true_positives + other.true_positives,
            self.predicted_positives + other.predicted_positives,
            self.actual_positives + other.actual_positives,
        )

    @property
    def precision(self) -> float:
        return _compute_ratio(self.true_positives, self.predicted_positives)

    @property
    def recall(self) -> float:
        return _compute_ratio(self.true_positives, self.actual_positives)

    @property
    def f1(self) -> float:
        return _compute_ratio(2 * self.true_positives, self.predicted_positives + self.actual_positives)


@dataclass(frozen=True)
class BayScore(ConfusionCounts):
    """The confusion counts exclude bays whose true verdict is unknown."""

    bay_count: int = 0
    measured_fraction: float = math.nan  # of the bays whose true verdict is known
    false_bay_count: int = 0  # reported bays that match no true bay
    false_sufficient_count: int = 0  # reported as sufficient where the true verdict is unknown
    drop_error_mm: float = math.nan  # mean absolute error
    volume_error: float = math.nan  # relative error in the total of the truly insufficient bays
    drift: float = 0.0  # position error at the end of a run, over its length; the largest of the surveys
    within_uncertainty_fraction: float = math.nan  # of the measured drops
    shoulder_measured_fraction: float = math.nan  # of the shoulders that have a true width
    shoulder_error_mm: float = math.nan  # mean absolute error in the width


def read_ground_truth(path: Path) -> list[GroundTruthBay]:
    """Read the true bays, sorted by position. Only the columns position_m and verdict are required."""
    true_bays = []
    for row in read_table(path, _COLUMNS, required=["position_m", "verdict"]).rows:
        position_m = row.get_number("position_m")
        verdict = row.get_text("verdict").strip().lower()
        if position_m is None or verdict not in ("sufficient", "insufficient", "unknown"):
            raise row.create_error("a bay needs a position, and sufficient, insufficient or unknown. Correct this row.")
        numbers = (_read_optional_number(row, name) for name in GroundTruthBay._fields[2:])
        true_bays.append(GroundTruthBay(position_m, verdict, *numbers))
    return sorted(true_bays, key=lambda true_bay: true_bay.position_m)


def score_bays(*surveys: tuple[Path, Sequence[Bay]]) -> BayScore:
    """Score pairs of (path of truth.csv, reported bays), pooled."""
    matches: list[tuple[GroundTruthBay, Bay]] = []
    true_verdicts: list[str] = []
    false_bay_count, shoulder_count, drift = 0, 0, 0.0
    for ground_truth_path, bays in surveys:
        true_bays = read_ground_truth(ground_truth_path)
        survey_matches = _match_bays(true_bays, bays)
        matches += survey_matches
        true_verdicts += [true_bay.verdict for true_bay in true_bays]
        shoulder_count += int(np.isfinite(_list_shoulder_widths_mm(true_bays)).sum())
        if true_bays:
            end_error_m = _compute_end_error_m(survey_matches)
            drift = max(drift, abs(end_error_m) / max(true_bays[-1].position_m, MIN_DRIFT_BASELINE_M))
            matched_ids = {bay.id for _, bay in survey_matches}
            start_m, end_m = true_bays[0].position_m, true_bays[-1].position_m + end_error_m
            false_bay_count += sum(bay.id not in matched_ids and start_m < bay.position_m < end_m for bay in bays)

    measured = [(true_bay, bay) for true_bay, bay in matches if "unknown" not in (true_bay.verdict, bay.verdict)]
    insufficient = [(true_bay, bay) for true_bay, bay in measured if true_bay.verdict == "insufficient"]
    drop_errors_mm = _to_array(bay.drop_mm for _, bay in measured) - _to_array(true.drop_mm for true, _ in measured)
    uncertainties_mm = _to_array(bay.drop_uncertainty_mm for _, bay in measured)
    true_litres = _to_array(true_bay.missing_litres for true_bay, _ in insufficient).sum()
    reported_litres = _to_array(bay.missing_litres for _, bay in insufficient).sum()
    true_widths_mm, widths_mm = (_list_shoulder_widths_mm([match[side] for match in matches]) for side in (0, 1))
    width_errors_mm = np.abs(widths_mm - true_widths_mm)[np.isfinite(widths_mm - true_widths_mm)]
    return BayScore(
        true_positives=sum(bay.verdict == "insufficient" for _, bay in insufficient),
        predicted_positives=sum(bay.verdict == "insufficient" for _, bay in measured),
        actual_positives=true_verdicts.count("insufficient"),
        bay_count=len(true_verdicts),
        measured_fraction=_compute_ratio(len(measured), len(true_verdicts) - true_verdicts.count("unknown")),
        false_bay_count=false_bay_count,
        false_sufficient_count=sum((true.verdict, bay.verdict) == ("unknown", "sufficient") for true, bay in matches),
        drop_error_mm=_compute_ratio(np.abs(drop_errors_mm).sum(), len(measured)),
        volume_error=_compute_ratio(abs(reported_litres - true_litres), true_litres),
        drift=drift,
        within_uncertainty_fraction=_compute_ratio((np.abs(drop_errors_mm) <= uncertainties_mm).sum(), len(measured)),
        shoulder_measured_fraction=_compute_ratio(len(width_errors_mm), shoulder_count),
        shoulder_error_mm=_compute_ratio(width_errors_mm.sum(), len(width_errors_mm)),
    )


def _list_shoulder_widths_mm(bays: Sequence[GroundTruthBay | Bay]) -> np.ndarray:
    return _to_array(width_mm for bay in bays for width_mm in (bay.left_shoulder_mm, bay.right_shoulder_mm))


def _read_optional_number(row: Row, column: str) -> float | None:
    """A user's table may hold text in a column that the verdicts' score does not need."""
    try:
        return row.get_number(column)
    except InputError:
        return None


def _match_bays(true_bays: Sequence[GroundTruthBay], bays: Sequence[Bay]) -> list[tuple[GroundTruthBay, Bay]]:
    """Match greedily along the track, correcting each position for the drift at the previous match."""
    positions_m = np.array([bay.position_m for bay in bays])
    drift_m = 0.0
    matches = []
    for true_bay in true_bays:
        errors_m = np.abs(positions_m - true_bay.position_m - drift_m)
        if errors_m.min(initial=np.inf) < MAX_MATCH_DISTANCE_M:
            nearest = int(errors_m.argmin())
            matches.append((true_bay, bays[nearest]))
            drift_m = positions_m[nearest] - true_bay.position_m
            positions_m[nearest] = np.inf  # each bay matches once
    return matches


def _compute_end_error_m(matches: Sequence[tuple[GroundTruthBay, Bay]]) -> float:
    if not matches:
        return 0.0
    true_bay, bay = matches[-1]
    return bay.position_m - true_bay.position_m


def _to_array(values: Iterable[float | None]) -> np.ndarray:
    """None becomes NaN."""
    return np.array(list(values), float)


def _compute_ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan
