"""`permway check`"""

import sys
from dataclasses import asdict
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from permway.assets.settings import PoseSettings, RouteSettings
from permway.ballast.settings import LocationSettings
from permway.cli.console import show_progress
from permway.cli.options import DEFAULT_OUT, expand_settings


@expand_settings
def check(
    recording: Annotated[
        list[Path],
        typer.Argument(metavar="RECORDING|CLOUD|PHOTOS", help="A depth recording, a point cloud, or drone photos."),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The directory for the results.")] = DEFAULT_OUT,
    camera: Annotated[str, typer.Option(metavar="NAME", help="Which camera, in a ROS bag that holds several.")] = "",
    *,
    route_settings: RouteSettings,
    pose_settings: PoseSettings,
) -> None:
    """Check at the lineside: a test recording's set-up and speed, or what a flight has covered and must fly again."""
    from permway.recognition import is_recording

    is_flight = len(recording) == 1 and recording[0].is_dir() and not is_recording(recording[0])
    if is_flight:
        _check_flight(recording[0], out, asdict(route_settings) | asdict(pose_settings))
    else:
        _check_recording(recording, out, camera, LocationSettings(**asdict(route_settings), crs=pose_settings.crs))


def _check_flight(photos: Path, out: Path, options: dict[str, Any]) -> None:
    from permway.assets.check import check_flight

    with show_progress() as progress:
        result = check_flight(photos, out, progress=progress, **options)
    for notice in result.notices:
        print(notice, file=sys.stderr)
    print(*result.summary, result.directory, sep="\n")


def _check_recording(recording: list[Path], out: Path, camera: str, location: LocationSettings) -> None:
    from permway.ballast.check import check_recording

    result = check_recording(recording, camera, location)
    out.mkdir(parents=True, exist_ok=True)
    stem = f"check-{datetime.now().astimezone():%Y-%m-%d-%H%M%S}"
    paths = (out / f"{stem}{f'-{number}' if number > 1 else ''}.png" for number in count(1))
    image_path = next(path for path in paths if not path.exists())
    image_path.write_bytes(result.image_png)
    for finding in result.findings:
        print(f"{finding.subject}: {finding.observation}")
    changes = [f"- {finding.subject}: {finding.advice}" for finding in result.findings if finding.advice]
    print("\nTo change:" if changes else "\nNothing needs changing.", *changes, image_path, sep="\n")
