"""Calibration and recovery with the emulators.

Run: ./run python benchmarks/emulator_recovery.py [study ...]

The studies are calibration, recovery, floor, informed and bounds. The recovery's figures go to
results/.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import table_a1
import xarray as xr
from emulator_accuracy import build_score_function
from matplotlib.figure import Figure
from scipy import optimize, stats

import pymc_cdm as cdm
from pymc_cdm.hierarchy.priors import build_default_priors
from pymc_cdm.model_config.parameters import PARAMETERS

NAMES = ["drift", *table_a1.NAMES]


def build_sampler(number: int, priors: Callable[[str], object]) -> tuple[pm.Model, Callable]:
    """Return a one-subject model of experiment `number`, and a function that samples it."""
    arguments, condition = table_a1.build_circle_arguments(number)
    with pm.Model() as model:
        free = {}
        for name in NAMES:
            size = np.shape(cdm.RATCLIFF2018[number].d) if name == "drift" else ()
            prior = pm.distributions.shape_utils.change_dist_size(priors(name), size)
            free[name] = model.register_rv(prior, name)
        data = pm.Data("data", table_a1.simulate_study(number, 0).observed)
        cdm.SpatialDiffusion(
            "y", **arguments | free | {"drift": free["drift"][condition]}, observed=data
        )
    initial_point = {"ndt": 0.1, "ndt_range": 0.04, "threshold": 1.5, "threshold_range": 0.3}
    if not np.isfinite(pm.logp(priors("ndt"), initial_point["ndt"]).eval(mode="FAST_COMPILE")):
        initial_point |= {"ndt": 0.18, "ndt_range": 0.15}
    compiled = nutpie.compile_pymc_model(model, initial_points=initial_point, jitter_rvs=set())

    def sample_posterior(values: np.ndarray, seed: int) -> xr.DataTree:
        options = {"adaptation": "low_rank", "target_accept": 0.85, "progress_bar": False}
        compiled_with_data = compiled.with_data(data=values)
        return nutpie.sample(
            compiled_with_data, draws=400, tune=200, chains=1, seed=seed, **options
        )

    return model, sample_posterior


def check_calibration() -> None:
    """Test the ranks of 400 prior draws among 39 posterior draws, on Experiment 1's design."""
    medians = dict(zip(NAMES, [3, 0.6, 1.4, 0.2, 0.3, 0.8, 0.4, 0.04], strict=True))
    log_sds = dict(zip(NAMES, [0.3, 0.25, 0.2, 0.2, 0.35, 0.3, 0.35, 0.4], strict=True))
    model, sample_posterior = build_sampler(
        1, lambda name: pm.LogNormal.dist(np.log(medians[name]), log_sds[name])
    )
    prior, ranks, divergences = (
        pm.draw([model[k] for k in (*NAMES, "y")], 400, 1, mode="FAST_COMPILE"),
        [],
        0,
    )
    for seed, (*truths, values) in enumerate(zip(*prior, strict=True)):
        idata = sample_posterior(values, seed)
        divergences += int(idata["sample_stats"]["diverging"].sum())
        draws = [idata["posterior"][name].data[0, 10::10] for name in NAMES]
        ranks.append(
            np.hstack([(x < truth).sum(axis=0) for x, truth in zip(draws, truths, strict=True)])
        )
    print(f"{divergences} divergences. A corrected p below 0.05 fails.")
    for rank_subset in [*np.split(np.array(ranks), 4), np.array(ranks)]:
        p = stats.chisquare(
            [np.bincount(x // 4, minlength=10) for x in rank_subset.T], axis=1
        ).pvalue
        print(
            f"{len(rank_subset)} data sets: p {p.round(3)}, "
            f"corrected {min(p.min() * len(p), 1):.2f}"
        )
    print(f"Mean ranks, where 19.5 ± 0.6 is expected: {np.mean(ranks, axis=0).round(1)}")


def _run_recovery(number: int, priors: Callable[[str], object]) -> pd.DataFrame:
    """Return the posterior means of 32 simulated data sets, and print their errors."""
    _, sample_posterior = build_sampler(number, priors)
    rows, truth = [], table_a1.get_true_parameters(number)
    for seed in range(32):
        posterior = sample_posterior(table_a1.simulate_study(number, seed).observed, seed)[
            "posterior"
        ]
        draws = {name: posterior[name].data[0] for name in NAMES}
        rows.append(
            np.mean(
                table_a1.convert_to_paper_units(draws, draws["drift"].reshape(400, -1).T), axis=1
            )
        )
    means = pd.DataFrame(rows, columns=truth.index)
    table = {
        "truth": truth,
        "bias": means.mean() - truth,
        "RMSE": ((means - truth) ** 2).mean() ** 0.5,
        "paper": table_a1.compute_paper_rmse(number),
    }
    print(pd.DataFrame(table).T.round(2).to_string(), flush=True)
    return means


def _get_default_prior(name: str) -> pm.Distribution:
    return build_default_priors(name, PARAMETERS[name])[name]


def run_default_recovery() -> None:
    """Recover Experiments 1 and 3 under the default priors of `fit`."""
    for number in (1, 3):
        means = _run_recovery(number, _get_default_prior)
        figure = plot_correlations(means, table_a1.get_true_parameters(number))
        figure.savefig(f"results/emulator_trade_offs_{number}.png", dpi=80)


def run_bounded_ndt_recovery() -> None:
    """Recover under the default priors with Ter ≥ 175 ms, as in the paper's fits."""

    def build_prior(name: str) -> pm.Distribution:
        default = _get_default_prior(name)
        return pm.Truncated.dist(default, lower=0.175) if name == "ndt" else default

    for number in (1, 3):
        _run_recovery(number, build_prior)


def run_informed_recovery() -> None:
    """Recover under priors derived from the paper's other experiments."""
    for number in (1, 3):
        _run_recovery(number, partial(_build_informed_prior, number))


def _build_informed_prior(number: int, name: str) -> pm.Distribution:
    """Return a lognormal prior with the log moments of the other estimates on a line."""
    other_experiments = [x for key, x in cdm.RATCLIFF2018.items() if key not in (number, 9)]
    log_estimates = np.log(
        np.hstack([np.ravel(x.parameters(d=np.array(x.d))[name]) for x in other_experiments])
    )
    return pm.LogNormal.dist(log_estimates.mean(), log_estimates.std(ddof=1))


def print_cramer_rao_bounds() -> None:
    """Print the minimum SD of any unbiased estimate at 200 trials per condition."""
    for number in (1, 3):
        arguments, condition = table_a1.build_circle_arguments(number, trials=200 * 500)
        drifts, data = arguments["drift"][:: 200 * 500], cdm.simulate_spatial(**arguments, rng=0)
        names, compute_scores = build_score_function(arguments, drifts, condition, data)
        truth = np.r_[[arguments[name] for name in names], drifts.ravel()]
        score_matrix = compute_scores(truth)
        jacobian = optimize.approx_fprime(truth, _convert_to_paper_units)
        covariance = jacobian @ np.linalg.inv(score_matrix.T @ score_matrix / 500) @ jacobian.T
        rows = {"bound": np.sqrt(np.diag(covariance)), "paper": table_a1.compute_paper_rmse(number)}
        print(pd.DataFrame(rows).T.round(2).to_string(), flush=True)


def _convert_to_paper_units(values: np.ndarray) -> np.ndarray:
    shared = dict(zip(table_a1.NAMES, values, strict=False))
    return np.array(table_a1.convert_to_paper_units(shared, values[len(shared) :]))


def plot_correlations(means: pd.DataFrame, truth: pd.Series) -> Figure:
    """Return a scatter matrix of the posterior `means`, with their correlations."""
    figure = Figure(figsize=(9.5, 9.5), layout="constrained")
    grid = figure.subplots(len(truth), len(truth), sharex="col")
    for (row, column), axes in np.ndenumerate(grid):
        x, y = means.columns[column], means.columns[row]
        axes.set_yticks([])
        axes.tick_params(labelsize=7)
        axes.locator_params("x", nbins=3, steps=[1, 2, 5, 10])
        if row > column:
            axes.plot(means[x], means[y], ".", color="#1d5fa8", markersize=3)
            axes.plot(truth[x], truth[y], "+", color="#c2410c", markersize=9)
        elif row == column:
            axes.hist(means[x], 8, color="#c4c9d0")
            axes.axvline(truth[x], color="#c2410c")
            axes.set_title(x, fontsize=10)
        else:
            r = means[x].corr(means[y])
            axes.text(
                0.5, 0.5, f"{r:.2f}", ha="center", size=7 + 7 * abs(r), transform=axes.transAxes
            )
            axes.set_axis_off()
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    studies = {
        "calibration": check_calibration,
        "recovery": run_default_recovery,
        "floor": run_bounded_ndt_recovery,
        "informed": run_informed_recovery,
        "bounds": print_cramer_rao_bounds,
    }
    for study_name in sys.argv[1:] or studies:
        studies[study_name]()
