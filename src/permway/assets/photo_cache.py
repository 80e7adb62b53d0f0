"""Decodes a survey's original photos at power-of-two reductions, and caches the recent ones."""

import math
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from threading import Lock

from permway.assets.originals import find_original
from permway.files.images import ImageArray, read_photo, resize_image
from permway.survey.asset_records import Photo

MIN_PREVIEW_SIDE_PX = 1200  # enough to match an object between photos, and to fill a laptop's photo pane
MAX_DECODED_LEVEL = 3  # the JPEG decoder reduces by at most 8, so coarser levels are made from this one
MAX_SMALL_IMAGE_PIXELS = 8_000_000  # a whole photo on a large screen
CACHED_SMALL_IMAGE_COUNT, CACHED_LARGE_IMAGE_COUNT = 16, 2  # up to 24 MB each, and 300 MB each at 100 MP


class PhotoCache:
    """Thread-safe. Small images are decoded concurrently, and large ones one at a time to bound the memory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._read_small = lru_cache(CACHED_SMALL_IMAGE_COUNT)(self._decode_level)
        self._read_large = lru_cache(CACHED_LARGE_IMAGE_COUNT)(self._decode_level)
        self._lock_by_photo_id, self._large_lock = defaultdict[int, Lock](Lock), Lock()
        self._preloader = ThreadPoolExecutor(1)
        self._preloads: list[Future[None]] = []

    def find_path(self, photo: Photo) -> Path:
        return find_original(self.directory, photo)

    def read_level(self, photo: Photo, level: int) -> ImageArray:
        """Return the photo reduced by 2 ** `level`."""
        decoded_level = min(level, MAX_DECODED_LEVEL)
        is_small = math.prod(_get_size_px(photo, decoded_level)) <= MAX_SMALL_IMAGE_PIXELS
        with self._lock_by_photo_id[photo.id] if is_small else self._large_lock:
            image = (self._read_small if is_small else self._read_large)(photo, decoded_level)
        return resize_image(image, *_get_size_px(photo, level))

    def read_preview(self, photo: Photo) -> ImageArray:
        return self.read_level(photo, choose_level(max(photo.width_px, photo.height_px), MIN_PREVIEW_SIDE_PX))

    def preload_previews(self, photos: Iterable[Photo]) -> None:
        """Decode `photos` on a background thread, in place of those that were queued before."""

        def preload_preview(photo: Photo) -> None:
            self.read_preview(photo)  # An error recurs when the photo is needed, and is reported then.

        for future in self._preloads:
            future.cancel()
        self._preloads = [self._preloader.submit(preload_preview, photo) for photo in photos]

    def close(self) -> None:
        self._preloader.shutdown(cancel_futures=True)

    def _decode_level(self, photo: Photo, level: int) -> ImageArray:
        image = read_photo(self.find_path(photo), max(photo.width_px, photo.height_px) / 2**level)
        return resize_image(image, *_get_size_px(photo, level))


def choose_level(side_px: float, min_side_px: float) -> int:
    """Return the coarsest level at which `side_px` keeps `min_side_px` pixels, or 0."""
    return int(math.log2(max(1, side_px / min_side_px)))


def _get_size_px(photo: Photo, level: int) -> tuple[int, int]:
    return math.ceil(photo.width_px / 2**level), math.ceil(photo.height_px / 2**level)
