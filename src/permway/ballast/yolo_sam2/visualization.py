"""Figures 3 and 4 of the paper, for one frame."""

from pathlib import Path

import cv2
import numpy as np

from permway.ballast.recording.frames import ColourImage, DepthImage, Frame
from permway.ballast.yolo_sam2.frames import FrameAnalysis
from permway.ballast.yolo_sam2.parameters import Parameters
from permway.ballast.yolo_sam2.rectangles import Rectangle, fit_rotated_rectangle, fit_upright_rectangle

DEPTH_RANGE_M = 0.15  # either side of the median; about the height of a rail
MASK_BGR = {"sufficient": (178, 114, 0), "insufficient": (0, 94, 213), "unknown": (150, 150, 150)}
MASK_OPACITY = 0.45
WHITE, BLACK = (255, 255, 255), (0, 0, 0)
FONT, FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.8
TEXT_PADDING_PX = 4
LABEL_HALF_WIDTH_PX = 80
TITLE_ORIGIN_PX = (8, 26)


def save_stage_images(
    directory: Path, name: str, frame: Frame, analysis: FrameAnalysis, parameters: Parameters
) -> None:
    """Write stages/`name`.jpg. Top row: colour, raw and corrected depth. Bottom row: masks and both kinds of box."""
    if frame.colour_bgr is None:
        return
    overlay = frame.colour_bgr.copy()
    for measurement in analysis.measurements:
        overlay[measurement.region.mask] = MASK_BGR[measurement.get_verdict(parameters)]
    masked = cv2.addWeighted(frame.colour_bgr, 1 - MASK_OPACITY, overlay, MASK_OPACITY, 0)
    hulls = [measurement.region.hull for measurement in analysis.measurements]
    panels = {
        "colour": frame.colour_bgr.copy(),
        "raw depth (red is deep)": _apply_colour_map(frame.depth_m),
        "corrected depth": _apply_colour_map(analysis.corrected_depth_m),
        "masks": masked,
        "upright boxes": _draw_rectangles(masked.copy(), [fit_upright_rectangle(hull) for hull in hulls]),
        "rotated boxes": _draw_rectangles(masked.copy(), [fit_rotated_rectangle(hull) for hull in hulls]),
    }
    for measurement in analysis.measurements:
        label = " ".join([measurement.get_verdict(parameters), *measurement.list_met_criteria(parameters)])
        x_px, y_px = measurement.rectangle.centre.astype(int).tolist()
        _draw_text(masked, label, x_px - LABEL_HALF_WIDTH_PX, y_px)
    for title, panel in panels.items():
        _draw_text(panel, title, *TITLE_ORIGIN_PX)
    images = list(panels.values())
    mosaic = np.vstack([np.hstack(images[:3]), np.hstack(images[3:])])
    path = directory / "stages" / f"{name}.jpg"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, mosaic)[1].data)


def _apply_colour_map(depth_m: DepthImage) -> ColourImage:
    valid_mask = depth_m > 0
    median_m = np.median(depth_m[valid_mask]) if valid_mask.any() else 0.0
    levels = np.interp(depth_m - median_m, [-DEPTH_RANGE_M, DEPTH_RANGE_M], [0, 255]).astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_TURBO) * valid_mask[..., None]


def _draw_rectangles(image: ColourImage, rectangles: list[Rectangle]) -> ColourImage:
    polygons = [rectangle.corners.astype(np.int32) for rectangle in rectangles]
    return cv2.polylines(image, polygons, isClosed=True, color=WHITE, thickness=2)


def _draw_text(image: ColourImage, text: str, x_px: int, y_px: int) -> None:
    (width_px, height_px), baseline_px = cv2.getTextSize(text, FONT, FONT_SCALE, 1)
    top_left = x_px - TEXT_PADDING_PX, y_px - height_px - TEXT_PADDING_PX
    bottom_right = x_px + width_px + TEXT_PADDING_PX, y_px + baseline_px
    cv2.rectangle(image, top_left, bottom_right, BLACK, cv2.FILLED)
    cv2.putText(image, text, (x_px, y_px), FONT, FONT_SCALE, WHITE, 1, cv2.LINE_AA)
