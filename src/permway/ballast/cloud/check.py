"""Checks that a cloud can be surveyed: its coordinates, its track and its density."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from permway.ballast.check import Finding, RecordingCheck
from permway.ballast.cloud.files import open_cloud
from permway.ballast.cloud.locator import CloudLocator
from permway.ballast.cloud.measure import NEEDED_DENSITY, find_track
from permway.ballast.depth.images import render_strip
from permway.ballast.depth.strip import CELL_M
from permway.ballast.settings import LocationSettings
from permway.survey.runner import open_run

_IMAGE_ROWS = 1200


def check_cloud(paths: Sequence[Path], location: LocationSettings) -> RecordingCheck:
    """The image is of the surveyed track, where it is densest. A cloud that shows none raises `InputError`."""
    cloud = open_cloud(paths, location.crs)
    locator = CloudLocator(location, has_map=bool(cloud.crs.crs))
    with TemporaryDirectory() as directory, open_run(Path(directory), "check", inputs=[]) as run:
        track = find_track(cloud, locator, run)
        axis = track.strips.axis
        first_row = round(axis.positions_m[np.argmax(axis.densities * axis.is_seen)] / CELL_M) - _IMAGE_ROWS // 2
        strip = track.strips.open_reader()(range(first_row, first_row + _IMAGE_ROWS))
    codes = [notice.code for notice in track.notices]
    density_advice = f"Some of the track has under the {NEEDED_DENSITY} that it needs. Scan closer or more slowly."
    track_advice = "Give `permway ballast` a --centreline to choose one, or it surveys the longest."
    extent = f"{np.ptp(axis.positions_m):,.0f} m, with the rails seen on {axis.is_seen.mean():.0%}"
    findings = [
        Finding("Points", cloud.describe_size()),
        Finding("Coordinates", cloud.crs.name, "" if cloud.crs.crs else "For a map and a centreline, give --crs."),
        Finding(
            "Tracks", str(1 + codes.count("other_track")), track_advice * ("other_track" in codes and not locator.route)
        ),
        Finding("Track on the centreline" if locator.route else "Longest track", extent),
        Finding("Gauge", f"{1000 * track.gauge_m:.0f} mm"),
        Finding("Density", f"{track.density:,.0f} points a square metre", density_advice * ("cloud_too_thin" in codes)),
    ]
    return RecordingCheck(findings, cv2.imencode(".png", render_strip(strip, range(_IMAGE_ROWS)))[1].tobytes())
