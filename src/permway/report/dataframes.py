"""A sheet as a pandas or GeoPandas data frame. Both libraries are in the `dataframes` extra."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, get_type_hints

from permway.report.sheets import SheetSpec, get_export_columns
from permway.survey.store import Store

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from pandas import DataFrame

# Every other field is text. Dtypes follow the annotations, so a column that is empty in one survey keeps its dtype.
_DTYPE_BY_FIELD_TYPE: dict[object, str] = {
    bool: "bool",
    bool | None: "boolean",
    int: "int64",
    int | None: "Int64",
    float: "float64",
    float | None: "float64",
}


def read_dataframe(store: Store, sheet_spec: SheetSpec) -> DataFrame:
    pandas = _import_optional("pandas")
    field_types = get_type_hints(sheet_spec.record_type)
    dtypes = {
        column: _DTYPE_BY_FIELD_TYPE.get(field_types[attribute], "str")
        for column, attribute in get_export_columns(sheet_spec.record_type).items()
    }
    sheet = sheet_spec.read_sheet(store)
    dtypes = dict.fromkeys(sheet.columns, "str") | dtypes  # An appended column is text.
    return pandas.DataFrame(sheet.rows, columns=sheet.columns, dtype=object).astype(dtypes)


def read_geodataframe(store: Store, sheet_spec: SheetSpec) -> GeoDataFrame:
    geopandas = _import_optional("geopandas")
    table = read_dataframe(store, sheet_spec)
    points = geopandas.points_from_xy(table["longitude"], table["latitude"], crs="EPSG:4326")
    points[table["latitude"].isna().to_numpy()] = None
    return geopandas.GeoDataFrame(table, geometry=points)


def _import_optional(module_name: str) -> ModuleType:
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        message = f"{error.name} is not installed. Install permway with its `dataframes` extra."
        raise ModuleNotFoundError(message, name=error.name) from None
