"""Tells the reader how well a coordinate system's datum is tied to WGS 84, and adds that to the uncertainty."""

from collections.abc import Iterable, Iterator

from pyproj.datadir import get_user_data_dir  # type: ignore[attr-defined]

from permway.geo.crs import DatumShift, find_datum_shift, parse_crs
from permway.survey.records import Fact, Notice

RADIUS_95_PER_RMS = 1.73  # of a circular normal distribution; PROJ's accuracy is taken as its RMS radius


def assess_datums(crs_names: Iterable[str | None], latitude: float, longitude: float) -> tuple[float, list[Notice]]:
    """Return the 95 % radius that the least accurate of the datums adds at this position, and a notice for each."""
    found = (find_datum_shift(name, latitude, longitude) for name in dict.fromkeys(crs_names) if name)
    shifts = list(dict.fromkeys(filter(None, found)))
    notices = [
        Notice("datum_shift", "", describe_datum_shift(shift, "That is included in each asset's uncertainty."))
        for shift in shifts
    ]
    return round(RADIUS_95_PER_RMS * max((shift.accuracy_m for shift in shifts), default=0), 2), notices


def describe_datum_shift(shift: DatumShift, consequence: str) -> str:
    text = f"The datum {shift.datum_name} is tied to WGS 84 only to about {shift.accuracy_m:g} m. {consequence}"
    if not shift.missing_grid_urls:
        return text
    files = " or ".join(shift.missing_grid_urls)
    return f"{text} For a better conversion, download {files}, put it in {get_user_data_dir()}, and survey again."


def describe_grid_unit(crs: str) -> Iterator[Fact]:
    if crs and (axis := parse_crs(crs).axis_info[0]).unit_conversion_factor != 1:
        text = f"{axis.unit_name}: that of easting_m and northing_m, and of heights read with no unit"
        yield Fact("grid_unit", "Unit of the grid", text, headline=True)
