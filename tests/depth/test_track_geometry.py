from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from permway.ballast.depth.ground import extract_ground
from permway.ballast.depth.scale_checks import flag_irregular_spacing
from permway.ballast.depth.sleepers import find_sleepers
from permway.ballast.depth.strip import Strip, fuse_strips
from permway.ballast.depth.tracking import OdometryChunk
from permway.ballast.depth.trajectory import join_chunks


@given(st.integers(0, 1000), st.floats(45, 75), st.sets(st.integers(2, 13), max_size=3))
def test_sleepers_are_found_at_any_spacing_and_buried_ones_are_interpolated(seed, spacing, buried):
    rng = np.random.default_rng(seed)
    centres = (np.arange(16) + 0.5) * spacing + rng.normal(0, 0.7, 16)
    rows = np.arange(16 * spacing)[:, None] + 0.5
    on_sleeper = (np.abs(rows - np.delete(centres, list(buried))) < 10).any(axis=1, keepdims=True)
    twin_block = [1, 1, 0, 0, 0, 0, 1, 1]
    detected_centres, _ = find_sleepers(on_sleeper * twin_block + rng.normal(0, 0.3, (len(rows), 8)), (42, 80))
    assert detected_centres == pytest.approx(centres, abs=5)


def test_every_other_bay_being_low_does_not_halve_the_number_of_sleepers():
    rows = np.arange(900)[:, None]
    features = (rows % 45 < 26) - 2.0 * (rows % 90 >= 71)
    assert find_sleepers(features, (42, 80))[1] == pytest.approx(45, abs=1)


def test_two_periodic_features_outweigh_many_that_show_irregular_hollows():
    rows = np.arange(1600)[:, None]
    hollows = -0.7 * np.isin(rows // 54, [1, 3, 4, 5, 7, 14, 16, 18, 19, 26, 29])
    fastenings = np.abs((rows + 27) % 54 - 27) < 8
    centres, _ = find_sleepers(np.hstack([hollows] * 10 + [fastenings] * 2), (42, 80))
    assert centres[centres > 20] == pytest.approx(np.arange(54, 1600, 54), abs=4)


@pytest.mark.parametrize("appearance", ["light", "dark", "striped"])
def test_level_sleepers_are_found_by_colour_whatever_their_appearance(appearance):
    grey = cv2.resize(np.random.default_rng(0).integers(40, 200, (130, 110), np.uint8), (336, 400))
    stripes = np.where((np.arange(336) + np.arange(40)[:, None]) % 80 < 40, 20, 240)
    for top in 40, 160, 280:
        grey[top : top + 40] = {"light": 190, "dark": 50, "striped": stripes}[appearance]
    ones = np.ones((200, 168), np.float32)
    ground = extract_ground(Strip(0, -0.17 * ones, ones, cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR), ones), 1.435)
    assert find_sleepers(ground.features, (42, 80))[0] == pytest.approx([30, 90, 150], abs=3)


def create_chunk(frames, step_m):
    return OdometryChunk(
        frame_indices=np.array(frames),
        submap_indices=np.zeros(len(frames), int),
        offsets_m=(np.array(frames) - frames[0]) * step_m,
        is_weak=np.zeros(len(frames), bool),
        poses=np.zeros((len(frames), 4, 4)),
        faults=[],
        strips=[],
    )


@pytest.mark.parametrize("step_m", [0.3, -0.3])
def test_breaks_are_interpolated_at_the_adjacent_speed_even_before_any_speed_is_known(step_m):
    chunks = [create_chunk(frames, step_m) for frames in ([1], [2, 3, 4], [4, 5], [6, 7])]
    ticks = np.array([0, 1, 2, 3, 4, 5, 16, 17])
    trajectory = join_chunks(chunks, ticks)
    assert trajectory.positions_m == pytest.approx(0.3 * ticks[1:])
    assert trajectory.frame_indices[trajectory.is_break].tolist() == [2, 6]


def test_fusion_takes_the_weighted_mean_and_leaves_unobserved_cells_empty():
    def create_flat_strip(first_row, height_m, weight):
        heights_m, weights = np.full((4, 2), height_m, np.float32), np.full((4, 2), weight, np.float32)
        return Strip(first_row, heights_m, weights, np.full((8, 4, 3), 100 * weight, np.uint8), weights)

    strip = fuse_strips(
        [create_flat_strip(0, -0.2, 1), create_flat_strip(-6, -0.5, 2).reverse_direction()], range(1, 7), 2
    )
    assert strip.height_m[:5, 0] == pytest.approx([-0.2, -0.4, -0.4, -0.5, -0.5])
    assert strip.weight[:, 0].tolist() == [1, 3, 3, 2, 2, 0]
    assert strip.colour_bgr[2, 0, 0] == 167


def test_a_run_of_stretched_spacings_is_flagged_but_a_rail_joint_is_not():
    spacings_m = [0.6] * 8 + [0.45, 0.45] + [0.6] * 8 + [0.66] * 6 + [0.6] * 8
    bays = [SimpleNamespace(start_m=start_m, observed_fraction=1) for start_m in np.cumsum([0, *spacings_m])]
    assert np.flatnonzero(flag_irregular_spacing(bays)).tolist() == list(range(18, 24))
