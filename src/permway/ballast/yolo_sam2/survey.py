"""The method's part in a ballast survey: a verdict and a track position for every box in every frame."""

from collections.abc import Iterable, Iterator

from permway.ballast.depth import to_track
from permway.ballast.recording import Recording
from permway.ballast.yolo_sam2.frames import FrameAnalyzer, RegionMeasurement
from permway.ballast.yolo_sam2.inference import InferencePipeline
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.ballast.yolo_sam2.visualization import save_stage_images
from permway.survey.ballast_records import FramePosition
from permway.survey.frame_records import FrameVerdict
from permway.survey.records import Fact, Notice, describe_model
from permway.survey.runner import Run
from permway.survey.store import Store


def write_frame_verdicts(
    recording: Recording, run: Run, store: Store, pipeline: InferencePipeline, *, save_images: bool
) -> None:
    """`store` must already hold the frames' positions."""
    parameters, model_name = pipeline.parameters, pipeline.model_path.name
    store.write([parameters])
    store.write([*describe_model(pipeline.model_path), Fact("variant", "Variant", parameters.variant, headline=True)])
    analyzer = FrameAnalyzer(parameters)
    box_count = 0
    for inference, position in zip(pipeline.infer_frames(recording, run), store.stream(FramePosition), strict=True):
        analysis = analyzer.analyze_frame(inference.frame.depth_m, inference.regions)
        frame_name = str(recording.get_entry(inference.frame.index).number)
        store.write(build_frame_verdicts(analysis.measurements, frame_name, position, parameters))
        box_count += len(analysis.measurements)
        if save_images:
            save_stage_images(run.directory, frame_name.zfill(6), inference.frame, analysis, parameters)
    if not box_count:
        store.write([Notice("no_bays_detected", model_name, "found no bay in any frame. Train it on track like this.")])


def build_frame_verdicts(
    measurements: Iterable[RegionMeasurement], frame_name: str, position: FramePosition, parameters: Parameters
) -> Iterator[FrameVerdict]:
    for measurement in measurements:
        position_m = None
        if position.homography:
            position_m = float(to_track(position, measurement.rectangle.centre[None])[0, 0])
        yield measurement.to_record(frame_name, position_m, parameters)
