"""New sites and coordinates from the draws of all chains in the latest window of warm-up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_cdm.inference.blocked.bounds import stiffen_at_bounds
from pymc_cdm.inference.blocked.coordinates import fit_coordinates, fit_knees, invert_softplus
from pymc_cdm.inference.blocked.initialization import JOINT_STEP_RATIO
from pymc_cdm.inference.blocked.segments import create_chain
from pymc_cdm.inference.blocked.sites import fit_sites
from pymc_cdm.kernels.sampler.batches import standardize_draws
from pymc_cdm.kernels.sampler.structures import (
    Chain,
    Point,
    Records,
    State,
    Target,
    Tuning,
)

_SKIPPED_FRACTION = 1 / 8  # Of a window, in which step sizes adapt to the previous tuning.
_MAX_SHEAR_COUNT = 3
_AUTOCORRELATION_LAG = 3


class StandardizedDraws(NamedTuple):
    """Draws in the sampler's coordinates, their autocorrelation times, and the median group."""

    group: np.ndarray
    effects: np.ndarray
    group_times: np.ndarray
    effect_times: np.ndarray
    typical_group: np.ndarray


def adapt_geometry(
    target: Target,
    tuning: Tuning,
    point: Point,
    state: State,
    records: Sequence[Records],
    fits_shears: bool,
) -> tuple[Tuning, StandardizedDraws]:
    """Return `tuning` with new sites and coordinates, and the draws of `records` in them."""

    def join_chains(name: str, stride: int = 1) -> np.ndarray:
        arrays = [getattr(chain, name)[::stride] for chain in records]
        return np.concatenate([x[int(_SKIPPED_FRACTION * len(x)) :] for x in arrays])

    stride = int(records[0].gradient_stride)
    regression_draws = join_chains("group", stride), join_chains("effects", stride)
    sites = fit_sites(
        target,
        *regression_draws,
        join_chains("gradient"),
        tuning.subject_sites,
        _MAX_SHEAR_COUNT * fits_shears,
    )
    group, effect_draws, size = join_chains("group"), join_chains("effects"), len(sites.prior_shift)
    typical_group, sds = np.median(group, axis=0), group[:, size:]
    group_sites, is_bounded = stiffen_at_bounds(target, sites, group, effect_draws)
    tuning = tuning._replace(
        sites=group_sites, subject_sites=sites, joint_step_ratio=JOINT_STEP_RATIO * ~is_bounded
    )
    chain = create_chain(target, tuning, point, state)
    coefficients, effects = standardize_draws(chain, group, effect_draws)
    if is_bounded.any():
        effects = standardize_draws(select_subject_sites(chain), group, effect_draws)[1]
    knee = fit_knees(sds)
    group = np.hstack([coefficients, invert_softplus(sds, knee)])
    group_times = _estimate_autocorrelation_times(group, len(records))
    coordinates = fit_coordinates(group, knee, np.median(group_times))
    group = np.linalg.solve(coordinates.scale, (group - coordinates.center).T).T
    effect_times = _estimate_autocorrelation_times(effects, len(records))
    draws = StandardizedDraws(group, effects, group_times, effect_times, typical_group)
    return tuning._replace(coordinates=coordinates), draws


def select_subject_sites(chain: Chain) -> Chain:
    """Return a chain for which `kernels.sampler.batches` uses the subjects' own coordinates."""
    return chain._replace(tuning=chain.tuning._replace(sites=chain.tuning.subject_sites))


def _estimate_autocorrelation_times(draws: np.ndarray, chain_count: int) -> np.ndarray:
    """Return the integrated autocorrelation time of each element of concatenated chains.

    It extrapolates two lags geometrically. Differences between the chains count as autocorrelation.
    """
    chains = draws.reshape(chain_count, len(draws) // chain_count, *draws.shape[1:])
    variance, lag = draws.var(axis=0) + 1e-300, min(_AUTOCORRELATION_LAG, chains.shape[1] - 1)
    first, later = (
        1 - np.mean((chains[:, k:] - chains[:, :-k]) ** 2, axis=(0, 1)) / (2 * variance)
        for k in (1, lag)
    )
    significant = np.maximum(later - 3 / np.sqrt(len(draws)), 0)
    autocorrelation = np.clip(np.maximum(first, significant ** (1 / lag)), 0, 0.99)
    return (1 + autocorrelation) / (1 - autocorrelation)
