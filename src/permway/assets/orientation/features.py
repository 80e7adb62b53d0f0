"""SIFT features of one photo, from a small grey copy."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter

import cv2
import numpy as np
from numpy.typing import NDArray

from permway.files.images import ImageArray, resize_image

# These four were tuned on real flights, for the most verified matches per CPU-second.
IMAGE_PIXELS = 480 * 360
MAX_FEATURES = 1000
OCTAVE_LAYERS = 2
BASE_BLUR_PX = 1.3
CONTRAST_THRESHOLD = 0.03
CLAHE_CLIP_LIMIT = 2.0  # Equalising contrast spreads the features over fields as well as buildings.
GRID_CELL_PX = 48  # In the feature image; a track's sleepers cross a fifth of such cells.
MAX_SELF_SIMILARITY = 0.955  # Of RootSIFT descriptors within a photo: 3 % of real ground exceeds it, and sleepers do.
MIN_DECODED_SIDE_PX = 640  # Wider than the feature image of a 16:9 photo.
# OpenCV counts from pixel centres (+0.5), and its upscaled first octave shifts keypoints by +0.25.
KEYPOINT_OFFSET_PX = 0.25


@dataclass(frozen=True, eq=False)
class Features:
    pixels: NDArray[np.float32]  # (n, 2), in the full-size upright photo
    descriptors: NDArray[np.uint8]  # (n, 128)


def get_feature_scale(width_px: int, height_px: int) -> float:
    """Photo pixels per pixel of the copy in which features are found."""
    return max(1.0, math.sqrt(width_px * height_px / IMAGE_PIXELS))


def shrink_to_grey(image: ImageArray, width_px: int, height_px: int) -> ImageArray:
    """The feature image (h, w) of a photo of `width_px` by `height_px`, which `image` shows at any scale."""
    scale = get_feature_scale(width_px, height_px)
    size_px = max(1, round(width_px / scale)), max(1, round(height_px / scale))
    # Halving is quick, and the last step by area makes the result the same whatever the decoded scale.
    if image.shape[1] > 4 * size_px[0]:
        image = resize_image(image, 2 * size_px[0], 2 * size_px[1])
    return cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), size_px, interpolation=cv2.INTER_AREA)


def extract_features(grey: ImageArray, width_px: int, height_px: int) -> Features:
    """From the feature image of a photo of `width_px` by `height_px`."""
    grey = cv2.createCLAHE(CLAHE_CLIP_LIMIT).apply(grey)
    sift = cv2.SIFT_create(0, OCTAVE_LAYERS, CONTRAST_THRESHOLD, sigma=BASE_BLUR_PX)
    keypoints, descriptors = sift.compute(grey, _select_keypoints(sift.detect(grey)))
    if not keypoints:
        return Features(np.zeros((0, 2), np.float32), np.zeros((0, 128), np.uint8))
    points = cv2.KeyPoint_convert(keypoints)
    # Sleepers, tiles and furrows match the wrong repeat so consistently that no geometric test rejects them.
    root_sift = compute_root_sift(descriptors)
    first, second = np.nonzero(root_sift @ root_sift.T > MAX_SELF_SIMILARITY)
    is_distinct = ~np.isin(np.arange(len(points)), first[(points[first] != points[second]).any(axis=1)])
    pixels = (points + KEYPOINT_OFFSET_PX) * np.divide((width_px, height_px), grey.shape[::-1])
    return Features(pixels[is_distinct].astype(np.float32), descriptors[is_distinct].astype(np.uint8))


def compute_root_sift(descriptors: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Unit vectors (n, 128) whose dot product is the Hellinger kernel."""
    values = descriptors.astype(np.float32)
    return np.sqrt(values / values.sum(axis=1, keepdims=True).clip(1))


def _select_keypoints(keypoints: Sequence[cv2.KeyPoint]) -> list[cv2.KeyPoint]:
    """The strongest of each grid cell in turn, so that the track's high contrast doesn't take them all."""
    counts, ranked = Counter[tuple[float, float]](), []
    for keypoint in sorted(keypoints, key=attrgetter("response"), reverse=True):
        x_px, y_px = keypoint.pt
        counts[cell := (x_px // GRID_CELL_PX, y_px // GRID_CELL_PX)] += 1
        ranked.append((counts[cell], keypoint))
    return [keypoint for _, keypoint in sorted(ranked, key=itemgetter(0))[:MAX_FEATURES]]
