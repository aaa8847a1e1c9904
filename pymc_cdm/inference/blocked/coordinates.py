"""The estimation of coordinates in which the group's variables are roughly standard normal."""

import numpy as np

from pymc_cdm.kernels.sampler.structures import GroupCoordinates

_MAX_KNEE_RATIO = 1.5  # Over the mean. It guards against a warm-up that missed a tail near zero.


def invert_softplus(sds: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """Return the x for which `sds` equals `knee * softplus(x)`."""
    return sds / knee + np.log(-np.expm1(-sds / knee))


def fit_knees(sds: np.ndarray) -> np.ndarray:
    """Return for each column of the draws `sds` a knee that makes `invert_softplus` near normal.

    The map is logarithmic below the knee and linear above it. The log scale suits an SD that is far
    from zero. One that may be zero would have a flat left tail and a steep right one there.
    """
    mean = sds.mean(axis=0)
    return mean * np.minimum(mean / (2 * sds.std(axis=0) + 1e-300), _MAX_KNEE_RATIO)


def fit_coordinates(
    draws: np.ndarray, knee: np.ndarray, autocorrelation_time: float
) -> GroupCoordinates:
    """Whiten `draws` of the standardized coefficients, followed by `invert_softplus` of the SDs.

    Only the variances that sampling error cannot explain are used, since the standardized
    coefficients are nearly white already.
    """
    size, center = draws.shape[1], draws.mean(axis=0)
    scale = np.ones(size)
    scale[size - len(knee) :] = np.maximum(draws[:, size - len(knee) :].std(axis=0), 1e-3)
    offsets = (draws - center) / scale
    values, vectors = np.linalg.eigh(offsets.T @ offsets / len(draws))
    # The edges of the Marchenko-Pastur distribution.
    noise = np.sqrt((size + 2) * autocorrelation_time / len(draws))
    is_noise = (values < (1 + noise) ** 2) & (values >= max(1 - noise, 0) ** 2)
    covariance = (vectors * np.where(is_noise, 1, np.maximum(values, 1e-3))) @ vectors.T
    return GroupCoordinates(center, scale[:, None] * np.linalg.cholesky(covariance), knee)
