"""Locates a register's rows in a survey: by their coordinates or else by chainage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from permway.arrays import BoolArray, FloatArray, IndexArray, get_column
from permway.assets.inventory import Inventory
from permway.assets.owner_register.lines import select_named_line, select_surveyed_lines
from permway.assets.owner_register.reading import Register
from permway.assets.owner_register.shift import MAX_SHIFT_M, TrackPoints
from permway.assets.owner_register.track_alignment import TrackAlignment, align_rows
from permway.assets.owner_register.track_positions import TrackPositions, read_track_positions
from permway.assets.pairing import Candidates, Pairing, PointSet, find_candidates, is_comparable, pair_points
from permway.errors import InputError
from permway.survey.records import Fact, Notice

NO_CLASS = "-"  # no class has this key
SIDE_MARGIN_M = 1.5  # an asset this near to the centreline is on either side: half a structure gauge's width
MIN_TESTED_ROW_COUNT = 5  # with fewer rows in the survey, a poor fit may be real change


@dataclass(frozen=True, eq=False)
class RowLocations:
    candidates: Candidates  # from rows to assets, of any classes
    positions_m: FloatArray  # (rows, 2), in the survey; NaN if unknown or far from it
    view_counts: IndexArray  # (rows,)
    tolerance_m: float
    pairing: Pairing | None = None  # of the rows with coordinates
    alignment: TrackAlignment | None = None  # of those with a chainage


class RowLocator:
    """Classes are keys, one per row: empty for any class, and NO_CLASS for a type that the survey did not seek."""

    def __init__(self, register: Register, survey: Inventory) -> None:
        self._register, self._survey = register, survey
        self.is_on_line = np.ones(len(register.rows), bool)
        self.has_coordinates = np.isfinite(register.degrees).all(axis=1)
        self._map_positions_m = np.column_stack(survey.grid.to_metres(*register.degrees.T))
        self.has_coordinates &= np.isfinite(self._map_positions_m).all(axis=1)
        self._interpretations = read_track_positions(register.rows)
        self.track_positions = self._interpretations[0]
        self.uses_chainage = np.zeros(len(register.rows), bool)
        self.asset_order = np.arange(0)  # the assets' indices, by chainage

    def choose_rows(self, classes: NDArray[np.str_], type_keys: Sequence[str], line: str | None, track: str) -> None:
        """Decide the unit of the chainages and the surveyed line. Raise InputError if no row can be located."""
        register, route = self._register, self._survey.route
        if line:
            self.is_on_line = select_named_line(register.rows, line, register.path)
        is_needed = any(
            (np.isfinite(each.points.chainages_m) & ~self.has_coordinates).any() for each in self._interpretations
        )
        if not (is_needed or self.has_coordinates.any()):
            message = "holds no positions. Give a register with a row or a point for each asset."
            raise next(iter(self.track_positions.errors.values()), InputError(message, path=register.path))
        if not (is_needed and route and route.scale and self._survey.assets):
            if not self.has_coordinates.any():
                raise register.coordinates_error or self._create_survey_error()
            return
        self._assets, self.asset_order = _build_asset_points(self._survey)
        choices = [self._choose_lines(each, classes, type_keys, line, track) for each in self._interpretations]
        _, self.track_positions, is_selected = max(choices, key=lambda choice: choice[0])
        self.uses_chainage = np.isfinite(self.track_positions.points.chainages_m) & ~self.has_coordinates
        self.is_on_line &= is_selected | self.has_coordinates
        self.uses_chainage &= self.is_on_line

    def locate_rows(self, classes: NDArray[np.str_]) -> RowLocations:
        survey, positions_m = self._survey, np.full((len(classes), 2), np.nan)
        parts, tolerances_m, pairing, alignment = [], [0.0], None, None
        view_counts = np.zeros(len(classes), np.intp)
        if len(indices := np.flatnonzero(self.has_coordinates & self.is_on_line)):
            rows = PointSet(
                self._map_positions_m[indices], classes[indices], np.zeros(len(indices)), np.zeros(len(indices), bool)
            )
            assets = survey.points[np.array([is_comparable(asset) for asset in survey.assets], bool)]
            if 2 * (rows.class_names == "").sum() > len(rows):
                rows, assets = (replace(each, class_names=np.full(len(each), "")) for each in (rows, assets))
            pairing = pair_points(rows, assets)
            candidates = find_candidates(rows, survey.points, pairing.offset_m, pairing.tolerance_m)
            parts.append(replace(candidates, old_indices=indices[candidates.old_indices]))
            positions_m[indices] = rows.positions_m + pairing.offset_m
            view_counts[indices] = survey.count_views(positions_m[indices])
            tolerances_m.append(pairing.tolerance_m)
        if len(indices := np.flatnonzero(self.uses_chainage)):
            points = replace(self.track_positions.points, class_names=classes)
            alignment = self._align_points(self.track_positions, points[self._select_aligned(classes)])
            candidates = alignment.find_candidates(points[indices])
            asset_indices = self.asset_order[candidates.new_indices]
            costs = candidates.costs + survey.points.is_doubtful[asset_indices]
            parts.append(Candidates(indices[candidates.old_indices], asset_indices, candidates.residuals_m, costs))
            positions_m[indices], view_counts[indices] = self._place_rows(alignment, points[indices])
            tolerances_m.append(alignment.along_tolerance_m)
        if not parts:
            raise self._create_range_error()
        return RowLocations(
            Candidates.concatenate(parts), positions_m, view_counts, max(tolerances_m), pairing, alignment
        )

    def validate_fit(self, alignment: TrackAlignment, classes: NDArray[np.str_]) -> None:
        """Raise InputError if the register's chainages are not those of the surveyed track."""
        points = self.track_positions.points
        is_in_range = alignment.select_in_range(points) & np.isfinite(points.chainages_m) & self.is_on_line
        if not is_in_range.any() and not self.has_coordinates.any():
            raise self._create_range_error()
        row_classes = classes[is_in_range & (classes != NO_CLASS)]
        is_listed = np.isin(alignment.assets.class_names, row_classes) | ("" in row_classes)
        count = min(len(row_classes), int((is_listed & ~self._survey.points.is_doubtful[self.asset_order]).sum()))
        if count >= MIN_TESTED_ROW_COUNT and not alignment.fit.is_significant(count):
            raise InputError(
                f"its chainages and sides don't fit the survey's assets at any shift of up to {MAX_SHIFT_M} m. "
                "Check that it is of this line, and that the survey's chainage is right and rises the same way.",
                path=self._register.path,
            )

    def describe_alignment(self, alignment: TrackAlignment) -> Iterator[Fact | Notice]:
        positions, name, shifts_m = self.track_positions, self._register.path.name, alignment.fit.shifts_m
        if not alignment.pair_count:
            yield Notice("no_common_offset", "", "Too few rows were paired by chainage to remove a common shift.")
        else:
            text = f"{np.median(shifts_m):+.1f} m from the register's chainage to the survey's"
            if np.ptp(shifts_m) > alignment.along_tolerance_m:
                text += f", varying from {shifts_m.min():+.0f} to {shifts_m.max():+.0f} m"
            yield Fact("chainage_shift", "Common shift", text, headline=True)
        yield Fact("same_chainage_within", "Same chainage within", f"{alignment.along_tolerance_m:.1f} m")
        if (difference_m := alignment.fit.second_best_m) is not None:
            message = (
                "The assets are so evenly spaced that a shift of "
                f"{np.median(shifts_m) + difference_m:+.0f} m fits almost "
                "as well. Check one structure's number on site, or add rows such as signals."
            )
            yield Notice("chainage_shift_ambiguous", name, message)
        if positions.guessed_unit:
            yield Fact("register_unit", "Chainages read as", positions.guessed_unit, headline=True)
        if positions.side_words:
            sides = ("left", "right")[:: alignment.side_factor or 1]
            text = ", ".join(f"{word} is {side}" for word, side in zip(positions.side_words, sides, strict=False))
            yield Fact("register_sides", "Sides", text if alignment.side_factor else "not used", headline=True)
        elif alignment.side_factor < 0:
            message = "Its left and right fit only when swapped, so they were taken to face falling chainage."
            yield Notice("register_sides_swapped", name, message)
        if not self.is_on_line.all():
            rows = (row for row, is_on_line in zip(self._register.rows, self.is_on_line, strict=True) if is_on_line)
            names = dict.fromkeys(row.get_text("line") if "line" in row.headings else row.sheet for row in rows)
            yield Fact("register_line", "Line compared", ", ".join(filter(None, names)), headline=True)

    def _choose_lines(
        self,
        positions: TrackPositions,
        classes: NDArray[np.str_],
        type_keys: Sequence[str],
        line: str | None,
        track: str,
    ) -> tuple[float, TrackPositions, BoolArray]:
        """Return the score of one interpretation, the interpretation, and which rows are of the surveyed line."""
        points, is_selected = replace(positions.points, class_names=classes), self.is_on_line.copy()
        indices = np.flatnonzero(np.isfinite(points.chainages_m) & self.is_on_line)
        align_points = partial(self._align_points, positions)
        if not line:
            rows = [self._register.rows[index] for index in indices]
            is_selected[indices] = select_surveyed_lines(
                rows, points[indices], np.array(type_keys)[indices], track, align_points
            )
        is_only_choice = len(self._interpretations) == 1
        return (
            0.0 if is_only_choice else align_points(points[indices[is_selected[indices]]]).fit.score,
            positions,
            is_selected,
        )

    def _select_aligned(self, classes: NDArray[np.str_]) -> BoolArray:
        """A row with coordinates is not paired by its chainage, but that still shows the shift."""
        return np.isfinite(self.track_positions.points.chainages_m) & self.is_on_line & (classes != NO_CLASS)

    def _align_points(self, positions: TrackPositions, points: TrackPoints) -> TrackAlignment:
        extra_tolerances_m = self._survey.points.extra_tolerances_m[self.asset_order]
        return align_rows(points, self._assets, extra_tolerances_m, are_sides_named=not positions.side_words)

    def _place_rows(self, alignment: TrackAlignment, rows: TrackPoints) -> tuple[FloatArray, IndexArray]:
        """Return positions (rows, 2) and view counts (rows,). A row with no side needs views of both."""
        route, rows = self._survey.route, alignment.to_survey(rows)
        assert route and route.scale
        first_m, last_m = alignment.assets.chainages_m[[0, -1]] + (-MAX_SHIFT_M, MAX_SHIFT_M)
        distances_m = np.full((len(rows), 2), np.nan)  # the first and the last, since a jump can repeat a chainage
        for index in np.flatnonzero((rows.chainages_m > first_m) & (rows.chainages_m < last_m)):
            matches_m = route.scale.find_distances_m(rows.chainages_m[index]) or [np.nan]
            distances_m[index] = matches_m[0], matches_m[-1]
        distances_m[(distances_m < -MAX_SHIFT_M) | (distances_m > route.centreline.length_m + MAX_SHIFT_M)] = np.nan
        offsets_m = route.direction * rows.offsets_m
        view_counts = [
            self._survey.count_views(
                self._compute_positions_m(along_m, offsets_m * np.where(rows.sides, rows.sides, side))
            )
            for along_m in distances_m.T
            for side in (-1, 1)
        ]
        return self._compute_positions_m(distances_m[:, 0], offsets_m * rows.sides), np.min(view_counts, axis=0)

    def _compute_positions_m(self, distances_m: FloatArray, offsets_m: FloatArray) -> FloatArray:
        """Return (n, 2) for distances (n,) along the centreline and offsets (n,) to the right of it as it is drawn."""
        assert self._survey.route
        behind_m, ahead_m = (
            np.column_stack(
                self._survey.grid.to_metres(
                    *self._survey.route.centreline.interpolate(np.nan_to_num(distances_m) + step_m)
                )
            )
            for step_m in (-0.5, 0.5)
        )
        positions_m = (behind_m + ahead_m) / 2 + offsets_m[:, None] * (ahead_m - behind_m)[:, ::-1] * (1, -1)
        return np.where(np.isfinite(distances_m)[:, None], positions_m, np.nan)

    def _create_survey_error(self) -> InputError:
        message = (
            "its rows have a chainage and no coordinates, but the survey's assets have no chainage. Give it one with "
            "`permway judge SURVEY --centreline FILE`, and --start or --posts."
        )
        return InputError(
            message if self._survey.assets else "the survey has no assets to align it by.", path=self._register.path
        )

    def _create_range_error(self) -> InputError:
        assert self._survey.route
        chainages_m = self.track_positions.points.chainages_m
        register_range, survey_range = (
            " to ".join(map(self._survey.route.notation.format, (np.nanmin(values_m), np.nanmax(values_m))))
            for values_m in (chainages_m, self._assets.chainages_m)
        )
        message = (
            f"its rows run from {register_range}, and none is in the survey, from {survey_range}. Check both chainages."
        )
        return InputError(message, path=self._register.path)


def _build_asset_points(survey: Inventory) -> tuple[TrackPoints, IndexArray]:
    """Return the assets in ascending order of chainage, and their indices (assets,)."""
    assert survey.route and survey.route.scale
    degrees = get_column(survey.assets, "latitude"), get_column(survey.assets, "longitude")
    distances_m, offsets_m = survey.route.locate_points(*degrees)
    sides = np.sign(offsets_m).astype(int) * (np.abs(offsets_m) > SIDE_MARGIN_M + survey.points.extra_tolerances_m / 2)
    points = TrackPoints(
        survey.route.scale.to_chainage_m(distances_m), sides, np.abs(offsets_m), survey.points.class_names
    )
    order = np.argsort(points.chainages_m, kind="stable")
    return points[order], order
