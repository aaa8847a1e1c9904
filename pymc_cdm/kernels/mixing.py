"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al., 2021) of many elements.

The values equal ArviZ's. Each element is sorted once, and autocovariances are computed only up to
the lag at which Geyer's sequence ends.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numba
import numpy as np
from scipy import special

from pymc_cdm.kernels.core.jit import jit_kernel, jit_without_refcount

TAIL_PROBABILITY = 0.05
_MIN_DRAWS = 4
_BLOCK_SIZE = 32  # In elements, whose draws then stay in the processor's cache.
_jit_reduction = partial(jit_without_refcount, fastmath={"contract", "reassoc"})


class Mixing(NamedTuple):
    """The R-hat, bulk ESS and tail ESS of each element."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def compute_mixing(draws: np.ndarray, threads: int | None = None) -> Mixing:
    """Return the diagnostics of each element of `draws`, of shape (chain, draw, element).

    R-hat is the larger of the bulk and the folded statistic, and one chain is enough for it. A
    constant element has an R-hat of NaN and the ESS of independent draws. All three are NaN for an
    element with a NaN, or with fewer than 4 draws a chain. `threads` defaults to all cores.
    """
    chain_count, draw_count, element_count = draws.shape
    results = np.full((element_count, 3), np.nan)
    if draw_count < _MIN_DRAWS:
        return Mixing(*results.T)
    size = chain_count * (draw_count // 2 * 2)
    ranks = np.arange(2 * size - 1) / 2 + 1  # Tied draws have whole or half ranks.
    scores = special.ndtri((ranks - 3 / 8) / (size + 1 / 4))

    def process_block(start: int) -> None:
        block = slice(start, start + _BLOCK_SIZE)
        rows = np.array(draws[..., block].reshape(chain_count * draw_count, -1).T, float, order="C")
        _compute_block(rows, rows.argsort(), chain_count, scores, results[block])

    with ThreadPoolExecutor(threads or numba.config.NUMBA_NUM_THREADS) as pool:
        apply = pool.map if element_count > _BLOCK_SIZE else map
        list(apply(process_block, range(0, element_count, _BLOCK_SIZE)))
    return Mixing(*results.T)


@_jit_reduction
def _sum_lagged_products(halves: np.ndarray, lag: np.int64) -> float:
    total = 0.0
    for half in range(len(halves)):
        early, late = halves[half], halves[half, lag:]
        for i in range(len(late)):
            total += early[i] * late[i]
    return total


@_jit_reduction
def _centre_halves(halves: np.ndarray) -> tuple[float, float]:
    """Subtract each row's mean. Return the rows' mean variance, and the variance of their means."""
    count, length = halves.shape
    mean_sum = mean_square_sum = 0.0
    for half in range(count):
        row, total = halves[half], 0.0
        for i in range(length):
            total += row[i]
        mean = total / length
        for i in range(length):
            row[i] -= mean
        mean_sum += mean
        mean_square_sum += mean * mean
    within = _sum_lagged_products(halves, np.int64(0)) / (count * (length - 1))
    return within, (mean_square_sum - mean_sum**2 / count) / (count - 1)


@jit_without_refcount
def _compute_r_hat(within: float, between: float, length: int) -> float:
    return math.sqrt(between / within + (length - 1) / length)


@jit_without_refcount
def _compute_ess(halves: np.ndarray, within: float, between: float) -> float:
    """Return the ESS of the centred `halves`, by Geyer's initial monotone sequence."""
    length, size = halves.shape[1], halves.size
    variance = within * (length - 1) / length + between
    if variance == 0:
        return size
    lag, even, pair_sum, smallest_pair = np.int64(1), 1.0, 0.0, math.inf
    pair = even + 1 - (within - _sum_lagged_products(halves, lag) / size) / variance
    while lag < length - 3 and pair > 0:
        smallest_pair = min(smallest_pair, pair)
        pair_sum += smallest_pair
        lag += 2
        even = 1 - (within - _sum_lagged_products(halves, lag - 1) / size) / variance
        pair = even + 1 - (within - _sum_lagged_products(halves, lag) / size) / variance
    last_term = even if even > 0 or pair >= 0 else 0.0
    return size / max(2 * pair_sum - 1 + last_term, 1 / math.log10(size))


@jit_without_refcount
def _assign_scores(
    values: np.ndarray, indices: np.ndarray, scores: np.ndarray, output: np.ndarray
) -> None:
    """Write the normal score of each of the sorted `values` to its index in `output`."""
    first = 0
    for last in range(len(values)):
        if last + 1 == len(values) or values[last + 1] != values[last]:
            for i in range(first, last + 1):
                output[indices[i]] = scores[first + last]
            first = last + 1


@jit_without_refcount
def _fold_sorted(
    values: np.ndarray, indices: np.ndarray, distances: np.ndarray, distance_indices: np.ndarray
) -> None:
    """Sort the distances from the median, by merging the two halves of the sorted `values`."""
    size = len(values)
    below, above = size // 2 - 1, size // 2
    median = (values[below] + values[above]) / 2
    for i in range(size):
        is_above = below < 0 or (above < size and values[above] - median < median - values[below])
        source = above if is_above else below
        distances[i], distance_indices[i] = abs(values[source] - median), indices[source]
        above += is_above
        below -= 1 - is_above


@jit_kernel
def _compute_block(
    rows: np.ndarray, orders: np.ndarray, chain_count: int, scores: np.ndarray, results: np.ndarray
) -> None:
    """Write the three diagnostics of each row, whose `orders` sort its concatenated chains."""
    total_count = rows.shape[1]
    draw_count = total_count // chain_count
    length = draw_count // 2
    size = 2 * chain_count * length
    split_indices = np.empty(total_count, np.int64)  # The middle draw of an odd chain has -1.
    for i in range(total_count):
        chain, draw = divmod(i, draw_count)
        index = 2 * length * chain + draw - (draw > length) * (draw_count % 2)
        split_indices[i] = -1 if draw_count % 2 and draw == length else index
    values, distances, series = np.empty(size), np.empty(size), np.empty(size)
    indices, distance_indices = np.empty(size, np.int64), np.empty(size, np.int64)
    halves = series.reshape(2 * chain_count, length)
    for element in range(len(rows)):
        row, order, count = rows[element], orders[element], 0
        if math.isnan(row[order[-1]]):
            continue
        for i in order:
            if split_indices[i] >= 0:
                values[count], indices[count] = row[i], split_indices[i]
                count += 1
        _assign_scores(values, indices, scores, series)
        within, between = _centre_halves(halves)
        r_hat = _compute_r_hat(within, between, length)
        results[element, 1] = _compute_ess(halves, within, between)

        _fold_sorted(values, indices, distances, distance_indices)
        _assign_scores(distances, distance_indices, scores, series)
        within, between = _centre_halves(halves)
        folded_r_hat = _compute_r_hat(within, between, length)
        results[element, 0] = folded_r_hat if folded_r_hat > r_hat else r_hat

        ess_tail = math.inf
        for probability in (TAIL_PROBABILITY, 1 - TAIL_PROBABILITY):
            quantile = row[order[int(probability * (total_count - 1))]]
            for i in range(size):
                series[indices[i]] = values[i] <= quantile
            within, between = _centre_halves(halves)
            ess_tail = min(ess_tail, _compute_ess(halves, within, between))
        results[element, 2] = ess_tail
