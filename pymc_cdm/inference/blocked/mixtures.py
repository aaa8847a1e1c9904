"""The estimation of the mixtures that jumps draw from."""

from typing import NamedTuple

import numpy as np

from pymc_cdm.kernels.sampler.structures import Mixtures

_ITERATION_COUNT = 8
_MAX_DRAW_COUNT = 1000
_PSEUDO_DRAWS = 3  # Per coordinate. They shrink a component's covariance towards the pooled one.
_ADDED_WEIGHT = (
    0.1  # A rare mode is proposed more often than its mass warrants, so it mixes sooner.
)


class Components(NamedTuple):
    """Mixtures of normal distributions. Each array starts with the axes (mixture, component)."""

    weight: np.ndarray
    center: np.ndarray
    covariance: np.ndarray


def build_mixtures(components: Components) -> Mixtures:
    """Return the proposals with the centers and scales of `components`."""
    weight = components.weight + _ADDED_WEIGHT * (components.weight > 0)
    weight /= weight.sum(axis=1, keepdims=True)
    factor, log_height = _factorize_components(components._replace(weight=weight))
    return Mixtures(*map(np.ascontiguousarray, (weight, log_height, components.center, factor)))


def compute_log_density(components: Components, points: np.ndarray) -> np.ndarray:
    """Return the log-density at (mixture, row, coordinate) `points`, without the factor of 2 pi."""
    return np.logaddexp.reduce(_compute_log_terms(components, points), axis=1)


def fit_components(
    draws: np.ndarray, autocorrelation_times: np.ndarray, sizes: np.ndarray
) -> Components:
    """Fit (draw, mixture, coordinate) `draws` by EM, from a split of the slowest coordinate.

    `sizes` holds the number of components of each mixture.
    """
    draws = draws[:: -(-len(draws) // _MAX_DRAW_COUNT)].swapaxes(0, 1).copy()
    _, draw_count, size = draws.shape
    axes = autocorrelation_times.argmax(axis=1)[:, None, None]
    ranks = np.take_along_axis(draws, axes, axis=2)[..., 0].argsort(axis=1).argsort(axis=1)
    shares = np.eye(sizes.max())[ranks * sizes[:, None] // draw_count].mT
    for _ in range(_ITERATION_COUNT):
        counts = shares.sum(axis=-1)
        center = shares @ draws / (counts[..., None] + 1e-300)
        offsets = draws[:, None] - center[:, :, None]
        scatter = (offsets * shares[..., None]).mT @ offsets
        pooled = scatter.sum(axis=1, keepdims=True) / draw_count + 1e-3 * np.eye(size)
        pseudo_count = _PSEUDO_DRAWS * size
        covariance = (scatter + pseudo_count * pooled) / (counts + pseudo_count)[..., None, None]
        components = Components(counts / draw_count, center, covariance)
        log_terms = _compute_log_terms(components, draws)
        shares = np.exp(log_terms - log_terms.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
    return components


def _factorize_components(components: Components) -> tuple[np.ndarray, np.ndarray]:
    """Return `Mixtures.factor` and `Mixtures.log_height`."""
    factor = np.linalg.cholesky(np.linalg.inv(components.covariance))
    with np.errstate(divide="ignore"):
        return factor, np.log(components.weight) + np.log(np.linalg.diagonal(factor)).sum(axis=-1)


def _compute_log_terms(components: Components, points: np.ndarray) -> np.ndarray:
    factor, log_height = _factorize_components(components)
    whitened = (points[:, None] - components.center[:, :, None]) @ factor
    return log_height[..., None] - np.vecdot(whitened, whitened) / 2
