"""Chooses, in a register of several lines, the rows of the line that was surveyed."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from permway.arrays import BoolArray
from permway.assets.owner_register.shift import TrackPoints
from permway.assets.owner_register.track_alignment import TrackAlignment
from permway.assets.pairing import get_class_key
from permway.errors import InputError
from permway.files.tables import Row

# Chosen by inspection.
MIN_PAIRED_FRACTION = 0.5  # of a further line's rows, with the assets that remain
MIN_SHEET_ROW_COUNT = 5  # a sheet with fewer rows to test is not taken for another line
MIN_NAMED_SCORE_RATIO = 0.5  # to the best, for the line that the survey's track names
AMBIGUOUS_SCORE_RATIO = 0.9
MAX_LISTED_LINES = 10


def select_named_line(rows: Sequence[Row], line: str, path: Path) -> BoolArray:
    """Return which rows are of `line`, by the line column or the sheet's name. An empty cell is of any line."""
    names = [row.get_text("line") if "line" in row.headings else row.sheet for row in rows]
    is_named = np.array([get_class_key(name) == get_class_key(line) for name in names])
    if not is_named.any():
        listed = ", ".join(list(dict.fromkeys(filter(None, names)))[:MAX_LISTED_LINES])
        remedy = f"Give one of {listed}." if listed else "It has no column headed 'line'."
        raise InputError(f"no row is of the line {line!r}. {remedy}", path=path, parameter="line")
    return is_named | (np.array(names) == "")


def select_surveyed_lines(
    rows: Sequence[Row],
    points: TrackPoints,
    type_keys: NDArray[np.str_],
    track: str,
    align_points: Callable[[TrackPoints], TrackAlignment],
) -> BoolArray:
    """Return which rows are of the line that fits best, or of others that fit the remaining assets, as Up and Down do.

    Without a line column, sheets may be lines. `track` is the survey's name for its line.
    """
    names = np.array([row.get_text("line") for row in rows], str)
    # A column of mostly distinct values numbers the rows.
    has_line_column = 1 < len(set(names) - {""}) <= len(rows) / 2
    if not has_line_column:
        names = np.array([row.sheet for row in rows], str)
    name_by_key = {_get_line_key(name): name for name in sorted(set(names.tolist()) - {""})}
    if len(name_by_key) < 2:
        return np.ones(len(rows), bool)
    keys = np.array([_get_line_key(name) for name in names.tolist()], str)
    alignments = {key: align_points(points[keys == key]) for key in name_by_key}
    ranked = sorted(alignments, key=lambda key: -alignments[key].fit.score)
    best_score = alignments[ranked[0]].fit.score
    track_keys = {_get_line_key(word) for word in [track, *re.split(r"[\s,;]+", track)]}
    named = [
        key for key in ranked if key in track_keys and alignments[key].fit.score >= MIN_NAMED_SCORE_RATIO * best_score
    ]
    best_key = (named or ranked)[0]

    alignment, is_selected = alignments[best_key], np.isin(keys, [best_key, ""])
    is_available = np.ones(len(alignment.assets), bool)
    is_available[alignment.pair_rows(points[keys == best_key]).new_indices] = False
    for key in (key for key in ranked if key != best_key):
        is_tested = (keys == key) & alignment.select_in_range(points)
        if not has_line_column:  # A sheet of other types is another discipline's.
            is_tested &= np.isin(type_keys, type_keys[keys == best_key])
        pairs = alignment.pair_rows(points[is_tested], is_available)
        is_untestable = not has_line_column and is_tested.sum() < MIN_SHEET_ROW_COUNT
        if is_untestable or len(pairs) >= max(MIN_PAIRED_FRACTION * is_tested.sum(), 2):
            is_selected |= keys == key
            is_available[pairs.new_indices] = False
        elif not named and alignments[key].fit.score > AMBIGUOUS_SCORE_RATIO * best_score > 0:
            message = f"{name_by_key[best_key]} and {name_by_key[key]} fit the survey equally. Choose one with --line."
            raise InputError(message, path=rows[0].path, parameter="line")
    return is_selected


def _get_line_key(name: str) -> str:
    """`009`, `9` and `Line 9` are one line."""
    return get_class_key(re.sub(r"(?i)\b(?:line|linia|ligne|strecke)\b(?=.*\w)|\b0+(?=\d)", "", name))
