"""Decoding image files."""

import io
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from permway.ballast.recording.frames import Intrinsics, UnreadableFrameError

IMAGE_FORMATS = ("PNG", "JPEG", "TIFF", "PPM", "BMP", "WEBP")
PILLOW_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class ImageHeader(NamedTuple):
    width: int
    height: int
    mode: str  # Pillow's


def read_image_header(data: bytes) -> ImageHeader:
    try:
        with Image.open(io.BytesIO(data), formats=IMAGE_FORMATS) as image:
            return ImageHeader(image.width, image.height, image.mode)
    except PILLOW_ERRORS as error:
        raise UnreadableFrameError("is damaged or is not an image") from error


def decode_image_file(data: bytes, intrinsics: Intrinsics, *, is_depth: bool) -> NDArray[Any]:
    """Return uint16 (height, width) in depth units if `is_depth`, and otherwise uint8 (height, width, 3) BGR."""
    header = read_image_header(data)
    validate_image_size(header.width, header.height, intrinsics)
    flags = cv2.IMREAD_UNCHANGED if is_depth else cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        raise UnreadableFrameError("is damaged")
    if is_depth and (image.dtype != np.uint16 or image.ndim != 2):
        raise UnreadableFrameError("is not 16-bit depth")
    return image


def validate_image_size(width: int, height: int, intrinsics: Intrinsics) -> None:
    if (width, height) != (intrinsics.width, intrinsics.height):
        raise UnreadableFrameError(f"is {width}×{height} pixels, expected {intrinsics.width}×{intrinsics.height}")
