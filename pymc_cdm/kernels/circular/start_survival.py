"""The survival function of the circular diffusion model from any start, with sigma = 1.

The Bessel series serves long times, and an inverse Laplace transform serves short times. Each gives
coefficients that are shared by consecutive starts of one radius.

Where neither is accurate, the density is integrated over angles and over the smaller tail in time.
At scaled time s, the density is close to a von Mises density in the angle with concentration vector
y/s + κ, and its integral over angles is nearly proportional to exp(−E):

    E(s) = w²/2 + j_1² s/2 + log(s)/2,   w = (|y + κs| − 1)/√s

E, the energy, has two minima if the start is near the boundary and the drift points away from it.
Gauss–Legendre panels therefore advance through log s with widths adapted to E, and intervals with
negligible mass are skipped.
"""

import math

import numpy as np

from pymc_cdm.kernels.circular.density import SLOWEST_DECAY
from pymc_cdm.kernels.circular.start import log_density
from pymc_cdm.kernels.circular.start_laplace import BUFFER_SIZE, MAX_ORDER_COUNT, expand_cdf
from pymc_cdm.kernels.circular.start_series import (
    TOLERANCE,
    WORK_SHAPE,
    expand_survival,
    sum_expansion,
)
from pymc_cdm.kernels.core.columns import stack_columns
from pymc_cdm.kernels.core.jit import jit_helper, jit_inline, jit_kernel
from pymc_cdm.kernels.core.vector_math import exp, log, log1p
from pymc_cdm.kernels.core.vectorization import Kernel, cast_read_only

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
ANGLE_COUNT = 20  # The trapezoid rule's error on a von Mises density is then at most 3e-7.
LOG_CUTOFF = 20.0  # Both integrals end where the log-integrand has decreased by this much.
_NEGLIGIBLE_ENERGY = 45.0  # With E above this, 1 − CDF rounds to 1 in double precision.
_CDF_TOLERANCE = 1e-4  # The relative error of a tiny CDF may equal that of the tabulated density.
_MAX_NODES = 1 + 64 * len(_NODES)

_density = log_density.compiled


@jit_kernel
def evaluate_envelope(s: float, kappa: float, x: float, y: float) -> tuple[float, float]:
    """Return w and E at the scaled time `s`, for the start (`x`, `y`)."""
    w = (math.hypot(x + kappa * s, y) - 1.0) / math.sqrt(s)
    return w, 0.5 * w * w + SLOWEST_DECAY * s + 0.5 * math.log(s)


@jit_kernel
def _build_time_rule(
    tau: float, sign: float, kappa: float, x: float, y: float, rule: np.ndarray
) -> int:
    """Fill `rule` with (node, weight) rows for one tail in time, and return the row count.

    `sign` is 1 for the tail above `tau` and −1 for the tail below it. The first row is `tau` itself
    with zero weight, which gives the derivative in time.
    """
    rule[0, 0], rule[0, 1] = tau, 0.0
    node_count, s = 1, tau
    w, energy = evaluate_envelope(s, kappa, x, y)
    min_energy = energy if sign > 0.0 else min(energy, _NEGLIGIBLE_ENERGY)
    crossing = (math.sqrt(1.0 - y * y) - math.copysign(1.0, kappa) * x) / abs(kappa)  # w = 0.
    if sign * (crossing - tau) > 0.0 and crossing < math.inf:
        min_energy = min(min_energy, evaluate_envelope(crossing, kappa, x, y)[1])
    margin = 1.0 - math.hypot(x, y)

    while node_count < _MAX_NODES:
        step = 2.0
        while True:
            s_end = s * math.exp(sign * step)
            w_end, end_energy = evaluate_envelope(s_end, kappa, x, y)
            w_middle, middle_energy = evaluate_envelope(
                s * math.exp(0.5 * sign * step), kappa, x, y
            )
            panel_min_energy = (
                min(energy, middle_energy, end_energy) if w * w_end > 0.0 else min_energy
            )
            is_negligible = panel_min_energy > min_energy + LOG_CUTOFF
            # Eight nodes give an error of 1e-7 within these limits. Panels with less mass may be
            # wider.
            excess_energy = max(panel_min_energy - min_energy, 0.0)
            energy_variation = abs(end_energy - middle_energy) + abs(middle_energy - energy)
            w_variation = abs(w_end - w_middle) + abs(w_middle - w)
            # Include the displacement due to drift, because w is not monotonic within a panel.
            w_variation = max(w_variation, 0.7 * step * abs(kappa) * math.sqrt(max(s, s_end)))
            is_resolved = (
                energy_variation < 10.0 + excess_energy and w_variation < 3.5 + 0.2 * excess_energy
            )
            if is_negligible or is_resolved or not step > 1e-14:
                break
            step *= 0.75
        if not is_negligible:
            for i in range(len(_NODES)):
                node = s * math.exp(0.5 * sign * step * (1.0 + _NODES[i]))
                rule[node_count, 0], rule[node_count, 1] = node, 0.5 * step * _WEIGHTS[i] * node
                node_count += 1
        s, w, energy = s_end, w_end, end_energy
        min_energy = min(min_energy, middle_energy, end_energy)
        if sign > 0.0:
            is_increasing = (
                w > 0.0 or s > 1.0 + crossing or SLOWEST_DECAY * s > min_energy + LOG_CUTOFF
            )
        else:
            is_increasing = w < -1.0 and abs(kappa) * s < margin
        if not s > 1e-100 or (is_increasing and not energy < min_energy + LOG_CUTOFF):
            break
    return node_count


@jit_kernel
def _log_tail(point: np.ndarray, sign: float, rule: np.ndarray, out: np.ndarray) -> None:
    """Write the log-mass of the upper (`sign` 1) or lower (−1) tail and its partials to `out`."""
    time, drift, threshold, x, y = point
    threshold_squared, kappa = threshold * threshold, drift * threshold
    node_count = _build_time_rule(time / threshold_squared, sign, kappa, x, y, rule)
    times, angles = np.empty(node_count * ANGLE_COUNT), np.empty(node_count * ANGLE_COUNT)
    weights = np.empty(node_count * ANGLE_COUNT)
    for i in range(node_count):
        s = rule[i, 0]
        along, across = x / s + kappa, y / s
        half_angle_sine = math.sqrt(0.5 * (LOG_CUTOFF + 2.0) / math.hypot(along, across))
        spacing = 4.0 * math.asin(min(half_angle_sine, 1.0)) / ANGLE_COUNT
        centre = math.atan2(across, along)
        for j in range(ANGLE_COUNT):
            times[i * ANGLE_COUNT + j] = s * threshold_squared
            angles[i * ANGLE_COUNT + j] = centre + spacing * (j - 0.5 * (ANGLE_COUNT - 1))
            weights[i * ANGLE_COUNT + j] = spacing * (rule[i, 1] * threshold_squared if i else 1.0)
    results = _density(
        (
            cast_read_only(times),
            cast_read_only(angles),
            cast_read_only(point[1:2]),
            cast_read_only(point[2:3]),
            cast_read_only(point[3:4]),
            cast_read_only(point[4:5]),
        )
    )

    max_log = -math.inf
    for i in range(len(weights)):
        max_log = max(max_log, results[0, i])
    for i in range(len(weights)):
        weights[i] *= exp(results[0, i] - max_log)
    time_density = mass = d_drift = d_threshold = d_x = d_y = 0.0
    for i in range(ANGLE_COUNT):
        time_density += weights[i]
    for i in range(ANGLE_COUNT, len(weights)):
        mass += weights[i]
        d_drift += weights[i] * results[3, i]
        d_threshold += weights[i] * results[4, i]
        d_x += weights[i] * results[5, i]
        d_y += weights[i] * results[6, i]
    for row, total in enumerate((0.0, -sign * time_density, d_drift, d_threshold, d_x, d_y)):
        out[row] = total / mass if mass > 0.0 else 0.0
    out[0] = max_log + math.log(mass) if mass > 0.0 else -math.inf


@jit_helper
def _integrate_survival(point: np.ndarray, rule: np.ndarray, out: np.ndarray) -> None:
    """Write log S and its partials at `point` to `out`, by quadrature. `rule` is a buffer."""
    time, drift, threshold, x, y = point
    w = evaluate_envelope(time / (threshold * threshold), drift * threshold, x, y)[0]
    # Beyond the median, w exceeds about −1. Choosing the larger tail costs a second integral.
    sign = 1.0 if w > -1.0 else -1.0
    _log_tail(point, sign, rule, out)
    if out[0] > math.log(0.5):
        sign = -sign
        _log_tail(point, sign, rule, out)
    if sign < 0.0:
        out[0], factor = compute_complement(out[0])
        for row in range(1, len(out)):
            out[row] *= factor


@jit_inline
def compute_complement(log_cdf: float) -> tuple[float, float]:
    """Return log(1 − exp(`log_cdf`)) and its derivative."""
    cdf = exp(log_cdf)
    return log1p(-cdf), -cdf / (1.0 - cdf)


@jit_kernel
def sort_by_scaled_time(matrix: np.ndarray) -> np.ndarray:
    """Return a stable order by τ of the columns of `matrix`, whose rows start as in `log_survival`.

    Evaluations that differ only in the start's angle are then adjacent, and can share work.
    """
    tau = np.empty(matrix.shape[1])
    for i in range(len(tau)):
        tau[i] = matrix[0, i] / (matrix[2, i] * matrix[2, i])
    return np.argsort(tau, kind="mergesort")


@jit_inline
def is_same_radius(r_squared: float, other: float) -> bool:
    """Return whether two squared radii differ by no more than the rounding error of a rotation."""
    return abs(r_squared - other) <= 1e-12 * (1.0 - r_squared)


@jit_kernel
def _log_survival(columns: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return log S and its partials for all trials, as a (1 + argument, trial) matrix."""
    matrix = stack_columns(columns)
    results = np.zeros((len(columns) + 1, matrix.shape[1]))
    point, out = np.empty(len(columns)), np.empty(len(results))
    rule, work, buffer = np.empty((_MAX_NODES, 2)), np.empty(WORK_SHAPE), np.empty(BUFFER_SIZE)
    survival_terms, cdf_terms = np.zeros((5, MAX_ORDER_COUNT)), np.zeros((5, MAX_ORDER_COUNT))
    key, has_cdf = (math.nan, math.nan, math.nan), False
    survival = cdf = (0, 0.0, math.inf)
    for trial in sort_by_scaled_time(matrix):
        time, drift, threshold = matrix[0, trial], matrix[1, trial], matrix[2, trial]
        x, y = matrix[3, trial], matrix[4, trial]
        tau, kappa, r_squared = time / (threshold * threshold), drift * threshold, x * x + y * y
        if math.isnan(tau) or not math.isfinite(kappa + x + y):
            results[0, trial] = math.nan
            continue
        if tau == math.inf or (tau > 0.0 and r_squared >= 1.0):
            results[0, trial] = -math.inf
            continue
        margin = 1.0 - math.sqrt(r_squared) - abs(kappa) * tau
        if tau <= 1e-100 or (margin > 0.0 and margin * margin > 2.0 * _NEGLIGIBLE_ENERGY * tau):
            continue

        if not (tau == key[0] and kappa == key[1] and is_same_radius(r_squared, key[2])):
            key, has_cdf = (tau, kappa, r_squared), False
            survival = expand_survival(tau, kappa, r_squared, work, survival_terms)
        sums = sum_expansion(survival_terms, survival[0], kappa, x, y)
        if survival[2] < TOLERANCE * sums[0]:
            value, factor = survival[1] - kappa * x + log(sums[0]), 1.0
        else:
            if not has_cdf:
                cdf, has_cdf = expand_cdf(tau, kappa, r_squared, buffer, cdf_terms), True
            sums = sum_expansion(cdf_terms, cdf[0], kappa, x, y)
            value, factor = compute_complement(cdf[1] - kappa * x + log(sums[0]))
            amplification = max(TOLERANCE / _CDF_TOLERANCE, -factor)
            if not (factor <= 0.0 and cdf[2] * amplification < TOLERANCE * sums[0]):
                for row in range(len(point)):
                    point[row] = matrix[row, trial]
                _integrate_survival(point, rule, out)
                for row in range(len(out)):
                    results[row, trial] = out[row]
                continue
        d_tau, d_kappa = factor * sums[1], factor * sums[2]
        results[0, trial], results[1, trial] = value, d_tau / (threshold * threshold)
        results[2, trial] = d_kappa * threshold
        results[3, trial] = d_kappa * drift - 2.0 * d_tau * tau / threshold
        results[4, trial], results[5, trial] = factor * sums[3], factor * sums[4]
    return results


# log P(decision time > time) and its partials. The start is in units of the threshold, with
# `start_x` along the drift direction.
log_survival = Kernel(
    __name__, "log_survival", ("time", "drift", "threshold", "start_x", "start_y"), _log_survival
)
