"""A survey's original photos, as tiles for the viewer and crops for new boxes."""

from pathlib import Path

import cv2

from permway.assets.crops import MAX_CROP_SIDE_PX, Crop, encode_crop
from permway.assets.photo_cache import MAX_DECODED_LEVEL, PhotoCache, choose_level
from permway.errors import InputError
from permway.survey.asset_records import Photo, Sighting

TILE_SIZE_PX = 1024  # as in scripts/photo-viewer.js
MAX_TILE_LEVEL = 8
TILE_JPEG_QUALITY = 88


class PhotoFiles(PhotoCache):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._finest_level_by_photo_id: dict[int, int] = {}  # of the tiles that were encoded

    def encode_tile(self, photo: Photo, level: int, column: int, row: int) -> bytes:
        """Return a JPEG of at most TILE_SIZE_PX a side, from the photo reduced by 2 ** `level`."""
        if not 0 <= level <= MAX_TILE_LEVEL:
            raise InputError(f"level is {level}. It must be from 0 to {MAX_TILE_LEVEL}.", parameter="level")
        image = self.read_level(photo, level)
        tile = image[row * TILE_SIZE_PX :, column * TILE_SIZE_PX :][:TILE_SIZE_PX, :TILE_SIZE_PX]
        if min(column, row) < 0 or not tile.size:
            raise InputError(f"{photo.name} has no tile in column {column}, row {row} of level {level}.")
        finest_level = self._finest_level_by_photo_id.get(photo.id, MAX_DECODED_LEVEL)
        self._finest_level_by_photo_id[photo.id] = min(level, finest_level)
        return cv2.imencode(".jpg", tile, [cv2.IMWRITE_JPEG_QUALITY, TILE_JPEG_QUALITY])[1].tobytes()

    def encode_crop(self, photo: Photo, sighting: Sighting) -> Crop:
        """Return a JPEG of the box and its surroundings, and the part of the photo that it shows.

        If the photo was viewed, it is cut from the finest level that is decoded already.
        """
        side_px = max(sighting.right_px - sighting.left_px, sighting.bottom_px - sighting.top_px)
        level = self._finest_level_by_photo_id.get(photo.id, choose_level(side_px, MAX_CROP_SIDE_PX))
        return encode_crop(self.read_level(photo, level), photo.width_px, sighting.box_px)
