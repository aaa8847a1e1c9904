"""Split Hamiltonian trajectories, and the adaptation of their step size and length.

The coordinates are roughly standard normal. A step rotates position and momentum, which is exact
for that normal, between two half kicks by the gradient of the rest of the log-density.
"""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_without_refcount
from pymc_cdm.kernels.sampler.random import draw_acceptance, draw_uniform
from pymc_cdm.kernels.sampler.structures import (
    ACCEPTANCE,
    DIVERGENCES,
    LEARNING_RATE,
    MOVES,
    TARGET_ACCEPT,
    TRAJECTORIES,
    State,
)

MAX_ENERGY_ERROR = 1000.0
SUBJECT_LENGTH = math.pi / 2  # This angle gives an independent draw from a normal.
GROUP_LENGTH = 1.95  # The negative autocorrelation of this angle offsets that of rejections.
_MIN_ANGLE = 1e-3
# Shorter steps let a chain enter and leave tails and regions of high curvature. Each pair is a
# factor on the step, and the probability of that factor or a smaller one.
_HALF_STEP, _SHORT_STEP, _PROBE_STEP = (0.5, 0.33), (0.2, 0.06), (0.03, 0.01)
_TARGET_EXIT_RATE = 0.25  # Of trajectories that leave the support.


@jit_without_refcount
def draw_steps(state: State, unit: int, max_count: int) -> tuple[float, int, float]:
    """Return the angle and the number of a trajectory's steps, and the factor on that angle."""
    stream, length = state.streams[unit], state.length[unit]
    step = min(state.step_size[unit], length) * (0.7 + 0.45 * draw_uniform(stream))
    count = max(1, min(int(length / step + 0.4), max_count))
    choice, factor = draw_uniform(stream), 1.0
    for smaller_factor, probability in (_HALF_STEP, _SHORT_STEP, _PROBE_STEP):
        if choice < probability:
            factor = smaller_factor
    return step * factor, count + (factor < 1), factor


@jit_without_refcount
def apply_kick(
    position: np.ndarray, gradient: np.ndarray, step: float, momentum: np.ndarray
) -> None:
    """Apply half a step of the log-density's `gradient`, less that of the standard normal."""
    for i in range(len(position)):
        momentum[i] += step / 2 * (gradient[i] + position[i])


@jit_without_refcount
def apply_rotation(position: np.ndarray, step: float, momentum: np.ndarray) -> None:
    cosine, sine = math.cos(step), math.sin(step)
    for i in range(len(position)):
        x, p = position[i], momentum[i]
        position[i], momentum[i] = cosine * x + sine * p, cosine * p - sine * x


@jit_without_refcount
def finish_trajectory(
    state: State, unit: int, log_ratio: float, step_factor: float, settings: np.ndarray
) -> bool:
    """Return whether to accept a trajectory, and update the unit's counts and its adaptation.

    `log_ratio` is -inf or NaN outside the support. A trajectory counts as divergent if even the
    shortest steps give a large energy error inside it.
    """
    counts, is_inside = state.counts[unit], log_ratio > -math.inf
    is_accepted = draw_acceptance(state.streams[unit], log_ratio)
    counts[MOVES] += is_accepted
    if step_factor == _PROBE_STEP[0] and is_inside and log_ratio < -MAX_ENERGY_ERROR:
        counts[DIVERGENCES] += 1
    if step_factor < 1:
        return is_accepted
    probability = math.exp(min(log_ratio, 0.0)) if is_inside else 0.0
    counts[TRAJECTORIES] += 1
    counts[ACCEPTANCE] += probability
    rate = settings[LEARNING_RATE]
    if rate > 0:
        # Smaller steps would not avoid a bound, but a shorter trajectory does.
        change = rate * (probability - settings[TARGET_ACCEPT]) * (1.0 if is_inside else 0.2)
        state.step_size[unit] = _scale_angle(state.step_size[unit], change, SUBJECT_LENGTH)
        change = rate * (_TARGET_EXIT_RATE - (not is_inside))
        max_length = SUBJECT_LENGTH if unit >= 0 else GROUP_LENGTH
        state.length[unit] = _scale_angle(state.length[unit], change, max_length)
    return is_accepted


@jit_without_refcount
def _scale_angle(angle: float, log_factor: float, max_angle: float) -> float:
    return min(max(angle * math.exp(log_factor), _MIN_ANGLE), max_angle)
