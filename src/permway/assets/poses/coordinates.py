"""Matches the rows of coordinates files to photos. A row's pose overrides the photo's tags."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import median
from typing import NamedTuple

from permway.assets.poses.axis_order import AxisHypotheses
from permway.assets.poses.flight import Flight, SourcePhoto, get_positions
from permway.assets.poses.matching import find_candidate_rows
from permway.assets.poses.pose import Pose, Position
from permway.assets.poses.table_poses import PoseRow, build_pose_rows, parse_attitudes
from permway.assets.poses.tables import PoseTable
from permway.assets.settings import PoseSettings
from permway.errors import InputError
from permway.geo.crs import parse_crs
from permway.survey.records import Fact, Notice

MATCH_RADIUS_M = 15.0  # Between a photo's tags and its row: several times the error of plain GNSS.
RTK_TOLERANCE_M = 0.2  # Several times the error of an RTK fix.
MAX_TAG_DISTANCE_M = 100.0  # Beyond any GNSS error.
MAX_TAG_TILT_DEG = 20.0  # Far beyond a gimbal's error.
# To detect rows that are offset from their photos; chosen by inspection.
MIN_OFFSET_DISTANCE_M, MIN_OFFSET_ROW_COUNT, MIN_OFFSET_IMPROVEMENT = 3.0, 8, 4


class _PosePair(NamedTuple):
    tagged: Pose
    tabulated: Pose


def apply_tables(
    flight: Flight, tables: list[PoseTable], settings: PoseSettings, reference_positions: Sequence[Position]
) -> Flight:
    reference_positions = reference_positions or get_positions(flight.photos)
    candidates: list[list[PoseRow]] = [[] for _ in flight.photos]
    notices, facts, projected_crs, swapped_positions = [], [], None, dict[Position, Position]()
    for table in tables:
        resolution = AxisHypotheses.from_table(table, settings.crs).resolve_order(settings.axes, reference_positions)
        trajectory = resolution.trajectory
        angles = parse_attitudes(table, trajectory, settings.pitch_down)
        table_rows = build_pose_rows(table, trajectory, angles.attitudes)
        for photo_candidates, matches in zip(candidates, _match_rows(flight.photos, table_rows), strict=True):
            photo_candidates.extend(matches)
        if resolution.notice_message:
            notices.append(Notice("axis_order", table.path.name, resolution.notice_message))
        if angles.convention:
            facts.append(Fact("angles", "Angles", angles.convention, headline=True))
        if not projected_crs and parse_crs(trajectory.source_crs).is_projected:
            projected_crs = trajectory.source_crs
        if resolution.alternative:
            alternatives = zip(trajectory.positions, resolution.alternative.positions, strict=True)
            swapped_positions |= {position: swapped for position, swapped in alternatives if position and swapped}

    candidates = _filter_by_directory(flight.photos, candidates, tables)
    rows = _select_rows(flight.photos, candidates)
    matched = [(row, _PosePair(photo.pose, row.pose)) for photo, row in zip(flight.photos, rows, strict=True) if row]
    for table in tables:
        pairs = [pair for row, pair in matched if row.path == table.path]
        notices += _check_against_tags(table.path, pairs)
        facts.append(Fact("coordinates", "Coordinates", f"{table.path.name}: {len(pairs)} photos matched"))
    datum_shift_m = _estimate_datum_shift_m([pair for _, pair in matched])
    photos = []
    for photo, row, photo_candidates in zip(flight.photos, rows, candidates, strict=True):
        if cause := _describe_rejection(tables, row, photo_candidates):
            outcome = "Its own tags were used." if photo.pose.position else "It has no position."
            notices.append(Notice("coordinates_row_rejected", photo.name, f"{cause} {outcome}"))
        pose = _merge_poses(photo.pose, row.pose if row else Pose(), datum_shift_m)
        photos.append(replace(_apply_calibration(photo, row), pose=pose))
    flight = replace(flight, projected_crs=projected_crs, swapped_positions=swapped_positions)
    return replace(flight.replace_photos(photos, notices), facts=[*flight.facts, *dict.fromkeys(facts)])


def _match_rows(photos: list[SourcePhoto], rows: list[PoseRow]) -> list[list[PoseRow]]:
    """Return each photo's candidates among the `rows` of one table."""
    matches = find_candidate_rows([photo.name for photo in photos], [row.photo_name for row in rows])
    if not any(matches):
        raise InputError(
            f"no row is for any of the photos (the first row is for {rows[0].photo_name!r}, "
            f"the first photo is {photos[0].name}). Give each row its photo's file name or number.",
            path=rows[0].path,
        )
    return [[rows[index] for index in indices] for indices in matches]


def _filter_by_directory(
    photos: list[SourcePhoto], candidates: list[list[PoseRow]], tables: list[PoseTable]
) -> list[list[PoseRow]]:
    """Each battery's .MRK numbers its photos from 1, so a row belongs to the photo in the table's own directory."""
    directories = {table.path: table.path.resolve().parent for table in tables}
    adjacent = [
        [row for row in rows if directories[row.path] == photo.path.parent]
        for photo, rows in zip(photos, candidates, strict=True)
    ]
    assigned = set(chain.from_iterable(adjacent)) if len(tables) > 1 else set()
    return [
        adjacent_rows if assigned and adjacent_rows else [row for row in rows if row not in assigned]
        for adjacent_rows, rows in zip(adjacent, candidates, strict=True)
    ]


def _select_rows(photos: list[SourcePhoto], candidates: list[list[PoseRow]]) -> list[PoseRow | None]:
    """Only the position in a photo's tags resolves an ambiguous match. Otherwise the photo gets no row."""
    match_counts = Counter(chain.from_iterable(candidates))
    selected: list[PoseRow | None] = []
    for photo, rows in zip(photos, candidates, strict=True):
        has_shared_row = any(match_counts[row] > 1 for row in rows)
        if (position := photo.pose.position) and (has_shared_row or len(rows) > 1):
            rows = [row for row in rows if _is_within(position, row.pose.position, MATCH_RADIUS_M)]
        elif has_shared_row:
            rows = []
        selected.append(rows[0] if len({row.pose for row in rows}) == 1 else None)
    return selected


def _is_within(position: Position, other: Position | None, radius_m: float) -> bool:
    return other is not None and position.compute_distance_m(other) < radius_m


def _describe_rejection(tables: list[PoseTable], row: PoseRow | None, candidates: list[PoseRow]) -> str:
    """Return why a photo gets no position from the tables, or "" if it gets one."""
    if not candidates:
        return f"{tables[0].path.name} has no row for it." if len(tables) == 1 else "No table has a row for it."
    if row is None:
        row = candidates[0]
        cause: str | None = (
            f"several photos or rows share the name or number {row.photo_name!r}. "
            "Give each row its photo's file name, with its subdirectory"
        )
    else:
        cause = row.pose.position.error_message if row.pose.position else "the position is empty or 0, 0"
    return f"{row.path.name}, line {row.line}: {cause}." if cause else ""


def _check_against_tags(path: Path, pairs: list[_PosePair]) -> Iterator[Notice]:
    if (distance_m := _compute_median_distance_m(pairs)) > MAX_TAG_DISTANCE_M:
        message = f"Its positions, which were used, are {distance_m:,.0f} m from the photos' own."
        yield Notice("coordinates_far_from_tags", path.name, f"{message} Check the file and --crs.")
    if (angle_deg := _compute_median_tilt_deg(pairs)) > MAX_TAG_TILT_DEG:
        message = (
            f"Its pitch is {angle_deg:.0f}° from the photos' own. Check that it is the camera's, not the airframe's"
        )
        yield Notice("coordinates_angles_differ", path.name, f"{message}, and check --pitch-down.")
    if offset := _find_row_offset(pairs):
        cause = f"each row has {_describe_offset(offset)}"
        if all(tagged.accuracy_m and tagged.accuracy_m < RTK_TOLERANCE_M for tagged, _ in pairs):
            raise InputError(f"{cause}, by the photos' RTK tags. Renumber the rows, or omit --coords.", path=path)
    else:  # A row that was lost in mid-flight offsets only those after it.
        offset = _find_row_offset(pairs[-MIN_OFFSET_ROW_COUNT:])
        cause = f"the last rows each have {_describe_offset(offset)}"
    if offset:
        message = f"By the photos' own tags, {cause}. The rows were used: check them."
        yield Notice("coordinates_row_offset", path.name, message)


def _describe_offset(offset: int) -> str:
    return f"the position of the photo {abs(offset)} {'after' if offset > 0 else 'before'} its own"


def _compute_median_tilt_deg(pairs: list[_PosePair]) -> float:
    attitudes = [(tagged.attitude, tabulated.attitude) for tagged, tabulated in pairs]
    return median([abs(first.pitch - second.pitch) for first, second in attitudes if first and second] or [0.0])


def _compute_median_distance_m(pairs: list[_PosePair]) -> float:
    distances_m = [
        tagged.position.compute_distance_m(tabulated.position)
        for tagged, tabulated in pairs
        if tagged.position and tabulated.position and not tabulated.position.error_message
    ]
    return median(distances_m or [0.0])


def _find_row_offset(pairs: list[_PosePair]) -> int:
    """Return by how many photos the rows are offset, as when a logger missed an exposure; 0 if they are not."""
    distance_m = _compute_median_distance_m(pairs)
    if len(pairs) < MIN_OFFSET_ROW_COUNT or distance_m < MIN_OFFSET_DISTANCE_M:
        return 0
    tagged, tabulated = zip(*pairs, strict=True)
    for offset in (1, -1, 2, -2):
        shifted_pairs = list(map(_PosePair, tagged[max(offset, 0) :], tabulated[max(-offset, 0) :], strict=False))
        if _compute_median_distance_m(shifted_pairs) < distance_m / MIN_OFFSET_IMPROVEMENT:
            return offset
    return 0


def _estimate_datum_shift_m(pairs: list[_PosePair]) -> float:
    """Return the offset from the tags' vertical datum to the tables'."""
    differences_m = [
        tabulated.altitude_m - tagged.altitude_m
        for tagged, tabulated in pairs
        if tabulated.altitude_m is not None and tagged.altitude_m is not None
    ]
    return median(differences_m or [0.0])


def _apply_calibration(photo: SourcePhoto, row: PoseRow | None) -> SourcePhoto:
    if not row or not row.focal_px or row.focal_px < 0:
        return photo
    if None in row.calibration:
        return photo.replace_focal_length(row.focal_px)
    return photo.replace_intrinsics([row.focal_px, *(value or 0.0 for value in row.calibration)])


def _merge_poses(tagged: Pose, tabulated: Pose, datum_shift_m: float) -> Pose:
    has_yaw = tabulated.attitude and tabulated.attitude.has_yaw
    merged = replace(
        tagged,
        altitude_m=None if tagged.altitude_m is None else tagged.altitude_m + datum_shift_m,
        above_takeoff_m=tagged.above_takeoff_m if tabulated.above_takeoff_m is None else tabulated.above_takeoff_m,
        attitude=tabulated.attitude if has_yaw else tagged.attitude or tabulated.attitude,
        angle_accuracy_deg=tabulated.angle_accuracy_deg,
    )
    if tabulated.position is None or tabulated.position.error_message:
        return merged
    is_same_fix = _is_within(tabulated.position, tagged.position, RTK_TOLERANCE_M)
    return replace(
        merged,
        position=tabulated.position,
        altitude_m=merged.altitude_m if tabulated.altitude_m is None else tabulated.altitude_m,
        accuracy_m=tabulated.accuracy_m or (tagged.accuracy_m if is_same_fix else None),
    )
