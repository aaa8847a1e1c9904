"""The CPU time of a gradient with rt_bounds and a deadline, relative to the same model without.

Each study has two conditions of 100 trials per subject. The drift differs by subject and condition
and every other parameter by subject. Every trial has its own target, cue and non-targets.

Run: ./run python benchmarks/bounds_speed.py [--compiled] [FAMILY[:OPTION+OPTION...] ...]

A family alone stands for each of its options and each pair of them. The default is every family.
"""

from timing import measure_cpu_seconds, measure_min_times  # isort: skip

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_cdm.distributions.core.base import unpack_distribution
from pymc_cdm.distributions.core.observation_model import compute_log_likelihood
from pymc_cdm.kernels.sampler.native import evaluate_density
from pymc_cdm.ops.compiling import build_interpreted_function
from pymc_cdm.ops.native.assembler import Assembler
from pymc_cdm.ops.native.lowering import GraphTranslator

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.option_pairs import BASE, FAMILIES, get_error_pattern, list_pairs

ROW_TRIAL_COUNT = 100
LIMITS = {"rt_bounds": (0.35, 3.0), "deadline": 2.0}
EXCLUDED_OPTIONS = {*LIMITS, "start_spread"}
# These replace the extreme values of `FAMILIES`.
TYPICAL_VALUES = {
    "threshold_range": 0.6,
    "ndt_range": 0.15,
    "categories": 6,
    "start_radius": 0.3,
    "non_target_weights": None,
    "end_zone": 0.05,
}
# An option that `FAMILIES` lacks: the drift varies in length only.
EXTRA_OPTIONS = {"radial_drift_sd": {"drift_sd": 1.0, "drift_sd_tangential": 0}}
# An interpreted study is enlarged until a gradient takes about `TARGET_SECONDS`, so that the
# overhead per call is small.
SUBJECT_COUNT, MAX_SUBJECT_COUNT, TARGET_SECONDS = 10, 160, 0.3


def build_arguments(family: str, names: Sequence[str], trial_count: int) -> dict[str, Any]:
    """Return the distribution's arguments, with a float for each free parameter."""
    _, required, options = FAMILIES[family]
    arguments = BASE | required
    for name in names:
        arguments |= (options | EXTRA_OPTIONS)[name]
    rng = np.random.default_rng(1)
    angles = rng.uniform(-np.pi, np.pi, (5, trial_count))
    trial_values = {
        "cue_direction": angles[0],
        "start_direction": angles[0],
        "cued": np.arange(trial_count) % ROW_TRIAL_COUNT < ROW_TRIAL_COUNT // 2,
        "non_targets": angles[1:4].T,
    }
    return arguments | {k: x for k, x in (TYPICAL_VALUES | trial_values).items() if k in arguments}


def add_targets(family: str, arguments: dict[str, Any], trial_count: int) -> dict[str, Any]:
    """Return `arguments` with each trial's target, in the form that `fit` passes."""
    x, y, z = np.random.default_rng(2).uniform(0.3, np.pi - 0.3, (3, trial_count))
    targets: dict[str, dict[str, Any]] = {
        "spherical": {"direction": (x, y)},
        "hyperspherical": {"direction": (x, y, z)},
        "projected_spherical": {"location": x},
        "projected_hyperspherical": {"location": (x, y)},
    }
    if "peaks" in arguments:
        return arguments | {"drift": arguments["drift"][:, None] * np.ones(arguments["peaks"])}
    if "categories" in arguments:
        return arguments | {"bias_phase": arguments["bias_phase"] - 2 * x}
    return arguments | targets.get(family, {})


def build_gradient(
    family: str, names: Sequence[str], limits: dict[str, Any], subject_count: int, compiled: bool
) -> Callable[[], object]:
    """Return a function that evaluates the log-likelihood and gradient of a simulated study."""
    row_index = np.arange(2 * subject_count).repeat(ROW_TRIAL_COUNT)
    trial_count, build_dist = len(row_index), FAMILIES[family][0]
    arguments = build_arguments(family, names, trial_count)
    free = {name: x for name, x in arguments.items() if isinstance(x, float)}
    if "peaks" in arguments:  # An emulator needs one width for all peaks, which a constant shows.
        del free["width"]
    factors = np.random.default_rng(3).lognormal(0, 0.15, (len(free), 2 * subject_count))
    point = np.array([*free.values()])[:, None] * factors

    def build_study(rows: Iterable[Any]) -> Any:
        values = {
            name: row[row_index if name == "drift" else row_index // 2 * 2]
            for name, row in zip(free, rows, strict=True)
        }
        study = add_targets(family, arguments | values, trial_count)
        return build_dist(**study, **limits, size=trial_count)

    observed = build_interpreted_function([], build_study(point), random_seed=1)()
    rows = [pt.tensor(shape=(2 * subject_count,), dtype="float64") for _ in free]
    if not compiled:
        logp = pm.logp(build_study(rows), observed).sum()
        return partial(build_interpreted_function(rows, [logp, *pt.grad(logp, rows)]), *point)
    # As in `fit`, each subject is a chunk of one program.
    assembler, chunks = Assembler(np.zeros(subject_count, int)), np.arange(2 * subject_count) // 2
    inputs = {
        row: assembler.add_linear_map(chunks, indices, np.ones(indices.shape))
        for row, indices in zip(rows, np.arange(point.size).reshape(*point.shape, 1), strict=True)
    }
    op, parameters = unpack_distribution(build_study(rows))
    logp = compute_log_likelihood(op.process, pt.constant(observed), parameters)
    assembler.accumulate(GraphTranslator(assembler, inputs).translate(logp), row_index // 2)
    return partial(
        evaluate_density, assembler.link_program(1), 0, point.ravel(), np.empty(point.size)
    )


def measure_trial_seconds(
    family: str, names: Sequence[str], limits: dict[str, Any], compiled: bool
) -> float:
    """Return the CPU seconds per trial of one gradient."""

    def measure_seconds(subject_count: int) -> float:
        compute_gradient = build_gradient(family, names, limits, subject_count, compiled)
        if compiled:
            return measure_min_times(compute_gradient, rounds=3)[0]
        compute_gradient()
        return measure_cpu_seconds(compute_gradient)

    subject_count, seconds = SUBJECT_COUNT, measure_seconds(SUBJECT_COUNT)
    if not compiled and seconds < TARGET_SECONDS / 2:
        subject_count = min(MAX_SUBJECT_COUNT, int(subject_count * TARGET_SECONDS / seconds))
        seconds = measure_seconds(subject_count)
    return seconds / (2 * subject_count * ROW_TRIAL_COUNT)


def list_cases(selection: str) -> list[tuple[str, tuple[str, ...]]]:
    """Return the (family, option names) that a command-line argument selects."""
    family, separator, names = selection.partition(":")
    if separator:
        return [(family, tuple(filter(None, names.split("+"))))]
    combinations = [(), *((name,) for name in FAMILIES[family][2]), *list_pairs(family)]
    return [
        (family, names)
        for names in combinations
        if EXCLUDED_OPTIONS.isdisjoint(names) and not get_error_pattern(names)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=[x for x in FAMILIES if "spatial" not in x])
    parser.add_argument("--compiled", action="store_true", help="run each graph as fit does")
    options = parser.parse_args()
    print("ns a trial without and with the limits, and the ratio")
    for family, names in (case for selection in options.cases for case in list_cases(selection)):
        without, bounded = (
            1e9 * measure_trial_seconds(family, names, limits, options.compiled)
            for limits in ({}, LIMITS)
        )
        label = f"{family}:{'+'.join(names)}"
        print(f"{label:56}{without:9.0f}{bounded:10.0f}{bounded / without:8.1f}", flush=True)
