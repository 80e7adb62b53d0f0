"""A photo's EXIF and XMP as one flat mapping, however its file stores them."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from PIL import ExifTags, Image

GDAL_METADATA_TAG = 42112
GDAL_NAMES = {"PixelXDimension": "ExifImageWidth", "PixelYDimension": "ExifImageHeight"}
MAX_STRUCTURE_LENGTH = 1000
DJI_MAKER_NOTE_NAMES = {7: "FlightYawDegree", 9: "GimbalPitchDegree", 10: "GimbalYawDegree", 11: "GimbalRollDegree"}
MAX_TUPLE_LENGTH = 16  # No tag that is used has more values.

# XMP is searched, not parsed: real packets are often not well-formed XML, and a search expands no entities.
_NAME = r"([\w-]{1,40}:\w{1,60})"
_XMP_ATTRIBUTE = re.compile(rf"""\s{_NAME}\s*=\s*["']([^"']*)["']""")
_XMP_ELEMENT = re.compile(rf"<{_NAME}>([^<]*)</")
_XMP_LIST = re.compile(rf"<{_NAME}>\s*<rdf:Seq>((?:\s*<rdf:li>[^<]*</rdf:li>)+)")
_XMP_STRUCTURE = re.compile(r"<[\w-]{1,40}:(CameraOrientationNED|CalibratedFocalLength|CalibratedOpticalCenter)\b")
_GDAL_ITEM = re.compile(r'<Item name="EXIF_(\w+)">([^<]*)<')
_NUMBER = re.compile(r"([-+]?\d{1,20}(?:\.\d{0,30})?(?:[eE][-+]?\d{1,2})?)(?:/(\d{1,20}))?")


@dataclass(frozen=True)
class Tags:
    """EXIF values are keyed by name ("FocalLength"), XMP ones by prefix and name ("Camera:Yaw"), in any case.

    The prefix `*` stands for any maker's. A structure's field follows a slash: "*:CameraOrientationNED/Yaw".
    """

    values: dict[str, str]

    def get_text(self, name: str) -> str:
        return self.values.get(name.lower(), "").strip("\0 \r\n\t")

    def get_numbers(self, name: str) -> list[float]:
        return parse_numbers(self.get_text(name))

    def get_number(self, *names: str) -> float | None:
        """Return the value of the first of these tags that holds a number."""
        return next((numbers[0] for name in names if (numbers := self.get_numbers(name))), None)


def parse_numbers(text: str) -> list[float]:
    """Parse decimals and fractions ("3015708/10000"). Cameras write 0/0 for "unknown", which gives an empty list."""
    fractions = [(float(numerator), float(denominator or 1)) for numerator, denominator in _NUMBER.findall(text)]
    return (
        [numerator / denominator for numerator, denominator in fractions]
        if all(denominator for _, denominator in fractions)
        else []
    )


def read_tags(image: Image.Image) -> Tags:
    exif = image.getexif()
    values = {GDAL_NAMES.get(name, name): value for name, value in _GDAL_ITEM.findall(str(exif.get(GDAL_METADATA_TAG)))}
    for directory, names in (
        (exif, ExifTags.TAGS),
        (exif.get_ifd(ExifTags.IFD.Exif), ExifTags.TAGS),
        (exif.get_ifd(ExifTags.IFD.GPSInfo), ExifTags.GPSTAGS),
    ):
        values |= {names[tag]: _format_value(value) for tag, value in directory.items() if tag in names}
    packet = image.info.get("xmp", b"")
    xmp = dict(_find_xmp_values(packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)))
    if values.get("Make", "").startswith("DJI"):
        xmp = _parse_dji_maker_note(exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.MakerNote)) | xmp
    for key, value in xmp.items():
        prefix, _, name = key.partition(":")
        values |= {key: value, f"*:{name}": value}
        if prefix in ("exif", "tiff"):  # Editors move EXIF tags into XMP.
            values.setdefault(GDAL_NAMES.get(name, name), value)
    return Tags({name.lower(): value for name, value in values.items()})


def _parse_dji_maker_note(note: object) -> dict[str, str]:
    """Older models keep their angles here too, where they outlive XMP: an IFD whose floats (type 11) are inline."""
    entries = note[2 : 2 + 12 * note[0]] if isinstance(note, bytes) and note else b""
    return {
        f"drone-dji:{DJI_MAKER_NOTE_NAMES[tag]}": f"{value:.2f}"
        for tag, value_type, count, value in struct.iter_unpack("<HHIf", entries[: len(entries) // 12 * 12])
        if tag in DJI_MAKER_NOTE_NAMES and (value_type, count) == (11, 1)
    }


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_format_value, value[:MAX_TUPLE_LENGTH]))
    if isinstance(value, bytes):
        return str(value[0]) if len(value) == 1 else ""
    return "0/0" if str(value) == "nan" else str(value)


def _find_xmp_values(packet: str) -> Iterator[tuple[str, str]]:
    for pattern in (_XMP_ATTRIBUTE, _XMP_ELEMENT, _XMP_LIST):
        yield from pattern.findall(packet)
    # Skydio's structures share their fields' names.
    for start in _XMP_STRUCTURE.finditer(packet):
        body = re.split(rf"/>|</{re.escape(start[0][1:])}>", packet[start.end() : start.end() + MAX_STRUCTURE_LENGTH])[
            0
        ]
        for name, value in (*_XMP_ATTRIBUTE.findall(body), *_XMP_ELEMENT.findall(body)):
            yield f"*:{start[1]}/{name.partition(':')[2]}", value
