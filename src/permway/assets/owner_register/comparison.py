"""Turns the pairs of rows and assets into changes, with the register as the old state."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from permway.arrays import BoolArray, FloatArray
from permway.assets.inventory import Comparison, Inventory, create_change, describe_pairing, describe_residuals
from permway.assets.owner_register.class_map import build_type_mappings, describe_types, read_class_map
from permway.assets.owner_register.coverage import select_covered_by_chainage, select_covered_on_map
from permway.assets.owner_register.matching import RegisterMatching, match_register
from permway.assets.owner_register.reading import Register
from permway.assets.owner_register.untidy_rows import RowSequence
from permway.assets.pairing import Candidates, get_class_key
from permway.survey.asset_records import COUNTED_STATUSES, AssetChange, Change
from permway.survey.records import Fact, Notice
from permway.survey.register_records import RegisterRow, RegisterSheet

# Chosen by inspection.
MAX_NOTICES_PER_CODE = 20
MIN_OUTLIER_DISTANCE_M = 500.0
MAX_TIED_COST = 0.1  # two rows fit an asset equally if their costs differ by less
SIDE_NAMES = {-1: "left", 0: "", 1: "right"}


def compare_register(
    register: Register,
    survey: Inventory,
    class_map: Path | None,
    line: str | None,
    track: str,
    source: Inventory | None,
) -> Comparison:
    """`track` is the survey's name for its line. `source` is the survey that the register was exported from, if any."""
    given, notices = read_class_map(class_map, survey.class_names) if class_map else ({}, [])
    matching = match_register(register, survey, given, line, track)
    builder = _ChangeBuilder(register, survey, matching, source)
    changes = [*builder.iter_row_changes(), *builder.iter_unlisted_changes()]

    pairs, names = matching.pairs, matching.type_column.names
    class_by_row = dict(
        zip(pairs.old_indices.tolist(), survey.points.class_names[pairs.new_indices].tolist(), strict=True)
    )
    indices = sorted(
        {*class_by_row, *np.flatnonzero(matching.locations.view_counts).tolist()} - builder.exclusions.keys()
    )
    mappings = build_type_mappings(
        [names[index] for index in indices],
        [class_by_row.get(index, "") for index in indices],
        matching.classes_by_type,
        given.keys(),
        survey.class_names,
    )
    records: list[object] = [*_describe_locations(register, matching), *notices, *mappings]
    if not any(names):
        message = "No column is headed 'class' or 'type', so its rows count as check points."
        records.append(Notice("register_without_classes", register.path.name, message))
    else:
        records += describe_types(mappings, matching.type_column.heading)
        if not any(matching.classes_by_type.values()):
            message = (
                "None of its types stands where one of the survey's classes does "
                f"({', '.join(survey.class_names.values())}). "
                "Check that it is of this line, or fill in class_map.csv and give it with --class-map."
            )
            records.append(Notice("register_types_unmatched", register.path.name, message))
    records += [*_truncate_notices(builder.notices), *_iter_stored_rows(register, builder.exclusions)]
    return Comparison(changes, builder.offset_m, records)


def swap_roles(comparison: Comparison) -> Comparison:
    """Return the comparison with the register as the new state."""
    opposites: dict[Change, Change] = {"missing": "new", "new": "missing"}
    changes = [
        replace(
            change,
            change=opposites.get(change.change, change.change),
            old_id=change.new_id,
            new_id=change.old_id,
            old_image_name=change.new_image_name,
            new_image_name="",
            residual_east_m=change.residual_east_m and -change.residual_east_m,
            residual_north_m=change.residual_north_m and -change.residual_north_m,
        )
        for change in comparison.changes
    ]
    return replace(comparison, changes=changes, offset_m=-comparison.offset_m)


class _ChangeBuilder:
    def __init__(
        self, register: Register, survey: Inventory, matching: RegisterMatching, source: Inventory | None
    ) -> None:
        self._register, self._survey, self._matching, self._source = register, survey, matching, source
        self._locator, self._locations, pairs = matching.locator, matching.locations, matching.pairs
        self._type_names = matching.type_column.names
        self._pair_by_row = dict(zip(pairs.old_indices.tolist(), range(len(pairs)), strict=True))
        self._pair_by_asset = dict(zip(pairs.new_indices.tolist(), range(len(pairs)), strict=True))
        self._has_types = any(self._type_names)
        self.offset_m = self._locations.pairing.offset_m if self._locations.pairing else np.zeros(2)
        self.notices: list[Notice] = []
        self.exclusions: dict[int, str] = {}  # by row index: why it was not compared
        is_located = self._locator.is_on_line & (self._locator.has_coordinates | self._locator.uses_chainage)
        self._sequence = RowSequence(self._locations.positions_m, self._locations.view_counts > 0, is_located)
        self._unlocated = np.flatnonzero(self._locator.is_on_line & ~is_located).tolist()
        self._exclude_untidy_rows()

    def iter_row_changes(self) -> Iterator[AssetChange]:
        for index, name in enumerate(self._type_names):
            is_doubtful = self._register.get_export_cell(index, "status") == "doubtful"
            if reason := self._register.explain_export_exclusion(index):
                self.exclusions[index] = reason
            elif is_doubtful and not self._is_paired_with_counted(index):
                self.exclusions[index] = "It is doubtful in the survey that the register was exported from."
            if index in self.exclusions:
                continue
            change = self._compare_pair(index) if index in self._pair_by_row else self._classify_unpaired_row(index)
            if self._has_types and not name and self._locator.is_on_line[index]:
                outcome = (
                    f"It was paired with {change.class_name} {change.new_id}" if change.new_id else "It is not covered"
                )
                self._add_notice("register_row_without_type", index, f"It has no type. {outcome}.")
            yield replace(change, old_id=self._register.get_label(index), register_row_id=index + 1)

    def iter_unlisted_changes(self) -> Iterator[AssetChange]:
        """Yield the counted assets that have no row."""
        assets, class_keys = self._survey.assets, self._survey.points.class_names
        is_unlisted = np.array(
            [asset.status in COUNTED_STATUSES and (self._has_types or asset.parent_id is None) for asset in assets],
            bool,
        )
        is_unlisted[self._matching.pairs.new_indices] = False
        is_class_listed = np.isin(class_keys, [key for keys in self._matching.classes_by_type.values() for key in keys])
        reasons = self._explain_no_coverage(is_unlisted, is_class_listed)
        is_new = is_unlisted & np.array([not reason for reason in reasons], bool)
        remarks = dict.fromkeys(np.flatnonzero(is_new).tolist(), "The register has no row for it.")
        for index in self._unlocated:
            possible = np.flatnonzero(is_new & self._select_possible_assets(index)).tolist()
            for asset_index in possible:
                remarks[asset_index] = f"It may be {self._register.get_label(index)}, which has no valid position."
            if len(possible) == 1:
                reasons[possible[0]], is_new[possible[0]] = remarks[possible[0]], False
        for index in np.flatnonzero(is_unlisted).tolist():
            asset = assets[index]
            change = (
                create_change("new", asset, remarks[index])
                if is_new[index]
                else create_change("not_covered", asset, reasons[index])
            )
            yield replace(change, new_id=str(asset.id), new_image_name=asset.image_name)

    def _exclude_untidy_rows(self) -> None:
        outliers = [
            index for index in self._sequence.iter_outliers(MIN_OUTLIER_DISTANCE_M) if index not in self._pair_by_row
        ]
        for index in self._unlocated:
            error = self._locator.track_positions.errors.get(index)
            self.exclusions[index] = (
                f"It has no valid position, so it was not compared.{f' {error.message}' if error else ''}"
            )
            self._add_notice("register_entry_without_position", index, self.exclusions[index])
        for index in outliers:
            self._add_notice(
                "register_row_out_of_sequence",
                index,
                "It is far from the rows before and after it. Check its position.",
            )
        self._unlocated += outliers
        for group in self._matching.repeat_groups:
            original = next((index for index in group if index in self._pair_by_row), group[0])
            for index in group:
                if (
                    index != original
                    and index not in self._pair_by_row
                    and not {index, original} & self.exclusions.keys()
                ):
                    self.exclusions[index] = (
                        f"It repeats {self._register.format_line(original)}, so it was not compared."
                    )
                    self._add_notice("register_row_repeated", index, self.exclusions[index])

    def _add_notice(self, code: str, row_index: int, message: str) -> None:
        register = self._register
        parts = register.path.name, register.format_line(row_index), register.get_label(row_index)
        self.notices.append(Notice(code, ", ".join(dict.fromkeys(parts)), message))

    def _is_paired_with_counted(self, row_index: int) -> bool:
        pair_index = self._pair_by_row.get(row_index)
        return (
            pair_index is not None and not self._survey.points.is_doubtful[self._matching.pairs.new_indices[pair_index]]
        )

    def _get_class_keys(self, row_index: int) -> list[str]:
        return self._matching.classes_by_type.get(get_class_key(self._type_names[row_index]), [])

    def _compare_pair(self, row_index: int) -> AssetChange:
        pairs, pair_index = self._matching.pairs, self._pair_by_row[row_index]
        asset, residual_m = self._survey.assets[pairs.new_indices[pair_index]], pairs.residuals_m[pair_index]
        change = create_change("unchanged", asset, "Doubtful in the survey." if asset.status == "doubtful" else "")
        change = replace(
            change,
            new_id=str(asset.id),
            new_image_name=asset.image_name,
            residual_m=round(_get_length_m(residual_m), 2),
        )
        listed_class = self._survey.class_names.get(get_class_key(self._type_names[row_index]), asset.class_name)
        if listed_class != asset.class_name and get_class_key(listed_class) in self._get_class_keys(row_index):
            remark = f"Its class differs: {listed_class} in the register, {asset.class_name} in the survey."
            self._add_notice("class_differs", row_index, remark)
            change = replace(change, old_class=listed_class, remark=f"{change.remark} {remark}".strip())
        if self._locator.uses_chainage[row_index]:
            return change
        east_m, north_m = residual_m.round(2).tolist()
        return replace(change, residual_east_m=east_m, residual_north_m=north_m)

    def _classify_unpaired_row(self, row_index: int) -> AssetChange:
        type_name, view_count = self._type_names[row_index], int(self._locations.view_counts[row_index])
        class_names = [self._survey.class_names[key] for key in self._get_class_keys(row_index)]
        if not self._locator.is_on_line[row_index]:
            reason = "It is on another line."
        elif not view_count:
            reason = "The survey does not reach this place."
        elif self._has_types and not class_names:
            reason = "The survey did not look for this type." if type_name else "It has no type."
        else:
            reasons = (
                self._survey.area.explain_no_coverage(name, view_count, "survey") for name in class_names or [""]
            )
            reason = next(filter(None, reasons), "")
        remark = reason or " ".join(self._explain_absence(row_index, view_count))
        change = AssetChange(
            "not_covered" if reason else "missing", next(iter(class_names), type_name), None, None, remark=remark
        )
        return self._add_row_position(change, row_index)

    def _explain_absence(self, row_index: int, view_count: int) -> Iterator[str]:
        assets, pairs = self._survey.assets, self._matching.pairs
        same_class, nearby = (
            _select_row(each, row_index) for each in (self._matching.candidates, self._locations.candidates)
        )
        if rejected := [assets[index] for index in same_class.new_indices if assets[index].status == "rejected"]:
            yield f"The survey's {rejected[0].class_name} {rejected[0].id} here was rejected in its review."
        else:
            yield f"Not in any of the {view_count} photos of this place."
        for asset_index, cost in zip(same_class.new_indices.tolist(), same_class.costs, strict=True):
            pair_index = self._pair_by_asset.get(asset_index)
            if pair_index is not None and cost < pairs.costs[pair_index] + MAX_TIED_COST:
                label = self._register.get_label(pairs.old_indices[pair_index])
                yield f"It may be {label} instead, whose position fits no better."
        for asset_index in nearby.new_indices.tolist():
            asset = assets[asset_index]
            if asset_index not in self._pair_by_asset and asset.status in COUNTED_STATUSES:
                yield f"The survey has {asset.class_name} {asset.id} here."

    def _add_row_position(self, change: AssetChange, row_index: int) -> AssetChange:
        """The chainage and side are the register's own, by which the owner knows the asset."""
        route, points, alignment = self._survey.route, self._locator.track_positions.points, self._locations.alignment
        position_m = self._locations.positions_m[row_index] - self.offset_m
        if self._locator.has_coordinates[row_index]:
            latitude, longitude = self._register.degrees[row_index].tolist()
            change = replace(change, latitude=latitude, longitude=longitude)
            if not (route and self._locations.view_counts[row_index]):
                return change
            distance_m, offset_m = np.ravel(route.locate_points([latitude], [longitude])).tolist()
            chainage_m = float(route.scale.to_chainage_m(distance_m)) if route.scale else None
            side = int(np.sign(offset_m))
        else:
            if np.isfinite(position_m).all():
                latitude, longitude = map(float, self._survey.grid.to_degrees(*position_m))
                change = replace(change, latitude=latitude, longitude=longitude)
            chainage_m, side = (
                points.chainages_m[row_index],
                points.sides[row_index] * (alignment.side_factor if alignment else 1),
            )
            offset_m = side * points.offsets_m[row_index] if side else np.nan
        if route and chainage_m is not None and np.isfinite(chainage_m):
            change = replace(change, chainage=route.notation.format(chainage_m), chainage_m=round(chainage_m, 2))
        return replace(change, side=SIDE_NAMES[side], offset_m=round(offset_m, 2) if np.isfinite(offset_m) else None)

    def _explain_no_coverage(self, is_unlisted: BoolArray, is_class_listed: BoolArray) -> list[str]:
        """Return, for each asset, why the lack of a row proves nothing, or nothing if it does."""
        survey, locator, alignment = self._survey, self._locator, self._locations.alignment
        if self._source:
            view_counts = self._source.count_views(survey.points.positions_m - self.offset_m)
            return [
                self._source.area.explain_no_coverage(asset.class_name, view_count, "register's own survey")
                for asset, view_count in zip(survey.assets, view_counts, strict=True)
            ]
        is_tested, is_covered = is_unlisted & is_class_listed, np.zeros(len(survey.assets), bool)
        if (has_coordinates := locator.has_coordinates & locator.is_on_line).any():
            is_covered[is_tested] = select_covered_on_map(
                self._locations.positions_m[has_coordinates], survey.points.positions_m[is_tested]
            )
        if alignment:
            order, rows = locator.asset_order, locator.track_positions.points[locator.uses_chainage]
            is_covered[order[is_tested[order]]] |= select_covered_by_chainage(rows, alignment, is_tested[order])
        reasons = np.where(is_covered, "", "The register does not reach this place.")
        return np.where(is_class_listed, reasons, "The register lists no type of this class.").tolist()

    def _select_possible_assets(self, row_index: int) -> BoolArray:
        """Return which assets a row without a valid position could be."""
        survey, alignment = self._survey, self._locations.alignment
        is_possible = np.isin(survey.points.class_names, self._get_class_keys(row_index))
        if alignment and (side := self._locator.track_positions.points.sides[row_index]):
            is_possible[self._locator.asset_order] &= alignment.assets.sides * alignment.side_factor * side >= 0
        return is_possible & self._sequence.select_possible(row_index, survey.points.positions_m)


def _select_row(candidates: Candidates, row_index: int) -> Candidates:
    return candidates[candidates.old_indices == row_index]


def _get_length_m(residual_m: FloatArray) -> float:
    """`residual_m` (2,) has NaN for an offset that the register does not give."""
    return float(np.sqrt(np.nansum(residual_m**2)))


def _describe_locations(register: Register, matching: RegisterMatching) -> Iterator[Fact | Notice]:
    locations, pairs = matching.locations, matching.pairs
    is_by_chainage = matching.locator.uses_chainage[pairs.old_indices]
    if register.coordinates_error:
        message = f"Its chainages were used, since its coordinates could not be: {register.coordinates_error.message}"
        yield Notice("register_coordinates_unused", register.path.name, message)
    if locations.pairing:
        pairing = replace(locations.pairing, residuals_m=pairs.residuals_m[~is_by_chainage])
        yield from describe_pairing(pairing, "from the register to the survey")
    if locations.alignment:
        yield from matching.locator.describe_alignment(locations.alignment)
        if is_by_chainage.any() and not locations.pairing:
            yield describe_residuals(np.array([_get_length_m(each) for each in pairs.residuals_m]))


def _truncate_notices(notices: list[Notice]) -> Iterator[Notice]:
    counts = Counter[str]()
    for notice in notices:
        counts[notice.code] += 1
        if counts[notice.code] <= MAX_NOTICES_PER_CODE:
            yield notice
    for code, count in counts.items():
        if count > MAX_NOTICES_PER_CODE:
            cause = code.removeprefix("register_").replace("_", " ")
            yield Notice(
                code,
                "",
                f"{count - MAX_NOTICES_PER_CODE:,} more of the kind '{cause}'. register.xlsx has a remark on each.",
            )


def _iter_stored_rows(register: Register, exclusions: dict[int, str]) -> Iterator[RegisterSheet | RegisterRow]:
    headings_by_sheet = defaultdict[str, dict[str, None]](dict)
    for row, cells in zip(register.rows, register.cells, strict=True):
        headings_by_sheet[row.sheet] |= dict.fromkeys(cells)
    yield from (
        RegisterSheet(name, tuple(headings), register.is_export) for name, headings in headings_by_sheet.items()
    )
    for index, (row, cells) in enumerate(zip(register.rows, register.cells, strict=True)):
        values = tuple(cells.get(heading, "") for heading in headings_by_sheet[row.sheet])
        yield RegisterRow(index + 1, row.sheet, values, exclusions.get(index, ""))
