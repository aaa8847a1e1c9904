"""Build and sample a prepared model, resuming from a checkpoint after an interruption."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_cdm.distributions.likelihoods.emulated import RANGE_ADVICE
from pymc_cdm.hierarchy.builder import HierarchicalModel, check_prior_keys
from pymc_cdm.hierarchy.evaluation import build_trial_distribution, evaluate_over_draws
from pymc_cdm.hierarchy.initial_values import build_initial_estimate
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.inference.mcmc import run_mcmc
from pymc_cdm.inference.pilot import build_initialized_model
from pymc_cdm.inference.posterior import Posterior
from pymc_cdm.inference.settings import Settings
from pymc_cdm.inference.smc_fitting import check_smc_model, fit_by_smc
from pymc_cdm.inference.surrogate_fitting import SurrogateFitter
from pymc_cdm.utils.execution import (
    Checkpoint,
    compute_digest,
    open_checkpoint,
    unwrap_keyboard_interrupt,
)

_log = logging.getLogger("pymc.pymc_cdm")


@unwrap_keyboard_interrupt()
def sample_posterior(
    prepared: PreparedModel,
    priors: Mapping[str, Any],
    settings: Settings,
    random_seed: Any,
    exit_stack: ExitStack | None = None,
) -> tuple[HierarchicalModel, Posterior]:
    """Build and sample the model, and return the `pm.Model` and its posterior.

    If `random_seed` is None, the seed of an interrupted run is reused. The checkpoint lasts until
    `exit_stack` closes, or by default until this function returns.

    The returned model's `prepared` holds the fit's artifacts and the likelihood method that was
    sampled, which is the KDE if an emulator's range was too narrow. If that fallback was not
    possible, the posterior's `convergence.emulator_limit` gives the reason.
    """
    try:
        seed = np.random.default_rng(random_seed).integers(2**63, size=2)
    except (TypeError, ValueError) as cause:
        message = "random_seed must be a whole number from 0 up, or a numpy.random.Generator"
        raise type(cause)(f"{message}, not {random_seed!r}.") from None
    check_prior_keys(prepared, priors)
    if settings.uses_smc:
        check_smc_model(prepared)
    fit_identity = prepared.data.observed, str(prepared), _simulate_checksum(prepared)
    checkpoint_name = compute_digest(*fit_identity, random_seed is None or seed, settings.uses_smc)
    with ExitStack() as local_stack:
        checkpoint = (exit_stack or local_stack).enter_context(
            _open_checkpoint(settings, checkpoint_name)
        )
        if checkpoint and (cached := checkpoint.get("seed")):
            _log.info("Resuming an interrupted fit from %s", checkpoint.directory)
            seed = cached["seed"]
        elif checkpoint:
            checkpoint.put("seed", {"seed": seed})
        if settings.uses_smc:
            return fit_by_smc(prepared, priors, settings, np.random.default_rng(seed), checkpoint)
        if prepared.specification.likelihood.is_simulated:
            return SurrogateFitter(prepared, settings, np.random.default_rng(seed), checkpoint).run(
                priors
            )
        return _fit_with_gradients(prepared, priors, settings, seed, checkpoint)


def _fit_with_gradients(
    prepared: PreparedModel,
    priors: Mapping[str, Any],
    settings: Settings,
    seed: np.ndarray,
    checkpoint: Checkpoint | None,
) -> tuple[HierarchicalModel, Posterior]:
    """Sample with the likelihood method, or with its fallback if its range limits the posterior."""
    model, posterior = build_initialized_model(prepared, priors), None
    method, advice = prepared.specification.likelihood, RANGE_ADVICE
    fallback = method.fallback

    def sample_and_check() -> tuple[Posterior, str | None]:
        posterior = run_mcmc(model, priors, settings, np.random.default_rng(seed), checkpoint)
        return posterior, method.check_posterior(lambda: posterior.idata, model)

    limit_message = None
    # The pilot ignores the user's priors, which may hold the posterior within the range.
    if fallback and not priors:
        limit_message = method.check_estimate(lambda: _build_pilot_distribution(model.prepared))
    if limit_message is None:
        posterior, limit_message = sample_and_check()
        if limit_message is None:
            return model, posterior
    if fallback:
        try:
            kde_prepared = PreparedModel(
                prepared.specification.replace_likelihood(fallback), prepared.data
            )
            fitter = SurrogateFitter(
                kde_prepared, settings, np.random.default_rng(seed), checkpoint
            )
            _log.warning("%s Continuing with the KDE, which is slower.", limit_message)
            kde_model, kde_posterior = fitter.run(priors)
        except ValueError as cause:
            advice = (
                "Train an emulator on a wider range with train_emulator, or make "
                f"likelihood='kde' possible. The KDE failed: {cause}"
            )
        else:
            return kde_model, replace(
                kde_posterior,
                notes=(f"{limit_message} The fit therefore uses the KDE.", *kde_posterior.notes),
            )
    if posterior is None:
        posterior, limit_message = sample_and_check()
        if limit_message is None:
            return model, posterior
    convergence = replace(posterior.convergence, emulator_limit=f"{limit_message} {advice}")
    return model, replace(posterior, convergence=convergence)


def _build_pilot_distribution(prepared: PreparedModel) -> TensorVariable:
    """Return the distribution of the fitted trials at the pilot estimate."""
    pilot = prepared.artifacts.pilot
    assert pilot is not None
    return build_trial_distribution(
        prepared.specification, prepared.data, pt.constant(pilot.coefficients)
    )


def _simulate_checksum(prepared: PreparedModel) -> np.ndarray:
    """Return up to 50 simulated trials, so that the checkpoint name depends on user functions."""
    if not prepared.specification.likelihood.is_simulated:
        return np.empty(0)
    specification = prepared.specification
    coefficients = build_initial_estimate(specification, prepared.data).coefficients
    data = prepared.prepare_trials(prepared.data.trials.take_rows(slice(50)))
    return next(evaluate_over_draws(specification, data, coefficients[None], lambda y: y, 0))


def _open_checkpoint(settings: Settings, name: str) -> AbstractContextManager[Checkpoint | None]:
    """Open the checkpoint `name` under `settings.checkpoint`. It is None if that is False."""
    if settings.checkpoint is False:
        return nullcontext()
    if settings.checkpoint is True:
        return open_checkpoint(Path(pytensor.config.base_compiledir) / "pymc_cdm", name)
    return open_checkpoint(settings.checkpoint, name)
