"""Newton steps on a hierarchy's coefficients, for the pilot estimate and for `fit_map`.

Subjects are independent given the group coefficients, so a step costs one small matrix inverse for
each subject and one for the group. Every array is on the link scale.
"""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

from pymc_cdm.approximate.surrogate import group_trial_indices
from pymc_cdm.hierarchy.evaluation import apply_surrogate
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.ops.compiling import build_interpreted_function

_MAX_HALVINGS = 6
_MAX_STEP = 0.7
_DIFFERENCE_STEP = 1e-5

# Maps the group coefficients and the (subject, effect) matrix to each subject's term of the
# log-posterior, and the trials' derivatives. The list is empty at a point that is not allowed.
type LogPosterior = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, list[np.ndarray]]]


def limit_blas_threads[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` with one BLAS thread. On small matrices, more only wait for each other."""

    @wraps(function)
    def call_with_limit(*arguments: P.args, **keywords: P.kwargs) -> R:
        with threadpool_limits(1):
            return function(*arguments, **keywords)

    return call_with_limit


class LogLikelihood:
    """The log-likelihood in the coefficients, with each subject's gradient and information.

    A subject's n coordinates are the group coefficients followed by the subject's effects.
    """

    def __init__(self, prepared: PreparedModel) -> None:
        data, free, layout = prepared.data, prepared.specification.free, prepared.layout
        self._predictors = list(data.predictors.values())
        self._subject_trial_indices = group_trial_indices(data.subject_index)
        # Each coordinate belongs to one parameter, and has a weight on each trial.
        self._parameter_index = np.empty(layout.group_size + layout.effect_count, int)
        weights = np.empty((len(data), len(self._parameter_index)))
        for index, (name, predictor) in enumerate(data.predictors.items()):
            effect_columns = layout.group_size + np.r_[layout.effect_slices[name]]
            columns = np.r_[layout.group_slices[name], effect_columns]
            self._parameter_index[columns], weights[:, columns] = index, predictor.weights
        self._subject_weights = [weights[rows] for rows in self._subject_trial_indices]
        linear = {name: pt.dvector(name) for name in free}
        natural = {name: free[name].link.inverse(x) for name, x in linear.items()}
        dist = prepared.specification.build_distribution(natural, data)
        logp = pm.logp(apply_surrogate(prepared, dist, natural), data.observed)
        inputs = list(linear.values())
        self._function = build_interpreted_function(inputs, [logp, *pt.grad(logp.sum(), inputs)])
        self._last_call: tuple[np.ndarray, list[np.ndarray]] = np.empty(0), []

    def __call__(self, group: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        """Return each trial's log-density, then its derivative by each linear predictor."""
        coefficients = np.concatenate([group, effects.ravel()])
        if not np.array_equal(coefficients, self._last_call[0]):  # A step starts where one ended.
            self._last_call = coefficients, self._function(*self._predict(coefficients))
        return self._last_call[1]

    def compute_gradient_and_information(
        self, partials: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient, (subject, n), and the scores' outer product, (subject, n, n)."""
        blocks = self._compute_scores(partials)
        return np.array([b.sum(axis=0) for b in blocks]), np.array([b.T @ b for b in blocks])

    def compute_gradient_and_observed_information(
        self, group: np.ndarray, effects: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and minus the Hessian, which need not be positive definite.

        Trials are independent, so one finite difference for each parameter gives every entry.
        """
        partials = self(group, effects)[1:]
        linear = self._predict(np.concatenate([group, effects.ravel()]))
        size = len(self._parameter_index)
        information = np.empty((len(self._subject_weights), size, size))
        for index, values in enumerate(linear):
            for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP):  # One side may be out of bounds.
                logp, *shifted = self._function(
                    *linear[:index], values + step, *linear[index + 1 :]
                )
                if np.isfinite(logp).all():
                    break
            blocks = self._compute_scores(
                [(x - y) / step for x, y in zip(partials, shifted, strict=True)]
            )
            is_shifted = self._parameter_index == index
            information[:, is_shifted] = [
                w[:, is_shifted].T @ b for w, b in zip(self._subject_weights, blocks, strict=True)
            ]
        gradient = np.array([b.sum(axis=0) for b in self._compute_scores(partials)])
        return gradient, (information + information.mT) / 2

    def _predict(self, coefficients: np.ndarray) -> list[np.ndarray]:
        return [predictor(coefficients) for predictor in self._predictors]

    def _compute_scores(self, partials: list[np.ndarray]) -> list[np.ndarray]:
        """Apply the chain rule to `partials`, and return a (trial, n) array for each subject."""
        stacked = np.column_stack(partials)
        return [
            weights * stacked[rows].take(self._parameter_index, axis=1)
            for rows, weights in zip(
                self._subject_trial_indices, self._subject_weights, strict=True
            )
        ]


class NewtonSystem(NamedTuple):
    """The maximum and the curvature of a quadratic approximation of the log-posterior.

    Attributes
    ----------
    effect_step : (subject, effect)
        The step of the effects, if the group coefficients stay fixed.
    effect_covariance : (subject, effect, effect)
        The covariance of the effects, given the group coefficients.
    effect_response : (subject, effect, group coefficient)
        Minus the derivative of the effects' mode by the group coefficients.
    group_step : (group coefficient,)
    group_precision : (group coefficient, group coefficient)
        The precision of the group coefficients, with the effects marginalised.
    """

    effect_step: np.ndarray
    effect_covariance: np.ndarray
    effect_response: np.ndarray
    group_step: np.ndarray
    group_precision: np.ndarray


def solve_newton_system(
    gradient: np.ndarray,
    information: np.ndarray,
    effects: np.ndarray,
    sd: np.ndarray,
    prior_gradient: np.ndarray,
    prior_precision: np.ndarray,
) -> NewtonSystem:
    """Combine the likelihood's `gradient` and `information` with the priors.

    `effects` are Normal(0, `sd`). The last two arguments are the first and minus the second
    derivative of each group coefficient's log-prior.
    """
    group_size = len(prior_gradient)
    coupling = information[:, group_size:, :group_size]
    covariance = np.linalg.inv(information[:, group_size:, group_size:] + np.diag(sd**-2.0))
    effect_step = np.matvec(covariance, gradient[:, group_size:] - effects / sd**2)
    response = covariance @ coupling
    precision = np.sum(information[:, :group_size, :group_size] - coupling.mT @ response, axis=0)
    precision += np.diag(prior_precision)
    group_gradient = np.sum(gradient[:, :group_size] - np.vecmat(effect_step, coupling), axis=0)
    group_step = np.linalg.solve(precision, group_gradient + prior_gradient)
    return NewtonSystem(effect_step, covariance, response, group_step, precision)


def take_newton_step(
    log_posterior: LogPosterior, group: np.ndarray, effects: np.ndarray, system: NewtonSystem
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], float]:
    """Search along the steps of `system`, and return the new `group` and `effects`.

    The other two results are the derivatives from `log_posterior` there, and its gain.
    """
    current_logp, _ = log_posterior(group, effects)
    previous_total = current_logp.sum()

    # The line search is per subject, so that one poor quadratic does not shorten every step.
    step = system.effect_step
    step = step * (_MAX_STEP / np.abs(step).max(axis=1, initial=_MAX_STEP)[:, None])
    for _ in range(_MAX_HALVINGS if step.size else 0):
        proposed_logp, _ = log_posterior(group, effects + step)
        is_improved = (proposed_logp > current_logp)[:, None]
        effects, current_logp = effects + is_improved * step, np.fmax(proposed_logp, current_logp)
        if not (step := ~is_improved * step / 2).any():
            break
    group_step = system.group_step
    coupled_step = -system.effect_response @ group_step
    max_step = max(np.abs(group_step).max(), np.abs(coupled_step).max(initial=_MAX_STEP))
    for step_length in [*(_MAX_STEP / max_step * 0.5 ** np.arange(2 * _MAX_HALVINGS)), 0.0]:
        proposal = group + step_length * group_step, effects + step_length * coupled_step
        proposed_logp, partials = log_posterior(*proposal)
        if proposed_logp.sum() > current_logp.sum() or (not step_length and partials):
            (group, effects), current_logp = proposal, proposed_logp
            break
    return group, effects, partials, current_logp.sum() - previous_total
