"""Sets of detections that may show one object: their likeliest cylinder, and the evidence that they are one."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from permway.arrays import ArrayTable, FloatArray, IndexArray, sum_by_label
from permway.assets.register.detections import FOOT, STATE_SIZE

# One object per 1,000 m² of ground, with heights spread over 5 m, radii over 1 m and tapers over 0.5 m.
LOG_OBJECT_DENSITY = np.log(1 / 1000 / 5 / 0.5)
RAISED_PROBABILITY = 0.03  # That an object is far off its class's level: on a bridge, a gantry or a bank.
RAISED_SIGMA_FRACTION = 0.3  # Of the camera's height above the ground.


@dataclass(frozen=True, eq=False)
class Groups(ArrayTable):
    """Every field is a sum over the group's detections, so groups add and subtract."""

    counts: FloatArray  # (n,)
    forms: FloatArray  # (n, 7, 7)
    foot_sum_m: FloatArray  # (n,): where the ground and the class put the object's foot
    foot_sigma_sum_m: FloatArray  # (n,)
    flying_height_sum_m: FloatArray  # (n,): from there up to the camera

    def add_groups(self, other: Self, sign: float = 1.0) -> Self:
        return type(self)(
            *(mine + sign * its for mine, its in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def sum_by_label(self, labels: IndexArray) -> Self:
        return type(self)(*(sum_by_label(values, labels) for values in vars(self).values()))

    def compute_log_evidence(self) -> FloatArray:
        """The log probability (n,) of the boxes if they show one object, but for a constant per box."""
        return np.logaddexp(*self._compute_evidence_by_level())

    def estimate_states(self) -> tuple[FloatArray, FloatArray]:
        """The most probable states (n, 6) and their covariances (n, 6, 6)."""
        foot_m, level_sigma_m, raised_sigma_m = self._get_foot_priors()
        level_evidence, raised_evidence = self._compute_evidence_by_level()
        weights = np.where(level_evidence > raised_evidence, level_sigma_m, raised_sigma_m) ** -2.0
        information, gradient = self.forms[:, :-1, :-1].copy(), -self.forms[:, :-1, -1]
        information[:, FOOT, FOOT] += weights
        gradient[:, FOOT] += weights * foot_m
        covariance: NDArray[Any] = np.linalg.inv(information)
        return np.einsum("nij,nj->ni", covariance, gradient), covariance

    def _get_foot_priors(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        sigma_m = self.foot_sigma_sum_m / self.counts
        raised_sigma_m = sigma_m + RAISED_SIGMA_FRACTION * self.flying_height_sum_m / self.counts
        return self.foot_sum_m / self.counts, sigma_m, raised_sigma_m

    def _compute_evidence_by_level(self) -> tuple[FloatArray, FloatArray]:
        """For an object at its class's level, and for a raised one."""
        order = [*(index for index in range(STATE_SIZE) if index != FOOT), FOOT, STATE_SIZE]
        forms, log_volume = self.forms.transpose(1, 2, 0)[np.ix_(order, order)], LOG_OBJECT_DENSITY
        for _ in range(STATE_SIZE - 1):  # Integrate out all but the foot's elevation.
            pivot = forms[0, 0].clip(1e-12)
            forms = forms[1:, 1:] - forms[1:, :1] * (forms[:1, 1:] / pivot)
            log_volume = log_volume + 0.5 * np.log(2 * np.pi / pivot)
        foot_m, level_sigma_m, raised_sigma_m = self._get_foot_priors()
        curvature = forms[0, 0].clip(0)
        slope = curvature * foot_m + forms[0, 1]
        cost = (slope + forms[0, 1]) * foot_m + forms[1, 1]
        level, raised = (
            log_volume - 0.5 * (cost - slope**2 / (curvature + sigma_m**-2) + np.log1p(curvature * sigma_m**2))
            for sigma_m in (level_sigma_m, raised_sigma_m)
        )
        return level, raised + np.log(RAISED_PROBABILITY)
