"""Finds what is fixed in the image while the track moves: the trolley, the operator's feet, dirt on a lens.

The thresholds were tuned on simulated data.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from permway.ballast.depth.rails import Rails

MAX_TRACK_HEIGHT_M = 0.05  # above the rail tops
_MAX_RAIL_HEIGHT_M = 0.32  # above the ground plane, where every bay is low
_MAX_BALLAST_HEIGHT_M = 0.05  # above the sleepers, as a median over the recording
_FASTENING_REACH_M = 0.17  # from a rail head's inner face
_MIN_OBJECT_PX = 3  # narrower regions are mismatches
_MARGIN_PX = 3  # covers mixed pixels and vibration
_COLOUR_MASK_WIDTH_PX = 212
_MIN_COLOUR_IMAGES = 6
_MAX_STATIC_VARIATION = 0.3  # of the median pixel's


def compute_median_depth_m(depths_m: np.ndarray) -> np.ndarray:
    """Return the median reading of each pixel of (frames, h, w). It is 0 where under a quarter of frames have one."""
    valid_counts = np.count_nonzero(depths_m, axis=0)
    ranks = len(depths_m) - 1 - valid_counts // 2
    median_m = np.take_along_axis(np.sort(depths_m, axis=0), ranks[None], axis=0)[0]
    return median_m * (4 * valid_counts >= len(depths_m))


def mask_above_ground(ground_points: np.ndarray) -> np.ndarray:
    """Mask what is too high to be a rail. `ground_points`, (h, w, 3), is the median image over the ground plane."""
    return _dilate_objects(ground_points[..., 2] > _MAX_RAIL_HEIGHT_M)


def mask_above_track(track_points: np.ndarray, rails: Rails, ground_m: float) -> np.ndarray:
    """Mask what is too high to be track. `track_points`, (h, w, 3), is the median image in track coordinates."""
    x, _, z = np.moveaxis(track_points, -1, 0)
    is_between_fastenings = np.abs(x) < rails.gauge_m / 2 - _FASTENING_REACH_M
    return _dilate_objects(z > np.where(is_between_fastenings, ground_m + _MAX_BALLAST_HEIGHT_M, MAX_TRACK_HEIGHT_M))


def mask_static_colour(images_bgr: Sequence[np.ndarray]) -> np.ndarray | None:
    """Mask the pixels whose fine detail hardly varies between images. The mask has a reduced resolution."""
    if len(images_bgr) < _MIN_COLOUR_IMAGES:
        return None
    scale = _COLOUR_MASK_WIDTH_PX / images_bgr[0].shape[1]
    details = []
    for image_bgr in images_bgr:
        grey = cv2.resize(cv2.cvtColor(image_bgr, cv2.COLOR_BGR2GRAY), None, None, scale, scale, cv2.INTER_AREA)
        log_grey = np.log(grey + np.float32(8))
        details.append(log_grey - cv2.blur(log_grey, (5, 5)))
    variation = cv2.blur(np.std(details, axis=0), (3, 3))
    return _dilate_objects(variation < _MAX_STATIC_VARIATION * np.median(variation))


def _dilate_objects(mask: np.ndarray) -> np.ndarray:
    cores = cv2.erode(mask.view(np.uint8), np.ones((_MIN_OBJECT_PX,) * 2))
    return cv2.dilate(cores, np.ones((_MIN_OBJECT_PX + 2 * _MARGIN_PX,) * 2)) > 0
