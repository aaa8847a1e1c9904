"""The subjects' parts of a move of the group, during which their standardized effects are given.

Under the sites, the straightened effects and coefficients x are normal for any SDs, with a mode m
and a precision `L @ L.T`. The standardized variables are `z = L.T @ (x - m)`. Subjects precede the
group in L, so it has a diagonal block for each subject and full rows only for the group.

Each function processes one chunk of subjects at `chain.proposal`, and writes the chunk's sums.
"""

import math

from pymc_cdm.kernels.core.jit import jit_without_refcount
from pymc_cdm.kernels.sampler.effects import (
    compute_effect_precision,
    compute_force,
    evaluate_if_finite,
    factorize_effects,
    restore_effects,
    standardize_effects,
)
from pymc_cdm.kernels.sampler.linear_algebra import (
    add_scaled,
    compute_dot,
    copy_vector,
    fill_zeros,
    invert_transposed,
    multiply_matrix,
)
from pymc_cdm.kernels.sampler.random import fill_normal
from pymc_cdm.kernels.sampler.structures import JOINT_STEP, Chain
from pymc_cdm.kernels.sampler.trajectories import apply_kick, apply_rotation

# The last two elements of a chunk's `vector_sums`. The others match those of `Point.group`.
LOG_JACOBIAN, LOG_DENSITY = -2, -1
# The rows of the group's `vectors` that hold its part of z, and of the gradient by z.
STANDARDIZED_ROW, STANDARDIZED_GRADIENT_ROW = 0, 1


@jit_without_refcount
def factorize_subjects(chain: Chain, chunk: int) -> None:
    """Compute the subjects' blocks of L, and their part of the group's Schur complement."""
    sites, factors, workspace = chain.tuning.sites, chain.factors, chain.workspace
    size, sums = sites.coupling.shape[1], workspace.matrix_sums[chunk]
    precision, log_jacobian = workspace.vectors[chunk, 0, :size], 0.0
    compute_effect_precision(
        chain.proposal.group[len(sums) - 1 :], chain.target.sd_index, precision
    )
    for i in range(len(sums)):
        fill_zeros(sums[i])
    for subject in range(workspace.chunk_starts[chunk], workspace.chunk_starts[chunk + 1]):
        factor, coupling = factors.effect[subject], factors.coupling[subject]
        log_jacobian -= factorize_effects(sites.effect_precision[subject], precision, factor)
        for i in range(size):
            row, reciprocal = coupling[i], 1 / factor[i, i]
            for j in range(len(row)):
                row[j] = sites.coupling[subject, i, j] * reciprocal
            for j in range(i):
                add_scaled(coupling[j], -factor[i, j] * reciprocal, row)
            for j in range(len(row)):
                add_scaled(row, row[j], sums[j])
    workspace.vector_sums[chunk, LOG_JACOBIAN] = log_jacobian


@jit_without_refcount
def evaluate_subjects(chain: Chain, chunk: int, is_start: bool) -> None:
    """Sum the subjects' log-densities, and the effects' part of the gradient by the group.

    At the start of a move, z comes from `chain.point`. Later, the effects come from z. If the
    setting `JOINT_STEP` is positive, z takes that step first, and the sum includes its momentum.
    """
    point, proposal, workspace = chain.point, chain.proposal, chain.workspace
    size, total_size = point.effects.shape[1], point.gradient.shape[1]
    group_size, rows, shears = (
        total_size - size,
        workspace.vectors[chunk],
        chain.tuning.sites.shears,
    )
    precision, offset, values = rows[0, :size], rows[1, :size], rows[2, :total_size]
    scratch, force = rows[3, :total_size], rows[4, :total_size]
    sums, log_density = workspace.vector_sums[chunk, :group_size], 0.0
    compute_effect_precision(proposal.group[group_size:], chain.target.sd_index, precision)
    fill_zeros(sums)
    for subject in range(workspace.chunk_starts[chunk], workspace.chunk_starts[chunk + 1]):
        factor, coupling = chain.factors.effect[subject], chain.factors.coupling[subject]
        position, momentum = workspace.position[subject], workspace.momentum[subject]
        effect_force, gradient = workspace.force[subject], proposal.gradient[subject]
        multiply_matrix(coupling, workspace.straightened, offset)
        max_step = chain.tuning.joint_step_ratio[subject] * chain.state.step_size[subject]
        step = min(workspace.settings[JOINT_STEP], max_step)
        if is_start:
            copy_vector(point.group, values[:group_size])
            copy_vector(point.effects[subject], values[group_size:])
            copy_vector(values, scratch)
            standardize_effects(shears, factor, offset, scratch, position)
            copy_vector(point.gradient[subject], gradient)
            log_likelihood = point.log_likelihood[subject]
            if step > 0:
                fill_normal(chain.state.streams[subject], momentum)
        else:
            if step > 0:
                apply_kick(position, effect_force, step, momentum)
                apply_rotation(position, step, momentum)
            restore_effects(shears, factor, offset, workspace.straightened, position, values)
            log_likelihood = evaluate_if_finite(chain.target.likelihood, subject, values, gradient)
            if log_likelihood == -math.inf:
                log_density = -math.inf
                break
        copy_vector(values[group_size:], proposal.effects[subject])
        proposal.log_likelihood[subject] = log_likelihood
        log_density += log_likelihood
        log_density += compute_force(shears, factor, precision, values, gradient, scratch, force)
        copy_vector(force[group_size:], effect_force)
        copy_vector(scratch[group_size:], workspace.straightened_effects[subject])
        if step > 0:
            if not is_start:
                apply_kick(position, effect_force, step, momentum)
            log_density -= compute_dot(momentum, momentum) / 2
        add_scaled(force, 1.0, sums)
        for i, row in enumerate(coupling):
            add_scaled(row, -effect_force[i], sums)
    workspace.vector_sums[chunk, LOG_DENSITY] = log_density


@jit_without_refcount
def differentiate_by_sds(chain: Chain, chunk: int) -> None:
    """Sum the derivatives of the log-density of z by each effect's prior precision, by SD.

    The effects' normalizing constant is left out. Let c be the effect's column of `inv(L)`, and v
    the gradient by z. The mode moves by `-m * inv(L.T) @ c`, and L by `L @ tril(outer(c, c))` with
    the diagonal of that triangle halved.
    """
    factors, workspace, sd_index = chain.factors, chain.workspace, chain.target.sd_index
    size, group_size = len(sd_index), len(factors.group_inverse)
    group_position = workspace.vectors[-1, STANDARDIZED_ROW]
    group_force = workspace.vectors[-1, STANDARDIZED_GRADIENT_ROW]
    response, column = (
        workspace.vectors[chunk, 0, :group_size],
        workspace.vectors[chunk, 1, :group_size],
    )
    sums = workspace.vector_sums[chunk, group_size:LOG_JACOBIAN]
    fill_zeros(sums)
    for subject in range(workspace.chunk_starts[chunk], workspace.chunk_starts[chunk + 1]):
        inverse, coupling = factors.effect_inverse[subject], factors.coupling[subject]
        position, force = workspace.position[subject], workspace.force[subject]
        invert_transposed(factors.effect[subject], inverse)
        for k in range(size):
            fill_zeros(response)
            fill_zeros(column)
            products = 0.0, 0.0, 0.0
            for i in range(k, size):
                add_scaled(coupling[i], inverse[k, i], response)
                products = _add_products(products, inverse[k, i], position[i], force[i])
            for j in range(group_size):
                add_scaled(factors.group_inverse[j], -response[j], column)
            for j in range(group_size):
                products = _add_products(products, column[j], group_position[j], group_force[j])
            mode = workspace.straightened_effects[subject, k] - products[1]
            square = chain.proposal.effects[subject, k] ** 2
            sums[sd_index[k]] -= square / 2 + products[0] * mode + products[2]


@jit_without_refcount
def _add_products(
    totals: tuple[float, float, float], c: float, z: float, v: float
) -> tuple[float, float, float]:
    """Add one element to `c @ v`, to `c @ z`, and to the terms from L and its determinant."""
    return (
        totals[0] + c * v,
        totals[1] + c * z,
        totals[2] + c * (z * (totals[0] + c * v / 2) + c / 2),
    )
