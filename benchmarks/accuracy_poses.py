"""How well real photos' poses are read and oriented. Give the directory with brighton-beach and p4rtk-oblique."""

import csv
import sys
from pathlib import Path

import numpy as np

from permway import read_poses
from permway.arrays import FloatArray
from permway.assets.cameras import Cameras
from permway.geo.crs import LocalGrid
from permway.survey.asset_records import Photo


def measure_tie_point_gaps_m(directory: Path, photos: list[Photo]) -> list[float]:
    """Between the two positions of a point seen in two photos, on level ground at the take-off height."""
    by_name, grid = {photo.name: photo for photo in photos}, LocalGrid(photos[0].latitude, photos[0].longitude)

    def locate_end(row: dict[str, str], side: str) -> FloatArray:
        photo = by_name[row[f"image_{side}"]]
        return _intersect_level(photo, grid, row[f"x_{side}"], row[f"y_{side}"], photo.above_takeoff_m)

    return [np.linalg.norm(locate_end(r, "a") - locate_end(r, "b")) for r in _read_rows(directory / "tie_points.csv")]


def measure_ground_point_errors_m(directory: Path, table: str | None) -> list[float]:
    """From where a pixel's ray, as written, reaches the point's true height to where a reconstruction puts it."""
    coords = directory / "io" / table if table else None
    photos = read_poses(directory / "images", coords=coords, crs="EPSG:32651", fixed_poses=True).photos
    by_name, errors_m = {photo.name: photo for photo in photos}, []
    for row in _read_rows(directory / "expected_ground_points.csv"):
        photo, grid = by_name[row["image"]], LocalGrid(float(row["lat"]), float(row["lon"]))
        drop_m = photo.altitude_m - float(row["height"])
        errors_m.append(np.linalg.norm(_intersect_level(photo, grid, row["x"], row["y"], drop_m)))
    return errors_m


def _intersect_level(photo: Photo, grid: LocalGrid, x: str, y: str, drop_m: float) -> FloatArray:
    camera = Cameras.from_photos([photo], grid)
    ray = camera.rotations[0] @ photo.intrinsics.unproject((float(x) + 0.5, float(y) + 0.5))
    return camera.centers_m[0, :2] + ray[:2] / -ray[2] * drop_m


def _read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def main(directory: Path) -> None:
    beach, river = directory / "brighton-beach", directory / "p4rtk-oblique"
    for name, distances_m in {
        "tie points, as written": measure_tie_point_gaps_m(
            beach, read_poses(beach / "images", fixed_poses=True).photos
        ),
        "tie points, oriented": measure_tie_point_gaps_m(beach, read_poses(beach / "images").photos),
        "ground points, tags": measure_ground_point_errors_m(river, None),
        "ground points, yaw-pitch-roll table": measure_ground_point_errors_m(river, "odm_lla_rpy.csv"),
        "ground points, adjusted omega-phi-kappa table": measure_ground_point_errors_m(river, "odm_xyz_opk.csv"),
    }.items():
        print(f"{name}: median {np.median(distances_m):.2f} m, worst {max(distances_m):.2f} m")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
