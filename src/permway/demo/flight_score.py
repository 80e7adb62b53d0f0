"""Scores a register against the ground truth of a simulated flight."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from permway.demo.flight import TrueAsset
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import Asset

MAX_MATCH_DISTANCE_M = 8.0  # under the distance between opposite masts
MIN_SIGHTING_COUNT = 2  # the minimum for triangulation: an asset with fewer does not count towards recall


@dataclass(frozen=True)
class AssetScore:
    asset_count: int  # true assets with MIN_SIGHTING_COUNT sightings or more
    recall: float
    precision: float
    median_error_m: float
    within_uncertainty: float  # the fraction of matches whose error is within their stated uncertainty
    median_uncertainty_m: float


class AssetMatch(NamedTuple):
    expected: TrueAsset
    actual: Asset
    error_m: float


def score_assets(*flights: tuple[Sequence[TrueAsset], Iterable[Asset]]) -> AssetScore:
    """Pool the (ground truth, register) pairs. Doubtful and rejected assets are ignored."""
    asset_count = predicted_count = 0
    matches = []
    for ground_truth, register in flights:
        detected = [asset for asset in ground_truth if asset.sighting_count]
        predicted = [asset for asset in register if asset.status in ("found", "confirmed")]
        asset_count += sum(asset.sighting_count >= MIN_SIGHTING_COUNT for asset in detected)
        predicted_count += len(predicted)
        matches += match_assets(detected, predicted)
    if not matches:
        return AssetScore(asset_count, 0, 0, np.inf, 0, np.inf)
    recalled_count = sum(match.expected.sighting_count >= MIN_SIGHTING_COUNT for match in matches)
    errors_m = [match.error_m for match in matches]
    uncertainties_m = [match.actual.uncertainty_m for match in matches]
    return AssetScore(
        asset_count,
        recall=recalled_count / max(asset_count, 1),
        precision=len(matches) / predicted_count,
        median_error_m=float(np.median(errors_m)),
        within_uncertainty=float(np.less_equal(errors_m, uncertainties_m).mean()),
        median_uncertainty_m=float(np.median(uncertainties_m)),
    )


def match_assets(ground_truth: Sequence[TrueAsset], register: Sequence[Asset]) -> list[AssetMatch]:
    """Match greedily by distance, one to one, within each class."""
    if not ground_truth or not register:
        return []
    grid = LocalGrid(ground_truth[0].latitude, ground_truth[0].longitude)
    candidates = _build_tree(ground_truth, grid).sparse_distance_matrix(
        _build_tree(register, grid), MAX_MATCH_DISTANCE_M, output_type="ndarray"
    )
    matches = []
    unmatched_expected, unmatched_actual = dict(enumerate(ground_truth)), dict(enumerate(register))
    for expected_index, actual_index, distance_m in np.sort(candidates, order="v").tolist():
        expected, actual = unmatched_expected.get(expected_index), unmatched_actual.get(actual_index)
        if expected and actual and expected.class_name == actual.class_name:
            del unmatched_expected[expected_index], unmatched_actual[actual_index]
            matches.append(AssetMatch(expected, actual, distance_m))
    return matches


def _build_tree(assets: Sequence[TrueAsset | Asset], grid: LocalGrid) -> KDTree:
    latitudes, longitudes = [asset.latitude for asset in assets], [asset.longitude for asset in assets]
    return KDTree(np.column_stack(grid.to_metres(latitudes, longitudes)))
