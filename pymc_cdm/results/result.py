"""A finished fit, with the estimates, predictions and checks that are computed from its draws."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import xarray as xr

from pymc_cdm.data import coordinates
from pymc_cdm.data.subjects import find_subject_indices
from pymc_cdm.data.trials import Trials
from pymc_cdm.distributions.processes.race import get_winner_labels, win_probability
from pymc_cdm.hierarchy.builder import HierarchicalModel
from pymc_cdm.hierarchy.evaluation import evaluate_over_draws
from pymc_cdm.hierarchy.model_data import prepare_data
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.hierarchy.prior_records import PriorRecord
from pymc_cdm.inference.pilot import build_initialized_model
from pymc_cdm.inference.posterior import Posterior
from pymc_cdm.results import (
    comparison,
    misfit_messages,
    posterior_predictive,
    predictive_checks,
    summary,
)
from pymc_cdm.results.predictions import Predictions

_PACKAGES = ("pymc-cdm", "pymc", "pytensor", "nutpie", "arviz", "numpy")
_CHECK_DRAWS, _MIN_CHECK_DRAWS, _MAX_CHECK_TRIALS = 100, 20, 12_000_000


def _get_versions() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES}


@dataclass(frozen=True)
class FitMetadata:
    """The settings and provenance of a fit.

    Attributes
    ----------
    seed : int or None
        The `random_seed` of the fit if it was an integer, otherwise None.
    check_seed : int
        The seed of the posterior predictive check.
    tune : int
        The number of warm-up iterations per chain, or 0 for SMC.
    seconds : float
        The wall-clock duration of the fit.
    priors : dict
        A serializable description of each prior that the user passed, by key.
    versions : dict
        The version of each package that the fit used, by package name.
    """

    seed: int | None
    check_seed: int
    tune: int
    seconds: float
    priors: dict[str, PriorRecord] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=_get_versions)


class Fit:
    """The base class of `Result`, with the methods that neither write a file nor draw a figure."""

    def __init__(
        self,
        prepared: PreparedModel,
        posterior: Posterior,
        metadata: FitMetadata,
        priors: Mapping[str, Any],
    ) -> None:
        self.prepared, self.posterior, self.metadata = prepared, posterior, metadata
        self.specification = prepared.specification
        self.trials = deepcopy(prepared.data.trials)  # The user may edit this copy.
        self.idata, self.convergence = posterior.idata, posterior.convergence
        self._priors = dict(priors)

    def __repr__(self) -> str:
        table = self.summary().to_string(
            float_format="{:.3f}".format, formatters={"ess_bulk": "{:.0f}".format}
        )
        omissions = summary.describe_omissions(self.prepared, self.posterior.coefficients)
        blocks = [[str(self.prepared)], [table, *omissions], list_diagnostic_sentences(self)]
        return "\n\n".join("\n".join(lines) for lines in blocks)

    def __reduce__(self) -> tuple:
        # pickle cannot serialize a lambda, so use cloudpickle. Cached properties are recomputed.
        arguments = self.prepared, self.posterior, self.metadata, self._priors
        return _unpickle_fit, (type(self), cloudpickle.dumps(arguments))

    @cached_property
    def model(self) -> HierarchicalModel:
        """The ``pm.Model`` of this fit, which is built on first access.

        Raises ``ValueError`` if the result was loaded from a file that could not store one of its
        priors, and that prior was not passed to ``load``.
        """
        priors = {name: prior.build_prior() for name, prior in self.metadata.priors.items()}
        priors |= self._priors
        if missing_names := [name for name, prior in priors.items() if prior is None]:
            raise ValueError(
                f"The prior on {missing_names[0]} could not be saved, and result.model requires "
                f"it. Call load(path, priors={{{missing_names[0]!r}: ...}}). The other attributes "
                "and methods do not require it."
            )
        return build_initialized_model(self.prepared, priors)

    @property
    def converged(self) -> bool:
        """Whether the draws pass the convergence diagnostics.

        Every R-hat must be at most 1.01, and every bulk and tail ESS at least 400. No update may
        be divergent or stuck, and the posterior must not be limited by the range of an emulator.
        With ``sampler="nutpie"``, each chain's BFMI must be at least 0.3, and at most 5% of the
        draws may reach the maximum tree depth. With ``sampler="smc"``, no run may have reached its
        evaluation limit.
        """
        return self.convergence.converged

    @property
    def problems(self) -> list[str]:
        """One message per problem, such as non-convergence or misfit; empty if there is none."""
        messages = [None if self.converged else str(self.convergence), self.misfit]
        return [problem for problem in [*messages, *self.posterior.problems] if problem]

    @cached_property
    def misfit(self) -> str | None:
        """A description of the misfit in :meth:`check`, with remedies, or None if there is none.

        If the check raises an exception, this is a message that gives the cause.
        """
        try:
            return misfit_messages.describe_misfit(self.prepared, self._check_table)
        except Exception as cause:  # A failed check must not make the estimates unprintable.
            return f"The predictions could not be checked: {cause}"

    def summary(self, by: str = "group", at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Summarize each free parameter in each condition, in its natural unit.

        A condition in which a parameter has no effect, such as ``swap`` at set size 1, has no row.

        Parameters
        ----------
        by : {"group", "subject"}, default "group"
            Whether to report the population values, at which the subject effects are zero, or the
            values of each subject.
        at : dict, optional
            Values of continuous covariates, as in ``{"age": [20, 60]}``. Any other covariate is
            held at its mean and gets a row for its slope.

        Returns
        -------
        pandas.DataFrame
            Indexed by parameter and condition, and with ``by="subject"`` also by subject. The
            columns are the posterior ``mean``, ``median`` and ``sd``, the bounds ``hdi_low`` and
            ``hdi_high`` of the 95% highest density interval (HDI), the diagnostics ``ess_bulk``
            and ``r_hat``, and the ``unit``.

        Raises
        ------
        ValueError
            If ``by`` is invalid, a key of ``at`` is not a continuous covariate, or a mean or an
            HDI at the values in ``at`` is outside the parameter's support.

        Warns
        -----
        UserWarning
            If any other row is outside the parameter's support. That row is omitted.

        Examples
        --------
        >>> drift_table = result.summary().loc["drift"]
        >>> subject_table = result.summary(by="subject")
        """
        return summary.summarize_parameters(self.prepared, self.posterior.coefficients, by, at)

    def contrast(
        self,
        parameter: str,
        first: str | Mapping[str, Any] | None = None,
        second: str | Mapping[str, Any] | None = None,
        *,
        by: str = "group",
        at: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Estimate the difference in a parameter between conditions, in its natural unit.

        Parameters
        ----------
        parameter : str
            The name of a free parameter.
        first, second : str or dict, optional
            The contrast is ``first`` minus ``second``. Each is a condition's label in
            :meth:`summary`, or a dict such as ``{"jitter": 15}``, which selects the mean of the
            matching conditions in which the parameter has an effect. If both are omitted, every
            pair of conditions is contrasted.
        by : {"group", "subject"}, default "group"
            Whether to contrast the population values or the values of each subject.
        at : dict, optional
            Values of continuous covariates, as in :meth:`summary`.

        Returns
        -------
        pandas.DataFrame
            The index and columns of :meth:`summary`, and ``p_positive``, the posterior
            probability that the difference is positive.

        Raises
        ------
        ValueError
            If ``parameter`` is not free or has only one condition, only one of ``first`` and
            ``second`` is passed, either matches no condition, or the parameter has no effect or
            is outside its support on one side.

        Examples
        --------
        >>> table = result.contrast("drift", {"difficulty": "easy"}, {"difficulty": "hard"})
        >>> all_pairs = result.contrast("threshold")
        """
        if (first is None) != (second is None):
            raise ValueError(
                f"Only one condition was passed: first={first!r}, second={second!r}. Pass two "
                "conditions to contrast, or none for every pair."
            )
        pair = None if first is None else (first, second)
        coefficients = self.posterior.coefficients
        return summary.compute_contrast(self.prepared, coefficients, parameter, pair, by, at)

    def contrasts(self) -> pd.DataFrame:
        """Contrast, for each parameter, the pairs of conditions that differ in one variable.

        For a variable with more than five levels, each level is contrasted only with the first.

        Returns
        -------
        pandas.DataFrame
            The table of :meth:`contrast`, for the population values. It is empty if there is no
            such pair.

        Examples
        --------
        >>> table = result.contrasts()
        """
        return summary.compute_simple_contrasts(self.prepared, self.posterior.coefficients)

    def predict(
        self,
        trials: Trials | pd.DataFrame | None = None,
        draws: int = 200,
        random_seed: Any = None,
        *,
        new_subjects: bool = False,
    ) -> xr.DataArray:
        """Simulate RTs and responses from the posterior predictive distribution.

        Parameters
        ----------
        trials : Trials or pandas.DataFrame, optional
            The trials to simulate, by default the fitted ones. A DataFrame holds conditions and
            needs no RTs or responses. Without a subject column it describes one new subject, or
            the fitted subject if there is only one.
        draws : int, default 200
            The number of evenly spaced posterior draws, each of which simulates every trial once.
        random_seed : int or numpy.random.Generator, optional
            The seed of the simulation.
        new_subjects : bool, default False
            Whether to accept subjects who were not fitted. Their effects are sampled from the
            population, independently in each draw.

        Returns
        -------
        xarray.DataArray
            The dimensions are ``(draw, trial, column)``. The columns are the RT in seconds and
            the response, in the coordinates of ``trials.observed``. A trial with a missing
            covariate is NaN.

        Raises
        ------
        TypeError
            If ``trials`` is neither ``Trials`` nor a DataFrame.
        ValueError
            If ``trials`` lacks a required column, has another response space, or has a new
            subject without ``new_subjects=True``; if ``draws`` is below 1 or more than 100 million
            trials would be simulated; or if a parameter is outside its support on some trial,
            which an identity link allows.

        Examples
        --------
        >>> predicted = result.predict(draws=10, random_seed=1)
        >>> predicted.shape
        (10, 60, 2)
        >>> conditions = pd.DataFrame({"difficulty": ["easy", "hard"], "emphasis": "speed"})
        >>> new_subject = result.predict(conditions, draws=10, random_seed=1)
        """
        trials = self._resolve_trials(trials)
        if (
            (unfitted_subjects := self._find_new_subjects(trials))
            and trials.layout.subject
            and not new_subjects
        ):
            raise ValueError(
                f"Subject {unfitted_subjects[0]!r} was not fitted. To draw such subjects from the "
                "population, pass new_subjects=True."
            )
        posterior_predictive.check_simulation_size(draws, len(trials))
        predicted = self._draw_trials(
            trials, self._select_draw_indices(draws), np.random.default_rng(random_seed)
        )
        coords = {"draw": range(draws), "trial": range(len(trials)), "column": trials.columns}
        return xr.DataArray(predicted, coords)

    def simulate(
        self, trials: Trials | pd.DataFrame | None = None, random_seed: Any = None
    ) -> Trials:
        """Simulate one data set from a randomly selected posterior draw.

        Parameters
        ----------
        trials : Trials or pandas.DataFrame, optional
            The trials to simulate, as in :meth:`predict`; by default the fitted ones. The effects
            of subjects who were not fitted are sampled from the population.
        random_seed : int or numpy.random.Generator, optional
            The seed that selects the draw and drives the simulation.

        Returns
        -------
        Trials
            The trials with simulated RTs and responses, in the units of their table. Trials with
            a missing covariate are excluded.

        Raises
        ------
        TypeError
            If ``trials`` is neither ``Trials`` nor a DataFrame.
        ValueError
            If ``trials`` lacks a required column or has another response space, or a parameter is
            outside its support on some trial.

        Examples
        --------
        >>> replication = result.simulate(random_seed=1)
        >>> len(replication)
        60
        """
        trials = join_added_columns(self) if trials is None else self._resolve_trials(trials)
        trials = self.specification.covariate_schema.select_complete_trials(trials)[0]
        rng = np.random.default_rng(random_seed)
        [simulated] = self._draw_trials(
            trials, rng.integers(len(self._flat_coefficients), size=1), rng
        )
        return coordinates.replace_observed(trials, simulated)

    @property
    def predictions(self) -> Predictions:
        """The posterior predictions of the fitted trials, as used by the check and the plots."""
        condition = posterior_predictive.label_conditions(self.prepared)
        return Predictions(join_added_columns(self), self._predicted_values, condition)

    def win_probability(self, draws: int = 1000) -> pd.DataFrame:
        """Return the posterior probability that each racer, or a lapse, caused each response.

        Parameters
        ----------
        draws : int, default 1000
            The number of evenly spaced posterior draws to average over.

        Returns
        -------
        pandas.DataFrame
            One row per fitted trial, with the index of ``trials.table``. There is one column per
            racer, and a column ``lapse`` if the model has lapses. A row sums to 1, except that
            the row of a timeout is all zeros.

        Raises
        ------
        ValueError
            If the model is not a race or a mixture, or ``draws`` is below 1.

        Examples
        --------
        >>> race_result = cdm.fit(cued_trials, "cue_race")  # doctest: +SKIP
        >>> probabilities = race_result.win_probability()  # doctest: +SKIP
        """
        winner_labels: list[str] = []
        data = self.prepared.data

        def compute_probabilities(dist: Any) -> Any:
            winner_labels.extend(get_winner_labels(dist))
            return win_probability(dist, data.observed)

        rows = evaluate_over_draws(
            self.specification, data, self.thinned(draws), compute_probabilities
        )
        return pd.DataFrame(sum(rows) / draws, data.trials.table.index, winner_labels)

    def check(self) -> pd.DataFrame:
        """Compare the data with the posterior predictions, in groups of trials.

        :attr:`misfit` is a description of the rows of this table that are ``missed``.

        Returns
        -------
        pandas.DataFrame
            ``by`` names the grouping ("all", "condition", "cue", "target" or "subject") and
            ``condition`` the group. ``observed`` and ``predicted`` are the fractions of responses
            whose ``measure`` is below ``cut``, or the rates of "timeouts", and ``z`` is their
            standardized difference. For "lapse rate", ``observed`` is the estimate and ``cut`` its
            limit. ``missed`` marks a difference that is both large and statistically significant,
            or a lapse rate above its limit. :attr:`misfit` is None if and only if no row is
            ``missed``.

        Examples
        --------
        >>> missed_rows = result.check().query("missed")
        """
        return self._check_table.copy()

    def loo(self) -> Any:
        """Estimate predictive accuracy by leave-one-out cross-validation (PSIS-LOO).

        This is ``az.loo(result.idata, pointwise=True)`` without the importance weights, computed in
        blocks of trials so that the whole log-likelihood is never in memory.

        Returns
        -------
        arviz_stats.utils.ELPDDataLOO
            The expected log predictive density ``elpd`` and its standard error ``se``, with
            ``elpd_i`` and ``pareto_k`` for each trial. A trial whose log-likelihood is constant
            over the draws has that value as its elpd, and a Pareto k of 0.

        Raises
        ------
        ValueError
            If a log-likelihood is NaN or positive infinity, or the fit used ``sampler="smc"``,
            which gives no likelihood for single trials.

        Warns
        -----
        UserWarning
            On the first call, if the Pareto k of some trial is too high for a reliable estimate.

        Examples
        --------
        >>> elpd = result.loo().elpd  # doctest: +SKIP
        """
        return deepcopy(self._loo)

    def thinned(self, draws: int) -> np.ndarray:
        """Return the model's coefficients at evenly spaced posterior draws.

        Parameters
        ----------
        draws : int
            The number of draws, taken from all chains. Draws repeat if the posterior has fewer.

        Returns
        -------
        numpy.ndarray
            An array of shape ``(draws, coefficient)``, in the model's internal parameterization.
            For values in natural units, use :meth:`summary` or ``idata``.

        Raises
        ------
        ValueError
            If ``draws`` is below 1.

        Examples
        --------
        >>> len(result.thinned(10))
        10
        """
        return self._flat_coefficients[self._select_draw_indices(draws)]

    @cached_property
    def _loo(self) -> Any:
        comparison.check_pointwise_likelihood(self.prepared)
        return comparison.compute_loo(self.idata)

    @cached_property
    def _predicted_values(self) -> np.ndarray:
        """The read-only (draw, trial, column) array of `predictions`."""
        max_draws = max(_MAX_CHECK_TRIALS // len(self.prepared.data), _MIN_CHECK_DRAWS)
        values = self.predict(
            None, min(_CHECK_DRAWS, max_draws), self.metadata.check_seed
        ).to_numpy()
        values.flags.writeable = False
        return values

    @cached_property
    def _check_table(self) -> pd.DataFrame:
        prepared, predictions = self.prepared, self.predictions
        tables = [predictive_checks.check_predictions(predictions)]
        if "lapse" in prepared.specification.free:
            draws, labels = self.thinned(_CHECK_DRAWS), predictions.groups("subject")
            tables.append(predictive_checks.check_lapse_rates(prepared, draws, labels))
        return pd.concat(tables, ignore_index=True)

    def _resolve_trials(self, trials: Trials | pd.DataFrame | None) -> Trials:
        """Convert the `trials` argument of `predict` or `simulate` to `Trials`."""
        fitted = self.prepared.data.trials
        if isinstance(trials, pd.DataFrame):
            subject, subjects = fitted.layout.subject, self.prepared.layout.subjects
            if subject and subject not in trials and len(subjects) == 1:
                trials = trials.assign(**{subject: subjects[0]})
            return posterior_predictive.build_planned_trials(trials, self.prepared)
        if trials is None:
            return fitted
        if not isinstance(trials, Trials):
            raise TypeError(f"trials must be Trials or a DataFrame, not a {type(trials).__name__}.")
        if trials.space != fitted.space:
            raise ValueError(
                f"The fit is on {fitted.space}, but trials is on {trials.space}. Pass trials with "
                "the response space of the fit."
            )
        return trials

    @property
    def _flat_coefficients(self) -> np.ndarray:
        coefficients = self.posterior.coefficients
        return coefficients.reshape(-1, coefficients.shape[-1])

    def _select_draw_indices(self, draw_count: int) -> np.ndarray:
        if draw_count < 1:
            raise ValueError(f"draws must be at least 1, not {draw_count}.")
        return np.arange(draw_count) * len(self._flat_coefficients) // draw_count

    def _find_new_subjects(self, trials: Trials) -> list[Any]:
        subjects = trials.subjects
        indices = find_subject_indices(subjects, self.prepared.layout.subjects)
        return [subject for subject, index in zip(subjects, indices, strict=True) if index < 0]

    def _draw_trials(
        self, trials: Trials, draw_indices: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Simulate `trials` once per draw in `draw_indices`; NaN if a covariate is missing."""
        layout, coefficients = self.prepared.layout, self._flat_coefficients[draw_indices]
        if unfitted_subjects := self._find_new_subjects(trials):
            sds_by_parameter = [
                self.idata["posterior"][f"{name}_subject_sd"].sel({f"{name}_term": terms}).data
                for name, free in self.specification.free.items()
                if (terms := free.design.subject.column_terms)
            ]
            subject_sds = np.hstack(
                [coefficients[:, :0], *(np.concatenate(x)[draw_indices] for x in sds_by_parameter)]
            )
            layout, coefficients = posterior_predictive.draw_new_subjects(
                layout, coefficients, subject_sds, unfitted_subjects, rng
            )
        specification, data = self.specification, self.prepared.data
        if trials is not data.trials:
            data = prepare_data(specification, trials, layout)
        simulated = posterior_predictive.draw_trials(specification, data, coefficients, rng)
        if len(data) == len(trials):
            return simulated
        padded = np.full((len(simulated), len(trials), simulated.shape[-1]), np.nan)
        padded[:, data.is_complete] = simulated
        return padded


def list_diagnostic_sentences(fit: Fit) -> list[str]:
    """Return the diagnostics of the printed result and the report, including every problem."""
    misfit_sentence, posterior = fit.misfit or misfit_messages.NO_MISFIT, fit.posterior
    return [str(fit.convergence), misfit_sentence, *posterior.notes, *posterior.problems]


def join_added_columns(fit: Fit) -> Trials:
    """Return a copy of the fitted trials, with any columns that were added to `fit.trials`."""
    fitted, edited = fit.prepared.data.trials, fit.trials.table
    added = edited.columns.difference(fitted.table.columns, sort=False)
    columns = [edited[added].reindex(fitted.table.index)] if len(added) else []
    return replace(deepcopy(fitted), table=pd.concat([fitted.table, *columns], axis=1))


def _unpickle_fit(cls: type[Fit], pickled_arguments: bytes) -> Fit:
    return cls(*cloudpickle.loads(pickled_arguments))
