"""KML for Google Earth. GDAL's driver overwrites a field named `id`, and has no styles."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from permway.report.sheets import Cell

INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TYPE_NAMES = {bool: "bool", int: "int", float: "double", str: "string"}
# KML's order is alpha, blue, green, red. With no icon named, a viewer tints its own, and fetches nothing.
_STYLES = {
    "plain": ("ffffffff", 1.0),
    "alert": ("ff2020e0", 1.0),
    "caution": ("ff00a0ff", 0.8),
    "faint": ("80909090", 0.6),
}
_STYLE_BY_STATE = {
    **dict.fromkeys(("insufficient", "missing", "worse", "open", "not_inspected"), "alert"),
    **dict.fromkeys(("doubtful", "unknown", "new", "seen_once", "proposed"), "caution"),
    **dict.fromkeys(("rejected", "closed", "dismissed", "not_covered", "not_compared"), "faint"),
}


@dataclass(frozen=True, slots=True)
class Placemark:
    name: str
    vertices: Sequence[Sequence[float]] | np.ndarray  # longitude, latitude and perhaps height; one vertex is a point
    cells: Sequence[Cell] = ()
    state: Cell = ""  # a status, verdict or change, which selects the style


def write_kml(
    path: Path, name: str, field_types: Mapping[str, type], placemarks: Iterable[Placemark], description: str = ""
) -> None:
    """A vertex's height is above the ground."""
    tags = [f"<SimpleData name={quoteattr(field)}>" for field in field_types]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2"><Document>\n')
        file.write(f"<name>{_format_cell(name)}</name><description>{_format_cell(description)}</description>\n")
        for style, (color, scale) in _STYLES.items():
            file.write(
                f'<Style id="{style}"><IconStyle><color>{color}</color><scale>{scale}</scale></IconStyle>'
                f"<LabelStyle><color>{color}</color></LabelStyle>"
                f"<LineStyle><color>{color}</color><width>4</width></LineStyle></Style>\n"
            )
        file.write('<Schema name="fields" id="fields">')
        file.writelines(
            f'<SimpleField name={quoteattr(field)} type="{_TYPE_NAMES[each]}"/>' for field, each in field_types.items()
        )
        file.write(f"</Schema>\n<Folder><name>{_format_cell(name)}</name>\n")
        file.writelines(_format_placemark(placemark, tags) for placemark in placemarks)
        file.write("</Folder></Document></kml>\n")


def _format_placemark(placemark: Placemark, tags: Sequence[str]) -> str:
    cells = zip(tags, placemark.cells, strict=False)
    data = "".join(
        [f"{tag}{_format_cell(cell)}</SimpleData>" for tag, cell in cells if cell is not None and cell != ""]
    )
    element = "Point" if len(placemark.vertices) == 1 else "LineString"
    mode = "<altitudeMode>relativeToGround</altitudeMode>" if len(placemark.vertices[0]) > 2 else ""
    coordinates = " ".join(",".join(f"{value:.8f}" for value in vertex) for vertex in placemark.vertices)
    return (
        f"<Placemark><name>{_format_cell(placemark.name)}</name>"
        f"<styleUrl>#{_STYLE_BY_STATE.get(str(placemark.state), 'plain')}</styleUrl>"
        f'<ExtendedData><SchemaData schemaUrl="#fields">{data}</SchemaData></ExtendedData>'
        f"<{element}>{mode}<coordinates>{coordinates}</coordinates></{element}></Placemark>\n"
    )


def _format_cell(cell: Cell) -> object:
    if isinstance(cell, str):
        return cell if cell.isalnum() else escape(INVALID_XML_CHARACTERS.sub(" ", cell))
    return int(cell) if isinstance(cell, bool) else cell
