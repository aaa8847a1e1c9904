"""New mixtures for jumps, and new numbers of updates, from the latest window of warm-up."""

from functools import partial

import numpy as np

from pymc_cdm.inference.blocked.adaptation import StandardizedDraws, select_subject_sites
from pymc_cdm.inference.blocked.mixtures import (
    Components,
    build_mixtures,
    fit_components,
)
from pymc_cdm.inference.blocked.mode_search import add_missing_components
from pymc_cdm.kernels.sampler.batches import evaluate_standardized, standardize_draws
from pymc_cdm.kernels.sampler.structures import (
    CONDITIONAL_UNIT,
    JOINT_UNIT,
    Chain,
    Tuning,
)

_TARGET_AUTOCORRELATION = 0.42  # Between sweeps, of a unit's slowest coordinate.
# A unit has one trajectory and a fraction of a jump in each sweep, and extra ones if it is slow.
_BASE_RATE, _MAX_EXTRA_RATE, _EXTRA_TRAJECTORY_SHARE = 1.55, 20, 0.3
_COMPONENT_COUNTS, _SLOW_EXTRA_RATE = (3, 6), 3  # The second count applies above that rate.
_MAX_JOINT_RATE = 2
# The further jumps of a unit for which the search added at least this much mass.
_MODE_JUMP_RATE, _FULL_RATE_MASS = 4, 0.06
_MIN_MODE_DISTANCE = 6
_PRIOR_START_COUNT = 12
_SLOW_GROUP_TIME = 8  # Joint trajectories start at this autocorrelation time.


def adapt_schedule(
    chain: Chain, draws: StandardizedDraws, search_rng: np.random.Generator | None
) -> tuple[Tuning, float]:
    """Return the chain's tuning with new mixtures, and more updates for units that mix slowly.

    With `search_rng`, the mixtures also cover modes that `draws` lack. The second result is the
    largest mass that a unit has in such modes, far from its draws.
    """
    tuning, has_effects = chain.tuning, draws.effects.size > 0
    units = slice(CONDITIONAL_UNIT) if has_effects else slice(JOINT_UNIT, None)
    values = draws.effects if has_effects else draws.group[:, None]
    times = draws.effect_times if has_effects else draws.group_times[None]
    rate, jump_rate = tuning.schedule.trajectory_rate.copy(), tuning.schedule.jump_rate.copy()
    total = np.maximum(rate[units] + jump_rate[units], _BASE_RATE)
    total *= _compute_rate_factor(times.max(axis=1))
    extra = np.clip(total - _BASE_RATE, 0, _MAX_EXTRA_RATE)

    sizes = np.where(extra > _SLOW_EXTRA_RATE, _COMPONENT_COUNTS[1], _COMPONENT_COUNTS[0])
    fitted = components = fit_components(values, times, sizes)
    if search_rng:
        subject_chain = select_subject_sites(chain)
        components = _search_modes(subject_chain, fitted, draws.typical_group, search_rng)
    added_weight, added_center = (x[:, sizes.max() :] for x in components[:2])
    distances = np.linalg.norm(added_center[:, :, None] - fitted.center[:, None], axis=-1)
    missed_mass = np.sum(added_weight * (distances.min(axis=-1) > _MIN_MODE_DISTANCE), axis=1).max()

    mode_rate = _MODE_JUMP_RATE * np.minimum(added_weight.sum(axis=1) / _FULL_RATE_MASS, 1)
    # A jump costs one evaluation, and a trajectory more as its steps shrink.
    share = _EXTRA_TRAJECTORY_SHARE * np.minimum(chain.state.step_size[units], 1)
    rate[units] = 1 + share * extra
    jump_rate[units] = _BASE_RATE - 1 + np.maximum((1 - share) * extra, mode_rate)
    if has_effects and draws.group_times.max() > _SLOW_GROUP_TIME:
        rate[JOINT_UNIT] = min(rate[JOINT_UNIT] + 0.5, _MAX_JOINT_RATE)
    schedule = tuning.schedule._replace(trajectory_rate=rate, jump_rate=jump_rate)
    mixtures = build_mixtures(components)
    if has_effects:
        return tuning._replace(schedule=schedule, subject_mixtures=mixtures), missed_mass
    return tuning._replace(schedule=schedule, group_mixture=mixtures), missed_mass


def _search_modes(
    chain: Chain, components: Components, group: np.ndarray, rng: np.random.Generator
) -> Components:
    """Search given the coefficients and SDs `group`, also from draws of the effects' prior."""
    sds = group[len(chain.factors.group_inverse) :][chain.target.sd_index]
    effects = rng.normal(0, sds, (_PRIOR_START_COUNT, *chain.point.effects.shape))
    starts = standardize_draws(chain, np.tile(group, (len(effects), 1)), effects)[1].swapaxes(0, 1)
    factor = np.tril(chain.factors.effect)
    if not sds.size:
        factor = (np.tril(chain.factors.group[:-1, :-1]) @ chain.tuning.coordinates.scale)[None]
        starts = np.empty((1, 0, len(group)))
    density = partial(evaluate_standardized, chain)
    return add_missing_components(density, components, np.linalg.inv(factor).mT, starts)


def _compute_rate_factor(autocorrelation_time: np.ndarray) -> np.ndarray:
    """Return the factor on a number of updates that brings the autocorrelation to its target."""
    autocorrelation = np.maximum((autocorrelation_time - 1) / (autocorrelation_time + 1), 0.01)
    return np.clip(np.log(_TARGET_AUTOCORRELATION) / np.log(autocorrelation), 0.7, 3)
