"""Time the race against the circular model and against the method of Kvam (2019).

Run: ./run python benchmarks/race_speed.py

Every parameter differs on every trial, and the package's times include the gradient in each.
"""

from timing import measure_min_times  # isort: skip

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

import pymc_cdm as cdm

TRIALS = 10_000
ZEROS = special.jn_zeros(0, 150)
WEIGHTS = ZEROS / special.j1(ZEROS)


def build_gradient_function(distribution: type, parameters: dict, observed: np.ndarray) -> Callable:
    inputs = {name: pt.dvector(name) for name in parameters}
    logp = pm.logp(distribution.dist(**inputs), observed).sum()
    variables = list(inputs.values())
    function = pm.pytensorf.compile(variables, [logp, *pt.grad(logp, variables)], trust_input=True)
    values = list(parameters.values())
    assert np.isfinite(function(*values)[0])
    return lambda: function(*values)


def compute_paper_density(parameters: dict, observed: np.ndarray) -> np.ndarray:
    """Return the density by Kvam's 150 terms and 10 ms grid; parameters may be per trial."""
    time, response = observed[:, 0] - parameters["ndt"], observed[:, 1]
    grid = np.arange(1, time.max() // 0.01 + 2) * 0.01
    step = (time // 0.01).astype(int)
    gain = parameters["attention"] * np.cos(parameters["direction"] - parameters["cue_direction"])
    accumulators = [
        (parameters["drift"] + gain, parameters["threshold"], parameters["direction"]),
        (
            parameters["cue_drift"] / parameters["cue_sigma"],
            2 / parameters["cue_sigma"],
            parameters["cue_direction"],
        ),
    ]

    def sum_series(t: np.ndarray, drift: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        terms = np.exp(np.multiply.outer(t / threshold**2, -(ZEROS**2) / 2))
        return terms @ WEIGHTS * np.exp(-(drift**2) * t / 2) / threshold**2

    densities, survivals = [], []
    for drift, threshold, direction in accumulators:
        angular = np.exp(drift * threshold * np.cos(response - direction)) / (2 * np.pi)
        densities.append(sum_series(time, drift, threshold) * angular)
        v, a = np.reshape(drift, (-1, 1)), np.reshape(threshold, (-1, 1))
        cdf = np.cumsum(sum_series(grid, v, a) * special.i0(v * a), axis=1) * 0.01
        survivals.append(1 - np.take_along_axis(cdf, step.reshape(len(v), -1), 1).ravel())
    return densities[0] * survivals[1] + densities[1] * survivals[0]


def main() -> None:
    rng = np.random.default_rng(0)
    ranges = {
        "drift": (1, 4),
        "threshold": (0.7, 1.5),
        "ndt": (0.25, 0.45),
        "direction": (-0.2, 0.2),
        "cue_direction": (-np.pi, np.pi),
        "cue_drift": (0.89, 2.91),  # The last three span the paper's Table 3.
        "cue_sigma": (0.15, 1.13),
        "attention": (0, 1.32),
    }
    race_parameters = {name: rng.uniform(*span, TRIALS) for name, span in ranges.items()}
    circular_parameters = {name: race_parameters[name] for name in list(ranges)[:4]}
    observed = pm.draw(cdm.CueRace.dist(**race_parameters), random_seed=rng)
    first_trial_parameters = {name: values[:200] for name, values in race_parameters.items()}
    shared = {name: np.mean(span) for name, span in ranges.items()} | {"ndt": 0.2}

    circular_seconds, race_seconds, paper_per_trial, paper_shared = measure_min_times(
        build_gradient_function(cdm.CircularDiffusion, circular_parameters, observed),
        build_gradient_function(cdm.CueRace, race_parameters, observed),
        lambda: compute_paper_density(first_trial_parameters, observed[:200]),
        lambda: compute_paper_density(shared, observed),
    )
    paper_per_trial *= TRIALS / 200
    print(f"Plain model, with gradients: {circular_seconds / TRIALS * 1e9:.1f} ns a trial")
    print(
        f"Race, with gradients: {race_seconds / TRIALS * 1e9:.1f} ns, "
        f"{race_seconds / circular_seconds:.1f} times"
    )
    for label, seconds in {
        "per trial": paper_per_trial,
        "shared by all trials": paper_shared,
    }.items():
        print(
            f"The paper's method, value alone, parameters {label}: "
            f"{seconds / TRIALS * 1e6:.1f} µs, {seconds / race_seconds:.0f} times the race"
        )


if __name__ == "__main__":
    main()
