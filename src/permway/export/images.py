"""Images as a page carries them inside itself."""

from base64 import b64encode

from permway.ballast.depth_images import draw_depth
from permway.survey.ballast_records import BaySurface
from permway.survey.store import Store


def encode_data_url(image: bytes) -> str:
    """`image` is a PNG or a JPEG file's content."""
    return f"data:image/{'png' if image.startswith(b'\x89PNG') else 'jpeg'};base64,{b64encode(image).decode()}"


def read_image_url(store: Store, name: str, bay_id: int | None = None, **rotation: bool) -> str:
    """Return a stored image, with the depth of `bay_id` drawn on it; empty if there is none.

    `rotation` holds the keywords of `draw_depth`.
    """
    image = store.read_image(name) if name else None
    if image and bay_id is not None:
        image = draw_depth(image, next(iter(store.read(BaySurface, id=bay_id)), None), **rotation)
    return encode_data_url(image) if image else ""
