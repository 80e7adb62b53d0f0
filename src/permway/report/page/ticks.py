"""The ticks of the axis along the track."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from permway.geo.chainage import ChainageNotation, parse_chainage
from permway.survey.ballast_records import BayChange
from permway.survey.bay_outlines import AnyBay

# Chosen by inspection.
_SAMPLE_STRIDE = 20  # bays; chainage is interpolated between the sampled ones
_TARGET_TICK_COUNT = 10
_MIN_STEP_M = 1.0
_MAX_STRETCH_M = 5.0  # between two sampled bays; more is a jump in chainage
_MAX_STEP_M = 10.0  # dense enough for the highest zoom; the page skips ticks at lower zooms

_ZERO_DECIMALS = re.compile(r"[.,]0+(?=\D*$)")


class Tick(NamedTuple):
    position_m: float
    label: str
    step_index: int  # the labelled value divided by the step


def compute_ticks(bays: Sequence[AnyBay | BayChange]) -> list[Tick]:
    """Return ticks at round chainages, or at round positions if `bays` have no chainage, by ascending position."""
    if not bays:
        return []
    if sample := [bay for bay in (*bays[::_SAMPLE_STRIDE], bays[-1]) if bay.chainage]:
        chainages = [parse_chainage(bay.chainage, allow_bare_decimal=True) for bay in sample]
        positions_m = np.array([bay.position_m for bay in sample])
        values_m = np.array([chainage.metres for chainage in chainages])
        notation = chainages[0].notation
    else:
        positions_m = values_m = np.array([bays[0].position_m, bays[-1].position_m])
        notation = ChainageNotation(suffix=" m")

    max_step_m = np.clip(np.ptp(values_m) / _TARGET_TICK_COUNT, _MIN_STEP_M, _MAX_STEP_M)
    exponent = np.floor(np.log10(max_step_m / notation.unit_m))
    step_m = notation.unit_m * 10**exponent
    # No tick lies between the samples on either side of a jump.
    jumps: np.ndarray | list[int] = (
        np.flatnonzero(np.abs(np.abs(np.diff(values_m)) - np.diff(positions_m)) > _MAX_STRETCH_M) + 1 if sample else []
    )
    ticks: list[Tick] = []
    for run_values_m, run_positions_m in zip(np.split(values_m, jumps), np.split(positions_m, jumps), strict=True):
        step_indices = np.arange(
            np.ceil(run_values_m.min() / step_m), np.floor(run_values_m.max() / step_m) + 1, dtype=int
        )
        order = np.argsort(run_values_m)
        tick_positions_m = np.interp(step_indices * step_m, run_values_m[order], run_positions_m[order]).round(2)
        labels = (_ZERO_DECIMALS.sub("", notation.format(value_m)) for value_m in step_indices * step_m)
        ticks += map(Tick, tick_positions_m.tolist(), labels, step_indices.tolist(), strict=True)
    return sorted(ticks)
