"""The shoulders of a simulated track, what lies beside them, and their true widths.

Maps are (rows along the track, columns). The dimensions and colours were chosen by inspection.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

type Lineside = Literal["cess", "second-track", "trough", "walkway", "platform", "weeds"]

_FALL_M = 0.05  # the width's definition, repeated here so that the ground truth is independent of the survey
_TROUGH_WIDTH_M, _WALKWAY_WIDTH_M = 0.35, 0.7
_PLATFORM_HEIGHT_M, _WEED_HEIGHT_M = 0.7, 0.08  # above the sleepers
_CONCRETE_BGR, _WEED_BGR = (160, 166, 170), (50, 125, 80)


@dataclass(frozen=True)
class ShoulderSpec:
    """Distances across the track are from the sleepers' ends."""

    left: Lineside = "cess"
    right: Lineside = "cess"
    crest_range_m: tuple[float, float] = (-0.12, 0.5)  # the level top varies between these widths along the track
    wavelength_m: float = 7.0  # of that variation
    heap_m: float = 0.0
    slope: float = 1.5  # metres out for each metre down
    cess_depth_m: float = 0.5  # below the sleepers' tops
    object_offset_m: float = 0.4  # to the near side of a trough, a walkway, a platform or weeds


def sample_fall_m(
    spec: ShoulderSpec, x_m: np.ndarray, y_m: np.ndarray, end_m: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the ballast's depth below the sleepers' tops. `x_m` is (columns,), and `y_m` is (rows, 1)."""
    outside_m = np.abs(x_m) - end_m
    phases = np.where(x_m < 0, *rng.uniform(0, 2 * np.pi, 2))
    crest_m = np.interp(np.sin(2 * np.pi * y_m / spec.wavelength_m + phases), (-1, 0.6), spec.crest_range_m)
    is_level = np.where(x_m < 0, *(side in ("second-track", "walkway", "platform") for side in (spec.left, spec.right)))
    slope_m = np.maximum(outside_m - crest_m, 0) / spec.slope * ~is_level
    heap_m = np.clip(np.minimum(outside_m, crest_m), 0, spec.heap_m)
    return np.minimum(slope_m - heap_m, spec.cess_depth_m).astype(np.float32)


def iter_lineside_objects(
    spec: ShoulderSpec, x_m: np.ndarray, end_m: float, relief_m: np.ndarray
) -> Iterator[tuple[np.ndarray, tuple[int, int, int]]]:
    """Yield each object's heights above the sleepers, which are -inf where it is absent, and its colour."""
    for sign, lineside in (-1, spec.left), (1, spec.right):
        within_m = np.broadcast_to(sign * x_m - end_m - spec.object_offset_m, relief_m.shape)
        match lineside:
            case "trough" | "walkway":
                width_m = _TROUGH_WIDTH_M if lineside == "trough" else _WALKWAY_WIDTH_M
                top_m = np.where((within_m > 0) & (within_m < width_m), 0.02 + spec.heap_m, -np.inf)
                yield top_m, _CONCRETE_BGR
            case "platform":
                yield np.where(within_m > 0, _PLATFORM_HEIGHT_M, -np.inf), _CONCRETE_BGR
            case "weeds":
                yield np.where((within_m > 0) & (relief_m > -0.01), _WEED_HEIGHT_M + 3 * relief_m, -np.inf), _WEED_BGR


def measure_true_width_m(
    spec: ShoulderSpec, lineside: Lineside, outside_m: np.ndarray, drop_m: np.ndarray
) -> float | None:
    """Return None where no fall can be seen. The arrays are (columns,), in any order; `drop_m` is the bay's mean."""
    limit_m = np.inf if lineside in ("cess", "second-track") else spec.object_offset_m
    width_m = float(outside_m[(outside_m > 0) & (outside_m < limit_m) & (drop_m <= _FALL_M)].max(initial=0))
    is_hidden = lineside in ("platform", "weeds") and width_m > limit_m - 0.05
    return None if is_hidden or lineside == "second-track" else width_m
