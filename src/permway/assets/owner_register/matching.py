"""Pairs a register's rows with a survey's assets, inferring the classes of its types on the way."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from permway.arrays import BoolArray
from permway.assets.inventory import Inventory
from permway.assets.owner_register.class_inference import ClassesByType, Evidence, infer_classes
from permway.assets.owner_register.class_map import TypeColumn, choose_type_column, list_type_columns
from permway.assets.owner_register.locator import NO_CLASS, RowLocations, RowLocator
from permway.assets.owner_register.reading import Register
from permway.assets.owner_register.untidy_rows import group_repeats
from permway.assets.pairing import Candidates, is_comparable, select_pairs
from permway.survey.asset_records import COUNTED_STATUSES

PART_COST = 0.4  # A row with no type is more likely a mast than the weights on it.


@dataclass(frozen=True, eq=False)
class RegisterMatching:
    locator: RowLocator
    locations: RowLocations
    type_column: TypeColumn
    classes_by_type: ClassesByType
    candidates: Candidates  # those of `locations` whose classes agree, rejected assets included
    pairs: Candidates
    repeat_groups: list[list[int]]


def match_register(
    register: Register, survey: Inventory, given: ClassesByType, line: str | None, track: str
) -> RegisterMatching:
    """`given` is the user's class map. Positions give the classes, and the classes then give better positions."""
    known = {key: [key] for key in survey.class_names} | given
    columns, locator = list_type_columns(register), RowLocator(register, survey)
    empty = Candidates(np.arange(0), np.arange(0), np.zeros((0, 2)), np.zeros(0))
    column = choose_type_column(columns, known, Evidence(empty, survey.points.class_names, np.zeros(0, bool), 0))
    row_classes = _get_row_classes(column, known, default="")
    locator.choose_rows(row_classes, column.keys, line, track)
    locations = locator.locate_rows(row_classes)
    column = choose_type_column(
        columns, known, _collect_evidence(survey, locations, np.zeros(len(register.rows), bool))
    )

    type_keys = column.keys
    known = {key: known[key] for key in dict.fromkeys(type_keys) if key in known}
    repeat_groups = group_repeats(register, locator.track_positions.points, type_keys, locations.positions_m)
    is_repeat = np.isin(np.arange(len(type_keys)), [index for group in repeat_groups for index in group[1:]])
    classes_by_type = infer_classes(column.names, _collect_evidence(survey, locations, is_repeat), known, given)
    row_classes = _get_row_classes(column, classes_by_type, default=NO_CLASS)
    if (row_classes != NO_CLASS).any():
        locations = locator.locate_rows(row_classes)
        classes_by_type = infer_classes(column.names, _collect_evidence(survey, locations, is_repeat), known, given)
    if locations.alignment:
        locator.validate_fit(locations.alignment, row_classes)

    is_untyped = np.array(type_keys) == ""
    is_part = np.array([asset.parent_id is not None for asset in survey.assets], bool)
    candidates = locations.candidates
    is_allowed = [
        class_key in classes_by_type.get(type_keys[index], ()) or is_untyped[index]
        for index, class_key in zip(
            candidates.old_indices, survey.points.class_names[candidates.new_indices], strict=True
        )
    ]
    candidates = candidates[np.array(is_allowed, bool) & ~(is_untyped.all() & is_part[candidates.new_indices])]
    is_usable = np.array([not register.explain_export_exclusion(index) for index in candidates.old_indices], bool)
    is_usable &= np.array([is_comparable(survey.assets[index]) for index in candidates.new_indices], bool)
    usable = candidates[is_usable]
    # Untidy rows get only the assets that the tidy ones leave.
    first = select_pairs(usable[~(is_repeat | is_untyped)[usable.old_indices]])
    rest = usable[~np.isin(usable.old_indices, first.old_indices) & ~np.isin(usable.new_indices, first.new_indices)]
    second = select_pairs(replace(rest, costs=rest.costs + PART_COST * is_part[rest.new_indices]))
    pairs = Candidates.concatenate([first, second])
    return RegisterMatching(locator, locations, column, classes_by_type, candidates, pairs, repeat_groups)


def _get_row_classes(column: TypeColumn, classes_by_type: ClassesByType, default: str) -> NDArray[np.str_]:
    """Return the classes (rows,) for RowLocator. A row with no type, or a type of several classes, may be of any."""
    class_by_type = {"": ""}
    for type_key, class_keys in classes_by_type.items():
        class_by_type[type_key] = "" if len(class_keys) > 1 else next(iter(class_keys), NO_CLASS)
    return np.array([class_by_type.get(key, default) for key in column.keys], str)


def _collect_evidence(survey: Inventory, locations: RowLocations, is_repeat: BoolArray) -> Evidence:
    is_counted = np.array([asset.status in COUNTED_STATUSES for asset in survey.assets], bool)
    candidates = locations.candidates
    extent_m = np.hypot(*np.ptp(survey.points.positions_m, axis=0)) if survey.assets else 0
    return Evidence(
        candidates[is_counted[candidates.new_indices] & ~is_repeat[candidates.old_indices]],
        np.where(is_counted, survey.points.class_names, ""),
        (locations.view_counts >= (survey.area.get_min_view_count("") or 1)) & ~is_repeat,
        locations.tolerance_m / max(extent_m, locations.tolerance_m),
    )
