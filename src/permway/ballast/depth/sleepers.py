"""Finds sleepers in a set of one-dimensional features, by their regular spacing.

Everything here is in rows, and needs no scale. The thresholds were tuned on simulated data.
"""

from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d

MIN_GAP_SPACINGS = 0.6  # the closest that two sleepers lie, relative to their median spacing
_MIN_STRENGTH = 0.25  # relative to the response of a typical sleeper
_TYPICAL_PEAK_PERCENTILE, _STONE_PERCENTILE = 75, 35
_IRREGULARITY_WEIGHT, _MAX_IRREGULARITY_COST = 8, 0.7


def find_sleepers(features: np.ndarray, spacing_range: tuple[float, float]) -> tuple[np.ndarray, float]:
    """Return the sleepers' centres, with buried ones interpolated, and their spacing.

    `features` is (rows, k). Each column is higher on a sleeper, or uninformative.
    """
    features = _apply_band_pass(features, spacing_range[0] / 12, spacing_range[1] / 2)
    spacing, periodicities = _estimate_period(features, spacing_range)
    # Only the features that repeat count: twin blocks have no middle, and hollows come and go.
    response = _apply_band_pass(features @ periodicities**2, spacing / 8, spacing / 2.5)
    slopes = np.diff(response)
    peaks = 1 + np.flatnonzero((slopes[:-1] > 0) & (slopes[1:] <= 0) & (response[1:-1] > 0))
    if not len(peaks):
        return np.empty(0), spacing
    strengths = np.minimum(response[peaks] / np.percentile(response[peaks], _TYPICAL_PEAK_PERCENTILE), 1)
    centres = _select_regular_chain(peaks + 0.5, strengths - _MIN_STRENGTH, spacing)
    if len(centres) > 2:
        gaps = np.diff(centres)
        spacing = float(np.median(gaps / np.maximum(np.round(gaps / spacing), 1)))
    return interpolate_buried(centres, spacing), spacing


def interpolate_buried(centres: np.ndarray, spacing: float) -> np.ndarray:
    """Divide each gap of several spacings evenly."""
    filled = [np.linspace(a, b, max(1, round((b - a) / spacing)), endpoint=False) for a, b in pairwise(centres)]
    return np.concatenate([*filled, centres[-1:]])


def _apply_band_pass(values: np.ndarray, fine_sigma: float, coarse_sigma: float) -> np.ndarray:
    values = values - np.percentile(values, _STONE_PERCENTILE, axis=0)  # so that the zero padding is stone
    fine, coarse = (
        gaussian_filter1d(values, sigma, axis=0, mode="constant", truncate=3) for sigma in (fine_sigma, coarse_sigma)
    )
    return fine - coarse


def _estimate_period(features: np.ndarray, spacing_range: tuple[float, float]) -> tuple[float, np.ndarray]:
    """Return the lag at which `features` (rows, k) repeat best, and how well each does so, (k,) from 0 to 1."""
    autocorrelations = np.fft.irfft(np.abs(np.fft.rfft(features, 2 * len(features), axis=0)) ** 2, axis=0)
    autocorrelations /= autocorrelations[0] + 1e-9
    lags = np.arange(round(spacing_range[0]), round(spacing_range[1]) + 1)
    # A sleeper resembles the next one, and differs from the crib half a spacing away.
    periodicities = np.maximum(autocorrelations[lags] - autocorrelations[lags // 2], 0) / 2
    # Where every other bay is low, the slope up to twice the spacing is higher than the true peak.
    scores = (periodicities**2).sum(axis=1)
    peaks = 1 + np.flatnonzero(scores[1:-1] >= np.maximum(scores[:-2], scores[2:]))
    index = max(peaks if len(peaks) else range(len(lags)), key=scores.__getitem__)
    return float(lags[index]), periodicities[index]


def _select_regular_chain(positions: np.ndarray, strengths: np.ndarray, spacing: float) -> np.ndarray:
    """Maximize total strength, less a cost for each gap that is no multiple of `spacing`, by dynamic programming."""
    gaps = (positions[:, None] - positions[None]) / spacing
    multiples = np.maximum(np.round(gaps), 1)
    costs = np.minimum(_IRREGULARITY_WEIGHT * (gaps - multiples) ** 2 / multiples, _MAX_IRREGULARITY_COST)
    costs[gaps < MIN_GAP_SPACINGS] = np.inf
    totals, predecessors = strengths.astype(float), np.full(len(positions), -1)
    for index in range(1, len(positions)):
        gains = totals[:index] - costs[index, :index]
        if gains.max() > 0:
            totals[index] += gains.max()
            predecessors[index] = gains.argmax()
    chain = [int(totals.argmax())]
    while predecessors[chain[-1]] >= 0:
        chain.append(predecessors[chain[-1]])
    return positions[chain[::-1]]
