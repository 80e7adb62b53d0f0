"""Sheets as map layers: one GeoPackage of them all in the survey's grid, and a file of each in WGS 84."""

import errno
import io
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, get_args, get_type_hints

import numpy as np
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from permway.geo.chainage import parse_chainage
from permway.geo.crs import parse_crs, to_grid
from permway.report.coverage import BayPath
from permway.report.kml import INVALID_XML_CHARACTERS, Placemark, write_kml
from permway.report.page.images import IMAGE_DIRECTORY
from permway.report.sheets import Cell, Sheet, build_sheet, get_export_columns, write_csv
from permway.survey.asset_records import ReferenceFrame
from permway.survey.ballast_records import WorkSite
from permway.survey.directories import reserve_finished_name
from permway.survey.records import MODEL_HASH_CODE, Fact
from permway.survey.store import Store
from permway.survey.stretches import CoverageStretch

GEOPACKAGE_NAME = "survey.gpkg"
GIS_SUFFIXES = (".geojson", ".gpkg", ".kml")
GAPS_STEM = "fly_again"
GEOPACKAGE_OPTIONS = {"VERSION": "1.2"}  # older QGIS warns about later versions
LINE_TOLERANCE_DEG = 5e-7  # about 5 cm
_STATE_COLUMNS = ("change", "status", "verdict")  # in order of precedence
_DEFICIENCY_COLUMNS = ("verdict", "shoulder_verdict", "shoulder_change")
_UNCOUNTED_STATES = ("doubtful", "rejected", "closed", "dismissed", "filled", "not_inspected")


@dataclass(frozen=True)
class Layer:
    """A sheet's rows that have a position."""

    name: str
    cells_by_column: dict[str, Sequence[Cell]]
    column_types: dict[str, type]
    geometries: np.ndarray  # (features,) of shapely points or lines, in longitude and latitude
    is_linear: bool
    label_columns: Sequence[str]
    read_parts: Callable[[], Iterator[Layer]] | None = None  # as in `Sheet`

    @classmethod
    def from_sheet(cls, sheet: Sheet, label_columns: Sequence[str], lines: Sequence[np.ndarray | None] | None) -> Self:
        """With `lines`, one for each row, it is a layer of lines."""
        points = np.array([sheet.get_cells("longitude"), sheet.get_cells("latitude")], float).T
        indices = [
            index
            for index in np.flatnonzero(np.isfinite(points[:, 0])).tolist()
            if lines is None or lines[index] is not None
        ]
        columns = list(zip(*(sheet.rows[index] for index in indices), strict=True)) or [()] * len(sheet.columns)
        cells_by_column: dict[str, Sequence[Cell]] = dict(zip(sheet.columns, columns, strict=True))
        if sheet.image_names:
            names = (sheet.image_names[index] for index in indices)
            cells_by_column["image"] = [name and f"{IMAGE_DIRECTORY}/{name}" for name in names]
        if lines is None:
            geometries = np.asarray(shapely.points(points[indices]))
        else:
            geometries = np.array(
                [shapely.LineString(lines[index]).simplify(LINE_TOLERANCE_DEG) for index in indices], object
            )
        declared_types = _get_column_types(sheet.record_type) if sheet.record_type else {}
        column_types = {name: declared_types.get(name, str) for name in cells_by_column}
        return cls(sheet.stem, cells_by_column, column_types, geometries, lines is not None, label_columns)


def build_layers(store: Store, sheets: Sequence[Sheet], label_columns: Mapping[str, Sequence[str]]) -> Iterator[Layer]:
    """Yield a layer for each sheet whose stem is in `label_columns`, with the columns that an owner's GIS needs."""
    sheet_by_stem = {sheet.stem: sheet for sheet in sheets}
    for sheet in sheets:
        if sheet.stem in label_columns:
            lines = sheet.lines
            if sheet.record_type is WorkSite:
                sheet, lines = _locate_work_sites(sheet, sheet_by_stem["bays"], BayPath(store))
            layer = Layer.from_sheet(sheet, label_columns[sheet.stem], lines)
            _add_survey_columns(layer, store)
            yield replace(layer, read_parts=partial(_iter_layer_parts, store, sheet)) if sheet.read_parts else layer


def _iter_layer_parts(store: Store, excerpt: Sheet) -> Iterator[Layer]:
    """Only the rows of `excerpt` have their images in files, so only they link to one."""
    written_names = set(excerpt.image_names)
    for part in excerpt.iter_parts():
        image_names = [name if name in written_names else "" for name in part.image_names]
        layer = Layer.from_sheet(replace(part, image_names=image_names), (), None)
        _add_survey_columns(layer, store)
        yield layer


def write_layer(layer: Layer, path: Path) -> None:
    """The suffix of `path` selects the format."""
    if path.suffix == ".kml":
        write_kml(path, layer.name, layer.column_types, _iter_placemarks(layer))
        return
    # Written through a buffer, so that a full disk raises OSError instead of truncating the file.
    buffer = io.BytesIO()
    options = (
        {"driver": "GPKG", "dataset_options": GEOPACKAGE_OPTIONS} if path.suffix == ".gpkg" else {"driver": "GeoJSON"}
    )
    _write_features(buffer, layer, layer.geometries, crs="EPSG:4326", **options)
    path.write_bytes(buffer.getvalue())


def write_geopackage(store: Store, layers: Sequence[Layer], path: Path) -> None:
    crs = next((frame.crs for frame in store.read(ReferenceFrame)), "") or "EPSG:4326"
    options = {
        "driver": "GPKG",
        "dataset_options": GEOPACKAGE_OPTIONS,
        "crs": parse_crs(crs).to_2d().to_wkt(),
        "dataset_metadata": {fact.code: fact.value for fact in store.read(Fact, code=MODEL_HASH_CODE)} or None,
    }
    # GDAL can't add a layer to a buffer, nor open every directory name that Python can.
    with TemporaryDirectory() as directory:
        temporary_path = Path(directory, GEOPACKAGE_NAME)
        try:
            for layer in layers:
                for index, part in enumerate(layer.read_parts() if layer.read_parts else [layer]):
                    geometries = shapely.transform(
                        part.geometries, lambda xy: np.column_stack(to_grid(crs, xy[:, 1], xy[:, 0]))
                    )
                    _write_features(temporary_path, part, geometries, append=index > 0, **options)
        except (DataSourceError, DataLayerError) as error:
            raise OSError(errno.EIO, str(error), str(temporary_path)) from error
        shutil.copyfile(temporary_path, path)


def write_coverage_files(
    directory: Path, stretches: Sequence[CoverageStretch], gaps: Sequence[CoverageStretch]
) -> None:
    """Write the results of a flight's check, which has no store."""
    for stem, records in (("coverage", stretches), (GAPS_STEM, gaps)):
        sheet = build_sheet(stem, stem, CoverageStretch, records)
        write_csv(sheet, directory / f"{stem}.csv")
        for suffix in (".geojson", ".kml"):
            write_layer(Layer.from_sheet(sheet, ["status"], sheet.lines or []), directory / (stem + suffix))


def _locate_work_sites(sites: Sheet, bays: Sheet, path: BayPath) -> tuple[Sheet, list[np.ndarray | None]]:
    """Return the sites with the image of each one's worst bay, and their lines."""
    image_by_bay_id = dict(zip(bays.get_cells("id"), bays.image_names, strict=True))
    image_names = [image_by_bay_id.get(bay_id, "") for bay_id in sites.get_cells("worst_bay")]
    extents_m = np.array([sites.get_cells("start_m"), sites.get_cells("end_m")], float).T
    return replace(sites, image_names=image_names), [path.trace_line(*extent_m) for extent_m in extents_m.tolist()]


def _add_survey_columns(layer: Layer, store: Store) -> None:
    """A row's own value, as in a combined survey, comes before the survey's."""
    cells, count, metadata = layer.cells_by_column, len(layer.geometries), store.metadata
    for name, own_name, value in (
        ("line", "", metadata.track.partition(",")[0].strip()),
        ("track", "", metadata.track),
        ("captured", "captured", "" if layer.name == "coverage" else metadata.captured),  # a gap has no date
        ("survey", "source_survey", reserve_finished_name(store.path.resolve().parent)),
        ("image", "image", ""),
    ):
        cells[name] = [own or value for own in cells.get(own_name, [""] * count)]
        layer.column_types[name] = str
    for prefix in ("", "start_", "end_"):
        if (texts := cells.get(f"{prefix}chainage")) is not None:
            numbers = cells.get(f"{prefix}chainage_m", [None] * count)
            cells[f"{prefix}chainage_m"] = [
                _parse_chainage_m(text) if number is None else number
                for text, number in zip(texts, numbers, strict=True)
            ]
            layer.column_types[f"{prefix}chainage_m"] = float
    cells.setdefault("chainage_m", cells.get("start_chainage_m", [None] * count))
    layer.column_types["chainage_m"] = float
    for name in cells:  # so that both have one order
        layer.column_types[name] = layer.column_types.pop(name)


def _parse_chainage_m(text: Cell) -> float | None:
    return round(parse_chainage(str(text), allow_bare_decimal=True).metres, 2) if text else None


def _get_column_types(record_type: type) -> dict[str, type]:
    """Types follow the annotations, so a column that is empty in one survey can be appended to another's."""
    hints = get_type_hints(record_type)
    column_types: dict[str, type] = {}
    for column, attribute in get_export_columns(record_type).items():
        hint = hints.get(attribute) or get_type_hints(getattr(record_type, attribute).fget)["return"]
        column_types[column] = next((each for each in (bool, int, float) if each in (hint, *get_args(hint))), str)
    return column_types


def _iter_placemarks(layer: Layer) -> Iterator[Placemark]:
    cells = layer.cells_by_column
    labels = zip(*(cells[name] for name in layer.label_columns), strict=True)
    if layer.is_linear:
        vertices = [shapely.get_coordinates(line).tolist() for line in layer.geometries]
    else:
        vertices = shapely.get_coordinates(layer.geometries)[:, None].tolist()
    for row, parts, state, own_vertices in zip(
        zip(*cells.values(), strict=True), labels, _list_states(layer), vertices, strict=True
    ):
        name = " ".join(map(str, parts)) + (f" ({state})" if state in _UNCOUNTED_STATES and state not in parts else "")
        yield Placemark(name, own_vertices, row, state)


def _list_states(layer: Layer) -> Sequence[Cell]:
    """Return each feature's `Placemark.state`. A bay needs attention if its crib or a shoulder does."""
    cells = layer.cells_by_column
    if layer.name == "work_sites":
        return [state if state in _UNCOUNTED_STATES else "open" for state in cells["state"]]
    states = next(cells[name] for name in _STATE_COLUMNS if name in cells)
    for name in (name for name in _DEFICIENCY_COLUMNS if name in cells):
        pairs = zip(states, cells[name], strict=True)
        states = [cell if cell in ("insufficient", "worse") else state for state, cell in pairs]
    return states


def _write_features(target: Path | io.BytesIO, layer: Layer, geometries: np.ndarray, **options: Any) -> None:
    cells = layer.cells_by_column
    arrays = [np.array(column, object) for column in cells.values()]
    masks = [np.equal(array, None) for array in arrays]  # type: ignore[call-overload]
    pyogrio.raw.write(
        target,
        shapely.to_wkb(geometries),
        [
            _convert_field(*arguments)
            for arguments in zip(arrays, masks, map(layer.column_types.get, cells), strict=True)
        ],
        list(cells),
        field_mask=masks,
        layer=layer.name,
        geometry_type="LineString" if layer.is_linear else "Point",
        **options,
    )


def _convert_field(cells: np.ndarray, is_null: np.ndarray, column_type: type | None) -> np.ndarray:
    """Each None becomes a placeholder, which the field's mask hides."""
    if column_type is not str:
        return np.where(is_null, 0, cells).astype(column_type)
    texts = {cell: INVALID_XML_CHARACTERS.sub(" ", str(cell)) for cell in set(cells)}
    return np.array([texts[cell] for cell in cells], object)
