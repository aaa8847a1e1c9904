"""The first-passage density of the circular diffusion model from any start, with sigma = 1.

With τ = t/a², κ = av along the first axis, a start y in the unit disc and an exit e on its edge:

    p(t, e) = K(τ, y, e) exp(κ·(e − y) − κ²τ/2) / a²

K, the density without drift, is a double Bessel series that suffers cancellation at short times.
Its log is computed as a closed form plus a tabulated remainder, which is zero at the centre.
"""

import math
from pathlib import Path

import numpy as np

from pymc_cdm.kernels.circular.start_limits import (
    compute_leading_term,
    compute_table_coordinates,
    compute_time_terms,
    transform_time,
)
from pymc_cdm.kernels.core.jit import jit_inline
from pymc_cdm.kernels.core.spline import build_cube_spline
from pymc_cdm.kernels.core.vector_math import log, sincos
from pymc_cdm.kernels.core.vectorization import vectorize_formula

# Written by tools/circular_start_table.py.
REMAINDER_TABLE = np.load(Path(__file__).with_name("start_table.npy"))
SHARED_TERM_COUNT = 17  # The length of the result of `compute_shared_terms`.

_remainder = build_cube_spline(REMAINDER_TABLE)


@jit_inline
def compute_shared_terms(
    time: float, angle: float, drift: float, threshold: float
) -> tuple[float, ...]:
    """Return the terms of a trial's log-density that are the same for every start.

    They are the angle's sine and cosine, the two results of `transform_time`, the other three
    arguments, 1/a², τ, the log of exp(−κ²τ/2)/a², and the results of `compute_time_terms`.
    """
    inv_threshold_squared = 1.0 / (threshold * threshold)
    tau = time * inv_threshold_squared
    offset = log(inv_threshold_squared) - 0.5 * drift * drift * time
    scales = time, drift, threshold, inv_threshold_squared, tau, offset
    return sincos(angle) + transform_time(tau) + scales + compute_time_terms(tau)


@jit_inline
def add_remainder_partials(
    shared: tuple, partials: tuple, spline_partials: tuple, slopes: tuple
) -> tuple[float, float, float]:
    """Return the partials of log K in τ, depth and chord, given the leading term's `partials`.

    `spline_partials` are the remainder's in its coordinates for time, depth and chord. `slopes` are
    the partials from `compute_table_coordinates`, for the depth and then for the chord.
    """
    by_time, by_depth, by_chord = spline_partials
    depth_slope, depth_by_time, chord_slope, chord_by_time = slopes
    return (
        partials[0] + (by_time + by_depth * depth_by_time + by_chord * chord_by_time) * shared[3],
        partials[1] + by_depth * depth_slope,
        partials[2] + by_chord * chord_slope,
    )


@jit_inline
def compute_log_kernel(shared: tuple, depth: float, chord: float) -> tuple[float, ...]:
    """Return log K, its partials in τ, `depth` and `chord`, and its tabulated remainder."""
    table_time = shared[2]
    depth_point, chord_point = compute_table_coordinates(table_time, depth, chord)
    remainder, by_chord, by_time, by_depth = _remainder(chord_point[0], table_time, depth_point[0])
    leading = compute_leading_term(shared[10:], depth, chord)
    partials = add_remainder_partials(
        shared, leading[1:], (by_time, by_depth, by_chord), depth_point[1:] + chord_point[1:]
    )
    return leading[0] + remainder, partials[0], partials[1], partials[2], remainder


@jit_inline
def convert_partials(shared: tuple, d_tau: float, along: float) -> tuple[float, float, float]:
    """Return the log-density's partials in time, drift and threshold, given that of log K in τ.

    `along` is the displacement from the start to the exit along the drift.
    """
    time, drift, threshold, inv_threshold_squared, tau = shared[4:9]
    return (
        d_tau * inv_threshold_squared - 0.5 * drift * drift,
        threshold * along - drift * time,
        drift * along - 2.0 * (d_tau * tau + 1.0) * inv_threshold_squared * threshold,
    )


@jit_inline
def is_impossible_time(shared: tuple) -> bool:
    """Return whether the density is 0 for every start."""
    # Below τ = 1e-100 the partials would overflow, and the density is under exp(−1e60).
    return (shared[8] <= 1e-100) | (shared[4] == math.inf)


@vectorize_formula()
def log_density(
    time: float, angle: float, drift: float, threshold: float, start_x: float, start_y: float
) -> tuple[float, ...]:
    """Return log p(time, angle) and its partials.

    `angle` is relative to the drift direction. The start is in units of the threshold, with
    `start_x` along that direction.
    """
    shared = compute_shared_terms(time, angle, drift, threshold)
    sine, cosine = shared[:2]
    along, across = cosine - start_x, sine - start_y
    depth = 1.0 - start_x * start_x - start_y * start_y
    value, d_tau, d_depth, d_chord, remainder = compute_log_kernel(
        shared, depth, along * along + across * across
    )

    kappa = drift * threshold
    value += shared[9] + kappa * along
    d_time, d_drift, d_threshold = convert_partials(shared, d_tau, along)
    d_angle = 2.0 * d_chord * (across * cosine - along * sine) - kappa * sine
    d_x = -2.0 * (d_depth * start_x + d_chord * along) - kappa
    d_y = -2.0 * (d_depth * start_y + d_chord * across)

    impossible = is_impossible_time(shared) | (depth <= 0.0)
    # This test keeps the table's loads unconditional. LLVM would otherwise move them into a branch,
    # which it cannot vectorise on processors without fast gather instructions.
    impossible = impossible | (remainder == -math.inf)
    return (
        -math.inf if impossible else value,
        0.0 if impossible else d_time,
        0.0 if impossible else d_angle,
        0.0 if impossible else d_drift,
        0.0 if impossible else d_threshold,
        0.0 if impossible else d_x,
        0.0 if impossible else d_y,
    )
