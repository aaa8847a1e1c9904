"""Time the circular model against JEAM 0.1.0, on one thread.

Run: ./run python benchmarks/circular_speed.py
"""

from timing import measure_min_times, measure_cpu_seconds  # isort: skip

import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import pymc as pm
from jeam.Models.Circular import CircularDiffusionModel
from scipy.optimize import differential_evolution

import pymc_cdm as cdm

JEAM = CircularDiffusionModel()
FORMULAS = {"drift": "C(jitter)", "threshold": "C(isSpeed)"}


def build_gradient_function(trials: cdm.Trials, lapses: bool) -> Callable[[], object]:
    """Return a call of PyMC's value-and-gradient function for a hand-built hierarchy."""
    subject, table = trials.subject, trials.table
    with pm.Model(
        coords={"subject": trials.subjects, "jitter": range(3), "speed": [0, 1]}
    ) as model:
        cdm.CircularDiffusion(
            "y",
            drift=cdm.hierarchical("drift", ("subject", "jitter"))[
                subject, table["jitterLevel"] - 1
            ],
            threshold=cdm.hierarchical("threshold", ("subject", "speed"))[
                subject, table["isSpeed"]
            ],
            ndt=cdm.hierarchical("ndt", below=trials.fastest_rt)[subject],
            direction=cdm.hierarchical("direction")[subject],
            lapse=cdm.hierarchical("lapse")[subject] if lapses else 0,
            observed=trials.observed,
        )
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    start = model.initial_point()
    point = np.concatenate([start[value.name].ravel() for value in model.value_vars])
    assert np.isfinite(function(point)[0])
    return lambda: function(point)


def time_densities(trials: cdm.Trials) -> list[tuple]:
    rt, error = trials.observed.T
    start = time.process_time()
    gradient_functions = [build_gradient_function(trials, lapses) for lapses in (False, True)]
    compile_seconds = time.process_time() - start
    jeam_ns, base_ns, lapse_ns = (
        1e9 * seconds / len(trials)
        for seconds in measure_min_times(
            lambda: JEAM.joint_lpdf(rt, error, np.array([2.0, 0.0]), ndt=0.1, threshold=1.0),
            *gradient_functions,
        )
    )
    print(
        f"Compiling or loading both models of {len(trials):,} trials took {compile_seconds:.1f} s"
    )
    return [
        (f"density and gradients, {len(trials):,} trials (ns a trial)", base_ns, jeam_ns),
        ("  with lapses", lapse_ns, jeam_ns),
    ]


def time_draws() -> list[tuple]:
    dist = cdm.CircularDiffusion.dist(drift=2, threshold=1, ndt=0.3, size=1_000_000)
    cdm_seconds, jeam_seconds = measure_min_times(
        lambda: pm.draw(dist),
        lambda: JEAM.simulate(np.array([2.0, 0.0]), 0.3, 1.0, n_sample=2000),
        rounds=5,
    )
    return [
        (
            "pm.draw, a million trials (ns a trial)",
            cdm_seconds * 1e3,
            jeam_seconds / 2000 * 1e9,
        )
    ]


def fit_jeam(trials: cdm.Trials) -> None:
    """Fit three drifts, two thresholds and an ndt per subject, at SciPy's default settings."""
    for subject in range(len(trials.subjects)):
        subject_trials = trials[trials.subject == subject]
        rt, error = subject_trials.observed.T
        jitter, speed = (
            subject_trials.table["jitterLevel"].to_numpy() - 1,
            subject_trials.table["isSpeed"].to_numpy(),
        )
        blocks = [(rt[speed == s], error[speed == s], jitter[speed == s]) for s in (0, 1)]

        def compute_negative_logp(x: np.ndarray, blocks: list = blocks) -> float:
            return -sum(
                JEAM.joint_lpdf(rt, error, np.outer(x[level], [1, 0]), x[5], x[3 + s]).sum()
                for s, (rt, error, level) in enumerate(blocks)
            )

        differential_evolution(
            compute_negative_logp, [(0, 8)] * 3 + [(0.3, 4)] * 2 + [(0, 0.8)], rng=subject
        )


def time_posterior(trials: cdm.Trials) -> list[tuple]:
    """Time all of `fit` but its compilation, over five seeds since the time to an ESS varies."""
    options = FORMULAS | {"cores": 1, "target_ess": 400, "progressbar": False}
    warnings.simplefilter("ignore", cdm.FitWarning)
    cdm.fit(trials, **options, draws=10)
    times = []
    for seed in range(5):
        start = time.process_time()
        convergence = cdm.fit(trials, **options, random_seed=seed).convergence
        times.append(time.process_time() - start)
        print(f"Seed {seed}: {times[-1]:.1f} s. {convergence}")
    jeam_seconds = measure_cpu_seconds(lambda: fit_jeam(trials))
    return [("Kvam's posterior to ESS 400 (s, mean of 5 seeds)", np.mean(times), jeam_seconds)]


def main() -> None:
    trials = cdm.datasets.kvam2019(rt_bounds=None)
    tiled_trials = trials[np.tile(np.arange(len(trials)), 20)]
    rows = [
        *time_densities(trials),
        *time_densities(tiled_trials),
        *time_draws(),
        *time_posterior(trials),
    ]
    table = pd.DataFrame(rows, columns=["task", "pymc_cdm", "JEAM"]).set_index("task")
    table.insert(2, "ratio", table["JEAM"] / table["pymc_cdm"])
    print(table.round(1).to_string())


if __name__ == "__main__":
    main()
