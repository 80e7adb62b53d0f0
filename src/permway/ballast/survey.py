"""The ballast survey, from a recording or a point cloud to a survey directory."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from permway.ballast.cloud.file_names import is_point_cloud
from permway.ballast.depth import Gauge, measure_track
from permway.ballast.judging import build_track_record, write_located_bays
from permway.ballast.locator import BayLocator
from permway.ballast.previous import carry_bay_ids
from permway.ballast.recording import Recording, align_recording, open_recording
from permway.ballast.rules import Rules, read_rules
from permway.ballast.settings import BallastSettings, LocationSettings
from permway.errors import attach_parameter
from permway.progress import ProgressCallback, ignore_progress
from permway.report import write_outputs
from permway.results import Survey
from permway.settings import validate_keywords
from permway.survey.records import Fact
from permway.survey.runner import Run, open_run
from permway.survey.sources import open_previous_survey


def survey_ballast(
    recording: str | Path | Sequence[str | Path],
    out: str | Path = "surveys",
    *,
    rules: Rules | str | Path | None = None,
    executor: Executor | None = None,
    progress: ProgressCallback = ignore_progress,
    **options: Any,
) -> Survey:
    """Survey a recording or a point cloud, in one file or several, into a new, dated directory in `out`.

    `options` are the fields of `BallastSettings` and `LocationSettings`. Invalid input raises `InputError`.
    """
    validate_keywords(options, BallastSettings, LocationSettings)
    settings = BallastSettings.from_keywords(options)
    location = LocationSettings.from_keywords(options)
    previous = open_previous_survey(settings.previous, "ballast", settings.track) if settings.previous else None
    settings = replace(settings, track=settings.track or previous.metadata.track) if previous else settings
    rules = rules if isinstance(rules, Rules) else read_rules(rules)
    paths = [Path(recording)] if isinstance(recording, str | Path) else [Path(path) for path in recording]
    with attach_parameter("recording"):
        is_cloud = is_point_cloud(paths)
    if is_cloud:
        from permway.ballast.cloud.survey import CloudJob

    job = (CloudJob if is_cloud else _RecordingJob)(paths, rules, location, settings)
    with open_run(
        Path(out),
        "ballast",
        inputs=[*job.files, *location.files, settings.model],
        settings=(rules, location, settings),
        executor=executor,
        progress=progress,
    ) as run:
        job.write_store(run)
        if previous:
            carry_bay_ids(run.directory, previous)
        write_outputs(run.directory)
    return Survey(run.directory)


class _RecordingJob:
    """Opens and validates the inputs on construction, so that an invalid one fails before the long work."""

    def __init__(
        self, paths: Sequence[Path], rules: Rules, location: LocationSettings, settings: BallastSettings
    ) -> None:
        with attach_parameter("recording"):
            self._frames = frames = open_recording(paths, settings.camera)
        self._rules, self._settings, self.files = rules, settings, frames.files
        frame_numbers, times_s = [entry.number for entry in frames.entries], [entry.time_s for entry in frames.entries]
        self._locator = BayLocator(location, frame_numbers, times_s, frames.gnss_track)
        self._pipeline = None
        if settings.model:
            from permway.ballast.yolo_sam2.inference import InferencePipeline

            self._pipeline = InferencePipeline(settings.model.absolute(), rules.yolo_sam2, settings.device)
            self._pipeline.validate_inputs(frames)

    def write_store(self, run: Run) -> None:
        frames, settings = self._frames, self._settings
        title = settings.track or frames.path.name
        with run.create_store(title, captured=frames.captured, track=settings.track) as store:
            store.write(_describe_inputs(frames, settings))
            store.write(frames.notices)
            store.write(_convert_measurements(measure_track(frames, run), settings.track, self._rules))
            if self._pipeline:
                from permway.ballast.yolo_sam2.survey import write_frame_verdicts

                write_frame_verdicts(align_recording(frames), run, store, self._pipeline, save_images=settings.pictures)
            write_located_bays(store, self._rules, self._locator)


def _describe_inputs(recording: Recording, settings: BallastSettings) -> Iterator[Fact]:
    for path in dict.fromkeys(entry.source.path for entry in recording.entries):
        yield Fact("recording", "Recording", path.name)
    yield Fact("frames", "Frames", str(len(recording)))
    yield Fact("method", "Method", settings.method)


def _convert_measurements(measurements: Iterable[object], track_name: str, rules: Rules) -> Iterator[object]:
    """Replace the `Gauge` with its stored records. The other measurements are records already."""
    with attach_parameter("recording"):
        for measurement in measurements:
            if isinstance(measurement, Gauge):
                yield build_track_record(track_name, measurement.gauge_mm, rules)
                yield Fact("gauge_as_measured", "Gauge, as measured", f"{measurement.gauge_mm:.0f} mm", headline=True)
                yield Fact("camera_height", "Camera height", f"{measurement.camera_height_m:.2f} m")
            else:
                yield measurement
