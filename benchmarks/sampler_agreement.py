"""The agreement of the default sampler with nutpie's NUTS, on every variable of several models.

Run: ./run python benchmarks/sampler_agreement.py [CASE ...]
"""

import timing  # noqa: F401 (it limits the threads)  # isort: skip

import sys
import warnings
from collections.abc import Callable
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from fit_cases import KVAM_FORMULAS, SIMULATED_FORMULAS
from scipy import stats

import pymc_cdm as cdm
from pymc_cdm.hierarchy.element_labels import describe_element

OPTIONS = {"random_seed": 1, "cores": 1, "progressbar": False, "checkpoint": False}
SAMPLER_OPTIONS = {
    "blocked": {"draws": 2000},
    "nutpie": {"draws": 1000, "tune": 400, "target_accept": 0.95},
}
TRUTH = {"drift": 2.5, "threshold": 1.3, "ndt": 0.3, "lapse": 0.03}
SUBJECT_SD = {"drift": 0.3, "threshold": 0.2, "ndt": 0.15}


def simulate_study(subject_count: int, trial_count: int, **values: Any) -> cdm.Trials:
    """Return `trial_count` trials per subject at each of three levels, for two groups."""
    design = cdm.design(
        subject_count, trial_count, {"level": ["a", "b", "c"]}, between={"group": ["x", "y"]}
    )
    return cdm.simulate(design, **TRUTH | values, subject_sd=SUBJECT_SD, random_seed=1)


USER_PRIORS = {
    "drift": pm.StudentT.dist(4, mu=2, sigma=1),
    "drift_effects": pm.MvNormal.dist([0.2, -0.1], [[0.04, 0.03], [0.03, 0.04]]),
    "threshold": pm.Uniform.dist(1.25, 1.6),
    "threshold_subject_sd": pm.LogNormal.dist(np.log(0.2), 0.5),
    "direction": pm.VonMises.dist(0.5, 20),
}
LINKS = {"drift": "identity", "threshold": "softplus", "ndt": "logit"}
# The trials of each case, and the arguments of `fit`.
CASES: dict[str, tuple[Callable[[], cdm.Trials], dict[str, Any]]] = {
    "one_subject": (lambda: simulate_study(1, 60, ndt_range=0.2), {"ndt_range": "1"}),
    "between_and_shared": (
        lambda: simulate_study(10, 15),
        {"drift": "level * group + (1 | subject)", "threshold": "group", "direction": 0},
    ),
    "user_priors": (lambda: simulate_study(8, 12), {"drift": "level", "priors": USER_PRIORS}),
    "links": (lambda: simulate_study(8, 15), {"links": LINKS}),
    "no_lapses": (lambda: simulate_study(8, 15, lapse=0), {"lapse": 0}),
    "30x20": (lambda: cdm.datasets.simulated(30, 20), SIMULATED_FORMULAS),
    "kvam": (cdm.datasets.kvam2019, KVAM_FORMULAS),
}


def compute_moments(result: cdm.Result) -> pd.DataFrame:
    """Return the mean and the SD of each element of the posterior, with their MCSEs."""
    posterior = result.idata["posterior"].to_dataset()
    statistics = {
        "mean": posterior.mean(["chain", "draw"]),
        "sd": posterior.std(["chain", "draw"]),
        "mean_mcse": az.mcse(posterior, method="mean"),
        "sd_mcse": az.mcse(posterior, method="sd"),
    }
    columns = {
        key: np.concatenate([np.ravel(dataset[name]) for name in posterior])
        for key, dataset in statistics.items()
    }
    labels = [
        describe_element(variable, index)
        for variable in posterior.values()
        for index in range(variable[0, 0].size)
    ]
    return pd.DataFrame(columns, labels)


def compare_samplers(name: str) -> None:
    """Print the diagnostics of both samplers, and their largest differences."""
    load_trials, arguments = CASES[name]
    trials, moments = load_trials(), []
    print(f"\n{name}")
    for sampler, options in SAMPLER_OPTIONS.items():
        with warnings.catch_warnings(action="ignore", category=cdm.FitWarning):
            result = cdm.fit(trials, **arguments, sampler=sampler, **OPTIONS | options)
        print(f"  {sampler}: {result.convergence}", flush=True)
        moments.append(compute_moments(result))
    actual, expected = moments
    z_scores = {
        key: (actual[key] - expected[key])
        / np.hypot(actual[f"{key}_mcse"], expected[f"{key}_mcse"])
        for key in ("mean", "sd")
    }
    limit = stats.norm.isf(0.025 / len(actual))
    print(f"  {len(actual)} elements, so the Bonferroni limit of |z| at 5% is {limit:.1f}")
    for key, z in z_scores.items():
        print(
            f"  z of the {key}s: RMS {np.sqrt(np.mean(z**2)):.2f}, "
            f"largest {z.abs().max():.1f} for {z.abs().idxmax()}"
        )
    table = pd.DataFrame({"sd_ratio": actual["sd"] / expected["sd"], "z": z_scores["sd"]})
    print(f"  ratio of SDs: {table['sd_ratio'].min():.3f} to {table['sd_ratio'].max():.3f}")
    if (is_different := (table["sd_ratio"] - 1).abs() > 0.1).any():
        print(table[is_different].round(2).to_string(), flush=True)


if __name__ == "__main__":
    for case_name in sys.argv[1:] or CASES:
        compare_samplers(case_name)
