"""Solves for the sensor's depth bias: an error that is fixed in the image while the ground moves through it.

Two views of one position differ in height by the bias alone. That can't show a bias that varies only across the
track, which does little harm, since the sleepers have it too. The bias is defined as 0 at the image's centre, and a
tilt of the whole image is left to each frame's pose. The sigmas were tuned on simulated data.
"""

from collections.abc import Iterable

import cv2
import numpy as np

from permway.ballast.depth.mount import DEPTH_BIAS_POWERS, compute_depth_bias_terms
from permway.ballast.depth.odometry import CRIB_COLUMNS, FramePair, estimate_displacement
from permway.ballast.depth.rectification import Rectifier

_PRIOR_SIGMAS = np.array([0.01 / 2 ** (i + j - 2) for i, j in DEPTH_BIAS_POWERS])
_HEIGHT_SIGMA_M = 0.06  # several times a cell's own, since neighbouring cells are correlated
_MAX_DIFFERENCE_M = 0.05


def solve_depth_bias(pairs: Iterable[FramePair], rectifier: Rectifier) -> tuple[float, ...]:
    """Return the coefficients of `compute_depth_bias_terms`, by regularized least squares."""
    mount = rectifier.mount
    # On level ground: terms that moved with the measured heights would be fitted to their noise.
    pixels = cv2.perspectiveTransform(rectifier.ground_cells, mount.build_depth_projection(mount.rails.pose))
    terms = compute_depth_bias_terms(pixels, mount.rig.depth.intrinsics)[CRIB_COLUMNS]
    normal_matrix, right_side = np.diag((_HEIGHT_SIGMA_M / _PRIOR_SIGMAS) ** 2), np.zeros(len(DEPTH_BIAS_POWERS))
    for pair in pairs:
        if not (displacement := estimate_displacement(pair, rectifier)):
            continue
        difference_m, valid_mask = pair.subtract_heights(displacement.distance_m)
        far, near = np.s_[-len(valid_mask) :], np.s_[: len(valid_mask)]
        valid_mask &= np.abs(difference_m) < _MAX_DIFFERENCE_M
        jacobian_m = mount.height_m * (terms[near] - terms[far])[valid_mask].astype(float)
        jacobian_m -= jacobian_m.sum(axis=0) / max(len(jacobian_m), 1)  # the two poses also differ slightly in height
        normal_matrix += jacobian_m.T @ jacobian_m
        right_side += difference_m[valid_mask] @ jacobian_m
    return tuple(np.linalg.solve(normal_matrix, right_side).tolist())
