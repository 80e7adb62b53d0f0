"""One robust Gauss-Newton step by the Schur complement, with variance component estimation."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import bsr_array, csr_array, eye_array, vstack
from scipy.sparse.linalg import splu

from permway.arrays import FloatArray, IndexArray
from permway.assets.orientation.block import ParameterLayout

STUDENT_DEGREES_OF_FREEDOM = 3.0  # Real tags and matches have heavy tails.
NOMINAL_SIGMA_WEIGHT = 2.0  # A nominal sigma counts as this many observations of the noise.
MIN_NOISE_FACTOR = 0.15  # Noise-free priors would otherwise never settle.
RIDGE = 1e-8  # An unobserved parameter gets a large variance instead of a singular system.
ROUNDING_MARGIN = 1e-13  # On the diagonal, so that rounding can't make a point's block indefinite.

type Loss = Callable[[FloatArray], FloatArray]  # From residuals in sigmas to their IRLS weights.
type NoiseFactors = dict[str, float]  # By noise group: the estimated sigma over the nominal one.


@dataclass(frozen=True, eq=False)
class ResidualBlock:
    """Residuals of one type, each of which depends on k parameters."""

    columns: IndexArray  # (m, k)
    jacobian: FloatArray  # (m, k)
    residuals: FloatArray  # (m,)
    sigma: ArrayLike  # Nominal; broadcasts to (m,).
    noise_group: str = ""  # Blocks of one group share an estimated noise factor; without a group, sigma is fixed.
    weight: float = 1.0
    is_robust: bool = True
    is_mean_prior: bool = False  # Its rows are each far too weak to matter, and together constrain only their mean.


@dataclass(frozen=True, eq=False)
class Step:
    update: FloatArray  # (parameters,)
    error_samples: FloatArray  # (parameters, samples), drawn from the posterior, whose dense covariance is never formed
    noise_factors: NoiseFactors


def compute_student_weights(residuals: FloatArray) -> FloatArray:
    return (STUDENT_DEGREES_OF_FREEDOM + 1) / (STUDENT_DEGREES_OF_FREEDOM + residuals**2)


def compute_huber_weights(residuals: FloatArray) -> FloatArray:
    """Less robust than Student's loss, but convex, so it has no local minimum."""
    return 1 / np.abs(residuals).clip(1)


def build_linear_block(
    columns: Sequence[IndexArray],
    coefficients: Sequence[ArrayLike],
    residuals: FloatArray,
    sigma: ArrayLike,
    noise_group: str = "",
) -> ResidualBlock:
    """A block whose residuals change by `coefficients[i]` per unit of parameters `columns[i]`. All broadcast."""

    def flatten(values: ArrayLike) -> np.ndarray:
        return np.broadcast_to(values, residuals.shape).ravel()

    stacked_columns, jacobian = (np.column_stack(list(map(flatten, parts))) for parts in (columns, coefficients))
    return ResidualBlock(stacked_columns, jacobian, residuals.ravel(), flatten(sigma), noise_group)


def solve_step(
    blocks: Sequence[ResidualBlock], layout: ParameterLayout, factors: NoiseFactors, loss: Loss, sample_count: int
) -> Step:
    """No residual may depend on two points."""
    jacobians, residuals = [], []
    for block in blocks:
        sigma = np.broadcast_to(block.sigma, block.residuals.shape) * factors.get(block.noise_group, 1.0)
        weights = np.sqrt(block.weight * (loss(block.residuals / sigma) if block.is_robust else 1)) / sigma
        row_starts = block.columns.shape[1] * np.arange(len(weights) + 1)
        entries = (block.jacobian * weights[:, None]).ravel(), block.columns.ravel(), row_starts
        jacobians.append(csr_array(entries, (len(weights), layout.size)))
        residuals.append(block.residuals * weights)
    jacobian = vstack(jacobians, format="csr")
    # Solving for pure noise gives samples of the parameters' error.
    rng = np.random.default_rng(0)
    noise = np.vstack([_draw_noise(block, sample_count, rng) for block in blocks])
    targets = np.c_[-np.concatenate(residuals), noise]
    solution = _solve_normal_equations(jacobian, targets, layout.camera_size)
    # Förstner's estimator. What the fit leaves of the pure noise is each residual's redundancy.
    remainders = np.square(targets - jacobian @ solution)
    squares, redundancy = Counter[str](), Counter[str]()
    for block, rows in zip(blocks, np.split(remainders, np.cumsum(list(map(len, residuals)))), strict=False):
        squares[block.noise_group] += rows[:, 0].sum() / block.weight
        redundancy[block.noise_group] += rows[:, 1:].sum() / sample_count
    estimated = dict(factors)
    for group, count in redundancy.items():
        if group and squares[group] > 0:
            factor = factors.get(group, 1.0) * np.sqrt(squares[group] / count)
            estimated[group] = max(float(factor ** (count / (count + NOMINAL_SIGMA_WEIGHT))), MIN_NOISE_FACTOR)
    return Step(solution[:, 0], solution[:, 1:], estimated)


def _draw_noise(block: ResidualBlock, sample_count: int, rng: np.random.Generator) -> FloatArray:
    """Random signs (m, samples). A mean prior gets one per sample, so that its dominant variance is exact."""
    count = len(block.residuals)
    signs = 2 * rng.integers(2, size=(1 if block.is_mean_prior else count, sample_count), dtype=np.int8) - 1
    return np.repeat(signs / np.sqrt(max(count, 1)), count, axis=0) if block.is_mean_prior else signs.astype(float)


def _solve_normal_equations(jacobian: csr_array, targets: FloatArray, camera_size: int) -> FloatArray:
    """The least-squares solution (parameters, k) for each column of `targets` (residuals, k)."""
    by_cameras, by_points = jacobian[:, :camera_size], jacobian[:, camera_size:]
    point_blocks = (by_points.T @ by_points + RIDGE * eye_array(by_points.shape[1])).tobsr((3, 3)).data
    point_blocks *= 1 + ROUNDING_MARGIN * np.eye(3)
    # Eliminating through Cholesky factors stays accurate for a point with little parallax; an inverse would not.
    block_index = np.arange(len(point_blocks) + 1)
    whitening = bsr_array((np.linalg.inv(np.linalg.cholesky(point_blocks)), block_index[:-1], block_index)).tocsr()
    by_points_whitened = (whitening @ by_points.T).tocsr()
    coupling, point_targets = by_points_whitened @ by_cameras, by_points_whitened @ targets
    reduced = by_cameras.T @ by_cameras - coupling.T @ coupling + RIDGE * eye_array(camera_size)
    factorization = splu(reduced.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    camera_solution = factorization.solve(by_cameras.T @ targets - coupling.T @ point_targets)
    return np.vstack([camera_solution, whitening.T @ (point_targets - coupling @ camera_solution)])
