"""The survival function from any start by its Bessel series, where double precision suffices.

With a start z = x + iy in the unit disc, r = |z|, and j the k-th zero of J_n:

    S = exp(−κx) Σ_n ε_n I_n(κ) Re(zⁿ) Σ_k j J_n(jr) / (rⁿ J_{n+1}(j)) · exp(−ρτ) / ρ

where ρ = (j² + κ²)/2, ε_0 = 1 and ε_n = 2. The series suffers cancellation at short times and for
drifts that point away from the start, so each sum is computed with an error estimate.
"""

import math

import numpy as np
from scipy.special import jn_zeros, jv

from pymc_cdm.kernels.circular.density import SLOWEST_DECAY
from pymc_cdm.kernels.circular.girsanov import compute_log_bessel
from pymc_cdm.kernels.core.jit import jit_helper, jit_inline, jit_kernel
from pymc_cdm.kernels.core.vector_math import exp

_MAX_BESSEL_ZERO = 30.0
_ORDER_COUNT = 25  # The first zero of J_25 is above 30.
_CHEBYSHEV_TERMS = 30  # Enough Chebyshev terms in r² to reach rounding error at that zero.
TOLERANCE = 1e-7


def _compute_modes() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each term's order n, its decay rate j²/2, and its Chebyshev coefficients.

    Each column of coefficients approximates a term's radial function divided by 1 − r², in 2r² − 1.
    """
    pairs = sorted(
        (j, n) for n in range(_ORDER_COUNT) for j in jn_zeros(n, 10) if j < _MAX_BESSEL_ZERO
    )
    j, n = map(np.array, zip(*pairs, strict=True))

    def evaluate_radial(x: np.ndarray) -> np.ndarray:
        r = np.sqrt((x[:, None] + 1) / 2)
        return np.where(n, 2, 1) * j * jv(n, j * r) / (r**n * jv(n + 1, j) * (1 - r * r))

    return (
        n,
        j * j / 2,
        np.polynomial.chebyshev.chebinterpolate(evaluate_radial, _CHEBYSHEV_TERMS - 1),
    )


MODE_ORDERS, MODE_DECAYS, RADIAL_COEFFICIENTS = _compute_modes()
ROUNDING_ERRORS = 1e-14 * np.abs(RADIAL_COEFFICIENTS).sum(axis=0)
WORK_SHAPE = (3, len(MODE_ORDERS))


@jit_kernel
def evaluate_chebyshev(
    coefficients: np.ndarray,
    point: float,
    term_count: int,
    value: np.ndarray,
    derivative: np.ndarray,
) -> None:
    """Write the values and derivatives at `point` of `term_count` Chebyshev series on [0, 1].

    Each column of `coefficients` is one series.
    """
    x = 2.0 * point - 1.0
    previous, current, d_previous, d_current = x, 1.0, 2.0, 0.0
    for k in range(term_count):
        value[k] = derivative[k] = 0.0
    for degree in range(len(coefficients)):
        for k in range(term_count):
            value[k] += current * coefficients[degree, k]
        for k in range(term_count):
            derivative[k] += d_current * coefficients[degree, k]
        d_previous, d_current = d_current, 4.0 * current + 2.0 * x * d_current - d_previous
        previous, current = current, 2.0 * x * current - previous


@jit_inline
def fill_bessel_ratios(x: float, max_order: int, ratio: np.ndarray) -> None:
    """Write I_n(x)/I_0(x) to `ratio`, for n up to `max_order`. The next element is overwritten."""
    # The backward recurrence damps its starting error by exp(−(N² − n²)/x).
    successive_ratio = 0.0
    for n in range(max_order + 5 + int(math.sqrt(30.0 * abs(x))), 0, -1):
        successive_ratio = x / (2.0 * n + x * successive_ratio)
        ratio[min(n, max_order + 1)] = successive_ratio
    ratio[0] = 1.0
    for n in range(1, max_order + 1):
        ratio[n] *= ratio[n - 1]


@jit_helper
def expand_survival(
    tau: float, kappa: float, r_squared: float, work: np.ndarray, coefficients: np.ndarray
) -> tuple[int, float, float]:
    """Expand S as exp(log_scale − κx) Σ_n `coefficients[0, n]` Re(zⁿ), for starts of one radius.

    Return the number of orders, `log_scale`, and the error of the sum, which may be infinite. The
    next three rows of `coefficients` give the partials in τ, κ and r², at a fixed κx and a fixed
    Re(zⁿ). The last row is overwritten, and `work` is a buffer of `WORK_SHAPE`.
    """
    if tau < 0.05 or abs(kappa) > 1000.0:
        return 0, 0.0, math.inf
    radial, derivative, decayed, ratio = work[0], work[1], work[2], coefficients[-1]
    term_count = order_count = 2
    while (
        term_count < len(MODE_DECAYS) and (MODE_DECAYS[term_count - 1] - SLOWEST_DECAY) * tau < 36.0
    ):
        term_count, order_count = term_count + 1, max(order_count, MODE_ORDERS[term_count] + 1)
    evaluate_chebyshev(RADIAL_COEFFICIENTS, r_squared, term_count, radial, derivative)
    for k in range(term_count):
        decayed[k] = exp((SLOWEST_DECAY - MODE_DECAYS[k]) * tau)
    fill_bessel_ratios(kappa, order_count, ratio)
    for row in range(4):
        for n in range(order_count):
            coefficients[row, n] = 0.0

    error, inv_depth = 0.0, 1.0 / (1.0 - r_squared)
    for k in range(term_count):
        n = MODE_ORDERS[k]
        inv_rate = 1.0 / (MODE_DECAYS[k] + 0.5 * kappa * kappa)
        weight = decayed[k] * inv_rate
        term = weight * radial[k]
        d_bessel = 0.5 * (ratio[abs(n - 1)] + ratio[n + 1])
        coefficients[0, n] += term * ratio[n]
        coefficients[1, n] -= decayed[k] * radial[k] * ratio[n]
        coefficients[2, n] += term * (d_bessel - ratio[n] * kappa * (inv_rate + tau))
        coefficients[3, n] += (weight * derivative[k] - term * inv_depth) * ratio[n]
        error += weight * ROUNDING_ERRORS[k]
    log_scale = compute_log_bessel(kappa)[0] - (SLOWEST_DECAY + 0.5 * kappa * kappa) * tau
    # Truncation error: each omitted term is at most a few thousand times its weight.
    return order_count, log_scale - math.log(inv_depth), error + 1e4 * weight


@jit_inline
def sum_expansion(
    coefficients: np.ndarray, order_count: int, kappa: float, x: float, y: float
) -> tuple[float, ...]:
    """Return an expansion's sum at the start (`x`, `y`), and the partials of its log-function.

    The partials are in τ, κ, `x` and `y`.
    """
    total, by_tau = coefficients[0, 0], coefficients[1, 0]
    by_kappa, by_square = coefficients[2, 0], coefficients[3, 0]
    real, imaginary, by_x, by_y = 1.0, 0.0, 0.0, 0.0
    for n in range(1, order_count):
        by_x += n * coefficients[0, n] * real
        by_y -= n * coefficients[0, n] * imaginary
        real, imaginary = real * x - imaginary * y, real * y + imaginary * x
        total += coefficients[0, n] * real
        by_tau += coefficients[1, n] * real
        by_kappa += coefficients[2, n] * real
        by_square += coefficients[3, n] * real
    inv_total = 1.0 / total
    return (
        total,
        by_tau * inv_total,
        by_kappa * inv_total - x,
        (by_x + 2.0 * x * by_square) * inv_total - kappa,
        (by_y + 2.0 * y * by_square) * inv_total,
    )
