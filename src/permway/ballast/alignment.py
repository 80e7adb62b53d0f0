"""Matching the bays of two surveys by seed-and-extend sequence alignment.

Distances drift, but the irregularities in sleeper spacing persist. A window of the new survey is a seed where it
correlates significantly with exactly one offset in the old survey. The match is then extended in both directions.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

MAX_BAY_LENGTH_M = 1.0  # above any sleeper spacing: a longer bay stands for unmeasured track
# Unless a comment gives another origin, these were chosen by inspection. They are validated only on simulated data
# (benchmarks/accuracy_changes.py).
DETREND_WINDOW_BAYS = 25
CLIP_MEDIAN_DEVIATIONS = 4
SEED_WINDOWS_BAYS = (24, 96)  # the longer window finds what is too noisy for the shorter
MIN_OVERLAP_BAYS = 7
MAX_STRIDE_BAYS = 512
FALSE_SEED_PROBABILITY = 0.01  # for two surveys of different track; most false seeds then fail on extension
SECOND_BEST_Z_MARGIN = 0.5
WHITENING_GAIN, MAX_WHITENING_WEIGHT = 0.8, 0.45
MIN_NOISE_M = 0.001  # the resolution of a bay's position
MATCH_TOLERANCE_M = 0.15  # a third of the closest sleeper spacing
MAX_GAP_BAYS = 7  # unmatched, within one extension
MAX_GAP_M = MAX_GAP_BAYS * 0.75  # at the widest sleeper spacing
MAX_DROP_OFF_NATS = 12.0  # an extension ends when its log odds fall this far below their maximum
NOISE_INFLATION = 1.3  # a seed is selected for fitting well, so it understates the noise
MIN_SIGMA_RATIO = 1.2  # of unrelated to matching bays
OUTLIER_PROBABILITY = 0.03  # of a spacing that was mismeasured or has been altered
SLIP_PROBABILITY = 0.005  # per bay, that the alignment shifts by a whole bay
UNMEASURED_SLIP_PROBABILITY = 0.3  # the same beside an unmeasured bay, as over a gap in a recording
MIN_MATCH_PROBABILITY = 0.9
_EPSILON = 1e-12


class SpacedBay(Protocol):
    @property
    def position_m(self) -> float: ...
    @property
    def length_m(self) -> float: ...
    @property
    def drop_mm(self) -> float | None: ...


@dataclass(frozen=True)
class SpacingPattern:
    positions_m: NDArray[np.float64]  # (bays,), ascending
    deviations_m: NDArray[np.float64]  # (bays,): each length minus the local mean; NaN where unmeasured

    def __len__(self) -> int:
        return len(self.positions_m)

    @classmethod
    def from_bays(cls, bays: Sequence[SpacedBay]) -> SpacingPattern:
        lengths_m = [
            bay.length_m if bay.drop_mm is not None and bay.length_m < MAX_BAY_LENGTH_M else np.nan for bay in bays
        ]
        return cls.from_lengths(np.array([bay.position_m for bay in bays]), np.array(lengths_m))

    @classmethod
    def from_lengths(cls, positions_m: NDArray[np.float64], lengths_m: NDArray[np.float64]) -> SpacingPattern:
        """Subtracting the local mean removes drift. Clipping keeps rail joints, which are periodic, from dominating."""
        lengths_m = lengths_m.copy()
        lengths_m[:1] = lengths_m[-1:] = np.nan  # their outer sleepers were at the edge of the view
        valid_mask = np.isfinite(lengths_m)
        if not valid_mask.any():
            return cls(positions_m, lengths_m)
        kernel = np.ones(DETREND_WINDOW_BAYS)
        sums_m = _convolve_centred(np.where(valid_mask, lengths_m, 0), kernel)
        counts = _convolve_centred(valid_mask.astype(float), kernel)
        deviations_m = lengths_m - sums_m / np.maximum(counts, 1)
        limit_m = CLIP_MEDIAN_DEVIATIONS * np.nanmedian(np.abs(deviations_m))
        return cls(positions_m, deviations_m.clip(-limit_m, limit_m))


@dataclass(frozen=True)
class _Seed:
    new_index: int
    old_index: int
    direction: int  # -1 if the surveys ran opposite ways, otherwise 1
    correlation: float
    sigma_m: float  # of the window's deviations


class _Match(NamedTuple):
    new_index: int
    old_index: int
    log_odds: float | None  # that the two are one bay; None if either is unmeasured


def align_bays(old: SpacingPattern, new: SpacingPattern) -> dict[int, int]:
    """Return the old bay's index by the new bay's, for each bay that could be matched."""
    old_by_new: dict[int, int] = {}
    matched_old_indices: set[int] = set()
    for window_size in SEED_WINDOWS_BAYS:
        # Bonferroni correction over both directions, every offset and every window.
        test_count = 2 * (len(old) + min(window_size, len(new)) + 1) * (1 + 2 * len(new) // window_size)
        min_z_score = -NormalDist().inv_cdf(FALSE_SEED_PROBABILITY / test_count)
        start, stride = 0, window_size // 2
        while start < len(new):
            window = range(start, min(start + window_size, len(new)))
            is_unmatched = not any(index in old_by_new for index in window)
            if is_unmatched and (seed := _find_seed(old, new, window, min_z_score)):
                backward = list(_extend_seed(old, new, seed, -1, old_by_new))
                forward = list(_extend_seed(old, new, seed, 1, old_by_new))
                extension = [*reversed(backward[1:]), *forward]  # both begin with the seed
                for match in _select_confident_matches(extension, test_count):
                    if match.old_index not in matched_old_indices:
                        old_by_new[match.new_index] = match.old_index
                        matched_old_indices.add(match.old_index)
            # The stride grows over unrelated track. That loses nothing, since a seed also extends backwards.
            stride = window_size // 2 if window[-1] in old_by_new else min(stride + 1, MAX_STRIDE_BAYS)
            start += stride
    return old_by_new


def _find_seed(old: SpacingPattern, new: SpacingPattern, window: range, min_z_score: float) -> _Seed | None:
    template_m = new.deviations_m[window.start : window.stop]
    if min(np.isfinite(template_m).sum(), len(old)) < MIN_OVERLAP_BAYS:
        return None
    results = [_correlate_template(old.deviations_m, template_m[::direction]) for direction in (1, -1)]
    z_scores, correlations = np.stack(results, axis=1)  # each (2 directions, offsets)
    flat_scores = z_scores.ravel()
    second_best, best = np.argpartition(flat_scores, -2)[-2:]
    # Track that a machine laid to a periodic pattern matches at several offsets, so none of them is reliable.
    is_ambiguous = flat_scores[second_best] > max(min_z_score - SECOND_BEST_Z_MARGIN, flat_scores[best] / 2)
    if flat_scores[best] < min_z_score or is_ambiguous:
        return None
    is_reversed, offset = divmod(int(best), z_scores.shape[1])
    direction = -1 if is_reversed else 1
    first_old_index = offset - (len(template_m) - 1)
    # The part of the template that overlaps the old survey.
    overlap_start = max(0, -first_old_index)
    overlap_stop = min(len(template_m), len(old) - first_old_index)
    middle = (overlap_start + overlap_stop) // 2
    return _Seed(
        new_index=window[::direction][middle],
        old_index=first_old_index + middle,
        direction=direction,
        correlation=float(correlations[is_reversed, offset]),
        sigma_m=float(np.nanstd(template_m)),
    )


def _correlate_template(signal_m: NDArray[np.float64], template_m: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return shape (2, offsets): the Fisher z-score and the normalized cross-correlation, ignoring NaN."""
    signal_mask = np.isfinite(signal_m).astype(float)
    template_mask = np.isfinite(template_m).astype(float)
    # Adjacent bays share a sleeper, so their lengths are anticorrelated. This filter whitens them.
    weight = np.clip(-WHITENING_GAIN * _compute_autocorrelation(np.nan_to_num(signal_m), 1), 0, MAX_WHITENING_WEIGHT)
    kernel = np.array([weight, 1, weight])
    signal_m = _convolve_centred(np.nan_to_num(signal_m), kernel) * signal_mask
    template_m = _convolve_centred(np.nan_to_num(template_m), kernel) * template_mask

    products = np.correlate(signal_m, template_m, "full")
    signal_energy = np.correlate(signal_m * signal_m, template_mask, "full")
    template_energy = np.correlate(signal_mask, template_m * template_m, "full")
    overlap_counts = np.correlate(signal_mask, template_mask, "full")
    energy_floor = overlap_counts * MIN_NOISE_M**2 / 10 + _EPSILON
    correlations = products / np.sqrt((signal_energy + energy_floor) * (template_energy + energy_floor))
    # The remaining autocorrelation lowers the effective sample size (Bartlett's formula).
    shared_autocorrelation = sum(
        max(0, _compute_autocorrelation(signal_m, lag) * _compute_autocorrelation(template_m, lag)) for lag in (1, 2)
    )
    effective_counts = overlap_counts / (1 + 2 * shared_autocorrelation)
    z_scores = np.arctanh(correlations) * np.sqrt(np.maximum(effective_counts - 2, 0))
    return np.array([z_scores * (overlap_counts >= MIN_OVERLAP_BAYS), correlations])


def _convolve_centred(values: NDArray[np.float64], kernel: NDArray[np.float64]) -> NDArray[np.float64]:
    """Unlike NumPy's "same" mode, this keeps the length of `values` where the odd-sized `kernel` is longer."""
    radius = len(kernel) // 2
    return np.convolve(values, kernel)[radius:-radius]


def _compute_autocorrelation(values: NDArray[np.float64], lag: int) -> float:
    return float(values[lag:] @ values[:-lag] / (values @ values + _EPSILON))


def _extend_seed(
    old: SpacingPattern, new: SpacingPattern, seed: _Seed, step: int, old_by_new: dict[int, int]
) -> Iterator[_Match]:
    """Yield matches outwards from the seed, until the log odds drop off or a bay is already in `old_by_new`."""
    drop_off_nats = 0.0
    for new_index, old_index in _iter_equidistant_bays(old, new, seed, step):
        if new_index in old_by_new or drop_off_nats > MAX_DROP_OFF_NATS:
            return
        log_odds = _compute_log_odds(old.deviations_m[old_index], new.deviations_m[new_index], seed)
        drop_off_nats = max(0.0, drop_off_nats - (log_odds or 0))
        yield _Match(new_index, old_index, log_odds)


def _select_confident_matches(matches: list[_Match], test_count: int) -> list[_Match]:
    """The true alignment is one contiguous part of `matches`. Marginalize over where it starts and ends."""
    is_unmeasured = np.array([match.log_odds is None for match in matches])
    is_unmeasured[[0, -1]] = False
    slip_probabilities = np.where(is_unmeasured[1:] | is_unmeasured[:-1], UNMEASURED_SLIP_PROBABILITY, SLIP_PROBABILITY)
    log_boundary_priors = np.log(np.r_[1, slip_probabilities, 1])
    cumulative_log_odds = np.cumsum([0, *(match.log_odds or 0 for match in matches)])
    log_started = np.logaddexp.accumulate(log_boundary_priors - cumulative_log_odds)[:-1]  # at or before each match
    log_ends = (log_boundary_priors + cumulative_log_odds)[1:]  # directly after each match
    log_not_ended = np.logaddexp.accumulate(log_ends[::-1])[::-1]
    # The null hypothesis is no alignment, which a short extension that fails at both ends must not outweigh.
    # Its weight was tuned to above `test_count`, since the evidence of adjacent bays is not independent.
    log_null = 2 * math.log(test_count / 10)
    log_total = np.logaddexp(np.logaddexp.reduce(log_started + log_ends), log_null)
    is_confident = np.exp(log_started + log_not_ended - log_total) > MIN_MATCH_PROBABILITY
    return [matches[index] for index in np.flatnonzero(is_confident)]


def _iter_equidistant_bays(
    old: SpacingPattern, new: SpacingPattern, seed: _Seed, step: int
) -> Iterator[tuple[int, int]]:
    """Yield (new, old) indices at equal distances from the previous pair, skipping bays that one survey lacks."""
    last_new_index, last_old_index = seed.new_index, seed.old_index
    for new_index in range(seed.new_index, len(new) if step > 0 else -1, step):
        displacement_m = new.positions_m[new_index] - new.positions_m[last_new_index]
        if abs(new_index - last_new_index) > MAX_GAP_BAYS or abs(displacement_m) > MAX_GAP_M:
            return
        expected_m = old.positions_m[last_old_index] + seed.direction * displacement_m
        old_index = int(np.searchsorted(old.positions_m, expected_m - MATCH_TOLERANCE_M))
        if old_index < len(old) and old.positions_m[old_index] < expected_m + MATCH_TOLERANCE_M:
            last_new_index, last_old_index = new_index, old_index
            yield new_index, old_index


def _compute_log_odds(old_deviation_m: float, new_deviation_m: float, seed: _Seed) -> float | None:
    """Return the log likelihood ratio of one bay to two unrelated bays, or None if either is unmeasured."""
    difference_m = new_deviation_m - old_deviation_m
    if np.isnan(difference_m):
        return None
    match_sigma_m = max(NOISE_INFLATION * seed.sigma_m * (2 * (1 - seed.correlation)) ** 0.5, 2 * MIN_NOISE_M)
    unrelated_sigma_m = max(seed.sigma_m * 2**0.5, MIN_SIGMA_RATIO * match_sigma_m)
    exponent = difference_m**2 / 2 * (unrelated_sigma_m**-2 - match_sigma_m**-2)
    likelihood_ratio = unrelated_sigma_m / match_sigma_m * math.exp(exponent)
    return math.log((1 - OUTLIER_PROBABILITY) * likelihood_ratio + OUTLIER_PROBABILITY)
