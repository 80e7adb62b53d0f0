"""Independent still frames, like the paper's test set: no odometry, no bays and no moving average."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from permway.ballast.recording import Camera, Intrinsics, Recording, Rig
from permway.ballast.recording.directory import ImageDirectory, list_directory, read_image_size
from permway.ballast.recording.frames import (
    DEFAULT_DEPTH_UNIT_M,
    MAX_GROUND_DISTANCE_M,
    MIN_GROUND_DISTANCE_M,
    FrameEntry,
)
from permway.ballast.recording.intrinsics import Calibration, read_calibration
from permway.ballast.yolo_sam2.frames import FrameAnalyzer
from permway.ballast.yolo_sam2.inference import InferencePipeline
from permway.ballast.yolo_sam2.visualization import save_stage_images
from permway.errors import InputError, attach_parameter
from permway.files.names import get_natural_sort_key
from permway.progress import ProgressCallback, ignore_progress
from permway.report.sheets import build_sheet, write_csv
from permway.survey.frame_records import FrameVerdict
from permway.survey.records import Notice
from permway.survey.runner import open_run


@dataclass(frozen=True)
class StillsResult:
    directory: Path
    verdicts: list[FrameVerdict]
    notices: list[Notice]


def judge_stills(
    directory: Path,
    output_directory: Path,
    pipeline: InferencePipeline,
    *,
    save_images: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> StillsResult:
    """Write frames.csv, with a row for each box, into a new, dated directory in `output_directory`."""
    with attach_parameter("directory"):
        stills = open_stills(directory)
    pipeline.validate_inputs(stills)
    parameters = pipeline.parameters
    analyzer = FrameAnalyzer(parameters, independent_frames=True)
    verdicts, notices = [], []
    inputs = [*stills.files, pipeline.model_path]
    with open_run(
        output_directory, "stills", inputs=inputs, settings=(pipeline, save_images), progress=progress
    ) as run:
        for inference in pipeline.infer_frames(stills, run):
            frame = inference.frame
            entry = stills.get_entry(frame.index)
            path = Path(entry.colour_key or entry.depth_key)
            analysis = analyzer.analyze_frame(frame.depth_m, inference.regions)
            verdicts += [measurement.to_record(path.name, None, parameters) for measurement in analysis.measurements]
            if frame.fault or not analysis.measurements:
                cause = "no bay was found" if entry.colour_key else "its colour image is missing"
                notices.append(Notice("still_not_judged", path.name, frame.fault or cause))
            if save_images:
                save_stage_images(run.directory, path.stem, frame, analysis, parameters)
        write_csv(build_sheet("Frames", "frames", FrameVerdict, verdicts), run.directory / "frames.csv")
        write_csv(build_sheet("Notices", "notices", Notice, notices), run.directory / "notices.csv")
    return StillsResult(run.directory, verdicts, notices)


def open_stills(directory: Path) -> Recording:
    """Pair colour and depth images by name. With no intrinsics file, depth is in millimetres."""
    if not directory.is_dir():
        raise InputError("no such directory. Give the one that holds color/ and depth/.", path=directory)
    listing = list_directory(directory)
    width, height = read_image_size(listing)
    try:
        calibration = read_calibration(directory, listing.calibration_paths, width, height, has_colour=False)
    except InputError:  # the method works in pixels, so it needs no focal length
        calibration = Calibration(Intrinsics(width, height, np.nan, np.nan, np.nan, np.nan), DEFAULT_DEPTH_UNIT_M)
    source = ImageDirectory(directory.absolute(), calibration.intrinsics, calibration.depth_unit_m)
    depth_names = _index_by_still_name(directory, listing.depth_names)
    colour_names = _index_by_still_name(directory, listing.colour_names)
    if colour_names and not depth_names.keys() & colour_names.keys():
        raise InputError("no colour image is named like a depth image. Name each pair alike.", path=directory)
    entries = tuple(
        FrameEntry(source, depth_names.get(name), colour_names.get(name), number=index, time_s=None)
        for index, name in enumerate(sorted(depth_names | colour_names, key=get_natural_sort_key))
    )
    camera = Camera(source.intrinsics)
    stills = Recording(Rig(camera, camera), entries, files=listing.files)
    _validate_depth_unit(directory, stills)
    return stills


def _index_by_still_name(directory: Path, file_names: Sequence[str]) -> dict[str, str]:
    """A still's name is its file's stem without the stream's name."""
    file_by_still: dict[str, str] = {}
    for file_name in file_names:
        still_name = re.sub(r"colou?r|rgb|depth", "", Path(file_name).stem.lower()).strip("_-. ")
        if still_name in file_by_still:
            raise InputError(
                f"{file_by_still[still_name]} and {file_name} would be the same still. Rename one.", path=directory
            )
        file_by_still[still_name] = file_name
    return file_by_still


def _validate_depth_unit(directory: Path, stills: Recording) -> None:
    readings_m = (frame.depth_m[frame.depth_m > 0] for frame in stills.read_frames(stills.indices))
    median_m = next((float(np.median(depths_m)) for depths_m in readings_m if depths_m.size), None)
    if median_m is not None and not MIN_GROUND_DISTANCE_M < median_m < MAX_GROUND_DISTANCE_M:
        raise InputError(
            f"the ground would be {median_m:.2f} m from the camera. "
            "Save depth in millimetres, or add the camera's intrinsics with their depth_scale.",
            path=directory,
        )
