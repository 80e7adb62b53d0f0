"""`permway photos`"""

import sys
from dataclasses import asdict

from permway.assets.settings import PoseSettings
from permway.cli.console import show_progress
from permway.cli.options import Photos, expand_settings


@expand_settings
def photos(photos: Photos, *, settings: PoseSettings) -> None:
    """Print each photo's position and angles, as a survey would use them, as CSV."""
    from permway.assets.survey import read_poses

    with show_progress() as progress:
        poses = read_poses(photos, progress=progress, **asdict(settings))
    for fact in poses.facts:
        print(f"{fact.name}: {fact.value}", file=sys.stderr)
    for notice in poses.notices:
        print(notice, file=sys.stderr)
    poses.write_csv(sys.stdout)
