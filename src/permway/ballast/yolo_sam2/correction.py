"""Sections III-C1, C3 and C4: the quadratic bias, its fit to the sleepers, its moving average and its removal."""

import numpy as np
from numpy.typing import NDArray

from permway.ballast.recording.frames import DepthImage
from permway.ballast.yolo_sam2.parameters import Parameters

DepthBias = NDArray[np.float64]  # (6,): θ1 to θ6 in metres, for x and y that run from -1 to 1 across the image
Shape = tuple[int, ...]  # of the image: (height, width)

TERM_COUNT = 6
MIN_SAMPLE_COUNT = 30  # five per term
# One or two sleepers don't constrain the tilt or the curvature along the track. Weak Tikhonov regularization towards
# the previous bias fixes those terms, the quadratic ones before the linear, and barely changes the others.
REGULARIZATION = np.diag([1e-5, 1e-5, 1e-4, 1e-4, 1e-4, 0.0])


def compute_polynomial_terms(
    x_px: NDArray[np.floating], y_px: NDArray[np.floating], shape: Shape
) -> list[NDArray[np.floating]]:
    """Return the five non-constant terms of equation 7. `x_px` and `y_px` broadcast."""
    x, y = 2 * x_px / shape[1] - 1, 2 * y_px / shape[0] - 1
    return [x, y, x * x, y * y, x * y]


def fit_bias(
    samples: NDArray[np.float64], shape: Shape, previous: DepthBias | None, parameters: Parameters
) -> DepthBias | None:
    """Equation 11: RANSAC, then least squares on the inliers. `samples` is (samples, 3): x_px, y_px, depth_m."""
    if len(samples) < MIN_SAMPLE_COUNT:
        return None
    x_px, y_px, depth_m = samples.T
    design = np.column_stack([*compute_polynomial_terms(x_px, y_px, shape), np.ones(len(samples))])
    prior = np.zeros(TERM_COUNT) if previous is None else previous
    minimal_sets = np.random.default_rng(0).integers(len(samples), size=(parameters.ransac_iterations, TERM_COUNT))
    candidates = _solve_regularized_least_squares(
        design[minimal_sets].astype(np.float64, copy=False), depth_m[minimal_sets], prior
    )
    inlier_masks = np.abs(candidates @ design.T - depth_m) < parameters.ransac_tolerance_mm / 1000
    inliers = inlier_masks[inlier_masks.sum(axis=1).argmax()]
    return (
        _solve_regularized_least_squares(design[inliers], depth_m[inliers], prior)
        if inliers.sum() >= TERM_COUNT
        else None
    )


def _solve_regularized_least_squares(
    design: NDArray[np.float64], depth_m: NDArray[np.float64], prior: DepthBias
) -> DepthBias:
    """`design` is (..., samples, 6) and `depth_m` is (..., samples). Return shape (..., 6)."""
    weighted = design.mT / depth_m.shape[-1]
    normal_matrix = weighted @ design + REGULARIZATION
    right_hand_side = weighted @ depth_m[..., None] + REGULARIZATION @ prior[:, None]
    return np.linalg.solve(normal_matrix, right_hand_side)[..., 0]


def update_moving_average(current: DepthBias | None, previous: DepthBias | None, weight: float) -> DepthBias | None:
    """Equation 12. A frame with no fit keeps the previous average."""
    if current is None or previous is None:
        return previous if current is None else current
    return weight * current + (1 - weight) * previous


def correct_depth(depth_m: DepthImage, bias: DepthBias) -> DepthImage:
    """Equation 9, except that the offset θ6 is not subtracted. A pixel with no reading stays 0."""
    y_px, x_px = (np.arange(size, dtype=np.float32) for size in depth_m.shape)
    terms = compute_polynomial_terms(x_px, y_px[:, None], depth_m.shape)
    bias_m = sum(term * float(coefficient) for term, coefficient in zip(terms, bias[:-1], strict=True))
    return np.where(depth_m > 0, depth_m - bias_m, 0).astype(np.float32)
