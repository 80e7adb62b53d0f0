from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from survey_factory import CRIB_SHAPE, create_surface

from permway.ballast.rules import read_rules
from permway.ballast.verdicts import judge_bays
from permway.ballast.work_sites import build_work_sites

RULES = read_rules()


def judge_surface(drop_mm, **rules):
    return next(judge_bays([create_surface(drop_mm)], replace(RULES, **rules)))


def create_drop_grid(*patches):
    """Zero, except for (along, across, drop) patches in centimetres and millimetres."""
    grid = np.zeros(CRIB_SHAPE)
    for along, across, drop_mm in patches:
        grid[slice(*along), slice(*across)] = drop_mm
    return grid


@pytest.mark.parametrize(
    ("drop_mm", "expected_verdict", "expected_reason"),
    [
        (29, "sufficient", ""),
        (31, "insufficient", "low: 100 % of the crib is over 30 mm low"),
        (create_drop_grid(((0, 40), (0, 48), 55)), "sufficient", ""),
        (create_drop_grid(((0, 40), (0, 53), 55)), "insufficient", "low: 42 % of the crib is over 30 mm low"),
        (create_drop_grid(((10, 27), (10, 27), 110)), "insufficient", "hollow: 2"),
        (create_drop_grid(((10, 23), (10, 23), 110), ((10, 23), (60, 73), 110)), "sufficient", ""),
        (np.indices(CRIB_SHAPE).sum(axis=0) % 2 * 100 - 40, "sufficient", ""),  # stones, and the gaps between them
        (create_drop_grid(((0, 14), (0, 14), np.nan)), "sufficient", ""),
        (create_drop_grid(((0, 15), (0, 14), np.nan)), "unknown", "not seen: a patch of 210 cm²"),
        (np.where(np.arange(125) % 8, 0, np.nan), "unknown", "not seen: 13 %"),
        (create_drop_grid(((0, 40), (0, 50), np.nan), ((0, 40), (50, 90), 40)), "unknown", "not seen: 40 %"),
        (create_drop_grid(((0, 40), (0, 50), np.nan), ((0, 40), (50, 125), 40)), "insufficient", "low: 60 %"),
        (np.nan, "unknown", "not seen"),
    ],
)
def test_default_rules_give_the_expected_verdict(drop_mm, expected_verdict, expected_reason):
    bay = judge_surface(drop_mm)
    assert bay.verdict == expected_verdict
    assert bay.reason.startswith(expected_reason) and bool(bay.reason) == bool(expected_reason)


def test_a_heap_cancels_a_hole_in_the_mean_but_not_in_the_fill():
    bay = judge_surface(create_drop_grid(((0, 40), (0, 40), 80), ((0, 40), (85, 125), -100)))
    assert (bay.drop_mm, bay.missing_litres, bay.max_drop_mm) == (-6.4, 0, 80)
    assert bay.fill_litres == pytest.approx(0.4 * 0.4 * 80, abs=0.3)
    assert (bay.left_drop_mm, bay.centre_drop_mm, bay.right_drop_mm) == pytest.approx((76, 0, -95), abs=1)


def test_volumes_and_limits_are_measured_from_the_design_level():
    bay = judge_surface(50, design_level_mm=30)
    assert (bay.verdict, bay.drop_mm, bay.missing_litres, bay.fill_litres) == ("sufficient", 50, 10, 10)


def test_points_and_crossings_have_no_measurements():
    (bay,) = judge_bays([create_surface(90, unknown_reason="level crossing")], RULES)
    assert (bay.verdict, bay.reason, bay.drop_mm) == ("unknown", "level crossing", None)


@given(st.integers(0, 10**6))
def test_masking_part_of_a_bay_never_changes_its_verdict_except_to_unknown(seed):
    rng = np.random.default_rng(seed)
    drop_mm = np.kron(rng.normal(rng.uniform(0, 40), 20, (2, 5)), np.ones((20, 25)))
    unmasked_bay = judge_surface(drop_mm, smoothing_mm=0)
    drop_mm[:, rng.integers(10, 110) :] = np.nan
    assert judge_surface(drop_mm, smoothing_mm=0).verdict in {"unknown", unmasked_bay.verdict} - {"sufficient"}


@pytest.mark.parametrize(
    ("merge_m", "expected_spans"), [(0, [(8, 8), (2, 3), (5, 5)]), (1, [(2, 5), (8, 8)]), (2, [(2, 8)])]
)
def test_adjacent_insufficient_bays_merge_and_rank_by_volume(merge_m, expected_spans):
    surfaces = [
        create_surface(drop, index + 1, 0.7 * index) for index, drop in enumerate([0, 40, 40, 20, 50, 0, 0, 100, 0])
    ]
    sites = build_work_sites(judge_bays(surfaces, RULES), replace(RULES, merge_distance_m=merge_m))
    assert [(site.rank, site.first_bay, site.last_bay) for site in sites] == [
        (index + 1, *span) for index, span in enumerate(expected_spans)
    ]
    assert [site.length_m for site in sites] == pytest.approx(
        [0.7 * (last - first + 1) for first, last in expected_spans]
    )
    assert sum(site.cubic_metres for site in sites) == pytest.approx(0.115)
    assert sum(site.tonnes for site in sites) == pytest.approx(0.115 * 1.6 * 1.1, abs=0.002)


@pytest.mark.parametrize(
    ("drop_mm", "uncertainty_mm", "expected"),
    [(25, 4, False), (27, 4, True), (33, 4, True), (35, 4, False), (31, None, False), (np.nan, 4, False)],
)
def test_a_verdict_within_its_uncertainty_of_the_limit_is_borderline(drop_mm, uncertainty_mm, expected):
    (bay,) = judge_bays([replace(create_surface(drop_mm), drop_uncertainty_mm=uncertainty_mm)], RULES)
    assert bay.borderline == expected
