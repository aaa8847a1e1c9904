"""Evaluation of a model at given coefficients: distributions, predictions and log-likelihoods."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable
from xarray.backends import BackendArray
from xarray.core import indexing

from pymc_cdm.distributions.likelihoods.surrogate import build_surrogate_distribution
from pymc_cdm.hierarchy.model_data import ModelData
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.hierarchy.specification import ModelSpecification
from pymc_cdm.ops.compiling import build_interpreted_function


def compute_parameter_values(
    specification: ModelSpecification, data: ModelData, coefficients: TensorVariable
) -> dict[str, TensorVariable]:
    """Return each free parameter in natural units: one value per trial, or a scalar if all agree.

    The inverse link is evaluated once for each distinct design row.
    """
    values = {}
    for name, free in specification.free.items():
        predictor, row_index = data.predictors[name].find_distinct_rows()
        natural = free.link.inverse(predictor(coefficients))
        values[name] = natural[0] if row_index.max() == 0 else natural[pt.constant(row_index)]
    return values


def build_trial_distribution(
    specification: ModelSpecification, data: ModelData, coefficients: TensorVariable
) -> TensorVariable:
    """Return the distribution of the trials of `data`, given the vector of `coefficients`."""
    values = compute_parameter_values(specification, data, coefficients)
    return specification.build_distribution(values, data)


def apply_surrogate(
    prepared: PreparedModel,
    dist: TensorVariable,
    values: Mapping[str, Any],
    rows: np.ndarray | None = None,
) -> TensorVariable:
    """Return `dist` with the fit's surrogate likelihood, or unchanged if the fit has none.

    `dist` is the distribution of the fitted trials with the indices `rows`, by default all, and
    `values` holds its free parameters.
    """
    if (surrogate := prepared.artifacts.surrogate) is None:
        return dist
    rows = np.arange(len(prepared.data)) if rows is None else rows
    coordinates = prepared.specification.compute_surrogate_coordinates(values)
    return build_surrogate_distribution(dist, surrogate, rows, coordinates)


def evaluate_over_draws(
    specification: ModelSpecification,
    data: ModelData,
    coefficients: np.ndarray,
    build_quantity: Callable[[TensorVariable], TensorVariable],
    random_seed: Any = None,
) -> Iterator[np.ndarray]:
    """Yield `build_quantity(distribution of the trials)` at each row of `coefficients`."""
    vector = pt.dvector("coefficients")
    quantity = build_quantity(build_trial_distribution(specification, data, vector))
    return map(
        build_interpreted_function([vector], quantity, random_seed=random_seed), coefficients
    )


def compute_log_likelihood(
    prepared: PreparedModel, coefficients: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """Map `coefficients` of shape (..., coefficient) to log-densities of shape (..., trial).

    `rows` holds the indices of the fitted trials to evaluate, by default all.
    """
    specification, data = prepared.specification, prepared.data
    if rows is not None and not np.array_equal(rows, np.arange(len(data))):
        data = prepared.prepare_trials(data.trials.take_rows(rows))
    draws, vector = coefficients.reshape(-1, coefficients.shape[-1]), pt.dvector("coefficients")
    values = compute_parameter_values(specification, data, vector)
    dist = apply_surrogate(prepared, specification.build_distribution(values, data), values, rows)
    results = map(build_interpreted_function([vector], pm.logp(dist, data.observed)), draws)
    log_densities = np.fromiter(results, np.dtype((float, (len(data),))), len(draws))
    return log_densities.reshape(*coefficients.shape[:-1], len(data))


class _LogLikelihoodArray(BackendArray):
    """A (chain, draw, trial) array that computes the elements that are read."""

    def __init__(self, prepared: PreparedModel, coefficients: np.ndarray) -> None:
        self.prepared, self.coefficients = prepared, coefficients
        self.shape = (*coefficients.shape[:2], len(prepared.data))
        self.dtype = np.dtype(float)

    def __deepcopy__(self, memo: dict) -> "_LogLikelihoodArray":
        return self

    def __getitem__(self, key: Any) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._compute_slice)

    def _compute_slice(self, key: tuple) -> np.ndarray:
        coefficients, rows = self.coefficients[key[:2]], np.arange(self.shape[2])[key[2]]
        shape = (*coefficients.shape[:-1], *rows.shape)
        if 0 in shape:
            return np.empty(shape)
        return compute_log_likelihood(self.prepared, coefficients, rows.ravel()).reshape(shape)


def build_lazy_log_likelihood(prepared: PreparedModel, coefficients: np.ndarray) -> xr.Variable:
    """Return the pointwise log-likelihood of (chain, draw, coefficient) `coefficients`.

    It takes no time or memory until it is read.
    """
    array = indexing.LazilyIndexedArray(_LogLikelihoodArray(prepared, coefficients))
    return xr.Variable(("chain", "draw", "trial"), indexing.MemoryCachedArray(array))
