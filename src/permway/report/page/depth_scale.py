"""The colour map of the depth overlay. Lightness falls monotonically with depth, so it needs no colour vision."""

import zlib
from functools import cache

import numpy as np

LABELS_MM = (-30, 0, 30, 60, 90, 120)
# Drop in mm, then red, green, blue and alpha. Level ballast is transparent, so that the photo shows through.
_STOPS = np.array(
    [
        (-30, 60, 150, 220, 170),
        (-12, 150, 205, 240, 0),
        (12, 255, 240, 150, 0),
        (30, 253, 200, 70, 170),
        (60, 225, 95, 20, 195),
        (90, 150, 25, 70, 215),
        (120, 55, 10, 80, 230),
    ]
)
_STOP_DROPS_MM = _STOPS[:, 0]
_STOP_COLORS = _STOPS[:, 1:]

# The pixel values of StripTile.drop_image_name.
_UNOBSERVED_VALUE = 0
_ZERO_DROP_VALUE = 128

# From the PNG specification: byte offsets in a file, and an offset and a value in the data of its IHDR chunk.
_SIGNATURE_END = 8
_IHDR_DATA = slice(16, 29)
_IHDR_END = 33
_COLOR_TYPE_OFFSET = 9
_INDEXED_COLOR_TYPE = 3


def build_css_gradient() -> str:
    fractions = (_STOP_DROPS_MM - _STOP_DROPS_MM[0]) / np.ptp(_STOP_DROPS_MM)
    max_alpha = _STOP_COLORS[:, 3].max()
    stops = (
        f"rgb({red} {green} {blue} / {alpha / max_alpha:.2f}) {fraction:.0%}"
        for (red, green, blue, alpha), fraction in zip(_STOP_COLORS, fractions, strict=True)
    )
    return f"linear-gradient(to right, {', '.join(stops)})"


def compute_colors(drops_mm: np.ndarray) -> np.ndarray:
    """Return red, green, blue and alpha, (..., 4). NaN is transparent."""
    channels = [np.interp(np.nan_to_num(drops_mm), _STOP_DROPS_MM, channel) for channel in _STOP_COLORS.T]
    return np.stack(channels, axis=-1).astype(np.uint8)


def apply_color_map(grayscale_png: bytes) -> bytes:
    """Grayscale and indexed PNGs encode pixels identically, so a new header and a palette suffice."""
    header = bytearray(grayscale_png[_IHDR_DATA])
    header[_COLOR_TYPE_OFFSET] = _INDEXED_COLOR_TYPE
    header_chunk = _encode_chunk(b"IHDR", bytes(header))
    return grayscale_png[:_SIGNATURE_END] + header_chunk + _encode_palette() + grayscale_png[_IHDR_END:]


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + chunk_type + data + zlib.crc32(chunk_type + data).to_bytes(4)


@cache
def _encode_palette() -> bytes:
    rgba = compute_colors(np.arange(256) - _ZERO_DROP_VALUE)
    rgba[_UNOBSERVED_VALUE] = 0
    return _encode_chunk(b"PLTE", rgba[:, :3].tobytes()) + _encode_chunk(b"tRNS", rgba[:, 3].tobytes())
