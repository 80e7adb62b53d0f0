"""The chainages, sides and offsets of a register's rows."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from permway.arrays import FloatArray
from permway.assets.owner_register.columns import LEFT_WORDS, RIGHT_WORDS
from permway.assets.owner_register.reading import CHAINAGE_NAMES
from permway.assets.owner_register.shift import TrackPoints
from permway.errors import InputError
from permway.files.numbers import is_number
from permway.files.tables import Row, normalize_text
from permway.geo.chainage_columns import parse_row_chainage

# The possible units of plain numbers under a heading that names none.
GUESSED_UNITS = {
    "m": "metres",
    "km": "kilometres",
    "mi": "miles",
    "mi.ch": "miles and chains",
    "mi.yd": "miles and yards",
}
# Chosen by inspection.
MAX_OFFSET_M = 50.0  # of the median row from the track; a larger `offset` is in millimetres, or adds to the chainage
MIN_SIDE_FRACTION = 0.5  # of the rows that give a side, for the words left and right to be what the register uses


@dataclass(frozen=True, eq=False)
class TrackPositions:
    """One interpretation of the rows' cells."""

    points: TrackPoints  # a row without a chainage has NaN
    errors: dict[int, InputError]  # by row index
    guessed_unit: str = ""
    side_words: tuple[str, ...] = ()  # those taken for left and right, where the register has words such as Up and Down


def read_track_positions(rows: Sequence[Row]) -> list[TrackPositions]:
    """Return one interpretation or, if the chainages have no stated unit, one for each possible unit."""
    rows = [_use_location_as_chainage(row) for row in rows]
    offsets_m = np.array([_parse_offset_m(row) for row in rows], float)
    chainages_m, errors = _parse_chainages(rows)
    if np.isfinite(offsets_m).any() and np.median(np.abs(offsets_m[np.isfinite(offsets_m)])) > MAX_OFFSET_M:
        if all(row.get_text(name).isdigit() for row in rows for name in ("km", "miles") if row.get_text(name)) and any(
            row.get_text("km") or row.get_text("miles") for row in rows
        ):
            rows = [_rename_column(row, "offset", "chainage_offset") for row in rows]
            (chainages_m, errors), offsets_m = _parse_chainages(rows), np.full(len(rows), np.nan)
        offsets_m /= 1000
    sides, side_words = _parse_sides(rows, offsets_m)
    points = TrackPoints(chainages_m, sides, np.abs(offsets_m), np.full(len(rows), ""))
    if (
        not any(is_number(rows[index].get_text("chainage")) for index in errors)
        or 2 * len(errors) < np.isfinite(chainages_m).sum()
    ):
        return [TrackPositions(points, errors, side_words=side_words)]
    interpretations = []
    for unit, name in GUESSED_UNITS.items():
        chainages_m, unit_errors = _parse_chainages(
            [replace(row, headings={**row.headings, "chainage": f"chainage ({unit})"}) for row in rows]
        )
        interpretations.append(TrackPositions(replace(points, chainages_m=chainages_m), unit_errors, name, side_words))
    return interpretations


def _rename_column(row: Row, old_name: str, new_name: str) -> Row:
    if old_name not in row.headings:
        return row
    return replace(
        row,
        cells={**row.cells, new_name: row.get_text(old_name)},
        headings={**row.headings, new_name: row.headings[old_name]},
    )


def _use_location_as_chainage(row: Row) -> Row:
    is_only_column = CHAINAGE_NAMES & row.headings.keys() == {"location"}
    return _rename_column(row, "location", "chainage") if is_only_column else row


def _parse_chainages(rows: Sequence[Row]) -> tuple[FloatArray, dict[int, InputError]]:
    chainages_m, errors = np.full(len(rows), np.nan), {}
    for index, row in enumerate(rows):
        try:
            if chainage := parse_row_chainage(row):
                chainages_m[index] = chainage.metres
        except InputError as error:
            errors[index] = error
    return chainages_m, errors


def _parse_offset_m(row: Row) -> float | None:
    """A cell such as `3.2 L` has the side too."""
    words = row.get_text("offset").split()
    text = " ".join(word for word in words if normalize_text(word) not in LEFT_WORDS | RIGHT_WORDS)
    with suppress(InputError):
        return replace(row, cells={"offset": text}).get_length_m("offset")
    return None


def _parse_sides(rows: Sequence[Row], offsets_m: FloatArray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the sides (rows,) and, if the register does not say left and right, the words taken for them."""
    words = [normalize_text(row.get_text("side")) for row in rows]
    counts = Counter(filter(None, words))
    # D is droite or derecha beside G or I, and down beside U.
    right_words = RIGHT_WORDS | ({"d"} if counts.keys() & {"g", "i"} else set())
    if counts and sum(counts[word] for word in LEFT_WORDS | right_words) <= MIN_SIDE_FRACTION * counts.total():
        other_words = [word for word, _ in counts.most_common(2)]
        side_by_word = dict(zip(other_words, (-1, 1), strict=False))
        typed_words = {word: row.get_text("side") for word, row in zip(words, rows, strict=True)}
        return np.array([side_by_word.get(word, 0) for word in words]), tuple(map(typed_words.__getitem__, other_words))
    sides = np.sign(np.nan_to_num(offsets_m)).astype(int) * (offsets_m < 0).any()
    for index, (word, row) in enumerate(zip(words, rows, strict=True)):
        row_words = {word, *map(normalize_text, row.get_text("offset").split())}
        if side := bool(row_words & right_words) - bool(row_words & LEFT_WORDS):
            sides[index] = side
    return sides, ()
