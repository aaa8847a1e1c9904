"""Sample a hierarchical model with the subject-blocked sampler, until its chains have mixed."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_cdm.hierarchy.builder import HierarchicalModel
from pymc_cdm.inference.blocked.ensemble import Ensemble
from pymc_cdm.inference.blocked.initialization import (
    build_initial_tuning,
    create_state,
    draw_initial_points,
)
from pymc_cdm.inference.blocked.priors import build_group_prior
from pymc_cdm.inference.blocked.target import TargetSource
from pymc_cdm.inference.blocked.warmup import resume_warm_up, warm_up
from pymc_cdm.inference.chain_pool import open_chain_pool
from pymc_cdm.inference.convergence import MAX_R_HAT, MIN_ESS, Convergence
from pymc_cdm.inference.posterior import Posterior, build_posterior
from pymc_cdm.inference.settings import Settings
from pymc_cdm.kernels.sampler.structures import (
    ACCEPTANCE,
    CONDITIONAL_UNIT,
    DIVERGENCES,
    EVALUATIONS,
    MOVES,
    TRAJECTORIES,
    Records,
)
from pymc_cdm.utils.execution import Checkpoint

_log = logging.getLogger("pymc.pymc_cdm")  # Under PyMC's logger, which shows its messages.
_DEFAULT_TARGET_ACCEPT = 0.8
_INITIAL_DRAW_FACTOR, _MAX_DRAW_FACTOR = 2, 24  # All chains' draws, over `target_ess`.
_MIN_DRAWS = 250  # Per chain. R-hat is unreliable with fewer.
_ESS_TOLERANCE_FACTOR = 1.25  # A bulk ESS within this factor of the target is not worth extending.
# Draws that fall short by more than this factor show that warm-up ended too early.
_MAX_SHORTFALL, _MAX_RESUME_COUNT = 6, 2


def sample_by_subject(
    model: HierarchicalModel,
    priors: Mapping[str, Any],
    settings: Settings,
    rng: np.random.Generator,
    checkpoint: Checkpoint | None = None,
) -> Posterior:
    """Return the posterior of `model`, which was built with the user's `priors`."""
    prior, pilot = build_group_prior(model, priors), model.prepared.artifacts.pilot
    source = TargetSource(model.prepared, prior)
    assert pilot is not None
    with open_chain_pool(settings, checkpoint) as pool:
        points = draw_initial_points(source.target, pilot, prior.start, rng, settings.chains)
        ensemble = Ensemble(
            source,
            build_initial_tuning(source.target, pilot, prior.start, rng),
            [(point, create_state(len(point.effects), rng)) for point in points],
            settings.target_accept or _DEFAULT_TARGET_ACCEPT,
            pool,
        )
        warm_up(ensemble, settings.tune)
        return _draw_until_mixed(ensemble, model, settings)


def _draw_until_mixed(
    ensemble: Ensemble, model: HierarchicalModel, settings: Settings
) -> Posterior:
    """Take `settings.draws`, or else extend all chains until their diagnostics are sufficient."""
    initial_count = max(_INITIAL_DRAW_FACTOR * settings.target_ess // settings.chains, _MIN_DRAWS)
    max_count = initial_count * _MAX_DRAW_FACTOR // _INITIAL_DRAW_FACTOR
    count = settings.draws or initial_count
    resume_count = 0 if settings.tune is None else _MAX_RESUME_COUNT
    segments: list[dict[str, np.ndarray]] = []
    while True:
        ensemble.pool.plan_iterations(count, "sampling")
        records = ensemble.run_sweeps(count)
        segments.append(_extract_draws(records))
        posterior = _build_posterior(model, segments, ensemble.sweep_count, settings.cores)
        convergence, draw_count = posterior.convergence, posterior.coefficients.shape[1]
        shortfall = _compute_shortfall(convergence, settings.target_ess)
        if settings.draws or (convergence.has_mixed and shortfall <= _ESS_TOLERANCE_FACTOR):
            return posterior
        status = f"R-hat is {convergence.r_hat:.3f} for {convergence.r_hat_variable}"
        if (
            shortfall > _MAX_SHORTFALL
            and resume_count < _MAX_RESUME_COUNT
            and not _has_separate_chains(segments[-1]["group"])
        ):
            _log.debug("%s: continuing warm-up.", status)
            resume_warm_up(ensemble, records)
            segments, count, resume_count = [], initial_count, resume_count + 1
        elif draw_count < max_count:
            growth = min(max(shortfall - 1, 0.2), 1.5)
            count = min(math.ceil(growth * draw_count), max_count - draw_count)
            _log.debug("%s: taking %d more draws a chain.", status, count)
        else:
            return posterior


def _has_separate_chains(group: np.ndarray) -> bool:
    """Return whether two chains hardly overlap in one of the (chain, draw, variable) `group`.

    They are then in different modes of the whole posterior. No update crosses between those, so
    more warm-up could only lose one, and with it the evidence that R-hat gives of the problem.
    """
    low, high = np.quantile(group, [0.05, 0.95], axis=1)
    return bool(np.any(low.max(axis=0) > high.min(axis=0)))


def _compute_shortfall(convergence: Convergence, target_ess: int) -> float:
    """Return the factor by which the chains are too short. R-hat - 1 shrinks as ESS grows."""
    return max(
        target_ess / max(convergence.ess_bulk, 1),
        MIN_ESS / max(convergence.ess_tail or 0, 1),
        (convergence.r_hat - 1) / (MAX_R_HAT - 1),
    )


def _extract_draws(records: list[Records]) -> dict[str, np.ndarray]:
    """Return the draws and the sampler's statistics, by chain and draw."""
    group, effects, log_posterior, counts = (
        np.stack([getattr(chain, name) for chain in records])
        for name in ("group", "effects", "log_posterior", "counts")
    )
    subjects, groups = counts[:, :, :CONDITIONAL_UNIT], counts[:, :, CONDITIONAL_UNIT:].sum(axis=2)
    totals = counts.sum(axis=2)
    with np.errstate(invalid="ignore"):
        acceptance_rate = totals[..., ACCEPTANCE] / totals[..., TRAJECTORIES]
    arrays = {
        "group": group,
        "effects": effects.reshape(*group.shape[:2], -1),
        "lp": log_posterior,
        "acceptance_rate": acceptance_rate,
        "n_steps": subjects[..., EVALUATIONS].mean(axis=2) + groups[..., EVALUATIONS],
        "diverging": totals[..., DIVERGENCES] > 0,
        "group_diverging": groups[..., DIVERGENCES] > 0,
        "group_accepted": groups[..., MOVES] > 0,
    }
    if effects.size:
        arrays["subject_diverging"] = subjects[..., DIVERGENCES] > 0
        arrays["subject_accepted"] = subjects[..., MOVES] > 0
    return arrays


def _build_posterior(
    model: HierarchicalModel,
    segments: list[dict[str, np.ndarray]],
    sweep_count: int,
    cores: int | None,
) -> Posterior:
    """Join the results of `_extract_draws`, which end `sweep_count` sweeps."""
    arrays = {name: np.hstack([segment[name] for segment in segments]) for name in segments[0]}
    coefficients, sds = np.dsplit(arrays.pop("group"), [model.prepared.layout.group_size])
    coefficients, dims = (
        np.dstack([coefficients, arrays.pop("effects")]),
        ("chain", "draw", "subject"),
    )
    stats = xr.Dataset(
        {name: (dims[: x.ndim], x) for name, x in arrays.items()},
        attrs={"sampler": "blocked", "tune": sweep_count - sds.shape[1]},
    )
    return build_posterior(model, coefficients, sds, stats, cores)
