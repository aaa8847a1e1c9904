"""Two modes are found whether or not the chains mix, and one mode is never split."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from pymc_cdm.inference.modes import find_mode_pairs
from tests.support.chains import draw_autoregressive

# Monotone maps from a standard normal to unimodal distributions.
TRANSFORMS = {
    "normal": lambda z: z,
    "uniform": special.ndtr,
    "lognormal": lambda z: np.exp(1.5 * z),
    "log_exponential": lambda z: np.log(-special.log_ndtr(z)),
    "cauchy": lambda z: np.tan(np.pi * (special.ndtr(z) - 0.5)),
    "shoulder": lambda z: special.ndtr(z) + 20 * np.maximum(special.ndtr(z) - 0.7, 0),
}


def draw_metropolis(rng, shape, compute_logp, step):
    """Return random-walk chains, which repeat values and make long excursions into a tail."""
    draws, current = np.empty(shape), rng.standard_normal((shape[0], shape[2]))
    for index in range(shape[1]):
        proposal = current + step * rng.standard_normal(current.shape)
        log_ratio = compute_logp(proposal) - compute_logp(current)
        draws[:, index] = current = np.where(
            -rng.exponential(size=current.shape) < log_ratio, proposal, current
        )
    return draws


@pytest.mark.parametrize("correlation", [0, 0.7, 0.95, 0.995])
def test_unimodal_elements_have_no_pair(correlation):
    z = draw_autoregressive(np.random.default_rng(0), (4, 1000, 200), correlation)
    pairs_by_name = {
        name: list(find_mode_pairs(transform(z))) for name, transform in TRANSFORMS.items()
    }
    assert pairs_by_name == {name: [] for name in TRANSFORMS}


@pytest.mark.parametrize("step", [0.5, 3, 100])
def test_metropolis_chains_on_a_heavy_tail_have_no_pair(step):
    rng = np.random.default_rng(0)
    draws = draw_metropolis(rng, (4, 1000, 200), lambda x: -np.log1p(x**2), step)
    assert list(find_mode_pairs(draws)) == []


def test_degenerate_elements_have_no_pair():
    draws = np.random.default_rng(0).standard_normal((4, 200, 4))
    draws[..., 0], draws[0, :, 1], draws[0, :, 2], draws[0, :, 3] = 1, np.nan, -np.inf, 9
    assert list(find_mode_pairs(draws)) == []


@pytest.mark.parametrize(
    ("fraction", "distance", "sd"), [(0.5, 4.5, 1), (0.2, 6, 1), (0.25, 12, 3), (0.05, 8, 0.7)]
)
@pytest.mark.parametrize("is_mixed", [True, False])
def test_two_modes_are_located(fraction, distance, sd, is_mixed):
    rng = np.random.default_rng(0)
    z = draw_autoregressive(rng, (4, 1000, 50), 0.4)
    is_high = np.arange(4000) < 4000 * fraction
    is_high = (rng.permutation(is_high) if is_mixed else is_high).reshape(4, 1000, 1)
    pairs = list(find_mode_pairs(np.where(is_high, distance + sd * z, z)))
    assert [pair.element for pair in pairs] == list(range(50))
    assert_allclose([pair.locations for pair in pairs], [(0, distance)] * 50, atol=0.4 * max(sd, 1))
    assert_allclose([pair.shares for pair in pairs], [(1 - fraction, fraction)] * 50, atol=0.03)
