"""The survival function from any start, and the averages and mixtures over starts, in JAX.

As in the numba version, the Bessel series is used where it is accurate. Elsewhere the density is
integrated over angles and over the smaller tail in time.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pymc_cdm.kernels.circular import spread, start
from pymc_cdm.kernels.circular.density import SLOWEST_DECAY
from pymc_cdm.kernels.circular.start_series import (
    MODE_DECAYS,
    MODE_ORDERS,
    RADIAL_COEFFICIENTS,
    ROUNDING_ERRORS,
    TOLERANCE,
)
from pymc_cdm.kernels.circular.start_survival import ANGLE_COUNT, LOG_CUTOFF, evaluate_envelope
from pymc_cdm.kernels.jax.formulas import JaxFunction, translate_kernel, translate_to_jax
from pymc_cdm.kernels.jax.gradients import add_autodiff_partials, attach_custom_jvp, log_sum_exp
from pymc_cdm.kernels.jax.quadrature import log_integral
from pymc_cdm.kernels.two_stage.starts import POINTS, WEIGHTS
from pymc_cdm.kernels.two_stage.transform import (
    compute_start,
    compute_start_transform,
    rotate_vector,
)

# The midpoint rule on these angles gives I_n(κ) to 1e-16 of I_0(κ), up to this κ.
_MIDPOINT_ANGLES, _MAX_KAPPA = (np.arange(64) + 0.5) * math.pi / 64, 100.0
_HARMONICS = np.cos(np.outer(_MIDPOINT_ANGLES, MODE_ORDERS)) / len(_MIDPOINT_ANGLES)

# The spread's series has higher orders, which need more angles.
_SPREAD_ANGLES = (np.arange(80) + 0.5) * math.pi / 80

_density = translate_kernel(start.log_density)


def _compute_real_powers(double_mean: jax.Array, norm: jax.Array | float, count: int) -> jax.Array:
    """Return Re(zⁿ) for n < `count` on a new last axis, given 2 Re z and |z|².

    For |z| = 1, these are the Chebyshev polynomials T_n(Re z).
    """

    def advance_recurrence(pair: tuple, _: None) -> tuple:
        return (pair[1], double_mean * pair[1] - norm * pair[0]), pair[0]

    return lax.scan(
        advance_recurrence, (jnp.ones_like(double_mean), double_mean / 2), length=count
    )[1].T


def _evaluate_series(*point: jax.Array) -> jax.Array:
    """Return log S by the Bessel series, or NaN where its error exceeds the tolerance."""
    time, drift, threshold, x, y = point
    tau, kappa, r_squared = time / threshold**2, drift * threshold, x * x + y * y
    magnitude = lax.stop_gradient(abs(kappa))
    bessel = jnp.exp(kappa[:, None] * np.cos(_MIDPOINT_ANGLES) - magnitude[:, None]) @ _HARMONICS
    radial = (
        _compute_real_powers(4 * r_squared - 2, 1.0, len(RADIAL_COEFFICIENTS)) @ RADIAL_COEFFICIENTS
    )
    power = _compute_real_powers(2 * x, r_squared, MODE_ORDERS.max() + 1)[:, MODE_ORDERS]
    weight = jnp.exp((SLOWEST_DECAY - MODE_DECAYS) * tau[:, None]) / (
        MODE_DECAYS + kappa[:, None] ** 2 / 2
    )
    total = (weight * radial * bessel * power).sum(axis=1)
    error = (weight @ ROUNDING_ERRORS + 1e4 * weight[:, -1]) * bessel[:, 0]
    is_accurate = (tau >= 0.05) & (magnitude <= _MAX_KAPPA) & (error < TOLERANCE * total)
    value = (
        jnp.log(total * (1 - r_squared))
        + magnitude
        - kappa * x
        - (SLOWEST_DECAY + kappa**2 / 2) * tau
    )
    return jnp.where(is_accurate, value, jnp.nan)


def _evaluate_spread_series(*point: jax.Array) -> jax.Array:
    """Return the log-density for a uniform start, or NaN where its error exceeds the tolerance."""
    time, angle, drift, threshold, radius = point
    tau, kappa = time / threshold**2, drift * threshold
    magnitude = lax.stop_gradient(abs(kappa * radius))
    orders = np.arange(spread.MODE_ORDERS.max() + 1)
    harmonics = np.cos(np.outer(_SPREAD_ANGLES, orders)) / len(_SPREAD_ANGLES)

    def evaluate_factors(r: jax.Array) -> tuple[jax.Array, jax.Array]:
        powers = _compute_real_powers(4 * r - 2, 1.0, len(spread.RADIAL_COEFFICIENTS))
        exponents = -(kappa * r)[:, None] * np.cos(_SPREAD_ANGLES) - magnitude[:, None]
        bessel = (jnp.exp(exponents) @ harmonics)[:, spread.MODE_ORDERS]
        return powers @ spread.RADIAL_COEFFICIENTS, bessel

    (radial, bessel), (slope, d_bessel) = jax.jvp(
        evaluate_factors, (radius,), (jnp.ones_like(radius),)
    )
    decayed = jnp.exp((SLOWEST_DECAY - spread.MODE_DECAYS) * tau[:, None])
    weight = decayed / (2 * spread.MODE_DECAYS + kappa[:, None] ** 2)
    cosines = jnp.cos(angle[:, None] * orders)[:, spread.MODE_ORDERS]
    total = (weight * cosines * (radial * d_bessel - slope * bessel)).sum(axis=1)
    error = abs(kappa) * (weight @ spread.RADIAL_ERRORS) + weight @ spread.SLOPE_ERRORS
    error += translate_to_jax(spread.estimate_truncation_error)(decayed[:, -1], tau)
    is_accurate = error * bessel[:, 0] < spread.TOLERANCE * total * radius
    is_accurate &= (abs(kappa) <= spread.MAX_KAPPA) & (radius > 0) & (radius < 1)
    value = jnp.log(total / (math.pi * radius * threshold**2)) + magnitude + kappa * jnp.cos(angle)
    return jnp.where(is_accurate, value - (SLOWEST_DECAY + kappa**2 / 2) * tau, jnp.nan)


def log_spread_density(*columns: jax.Array) -> tuple[jax.Array, ...]:
    """Return the results of the kernel `spread.log_density`."""
    value, *partials = add_autodiff_partials(_evaluate_spread_series)(*columns)
    value = jnp.where((columns[0] <= 0) | (columns[0] == jnp.inf), -jnp.inf, value)
    return value, *(jnp.where(jnp.isfinite(value), partial, 0.0) for partial in partials)


def _integrate_angles(u: jax.Array, first: jax.Array, last: jax.Array, *point: jax.Array) -> tuple:
    """Return the log-density of `u` and its partials, where log τ = first + u·(last − first)."""
    drift, threshold, x, y = (column[:, None] for column in point)
    tau = jnp.exp(first + u * (last - first))[:, None]
    along, across = x / tau + drift * threshold, y / tau
    half_angle_sine = jnp.sqrt(0.5 * (LOG_CUTOFF + 2.0) / jnp.hypot(along, across))
    spacing = 4.0 * jnp.asin(jnp.minimum(half_angle_sine, 1.0)) / ANGLE_COUNT
    angle = jnp.atan2(across, along) + spacing * (np.arange(ANGLE_COUNT) - (ANGLE_COUNT - 1) / 2)
    time = tau * threshold**2
    log_values, d_time, _, *partials = _density(time, angle, drift, threshold, x, y)
    total = log_sum_exp(log_values)
    weights = jnp.where(log_values == -jnp.inf, 0.0, jnp.exp(log_values - total[:, None]))
    derivative, *partials = ((weights * p).sum(axis=1) for p in (d_time * time, *partials))
    value = total + jnp.log((spacing * time)[:, 0] * abs(last - first))
    return value, (derivative + 1) * (last - first), derivative + 1, *partials


def _log_tail(is_upper: jax.Array, mask: jax.Array, *point: jax.Array) -> jax.Array:
    """Return rows for the log-mass after (`is_upper`) or before each time, and for its partials."""
    time, drift, threshold, x, y = point
    tau, kappa, margin = time / threshold**2, drift * threshold, 1 - jnp.hypot(x, y)
    # Beyond these limits the log-integrand has decreased by 50. It may peak sharply at the time
    # when the drift alone would reach the boundary, so a panel ends there.
    log_cutoff = 50 + 4 * abs(kappa)
    end = jnp.where(
        is_upper,
        tau + log_cutoff / (SLOWEST_DECAY + kappa**2 / 2),
        1 / (1 / tau + 2 * log_cutoff / margin**2),
    )
    crossing = (jnp.sqrt(1 - y * y) - jnp.copysign(1.0, kappa) * x) / abs(kappa)
    inside = (crossing - tau) * (end - crossing) > 0
    stops = jnp.log(jnp.stack([tau, jnp.where(inside, crossing, end), end]))
    columns = stops[:2].ravel(), stops[1:].ravel(), *(jnp.tile(column, 2) for column in point[1:])
    panel_mask = jnp.concatenate([mask, mask & inside])
    # Few trials need quadrature.
    results = log_integral(_integrate_angles, columns, 1, 1e-6, panel_mask, batch_size=8)
    log_values, *partials = (row.reshape(2, -1) for row in results)
    total = log_sum_exp(log_values.T)
    weights = jnp.where(log_values == -jnp.inf, 0.0, jnp.exp(log_values - total))
    # The integral over a tail of the derivative of the log-time density is that density at the
    # tail's end.
    by_log_time, *other_partials = ((weights * partial).sum(axis=0) for partial in partials)
    return jnp.stack([total, by_log_time / time, *other_partials])


def _compute_survival_by_quadrature(mask: jax.Array, *point: jax.Array) -> jax.Array:
    """Return rows for log S and its partials from the smaller tail, where `mask` is true."""
    time, drift, threshold, x, y = point

    def try_tail(state: tuple, _: None) -> tuple:
        is_upper, pending, results = state
        results = jnp.where(pending, _log_tail(is_upper, pending, *point), results)
        return (
            is_upper ^ (needs_retry := pending & (results[0] > math.log(0.5))),
            needs_retry,
            results,
        ), is_upper

    # Beyond the median, w exceeds about −1. Choosing the larger tail costs a second integral.
    initial_is_upper = (
        translate_to_jax(evaluate_envelope)(time / threshold**2, drift * threshold, x, y)[0] > -1.0
    )
    (*_, tail), (_, is_upper) = lax.scan(
        try_tail, (initial_is_upper, mask, jnp.zeros((6, len(x)))), length=2
    )
    cdf = jnp.exp(tail[0])
    complement = (tail * (-cdf / (1 - cdf))).at[0].set(jnp.log1p(-cdf))
    return jnp.where(is_upper, tail, complement)


def log_survival(*columns: jax.Array) -> tuple[jax.Array, ...]:
    """Return log S and its partials for the columns time, drift, threshold, start_x and start_y."""
    time, drift, threshold, x, y = point = jnp.broadcast_arrays(*columns)
    tau = time / threshold**2
    is_invalid = jnp.isnan(tau) | ~jnp.isfinite(drift * threshold + x + y)
    has_ended = (tau == jnp.inf) | ((tau > 0) & (x * x + y * y >= 1))
    is_running = (tau > 1e-100) & ~has_ended & ~is_invalid
    results = jnp.stack(add_autodiff_partials(_evaluate_series)(*point))
    mask = is_running & jnp.isnan(results[0])
    results = lax.cond(
        mask.any(),
        lambda: jnp.where(mask, _compute_survival_by_quadrature(mask, *point), results),
        lambda: results,
    )
    value, *partials = jnp.where(is_running, results, 0.0)
    return jnp.select([is_invalid, has_ended], [jnp.nan, -jnp.inf], value), *partials


def defer_to_quadrature(*columns: jax.Array) -> tuple[jax.Array, ...]:
    """Return NaN and zero partials, so that the graph integrates every trial adaptively.

    This replaces `start_variability.log_survival`, whose number of nodes is set at run time.
    """
    zeros = jnp.zeros(jnp.broadcast_shapes(*(column.shape for column in columns)))
    return zeros + jnp.nan, *[zeros] * len(columns)


def build_start_mixture(component: JaxFunction) -> JaxFunction:
    """Build the two-stage log-mixture over starts of `component`, with its partials."""
    component = attach_custom_jvp(component)

    def log_mixture(*columns: jax.Array) -> jax.Array:
        *shared, cue_angle, cue_tau, cue_kappa = (column[:, None] for column in columns)
        transform = translate_to_jax(compute_start_transform)(cue_tau, cue_kappa)[0]
        u, v, _ = translate_to_jax(compute_start)(POINTS.real, POINTS.imag, transform)
        starts = translate_to_jax(rotate_vector)(u, v, jnp.sin(cue_angle), jnp.cos(cue_angle))
        arguments = jnp.broadcast_arrays(*shared, *starts)
        values = component(*(x.ravel() for x in arguments))[0]
        return log_sum_exp(values.reshape(arguments[0].shape) + np.log(WEIGHTS))

    return add_autodiff_partials(log_mixture)
