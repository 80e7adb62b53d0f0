"""The units in which a ballast survey is shown. The store, the CSV files and the GIS files are always metric."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from permway.report.sheets import Cell, Sheet
from permway.survey.ballast_records import Track
from permway.survey.store import Store

INCH_MM, SHORT_TON_T, CUBIC_YARD_M3 = 25.4, 0.90718474, 0.9144**3  # exact, by definition


@dataclass(frozen=True)
class Unit:
    name: str
    size: float = 1.0  # in the metric unit that it replaces
    extra_decimals: int = 0


# By the metric unit's name in text, or in a column's name.
UNIT_SYSTEMS = {
    "metric": {},
    "us": {
        "mm": Unit("in", INCH_MM, extra_decimals=1),
        "t": Unit("short tons", SHORT_TON_T),
        "tonnes": Unit("short tons", SHORT_TON_T),
        "m³": Unit("yd³", CUBIC_YARD_M3),
        "cubic metres": Unit("cubic yards", CUBIC_YARD_M3),
    },
}
_MILLIMETRES = re.compile(r"(\d+(?:\.\d+)?) mm\b")


@dataclass(frozen=True)
class DisplayUnits:
    """Methods take a value in a metric `unit`. One that this system does not replace is shown as it is."""

    replacements: Mapping[str, Unit] = field(default_factory=dict)

    @classmethod
    def from_name(cls, name: str) -> Self:
        return cls(UNIT_SYSTEMS[name])

    @classmethod
    def read_store(cls, store: Store) -> Self:
        rules = next((tomllib.loads(track.rules) for track in store.stream(Track)), {})
        return cls.from_name(rules.get("display", {}).get("units", "metric"))

    def get_name(self, unit: str) -> str:
        return self._get_unit(unit).name

    def convert_value(self, value: float, unit: str) -> float:
        return value / self._get_unit(unit).size

    def format_number(self, value: float, unit: str, decimals: int = 0) -> str:
        return f"{self.convert_value(value, unit):,.{decimals + self._get_unit(unit).extra_decimals}f}"

    def format_quantity(self, value: float, unit: str, decimals: int = 0) -> str:
        return f"{self.format_number(value, unit, decimals)} {self.get_name(unit)}"

    def convert_reason(self, reason: str) -> str:
        """Convert the millimetres in the stored reason for a verdict."""
        if not self.replacements:
            return reason
        return _MILLIMETRES.sub(lambda match: self.format_quantity(float(match[1]), "mm"), reason)

    def convert_sheet(self, sheet: Sheet) -> Sheet:
        """Convert and rename each column whose name has a replaced unit, as `drop_mm` and `crib_tonnes` do."""
        if not self.replacements:
            return sheet
        pattern = re.compile(rf"\b(?:{'|'.join(self.replacements)})\b")
        names = [column.replace("_", " ") for column in sheet.columns]
        units = [match[0] if (match := pattern.search(name)) else "" for name in names]

        def convert_cell(cell: Cell, column: str, unit: str) -> Cell:
            if isinstance(cell, str):
                return self.convert_reason(cell) if column.endswith(("reason", "remark")) else cell
            return self.convert_value(cell, unit) if unit and isinstance(cell, int | float) else cell

        rows = [tuple(map(convert_cell, row, sheet.columns, units, strict=True)) for row in sheet.rows]
        columns = [pattern.sub(lambda match: self.get_name(match[0]), name).replace(" ", "_") for name in names]
        return replace(sheet, columns=columns, rows=rows)

    def serialize_units(self) -> dict[str, object]:
        """Return the scripts' `data.units`."""
        return {name: asdict(unit) for name, unit in self.replacements.items()}

    def _get_unit(self, unit: str) -> Unit:
        return self.replacements.get(unit) or Unit(unit)
