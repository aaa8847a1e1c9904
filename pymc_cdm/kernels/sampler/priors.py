"""The log-prior of the group's coefficients and SDs, as the function of a `NativeDensity`."""

import math

import numpy as np

from pymc_cdm.kernels.core.jit import jit_kernel
from pymc_cdm.kernels.sampler.native import call_address

TERM_COUNT = 6


@jit_kernel
def compute_log_prior(
    floats: np.ndarray, integers: np.ndarray, index: int, point: np.ndarray, gradient: np.ndarray
) -> float:
    """Return the log-prior up to a constant.

    `floats` starts with (low, high, mean, precision, alpha, beta) for each element x of `point`.
    Between its bounds, x has a normal kernel times `expit(x)**alpha * expit(-x)**beta`. Unless
    `integers` is empty, it starts with the address of one more density, whose data follow in both.
    """
    total = 0.0
    if len(integers):
        other_floats = floats[TERM_COUNT * len(point) :]
        total = call_address(integers[0], other_floats, integers[1:], index, point, gradient)
    for i, x in enumerate(point):
        low, high, mean, precision, alpha, beta = floats[TERM_COUNT * i : TERM_COUNT * (i + 1)]
        if not low < x < high:
            return -math.inf
        derivative = -precision * (x - mean)
        total += derivative * (x - mean) / 2
        if alpha or beta:
            log_expit = -np.logaddexp(0.0, -x)
            total += (alpha + beta) * log_expit - beta * x
            derivative += alpha - (alpha + beta) * math.exp(log_expit)
        gradient[i] = derivative + (gradient[i] if len(integers) else 0.0)
    return total
