"""Parameter recovery: fit simulated studies and compare the estimates with the true values."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_cdm.data import coordinates
from pymc_cdm.data.trials import Trials
from pymc_cdm.formula.design_matrices import collect_user_objects
from pymc_cdm.formula.namespace import RestrictedNamespace
from pymc_cdm.geometry.angles import compute_mean_direction, wrap_angles
from pymc_cdm.hierarchy.prepared_model import PreparedModel, prepare_model
from pymc_cdm.inference.convergence import MIN_ESS
from pymc_cdm.inference.fitting import sample_posterior
from pymc_cdm.inference.settings import Settings
from pymc_cdm.inference.smc_fitting import select_smc_likelihood
from pymc_cdm.model_config.registry import MODELS
from pymc_cdm.planning import simulation
from pymc_cdm.results import posterior_predictive, summary
from pymc_cdm.utils.execution import run_tasks
from pymc_cdm.utils.messages import get_caller_namespace

MAX_STUDIES = 10_000
_INDEX = ["parameter", "condition"]


@dataclass(frozen=True, repr=False, eq=False)
class Recovery:
    """The result of a recovery study, as ``recover`` returns it.

    Printing it shows ``summary()`` and the number of converged fits. ``cdm.plots.recovery`` plots
    it.

    Attributes
    ----------
    table : pandas.DataFrame
        One row per ``study``, ``parameter`` and ``condition``, for the population values. The
        columns are the ``true`` value, the posterior's ``mean``, ``sd`` and 95% highest density
        interval (``hdi_low``, ``hdi_high``), the ``rank`` of the true value (the fraction of draws
        below it), the ``unit``, and whether the fit ``converged``.
    failures : dict of int to str
        The error message of each study that could not be simulated or fitted, by its number
        (from 1).
    from_priors : bool
        Whether the true values were drawn from the priors. Only then must the ranks be uniform.

    Examples
    --------
    >>> recovery = cdm.recover(cdm.design(8, 100), studies=20)  # doctest: +SKIP
    >>> converged = recovery.table.query("converged")  # doctest: +SKIP
    """

    table: pd.DataFrame
    failures: dict[int, str]
    from_priors: bool

    def __repr__(self) -> str:
        converged = self.table.groupby("study")["converged"].first()
        lines = [
            self.summary().to_string(float_format="{:.3f}".format),
            f"\n{converged.sum()} of {len(converged)} fits converged. All are in the table.",
        ]
        return "\n".join(lines + [f"Study {n} failed: {text}" for n, text in self.failures.items()])

    def summary(self) -> pd.DataFrame:
        """Summarise the accuracy of the estimates over all fitted studies, converged or not.

        Returns
        -------
        pandas.DataFrame
            One row per parameter and condition. ``bias`` and ``rmse`` are the mean error and the
            root-mean-square error of the posterior mean, and ``hdi_width`` is the mean width of
            the 95% HDI, all in the parameter's unit. ``coverage`` is the fraction of HDIs that
            contain the true value.

        Examples
        --------
        >>> accuracy = cdm.recover(cdm.design(8, 100)).summary()  # doctest: +SKIP
        """
        table = self.table
        error = table["mean"] - table["true"]
        rows = table.assign(
            bias=error,
            rmse=error**2,
            hdi_width=table["hdi_high"] - table["hdi_low"],
            coverage=table["true"].between(table["hdi_low"], table["hdi_high"]),
        )
        columns = ["bias", "rmse", "hdi_width", "coverage"]
        means = rows.groupby(_INDEX, sort=False)[columns].mean()
        return means.assign(rmse=np.sqrt(means["rmse"]))


def recover(
    design: Trials,
    model: str = "circular",
    *,
    truth: Mapping[str, Any] | None = None,
    studies: int = 20,
    priors: Mapping[str, Any] | None = None,
    links: Mapping[str, str] | None = None,
    likelihood: Any = None,
    sampler: str | None = None,
    draws: int | None = None,
    tune: int | None = Settings.tune,
    chains: int = Settings.chains,
    target_ess: int | None = None,
    cores: int | None = None,
    executor: Executor | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    **parameters: Any,
) -> Recovery:
    """Simulate a design repeatedly, fit each study, and compare the estimates with the true values.

    Parameters
    ----------
    design : Trials
        A design from ``design``, or real trials whose design is to be repeated.
    model : str, default "circular"
        The name of the model to simulate and fit, as in ``fit``.
    truth : dict, optional
        The parameter values and ``subject_sd``, as ``simulate`` takes them. By default, each
        study's true values are drawn from the priors, which is simulation-based calibration.
    studies : int, default 20
        The number of studies, from 1 to 10,000.
    priors : dict, optional
        Priors that replace the defaults, as in ``fit``.
    links : dict, optional
        The link function of any parameter, as in ``fit``.
    likelihood : str, KDE or Emulator, optional
        The likelihood method, as in ``fit``.
    sampler : {"blocked", "nutpie", "smc"}, optional
        The sampler, as in ``fit``.
    draws : int, optional
        A fixed number of draws per chain. By default, ``target_ess`` determines it.
    tune : int, optional
        The number of warm-up iterations per chain, as in ``fit``.
    chains : int, default 4
        The number of chains per fit.
    target_ess : int, optional
        The effective sample size to aim for if ``draws`` is None, by default 400.
    cores : int, optional
        The number of CPU cores to use if there is no ``executor``. The default is all of them.
    executor : concurrent.futures.Executor or distributed.Client, optional
        The executor that runs the studies, one per worker. By default they run on this machine.
    random_seed : int or numpy.random.Generator, optional
        The seed of the simulations and the fits.
    progressbar : bool, default True
        Whether to show a progress bar.
    **parameters : str or float
        For any parameter of the fitted model, a formula or a number that fixes it, as in ``fit``.

    Returns
    -------
    Recovery
        The estimates and true values of each study. A study that raises ``ValueError``, or whose
        posterior an emulator's range limits, is listed in ``failures``.

    Raises
    ------
    ValueError
        If an argument is invalid, or every study fails.

    Examples
    --------
    >>> design = cdm.design(subjects=8, trials=100)
    >>> truth = {"drift": 2, "threshold": 1.2, "ndt": 0.3, "subject_sd": {"drift": 0.2}}
    >>> recovery = cdm.recover(design, truth=truth, studies=20, random_seed=1)  # doctest: +SKIP
    """
    if not isinstance(studies, int | np.integer) or not 1 <= studies <= MAX_STUDIES:
        raise ValueError(f"studies must be from 1 to {MAX_STUDIES:,}, not {studies!r}.")
    settings = Settings(
        draws, tune, chains, cores=1, progressbar=False, checkpoint=False, sampler=sampler
    )
    if settings.uses_smc:
        likelihood = select_smc_likelihood(model, likelihood)
    if target_ess is not None or not settings.uses_smc:  # SMC refuses any `target_ess`.
        settings = replace(settings, target_ess=MIN_ESS if target_ess is None else target_ess)
    arguments = {"parameters": parameters, "links": links or {}, "likelihood": likelihood}
    template = simulation.prepare_template_model(
        design, model=model, namespace=get_caller_namespace(), **arguments
    )
    rngs = np.random.default_rng(random_seed).spawn(studies + 1)
    truths: Any = [truth] * studies
    if truth is None:
        truths = simulation.draw_prior_studies(template, priors or {}, studies, rngs[-1])[0]
    else:  # Raise for an invalid `truth` now, instead of failing every study.
        _simulate_study(template, truth, rngs[-1])
    # Naming the emulator would forbid a study to continue with the KDE beyond the emulator's range.
    method = template.specification.likelihood
    likelihood = likelihood or (method.name if method.is_simulated else None)
    run_study = partial(_run_study, template, likelihood, priors or {}, settings)
    tasks = zip(truths, rngs[:-1], strict=True)
    results = list(run_tasks(run_study, tasks, executor, "Studies", progressbar, cores=cores))
    failures = {n + 1: result for n, result in enumerate(results) if isinstance(result, str)}
    tables = {n + 1: result for n, result in enumerate(results) if n + 1 not in failures}
    if not tables:
        raise ValueError(f"Every study failed. The first error was: {failures[1]}")
    return Recovery(pd.concat(tables, names=["study"]).reset_index(), failures, truth is None)


def _simulate_study(
    template: PreparedModel, truth: Any, rng: np.random.Generator
) -> tuple[Trials, np.ndarray]:
    """Return one simulated study and its true coefficients.

    `truth` is a vector of coefficients, or a mapping of values as in `recover`. For a mapping, only
    group coefficients are returned, with NaN where the true value is not finite on the link scale.
    """
    if not isinstance(truth, Mapping):
        [values] = posterior_predictive.draw_trials(
            template.specification, template.data, truth[None], rng
        )
        return coordinates.replace_observed(template.data.trials, values), truth
    values = {name: value for name, value in truth.items() if name != "subject_sd"}
    values = _select_required_settings(template, values) | values
    sds, links = truth.get("subject_sd", {}), template.specification.links
    trials, population_values = simulation.simulate_from_values(
        template.data.trials, template.specification.name, values, sds, links, rng
    )
    group = np.full(template.layout.group_size, np.nan)
    for name, free in template.specification.free.items():
        with np.errstate(all="ignore"):
            linear = free.link.forward(population_values.get(name, np.zeros(len(trials))))
        # If the formula cannot express the true values, use their least-squares projection.
        if np.isfinite(linear).all():
            matrix = free.design.group.build_matrix(template.data.covariates)
            group[template.layout.group_slices[name]] = np.linalg.lstsq(matrix, linear)[0]
    return trials, group


def _select_required_settings(template: PreparedModel, truth: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model settings, such as `collapse`, that a parameter in `truth` requires."""
    settings, required = dict(template.specification.definition.setting_values), {}
    for setting, value in settings.items():
        other_settings = {name: other for name, other in settings.items() if name != setting}
        base_parameters = (
            MODELS[template.specification.name]
            .configure_model(template.data.trials, other_settings)[0]
            .parameters
        )
        if (
            truth.keys()
            & template.specification.definition.parameters.keys() - base_parameters.keys()
        ):
            required[setting] = value
    return required


def _run_study(
    template: PreparedModel,
    likelihood: Any,
    priors: Mapping[str, Any],
    settings: Settings,
    truth: Any,
    rng: np.random.Generator,
) -> pd.DataFrame | str:
    """Simulate and fit one study. Return its rows of `Recovery.table`, or an error message."""
    arguments = template.specification.arguments | {"likelihood": likelihood}
    if "lapse_rt" in template.specification.fixed and not isinstance(truth, Mapping):
        # Calibration must fit the simulating model, but the default lapse_rt depends on the RTs.
        arguments["parameters"] = arguments["parameters"] | {
            "lapse_rt": template.specification.fixed["lapse_rt"]
        }
    namespace = RestrictedNamespace(collect_user_objects(template.specification.designs.values()))
    try:
        trials, coefficients = _simulate_study(template, truth, rng)
        prepared = prepare_model(trials, **arguments, namespace=namespace)
        _, posterior = sample_posterior(prepared, priors, settings, rng)
    except ValueError as cause:
        return str(cause)
    if limit := posterior.convergence.emulator_limit:
        return limit
    true_values = summary.compute_group_draws(template, coefficients[None, None])
    rows = {}
    for key, draws in summary.compute_group_draws(prepared, posterior.coefficients).items():
        if key not in true_values or np.isnan(value := true_values[key].item()):
            continue
        defaults = prepared.specification.free[key[0]].defaults
        if defaults.is_angle:
            draws = wrap_angles(draws, centre := compute_mean_direction(draws))
            value -= defaults.period * np.round((value - centre) / defaults.period)
        estimate = summary.compute_statistics(draws[..., None]).iloc[0][
            ["mean", "sd", "hdi_low", "hdi_high"]
        ]
        rows[key] = {
            "true": value,
            **estimate,
            "rank": np.mean(draws < value),
            "unit": defaults.unit,
        }
    table = pd.DataFrame.from_dict(rows, "index").rename_axis(_INDEX)
    return table.assign(converged=posterior.convergence.converged)
