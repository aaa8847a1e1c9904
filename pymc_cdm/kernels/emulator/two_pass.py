"""An emulator's log-density in two passes, for a caller that needs only its gradient by run.

A partial for each trial takes one pass through the network per parameter and run. Once the adjoints
of the trials are known, one reverse pass per run suffices.

`tables` are those of `evaluate_emulator`, for a density. `state` holds the run count, the start of
each run and the trial count, and then the arrays that `evaluate_runs` leaves for the reverse pass.
"""

import numpy as np

from pymc_cdm.kernels.core.jit import jit_helper, jit_inline, jit_kernel
from pymc_cdm.kernels.emulator.density import allocate_scratch
from pymc_cdm.kernels.emulator.evaluation import collect_geometry, evaluate_runs
from pymc_cdm.kernels.emulator.network import find_input_links, propagate_gradient
from pymc_cdm.kernels.emulator.scores import sum_scores
from pymc_cdm.kernels.emulator.sums import SUM_COUNT, Basis


def compute_state_size(tables: tuple, trial_count: np.ndarray, run_count: np.ndarray) -> np.ndarray:
    """Return the size of `state`."""
    feature_count, (first, middle, _) = len(tables[6]), tables[8:]
    run_size = feature_count + (len(middle) + 1) * (len(first) + 1) + first.shape[1]
    return 2 + (SUM_COUNT + feature_count) * trial_count + run_size * run_count


@jit_helper
def _split_state(state: np.ndarray, feature_count: int, layers: tuple) -> tuple:
    """Return views of the factors, the mean features, and the network's two derivatives."""
    first, middle, _ = layers
    run_count = int(state[0])
    start = run_count + 2
    mean_start = start + (SUM_COUNT + feature_count) * int(state[run_count + 1])
    stop = mean_start + feature_count * run_count
    input_start = stop + (len(middle) + 1) * (len(first) + 1) * run_count
    return (
        state[start:mean_start].reshape((SUM_COUNT + feature_count, -1)),
        state[mean_start:stop].reshape((run_count, -1)),
        state[stop:input_start].reshape((len(middle) + 1, -1, run_count)),
        state[input_start:][: (first.shape[1] - 1) * run_count].reshape((-1, run_count)),
    )


@jit_inline
def _copy_vector(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@jit_kernel
def run_forward(columns: np.ndarray, results: np.ndarray, state: np.ndarray, tables: tuple) -> None:
    """Write the values to `results`, and the partials at fixed outputs of the network.

    `columns` has the rows of `evaluate_emulator`, and then a label. Consecutive trials with equal
    labels have the same parameters.
    """
    settings, counts, constants, ranges, phase_table, function_table, pairs, breaks = tables[:8]
    layers = tables[8:]
    labels, starts, run_count = columns[-1], np.empty(columns.shape[1] + 1, np.intp), 0
    for j in range(len(labels)):
        if not j or labels[j] != labels[j - 1]:
            starts[run_count], run_count = j, run_count + 1
    starts = starts[: run_count + 1]
    starts[run_count], state[0] = len(labels), run_count
    _copy_vector(starts, state[1:])

    basis = Basis(function_table, pairs, breaks, counts, settings[0] != 0)
    geometry = collect_geometry(columns[3:-1], starts[:-1], constants)
    scratch = allocate_scratch(basis, geometry.shape[1])
    factors, means, stored_derivatives, stored_input_derivatives = _split_state(
        state, len(pairs), layers
    )
    network, is_survival = (ranges, phase_table, layers), settings[1] != 0
    derivatives, input_derivatives = evaluate_runs(
        basis,
        network,
        is_survival,
        geometry,
        columns,
        starts,
        scratch,
        results[:-1],
        factors,
        means,
    )
    _copy_vector(derivatives.ravel(), stored_derivatives.ravel())
    _copy_vector(input_derivatives.ravel(), stored_input_derivatives.ravel())


@jit_kernel
def run_reverse(
    adjoints: np.ndarray, results: np.ndarray, state: np.ndarray, tables: tuple
) -> None:
    """Complete the partials in `results`, so that each run's sum of `adjoints` times them is exact.

    A run's gradient through the network is assigned to one trial, whose adjoint is at least half
    of the largest.
    """
    ranges, phase_table, layers = tables[3], tables[4], tables[8:]
    weights, run_count, parameter_count = adjoints[0], int(state[0]), len(results) - 5
    factors, means, derivatives, input_derivatives = _split_state(state, len(tables[6]), layers)
    run_starts = state[1 : run_count + 2].astype(np.intp)
    totals = sum_scores(tables[1], factors, means, run_starts, weights)
    active_parameters, links = find_input_links(ranges, phase_table, parameter_count)
    gradient, starts = np.zeros((parameter_count, run_count)), np.arange(run_count + 1)
    propagate_gradient(
        layers,
        derivatives,
        input_derivatives,
        active_parameters,
        links,
        starts,
        totals,
        gradient,
    )
    for run in range(run_count):
        pivot, weight = run_starts[run], 0.0
        for j in range(run_starts[run], run_starts[run + 1]):
            if abs(weights[j]) > 2.0 * abs(weight):
                pivot, weight = j, weights[j]
        if weight != 0.0:
            for g in range(parameter_count):
                results[4 + g, pivot] += gradient[g, run] / weight
