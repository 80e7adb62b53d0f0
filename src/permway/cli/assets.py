"""`permway assets`"""

from dataclasses import asdict

from permway.assets.settings import DetectionSettings, PoseSettings, TrackSettings
from permway.cli.console import show_progress
from permway.cli.options import DEFAULT_OUT, Out, Photos, Scheduler, expand_settings, open_executor, print_survey


@expand_settings
def assets(
    photos: Photos,
    out: Out = DEFAULT_OUT,
    *,
    detection_settings: DetectionSettings,
    track_settings: TrackSettings,
    pose_settings: PoseSettings,
    scheduler: Scheduler = None,
) -> None:
    """List each mast, signal and other asset in drone photos once, with its position."""
    from permway.assets.survey import survey_assets

    options = asdict(detection_settings) | asdict(track_settings) | asdict(pose_settings)
    with open_executor(scheduler) as executor, show_progress() as progress:
        survey = survey_assets(photos, out, executor=executor, progress=progress, **options)
    print_survey(survey)
