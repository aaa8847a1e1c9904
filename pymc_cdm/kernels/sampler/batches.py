"""The sampler's densities and changes of variables on batches of points, for warm-up."""

import numpy as np

from pymc_cdm.kernels.core.jit import jit_kernel
from pymc_cdm.kernels.sampler.effects import (
    compute_effect_precision,
    compute_force,
    evaluate_if_finite,
    restore_effects,
    standardize_effects,
)
from pymc_cdm.kernels.sampler.group import (
    evaluate_group,
    factorize_group,
    standardize_coefficients,
)
from pymc_cdm.kernels.sampler.linear_algebra import (
    copy_vector,
    multiply_matrix,
)
from pymc_cdm.kernels.sampler.native import NativeDensity
from pymc_cdm.kernels.sampler.shears import straighten_values
from pymc_cdm.kernels.sampler.structures import (
    Chain,
    Shears,
)


@jit_kernel
def evaluate_points(
    density: NativeDensity, indices: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-density and its gradient at each row of `points` and of `indices`."""
    values, gradients = np.empty(len(points)), np.zeros(points.shape)
    for row, index in enumerate(indices):
        values[row] = evaluate_if_finite(density, index, points[row], gradients[row])
    return values, gradients


@jit_kernel
def standardize_draws(
    chain: Chain, group_draws: np.ndarray, effect_draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardized coefficients and effects of each draw. `chain` is only workspace."""
    group_size = len(chain.factors.group_inverse)
    coefficients, effects = np.empty((len(group_draws), group_size)), np.empty(effect_draws.shape)
    values, offset = np.empty(group_size + effects.shape[2]), np.empty(effects.shape[2])
    for draw, group in enumerate(group_draws):
        copy_vector(group, chain.proposal.group)
        factorize_group(chain)
        standardize_coefficients(chain, group, coefficients[draw])
        for subject, factor in enumerate(chain.factors.effect):
            multiply_matrix(chain.factors.coupling[subject], chain.workspace.straightened, offset)
            copy_vector(group, values[:group_size])
            copy_vector(effect_draws[draw, subject], values[group_size:])
            result = effects[draw, subject]
            standardize_effects(chain.tuning.sites.shears, factor, offset, values, result)
    return coefficients, effects


@jit_kernel
def straighten_rows(shears: Shears, values: np.ndarray, gradients: np.ndarray) -> None:
    """Apply `straighten_values` to each row."""
    for row in range(len(values)):
        straighten_values(shears, values[row], gradients[row])


@jit_kernel
def evaluate_standardized(
    chain: Chain, subjects: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-density that jumps sample, and its gradient, at each row of `positions`.

    These are standardized effects of `subjects`, given the last group that `standardize_draws`
    received. In a model without effects, they are the group's coordinates.
    """
    log_densities, gradients = np.empty(len(positions)), np.zeros(positions.shape)
    shears, straightened = chain.tuning.sites.shears, chain.workspace.straightened
    size, group_size = len(chain.target.sd_index), len(straightened) - 1
    precision, offset = np.empty(size), np.empty(size)
    vectors = np.empty((4, group_size + size))
    values, gradient, scratch, force = vectors[0], vectors[1], vectors[2], vectors[3]
    compute_effect_precision(chain.proposal.group[group_size:], chain.target.sd_index, precision)
    for row, subject in enumerate(subjects):
        if not size:
            log_densities[row] = evaluate_group(
                chain, positions[row], gradients[row], np.bool_(False)
            )
            continue
        factor = chain.factors.effect[subject]
        multiply_matrix(chain.factors.coupling[subject], straightened, offset)
        restore_effects(shears, factor, offset, straightened, positions[row], values)
        log_densities[row] = evaluate_if_finite(chain.target.likelihood, subject, values, gradient)
        if log_densities[row] > -np.inf:
            log_densities[row] += compute_force(
                shears, factor, precision, values, gradient, scratch, force
            )
            copy_vector(force[group_size:], gradients[row])
    return log_densities, gradients
