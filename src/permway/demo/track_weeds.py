"""Simulated dead weeds: a tangle of stems over a low crib. The dimensions were chosen by inspection."""

from dataclasses import dataclass

import cv2
import numpy as np

_STEM_LENGTH_RANGE_TEXELS = (10, 40)
_STEM_TEXEL_COUNT = 25  # the mean area of a stem


@dataclass(frozen=True)
class WeedSpec:
    colour_bgr: tuple[int, int, int] = (95, 155, 185)  # straw
    top_m: float = 0.04  # of the highest stems, above the sleepers
    thickness_m: float = 0.08  # from the highest stems to the lowest
    layer_count: float = 2.5  # the mean number of stems over a point
    half_width_m: float = 0.5  # about the track's centre


def sample_stems(spec: WeedSpec, shape: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the height above the sleepers in metres, -inf between stems, and a brightness factor. Both are `shape`."""
    stem_count = round(spec.layer_count * shape[0] * shape[1] / _STEM_TEXEL_COUNT)
    starts = rng.integers(shape[::-1], size=(stem_count, 2))
    steps = rng.uniform(*_STEM_LENGTH_RANGE_TEXELS, stem_count) * np.exp(2j * np.pi * rng.random(stem_count))
    ends = starts + np.column_stack([steps.real, steps.imag]).astype(int)
    labels = np.zeros(shape, np.int32)
    for label, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True), start=1):
        cv2.line(labels, start, end, label)
    heights_m = np.r_[-np.inf, spec.top_m - np.linspace(spec.thickness_m, 0, stem_count)]
    return heights_m[labels], rng.uniform(0.6, 1.2, stem_count + 1)[labels]
