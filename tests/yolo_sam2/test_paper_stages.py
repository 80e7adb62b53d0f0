"""Each stage of the paper, on cases that can be computed by hand."""

from dataclasses import asdict, replace
from importlib.resources import files
from tomllib import loads

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from permway.ballast.yolo_sam2.correction import correct_depth, fit_bias, update_moving_average
from permway.ballast.yolo_sam2.criteria import (
    compute_depressed_fraction,
    compute_edge_gap_fractions,
    compute_residuals,
    smooth_residuals,
)
from permway.ballast.yolo_sam2.frames import FrameAnalyzer, Region
from permway.ballast.yolo_sam2.inference import select_boxes
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.ballast.yolo_sam2.rectangles import (
    Rectangle,
    build_box_mask,
    clean_mask,
    fit_rotated_rectangle,
    fit_upright_rectangle,
)
from permway.ballast.yolo_sam2.sleeper_samples import apply_mad_filter, find_sleeper_lines, sample_lines
from permway.detection.boxes import Boxes

DEFAULT_PARAMETERS = Parameters()
SHAPE = (200, 400)
Y, X = np.indices(SHAPE)
UPPER_XYXY, LOWER_XYXY = np.float32([100, 20, 301, 81]), np.float32([100, 120, 301, 181])


def create_flat_depth(depth_m=1.5):
    return np.full(SHAPE, depth_m, np.float32)


def create_biased_depth(theta):
    x, y = X / 200 - 1, Y / 100 - 1
    return np.tensordot(theta, [x, y, x * x, y * y, x * y, np.ones(SHAPE)], 1).astype(np.float32)


def sample_rows(depth_m, *rows):
    return sample_lines(depth_m, [np.array([[20, row], [380, row]]) for row in rows])


def judge_regions(depth_m, parameters=DEFAULT_PARAMETERS, labels=("sufficient", "sufficient")):
    regions = [
        Region(label, 0.9, box, build_box_mask(box, SHAPE))
        for label, box in zip(labels, (UPPER_XYXY, LOWER_XYXY), strict=True)
    ]
    measurements, _ = FrameAnalyzer(parameters).analyze_frame(depth_m, regions)
    return [
        " ".join(measurement.list_met_criteria(parameters)) or measurement.get_verdict(parameters)
        for measurement in measurements
    ]


def test_the_rule_file_and_the_code_have_the_same_defaults():
    text = (files("permway.ballast.yolo_sam2") / "parameters.toml").read_text("utf-8")
    assert loads(text)["yolo_sam2"] == asdict(DEFAULT_PARAMETERS)


def test_the_seven_variants_are_those_of_table_one():
    suffixes = [f"{box}-{criteria}" for criteria in ("C1-C2", "C1-CY", "C1-C2-CY") for box in ("AABB", "RBB")]
    assert [variant.variant for variant in DEFAULT_PARAMETERS.list_paper_variants()] == [
        "YOLO Only",
        *(f"CD-YOLO-SAM2-{suffix}" for suffix in suffixes),
    ]
    assert Parameters(boxes=" Upright", criteria="cy, c1").variant == "CD-YOLO-SAM2-AABB-C1-CY"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("criteria", "C3"), ("criteria", ""), ("boxes", "round"), ("confidence", 30.0), ("sam2_size_px", 500)],
        *[("ransac_iterations", 0), ("edge_band_share", 0.6), ("depression_mm", float("nan"))],
    ],
)
def test_an_invalid_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        Parameters(**{name: value})


def test_selected_boxes_are_confident_central_and_one_per_bay():
    boxes = Boxes.from_arrays(
        [[200, 200, 800, 300], [200, 205, 800, 305], [0, 0, 280, 100], [20, 0, 300, 100], [200, 400, 800, 500]],
        ["winner", "same bay", "centre at 14 %", "centre at 16 %", "weak"],
        [0.9, 0.8, 0.9, 0.5, 0.29],
    )
    assert select_boxes(boxes, 1000, DEFAULT_PARAMETERS).labels.tolist() == ["centre at 16 %", "winner"]
    assert len(select_boxes(Boxes.from_arrays(), 1000, DEFAULT_PARAMETERS)) == 0


def test_cleaning_closes_a_gap_and_removes_a_small_component():
    expected_mask = build_box_mask(UPPER_XYXY, SHAPE)
    mask = expected_mask.copy()
    mask[:, 200:204], mask[150:160, 20:30] = False, True
    assert (clean_mask(mask, 8, 0.2) == expected_mask).all()
    assert not clean_mask(np.zeros(SHAPE, bool), 9, 0.2).any()


@given(st.floats(-89, 89))
def test_the_rotated_box_keeps_its_long_side_as_its_width_at_any_angle(degrees):
    box = fit_rotated_rectangle(Rectangle(200, 100, np.radians(degrees), 120, 40).corners)
    assert list(asdict(box).values()) == approx([200, 100, np.radians(degrees), 120, 40], abs=0.01)


def test_the_upright_box_bounds_the_outline():
    assert fit_upright_rectangle(np.array([[10, 30], [110, 20], [100, 60]])) == Rectangle(60, 40, 0, 100, 40)


def test_sleepers_are_sampled_on_the_midline_and_ten_pixels_outside():
    lines = find_sleeper_lines([Rectangle(200, 150, 0, 180, 60), Rectangle(200, 50, 0, 200, 60)], 10)
    assert np.allclose(lines, [[[100, 10], [300, 10]], [[105, 100], [295, 100]], [[110, 190], [290, 190]]])


def test_a_missed_bay_is_not_sampled_as_a_sleeper():
    lines = find_sleeper_lines([Rectangle(200, 50, 0, 200, 60), Rectangle(200, 250, 0, 200, 60)], 10)
    assert [line[0, 1] for line in lines] == [10, 90, 210, 290]


def test_vertical_boxes_with_opposite_axes_have_one_midline():
    lines = find_sleeper_lines([Rectangle(50, 200, np.pi / 2, 200, 60), Rectangle(150, 200, -np.pi / 2, 200, 60)], 10)
    assert np.allclose(lines[1], [[100, 100], [100, 300]])


def test_invalid_and_out_of_bounds_pixels_are_not_sampled():
    depth_m = create_flat_depth()
    depth_m[:, :200] = 0
    samples = sample_rows(depth_m, -5, 50, 200)
    assert len(samples) == 75
    assert (samples[:, 1:] == [50, 1.5]).all()


@pytest.mark.parametrize(
    ("depths_m", "expected_m"),
    [
        ([1.0, 1.1, 1.2, 1.3, 1.54], [1.0, 1.1, 1.2, 1.3, 1.54]),  # median 1.2 and MAD 0.1, so up to 1.55
        ([1.0, 1.1, 1.2, 1.3, 1.56], [1.0, 1.1, 1.2, 1.3]),
        ([1.5, 1.5, 1.5, 1.501, 1.6], [1.5, 1.5, 1.5, 1.501]),  # the MAD is zero
    ],
)
def test_mad_filter_rejects_outliers(depths_m, expected_m):
    assert apply_mad_filter(np.array([[0, 0, z] for z in depths_m]), 3.5)[:, 2].tolist() == expected_m


@given(st.lists(st.floats(-0.05, 0.05), min_size=5, max_size=5))
def test_ransac_recovers_the_bias_with_a_quarter_outliers(coefficients):
    samples = sample_rows(create_biased_depth([*coefficients, 1.5]), 10, 100, 190)
    samples[::4, 2] -= 0.08
    assert fit_bias(samples, SHAPE, None, DEFAULT_PARAMETERS) == approx([*coefficients, 1.5], abs=0.0005)


def test_two_sleepers_give_the_tilt_and_no_spurious_curvature():
    tilted_m = create_biased_depth([0.02, 0.1, 0, 0, 0, 1.5])
    bias = fit_bias(sample_rows(tilted_m, 110, 190), SHAPE, None, DEFAULT_PARAMETERS)
    assert np.ptp(correct_depth(tilted_m, bias)[110:190]) < 0.002


def test_one_sleeper_keeps_the_previous_tilt_along_the_track():
    theta = np.array([0.02, 0.1, 0, 0.01, 0, 1.5])
    assert fit_bias(sample_rows(create_biased_depth(theta), 150), SHAPE, theta, DEFAULT_PARAMETERS) == approx(
        theta, abs=1e-5
    )


def test_moving_average_weights_the_current_frame():
    assert update_moving_average(np.full(6, 2.0), np.ones(6), 0.2) == approx([1.2] * 6)
    assert update_moving_average(None, np.ones(6), 0.2) == approx([1] * 6)
    assert update_moving_average(np.ones(6), None, 0.2) == approx([1] * 6)


def test_correction_keeps_the_offset_and_invalid_pixels():
    theta = np.array([0.02, -0.05, 0.01, 0.03, -0.01, 1.5])
    depth_m, expected_m = create_biased_depth(theta), create_flat_depth()
    depth_m[5, 5] = expected_m[5, 5] = 0
    assert np.allclose(correct_depth(depth_m, theta), expected_m, atol=1e-6)


@pytest.mark.parametrize(("independent_frames", "expected_residual_m"), [(False, 0.08), (True, 0)])
def test_only_a_recording_carries_its_bias_to_the_next_frame(independent_frames, expected_residual_m):
    analyzer, regions = (
        FrameAnalyzer(DEFAULT_PARAMETERS, independent_frames=independent_frames),
        [Region("", 1, xyxy, build_box_mask(xyxy, SHAPE)) for xyxy in (UPPER_XYXY, LOWER_XYXY)],
    )
    analyzer.analyze_frame(create_flat_depth(), regions)
    _, corrected_m = analyzer.analyze_frame(create_biased_depth([0.1, 0, 0, 0, 0, 1.5]), regions)
    assert corrected_m[100, 200] - corrected_m[100, 0] == approx(expected_residual_m, abs=0.001)


def test_the_reference_interpolates_two_sleepers_and_a_hollow_is_positive():
    depth_m = create_flat_depth(1.56)
    depth_m[:20], depth_m[81:] = 1.50, 1.57  # read at rows 15 and 85, so the reference falls 1 mm a row
    grid_m = compute_residuals(depth_m, Rectangle(200, 50, 0, 200, 60), 5)
    assert grid_m.shape == (61, 201)
    assert grid_m[[0, 30, 60], 100] == approx([0.055, 0.025, -0.005], abs=1e-6)


def test_a_truncated_bay_is_measured_from_its_one_sleeper():
    depth_m = create_flat_depth()
    depth_m[:61] = 1.55
    assert compute_residuals(depth_m, Rectangle(200, 30, 0, 200, 60), 5) == approx(0.05, abs=1e-6)


def test_a_stone_on_the_sleeper_does_not_lift_the_reference():
    depth_m = create_flat_depth()
    depth_m[10:20, 195:205] = 1.44
    assert compute_residuals(depth_m, Rectangle(200, 50, 0, 200, 60), 5) == approx(0)


def test_the_two_criteria_count_depressed_pixels():
    grid_m = np.zeros((10, 4))
    grid_m[:2, 0], grid_m[4:6, 1], grid_m[:, 2], grid_m[:, 3] = 0.04, 0.04, -0.04, np.nan
    assert compute_depressed_fraction(grid_m, 0.03) == approx(4 / 30)
    assert compute_edge_gap_fractions(grid_m, 0.03, 0.4).tolist() == [2 / 8, 0, 0, 0]


def test_smoothing_averages_only_valid_cells():
    grid_m = np.zeros((15, 15))
    grid_m[7, 7], grid_m[7, 8] = 0.08, np.nan
    assert smooth_residuals(grid_m, 0.2)[7, 7:9] == approx([0.01, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("hollow", "criteria", "expected"),
    [
        (np.s_[:0], "C1 C2", "sufficient"),
        (np.s_[120:181, 100:301], "C1 C2", "C1 C2"),
        (np.s_[120:136, 150:250], "C1 C2", "C2"),
        (np.s_[120:136, 150:250], "C1", "sufficient"),
        (np.s_[120:181, 200:203], "C1 C2", "sufficient"),
    ],
)
def test_verdicts_are_correct_under_depth_bias(hollow, criteria, expected):
    depth_m = create_biased_depth([0.03, 0.06, 0.02, -0.02, 0.01, 1.5])
    depth_m[hollow] += 0.06
    assert judge_regions(depth_m, replace(DEFAULT_PARAMETERS, criteria=criteria)) == ["sufficient", expected]


def test_with_the_papers_parameters_one_noisy_column_meets_criterion_two():
    depth_m = create_flat_depth()
    depth_m[122:140, 200] += 0.06
    assert judge_regions(depth_m, replace(DEFAULT_PARAMETERS, smoothing_share=0, edge_gap_length_share=0))[1] == "C2"


def test_yolos_class_counts_only_as_criterion_cy():
    labels = "Insufficient", "sufficient"
    assert judge_regions(create_flat_depth(), replace(DEFAULT_PARAMETERS, criteria="C1 CY"), labels) == [
        "CY",
        "sufficient",
    ]
    assert judge_regions(create_flat_depth(), DEFAULT_PARAMETERS, labels) == ["sufficient", "sufficient"]


def test_a_bay_under_water_is_not_sufficient():
    depth_m = create_flat_depth()
    depth_m[130:170, 150:220] = 0
    assert judge_regions(depth_m) == ["sufficient", "unknown"]
    assert judge_regions(create_flat_depth(0)) == ["unknown", "unknown"]


def test_a_rotated_box_fits_a_skewed_bay_where_an_upright_one_includes_sleeper():
    bay = Rectangle(200, 100, np.radians(20), 300, 40)
    mask = cv2.fillConvexPoly(np.zeros(SHAPE, np.uint8), np.rint(bay.corners).astype(np.int32), 1) > 0
    depth_m, region = create_flat_depth() + np.float32(0.06) * mask, Region("", 1, UPPER_XYXY, mask)
    rotated, upright = (
        FrameAnalyzer(replace(DEFAULT_PARAMETERS, boxes=boxes)).analyze_frame(depth_m, [region]).measurements[0]
        for boxes in ("rotated", "upright")
    )
    assert rotated.depressed_fraction > 0.9
    assert upright.depressed_fraction == approx(300 * 40 / (296 * 140), abs=0.05)
