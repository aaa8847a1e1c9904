"""The distribution function from any start at short times, by inversion of its Laplace transform.

With a start z = x + iy in the unit disc, r = |z|, q = √(2λ + κ²), ε_0 = 1 and ε_n = 2, the
transform of the CDF in τ is

    exp(−κx) Σ_n ε_n I_n(κ) Re(zⁿ) I_n(rq) / (rⁿ I_n(q) λ)

The contour is the parabola λ = s²/(2τ) with s = c + iu. The integrand is close to a normal density
in u if c is at its saddle point, so the midpoint rule has a small relative error far into the tail.
"""

import math

import numpy as np

from pymc_cdm.kernels.circular.girsanov import compute_log_bessel
from pymc_cdm.kernels.circular.start_series import fill_bessel_ratios
from pymc_cdm.kernels.core.jit import jit_helper, jit_inline, jit_without_refcount
from pymc_cdm.kernels.core.rows import ROW_LENGTH, read_rows, write_rows
from pymc_cdm.kernels.core.vector_math import exp, sincos

# The poles lie at Re s = 0 and contribute exp(−2πc/step), which is at most 3e-14.
_NODE_COUNT, _STEP, _MIN_ABSCISSA = ROW_LENGTH // 2, 0.546, 2.7
# Outside these limits, the recurrence is long or the sum over n suffers cancellation.
_MIN_TAU, _MAX_TAU, _MAX_KAPPA, _MAX_DECAY = 1e-6, 0.25, 30.0, 12.5
MAX_ORDER_COUNT = 64
_ROUNDING_ERROR = 4e-15

# The first row of each group in the buffer. A complex number takes two rows. The first half of a
# row belongs to the nodes of I_n(rq), and the second half to those of I_n(q).
_RECURRENCE = 0  # 2/q, the radius, the sum for normalization, and the two latest values.
_FACTORS = _RECURRENCE + 9  # The weight, λ, 1/λ and q/2 of each node.
_TERMS = _FACTORS + 8
_VALUES = _TERMS + 5  # I_n(rq)/rⁿ for each n, up to a factor.
BUFFER_SIZE = (_VALUES + 2 * MAX_ORDER_COUNT + 4) * ROW_LENGTH


@jit_inline
def _multiply(left: tuple, right: tuple) -> tuple[float, float]:
    return left[0] * right[0] - left[1] * right[1], left[0] * right[1] + left[1] * right[0]


@jit_inline
def _invert(z: tuple) -> tuple[float, float]:
    inv_norm = 1.0 / (z[0] * z[0] + z[1] * z[1])
    return z[0] * inv_norm, -z[1] * inv_norm


@jit_without_refcount
def _fill_nodes(buffer: np.ndarray, abscissa: float, tau: float, kappa: float, r: float) -> None:
    """Write the `_FACTORS`, before their normalization, and start the recurrence."""
    for i in range(_NODE_COUNT):
        s = abscissa, _STEP * (np.float64(np.int32(i)) + 0.5)
        square = _multiply(s, s)
        rate = 0.5 * square[0] / tau, 0.5 * square[1] / tau
        real = rate[0] + 0.5 * kappa * kappa
        q_real = math.sqrt(math.sqrt(real * real + rate[1] * rate[1]) + real)
        half_q = 0.5 * q_real, 0.5 * rate[1] / q_real
        magnitude = 2.0 * _STEP / math.pi * exp(0.5 * square[0] - (1.0 - r) * q_real)
        sine, cosine = sincos(0.5 * square[1] - 2.0 * (1.0 - r) * half_q[1])
        weight = _multiply((magnitude * cosine, magnitude * sine), _invert(s))
        write_rows(buffer, _FACTORS, i, weight + rate + _invert(rate) + half_q)
        state = 1.0, 0.0, 1.0, 0.0, 0.0, 0.0
        write_rows(buffer, _RECURRENCE, i, (*_invert(half_q), r, *state))
        write_rows(buffer, _RECURRENCE, i + _NODE_COUNT, (*_invert(half_q), 1.0, *state))


@jit_without_refcount
def _fill_bessel_functions(buffer: np.ndarray, first_order: int, order_count: int) -> None:
    """Write the `_VALUES` up to `order_count` by Miller's recurrence, and normalize the weights."""
    for n in range(first_order, 0, -1):
        for i in range(ROW_LENGTH):
            state = read_rows(buffer, _RECURRENCE, i, 9)
            r, current = state[2], state[5:7]
            product = _multiply(state[:2], current)
            lower = n * product[0] + r * r * state[7], n * product[1] + r * r * state[8]
            total = lower[0] + r * state[3], lower[1] + r * state[4]
            write_rows(buffer, _RECURRENCE + 3, i, total + lower + current)
        if n <= order_count + 1:
            for i in range(2 * ROW_LENGTH):
                write_rows(buffer, _VALUES + 2 * n - 2, i, read_rows(buffer, _RECURRENCE + 5, i, 1))
    for i in range(_NODE_COUNT):
        # exp(z) = I_0(z) + 2 Σ I_n(z).
        inner = read_rows(buffer, _RECURRENCE + 3, i, 4)
        outer = read_rows(buffer, _RECURRENCE + 3, i + _NODE_COUNT, 4)
        ratio = _multiply(
            (2.0 * outer[0] - outer[2], 2.0 * outer[1] - outer[3]),
            _invert((2.0 * inner[0] - inner[2], 2.0 * inner[1] - inner[3])),
        )
        write_rows(buffer, _FACTORS, i, _multiply(read_rows(buffer, _FACTORS, i, 2), ratio))


@jit_without_refcount
def _integrate_order(buffer: np.ndarray, order: int) -> tuple[float, ...]:
    """Return the inverse transform of one order, and four related sums.

    They are its derivative in τ, its integral over τ, its derivative in r², and its error.
    """
    for i in range(3 * ROW_LENGTH + _NODE_COUNT):  # Constant rows let the next loop vectorise.
        write_rows(buffer, _RECURRENCE, i, read_rows(buffer, _VALUES + 2 * order, i, 1))
    for i in range(_NODE_COUNT):
        factors, inner = read_rows(buffer, _FACTORS, i, 8), read_rows(buffer, _RECURRENCE, i, 4)
        outer = read_rows(buffer, _RECURRENCE, i + _NODE_COUNT, 2)
        weight = _multiply(factors[:2], _invert(outer))
        term = _multiply(weight, inner[:2])
        terms = (
            term[0],
            _multiply(term, factors[2:4])[0],
            _multiply(term, factors[4:6])[0],
            _multiply(_multiply(weight, inner[2:]), factors[6:])[0],
            abs(term[0]) + abs(term[1]),
        )
        write_rows(buffer, _TERMS, i, terms)
    value = by_tau = integral = by_square = magnitude = 0.0
    for i in range(_NODE_COUNT):
        terms = read_rows(buffer, _TERMS, i, 5)
        value, by_tau, integral = value + terms[0], by_tau + terms[1], integral + terms[2]
        by_square, magnitude = by_square + terms[3], magnitude + terms[4]
    return value, by_tau, integral, by_square, _ROUNDING_ERROR * magnitude + terms[4]


@jit_helper
def expand_cdf(
    tau: float, kappa: float, r_squared: float, buffer: np.ndarray, coefficients: np.ndarray
) -> tuple[int, float, float]:
    """Expand the CDF as `start_series.expand_survival` does the survival function.

    `buffer` has `BUFFER_SIZE` elements.
    """
    decay = 0.5 * kappa * kappa * tau
    if not (_MIN_TAU <= tau <= _MAX_TAU and abs(kappa) <= _MAX_KAPPA and decay <= _MAX_DECAY):
        return 0, 0.0, math.inf
    r, ratio = math.sqrt(r_squared), coefficients[-1]
    max_order = 11 + int(math.sqrt(80.0 * abs(kappa)))
    fill_bessel_ratios(kappa, max_order, ratio)
    # The sum over orders can be smaller than its first term by a factor of exp(−2κ).
    order_count, power, min_term = 2, r, max(1e-11 * exp(-2.0 * abs(kappa)), 1e-16)
    while order_count < max_order and abs(ratio[order_count - 1]) * power > min_term:
        order_count, power = order_count + 1, power * r

    abscissa = math.sqrt(_MIN_ABSCISSA**2 + max((1.0 - r) ** 2 / tau - 2.0 * decay, 0.0))
    _fill_nodes(buffer, abscissa, tau, kappa, r)
    # |I_n(q)/I_0(q)| is about exp(−n² Re(1/q)/2). Nodes with a smaller Re(1/q) have little weight.
    argument = max(math.sqrt(abscissa * abscissa + 2.0 * decay), 10.0) / math.sqrt(tau)
    first_order = 8 + int(math.sqrt(order_count * order_count + 64.0 * argument))
    _fill_bessel_functions(buffer, first_order, order_count)

    error, power = exp(-2.0 * math.pi / _STEP * abscissa - decay), 1.0
    for n in range(order_count):
        value, by_tau, integral, by_square, order_error = _integrate_order(buffer, n)
        multiplicity = 2.0 if n else 1.0
        weight, d_weight = multiplicity * ratio[n], 0.5 * (ratio[abs(n - 1)] + ratio[n + 1])
        coefficients[0, n], coefficients[1, n] = weight * value, weight * by_tau
        by_kappa = weight * kappa * (integral - tau * value)
        coefficients[2, n] = by_kappa + multiplicity * d_weight * value
        coefficients[3, n] = weight * by_square
        error, power = error + abs(weight) * power * order_error, power * r
    return order_count, compute_log_bessel(kappa)[0], error
