"""Counts of predicted values below thresholds, for the posterior predictive check."""

import numpy as np

from pymc_cdm.kernels.core.jit import jit_kernel


@jit_kernel
def count_below(
    values: np.ndarray, columns: np.ndarray, cuts: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Count the `columns` of each row of `values` that are below each cut, and that are not NaN.

    The results have shapes (cut, row) and (row,). A value within `tolerance` of a cut counts half.
    """
    counts, totals = np.empty((len(cuts), len(values))), np.zeros(len(values), np.int64)
    selected = np.empty(len(columns))
    for row in range(len(values)):
        total = 0
        for i in range(len(columns)):
            selected[i] = values[row, columns[i]]
            total += selected[i] == selected[i]
        totals[row] = total
        for k in range(len(cuts)):
            low, high, count = cuts[k] - tolerance, cuts[k] + tolerance, np.int64(0)
            for i in range(len(selected)):
                count += np.int64(selected[i] < low) + np.int64(selected[i] <= high)
            counts[k, row] = count / 2
    return counts, totals
