"""Markov chains with known distributions, for tests of the diagnostics."""

import numpy as np
from scipy import signal


def draw_autoregressive(rng, shape, correlation):
    """Return standard normal (chain, draw, element) values with this autocorrelation at lag 1."""
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)
