"""Images of the strip for the report. Position rises from left to right, and the track's left is at the top."""

import cv2
import numpy as np

from permway.ballast.depth.bays import Window
from permway.ballast.depth.shoulders import Cover, Shoulders, load_profiles
from permway.ballast.depth.strip import CELL_M, Strip, upsample_grid

_JPEG_QUALITY = 70
_SHOULDER_COLUMNS = 35  # a full shoulder falls away beyond these, which would look like a hollow
# The shaded relief, in grey levels; chosen by inspection.
_RAIL_TOP_GREY, _HEIGHT_GAIN_PER_M, _RELIEF_GAIN_PER_M = 230, 450, 5000


def encode_colour_jpeg(strip: Strip, rows: range) -> bytes:
    return cv2.imencode(".jpg", render_strip(strip, rows), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def render_strip(strip: Strip, rows: range) -> np.ndarray:
    """`rows` are relative to the strip's first. Where there is no colour, shaded relief replaces it."""
    cells = np.s_[max(rows.start, 0) : rows.stop]
    image = strip.colour_bgr[cells.start * strip.pixels_per_cell : cells.stop * strip.pixels_per_cell]
    if not strip.colour_weight[cells].any():
        height_m = strip.height_m[cells]
        relief_m = height_m - cv2.blur(height_m, (7, 7))
        grey = _RAIL_TOP_GREY + _HEIGHT_GAIN_PER_M * height_m + _RELIEF_GAIN_PER_M * relief_m
        image = (np.clip(grey, 1, 255) * (strip.weight[cells] > 0)).astype(np.uint8)
        image = upsample_grid(image) if strip.pixels_per_cell > 1 else image
    return cv2.transpose(image)


def encode_drop_png(window: Window) -> bytes:
    """Grey is 128 plus the drop in millimetres, or 0 for whatever is unobserved, or neither crib nor shoulder."""
    grey = np.zeros(window.strip.weight.shape, np.uint8)
    for bay in window.bays:
        crib = bay.crib
        rows = crib.source_rows
        columns = np.arange(rows.shape[1]) + (grey.shape[1] - rows.shape[1]) // 2
        levels = _to_grey(crib.drop_mm)
        grey[(rows[:-1] + rows[1:]) // 2, columns] = levels[1:]  # where a skewed crib widens, it skips rows
        grey[rows, columns] = levels
        _draw_shoulders(grey[max(round(bay.before.centre), 0) : round(bay.after.centre)], bay.shoulders)
    return cv2.imencode(".png", cv2.transpose(grey[window.rows.start : window.rows.stop]))[1].tobytes()


def _draw_shoulders(bay_grey: np.ndarray, shoulders: Shoulders) -> None:
    """Draw the mean profile of each side along the whole bay. `bay_grey` is (rows, columns)."""
    if not shoulders.ends_m:
        return
    for step, end_m, profile in zip((-1, 1), shoulders.ends_m, load_profiles(shoulders.profiles_npy), strict=True):
        if end_m is not None:
            region = bay_grey[:, ::step][:, bay_grey.shape[1] // 2 + round(end_m / CELL_M) :][:, :_SHOULDER_COLUMNS]
            region[:] = _to_grey(np.where(profile.cover == Cover.BALLAST, profile.drop_mm, np.nan))[: region.shape[1]]


def _to_grey(drop_mm: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.clip(drop_mm + 128.5, 1, 255))
