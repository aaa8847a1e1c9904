"""A small Poisson regression with subject effects, and arbitrary tuning of the sampler for it.

Its coefficients are an intercept and a slope with subject effects, and a slope without. Each
subject has three effects, of which the last two share an SD.
"""

import math

import numba
import numpy as np
from scipy import special

from pymc_cdm.inference.blocked.initialization import create_tuning
from pymc_cdm.inference.blocked.mixtures import Components, build_mixtures
from pymc_cdm.inference.blocked.target import build_target
from pymc_cdm.kernels.sampler.native import link_density
from pymc_cdm.kernels.sampler.priors import compute_log_prior
from pymc_cdm.kernels.sampler.structures import GroupCoordinates, Shears, Sites

SUBJECT_COUNT, TRIAL_COUNT, GROUP_SIZE = 3, 4, 3
SD_INDEX = np.array([0, 1, 1])
_COLUMNS = np.array([[1, 1, 1, 1], [-1, -0.3, 0.3, 1], [1, -1, -1, 1], [0.5, -1, 1, -0.5]]).T
# By trial, the weights of the coefficients and then of a subject's effects.
DESIGN = 0.6 * _COLUMNS[:, [0, 1, 2, 0, 1, 3]]
_PRIOR_TABLE = [
    (-np.inf, np.inf, 0.5, 4, 0, 0),
    (-np.inf, np.inf, 0, 0, 3, 5),
    (-1, 0.6, 0, 0, 0, 0),
    (0, np.inf, 0, 1 / 0.8**2, 0, 0),
    (0, np.inf, 0, 1 / 0.5**2, 0, 0),
]


@numba.njit(nogil=True)
def _compute_log_likelihood(counts, integers, subject, point, gradient):
    total = 0.0
    for i in range(len(point)):
        gradient[i] = 0
    for trial in range(TRIAL_COUNT):
        count, log_rate = counts[TRIAL_COUNT * subject + trial], 0.0
        for i in range(len(point)):
            log_rate += DESIGN[trial, i] * point[i]
        total += count * log_rate - math.exp(log_rate)
        for i in range(len(point)):
            gradient[i] += (count - math.exp(log_rate)) * DESIGN[trial, i]
    return total


def create_target(has_effects=True):
    """Return the target, whose `likelihood.floats` are the counts by subject and trial."""
    sd_index = SD_INDEX[: 3 * has_effects]
    return build_target(
        link_density(_compute_log_likelihood, np.zeros(SUBJECT_COUNT * TRIAL_COUNT), []),
        link_density(compute_log_prior, _PRIOR_TABLE[: GROUP_SIZE + 2 * has_effects], []),
        sd_index,
        np.arange(2 * has_effects),
        np.tile(np.eye(len(sd_index), 2 * has_effects), (SUBJECT_COUNT, 1, 1)),
    )


def draw_joint(rng, size, has_effects=True):
    """Return exact draws of `Point.group`, of the effects, and of the counts."""
    group = np.column_stack(
        [
            rng.normal(0.5, 0.5, size),
            special.logit(rng.beta(3, 5, size)),
            rng.uniform(-1, 0.6, size),
            np.abs(rng.normal(0, [0.8, 0.5], (size, 2))),
        ]
    )
    effects = group[:, None, GROUP_SIZE + SD_INDEX] * rng.normal(size=(size, SUBJECT_COUNT, 3))
    if not has_effects:
        group, effects = group[:, :GROUP_SIZE].copy(), effects[..., :0]
    return group, effects, rng.poisson(np.exp(compute_log_rates(group, effects)))


def compute_log_rates(group, effects):
    effect_design = DESIGN[:, GROUP_SIZE : GROUP_SIZE + effects.shape[-1]]
    return (group[:, :GROUP_SIZE] @ DESIGN[:, :GROUP_SIZE].T)[:, None] + effects @ effect_design.T


def draw_tuning(rng, has_effects=True):
    """Return tuning in which every term is nonzero, and none is fitted to the posterior."""
    effect_count, size = 3 * has_effects, GROUP_SIZE + 2 * has_effects
    design = DESIGN[:, : GROUP_SIZE + effect_count]
    root = design + rng.normal(0, 0.2, (SUBJECT_COUNT, *design.shape))
    root = np.dstack([root, rng.normal(0, 0.5, (SUBJECT_COUNT, TRIAL_COUNT, 1))])
    precision, augmented = 1.5 * root.mT @ root, np.r_[:GROUP_SIZE, -1]
    effects = slice(GROUP_SIZE, -1)
    shears = Shears(
        np.array([0, 1]),
        np.array([0, 1]),
        np.array([0.3, -0.4]),
        0.15 * np.array([[0, 1, -1], [-1, 0, 1.0]]),
        0.15 * np.array([[0, 1, -1], [1, 0, 1.0]])[:, :effect_count].copy(),
    )
    sites = Sites(
        precision[:, effects, effects].copy(),
        precision[:, effects][..., augmented].copy(),
        precision[:, augmented][..., augmented].sum(axis=0) + 2 * np.eye(GROUP_SIZE + 1),
        np.array([2.0, 3, 1]),
        np.array([0.0, -0.5, 0]),
        shears,
    )
    scale = np.eye(size) + np.tril(rng.normal(0, 0.15, (size, size)))
    return create_tuning(sites, np.ones(size - GROUP_SIZE))._replace(
        coordinates=GroupCoordinates(
            rng.normal(0, 0.3, size), scale, np.array([0.5, 0.3])[: 2 * has_effects]
        ),
        subject_mixtures=_draw_mixtures(rng, SUBJECT_COUNT, effect_count),
        group_mixture=_draw_mixtures(rng, 1, size),
    )


def _draw_mixtures(rng, count, size):
    """The third of the four components is unused."""
    root = np.eye(size) + rng.normal(0, 0.15, (count, 4, size, size))
    covariance = root @ root.mT * np.array([1, 0.4, 1, 1.6])[:, None, None]
    weight = np.tile([0.5, 0.3, 0, 0.2], (count, 1))
    return build_mixtures(Components(weight, rng.normal(0, 0.5, (count, 4, size)), covariance))
