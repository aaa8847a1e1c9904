"""Speed and memory of the spatial simulator at default settings, beside the paper's algorithms.

    ./run python benchmarks/spatial_speed.py

Times are the best of several runs, in CPU time on one thread. The row for two threads uses wall
time, and needs two idle cores.
"""

import timing  # isort: skip

import math
import timeit
import tracemalloc
from functools import partial
from typing import Any

import numpy as np
from spatial_baselines import simulate_cholesky_line, simulate_circulant_plane

import pymc_cdm as cdm

rng = np.random.default_rng(2018)


def measure_microseconds(*runs: partial) -> list[float]:
    """Return the CPU time per trial of each run, in microseconds."""
    seconds = timing.measure_min_times(*runs, rounds=7)
    return [1e6 * time / len(run()) for time, run in zip(seconds, runs, strict=True)]


def build_simulation(parameters: dict[str, Any], trials: int, threads: int = 1) -> partial:
    return partial(cdm.simulate_spatial, **parameters, size=trials, rng=rng, threads=threads)


def draw_per_trial_parameters(parameters: dict[str, Any], trials: int) -> dict[str, Any]:
    """Vary every parameter by trial: by 15% in SD, and locations over a third of the space."""
    varied = {
        name: value * rng.lognormal(0, 0.15, (trials, *np.shape(parameters["drift"]) * per_peak))
        for name, value in parameters.items()
        if name not in ("space", "peaks", "location")
        for per_peak in [name in ("drift", "width")]
    }
    shortest = min(high - low for low, high in parameters["space"].bounds)
    shifts = rng.uniform(-1, 1, (trials, *np.shape(parameters["location"]))) * shortest / 6
    return parameters | varied | {"location": parameters["location"] + shifts}


def measure_memory_overhead(parameters: dict[str, Any], trials: int) -> float:
    """Return peak megabytes. Compiled code allocates nothing, so tracemalloc sees it all."""
    tracemalloc.start()
    output = build_simulation(parameters, trials)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - output.nbytes) / 1e6


def print_row(label: str, reference: float, measured: float, ratio: float) -> None:
    print(f"| {label} | {reference:,.2f} | {measured:,.2f} | {ratio:,.2f} |", flush=True)


def main() -> None:
    line_experiment, plane_experiment = cdm.RATCLIFF2018[1], cdm.RATCLIFF2018[9]
    line, plane = line_experiment.parameters(1), plane_experiment.parameters(0)
    circle = line | {"space": cdm.Circle(), "location": 0.0}
    cases = {"Line": (line, 100_000), "Circle": (circle, 100_000), "Plane": (plane, 15_000)}

    print("| Case | Reference, µs a trial | This case | Ratio |\n|---|--:|--:|--:|")
    paper = partial(simulate_cholesky_line, line_experiment, 1, 5000, rng)
    baseline_time, *simulator_times = measure_microseconds(
        paper, build_simulation(*cases["Line"]), build_simulation(*cases["Circle"])
    )
    for name, measured in zip(cases, simulator_times, strict=False):
        print_row(
            f"{name}, against Cholesky in numba",
            baseline_time,
            measured,
            baseline_time / measured,
        )
    embedding = partial(simulate_circulant_plane, plane_experiment, 0, 60, rng)
    baseline_time, measured = measure_microseconds(embedding, build_simulation(*cases["Plane"]))
    print_row(
        "Plane, against circulant embedding",
        baseline_time,
        measured,
        baseline_time / measured,
    )
    for name, (parameters, trials) in cases.items():
        shared, varied = measure_microseconds(
            build_simulation(parameters, trials),
            build_simulation(draw_per_trial_parameters(parameters, trials), trials),
        )
        print_row(
            f"{name}, all parameters per trial, against shared",
            shared,
            varied,
            varied / shared,
        )
    for name in ("Line", "Plane"):
        parameters, trials = cases[name]
        runs = (build_simulation(parameters, 4 * trials, threads) for threads in (1, 2))
        one_thread_time, two_thread_time = (
            min(timeit.repeat(run, number=1, repeat=7)) / (4 * trials) * 1e6 for run in runs
        )
        print_row(
            f"{name}, two threads against one",
            one_thread_time,
            two_thread_time,
            one_thread_time / two_thread_time,
        )

    print("\n| Trials | MB beyond the output, shared parameters | Per trial |\n|--:|--:|--:|")
    for trials in (20_000, 200_000, 2_000_000):
        shared, varied = (
            measure_memory_overhead(p, trials)
            for p in (line, draw_per_trial_parameters(line, trials))
        )
        print(f"| {trials:,} | {shared:.1f} | {varied:.1f} |")

    print("\nMean RT in ms, which shows that the baselines simulate the same model:")
    for name, baseline in (("Line", paper), ("Plane", embedding)):
        baseline_rts, simulated = (
            baseline()[:, 0],
            1000 * build_simulation(*cases[name])()[:, 0].mean(),
        )
        error = baseline_rts.std() / math.sqrt(len(baseline_rts))
        print(
            f"{name}: baseline {baseline_rts.mean():.0f} ± {error:.0f}, simulator {simulated:.0f}"
        )


if __name__ == "__main__":
    main()
