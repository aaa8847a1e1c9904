"""R-hat and ESS against ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose, assert_array_equal

from pymc_cdm.kernels.mixing import compute_mixing
from tests.support.chains import draw_autoregressive


def draw_test_elements(chain_count, draw_count):
    rng = np.random.default_rng(0)
    shape = chain_count, draw_count, 3
    parts = [draw_autoregressive(rng, shape, x) for x in (-0.9, -0.3, 0, 0.5, 0.9, 0.999)]
    chain = np.arange(chain_count)[:, None, None]
    unmixed = [parts[3] + chain, parts[3] * (1 + chain)]
    tied = [parts[4].round(), parts[3] > 1, np.ones(shape)]
    return np.concatenate([*parts, *unmixed, *tied, np.exp(3 * parts[3])], axis=2)


@pytest.mark.parametrize("shape", [(4, 500), (3, 101), (2, 4), (2, 9), (2, 12)])
def test_diagnostics_equal_arviz(shape):
    draws = draw_test_elements(*shape)
    mixing = compute_mixing(draws)
    with np.errstate(all="ignore"):
        assert_allclose(mixing.r_hat, array_stats.rhat(draws, 0, 1), rtol=1e-9)
    assert_allclose(mixing.ess_bulk, array_stats.ess(draws, 0, 1), rtol=1e-9)
    expected_tail = array_stats.ess(draws, 0, 1, method="tail", prob=0.05)
    assert_allclose(mixing.ess_tail, expected_tail, rtol=1e-9)


def test_one_chain_is_split():
    draws = np.random.default_rng(0).standard_normal((1, 2000, 2))
    draws[0, 1000:, 1] += 1
    mixing = compute_mixing(draws)
    assert mixing.r_hat[0] < 1.005
    assert mixing.r_hat[1] == pytest.approx(np.sqrt(1.5), abs=0.04)
    assert_allclose(mixing.ess_bulk, array_stats.ess(draws, 0, 1), rtol=1e-9)


def test_nan_affects_only_its_element():
    draws = np.random.default_rng(0).standard_normal((2, 50, 2))
    draws[1, 7, 0] = np.nan
    assert_array_equal(np.isnan(compute_mixing(draws)), [[True, False]] * 3)


def test_result_is_independent_of_thread_count():
    draws = draw_test_elements(2, 100)
    assert_array_equal(compute_mixing(draws, 1), compute_mixing(draws, 3))
