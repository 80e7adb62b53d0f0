"""The image of a cloud's strip, from its points' colour or intensity."""

import cv2
import numpy as np

from permway.ballast.cloud.buckets import BucketIndex
from permway.ballast.depth.ground import measure_colour_texture
from permway.ballast.depth.strip import compute_local_mean

_MEDIAN_GREY = 120
_BED_HALF_COLUMNS = 35  # between the rails of any gauge
# Tuned on simulated clouds with blurred colour.
_MIN_MEAN_TEXTURE = 0.09
_RELIEF_WINDOW, _RELIEF_GAIN_PER_M, _MAX_RELIEF_M = (15, 15), 20.0, 0.03


def average_colours(
    packed: np.ndarray, labels: np.ndarray, counts: np.ndarray, index: BucketIndex
) -> np.ndarray | None:
    """Return each label's blue, green and red, (labels, 3), from colour or else intensity. None if there is neither."""
    channels = packed.view(np.uint8).reshape(-1, 4).T
    if index.has_colour:
        return np.column_stack([np.bincount(labels, channel, 1) / counts for channel in channels[:3]]).astype(np.uint8)
    if np.count_nonzero(index.intensity_histogram) < 2:
        return None
    median_level = np.searchsorted(index.intensity_histogram.cumsum(), index.intensity_histogram.sum() / 2)
    greys = np.minimum(_MEDIAN_GREY * 2 ** ((np.arange(256) - median_level) / 16), 255)
    return (np.bincount(labels, greys.take(channels[3]), 1) / counts).astype(np.uint8).repeat(3).reshape(-1, 3)


def shade_if_blurred(colour_bgr: np.ndarray, height_m: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the image, shaded by relief if it is too blurred to show stones. Otherwise ballast would pass for slab."""
    middle = weight.shape[1] // 2
    bed = np.s_[:, middle - _BED_HALF_COLUMNS : middle + _BED_HALF_COLUMNS]
    inner_mask = cv2.erode(weight[bed], None, iterations=2).astype(np.uint8)
    if cv2.mean(cv2.exp(measure_colour_texture(colour_bgr[bed], 1)), inner_mask)[0] >= _MIN_MEAN_TEXTURE:
        return colour_bgr
    relief_m = (height_m - compute_local_mean(height_m, weight, _RELIEF_WINDOW)).clip(-_MAX_RELIEF_M, _MAX_RELIEF_M)
    return cv2.multiply(colour_bgr, cv2.merge([cv2.exp(_RELIEF_GAIN_PER_M * relief_m)] * 3), dtype=cv2.CV_8U)
