"""Finds a surveyed photo's file again, and checks that it still is that photo."""

from pathlib import Path

from permway.assets.poses.metadata import read_photo_metadata
from permway.errors import InputError
from permway.survey.asset_records import Photo


def find_original(directory: Path, photo: Photo) -> Path:
    """Cameras reuse file names, so another flight may have been copied over this one."""
    path = directory / photo.name
    # A store is untrusted input, so a photo's name must not lead out of the directory.
    is_inside = ".." not in Path(photo.name).parts and path.is_relative_to(directory)
    if not (is_inside and path.is_file()):
        message = "the survey's photo is missing. Give the photos' directory with --photos."
        raise InputError(message, path=path, parameter="photos")
    current = read_photo_metadata(path, photo.name).to_record(photo.id)
    if (current.width_px, current.height_px) != (photo.width_px, photo.height_px):
        sizes = (
            f"{current.width_px} x {current.height_px} px, but {photo.width_px} x {photo.height_px} px when surveyed"
        )
        raise InputError(f"its size is {sizes}. Give the originals with --photos.", path=path, parameter="photos")
    # Format 1 stores no digest.
    if current.digest != photo.digest if photo.digest else photo.time_s not in (None, current.time_s):
        message = "its content has changed since the survey. Give the originals with --photos."
        raise InputError(message, path=path, parameter="photos")
    return path
