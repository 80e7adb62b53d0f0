"""Time and peak memory of `permway combine` on synthetic stores: python -m benchmarks.speed_combine KIND [COUNT]

Each of the COUNT surveys is 2 km long, and overlaps the next. Images and grids have the sizes of real ones, and every
row has a map position. Needs Linux or macOS, and for ballast 170 MB of free disk a survey.
"""

import argparse
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from permway import open_survey
from tests.lines import line_factory

SURVEY_LENGTH_M, ASSET_OVERLAP_M = 2000, 100
BAY_COUNT, OVERLAP_BAY_COUNT = 3077, 40
ASSET_IMAGE_SIDE_PX, BAY_IMAGE_SIDE_PX = 76, 98  # of noise, which gives JPEGs of about 7 kB and 11 kB


def encode_noise(side_px: int) -> bytes:
    return cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 256, (side_px, side_px, 3), np.uint8))[1].tobytes()


def create_asset_surveys(root: Path, count: int) -> None:
    jpeg = encode_noise(ASSET_IMAGE_SIDE_PX)
    for index in range(count):
        start_m = index * SURVEY_LENGTH_M
        end_m, error_m = start_m + SURVEY_LENGTH_M + ASSET_OVERLAP_M, index % 3
        line_factory.create_asset_survey(root / f"{index:03}", start_m, end_m, error_m=error_m, jpeg=jpeg)


def create_ballast_surveys(root: Path, count: int, *, is_alternating: bool = False) -> None:
    """The line repeats every 2 km, so each survey is a copy with other chainages, which are up to 2 m in error."""
    bay_indices = range(BAY_COUNT + OVERLAP_BAY_COUNT)
    drops_mm = {index: 60 for index in bay_indices if 50 <= index % 100 < 55}
    jpeg = encode_noise(BAY_IMAGE_SIDE_PX)
    length_m = line_factory.get_sleepers_m(BAY_COUNT)[-1]
    with TemporaryDirectory(dir=root.parent) as name:
        templates = [
            line_factory.create_ballast_survey(
                Path(name, str(step)), bay_indices[::step], drops_mm, jpeg=jpeg, period=BAY_COUNT
            )
            for step in ((1, -1) if is_alternating else (1,))
        ]
        for index in range(count):
            directory = shutil.copytree(templates[index % len(templates)], root / f"{index:03}")
            with closing(sqlite3.connect(directory / "survey.sqlite")) as connection, connection:
                connection.execute("UPDATE bay SET chainage_m = chainage_m + ?", [index * length_m + index % 3])
                connection.execute(
                    "UPDATE bay SET latitude = round(50 + chainage_m / ?, 7), "
                    "longitude = round(19 + chainage_m / ?, 7)",
                    [line_factory.METRES_PER_DEGREE_LATITUDE, 100 * line_factory.METRES_PER_DEGREE_LONGITUDE],
                )


def main(kind: str, count: int, is_alternating: bool) -> None:
    with TemporaryDirectory() as name:
        root = Path(name)
        if kind == "assets":
            create_asset_surveys(root / "in", count)
        else:
            create_ballast_surveys(root / "in", count, is_alternating=is_alternating)
        os.sync()  # so that writing the input is no part of the time
        command = [sys.executable, "-m", "permway", "combine", root / "in", "-o", root / "out"]
        start_s = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        elapsed_s = time.perf_counter() - start_s
        if status:
            raise SystemExit(f"permway combine failed with status {status}")
        peak_gb = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        subject_count = open_survey(next((root / "out").glob(f"{kind}-*"))).headline.subject_count
        times = f"{elapsed_s:.0f} s | {usage.ru_utime:.0f} s | {usage.ru_stime:.0f} s"
        print("| Surveys | Rows | Elapsed | User CPU | System CPU | Peak memory |\n|---|---|---|---|---|---|")
        print(f"| {count} of {kind} | {subject_count:,} | {times} | {peak_gb:.2f} GB |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["assets", "ballast"])
    parser.add_argument("count", type=int, nargs="?", default=200)
    parser.add_argument("--alternating", action="store_true", help="every second ballast survey runs the other way")
    arguments = parser.parse_args()
    main(arguments.kind, arguments.count, arguments.alternating)
