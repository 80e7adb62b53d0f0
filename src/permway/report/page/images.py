"""The store's images as the page displays them."""

import re
from collections.abc import Collection
from pathlib import Path

from permway.report.page.depth_scale import apply_color_map
from permway.survey.ballast_records import StripTile
from permway.survey.records import StoredImage
from permway.survey.store import Store

IMAGE_DIRECTORY = "report_files"
# A store is untrusted input, so only a name that cannot be a path is written or served.
_SAFE_NAME = re.compile(r"[\w-]{1,100}\.(jpg|png)", re.ASCII)


def write_images(store: Store, survey_directory: Path, names: Collection[str] | None) -> None:
    """Write those with `names`, or all. Images are immutable, so a file that has the right size is not rewritten."""
    image_directory = survey_directory / IMAGE_DIRECTORY
    image_directory.mkdir(exist_ok=True)
    existing_sizes = {path.name: path.stat().st_size for path in image_directory.iterdir()}
    overlay_names = {tile.drop_image_name for tile in store.stream(StripTile)}
    for image in store.stream(StoredImage) if names is None else store.stream_matching(StoredImage, name=names):
        data = apply_color_map(image.data) if image.name in overlay_names else image.data
        if _SAFE_NAME.fullmatch(image.name) and existing_sizes.get(image.name) != len(data):
            (image_directory / image.name).write_bytes(data)


def read_display_image(store: Store, name: str) -> bytes | None:
    data = store.read_image(name) if _SAFE_NAME.fullmatch(name) else None
    return apply_color_map(data) if data and store.read(StripTile, drop_image_name=name) else data
