"""The cost of a new formula, and the gain from more cores: ./run python benchmarks/fit_scaling.py

The gain is in elapsed time, so run this on an otherwise idle machine.
"""

import time
import warnings
from typing import Any

import numba

import pymc_cdm as cdm

FORMULAS = {"drift": "difficulty", "threshold": "emphasis"}
NEW_FORMULAS = [
    {"drift": "difficulty * emphasis"},
    {"ndt": "emphasis + (1 | subject)", "threshold": "difficulty"},
    {"drift": "true_drift", "lapse": "1 + (0 | subject)"},
]


def time_fit(trials: cdm.Trials, **options: Any) -> float:
    """Return the elapsed seconds of one call of `fit`."""
    start = time.perf_counter()
    cdm.fit(trials, **options, random_seed=1, progressbar=False)
    return time.perf_counter() - start


def print_formula_costs() -> None:
    """Time fits that hardly sample, so that almost all of the time is setup and checks."""
    options = {"draws": 4, "tune": 20, "chains": 2, "cores": 1}
    time_fit(cdm.datasets.simulated(), **FORMULAS, **options)
    for subject_count, formulas in zip((7, 19, 12), NEW_FORMULAS, strict=True):
        trials = cdm.datasets.simulated(subject_count, 200)
        first, repeated = (time_fit(trials, **formulas, **options) for _ in range(2))
        print(f"{subject_count} subjects, {formulas}: {first:.2f} s, then {repeated:.2f} s")


def print_core_gains() -> None:
    core_count = numba.config.NUMBA_NUM_THREADS
    time_fit(cdm.datasets.simulated(), draws=4, tune=20, chains=1, cores=core_count)
    studies = {
        "12 x 240, circular": (cdm.datasets.simulated(), FORMULAS),
        "48 x 960, circular": (cdm.datasets.simulated(48, 960), FORMULAS),
    }
    for name, (trials, formulas) in studies.items():
        for chains in (4, 1):
            one, many = (
                time_fit(trials, **formulas, chains=chains, cores=n) for n in (1, core_count)
            )
            print(f"{name}, {chains} chain(s): {one:.1f} s on 1 core, {many:.1f} s on {core_count}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", cdm.FitWarning)
    print_formula_costs()
    print_core_gains()
