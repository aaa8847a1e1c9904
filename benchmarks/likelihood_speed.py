"""The cost of one evaluation of each likelihood: ./run python benchmarks/likelihood_speed.py"""

from timing import measure_min_times  # isort: skip

import sys
from collections.abc import Callable
from itertools import count

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import table_a1
from scipy import stats
from spatial_baselines import simulate_cholesky_line

import pymc_cdm as cdm
from pymc_cdm.inference.nuts import CompiledModel


def time_kde() -> None:
    """Time 10,000 simulations and 200 observations of Experiment 1, simulating on each call."""
    experiment, rng, calls = cdm.RATCLIFF2018[1], np.random.default_rng(0), count()
    arguments, drift = experiment.parameters(1), pt.dscalar()
    data = cdm.simulate_spatial(**arguments, size=200, rng=rng)
    dist = cdm.SpatialDiffusion.dist(**arguments | {"drift": drift}, likelihood="kde")
    logp, observed = (
        pm.compile([drift], pm.logp(dist, data)),
        simulate_cholesky_line(experiment, 1, 200, rng),
    )
    cdm_seconds, paper_seconds = measure_min_times(
        lambda: logp(arguments["drift"] + 1e-4 * next(calls)),
        lambda: stats.gaussian_kde(simulate_cholesky_line(experiment, 1, 10_000, rng).T).logpdf(
            observed.T
        ),
        rounds=7,
    )
    print(
        f"KDE {cdm_seconds * 1e3:.1f} ms; "
        f"the paper's algorithm and SciPy {paper_seconds * 1e3:.0f} ms"
    )
    print(f"Ratio {paper_seconds / cdm_seconds:.1f}")


def build_gradient_function(
    trials: cdm.Trials, model: str, **formulas: object
) -> Callable[[], object]:
    sampler = CompiledModel(cdm.build_model(trials, model, drift="C(condition)", **formulas))
    point = sampler.draw_initial_point(0)
    return lambda: sampler.logp_and_gradient(point)


def time_emulator() -> None:
    """Time the gradient of `fit`'s model, on 16 subjects with 3 conditions of 200 trials."""
    trials = table_a1.simulate_study(1, 0, subjects=16, subject_sd=0.1)
    times = measure_min_times(
        build_gradient_function(trials, "spatial"), build_gradient_function(trials, "circular")
    )
    emulator_ns, circular_ns = (1e9 * seconds / len(trials) for seconds in times)
    print(
        f"Emulator {emulator_ns:.0f} ns a trial, circular {circular_ns:.1f}: "
        f"{emulator_ns / circular_ns:.1f}"
    )


def time_emulators_per_trial() -> None:
    """Time each emulator's value and gradient when the targets differ on every trial."""
    rng, size = np.random.default_rng(0), 2000
    shared = {"width": 0.5, "threshold": 1.3, "ndt": 0.2, "lengthscale": 0.3, "ndt_range": 0.04}
    variants = {
        "circle": {},
        "circle_bias": {"categories": 6, "bias_amplitude": 0.1},
        "line": {"space": cdm.Line(-3, 3)},
        "circle_2": {"peaks": 2},
        "circle_3": {"peaks": 3},
        "line_2": {"space": cdm.Line(-3, 3), "peaks": 2},
    }
    for name, variant in variants.items():
        shape = (size, variant["peaks"]) if "peaks" in variant else size
        arguments, drift = shared | variant | {"location": rng.uniform(-3, 3, shape)}, pt.dscalar()
        data = cdm.simulate_spatial(**arguments, drift=3, rng=rng)
        logp = pm.logp(cdm.SpatialDiffusion.dist(**arguments, drift=drift), data).sum()
        function = pm.compile([drift], [logp, pt.grad(logp, drift)], mode="FAST_COMPILE")
        [seconds] = measure_min_times(lambda function=function: function(3.0), rounds=5)
        print(f"{name}: {1e6 * seconds / size:.2f} µs a trial")


if __name__ == "__main__":
    timings = {
        "kde": time_kde,
        "emulator": time_emulator,
        "emulators_per_trial": time_emulators_per_trial,
    }
    for timing_name in sys.argv[1:] or timings:
        timings[timing_name]()
