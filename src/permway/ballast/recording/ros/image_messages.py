"""Decoding sensor_msgs/Image and CompressedImage.

Depth is (height, width): uint16 in depth units, or float32 in metres. Colour is uint8 (height, width, 3) BGR.
"""

import re
import struct
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from permway.ballast.recording.frames import Intrinsics, UnreadableFrameError
from permway.ballast.recording.images import decode_image_file, validate_image_size
from permway.ballast.recording.ros.storage import decompress_data

# ROS encoding: the type of a channel, the channel count, and OpenCV's conversion to BGR.
_COLOUR_ENCODINGS = {
    **dict.fromkeys(("bgr8", "8uc3"), ("u1", 3, None)),
    "rgb8": ("u1", 3, cv2.COLOR_RGB2BGR),
    "rgba8": ("u1", 4, cv2.COLOR_RGBA2BGR),
    "bgra8": ("u1", 4, cv2.COLOR_BGRA2BGR),
    **dict.fromkeys(("mono8", "8uc1", "y8"), ("u1", 1, cv2.COLOR_GRAY2BGR)),
    **dict.fromkeys(("mono16", "y16"), ("u2", 1, cv2.COLOR_GRAY2BGR)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), ("u1", 2, cv2.COLOR_YUV2BGR_YUYV)),
    **dict.fromkeys(("uyvy", "yuv422"), ("u1", 2, cv2.COLOR_YUV2BGR_UYVY)),
    "bayer_rggb8": ("u1", 1, cv2.COLOR_BayerRGGB2BGR),
    "bayer_bggr8": ("u1", 1, cv2.COLOR_BayerBGGR2BGR),
    "bayer_gbrg8": ("u1", 1, cv2.COLOR_BayerGBRG2BGR),
    "bayer_grbg8": ("u1", 1, cv2.COLOR_BayerGRBG2BGR),
}
_DEPTH_ENCODINGS = {**dict.fromkeys(("mono16", "16uc1", "z16"), ("u2", 1, None)), "32fc1": ("f4", 1, None)}
_SDK_ZSTD_FORMAT = re.compile(r"(?P<encoding>\w+); zstd; (?P<width>\d+)x(?P<height>\d+) .*")
_COMPRESSED_DEPTH_HEADER = struct.Struct("<4x2f")  # for 32FC1, metres = first / (value - second)
_MAX_RVL_BYTES_PER_PIXEL = 4  # a 16-bit difference takes up to 3 bytes, and the run lengths up to 1


def decode_raw_image(message: Any, intrinsics: Intrinsics, *, is_depth: bool) -> NDArray[Any]:
    validate_image_size(message.width, message.height, intrinsics)
    encoding = message.encoding.lower()
    if encoding == "mjpeg":
        return decode_image_file(message.data.tobytes(), intrinsics, is_depth=is_depth)
    return _convert_pixels(message.data, encoding, intrinsics, is_depth, ">" if message.is_bigendian else "<")


def decode_compressed_image(message: Any, intrinsics: Intrinsics, *, is_depth: bool) -> NDArray[Any]:
    image_format, data = message.format.lower(), message.data.tobytes()
    if match := _SDK_ZSTD_FORMAT.fullmatch(image_format):
        validate_image_size(int(match["width"]), int(match["height"]), intrinsics)
        pixel_data = np.frombuffer(decompress_data(data, b"zstd"), np.uint8)
        return _convert_pixels(pixel_data, match["encoding"], intrinsics, is_depth, "<")
    if "compresseddepth" in image_format and is_depth:
        return _decode_compressed_depth(data, image_format, intrinsics)
    image = decode_image_file(data, intrinsics, is_depth=is_depth)
    if image_format.startswith("bayer_") and not is_depth:  # compressed as a grey image
        return _convert_pixels(image[..., 0].ravel(), image_format.partition(";")[0], intrinsics, is_depth, "<")
    return (
        cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image_format.endswith("compressed rgb8") and not is_depth else image
    )


def _convert_pixels(
    data: NDArray[np.uint8], encoding: str, intrinsics: Intrinsics, is_depth: bool, byte_order: str
) -> NDArray[Any]:
    encodings = _DEPTH_ENCODINGS if is_depth else _COLOUR_ENCODINGS
    if encoding not in encodings:
        raise UnreadableFrameError(f"is stored as {encoding[:20]!r}: record depth as Z16 and colour as RGB8")
    type_code, channel_count, conversion = encodings[encoding]
    dtype, height, width = np.dtype(byte_order + type_code), intrinsics.height, intrinsics.width
    rows = data.reshape(height, -1)[:, : width * channel_count * dtype.itemsize]  # without any padding
    pixels = rows.view(dtype).reshape(height, width, channel_count)
    if is_depth:
        return pixels[..., 0]
    if dtype.itemsize == 2:
        pixels = (pixels >> 8).astype(np.uint8)
    return pixels.copy() if conversion is None else cv2.cvtColor(pixels, conversion)


def _decode_compressed_depth(data: bytes, image_format: str, intrinsics: Intrinsics) -> NDArray[Any]:
    numerator, offset = _COMPRESSED_DEPTH_HEADER.unpack_from(data)
    data = data[_COMPRESSED_DEPTH_HEADER.size :]
    is_rvl = image_format.endswith("rvl")
    values = _decode_rvl(data, intrinsics) if is_rvl else decode_image_file(data, intrinsics, is_depth=True)
    if not image_format.startswith("32fc1"):
        return values
    with np.errstate(all="ignore"):
        return np.where(values > 0, numerator / (values.astype(np.float32) - offset), 0)


def _decode_rvl(data: bytes, intrinsics: Intrinsics) -> NDArray[np.uint16]:
    """Decode the run-length, variable-length code of Wilson, "Fast Lossless Depth Image Compression" (2017).

    Each run is a count of zeros, a count of readings, and each reading's zigzag-coded difference from the previous.
    """
    width, height = struct.unpack_from("<2I", data)
    validate_image_size(width, height, intrinsics)
    pixel_count = width * height
    # A number is 3 bits a nibble, lowest first. A nibble's top bit means that another follows.
    packed = np.frombuffer(data[8 : 12 + _MAX_RVL_BYTES_PER_PIXEL * pixel_count], "<u4").byteswap().view(np.uint8)
    nibbles = np.column_stack([packed >> 4, packed & 15]).ravel()
    ends = np.flatnonzero(nibbles < 8)
    lengths = np.diff(ends, prepend=-1)
    numbers = nibbles[ends].astype(np.uint32)
    for position in range(1, 8):  # 24 bits hold any count of pixels
        longer = np.flatnonzero(lengths > position)
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - position] & 7

    is_reading, is_difference = np.zeros(pixel_count, bool), np.zeros(len(numbers), bool)
    pixel_index = number_index = 0
    while pixel_index < pixel_count:
        zero_count, reading_count = numbers[number_index : number_index + 2].tolist()
        if not zero_count + reading_count:
            raise ValueError(f"empty RVL run at pixel {pixel_index}")
        pixel_index += zero_count + reading_count
        number_index += 2 + reading_count
        is_reading[pixel_index - reading_count : pixel_index] = True
        is_difference[number_index - reading_count : number_index] = True
    zigzag = numbers[is_difference].astype(np.int32)
    depth = np.zeros(pixel_count, np.uint16)
    depth[is_reading] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1))
    return depth.reshape(height, width)
