"""Finds the photos in a directory, and skips thumbnails, other spectral bands and system files."""

import math
import re
from pathlib import Path

from permway.assets.poses.flight import Flight, SourcePhoto
from permway.assets.poses.matching import RAW_SUFFIXES
from permway.assets.poses.metadata import read_photo_metadata
from permway.errors import InputError
from permway.files.images import PHOTO_SUFFIXES, is_photo
from permway.files.manifest import InputManifest, scan_directory
from permway.files.names import replace_surrogates
from permway.survey.records import Notice

MAX_THUMBNAIL_SIDE_PX = 640  # VGA.
_THUMBNAIL_NAME = re.compile(r"(^|[/_. -])(thumb(nail)?s?|thm|@eadir|__macosx)([/_. -]|$)", re.IGNORECASE)
_OTHER_BAND_NAME = re.compile(
    r"(^|/)(thermal/|(img_)?irx?_\d)|\d[_-](T|IR|THRM|THERMAL|MS_\w+|GRE|RED|REG|NIR)(_\w+)?\.\w+$", re.IGNORECASE
)


def find_photos(path: Path) -> Flight:
    """Return every photo at or under `path`, in name order, with the pose from its tags."""
    if not path.exists():
        raise InputError("no such directory. Check the path.", path=path)
    root = (path if path.is_dir() else path.parent).resolve()
    manifest = scan_directory(root) if path.is_dir() else InputManifest([root / path.name], [])
    photo_stems = {file.stem for file in manifest.files if is_photo(file)}
    photos = []
    notices = [
        Notice("directory_unreadable", directory.relative_to(root).as_posix(), "Skipped: no permission to list it.")
        for directory in manifest.unreadable_directories
    ]
    for file in manifest.files:
        name = replace_surrogates(file.relative_to(root).as_posix())
        if is_photo(file):
            try:
                photos.append(read_photo_metadata(file, name))
            except InputError as error:
                notices.append(Notice("photo_unreadable", name, f"Skipped: {error.message}"))
        elif file.suffix.lower() in RAW_SUFFIXES and file.stem not in photo_stems:
            message = "Skipped: permway reads no raw or HEIC photos. Export it as JPEG or TIFF."
            notices.append(Notice("photo_format_unsupported", name, message))
    if not photos:
        cause = f" ({notices[0]})" if notices else ""
        raise InputError(f"found no photos{cause}. Give the directory of the flight's JPEG or TIFF files.", path=path)
    if hidden := [file for file in manifest.system_files if file.suffix.lower() in PHOTO_SUFFIXES]:
        message = f"Hidden files such as {hidden[0].name} are not photos; {len(hidden)} were skipped."
        notices.append(Notice("hidden_files", "", message))
    secondary = _find_secondary_images(photos)
    notices += [Notice("secondary_image", name, message) for name, message in secondary.items()]
    files = [photo.path for photo in photos]
    return Flight([photo for photo in photos if photo.name not in secondary], files, notices)


def _find_secondary_images(photos: list[SourcePhoto]) -> dict[str, str]:
    """Map the names of thermal images and reduced copies to their notices. A flight of only such images is kept."""
    bands = {photo.name for photo in photos if photo.is_thermal or _OTHER_BAND_NAME.search(photo.name)}
    bands = bands if len(bands) < len(photos) else set()
    photos = [photo for photo in photos if photo.name not in bands]
    largest: dict[object, SourcePhoto] = {}
    copies = []
    for photo in sorted(photos, key=lambda photo: -photo.width * photo.height):
        originals = [largest.setdefault(key, photo) for key in _list_exposure_keys(photo)]
        is_thumbnail = max(photo.width, photo.height) <= MAX_THUMBNAIL_SIDE_PX and _THUMBNAIL_NAME.search(photo.name)
        if is_thumbnail or any(_is_reduced_copy(photo, original) for original in originals):
            copies.append(photo.name)
    return dict.fromkeys(sorted(bands), "Skipped: a thermal or multispectral image.") | dict.fromkeys(
        copies if len(copies) < len(photos) else (), "Skipped: a thumbnail, or a reduced copy of another photo."
    )


def _list_exposure_keys(photo: SourcePhoto) -> list[object]:
    """Return keys of which the files of one exposure share at least one."""
    keys: list[object] = [(photo.path.stem, photo.pose.position)] if photo.pose.position else []
    return [*keys, (photo.capture_time, photo.pose.position)] if keys and photo.capture_time else keys


def _is_reduced_copy(photo: SourcePhoto, original: SourcePhoto) -> bool:
    """A wide and a zoom camera also share a time and a position, but not their field of view."""
    scale = max(photo.width, photo.height) / max(original.width, original.height)
    if not photo.intrinsics or not original.intrinsics:
        return scale < 1
    return scale < 1 and math.isclose(photo.intrinsics.focal_px, scale * original.intrinsics.focal_px, rel_tol=0.05)
