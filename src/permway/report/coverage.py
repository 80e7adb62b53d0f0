"""A survey's coverage table, and the lines on the map that ranges of bays follow."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from permway.geo.chainage import parse_chainage
from permway.report.sheets import round_numbers
from permway.survey.ballast_records import Bay
from permway.survey.store import Store
from permway.survey.stretches import CoverageStretch, read_flight_coverage

MIN_GAP_M = 0.7  # the width of a pair of sleepers, as at a rail joint
SET_ASIDE_REASON = "set aside in review"


class BayPath:
    def __init__(self, store: Store) -> None:
        columns = _read_numbers(store, "position_m", "longitude", "latitude")
        self._positions_m, longitudes, self._latitudes = columns[:, np.isfinite(columns[2])]
        self._longitudes = np.unwrap(longitudes, period=360)

    def trace_line(self, start_m: float, end_m: float) -> np.ndarray | None:
        """Return longitudes and latitudes (n, 2), or None if no bay there has a position."""
        first, stop = np.searchsorted(self._positions_m, [start_m, end_m])
        if first == stop and not 0 < first < len(self._positions_m):
            return None
        positions_m = np.r_[start_m, self._positions_m[first:stop], end_m]
        nearby = slice(max(first - 1, 0), stop + 1)
        return np.column_stack(
            [
                np.interp(positions_m, self._positions_m[nearby], each[nearby])
                for each in (self._longitudes, self._latitudes)
            ]
        )


def list_flight_stretches(store: Store) -> list[CoverageStretch]:
    coverage = read_flight_coverage(store)
    return coverage.stretches if coverage else []


def list_bay_stretches(store: Store) -> list[CoverageStretch]:
    """Return the runs of bays that were judged, or unknown for one reason, and the gaps between bays."""
    positions_m, lengths_m, chainages_m = _read_numbers(store, "position_m", "length_m", "chainage_m")
    starts_m, ends_m = positions_m - lengths_m / 2, positions_m + lengths_m / 2
    gap_counts = np.r_[0, np.cumsum(starts_m[1:] - ends_m[:-1] > MIN_GAP_M)].tolist()
    captured, path = store.metadata.captured, BayPath(store)
    sample_chainage = next((text for (text,) in store.stream_fields(Bay, "chainage") if text), None)
    notation = parse_chainage(str(sample_chainage or "0 m"), allow_bare_decimal=True).notation
    direction = -1 if np.nansum(np.sign(np.diff(chainages_m))) < 0 else 1

    def locate_stretch(stretch: CoverageStretch, first: int, last: int) -> CoverageStretch:
        """Its ends take their chainages from the bays at these indices."""
        line = path.trace_line(stretch.start_m, stretch.end_m)
        if line is not None:
            longitude, latitude = line[[(len(line) - 1) // 2, len(line) // 2]].mean(axis=0).tolist()
            stretch = replace(stretch, line=line, latitude=latitude, longitude=longitude)
        offsets_m = np.array([stretch.start_m, stretch.end_m]) - positions_m[[first, last]]
        start_m, end_m = (chainages_m[[first, last]] + direction * offsets_m).tolist()
        if np.isnan(start_m + end_m):
            return stretch
        texts = {"start_chainage": notation.format(start_m), "end_chainage": notation.format(end_m)}
        return replace(stretch, start_chainage_m=start_m, end_chainage_m=end_m, **texts)  # type: ignore[arg-type]

    rows = store.stream_fields(Bay, "verdict", "rule_verdict", "reason", "captured")
    keys = (
        (gap_count, str(reason if rule_verdict == verdict else SET_ASIDE_REASON), "")
        if verdict == "unknown"
        else (gap_count, None, str(day or captured)[:10])
        for gap_count, (verdict, rule_verdict, reason, day) in zip(gap_counts, rows, strict=False)
    )
    stretches, stop = [], 0
    for (_, reason, day), group in groupby(keys):
        first, stop = stop, stop + len(list(group))
        if first and gap_counts[first] > gap_counts[first - 1]:
            gap = CoverageStretch(
                "not_inspected", float(ends_m[first - 1]), float(starts_m[first]), "no bays were found"
            )
            stretches.append(locate_stretch(gap, first - 1, first))
        start_m = stretches[-1].end_m if stretches else float(starts_m[first])
        stretch = CoverageStretch(
            "inspected" if reason is None else "not_inspected", start_m, float(ends_m[stop - 1]), reason or "", day
        )
        stretches.append(locate_stretch(stretch, first, stop - 1))
    return stretches


def _read_numbers(store: Store, *field_names: str) -> np.ndarray:
    """Return the bays' values (fields, bays), in order along the track, as the sheet rounds them. None is NaN."""
    columns = np.array(store.read_fields(Bay, *field_names), float).reshape(-1, len(field_names)).T
    return np.array([round_numbers(each, name) for each, name in zip(columns, field_names, strict=True)])
