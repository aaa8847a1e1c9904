"""Kernels for training an emulator: the score, and the divergence between two networks."""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_kernel
from pymc_cdm.kernels.emulator.density import (
    TIME_CELL_COUNT,
    allocate_scratch,
    compute_cell_probabilities,
    log_density,
)
from pymc_cdm.kernels.emulator.network import evaluate_network
from pymc_cdm.kernels.emulator.scores import sum_scores
from pymc_cdm.kernels.emulator.sums import SUM_COUNT, Basis


@jit_kernel
def compute_mean_scores(
    basis: Basis, geometry: np.ndarray, outputs: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return the gradient of each row's mean log-density with respect to that row of `outputs`.

    `values` is (row, 2, trial), and holds responses and decision times.
    """
    trial_count, scratch = values.shape[2], allocate_scratch(basis, geometry.shape[1])
    trials, results = np.zeros((3, trial_count)), np.empty((1, trial_count))
    factors = np.empty((SUM_COUNT + len(basis.pairs), trial_count))
    means, weights = np.empty((1, len(basis.pairs))), np.full(trial_count, 1 / trial_count)
    starts = np.array([0, trial_count])
    gradient = np.empty(outputs.shape)
    for row in range(len(outputs)):
        for j in range(trial_count):
            trials[0, j], trials[1, j] = values[row, 0, j], values[row, 1, j]
        arguments = basis, geometry[row], outputs[row], trials, starts[0], starts[1], scratch
        log_density(*arguments, results, factors, means[0])
        totals = sum_scores(basis.counts, factors, means, starts, weights)
        for k in range(len(totals)):
            gradient[row, k] = totals[k, 0]
    return gradient


@jit_kernel
def compute_divergences(
    basis: Basis,
    geometry: np.ndarray,
    inputs: np.ndarray,
    first_layers: tuple,
    second_layers: tuple,
) -> np.ndarray:
    """Return 2·Σ(√p − √q)² between two networks' densities p and q, for each row.

    The sum is over cells of response and time. It approximates the binned KL divergence where that
    is small, and is at most 4.
    """
    first_outputs, second_outputs = (
        evaluate_network(first_layers, inputs)[0],
        evaluate_network(second_layers, inputs)[0],
    )
    scratch, divergences = allocate_scratch(basis, geometry.shape[1]), np.zeros(len(geometry))
    edges = np.zeros((TIME_CELL_COUNT + 1, scratch.nodes.features.shape[1]))
    edges[TIME_CELL_COUNT], p, q = math.inf, np.empty_like(edges[1:]), np.empty_like(edges[1:])
    for row in range(len(geometry)):
        node_count = compute_cell_probabilities(
            basis, geometry[row], first_outputs[row], edges, True, scratch, p
        )
        compute_cell_probabilities(
            basis, geometry[row], second_outputs[row], edges, False, scratch, q
        )
        for k in range(TIME_CELL_COUNT):
            for j in range(node_count):
                divergences[row] += 2 * (p[k, j] + q[k, j]) - 4 * math.sqrt(p[k, j] * q[k, j])
    return divergences
