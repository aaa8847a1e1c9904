"""Counts below thresholds, as the posterior predictive check uses them."""

import numpy as np
from numpy.testing import assert_array_equal

from pymc_cdm.kernels.counting import count_below


def test_ties_count_half_and_nan_is_omitted():
    values = np.array([[1, 2 + 1e-12, 3, np.nan, 0], [np.inf, 1, 1, 2, 0]])
    counts, totals = count_below(values, np.array([3, 0, 1, 2]), np.array([1.0, 2.0, 9.0]), 1e-9)
    assert_array_equal(counts, [[0.5, 1], [1.5, 2.5], [3, 3]])
    assert_array_equal(totals, [3, 4])
