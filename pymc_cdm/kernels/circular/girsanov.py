"""Girsanov's factor, which converts a driftless density into one whose drift varies across trials.

For a path with displacement x at time t, the factor is exp(v·x − |v|²t/2), with sigma = 1. Averaged
over a normal v with mean μ and SD η, each axis contributes

    (1 + η²t)^(−1/2) exp((η²x² + 2μx − μ²t) / (2(1 + η²t)))

Times must be positive and finite.
"""

import math

from pymc_cdm.kernels.circular.survival import log_scaled_bessel
from pymc_cdm.kernels.core.jit import jit_inline
from pymc_cdm.kernels.core.vector_math import exp, log, sincos
from pymc_cdm.kernels.core.vectorization import vectorize_formula


@jit_inline
def compute_axis_terms(
    time: float, displacement: float, drift: float, sd: float
) -> tuple[float, ...]:
    """Return 1/(1 + η²t), one axis's exponent, and the partials of that axis's log-factor."""
    variance = sd * sd
    shrinkage = 1.0 / (1.0 + variance * time)
    # The mean drift, given the displacement.
    posterior_drift = (drift + variance * displacement) * shrinkage
    residual = (displacement - drift * time) * shrinkage
    return (
        shrinkage,
        0.5 * (displacement * posterior_drift + drift * residual),
        -0.5 * (posterior_drift * posterior_drift + variance * shrinkage),
        posterior_drift,
        residual,
        sd * (residual * residual - time * shrinkage),
    )


@vectorize_formula()
def log_girsanov_factor(
    time: float, along: float, across: float, drift: float, sd: float, sd_across: float
) -> tuple[float, ...]:
    """Return the log-factor in two dimensions and its partials.

    `along` and `across` are the displacement parallel and perpendicular to the mean drift. `sd` and
    `sd_across` are the SDs of the drift on those axes.
    """
    radial, tangential = (
        compute_axis_terms(time, along, drift, sd),
        compute_axis_terms(time, across, 0.0, sd_across),
    )
    value = radial[1] + tangential[1] + 0.5 * log(radial[0] * tangential[0])
    d_time = radial[2] + tangential[2]
    return value, d_time, radial[3], tangential[3], radial[4], radial[5], tangential[5]


@vectorize_formula()
def log_isotropic_factor(
    time: float, radius: float, drift: float, sd: float, dimensions: float
) -> tuple[float, ...]:
    """Return the log-factor for one SD on all axes, without its angular term, and its partials.

    The omitted term is cos(angle)·radius·drift/(1 + η²t).
    """
    variance = sd * sd
    shrinkage = 1.0 / (1.0 + variance * time)
    log_shrinkage = log(shrinkage)
    exponent = 0.5 * shrinkage * (variance * radius * radius - drift * drift * time)
    shifted_exponent = exponent + 0.5 * dimensions
    return (
        exponent + 0.5 * dimensions * log_shrinkage,
        -shrinkage * (0.5 * drift * drift + variance * shifted_exponent),
        shrinkage * variance * radius,
        -shrinkage * drift * time,
        shrinkage * sd * (radius * radius - 2.0 * time * shifted_exponent),
        0.5 * log_shrinkage,
    )


@jit_inline
def compute_log_bessel(k: float) -> tuple[float, ...]:
    """Return log I0(k), the log-mean of exp(k cos φ) over a circle, and its derivative."""
    magnitude = abs(k)
    scaled_log, derivative = log_scaled_bessel(magnitude)
    value = scaled_log + magnitude - 0.5 * log(magnitude + 4.0)
    return value, derivative + 1.0 if k > 0.0 else -derivative - 1.0


@vectorize_formula()
def log_bessel(k: float) -> tuple[float, ...]:
    """Return `compute_log_bessel` for arrays."""
    return compute_log_bessel(k)


@jit_inline
def compute_von_mises_terms(along: float, across: float, kappa: float) -> tuple[float, ...]:
    """Return log E[exp(along·cos φ + across·sin φ)] for φ ~ von Mises(0, κ), and its partials."""
    length = math.sqrt((kappa + along) * (kappa + along) + across * across) + 1e-150
    scaled_log, derivative = log_scaled_bessel(length)
    kappa_scaled_log, kappa_derivative = log_scaled_bessel(kappa)
    length_increase = (along * (2.0 * kappa + along) + across * across) / (length + kappa)
    value = (
        scaled_log - kappa_scaled_log + length_increase + 0.5 * log((kappa + 4.0) / (length + 4.0))
    )
    ratio = (derivative + 1.0) / length
    d_along = ratio * (kappa + along)
    return value, d_along, ratio * across, d_along - kappa_derivative - 1.0


@vectorize_formula()
def log_von_mises_factor(along: float, across: float, kappa: float) -> tuple[float, ...]:
    """Return `compute_von_mises_terms` for arrays."""
    return compute_von_mises_terms(along, across, kappa)


@vectorize_formula()
def compute_category_attraction(angle: float, kappa: float, axis: float) -> tuple[float, ...]:
    """Return exp(κ(cos(angle) − 1)) cos(angle − axis) and its partials.

    This is the component along `axis` of a category's unit vector, weighted by its similarity.
    """
    sine, cosine = sincos(angle)
    off_axis, on_axis = sincos(angle - axis)
    similarity = exp(kappa * (cosine - 1.0))
    value = similarity * on_axis
    d_axis = similarity * off_axis
    return value, -kappa * sine * value - d_axis, (cosine - 1.0) * value, d_axis
