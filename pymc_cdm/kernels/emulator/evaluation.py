"""An emulator's per-trial log-density or log-survival, with all partial derivatives.

The network and the normaliser are evaluated once per run of trials with equal parameters.
"""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_helper, jit_kernel, jit_without_refcount
from pymc_cdm.kernels.emulator.density import (
    MAX_RUN_LENGTH,
    Scratch,
    allocate_scratch,
    is_outside_support,
    log_density,
    log_survival,
)
from pymc_cdm.kernels.emulator.network import (
    compute_network_inputs,
    evaluate_network,
    find_input_links,
    propagate_gradient,
)
from pymc_cdm.kernels.emulator.scores import expand_scores
from pymc_cdm.kernels.emulator.sums import SUM_COUNT, Basis

# Limits for one pass through the network, so that its arrays fit in the CPU cache.
_MAX_PASS_RUNS, _MAX_PASS_TRIALS = 48, 1024


@jit_helper
def _group_by_row(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an order of the trials that makes equal rows adjacent, and each trial's row index.

    `parameters` is (parameter, trial). Rows count as equal if their hashes are equal, and the hash
    ignores the last 12 bits of each number.
    """
    trial_count, bits = parameters.shape[1], parameters.view(np.uint64)
    hashes = np.zeros(trial_count, np.uint64)
    for column in range(len(bits)):
        for j in range(trial_count):
            mixed = (hashes[j] ^ (bits[column, j] >> np.uint64(12))) * np.uint64(0x9E3779B97F4A7C15)
            hashes[j] = mixed ^ (mixed >> np.uint64(29))
    mask = 1
    while mask < 2 * trial_count:
        mask = 2 * mask + 1
    first_trial, row = np.full(mask + 1, -1, np.int32), np.empty(trial_count, np.intp)
    ends, row_count = np.zeros(trial_count + 1, np.intp), 0
    for j in range(trial_count):
        slot = np.intp(hashes[j] >> np.uint64(1)) & mask
        while first_trial[slot] >= 0 and hashes[first_trial[slot]] != hashes[j]:
            slot = (slot + 1) & mask
        if first_trial[slot] < 0:
            first_trial[slot], row[j], row_count = j, row_count, row_count + 1
        row[j] = row[first_trial[slot]]
        ends[row[j] + 1] += 1
    for r in range(row_count):
        ends[r + 1] += ends[r]
    order = np.empty(trial_count, np.intp)
    for j in range(trial_count):
        order[ends[row[j]]] = j
        ends[row[j]] += 1
    return order, row


@jit_helper
def _find_next_runs(order: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Return the start in `order` of each run in the next pass, followed by the end of the last."""
    starts, run_count, trial_count = np.zeros(_MAX_PASS_RUNS + 1, np.intp), 0, 0
    while run_count < _MAX_PASS_RUNS and trial_count < min(_MAX_PASS_TRIALS, len(order)):
        limit, current_row = min(trial_count + MAX_RUN_LENGTH, len(order)), row[order[trial_count]]
        while trial_count < limit and row[order[trial_count]] == current_row:
            trial_count += 1
        run_count += 1
        starts[run_count] = trial_count
    return starts[: run_count + 1]


@jit_without_refcount
def _scatter_results(results: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    """Copy column j of `results` to column `order[j]` of `out`."""
    for k in range(len(out)):
        source, target = results[k], out[k]
        for j in range(len(source)):
            target[np.uintp(order[j])] = source[j]


@jit_without_refcount
def _subtract_penalty(
    penalty: np.ndarray, d_penalty: np.ndarray, starts: np.ndarray, results: np.ndarray
) -> None:
    """Subtract each run's out-of-range penalty and its gradient from `results`."""
    for run in range(len(penalty)):
        if penalty[run]:
            for j in range(starts[run], starts[run + 1]):
                results[0, j] -= penalty[run]
                for g in range(len(results) - 4):
                    results[4 + g, j] -= d_penalty[run, g]


@jit_helper
def collect_geometry(columns: np.ndarray, trials: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """Return a row for each of `trials`: its values of the parameter `columns`, and `constants`."""
    geometry = np.empty((len(trials), len(columns) + len(constants)))
    for run in range(len(trials)):
        for g in range(len(columns)):
            geometry[run, g] = columns[g, trials[run]]
        for g in range(len(constants)):
            geometry[run, len(columns) + g] = constants[g]
    return geometry


@jit_helper
def evaluate_runs(
    basis: Basis,
    network: tuple,
    is_survival: bool,
    geometry: np.ndarray,
    trials: np.ndarray,
    starts: np.ndarray,
    scratch: Scratch,
    results: np.ndarray,
    factors: np.ndarray,
    mean_features: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Call `log_density` or `log_survival` for each of the runs that begin at `starts`.

    `network` is (ranges, phase table, layers). For `log_survival`, `factors` is its `d_outputs`.
    Return the derivatives of the network's activations and of its inputs, with which
    `propagate_gradient` completes the partials.
    """
    ranges, phase_table, layers = network
    inputs, input_derivatives, penalty, d_penalty = compute_network_inputs(
        ranges, phase_table, geometry
    )
    outputs, derivatives = evaluate_network(layers, inputs)
    for run in range(len(geometry)):
        arguments = (basis, geometry[run], outputs[run], trials, starts[run], starts[run + 1])
        if is_survival:
            log_survival(*arguments, scratch, results, factors)
        else:
            log_density(*arguments, scratch, results, factors, mean_features[run])
    if not is_survival:  # The survival may be a divisor, so it is not penalised.
        _subtract_penalty(penalty, d_penalty, starts, results)
    for j in range(starts[-1]):
        if is_outside_support(trials[1, j], trials[2, j]):
            for rows in (results, factors):
                for k in range(len(rows)):
                    rows[k, j] = 0.0
            results[0, j] = 0.0 if is_survival and trials[1, j] <= 0 else -math.inf
    return derivatives, input_derivatives


@jit_kernel
def evaluate_emulator(
    columns: np.ndarray,
    settings: np.ndarray,
    counts: np.ndarray,
    constants: np.ndarray,
    ranges: np.ndarray,
    phase_table: np.ndarray,
    function_table: np.ndarray,
    pairs: np.ndarray,
    breaks: np.ndarray,
    first: np.ndarray,
    middle: np.ndarray,
    last: np.ndarray,
) -> np.ndarray:
    """Return a row of values, followed by a row of partials for each row of `columns`.

    The rows of `columns` are the response, the decision time, half the range of that time, and the
    parameters. `settings` is (periodic, survival). The other arguments are the emulator's tables.
    """
    basis, is_survival = (
        Basis(function_table, pairs, breaks, counts, settings[0] != 0),
        settings[1] != 0,
    )
    parameter_count, out = len(columns) - 3, np.empty((len(columns) + 1, columns.shape[1]))
    scratch = allocate_scratch(basis, parameter_count + len(constants))
    order, row = _group_by_row(columns[3:])
    layers, (active_parameters, links) = (
        (first, middle, last),
        find_input_links(ranges, phase_table, parameter_count),
    )
    while len(order):
        starts = _find_next_runs(order, row)
        trial_count = starts[-1]
        geometry = collect_geometry(columns[3:], order[starts[:-1]], constants)
        trials = np.empty((3, trial_count))
        for k in range(3):
            for j in range(trial_count):
                trials[k, j] = columns[k, order[j]]
        results, d_outputs = np.empty((len(out), trial_count)), np.empty((len(last), trial_count))
        network = ranges, phase_table, layers
        factors = d_outputs if is_survival else np.empty((SUM_COUNT + len(pairs), trial_count))
        means = np.empty((len(geometry), len(pairs)))
        derivatives, input_derivatives = evaluate_runs(
            basis, network, is_survival, geometry, trials, starts, scratch, results, factors, means
        )
        if not is_survival:
            expand_scores(counts, factors, means, starts, d_outputs)
        propagate_gradient(
            layers,
            derivatives,
            input_derivatives,
            active_parameters,
            links,
            starts,
            d_outputs,
            results[4:],
        )
        _scatter_results(results, order, out)
        order = order[trial_count:]
    return out
