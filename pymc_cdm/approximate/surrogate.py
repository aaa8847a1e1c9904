"""The surrogate likelihood: a smooth regression of a simulated likelihood on the parameters.

Trials with the same parameters form a row. Each row is simulated at a few hundred points around its
posterior, and each trial's density is regressed on a quadratic in the parameters. Every simulation
then contributes to every evaluation, so the noise averages out and NUTS has gradients.

A density integrates to 1, so errors in a fit to the density cancel over trials, while errors in a
fit to its log accumulate. The regression is therefore on a Box-Cox transform of the density, whose
power is near 1 and approaches 0 (the log) only for trials whose density varies by a large factor.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_cdm.kernels.surrogate import evaluate_surrogate
from pymc_cdm.ops.distinct_rows import evaluate_per_distinct_row
from pymc_cdm.ops.table_op import apply_with_tables, run_with_tables
from pymc_cdm.utils.execution import compute_digest

# The keys are part of the format of a saved fit, and never change.
_FIELD_BY_SAVED_KEY = {
    "pooled_row": "row_index",
    "pooled_frames": "whitening_matrices",
    "pooled_times": "survival_times",
    "pooled_fits": "coefficients",
}
# Above this SD of a trial's log-density, the Box-Cox power decreases in proportion to 1 / SD.
_MAX_LINEAR_LOG_SD = 0.4
# A point whose log-likelihood is this far below the 0.9 quantile has an eighth of the weight.
_LOG_LIKELIHOOD_SCALE = 8.0


def to_regression_scale(value: Any, surrogate_scale: str, link_name: str) -> Any:
    """Return `log(value)` if `surrogate_scale` and `link_name` are both "log", and else `value`.

    This is the scale on which a parameter's trade-offs with the others are most nearly linear:
    times, ranges and biases act additively, and other positive parameters multiplicatively. `value`
    is an array or a tensor.
    """
    if surrogate_scale == "linear" or link_name != "log":
        return value
    if isinstance(value, TensorVariable):
        return evaluate_per_distinct_row(lambda rows: np.log(rows["value"]), {"value": value})
    return np.log(value)


def count_quadratic_terms(parameter_count: int) -> int:
    """Return the number of coefficients of a quadratic in `parameter_count` variables."""
    return math.comb(parameter_count + 2, 2)


def group_trial_indices(row_index: np.ndarray) -> list[np.ndarray]:
    """Return the trial indices of each row, given the row index of each trial."""
    return np.split(np.argsort(row_index, kind="stable"), np.cumsum(np.bincount(row_index))[:-1])


def compute_whitening_matrix(points: np.ndarray) -> np.ndarray:
    """Return the matrix that maps (1, parameters) to (0, z), where z is white over `points`.

    `points` has shape (point, parameter). Directions without variance map to 0. Element [0, 0] is
    0; callers store there the distance beyond which the surrogate extrapolates.
    """
    mean, sd = points.mean(axis=0), points.std(axis=0) + 1e-300
    variance, axes = np.linalg.eigh(np.atleast_2d(np.cov((points - mean) / sd, rowvar=False)))
    scale = np.where(variance > 1e-10, np.maximum(variance, 1e-10) ** -0.5, 0.0)
    whitening = (axes * scale).T / np.where(sd > 1e-12, sd, np.inf)
    return np.pad(np.column_stack([-whitening @ mean, whitening]), ((1, 0), (0, 0)))


def compute_whitened_distance(whitening_matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each point's Mahalanobis distance from the center of `whitening_matrix`."""
    return np.linalg.norm(points @ whitening_matrix[1:, 1:].T + whitening_matrix[1:, 0], axis=-1)


def _fit_row(whitening_matrix: np.ndarray, simulation: Mapping[str, np.ndarray]) -> np.ndarray:
    """Fit the regression of each density and survival function of one row.

    Each row of the result holds the mean log value, the Box-Cox power and the quadratic's
    coefficients.
    """
    points, log_values = (
        simulation["points"],
        simulation["logs"].reshape(len(simulation["points"]), -1),
    )
    z = np.column_stack(
        [np.ones(len(points)), points @ whitening_matrix[1:, 1:].T + whitening_matrix[1:, 0]]
    )
    first, second = np.tril_indices(z.shape[1])
    # A quadratic cannot also fit the density at points of much lower likelihood.
    deficit = np.maximum(np.quantile(simulation["total"], 0.9) - simulation["total"], 0)
    weight = simulation["simulations"] * (1 + deficit / _LOG_LIKELIHOOD_SCALE) ** -3
    level = np.average(log_values, 0, weight)
    power = (1 + np.average((log_values - level) ** 2, 0, weight) / _MAX_LINEAR_LOG_SD**2) ** -0.5
    transformed, root_weight = (
        np.expm1(power * (log_values - level)) / power,
        np.sqrt(weight)[:, None],
    )
    coefficients = np.linalg.lstsq(
        root_weight * z[:, first] * z[:, second], root_weight * transformed
    )[0]
    return np.vstack([level, power, coefficients]).T


@dataclass(frozen=True, eq=False)
class SurrogateLikelihood:
    """The regressions of each trial's density and survival functions on whitened parameters.

    `row_index` is each trial's row, and `whitening_matrices` has one matrix for each row.
    `survival_times` has shape (time, trial), in seconds. `coefficients` has shape (1 + time, trial,
    2 + term): the result of `_fit_row` for the density and then for each survival time.
    """

    row_index: np.ndarray
    whitening_matrices: np.ndarray
    survival_times: np.ndarray
    coefficients: np.ndarray

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SurrogateLikelihood) and other.coefficients is self.coefficients

    def __hash__(self) -> int:
        return hash(compute_digest(self.whitening_matrices))

    @classmethod
    def fit(
        cls,
        row_index: np.ndarray,
        survival_times: np.ndarray,
        whitening_matrices: np.ndarray,
        simulations: Sequence[Mapping[str, np.ndarray]],
    ) -> "SurrogateLikelihood":
        """Regress each row's "logs", of shape (point, 1 + time, trial), on its "points".

        `simulations` has one mapping for each row. It also holds, for each point, the row's "total"
        log-likelihood and the number of "simulations".
        """
        coefficients = np.empty(
            (
                1 + len(survival_times),
                len(row_index),
                2 + count_quadratic_terms(whitening_matrices.shape[1] - 1),
            )
        )
        for whitening_matrix, simulation, trials in zip(
            whitening_matrices, simulations, group_trial_indices(row_index), strict=True
        ):
            row_coefficients = _fit_row(whitening_matrix, simulation)
            coefficients[:, trials] = row_coefficients.reshape(len(coefficients), len(trials), -1)
        return cls(row_index.astype(np.int64), whitening_matrices, survival_times, coefficients)

    def select_trials(self, trial_indices: np.ndarray) -> "SurrogateLikelihood":
        """Return the surrogate of these trials, which must include one of each row."""
        return SurrogateLikelihood(
            self.row_index[trial_indices],
            self.whitening_matrices,
            self.survival_times[:, trial_indices],
            self.coefficients[:, trial_indices],
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields under the keys that they have in a saved fit."""
        return {key: getattr(self, field) for key, field in _FIELD_BY_SAVED_KEY.items()}

    @classmethod
    def from_arrays(cls, state: Mapping[str, np.ndarray]) -> "SurrogateLikelihood | None":
        """Return the surrogate that `to_arrays` stored in `state`, or None if there is none."""
        if "pooled_fits" not in state:
            return None
        arrays = {field: state[key] for key, field in _FIELD_BY_SAVED_KEY.items()}
        return cls(**arrays | {"row_index": arrays["row_index"].astype(np.int64)})

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        """The kernel's tables, whose quadratics are in the unwhitened parameters."""
        first, second = np.tril_indices(self.whitening_matrices.shape[1])
        expanded = self.coefficients.copy()
        for whitening_matrix, trials in zip(
            self.whitening_matrices.copy(), group_trial_indices(self.row_index), strict=True
        ):
            whitening_matrix[0, 0] = 1.0
            products = whitening_matrix[first, :, None] * whitening_matrix[second, None, :]
            basis_change = (products + products.mT)[:, first, second] / (1 + (first == second))
            expanded[:, trials, 2:] = self.coefficients[:, trials, 2:] @ basis_change
        return [
            self.row_index,
            np.bincount(self.row_index),
            self.whitening_matrices,
            self.survival_times,
            expanded.mT.copy(),
        ]

    def evaluate(self, trial_indices: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the log-density of `trial_indices` at `points`, with shape (point, trial)."""
        columns = np.array(np.broadcast_arrays(trial_indices, math.nan, *points.T[..., None]))
        log_densities = run_with_tables(
            evaluate_surrogate, columns.reshape(len(columns), -1), *self._tables
        )[0]
        return log_densities.reshape(len(points), -1)

    def apply(self, trial_index: Any, time: Any, parameters: Sequence[Any]) -> TensorVariable:
        """Return the graph of the log-density if `time` is NaN, and else of the log-survival."""
        return apply_with_tables(evaluate_surrogate, [trial_index, time, *parameters], self._tables)
