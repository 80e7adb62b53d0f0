"""Every later release must open all that a release stored. Add to tests/stored; never regenerate it."""

import csv
import shutil
from pathlib import Path

import pytest

from permway import open_review, open_survey

STORED_DIRECTORIES = sorted((Path(__file__).parents[1] / "stored").glob("format-*"))
CSV_NAME_BY_KIND = {"ballast": "bays.csv", "assets": "assets.csv"}


@pytest.fixture(params=STORED_DIRECTORIES, ids=lambda directory: directory.name)
def stored_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def assert_rows_equal(actual_rows, expected_rows):
    """Later releases may add columns."""
    assert len(expected_rows) > 3
    assert [{name: row[name] for name in expected_rows[0]} for row in actual_rows] == expected_rows


@pytest.mark.parametrize("kind", CSV_NAME_BY_KIND)
def test_outputs_are_rewritten_and_the_review_continues(stored_directory, kind):
    csv_path = stored_directory / kind / CSV_NAME_BY_KIND[kind]
    expected_rows = read_rows(csv_path)
    csv_path.unlink()
    open_survey(stored_directory / kind).write_outputs()
    assert_rows_equal(read_rows(csv_path), expected_rows)
    assert list((stored_directory / kind / "report_files").glob("*.jpg"))

    assert expected_rows[0]["note"] == "Checked on foot"
    with open_review(stored_directory / kind) as review:
        review.undo_decision()
    assert read_rows(csv_path)[0]["note"] == ""


def test_the_stored_rule_file_gives_the_same_bays(stored_directory, permway):
    result = permway("judge", stored_directory / "ballast", "--rules", stored_directory / "rules.toml")
    assert_rows_equal(result.read_rows("bays.csv"), read_rows(stored_directory / "ballast/bays.csv"))


def test_assets_can_be_compared(stored_directory, permway):
    survey = stored_directory / "assets"
    changes = permway("changes", survey, survey, "-o", stored_directory).read_rows("changes.csv")
    assert {row["change"] for row in changes} == {"unchanged"}
