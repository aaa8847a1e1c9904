"""The closed-form part of the exit density from an off-centre start, and its table's coordinates.

Without drift, the density K of leaving the unit disc at time τ depends on the start through
`depth`, g = 1 − r², and through `chord`, the squared distance d² to the exit. At short times

    K ≈ (g + d² (1 − r² exp(−x))) exp(−d²/(2τ)) / (4πτ²),   x = g √(d⁴ + πτ/2) / (2τ)

where exp(−x) comes from the reflection of the start in the boundary. `compute_leading_term`
multiplies this form by a factor that makes it exact at the centre, and replaces 1/τ and √τ by
functions that converge exponentially, as K does. The remainder is bounded. It varies on the scales
g ~ τ, g ~ √τ and d² ~ √τ, which `compute_table_coordinates` stretches.
"""

import math

from pymc_cdm.kernels.circular.density import SLOWEST_DECAY, compute_disc_remainder
from pymc_cdm.kernels.core.jit import jit_inline
from pymc_cdm.kernels.core.vector_math import build_polynomial, exp, log

# Half the difference between the two slowest decay rates, so that K at long times is a smooth
# function of `transform_time`.
RELAXATION_RATE = 2.22

_complement_series = build_polynomial(
    [0.0] + [-((-1) ** k) / math.factorial(k) for k in range(1, 8)]
)


@jit_inline
def _compute_decay(x: float) -> tuple[float, float]:
    """Return exp(−x) and 1 − exp(−x), for x ≥ 0."""
    decay = exp(-x)
    return decay, _complement_series(x) if x < 0.01 else 1.0 - decay


@jit_inline
def transform_time(tau: float) -> tuple[float, float]:
    """Return √(1 − exp(−RELAXATION_RATE·τ)), which lies in [0, 1], and its derivative."""
    decay, complement = _compute_decay(RELAXATION_RATE * tau)
    root = math.sqrt(complement)
    return root, 0.5 * RELAXATION_RATE * decay / root


@jit_inline
def compute_time_terms(tau: float) -> tuple[float, ...]:
    """Return the seven terms of `compute_leading_term` that are the same for every start."""
    z = RELAXATION_RATE * tau
    decay, complement = _compute_decay(z)
    inv_tau, inv_complement = 1.0 / tau, 1.0 / complement
    # The rate is 1/τ + O(τ) at short times and tends to 0 at long times.
    rate = RELAXATION_RATE * decay * (inv_complement + 0.5)
    d_rate = -(RELAXATION_RATE**2) * decay * (inv_complement * inv_complement + 0.5)
    is_short_time = z < 0.01
    rate_deficit = (
        RELAXATION_RATE * (0.5 * complement - z * (1 / 12 - z * z * (1 / 720)))
        if is_short_time
        else inv_tau - rate
    )
    d_rate_deficit = (
        RELAXATION_RATE**2 * (0.5 * decay - 1 / 12 + z * z * (1 / 240))
        if is_short_time
        else -inv_tau * inv_tau - d_rate
    )

    remainder, d_remainder = compute_disc_remainder(tau)
    stretch = 1.0 + 0.5 * inv_tau
    return (
        remainder - SLOWEST_DECAY * tau - 0.5 * rate_deficit,
        d_remainder - SLOWEST_DECAY - inv_tau / (tau + 0.5) - 0.5 * d_rate_deficit,
        stretch * stretch * (1 / (4 * math.pi)),
        rate,
        d_rate,
        decay,
        complement,
    )


@jit_inline
def compute_leading_factors(time_terms: tuple, depth: float, chord: float) -> tuple[float, ...]:
    """Return the results of `compute_leading_term`, with the value split into two.

    The value is log(first result × `time_terms[2]`) plus the second result.
    """
    offset, d_offset, _, rate, d_rate, decay, complement = time_terms
    span = math.sqrt(chord * chord + 0.5 * math.pi / RELAXATION_RATE * complement)
    inv_span = 1.0 / span
    reflected, direct = _compute_decay(0.5 * depth * span * rate)
    escape = depth + (1.0 - depth) * direct
    factor = depth + chord * escape
    inv_factor = 1.0 / factor
    by_x = 0.5 * chord * (1.0 - depth) * reflected * inv_factor

    d_tau = (
        d_offset
        - 0.5 * chord * d_rate
        + by_x * depth * (span * d_rate + 0.25 * math.pi * decay * rate * inv_span)
    )
    d_depth = (1.0 + chord * reflected) * inv_factor + by_x * span * rate
    d_chord = escape * inv_factor + rate * (by_x * depth * chord * inv_span - 0.5)
    return factor, offset - 0.5 * chord * rate, d_tau, d_depth, d_chord


@jit_inline
def compute_leading_term(
    time_terms: tuple, depth: float, chord: float
) -> tuple[float, float, float, float]:
    """Return the closed-form part of log K and its partials in τ, `depth` and `chord`."""
    factor, exponent, d_tau, d_depth, d_chord = compute_leading_factors(time_terms, depth, chord)
    return log(factor * time_terms[2]) + exponent, d_tau, d_depth, d_chord


@jit_inline
def _compute_boundary_layer(x: float, width: float) -> tuple[float, float, float]:
    """Return a function that decreases from 1 at x = 0 to 0 at x = 1, and its partials.

    Most of the decrease lies within `width` of 0.
    """
    inverse = 1.0 / (x + width)
    fraction = width * inverse
    return (
        (1.0 - x) * fraction,
        -(1.0 + width) * fraction * inverse,
        (1.0 - x) * x * inverse * inverse,
    )


@jit_inline
def compute_table_coordinates(
    time: float, depth: float, chord: float
) -> tuple[tuple[float, float, float], ...]:
    """Return table coordinates in [0, 1] for `depth` and `chord`, at the transformed `time`.

    Each is a tuple of the coordinate, its partial in its own argument and its partial in `time`.
    Neither depends on time at the centre of the disc, so the table can be exactly zero there.
    """
    inner_layer = _compute_boundary_layer(depth, 0.5 * time * time)
    outer_layer = _compute_boundary_layer(depth, 1.5 * time)
    chord_layer = _compute_boundary_layer(chord, 2.5 * time)
    return (
        (
            0.25 * inner_layer[0] + 0.45 * outer_layer[0] + 0.3 * (1.0 - depth),
            0.25 * inner_layer[1] + 0.45 * outer_layer[1] - 0.3,
            0.25 * time * inner_layer[2] + 0.675 * outer_layer[2],
        ),
        (
            0.59 + 0.36 * chord_layer[0] + 0.05 * (1.0 - chord),
            0.36 * chord_layer[1] - 0.05,
            0.9 * chord_layer[2],
        ),
    )
