"""Reads the header and the pixels of a photo, upright and at no higher resolution than needed."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from permway.errors import InputError, describe_os_error
from permway.files.semaphore import WeightedSemaphore
from permway.limits import MAX_PHOTO_BYTES, MAX_PHOTO_PIXELS

ImageArray = NDArray[np.uint8]  # (height, width, 3), BGR

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp")
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
_DECODE_FLAG_BY_REDUCTION = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
# The operations that make a stored image upright, in this order: transpose, mirror x, mirror y.
_TRANSFORM_BY_ORIENTATION = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_DECODE_MEMORY = WeightedSemaphore(700_000_000)  # bytes, for the photos that all threads have open
_BYTES_PER_DECODED_PIXEL = 2 * 3  # two BGR copies, since orienting makes a second
_TAIL_DIVISOR, _MIN_TAIL_BYTES = 20, 512  # the last 5 % of a file: compressed data is never all zeros
_DIGEST_SAMPLE_BYTES = 65_536
_PILLOW_LIMIT_LOCK = Lock()


@dataclass(frozen=True)
class PhotoHeader:
    """A photo's size as a viewer shows it. Boxes are in that upright frame; intrinsics are in the stored one."""

    width: int
    height: int
    orientation: int = 1
    format: str = "JPEG"

    @property
    def stored_size(self) -> tuple[int, int]:
        return (
            (self.height, self.width) if _TRANSFORM_BY_ORIENTATION[self.orientation][0] else (self.width, self.height)
        )

    def to_upright(self, stored_xyxy: NDArray[Any]) -> NDArray[Any]:
        """Convert boxes (n, 4), in pixels, from the stored frame to the upright one."""
        return self._mirror_boxes(self._transpose_boxes(stored_xyxy))

    def _transpose_boxes(self, xyxy: NDArray[Any]) -> NDArray[Any]:
        return xyxy[:, [1, 0, 3, 2]] if _TRANSFORM_BY_ORIENTATION[self.orientation][0] else xyxy

    def _mirror_boxes(self, xyxy: NDArray[Any]) -> NDArray[Any]:
        _, mirror_x, mirror_y = _TRANSFORM_BY_ORIENTATION[self.orientation]
        mirrored = xyxy.copy()
        if mirror_x:
            mirrored[:, [0, 2]] = self.width - xyxy[:, [2, 0]]
        if mirror_y:
            mirrored[:, [1, 3]] = self.height - xyxy[:, [3, 1]]
        return mirrored


def is_photo(path: Path) -> bool:
    """Decide by file name alone. Hidden files, such as the `._` files of macOS, are not photos."""
    return path.suffix.lower() in PHOTO_SUFFIXES and not path.name.startswith(".")


def open_with_pillow(path: Path) -> Image.Image:
    """Open a photo lazily, for its header and tags.

    Pillow's size limit is below a survey camera's and has no per-call override, so it is lifted while the header is
    parsed. `read_header` enforces MAX_PHOTO_PIXELS instead.
    """
    with _PILLOW_LIMIT_LOCK:
        host_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path, formats=_FORMATS)
        finally:
            Image.MAX_IMAGE_PIXELS = host_limit


def read_header(path: Path) -> PhotoHeader:
    """Read the size and orientation, without decoding."""
    try:
        if path.stat().st_size > MAX_PHOTO_BYTES:
            raise InputError(f"the photo is over the limit of {MAX_PHOTO_BYTES:,} bytes. Save it as a JPEG.", path=path)
        with open_with_pillow(path) as image:
            (width, height), orientation = image.size, _read_orientation(image)
            image_format = "JPEG" if image.format == "MPO" else str(image.format)
    except (OSError, ValueError, SyntaxError) as error:
        cause = "it is damaged, or no JPEG, PNG, TIFF, WebP or BMP"
        cause = describe_os_error(error) if isinstance(error, OSError) and error.strerror else cause
        raise InputError(f"cannot read the photo: {cause}. Copy it again from the camera.", path=path) from error
    if width * height > MAX_PHOTO_PIXELS:
        raise InputError(
            f"{width} × {height} px is over the limit of {MAX_PHOTO_PIXELS:,}. Make it smaller.", path=path
        )
    if (
        _TRANSFORM_BY_ORIENTATION[orientation][0] and image_format != "TIFF"
    ):  # Pillow gives a TIFF's size upright already.
        width, height = height, width
    return PhotoHeader(width, height, orientation, image_format)


def compute_photo_digest(path: Path) -> str:
    """Hash the file's size, start and middle, which identify a photo without reading all of a flight's gigabytes."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_DIGEST_SAMPLE_BYTES)
        file.seek(size // 2)
        return hashlib.blake2b(b"%d" % size + start + file.read(_DIGEST_SAMPLE_BYTES), digest_size=8).hexdigest()


def _choose_reduction(header: PhotoHeader, min_long_side: float | None) -> int:
    """Return the largest factor that leaves `min_long_side` pixels. Only JPEG can be reduced while decoding."""
    if header.format != "JPEG" or min_long_side is None:
        return 1
    return max(
        (
            reduction
            for reduction in _DECODE_FLAG_BY_REDUCTION
            if max(header.width, header.height) / reduction >= min_long_side
        ),
        default=1,
    )


def read_photo(path: Path, min_long_side: float | None = None) -> ImageArray:
    """Return the upright image, reduced while decoding if its long side keeps at least `min_long_side` pixels."""
    with open_photo(path, min_long_side) as image:
        return image


@contextmanager
def open_photo(path: Path, min_long_side: float | None = None) -> Iterator[ImageArray]:
    """Like `read_photo`, but holds the image's memory budget for the block. Nested use can deadlock."""
    header = read_header(path)
    reduction = _choose_reduction(header, min_long_side)
    decoded_bytes = _BYTES_PER_DECODED_PIXEL * header.width * header.height // reduction**2
    with _DECODE_MEMORY.acquire(path.stat().st_size + decoded_bytes):
        yield _decode_photo(path, header, _DECODE_FLAG_BY_REDUCTION[reduction] | cv2.IMREAD_IGNORE_ORIENTATION)


def _decode_photo(path: Path, header: PhotoHeader, flags: int) -> ImageArray:
    try:
        # From memory, since imread fills the missing part of a truncated JPEG with grey and reports success.
        data = np.fromfile(path, np.uint8)
        image = None if header.format == "JPEG" and _has_zeroed_tail(data) else cv2.imdecode(data, flags)
    except OSError as error:
        raise InputError(f"cannot read the photo: {error.strerror}.", path=path) from error
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError from error
        image = None
    if image is None:
        raise InputError("the photo is cut short or damaged. Copy it again from the camera.", path=path)
    return image if header.format == "TIFF" else _apply_orientation(image, header.orientation)  # OpenCV orients TIFFs.


def resize_image(image: ImageArray, width: int, height: int) -> ImageArray:
    """Halve repeatedly, then resize bilinearly. That preserves thin masts at a fraction of INTER_AREA's cost."""
    while image.shape[1] > 2 * width and image.shape[0] > 2 * height:
        rows, columns = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
    if image.shape[:2] == (height, width):
        return image
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def _has_zeroed_tail(jpeg: NDArray[np.uint8]) -> bool:
    """Detect an interrupted copy that has its full length. Some cameras pad with zeros, but after the EOI marker."""
    tail = jpeg[-max(len(jpeg) // _TAIL_DIVISOR, _MIN_TAIL_BYTES) :]
    return not tail.any() and not jpeg.tobytes().rstrip(b"\0").endswith(b"\xff\xd9")


def _read_orientation(image: Image.Image) -> int:
    try:
        # The base class's method, since a PNG's own decodes the whole image to find trailing tags.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # Pillow raises many exception types on damaged tags, and viewers show such a photo as stored.
        return 1
    return value if isinstance(value, int) and value in _TRANSFORM_BY_ORIENTATION else 1


def _apply_orientation(image: ImageArray, orientation: int) -> ImageArray:
    transpose, mirror_x, mirror_y = _TRANSFORM_BY_ORIENTATION[orientation]
    if transpose:
        image = cv2.transpose(image)
    if mirror_x or mirror_y:
        cv2.flip(image, -1 if mirror_x and mirror_y else int(mirror_x), dst=image)
    return image
