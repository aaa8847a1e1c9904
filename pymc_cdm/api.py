"""The entry points `fit`, `fit_map`, `build_model`, `compare` and `load`, and `Result`."""

import sys
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_cdm.data import designs
from pymc_cdm.data.checks.validation import check_fittable
from pymc_cdm.data.trials import Trials
from pymc_cdm.distributions.likelihoods.emulator_range import EmulatorRangeError
from pymc_cdm.hierarchy.builder import HierarchicalModel
from pymc_cdm.hierarchy.prepared_model import PreparedModel, prepare_model
from pymc_cdm.hierarchy.prior_records import PriorRecord
from pymc_cdm.inference.fitting import sample_posterior
from pymc_cdm.inference.map_estimate import fit_map_estimate
from pymc_cdm.inference.pilot import build_deferred_model
from pymc_cdm.inference.settings import Settings
from pymc_cdm.inference.smc_fitting import select_smc_likelihood
from pymc_cdm.results import comparison
from pymc_cdm.results.predictions import By
from pymc_cdm.results.result import Fit, FitMetadata
from pymc_cdm.results.summary import summarize_point_estimate
from pymc_cdm.storage import netcdf
from pymc_cdm.storage.saved_trials import ColumnNames, validate_column_names
from pymc_cdm.utils.atomic_files import prepare_output_path, write_fallback_file, write_file
from pymc_cdm.utils.csv_output import EXPORT_FILE_NAMES, write_csv
from pymc_cdm.utils.messages import get_caller_namespace, warn_at_caller

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FitWarning(UserWarning):
    """A warning that a fit has not converged, or that its predictions do not match the data.

    ``fit``, ``fit_map`` and ``compare`` issue it. ``Result.problems`` lists the messages of a fit.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=cdm.FitWarning):  # doctest: +SKIP
    ...     result = cdm.fit(trials)
    """


def build_model(
    trials: Trials,
    model: str = "circular",
    *,
    priors: Mapping[str, Any] | None = None,
    links: Mapping[str, str] | None = None,
    likelihood: Any = None,
    **parameters: Any,
) -> HierarchicalModel:
    """Build the PyMC model that ``fit`` would sample, without sampling it.

    The model's initial values and the coordinates of its subject effects come from a search for a
    point estimate. That search runs once, when the model is first sampled, its log-density is
    compiled or ``model.start`` is read. Printing the model and prior draws do not run it.

    Parameters
    ----------
    trials : Trials
        The data, from ``read_trials`` or ``simulate``.
    model : str, default "circular"
        The name of the model, as in ``fit``.
    priors : dict, optional
        Priors that replace the defaults, as in ``fit``.
    links : dict, optional
        The link function of any parameter, as in ``fit``.
    likelihood : str, KDE or Emulator, optional
        The likelihood method, as in ``fit``. With ``"kde"`` or ``"abc"``, the returned model
        simulates at each evaluation, whereas ``fit`` samples a surrogate fitted to simulations.
    **parameters : str or float
        For any parameter, a formula or a number that fixes it, as in ``fit``.

    Returns
    -------
    pymc.Model
        The hierarchical model, for ``pm.sample`` or other PyMC functions.

    Raises
    ------
    ValueError
        If ``trials`` is a design without data, a model argument is invalid, or the fixed parameters
        make some trials impossible.

    Examples
    --------
    >>> model = cdm.build_model(trials, drift="difficulty")
    >>> idata = pm.sample(model=model)  # doctest: +SKIP
    """
    return build_deferred_model(
        _prepare_fittable_model(trials, model, parameters, links, likelihood), priors or {}
    )


def fit_map(
    trials: Trials,
    model: str = "circular",
    *,
    priors: Mapping[str, Any] | None = None,
    links: Mapping[str, str] | None = None,
    likelihood: Any = None,
    **parameters: Any,
) -> pd.DataFrame:
    """Compute each subject's penalised point estimates, for a first look at the data.

    The model and the priors are those of ``fit``, so subjects are shrunk towards the group. Nothing
    is sampled, and the predictions are not checked.

    Parameters
    ----------
    trials : Trials
        The data, from ``read_trials`` or ``simulate``.
    model : str, default "circular"
        The name of the model, as in ``fit``.
    priors : dict, optional
        Priors that replace the defaults, as in ``fit``. Each must be a smooth density of single
        numbers, which rules out multivariate, Laplace, triangular and interpolated priors.
    links : dict, optional
        The link function of any parameter, as in ``fit``.
    likelihood : {"exact", "emulator"} or Emulator, optional
        The likelihood method. The default is the first of these two that covers the model.
    **parameters : str or float
        For any parameter, a formula or a number that fixes it, as in ``fit``.

    Returns
    -------
    pandas.DataFrame
        The rows of ``Result.summary(by="subject")``, indexed by parameter, condition and subject,
        with the columns ``estimate``, ``standard_error`` and ``unit``. ``attrs["converged"]`` is
        False if there was a ``FitWarning``.

    Raises
    ------
    ValueError
        If ``trials`` is a design without data, an argument is invalid, the likelihood is simulated,
        or the fixed parameters or the priors make some trials impossible.

    Warns
    -----
    FitWarning
        If the search has not converged, or an estimate is outside the emulator's range.

    Notes
    -----
    The group coefficients and subject effects maximise the posterior density, given the SDs between
    subjects. The SDs maximise their marginal posterior density under Laplace's approximation. Each
    prior is taken on the scale on which its variable is unbounded, such as the log of a drift.

    The standard errors come from the curvature at the maximum, by the delta method. They treat the
    SDs as known, and cannot show skew or a second mode.

    Examples
    --------
    >>> estimates = cdm.fit_map(trials, drift="difficulty")
    >>> drift_table = estimates.loc["drift"]["estimate"].unstack("condition")
    """
    prepared = _prepare_fittable_model(trials, model, parameters, links, likelihood)
    estimate = fit_map_estimate(prepared, priors or {})
    table = summarize_point_estimate(prepared, estimate.coefficients, estimate.deviations)
    table.attrs["converged"] = not estimate.problems
    for problem in estimate.problems:
        warn_at_caller(problem, FitWarning)
    return table


def _prepare_fittable_model(
    trials: Trials, model: str, parameters: Mapping[str, Any], links: Any, likelihood: Any
) -> PreparedModel:
    """Validate `trials` and prepare the model. Warn if its formulas exclude any trials."""
    if designs.is_design_only(trials):
        raise ValueError("trials is a design, without data. Pass it to cdm.simulate first.")
    check_fittable(trials)
    prepared = prepare_model(
        trials, model, parameters, links or {}, get_caller_namespace(), likelihood
    )
    if prepared.data.trials.excluded != trials.excluded:
        warn_at_caller(f"The model holds {prepared.data.trials}.")
    return prepared


def fit(
    trials: Trials,
    model: str = "circular",
    *,
    priors: Mapping[str, Any] | None = None,
    links: Mapping[str, str] | None = None,
    likelihood: Any = None,
    sampler: str | None = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = Settings.chains,
    cores: int | None = None,
    target_accept: float | None = None,
    target_ess: int = Settings.target_ess,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    checkpoint: str | PathLike | bool = True,
    save: str | PathLike | None = None,
    save_columns: ColumnNames = None,
    overwrite: bool = False,
    **parameters: Any,
) -> "Result":
    """Fit a hierarchical model, and check its convergence and its predictions.

    Parameters
    ----------
    trials : Trials
        The data, from ``read_trials`` or ``simulate``.
    model : str, default "circular"
        The name of the model: ``"circular"``, ``"spatial"``, ``"spherical"``,
        ``"hyperspherical"``, ``"projected_spherical"``, ``"projected_hyperspherical"``,
        ``"cue_race"``, ``"cue_start"``, ``"cue_drift"``, ``"cue_two_stage"`` or ``"cue_mixture"``.
    priors : dict, optional
        Priors that replace the defaults, as distributions made with ``.dist()``. A key such as
        ``"drift"`` sets the prior of the population value, in the parameter's natural unit.
        ``"drift_effects"`` and ``"drift_subject_sd"`` are on the link scale.
    links : dict, optional
        The link function of any parameter: ``"log"``, ``"logit"``, ``"logit2"``, ``"softplus"``
        or ``"identity"``.
    likelihood : {"exact", "emulator", "kde", "abc"}, KDE or Emulator, optional
        The likelihood method. The default is the first of these four that covers the model.
    sampler : {"blocked", "nutpie", "smc"}, optional
        The default, ``"blocked"``, updates each subject separately. ``"nutpie"`` is one run of the
        No-U-Turn sampler (NUTS) on the same posterior. ``"smc"`` is sequential Monte Carlo on the
        ABC likelihood, which it implies, for ``"spatial"`` and ``"cue_race"``. It serves at most 20
        coefficients, or 15 dimensions in a hierarchy, and refuses ``tune``, ``target_accept`` and
        ``target_ess``. Its result has no ``loo``.
    draws : int, optional
        A fixed number of draws per chain, at least 4. By default, the chains continue until they
        have converged and every bulk ESS is near ``target_ess``, up to ``24 * target_ess`` draws in
        all. NUTS takes ``target_ess`` draws per chain, and at least 1,000. With ``sampler="smc"``,
        it is the number of particles of each run, by default 400.
    tune : int, optional
        A fixed number of warm-up iterations per chain, at least 20. By default there are about
        150, and more for hard data. NUTS has 1,000.
    chains : int, default 4
        The number of chains, or of independent SMC runs. SMC needs at least 2.
    cores : int, optional
        The number of CPU cores to use if there is no ``executor``. The default is all of them.
    target_accept : float, optional
        The acceptance probability to which step sizes are tuned, between 0 and 1. By default it is
        0.8, or 0.9 for NUTS.
    target_ess : int, default 1000
        The bulk effective sample size (ESS) to aim for if ``draws`` is None, at least 400.
    random_seed : int or numpy.random.Generator, optional
        The seed. The same seed gives the same draws on any number of cores.
    progressbar : bool, default True
        Whether to show progress bars.
    executor : concurrent.futures.Executor or distributed.Client, optional
        The executor that runs the chains and simulations. By default they run on this machine.
    checkpoint : bool or path-like, default True
        The directory that stores finished chains and simulations until the fit ends, so that the
        same call resumes after an interruption. True selects PyTensor's cache directory, and False
        disables checkpoints.
    save : path-like, optional
        The file to save the result to as soon as sampling ends. If the write fails, ``fit`` warns,
        saves the result in the temporary or the home directory if it can, and returns it.
    save_columns : str or list of str, optional
        Columns to save in addition to those that have a role in ``read_trials`` or appear in a
        formula. It requires ``save``.
    overwrite : bool, default False
        Whether ``save`` may replace an existing file. If not, such a file is refused before
        sampling.
    **parameters : str or float
        For any parameter, a formula such as ``"C(jitter) + age"``, or a number that fixes it, in
        seconds and radians. Model settings such as ``collapse`` are passed here too.

    Returns
    -------
    Result
        The posterior draws with their diagnostics.

    Raises
    ------
    ValueError
        If ``trials`` is a design without data, an argument is invalid, or the fixed parameters or
        the priors make some trials impossible.
    EmulatorRangeError
        If the emulator's range limits the posterior, and either ``likelihood`` names the emulator
        or the KDE cannot fit the design. The error's ``result`` attribute holds the draws.

    Warns
    -----
    FitWarning
        If the fit has not converged, or its predictions clearly miss the data.

    Notes
    -----
    If an exception such as ``KeyboardInterrupt`` stops ``fit`` after sampling, the result is saved
    first, to ``save`` or to the temporary or the home directory. A note on the exception gives the
    path.

    Examples
    --------
    >>> result = cdm.fit(trials, drift="difficulty", threshold="emphasis")  # doctest: +SKIP

    Fix a parameter, replace a prior and save the result:

    >>> priors = {"drift": pm.LogNormal.dist(np.log(2), 0.5)}
    >>> result = cdm.fit(trials, direction=0, priors=priors, save="fit.nc")  # doctest: +SKIP
    """
    settings = Settings(
        draws,
        tune,
        chains,
        cores,
        target_accept,
        target_ess,
        progressbar,
        executor,
        checkpoint,
        sampler,
    )
    if settings.uses_smc:
        likelihood = select_smc_likelihood(model, likelihood)
    prepared = _prepare_fittable_model(trials, model, parameters, links, likelihood)
    save_columns = validate_column_names(prepared.data.trials, save_columns)
    if save is not None:
        prepare_output_path(save, overwrite)
    elif save_columns:
        raise ValueError("save_columns has no effect without save. Pass a path as save.")
    start, priors = time.perf_counter(), dict(priors or {})
    prior_records = {name: PriorRecord.from_prior(prior) for name, prior in priors.items()}
    with ExitStack() as checkpoint_stack:
        pymc_model, posterior = sample_posterior(
            prepared, priors, settings, random_seed, checkpoint_stack
        )
        record = FitMetadata(
            seed=int(random_seed) if isinstance(random_seed, int | np.integer) else None,
            check_seed=int(np.random.default_rng(random_seed).integers(2**32)),
            tune=posterior.idata["sample_stats"].attrs.get("tune", 0),
            seconds=time.perf_counter() - start,
            priors=prior_records,
        )
        result = Result(pymc_model.prepared, posterior, record, priors)
        result.model = pymc_model
        try:
            if save is not None:
                _save_or_warn(result, save, save_columns, overwrite, checkpoint_stack)
            if limit := result.convergence.emulator_limit:
                raise EmulatorRangeError(limit, result)
            _warn_about_problems(result)
        except BaseException as error:  # Also Ctrl-C, or a warning that the caller's filter raises.
            error.add_note(_ensure_saved(result, save_columns))
            if result.saved_path is not None:
                checkpoint_stack.close()
            raise
    return result


def _save_or_warn(
    result: "Result",
    path: str | PathLike,
    columns: list[str],
    overwrite: bool,
    checkpoint_stack: ExitStack,
) -> None:
    """Save `result` and delete its checkpoint, or warn and save it to a fallback path."""
    try:
        with checkpoint_stack:  # The checkpoint is deleted only if the block succeeds.
            result.save(path, columns=columns, overwrite=overwrite)
    except Exception as cause:  # Whatever the error, the caller must still get the draws.
        warn_at_caller(
            f"The fit could NOT be saved to {path}: {cause}. {_ensure_saved(result, columns)}"
        )


def _ensure_saved(result: "Result", columns: list[str]) -> str:
    """Save `result` to a fallback path unless it is saved, and return a sentence with the path."""
    if result.saved_path is None:
        try:
            content = netcdf.serialize_fit(result, columns)
            result.saved_path = write_fallback_file("fit.nc", content)
        except Exception as cause:
            return (
                f"Writing it to the temporary or the home directory failed: {cause}. Running the "
                "same fit again resumes from any chains that its checkpoint holds."
            )
    return f"The finished fit is in {result.saved_path}."


def _warn_about_problems(result: "Result") -> None:
    """Issue a `FitWarning` for each of `result.problems`, or for a failure to compute them."""
    try:
        problems = result.problems
    except Exception as error:  # The draws are valid without the checks.
        problems = [f"The checks of the fit failed with {error!r}. {result.convergence}"]
    for problem in problems:
        warn_at_caller(problem, FitWarning)


def compare(results: Mapping[str, "Result"]) -> pd.DataFrame:
    """Rank fits of the same trials by leave-one-out cross-validation, as ``az.compare`` does.

    Parameters
    ----------
    results : dict of str to Result
        Two or more fits, by name.

    Returns
    -------
    pandas.DataFrame
        The table of ``az.compare``, with one row per fit, from best to worst. A higher expected
        log predictive density (``elpd``) is better.

    Raises
    ------
    ValueError
        If there are fewer than two fits, they differ in their trials, RT bounds, deadline or ABC
        cells, one was sampled by SMC, or every ``elpd`` is ``-inf``.

    Warns
    -----
    FitWarning
        For each fit that has not converged.

    Examples
    --------
    >>> baseline = cdm.fit(trials, drift="difficulty")  # doctest: +SKIP
    >>> ranking = cdm.compare({"full": result, "baseline": baseline})  # doctest: +SKIP
    """
    if not isinstance(results, Mapping) or len(results) < 2:
        raise ValueError("compare takes a dict of two or more results of fit, by name.")
    comparison.check_comparable({name: result.prepared for name, result in results.items()})
    for name, result in results.items():
        if not result.converged:
            warn_at_caller(f"{name} has not converged, so its rank is unreliable.", FitWarning)
    return comparison.rank_fits({name: result.loo() for name, result in results.items()})


def load(
    path: str | PathLike,
    *,
    objects: Mapping[str, Any] | None = None,
    priors: Mapping[str, Any] | None = None,
) -> "Result":
    """Load a result that ``Result.save`` wrote, in any release.

    Loading runs no code from the file.

    Parameters
    ----------
    path : path-like
        The netCDF file.
    objects : dict, optional
        The user-defined functions that the formulas or model settings use, by name. If any is
        missing, the error lists their names.
    priors : dict, optional
        The priors that a file cannot store, which are those that are more than a distribution
        family with constant arguments. Only ``Result.model`` needs them.

    Returns
    -------
    Result
        The fit. Its ``trials.table`` has only the columns that were saved.

    Raises
    ------
    ValueError
        If the file is damaged or is not a saved fit, or a function in ``objects`` is missing or
        differs from the one that was fitted.

    Warns
    -----
    UserWarning
        If a formula would have another meaning in a new fit. The result keeps the fitted meaning.

    Examples
    --------
    >>> path = result.save("fit.nc")  # doctest: +SKIP
    >>> loaded = cdm.load(path)  # doctest: +SKIP
    """
    result = netcdf.load_fit(Result, path, objects or {}, priors or {})
    result.saved_path = Path(path).expanduser()
    return result


class Result(Fit):
    """A finished fit, as ``fit`` and ``load`` return it.

    Printing it shows the model, the population estimates and the diagnostics.

    Attributes
    ----------
    idata : xarray.DataTree
        The draws, in ArviZ's format. The pointwise log-likelihood is computed when it is read.
    trials : Trials
        A copy of the trials that were fitted. ``trials.excluded`` counts the others.
    convergence : Convergence
        The largest R-hat (``r_hat``), the smallest bulk and tail ESS (``ess_bulk``, ``ess_tail``)
        and the number of ``divergences``. Printing it gives the verdict, and names the subjects and
        parameters at fault.
    saved_path : pathlib.Path or None
        The file that this result was last saved to or loaded from.

    Examples
    --------
    >>> estimates = result.summary()
    >>> drift_draws = result.idata["posterior"]["drift"]
    """

    saved_path: Path | None = None

    def __str__(self) -> str:
        """Return `repr(self)`, with escapes for the characters that stdout cannot encode."""
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return repr(self).encode(encoding, "backslashreplace").decode(encoding)

    def plot(self, by: By = "condition") -> "Figure":
        """Plot histograms of errors and RTs against posterior predictions.

        This calls ``cdm.plots.overview``. ``cdm.plots`` has the other figures.

        Parameters
        ----------
        by : str, sequence of str or None, default "condition"
            How to group the trials: ``"condition"``, ``"subject"``, ``"cue"``, a column name, or
            several of these. None pools all trials.

        Returns
        -------
        matplotlib.figure.Figure
            One stack of panels per group, in the units of the data.

        Raises
        ------
        ValueError
            If ``by`` gives more than 48 groups.

        Examples
        --------
        >>> figure = result.plot(by="difficulty")  # doctest: +SKIP
        """
        from pymc_cdm import plots  # Matplotlib is slow to import.

        return plots.overview(self, by)

    def report(
        self,
        path: str | PathLike,
        *,
        compare: Mapping[str, "Result"] | None = None,
        title: str | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Write a report of the fit as one self-contained HTML page.

        Parameters
        ----------
        path : path-like
            The file to write.
        compare : dict of str to Result, optional
            Other fits of the same trials, by name. The page ranks this fit against them.
        title : str, optional
            The heading of the page.
        overwrite : bool, default False
            Whether to replace an existing file, which keeps its permissions.

        Returns
        -------
        pathlib.Path
            The path of the written file.

        Raises
        ------
        OSError
            If the file cannot be written, or it exists and ``overwrite`` is False.

        Examples
        --------
        >>> path = result.report("report.html", title="Experiment 1")  # doctest: +SKIP
        """
        from pymc_cdm.report.page import render_report

        prepare_output_path(path, overwrite)  # Fail before rendering, which is slow.
        return write_file(path, render_report(self, compare or {}, title).encode(), overwrite)

    def save(
        self, path: str | PathLike, *, columns: ColumnNames = None, overwrite: bool = False
    ) -> Path:
        """Write the draws, the model and its data to one netCDF file, which ``load`` reads.

        Parameters
        ----------
        path : path-like
            The file to write.
        columns : str or list of str, optional
            Columns of ``trials.table`` to save in addition to those that have a role in
            ``read_trials`` or appear in a formula. No others are saved.
        overwrite : bool, default False
            Whether to replace an existing file, which keeps its permissions.

        Returns
        -------
        pathlib.Path
            The path of the written file, which also becomes ``saved_path``.

        Raises
        ------
        ValueError
            If a name in ``columns`` is not a column.
        OSError
            If the file cannot be written, or it exists and ``overwrite`` is False. An existing
            file is then unchanged.

        Examples
        --------
        >>> path = result.save("fit.nc", columns="true_drift")  # doctest: +SKIP
        """
        self.saved_path = write_file(path, netcdf.serialize_fit(self, columns), overwrite)
        return self.saved_path

    def export(self, folder: str | PathLike, *, overwrite: bool = False) -> list[Path]:
        """Write the population estimates, subject estimates and contrasts as CSV files.

        Parameters
        ----------
        folder : path-like
            The directory for ``summary.csv``, ``subjects.csv`` and ``contrasts.csv``.
        overwrite : bool, default False
            Whether to replace existing files, which keep their permissions.

        Returns
        -------
        list of pathlib.Path
            The paths of the three files, in that order.

        Raises
        ------
        OSError
            If a file cannot be written, or one exists and ``overwrite`` is False.

        Examples
        --------
        >>> paths = result.export("tables")  # doctest: +SKIP
        """
        paths = [prepare_output_path(Path(folder) / name, overwrite) for name in EXPORT_FILE_NAMES]
        tables = self.summary(), self.summary("subject"), self.contrasts()
        for table, path in zip(tables, paths, strict=True):
            write_csv(table, path, overwrite)
        return paths
