"""Flights from another simulator, and real ones, through the command line."""

import json
import subprocess
import sys

import pytest


def score_csv(shared, mode, ground_truth_path, result_path):
    command = [sys.executable, shared / "score.py", mode, ground_truth_path, result_path]
    return json.loads(subprocess.check_output(command))


def run_survey(permway, directory, output_directory, *options):
    tables = [*directory.glob("coords.txt"), *directory.glob("geo.txt")]
    photos = next(path for path in (directory / "photos", directory / "images") if path.exists())
    options = [*options, *(argument for path in tables for argument in ("--coords", path))]
    return permway("assets", photos, "--labels", directory / "labels", "-o", output_directory, *options).path


@pytest.mark.parametrize(
    ("name", "has_control", "min_fraction", "max_error_m", "max_uncertainty_m"),
    [
        ("flights/rough", False, 0.95, 0.2, 1),
        ("flights/coords-table", True, 0.98, 0.3, 1),
        ("flights/coords-positions-only", False, 0.95, 1, 6),
        ("real/valencia", False, 1, 1.1, 10),
        ("real/photos/p4rtk-oblique", False, 0.95, 2.5, 6),
        ("real/flights/seneca", False, 1, 1, 6),
    ],
)
def test_register_matches_ground_truth(
    permway, shared, tmp_path, name, has_control, min_fraction, max_error_m, max_uncertainty_m
):
    directory = shared / name
    options = ("--gcp", directory / "gcp_list.txt") if has_control else ()
    output_directory = run_survey(permway, directory, tmp_path, *options)
    result = score_csv(shared, "assets", directory / "truth.csv", output_directory / "assets.csv")
    assert min(result["recall"], result["precision"]) >= min_fraction
    assert result["median_error_m"] <= max_error_m
    assert result["within_uncertainty"] >= 0.9
    assert result["median_uncertainty_m"] < max_uncertainty_m


def test_all_changes_between_two_years_are_found_with_no_false_positive(permway, shared, tmp_path):
    old, new = (run_survey(permway, shared / "flights" / name, tmp_path) for name in ("rtk", "rtk-next-year"))
    changes = permway("changes", old, new, "-o", tmp_path).path / "changes.csv"
    result = score_csv(shared, "changes", shared / "flights/rtk-next-year/truth.csv", changes)
    assert result == {"changes": 5, "found": 5, "false": 0}
