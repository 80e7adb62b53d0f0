"""Reads ground control points from ODM's gcp_list.txt, and reports their residuals."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from permway.arrays import FloatArray, normalize_vectors
from permway.assets.cameras import Cameras
from permway.assets.poses.flight import SourcePhoto
from permway.assets.poses.matching import find_candidate_rows
from permway.assets.poses.pose import Position
from permway.assets.poses.tables import parse_crs_line
from permway.errors import InputError, attach_parameter
from permway.files.tables import parse_number
from permway.files.text import read_text
from permway.geo.crs import LocalGrid, get_height_unit_m, to_degrees
from permway.survey.asset_records import Photo
from permway.survey.records import Fact, Notice

MAX_DISTANCE_M = 2_000.0  # From a photo that shows the point: beyond any detector's range.
OUTLIER_RATIO = 5.0  # To the median residual.
MIN_OUTLIER_M = 0.3  # Ten times a rover's sigma.
MIN_PARALLAX_SINE = 0.03  # Rays closer to parallel don't give a depth.
_NAME_AND_LABEL = re.compile(r"(.+?\.(?:jpe?g|tiff?|png|webp|bmp|dng)|[^\t]+(?=\t)|\S+)(?:\s+(.*))?", re.IGNORECASE)


@dataclass(frozen=True)
class ControlPoint:
    name: str
    position: Position
    altitude_m: float
    marks_px: dict[int, tuple[float, float]] = field(default_factory=dict)  # By photo id.
    crs: str = ""  # Of its file.

    def to_metres(self, grid: LocalGrid) -> FloatArray:
        return np.array([*grid.to_metres(self.position.latitude, self.position.longitude), self.altitude_m])


@dataclass(frozen=True)
class _Row:
    line: int
    coordinates: tuple[float, ...]  # East, north and height, in the file's coordinate system.
    pixel: tuple[float, float]
    photo_name: str
    label: str


@attach_parameter("gcp")
def read_control_points(path: Path, photos: Sequence[SourcePhoto]) -> list[ControlPoint]:
    """Read a coordinate system, then rows of `x y z column row photo [label]`. A photo's id is its index plus 1."""
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), start=1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith("#")]
    crs = parse_crs_line(lines[0][1]) if lines else None
    if not crs:
        message = "does not start with a coordinate system. Put one, such as EPSG:2180, on its first line."
        raise InputError(message, path=path)
    metres_per_unit = get_height_unit_m(crs)
    rows = [_parse_row(path, number, line) for number, line in lines[1:]]
    candidates = _find_candidate_photos(rows, photos)
    if not any(candidates):
        raise InputError("no row names one of the photos. Check the photos' names.", path=path)

    points: dict[tuple[float, ...], ControlPoint] = {}
    for row, camera_positions in zip(rows, candidates, strict=True):
        east, north, height = row.coordinates
        position = Position(*map(float, to_degrees(crs, east, north)))
        name = row.label or f"on line {row.line}"
        point = points.setdefault(row.coordinates, ControlPoint(name, position, height * metres_per_unit, crs=crs))
        if camera_positions:
            # Two batteries may use one file name, and then the nearer photo is meant.
            distances_m = map(position.compute_distance_m, camera_positions.values())
            distance_m, photo_id = min(zip(distances_m, camera_positions, strict=True))
            photo = photos[photo_id - 1]
            if not distance_m < MAX_DISTANCE_M:
                message = f"the point ({position}) is far from {photo.name}. Check the first line, and that x is east."
                raise InputError(message, path=path, line=row.line)
            _validate_pixel(path, row, photo)
            point.marks_px[photo_id] = row.pixel
    return list(points.values())


def _find_candidate_photos(rows: list[_Row], photos: Sequence[SourcePhoto]) -> list[dict[int, Position]]:
    """Return, for each row, the positions of the photos that it may name, by photo id."""
    candidates: list[dict[int, Position]] = [{} for _ in rows]
    matches = find_candidate_rows([photo.name for photo in photos], [row.photo_name for row in rows])
    for photo_id, (photo, indices) in enumerate(zip(photos, matches, strict=True), start=1):
        if photo.pose.position:
            for index in indices:
                candidates[index][photo_id] = photo.pose.position
    return candidates


def _validate_pixel(path: Path, row: _Row, photo: SourcePhoto) -> None:
    x_px, y_px = row.pixel
    if not (0 <= x_px <= photo.width and 0 <= y_px <= photo.height):
        message = (
            f"pixel {x_px:g}, {y_px:g} is outside {photo.name}, which is {photo.width} × {photo.height} px. "
            "Give the photos at the size at which they were marked."
        )
        raise InputError(message, path=path, line=row.line)


def _parse_row(path: Path, line: int, text: str) -> _Row:
    *cells, rest = text.replace('"', "").split(maxsplit=5)
    try:
        numbers = [number for number in map(parse_number, cells) if number is not None]
    except ValueError:
        numbers = []
    if len(numbers) < 5 or not (names := _NAME_AND_LABEL.fullmatch(rest.strip())):
        message = "expected x, y, z, the pixel's column and row, and the photo's name. Correct the row."
        raise InputError(message, path=path, line=line)
    east, north, height, x_px, y_px = numbers
    label = (names[2] or "").split("\t")[0]
    return _Row(line, (east, north, height), (x_px, y_px), names[1], label)


def describe_residuals(points: Sequence[ControlPoint], photos: Sequence[Photo]) -> Iterator[Fact | Notice]:
    """Yield each point's residual under the final poses, and a notice for one that disagrees with the rest."""
    posed = {photo.id: photo for photo in photos if photo.intrinsics and photo.yaw_deg is not None}
    residuals = []
    for point in points:
        if marked := [posed[photo_id] for photo_id in point.marks_px if photo_id in posed]:
            residuals.append((point, _compute_residual_m(point, marked), marked))
        else:
            yield Notice("control_point_unused", f"Control point {point.name}", "It is marked in no posed photo.")
    if not residuals:
        return
    median_m = float(np.median([np.linalg.norm(residual_m) for _, residual_m, _ in residuals]))
    used_count = sum(any(photo.is_oriented for photo in marked) for _, _, marked in residuals)
    summary = f"{used_count} of {len(points)} points used, with a median residual of {median_m:.2f} m"
    yield Fact("ground_control", "Ground control", summary, headline=True)
    for point, residual_m, marked in residuals:
        subject, (east_m, north_m, up_m) = f"Control point {point.name}", residual_m
        value = f"residual {east_m:+z.2f} m east, {north_m:+z.2f} m north, {up_m:+z.2f} m up, in {len(marked)} photos"
        yield Fact("control_point", subject, value)
        if (distance_m := np.linalg.norm(residual_m)) > max(OUTLIER_RATIO * median_m, MIN_OUTLIER_M):
            message = f"It disagrees with the rest by {distance_m:.2f} m. Check its coordinates and its marks."
            yield Notice("control_point_outlier", subject, message)
    if not used_count:
        message = "The control points only check the poses, and corrected none: no marked photo was oriented."
        yield Notice("control_not_applied", "", message)


def _compute_residual_m(point: ControlPoint, photos: Sequence[Photo]) -> FloatArray:
    """Return the vector (3,) from the surveyed position to the nearest least-squares intersection of its rays."""
    grid = LocalGrid(point.position.latitude, point.position.longitude)
    cameras, camera_index = Cameras.from_photos(photos, grid), np.arange(len(photos))
    rays = cameras.unproject_pixels(camera_index, np.array([point.marks_px[photo.id] for photo in photos]))
    rays = normalize_vectors(cameras.to_world(camera_index, rays))
    projectors = np.eye(3) - rays[:, :, None] * rays[:, None]
    offsets_m = np.einsum("nij,nj->ni", projectors, cameras.centers_m - point.to_metres(grid))
    return np.linalg.lstsq(projectors.reshape(-1, 3), offsets_m.ravel(), rcond=MIN_PARALLAX_SINE)[0]
