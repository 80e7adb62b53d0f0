"""Runs and scores surveys of a simulated flight's files."""

from permway import survey_assets
from permway.demo.flight_score import score_assets


def run_survey(directory, **options):
    return survey_assets(directory / "photos", directory / "out", labels=directory / "labels", **options)


def assert_matches_ground_truth(survey, flight, expected_notice=None):
    score = score_assets((flight.ground_truth, survey.assets))
    assert score.recall == score.precision == 1
    assert score.median_error_m < 0.5
    assert expected_notice is None or any(expected_notice in notice.message for notice in survey.notices)
