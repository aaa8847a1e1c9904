"""The updates of one subject's standardized effects, given the group's coefficients and SDs."""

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
from pymc_cdm.kernels.sampler.jumps import finish_jump, propose_jump
from pymc_cdm.kernels.sampler.linear_algebra import (
    compute_dot,
    copy_vector,
    multiply_matrix,
    solve_lower,
)
from pymc_cdm.kernels.sampler.random import draw_count, fill_normal
from pymc_cdm.kernels.sampler.structures import EVALUATIONS, Chain
from pymc_cdm.kernels.sampler.trajectories import (
    MAX_ENERGY_ERROR,
    apply_kick,
    apply_rotation,
    draw_steps,
    finish_trajectory,
)

_MAX_STEP_COUNT = 16


@jit_without_refcount
def update_subjects(chain: Chain, chunk: int) -> None:
    """Run the scheduled trajectories and jumps of each subject of `chunk`."""
    point, state, tuning, workspace = chain.point, chain.state, chain.tuning, chain.workspace
    size, total_size, shears = (
        point.effects.shape[1],
        point.gradient.shape[1],
        tuning.subject_sites.shears,
    )
    group_size, rows = total_size - size, workspace.vectors[chunk]
    precision, offset, position, momentum = (
        rows[0, :size],
        rows[1, :size],
        rows[2, :size],
        rows[3, :size],
    )
    values, gradient = rows[4, :total_size], rows[5, :total_size]
    scratch, force = rows[6, :total_size], rows[7, :total_size]
    effects, effect_force = values[group_size:], force[group_size:]
    compute_effect_precision(point.group[group_size:], chain.target.sd_index, precision)
    for subject in range(workspace.chunk_starts[chunk], workspace.chunk_starts[chunk + 1]):
        factor, stream = chain.factors.effect[subject], state.streams[subject]
        factorize_effects(tuning.subject_sites.effect_precision[subject], precision, factor)
        multiply_matrix(tuning.subject_sites.coupling[subject], workspace.straightened, offset)
        solve_lower(factor, offset)
        jump_count = draw_count(stream, tuning.schedule.jump_rate[subject])
        update_count = jump_count + draw_count(stream, tuning.schedule.trajectory_rate[subject])
        for update in range(update_count):
            copy_vector(point.group, values[:group_size])
            copy_vector(point.effects[subject], effects)
            start = point.log_likelihood[subject] + compute_force(
                shears, factor, precision, values, point.gradient[subject], scratch, force
            )
            standardize_effects(shears, factor, offset, values, position)
            # The jumps are spread evenly among the trajectories.
            is_jump = (update + 1) * jump_count % update_count < jump_count
            step, step_count, step_factor = 0.0, 1, 1.0
            if is_jump:
                start -= propose_jump(tuning.subject_mixtures, subject, stream, position, scratch)
                if math.isnan(start):
                    continue
            else:
                step, step_count, step_factor = draw_steps(state, subject, _MAX_STEP_COUNT)
                fill_normal(stream, momentum)
                start -= compute_dot(momentum, momentum) / 2
            log_likelihood = log_ratio = -math.inf
            for _ in range(step_count):
                if not is_jump:
                    apply_kick(position, effect_force, step, momentum)
                    apply_rotation(position, step, momentum)
                restore_effects(shears, factor, offset, workspace.straightened, position, values)
                state.counts[subject, EVALUATIONS] += 1
                log_likelihood = evaluate_if_finite(
                    chain.target.likelihood, subject, values, gradient
                )
                log_prior = compute_force(
                    shears, factor, precision, values, gradient, scratch, force
                )
                log_ratio = log_likelihood + log_prior - start
                if not is_jump and log_likelihood > -math.inf:
                    apply_kick(position, effect_force, step, momentum)
                    log_ratio -= compute_dot(momentum, momentum) / 2
                if not log_ratio > -MAX_ENERGY_ERROR:
                    break
            if (
                finish_jump(state, subject, log_ratio)
                if is_jump
                else finish_trajectory(state, subject, log_ratio, step_factor, workspace.settings)
            ):
                point.log_likelihood[subject] = log_likelihood
                copy_vector(effects, point.effects[subject])
                copy_vector(gradient, point.gradient[subject])
