"""Estimates the distance between two frames by correlating their stones. Sleepers repeat, and shadows move along.

Depth has a global shutter, so it gives the distance wherever its relief is distinct. Elsewhere colour does, corrected
for its rolling shutter. The thresholds were tuned on simulated data.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from permway.arrays import MAD_TO_SIGMA
from permway.ballast.depth.mount import BEYOND_GAUGE_M, Shutter
from permway.ballast.depth.rectification import ColourMap, RectifiedFrame, Rectifier
from permway.ballast.depth.strip import CELL_M, compute_local_mean

_FASTENING_COLUMNS, _RAIL_COLUMNS = (round((BEYOND_GAUGE_M + margin_m) / CELL_M) for margin_m in (0.17, 0.07))
CRIB_COLUMNS = np.s_[:, _FASTENING_COLUMNS:-_FASTENING_COLUMNS]  # of a strip without shoulders, as in calibration
_MATCHED_COLUMNS = np.s_[:, _RAIL_COLUMNS:-_RAIL_COLUMNS]
LATERAL_SHIFTS = np.arange(-4, 5)  # in cells
# The high-pass windows, in (columns, rows). Relief keeps the sleepers' edges, which are all that fouled ballast shows.
# Colour does without them, and so can't mistake one sleeper for the next.
_RELIEF_WINDOW, _COLOUR_WINDOW, _CONTRAST_WINDOW = (15, 15), (11, 1), (9, 9)
_RELIEF_FLOOR_M, _LOG_GREY_FLOOR = 0.001, 0.003
# The correlation at zero shift that a projector's pattern gives to depth, and the trolley's shadow to colour.
_STATIC_RELIEF_CORRELATION, _STATIC_COLOUR_CORRELATION, _STATIC_SHIFT_ROWS = 0.08, 0.25, 3
_MIN_OVERLAP_FRACTION, _MIN_OVERLAP_ENERGY = 0.12, 100
# Peaks are scored in standard deviations of the other shifts.
MIN_Z_SCORE = 5.7
_DECISIVE_Z_SCORE = 8.0
_MIN_WEAK_Z_SCORE = 3.8
_EXPECTED_Z_BONUS = 1.7  # few shifts lie near the expected one, so a false peak there is less likely
_MAX_UNALIASED_ERROR_M = 0.35  # less than any sleeper spacing
_MAX_STEP_CHANGE_M, _MAX_FIRST_STEP_M = 0.15, 0.3
_MAX_UNRESOLVED_STRETCH = 0.01


class Peak(NamedTuple):
    shift_m: float
    z_score: float
    lateral_index: int  # into LATERAL_SHIFTS


class Displacement(NamedTuple):
    distance_m: float
    is_weak: bool = False  # the peak was indistinct, or colour's scale is unverified


@dataclass(frozen=True)
class Spectrum:
    """The Fourier transform of a high-passed grid."""

    coefficients: np.ndarray  # zero-padded, in OpenCV's packed format
    row_energy: np.ndarray  # (rows,)


class Correlation:
    """The cross-correlation of two grids. A positive shift means that the second was taken further along y."""

    def __init__(self, first: Spectrum, second: Spectrum, static_correlation: float = 0) -> None:
        shifts = np.arange(1 - len(first.row_energy), len(first.row_energy))
        product = cv2.mulSpectrums(first.coefficients, second.coefficients, 0, conjB=True)
        sums = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)[:, LATERAL_SHIFTS][shifts]
        overlap = np.correlate(first.row_energy, second.row_energy, "full")[:, None] + 1
        is_usable = overlap[:, 0] > max(_MIN_OVERLAP_FRACTION * overlap.max(), _MIN_OVERLAP_ENERGY)
        self.shifts_m = shifts * CELL_M
        self._coefficients = sums / overlap
        scores = sums / np.sqrt(overlap)
        sigma = MAD_TO_SIGMA * np.median(np.abs(scores[is_usable])) if is_usable.any() else np.inf
        is_static = np.abs(shifts) <= _STATIC_SHIFT_ROWS
        scores[is_static] -= static_correlation * np.sqrt(overlap[is_static])
        self.z_scores = scores * is_usable[:, None] / max(sigma, 1e-9)  # (shifts, LATERAL_SHIFTS)

    def find_peak(self, expected_m: float | None = None) -> Peak:
        z_scores = self.z_scores
        if expected_m is not None:
            z_scores = z_scores + _EXPECTED_Z_BONUS * is_near_expected(self.shifts_m, expected_m)[:, None]
        row, column = np.unravel_index(z_scores[1:-1].argmax(), z_scores[1:-1].shape)
        # A Gaussian through three values gives the fraction of a cell.
        values = self._coefficients[row : row + 3, column]
        fraction = interpolate_peak(np.log(np.maximum(values, max(0.05 * values[1], 1e-9))))
        return Peak(float(self.shifts_m[row + 1] + fraction * CELL_M), float(z_scores[row + 1, column]), int(column))


class OdometryFeatures:
    """One frame's spectra, each computed when first needed."""

    def __init__(self, frame: RectifiedFrame, rectifier: Rectifier) -> None:
        self.frame, self._rectifier = frame, rectifier
        self._track = np.s_[:, rectifier.mount.track_columns]

    @cached_property
    def relief(self) -> Spectrum:
        height_m, valid_mask = self.frame.height_m[self._track], self.frame.valid_mask[self._track]
        return _compute_spectrum(height_m, valid_mask, _RELIEF_WINDOW, _RELIEF_FLOOR_M)

    @cached_property
    def colour(self) -> Spectrum:
        """Not corrected for the rolling shutter, which needs the speed."""
        return self._compute_colour_spectrum(self._rectifier.map_colour(self.frame, 0, Shutter()))

    def register_colour(self, colour_map: ColourMap) -> Correlation:
        """Correlate relief with colour. The gaps between stones are both low and dark."""
        return Correlation(self.relief, self._compute_colour_spectrum(colour_map))

    @cached_property
    def _grey(self) -> np.ndarray:
        assert self.frame.colour_bgr is not None
        return self._rectifier.blur_to_grey(self.frame.colour_bgr)

    def _compute_colour_spectrum(self, colour_map: ColourMap) -> Spectrum:
        log_grey = cv2.log(
            cv2.remap(self._grey, colour_map.pixels[self._track], None, cv2.INTER_LINEAR) + np.float32(8)
        )
        valid_mask = self.frame.valid_mask[self._track] * (colour_map.weight[self._track] > 0.5)
        return _compute_spectrum(log_grey, valid_mask, _COLOUR_WINDOW, _LOG_GREY_FLOOR)


@dataclass(frozen=True)
class FramePair:
    first: OdometryFeatures
    second: OdometryFeatures
    period_count: int  # frame periods between them

    @property
    def has_colour(self) -> bool:
        return self.first.frame.colour_bgr is not None and self.second.frame.colour_bgr is not None

    @cached_property
    def relief_correlation(self) -> Correlation:
        return Correlation(self.first.relief, self.second.relief, _STATIC_RELIEF_CORRELATION)

    @cached_property
    def colour_correlation(self) -> Correlation:
        return Correlation(self.first.colour, self.second.colour, _STATIC_COLOUR_CORRELATION)

    def subtract_heights(self, distance_m: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the rear frame's heights less the front one's, over the crib that both show, and the valid mask."""
        rear, front = (self.first.frame, self.second.frame)[:: 1 if distance_m > 0 else -1]
        row_shift = round(abs(distance_m) / CELL_M)
        far, near = np.s_[row_shift:], np.s_[: len(front.height_m) - row_shift]
        valid_mask = rear.valid_mask[far] * front.valid_mask[near] > 0
        return (rear.height_m[far] - front.height_m[near])[CRIB_COLUMNS], valid_mask[CRIB_COLUMNS]

    def correct_colour_shift_m(self, shift_m: float, readout_per_m: float) -> float:
        """Undo the rolling shutter's stretch. `readout_per_m` is the readout time, in periods, per metre of track."""
        return shift_m / max(1 - shift_m * readout_per_m / self.period_count, 0.5)


def estimate_displacement(
    pair: FramePair, rectifier: Rectifier, expected_m: float | None = None
) -> Displacement | None:
    """Return None where no shift is distinct: the frames don't overlap, or show no texture."""
    by_depth = pair.relief_correlation.find_peak(expected_m)
    is_expected = expected_m is not None and bool(is_near_expected(np.array(by_depth.shift_m), expected_m))
    is_decisive = by_depth.z_score >= _DECISIVE_Z_SCORE
    if pair.has_colour and not (is_decisive and is_expected):
        by_colour = pair.colour_correlation.find_peak(expected_m)
        if by_colour.z_score >= MIN_Z_SCORE:
            shutter = rectifier.mount.shutter
            distance_m = pair.correct_colour_shift_m(by_colour.shift_m, shutter.readout * rectifier.phase_per_m)
            may_be_aliased = abs(by_depth.shift_m - distance_m) > _MAX_UNALIASED_ERROR_M
            if is_decisive and not may_be_aliased:
                return Displacement(by_depth.shift_m)
            if shutter.is_resolved:
                return Displacement(distance_m)
            max_stretch = abs(distance_m * rectifier.phase_per_m / pair.period_count)
            return Displacement(distance_m, is_weak=max_stretch > _MAX_UNRESOLVED_STRETCH)
    # An implausible peak may match one sleeper to another, across a gap.
    if expected_m is None:
        is_expected = is_plausible = pair.period_count == 1 and abs(by_depth.shift_m) < _MAX_FIRST_STEP_M
    else:
        is_plausible = abs(by_depth.shift_m - expected_m) < _MAX_STEP_CHANGE_M
    if by_depth.z_score < (_MIN_WEAK_Z_SCORE if is_expected else MIN_Z_SCORE if is_plausible else _DECISIVE_Z_SCORE):
        return None
    return Displacement(by_depth.shift_m, is_weak=by_depth.z_score < MIN_Z_SCORE)


def interpolate_peak(values: np.ndarray) -> float:
    """Return the vertex of the parabola through `values` at -1, 0 and 1."""
    before, centre, after = values.tolist()
    return float(min(max((after - before) / max(4 * centre - 2 * (before + after), 1e-6), -1), 1))


def is_near_expected(shifts_m: np.ndarray, expected_m: float) -> np.ndarray:
    """The tolerance allows for shake and for a change of speed."""
    return np.abs(shifts_m - expected_m) < min(0.03 + 0.25 * abs(expected_m), 0.1)


def _compute_spectrum(values: np.ndarray, valid_mask: np.ndarray, window: tuple[int, int], floor: float) -> Spectrum:
    """High-pass the ground between the rails, and normalize its local contrast down to `floor`."""
    values, valid_mask = values[_MATCHED_COLUMNS], valid_mask[_MATCHED_COLUMNS]
    detail = (values - compute_local_mean(values, valid_mask, window)) * valid_mask
    # What runs along the track, such as a cable, would match at every shift.
    detail -= valid_mask * (detail.sum(axis=0) / (valid_mask.sum(axis=0) + 1))
    detail /= cv2.sqrt(cv2.blur(detail * detail, _CONTRAST_WINDOW) + floor**2)
    row_count, column_count = detail.shape
    padded_shape = cv2.getOptimalDFTSize(2 * row_count), cv2.getOptimalDFTSize(column_count + int(LATERAL_SHIFTS[-1]))
    padded = np.zeros(padded_shape, np.float32)
    padded[:row_count, :column_count] = detail
    return Spectrum(cv2.dft(padded, nonzeroRows=row_count), np.einsum("ij,ij->i", detail, detail) / column_count**0.5)
