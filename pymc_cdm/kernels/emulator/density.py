"""An emulator's density and survival function, given one row of its network's outputs.

Quadrature normalises the density over responses. The trials of a *run* have equal parameters.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_cdm.kernels.core.jit import jit_helper, jit_inline, jit_without_refcount
from pymc_cdm.kernels.core.row_loop import apply_formula, get_rows
from pymc_cdm.kernels.core.simd import Pointer, advance_pointer, get_row_pointer
from pymc_cdm.kernels.core.vector_math import exp, log
from pymc_cdm.kernels.emulator.features import NODES, fill_response_nodes
from pymc_cdm.kernels.emulator.sums import (
    SUM_COUNT,
    Basis,
    Points,
    allocate_points,
    differentiate_coefficients,
    differentiate_geometry,
    evaluate_features,
    evaluate_sums,
    fill_row,
    multiply,
    pack_coefficients,
    pad_count,
    unpack_coefficients,
)
from pymc_cdm.kernels.emulator.time import SHAPE_SIZE, convert_w_to_time, log_interval

MAX_RUN_LENGTH = 256  # For callers that store the partials of each trial in all the outputs.
# A density is averaged over at least this fraction of the time on either side.
MIN_RELATIVE_HALF_WIDTH = 1e-4
MAX_TIME = 1e12  # The density and the survival function are zero beyond this time.
# These average the survival function over ndt_range.
RANGE_NODES, RANGE_WEIGHTS = np.polynomial.legendre.leggauss(7)
# The number of time cells, and the approximate z at their inner edges.
TIME_CELL_COUNT, _CELL_EDGES = 5, (-2.0, -0.7, 0.7, 2.0)
_BLOCK_SIZE = 64  # In trials, whose working matrices then stay in the CPU cache.
# The rows of `Points.table`. Only nodes use those from _WEIGHT on.
_X, _HALF_WIDTH, _LOWER, _UPPER, _VALUE, _D_LOWER, _D_UPPER = range(7)
_WEIGHT, _PROBABILITY, _FRACTION, _MEANS = range(7, 11)
# Numba compiles a function again for each literal argument, but not for a NumPy integer.
_to_intp: Any = np.intp


class Scratch(NamedTuple):
    """Working arrays. The features at `nodes` last until an element of their geometry changes."""

    block: Points
    nodes: Points
    node_count: np.ndarray  # With one element.
    node_geometry: np.ndarray
    is_node_parameter: np.ndarray
    coefficients: np.ndarray
    d_coefficients: np.ndarray
    d_geometry: np.ndarray


@jit_helper
def allocate_scratch(basis: Basis, geometry_size: int) -> Scratch:
    """Allocate the working arrays for `basis` and a geometry vector of `geometry_size`."""
    is_node_parameter = np.zeros(geometry_size, np.bool_)
    for k in range(2):
        for a in range(len(basis.atoms)):
            is_node_parameter[int(basis.atoms[a, k + 1])] = True
        for i in range(len(basis.breaks)):
            is_node_parameter[int(basis.breaks[i, k])] = True
    max_node_count, shape = len(NODES) * len(basis.breaks) + 2, (SUM_COUNT, len(basis.pairs))
    return Scratch(
        allocate_points(basis, geometry_size, _to_intp(_WEIGHT), _to_intp(_BLOCK_SIZE)),
        allocate_points(basis, geometry_size, _MEANS + SUM_COUNT, max_node_count),
        np.zeros(1, np.intp),
        np.full(geometry_size, np.nan),
        is_node_parameter,
        np.empty(shape),
        np.empty(shape),
        np.empty(geometry_size),
    )


@jit_inline
def is_outside_support(time: float, half_range: float) -> bool:
    """Return whether no trial can end within `half_range` of `time`."""
    return time + half_range <= 0 or time > MAX_TIME


@partial(jit_without_refcount, fastmath={"contract", "reassoc"})
def _compute_dot(first: Pointer, second: Pointer, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += first[j] * second[j]
    return total


@partial(jit_without_refcount, fastmath={"reassoc"})
def _sum_row(row: Pointer, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += row[j]
    return total


@jit_inline
def _scale_weight(weight: float, log_factor: float, max_log: float) -> float:
    return weight * (exp(log_factor - max_log) if log_factor - max_log > -200.0 else 0.0)


@jit_without_refcount
def _normalize_weights(weights: Pointer, logs: Pointer, count: int, out: Pointer) -> float:
    """Write `weights * exp(logs)`, normalised to sum to 1, and return the log-normaliser."""
    max_log = -math.inf
    for j in range(count):
        max_log = max(max_log, logs[j])
    apply_formula(_scale_weight, pad_count(count), (weights, logs, max_log), (out,))
    total = _sum_row(out, count)
    apply_formula(multiply, pad_count(count), (out, 1 / total), (out,))
    return max_log + math.log(total)


@jit_without_refcount
def _evaluate_nodes(
    basis: Basis, geometry: np.ndarray, outputs: np.ndarray, sum_count: int, scratch: Scratch
) -> tuple[int, float]:
    """Store the coefficients, and each node's probability and its first `sum_count` sums.

    Return the node count and the log-normaliser.
    """
    nodes, table, has_changed = scratch.nodes, scratch.nodes.table, False
    for g in range(len(geometry)):
        has_changed |= scratch.is_node_parameter[g] and geometry[g] != scratch.node_geometry[g]
        scratch.node_geometry[g] = geometry[g]
    if has_changed:
        scratch.node_count[0] = fill_response_nodes(
            basis.breaks, geometry, basis.periodic, table[_X], table[_WEIGHT], table[_FRACTION]
        )
        evaluate_features(basis, geometry, get_row_pointer(table, _X), scratch.node_count[0], nodes)
    count = scratch.node_count[0]
    unpack_coefficients(basis.counts, outputs, scratch.coefficients)
    evaluate_sums(basis.counts, scratch.coefficients[:sum_count], count, nodes)
    weights, logs = get_row_pointer(table, _WEIGHT), get_row_pointer(nodes.sums, 0)
    return count, _normalize_weights(weights, logs, count, get_row_pointer(table, _PROBABILITY))


@jit_without_refcount
def _sum_over_nodes(basis: Basis, sum_count: int, scratch: Scratch) -> None:
    """Chain the first `sum_count` of the nodes' `d_sums` to `d_coefficients` and `d_geometry`."""
    nodes, count = scratch.nodes, scratch.node_count[0]
    d_sums, start = nodes.d_sums[:sum_count], _to_intp(0)
    differentiate_coefficients(
        basis.counts, d_sums, nodes.features, start, count, scratch.d_coefficients
    )
    differentiate_geometry(basis, scratch.coefficients[:sum_count], count, nodes)
    for g in range(len(scratch.d_geometry)):
        row = get_row_pointer(nodes.d_geometry, g)
        scratch.d_geometry[g] = _sum_row(row, count) if scratch.is_node_parameter[g] else 0.0


@jit_without_refcount
def _evaluate_time_intervals(points: Points, count: int) -> None:
    """Apply `log_interval` to the rows `_LOWER` and `_UPPER`. It fills `d_sums` from row 1."""
    table, length = points.table, points.table.shape[1]
    lower, upper = get_rows(get_row_pointer(table, _LOWER), length, 2)
    shape = get_rows(get_row_pointer(points.sums, 1), length, SHAPE_SIZE)
    d_shape = get_rows(get_row_pointer(points.d_sums, 1), length, SHAPE_SIZE)
    outputs = get_rows(get_row_pointer(table, _VALUE), length, 3) + d_shape
    apply_formula(log_interval, (count + 3) & -4, (lower, upper, shape), outputs)


@jit_inline
def _compute_interval(time: float, half_range: float) -> tuple[float, float, float]:
    """Return the half-width and the ends of the interval over which the density is averaged."""
    half_width = math.sqrt(half_range * half_range + (MIN_RELATIVE_HALF_WIDTH * time) ** 2)
    return half_width, time - half_width, time + half_width


@jit_inline
def _combine_logs(log_response: float, log_total: float, log_mass: float, half: float) -> float:
    return log_response - log_total + log_mass - log(2.0 * half)


@jit_inline
def _compute_trial_partials(
    times: tuple, half_width: float, d_ends: tuple, d_centres: float
) -> tuple[float, float, float]:
    """Return the partials in the response, and in `times`: the time and half its range."""
    inverse = 1.0 / half_width
    d_half_width = (d_ends[1] - d_ends[0] - inverse) * inverse
    d_time = d_ends[0] + d_ends[1] + d_half_width * MIN_RELATIVE_HALF_WIDTH**2 * times[0]
    return -d_centres, d_time, d_half_width * times[1]


@jit_inline
def _get_columns(matrix: np.ndarray, row: int, start: int) -> Pointer:
    return advance_pointer(get_row_pointer(matrix, row), start)


@jit_inline
def _copy_row(source: Pointer, target: Pointer, count: int, shift: float) -> None:
    for j in range(count):
        target[j] = source[j] + shift


@jit_without_refcount
def log_density(
    basis: Basis,
    geometry: np.ndarray,
    outputs: np.ndarray,
    trials: np.ndarray,
    start: int,
    stop: int,
    scratch: Scratch,
    results: np.ndarray,
    factors: np.ndarray,
    mean_features: np.ndarray,
) -> None:
    """Write the log-density of trials `start` to `stop`, and its partials.

    The rows of `trials` are the response, the time, and half the range of the time. The rows of
    `results` receive the value, its partials in those three, and its partials in `geometry` at
    fixed `outputs`. If `results` has one row, it receives only the value.

    `factors` receives the partials in the sums, and then the features. With `mean_features`, the
    means over responses, they determine the partials in `outputs`, as in `scores.py`.
    """
    block, nodes, table, one = scratch.block, scratch.nodes, scratch.block.table, _to_intp(1)
    node_count, log_total = _evaluate_nodes(basis, geometry, outputs, one, scratch)
    probabilities = get_row_pointer(nodes.table, _PROBABILITY)
    _copy_row(probabilities, get_row_pointer(nodes.d_sums, 0), node_count, 0.0)
    _sum_over_nodes(basis, one, scratch)
    for m in range(len(mean_features)):
        mean_features[m] = scratch.d_coefficients[0, m] if m < basis.counts[0] else 0.0

    x, half_width, lower, upper, log_mass, d_lower, d_upper = get_rows(
        get_row_pointer(table, 0), _BLOCK_SIZE, _WEIGHT
    )
    fill_row(get_row_pointer(block.d_sums, 0), 1.0, _BLOCK_SIZE)
    for first in range(start, stop, _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, stop - first)
        _copy_row(_get_columns(trials, 0, first), x, count, 0.0)
        evaluate_features(basis, geometry, x, count, block)
        evaluate_sums(basis.counts, scratch.coefficients, count, block)
        times = _get_columns(trials, 1, first), _get_columns(trials, 2, first)
        apply_formula(_compute_interval, count, times, (half_width, lower, upper))
        _evaluate_time_intervals(block, count)
        logs = get_row_pointer(block.sums, 0), log_total, log_mass, half_width
        apply_formula(_combine_logs, count, logs, (_get_columns(results, 0, first),))
        for k in range(len(factors)):
            rows, row = (block.d_sums, k) if k < SUM_COUNT else (block.features, k - SUM_COUNT)
            _copy_row(get_row_pointer(rows, row), _get_columns(factors, k, first), count, 0.0)
        if len(results) == 1:
            continue

        differentiate_geometry(basis, scratch.coefficients, count, block)
        d_centres = get_row_pointer(block.d_geometry, len(geometry))
        inputs = times, half_width, (d_lower, d_upper), d_centres
        partials = get_rows(_get_columns(results, 1, first), results.shape[1], 3)
        apply_formula(_compute_trial_partials, count, inputs, partials)
        for g in range(len(results) - 4):
            source = get_row_pointer(block.d_geometry, g)
            _copy_row(source, _get_columns(results, 4 + g, first), count, -scratch.d_geometry[g])


@jit_without_refcount
def _log_mean_survival(
    time: float, half_range: float, count: int, nodes: Points
) -> tuple[float, float, float]:
    """Return the log of the mean survival within `half_range` of `time`, and its partials in both.

    The table's rows from `_MEANS` receive each node's fraction of the mean, and the partials in
    each node's shape.
    """
    table, length = nodes.table, nodes.table.shape[1]
    lower, upper, log_mass, d_lower = get_rows(get_row_pointer(table, _LOWER), length, 4)
    probabilities, fractions = get_rows(get_row_pointer(table, _PROBABILITY), length, 2)
    total, d_time, d_half = -math.inf, 0.0, 0.0
    fill_row(get_row_pointer(table, _MEANS), 0.0, SUM_COUNT * length)
    fill_row(upper, math.inf, length)
    for k in range(len(RANGE_NODES) if half_range else 1):
        offset, weight = (RANGE_NODES[k], RANGE_WEIGHTS[k] / 2) if half_range else (0.0, 1.0)
        fill_row(lower, time + half_range * offset, length)
        _evaluate_time_intervals(nodes, count)
        log_term = _normalize_weights(probabilities, log_mass, count, fractions) + math.log(weight)
        total = np.logaddexp(total, log_term)
        fraction, derivative = math.exp(log_term - total), _compute_dot(fractions, d_lower, count)
        d_time += fraction * (derivative - d_time)
        d_half += fraction * (derivative * offset - d_half)
        for h in range(SUM_COUNT):
            mean, d_shape = get_row_pointer(table, _MEANS + h), get_row_pointer(nodes.d_sums, h)
            for j in range(count):
                mean[j] += fraction * ((fractions[j] * d_shape[j] if h else fractions[j]) - mean[j])
    return min(total, 0.0), d_time, d_half


@jit_without_refcount
def log_survival(
    basis: Basis,
    geometry: np.ndarray,
    outputs: np.ndarray,
    trials: np.ndarray,
    start: int,
    stop: int,
    scratch: Scratch,
    results: np.ndarray,
    d_outputs: np.ndarray,
) -> None:
    """Write log P(decision time > time) over all responses, with the layout of `log_density`.

    `d_outputs` receives the partials in `outputs`.
    """
    nodes, sum_count = scratch.nodes, _to_intp(SUM_COUNT)
    count, _ = _evaluate_nodes(basis, geometry, outputs, sum_count, scratch)
    for i in range(start, stop):
        if is_outside_support(trials[1, i], trials[2, i]):
            continue
        if i > start and trials[1, i] == trials[1, i - 1] and trials[2, i] == trials[2, i - 1]:
            for rows in (results, d_outputs):  # An RT bound or a deadline repeats across trials.
                for k in range(len(rows)):
                    rows[k, i] = rows[k, i - 1]
            continue
        value, d_time, d_half = _log_mean_survival(trials[1, i], trials[2, i], count, nodes)
        results[0, i], results[1, i], results[2, i], results[3, i] = value, 0.0, d_time, d_half
        means = get_row_pointer(nodes.table, _MEANS)
        _copy_row(means, get_row_pointer(nodes.d_sums, 0), nodes.d_sums.size, 0.0)
        for j in range(count):
            nodes.d_sums[0, j] -= nodes.table[_PROBABILITY, j]
        _sum_over_nodes(basis, sum_count, scratch)
        pack_coefficients(basis.counts, scratch.d_coefficients, d_outputs, i)
        for g in range(len(results) - 4):
            results[4 + g, i] = scratch.d_geometry[g]


@jit_without_refcount
def compute_cell_probabilities(
    basis: Basis,
    geometry: np.ndarray,
    outputs: np.ndarray,
    edges: np.ndarray,
    set_edges: bool,
    scratch: Scratch,
    out: np.ndarray,
) -> int:
    """Fill `out[k, node]` with the mass between `edges[k, node]` and `edges[k + 1, node]`.

    Return the node count. If `set_edges` is true, the inner edges are first set from this density's
    time distribution.
    """
    node_count, _ = _evaluate_nodes(basis, geometry, outputs, _to_intp(SUM_COUNT), scratch)
    table, sums = scratch.nodes.table, scratch.nodes.sums
    for k in range(len(out)):
        for j in range(node_count if set_edges and k + 1 < len(out) else 0):
            edges[k + 1, j] = convert_w_to_time(_CELL_EDGES[k], sums[1, j], sums[2, j])
        for j in range(node_count):
            table[_LOWER, j], table[_UPPER, j] = edges[k, j], edges[k + 1, j]
        _evaluate_time_intervals(scratch.nodes, node_count)
        for j in range(node_count):
            out[k, j] = table[_PROBABILITY, j] * exp(table[_VALUE, j])
    return node_count
