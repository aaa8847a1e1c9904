"""Updates of the group that leave each subject's parameters, and so the likelihood, unchanged."""

import math

from pymc_cdm.kernels.core.jit import jit_without_refcount
from pymc_cdm.kernels.sampler.effects import compute_effect_precision, evaluate_if_finite
from pymc_cdm.kernels.sampler.linear_algebra import (
    add_scaled,
    compute_dot,
    copy_vector,
    factorize_matrix,
    fill_zeros,
    solve_lower,
    solve_upper,
)
from pymc_cdm.kernels.sampler.random import draw_acceptance, draw_chi_square, fill_normal
from pymc_cdm.kernels.sampler.structures import CONDITIONAL_UNIT, Chain


@jit_without_refcount
def update_centered_coefficients(chain: Chain) -> None:
    """Draw the centered coefficients under the prior's site, and accept by the prior's residual."""
    target, point, sites = chain.target, chain.point, chain.tuning.sites
    indices, proposal, rows = (
        target.centered_indices,
        chain.proposal.group,
        chain.workspace.vectors[-1],
    )
    size, group_size = len(indices), len(sites.prior_shift)
    change, noise, gradient = rows[0, :size], rows[1, :size], rows[2, : len(proposal)]
    precision, matrix = rows[3, : len(target.sd_index)], chain.factors.group
    stream = chain.state.streams[CONDITIONAL_UNIT]
    compute_effect_precision(point.group[group_size:], target.sd_index, precision)
    for i in range(len(matrix)):
        fill_zeros(matrix[i])
    for i, index in enumerate(indices):
        change[i] = sites.prior_shift[index] - sites.prior_precision[index] * point.group[index]
        matrix[i, i] = sites.prior_precision[index]
        for k, gram in enumerate(target.centering_gram):
            add_scaled(gram[i], point.group[group_size + k] ** -2, matrix[i, : i + 1])
    for subject, effects in enumerate(point.effects):
        for k, effect in enumerate(effects):
            add_scaled(target.centering[subject, k], precision[k] * effect, change)
    factorize_matrix(matrix, size)
    solve_lower(matrix, change)
    fill_normal(stream, noise)
    add_scaled(noise, 1.0, change)
    solve_upper(matrix, change)

    copy_vector(point.group, proposal)
    log_ratio = -evaluate_if_finite(target.prior, 0, proposal, gradient)
    for i, index in enumerate(indices):
        midpoint = proposal[index] + change[i] / 2
        log_ratio -= change[i] * (
            sites.prior_shift[index] - sites.prior_precision[index] * midpoint
        )
        proposal[index] += change[i]
    if draw_acceptance(stream, log_ratio + evaluate_if_finite(target.prior, 0, proposal, gradient)):
        copy_vector(proposal, point.group)
        for subject, effects in enumerate(point.effects):
            for k in range(len(effects)):
                effects[k] -= compute_dot(change, target.centering[subject, k])


@jit_without_refcount
def update_centered_sds(chain: Chain) -> None:
    """Draw each SD given the effects under a flat prior, and accept by its actual prior."""
    target, group, rows = chain.target, chain.point.group, chain.workspace.vectors[-1]
    sd_count, stream = len(target.centering_gram), chain.state.streams[CONDITIONAL_UNIT]
    squares, counts, gradient = rows[0, :sd_count], rows[1, :sd_count], rows[2, : len(group)]
    sds = group[len(group) - sd_count :]
    fill_zeros(squares)
    fill_zeros(counts)
    for effects in chain.point.effects:
        for k, effect in enumerate(effects):
            squares[target.sd_index[k]] += effect * effect
            counts[target.sd_index[k]] += 1
    log_prior = evaluate_if_finite(target.prior, 0, group, gradient)
    for k in range(sd_count):
        previous, sds[k] = sds[k], math.sqrt(squares[k] / draw_chi_square(stream, counts[k] - 1))
        proposed_log_prior = evaluate_if_finite(target.prior, 0, group, gradient)
        if draw_acceptance(stream, proposed_log_prior - log_prior):
            log_prior = proposed_log_prior
        else:
            sds[k] = previous
