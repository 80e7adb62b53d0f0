"""The firm, logo, client and job number that head an exported document."""

import io
import re
from pathlib import Path

from PIL import ImageOps

from permway.errors import InputError
from permway.export.images import encode_data_url
from permway.files.images import open_with_pillow
from permway.files.text import read_text
from permway.limits import MAX_RULE_FILE_BYTES, require_file
from permway.report.page.content import TitleBlock

_KEYS = ("firm", "logo", "client", "job")
_ASSIGNMENT = re.compile(r"""(?P<key>\w+)\s*[=:]\s*(?P<quote>["']?)(?P<value>.{0,200})(?P=quote)""")
_MAX_LOGO_BYTES = 20_000_000
_LOGO_SIZE_PX = (720, 180)  # three times its size on the page, for print


def read_title_block(path: Path) -> TitleBlock:
    """Read lines of `key = value`. It is not TOML, in which a Windows path or an unquoted name would be an error."""
    require_file(path, MAX_RULE_FILE_BYTES)
    values: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), start=1):
        if not line or line.startswith("#"):
            continue
        match = _ASSIGNMENT.fullmatch(line)
        if not match or match["key"].lower() not in set(_KEYS) - values.keys():
            message = (
                f"expected `key = value` with at most 200 characters, and each of {', '.join(_KEYS)} at most once."
            )
            raise InputError(message, path=path, line=number)
        values[match["key"].lower()] = match["value"]
    logo = values.pop("logo", "").replace("\\", "/")
    return TitleBlock(**values, logo_url=_encode_logo(path.parent / logo) if logo else "")


def _encode_logo(path: Path) -> str:
    require_file(path, _MAX_LOGO_BYTES)
    try:
        with open_with_pillow(path) as image:
            logo = ImageOps.exif_transpose(image).convert("RGBA")
    except OSError as error:
        raise InputError("the logo is not a readable image. Save it as PNG or JPEG.", path=path) from error
    logo.thumbnail(_LOGO_SIZE_PX)
    logo.save(png := io.BytesIO(), "PNG")
    return encode_data_url(png.getvalue())
