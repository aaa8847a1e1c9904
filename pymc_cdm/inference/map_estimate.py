"""The penalised point estimate of `fit_map`, with a normal approximation of its uncertainty.

The coefficients maximise the posterior density given the between-subject SDs. A joint maximum would
put the SDs at 0, so they maximise their own marginal posterior instead, with the coefficients
integrated out under a quadratic approximation of the log-likelihood at the estimate. From the pilot
estimate, the two maximisations alternate until neither moves.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from scipy import optimize

from pymc_cdm.hierarchy.builder import check_prior_keys
from pymc_cdm.hierarchy.coefficient_layout import CoefficientLayout
from pymc_cdm.hierarchy.evaluation import build_trial_distribution
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.inference.penalties import Penalties, build_penalties
from pymc_cdm.inference.pilot import fit_pilot_estimate
from pymc_cdm.inference.scoring import (
    LogLikelihood,
    NewtonSystem,
    limit_blas_threads,
    solve_newton_system,
    take_newton_step,
)

MAX_ITERATIONS = 100
TOLERANCE = 1e-3  # For a Newton step in standard errors, and for the change in the log of an SD.
_MAX_LOG_SD_STEP = 1.0


@dataclass(frozen=True)
class MapEstimate:
    """A point estimate on the link scale.

    Attributes
    ----------
    coefficients : (coefficient,)
        In the order of `CoefficientLayout`.
    sd : (effect,)
        The between-subject SD of each effect.
    deviations : (direction, coefficient)
        The variance of a function of the group coefficients and of one subject's effects is the sum
        of its squared derivatives along these rows. That does not hold across subjects.
    problems
        A message for each reason not to trust the estimate.
    """

    coefficients: np.ndarray
    sd: np.ndarray
    deviations: np.ndarray
    problems: list[str]


@limit_blas_threads
def fit_map_estimate(prepared: PreparedModel, priors: Mapping[str, Any]) -> MapEstimate:
    """Estimate every coefficient, with `priors` in place of the defaults that they name.

    Raise ValueError if the likelihood is simulated, or if a trial is impossible at the start.
    """
    method = prepared.specification.likelihood
    if method.is_simulated:
        raise ValueError(
            f"fit_map needs an exact or emulated likelihood, but this model's is {method.name!r}, "
            "which is simulated and has no gradient. Leave likelihood at its default, pass an "
            "emulator from train_emulator as likelihood, or use fit."
        )
    check_prior_keys(prepared, priors)
    penalties, likelihood = build_penalties(prepared, priors), LogLikelihood(prepared)
    pilot = fit_pilot_estimate(prepared, likelihood=likelihood)
    group, effects = penalties.group.move_inside(pilot.group), pilot.effects
    first_columns = np.unique(penalties.sd_index, return_index=True)[1]
    log_sd = penalties.log_sd.move_inside(np.log(pilot.sd[first_columns]))
    sd = np.exp(log_sd)[penalties.sd_index]

    def evaluate_log_posterior(
        sd: np.ndarray, group: np.ndarray, effects: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        logp, *partials = likelihood(group, effects)
        log_prior = penalties.group(group).sum() / len(effects) - np.sum((effects / sd) ** 2, 1) / 2
        return np.bincount(prepared.data.subject_index, logp) + log_prior, partials

    if not np.isfinite(likelihood(group, effects)[0]).all():
        effects = np.zeros_like(effects)  # The priors have moved the group away from the pilot's.
    if not np.isfinite(evaluate_log_posterior(sd, group, effects)[0]).all():
        raise ValueError(
            "The priors make some trials impossible at the initial values. Check that they allow "
            "ndt below the fastest RT if lapse=0, and each range below twice its parameter."
        )
    is_stalled, damping, sd_step = False, np.ones_like(log_sd), np.zeros_like(log_sd)
    for iteration in range(MAX_ITERATIONS + 1):
        gradient, information = likelihood.compute_gradient_and_observed_information(group, effects)
        quadratic = _Quadratic(
            gradient, information, effects, *penalties.group.differentiate(group)[1:]
        )
        concave = quadratic.clip_information()
        full_step = _maximize_log_sd(concave.centre_on_point(sd), penalties, log_sd) - log_sd
        # The information changes with the estimate, which can make an SD oscillate.
        damping = np.where(full_step * sd_step < 0, damping / 2, np.minimum(1.5 * damping, 1))
        log_sd = log_sd + (sd_step := damping * full_step)
        sd, is_sd_stable = np.exp(log_sd)[penalties.sd_index], all(np.abs(sd_step) < TOLERANCE)
        try:
            deviations, is_concave = _compute_deviations(system := quadratic.solve(sd)), True
        except np.linalg.LinAlgError:  # The log-posterior is not concave here.
            deviations, is_concave = _compute_deviations(system := concave.solve(sd)), False
        step = np.concatenate([system.group_step, _compute_total_effect_step(system).ravel()])
        distances = np.abs(step) / np.linalg.norm(deviations, axis=0)
        is_converged = is_sd_stable and is_concave and distances.max() < TOLERANCE
        if is_converged or iteration == MAX_ITERATIONS or (is_stalled and is_sd_stable):
            break
        group, effects, _, gain = take_newton_step(
            partial(evaluate_log_posterior, sd), group, effects, system
        )
        is_stalled = not gain > 0

    coefficients, problems = np.concatenate([group, effects.ravel()]), []
    if not is_converged:
        problems.append(
            f"fit_map has not converged: after {iteration} iterations, "
            f"{_describe_nonconvergence(prepared.layout, distances, is_sd_stable)}. Do not rely on "
            "the estimates. Fix a parameter that the data do not constrain, or use fit."
        )
    if limit := method.check_estimate(
        lambda: build_trial_distribution(
            prepared.specification, prepared.data, pt.constant(coefficients)
        )
    ):
        problems.append(
            f"{limit} The estimates are therefore biased. Train an emulator on a wider range with "
            "train_emulator, or use fit with likelihood='kde'."
        )
    return MapEstimate(coefficients, sd, deviations, problems)


@dataclass(frozen=True)
class _Quadratic:
    """The arguments of `solve_newton_system` that do not depend on the SDs."""

    gradient: np.ndarray
    information: np.ndarray
    effects: np.ndarray
    prior_gradient: np.ndarray
    prior_precision: np.ndarray

    def clip_information(self) -> Self:
        """Return a copy without negative eigenvalues, whose integral is finite for every SD."""
        eigenvalues, vectors = np.linalg.eigh(self.information)
        return replace(self, information=vectors * eigenvalues.clip(0)[:, None] @ vectors.mT)

    def centre_on_point(self, sd: np.ndarray) -> Self:
        """Return a copy whose posterior mode, given `sd`, is the current point.

        This changes nothing at convergence. Before it, a large gradient would inflate the SDs.
        """
        group_gradient = np.tile(-self.prior_gradient / len(self.effects), (len(self.effects), 1))
        return replace(self, gradient=np.hstack([group_gradient, self.effects / sd**2]))

    def solve(self, sd: np.ndarray) -> NewtonSystem:
        return solve_newton_system(
            self.gradient,
            self.information,
            self.effects,
            sd,
            self.prior_gradient,
            self.prior_precision,
        )

    def integrate(self, sd: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log marginal likelihood of `sd` plus a constant, and its gradient in log SD.

        The gradient is 0 where EM would stop: where each variance is the mean expected square.
        """
        system, group_size = self.solve(sd), len(self.prior_gradient)
        effect_gradient = self.gradient[:, group_size:] - self.effects / sd**2
        doubled_log_integral = (
            np.sum(effect_gradient * system.effect_step - (self.effects / sd) ** 2)
            + system.group_step @ system.group_precision @ system.group_step
            + np.linalg.slogdet(system.effect_covariance)[1].sum()
            - np.linalg.slogdet(system.group_precision)[1]
        )
        response = system.effect_response
        expected_squares = (
            (self.effects + _compute_total_effect_step(system)) ** 2
            + np.diagonal(system.effect_covariance, axis1=1, axis2=2)
            + np.sum(response @ np.linalg.inv(system.group_precision) * response, axis=2)
        )
        return (
            doubled_log_integral / 2 - len(self.effects) * np.log(sd).sum(),
            np.sum(expected_squares / sd**2 - 1, axis=0),
        )


def _maximize_log_sd(quadratic: _Quadratic, penalties: Penalties, log_sd: np.ndarray) -> np.ndarray:
    """Return the mode of the log SDs' marginal posterior, within one step of `log_sd`.

    EM has the same fixed point, but needs hundreds of iterations where an SD is near 0.
    """
    if not log_sd.size:
        return log_sd
    penalty, sd_index = penalties.log_sd, penalties.sd_index

    def compute_loss(log_sd: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = quadratic.integrate(np.exp(log_sd)[sd_index])
        log_prior, prior_gradient, _ = penalty.differentiate(log_sd)
        return -value - log_prior.sum(), -np.bincount(sd_index, gradient) - prior_gradient

    # The loss is infinite on a bound of a prior, so a step covers only part of the distance to it.
    bounds = optimize.Bounds(
        log_sd - np.minimum(_MAX_LOG_SD_STEP, 0.9 * (log_sd - penalty.low)),
        log_sd + np.minimum(_MAX_LOG_SD_STEP, 0.9 * (penalty.high - log_sd)),
    )
    options = {"ftol": 0, "gtol": TOLERANCE / 10}
    return optimize.minimize(
        compute_loss, log_sd, method="L-BFGS-B", jac=True, bounds=bounds, options=options
    ).x


def _compute_total_effect_step(system: NewtonSystem) -> np.ndarray:
    return system.effect_step - system.effect_response @ system.group_step


def _compute_deviations(system: NewtonSystem) -> np.ndarray:
    """Return `MapEstimate.deviations`: a row for each group coefficient, then for each effect.

    Raise LinAlgError unless the log-posterior is concave.
    """
    subject_count, effect_count, group_size = system.effect_response.shape
    group_factor = np.linalg.inv(np.linalg.cholesky(system.group_precision)).T
    factor = np.concatenate(
        [-system.effect_response @ group_factor, np.linalg.cholesky(system.effect_covariance)],
        axis=2,
    )
    return np.vstack(
        [
            np.pad(group_factor, [(0, 0), (0, effect_count)]),
            factor.reshape(subject_count * effect_count, group_size + effect_count),
        ]
    ).T


def _describe_nonconvergence(
    layout: CoefficientLayout, distances: np.ndarray, is_sd_stable: bool
) -> str:
    """Return the cause, given each coefficient's Newton step in standard errors as `distances`."""
    if distances.max() < TOLERANCE:
        return "the point is no maximum" if is_sd_stable else "an SD between subjects still changes"
    index, slices, owner = int(distances.argmax()), layout.group_slices, "the group"
    if index >= layout.group_size:
        subject, index = divmod(index - layout.group_size, layout.effect_count)
        slices, owner = layout.effect_slices, f"subject {layout.subjects[subject]}"
    name = next(name for name, indices in slices.items() if index < indices.stop)
    return f"{name} of {owner} would still move by {distances.max():.2g} standard errors"
