"""The positions of the sixteen starts, and their partials, given the first stage's τ and κ."""

from pathlib import Path

import numpy as np

from pymc_cdm.kernels.core.jit import jit_inline, jit_kernel
from pymc_cdm.kernels.core.spline import build_square_spline
from pymc_cdm.kernels.core.vector_math import exp, sincos
from pymc_cdm.kernels.two_stage.starts import (
    POINTS,
    WEIGHTS,
    compute_shrinkage,
    compute_table_coordinates,
)

# The starts are symmetric about the cue's axis. These are the ones on that axis or above it, with
# the number of starts that each represents.
_IS_UPPER = POINTS.imag > -1e-9
UPPER_ALONG, UPPER_ACROSS = POINTS.real[_IS_UPPER], POINTS.imag[_IS_UPPER]
UPPER_WEIGHTS, MIRROR_COUNTS = WEIGHTS[_IS_UPPER], np.where(UPPER_ACROSS > 1e-9, 2, 1)

# Written by tools/two_stage_table.py.
_log_shift, _log_along, _log_across = map(
    build_square_spline, np.load(Path(__file__).with_name("table.npy"))
)


@jit_inline
def _scale_table_factor(
    log_factor: tuple, scale: float, d_scale: tuple, coordinates: tuple
) -> tuple[float, ...]:
    """Return exp(log_factor[0]) times `scale`, and its partials in τ and κ."""
    _, offset, width_by_tau, offset_by_tau, offset_by_kappa = coordinates
    factor = exp(log_factor[0])
    by_offset = 2.0 * offset * log_factor[2]
    return (
        factor * scale,
        factor * (d_scale[0] + scale * (log_factor[1] * width_by_tau + by_offset * offset_by_tau)),
        factor * (d_scale[1] + scale * by_offset * offset_by_kappa),
    )


@jit_inline
def compute_start_transform(tau: float, kappa: float) -> tuple[tuple[float, ...], ...]:
    """Return the starts' shift and their two scales, their partials in τ, and those in κ."""
    coordinates = compute_table_coordinates(tau, kappa)
    width, offset = coordinates[0], coordinates[1]
    d_width, d_offset = (coordinates[2], 0.0), (coordinates[3], coordinates[4])
    shift = _scale_table_factor(_log_shift(width, offset * offset), offset, d_offset, coordinates)
    along = _scale_table_factor(_log_along(width, offset * offset), width, d_width, coordinates)
    across = _scale_table_factor(_log_across(width, offset * offset), width, d_width, coordinates)
    return (
        (shift[0], along[0], across[0]),
        (shift[1], along[1], across[1]),
        (shift[2], along[2], across[2]),
    )


@jit_inline
def compute_start(along: float, across: float, transform: tuple) -> tuple[float, float, float]:
    """Return the start of the point (`along`, `across`) in the cue's frame, and its shrinkage.

    `transform` is the shift and the two scales.
    """
    u, v = transform[0] + transform[1] * along, transform[2] * across
    shrinkage = compute_shrinkage(u, v)
    return u * shrinkage, v * shrinkage, shrinkage


@jit_inline
def add_transform_partials(
    sums: tuple, along: float, across: float, start: tuple, by_x: float, by_y: float
) -> tuple[float, float, float]:
    """Add to `sums` the partials in the transform, given those in a result of `compute_start`."""
    x, y, shrinkage = start
    radial_term = (x * x + y * y) * (x * by_x + y * by_y)
    by_u, by_v = shrinkage * (by_x - radial_term * x), shrinkage * (by_y - radial_term * y)
    return sums[0] + by_u, sums[1] + by_u * along, sums[2] + by_v * across


@jit_inline
def apply_chain_rule(by_transform: tuple, d_transform: tuple) -> float:
    """Return a partial in τ or κ, given the partials in the transform and its derivative."""
    by_shift, by_along, by_across = by_transform
    return by_shift * d_transform[0] + by_along * d_transform[1] + by_across * d_transform[2]


@jit_inline
def rotate_vector(x: float, y: float, sine: float, cosine: float) -> tuple[float, float]:
    """Return (`x`, `y`) rotated by the angle that has this `sine` and `cosine`."""
    return x * cosine - y * sine, x * sine + y * cosine


@jit_kernel
def _fill_starts(points: np.ndarray, cue: np.ndarray, out: np.ndarray) -> None:
    """Write the starts of the complex `points` to `out`. Rows of `cue` are (angle, τ, κ)."""
    for i in range(len(points)):
        transform = compute_start_transform(cue[i, 1], cue[i, 2])[0]
        x, y, _ = compute_start(points[i].real, points[i].imag, transform)
        out[0, i], out[1, i] = rotate_vector(x, y, *sincos(cue[i, 0]))


def draw_starts(
    rng: np.random.Generator, cue_angle: np.ndarray, cue_tau: np.ndarray, cue_kappa: np.ndarray
) -> np.ndarray:
    """Draw one start per element of the parameter vectors, as rows `start_x` and `start_y`."""
    out = np.empty((2, len(cue_angle)))
    points = rng.choice(POINTS, len(cue_angle), p=WEIGHTS)
    _fill_starts(points, np.column_stack([cue_angle, cue_tau, cue_kappa]), out)
    return out
