"""Solves for the colour camera's rolling shutter, with the depth camera as the reference.

A moving rolling shutter stretches or shears the ground. The right readout time makes colour move as far as depth
between two frames, and the right readout and delay put each frame's colour onto its own relief. The thresholds were
tuned on simulated data.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_dilation

from permway.ballast.depth.mount import Shutter
from permway.ballast.depth.odometry import LATERAL_SHIFTS, MIN_Z_SCORE, FramePair, interpolate_peak
from permway.ballast.depth.rectification import Rectifier

# The candidates, in frame periods. A readout is negative if the images were flipped.
_READOUTS = np.linspace(-1.125, 1.125, 19)
_DELAYS = np.linspace(-1.5, 1.5, 151)
_MAX_DELAY = 0.75  # a longer one is a pairing error of whole frames, which tracking reports frame by frame
_PRIOR_WEIGHT = 0.5  # holds both at 0 where the trolley is too slow for them to matter
_MAX_REGISTERED_FRAMES = 8
_PRUNING_Z_SCORE = 12.0  # four standard deviations of a sum over that many frames
_MAX_SCALE_ERROR = 0.08  # a D435's colour image is 42 % larger than its depth image; one pair errs by 2 %
_MAX_SHUTTER_SCALE_ERROR = 0.3  # the stretch at 0.25 m a frame, from a low camera
# Summed over the frames, at the best of all candidates. Unaligned colour can match in part, along the track's centre.
_MIN_REGISTRATION_Z_SCORE, _MIN_ALIGNED_Z_SCORE = 7.0, 12.0


def solve_shutter(pairs: Sequence[FramePair], rectifier: Rectifier) -> Shutter | None:
    """Return None if colour and depth differ in scale and no shutter explains it: they are not aligned."""
    pairs = [pair for pair in pairs if pair.has_colour and pair.colour_correlation.find_peak().z_score >= MIN_Z_SCORE]
    if not pairs:
        return Shutter()
    motion_scores = np.sum([_score_motion(pair, rectifier) for pair in pairs], axis=0)
    registered_pairs = pairs[:: -(-len(pairs) // _MAX_REGISTERED_FRAMES)]
    prior_scores = motion_scores[:, None] - _PRIOR_WEIGHT * (_READOUTS[:, None] ** 2 + _DELAYS**2)
    registration_scores = _sum_registration_scores(registered_pairs, rectifier, prior_scores)
    scores = prior_scores + registration_scores
    readout_index, delay_index = np.unravel_index(scores.argmax(), scores.shape)

    registration_z_score = registration_scores[readout_index, delay_index] / np.sqrt(len(registered_pairs))
    is_registered = registration_z_score >= _MIN_REGISTRATION_Z_SCORE
    max_scale_error = _MAX_SHUTTER_SCALE_ERROR if is_registered else _MAX_SCALE_ERROR
    if registration_z_score < _MIN_ALIGNED_Z_SCORE and _has_scale_error(pairs, max_scale_error):
        return None
    if not is_registered and motion_scores[readout_index] / np.sqrt(len(pairs)) < MIN_Z_SCORE:
        return Shutter()
    delay = float(_DELAYS[delay_index]) if is_registered else 0.0
    centre = int(np.clip(readout_index, 1, len(_READOUTS) - 2))
    fraction = interpolate_peak(scores.max(axis=1)[centre - 1 : centre + 2])
    readout = float(_READOUTS[centre] + fraction * (_READOUTS[1] - _READOUTS[0]))
    return Shutter(readout, delay if abs(delay) < _MAX_DELAY else delay - round(delay), is_resolved=True)


def _compute_distances_m(pair: FramePair, rectifier: Rectifier) -> np.ndarray:
    """Return the distance that colour gives under each of _READOUTS."""
    shift_m = pair.colour_correlation.find_peak().shift_m
    return np.array([pair.correct_colour_shift_m(shift_m, readout * rectifier.phase_per_m) for readout in _READOUTS])


def _score_motion(pair: FramePair, rectifier: Rectifier) -> np.ndarray:
    """Return the z-score of the two frames' relief at colour's distance, (readouts,)."""
    relief = pair.relief_correlation
    z_scores = relief.z_scores[:, pair.colour_correlation.find_peak().lateral_index]
    return np.interp(_compute_distances_m(pair, rectifier), relief.shifts_m, z_scores)


def _sum_registration_scores(pairs: Sequence[FramePair], rectifier: Rectifier, prior_scores: np.ndarray) -> np.ndarray:
    """Return (readouts, delays), like `prior_scores`. Readouts far behind the best are pruned after each pair."""
    sums, is_candidate = np.zeros_like(prior_scores), np.ones(len(_READOUTS), bool)
    for pair in pairs:
        sums[is_candidate] += _score_registration(pair, rectifier, is_candidate)
        totals = (prior_scores + sums).max(axis=1)
        is_candidate &= binary_dilation(totals > totals.max() - _PRUNING_Z_SCORE)  # interpolation needs neighbours
    return sums


def _score_registration(pair: FramePair, rectifier: Rectifier, is_candidate: np.ndarray) -> np.ndarray:
    """Return the z-score of the first frame's colour on its relief, (candidate readouts, delays)."""
    scores = []
    speeds = _compute_distances_m(pair, rectifier) / pair.period_count
    for readout, speed in zip(_READOUTS[is_candidate], speeds[is_candidate], strict=True):
        colour_map = rectifier.map_colour(pair.first.frame, float(speed), Shutter(float(readout)))
        correlation = pair.first.register_colour(colour_map)
        z_scores = correlation.z_scores[:, np.abs(LATERAL_SHIFTS) <= 1].max(axis=1)
        scores.append(np.interp(speed * _DELAYS, correlation.shifts_m, z_scores))
    return np.array(scores)


def _has_scale_error(pairs: Sequence[FramePair], max_error: float) -> bool:
    peaks = ((pair.colour_correlation.find_peak(), pair.relief_correlation.find_peak()) for pair in pairs)
    scales = [
        colour.shift_m / depth.shift_m for colour, depth in peaks if depth.z_score >= MIN_Z_SCORE and depth.shift_m
    ]
    return len(scales) > 1 and bool(abs(np.median(scales) - 1) > max_error + np.std(scales))
