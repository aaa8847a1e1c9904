"""The map between one subject's effects and its *standardized effects*, and their log-density.

The standardized effects are `factor.T @ straightened effects + offset`. They are standard normal
given the group if the subject's site is exact. `values` holds the group coefficients followed by
the subject's effects, as the likelihood takes them.
"""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_without_refcount
from pymc_cdm.kernels.sampler.linear_algebra import (
    add_scaled,
    compute_dot,
    copy_vector,
    factorize_matrix,
    multiply_upper,
    solve_lower,
    solve_upper,
)
from pymc_cdm.kernels.sampler.native import NativeDensity, call_address
from pymc_cdm.kernels.sampler.shears import restore_values, straighten_values
from pymc_cdm.kernels.sampler.structures import Shears


@jit_without_refcount
def evaluate_if_finite(
    density: NativeDensity, index: int, point: np.ndarray, gradient: np.ndarray
) -> float:
    """Return the log-density, or -inf unless it, `point` and `gradient` are all finite."""
    if not compute_dot(point, point) < math.inf:
        return -math.inf
    value = call_address(density.address, density.floats, density.integers, index, point, gradient)
    return value if value + compute_dot(gradient, gradient) < math.inf else -math.inf


@jit_without_refcount
def compute_effect_precision(sds: np.ndarray, sd_index: np.ndarray, result: np.ndarray) -> None:
    """Write the prior precision of each effect."""
    for i, k in enumerate(sd_index):
        result[i] = 1 / (sds[k] * sds[k])


@jit_without_refcount
def factorize_effects(site: np.ndarray, precision: np.ndarray, factor: np.ndarray) -> float:
    """Write the Cholesky factor of `site + diag(precision)`, and return its log-determinant."""
    for i in range(len(precision)):
        copy_vector(site[i], factor[i, : i + 1])
        factor[i, i] += precision[i]
    return factorize_matrix(factor, len(precision))


@jit_without_refcount
def standardize_effects(
    shears: Shears, factor: np.ndarray, offset: np.ndarray, values: np.ndarray, result: np.ndarray
) -> None:
    """Write the standardized effects. This straightens `values`."""
    straighten_values(shears, values, values[:0])
    copy_vector(values[len(values) - len(result) :], result)
    multiply_upper(factor, result)
    add_scaled(offset, 1.0, result)


@jit_without_refcount
def restore_effects(
    shears: Shears,
    factor: np.ndarray,
    offset: np.ndarray,
    straightened: np.ndarray,
    position: np.ndarray,
    values: np.ndarray,
) -> None:
    """Write `values`, from the `straightened` coefficients and the standardized `position`."""
    size = len(values) - len(position)
    copy_vector(straightened, values[:size])
    copy_vector(position, values[size:])
    add_scaled(offset, -1.0, values[size:])
    solve_upper(factor, values[size:])
    restore_values(shears, values)


@jit_without_refcount
def compute_force(
    shears: Shears,
    factor: np.ndarray,
    precision: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
    scratch: np.ndarray,
    force: np.ndarray,
) -> float:
    """Return the log-prior of the effects without its normalizer, and differentiate.

    `gradient` is the log-likelihood's. `force` receives the gradient of both terms by the
    straightened coefficients, at fixed straightened effects, and then by the standardized effects.
    `scratch` receives the straightened `values`.
    """
    size, log_prior = len(values) - len(precision), 0.0
    copy_vector(gradient, force)
    for i, effect in enumerate(values[size:]):
        force[size + i] -= precision[i] * effect
        log_prior -= precision[i] * effect * effect / 2
    copy_vector(values, scratch)
    straighten_values(shears, scratch, force)
    solve_lower(factor, force[size:])
    return log_prior
