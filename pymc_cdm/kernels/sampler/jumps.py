"""Proposals from a mixture of t distributions, which move between a posterior's modes."""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_without_refcount
from pymc_cdm.kernels.sampler.linear_algebra import (
    add_scaled,
    compute_dot,
    copy_vector,
    multiply_upper,
    solve_upper,
)
from pymc_cdm.kernels.sampler.random import (
    draw_acceptance,
    draw_chi_square,
    draw_uniform,
    fill_normal,
)
from pymc_cdm.kernels.sampler.structures import (
    ACCEPTED_JUMPS,
    JUMPS,
    MOVES,
    Integer,
    Mixtures,
    State,
)

DEGREES_OF_FREEDOM = 12.0
_INDEPENDENT_RATE = 0.5


@jit_without_refcount
def propose_jump(
    mixtures: Mixtures,
    index: Integer,
    stream: np.ndarray,
    position: np.ndarray,
    scratch: np.ndarray,
) -> float:
    """Replace `position` by a proposal, and return the log of the ratio of proposal densities.

    The proposal is an independent draw, or has the same whitened coordinates in another component.
    Both are reversible with respect to the mixture `index`. The result is NaN if `position` is
    unchanged.
    """
    log_density, source = _evaluate_mixture(mixtures, index, stream, position, scratch)
    destination, remainder = 0, draw_uniform(stream) - mixtures.weight[index, 0]
    while remainder > 0 and destination + 1 < mixtures.weight.shape[1]:
        destination += 1
        remainder -= mixtures.weight[index, destination]
    if draw_uniform(stream) < _INDEPENDENT_RATE:
        fill_normal(stream, position)
        scale = math.sqrt(DEGREES_OF_FREEDOM / draw_chi_square(stream, DEGREES_OF_FREEDOM))
        add_scaled(position, scale - 1, position)
    elif destination == source:
        return math.nan
    else:
        add_scaled(mixtures.center[index, source], -1.0, position)
        multiply_upper(mixtures.factor[index, source], position)
    solve_upper(mixtures.factor[index, destination], position)
    add_scaled(mixtures.center[index, destination], 1.0, position)
    return log_density - _evaluate_mixture(mixtures, index, stream, position, scratch)[0]


@jit_without_refcount
def finish_jump(state: State, unit: int, log_ratio: float) -> bool:
    """Return whether to accept a jump, and update the unit's counts."""
    is_accepted, counts = draw_acceptance(state.streams[unit], log_ratio), state.counts[unit]
    counts[JUMPS] += 1
    counts[ACCEPTED_JUMPS] += is_accepted
    counts[MOVES] += is_accepted
    return is_accepted


@jit_without_refcount
def _evaluate_mixture(
    mixtures: Mixtures,
    index: Integer,
    stream: np.ndarray,
    position: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, int]:
    """Return the log-density up to a constant, and a component drawn given `position`."""
    log_total, selected, whitened = -math.inf, 0, scratch[: len(position)]
    for component in range(mixtures.weight.shape[1]):
        if mixtures.weight[index, component] > 0:
            copy_vector(position, whitened)
            add_scaled(mixtures.center[index, component], -1.0, whitened)
            multiply_upper(mixtures.factor[index, component], whitened)
            log_term = mixtures.log_height[index, component] - (
                DEGREES_OF_FREEDOM + len(position)
            ) / 2 * math.log1p(compute_dot(whitened, whitened) / DEGREES_OF_FREEDOM)
            log_total = np.logaddexp(log_total, log_term)
            if math.log(draw_uniform(stream)) < log_term - log_total:
                selected = component
    return log_total, selected
