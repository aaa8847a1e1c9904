"""The density of the second stage of the two-stage model, with sigma = 1: a mixture of starts.

The first stage is described by `cue_angle`, its direction relative to the second stage's drift, and
by `cue_tau` and `cue_kappa`, its τ and κ. Results are conditional on the first stage not having
ended the trial.

The mixture is summed in the cue's frame, where two starts that are mirror images have one depth.
Each pass over a chunk of trials is a short loop, so that the processor overlaps its iterations.
"""

import math

import numpy as np

from pymc_cdm.kernels.circular import start
from pymc_cdm.kernels.circular.start import SHARED_TERM_COUNT
from pymc_cdm.kernels.circular.start_limits import (
    compute_leading_factors,
    compute_table_coordinates,
)
from pymc_cdm.kernels.core.jit import jit_helper, jit_inline, jit_kernel, jit_without_refcount
from pymc_cdm.kernels.core.rows import ROW_LENGTH, read_rows, write_rows
from pymc_cdm.kernels.core.vector_math import exp, log, sincos
from pymc_cdm.kernels.core.vectorization import Kernel, get_common_length
from pymc_cdm.kernels.two_stage.row_spline import RESULT_ROW, SPLINE_ROW_COUNT, build_row_spline
from pymc_cdm.kernels.two_stage.transform import (
    MIRROR_COUNTS,
    UPPER_ACROSS,
    UPPER_ALONG,
    UPPER_WEIGHTS,
    add_transform_partials,
    apply_chain_rule,
    compute_start,
    compute_start_transform,
    rotate_vector,
)

_UPPER_COUNT = len(MIRROR_COUNTS)

# The first row of each group in the buffer, after the spline's rows.
_ARGUMENTS = SPLINE_ROW_COUNT  # The kernel's arguments, and finally its results.
_SHARED_TERMS = _ARGUMENTS + 8
_FRAME = _SHARED_TERMS + SHARED_TERM_COUNT  # The cue angle's sine and cosine, and the vector κ.
_TRANSFORM = _FRAME + 4  # The results of `compute_start_transform`.
_STARTS = _TRANSFORM + 9  # The results of `compute_start` for each upper start.
_START = _STARTS + 3 * _UPPER_COUNT  # The same for the current start, and its depth and chord.
_SLOPES = _START + 5  # The partials of the current start's table coordinates.
_TERM = _SLOPES + 4  # Its weighted density, an exponent, and the leading term's partials.
_SCALE = _TERM + 5  # The log of the common factor of the sums.
# The total weight; the weighted start; and weighted partials in τ, the angle and the transform.
_SUMS = _SCALE + 1
_ROW_COUNT = _SUMS + 8

_TIME_AXIS, _DEPTH_AXIS, _CHORD_AXIS = range(3)
_set_coordinate, _evaluate_remainder = build_row_spline(start.REMAINDER_TABLE.transpose(1, 2, 0))

# Trials are sorted by τ, in four bins for each power of 2, so that a chunk reads a part of the
# table that fits in the L1 cache.
_BIN_SHIFT, _BIN_COUNT = 50, 48
_FIRST_BIN = int(np.float64(2.0**-10).view(np.int64)) >> _BIN_SHIFT


@jit_helper
def _sort_by_time(time: np.ndarray, threshold: np.ndarray, trial_count: int) -> np.ndarray:
    """Return the trial indices in approximate order of τ, by a counting sort."""
    bins, order = np.empty(trial_count, np.uintp), np.empty(trial_count, np.uintp)
    offsets = np.zeros(_BIN_COUNT + 1, np.uintp)
    for i in range(trial_count):
        tau = time[min(i, len(time) - 1)] / threshold[min(i, len(threshold) - 1)] ** 2
        leading_bits = int(np.float64(tau).view(np.int64)) >> _BIN_SHIFT
        index = min(max(leading_bits - _FIRST_BIN, 0), _BIN_COUNT - 1)
        bins[i] = index
        offsets[index + 1] += 1
    for index in range(_BIN_COUNT):
        offsets[index + 1] += offsets[index]
    for i in range(trial_count):
        order[offsets[bins[i]]] = i
        offsets[bins[i]] += 1
    return order


@jit_without_refcount
def _fill_shared_terms(buffer: np.ndarray) -> None:
    """Write the rows that depend on neither the starts nor the first stage's τ and κ."""
    for i in range(ROW_LENGTH):
        time, angle, drift, threshold, cue_angle = read_rows(buffer, _ARGUMENTS, i, 5)
        shared = start.compute_shared_terms(time, angle - cue_angle, drift, threshold)
        write_rows(buffer, _SHARED_TERMS, i, shared)
    for i in range(ROW_LENGTH):
        drift, threshold, cue_angle = read_rows(buffer, _ARGUMENTS + 2, i, 3)
        (sine, cosine), kappa = sincos(cue_angle), drift * threshold
        write_rows(buffer, _FRAME, i, (sine, cosine, kappa * cosine, -kappa * sine))
        _set_coordinate(buffer, _TIME_AXIS, i, read_rows(buffer, _SHARED_TERMS, i, 3)[2])
        write_rows(buffer, _SCALE, i, (-math.inf, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0))


@jit_without_refcount
def _fill_starts(buffer: np.ndarray) -> None:
    """Write the `_TRANSFORM` and `_STARTS` rows."""
    for i in range(ROW_LENGTH):
        transform, by_tau, by_kappa = compute_start_transform(
            *read_rows(buffer, _ARGUMENTS + 5, i, 2)
        )
        write_rows(buffer, _TRANSFORM, i, transform + by_tau + by_kappa)
    for point in range(_UPPER_COUNT):
        along, across = UPPER_ALONG[point], UPPER_ACROSS[point]
        for i in range(ROW_LENGTH):
            position = compute_start(along, across, read_rows(buffer, _TRANSFORM, i, 3))
            write_rows(buffer, _STARTS + 3 * point, i, position)


@jit_inline
def _compute_chord(buffer: np.ndarray, trial: int, x: float, y: float) -> float:
    """Return the squared distance from the start (`x`, `y`) to the exit."""
    sine, cosine = read_rows(buffer, _SHARED_TERMS, trial, 2)
    return (cosine - x) * (cosine - x) + (sine - y) * (sine - y)


@jit_inline
def _compute_factors(
    buffer: np.ndarray, trial: int, position: tuple, depth: float, chord: float
) -> tuple[float, ...]:
    """Return `compute_leading_factors`, with the drift's term for `position` in the exponent."""
    time_terms = read_rows(buffer, _SHARED_TERMS, trial, SHARED_TERM_COUNT)[10:]
    factor, exponent, d_tau, d_depth, d_chord = compute_leading_factors(time_terms, depth, chord)
    kappa_x, kappa_y = read_rows(buffer, _FRAME + 2, trial, 2)
    return factor, exponent - kappa_x * position[0] - kappa_y * position[1], d_tau, d_depth, d_chord


@jit_without_refcount
def _fill_scale(buffer: np.ndarray) -> None:
    """Write the largest exponent of any start to `_SCALE`, so that the sums cannot underflow."""
    for point in range(_UPPER_COUNT):
        for i in range(ROW_LENGTH):
            x, y = read_rows(buffer, _STARTS + 3 * point, i, 2)
            upper = _compute_factors(buffer, i, (x, y), 1.0, _compute_chord(buffer, i, x, y))[1]
            lower = _compute_factors(buffer, i, (x, -y), 1.0, _compute_chord(buffer, i, x, -y))[1]
            larger, (scale,) = upper if upper > lower else lower, read_rows(buffer, _SCALE, i, 1)
            write_rows(buffer, _SCALE, i, (larger if larger > scale else scale,))


@jit_without_refcount
def _select_start(buffer: np.ndarray, point: int) -> None:
    """Make the upper start number `point` the current one, and write what its depth determines."""
    for i in range(3 * ROW_LENGTH):
        write_rows(buffer, _START, i, read_rows(buffer, _STARTS + 3 * point, i, 1))
    for i in range(ROW_LENGTH):
        x, y = read_rows(buffer, _START, i, 2)
        depth, table_time = 1.0 - x * x - y * y, read_rows(buffer, _SHARED_TERMS, i, 3)[2]
        coordinate, slope, by_time = compute_table_coordinates(table_time, depth, 1.0)[0]
        write_rows(buffer, _START + 3, i, (depth,))
        write_rows(buffer, _SLOPES, i, (slope, by_time))
        write_rows(buffer, _TERM, i, (coordinate,))
    for i in range(ROW_LENGTH):
        _set_coordinate(buffer, _DEPTH_AXIS, i, read_rows(buffer, _TERM, i, 1)[0])


@jit_without_refcount
def _evaluate_start(buffer: np.ndarray, sign: float, weight: float) -> None:
    """Multiply the current start's y by `sign`, and write the `_TERM` rows for its `weight`."""
    for i in range(ROW_LENGTH):
        x, y = read_rows(buffer, _START, i, 2)
        chord = _compute_chord(buffer, i, x, sign * y)
        table_time = read_rows(buffer, _SHARED_TERMS, i, 3)[2]
        coordinate, slope, by_time = compute_table_coordinates(table_time, 1.0, chord)[1]
        write_rows(buffer, _START + 1, i, (sign * y,))
        write_rows(buffer, _START + 4, i, (chord,))
        write_rows(buffer, _SLOPES + 2, i, (slope, by_time))
        write_rows(buffer, _TERM, i, (coordinate,))
    for i in range(ROW_LENGTH):
        _set_coordinate(buffer, _CHORD_AXIS, i, read_rows(buffer, _TERM, i, 1)[0])
    _evaluate_remainder(buffer)
    for i in range(ROW_LENGTH):
        x, y, _, depth, chord = read_rows(buffer, _START, i, 5)
        write_rows(buffer, _TERM, i, _compute_factors(buffer, i, (x, y), depth, chord))
    for i in range(ROW_LENGTH):
        factor, exponent = read_rows(buffer, _TERM, i, 2)
        (scale,), (remainder,) = (
            read_rows(buffer, _SCALE, i, 1),
            read_rows(buffer, RESULT_ROW, i, 1),
        )
        # At short times, the rounding error of the difference could otherwise overflow.
        excess = exponent - scale
        excess = 0.0 if excess > 0.0 else excess
        write_rows(buffer, _TERM, i, (weight * factor * exp(excess + remainder),))


@jit_without_refcount
def _add_start(buffer: np.ndarray, along: float, across: float) -> None:
    """Add the current start, that of the point (`along`, `across`), to the sums."""
    for i in range(ROW_LENGTH):
        shared, term = read_rows(buffer, _SHARED_TERMS, i, 4), read_rows(buffer, _TERM, i, 5)
        d_tau, d_depth, d_chord = start.add_remainder_partials(
            shared,
            term[2:],
            read_rows(buffer, RESULT_ROW + 1, i, 3),
            read_rows(buffer, _SLOPES, i, 4),
        )
        weight, (sine, cosine) = term[0], shared[:2]
        x, y, _ = position = read_rows(buffer, _START, i, 3)
        kappa_x, kappa_y = read_rows(buffer, _FRAME + 2, i, 2)
        by_x = -weight * (2.0 * (d_depth * x + d_chord * (cosine - x)) + kappa_x)
        by_y = -weight * (2.0 * (d_depth * y + d_chord * (sine - y)) + kappa_y)
        sums = read_rows(buffer, _SUMS, i, 8)
        new_sums = (
            sums[0] + weight,
            sums[1] + weight * x,
            sums[2] + weight * y,
            sums[3] + weight * d_tau,
            sums[4] + 2.0 * weight * d_chord * (x * sine - y * cosine),
        )
        by_transform = add_transform_partials(sums[5:], along, across, position, by_x, by_y)
        write_rows(buffer, _SUMS, i, new_sums + by_transform)


@jit_without_refcount
def _fill_results(buffer: np.ndarray) -> None:
    """Overwrite the `_ARGUMENTS` rows with the log-mixture and its partials."""
    for i in range(ROW_LENGTH):
        shared = read_rows(buffer, _SHARED_TERMS, i, SHARED_TERM_COUNT)
        sums, (scale,) = read_rows(buffer, _SUMS, i, 8), read_rows(buffer, _SCALE, i, 1)
        cue_sine, cue_cosine = read_rows(buffer, _FRAME, i, 2)
        kappa, inv_total = shared[5] * shared[6], 1.0 / sums[0]
        # The exit and the mean start, in the drift's frame.
        cosine, sine = rotate_vector(shared[1], shared[0], cue_sine, cue_cosine)
        x, y = rotate_vector(sums[1] * inv_total, sums[2] * inv_total, cue_sine, cue_cosine)
        value = scale + shared[9] + kappa * cosine + log(sums[0] * shared[12])
        value = value if sums[0] > 0.0 else math.nan
        d_time, d_drift, d_threshold = start.convert_partials(
            shared, sums[3] * inv_total, cosine - x
        )
        by_angle = sums[4] * inv_total
        by_tau = apply_chain_rule(sums[5:], read_rows(buffer, _TRANSFORM + 3, i, 3))
        by_kappa = apply_chain_rule(sums[5:], read_rows(buffer, _TRANSFORM + 6, i, 3))
        impossible = start.is_impossible_time(shared)
        results = (
            -math.inf if impossible else value,
            0.0 if impossible else d_time,
            0.0 if impossible else by_angle - kappa * sine,
            0.0 if impossible else d_drift,
            0.0 if impossible else d_threshold,
            0.0 if impossible else kappa * y - by_angle,
            0.0 if impossible else by_tau * inv_total,
            0.0 if impossible else by_kappa * inv_total,
        )
        write_rows(buffer, _ARGUMENTS, i, results)


@jit_kernel
def _log_density(columns: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return the log-mixture and its partials for all trials, as a (1 + argument, trial) matrix."""
    trial_count = get_common_length(columns)
    results = np.empty((len(columns) + 1, trial_count))
    order = _sort_by_time(columns[0], columns[3], trial_count)
    storage = np.empty(_ROW_COUNT * ROW_LENGTH + 8)
    buffer = storage[-np.intp(storage.ctypes.data) % 64 // 8 :]  # Aligned to a cache line.
    for first in range(0, trial_count, ROW_LENGTH):
        for k in range(len(columns)):
            column = columns[k]
            for i in range(ROW_LENGTH):  # The last trial pads the last chunk.
                trial = order[np.uintp(min(first + i, trial_count - 1))]
                value = column[trial if column.size > 1 else np.uintp(0)]
                write_rows(buffer, _ARGUMENTS + k, i, (value,))
        _fill_shared_terms(buffer)
        _fill_starts(buffer)
        _fill_scale(buffer)
        for point in range(_UPPER_COUNT):
            _select_start(buffer, point)
            for mirror in range(MIRROR_COUNTS[point]):
                sign = -1.0 if mirror else 1.0
                _evaluate_start(buffer, sign, UPPER_WEIGHTS[point])
                _add_start(buffer, UPPER_ALONG[point], sign * UPPER_ACROSS[point])
        _fill_results(buffer)
        for k in range(len(results)):
            for i in range(min(ROW_LENGTH, trial_count - first)):
                (value,) = read_rows(buffer, _ARGUMENTS + k, i, 1)
                results[k, order[np.uintp(first + i)]] = value
    return results


# log p(time, angle) and its partials. `angle` is relative to the second stage's drift.
log_density = Kernel(
    __name__,
    "log_density",
    ("time", "angle", "drift", "threshold", "cue_angle", "cue_tau", "cue_kappa"),
    _log_density,
)
