"""Section IV-F: Table I, with the depth method as an eighth row. Each network runs once on each frame."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from permway.ballast.recording import Recording, align_recording, open_recording
from permway.ballast.rules import Rules
from permway.ballast.scoring import ConfusionCounts, read_ground_truth, score_bays
from permway.ballast.survey import survey_ballast
from permway.ballast.yolo_sam2.frames import FrameAnalyzer
from permway.ballast.yolo_sam2.inference import FrameInference, InferencePipeline
from permway.ballast.yolo_sam2.labels import BayOutlines
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.ballast.yolo_sam2.scoring import build_verdict_boxes, read_ground_truth_boxes, score_boxes
from permway.ballast.yolo_sam2.stills import open_stills
from permway.ballast.yolo_sam2.survey import build_frame_verdicts
from permway.ballast.yolo_sam2.voting import apply_votes
from permway.detection.boxes import Boxes
from permway.errors import InputError, attach_parameter
from permway.progress import ProgressCallback, ignore_progress
from permway.report.sheets import Sheet, build_sheet, write_csv
from permway.survey.ballast_records import Bay, FramePosition
from permway.survey.frame_records import FrameVerdict
from permway.survey.records import Notice
from permway.survey.runner import open_run
from permway.survey.store import Store

DEPTH_METHOD = "Depth method"
COLUMNS = [
    "method",
    *(f"{unit}_{metric}" for unit in ("box", "bay") for metric in ("precision", "recall", "f1")),
    "ms_a_frame",
]


@dataclass
class MethodTotals:
    """One method's results, accumulated over the recordings."""

    box_counts: ConfusionCounts = field(default_factory=ConfusionCounts)
    bay_counts: ConfusionCounts = field(default_factory=ConfusionCounts)
    duration_s: float = 0.0

    def to_cells(self, frame_count: int) -> list[float | None]:
        """Return the values of COLUMNS after "method"."""
        boxes, bays = self.box_counts, self.bay_counts
        metrics = boxes.precision, boxes.recall, boxes.f1, bays.precision, bays.recall, bays.f1
        cells = [None if math.isnan(metric) else round(metric, 3) for metric in metrics]
        return [*cells, round(1000 * self.duration_s / frame_count)]


@dataclass(frozen=True)
class Comparison:
    directory: Path
    table: Sheet
    notices: list[Notice]


@dataclass(frozen=True)
class _LabelledRecording:
    path: Path
    recording: Recording
    true_boxes: dict[int, Boxes]  # by frame index, for the frames that have a label file
    true_bays_path: Path | None


class _DepthResult(NamedTuple):
    frame_positions: list[FramePosition]
    bays: list[Bay]


def compare_methods(
    recordings: Sequence[Path],
    output_directory: Path,
    model_path: Path,
    rules: Rules,
    *,
    is_stills: bool = False,
    device: str = "cpu",
    progress: ProgressCallback = ignore_progress,
) -> Comparison:
    """Score every method on recordings with `labels` or `truth.csv`, and write comparison.csv."""
    pipeline = InferencePipeline(model_path, replace(rules.yolo_sam2, criteria="C1 C2 CY"), device)
    with attach_parameter("recordings"):
        inputs = [_open_labelled_recording(path, rules.yolo_sam2, is_stills) for path in recordings]
    for labelled in inputs:
        pipeline.validate_inputs(labelled.recording)
    variants = {variant.variant: variant for variant in (*rules.yolo_sam2.list_paper_variants(), rules.yolo_sam2)}
    totals = {name: MethodTotals() for name in (variants if is_stills else [*variants, DEPTH_METHOD])}
    notices: list[Notice] = []
    files = [*(path for labelled in inputs for path in labelled.recording.files), model_path]
    with open_run(output_directory, "comparison", inputs=files, settings=(rules, is_stills), progress=progress) as run:
        for number, labelled in enumerate(inputs, 1):
            directory = run.directory / f"{number}-{labelled.path.resolve().stem}"
            depth = None if is_stills else _score_depth_method(labelled, rules, directory, totals[DEPTH_METHOD])
            inferences = pipeline.infer_frames(labelled.recording, run, f"recording {number}")
            verdicts, frame_notices = _score_variant_boxes(labelled, inferences, depth, variants, totals)
            notices += frame_notices
            if not (depth and depth.bays):
                continue
            for name, variant in variants.items():
                bays = list(apply_votes(depth.bays, verdicts[name], variant))
                if labelled.true_bays_path:
                    totals[name].bay_counts += score_bays((labelled.true_bays_path, bays))
                write_csv(build_sheet(name, name, Bay, bays), directory / f"{name}.csv")
        frame_count = sum(len(labelled.recording) for labelled in inputs)
        rows = [(name, *total.to_cells(frame_count)) for name, total in totals.items()]
        table = Sheet("Comparison", "comparison", COLUMNS, rows)
        write_csv(table, run.directory / "comparison.csv")
    return Comparison(run.directory, table, notices)


def _score_depth_method(
    labelled: _LabelledRecording, rules: Rules, output_directory: Path, totals: MethodTotals
) -> _DepthResult:
    """Add to `totals`, and return the odometry and bays that the variants vote on."""
    start_s = perf_counter()
    with ThreadPoolExecutor(1) as executor:  # the table's times are for one core
        survey = survey_ballast(labelled.path, output_directory, rules=rules, executor=executor)
    totals.duration_s += perf_counter() - start_s
    with Store.open(survey.folder) as store:
        result = _DepthResult(store.read(FramePosition), store.read(Bay))
        outlines = BayOutlines(store)
    for index, true_boxes in labelled.true_boxes.items():
        boxes = outlines.project_boxes(result.frame_positions[index], labelled.recording.intrinsics)
        totals.box_counts += score_boxes(true_boxes, boxes)
    if labelled.true_bays_path:
        totals.bay_counts += score_bays((labelled.true_bays_path, result.bays))
    return result


def _score_variant_boxes(
    labelled: _LabelledRecording,
    inferences: Iterator[FrameInference],
    depth: _DepthResult | None,
    variants: dict[str, Parameters],
    totals: dict[str, MethodTotals],
) -> tuple[dict[str, list[FrameVerdict]], list[Notice]]:
    """Add to `totals`. Return each variant's verdicts, and the unreadable frames. `depth` is None for stills."""
    analyzers = {name: FrameAnalyzer(variant, independent_frames=depth is None) for name, variant in variants.items()}
    verdicts: dict[str, list[FrameVerdict]] = {name: [] for name in variants}
    notices = []
    for inference in inferences:
        frame = inference.frame
        frame_name = str(labelled.recording.get_entry(frame.index).number)
        if frame.fault:
            notices.append(Notice("frame_unusable", f"{labelled.path.name}, frame {frame_name}", frame.fault))
        for name, variant in variants.items():
            start_s = perf_counter()
            measurements = analyzers[name].analyze_frame(frame.depth_m, inference.regions).measurements
            network_time_s = inference.yolo_time_s + (inference.sam2_time_s if variant.uses_depth else 0)
            totals[name].duration_s += perf_counter() - start_s + network_time_s
            if frame.index in labelled.true_boxes:
                boxes = build_verdict_boxes(measurements, variant)
                totals[name].box_counts += score_boxes(labelled.true_boxes[frame.index], boxes)
            if depth:
                position = depth.frame_positions[frame.index]
                verdicts[name] += build_frame_verdicts(measurements, frame_name, position, variant)
    return verdicts, notices


def _open_labelled_recording(path: Path, parameters: Parameters, is_stills: bool) -> _LabelledRecording:
    recording = open_stills(path) if is_stills else align_recording(open_recording(path))
    directory = path if path.is_dir() else path.parent
    path_by_name = {child.name.lower(): child for child in directory.iterdir()}
    true_boxes = {}
    if "labels" in path_by_name and any(isinstance(entry.colour_key, str) for entry in recording.entries):
        true_boxes = read_ground_truth_boxes(path_by_name["labels"], recording, parameters)
    true_bays_path = None if is_stills else path_by_name.get("truth.csv")
    true_bays = read_ground_truth(true_bays_path) if true_bays_path else []  # validates it before the long work
    if not true_boxes and not true_bays:
        raise InputError("nothing to score against. Add labels/ for its images, or truth.csv for its bays.", path=path)
    return _LabelledRecording(path, recording, true_boxes, true_bays_path)
