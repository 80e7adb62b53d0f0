"""The stages after the networks: from a frame's boxes, masks and depth to a verdict for each box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from permway.ballast.recording.frames import DepthImage
from permway.ballast.yolo_sam2.correction import DepthBias, correct_depth, fit_bias, update_moving_average
from permway.ballast.yolo_sam2.criteria import (
    compute_depressed_fraction,
    compute_edge_gap_fractions,
    compute_residuals,
    smooth_residuals,
)
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.ballast.yolo_sam2.rectangles import (
    Mask,
    Points,
    Rectangle,
    build_box_mask,
    compute_convex_hull,
    fit_rotated_rectangle,
    fit_upright_rectangle,
)
from permway.ballast.yolo_sam2.sleeper_samples import apply_mad_filter, find_sleeper_lines, sample_lines
from permway.survey.ballast_records import Verdict
from permway.survey.frame_records import FrameVerdict

BORDER_PX = 4  # SAM2's masks end about this far from the image's edge


@dataclass(frozen=True, eq=False)
class Region:
    """The networks' output for one bay in one frame."""

    label: str
    confidence: float
    xyxy: NDArray[np.float32]  # (4,), in pixels
    mask: Mask

    @cached_property
    def hull(self) -> Points:
        return compute_convex_hull(self.mask)


@dataclass(frozen=True)
class RegionMeasurement:
    """What the criteria measure in one region. The fractions are 0 where there was no depth to measure."""

    region: Region
    rectangle: Rectangle
    is_complete: bool  # not truncated by the image's edge
    visible_fraction: float = 0.0
    depressed_fraction: float = 0.0
    edge_gap_length_fraction: float = 0.0

    def list_met_criteria(self, parameters: Parameters) -> list[str]:
        is_met = {
            "C1": self.depressed_fraction > parameters.depressed_share,
            "C2": self.edge_gap_length_fraction > parameters.edge_gap_length_share,
            "CY": parameters.is_insufficient(self.region.label),
        }
        return [name for name in sorted(parameters.enabled_criteria) if is_met[name]]

    def get_verdict(self, parameters: Parameters) -> Verdict:
        """Equation 21, with CY as a third alternative."""
        if self.list_met_criteria(parameters):
            return "insufficient"
        return "unknown" if parameters.uses_depth and self.visible_fraction < parameters.seen_share else "sufficient"

    def to_record(self, frame_name: str, position_m: float | None, parameters: Parameters) -> FrameVerdict:
        rectangle, has_depth = self.rectangle, self.visible_fraction > 0
        return FrameVerdict(
            frame=frame_name,
            verdict=self.get_verdict(parameters),
            criteria=" ".join(self.list_met_criteria(parameters)),
            position_m=position_m,
            is_complete=self.is_complete,
            yolo_class=self.region.label,
            confidence=self.region.confidence,
            x_px=float(rectangle.x_px),
            y_px=float(rectangle.y_px),
            angle_deg=float(np.degrees(rectangle.angle_rad)),
            width_px=float(rectangle.width_px),
            height_px=float(rectangle.height_px),
            visible_fraction=self.visible_fraction if has_depth else None,
            depressed_fraction=self.depressed_fraction if has_depth else None,
            edge_gap_length_fraction=self.edge_gap_length_fraction if has_depth else None,
        )


class FrameAnalysis(NamedTuple):
    measurements: list[RegionMeasurement]  # one for each region
    corrected_depth_m: DepthImage  # all 0 until a bias has been fitted


class FrameAnalyzer:
    """Takes frames in order, and carries the depth bias from each to the next unless `independent_frames`."""

    def __init__(self, parameters: Parameters, *, independent_frames: bool = False) -> None:
        self._parameters = parameters
        self._independent_frames = independent_frames
        self._bias: DepthBias | None = None

    def analyze_frame(self, depth_m: DepthImage, regions: Sequence[Region]) -> FrameAnalysis:
        parameters = self._parameters
        if not parameters.uses_depth:  # YOLO alone uses its boxes, even where a comparison has computed masks
            regions = [replace(region, mask=build_box_mask(region.xyxy, depth_m.shape)) for region in regions]
        is_rotated = parameters.uses_depth and parameters.boxes == "rotated"
        fit_rectangle = fit_rotated_rectangle if is_rotated else fit_upright_rectangle
        rectangles = [fit_rectangle(region.hull) for region in regions]
        if self._independent_frames:
            self._bias = None
        if rectangles and parameters.uses_depth:
            self._update_bias(depth_m, rectangles)
        corrected_m = np.zeros_like(depth_m) if self._bias is None else correct_depth(depth_m, self._bias)
        measurements = [
            self._measure_region(corrected_m, region, rectangle)
            for region, rectangle in zip(regions, rectangles, strict=True)
        ]
        return FrameAnalysis(measurements, corrected_m)

    def _update_bias(self, depth_m: DepthImage, rectangles: Sequence[Rectangle]) -> None:
        parameters = self._parameters
        samples = sample_lines(depth_m, find_sleeper_lines(rectangles, parameters.fallback_offset_px))
        samples = apply_mad_filter(samples, parameters.mad_limit)
        frame_bias = fit_bias(samples, depth_m.shape, self._bias, parameters)
        self._bias = update_moving_average(frame_bias, self._bias, parameters.moving_average_weight)

    def _measure_region(self, corrected_m: DepthImage, region: Region, rectangle: Rectangle) -> RegionMeasurement:
        parameters = self._parameters
        last_pixel = np.array(corrected_m.shape[::-1]) - 1
        is_complete = bool(np.all((region.hull > BORDER_PX) & (region.hull < last_pixel - BORDER_PX)))
        if self._bias is None:
            return RegionMeasurement(region, rectangle, is_complete)
        residuals_m = compute_residuals(corrected_m, rectangle, parameters.reference_offset_px)
        residuals_m = smooth_residuals(residuals_m, parameters.smoothing_share)
        depression_m = parameters.depression_mm / 1000
        gap_fractions = compute_edge_gap_fractions(residuals_m, depression_m, parameters.edge_band_share)
        return RegionMeasurement(
            region,
            rectangle,
            is_complete,
            visible_fraction=float(np.isfinite(residuals_m).mean()),
            depressed_fraction=compute_depressed_fraction(residuals_m, depression_m),
            edge_gap_length_fraction=float((gap_fractions > parameters.edge_gap_share).mean()),
        )
