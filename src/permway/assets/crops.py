"""Encodes a box and its surroundings as a small JPEG, and marks an object or a position on one."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from permway.files.images import ImageArray, resize_image

# Chosen by inspection of the report.
MAX_CROP_SIDE_PX = 320
MIN_CROP_SIDE_PX = 64
CONTEXT_FACTOR = 1.5  # the crop's side, as a multiple of the box's longer side
JPEG_QUALITY = 80
_MARK_STROKES = (((74, 48, 18), 4), ((66, 228, 240), 2))  # BGR and width in pixels: the report's yellow on navy

Window = tuple[float, float, float, float]  # left, top, right, bottom, in pixels of the full-size photo


class Crop(NamedTuple):
    jpeg: bytes
    window_px: Window


def encode_crop(image: ImageArray, photo_width_px: int, box_px: Window) -> Crop:
    """`image` (height, width, 3) is the photo, which may have been decoded narrower than `photo_width_px`."""
    scale = image.shape[1] / photo_width_px
    left, top, right, bottom = (value * scale for value in box_px)
    side_px = max(CONTEXT_FACTOR * max(right - left, bottom - top), MIN_CROP_SIDE_PX)
    columns = _fit_slice((left + right) / 2, side_px, image.shape[1])
    rows = _fit_slice((top + bottom) / 2, side_px, image.shape[0])
    height, width = image[rows, columns].shape[:2]
    output_scale = min(1.0, MAX_CROP_SIDE_PX / max(width, height))
    resized = resize_image(image[rows, columns], math.ceil(width * output_scale), math.ceil(height * output_scale))
    _, jpeg = cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return Crop(jpeg.tobytes(), (columns.start / scale, rows.start / scale, columns.stop / scale, rows.stop / scale))


def draw_outline(crop: Crop, outline_px: ArrayLike) -> bytes:
    """Return the crop's JPEG with a closed outline (n, 2), which is in pixels of the full-size photo."""
    image = cv2.imdecode(np.frombuffer(crop.jpeg, np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        return crop.jpeg
    start_px, end_px = np.reshape(crop.window_px, (2, 2))
    # A small crop is enlarged first, or the line would hide the object.
    scale = MAX_CROP_SIDE_PX / (end_px - start_px).max()
    image = cv2.resize(image, (scale * (end_px - start_px)).round().astype(int), interpolation=cv2.INTER_CUBIC)
    points_px = (scale * np.subtract(outline_px, start_px)).round().astype(np.int32)
    for color, width_px in _MARK_STROKES:
        cv2.polylines(image, [points_px], True, color, width_px, cv2.LINE_AA)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def _fit_slice(centre_px: float, length_px: float, limit_px: int) -> slice:
    """Return the slice of `length_px` around `centre_px`, shifted or shortened to lie within 0 to `limit_px`."""
    length = min(round(length_px), limit_px)
    start = min(max(round(centre_px - length / 2), 0), limit_px - length)
    return slice(start, start + length)
