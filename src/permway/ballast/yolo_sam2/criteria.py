"""Section III-D: the reference plane between two sleepers, the residual, and criteria 1 and 2."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from permway.ballast.recording.frames import DepthImage
from permway.ballast.yolo_sam2.rectangles import Rectangle
from permway.ballast.yolo_sam2.sleeper_samples import sample_depth

Grid = NDArray[np.float64]  # (v, u) in a Rectangle, one cell per pixel, in metres; NaN where unknown
Profile = NDArray[np.float64]  # (u,)

MEDIAN_WINDOW_FRACTION = 0.12  # of a sleeper's length: several stones wide, so a loose stone on it is rejected
MIN_PROFILE_VALID_FRACTION = 0.5  # a majority


def sample_edge_profile(depth_m: DepthImage, rectangle: Rectangle, v_px: float) -> Profile | None:
    """Return the depth in metres along the line at `v_px`, or None if it is mostly invalid or outside the image."""
    u_px = _build_pixel_steps(rectangle.width_px)
    profile_m = sample_depth(depth_m, rectangle.to_image_points(u_px, v_px))
    valid_mask = np.isfinite(profile_m)
    if valid_mask.mean() < MIN_PROFILE_VALID_FRACTION:
        return None
    filled_m = np.interp(u_px, u_px[valid_mask], profile_m[valid_mask])
    return median_filter(filled_m, size=int(MEDIAN_WINDOW_FRACTION * len(u_px)) | 1, mode="reflect")


def compute_residuals(depth_m: DepthImage, rectangle: Rectangle, offset_px: float) -> Grid:
    """Equations 13 and 14. Depth grows downwards, so a hollow is positive."""
    u_px = _build_pixel_steps(rectangle.width_px)
    v_px = _build_pixel_steps(rectangle.height_px)[:, None]
    edges = (sample_edge_profile(depth_m, rectangle, v) for v in (-offset_px, rectangle.height_px + offset_px))
    profiles_m = [profile for profile in edges if profile is not None] or [np.full_like(u_px, np.nan)]
    top_m, bottom_m = profiles_m[0], profiles_m[-1]  # corrected depth is level, so one sleeper can stand for both
    fraction = (v_px + offset_px) / (rectangle.height_px + 2 * offset_px)
    reference_m = (1 - fraction) * top_m + fraction * bottom_m
    return sample_depth(depth_m, rectangle.to_image_points(u_px, v_px)) - reference_m


def smooth_residuals(residuals_m: Grid, window_fraction: float) -> Grid:
    """Box-filter the valid cells, since the gaps between the stones of a full bay are as deep as a depression."""
    window = (int(window_fraction * len(residuals_m)) | 1,) * 2
    valid_mask = np.isfinite(residuals_m)
    weights = cv2.blur(valid_mask.astype(np.float64), window)
    return cv2.blur(np.where(valid_mask, residuals_m, 0), window) / np.where(valid_mask, weights, np.nan)


def compute_depressed_fraction(residuals_m: Grid, depression_m: float) -> float:
    """Equation 15, ρ, over the pixels that have a reading."""
    return int((residuals_m > depression_m).sum()) / max(int(np.isfinite(residuals_m).sum()), 1)


def compute_edge_gap_fractions(residuals_m: Grid, depression_m: float, band_fraction: float) -> Profile:
    """Equations 16 to 20: γ for each column."""
    row_count = max(round(band_fraction * len(residuals_m)), 1)
    bands_m = np.concatenate([residuals_m[:row_count], residuals_m[-row_count:]])
    return (bands_m > depression_m).sum(axis=0) / np.isfinite(bands_m).sum(axis=0).clip(min=1)


def _build_pixel_steps(length_px: float) -> Profile:
    return np.linspace(0, length_px, round(length_px) + 1)
