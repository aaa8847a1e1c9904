"""Moves of the group's coefficients and SDs in `GroupCoordinates`, which carry the effects along.

A conditional move holds the standardized effects fixed, and a joint trajectory moves them too.
"""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_without_refcount
from pymc_cdm.kernels.sampler.effects import evaluate_if_finite
from pymc_cdm.kernels.sampler.jumps import finish_jump, propose_jump
from pymc_cdm.kernels.sampler.linear_algebra import (
    add_scaled,
    compute_dot,
    copy_vector,
    factorize_matrix,
    invert_transposed,
    multiply_lower,
    multiply_upper,
    solve_lower,
    solve_upper,
)
from pymc_cdm.kernels.sampler.random import fill_normal
from pymc_cdm.kernels.sampler.shears import restore_values, straighten_values
from pymc_cdm.kernels.sampler.standardization import (
    LOG_DENSITY,
    LOG_JACOBIAN,
    STANDARDIZED_GRADIENT_ROW,
    STANDARDIZED_ROW,
)
from pymc_cdm.kernels.sampler.structures import (
    EVALUATIONS,
    JOINT_STEP,
    JOINT_UNIT,
    Chain,
)
from pymc_cdm.kernels.sampler.team import (
    CONTINUE_MOVE,
    DIFFERENTIATE,
    FACTORIZE,
    START_MOVE,
    run_pass,
)
from pymc_cdm.kernels.sampler.trajectories import (
    MAX_ENERGY_ERROR,
    apply_kick,
    apply_rotation,
    draw_steps,
    finish_trajectory,
)

_MAX_CONDITIONAL_STEP_COUNT, _MAX_JOINT_STEP_COUNT = 6, 128


@jit_without_refcount
def move_group(chain: Chain, unit: int, is_jump: bool) -> None:
    """Run one trajectory of `unit`, or one jump."""
    state, workspace, point, proposal = chain.state, chain.workspace, chain.point, chain.proposal
    size, rows, stream = len(point.group), workspace.vectors[-1], state.streams[unit]
    position, momentum, force = rows[4, :size], rows[5, :size], rows[6, :size]
    step, step_count, step_factor = 0.0, 1, 1.0
    if not is_jump:
        max_count = _MAX_JOINT_STEP_COUNT if unit == JOINT_UNIT else _MAX_CONDITIONAL_STEP_COUNT
        step, step_count, step_factor = draw_steps(state, unit, max_count)
    workspace.settings[JOINT_STEP] = step if unit == JOINT_UNIT else 0.0
    start = evaluate_group(chain, position, force, np.bool_(True))
    if is_jump:
        start -= propose_jump(chain.tuning.group_mixture, np.int64(0), stream, position, momentum)
        if math.isnan(start):
            return
    else:
        fill_normal(stream, momentum)
        start -= compute_dot(momentum, momentum) / 2
    log_ratio = -math.inf
    for _ in range(step_count):
        if not is_jump:
            apply_kick(position, force, step, momentum)
            apply_rotation(position, step, momentum)
        state.counts[unit, EVALUATIONS] += 1
        log_ratio = evaluate_group(chain, position, force, np.bool_(False)) - start
        if not is_jump and log_ratio > -math.inf:
            apply_kick(position, force, step, momentum)
            log_ratio -= compute_dot(momentum, momentum) / 2
        if not log_ratio > -MAX_ENERGY_ERROR:
            break
    if (
        finish_jump(state, unit, log_ratio)
        if is_jump
        else finish_trajectory(state, unit, log_ratio, step_factor, workspace.settings)
    ):
        copy_vector(proposal.group, point.group)
        copy_vector(proposal.log_likelihood, point.log_likelihood)
        for subject in range(len(point.effects)):
            copy_vector(proposal.effects[subject], point.effects[subject])
            copy_vector(proposal.gradient[subject], point.gradient[subject])


@jit_without_refcount
def evaluate_group(
    chain: Chain, position: np.ndarray, force: np.ndarray, is_start: np.bool_
) -> float:
    """Return the log-density in the coordinates `position`, and write its gradient to `force`.

    If `is_start`, this writes the coordinates of `chain.point` to `position`. Otherwise it writes
    the point at `position` to `chain.proposal`.
    """
    factors, workspace, coordinates = chain.factors, chain.workspace, chain.tuning.coordinates
    group, rows = chain.proposal.group, workspace.vectors[-1]
    size, group_size = len(group), len(factors.group_inverse)
    standardized, gradient = rows[STANDARDIZED_ROW, :size], rows[STANDARDIZED_GRADIENT_ROW, :size]
    coefficients, sds, knees = group[:group_size], group[group_size:], coordinates.knee
    if is_start:
        copy_vector(chain.point.group, group)
    else:
        copy_vector(position, standardized)
        multiply_lower(coordinates.scale, standardized)
        add_scaled(coordinates.center, 1.0, standardized)
        for k, knee in enumerate(knees):
            sds[k] = knee * np.logaddexp(0.0, standardized[group_size + k])

    log_density = factorize_group(chain)
    if is_start:
        standardize_coefficients(chain, group, standardized[:group_size])
        for k, knee in enumerate(knees):
            standardized[group_size + k] = sds[k] / knee + math.log(-math.expm1(-sds[k] / knee))
        copy_vector(standardized, position)
        add_scaled(coordinates.center, -1.0, position)
        solve_lower(coordinates.scale, position)
    else:
        straightened = workspace.straightened[:group_size]
        copy_vector(standardized, straightened)
        add_scaled(factors.group[group_size], -1.0, straightened)
        solve_upper(factors.group, straightened)
        copy_vector(straightened, coefficients)
        restore_values(chain.tuning.sites.shears, coefficients)
    log_density += evaluate_if_finite(chain.target.prior, 0, group, gradient)
    if not log_density > -math.inf:
        return -math.inf

    run_pass(chain, START_MOVE if is_start else CONTINUE_MOVE)
    copy_vector(coefficients, force[:group_size])
    straighten_values(chain.tuning.sites.shears, force[:group_size], gradient[:group_size])
    for sums in workspace.vector_sums:
        log_density += sums[LOG_DENSITY]
        add_scaled(sums, 1.0, gradient[:group_size])
    if not log_density > -math.inf:
        return -math.inf
    solve_lower(factors.group, gradient[:group_size])

    if size > group_size:
        invert_transposed(factors.group, factors.group_inverse)
        run_pass(chain, np.int64(DIFFERENTIATE))
    subject_count = len(chain.point.effects)
    for k in chain.target.sd_index:
        log_density -= subject_count * math.log(sds[k])
        gradient[group_size + k] -= subject_count / sds[k]
    for k, knee in enumerate(knees):
        index, sigmoid = group_size + k, -math.expm1(-sds[k] / knee)
        for sums in workspace.vector_sums:
            gradient[index] -= 2 * sums[index] / sds[k] ** 3
        gradient[index] = gradient[index] * knee * sigmoid + 1 - sigmoid
        log_density += math.log(sigmoid)
    copy_vector(gradient, force)
    multiply_upper(coordinates.scale, force)
    return log_density


@jit_without_refcount
def factorize_group(chain: Chain) -> float:
    """Compute `chain.factors` at the proposal's SDs, and return minus their log-determinant."""
    matrix, workspace = chain.factors.group, chain.workspace
    run_pass(chain, np.int64(FACTORIZE))
    log_jacobian = 0.0
    for i, row in enumerate(chain.tuning.sites.group_precision):
        copy_vector(row, matrix[i])
    for chunk, sums in enumerate(workspace.matrix_sums):
        log_jacobian += workspace.vector_sums[chunk, LOG_JACOBIAN]
        for i, row in enumerate(sums):
            add_scaled(row, -1.0, matrix[i])
    return log_jacobian - factorize_matrix(matrix, len(matrix) - 1)


@jit_without_refcount
def standardize_coefficients(chain: Chain, group: np.ndarray, result: np.ndarray) -> None:
    """Write the standardized coefficients of `group`, for which `chain.factors` was computed."""
    store_straightened(chain, group)
    copy_vector(chain.workspace.straightened, result)
    multiply_upper(chain.factors.group, result)
    add_scaled(chain.factors.group[-1], 1.0, result)


@jit_without_refcount
def store_straightened(chain: Chain, group: np.ndarray) -> None:
    """Set `chain.workspace.straightened` from the coefficients that start `group`."""
    values = chain.workspace.straightened[:-1]
    copy_vector(group, values)
    straighten_values(chain.tuning.sites.shears, values, values[:0])
