"""The linear map from a model's coefficients to one parameter on its link scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_cdm.formula import design_matrices


@dataclass(frozen=True)
class LinearPredictor:
    """A sparse design matrix with the same number of entries in every row.

    `indices` and `weights` have shape (row, entry). Row `i` evaluates to
    `sum(coefficients[indices[i]] * weights[i])`.
    """

    indices: np.ndarray
    weights: np.ndarray

    def __call__(self, coefficients: Any) -> Any:
        """Map a tensor or an array of shape (..., coefficient) to shape (..., row)."""
        if isinstance(coefficients, TensorVariable):
            # PyTensor inspects an index element by element, unless it is a tensor.
            return (coefficients[..., pt.constant(self.indices)] * self.weights).sum(axis=-1)
        columns = zip(self.indices.T, self.weights.T, strict=True)
        return sum(coefficients.take(indices, axis=-1) * weights for indices, weights in columns)

    def select_rows(self, rows: np.ndarray) -> "LinearPredictor":
        """Return the predictor of the rows with these indices."""
        return LinearPredictor(self.indices[rows], self.weights[rows])

    def find_distinct_rows(self) -> tuple["LinearPredictor", np.ndarray]:
        """Return the predictor of the distinct rows, and each original row's index among them."""
        keys, row_index = design_matrices.find_distinct_rows(
            np.hstack([self.indices, self.weights])
        )
        indices, weights = np.hsplit(keys, 2)
        return LinearPredictor(indices.astype(self.indices.dtype), weights.copy()), row_index
