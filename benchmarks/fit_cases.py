"""The studies of `fit_speed.py`: real and simulated data sets, each with a model to fit.

A case holds only a table and keyword arguments, so that any version of the package can fit it.
"""

from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import table_a1

import pymc_cdm as cdm

KVAM_COLUMNS = {
    "rt": "RT",
    "response": "response",
    "target": "targetOrientation",
    "subject": "Participant",
    "period": "pi",
}
KVAM_FORMULAS = {"drift": "C(jitter)", "threshold": "C(isSpeed)"}
MEMORY_FORMULAS = {"drift": "C(setSize)"}
SIMULATED_FORMULAS = {"drift": "difficulty", "threshold": "emphasis"}
SIMULATED_COLUMNS = {"rt": "rt", "response": "response", "subject": "subject", "period": 360}


class Case(NamedTuple):
    """A table, the arguments of `read_trials` that describe it, and those of `fit`."""

    table: pd.DataFrame
    reading: dict[str, Any]
    fitting: dict[str, Any]


def read_jeam_table(name: str) -> pd.DataFrame:
    return pd.read_csv(str(metadata.distribution("jeam").locate_file(f"jeam/data/{name}.csv")))


def load_uncued(**arguments: Any) -> Case:
    return Case(read_jeam_table("Kvam2019"), KVAM_COLUMNS, KVAM_FORMULAS | arguments)


def load_cued(directory: Path, **arguments: Any) -> Case:
    reading = KVAM_COLUMNS | {"cue": "cueOrientation", "missing": {"cueOrientation": -999}}
    return Case(pd.read_csv(directory / "kvam2019/trials.csv"), reading, KVAM_FORMULAS | arguments)


def load_memory(experiment: int, **arguments: Any) -> Case:
    reading = {"rt": "rt", "error": "responseError", "subject": "subjectNumber", "period": "2pi"}
    table = read_jeam_table(f"Fennell2023_exp{experiment}")
    return Case(table, reading, MEMORY_FORMULAS | arguments)


def load_spatial_memory() -> Case:
    """Faster responses are at chance, and a subject's own lengthscale would be below 1 degree."""
    case = load_memory(1, model="spatial", lengthscale="1 + (0 | subject)")
    return case._replace(reading=case.reading | {"rt_bounds": (0.3, None)})


def load_pascucci(directory: Path) -> Case:
    reading = {"rt": "rt", "response": "reported", "target": "orientation", "subject": "observer"}
    table = pd.read_csv(directory / "pascucci2019/trials.csv")
    return Case(table, reading | {"period": 180}, {"categories": 2})


def simulate_circular(subject_count: int, trial_count: int, **arguments: Any) -> Case:
    """The direction, the lapse rate and both effects have a true between-subject SD of zero."""
    table = cdm.datasets.simulated(subject_count, trial_count).table
    return Case(table, SIMULATED_COLUMNS | {"target": "target"}, SIMULATED_FORMULAS | arguments)


def simulate_swaps() -> Case:
    """36 subjects with guesses, swaps and a deadline."""
    design = cdm.design(36, 100, non_targets=[1, 3], period=360)
    truth = {"drift": 2.5, "threshold": 1.3, "ndt": 0.3, "guess": 0.15, "swap": 0.15, "lapse": 0.02}
    subject_sd = {"drift": 0.3, "threshold": 0.2, "ndt": 0.15, "guess": 0.7, "swap": 0.5}
    table = cdm.simulate(design, **truth, subject_sd=subject_sd, random_seed=1).table.copy()
    table.loc[table["rt"] > 2, ["rt", "response"]] = np.nan
    non_targets = [name for name in table if name.startswith("non_target")]
    reading = SIMULATED_COLUMNS | {"target": "target", "non_targets": non_targets, "deadline": 2}
    return Case(table, reading, {"drift": "C(set_size)", "guess": "1", "swap": "1"})


def simulate_spatial() -> Case:
    trials = table_a1.simulate_study(1, 0, subjects=16, subject_sd=0.15)
    rt, error = trials.observed.T
    table = trials.table[["condition"]].assign(rt=rt, error=error, subject=trials.subject)
    reading = {"rt": "rt", "error": "error", "subject": "subject", "period": "2pi"}
    return Case(table, reading, {"model": "spatial", "drift": "C(condition)"})


def list_cases(directory: Path) -> dict[str, Callable[[], Case]]:
    """Return the loaders. `directory` has kvam2019/trials.csv and pascucci2019/trials.csv."""
    cued = partial(load_cued, directory)
    return {
        "kvam": load_uncued,
        "kvam_ess_400": partial(load_uncued, target_ess=400),
        "30x20": partial(simulate_circular, 30, 20),
        "12x960": partial(simulate_circular, 12, 960),
        "memory_1": partial(load_memory, 1, guess="C(setSize)"),
        "memory_1_no_guesses": partial(load_memory, 1),
        "memory_4": partial(load_memory, 4, guess="C(setSize)"),
        "pascucci": partial(load_pascucci, directory),
        "400x100": partial(simulate_circular, 400, 100),
        "swaps": simulate_swaps,
        "cue_race": partial(cued, model="cue_race"),
        "no_attention": partial(cued, model="cue_race", attention=0),
        "cue_drift": partial(cued, model="cue_drift"),
        "cue_mixture": partial(cued, model="cue_mixture"),
        "cue_start": partial(cued, model="cue_start"),
        "cue_two_stage": partial(cued, model="cue_two_stage"),
        "spatial_simulated": simulate_spatial,
        "spatial_kvam": partial(load_uncued, model="spatial"),
        "spatial_memory_1": load_spatial_memory,
        "spatial_memory_4": partial(load_memory, 4, model="spatial"),
        "120x960": partial(simulate_circular, 120, 960),
    }
