"""The pilot estimate: a point estimate that sets the sampler's initial point and coordinates.

The algorithm is Fisher scoring, with the outer product of the trials' scores as the information,
and EM steps for the subject SDs. A poor estimate slows sampling but does not change the posterior.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from pymc_cdm.hierarchy.builder import HierarchicalModel, build_hierarchical_model, check_prior_keys
from pymc_cdm.hierarchy.evaluation import compute_log_likelihood
from pymc_cdm.hierarchy.initial_values import (
    DeferredPilot,
    PilotEstimate,
    build_initial_estimate,
    build_normal_priors,
    compute_initial_values,
    compute_subject_initial_values,
)
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.inference.scoring import (
    LogLikelihood,
    limit_blas_threads,
    solve_newton_system,
    take_newton_step,
)

_MAX_ITERATIONS = 80
_TOLERANCE = 0.02  # In log-density per subject.


def build_initialized_model(
    prepared: PreparedModel, priors: Mapping[str, Any]
) -> HierarchicalModel:
    """Return the `pm.Model`, with the pilot estimate of `prepared.artifacts` or else a new one.

    A simulated likelihood has no gradient for the search, so it gets the initial values.
    """
    check_prior_keys(prepared, priors)  # Before the search, which is slow.
    pilot = prepared.artifacts.pilot
    if pilot is None and prepared.specification.likelihood.is_simulated:
        pilot = build_initial_estimate(prepared.specification, prepared.data)
    return build_hierarchical_model(prepared, priors, pilot or fit_pilot_estimate(prepared))


def build_deferred_model(prepared: PreparedModel, priors: Mapping[str, Any]) -> HierarchicalModel:
    """Return the `pm.Model`, which searches for its pilot estimate only when that is needed.

    Raise ValueError if a trial has zero density at the point from which the search would start.
    """
    if prepared.specification.likelihood.is_simulated:
        return build_initialized_model(prepared, priors)
    check_prior_keys(prepared, priors)
    initial = build_initial_estimate(prepared.specification, prepared.data)
    _check_trials_possible(prepared, compute_log_likelihood(prepared, initial.coefficients))
    pilot = DeferredPilot(initial, partial(fit_pilot_estimate, prepared))
    return build_hierarchical_model(prepared, priors, pilot)


def _check_trials_possible(prepared: PreparedModel, logp: np.ndarray) -> None:
    """Raise ValueError unless `logp`, each trial's log-density at the start, is finite."""
    if impossible_count := np.sum(~np.isfinite(logp)):
        raise ValueError(
            f"{impossible_count} trials are impossible under the fixed parameters. If ndt is above "
            f"the fastest RT, {prepared.data.trials.fastest_rt.min():g} s, lower it or allow "
            "lapses."
        )


def build_subject_initial_estimate(prepared: PreparedModel) -> PilotEstimate:
    """Return the initial estimate, with each subject's ndt and threshold matched to its RTs.

    A subject whose initial ndt is far too long would stay in a local optimum, in which lapses
    explain the fast trials.
    """
    specification, data = prepared.specification, prepared.data
    pilot, pooled_values = (
        build_initial_estimate(specification, data),
        compute_initial_values(specification, data),
    )
    intercept_indices = {
        name: prepared.layout.effect_slices[name].start
        for name, free in specification.free.items()
        if name in ("ndt", "threshold") and free.design.subject.has_constant
    }
    values_by_subject = (
        compute_subject_initial_values(specification, data) if intercept_indices else {}
    )
    for subject, subject_values in values_by_subject.items():
        for name, k in intercept_indices.items():
            link, value_pair = (
                specification.free[name].link,
                np.array([pooled_values[name], subject_values[name]]),
            )
            if link.low < value_pair.min() and value_pair.max() < link.high:
                pilot.linear_term[subject, k] = (
                    np.diff(link.forward(value_pair))[0] / pilot.sd[k] ** 2
                )
    return pilot


@limit_blas_threads
def fit_pilot_estimate(
    prepared: PreparedModel,
    previous: PilotEstimate | None = None,
    is_allowed: Callable[[np.ndarray], bool] = lambda coefficients: True,
    likelihood: LogLikelihood | None = None,
) -> PilotEstimate:
    """Estimate every coefficient, under normal approximations of the default priors.

    The search starts from `previous`, or else from the initial estimate, and rejects any vector of
    coefficients for which `is_allowed` is False. Raise ValueError if a trial has zero density at
    the starting point. A caller that has the `likelihood` of `prepared` can save building it again.
    """
    likelihood = likelihood or LogLikelihood(prepared)
    prior_mean, group_sd, sd_scale = build_normal_priors(prepared.specification, prepared.data)
    group_size, subject_count = len(prior_mean), len(prepared.layout.subjects)
    initial = previous or build_initial_estimate(prepared.specification, prepared.data)
    group, sd, effects = initial.group, initial.sd, initial.effects

    subject_index, sd_index = prepared.data.subject_index, prepared.layout.sd_index

    def evaluate_log_posterior(
        group: np.ndarray, effects: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return each subject's term of the log-posterior, and the trials' derivatives."""
        if not is_allowed(np.concatenate([group, effects.ravel()])):
            return np.full(subject_count, -np.inf), []
        logp, *partials = likelihood(group, effects)
        group_penalty = np.sum(((group - prior_mean) / group_sd) ** 2) / subject_count
        return np.bincount(subject_index, logp) - (
            group_penalty + np.sum((effects / sd) ** 2, 1)
        ) / 2, partials

    logp, *partials = likelihood(group, effects)
    _check_trials_possible(prepared, logp)
    if (
        previous is None
        and (initial_effects := build_subject_initial_estimate(prepared).effects).any()
    ):
        is_improved = (
            evaluate_log_posterior(group, initial_effects)[0]
            > evaluate_log_posterior(group, effects)[0]
        )
        effects = np.where(is_improved[:, None], initial_effects, effects)
        partials = evaluate_log_posterior(group, effects)[1]
    for _ in range(_MAX_ITERATIONS):
        gradient, information = likelihood.compute_gradient_and_information(partials)
        prior_gradient = (prior_mean - group) / group_sd**2
        system = solve_newton_system(
            gradient, information, effects, sd, prior_gradient, group_sd**-2.0
        )
        group, effects, new_partials, gain = take_newton_step(
            evaluate_log_posterior, group, effects, system
        )
        partials = new_partials or partials
        # One pseudo-subject at half the prior's scale keeps an SD from collapsing.
        squares = np.sum(
            effects**2 + np.diagonal(system.effect_covariance, axis1=1, axis2=2), axis=0
        )
        variance = (squares + (sd_scale / 2) ** 2) / (subject_count + 1)
        sd = np.sqrt(np.bincount(sd_index, variance) / np.bincount(sd_index))[sd_index]
        if gain < _TOLERANCE * subject_count:
            break

    _, information = likelihood.compute_gradient_and_information(partials)
    coupling, effect_information = (
        information[:, group_size:, :group_size],
        information[:, group_size:, group_size:],
    )
    # This centres each quadratic on the final point, even if the search has not converged.
    linear_term = effects / sd**2 + np.matvec(effect_information, effects) + coupling @ group
    return PilotEstimate(
        group, sd, linear_term, coupling.copy(), effect_information.copy(), system.group_precision
    )
