"""The surrogate likelihood: a smooth local regression of each trial's simulated likelihood."""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_kernel, jit_without_refcount
from pymc_cdm.kernels.core.vector_math import log
from pymc_cdm.kernels.core.vectorization import cast_read_only

_MIN_LOG_ARGUMENT = 0.25  # Below this value, the logarithm is extrapolated linearly.


@jit_without_refcount
def _add_product(total: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for j in range(len(total)):
        total[j] += first[j] * second[j]


@jit_without_refcount
def _evaluate_regression(
    columns: np.ndarray, coefficients: np.ndarray, start: int | np.intp, out: np.ndarray
) -> None:
    """Add the value and partials of the trials from `start` on to a zeroed `out`."""
    parameter_count, value, derivative, offset = len(columns) - 2, out[0], out[1], 3
    for a in range(parameter_count):
        linear, partial = coefficients[offset, start:], out[3 + a]
        for j in range(len(value)):
            partial[j] = linear[j]
        _add_product(value, linear, columns[2 + a])
        for b in range(a + 1):
            _add_product(partial, coefficients[offset + 1 + b, start:], columns[2 + b])
            _add_product(out[3 + b], coefficients[offset + 1 + b, start:], columns[2 + a])
        offset += a + 2
    # By Euler's theorem, `value` becomes 2·(q − its constant term).
    for a in range(parameter_count):
        _add_product(value, out[3 + a], columns[2 + a])
    base_value, power = coefficients[0, start:], coefficients[1, start:]
    constant = coefficients[2, start:]
    for j in range(len(value)):
        ratio = 1.0 + power[j] * (constant[j] + 0.5 * value[j])
        clipped = max(ratio, _MIN_LOG_ARGUMENT)
        derivative[j] = 1.0 / clipped
        value[j] = base_value[j] + (log(clipped) + (ratio - clipped) * derivative[j]) / power[j]
    for a in range(parameter_count):
        partial = out[3 + a]
        for j in range(len(value)):
            partial[j] *= derivative[j]
    for j in range(len(value)):
        derivative[j] = 0.0


@jit_without_refcount
def _compute_penalty(whitening: np.ndarray, state: np.ndarray) -> None:
    """Write the extrapolation penalty and its partials at `state[0]` to `state[1]`."""
    parameter_count, norm_squared = len(whitening) - 1, 0.0
    for b in range(parameter_count + 1):
        state[1, b] = 0.0
    for a in range(1, parameter_count + 1):
        z = whitening[a, 0]
        for b in range(parameter_count):
            z += whitening[a, b + 1] * state[0, b]
        for b in range(1, parameter_count + 1):
            state[1, b] += z * whitening[a, b]
        norm_squared += z * z
    excess = max(math.sqrt(norm_squared) - whitening[0, 0], 0.0)
    state[1, 0] = excess * excess * excess / 3
    for b in range(1, parameter_count + 1):
        state[1, b] *= excess * excess / math.sqrt(norm_squared) if excess else 0.0


@jit_kernel
def evaluate_surrogate(
    columns: np.ndarray,
    row: np.ndarray,
    sizes: np.ndarray,
    whitening: np.ndarray,
    times: np.ndarray,
    coefficients: np.ndarray,
) -> np.ndarray:
    """Return a row of values, followed by a row of partials for each row of `columns`.

    The rows of `columns` are the trial index, the time and the parameters.

    `coefficients[k, :, trial]` holds a base value, a power λ, and the coefficients of a quadratic q
    in (1, parameters), in the order of `np.tril_indices`. The value is the base plus log(1 + λq)/λ.
    A time of NaN selects the density, k = 0. A time of `times[k − 1, trial]` selects the survival
    there.

    `whitening[row[trial]]` maps (1, parameters) to whitened coordinates, and its element [0, 0] is
    the radius of the simulated region. At a distance e beyond it, a penalty of e³/3 is divided
    among the row's `sizes[row]` trials. It dominates any quadratic far away, but initially has no
    more curvature than the posterior, so the steps of NUTS remain stable.
    """
    parameter_count, trial_count = len(columns) - 2, columns.shape[1]
    out, form_index, in_order = (
        np.zeros((parameter_count + 3, trial_count)),
        np.zeros(trial_count, np.int64),
        True,
    )
    for j in range(trial_count):
        for k in range(len(times)):
            form_index[j] = (
                k + 1 if times[k, int(columns[0, j])] == columns[1, j] else form_index[j]
            )
        in_order &= columns[0, j] == columns[0, 0] + j and form_index[j] == form_index[0]
    if trial_count and in_order:
        _evaluate_regression(columns, coefficients[form_index[0]], int(columns[0, 0]), out)
    else:
        gathered = np.empty((coefficients.shape[1], trial_count))
        for term in range(len(gathered)):
            for j in range(trial_count):
                gathered[term, j] = coefficients[form_index[j], term, int(columns[0, j])]
        _evaluate_regression(columns, cast_read_only(gathered), np.intp(0), out)

    # The penalty is cached per row, because a row's trials share their parameters.
    states = np.empty((len(whitening), 2, parameter_count + 1))
    has_state = np.zeros(len(whitening), np.bool_)
    for j in range(trial_count):
        time, row_index = columns[1, j], row[int(columns[0, j])]
        if math.isnan(time):
            is_cached, has_state[row_index] = has_state[row_index], True
            for b in range(parameter_count):
                is_cached &= states[row_index, 0, b] == columns[2 + b, j]
                states[row_index, 0, b] = columns[2 + b, j]
            if not is_cached:
                _compute_penalty(whitening[row_index], states[row_index])
            if states[row_index, 1, 0] > 0:
                out[0, j] -= states[row_index, 1, 0] / sizes[row_index]
                for b in range(parameter_count):
                    out[3 + b, j] -= states[row_index, 1, 1 + b] / sizes[row_index]
        elif time <= 0 or time == math.inf or not form_index[j]:
            out[0, j] = 0.0 if time <= 0 else (-math.inf if time == math.inf else math.nan)
            for b in range(parameter_count):
                out[3 + b, j] = 0.0
    return out
