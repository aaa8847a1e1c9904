"""The arrays of the subject-blocked sampler.

Shapes use S subjects, Q effects per subject, G group coefficients and K between-subject SDs. A
*unit* is something with its own step size: each subject, and then the two kinds of trajectory of
the group, at the indices `CONDITIONAL_UNIT` and `JOINT_UNIT`.
"""

from typing import NamedTuple

import numpy as np

from pymc_cdm.kernels.sampler.native import NativeDensity

# Callers pass a constant as a NumPy scalar, because numba compiles again for each literal.
type Integer = int | np.int64

CONDITIONAL_UNIT, JOINT_UNIT = -2, -1
# The columns of `State.counts`.
EVALUATIONS, TRAJECTORIES, ACCEPTANCE, JUMPS, ACCEPTED_JUMPS, MOVES, DIVERGENCES = range(7)
COUNTER_COUNT = 8  # A row fills a cache line, so threads do not share one.


class Target(NamedTuple):
    """The posterior: a subject's effects are normal around zero, with the SDs `sd[sd_index]`.

    Attributes
    ----------
    likelihood
        A subject's log-likelihood, of the group coefficients followed by the subject's effects.
    prior
        The log-prior, of the group coefficients followed by the SDs.
    sd_index : (Q,)
    centered_indices : (C,)
        The group coefficients for which a change can be cancelled by changes of the effects.
    centering : (S, Q, C)
        Adding d to these coefficients and `-centering[s] @ d` to the effects of subject s leaves
        the likelihood unchanged.
    centering_gram : (K, C, C)
        The sum of the outer products of the rows of `centering`, for the effects of each SD.
    """

    likelihood: NativeDensity
    prior: NativeDensity
    sd_index: np.ndarray
    centered_indices: np.ndarray
    centering: np.ndarray
    centering_gram: np.ndarray


class Shears(NamedTuple):
    """Changes of variables with a Jacobian of 1, applied in order, that straighten curved ridges.

    For one shear, let t be the group coefficient `group_axis` less `center`, and u a subject's
    effect `effect_axis`. It subtracts `group_curvature * t**2` from the coefficients, and
    `effect_curvature * ((t + u)**2 - t**2)` from the effects. Both curvatures are 0 on those axes.
    """

    group_axis: np.ndarray
    effect_axis: np.ndarray
    center: np.ndarray
    group_curvature: np.ndarray
    effect_curvature: np.ndarray


class Sites(NamedTuple):
    """Quadratic approximations of the log-likelihoods and the log-prior, which shape proposals.

    With b = (straightened coefficients, 1) and the straightened effects u, their sum is minus half
    of `b @ group_precision @ b + sum(u @ effect_precision @ u + 2 * u @ coupling @ b)`.

    Attributes
    ----------
    effect_precision : (S, Q, Q)
    coupling : (S, Q, G + 1)
    group_precision : (G + 1, G + 1)
        It includes the prior's part.
    prior_precision, prior_shift : (G,)
        The prior's part, `prior_shift * x - prior_precision * x**2 / 2` for each coefficient x.
    shears
        They define the straightened values.
    """

    effect_precision: np.ndarray
    coupling: np.ndarray
    group_precision: np.ndarray
    prior_precision: np.ndarray
    prior_shift: np.ndarray
    shears: Shears


class GroupCoordinates(NamedTuple):
    """An affine map `center + scale @ y` from roughly standard normal y to the group's variables.

    Its G + K results are the standardized coefficients, and x such that sd = `knee * softplus(x)`.
    `scale` is lower triangular.
    """

    center: np.ndarray
    scale: np.ndarray
    knee: np.ndarray


class Mixtures(NamedTuple):
    """Mixtures of t distributions, by (mixture, component). An unused component has weight 0.

    `factor` is the lower Cholesky factor of the inverse of a component's scale matrix, and
    `log_height` is the log of `weight` times that factor's determinant.
    """

    weight: np.ndarray
    log_height: np.ndarray
    center: np.ndarray
    factor: np.ndarray


class Schedule(NamedTuple):
    """The mean number of each kind of update in a sweep.

    Attributes
    ----------
    trajectory_rate, jump_rate : (unit,)
        The group's jumps are at `CONDITIONAL_UNIT`.
    centered_rate : (2,)
        For the group coefficients, and for the SDs.
    """

    trajectory_rate: np.ndarray
    jump_rate: np.ndarray
    centered_rate: np.ndarray


class Tuning(NamedTuple):
    """What warm-up estimates from all chains. No value of it changes the posterior.

    `sites` serve the group's moves, and `subject_sites`, which have the same shears, the subjects'.
    `joint_step_ratio` limits each subject's step in a joint trajectory, over its own step size.
    """

    sites: Sites
    subject_sites: Sites
    joint_step_ratio: np.ndarray
    coordinates: GroupCoordinates
    subject_mixtures: Mixtures
    group_mixture: Mixtures
    schedule: Schedule


class Point(NamedTuple):
    """A point of the posterior, with each subject's log-likelihood and its gradient there.

    Attributes
    ----------
    group : (G + K,)
        The group coefficients, then the SDs.
    effects : (S, Q)
    log_likelihood : (S,)
    gradient : (S, G + Q)
    """

    group: np.ndarray
    effects: np.ndarray
    log_likelihood: np.ndarray
    gradient: np.ndarray


class State(NamedTuple):
    """The rest of what a chain needs to continue. Each array has a first axis of units.

    Attributes
    ----------
    streams : (unit, 8)
        Column 0 is the state of a random number generator.
    step_size, length : (unit,)
        The angle of one step, and of a trajectory.
    counts : (unit, `COUNTER_COUNT`)
        Totals since the last recorded draw.
    """

    streams: np.ndarray
    step_size: np.ndarray
    length: np.ndarray
    counts: np.ndarray


class Factors(NamedTuple):
    """The Cholesky factor of the joint precision under the sites, at the proposal's SDs.

    Attributes
    ----------
    effect, effect_inverse : (S, Q, Q)
    coupling : (S, Q, G + 1)
        `effect_inverse @ sites.coupling`.
    group : (G + 1, G + 1)
        Its last row is minus the standardized mode of the group coefficients.
    group_inverse : (G, G)
    """

    effect: np.ndarray
    effect_inverse: np.ndarray
    coupling: np.ndarray
    group: np.ndarray
    group_inverse: np.ndarray


class Workspace(NamedTuple):
    """Temporary arrays. A *chunk* is a range of subjects that one thread processes at a time.

    Attributes
    ----------
    chunk_starts : (chunk + 1,)
    matrix_sums, vector_sums
        By chunk, partial sums of shape (G + 1, G + 1) and (G + K + 2,). They are added in a fixed
        order, so results do not depend on the number of threads.
    vectors : (chunk + 1, row, G + K + Q)
        Rows for each chunk, and then for the group.
    position, momentum, force, straightened_effects : (S, Q)
        The subjects' part of a move of the group. The first three are in standardized effects.
    straightened : (G + 1,)
        The vector b of `Sites`, for the current pass over the subjects.
    settings : (3,)
        The values at `LEARNING_RATE`, `TARGET_ACCEPT` and `JOINT_STEP`.
    """

    chunk_starts: np.ndarray
    matrix_sums: np.ndarray
    vector_sums: np.ndarray
    vectors: np.ndarray
    position: np.ndarray
    momentum: np.ndarray
    force: np.ndarray
    straightened_effects: np.ndarray
    straightened: np.ndarray
    settings: np.ndarray


LEARNING_RATE, TARGET_ACCEPT, JOINT_STEP = range(3)
VECTOR_COUNT = 8


class Chain(NamedTuple):
    """All arrays of a running chain. `signals` is that of `kernels.sampler.team`."""

    target: Target
    tuning: Tuning
    point: Point
    state: State
    proposal: Point
    factors: Factors
    workspace: Workspace
    signals: np.ndarray


class Records(NamedTuple):
    """Fields of `Point` and `State`, by draw. `gradient` has every `gradient_stride`-th draw."""

    group: np.ndarray
    effects: np.ndarray
    log_posterior: np.ndarray
    gradient: np.ndarray
    counts: np.ndarray
    gradient_stride: int
