import numpy as np
import pytest
from survey_factory import CRIB_SHAPE, create_survey

from permway import compare_ballast, open_survey
from permway.ballast.alignment import SpacingPattern, align_bays


def simulate_sleepers(seed, count):
    return 0.7 * np.arange(count) + np.random.default_rng(seed).normal(0, 0.01, count)


def measure_pattern(sleepers_m, seed=0):
    measured_m = sleepers_m + np.random.default_rng(seed).normal(0, 0.002, len(sleepers_m))
    return SpacingPattern.from_lengths((measured_m[1:] + measured_m[:-1]) / 2, np.diff(measured_m))


@pytest.mark.parametrize("direction", [1, -1])
def test_bays_match_over_two_kilometres_of_drift_in_either_direction(direction):
    track_m = simulate_sleepers(1, 3001)
    matches = align_bays(
        measure_pattern(track_m[:2801]), measure_pattern(direction * 1.01 * track_m[100:][::direction], seed=2)
    )
    true_indices = np.arange(100, 3000)[::direction]
    assert len(matches) > 2690
    assert all(true_indices[new] == old for new, old in matches.items())


def test_matching_resumes_after_a_gap_that_omits_bays():
    track_m = simulate_sleepers(1, 201)
    new = measure_pattern(np.r_[track_m[:100], track_m[103:] - 2.1], seed=2)
    new.deviations_m[99] = np.nan
    matches = align_bays(measure_pattern(track_m), new)
    assert len(matches) > 190
    assert all(old == i + 3 * (i > 99) for i, old in matches.items() if i != 99)


@pytest.mark.parametrize("seed", range(10))
def test_unrelated_regular_and_periodic_track_match_nothing(seed):
    regular_m = 0.7 * np.arange(300)
    periodic_m = regular_m + np.tile(np.random.default_rng(seed).normal(0, 0.01, 30), 10)
    for old_m, new_m in (
        (simulate_sleepers(seed + 50, 300), simulate_sleepers(seed + 70, 300)),
        (regular_m, regular_m),
        (periodic_m,) * 2,
    ):
        assert align_bays(measure_pattern(old_m, seed), measure_pattern(new_m, seed + 20)) == {}


def test_changes_between_surveys_in_opposite_directions(permway, tmp_path):
    hollow = np.zeros(CRIB_SHAPE)
    hollow[10:27, 10:27] = 110
    track_m, old_mm, new_mm = simulate_sleepers(3, 51), [5] * 50, [8] * 50
    old_mm[20], new_mm[25], new_mm[30], old_mm[35] = 60, 45, hollow, np.nan
    old = create_survey(tmp_path / "old", old_mm[:45], track_m[:46])
    new = create_survey(tmp_path / "new", new_mm[:4:-1], track_m[-1] - track_m[:4:-1])

    result = permway("changes", old, new, "-o", tmp_path)
    rows = {49 - i: row for i, row in enumerate(result.read_rows("changes.csv"))}
    changed = {bay: row["change"] for bay, row in rows.items() if row["change"] != "unchanged"}
    assert changed == {20: "filled", 25: "worse", 30: "worse"} | dict.fromkeys([35, *range(45, 50)], "not_compared")
    assert [float(rows[20][name]) for name in ("old_drop_mm", "new_drop_mm", "change_litres")] == pytest.approx(
        [60, 8, -26], rel=0.1
    )
    assert "run opposite ways" in result.stdout


def test_surveys_of_different_track_are_not_compared(permway, tmp_path):
    old, new = (create_survey(tmp_path / str(seed), [5] * 40, simulate_sleepers(seed, 41)) for seed in (1, 2))
    result = permway("changes", old, new, "-o", tmp_path)
    assert {row["change"] for row in result.read_rows("changes.csv")} == {"not_compared"}
    assert "match nowhere" in result.stderr
    assert "Give the directory of a ballast survey" in permway("judge", result.path).error_message


@pytest.mark.parametrize(
    ("first_captured", "second_captured", "expected_change", "expected_codes"),
    [
        ("2026-04-01T10:00:00+00:00", "2026-10-01T10:00:00+00:00", "worse", []),
        ("2026-10-01T10:00:00+00:00", "2026-04-01T10:00:00+00:00", "filled", ["surveys_swapped"]),
        ("2026-04-01T11:00:00+02:00", "2026-04-01T10:00:00+00:00", "worse", []),
        ("2026-10-01T10:00:00", "2026-04-01T10:00:00+00:00", "filled", ["surveys_swapped"]),
        ("2026-04-01T10:00:00", "2026-04-01T10:00:00", "worse", []),
        ("2026-10-01T10:00:00", "", "worse", ["capture_date_unknown"]),
        ("", "", "worse", ["capture_date_unknown"]),
    ],
)
def test_the_earlier_survey_is_the_old_one(tmp_path, first_captured, second_captured, expected_change, expected_codes):
    sleepers_m = simulate_sleepers(3, 41)
    first = create_survey(tmp_path / "first", [5] * 40, sleepers_m, first_captured, "Up")
    second = create_survey(tmp_path / "second", [5] * 20 + [50] + [5] * 19, sleepers_m, second_captured, "Up main")
    result = compare_ballast(open_survey(first), second, tmp_path)
    assert [change.change for change in result.changes if change.change != "unchanged"] == [expected_change]
    assert [notice.code for notice in result.notices] == expected_codes
    new_metadata = open_survey(first if "surveys_swapped" in expected_codes else second).metadata
    assert (result.metadata.captured, result.metadata.track) == (new_metadata.captured, new_metadata.track)
    for captured in first_captured, second_captured:
        assert (captured[:10] or "unknown") in "\n".join(result.summary)


@pytest.mark.parametrize(
    ("new_captured", "expected_rates"), [("2028-04-01", ["25.0", "5.0"]), ("2026-04-20", ["", ""])]
)
def test_each_work_site_has_its_loss_a_year(permway, tmp_path, new_captured, expected_rates):
    sleepers_m, old_mm, new_mm = simulate_sleepers(3, 41), [5] * 40, [5] * 40
    new_mm[10:12], old_mm[30], new_mm[30] = [45, 65], 40, 50
    old = create_survey(tmp_path / "old", old_mm, sleepers_m, "2026-04-01T10:00:00")
    new = create_survey(tmp_path / "new", new_mm, sleepers_m, f"{new_captured}T10:00:00+02:00")
    result = permway("changes", old, new, "-o", tmp_path)
    sites = result.read_rows("site_losses.csv")
    assert [(site["change_mm"], site["loss_mm_per_year"]) for site in sites] == list(
        zip(["50.0", "10.0"], expected_rates, strict=True)
    )
    assert result.read_rows("changes.csv")[30]["loss_mm_per_year"] == expected_rates[1]
    assert ("up to 25 mm a year" in result.stdout) == bool(expected_rates[0])
