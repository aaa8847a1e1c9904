"""The scores of trials: the partials of an emulator's log-density in its network's outputs.

The score in the coefficient of feature m in sum h is the partial in that sum times the feature.
In sum 0, the normaliser subtracts the feature's mean. `log_density` stores these factors, which
are fewer than the scores. Run r has the trials from `starts[r]`, and the means `mean_features[r]`.
"""

import numpy as np

from pymc_cdm.kernels.core.jit import jit_helper, jit_without_refcount
from pymc_cdm.kernels.core.row_loop import apply_formula
from pymc_cdm.kernels.core.simd import get_row_pointer
from pymc_cdm.kernels.emulator.sums import (
    SUM_COUNT,
    differentiate_coefficients,
    multiply,
    pack_coefficients,
)


@jit_without_refcount
def expand_scores(
    counts: np.ndarray,
    factors: np.ndarray,
    mean_features: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the scores to `out[output, trial]`."""
    offset = 0
    for h in range(SUM_COUNT):
        for m in range(counts[h]):
            d_sum, feature = get_row_pointer(factors, h), get_row_pointer(factors, SUM_COUNT + m)
            target = get_row_pointer(out, offset + m)
            apply_formula(multiply, starts[-1], (d_sum, feature), (target,))
            for run in range(0 if h else len(mean_features)):
                mean = mean_features[run, m]
                for j in range(starts[run], starts[run + 1]):
                    target[j] -= d_sum[j] * mean
        offset += counts[h]


@jit_helper
def sum_scores(
    counts: np.ndarray,
    factors: np.ndarray,
    mean_features: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return each run's sum of `weights` times scores, as (output, run). It modifies `factors`."""
    d_sums, features = factors[:SUM_COUNT], factors[SUM_COUNT:]
    for h in range(SUM_COUNT):
        row = get_row_pointer(d_sums, h)
        apply_formula(multiply, len(weights), (row, get_row_pointer(weights, 0)), (row,))
    totals = np.empty((counts.sum(), len(mean_features)))
    matrix = np.empty((SUM_COUNT, len(features)))
    for run in range(len(mean_features)):
        differentiate_coefficients(counts, d_sums, features, starts[run], starts[run + 1], matrix)
        total_weight = matrix[0, 0]
        for m in range(counts[0]):
            matrix[0, m] -= total_weight * mean_features[run, m]
        pack_coefficients(counts, matrix, totals, run)
    return totals
