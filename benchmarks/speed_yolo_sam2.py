"""Frames a second and F1 of `permway ballast --method yolo-sam2`, beside the paper's stack, on all cores.

    python -m benchmarks.speed_yolo_sam2 MODEL.onnx

MODEL.pt, the Ultralytics weights that the ONNX file was exported from, lies beside it. Both sides judge the same short
simulated recording with their networks already loaded. Permway's time is the whole survey, odometry and reports
included; the peer's ends at the frames' verdicts.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from permway import survey_ballast
from permway.ballast.recording import open_recording
from permway.ballast.scoring import ConfusionCounts
from permway.ballast.yolo_sam2.frames import FrameAnalyzer, Region
from permway.ballast.yolo_sam2.inference import InferencePipeline, build_regions, select_boxes
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.ballast.yolo_sam2.rectangles import build_box_mask, clean_mask, to_slices
from permway.ballast.yolo_sam2.scoring import build_verdict_boxes, read_ground_truth_boxes, score_boxes
from permway.demo.track import RecordingSpec, TrackSpec, simulate_track
from permway.detection.boxes import Boxes
from permway.survey.runner import CPU_COUNT, open_run

DEFAULT_PARAMETERS = Parameters()
PAPER_PARAMETERS = replace(
    DEFAULT_PARAMETERS, reference_offset_px=0, smoothing_share=0, edge_gap_length_share=0, seen_share=0
)


def load_reference_pipeline(weights: Path) -> Callable[[NDArray[np.uint8]], list[Region]]:
    """Ultralytics, then SAM2 at 1024 px on each crop, each called as its own manual shows."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    import torch
    from transformers import Sam2Model, Sam2Processor
    from ultralytics import YOLO

    yolo, sam2, processor = (
        YOLO(weights),
        Sam2Model.from_pretrained(DEFAULT_PARAMETERS.sam2),
        Sam2Processor.from_pretrained(DEFAULT_PARAMETERS.sam2),
    )
    yolo.predict(np.zeros((480, 848, 3), np.uint8), device="cpu", verbose=False)
    torch.set_num_threads(CPU_COUNT)  # after Ultralytics has set its own number

    def infer_regions(image_bgr: NDArray[np.uint8]) -> list[Region]:
        detections = yolo.predict(
            image_bgr, conf=DEFAULT_PARAMETERS.confidence, iou=DEFAULT_PARAMETERS.overlap_iou, verbose=False
        )[0].boxes.numpy()
        boxes = Boxes.from_arrays(
            detections.xyxy, [yolo.names[int(class_id)] for class_id in detections.cls], detections.conf
        )
        boxes, masks = select_boxes(boxes, image_bgr.shape[1], DEFAULT_PARAMETERS), []
        for xyxy in boxes.xyxy:
            crop = image_bgr[to_slices(xyxy)][..., ::-1].copy()
            inputs = processor(images=crop, input_boxes=[[[0, 0, *crop.shape[1::-1]]]], return_tensors="pt")
            with torch.inference_mode():
                logits = sam2(**inputs, multimask_output=False).pred_masks
            mask = np.zeros(image_bgr.shape[:2], np.bool_)
            mask[to_slices(xyxy)] = processor.post_process_masks(logits, inputs["original_sizes"])[0][0, 0].numpy()
            mask = clean_mask(mask, DEFAULT_PARAMETERS.closing_px, DEFAULT_PARAMETERS.island_share)
            masks.append(mask if mask.any() else build_box_mask(xyxy, mask.shape))
        return build_regions(boxes, masks)

    return infer_regions


def main(model: Path) -> None:
    with TemporaryDirectory() as scratch:
        directory = simulate_track(
            Path(scratch, "track"), TrackSpec(seed=950, bay_count=7, low_probability=0.5), RecordingSpec(yaw_deg=8)
        )
        recording = open_recording(directory)
        true_boxes = read_ground_truth_boxes(directory / "labels", recording, DEFAULT_PARAMETERS)

        def format_f1(frame_regions: list[list[Region]], parameters: Parameters) -> str:
            analyzer, score = FrameAnalyzer(parameters), ConfusionCounts()
            for frame, regions in zip(recording.read_frames(true_boxes), frame_regions, strict=True):
                measurements, _ = analyzer.analyze_frame(frame.depth_m, regions)
                score += score_boxes(true_boxes[frame.index], build_verdict_boxes(measurements, parameters))
            return f"{score.f1:.3f}"

        with open_run(Path(scratch), "loading", inputs=[]) as run:
            permway_regions = [
                inference.regions
                for inference in InferencePipeline(model, DEFAULT_PARAMETERS).infer_frames(recording, run)
            ]
        start_s = perf_counter()
        survey_ballast(directory, scratch, method="yolo-sam2", model=model)
        permway_s = perf_counter() - start_s

        infer_reference, analyzer, reference_regions = (
            load_reference_pipeline(model.with_suffix(".pt")),
            FrameAnalyzer(PAPER_PARAMETERS),
            [],
        )
        start_s = perf_counter()
        for frame in recording.read_frames(true_boxes):
            assert frame.colour_bgr is not None
            reference_regions.append(infer_reference(frame.colour_bgr))
            analyzer.analyze_frame(frame.depth_m, reference_regions[-1])
        reference_s = perf_counter() - start_s

        frame_count, box_count = len(recording), sum(map(len, reference_regions))
        print(f"{frame_count} simulated frames, {box_count} boxes, {CPU_COUNT} cores, {DEFAULT_PARAMETERS.variant}\n")
        print("| Stack | Frames a second | F1 a box |\n|---|---|---|")
        for stack, speed, regions, parameters in (
            ("permway", f"{frame_count / permway_s:.2f}", permway_regions, DEFAULT_PARAMETERS),
            (
                "the paper's, its sign corrected",
                f"{frame_count / reference_s:.2f}",
                reference_regions,
                PAPER_PARAMETERS,
            ),
            ("the paper's networks with permway's criteria", "the same", reference_regions, DEFAULT_PARAMETERS),
        ):
            print(f"| {stack} | {speed} | {format_f1(regions, parameters)} |")
        print(f"\npermway is {reference_s / permway_s:.1f} times as fast.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
