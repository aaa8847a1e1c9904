"""The survival function from any start if the drift varies across trials, with sigma = 1.

The driftless density times Girsanov's factor is integrated over a tail in time, by Gauss–Legendre
panels in log τ, and over exit angles, by the midpoint rule. The grid of nodes rotates with the
start, so all starts of one radius share its driftless densities. The result is NaN where the rule
does not converge, and the caller then integrates adaptively.
"""

import math
from collections.abc import Callable

import numpy as np

from pymc_cdm.kernels.circular.density import SLOWEST_DECAY
from pymc_cdm.kernels.circular.girsanov import compute_axis_terms, compute_von_mises_terms
from pymc_cdm.kernels.circular.start import log_density
from pymc_cdm.kernels.circular.start_survival import (
    LOG_CUTOFF,
    compute_complement,
    is_same_radius,
    sort_by_scaled_time,
)
from pymc_cdm.kernels.core.columns import stack_columns
from pymc_cdm.kernels.core.jit import jit_helper, jit_inline, jit_kernel, jit_without_refcount
from pymc_cdm.kernels.core.vector_math import exp, sincos
from pymc_cdm.kernels.core.vectorization import Kernel, cast_read_only

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)
# The rule is exact to twice the degree of the two highest Legendre coefficients that it resolves,
# so its error is about the square of their size.
_HIGHEST_POLYNOMIALS = np.polynomial.legendre.legvander(_NODES, len(_NODES) - 1)[:, -2:].copy()
_COEFFICIENT_TOLERANCE, _END_TOLERANCE = 3e-5, 1e-8
_MAX_PANEL_COUNT = 8
_MAX_KAPPA, _MAX_SD = 100.0, 12.0  # Girsanov's factor then cannot overflow.
_MAX_CDF = 0.75  # Above this, the complement would amplify the error of the tabulated density.

# The rows of a grid: the time, the displacement along and across the start, the log of the weighted
# driftless density, and its partials along and across the start.
_TIME, _ALONG, _ACROSS, _LOG_WEIGHT, _BY_ALONG, _BY_ACROSS, _FIRST_POLYNOMIAL = range(7)
_ROW_COUNT = _FIRST_POLYNOMIAL + 2

_density = log_density.compiled


@jit_inline
def _compute_normal_terms(time: float, along: float, across: float, motion: tuple) -> tuple:
    """Return the exponent of Girsanov's factor, and the log-factor's partials except in `time`.

    `motion` is κ, the two scaled SDs, and the concentration of the drift's direction.
    """
    radial = compute_axis_terms(time, along, motion[0], motion[1])
    tangential = compute_axis_terms(time, across, 0.0, motion[2])
    exponent = radial[1] + tangential[1]
    return exponent, radial[3], tangential[3], radial[4], radial[5], tangential[5], 0.0


@jit_inline
def _compute_rotated_terms(time: float, along: float, across: float, motion: tuple) -> tuple:
    """Return `_compute_normal_terms` for equal SDs and a von Mises direction."""
    terms = _compute_normal_terms(time, along, across, motion)
    shrinkage = compute_axis_terms(time, along, motion[0], motion[1])[0]
    drift = motion[0] * shrinkage
    value, by_along, by_across, by_concentration = compute_von_mises_terms(
        drift * along, drift * across, motion[3]
    )
    by_kappa = shrinkage * ((by_along - 1.0) * along + by_across * across)
    return (
        terms[0] + value - drift * along,
        terms[1] + (by_along - 1.0) * drift,
        terms[2] + by_across * drift,
        terms[3] + by_kappa,
        terms[4] - 2.0 * by_kappa * drift * motion[1] * time,
        terms[5],
        by_concentration,
    )


def _build_grid_sum(compute_terms: Callable[..., tuple]) -> Callable[..., tuple]:
    """Build the sum over the nodes `first` to `stop` of a grid, for a start in a direction.

    The results are the mass and the mass times: the partials in the start's x and y, those in
    `motion`, and the two highest Legendre polynomials.
    """

    def sum_nodes(
        grid: np.ndarray, first: int, stop: int, cosine: float, sine: float, motion: tuple
    ) -> tuple:
        mass = by_x = by_y = by_kappa = by_sd = by_sd_across = by_concentration = even = odd = 0.0
        for i in range(np.uintp(first), np.uintp(stop)):
            along = grid[_ALONG, i] * cosine - grid[_ACROSS, i] * sine
            across = grid[_ALONG, i] * sine + grid[_ACROSS, i] * cosine
            terms = compute_terms(grid[_TIME, i], along, across, motion)
            weight = exp(grid[_LOG_WEIGHT, i] + terms[0])
            mass += weight
            by_x += weight * (grid[_BY_ALONG, i] * cosine - grid[_BY_ACROSS, i] * sine - terms[1])
            by_y += weight * (grid[_BY_ALONG, i] * sine + grid[_BY_ACROSS, i] * cosine - terms[2])
            by_kappa += weight * terms[3]
            by_sd += weight * terms[4]
            by_sd_across += weight * terms[5]
            by_concentration += weight * terms[6]
            even += weight * grid[_FIRST_POLYNOMIAL, i]
            odd += weight * grid[_FIRST_POLYNOMIAL + 1, i]
        return mass, by_x, by_y, by_kappa, by_sd, by_sd_across, by_concentration, even, odd

    sum_nodes.__qualname__ += compute_terms.__name__
    return jit_without_refcount(sum_nodes, fastmath={"contract", "reassoc"})


_sum_normal_nodes = _build_grid_sum(_compute_normal_terms)
_sum_rotated_nodes = _build_grid_sum(_compute_rotated_terms)


@jit_inline
def _sum_nodes(grid: np.ndarray, first: int, stop: int, direction: tuple, motion: tuple) -> tuple:
    if motion[3] == math.inf:
        return _sum_normal_nodes(grid, first, stop, direction[0], direction[1], motion)
    return _sum_rotated_nodes(grid, first, stop, direction[0], direction[1], motion)


@jit_helper
def _find_tail_end(tau: float, r: float, motion: tuple, is_upper: bool) -> float:
    """Return the time at which the tail from `tau` has decreased by `LOG_CUTOFF` for all angles."""
    kappa, variance = abs(motion[0]), max(motion[1], motion[2]) ** 2
    if not is_upper:
        return 1.0 / (1.0 / tau + (2.0 * LOG_CUTOFF + kappa * kappa * tau) / (1.0 - r) ** 2)
    shrinkage, end = 1.0 / (1.0 + variance * tau), tau
    offset = LOG_CUTOFF + 0.5 * min((1.0 + r) ** 2 / tau, 4.0 * kappa + 4.0)
    while True:
        end *= 1.05
        drift_rate = 0.5 * kappa * kappa * shrinkage / (1.0 + variance * end)
        if (end - tau) * (SLOWEST_DECAY + drift_rate) > offset:
            return end


@jit_inline
def _plan_angles(time: float, r: float, motion: tuple) -> tuple[int, float]:
    """Return the number of angles on each side of the start, which is even, and their spacing."""
    radial = motion[1] ** 2 / (1.0 + motion[1] ** 2 * time)
    tangential = motion[2] ** 2 / (1.0 + motion[2] ** 2 * time)
    # These bound the concentration of Girsanov's factor, and of the whole integrand.
    tilt = abs(motion[0]) / (1.0 + motion[1] ** 2 * time) + 3.0 * abs(radial - tangential)
    concentration = tilt + r / time
    start_concentration = r * (1.0 / time - max(radial, tangential))
    half_angle_sine = math.sqrt((0.5 * LOG_CUTOFF + 1.0 + tilt) / start_concentration)
    max_angle = 2.0 * math.asin(half_angle_sine) if half_angle_sine < 1.0 else math.pi
    circle_count = 5.0 + math.sqrt(30.0 * concentration)
    count = 2 * math.ceil(circle_count * max_angle / (4.0 * math.pi))
    return count, max_angle / count


@jit_helper
def _build_grid(
    tau: float, r: float, motion: tuple, is_upper: bool, panel_count: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return a grid, the first node of each of its times, and the log of its weights' divisor.

    The first time is `tau`, with a weight of 1, and the last is the end of the tail.
    """
    time_count = len(_NODES) * panel_count + 1
    width = math.log(_find_tail_end(tau, r, motion, is_upper) / tau) / panel_count
    rule, offsets = np.empty((time_count, 3)), np.zeros(time_count + 1, np.intp)
    for k in range(time_count):
        panel, node = divmod(k - 1, len(_NODES))
        time = tau * exp(width * (panel + 0.5 + 0.5 * _NODES[node])) if k else tau
        count, spacing = _plan_angles(time, r, motion)
        weight = spacing * (0.5 * abs(width) * _WEIGHTS[node] * time if k else 1.0)
        determinant = (1.0 + motion[1] ** 2 * time) * (1.0 + motion[2] ** 2 * time)
        rule[k, 0], rule[k, 1] = time, spacing
        rule[k, 2], offsets[k + 1] = 0.5 * math.log(weight**2 / determinant), offsets[k] + 2 * count

    times, angles = np.empty(offsets[-1] // 2), np.empty(offsets[-1] // 2)
    for k in range(time_count):
        for i in range(offsets[k] // 2, offsets[k + 1] // 2):
            times[i], angles[i] = rule[k, 0], rule[k, 1] * (i - offsets[k] // 2 + 0.5)
    constants = cast_read_only(np.array([0.0, 1.0, r]))
    zero, one, radius = constants[:1], constants[1:2], constants[2:]
    values = _density((cast_read_only(times), cast_read_only(angles), zero, one, radius, zero))
    cosines = np.empty(len(angles))
    for i in range(len(angles)):
        angles[i], cosines[i] = sincos(angles[i])

    grid, log_scale = np.empty((_ROW_COUNT, offsets[-1])), -math.inf
    for k in range(time_count):
        exponent = _compute_normal_terms(rule[k, 0], 0.0, 0.0, motion)[0]
        log_scale = max(log_scale, values[0, offsets[k] // 2] + rule[k, 2] + exponent)
    for k in range(time_count):
        polynomials = _HIGHEST_POLYNOMIALS[(k - 1) % len(_NODES)]
        for j in range(np.uintp(offsets[k]), np.uintp(offsets[k + 1])):
            i, sign = int(j >> np.uintp(1)), -1.0 if j & np.uintp(1) else 1.0
            grid[_TIME, j], grid[_LOG_WEIGHT, j] = times[i], values[0, i] + rule[k, 2] - log_scale
            grid[_ALONG, j], grid[_ACROSS, j] = cosines[i] - r, sign * angles[i]
            grid[_BY_ALONG, j], grid[_BY_ACROSS, j] = values[5, i], sign * values[6, i]
            grid[_FIRST_POLYNOMIAL, j] = polynomials[0]
            grid[_FIRST_POLYNOMIAL + 1, j] = polynomials[1]
    return grid, offsets, log_scale


@jit_without_refcount
def _integrate_tail(
    grid: np.ndarray, offsets: np.ndarray, direction: tuple, motion: tuple, sums: np.ndarray
) -> bool:
    """Write the tail's mass, and the mass times each partial, to `sums`. Return if it converged."""
    for k in range(len(sums)):
        sums[k] = 0.0
    error = 0.0
    for first in range(1, len(offsets) - 1, len(_NODES)):
        panel = _sum_nodes(grid, offsets[first], offsets[first + len(_NODES)], direction, motion)
        for k in range(len(sums)):
            sums[k] += panel[k]
        error += abs(panel[-2]) + abs(panel[-1])
    end_mass = _sum_nodes(grid, offsets[-2], offsets[-1], direction, motion)[0]
    return error < _COEFFICIENT_TOLERANCE * sums[0] and end_mass < _END_TOLERANCE * sums[0]


@jit_kernel
def _log_survival(columns: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return log S and its partials for all trials, as a (1 + argument, trial) matrix."""
    matrix = stack_columns(columns)
    results, sums = np.zeros((len(columns) + 1, matrix.shape[1])), np.empty(7)
    key, key_radius = (math.nan, math.nan, math.nan, math.nan), math.nan
    grid, offsets, log_scale = np.empty((_ROW_COUNT, 0)), np.zeros(0, np.intp), 0.0
    is_upper, panel_count, has_grid = False, 1, False
    for trial in sort_by_scaled_time(matrix):
        time, drift, threshold = matrix[0, trial], matrix[1, trial], matrix[2, trial]
        x, y, sd, sd_across = matrix[3, trial], matrix[4, trial], matrix[5, trial], matrix[6, trial]
        motion = drift * threshold, sd * threshold, sd_across * threshold, matrix[7, trial]
        tau, r_squared, max_sd = time / threshold**2, x * x + y * y, max(motion[1], motion[2])
        r = math.sqrt(r_squared)
        if tau <= 1e-100 or tau == math.inf:
            results[0, trial] = -math.inf if tau == math.inf else 0.0
            continue
        results[0, trial] = math.nan
        is_in_range = abs(motion[0]) < _MAX_KAPPA and abs(motion[1]) + abs(motion[2]) < _MAX_SD
        if not (is_in_range and r < 1.0 and tau < 1e6):
            continue
        margin = 1.0 - r - abs(motion[0]) * tau
        if margin > 0.0 and margin * margin > 90.0 * tau * (1.0 + max_sd * max_sd * tau):
            results[0, trial] = 0.0  # 1 − CDF rounds to 1.
            continue

        if not (key == (tau, *motion[:3]) and is_same_radius(r_squared, key_radius)):
            key, key_radius, panel_count, has_grid = (tau, *motion[:3]), r_squared, 1, False
            # Beyond this, the CDF exceeds `_MAX_CDF` for a start in the direction of the drift.
            is_upper = tau * math.sqrt(motion[0] ** 2 + max_sd**2 + 4.0) > 0.7 * (1.0 - r)
        direction = (x / r, y / r) if r else (1.0, 0.0)
        while panel_count <= _MAX_PANEL_COUNT:
            if not has_grid:
                grid, offsets, log_scale = _build_grid(tau, r, motion, is_upper, panel_count)
            has_grid = _integrate_tail(grid, offsets, direction, motion, sums)
            value, factor = log_scale + math.log(sums[0]), 1.0
            if not is_upper and value > math.log(_MAX_CDF):
                is_upper, panel_count, has_grid = True, 1, False
            elif has_grid:
                break
            else:
                panel_count *= 2
        if not has_grid:
            continue

        if not is_upper:
            value, factor = compute_complement(value)
        factor /= sums[0]
        density = _sum_nodes(grid, 0, offsets[1], direction, motion)[0]
        d_tau = factor * (-density if is_upper else density)
        results[0, trial], results[1, trial] = min(value, 0.0), d_tau / (threshold * threshold)
        by_threshold = factor * (sums[3] * drift + sums[4] * sd + sums[5] * sd_across)
        results[2, trial] = factor * sums[3] * threshold
        results[3, trial] = by_threshold - 2.0 * d_tau * tau / threshold
        results[4, trial], results[5, trial] = factor * sums[1], factor * sums[2]
        results[6, trial] = factor * sums[4] * threshold
        results[7, trial], results[8, trial] = factor * sums[5] * threshold, factor * sums[6]
    return results


# log P(decision time > time) and its partials, or NaN and zeros. The arguments begin with those of
# `start_survival.log_survival`. `direction_kappa` is infinite for a fixed direction, which it must
# be if the two SDs differ.
log_survival = Kernel(
    __name__,
    "log_survival",
    ("time", "drift", "threshold", "start_x", "start_y", "sd", "sd_across", "direction_kappa"),
    _log_survival,
)
